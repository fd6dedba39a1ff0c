"""How good each node is for one more allocation of a group, as far as that node alone decides it."""

import math
from collections import Counter
from math import inf
from typing import Any, TypeVar

import numpy as np

from corral.fsm.records.allocation import SEATS
from corral.server.scheduler.attributes import Mask
from corral.server.scheduler.feasibility import Scores
from corral.server.scheduler.fleet import (
    FREE_CPU,
    FREE_DISK,
    FREE_MEMORY,
    FREE_SEATS,
    SLOWEST_CORE,
    TOTAL_CPU,
    TOTAL_MEMORY,
    Amounts,
    Fleet,
)
from corral.server.scheduler.greedy import Rows
from corral.server.scheduler.need import Need

TENANT_PENALTY = 3.0

_LN_10 = math.log(10)
_Number = TypeVar("_Number", float, Scores)


def bin_packing(cpu_left: _Number, memory_left: _Number) -> _Number:
    """Of the shares that a placement would leave free. Being convex, it favours filling both alike."""
    power: Any = math.exp if type(cpu_left) is float else np.exp  # many times quicker than `10 ** x`
    score: _Number = (20.0 - power(_LN_10 * cpu_left) - power(_LN_10 * memory_left)) / 18.0
    return score


class _Packing:
    """Each node's score for one need. It outlasts a plan, so the next pays only for rows that changed."""

    def __init__(self, fleet: Fleet, need: Need, spreads_out: bool) -> None:
        self._fleet, self._need, self._spreads_out = fleet, need, spreads_out
        self._scores: Scores = np.zeros(0)
        self._seen: int | None = None

    def of_all(self) -> Scores:
        """Minus infinity where the need rules a node out. Do not change it."""
        fleet, need = self._fleet, self._need
        rows = fleet.written_since(self._seen) if self._seen is not None and need.is_amounts else None
        self._seen = fleet.writes
        if rows is not None:
            for row in rows:
                fits = need.has_amounts(fleet.capacity[row], fleet.usage[row])
                self._scores[row] = self.of_row(row) if fits else -inf
            return self._scores
        free, fixed = fleet.free, fleet.fixed
        cpu_left = free[FREE_CPU] - need.least_mhz(fixed[SLOWEST_CORE])
        self._scores = self.of_amounts(cpu_left, free[FREE_MEMORY] - need.memory_mb, fixed)
        for _, enough in need.checks(free, fixed[SLOWEST_CORE], fleet.free_port):
            self._scores[~enough] = -inf
        return self._scores

    def of_amounts(self, cpu_left: Amounts, memory_left: Amounts, fixed: Amounts) -> Scores:
        scores: Scores = bin_packing(
            cpu_left / np.maximum(fixed[TOTAL_CPU], 1), memory_left / np.maximum(fixed[TOTAL_MEMORY], 1)
        )
        return 1 - scores if self._spreads_out else scores

    def of_row(self, row: int) -> float:
        fleet, need = self._fleet, self._need
        has, used = fleet.capacity[row], fleet.usage[row]
        mhz = need.cpu_mhz + (need.cores * int(fleet.fixed[SLOWEST_CORE, row]) if need.cores else 0)
        score = bin_packing(
            (has.cpu_mhz - used.cpu_mhz - mhz) / (has.cpu_mhz or 1),
            (has.memory_mb - used.memory_mb - need.memory_mb) / (has.memory_mb or 1),
        )
        return 1 - score if self._spreads_out else score


class Scorer:
    """It gives one score in three forms: for all nodes, for one, and for some after further picks."""

    def __init__(
        self,
        fleet: Fleet,
        need: Need,
        count: int,
        occupied: Counter[int],
        affinity: Scores | None,
        *,
        prefers_no_tenants: bool,
    ) -> None:
        """`occupied` is how many of the group's `count` each row has, and the caller keeps it up to date."""
        self._fleet, self._need, self._occupied, self._affinity = fleet, need, occupied, affinity
        self._count = max(count, 1)
        self._tenant_penalty = TENANT_PENALTY if prefers_no_tenants else 0.0
        spreads_out = fleet.spreads_out
        self._packing = fleet.scored((need, spreads_out), lambda: _Packing(fleet, need, spreads_out))

    def of_all(self, among: Mask) -> Scores:
        scores: Scores = np.where(among, self._packing.of_all(), -inf)
        if self._occupied:
            rows, siblings = self._siblings()
            rows, siblings = rows[siblings > 0], siblings[siblings > 0]
            scores[rows] = (scores[rows] - (siblings + 1) / self._count) / 2
        if self._tenant_penalty:
            scores -= self._tenant_penalty * (SEATS - self._fleet.free[FREE_SEATS])
        if self._affinity is not None:
            scores += self._affinity
        return scores

    def of_row(self, row: int) -> float:
        """Whether or not it has room."""
        score = self._packing.of_row(row)
        if siblings := self._occupied[row]:
            score = (score - (siblings + 1) / self._count) / 2
        score -= self._tenant_penalty * self._fleet.usage[row].seats
        return score if self._affinity is None else score + float(self._affinity[row])

    def after(self, rows: Rows, picks: Rows) -> Scores:
        """After one or more picks of each row, for a need without cores. Minus infinity once it is full."""
        need, free = self._need, self._fleet.free[:, rows]
        cpu_left = free[FREE_CPU] - (picks + 1) * need.cpu_mhz
        memory_left = free[FREE_MEMORY] - (picks + 1) * need.memory_mb
        scores = self._packing.of_amounts(cpu_left, memory_left, self._fleet.fixed[:, rows])
        siblings = np.bincount(*self._siblings(), minlength=len(self._fleet))[rows] + picks
        scores = (scores - (siblings + 1) / self._count) / 2
        if self._tenant_penalty:
            scores -= self._tenant_penalty * (SEATS - free[FREE_SEATS] + picks * need.seats)
        if self._affinity is not None:
            scores += self._affinity[rows]
        fits = (cpu_left >= 0) & (memory_left >= 0) & (free[FREE_DISK] >= (picks + 1) * need.disk_mb)
        fits &= (free[FREE_SEATS] >= (picks + 1) * need.seats) & (not need.static_ports)
        return np.where(fits, scores, -inf)

    def _siblings(self) -> tuple[Rows, Rows]:
        occupied = self._occupied
        return np.fromiter(occupied, np.intp, len(occupied)), np.fromiter(
            occupied.values(), np.intp, len(occupied)
        )
