"""Compares a job with its allocations, and says what must change. It knows nothing of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from corral.fsm.batch import Latest, backoff_ns, latest_by_group, may_run
from corral.fsm.commands import Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import BatchRun, Job, TaskGroup
from corral.fsm.records.task import Task
from corral.fsm.reschedule import reschedule_delay, with_event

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


def reconcile(job: Job | None, run: BatchRun, allocs: Sequence[Allocation], now_ns: int) -> Changes:
    """`allocs` come oldest first, so the last at each index decides what happens there."""
    if job is None or job.stop or run.outcome:
        return Changes(unwanted=[alloc for alloc in allocs if alloc.live])
    latest = latest_by_group(job, allocs)
    changes = Changes([a for a in allocs if a.live and latest.get(a.group, {}).get(a.index) is not a])
    for group in job.task_groups:
        changes.groups.append(_reconcile_group(job, run, group, latest[group.name], now_ns, changes))
    return changes


def _reconcile_group(
    job: Job, run: BatchRun, group: TaskGroup, latest: Latest, now_ns: int, overall: Changes
) -> GroupChanges:
    changes = GroupChanges(group)
    indexes: Sequence[int] = range(group.count)
    if group.width < group.count and job.type == "batch":
        indexes = may_run(job, group, latest)
        last = indexes[-1] if indexes else -1
        overall.unwanted += (alloc for alloc in latest.values() if alloc.index > last and alloc.live)
    for index in indexes:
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
        elif alloc.broke and (delay := _retry_delay(job, run, group, alloc)) is not None:
            due_ns = min(alloc.end_time + delay, _LATEST_NS)
            if due_ns > now_ns:
                overall.postponed.append((due_ns, alloc))
            else:
                succession = Succession(alloc.id, with_event(group.reschedule_policy, alloc, delay, now_ns))
                changes.vacancies.append(Vacancy(index, succession, alloc))
        # Otherwise it runs, has done its work, or has failed for good.
    return changes


def _retry_delay(job: Job, run: BatchRun, group: TaskGroup, failed: Allocation) -> int | None:
    if group.backoff_limit is not None and job.type == "batch":
        return backoff_ns(run.failures.get(group.name, 0))
    return reschedule_delay(group.reschedule_policy, failed)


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
    return group, job.meta, job.affinities, job.spreads, job.gang, job.sole_tenancy


_GROUP_IN_PLACE = (
    "count", "constraints", "restart_policy", "reschedule_policy", "update", "migrate", "services",
    "shutdown_delay", "scaling", "disconnect", "parallelism", "backoff_limit",
)  # fmt: skip
_TASK_IN_PLACE = (
    "constraints", "restart_policy", "services", "kill_signal", "kill_timeout", "shutdown_delay",
    "log_config", "scaling_policies", "actions",
)  # fmt: skip
