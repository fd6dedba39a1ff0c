"""What becomes of the work on a node that falls silent, and of that work when the node returns.

Silence does not say whether the tasks run on. So such an allocation `is_disconnected`: it gives up its
index, which a replacement may take, and keeps its room on its node. It shows as `lost`, or as `unknown` if
its group asks for time or must never run twice. The node's first report of it decides which copy stays.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from corral.fsm.commands import AllocReport, ExpireDisconnected, Receipt
from corral.fsm.handlers.allocs import LOST, evaluate_jobs_of, give_up
from corral.fsm.handlers.batch import note_ends
from corral.fsm.levels import DISCONNECT_LEVEL
from corral.fsm.records.allocation import Allocation, unpack_task_states
from corral.fsm.records.base import MINUTE, SECOND
from corral.fsm.records.node import Node
from corral.fsm.records.policies import (
    BEST_SCORE,
    KEEP_ORIGINAL,
    KEEP_REPLACEMENT,
    LONGEST_RUNNING,
    Disconnect,
)
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

UNKNOWN = "Its node is silent, so it may still be running"
ORIGINAL_KEPT = "alloc not needed as the one that it replaces has reconnected"
NOT_KEPT = "alloc not needed after its node reconnected"

TIME_TO_REPORT_NS = MINUTE  # for a node that has returned; an agent takes well under a second

_NEVER = datetime.max.replace(tzinfo=UTC)


def disconnect_allocs(txn: Transaction, node: Node, *, for_good: bool = False) -> list[str]:
    """Marks the work of a node that is down or, `for_good`, purged. Returns the evaluations that follow."""
    on_node = txn.state.open_allocs_on_node(node.id)
    for alloc in on_node:
        if for_good and (alloc.is_disconnected or not alloc.ended):
            give_up(txn, alloc)
        elif alloc.client_status in ("pending", "running"):
            _disconnect(txn, alloc, node)
    lost = [txn.state.allocs[each.id] for each in on_node if each.holds_room or each.is_unknown]
    note_ends(txn, [txn.state.allocs[each.id] for each in on_node if each.live and each.job.is_gang])
    return evaluate_jobs_of(txn, lost, "node-update", node.id)


def _disconnect(txn: Transaction, alloc: Allocation, node: Node) -> None:
    group = alloc.task_group
    # An older agent stops what it finds lost, and then reports it as complete.
    is_able = (node.agent_level or 0) >= DISCONNECT_LEVEL or group.on_disconnect != Disconnect()
    may_return = alloc.live and is_able and txn.level >= DISCONNECT_LEVEL and not alloc.job.is_gang
    if alloc.is_held_back:  # so it never started
        give_up(txn, alloc)
    elif group.is_singleton or (may_return and group.on_disconnect.lost_after):
        if alloc.job.is_gang:  # which is stopped as a whole
            txn.stop_alloc(alloc.id, LOST)
        txn.update_alloc(
            alloc.id,
            client_status="unknown",
            client_description=UNKNOWN,
            is_disconnected=alloc.live and not alloc.job.is_gang,
            end_time=txn.now_ns,
        )
    else:
        give_up(txn, alloc, is_disconnected=may_return)


def await_reports(txn: Transaction, node: Node) -> None:
    """Notes that a node is back. Its disconnected allocations are not replaced until it has reported."""
    for key in sorted(
        {each.job.key for each in txn.state.open_allocs_on_node(node.id) if each.is_disconnected}
    ):
        if key in txn.state.summaries:
            txn.void_plans(key)
            txn.update_summary(key)  # for the leader to set its alarm


def note_disconnected_nodes(txn: Transaction) -> None:
    """Lets a node show as plainly down once the command has given up the last of its unknown allocations."""
    state = txn.state
    for node in filter(None, map(state.nodes.get, dict.fromkeys(txn.effects.freed_nodes))):
        if node.is_disconnected and not has_unknown_work(state, node):
            txn.put_node(replace(node, is_disconnected=False), state.capacity[node.id])


def has_unknown_work(state: State, node: Node) -> bool:
    return any(each.is_unknown and each.is_disconnected for each in state.open_allocs_on_node(node.id))


def expiry_ns(state: State, alloc: Allocation) -> int | None:
    """Returns when a disconnected allocation is to be given up, if ever."""
    if alloc.is_unknown:
        group = alloc.task_group
        return None if group.is_singleton else alloc.end_time + group.on_disconnect.lost_after
    node = state.nodes[alloc.node_id]
    return None if node.status == "down" else node.status_updated_at * SECOND + TIME_TO_REPORT_NS


def expire_disconnected(txn: Transaction, command: ExpireDisconnected) -> Receipt:
    state = txn.state
    waiting = map(state.allocs.__getitem__, sorted(state.disconnected[command.key]))
    expired = [each for each in waiting if (due_ns := expiry_ns(state, each)) and due_ns <= txn.now_ns]
    for alloc in expired:
        give_up(txn, alloc)
    evaluate_jobs_of(txn, expired, "max-disconnect-timeout")
    return Receipt(txn.index)


def reconnect(txn: Transaction, alloc: Allocation, report: AllocReport) -> None:
    """Keeps a disconnected allocation or stops it, by its node's report. That is then taken as usual."""
    state = txn.state
    successors = list(_successors(state, alloc))
    rival = state.allocs.get(state.live_slots(alloc.job.key, alloc.group).get(alloc.slot, ""))
    if alloc.job.key in state.summaries:
        txn.void_plans(alloc.job.key)
    if not (_is_wanted(state, alloc, report) and _prevails(alloc, report, rival, successors)):
        txn.stop_alloc(alloc.id, NOT_KEPT)
        txn.update_alloc(alloc.id, is_disconnected=False, alloc_modify_index=txn.index)
        return
    for other in filter(None, (rival, *successors)):
        txn.stop_alloc(other.id, ORIGINAL_KEPT)
        txn.update_alloc(other.id, is_disconnected=False)
    txn.update_alloc(
        alloc.id,
        desired_status="run",
        desired_description="",
        client_status="running",
        is_disconnected=False,
        kept_index=txn.index,
        alloc_modify_index=txn.index,
        end_time=0,
        next_allocation="",
    )


def _successors(state: State, alloc: Allocation) -> Iterator[Allocation]:
    while successor := state.allocs.get(alloc.next_allocation):
        yield (alloc := successor)


def _is_wanted(state: State, alloc: Allocation, report: AllocReport) -> bool:
    job, node = state.job(alloc.job.key), state.nodes[alloc.node_id]
    if job is None or job.stop or job.create_index != alloc.job.create_index:
        return False
    if state.summaries[job.key].run.outcome or report.client_status == "lost":
        return False
    if job.type == "batch" and job.job_modify_index != alloc.job.job_modify_index:
        return False  # the new version has run its index afresh, or will
    drain = node.latest_drain
    is_drained = drain and drain.status == "complete" and node.scheduling_eligibility == "ineligible"
    return not is_drained or job.is_system or _has_succeeded(alloc, report.client_status)


def _prevails(
    alloc: Allocation, report: AllocReport, rival: Allocation | None, successors: list[Allocation]
) -> bool:
    """Whether it is to stay, in place of what has replaced it."""
    if any(each.desired_status == "run" and _has_succeeded(each, each.client_status) for each in successors):
        return False
    if alloc.next_allocation and (not successors or successors[-1].next_allocation):
        return False  # its replacement has been collected, so it may have succeeded
    if _has_succeeded(alloc, report.client_status):
        return True
    if report.client_status in ("complete", "failed"):
        return not (rival or successors)  # so that its end counts as it would have
    if rival is None:
        return True
    rule = _rule_of(alloc)
    if rival.job.version > alloc.job.version or alloc.task_group.on_disconnect.reconcile == KEEP_REPLACEMENT:
        return False
    if rival.client_status == "pending":
        return True
    if report.client_status != "running":
        return False
    if rule == BEST_SCORE:
        return alloc.score >= rival.score
    if rule == LONGEST_RUNNING:
        return _running_since(alloc, report.packed_task_states) <= _running_since(rival, b"")
    return rule == KEEP_ORIGINAL


def _rule_of(alloc: Allocation) -> str:
    """Says which of two running copies stays. Nomad's tools write `best_score` where a job names no rule."""
    policy = alloc.task_group.on_disconnect
    if policy.reconcile not in ("", BEST_SCORE):
        return policy.reconcile
    if alloc.job.type == "batch":
        return LONGEST_RUNNING
    return BEST_SCORE if policy.lost_after else KEEP_REPLACEMENT


def _has_succeeded(alloc: Allocation, status: str) -> bool:
    return status == "complete" and alloc.job.type in ("batch", "sysbatch")


def _running_since(alloc: Allocation, reported: bytes) -> datetime:
    """Returns the last start of a main task, since a restart loses what a task had done."""
    states = unpack_task_states(reported or alloc.packed_task_states)
    main = (task.name for task in alloc.task_group.tasks if not task.lifecycle)
    starts = (states[name].started_at or _NEVER for name in main if name in states)
    return max(starts, default=_NEVER) if states else datetime.fromtimestamp(alloc.create_time // SECOND, UTC)
