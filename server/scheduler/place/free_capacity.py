"""Tells the blocked-evaluation tracker who could fit, so that it need not wake them all to find out."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf
from random import Random

import numpy as np

from corral.fsm.colocation import home_of
from corral.fsm.records.job import JobKey
from corral.fsm.resources.fit import Usage
from corral.fsm.resources.scalars import CPU, MEMORY, SCALARS
from corral.fsm.store.state import State
from corral.server.scheduler.fleet.columns import (
    Amounts,
    Column,
    Mask,
    NodeColumns,
    ResourceVector,
    Rows,
    StaticPort,
    free_on,
)
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.numa.allocator import UNDECIDED
from corral.server.scheduler.place.assign import Assigner, SolverBudget
from corral.server.scheduler.place.demand import Demand, GroupDemand
from corral.server.scheduler.place.feasibility import feasible
from corral.server.scheduler.place.placer import EFFORT_PER_TURN
from corral.server.scheduler.place.spread import Colocation, occupancy_of, spread_rules

_NOTHING: Amounts = np.zeros(0, dtype=np.int64)
_FIRST_LOOK_AHEAD = 64  # demands, where no node has to be tried by itself


# Some rows; what one allocation takes of each; and how many each could hold.
_Places = tuple[Rows, Amounts, Amounts]


class ParetoFrontier:
    """The most CPU and memory that any one of some nodes has free, to refuse a demand without a search."""

    def __init__(self, cpu_mhz: Amounts, memory_mb: Amounts) -> None:
        order = cpu_mhz.argsort()
        self._cpu_mhz: list[int] = cpu_mhz[order].tolist()
        # The most of any node that has at least that much CPU.
        self._memory_mb: list[int] = np.maximum.accumulate(memory_mb[order[::-1]])[::-1].tolist()

    def holds(self, scalars: Sequence[int]) -> bool:
        first = bisect_left(self._cpu_mhz, scalars[CPU])
        return first < len(self._cpu_mhz) and self._memory_mb[first] >= scalars[MEMORY]


@dataclass(slots=True)
class _Lookahead:
    """Places that were found for a run of like demands. What they use is subtracted when the run ends."""

    group: GroupDemand
    places: _Places
    found: int
    used: int
    is_all: bool  # no more than `found` would fit


class FreeCapacity:
    """A scratch copy of what is free now. Nodes that join later are not part of it."""

    def __init__(self, state: State, fleet: Fleet, random: Random) -> None:
        fleet.refresh()
        self._state, self._fleet, self._random = state, fleet, random
        self._size, (rows, free, total, slowest_core) = len(fleet.nodes), fleet.usage.of_all()
        self._free, self._slowest_core = free.copy(), slowest_core.copy()
        self._nodes = NodeColumns(rows, self._free, total, self._slowest_core)
        self._free_ports: dict[StaticPort, Mask] = {}
        # The usage of the reserved rows, by whether the kept room counts as free. Only they differ.
        kept, row_of = fleet.reservation.by_node if fleet.reservation else {}, fleet.nodes.row_of
        self._reserved = [row_of[each] for each in kept if each in row_of]
        self._usage = {
            is_free: {row: fleet.usage_of(row, with_kept_room=not is_free) for row in self._reserved}
            for is_free in (True, False)
        }
        self._in_kept_room, self._kept = True, _NOTHING
        if self._reserved:
            self._free[:, self._reserved] = whole = self._free_in(self._usage[True])
            self._kept = whole - self._free_in(self._usage[False])
        self._run: _Lookahead | None = None
        # For each kind of demand that did not fit. What is free only shrinks, so an old one is still a bound.
        self._frontiers: dict[Hashable, ParetoFrontier | None] = {}

    def rules_out(self, demand: Demand) -> bool:
        """Whether it is known, with no search, that nothing of it fits, even in kept room."""
        for group in demand.groups:
            frontier = self._frontiers.get(group.kind) if self._frontiers else None
            if frontier is None or frontier.holds(group.asked.scalars):
                return False
        return bool(demand.groups)

    def fits(self, demand: Demand, *, in_kept_room: bool) -> bool:
        """Whether any part of it could be placed. It may say yes wrongly, but never no."""
        if self.rules_out(demand):
            return False
        self._end_run()
        self._look(in_kept_room)
        if demand.is_gang:
            return self._holds_sum(demand.groups) and all(map(self._holds_all, demand.groups))
        return not demand.groups or any(len(self._rows_for(group, 1)) for group in demand.groups)

    def take(self, demand: Demand, most: int, *, in_kept_room: bool) -> int:
        """Sets aside room for up to so many of its allocations, and returns for how many."""
        if self.rules_out(demand):
            return 0
        self._look(in_kept_room)
        if len(demand.groups) == 1 and not demand.is_gang:
            return self._take_in_a_run(demand.groups[0], most)
        self._end_run()
        if not demand.groups or (demand.is_gang and not self.fits(demand, in_kept_room=in_kept_room)):
            return 0 if demand.groups else most
        taken = 0
        for group in demand.groups:
            taken += self._take(group, min(group.allocations, most - taken))
        return most if demand.is_gang else taken

    def _look(self, in_kept_room: bool) -> None:
        if self._reserved and in_kept_room != self._in_kept_room:
            self._end_run()
            self._free[:, self._reserved] += self._kept if in_kept_room else -self._kept
            self._in_kept_room = in_kept_room

    def _free_in(self, usage: dict[int, Usage]) -> Amounts:
        return np.array([free_on(self._fleet.nodes.capacity[row], each) for row, each in usage.items()]).T

    def _take_in_a_run(self, group: GroupDemand, wanted: int) -> int:
        """Takes for one of many like demands. They keep asking, so each search looks further ahead."""
        run = self._run if self._run and self._run.group == group else None
        if run and (run.is_all or run.used + wanted <= run.found):
            before, run.used = run.used, min(run.used + wanted, run.found)
            return run.used - before
        ahead = max(wanted * (1 if group.exact else _FIRST_LOOK_AHEAD), 4 * run.used if run else 0)
        self._end_run()
        places = self._places_for(group, ahead)
        found = min(ahead, int(places[2].sum()))
        self._run = _Lookahead(group, places, found, used=min(wanted, found), is_all=found < ahead)
        return self._run.used

    def _end_run(self) -> None:
        if run := self._run:
            self._run = None
            self._subtract(run.group, run.places, run.used)

    def _holds_sum(self, groups: Sequence[GroupDemand]) -> bool:
        wanted = sum(_taken(group.asked) * float(group.allocations) for group in groups)
        return len(groups) < 2 or bool((np.maximum(self._free, 0).sum(axis=1) >= wanted).all())

    def _holds_all(self, group: GroupDemand) -> bool:
        _, _, held = self._places_for(group, group.allocations)
        return int(held.sum()) >= group.allocations

    def _take(self, group: GroupDemand, wanted: int) -> int:
        places = self._places_for(group, wanted)
        self._subtract(group, places, wanted)
        return min(wanted, int(places[2].sum()))

    def _subtract(self, group: GroupDemand, places: _Places, wanted: int) -> None:
        """Fills the rows in order, until all that is wanted has a place."""
        rows, each, held = places
        if len(rows):
            counts = np.minimum(np.maximum(wanted - (held.cumsum() - held), 0), held)
            self._free[:, rows] -= each * counts
            for port in group.asked.static_ports:
                self._free_port(port)[rows[counts > 0]] = False

    def _places_for(self, group: GroupDemand, wanted: int) -> _Places:
        rows, asked = self._rows_for(group, wanted), group.asked
        if not len(rows):
            return rows, _NOTHING, _NOTHING
        each = np.repeat(_taken(asked)[:, np.newaxis], len(rows), axis=1)
        each[CPU] += asked.cores * self._slowest_core[rows]
        held = np.where(each > 0, self._free[:, rows] // np.maximum(each, 1), wanted).min(axis=0)
        return rows, each, np.minimum(held, 1 if asked.static_ports else wanted)

    def _rows_for(self, group: GroupDemand, most: int) -> Rows:
        fleet, enough = self._fleet, self._candidates(group)
        if group.avoids_itself and enough.any():
            for allowed in self._distinct_masks(*group.avoids_itself):
                enough &= allowed[: self._size]
        rows = enough.nonzero()[0]
        if ask := group.exact:
            assigner = Assigner(ask, self._random, SolverBudget(fleet.solver_failures, effort=0))

            def may_fit(row: int) -> bool:
                """Whether it may fit. A costly search is left to the scheduler, which can pause."""
                if assigner.effort > EFFORT_PER_TURN:
                    return True
                usage = self._usage[self._in_kept_room].get(row) or fleet.usage.by_row[row]
                answer = assigner.assign(fleet.nodes.capacity[row], usage)
                return not isinstance(answer, str) or (answer == UNDECIDED and assigner.deferred > 0)

            return np.fromiter(islice(filter(may_fit, rows.tolist()), most), np.intp)
        return rows[:most]

    def _candidates(self, group: GroupDemand) -> Mask:
        enough: Mask = group.asked.fits(self._nodes, self._free_port)
        is_open: Column = True
        if enough.any():  # in a full cluster, amounts spare judging each job's constraints
            enough &= (is_open := feasible(self._fleet.nodes, group.requirements).open[: self._size])
        if not enough.any():
            # A frontier costs several searches, so a kind gets one only when it has failed before.
            self._frontiers[group.kind] = (
                self._frontier(group.asked, is_open) if group.kind in self._frontiers else None
            )
        return enough

    def _frontier(self, asked: ResourceVector, rows: Column) -> ParetoFrontier:
        free = self._free
        if not self._in_kept_room:
            (free := free.copy())[:, self._reserved] += self._kept
        for dimension, enough in asked.checks(self._nodes._replace(free=free), self._free_port):
            if dimension not in (SCALARS[CPU].dimension, SCALARS[MEMORY].dimension):
                rows = rows & enough
        cpu_mhz = free[CPU] - asked.cores * self._slowest_core
        return ParetoFrontier(cpu_mhz[rows], free[MEMORY][rows])

    def _distinct_masks(self, key: JobKey, name: str) -> list[Mask]:
        job = self._state.job(key)
        group = job.group(name) if job else None
        if job is None or group is None:
            return []
        allocs = self._state.running_allocs_of_job(key)
        occupancy = occupancy_of(self._fleet.nodes, (each for each in allocs if each.live))
        colocation = (
            Colocation(job.colocate, home_of(job, allocs, self._state.nodes)) if job.colocate else None
        )
        rules = spread_rules(self._fleet.nodes, job, group, occupancy, colocation=colocation)
        masks = [each.scores > -inf for each in rules]
        if job.is_system:
            masks.append(~np.isin(np.arange(len(self._fleet.nodes)), list(occupancy[name])))
        return masks

    def _free_port(self, port: StaticPort) -> Mask:
        if port not in self._free_ports:
            self._free_ports[port] = self._fleet.usage.free_port(port)[: self._size].copy()
            self._free_ports[port][self._reserved] = True  # which only the exact fit can tell
        return self._free_ports[port]


def _taken(asked: ResourceVector) -> Amounts:
    """Returns what one allocation is sure to take from each column."""
    return np.fromiter((max(0, each) for each in asked.taken), np.int64)
