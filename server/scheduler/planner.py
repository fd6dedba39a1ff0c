"""Makes the plan for one evaluation."""

from collections.abc import Generator
from functools import partial
from itertools import repeat
from random import Random

from corral.fsm.commands import ApplyPlan, Followup, Placements, Shortage, Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation, PlacementMetrics
from corral.fsm.records.job import NO_RUN, Job, TaskGroup
from corral.fsm.records.rules import DISTINCT_PROPERTY
from corral.fsm.state import State
from corral.server.scheduler.assign import Assignment, Budget
from corral.server.scheduler.balance import Occupancy, occupancy_of
from corral.server.scheduler.fleet import Fleet
from corral.server.scheduler.gang import NoRoom, place_gang
from corral.server.scheduler.placer import Placer, patiently
from corral.server.scheduler.reconcile import Changes, GroupChanges, reconcile, updates_in_place

# Making a plan and applying it both hold the event loop. More than this goes into the next plan.
MAX_CHANGES = 2000
# With more node classes than this, a blocked evaluation does not list them, and escapes instead.
MAX_CLASSES = 256
# Failed allocations that are due this close together share a follow-up evaluation.
FOLLOWUP_WINDOW_NS = SECOND

NOT_NEEDED = "alloc not needed due to job update"
JOB_STOPPED = "alloc not needed as job is stopped"
REPLACED = "alloc is being updated due to job update"
RESCHEDULED = "alloc was rescheduled because it failed"


def make_plan(
    state: State, fleet: Fleet, evaluation: Evaluation, token: int, now_ns: int, random: Random
) -> Generator[None, None, ApplyPlan]:
    """The plan's room is claimed in `fleet` under `token`, until the caller settles it.

    It pauses between groups and in long searches, and the state may move on meanwhile. That is no worse
    than its moving on while the plan is committed: apply checks the plan, and blocking compares indexes.
    """
    planner = _Planner(state, fleet, evaluation, token, random)
    if fleet.kept and (job := state.job(evaluation.job_key)):
        fleet.count_kept(counted=not fleet.kept.admits(job.key, job.priority))
    try:
        return (yield from planner.plan(now_ns))
    finally:
        fleet.count_kept(counted=True)
        # What this plan stops is not free for other plans until it is applied.
        fleet.recount(alloc.node_id for alloc in map(state.allocs.get, planner.stops) if alloc)


class _Column:
    """Collects the placements of one group."""

    def __init__(self, group: str, placer: Placer, fleet: Fleet) -> None:
        self._successions: dict[int, Succession] = {}
        self._nodes, self._exclusive = fleet.nodes, placer.ask.exclusive
        self.placements = Placements(group, placer.feasible.metrics, [], [], [], [], self._successions)

    def add(self, index: int, row: int, assignment: Assignment, succession: Succession | None) -> None:
        placements = self.placements
        placements.indexes.append(index)
        placements.node_ids.append(self._nodes[row].id)
        if self._exclusive:
            placements.pins.append(assignment.pins)
            placements.dynamic_ports.append(assignment.dynamic_ports)
        if succession:
            self._successions[index] = succession


class _Planner:
    def __init__(
        self, state: State, fleet: Fleet, evaluation: Evaluation, token: int, random: Random
    ) -> None:
        self.stops: dict[str, str] = {}
        self._state = state
        self._fleet = fleet
        self._evaluation = evaluation
        self._token = token
        self._random = random
        self._changes_left = MAX_CHANGES
        self._budget = Budget(fleet.failures)
        self._partial = False
        self._occupancy: Occupancy = {}
        self._updates: list[str] = []
        self._placements: list[Placements] = []
        self._queued: dict[str, int] = {}
        self._failed: dict[str, PlacementMetrics] = {}
        self._eligibility: dict[str, bool] = {}
        self._escaped = False

    def plan(self, now_ns: int) -> Generator[None, None, ApplyPlan]:
        state, fleet = self._state, self._fleet
        job, seen_index = state.job(self._evaluation.job_key), state.index
        allocs = state.allocs_of_job(self._evaluation.job_key)
        run = state.summaries[job.key].run if job else NO_RUN
        changes = reconcile(job, run, allocs, now_ns)

        fleet.refresh()
        if job is None or job.stop:
            self._stop(changes.unwanted, JOB_STOPPED)
        elif run.outcome:
            self._stop(changes.unwanted, f"alloc not needed as the job has {run.outcome}")
        elif job.is_gang:
            yield from self._plan_gang(job, changes, [alloc for alloc in allocs if alloc.live])
        else:
            self._stop(changes.unwanted, NOT_NEEDED)
            self._occupancy = occupancy_of(fleet, (a for a in allocs if a.live and a.id not in self.stops))
            for number, group_changes in enumerate(changes.groups):
                if number:
                    yield
                yield from self._plan_group(job, group_changes)

        return ApplyPlan(
            eval_id=self._evaluation.id,
            token=self._token,
            job_modify_index=job.job_modify_index if job else 0,
            snapshot_index=seen_index,
            stops=self.stops,
            updates=tuple(self._updates),
            placements=tuple(self._placements),
            followups=self._followups(changes.postponed),
            queued=self._queued,
            shortage=self._shortage(),
            partial=self._partial,
        )

    def _may_change(self) -> bool:
        # A plan that is getting somewhere leaves the rest to the next, which has a new budget.
        is_spent = self._budget.is_spent and self._changes_left < MAX_CHANGES
        self._partial = self._partial or self._changes_left <= 0 or is_spent
        return not self._partial

    def _stop(self, allocs: list[Allocation], reason: str) -> None:
        for alloc in allocs:
            if not alloc.job.is_gang and not self._may_change():  # a gang goes in one plan, as it came
                break
            self._changes_left -= 1
            self.stops[alloc.id] = reason
            self._fleet.borrow(self._fleet.row_of[alloc.node_id], alloc.resources)

    def _placer(self, job: Job, group: TaskGroup, occupancy: Occupancy) -> Placer:
        return Placer(self._fleet, self._token, job, group, occupancy, self._random, self._budget)

    def _plan_gang(self, job: Job, changes: Changes, live: list[Allocation]) -> Generator[None, None, None]:
        fleet = self._fleet
        self._occupancy = occupancy_of(fleet, live)
        vacancies = {each.group.name: each.vacancies for each in changes.groups if each.vacancies}
        if changes.unwanted or any(each.outdated for each in changes.groups):
            if not changes.unwanted and not vacancies and all(self._can_stay(job, g) for g in changes.groups):
                self._updates += (alloc.id for alloc in live)
            else:
                self._stop(live, REPLACED)
                self._partial = True  # the next plan places the new gang, or it waits and holds nothing
            return
        if changes.postponed or not vacancies:
            return

        wanted = {
            name: [fleet.row_of.get(each.failed.node_id) if each.failed else None for each in places]
            for name, places in vacancies.items()
        }
        seated = yield from place_gang(
            fleet, self._token, job, wanted, self._occupancy, partial(self._placer, job)
        )
        if isinstance(seated, NoRoom):
            self._queued = {name: len(places) for name, places in vacancies.items()}
            self._fail(job, *seated)
            self._escaped |= len(vacancies) > 1  # room for any other group may make way for this one
            return
        for name, (placer, picks) in seated.items():
            column = _Column(name, placer, fleet)
            for (index, succession, failed), pick in zip(vacancies[name], picks, strict=True):
                if failed:
                    self.stops[failed.id] = RESCHEDULED
                column.add(index, *pick, succession)
            self._placements.append(column.placements)

    def _can_stay(self, job: Job, changes: GroupChanges) -> bool:
        placer = self._placer(job, changes.group, self._occupancy)
        older = {alloc.job.job_modify_index: alloc.job for alloc in changes.outdated}
        in_place = all(updates_in_place(old, job, changes.group.name) for old in older.values())
        return in_place and all(map(placer.allows_staying, changes.outdated))

    def _plan_group(self, job: Job, changes: GroupChanges) -> Generator[None, None, None]:
        name = changes.group.name
        wanted = self._queued[name] = len(changes.outdated) + len(changes.vacancies)
        if not wanted or not self._may_change():
            return
        placer = self._placer(job, changes.group, self._occupancy)
        column, changes_before = _Column(name, placer, self._fleet), self._changes_left

        older = {alloc.job.job_modify_index: alloc.job for alloc in changes.outdated}
        in_place = {version: updates_in_place(old, job, name) for version, old in older.items()}
        for alloc in changes.outdated:
            if not self._may_change():
                break
            if in_place[alloc.job.job_modify_index] and placer.allows_staying(alloc):
                self._changes_left -= 1
                self._updates.append(alloc.id)
            elif pick := (yield from patiently(placer, placer.replace, alloc)):  # or the old one runs on
                self.stops[alloc.id] = REPLACED
                self._changes_left -= 1
                column.add(alloc.index, *pick, Succession(alloc.id))

        for index, succession, failed in changes.vacancies:
            if not self._may_change():
                break
            avoid = self._fleet.row_of.get(failed.node_id) if failed else None
            pick = yield from patiently(placer, placer.place, avoid)
            if pick is None:
                break
            if failed:
                self.stops[failed.id] = RESCHEDULED
            self._changes_left -= 1
            column.add(index, *pick, succession)

        if column.placements.indexes:
            self._placements.append(column.placements)
        self._queued[name] = wanted - (changes_before - self._changes_left)
        if self._queued[name] and self._may_change():
            self._fail(job, changes.group, placer, placer.explain(self._queued[name]))
        yield from repeat(None, placer.passes_owed)

    def _fail(self, job: Job, group: TaskGroup, placer: Placer, metrics: PlacementMetrics) -> None:
        self._failed[group.name] = metrics
        for computed_class, eligible in placer.feasible.class_eligibility.items():
            self._eligibility[computed_class] = eligible or self._eligibility.get(computed_class, False)
        # A node of any class can free a value of a distinct property, by changing its own.
        counts_values = any(each.operand == DISTINCT_PROPERTY for each in job.constraints_on(group))
        self._escaped = self._escaped or placer.feasible.escaped or counts_values

    def _shortage(self) -> Shortage | None:
        if not self._failed or self._partial:
            return None
        if len(self._eligibility) > MAX_CLASSES:
            return Shortage(self._failed, {}, escaped=True)
        return Shortage(self._failed, self._eligibility, self._escaped)

    def _followups(self, postponed: list[tuple[int, Allocation]]) -> tuple[Followup, ...]:
        batches: list[list[tuple[int, str]]] = []
        for due_ns, alloc_id in sorted((due, a.id) for due, a in postponed if not self._has_followup(a)):
            if not self._may_change():
                break
            self._changes_left -= 1
            if not batches or due_ns - batches[-1][0][0] > FOLLOWUP_WINDOW_NS:
                batches.append([])
            batches[-1].append((due_ns, alloc_id))
        return tuple(Followup(batch[-1][0], tuple(alloc_id for _, alloc_id in batch)) for batch in batches)

    def _has_followup(self, alloc: Allocation) -> bool:
        followup = self._state.evals.get(alloc.followup_eval_id)
        return followup is not None and followup.open and followup.id != self._evaluation.id
