"""How far a batch job has got: which indexes may run, and whether it has an outcome.

All but the count of failures follows from the last allocation at each index, which is never collected
while it says "done" or "failed for good". Scheduler and apply share these rules.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from corral.config.wording import duration_text
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import MINUTE, SECOND
from corral.fsm.records.job import Job, JobOutcome, TaskGroup
from corral.fsm.records.task import Task
from corral.fsm.reschedule import reschedule_delay

FIRST_BACKOFF_NS, LONGEST_BACKOFF_NS = 10 * SECOND, 6 * MINUTE
CUT_SHORT = "Stopped with its gang before it had finished"  # the client description of such a member
RETRIED = "alloc failed, and a user had its index run again"  # the desired description of such a one

Latest = Mapping[int, Allocation]  # by index


class BatchResult(NamedTuple):
    outcome: JobOutcome
    reason: str


def latest_by_group(job: Job, allocs: Iterable[Allocation]) -> dict[str, Latest]:
    """Returns the allocation that counts at each index of each group.

    `allocs` come oldest first. What a purged job left behind is nothing to a new job of the same name.
    """
    counts = {group.name: group.count for group in job.task_groups}
    latest: dict[str, dict[int, Allocation]] = {name: {} for name in counts}
    for alloc in allocs:
        if alloc.job.create_index == job.create_index and alloc.index < counts.get(alloc.group, 0):
            # A promoted canary is older than what it displaced, if that had to be placed again meanwhile.
            before = latest[alloc.group].get(alloc.index)
            if not alloc.is_canary and (before is None or takes_over(alloc, before)):
                latest[alloc.group][alloc.index] = alloc
    return dict(latest)


def takes_over(alloc: Allocation, before: Allocation) -> bool:
    if alloc.create_index <= before.kept_index:
        return False
    return not before.live and (alloc.live or alloc.job.version >= before.job.version)


def as_nodes_run_it(job: Job) -> Job:
    """Returns the job with no restarts for a gang's main tasks, since one's failure restarts the gang.

    Nodes are sent this, so it holds for every stored gang, and on agents of every release.
    """
    if not job.is_gang:
        return job

    def run_once(task: Task) -> Task:
        policy = replace(task.restart_policy, attempts=0, mode="fail")
        return task if task.lifecycle else replace(task, restart_policy=policy)

    groups = (replace(group, tasks=tuple(map(run_once, group.tasks))) for group in job.task_groups)
    return replace(job, task_groups=tuple(groups))


def backoff_ns(failures: int) -> int:
    return min(FIRST_BACKOFF_NS << min(max(failures - 1, 0), 32), LONGEST_BACKOFF_NS)


def has_succeeded(job: Job, alloc: Allocation | None) -> bool:
    return alloc is not None and _counts_for(job, alloc) and alloc.client_status == "complete"


def has_failed(job: Job, alloc: Allocation) -> bool:
    return _counts_for(job, alloc) and alloc.client_status == "failed"


def awaits_retry(job: Job, alloc: Allocation | None) -> bool:
    """Whether a user has asked for its index to run again, and nothing has replaced it yet."""
    if alloc is None or alloc.desired_description != RETRIED:
        return False
    return alloc.job.job_modify_index == job.job_modify_index and not alloc.next_allocation


def is_given_up(job: Job, group: TaskGroup, alloc: Allocation | None) -> bool:
    """Whether an index has failed for good. With a backoff limit, only one that ran out of time does."""
    if alloc is None or not has_failed(job, alloc):
        return False
    return is_final_timeout(group, alloc) or (
        group.backoff_limit is None and reschedule_delay(group.reschedule_policy, alloc) is None
    )


def is_final_timeout(group: TaskGroup, alloc: Allocation) -> bool:
    """Whether it ran out of time and is not tried again, since the next attempt would most likely too."""
    return alloc.is_out_of_time and not group.retry_on_timeout


def _counts_for(job: Job, alloc: Allocation) -> bool:
    return alloc.desired_status == "run" and alloc.job.job_modify_index == job.job_modify_index


def describe_failure(alloc: Allocation) -> str:
    if alloc.is_out_of_time:
        limit = duration_text(alloc.task_group.max_run_duration or 0)
        return f"{alloc.name} ran out of time (its max_run_duration is {limit})"
    for name, state in alloc.task_states().items():
        causes = [each for each in state.events if each.type == "Terminated" or "Fail" in each.type]
        if state.failed and causes:
            return f'{alloc.name} failed (task "{name}": {causes[-1].display_message[:200]})'
    return f"{alloc.name} failed"


def host_name(job_id: str, group: str, index: int | str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", f"{job_id}-{group}-{index}")
