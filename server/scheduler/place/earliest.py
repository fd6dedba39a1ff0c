"""Finds where a job that does not fit now could start soonest.

Batch work leaves its nodes in a known order: by its time limits, and then, if it has none, the youngest
first. Work is taken off in that order until the job fits. Services are taken to stay.
"""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from random import Random
from typing import NamedTuple

import numpy as np

from corral.fsm.colocation import home_of
from corral.fsm.records.allocation import AllocatedResources, Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Usage
from corral.fsm.resources.scalars import CPU, MEMORY
from corral.fsm.store.state import State
from corral.fsm.store.view import StateView
from corral.server.scheduler.fleet.columns import DEVICES, Column, NodeColumns, ResourceVector, free_on
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.assign import Assigner, SolverBudget
from corral.server.scheduler.place.feasibility import Requirements, feasible
from corral.server.scheduler.place.gang import GangFailure, GroupPicks, place_gang
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.place.spread import Colocation, Occupancy, occupancy_of

FIRST_NODES = 128  # besides two for each allocation. More are looked at only if these will never do
WAIT_PENALTY = 2.0  # for each node that must be waited for, where several would do
WORK_PER_TURN = 2000  # allocations looked at; a node counts as 20

_TRIAL = 0  # as a plan


class Tenant(NamedTuple):
    """A batch allocation, in a place that may be waited for."""

    turn: tuple[bool, int]  # whether its end is unknown; and then its end, or else its age
    id: str  # "" for one that is not yet committed
    node_id: str
    resources: AllocatedResources


class Opening(NamedTuple):
    places: dict[str, list[AllocatedResources]]  # by node
    awaited: list[Tenant]  # those that must have left by then


def earliest_opening(
    state: State, fleet: Fleet, job: Job, wanted: Mapping[str, int], now_ns: int, favoured: Collection[str]
) -> Generator[None, None, Opening | None]:
    """Returns None if the job would not fit even without batch work.

    `wanted` is by group. The work on the `favoured` nodes counts as the youngest.
    """
    rows = _rows_by_promise(fleet, job, wanted, favoured)
    node_ids, count = [fleet.nodes.records[row].id for row in rows], FIRST_NODES + 2 * sum(wanted.values())
    while True:
        search = _Search(state, job, wanted)
        yield from search.gather(fleet, node_ids[:count], now_ns, favoured)
        if (opening := (yield from search.run())) or count >= len(node_ids):
            return opening
        count *= 8


def _rows_by_promise(fleet: Fleet, job: Job, wanted: Collection[str], favoured: Collection[str]) -> list[int]:
    """Returns the nodes that could take some part of it, the emptiest first."""
    fleet.refresh()
    nodes, is_open = fleet.usage.of_all(), np.zeros(len(fleet.nodes), np.bool_)
    emptiness = sum(nodes.free[each] / np.maximum(nodes.total[each], 1) for each in (CPU, MEMORY))
    for group in (each for each in job.task_groups if each.name in wanted):
        ask = Ask.of(job, group)
        is_large_enough = (nodes.total >= np.array(ask.amounts)[:, np.newaxis]).all(axis=0)
        is_open |= feasible(fleet.nodes, Requirements.of(job, group)).open & is_large_enough
        emptiness = emptiness + nodes.free[DEVICES] * bool(ask.device_count)
    rows: list[int] = np.flatnonzero(is_open).tolist()
    return sorted(
        rows, key=lambda row: (fleet.nodes.records[row].id not in favoured, -np.asarray(emptiness)[row])
    )


class _Search:
    def __init__(self, state: State, job: Job, wanted: Mapping[str, int]) -> None:
        self._state, self._job, self._wanted = state, job, wanted
        self._asks = {each.name: Ask.of(job, each) for each in job.task_groups if each.name in wanted}
        self._home = home_of(job, state.running_allocs_of_job(job.key), state.nodes) if job.colocate else None
        self._now: dict[str, Usage] = {}
        self._then: dict[str, Usage] = {}  # with the first `_gone` tenants taken off
        self._tenants: list[Tenant] = []
        self._gone = 0
        self._fleet = Fleet(StateView(state).overlay(self._then), empty=True)
        self._random, self._budget = Random(job.job_modify_index), SolverBudget({})

    def gather(
        self, fleet: Fleet, node_ids: Sequence[str], now_ns: int, favoured: Collection[str]
    ) -> Generator[None, None, None]:
        state, work, claims = self._state, 0, fleet.batch_claims()
        for node in filter(None, map(state.nodes.get, node_ids)):
            allocs = state.open_allocs_on_node(node.id)
            self._now[node.id] = fleet.usage_of(row := fleet.nodes.row_of[node.id], with_kept_room=False)
            self._then[node.id] = self._now[node.id].copy()
            self._fleet.put_node(node)
            for alloc in filter(self._will_leave, allocs):
                age_ns = 0 if node.id in favoured else now_ns - alloc.create_time
                turn = (False, alloc.due_ns) if alloc.due_ns else (True, age_ns)
                self._tenants.append(Tenant(turn, alloc.id, node.id, alloc.resources))
            for run_ns, resources in claims.get(row, ()):
                self._tenants.append(Tenant((not run_ns, run_ns and now_ns + run_ns), "", node.id, resources))
            if (work := work + 20 + len(allocs)) >= WORK_PER_TURN:
                work = 0
                yield
                claims = fleet.batch_claims()
        self._tenants.sort(key=attrgetter("turn"))

    def run(self) -> Generator[None, None, Opening | None]:
        """Tries the first moment at which the amounts suffice, and else bisects those after it."""
        moments, picked = list(self._moments_with_enough()), None
        low, high, middle = 0, len(moments), 0
        while low < high:
            self._go_to(moments[middle])
            if found := (yield from self._place()):
                high, picked = middle, found
            else:
                low = middle + 1
            middle = (low + high) // 2 if picked else high - 1
        if picked is None:
            return None
        self._go_to(moments[high])
        return self._opening(picked)

    def _will_leave(self, alloc: Allocation) -> bool:
        is_own_gang = self._job.is_gang and alloc.job.key == self._job.key
        return alloc.job.type == "batch" and alloc.live and not is_own_gang

    def _moments_with_enough(self) -> Iterator[int]:
        """Yields each number of tenants that may have left, from the least that frees enough by amounts."""
        needs = {name: _needs(ResourceVector.of(ask)) for name, ask in self._asks.items()}
        held, capacity = dict[str, Counter[str]](), self._fleet.nodes.capacity
        totals, changed, gone = Counter[str](), set(self._then), 0
        batches = (list(same) for _, same in groupby(self._tenants, attrgetter("turn")))
        while True:
            for node_id in changed:
                free = free_on(capacity[self._fleet.nodes.row_of[node_id]], self._then[node_id])
                totals.subtract(held.get(node_id, ()))
                held[node_id] = Counter(
                    {name: _times(free, needs[name], most) for name, most in self._wanted.items()}
                )
                totals.update(held[node_id])
            if all(totals[name] >= count for name, count in self._wanted.items()):
                break
            if (batch := next(batches, None)) is None:
                return
            self._go_to(gone := gone + len(batch))
            changed = {each.node_id for each in batch}
        yield gone
        for batch in batches:
            yield (gone := gone + len(batch))

    def _go_to(self, gone: int) -> None:
        moved = self._tenants[min(gone, self._gone) : max(gone, self._gone)]
        for tenant in moved:
            usage = self._then[tenant.node_id]
            (usage.remove if gone > self._gone else usage.add)(tenant.resources)
        self._gone = gone
        self._fleet.recount(each.node_id for each in moved)

    def _place(self) -> Generator[None, None, dict[str, GroupPicks] | None]:
        def placer_for(group: TaskGroup, occupancy: Occupancy, colocation: Colocation | None) -> Placer:
            return Placer(
                fleet,
                _TRIAL,
                self._job,
                group,
                occupancy,
                self._random,
                self._budget,
                nearest_to_free,
                None,
                colocation,
            )

        def nearest_to_free(nodes: NodeColumns) -> Column:
            return -WAIT_PENALTY * waits[nodes.rows]

        fleet, waits = self._fleet, np.zeros(len(self._fleet.nodes))
        for number, tenant in enumerate(self._tenants[: self._gone], 1):
            waits[fleet.nodes.row_of[tenant.node_id]] = 1 + number / self._gone
        leaving = {each.id for each in self._tenants[: self._gone]}
        slots = (self._state.live_slots(self._job.key, each.name).values() for each in self._job.task_groups)
        own = (self._state.allocs[each] for ids in slots for each in ids if each not in leaving)
        wanted = {name: [None] * count for name, count in self._wanted.items()}
        occupancy = occupancy_of(fleet.nodes, (each for each in own if each.node_id in self._now))
        picked = yield from place_gang(
            fleet, _TRIAL, self._job, wanted, occupancy, placer_for, home=self._home
        )
        fleet.release(_TRIAL)
        return None if isinstance(picked, GangFailure) else picked

    def _opening(self, picked: dict[str, GroupPicks]) -> Opening:
        asks: dict[str, list[Ask]] = {}
        places: dict[str, list[AllocatedResources]] = {}
        for name, (_, picks) in picked.items():
            for row, assignment in picks:
                asks.setdefault(node_id := self._fleet.nodes.records[row].id, []).append(self._asks[name])
                places.setdefault(node_id, []).append(assignment.resources)
        leaving: dict[str, list[Tenant]] = {node_id: [] for node_id in places}
        for tenant in self._tenants[: self._gone]:
            leaving.get(tenant.node_id, []).append(tenant)
        awaited = []
        for node_id, tenants in leaving.items():
            capacity = self._fleet.nodes.capacity[self._fleet.nodes.row_of[node_id]]
            assign = partial(self._assign, capacity, asks[node_id])
            if found := assign(self._now[node_id]):
                places[node_id] = found
                continue
            then = self._then[node_id]
            for tenant in tenants:
                then.add(tenant.resources)
                # Work that may never end is not counted on, unless it must be.
                if tenant.turn[0] and (found := assign(then)):
                    places[node_id] = found
                else:
                    then.remove(tenant.resources)
                    awaited.append(tenant)
            spare = _left_over(capacity, self._now[node_id], then, places[node_id])
            if spare.cores or spare.devices:  # then let it have those that are busy, and leave the free ones
                then.add(spare)
                places[node_id] = assign(then) or places[node_id]
        return Opening(places, awaited)

    def _assign(self, capacity: Capacity, asks: list[Ask], usage: Usage) -> list[AllocatedResources] | None:
        usage, found = usage.copy(), []
        for ask in asks:
            if isinstance(answer := Assigner(ask, self._random, self._budget).assign(capacity, usage), str):
                return None
            usage.add(answer.resources)
            found.append(answer.resources)
        return found


def _needs(asked: ResourceVector) -> list[tuple[int, int]]:
    """Returns each column that an allocation takes from, with the least that it takes."""
    return [each for each in enumerate(asked.taken) if each[1] > 0]


def _times(free: Sequence[int], needs: list[tuple[int, int]], most: int) -> int:
    return max(0, min([most, *(free[column] // amount for column, amount in needs)]))


def _left_over(
    has: Capacity, now: Usage, then: Usage, places: list[AllocatedResources]
) -> AllocatedResources:
    """Returns as many of the cores and devices that are free now as the places will leave over."""
    cores = [each for each in has.core_mhz if each not in then.cores]
    devices = [
        (m, i) for m, pool in has.devices.items() for i in pool.instances if (m, i) not in then.devices
    ]
    spare_cores = (len(cores) - taken) if (taken := sum(len(each.cores) for each in places)) else 0
    used = {device for each in places for device in each.devices}
    spare_devices = len(set(devices) - used) if used else 0
    return AllocatedResources(
        0, 0, 0, (), tenancy=0,
        cores=tuple(each for each in reversed(cores) if each not in now.cores)[: max(spare_cores, 0)],
        devices=tuple(each for each in reversed(devices) if each not in now.devices)[: max(spare_devices, 0)],
    )  # fmt: skip
