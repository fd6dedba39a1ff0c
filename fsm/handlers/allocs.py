"""Ending allocations from outside their job's own plans, and having them replaced."""

from collections.abc import Iterable

from corral.fsm.commands import Receipt, Refused, StopAlloc
from corral.fsm.handlers.batch import stop_gang_of
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import JobKey
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

LOST = "alloc is lost since its node is down"


def stop_alloc(txn: Transaction, command: StopAlloc) -> Receipt:
    if (alloc := txn.state.allocs.get(command.id)) is None:
        raise Refused("not-found", "alloc not found")
    if command.no_shutdown_delay:
        skip_shutdown_delays(txn, [alloc])
        if alloc.desired_status != "run" and not alloc.ended:  # it was stopped already, and is being hurried
            return Receipt(txn.index)
    if not (alloc.live or alloc.broke or alloc.is_unknown):
        raise Refused("conflict", f"allocation {alloc.id} has already ended")
    if alloc.broke:
        check_may_retry(txn.state, alloc.job.key)
    displace(txn, alloc, "alloc was stopped by a user")
    if alloc.is_unknown:  # the user vouches that it does not run
        give_up(txn, txn.state.allocs[alloc.id])
    eval_ids = evaluate_jobs_of(txn, [alloc], "alloc-stop")
    return Receipt(txn.index, eval_ids[0] if eval_ids else "")


def skip_shutdown_delays(txn: Transaction, allocs: Iterable[Allocation]) -> None:
    for alloc in allocs:
        group = alloc.task_group
        if not alloc.ended and (group.shutdown_delay or any(task.shutdown_delay for task in group.tasks)):
            txn.update_alloc(alloc.id, no_shutdown_delay=True)


def check_may_retry(state: State, key: JobKey) -> None:
    if (summary := state.summaries.get(key)) and (outcome := summary.run.outcome):
        hint = ". `corral job retry --failed` runs its failed indexes" if outcome == "failed" else ""
        raise Refused("conflict", f'job "{key[1]}" has {outcome}, and only a new version runs it again{hint}')


def displace(txn: Transaction, alloc: Allocation, reason: str, **changes: object) -> None:
    """Stops an allocation, and its gang with it. The caller must then evaluate its job."""
    was_live = txn.state.allocs[alloc.id].live
    txn.stop_alloc(alloc.id, reason, **changes)
    if was_live:
        stop_gang_of(txn, alloc, "was stopped")


def give_up(txn: Transaction, alloc: Allocation, *, is_disconnected: bool = False) -> None:
    """Marks an allocation lost. The caller must then evaluate its job."""
    txn.update_alloc(
        alloc.id,
        desired_status="stop" if alloc.desired_status == "run" else alloc.desired_status,
        desired_description=alloc.desired_description or LOST,
        client_status="lost",
        client_description="" if alloc.is_unknown or alloc.is_held_back else alloc.client_description,
        is_disconnected=is_disconnected,
        alloc_modify_index=txn.index,
        end_time=alloc.end_time if alloc.is_disconnected and alloc.ended else txn.now_ns,
    )


def evaluate_jobs_of(
    txn: Transaction, allocs: Iterable[Allocation], trigger: str, node_id: str = ""
) -> list[str]:
    eval_ids = []
    for key in sorted({alloc.job.key for alloc in allocs}):
        job = txn.state.job(key)
        if job is not None and job.schedulable and not (job.stop or txn.state.summaries[key].run.outcome):
            eval_ids.append(txn.add_eval(job, trigger, node_id=node_id).id)
    return eval_ids
