"""One pass through the waiting work, which decides who gets what is free."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from math import inf

from corral.fsm import shares
from corral.fsm.records.job import JobKey
from corral.fsm.resources.holdings import NOTHING, Holding
from corral.server.io.clock import Clock
from corral.server.leader.queue.demand_queues import DemandQueue
from corral.server.leader.queue.headroom import Headroom
from corral.server.leader.queue.line import Line, Waiting
from corral.server.leader.queue.teams import Teams
from corral.server.scheduler.fleet.reservation import Reservation
from corral.server.scheduler.place.demand import Demand
from corral.server.scheduler.place.free_capacity import FreeCapacity

TURN_S = 0.005  # of a round, before it lets the event loop run
EXACT_TURNS = 16  # for each team. After that a turn is for more allocations than one, and then ever more


@dataclass(slots=True)
class Grant:
    """Leave to place new allocations."""

    waiting: Waiting
    count: int = 0
    uses_kept_room: bool = True

    @property
    def is_whole(self) -> bool:
        return self.count >= self.waiting.queue.allocations


class Round:
    def __init__(
        self,
        line: Line,
        teams: Teams,
        headroom: Headroom,
        free: FreeCapacity,
        earlier: Iterable[Grant],
        is_concerned: Callable[[Waiting], bool],
        clock: Clock,
    ) -> None:
        """`earlier` are the grants that the scheduler has yet to act on."""
        self.grants: dict[JobKey, Grant] = {}
        self._line, self._teams, self._headroom, self._free = line, teams, headroom, free
        self._is_concerned, self._clock = is_concerned, clock
        self._granted: dict[str, Holding] = {}  # by team
        self._refused: set[DemandQueue[Waiting]] = set()
        self._turns = 0
        for each in earlier:
            free.take(each.waiting.demand, each.count, in_kept_room=each.uses_kept_room)
            self._count(each.waiting, each.count)

    async def serve_in_order(self, hopeless: Iterable[DemandQueue[Waiting]]) -> None:
        """Grants until the next in order does not fit. Nobody is kept out, since nobody is overtaken."""
        self._refused = set(passed_by := tuple(hopeless))
        async for waiting, most in self._walk(prunes=False):
            if not self._serve(waiting, most, in_kept_room=True):
                break
        self._refused.difference_update(passed_by)

    async def has_any_fit(self, *, even_unconcerned: bool) -> bool:
        """Whether any could fit of those that `serve_in_order` has not found to fit nowhere."""
        async for waiting, _ in self._walk(prunes=True):
            is_concerned = self._is_concerned(waiting)
            if is_concerned and self._may_evict(waiting):
                return True
            if not self._free.fits(waiting.demand, in_kept_room=True):
                self._refused.add(waiting.queue)
            elif is_concerned or even_unconcerned:
                return True
        return False

    async def serve_all(self, kept: Reservation | None) -> None:
        """Grants in order to all that fit beside the reservation, or that it admits."""
        self._refused, now_ns = set(), self._clock.time_ns()
        async for waiting, most in self._walk(prunes=True):
            is_admitted = not kept or kept.admits(waiting.key, waiting.demand.run_ns, now_ns)
            self._serve(waiting, most, in_kept_room=is_admitted or bool(self._reclaimable(waiting)))

    async def _walk(self, *, prunes: bool) -> AsyncIterator[tuple[Waiting, float]]:
        """Yields each in its turn, with how many its team's limit lets it place, unless that is none."""

        def cannot_fit(team: str, bound: Demand) -> bool:
            return prunes and self._free.rules_out(bound) and not self._teams.reclaimable(team)

        def wants_more(waiting: Waiting) -> bool:
            grant = self.grants.get(waiting.key)
            return grant is not None and not grant.is_whole and waiting.queue not in self._refused

        turn_ends = self._clock.monotonic() + TURN_S
        for waiting in self._line.walk(self._of, cannot_fit, self._refused, wants_more):
            if waiting and not self._teams.has_limit(waiting.key[0]):
                yield waiting, inf
            elif waiting and (most := await self._within_limit(waiting)):
                yield waiting, most
            if self._clock.monotonic() >= turn_ends:
                await asyncio.sleep(0)
                turn_ends = self._clock.monotonic() + TURN_S

    def _serve(self, waiting: Waiting, most: float, *, in_kept_room: bool) -> bool:
        """Grants it one turn, and returns whether it could."""
        demand = waiting.demand
        if not self._is_concerned(waiting):
            if not self._free.fits(demand, in_kept_room=in_kept_room):
                self._refused.add(waiting.queue)
            return False
        grant = self.grants.get(waiting.key) or Grant(waiting)
        wanted = self._size_of_turn(waiting, waiting.queue.allocations - grant.count, most)
        count = self._free.take(demand, wanted, in_kept_room=in_kept_room)
        if count < wanted and self._may_evict(waiting):
            count = (
                wanted if demand.may_preempt or demand.is_gang else min(wanted, self._reclaimable(waiting))
            )
        if count < wanted:
            self._refused.add(waiting.queue)
        if count:
            grant.count, grant.uses_kept_room = grant.count + count, grant.uses_kept_room and in_kept_room
            self.grants[waiting.key] = grant
            self._count(waiting, count)
            self._turns += 1
        return count > 0

    def _size_of_turn(self, waiting: Waiting, left: int, within_limit: float) -> int:
        demand, teams = waiting.demand, len(self._line.by_team)
        if demand.is_gang or not any(demand.unit):
            return left
        most = inf if teams == 1 else 1 + self._turns // (EXACT_TURNS * teams)
        return int(min(left, most, within_limit))

    async def _within_limit(self, waiting: Waiting) -> float:
        key = waiting.key
        most = await self._headroom.allows(key, waiting.demand, waiting.rank, self._of(key[0]))
        if not most:
            self._refused.add(waiting.queue)
        return most

    def _may_evict(self, waiting: Waiting) -> bool:
        """Whether what is free says nothing of what it can take."""
        return waiting.demand.may_preempt or self._reclaimable(waiting) > 0

    def _reclaimable(self, waiting: Waiting) -> int:
        team = waiting.key[0]
        return shares.covered(self._teams.reclaimable(team, self._of(team)), waiting.demand.unit)

    def _of(self, team: str) -> Holding:
        return self._granted.get(team, NOTHING)

    def _count(self, waiting: Waiting, count: int) -> None:
        team, demand = waiting.key[0], waiting.demand
        self._granted[team] = self._of(team).plus(demand.unit, 1 if demand.is_gang else count)
