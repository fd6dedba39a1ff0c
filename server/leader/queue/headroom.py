"""Keeps room under a team's limit for its first job, which its smaller work would else overtake for ever.

Later batch work may take only what that job will leave over, or what it gives back in time. Where work
without a time limit is in the way, room is kept only while that work is at most half as old as the job's
wait. So one long job does not keep its team idle, and the first job starts in the end.
"""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from corral.fsm import shares
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import JobKey
from corral.fsm.resources.holdings import NOTHING, Holding
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.io.clock import Clock, Timer
from corral.server.leader.queue.demand_queues import DemandQueue
from corral.server.leader.queue.line import Line, Waiting
from corral.server.leader.queue.ranks import Rank
from corral.server.leader.queue.reservations import Reservations, next_unit
from corral.server.leader.queue.teams import Teams
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.demand import Demand
from corral.server.scheduler.place.earliest import earliest_opening
from corral.server.scheduler.place.placer import finish

MAX_PASSED_OVER = 8  # of a team's first demands that can never start. Behind more, nothing is kept


class _Kept(NamedTuple):
    spare: Holding  # what the job will leave over
    start_ns: int
    until_ns: int  # when it lapses, if it is a guess


class _Judgement(NamedTuple):
    grounds: object
    until_ns: int
    first: Waiting | None = None
    kept: _Kept | None = None


class Headroom:
    def __init__(
        self,
        state: State,
        fleet: Fleet,
        line: Line,
        teams: Teams,
        reservations: Reservations,
        on_lapse: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._state, self._fleet, self._line, self._teams = state, fleet, line, teams
        self._reservations, self._on_lapse, self._clock = reservations, on_lapse, clock
        self._judged: dict[str, _Judgement] = {}  # by team
        self._kept_for: dict[str, JobKey] = {}  # the last of each team
        self._timer: Timer | None = None
        self._timer_ns = 0

    def is_kept_for(self, key: JobKey) -> bool:
        """Whether room may have been kept for this job."""
        return self._kept_for.get(key[0]) == key

    def follow(self, effects: Effects) -> None:
        for alloc in effects.allocs if self._judged else ():
            self._judged.pop(alloc.job.namespace, None)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    async def allows(self, key: JobKey, demand: Demand, rank: Rank, granted: Holding = NOTHING) -> float:
        """Returns how many of its units a job may place. Its team has just been `granted` so much."""
        left = self._teams.headroom(team := key[0], granted)
        most = left.holds(demand.unit)
        if not 0 < most < inf or not demand.is_batch or demand.job:
            return most
        earlier = (each for each in self._firsts(team, rank) if each.key != key)
        _, until_ns, first, kept = await self._judge(team, list(earlier))
        if not (first and kept) or 0 < demand.run_ns <= kept.start_ns - self._clock.time_ns():
            return most
        self._kept_for[team] = first.key
        self._look_again_at(until_ns)
        return min(most, kept.spare.minus(self._teams.coming(team)).minus(granted).holds(demand.unit))

    def _firsts(self, team: str, before: Rank) -> Iterator[Waiting]:
        """Yields the first job of each of the team's first demands."""
        seen: set[DemandQueue[Waiting]] = set()
        queues = self._line.by_team.get(team)
        for waiting in filter(None, queues.walk(lambda _: False, seen)) if queues else ():
            if waiting.rank >= before or len(seen) > MAX_PASSED_OVER:
                return
            seen.add(waiting.queue)
            yield waiting

    async def _judge(self, team: str, earlier: list[Waiting]) -> _Judgement:
        """Finds the first of these that could ever start, and what is kept for it."""
        now_ns, head = self._clock.time_ns(), self._reservations.current
        left = shares.headroom(self._state, team)
        own_head = head and head.job[0] == team and (head.job, head.start_ns)
        grounds = left, own_head, [(each.evaluation.id, each.demand.unit) for each in earlier]
        known = self._judged.get(team)
        if known and known.grounds == grounds and now_ns < known.until_ns:
            return known
        judged = _Judgement(grounds, now_ns + self._reservations.wait_ns)
        for first in (each for each in earlier if each.demand.may_reserve):
            is_head = head and head.job == first.key
            if left.holds(first.demand.unit) >= 1 and not is_head:
                continue
            kept = self._keep(first, left, now_ns)
            if kept and kept.until_ns > now_ns and (is_head or await self._could_fit(first)):
                judged = _Judgement(grounds, min(judged.until_ns, kept.until_ns), first, kept)
                break
        if earlier:
            self._judged[team] = judged
        return judged

    def _keep(self, first: Waiting, left: Holding, now_ns: int) -> _Kept | None:
        """Takes the team's batch work off until the job is within the limit. None if it never would be."""
        unit, head, start_ns, oldest_ns = first.demand.unit, self._reservations.current, now_ns, now_ns
        if head and head.job == first.key:
            start_ns, oldest_ns = (
                (head.start_ns, now_ns) if head.is_firm else (now_ns, 2 * now_ns - head.start_ns)
            )
        is_guess = oldest_ns < now_ns
        by_end = sorted(self._batch_work(first), key=lambda each: (each.due_ns or inf, -each.create_time))
        for alloc in by_end:
            held = Holding.of(alloc.resources)
            if not 0 < alloc.due_ns <= start_ns:
                if not any(
                    has < needs and needs and each for has, needs, each in zip(left, unit, held, strict=True)
                ):
                    continue
                start_ns = max(start_ns, alloc.due_ns)
                if not alloc.due_ns:
                    is_guess, oldest_ns = True, min(oldest_ns, alloc.create_time)
            left = left.plus(held)
        if left.holds(unit) < 1:
            return None
        since_ns = first.evaluation.waiting_since or first.evaluation.create_time
        until_ns = 2 * oldest_ns - since_ns if is_guess else now_ns + self._reservations.wait_ns
        spare = Holding(has - needs if needs else inf for has, needs in zip(left, unit, strict=True))
        return _Kept(spare, start_ns, until_ns)

    def _batch_work(self, first: Waiting) -> Iterator[Allocation]:
        state = self._state
        for key in state.holdings.batch_jobs():
            is_own_gang = first.demand.is_gang and key == first.key
            if key[0] == first.key[0] and not is_own_gang and (job := state.job(key)):
                for group in job.task_groups:
                    yield from map(state.allocs.__getitem__, state.live_slots(key, group.name).values())

    async def _could_fit(self, first: Waiting) -> bool:
        if (job := self._state.job(first.key)) is None:
            return False
        wanted, now_ns = next_unit(self._state, job), self._clock.time_ns()
        return await finish(earliest_opening(self._state, self._fleet, job, wanted, now_ns, ())) is not None

    def _look_again_at(self, when_ns: int) -> None:
        now_ns = self._clock.time_ns()
        if not (self._timer and self._timer_ns <= when_ns):
            self.close()
            self._timer_ns = when_ns
            self._timer = self._clock.call_later(max(when_ns - now_ns, 0) / SECOND + 1e-3, self._lapse)

    def _lapse(self) -> None:
        self._timer = None
        self._on_lapse()
