"""Finds the node on which preemption is cheapest, and evicts the victims there."""

import heapq
from collections.abc import Callable, Generator, Iterator
from functools import partial

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job
from corral.fsm.resources.holdings import Holding
from corral.fsm.shares import Borrowed
from corral.server.scheduler.place.assign import NodeAssignment
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.plan.draft import PlanDraft
from corral.server.scheduler.plan.preemption import (
    Cost,
    Victims,
    borrowers,
    candidates,
    choose,
    choose_newest,
)

NODES_COMPARED = 64  # of those where it is possible, lowest priorities first
WORK_PER_TURN = 2000  # allocations looked at; choosing among them counts for ten times as much


class Preemptor:
    """Places one group of one plan by evicting other allocations."""

    def __init__(self, draft: PlanDraft, placer: Placer, *, reclaims: bool) -> None:
        """If it `reclaims`, the victims are other teams' borrowed work. If not, of lower priority."""
        self._draft, self._placer, self._reclaims = draft, placer, reclaims
        self._untried: list[int] | None = None  # rows, the most promising last
        self._options: list[tuple[Cost, int]] = []

    def place(self) -> Generator[None, None, tuple[int, NodeAssignment] | None]:
        if self._untried is None:
            self._untried = yield from self._rows_by_promise()
        while True:
            while self._untried and len(self._options) < NODES_COMPARED:
                self._consider(self._untried.pop())
                yield
            if not self._options:
                return None
            _, row = heapq.heappop(self._options)
            if assignment := self.place_on(row):
                self._consider(row)
                return row, assignment

    def place_on(self, row: int) -> NodeAssignment | None:
        draft, fleet = self._draft, self._draft.fleet
        if (choice := self._choose(row)) is None:
            return None
        for victim in choice.victims:
            fleet.usage.remove(row, victim.resources)
        if (assignment := self._placer.place_on(row)) is None:
            for victim in choice.victims:
                fleet.usage.add(row, victim.resources)
            return None
        draft.evictions.update(dict.fromkeys(victim.id for victim in choice.victims))
        for victim in filter(self._is_guarded, choice.victims):
            draft.borrowed.take(victim)
        draft.reclaims.update(victim.id for victim in choice.victims if self._reclaims)
        draft.changes += len(choice.victims)
        return assignment

    def _rows_by_promise(self) -> Generator[None, None, list[int]]:
        draft, lowest, work = self._draft, {}, 0
        for row in self._placer.open_rows():
            on_node = draft.state.open_allocs_on_node(draft.fleet.nodes.records[row].id)
            if found := self._candidates(on_node):
                lowest[row] = (
                    -found[0].create_index if self._reclaims else min(each.job.priority for each in found)
                )
            if (work := work + 5 + len(on_node)) >= WORK_PER_TURN:
                work = 0
                yield
        return sorted(lowest, key=lambda row: (lowest[row], row), reverse=True)

    def _candidates(self, on_node: list[Allocation]) -> list[Allocation]:
        """Returns those that may be evicted, all of them at once if need be."""
        found = (borrowers if self._reclaims else candidates)(
            self._placer.job, on_node, self._draft.evictions
        )
        borrowed = self._draft.borrowed.copy()
        return [each for each in found if not self._is_guarded(each) or borrowed.take(each)]

    def _is_guarded(self, victim: Allocation) -> bool:
        """Whether its team's guarantee protects it from this job."""
        return victim.job.namespace != self._placer.job.namespace and self._placer.job.type != "system"

    def _consider(self, row: int) -> None:
        if choice := self._choose(row):
            heapq.heappush(self._options, (choice.cost, row))

    def _choose(self, row: int) -> Victims | None:
        draft, fleet, placer = self._draft, self._draft.fleet, self._placer
        fleet.refresh()
        if not placer.allows(row):
            return None
        found = self._candidates(draft.state.open_allocs_on_node(fleet.nodes.records[row].id))
        usage, fits = fleet.usage.by_row[row], partial(placer.would_fit, row)
        if self._reclaims:
            return choose_newest(found, usage, fits)
        return choose(found, fleet.nodes.capacity[row], usage, fits)


class Evictor:
    """Takes back borrowed room for as long as its team is owed any, and else preempts if the job may."""

    def __init__(self, draft: PlanDraft, placer: Placer, is_owed: Callable[[], bool]) -> None:
        self._is_owed = is_owed
        self._reclaimer = Preemptor(draft, placer, reclaims=True)
        self._preemptor = Preemptor(draft, placer, reclaims=False) if draft.may_preempt(placer.job) else None

    def place(self) -> Generator[None, None, tuple[int, NodeAssignment] | None]:
        for each in self._ways():
            if pick := (yield from each.place()):
                return pick
        return None

    def place_on(self, row: int) -> NodeAssignment | None:
        return next(filter(None, (each.place_on(row) for each in self._ways())), None)

    def _ways(self) -> Iterator[Preemptor]:
        return filter(None, (self._reclaimer if self._is_owed() else None, self._preemptor))


def preemptor_for(draft: PlanDraft, placer: Placer) -> Evictor | None:
    """Returns a way to place by evicting, if the job has one."""
    if not draft.may_evict(placer):
        return None
    return Evictor(draft, placer, partial(draft.spending.is_owed, draft.holding_of(placer)))


class GangEvictions:
    """Evicts for the members of a gang, and takes it all back if some member finds no place even so."""

    def __init__(self, draft: PlanDraft, job: Job, whole: Holding) -> None:
        self._draft, self._is_owed = draft, draft.spending.is_owed(whole)
        self._evictors: dict[Placer, Evictor] = {}
        self.are_allowed = self._is_owed or draft.may_preempt(job)

    def place(self, placer: Placer) -> Generator[None, None, tuple[int, NodeAssignment] | None]:
        if placer not in self._evictors:
            self._evictors[placer] = Evictor(self._draft, placer, lambda: self._is_owed)
        return self._evictors[placer].place()

    def undo(self) -> None:
        draft = self._draft
        draft.fleet.recount(each.node_id for each in map(draft.state.allocs.get, draft.evictions) if each)
        draft.changes -= len(draft.evictions)
        draft.evictions, draft.reclaims, draft.borrowed = {}, set(), Borrowed(draft.state)
