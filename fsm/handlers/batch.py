"""What an allocation's end means for its gang and its batch job. It follows in the same command, so no
reader ever sees part of a gang, and no change of leader can lose a failure."""

from collections.abc import Sequence

from msgspec.structs import replace

from corral.fsm.batch import BatchResult, describe_failure, is_final_timeout, is_given_up, latest_by_group
from corral.fsm.commands import ExpireJob, Receipt
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Job, SuccessPolicy
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

_WITH_GANG = "alloc is stopped with its gang"
_NOT_NEEDED = "alloc not needed as the job has"


def note_ends(txn: Transaction, allocs: Sequence[Allocation]) -> None:
    """Acts on the ends of batch allocations that were live until this command. Successes count first."""
    for is_success in (True, False):
        unsettled, broken_gangs = {}, set()
        for alloc in allocs:
            job = alloc.job
            if (alloc.client_status == "complete") != is_success or job.key in broken_gangs:
                continue
            if job.is_gang and not is_success:
                broken_gangs.add(job.key)  # members that fail together cost one failure
                stop_gang_of(txn, alloc, f"is {alloc.client_status}")
            if _may_decide(txn, alloc):
                unsettled[job.key] = job
        for job in unsettled.values():
            settle(txn, job)


def stop_gang_of(txn: Transaction, member: Allocation, fate: str) -> None:
    if member.job.is_gang:
        _stop_gang(txn, member.job, f"{_WITH_GANG}, as {member.name} {fate}")


def is_cut_short(alloc: Allocation) -> bool:
    """Whether it was stopped because its gang broke or failed. Its node takes any stop for a completion."""
    return alloc.job.is_gang and alloc.desired_description.startswith((_WITH_GANG, f"{_NOT_NEEDED} failed"))


def _may_decide(txn: Transaction, alloc: Allocation) -> bool:
    """Counts a failure, and says whether the job is worth judging."""
    state, job = txn.state, alloc.job
    current, group = state.job(job.key), job.group(alloc.group)
    if current is None or current.job_modify_index != job.job_modify_index or group is None:
        return False
    if (run := state.summaries[job.key].run).outcome:
        return False
    if (
        alloc.client_status == "failed"
        and group.backoff_limit is not None
        and not is_final_timeout(group, alloc)
    ):
        failures = run.failures.get(group.name, 0) + 1
        txn.update_summary(job.key, run=replace(run, failures={**run.failures, group.name: failures}))
        if failures > group.backoff_limit:
            limit = f'Group "{group.name}" is past its backoff limit of {group.backoff_limit}'
            conclude(txn, job, BatchResult("failed", f"{limit}: {describe_failure(alloc)}"))
        return False
    is_idle = not state.live_slots(job.key, group.name)
    return is_idle or (job.success_policy is not None and is_given_up(job, group, alloc))


def settle(txn: Transaction, job: Job) -> None:
    """Gives the current version of a job its outcome, if it has earned one."""
    run = txn.state.summaries[job.key].run
    if not (run.outcome or run.awaited) and (verdict := _judge(txn.state, job)):
        conclude(txn, job, verdict)


def _judge(state: State, job: Job) -> BatchResult | None:
    rosters, policy = state.roster_of(job.key).groups, job.success_policy or SuccessPolicy()
    combine = any if policy.operator == "any" else all
    given_up = [name for name, each in rosters.items() if each.given_up]
    done = {name for name, each in rosters.items() if not (each.unfinished or each.given_up)}
    is_over = not any(each.unfinished for each in rosters.values())

    filled = [group.name for group in job.task_groups if group.count]
    if not filled:
        return BatchResult("succeeded", "It has nothing to run")
    targets = [name for name in policy.groups if name in filled] or filled  # an empty group proves nothing
    if combine(name in done for name in targets):
        return BatchResult(
            "succeeded", f"Every index of {_groups([n for n in targets if n in done])} succeeded"
        )
    # Unless the job says otherwise, its other indexes go on, as in Nomad.
    cannot_succeed = not combine(name not in given_up for name in targets)
    if given_up and (is_over or job.is_gang or (job.success_policy and cannot_succeed)):
        in_order = latest_by_group(job, state.allocs_of_job(job.key))[given_up[0]]
        first = next(each for index, each in in_order.items() if index in rosters[given_up[0]].given_up)
        fate = "is not tried again" if is_final_timeout(first.task_group, first) else "has no attempts left"
        return BatchResult("failed", f"{describe_failure(first)}, and {fate}")
    return None


def _groups(names: Sequence[str]) -> str:
    return ("group " if len(names) == 1 else "groups ") + ", ".join(f'"{name}"' for name in names)


def expire_job(txn: Transaction, command: ExpireJob) -> Receipt:
    job = txn.state.job(command.key)
    if (
        job is not None
        and (due_ns := txn.state.summaries[job.key].run.expiry_ns(job))
        and due_ns <= txn.now_ns
    ):
        conclude(txn, job, BatchResult("failed", f"Its deadline of {job.deadline / SECOND:g}s has passed"))
    return Receipt(txn.index)


def conclude(txn: Transaction, job: Job, verdict: BatchResult) -> None:
    """Gives the job its outcome, and sees to it that nothing of it waits or runs on."""
    state = txn.state
    run = replace(state.summaries[job.key].run, outcome=verdict.outcome, reason=verdict.reason)
    txn.update_summary(job.key, run=run)
    txn.note_plan(job.key, queued={})  # which also refuses any plan that is on its way
    for evaluation in state.open_evals_of_job(job.key):
        txn.update_eval(evaluation, status="canceled", status_description=f"the job has {verdict.outcome}")
    if job.is_gang:
        _stop_gang(txn, job, f"{_NOT_NEEDED} {verdict.outcome}")
    if state.has_live_alloc(job.key):  # there may be too many for one command
        txn.add_eval(job, "job-outcome")


def _stop_gang(txn: Transaction, job: Job, reason: str) -> None:
    state = txn.state
    for group in job.task_groups:
        for alloc_id in sorted(state.live_slots(job.key, group.name).values()):
            if state.allocs[alloc_id].job.job_modify_index == job.job_modify_index:
                txn.stop_alloc(alloc_id, reason)
