"""How one index of a batch job stands, whatever the attempts that it took."""

from typing import Literal

from corral.fsm.batch import awaits_retry, has_failed, has_succeeded, is_given_up
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.store.state import State

# One that has "recovered" succeeded on a retry. A "skipped" one had not finished when its job ended.
IndexCondition = Literal["succeeded", "recovered", "failed", "retrying", "running", "waiting", "skipped"]


def index_condition(
    state: State, job: Job, group: TaskGroup, last: Allocation, *, is_over: bool
) -> IndexCondition:
    """Judges an index by its last attempt. `is_over` says that the job is stopped, or has an outcome."""
    if job.stop:  # which made a new version, of which nothing ran
        job = last.job
    if has_succeeded(job, last):
        return "recovered" if _follows_a_failure(state, last) else "succeeded"
    if has_failed(job, last) or awaits_retry(job, last):
        return "failed" if is_over or is_given_up(job, group, last) else "retrying"
    if last.live:
        return "running"
    return "skipped" if is_over else "waiting"


def _follows_a_failure(state: State, alloc: Allocation) -> bool:
    if (before := state.allocs.get(alloc.previous_allocation)) is None:
        return bool(alloc.reschedule_events)
    return before.client_status == "failed" and before.job.job_modify_index == alloc.job.job_modify_index
