"""Volumes that are made through the API, and the claims on sticky ones.

A volume is made and deleted by its node, which follows its own records here. So each takes two commands:
the user's, and the node's report. `Node.host_volumes` lists those that are ready, for the scheduler.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from corral.fsm.commands import DeleteVolume, DeleteVolumeClaim, PutVolume, Receipt, Refused, ReportVolume
from corral.fsm.handlers.versions import evaluate
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import JobKey, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.records.volume import HostVolume, NodeVolume, VolumeClaim
from corral.fsm.resources.volumes import claim_keys
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction


def put_volume(txn: Transaction, command: PutVolume) -> Receipt:
    state, volume = txn.state, command.volume
    if volume.namespace not in state.namespaces:
        raise Refused("invalid", f'namespace "{volume.namespace}" does not exist')
    if (node := state.nodes.get(volume.node_id)) is None:
        raise Refused("invalid", f"NodeID: there is no node {volume.node_id}")
    if old := state.host_volumes.get(volume.key):
        _check_change(state, old, volume)
        status = "pending" if old.state == "unavailable" else old.state
        volume = replace(volume, state=status, host_path=old.host_path, create_time=old.create_time)
    elif volume.name in node.host_volumes or any(
        each.name == volume.name and each.state != "deleting"
        for each in state.host_volumes.where("node", node.id)
    ):
        raise Refused("conflict", f'node "{node.name}" already has a volume named "{volume.name}"')
    elif volume.is_registered and (twin := _at_path(state, node, volume.host_path)):
        raise Refused("conflict", f'on node "{node.name}", that path is already the volume "{twin}"')
    else:
        path = volume.host_path if volume.is_registered else ""
        volume = replace(volume, state="pending", host_path=path, create_time=txn.now_ns)
    return _put(txn, replace(volume, node_pool=node.node_pool, error=""))


def _at_path(state: State, node: Node, path: str) -> str | None:
    """Returns the name that a directory has. With a second, it could have two single writers."""
    named = {each.path: each.name for each in node.host_volumes.values()}
    return (named | {each.host_path: each.name for each in state.host_volumes.where("node", node.id)}).get(
        path
    )


def _check_change(state: State, old: HostVolume, new: HostVolume) -> None:
    if old.state == "deleting":
        raise Refused("not-found", "volume not found")
    if (old.name, old.node_id) != (new.name, new.node_id):
        raise Refused("invalid", "a volume's name and node cannot be changed")
    if old.plugin_id != new.plugin_id or (new.is_registered and old.host_path != new.host_path):
        raise Refused("invalid", "a volume's plugin and path cannot be changed")
    if old.state == "ready" and old.parameters != new.parameters:
        raise Refused(
            "invalid", "Parameters: they apply only when the directory is made; change it on its node"
        )
    if old.requested_capabilities != new.requested_capabilities:
        _refuse_in_use(state, old, "change the capabilities of")


def delete_volume(txn: Transaction, command: DeleteVolume) -> Receipt:
    state = txn.state
    volume = state.host_volumes.get(command.key)
    if volume is None:
        raise Refused("not-found", "volume not found")
    _refuse_in_use(state, volume, "delete")
    node = state.nodes.get(volume.node_id)
    is_away = node is None or node.status == "down"
    if is_away and not command.force:
        raise Refused(
            "conflict",
            f"node {volume.node_id} is down or gone, so it cannot delete the volume; "
            "force the delete to forget the volume, and leave its files there",
        )
    for claim in state.volume_claims.where("volume", volume.id):
        txn.delete(state.volume_claims, (claim.namespace, claim.id))
    _put(txn, replace(volume, state="deleting", error=""))
    if is_away:
        txn.delete(state.host_volumes, volume.key)
    return Receipt(txn.index)


def report_volume(txn: Transaction, command: ReportVolume) -> Receipt:
    """Takes a node's word on the order that it read at `seen_index`."""
    volume = txn.state.host_volumes.get(command.key)
    if volume is None or (volume.node_id, volume.modify_index) != (command.node_id, command.seen_index):
        return Receipt(txn.index)  # the node will read the newer order
    if volume.state != "deleting":
        status = "unavailable" if command.error else "ready"
        return _put(txn, replace(volume, state=status, host_path=command.host_path, error=command.error))
    if command.error:
        return _put(txn, replace(volume, error=command.error))
    txn.delete(txn.state.host_volumes, volume.key)
    return Receipt(txn.index)


def _put(txn: Transaction, volume: HostVolume) -> Receipt:
    state = txn.state
    txn.put(state.host_volumes, replace(volume, modify_time=txn.now_ns))
    node = state.nodes.get(volume.node_id)
    if node and (offered := offered_volumes(state, node)) != node.host_volumes:
        txn.put_node(replace(node, host_volumes=offered, traits_index=txn.index), state.capacity[node.id])
        for key in sorted(state.system_jobs):
            job = state.job_versions[key][0]
            if job.type == "system" and any(group.volume_requests for group in job.task_groups):
                txn.add_eval(job, "node-update", node_id=node.id)
    return Receipt(txn.index)


def offered_volumes(state: State, node: Node) -> Mapping[str, NodeVolume]:
    """Returns the volumes that a node declares itself, and those that it has made."""
    made = (each for each in state.host_volumes.where("node", node.id) if each.state == "ready")
    declared = {name: each for name, each in node.host_volumes.items() if not each.id}
    return declared | {each.name: each.as_offered() for each in made}


def users_of(state: State, volume: HostVolume) -> list[Allocation]:
    """Returns the allocations that have the volume, or may still have it on a node that is silent."""
    return [
        alloc
        for alloc in state.open_allocs_on_node(volume.node_id)
        if not alloc.is_settled
        and alloc.job.namespace == volume.namespace
        and any(
            each.source_at(alloc.index) == volume.name for each in alloc.task_group.volume_requests.values()
        )
    ]


def _refuse_in_use(state: State, volume: HostVolume, verb: str) -> None:
    if volume.state == "ready" and (users := users_of(state, volume)):
        names = ", ".join(f"{each.name} ({each.id[:8]})" for each in users[:5])
        raise Refused("conflict", f'cannot {verb} volume "{volume.name}": it is in use by {names}')


def claim_sticky_volumes(txn: Transaction, group: TaskGroup, allocs: Sequence[Allocation]) -> None:
    claims = txn.state.volume_claims
    for alloc in allocs:
        offered = txn.state.nodes[alloc.node_id].host_volumes
        for key, name in claim_keys(alloc.job, group, alloc.index).items():
            if key in claims and claims[key].node_id != alloc.node_id:
                raise Refused("conflict", f"plan refused: {alloc.name} has its sticky volume on another node")
            where = name, offered[name].id, alloc.node_id, alloc.id
            txn.put(claims, VolumeClaim(key[1], *alloc.job.key, group.name, alloc.index, *where))


def delete_volume_claim(txn: Transaction, command: DeleteVolumeClaim) -> Receipt:
    state = txn.state
    if (claim := state.volume_claims.get(command.key)) is None:
        raise Refused("not-found", "task group volume claim not found")
    txn.delete(state.volume_claims, command.key)
    job = state.job((claim.namespace, claim.job_id))
    return evaluate(txn, job, "volume-claim", 0) if job and not job.stop else Receipt(txn.index)


def drop_claims_of(txn: Transaction, key: JobKey) -> None:
    for claim in txn.state.volume_claims.where("job", key):
        txn.delete(txn.state.volume_claims, (claim.namespace, claim.id))
