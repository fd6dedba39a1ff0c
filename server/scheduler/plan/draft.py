"""A plan in the making: what the planners of each kind of job write into."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from random import Random

from msgspec.structs import replace

from corral.fsm.colocation import home_of
from corral.fsm.commands import ApplyPlan, Followup, Placements, Shortage, Succession
from corral.fsm.levels import SHARE_LEVEL
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.evaluation import Evaluation, PlacementMetrics
from corral.fsm.records.job import Colocate, Job, TaskGroup
from corral.fsm.records.rules import DISTINCT_PROPERTY
from corral.fsm.resources.holdings import Holding
from corral.fsm.shares import Borrowed
from corral.fsm.store.state import State
from corral.server.scheduler.fleet.columns import Score
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.assign import NodeAssignment, SolverBudget
from corral.server.scheduler.place.demand import holding_of
from corral.server.scheduler.place.placer import Picks, Placer
from corral.server.scheduler.place.spread import Colocation, Occupancy
from corral.server.scheduler.plan.allowance import LIMIT, Allowance, Spending

# Making a plan and applying it both hold the event loop. More than this goes into the next plan.
MAX_CHANGES = 2000
# With more node classes than this, a blocked evaluation does not list them, and escapes instead.
MAX_CLASSES = 256

NOT_NEEDED = "alloc not needed due to job update"
JOB_STOPPED = "alloc not needed as job is stopped"
REPLACED = "alloc is being updated due to job update"
RESCHEDULED = "alloc was rescheduled because it failed"
MIGRATED = "alloc is being migrated"


class PlacementsDraft:
    """Collects placements of one group."""

    def __init__(
        self, draft: "PlanDraft", placer: Placer, *, canary: bool = False, like_alloc: str = ""
    ) -> None:
        self._draft = draft
        self._successions: dict[int, Succession] = {}
        self._nodes = draft.fleet.nodes.records
        self._exclusive, self._by_position = placer.ask.exclusive, placer.job.is_system
        self.keeps_scores = bool(placer.group.on_disconnect.lost_after)  # for `best_score`
        self._placements = Placements(
            placer.group.name,
            placer.feasible.metrics,
            [],
            [],
            [],
            [],
            self._successions,
            canary,
            like_alloc,
            [],
        )

    def add(
        self,
        index: int,
        row: int,
        assignment: NodeAssignment,
        succession: Succession | None,
        score: float = 0.0,
    ) -> None:
        placements = self._placements
        if not placements.indexes:
            self._draft.placements.append(placements)
        if succession:
            self._successions[len(placements.indexes) if self._by_position else index] = succession
        placements.indexes.append(index)
        placements.node_ids.append(self._nodes[row].id)
        if self.keeps_scores:
            placements.scores.append(score)
        if self._exclusive:
            placements.pins.append(assignment.pins)
            placements.dynamic_ports.append(assignment.dynamic_ports)
        self._draft.changes += 1

    def extend(self, indexes: list[int], picks: Picks) -> None:
        """Adds many placements, none of which takes over from another allocation."""
        placements, nodes = self._placements, self._nodes
        if indexes and not placements.indexes:
            self._draft.placements.append(placements)
        placements.indexes.extend(indexes)
        placements.node_ids.extend([nodes[row].id for row in picks.rows])
        placements.pins.extend(picks.pins)
        placements.dynamic_ports.extend(picks.dynamic_ports)
        self._draft.changes += len(indexes)


class PlanDraft:
    def __init__(
        self,
        state: State,
        fleet: Fleet,
        evaluation: Evaluation,
        token: int,
        now_ns: int,
        random: Random,
        allowance: Allowance,
    ) -> None:
        self.state, self.fleet, self.evaluation, self.token = state, fleet, evaluation, token
        self.now_ns = now_ns
        self.spending = Spending(state, evaluation.namespace, allowance)
        self.reclaims: set[str] = set()
        self.occupancy: Occupancy = {}
        self.colocations: dict[Colocate, Colocation] = {}  # by rule, in which versions may differ
        self.stops: dict[str, str] = {}
        self.evictions: dict[str, None] = {}
        self.updates: list[str] = []
        self.placements: list[Placements] = []
        self.postponed: list[tuple[int, Allocation]] = []  # failed, and when they are due
        self.followups: list[Followup] = []
        self.queued: dict[str, int] = {}
        self.totals: dict[str, int] = {}
        self.changes = 0
        self.partial = False
        self.escaped = False
        self._seen_index = state.index
        self._random = random
        self._budget = SolverBudget(fleet.solver_failures)
        self._failed: dict[str, PlacementMetrics] = {}
        self._eligibility: dict[str, bool] = {}

    @cached_property
    def borrowed(self) -> Borrowed:
        """What teams have borrowed, less what this plan evicts."""
        return Borrowed(self.state)

    def may_change(self) -> bool:
        """Whether the plan can take one more change. If not, it becomes partial."""
        # A plan that is getting somewhere leaves the rest to the next, which has a new budget.
        if self.changes >= MAX_CHANGES or (self.changes and self._budget.is_spent):
            self.partial = True
        return not self.partial

    @property
    def changes_left(self) -> int:
        return MAX_CHANGES - self.changes if self.may_change() else 0

    def stop(self, allocs: Iterable[Allocation], reason: str) -> None:
        for alloc in allocs:
            if not alloc.job.is_gang and not self.may_change():  # a gang goes in one plan, as it came
                break
            self.changes += 1
            self.stops[alloc.id] = reason
            if (row := self.fleet.nodes.row_of.get(alloc.node_id)) is not None:
                self.fleet.usage.remove(row, alloc.resources)

    def update(self, alloc: Allocation) -> None:
        self.changes += 1
        self.updates.append(alloc.id)

    def placer(
        self,
        job: Job,
        group: TaskGroup,
        occupancy: Occupancy | None = None,
        colocation: Colocation | None = None,
        displaced: Counter[int] | None = None,
        bias: Score | None = None,
    ) -> Placer:
        occupancy = self.occupancy if occupancy is None else occupancy
        rules = bias, displaced, colocation or self.colocation_of(job)
        return Placer(self.fleet, self.token, job, group, occupancy, self._random, self._budget, *rules)

    def colocation_of(self, job: Job) -> Colocation | None:
        if job.colocate and job.colocate not in self.colocations:
            home = home_of(job, self.state.running_allocs_of_job(job.key), self.state.nodes)
            self.colocations[job.colocate] = Colocation(job.colocate, home)
        return self.colocations[job.colocate] if job.colocate else None

    def holding_of(self, placer: Placer) -> Holding:
        return holding_of(placer.ask, self.fleet.nodes)

    def fall_short(
        self, placer: Placer, failures: int, obstacle: str, among: Sequence[int] | None = None
    ) -> None:
        """Fails for want of room, or because of the `obstacle` where there is room."""
        metrics = placer.explain(failures, among)
        with_room = (
            len(among) if among else metrics.nodes_evaluated - metrics.nodes_filtered
        ) - metrics.nodes_exhausted
        if obstacle == LIMIT or (obstacle and (with_room > 0 or self.may_evict(placer))):
            exhausted = {**metrics.dimension_exhausted, obstacle: max(with_room, 0) or 1}
            metrics = replace(
                metrics,
                nodes_exhausted=metrics.nodes_exhausted + max(with_room, 0),
                dimension_exhausted=exhausted,
            )
            self.escaped = True  # its team's work may end on any node
        self.fail(placer, metrics)

    def may_evict(self, placer: Placer) -> bool:
        return self.may_preempt(placer.job) or self.spending.is_owed(self.holding_of(placer))

    def may_preempt(self, job: Job) -> bool:
        """An older version with another priority may not: its victims might evict it in turn."""
        current = self.state.job(job.key)
        return (
            current is not None
            and current.priority == job.priority
            and self.state.scheduler_config.lets_preempt(job)
        )

    def fail(self, placer: Placer, metrics: PlacementMetrics) -> None:
        self._failed[placer.group.name] = metrics
        for computed_class, eligible in placer.feasible.class_eligibility.items():
            self._eligibility[computed_class] = eligible or self._eligibility.get(computed_class, False)
        # A node of any class can free a value of a distinct property, by changing its own.
        counts_values = placer.job.colocate is not None or any(
            each.operand == DISTINCT_PROPERTY for each in placer.job.constraints_on(placer.group)
        )
        self.escaped = self.escaped or placer.feasible.escaped or counts_values

    def plan(self, job: Job | None) -> ApplyPlan:
        return ApplyPlan(
            eval_id=self.evaluation.id,
            token=self.token,
            job_modify_index=job.job_modify_index if job else 0,
            snapshot_index=self._seen_index,
            stops=self.stops,
            updates=tuple(self.updates),
            placements=tuple(self.placements),
            followups=tuple(self.followups),
            queued=self.queued,
            shortage=self._shortage(),
            partial=self.partial,
            evictions=tuple(self.evictions),
            totals=self.totals,
            with_master_port=bool(job and job.is_gang) and self.state.feature_level >= SHARE_LEVEL,
            reclaims=tuple(filter(self.reclaims.__contains__, self.evictions)),
        )

    def _shortage(self) -> Shortage | None:
        if not self._failed or self.partial:
            return None
        if len(self._eligibility) > MAX_CLASSES:
            return Shortage(self._failed, {}, escaped=True)
        return Shortage(self._failed, self._eligibility, self.escaped)
