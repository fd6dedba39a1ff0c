"""Runs the failed indexes of a batch job again, as part of the same version."""

from corral.fsm.batch import RETRIED, has_failed, latest_by_group
from corral.fsm.commands import Receipt, Refused, RetryJob
from corral.fsm.handlers.dependencies import hold
from corral.fsm.handlers.jobs import check_open_to_jobs, known_job
from corral.fsm.handlers.versions import evaluate
from corral.fsm.records.job import BatchRun, Job
from corral.fsm.store.transaction import Transaction


def retry_job(txn: Transaction, command: RetryJob) -> Receipt:
    state = txn.state
    job = known_job(state, command.key)
    check_open_to_jobs(state)
    run = state.summaries[job.key].run
    _check_can_run_again(job, run)
    latest = latest_by_group(job, state.allocs_of_job(job.key))
    failed = [alloc for group in latest.values() for alloc in group.values() if has_failed(job, alloc)]
    if not (failed or run.outcome):
        raise Refused("conflict", f'job "{job.id}" has no failed index')

    for alloc in failed:
        txn.stop_alloc(alloc.id, RETRIED, reschedule_events=())  # which its replacement would inherit
    is_timed = job.deadline and state.has_live_alloc(job.key)  # or else from the next placement
    txn.update_summary(job.key, run=BatchRun(started_ns=txn.now_ns if is_timed else 0))
    txn.void_plans(job.key)
    if run.awaited:
        hold(txn, job, run.awaited)
        if reason := state.summaries[job.key].run.reason:
            raise Refused(
                "conflict",
                f'job "{job.id}" would fail again. {reason}. '
                "Retry that job first, or submit a new version of this one",
            )
    return evaluate(txn, job, "job-retry")


def _check_can_run_again(job: Job, run: BatchRun) -> None:
    if not job.schedulable:
        raise Refused("invalid", f'job "{job.id}" only makes children: retry one of those')
    if job.type != "batch":
        raise Refused("invalid", f'job "{job.id}" is a {job.type} job, and only a batch job can be retried')
    if job.stop:
        raise Refused("conflict", f'job "{job.id}" is stopped. Starting it runs every index afresh')
    if run.outcome == "succeeded":
        raise Refused("conflict", f'job "{job.id}" has succeeded, and only a new version runs it again')
