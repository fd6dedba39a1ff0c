"""Which changes to a job its running allocations can take in, and which leave no place for them."""

from collections.abc import Sequence

from msgspec.structs import replace

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.task import Task


def updates_in_place(old: Job, new: Job, group: str) -> bool:
    """Whether the group's tasks can go on running under the new version."""
    before, after = old.group(group), new.group(group)
    assert before and after
    if before.feature_level < after.feature_level and before != without_late_parts(before):
        return False  # the release that stored them may have ignored them
    return _as_started(old, before) == _as_started(new, after)


def without_late_parts(group: TaskGroup) -> TaskGroup:
    """Returns the group without its actions and `disconnect`, which matter only once its tasks run."""
    tasks = tuple(replace(task, actions=None) for task in group.tasks)
    return replace(group, tasks=tasks, **dict.fromkeys(_DISCONNECT))


def is_retired(alloc: Allocation, versions: Sequence[Job]) -> bool:
    """Whether an allocation is over, and a later version dropped its index. `versions` come newest first."""
    if alloc.live:
        return False
    for job in versions:
        if job.job_modify_index <= alloc.job.job_modify_index:
            break
        if job.stop or (group := job.group(alloc.group)) is None or alloc.index >= group.count:
            return True
    return False


def is_unproven(alloc: Allocation | None, job: Job) -> bool:
    """Whether it uses up some of `MaxParallel`."""
    if alloc is None or alloc.job.job_modify_index != job.job_modify_index:
        return False
    return alloc.broke or (alloc.live and not alloc.healthy)


def _as_started(job: Job, group: TaskGroup) -> object:
    """Returns what a running allocation has taken in from its job.

    A field of a group or a task counts unless it is listed below. One of the job counts only if it is named.
    """
    group = replace(group, feature_level=group.start_level or group.feature_level, start_level=0)
    blank, blank_task = TaskGroup(), Task()
    tasks = tuple(
        replace(task, **{each: getattr(blank_task, each) for each in _TASK_IN_PLACE}) for task in group.tasks
    )
    group = replace(group, tasks=tasks, **{each: getattr(blank, each) for each in _GROUP_IN_PLACE})
    return group, job.meta, job.affinities, job.spreads, job.gang, job.sole_tenancy, job.unix_user


_DISCONNECT = (
    "disconnect", "max_client_disconnect", "prevent_reschedule_on_lost", "stop_after_client_disconnect",
)  # fmt: skip
_GROUP_IN_PLACE = (
    "count", "constraints", "restart_policy", "reschedule_policy", "update", "migrate", "services",
    "shutdown_delay", "scaling", "parallelism", "backoff_limit", "retry_on_timeout", *_DISCONNECT,
)  # fmt: skip
_TASK_IN_PLACE = (
    "constraints", "restart_policy", "services", "kill_signal", "kill_timeout", "shutdown_delay",
    "log_config", "scaling_policies", "actions",
)  # fmt: skip
