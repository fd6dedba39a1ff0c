"""Picks nodes for one group: score all of them once, then again only what each pick changed.

A node's score is the sum of
  - bin-packing, from 0 when empty to 1 when full. Where the group already runs, this is averaged
    with a penalty that grows with the share of the group that is there;
  - its affinities, from -1 to 1;
  - each spread and `distinct_` rule (see `balance`).
"""

from collections import Counter
from math import inf
from random import Random
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from corral.fsm.fit import Ask, shortfall
from corral.fsm.records.allocation import AllocatedResources, Allocation
from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.job import Job, TaskGroup
from corral.server.scheduler.assign import Assignment, assign
from corral.server.scheduler.balance import Occupancy, balances
from corral.server.scheduler.feasibility import Requirements, Scores, affinity_scores, feasible
from corral.server.scheduler.fleet import FREE_CPU, FREE_MEMORY, SLOWEST_CORE, TOTAL_CPU, TOTAL_MEMORY, Fleet
from corral.server.scheduler.need import Need

# For the node on which an allocation has just failed: enough to outweigh bin-packing and affinities.
RESCHEDULE_PENALTY = 3.5

_Number = TypeVar("_Number", float, Scores)


def bin_packing(cpu_left: _Number, memory_left: _Number) -> _Number:
    """Of the shares that a placement would leave free. Being convex, it favours filling both alike."""
    score: _Number = (20.0 - 10.0**cpu_left - 10.0**memory_left) / 18.0
    return score


class Placer:
    def __init__(
        self, fleet: Fleet, plan: int, job: Job, group: TaskGroup, occupancy: Occupancy, random: Random
    ) -> None:
        """It claims room in `fleet` for `plan`, and keeps `occupancy` up to date."""
        fleet.refresh()
        self.ask = Ask.of(group)
        self.feasible = feasible(fleet, Requirements.of(job, group))
        self._fleet = fleet
        self._plan = plan
        self._random = random
        self._count = group.count
        self._need = Need.of(self.ask)
        self._plain = None if self.ask.exclusive else Assignment(self.ask.base)
        self._occupied = occupancy[group.name]
        self._balances = list(balances(fleet, job, group, occupancy))
        self._affinity = affinity_scores(fleet, job, group)
        self._exhausted: dict[int, str] = {}  # rows that were tried, and what they lacked
        self._has_nodes = bool(self.feasible.open.any())
        # Replacements that failed since the last success. A job of thousands has few kinds of them.
        self._in_vain: set[tuple[int, AllocatedResources]] = set()
        self._scores = self._score_all()

    def place(self, avoid: int | None = None) -> tuple[int, Assignment] | None:
        """Claim room on the best node that really has it."""
        fleet = self._fleet
        while len(self._scores):
            scores = self._scores
            for balance in self._balances:
                scores = scores + balance.scores
            if avoid is not None:
                scores = scores.copy()
                scores[avoid] -= RESCHEDULE_PENALTY
            row = int(scores.argmax())
            if scores[row] == -inf:
                break
            capacity, usage = fleet.capacity[row], fleet.usage[row]
            if self._plain:
                answer = shortfall(capacity, usage, self._plain.resources) or self._plain
            else:
                answer = assign(self.ask, capacity, usage, self._random)
            if isinstance(answer, str):
                self._exhausted[row] = answer
                self._scores[row] = -inf
                continue
            fleet.claim(self._plan, row, answer.resources)
            self._occupy(row, +1)
            return row, answer
        return None

    def replace(self, old: Allocation) -> tuple[int, Assignment] | None:
        """Place as if `old` were stopped. If even so there is no room, nothing has changed."""
        row = self._fleet.row_of[old.node_id]
        if not self._has_nodes or (self._in_vain and (row, old.resources) in self._in_vain):
            return None
        self._fleet.borrow(row, old.resources)
        self._occupy(row, -1)
        pick = self.place()
        if pick is None:
            self._fleet.give_back(row, old.resources)
            self._occupy(row, +1)
            self._in_vain.add((row, old.resources))
        elif self._in_vain:
            self._in_vain = set()
        return pick

    def allows_staying(self, alloc: Allocation) -> bool:
        row = self._fleet.row_of[alloc.node_id]
        return bool(self.feasible.suitable[row]) and all(each.allows_staying(row) for each in self._balances)

    def explain(self, failures: int) -> PlacementMetrics:
        """Why nothing more fits. Each node counts once, under the first rule that refuses it."""
        fleet, metrics = self._fleet, self.feasible.metrics
        fleet.refresh()
        left = self.feasible.open.copy()
        filtered = Counter(metrics.constraint_filtered)
        for balance in self._balances:
            allowed = balance.scores > -inf
            filtered[balance.label] += int(np.count_nonzero(left & ~allowed))
            left &= allowed
        node_classes = fleet.target("${node.class}")
        class_filtered = Counter(metrics.class_filtered) + Counter(
            node_classes.tally(self.feasible.open & ~left)
        )
        class_exhausted = node_classes.tally(left)

        exhausted: Counter[str] = Counter()
        for dimension, enough in self._need.checks(fleet.free, fleet.fixed[SLOWEST_CORE], fleet.free_port):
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
        for balance in self._balances:
            balance.count(row, change)
        if self.feasible.open[row]:
            self._scores[row] = self._score(row)

    def _score_all(self) -> Scores:
        fleet, need = self._fleet, self._need
        free, fixed = fleet.free, fleet.fixed
        candidates = self.feasible.open
        for _, enough in need.checks(free, fixed[SLOWEST_CORE], fleet.free_port):
            candidates = candidates & enough
        scores: Scores = bin_packing(
            (free[FREE_CPU] - need.least_mhz(fixed[SLOWEST_CORE])) / np.maximum(fixed[TOTAL_CPU], 1),
            (free[FREE_MEMORY] - need.memory_mb) / np.maximum(fixed[TOTAL_MEMORY], 1),
        )
        if self._affinity is not None:
            scores += self._affinity
        for row in self._occupied:
            scores[row] = self._score(row)
        scores[~candidates] = -inf
        return scores

    def _score(self, row: int) -> float:
        fleet, need = self._fleet, self._need
        has, used = fleet.capacity[row], fleet.usage[row]
        mhz = need.cpu_mhz + (need.cores * int(fleet.fixed[SLOWEST_CORE, row]) if need.cores else 0)
        score = bin_packing(
            (has.cpu_mhz - used.cpu_mhz - mhz) / (has.cpu_mhz or 1),
            (has.memory_mb - used.memory_mb - need.memory_mb) / (has.memory_mb or 1),
        )
        if siblings := self._occupied[row]:
            score = (score - (siblings + 1) / self._count) / 2
        return score if self._affinity is None else score + float(self._affinity[row])
