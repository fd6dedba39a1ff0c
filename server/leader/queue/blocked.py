"""Holds the evaluations that did not fit, and wakes those that might now.

An evaluation is *concerned* by a change of capacity that is newer than the state it saw, unless it
found that node class ineligible. That follows from indexes alone, so a change is not missed for
landing while the evaluation was being scheduled, or while it was passed over for lack of capacity.

One task reads the changes from a channel and then makes a round. It goes through the evaluations in the
queue's order, and wakes each concerned one with a grant of what could fit in what the ones before it leave.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from random import Random
from typing import NoReturn

from msgspec.structs import replace

from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock, Timer
from corral.server.leader.backlog import Backlog
from corral.server.leader.queue.changes import CHANNEL_SLOTS, CapacityChanges
from corral.server.leader.queue.head import Head
from corral.server.leader.queue.headroom import Headroom
from corral.server.leader.queue.line import Line, Waiting
from corral.server.leader.queue.ranks import Rank, rank_of
from corral.server.leader.queue.reservations import Reservations
from corral.server.leader.queue.rounds import Grant, Round
from corral.server.leader.queue.teams import Teams
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.fleet.reservation import Reservation
from corral.server.scheduler.place.demand import Demand, cluster_size, demand_of, first_demand_of
from corral.server.scheduler.place.free_capacity import FreeCapacity
from corral.server.scheduler.plan.allowance import TURN, Allowance

_LOOK_AGAIN = ""  # sent in place of a class, to start a round


@dataclass(frozen=True, slots=True)
class BlockedStatistics:
    captured: int
    escaped: int
    woken: int  # handed to the broker, and not yet scheduled
    duplicates: int

    @property
    def blocked(self) -> int:
        return self.captured + self.escaped


class BlockedEvals:
    """The tracker of blocked evaluations. It does nothing until it is enabled."""

    def __init__(
        self,
        state: State,
        fleet: Fleet,
        *,
        wake: Callable[[Evaluation], None],
        gang_wait_s: float,
        clock: Clock,
        random: Random,
        faults: Faults,
    ) -> None:
        self._state, self._fleet, self._wake = state, fleet, wake
        self._clock, self._random, self._faults = clock, random, faults
        self._task: asyncio.Task[NoReturn] | None = None
        self._timer: Timer | None = None
        self._duplicates = Backlog()
        self.teams = Teams(state, fleet, clock)
        self.reservations = Reservations(state, fleet, clock, gang_wait_s)
        self._flush()

    def _flush(self) -> None:
        self.line = Line(self.teams)
        self.headroom = Headroom(
            self._state, self._fleet, self.line, self.teams, self.reservations, self.look_again, self._clock
        )
        self.head = Head(
            self._state, self._fleet, self.line, self.headroom, self.reservations,
            lambda each: each.key in self._kept_out or self._is_concerned(each), self._reservation_changed,
            self._clock, self._faults,
        )  # fmt: skip
        self._escaped = 0
        self._woken: dict[JobKey, Grant] = {}
        # The woken that will wait again. A round without them would give their turns to others.
        self._returning: set[JobKey] = set()
        # Those last planned beside a reservation, and `_openings` then.
        self._kept_out: dict[JobKey, int] = {}
        self._openings = 0  # changes of the reservation that may have let others in
        self._passed_over = False  # someone may have been refused capacity that was only set aside
        self._changes = CapacityChanges()
        self._channel: asyncio.Queue[str] = asyncio.Queue(CHANNEL_SLOTS)
        self._in_channel: dict[str, int] = {}
        self._overflow_index = 0
        self._next_round: asyncio.Event | None = None  # is set when it has been made

    def enable(self) -> asyncio.Task[NoReturn]:
        """Starts the task that reads the channel, and returns it, so that its owner hears if it fails."""
        if self._task is None:
            self._duplicates = Backlog()
            self._task = asyncio.create_task(self._read_channel())
        return self._task

    def disable(self) -> None:
        if self._task:
            self._task.cancel()
        if self._timer:
            self._timer.cancel()
        self._task = self._timer = None
        self._duplicates.close()
        self.headroom.close()
        self._flush()

    def follow(self, effects: Effects) -> None:
        self.teams.follow(effects)
        self.reservations.follow(effects)
        self.headroom.follow(effects)

    def block(self, evaluation: Evaluation) -> None:
        """Holds an evaluation until it might fit. Of two for one job, the older becomes a duplicate."""
        if self._task is None:
            return
        self._forget_grant(evaluation)
        if held := self._remove(evaluation.job_key):
            older, evaluation = sorted((held, evaluation), key=lambda each: each.create_index)
            if older.id != evaluation.id:
                self._duplicates.add(older.id)
        demand = demand_of(self._state, evaluation, self._fleet.nodes)
        self.line.add(evaluation, demand, self._rank(evaluation, demand))
        self._escaped += evaluation.escaped_computed_class
        waiting, kept = self.line.by_job[evaluation.job_key], self.reservations.current
        if demand.is_batch and not demand.run_ns:  # its size counts for a while, and then only its age
            by_age = rank_of(evaluation, demand, cluster_size(self._fleet.nodes), 0)
            since_ns = evaluation.waiting_since or evaluation.create_time
            self.head.promote_at(since_ns + self.reservations.wait_ns, waiting, by_age)
            self.head.reorder()
        moves_head = kept and (
            kept.job == waiting.key or self._goes_before(kept, evaluation.namespace, waiting.rank, demand)
        )
        if self._is_concerned(waiting) or moves_head:
            self.look_again()

    def ended(self, evaluation: Evaluation) -> None:
        """Notes that any evaluation ended. If it placed all of its job, a blocked one is a duplicate."""
        self._forget_grant(evaluation)
        if waiting := self.line.by_job.get(key := evaluation.job_key):
            if waiting.evaluation.id == evaluation.id:
                self._remove(key)
            elif evaluation.status == "complete" and not evaluation.failed_groups:
                self._remove(key)
                self._duplicates.add(waiting.evaluation.id)
        if not self._state.has_open_eval(key):
            self._kept_out.pop(key, None)
        if self.reservations.current and self.reservations.current.job == key:
            self._release_if_unwanted()
            self.look_again()
        elif self.headroom.is_kept_for(key):
            self.look_again()

    async def allowance(self, job: Job, evaluation: Evaluation) -> Allowance:
        """Says what a job that is about to be planned may take, without going before its turn."""
        if not (self.line.by_job or self._woken or self._returning or self._kept_out):  # so nothing waits
            return Allowance(inf, True, self.teams.coming(job.namespace))
        allowance = await self._allowance(job, evaluation)
        if allowance.most and job.key not in self._woken and await self._is_behind_at_limit(job, evaluation):
            allowance = replace(allowance, most=0)  # a round says how much it may have
        self._kept_out.pop(job.key, None)
        if self.reservations.current and not allowance.uses_kept_room:
            self._kept_out[job.key] = self._openings
        return allowance

    async def _allowance(self, job: Job, evaluation: Evaluation) -> Allowance:
        if self._next_round and self.line.by_job and job.key not in self._woken and not self._returning:
            await self._next_round.wait()
        coming = self.teams.coming(job.namespace)
        others = (
            len(self.line.by_job)
            - (job.key in self.line.by_job)
            + len(self._woken)
            - (job.key in self._woken)
        )
        if not (others or self._returning - {job.key}):
            return Allowance(inf, True, coming)
        if grant := self._woken.get(job.key):
            return Allowance(inf if job.is_system else grant.count, grant.uses_kept_room, coming)
        if job.type == "batch" and (self._woken or self._returning):
            return Allowance(0, False, coming)
        kept = await self.reservation()
        if kept is None or kept.admits(job.key, job.run_ns, self._clock.time_ns()):
            return Allowance(inf, True, coming)
        waiting = self.line.by_job.get(job.key)
        demand = waiting.demand if waiting else first_demand_of(job, self._fleet.nodes)
        rank = waiting.rank if waiting else self._rank(evaluation, demand)
        if not self._goes_before(kept, job.namespace, rank, demand):
            return Allowance(inf, False, coming)
        is_one_turn = job.type == "batch" and not job.is_gang and job.namespace != kept.job[0]
        return Allowance(1 if is_one_turn else inf, True, coming)

    async def _is_behind_at_limit(self, job: Job, evaluation: Evaluation) -> bool:
        """Whether some of the room under its team's limit is kept from it, for another job."""
        if job.type != "batch" or job.namespace not in self.line.by_team:
            return False
        demand = first_demand_of(job, self._fleet.nodes)
        most = await self.headroom.allows(job.key, demand, self._rank(evaluation, demand))
        return most < self.teams.headroom(job.namespace).holds(demand.unit)

    def scheduled(self, key: JobKey, *, fell_short: bool = False) -> None:
        """Notes that the scheduler has had its turn at a job, so nothing is set aside for it any more."""
        if self._woken.pop(key, None) and fell_short:
            self._returning.add(key)
        self._go_on_if_passed_over()

    def concluded(self, token: int, key: JobKey) -> None:
        """Notes that a plan has been applied, or that none will be."""
        self.teams.concluded(token)
        if key in self._returning and key not in self._woken:
            self._returning.remove(key)
            self.look_again()

    def capacity_changed(self, computed_class: str | None, index: int) -> None:
        """Reports a change in one class, or with None in all. It never waits, and no change is lost."""
        if self._task is None:
            return
        if computed_class is None:
            self._overflow_index = max(self._overflow_index, index)
        self._send(computed_class or _LOOK_AGAIN, index)

    def look_again(self) -> None:
        """Starts a round, since the last may have seen capacity as taken that is free."""
        if self._task is not None:
            self._send(_LOOK_AGAIN, 0)

    async def duplicates(self, limit: int) -> tuple[str, ...]:
        """Waits for evaluations to cancel. Empty once the tracker is disabled."""
        return await self._duplicates.take(limit) if self._task else ()

    def statistics(self) -> BlockedStatistics:
        captured = len(self.line.by_job) - self._escaped
        return BlockedStatistics(captured, self._escaped, len(self._woken), len(self._duplicates))

    def _send(self, computed_class: str, index: int) -> None:
        if self.line.by_job:
            self._next_round = self._next_round or asyncio.Event()
        if computed_class in self._in_channel:
            self._in_channel[computed_class] = max(self._in_channel[computed_class], index)
        elif self._channel.full():
            self._overflow_index = max(self._overflow_index, index)
        else:
            self._in_channel[computed_class] = index
            self._channel.put_nowait(computed_class)

    async def _read_channel(self) -> NoReturn:
        while True:
            classes = [await self._channel.get()]
            classes += (self._channel.get_nowait() for _ in range(self._channel.qsize()))
            if self._overflow_index:
                self._changes.record(None, self._overflow_index)
                self._overflow_index = 0
            for computed_class in classes:
                index = self._in_channel.pop(computed_class)
                if computed_class != _LOOK_AGAIN:
                    self._changes.record(computed_class, index)
            if self.line.by_job and not self._returning:
                with self._faults.contained("blocked", then=self._wake_all_concerned):
                    await self._round()
            elif not (self.line.by_job or self._woken or self._returning):
                self.reservations.keep(None)
            if made := self._next_round:
                self._next_round = None if self._channel.empty() else asyncio.Event()
                made.set()
            await asyncio.sleep(0)  # `get` does not yield while the channel holds something

    async def _round(self) -> None:
        """Serves those whose turn it is. Room is kept only if the next does not fit, and a later one does."""
        set_aside = bool(self._woken)
        if len(self.line.by_team) > 1:
            await self.teams.recall()
        self.head.reorder()
        if not (self._fleet.has_batch_work(self._state) or self.reservations.current):
            await (current := self._new_round()).serve_all(None)
        else:
            await (current := self._new_round()).serve_in_order(self.head.hopeless)
            is_kept = self.reservations.current is not None
            if not (current.grants or set_aside) and await current.has_any_fit(even_unconcerned=is_kept):
                kept = await self.reservation()
                await (current := self._new_round()).serve_in_order(self.head.hopeless)
                free_head = self.line.by_job.get(kept.job) if kept and not kept.ending else None
                if free_head and not current.grants:
                    # The search found its room free and the round did not. The scheduler settles it.
                    count = free_head.demand.allocations if free_head.demand.is_gang else 1
                    current.grants[free_head.key] = Grant(free_head, count)
                elif not current.grants:
                    await current.serve_all(kept)
            elif not current.grants and set_aside:
                await current.serve_all(self.reservations.current)
        for key, grant in current.grants.items():
            if self.line.by_job.get(key) is grant.waiting:
                self._remove(key)
                self._woken[key] = grant
                if not grant.is_whole and self.line.by_job:
                    self._returning.add(key)
                self._wake(grant.waiting.evaluation)
        self._passed_over = (set_aside or bool(current.grants)) and bool(self.line.by_job)
        self._go_on_if_passed_over()

    def _new_round(self) -> Round:
        free = FreeCapacity(self._state, self._fleet, self._random)
        return Round(
            self.line, self.teams, self.headroom, free, self._woken.values(), self._is_concerned, self._clock
        )

    async def reservation(self) -> Reservation | None:
        """Returns the reservation, brought up to date unless the woken have yet to take their room."""
        if self._woken or self._returning:
            return self.reservations.current
        await self.head.choose()
        self._release_if_unwanted()  # its job may have been stopped during the search
        kept, due_ns = self.reservations.current, self.reservations.due_ns
        if self._timer:
            self._timer.cancel()
        if kept and due_ns:
            self._timer = self._clock.call_later(
                max(due_ns - self._clock.time_ns(), 0) / SECOND + 1e-3, self.look_again
            )
        return kept

    def _release_if_unwanted(self) -> None:
        if (kept := self.reservations.current) and not self._state.has_open_eval(kept.job):
            self.reservations.keep(None)
            self._reservation_changed()

    def _reservation_changed(self) -> None:
        self._openings += 1
        self.look_again()

    def _goes_before(self, kept: Reservation, team: str, rank: Rank, demand: Demand) -> bool:
        """Whether work of that rank is to be served no later than the job for which room is kept."""
        self.head.reorder()
        if (head := self.line.by_job.get(kept.job)) is None:
            return False
        if team == kept.job[0]:
            return rank <= head.rank
        own = self.teams.standing(team, asked=demand.unit), rank
        return own <= (self.teams.standing(kept.job[0], asked=head.demand.unit), head.rank)

    def _rank(self, evaluation: Evaluation, demand: Demand) -> Rank:
        return rank_of(evaluation, demand, cluster_size(self._fleet.nodes), self.reservations.wait_ns)

    def _is_concerned(self, waiting: Waiting) -> bool:
        """Whether it may fit where it did not. One that only waits for its turn was never refused."""
        if self._kept_out.get(waiting.key, self._openings) < self._openings:
            return True
        failures = (waiting.evaluation.failed_groups or {}).values()
        return self._changes.concern(waiting.evaluation) or any(
            TURN in each.dimension_exhausted for each in failures
        )

    def _wake_all_concerned(self) -> None:
        """Wakes all that are concerned, in place of a round that failed. The scheduler sees which fit."""
        for waiting in list(self.line.by_job.values()):
            if self._is_concerned(waiting):
                self._remove(waiting.key)
                self._wake(waiting.evaluation)

    def _go_on_if_passed_over(self) -> None:
        """Starts another round once the woken are done: they may have taken less than was set aside."""
        if self._passed_over and not self._woken:
            self._passed_over = False
            self.look_again()

    def _forget_grant(self, evaluation: Evaluation) -> None:
        key = evaluation.job_key
        if key in self._woken and self._woken[key].waiting.evaluation.id == evaluation.id:
            self.scheduled(key)
            self.concluded(0, key)

    def _remove(self, key: JobKey) -> Evaluation | None:
        if waiting := self.line.remove(key):
            self._escaped -= waiting.evaluation.escaped_computed_class
        return waiting.evaluation if waiting else None
