"""What an allocation's end means for its gang and its batch job. It follows in the same command, so no
reader ever sees part of a gang, and no change of leader can lose a failure."""

from msgspec.structs import replace

from corral.fsm.batch import Verdict, describe_failure, is_given_up, judge
from corral.fsm.commands import ExpireJob, Receipt
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Job
from corral.fsm.transaction import Transaction


def note_end(txn: Transaction, alloc: Allocation) -> None:
    """It was live until now."""
    state, job = txn.state, alloc.job
    if job.is_gang and alloc.client_status != "complete":
        _stop_gang(txn, job, f"alloc is stopped with its gang, as {alloc.name} is {alloc.client_status}")
    current, group = state.job(job.key), job.group(alloc.group)
    if current is None or current.job_modify_index != job.job_modify_index or group is None:
        return
    run = state.summaries[job.key].run
    if run.outcome:
        return

    if alloc.client_status == "failed" and group.backoff_limit is not None:
        failures = run.failures.get(group.name, 0) + 1
        txn.update_run(job.key, replace(run, failures={**run.failures, group.name: failures}))
        if failures > group.backoff_limit:
            limit = f'Group "{group.name}" is past its backoff limit of {group.backoff_limit}'
            _conclude(txn, job, Verdict("failed", f"{limit}: {describe_failure(alloc)}"))
    elif not state.live_indexes(job.key, group.name) or (
        job.success_policy and is_given_up(job, group, alloc)
    ):
        settle(txn, job)


def settle(txn: Transaction, job: Job) -> None:
    """Gives the job its outcome, if it has earned one. This looks at all of its allocations."""
    if not txn.state.summaries[job.key].run.outcome and (
        verdict := judge(job, txn.state.allocs_of_job(job.key))
    ):
        _conclude(txn, job, verdict)


def expire_job(txn: Transaction, command: ExpireJob) -> Receipt:
    job = txn.state.job(command.key)
    if (
        job is not None
        and (due_ns := txn.state.summaries[job.key].run.expiry_ns(job))
        and due_ns <= txn.now_ns
    ):
        _conclude(txn, job, Verdict("failed", f"Its deadline of {job.deadline / SECOND:g}s has passed"))
    return Receipt(txn.index)


def _conclude(txn: Transaction, job: Job, verdict: Verdict) -> None:
    state = txn.state
    txn.update_run(
        job.key, replace(state.summaries[job.key].run, outcome=verdict.outcome, reason=verdict.reason)
    )
    txn.note_plan(job.key, queued={})  # which also refuses any plan that is on its way
    for evaluation in state.open_evals_of_job(job.key):
        txn.update_eval(evaluation, status="canceled", status_description=f"the job has {verdict.outcome}")
    if job.is_gang:
        _stop_gang(txn, job, f"alloc not needed as the job has {verdict.outcome}")
    if state.has_live_alloc(job.key):  # there may be too many for one command
        txn.add_eval(job, "job-outcome")


def _stop_gang(txn: Transaction, job: Job, reason: str) -> None:
    state = txn.state
    for group in job.task_groups:
        for alloc_id in sorted(state.live_indexes(job.key, group.name).values()):
            if state.allocs[alloc_id].job.job_modify_index == job.job_modify_index:
                txn.stop_alloc(alloc_id, reason)
