"""Tells the blocked-evaluation tracker who could fit, so that it need not wake them all to find out."""

from itertools import islice
from math import inf
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral.fsm.ask import Ask
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey, TaskGroup
from corral.fsm.state import State
from corral.server.scheduler.assign import Assigner, Budget
from corral.server.scheduler.attributes import Mask
from corral.server.scheduler.balance import balances, occupancy_of
from corral.server.scheduler.feasibility import Requirements, feasible
from corral.server.scheduler.fleet import FREE_CPU, SLOWEST_CORE, Fleet, StaticPort
from corral.server.scheduler.need import Need
from corral.server.scheduler.numa.allocator import UNDECIDED
from corral.server.scheduler.placer import EFFORT_PER_TURN


class GroupDemand(NamedTuple):
    """Equal for groups that would fit in the same places, so it says no more than it must."""

    requirements: Requirements
    need: Need
    allocations: int
    exact: Ask | None = None  # where the bound cannot tell: for cores, devices and dynamic ports
    avoids_itself: tuple[JobKey, str] | None = None  # the job and group, if it has `distinct_` rules


Demand = tuple[GroupDemand, ...]


def demand_of(state: State, evaluation: Evaluation) -> Demand:
    """Empty if nothing is queued. That fits anywhere, so the evaluation gets to end."""
    job = state.job(evaluation.job_key)
    if job is None or job.stop:
        return ()
    summary = state.summaries[job.key].summary
    return tuple(
        _group_demand(state, job, group, queued)
        for group in job.task_groups
        if (queued := summary[group.name].queued)
    )


def _group_demand(state: State, job: Job, group: TaskGroup, queued: int) -> GroupDemand:
    requirements, ask = Requirements.of(job, group), Ask.of(group)
    need = Need.of(ask)
    live = map(state.allocs.__getitem__, state.live_indexes(job.key, group.name).values())
    if outdated := [alloc.resources for alloc in live if alloc.job is not job]:
        # A replacement can use the room of the allocation that it replaces.
        need = Need(
            cores=0,
            cpu_mhz=need.cpu_mhz - max(each.cpu_mhz for each in outdated),
            memory_mb=need.memory_mb - max(each.memory_mb for each in outdated),
            disk_mb=need.disk_mb - max(each.disk_mb for each in outdated),
            static_ports=(),
        )
        return GroupDemand(requirements, need, queued)
    is_distinct = any(each.counts_allocations for each in job.constraints_on(group))
    exact = ask if ask.pinned or ask.dynamic_ports else None
    return GroupDemand(requirements, need, queued, exact, (job.key, group.name) if is_distinct else None)


class FreeRoom:
    """What is free now. Nodes that join later are not part of it."""

    def __init__(self, state: State, fleet: Fleet, random: Random) -> None:
        fleet.refresh()
        self._state = state
        self._random = random
        self._fleet = fleet
        self._size = len(fleet)
        self._free = fleet.free.copy()
        self._slowest_core = fleet.fixed[SLOWEST_CORE].copy()
        self._free_ports: dict[StaticPort, Mask] = {}

    def fits(self, demand: Demand) -> bool:
        return not demand or any(len(self._rows_for(group, 1)) for group in demand)

    def take(self, demand: Demand, times: int = 1) -> bool:
        taken = [self._take(group, group.allocations * times) for group in demand]
        return not demand or any(taken)

    def _take(self, group: GroupDemand, wanted: int) -> bool:
        rows = self._rows_for(group, wanted)
        if not len(rows):
            return False
        need = group.need
        amounts = (
            need.cores,
            need.cpu_mhz,
            need.memory_mb,
            need.disk_mb,
            need.devices,
            0,
        )  # as in `Fleet.free`
        each = np.repeat(np.maximum(0, amounts)[:, np.newaxis], len(rows), axis=1)
        each[FREE_CPU] += need.cores * self._slowest_core[rows]
        held = np.where(each > 0, self._free[:, rows] // np.maximum(each, 1), wanted).min(axis=0)
        held = np.minimum(held, 1 if need.static_ports else wanted)
        # Fill the rows in order, until all that is wanted has a place.
        counts = np.clip(wanted - (np.cumsum(held) - held), 0, held)
        self._free[:, rows] -= each * counts
        for port in need.static_ports:
            self._free_port(port)[rows[counts > 0]] = False
        return True

    def _rows_for(self, group: GroupDemand, most: int) -> NDArray[np.intp]:
        fleet = self._fleet
        # Amounts first: in a full cluster, they spare judging each job's constraints.
        enough = np.ones(self._size, dtype=np.bool_)
        for _, mask in group.need.checks(self._free, self._slowest_core, self._free_port):
            enough &= mask
        if enough.any():
            enough &= feasible(fleet, group.requirements).open[: self._size]
        if group.avoids_itself and enough.any():
            for allowed in self._distinct_masks(*group.avoids_itself):
                enough &= allowed[: self._size]
        rows = np.flatnonzero(enough)
        if ask := group.exact:
            assigner = Assigner(ask, self._random, Budget(fleet.failures, effort=0))

            def may_fit(row: int) -> bool:
                """What is costly to find out is left to the scheduler, which is able to pause."""
                if assigner.effort > EFFORT_PER_TURN:
                    return True
                answer = assigner.assign(fleet.capacity[row], fleet.usage[row])
                return not isinstance(answer, str) or (answer == UNDECIDED and assigner.put_off > 0)

            return np.fromiter(islice(filter(may_fit, rows.tolist()), most), np.intp)
        return rows[:most]

    def _distinct_masks(self, key: JobKey, name: str) -> list[Mask]:
        job = self._state.job(key)
        group = job.group(name) if job else None
        if job is None or group is None:
            return []
        occupancy = occupancy_of(self._fleet, (each for each in self._state.allocs_of_job(key) if each.live))
        return [each.scores > -inf for each in balances(self._fleet, job, group, occupancy)]

    def _free_port(self, port: StaticPort) -> Mask:
        if port not in self._free_ports:
            self._free_ports[port] = self._fleet.free_port(port)[: self._size].copy()
        return self._free_ports[port]
