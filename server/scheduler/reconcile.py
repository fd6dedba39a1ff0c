"""Compares a job with its allocations, and says what must change. It knows nothing of nodes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from corral.fsm.commands import Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.task import Task
from corral.server.scheduler.reschedule import reschedule_delay, with_event

_LATEST_NS = 2**63 - 1


class Vacancy(NamedTuple):
    alloc_index: int
    succession: Succession | None = None
    failed: Allocation | None = None  # the allocation that is being rescheduled


@dataclass(slots=True)
class GroupChanges:
    group: TaskGroup
    outdated: list[Allocation] = field(default_factory=list)  # live, but of an older version
    vacancies: list[Vacancy] = field(default_factory=list)


@dataclass(slots=True)
class Changes:
    unwanted: list[Allocation] = field(default_factory=list)
    groups: list[GroupChanges] = field(default_factory=list)
    postponed: list[tuple[int, Allocation]] = field(default_factory=list)  # failed, and when they are due


def reconcile(job: Job | None, allocs: Iterable[Allocation], now_ns: int) -> Changes:
    """`allocs` come oldest first, so the last at each index decides what happens there."""
    groups = job.task_groups if job is not None and not job.stop else ()
    counts = {group.name: group.count for group in groups}
    latest: dict[str, dict[int, Allocation]] = {name: {} for name in counts}
    changes = Changes()
    for alloc in allocs:
        # What a purged job left behind is nothing to a new job of the same name.
        if job and alloc.job.create_index == job.create_index and alloc.index < counts.get(alloc.group, 0):
            latest[alloc.group][alloc.index] = alloc
        elif alloc.live:
            changes.unwanted.append(alloc)
    if job is not None:
        changes.groups = [_reconcile_group(job, g, latest[g.name], now_ns, changes.postponed) for g in groups]
    return changes


def _reconcile_group(
    job: Job,
    group: TaskGroup,
    latest: dict[int, Allocation],
    now_ns: int,
    postponed: list[tuple[int, Allocation]],
) -> GroupChanges:
    changes = GroupChanges(group)
    policy = group.reschedule_policy
    for index in range(group.count):
        alloc = latest.get(index)
        if alloc is None:
            changes.vacancies.append(Vacancy(index))
        elif alloc.job.job_modify_index != job.job_modify_index:
            if alloc.live:
                changes.outdated.append(alloc)
            else:
                changes.vacancies.append(Vacancy(index))  # a new version starts afresh
        elif alloc.desired_status == "stop" or alloc.client_status == "lost":
            changes.vacancies.append(Vacancy(index, Succession(alloc.id, alloc.reschedule_events)))
        elif alloc.broke and policy and (delay := reschedule_delay(policy, alloc)) is not None:
            due_ns = min(alloc.end_time + delay, _LATEST_NS)
            if due_ns > now_ns:
                postponed.append((due_ns, alloc))
            else:
                succession = Succession(alloc.id, with_event(policy, alloc, delay, now_ns))
                changes.vacancies.append(Vacancy(index, succession, alloc))
        # Otherwise it runs, has done its work, or has failed for good.
    return changes


def updates_in_place(old: Job, new: Job, group: str) -> bool:
    """Whether the group's tasks can go on running under the new version."""
    return _as_started(old, group) == _as_started(new, group)


def _as_started(job: Job, name: str) -> object:
    """What a running allocation has taken in. A field counts unless it is named here."""
    group = job.group(name)
    assert group is not None
    blank, blank_task = TaskGroup(), Task()
    tasks = tuple(
        replace(task, **{each: getattr(blank_task, each) for each in _TASK_IN_PLACE}) for task in group.tasks
    )
    group = replace(group, tasks=tasks, **{each: getattr(blank, each) for each in _GROUP_IN_PLACE})
    return group, job.meta, job.affinities, job.spreads


_GROUP_IN_PLACE = (
    "count", "constraints", "restart_policy", "reschedule_policy", "update", "migrate", "services",
    "shutdown_delay", "scaling", "disconnect", "parallelism", "backoff_limit",
)  # fmt: skip
_TASK_IN_PLACE = (
    "constraints", "restart_policy", "services", "kill_signal", "kill_timeout", "shutdown_delay",
    "log_config", "scaling_policies", "actions",
)  # fmt: skip
