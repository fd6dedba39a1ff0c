"""Picks nodes for one group: score all of them once, then again only what each pick changed.

To the score that `scoring` gives a node it adds each spread and `distinct_` rule (see `spread`), and a
penalty if the cores, memory and devices would span NUMA nodes. That is costly to find out, so it is found
only for the node in the lead, which may then lose the lead.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from itertools import repeat
from math import inf
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from corral.fsm.records.allocation import AllocatedResources, Allocation
from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import DYNAMIC_PORTS, Pin, Usage
from corral.server.scheduler.fleet.columns import MOST_NUMA_CORES, ResourceVector, Score, Scores
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.assign import SPAN_PENALTY, Assigner, NodeAssignment, SolverBudget
from corral.server.scheduler.place.feasibility import Requirements, feasible
from corral.server.scheduler.place.greedy import greedy_picks, picks_under_rules
from corral.server.scheduler.place.scoring import Scorer
from corral.server.scheduler.place.spread import Colocation, Occupancy, spread_rules

# For the node on which an allocation has just failed: enough to outweigh bin-packing and affinities.
RESCHEDULE_PENALTY = 3.5

# In `Assigner.effort`: before a Pause, and before a pick stops looking for a better aligned node.
EFFORT_PER_TURN = 1000
EFFORT_FOR_ALIGNMENT = 20_000
EFFORT_PER_PASS = 200  # of the event loop, to make up for a turn that ran over

MANY = 24  # for fewer picks, it is quicker to make them one by one

T = TypeVar("T")
P = TypeVar("P")


class Pause(Exception):
    """The placer has worked for long enough, and has claimed nothing. `resume` it, and ask again."""


class Picks(NamedTuple):
    """Many picks, as columns. The last two are empty unless the ask is `exclusive`."""

    rows: list[int]
    pins: list[tuple[Pin, ...]]
    dynamic_ports: list[tuple[int, ...]]


class Placer:
    def __init__(
        self,
        fleet: Fleet,
        plan: int,
        job: Job,
        group: TaskGroup,
        occupancy: Occupancy,
        random: Random,
        budget: SolverBudget,
        bias: Score | None = None,
        displaced: Counter[int] | None = None,
        colocation: Colocation | None = None,
    ) -> None:
        """Claims resources in `fleet` for `plan`, and keeps `occupancy` up to date. `bias` is one more term.

        `displaced` has, by row, those of the group that are on their way out. Only hard rules count them.
        """
        self.ask = Ask.of(job, group)
        self._fleet, self._plan, self._bias = fleet, plan, bias
        self.job, self.group, self._occupancy = job, group, occupancy
        self._colocation = colocation
        self._asked, self._requirements = ResourceVector.of(self.ask), Requirements.of(job, group)
        self._assigner, self._budget = Assigner(self.ask, random, budget), budget
        self.last_score = 0.0  # of the node that `place` has just picked
        self._pause_at = EFFORT_PER_TURN
        self._occupied = occupancy[group.name]
        self._staying = self._occupied - displaced if displaced else self._occupied
        # Replacements that failed since the last success. A job of thousands has few kinds of them.
        self._in_vain: set[tuple[int, AllocatedResources]] = set()
        self._look_at_nodes()

    def _look_at_nodes(self) -> None:
        fleet, job, group = self._fleet, self.job, self.group
        fleet.refresh()
        self.feasible = feasible(fleet.nodes, self._requirements)
        self._spread_rules = list(
            spread_rules(fleet.nodes, job, group, self._occupancy, self._staying, self._colocation)
        )
        self._scorer = Scorer(
            fleet, job, group, self.ask, self._asked, self.feasible, self._staying, self._bias
        )
        self._exhausted: dict[int, str] = {}  # rows that were tried, and what they lacked
        self._penalties: Scores | None = None  # by row, the least that it is known to be
        self._set_back: list[int] = []  # for their alignment, since the last pick
        self._picked_at = self._assigner.effort
        self._scores = self._scorer.of_all()
        self._changed: set[int] = set()  # rows whose scores are out of date. The last pick's never matters
        aligned = self.ask.alignments
        if aligned and (widest := max([0] + [self.ask.cores_of(a) for a in aligned if a.minds_distance])):
            self._penalties = SPAN_PENALTY * (fleet.usage.of_all().free[MOST_NUMA_CORES] < widest)

    @property
    def passes_owed(self) -> int:
        """How many passes the event loop should get. It needs several to answer a message."""
        over = self._assigner.effort - self._pause_at
        return 0 if over + EFFORT_PER_TURN < EFFORT_PER_PASS else 1 + max(0, over) // EFFORT_PER_PASS

    def resume(self) -> None:
        """Goes on after a pause, and starts over if nodes have changed. Each pick checks usage anyway."""
        self._pause_at = self._assigner.effort + EFFORT_PER_TURN
        self._fleet.refresh()
        if feasible(self._fleet.nodes, self._requirements) is not self.feasible:
            self._look_at_nodes()

    def place(self, avoid: int | None = None) -> tuple[int, NodeAssignment] | None:
        """Claims a place on the best node that really has one, and returns its row. Raises Pause."""
        fleet, assigner = self._fleet, self._assigner
        self._score_again()
        while len(self._scores):
            if assigner.effort >= self._pause_at:
                raise Pause
            scores = self._scores if self._penalties is None else self._scores - self._penalties
            for rule in self._spread_rules:
                scores = scores + rule.scores
            if avoid is not None:
                scores = scores.copy()
                scores[avoid] -= RESCHEDULE_PENALTY
            row = int(scores.argmax())
            if self._set_back and assigner.effort - self._picked_at > EFFORT_FOR_ALIGNMENT:
                row = max(
                    (each for each in self._set_back if scores[each] > -inf), key=scores.item, default=row
                )
            if scores[row] == -inf:
                break
            answer = assigner.assign(fleet.nodes.capacity[row], fleet.usage.by_row[row])
            if isinstance(answer, str):
                self._exhausted[row] = answer
                self._scores[row] = -inf
            elif self._penalties is not None and answer.penalty > self._penalties[row]:
                self._penalties[row] = answer.penalty
                self._set_back.append(row)
            else:
                fleet.claim(self._plan, row, answer.resources)
                self.last_score = float(scores[row])
                self._occupy(row, +1)
                self._set_back, self._picked_at = [], assigner.effort
                return row, answer
        return None

    def place_many(self, count: int) -> Picks:
        """Makes at once the first of the picks that so many calls of `place` would: maybe fewer, or none.

        Raises Pause.
        """
        # A pick that is refused after all would void the later ones, if a rule had counted it.
        if count < MANY or self.ask.device_count or (self._spread_rules and self.ask.exclusive):
            return Picks([], [], [])
        if self._assigner.effort >= self._pause_at:
            raise Pause
        fleet, penalties, after = self._fleet, self._penalties, self._scorer.after
        fleet.refresh()
        self._score_again()
        fits = self._asked.fits(fleet.usage.of_all(), fleet.usage.free_port)
        self._scores[~fits[: len(self._scores)]] = -inf
        if self._spread_rules:
            order = picks_under_rules(self._scores, after, count, self._spread_rules)
        elif penalties is None:
            order = greedy_picks(self._scores, after, count)
        else:
            order = greedy_picks(self._scores - penalties, lambda r, n: after(r, n) - penalties[r], count)
        if self.ask.exclusive and not self.ask.lone_network:
            picks = self._assign_each(order.tolist())
        else:
            picks = self._take_ports(order.tolist()) if self.ask.ports else Picks(order.tolist(), [], [])
            fleet.claim_alike(self._plan, picks.rows, self.ask, picks.dynamic_ports)
        if rows := picks.rows:
            order = order if len(order) == len(rows) else np.array(rows)
            fleet.usage.note_added(order, self.ask)
            self._occupied.update(rows)
            if self._staying is not self._occupied:
                self._staying.update(rows)
            self._scores[order] = np.where(self._scores[order] > -inf, after(order, np.zeros(1, int)), -inf)
            self._set_back, self._picked_at = [], self._assigner.effort
        return picks

    def _take_ports(self, order: list[int]) -> Picks:
        take, capacity, usage = (
            self._assigner.take_ports,
            self._fleet.nodes.capacity,
            self._fleet.usage.by_row,
        )
        rows, ports, exhausted = [], [], set()
        for row in order:
            if row not in exhausted and (taken := take(capacity[row], usage[row])):
                rows.append(row)
                ports.append(taken)
            else:
                exhausted.add(row)
                self._exhausted[row], self._scores[row] = DYNAMIC_PORTS, -inf
        return Picks(rows, [()] * len(rows), ports)

    def _assign_each(self, order: list[int]) -> Picks:
        """Claims a place in each row, for as long as the answers bear the forecast out.

        A row that refuses has no bearing on the order of the others, so only its own later picks are void.
        """
        assigner, nodes, usage, ask = self._assigner, self._fleet.nodes, self._fleet.usage.by_row, self.ask
        rows, answers, refused = [], [], set()
        for row in order:
            if row in refused:
                continue
            answer = assigner.assign(nodes.capacity[row], usage[row])
            if isinstance(answer, str):
                refused.add(row)
                self._exhausted[row], self._scores[row] = answer, -inf
            elif answer.penalty and self._penalties is not None and answer.penalty > self._penalties[row]:
                break
            else:
                usage[row].add(answer.resources)
                rows.append(row)
                answers.append(answer)
                if ask.core_count:
                    cores_mhz = answer.resources.cpu_mhz - ask.base.cpu_mhz
                    if cores_mhz != ask.core_count * nodes.slowest_core.item(row):
                        break
            if ask.core_count and (assigner.effort >= self._pause_at or self._budget.is_spent):
                break
        self._fleet.claim_added(self._plan, rows, [each.resources for each in answers])
        return Picks(rows, [each.pins for each in answers], [each.dynamic_ports for each in answers])

    def replace(self, old: Allocation) -> tuple[int, NodeAssignment] | None:
        """Places as if `old` were stopped. If even so nothing fits, nothing has changed."""
        row = self._fleet.nodes.row_of.get(old.node_id)
        if (
            row is None
            or not self.feasible.has_open
            or (self._in_vain and (row, old.resources) in self._in_vain)
        ):
            return None
        self.assume_stopped(old)
        pick = None
        try:
            pick = self.place()
        finally:
            if pick is None:
                self.assume_running(old)
        if pick is None:
            self._in_vain.add((row, old.resources))
        elif self._in_vain:
            self._in_vain = set()
        return pick

    def assume_stopped(self, old: Allocation) -> None:
        if (row := self._fleet.nodes.row_of.get(old.node_id)) is not None:
            self._fleet.usage.remove(row, old.resources)
            self._occupy(row, -1)

    def assume_running(self, old: Allocation) -> None:
        if (row := self._fleet.nodes.row_of.get(old.node_id)) is not None:
            self._fleet.usage.add(row, old.resources)
            self._occupy(row, +1)

    def open_rows(self) -> list[int]:
        rows: list[int] = np.flatnonzero(self.feasible.open).tolist()
        return rows

    def allows(self, row: int) -> bool:
        """Whether its `distinct_` and `colocate` rules let one more go there."""
        return all(each.scores[row] > -inf for each in self._spread_rules)

    def would_fit(self, row: int, usage: Usage) -> bool:
        return not isinstance(self._assigner.assign(self._fleet.nodes.capacity[row], usage), str)

    def place_on(self, row: int) -> NodeAssignment | None:
        """Claims a place on this very node, which must be open."""
        fleet = self._fleet
        answer = (
            self._assigner.assign(fleet.nodes.capacity[row], fleet.usage.by_row[row])
            if self.allows(row)
            else None
        )
        if isinstance(answer, str):
            self._exhausted[row] = answer
        if not isinstance(answer, NodeAssignment):
            return None
        fleet.claim(self._plan, row, answer.resources)
        self._occupy(row, +1)
        return answer

    def allows_staying(self, alloc: Allocation) -> bool:
        row = self._fleet.nodes.row_of.get(alloc.node_id)
        if row is None or not self.feasible.suitable[row]:
            return False
        return all(each.allows_staying(row) for each in self._spread_rules)

    def explain(self, failures: int, among: Sequence[int] | None = None) -> PlacementMetrics:
        """Says why nothing more fits. Each node counts once, under the first rule that refuses it."""
        self.resume()
        fleet, metrics = self._fleet, self.feasible.metrics
        considered = self.feasible.open
        if among is not None:
            considered = considered & np.isin(np.arange(len(considered)), among)
        left = considered.copy()
        filtered = Counter(metrics.constraint_filtered)
        for rule in self._spread_rules:
            allowed = rule.scores > -inf
            filtered[rule.label] += int(np.count_nonzero(left & ~allowed))
            left &= allowed
        node_classes = fleet.nodes.target("${node.class}")
        class_filtered = Counter(metrics.class_filtered) + Counter(node_classes.tally(considered & ~left))
        class_exhausted = node_classes.tally(left)

        exhausted: Counter[str] = Counter()
        for dimension, enough in self._asked.checks(fleet.usage.of_all(), fleet.usage.free_port):
            exhausted[dimension] += int(np.count_nonzero(left & ~enough))
            left &= enough
        exhausted.update(dimension for row, dimension in self._exhausted.items() if left[row])
        return replace(
            metrics,
            nodes_filtered=filtered.total(),
            class_filtered=dict(class_filtered),
            constraint_filtered=dict(+filtered),
            nodes_exhausted=exhausted.total(),
            class_exhausted=class_exhausted,
            dimension_exhausted=dict(+exhausted),
            coalesced_failures=failures - 1,
        )

    def _occupy(self, row: int, change: int) -> None:
        self._occupied[row] += change
        if self._staying is not self._occupied:
            self._staying[row] += change
        if change < 0 and self._penalties is not None and row not in self._set_back:
            self._penalties[row] = 0.0
        for rule in self._spread_rules:
            rule.count(row, change)
        if self.feasible.open[row]:
            self._changed.add(row)

    def _score_again(self) -> None:
        while self._changed:
            row = self._changed.pop()
            self._scores[row] = self._scorer.of_row(row)


def with_pauses(placer: Placer, pick: Callable[[T], P], argument: T) -> Generator[None, None, P]:
    """Makes one pick, and yields wherever the event loop should get a turn."""
    while True:
        try:
            return pick(argument)
        except Pause:
            yield from repeat(None, placer.passes_owed)
            placer.resume()


def finish_now(steps: Generator[None, None, T]) -> T:
    """Runs steps to their end without a pause. It is not for the event loop."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result


async def finish(steps: Generator[None, None, T]) -> T:
    """Runs steps to their end, and gives the event loop a pass between them."""
    try:
        while True:
            next(steps)
            await asyncio.sleep(0)
    except StopIteration as done:
        result: T = done.value
        return result
