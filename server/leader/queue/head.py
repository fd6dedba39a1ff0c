"""Finds the head of the queue, which is the first in order that batch work alone keeps from starting."""

import asyncio
import heapq
from collections import ChainMap
from collections.abc import AsyncIterator, Callable
from itertools import count

from corral.fsm.records.base import MINUTE
from corral.fsm.records.job import Job
from corral.fsm.resources.holdings import NOTHING
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.leader.queue.demand_queues import DemandQueue
from corral.server.leader.queue.headroom import Headroom
from corral.server.leader.queue.line import Line, Waiting
from corral.server.leader.queue.ranks import Rank
from corral.server.leader.queue.reservations import Reservations
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.fleet.reservation import Reservation

NEAR_NS = 15 * MINUTE  # a head that will start within this is no longer overtaken by smaller work
FAILURES_AT_ONCE = 8  # of the search for a job's room, before it rests


class Head:
    def __init__(
        self,
        state: State,
        fleet: Fleet,
        line: Line,
        headroom: Headroom,
        reservations: Reservations,
        may_fit: Callable[[Waiting], bool],
        on_change: Callable[[], None],
        clock: Clock,
        faults: Faults,
    ) -> None:
        """`may_fit` is false for one that the scheduler has refused with all that is free now.

        `on_change` is called when room may have opened to work that a reservation kept out.
        """
        self._state, self._fleet, self._line, self._headroom = state, fleet, line, headroom
        self._reservations, self._clock, self._faults = reservations, clock, faults
        self._may_fit, self._on_change = may_fit, on_change
        self._promotions: list[tuple[int, Rank, int, Waiting]] = []
        self._numbers = count()
        self._choosing = asyncio.Lock()
        self._failures = self._rests_until_ns = 0

    @property
    def hopeless(self) -> dict[DemandQueue[Waiting], int]:
        """Those for which no room was found, and when. They are forgotten once any node changes."""
        known: dict[DemandQueue[Waiting], int] = self._fleet.nodes.derived.fetch("hopeless", dict)
        oldest_ns = self._clock.time_ns() - self._reservations.wait_ns
        while known and known[first := next(iter(known))] < oldest_ns:
            del known[first]
        return known

    def promote_at(self, when_ns: int, waiting: Waiting, rank: Rank) -> None:
        heapq.heappush(self._promotions, (when_ns, rank, next(self._numbers), waiting))

    def reorder(self) -> None:
        """Promotes those that have waited long enough, and a job whose room is nearly free."""
        while self._promotions and self._promotions[0][0] <= self._clock.time_ns():
            _, rank, _, promoted = heapq.heappop(self._promotions)
            self._line.move(promoted, min(rank, promoted.rank))
        kept = self._reservations.current
        if not (kept and kept.is_firm and kept.start_ns - self._clock.time_ns() <= NEAR_NS):
            return
        if (waiting := self._line.by_job.get(kept.job)) and waiting.rank.due_ns:
            self._line.move(waiting, waiting.rank._replace(due_ns=0))

    async def choose(self) -> Reservation | None:
        """Brings the reservation up to date, and returns it."""
        async with self._choosing:
            before = self._reservations.current
            with self._faults.contained("reservations", then=lambda: self._reservations.keep(None)):
                self._reservations.keep(
                    await self._draw() if self._fleet.has_batch_work(self._state) else None
                )
            if before and _opens_room(before, self._reservations.current):
                self._on_change()
            return self._reservations.current

    async def _draw(self) -> Reservation | None:
        kept, now_ns = self._reservations.current, self._clock.time_ns()
        self.reorder()
        if now_ns >= self._rests_until_ns:
            self._failures, self._rests_until_ns = 0, now_ns + self._reservations.rest_ns
        async for waiting, job in self._candidates():
            if self._reservations.stands_for(job):
                return kept
            if self._failures >= FAILURES_AT_ONCE and not (kept and kept.job == job.key):
                return kept if kept and kept.job in self._line.by_job else None
            if drawn := await self._reservations.draw(job):
                reservation, is_free = drawn
                # Room that is free, and that the scheduler has seen, is of no use to it after all.
                if not is_free or self._may_fit(waiting):
                    return reservation
            self.hopeless[waiting.queue], self._failures = now_ns, self._failures + 1
        return None

    async def _candidates(self) -> AsyncIterator[tuple[Waiting, Job]]:
        passed = ChainMap({}, self.hopeless)
        for waiting in filter(None, self._line.walk(lambda _: NOTHING, lambda *_: False, passed)):
            if (job := self._state.job(waiting.key)) is None or not waiting.demand.may_reserve:
                self.hopeless[waiting.queue] = self._clock.time_ns()
            elif await self._headroom.allows(job.key, waiting.demand, waiting.rank):
                yield waiting, job
            passed[waiting.queue] = 0


def _opens_room(before: Reservation, after: Reservation | None) -> bool:
    is_same = after is not None and (after.job, after.by_node) == (before.job, before.by_node)
    return not (after and is_same and after.start_ns <= before.start_ns and after.ending <= before.ending)
