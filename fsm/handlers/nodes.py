"""What nodes report, and what the servers conclude about them."""

import hmac
from collections.abc import Iterable

from msgspec.structs import replace

from corral.fsm.commands import (
    AllocReport,
    Receipt,
    Refused,
    RegisterNode,
    ReportAllocs,
    SetNodeEligibility,
    SetNodeStatus,
)
from corral.fsm.fit import Capacity
from corral.fsm.fixups import canonical_node
from corral.fsm.handlers.batch import note_end
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import MAX_AMOUNT, SECOND
from corral.fsm.records.node import MAX_CORES, Node
from corral.fsm.records.node_pool import NodePool
from corral.fsm.state import State
from corral.fsm.transaction import Transaction

LOST = "alloc is lost since its node is down"


def known_node(state: State, node_id: str) -> Node:
    node = state.nodes.get(node_id)
    if node is None:
        raise Refused("not-found", "node not found")
    return node


def check_secret(node: Node, secret_id: str) -> None:
    if not hmac.compare_digest(node.secret_id.encode(), secret_id.encode()):
        raise Refused(
            "forbidden", f"Permission denied: SecretID is not the one node {node.id} registered with"
        )


def register_node(txn: Transaction, command: RegisterNode) -> Receipt:
    node = canonical_node(command.node)
    old = txn.state.nodes.get(node.id)
    if old is not None:
        check_secret(old, node.secret_id)
    cpu = node.node_resources.cpu
    if cpu.cpu_shares > MAX_AMOUNT or cpu.total_cpu_cores > MAX_CORES:
        # The fix-ups derived these. Out of range, they would make every later snapshot unreadable.
        raise Refused("invalid", f"Topology.Cores: a node has at most {MAX_CORES} cores and {MAX_AMOUNT} MHz")
    try:
        capacity = Capacity.of(node)
    except ValueError as error:
        raise Refused("invalid", f"reserved ports of node {node.id}: {error}") from error

    # Registering is a sign of life. Eligibility is the operator's, and outlasts an agent's restart.
    node = replace(
        node,
        status="initializing" if node.status == "initializing" else "ready",
        status_description="",
        status_updated_at=txn.now_ns // SECOND,
        scheduling_eligibility=(old or node).scheduling_eligibility,
        create_index=old.create_index if old else txn.index,
    )
    if node.node_pool not in txn.state.node_pools:
        txn.put_node_pool(NodePool(node.node_pool, create_index=txn.index, modify_index=txn.index))
    txn.put_node(node, capacity)
    return Receipt(txn.index)


def set_node_eligibility(txn: Transaction, command: SetNodeEligibility) -> Receipt:
    node = known_node(txn.state, command.node_id)
    txn.put_node(replace(node, scheduling_eligibility=command.eligibility), txn.state.capacity[node.id])
    return Receipt(txn.index)


def set_node_status(txn: Transaction, command: SetNodeStatus) -> Receipt:
    node = known_node(txn.state, command.node_id)
    if node.status == command.status:
        return Receipt(txn.index)

    down = command.status == "down"
    node = replace(
        node,
        status=command.status,
        status_description="Node heartbeat missed" if down else "",
        status_updated_at=txn.now_ns // SECOND,
    )
    txn.put_node(node, txn.state.capacity[node.id])
    if down:
        unfinished = [alloc for alloc in txn.state.allocs_on_node(node.id) if not alloc.ended]
        for alloc in unfinished:
            txn.update_alloc(
                alloc.id,
                desired_status="stop",
                desired_description=alloc.desired_description or LOST,
                client_status="lost",
                alloc_modify_index=txn.index,
                end_time=txn.now_ns,
            )
        lost = [txn.state.allocs[alloc.id] for alloc in unfinished if alloc.live]
        for alloc in lost:
            if alloc.job.is_gang:
                note_end(txn, alloc)
        _evaluate_jobs_of(txn, lost, "node-update", node.id)
    return Receipt(txn.index)


def report_allocs(txn: Transaction, command: ReportAllocs) -> Receipt:
    node = known_node(txn.state, command.node_id)
    check_secret(node, command.secret_id)
    for position, report in enumerate(command.reports):
        alloc = txn.state.allocs.get(report.id)
        if alloc is None:
            raise Refused("invalid", f"Allocs[{position}].ID: there is no allocation {report.id}")
        if alloc.node_id != node.id:
            raise Refused("forbidden", f"Permission denied: allocation {alloc.id} is on another node")

    broken, made_way = [], []
    for report in command.reports:
        old = txn.state.allocs[report.id]
        if _is_news(old, report):
            ended = report.client_status not in ("pending", "running")
            new = txn.update_alloc(
                old.id,
                client_status=report.client_status,
                client_description=report.client_description,
                packed_task_states=report.packed_task_states or old.packed_task_states,
                deployment_status=report.deployment_status or old.deployment_status,
                end_time=old.end_time or (txn.now_ns if ended else 0),
            )
            if old.live and (new.broke or new.client_status == "lost"):
                broken.append(new)
            if old.live and ended and new.job.type == "batch":
                note_end(txn, new)
                if new.client_status == "complete" and _others_wait_their_turn(new):
                    made_way.append(new)
    _evaluate_jobs_of(txn, broken, "alloc-failure", node.id)
    _evaluate_jobs_of(txn, made_way, "alloc-complete", node.id)
    return Receipt(txn.index)


def _is_news(alloc: Allocation, report: AllocReport) -> bool:
    """An end is final, since its room may be given away. Only a node that returns can say how it ended."""
    if alloc.client_status == "lost" and alloc.desired_status == "stop":
        return report.client_status in ("complete", "failed")
    return not alloc.ended or alloc.client_status == report.client_status


def _others_wait_their_turn(alloc: Allocation) -> bool:
    group = alloc.job.group(alloc.group)
    return group is not None and group.width < group.count


def _evaluate_jobs_of(txn: Transaction, allocs: Iterable[Allocation], trigger: str, node_id: str) -> None:
    for key in sorted({alloc.job.key for alloc in allocs}):
        job = txn.state.job(key)
        if job is not None and job.schedulable and not (job.stop or txn.state.summaries[key].run.outcome):
            txn.add_eval(job, trigger, node_id=node_id)
