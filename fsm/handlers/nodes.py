"""What nodes report, and what the servers conclude about them."""

import hmac
from operator import attrgetter

from msgspec.structs import replace

from corral.fsm.batch import CUT_SHORT
from corral.fsm.commands import (
    AllocReport,
    EvaluateNode,
    MarkOverdue,
    PurgeNode,
    Receipt,
    Refused,
    RegisterNode,
    ReportAllocs,
    SetNodeEligibility,
    SetNodeStatus,
)
from corral.fsm.fixups import canonical_node
from corral.fsm.handlers.allocs import evaluate_jobs_of
from corral.fsm.handlers.batch import is_cut_short, note_ends
from corral.fsm.handlers.deployments import WATCHER, note_report
from corral.fsm.handlers.disconnects import await_reports, disconnect_allocs, has_unknown_work, reconnect
from corral.fsm.handlers.keys import require_key
from corral.fsm.handlers.volumes import offered_volumes
from corral.fsm.levels import CUT_SHORT_LEVEL, RECHECK_LEVEL, RECOVERY_LEVEL
from corral.fsm.records.allocation import OUT_OF_TIME, Allocation
from corral.fsm.records.base import MAX_AMOUNT, SECOND
from corral.fsm.records.job import Job
from corral.fsm.records.node import MAX_CORES, Node
from corral.fsm.records.node_pool import ALL_POOLS, NodePool
from corral.fsm.records.secret import digest_of
from corral.fsm.resources.fit import Capacity
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

OVERDUE = "Node heartbeat is overdue: it gets no new work, and what it has is not yet taken for lost"

# All of a node that a job's rules can read.
_TRAITS = attrgetter("computed_class", "name", "attributes", "meta", "node_resources.devices", "host_volumes")


def known_node(state: State, node_id: str) -> Node:
    node = state.nodes.get(node_id)
    if node is None:
        raise Refused("not-found", "node not found")
    return node


def check_secret(node: Node, digest: bytes) -> None:
    if not hmac.compare_digest(node.digest, digest):
        raise Refused(
            "forbidden", f"Permission denied: SecretID is not the one node {node.id} registered with"
        )


def register_node(txn: Transaction, command: RegisterNode) -> Receipt:
    node = canonical_node(command.node)
    old = txn.state.nodes.get(node.id)
    if old is not None:
        check_secret(old, node.digest)
    require_key(txn.state, node.sealed)
    cpu = node.node_resources.cpu
    if cpu.cpu_shares > MAX_AMOUNT or cpu.total_cpu_cores > MAX_CORES:
        # The fix-ups derived these. Out of range, they would make every later snapshot unreadable.
        raise Refused("invalid", f"Topology.Cores: a node has at most {MAX_CORES} cores and {MAX_AMOUNT} MHz")
    try:
        capacity = Capacity.of(node)
    except ValueError as error:
        raise Refused("invalid", f"reserved ports of node {node.id}: {error}") from error

    node = replace(node, host_volumes=offered_volumes(txn.state, node))
    # Registering is a sign of life. Eligibility is the operator's, and outlasts an agent's restart.
    node = replace(
        node,
        status="initializing" if node.status == "initializing" else "ready",
        status_description="",
        status_updated_at=txn.now_ns // SECOND,
        scheduling_eligibility=(old or node).scheduling_eligibility,
        create_index=old.create_index if old else txn.index,
        latest_drain=old.latest_drain if old else None,
        is_overdue=False,
        is_disconnected=False,
        traits_index=_traits_index(txn, old, node),
    )
    if node.node_pool not in txn.state.node_pools:
        txn.put(txn.state.node_pools, NodePool(node.node_pool))
    txn.put_node(node, capacity)
    if old is None or old.status == "down":
        await_reports(txn, node)
    evaluate_system_jobs(txn, node)
    if old is not None and txn.level >= RECHECK_LEVEL:
        _follow_move(txn, old, node)
    return Receipt(txn.index)


def _traits_index(txn: Transaction, old: Node | None, node: Node) -> int:
    if txn.level < RECHECK_LEVEL:
        return 0
    return old.traits_index if old and _TRAITS(old) == _TRAITS(node) else txn.index


def _follow_move(txn: Transaction, old: Node, node: Node) -> None:
    """Evaluates the jobs that a change of the node's pool or datacenter concerns."""
    if old.node_pool != node.node_pool:
        stop_waiting_for(txn, old)
    if (old.node_pool, old.datacenter) != (node.node_pool, node.datacenter):
        services = (a for a in txn.state.open_allocs_on_node(node.id) if a.live and a.job.type == "service")
        evaluate_jobs_of(txn, services, "node-update", node.id)


def set_node_eligibility(txn: Transaction, command: SetNodeEligibility) -> Receipt:
    node = known_node(txn.state, command.node_id)
    if node.draining and command.eligibility == "eligible":
        raise Refused(
            "conflict", "can not set node's scheduling eligibility to eligible while it is draining"
        )
    node = replace(node, scheduling_eligibility=command.eligibility)
    txn.put_node(node, txn.state.capacity[node.id])
    return Receipt(txn.index, eval_ids=tuple(evaluate_system_jobs(txn, node)))


def set_node_status(txn: Transaction, command: SetNodeStatus) -> Receipt:
    node = known_node(txn.state, command.node_id)
    if node.status == command.status and not node.is_overdue:
        return Receipt(txn.index)

    was_down, down = node.status == "down", command.status == "down"
    node = replace(
        node,
        status=command.status,
        status_description="Node heartbeat missed" if down else "",
        status_updated_at=txn.now_ns // SECOND,
        is_overdue=False,
        is_disconnected=False,
    )
    txn.put_node(node, txn.state.capacity[node.id])
    if down:
        disconnect_allocs(txn, node)
        if has_unknown_work(txn.state, node):
            txn.put_node(replace(node, is_disconnected=True), txn.state.capacity[node.id])
    elif was_down:
        await_reports(txn, node)
    evaluate_system_jobs(txn, node)
    return Receipt(txn.index)


def mark_overdue(txn: Transaction, command: MarkOverdue) -> Receipt:
    for node in filter(None, map(txn.state.nodes.get, command.node_ids)):
        if node.status != "down":
            late = replace(node, is_overdue=True, status_description=OVERDUE)
            txn.put_node(late, txn.state.capacity[node.id])
            stop_waiting_for(txn, late)
    return Receipt(txn.index)


def purge_node(txn: Transaction, command: PurgeNode) -> Receipt:
    """Forgets a node. An agent that is still there registers again."""
    node = known_node(txn.state, command.node_id)
    stop_waiting_for(txn, node)
    eval_ids = disconnect_allocs(txn, node, for_good=True)
    txn.delete_node(node.id)
    return Receipt(txn.index, eval_ids=tuple(eval_ids))


def evaluate_node(txn: Transaction, command: EvaluateNode) -> Receipt:
    node = known_node(txn.state, command.node_id)
    others = (
        alloc for alloc in txn.state.open_allocs_on_node(node.id) if alloc.live and not alloc.job.is_system
    )
    eval_ids = evaluate_jobs_of(txn, others, "node-update", node.id) + evaluate_system_jobs(txn, node)
    return Receipt(txn.index, eval_ids=tuple(eval_ids))


def evaluate_system_jobs(txn: Transaction, node: Node) -> list[str]:
    """Evaluates the system jobs that a node could take, that may wait for it, or that it has."""
    state = txn.state
    return [
        txn.add_eval(job, "node-update", node_id=node.id).id
        for job in _system_jobs(state)
        if (node.accepts_work and _is_for_pool(job, node))
        or _may_wait_for(state, job, node)
        or any(node.id in state.live_slots(job.key, group.name) for group in job.task_groups)
    ]


def stop_waiting_for(txn: Transaction, node: Node) -> None:
    """Evaluates the system jobs that wait for a node which takes no more work, and would never wake them."""
    for job in _system_jobs(txn.state):
        if _may_wait_for(txn.state, job, node):
            txn.add_eval(job, "node-update", node_id=node.id)


def _system_jobs(state: State) -> list[Job]:
    """Returns the system jobs that should run.

    A child that has finished stays so, or a new node would run every launch of the last hours.
    """
    jobs = (state.job_versions[key][0] for key in sorted(state.system_jobs))
    return [job for job in jobs if not (job.parent_id and state.summaries[job.key].status == "dead")]


def _is_for_pool(job: Job, node: Node) -> bool:
    return job.node_pool in (node.node_pool, ALL_POOLS)


def _may_wait_for(state: State, job: Job, node: Node) -> bool:
    """Whether a job may be waiting for this node, or has a plan under way that will find it full."""
    return _is_for_pool(job, node) and state.has_open_eval(job.key)


def report_allocs(txn: Transaction, command: ReportAllocs) -> Receipt:
    node = known_node(txn.state, command.node_id)
    check_secret(node, command.secret_digest or digest_of(command.secret_id))
    if command.run_id and node.run_id not in ("", command.run_id):
        raise Refused("not-found", "this run of the agent has yet to register")
    for position, report in enumerate(command.reports):
        alloc = txn.state.allocs.get(report.id)
        if alloc is None:
            raise Refused("invalid", f"Allocs[{position}].ID: there is no allocation {report.id}")
        if alloc.node_id != node.id:
            raise Refused("forbidden", f"Permission denied: allocation {alloc.id} is on another node")
        if node.status == "down" and (alloc.is_disconnected or alloc.is_unknown):
            raise Refused("not-found", "the node is down, so it must send a heartbeat first")

    finished, rolled, returned = [], [], []
    for report in command.reports:
        old = txn.state.allocs[report.id]
        if old.is_disconnected or old.is_unknown:
            returned.append(old)
        if old.is_disconnected:
            reconnect(txn, old, report)
            old = txn.state.allocs[report.id]
        if _is_news(old, report):
            new = _take_report(txn, old, report)
            if old.live and new.ended:
                finished.append(new)
            if new.deployment_id and note_report(txn, old, new):
                rolled.append(new)
    if finished:
        note_ends(txn, [alloc for alloc in finished if alloc.job.type == "batch"])
        broken = (alloc for alloc in finished if _needs_replacing(alloc, txn.level))
        evaluate_jobs_of(txn, broken, "alloc-failure", node.id)
        evaluate_jobs_of(txn, filter(_makes_way, finished), "alloc-complete", node.id)
    if rolled:
        evaluate_jobs_of(txn, rolled, WATCHER, node.id)
    if returned:
        evaluate_jobs_of(txn, returned, "reconnect", node.id)
    return Receipt(txn.index)


def _needs_replacing(alloc: Allocation, level: int) -> bool:
    """Whether an end calls for an evaluation. A sysbatch job runs once on a node, even if it fails."""
    if alloc.job.is_system and level < RECOVERY_LEVEL:
        return False
    return alloc.client_status == "lost" or (alloc.broke and alloc.job.type != "sysbatch")


def _take_report(txn: Transaction, old: Allocation, report: AllocReport) -> Allocation:
    if report.client_status == "complete" and txn.level >= CUT_SHORT_LEVEL and is_cut_short(old):
        report = replace(report, client_description=CUT_SHORT)
    if old.is_out_of_time:  # its node may take that for a plain stop
        report = replace(report, client_status="failed", client_description=OUT_OF_TIME)
    # Health is judged once for each deployment, and an update in place may have overtaken this verdict.
    takes_health = old.healthy is None and report.deployment_id in (None, old.deployment_id)
    ended = report.client_status not in ("pending", "running")
    return txn.update_alloc(
        old.id,
        client_status=report.client_status,
        client_description=report.client_description,
        packed_task_states=report.packed_task_states or old.packed_task_states,
        deployment_status=(report.deployment_status if takes_health else None) or old.deployment_status,
        network_status=report.network_status or old.network_status,
        passing_services=report.passing_services,
        end_time=(old.ended and old.end_time) or (txn.now_ns if ended else 0),
    )


def _is_news(alloc: Allocation, report: AllocReport) -> bool:
    """Whether a report may change an allocation.

    An end is final, since its room may be given away. Only a node that returns can say how it ended.
    """
    if alloc.is_out_of_time or (alloc.client_status == "lost" and alloc.desired_status != "run"):
        return report.client_status in ("complete", "failed")
    return not alloc.ended or alloc.client_status == report.client_status


def _makes_way(alloc: Allocation) -> bool:
    """Whether an allocation's completion lets an index run that waits its turn."""
    group = alloc.job.group(alloc.group) if alloc.client_status == "complete" else None
    return group is not None and group.width < group.count
