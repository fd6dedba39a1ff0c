"""Compares a job with its allocations, and says what must change. It knows nothing of nodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import cast

from msgspec import Struct

from corral.fsm.batch import backoff_ns, is_final_timeout
from corral.fsm.commands import Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.job import BatchRun, Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.reschedule import reschedule_delay, with_event
from corral.fsm.store.roster import GroupRoster, Roster
from corral.server.scheduler.plan.rollout import Rollout, rollout_from
from corral.server.scheduler.plan.shrinking import surplus_by_group, with_stand_ins

_LATEST_NS = 2**63 - 1


class Vacancy(Struct, frozen=True, gc=False):
    alloc_index: int
    succession: Succession | None = None
    failed: Allocation | None = None  # the allocation that is being rescheduled
    leaving: Allocation | None = None  # or one that is live, and stops only if this finds a place


class Replacements(Collection[Vacancy]):
    """The vacancies of a service's outdated allocations, found on demand, since few may go at once.

    One that ends while the planner pauses is passed over. Its end brings another evaluation.
    """

    def __init__(self, roster: GroupRoster) -> None:
        self._roster = roster

    def __len__(self) -> int:
        return len(self._roster.outdated)

    def __contains__(self, vacancy: object) -> bool:
        return any(each == vacancy for each in self)

    def __iter__(self) -> Iterator[Vacancy]:
        index: int | None = -1  # the roster may change between two of them
        while (index := next(self._roster.outdated.irange(index, inclusive=(False, True)), None)) is not None:
            yield _replacing(index, self._roster.latest[index])


class GroupChanges(Struct):
    group: TaskGroup
    restarts: int | None  # how many of the outdated may be replaced now; None for all
    outdated: Collection[Vacancy] = ()  # each is live, but of an older version
    older_versions: Sequence[Job] = ()  # which those may have
    vacancies: list[Vacancy] = []
    unlisted: int = 0  # further vacancies, of indexes that start afresh
    canaries: list[Vacancy] = []
    # Those that keep the older version of the allocation that they take over from, by that version.
    on_older_version: dict[int, list[tuple[Allocation, Vacancy]]] = {}


class JobChanges(Struct):
    unwanted: list[Allocation] = []
    groups: list[GroupChanges] = []
    postponed: list[tuple[int, Allocation]] = []  # failed, and when they are due


def reconcile(
    roster: Roster,
    run: BatchRun,
    deployment: Deployment | None,
    nodes: Mapping[str, Node],
    now_ns: int,
    most_new: int,
) -> JobChanges:
    """Returns what must change.

    Of a sweep's indexes that are yet to start, `most_new` and one more are listed, and the rest counted.
    """
    job, groups, others, changes = roster.job, dict(roster.groups), roster.others, JobChanges()
    standing_in: set[str] = set()
    for name, beyond in surplus_by_group(job, others).items():
        group, own = cast(TaskGroup, job.group(name)), groups[name].latest
        groups[name] = GroupRoster(job, group, with_stand_ins(group.count, own, beyond, nodes))
        standing_in.update(alloc.id for alloc in groups[name].latest.values())
        others += own.values()
    canaries: dict[str, dict[int, Allocation]] = {}
    for alloc in others:
        if alloc.is_canary and deployment and deployment.active and alloc.deployment_id == deployment.id:
            before = canaries.setdefault(alloc.group, {}).get(alloc.index)
            if before is None or alloc.create_index > before.kept_index:
                canaries[alloc.group][alloc.index] = alloc
        elif alloc.live and alloc.id not in standing_in:
            changes.unwanted.append(alloc)
    for group in job.task_groups:
        indexes = groups[group.name]
        rollout = rollout_from(job, deployment, group, len(indexes.unproven), bool(indexes.older))
        reconciler = _GroupReconciler(job, run, group, rollout, nodes, now_ns, changes)
        reconciler.look_at_indexes(indexes, most_new)
        reconciler.look_at_canaries(canaries.get(group.name, {}))
        changes.groups.append(reconciler.changes)
    return changes


def reconcile_new(job: Job, deployment: Deployment | None, most_new: int) -> JobChanges:
    """Returns the same for a job that has no allocations, and so needs no roster."""
    changes = JobChanges()
    for group in job.task_groups:
        rollout = rollout_from(job, deployment, group, unproven=0, has_older=False)
        due = group.width if job.type == "batch" else group.count
        listed = min(due, most_new + 1) if _is_sweep(job, group) else due
        vacancies = [] if rollout.is_held else list(map(Vacancy, range(listed)))
        canaries = list(map(Vacancy, range(rollout.canaries)))
        changes.groups.append(
            GroupChanges(group, rollout.restarts, (), (), vacancies, due - listed, canaries)
        )
    return changes


def _is_sweep(job: Job, group: TaskGroup) -> bool:
    return job.type == "batch" and not (job.is_gang or group.is_stateful)


class _GroupReconciler:
    def __init__(
        self,
        job: Job,
        run: BatchRun,
        group: TaskGroup,
        rollout: Rollout,
        nodes: Mapping[str, Node],
        now_ns: int,
        overall: JobChanges,
    ) -> None:
        self.changes = GroupChanges(group, rollout.restarts)
        self._job, self._run, self._group, self._rollout = job, run, group, rollout
        self._nodes, self._now_ns = nodes, now_ns
        self._overall = overall

    def look_at_indexes(self, roster: GroupRoster, most_new: int) -> None:
        job, group, changes, is_held = self._job, self._group, self.changes, self._rollout.is_held
        latest = roster.latest
        vacant, troubled, changes.unlisted = self._due(roster, most_new)
        if roster.outdated and not is_held:
            changes.older_versions = roster.outdated_versions
            changes.outdated = Replacements(roster)
            if job.type == "batch":  # listed now, since one that completes brings no evaluation
                changes.outdated = [_replacing(index, latest[index]) for index in self._outdated_due(roster)]
        if not latest:
            changes.vacancies = [] if is_held else list(map(Vacancy, vacant))
            return
        for index in sorted([*vacant, *troubled]):
            alloc = latest.get(index)
            if alloc is None:
                if not is_held:
                    changes.vacancies.append(Vacancy(index))
            elif not alloc.live and self._keeps_its_place(alloc):
                continue
            elif alloc.job.job_modify_index == job.job_modify_index:
                if vacancy := self._vacancy_after(index, alloc):
                    changes.vacancies.append(vacancy)
            elif is_held:  # the loss of a node must not spread a version that has yet to prove itself
                if vacancy := self._vacancy_after(index, alloc):
                    changes.on_older_version.setdefault(alloc.job.job_modify_index, []).append(
                        (alloc, vacancy)
                    )
            elif not alloc.live:
                # A new version starts afresh, but for its data.
                is_linked = group.is_stateful or alloc.is_disconnected
                changes.vacancies.append(Vacancy(index, Succession(alloc.id) if is_linked else None))
            else:  # it migrates
                changes.vacancies.append(_replacing(index, alloc))

    def _outdated_due(self, roster: GroupRoster) -> Iterable[int]:
        if self._group.width < self._group.count:
            return filter(set(roster.may_run()).__contains__, roster.outdated)
        return roster.outdated

    def _due(self, roster: GroupRoster, most_new: int) -> tuple[list[int], Iterable[int], int]:
        """Returns the vacant and the troubled indexes to look at, and how many more vacant ones may run.

        What runs though its turn has not come is unwanted.
        """
        job, group = self._job, self._group
        vacant: Iterable[int] = roster.vacant
        troubled: Iterable[int] = roster.troubled
        count = len(roster.vacant)
        if job.type == "batch" and group.width < group.count:
            if roster.retrying:
                due = roster.may_run()
                last, troubled = due[-1], roster.troubled.intersection(due)
                count = len(vacant := [index for index in due if index in roster.vacant])
            else:
                last = roster.last_due()
                troubled, count = [i for i in troubled if i <= last], roster.vacant.bisect_right(last)
            self._overall.unwanted += roster.live_beyond(last)
        listed = list(islice(vacant, min(count, most_new + 1) if _is_sweep(job, group) else count))
        return listed, troubled, count - len(listed)

    def look_at_canaries(self, latest: Mapping[int, Allocation]) -> None:
        for index in range(self._rollout.canaries):
            if (alloc := latest.get(index)) is None:
                self.changes.canaries.append(Vacancy(index))
            elif not self._keeps_its_place(alloc) and (vacancy := self._vacancy_after(index, alloc)):
                self.changes.canaries.append(vacancy)

    def _keeps_its_place(self, alloc: Allocation) -> bool:
        """Whether one whose node fell silent is not to be replaced yet."""
        if not (alloc.is_disconnected or alloc.is_unknown):
            return False
        group = alloc.task_group
        if group.is_singleton or self._nodes[alloc.node_id].status != "down":  # whose report is on its way
            return True
        if stops_after := group.on_disconnect.stop_on_client_after:
            stopping = (group.shutdown_delay or 0) + sum(
                each.shutdown_delay + each.kill_timeout for each in group.tasks
            )
            if (due_ns := min(alloc.end_time + stops_after + stopping, _LATEST_NS)) > self._now_ns:
                self._overall.postponed.append((due_ns, alloc))
                return True
        return False

    def _vacancy_after(self, index: int, alloc: Allocation) -> Vacancy | None:
        """Returns its vacancy, unless it runs, is done, waits out a delay, or has failed for good."""
        if alloc.live:
            return Vacancy(index, _succession(alloc), leaving=alloc) if alloc.migrate else None
        if alloc.desired_status != "run" or alloc.client_status in ("lost", "unknown"):
            return Vacancy(index, _succession(alloc))
        if not alloc.broke or (delay := self._retry_delay(alloc)) is None:
            return None
        if (due_ns := min(alloc.end_time + delay, _LATEST_NS)) > self._now_ns:
            self._overall.postponed.append((due_ns, alloc))
            return None
        events = with_event(self._group.reschedule_policy, alloc, delay, self._now_ns)
        return Vacancy(index, Succession(alloc.id, events), failed=alloc)

    def _retry_delay(self, failed: Allocation) -> int | None:
        group = self._group
        if is_final_timeout(group, failed):
            return None
        if group.backoff_limit is not None and self._job.type == "batch":
            return backoff_ns(self._run.failures.get(group.name, 0))
        return reschedule_delay(group.reschedule_policy, failed)


def _replacing(index: int, alloc: Allocation) -> Vacancy:
    return Vacancy(index, Succession(alloc.id), leaving=alloc)


def _succession(alloc: Allocation) -> Succession:
    return Succession(alloc.id, alloc.reschedule_events)
