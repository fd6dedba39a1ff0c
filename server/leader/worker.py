"""The one scheduler: it takes evaluations from the broker, and sees their plans through Raft.

It does not wait for a plan to commit before it makes the next. An evaluation is acknowledged when its
plan is applied. A plan that is refused or late is taken back, and its evaluation tried again.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from random import Random
from typing import NoReturn

from msgspec import Struct

from corral.fsm.commands import ApplyPlan, Outcome, Refusal
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import JobKey
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.io.timeouts import Timeouts
from corral.server.leader.broker import Broker, Delivery
from corral.server.leader.controller import Propose
from corral.server.leader.queue.blocked import BlockedEvals
from corral.server.leader.queue.evictors import Evictors
from corral.server.metrics import Metrics
from corral.server.raft.errors import RaftError
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.placer import finish
from corral.server.scheduler.plan.allowance import Allowance
from corral.server.scheduler.plan.planner import make_plan

log = logging.getLogger(__name__)

# Each further try gets this much longer. Otherwise, while every commit is slower, plans that are applied
# would count as failed, and be made again without end.
PLAN_TIMEOUT_S = 10.0

# Work is counted in changes to allocations, which take some microseconds each.
WORK_PER_SECOND = 100_000  # for a plan that took longer than its changes explain, as among many nodes
WORK_PER_PLAN = 30
WORK_PER_CHOICE = 3  # more, for a placement with particular cores, devices or ports
WORK_PER_TURN = 1000  # then the event loop gets its turn
WORK_IN_FLIGHT = 6000  # then the worker waits for commits, so that no one apply step is long


class _InFlight(Struct, gc=False):
    job: JobKey
    work: int
    partial: bool
    fell_short: bool
    extensions: int  # of its timeout


class Worker:
    def __init__(
        self,
        state: State,
        fleet: Fleet,
        broker: Broker,
        blocked: BlockedEvals,
        propose: Propose,
        clock: Clock,
        random: Random,
        metrics: Metrics,
    ) -> None:
        self._state = state
        self._fleet = fleet
        self._broker = broker
        self._blocked = blocked
        self._propose = propose
        self._clock = clock
        self._random = random
        self._metrics = metrics
        self._faults = Faults(metrics, clock)
        self._in_flight: dict[int, _InFlight] = {}  # by token
        self._work_in_flight = 0
        self._timeouts = Timeouts(clock, PLAN_TIMEOUT_S, self._on_timeout)
        self._evictors = Evictors(state)
        self._flight_ended = asyncio.Event()
        self._unpaused = asyncio.Event()
        self.config_changed()

    async def run(self) -> NoReturn:
        work = 0
        while True:
            while self._work_in_flight >= WORK_IN_FLIGHT:
                self._flight_ended.clear()
                await self._flight_ended.wait()
            await self._unpaused.wait()
            delivery = await self._broker.dequeue()
            if not self._unpaused.is_set():
                self._broker.requeue(delivery.token)
                continue
            work += await self._schedule(delivery)
            key, flight = delivery.evaluation.job_key, self._in_flight.get(delivery.token)
            self._blocked.scheduled(key, fell_short=bool(flight and flight.fell_short))
            if flight is None:
                self._blocked.concluded(delivery.token, key)
            if work >= WORK_PER_TURN:
                work = 0
                await asyncio.sleep(0)

    def config_changed(self) -> None:
        (self._unpaused.clear if self._state.scheduler_config.pause_eval_broker else self._unpaused.set)()

    def plan_applied(self, token: int, written: Sequence[Allocation]) -> None:
        if self._evictors.gain_from(written):
            self._blocked.capacity_changed(None, self._state.index)
        if flight := self._end_flight(token):  # unless it was given up as late
            (self._broker.requeue if flight.partial else self._broker.ack)(token)

    def close(self) -> None:
        self._timeouts.close()
        self._in_flight.clear()

    async def _schedule(self, delivery: Delivery) -> int:
        """Makes and proposes a plan, and returns the work that it took."""
        token = delivery.token
        job, allowance = self._state.job(delivery.evaluation.job_key), Allowance()
        if job and not job.stop and self._state.is_eval_open(delivery.evaluation.id):
            allowance = await self._blocked.allowance(job, delivery.evaluation)
        evaluation = self._state.evals.get(delivery.evaluation.id)
        if evaluation is None or not evaluation.open:
            self._broker.ack(token)
            return 1
        started, key = self._clock.monotonic(), evaluation.job_key
        if job := self._state.job(key):
            self._evictors.add(job)
        try:
            now_ns = self._clock.time_ns()
            steps = make_plan(self._state, self._fleet, evaluation, token, now_ns, self._random, allowance)
            plan = await finish(steps)
            outcome = self._propose(plan)
        except RaftError as error:
            self._take_back(token, str(error))
            return WORK_PER_TURN
        except Exception as error:
            self._faults.report("scheduler", evaluation.id)
            self._fleet.recount(self._fleet.nodes.row_of)
            self._take_back(token, repr(error))
            return WORK_PER_TURN
        seconds = self._clock.monotonic() - started
        self._metrics.schedule_seconds.observe(seconds)
        if job:
            self._metrics.scheduling[job.type].observe(seconds, started + seconds)

        if not plan.shortage:
            self._evictors.discard(key)
        elif job and job.is_gang:
            self._blocked.look_again()  # a round may have seen the resources that it held while it tried

        if job and plan.placements:
            self._blocked.teams.planned(token, job.namespace, self._fleet.claimed(token), now_ns)
            if job.type == "batch":
                self._fleet.note_batch_plan(token, job.run_ns)
        self._timeouts.start(token)
        work = _work(plan)
        self._in_flight[token] = _InFlight(
            key, work, plan.partial, plan.shortage is not None, delivery.failures
        )
        self._work_in_flight += work
        outcome.add_done_callback(partial(self._on_outcome, token))
        return max(work, round(seconds * WORK_PER_SECOND))

    def _on_outcome(self, token: int, outcome: asyncio.Future[Outcome]) -> None:
        if outcome.cancelled() or outcome.exception():
            self._give_up(token, "the lead was lost")
        elif isinstance(refusal := outcome.result(), Refusal):
            self._give_up(token, refusal.message)

    def _on_timeout(self, token: int) -> None:
        if (flight := self._in_flight.get(token)) and flight.extensions:
            flight.extensions -= 1
            self._timeouts.start(token)
        else:
            self._give_up(token, "its commit timed out")

    def _give_up(self, token: int, cause: str) -> None:
        if self._end_flight(token):
            self._take_back(token, cause)

    def _take_back(self, token: int, cause: str) -> None:
        log.debug("plan %(plan)d is taken back: %(reason)s", {"plan": token, "reason": cause})
        self._metrics.plans_failed.inc()
        rows = self._fleet.release(token)
        # No command marks this change, and an evaluation that saw the current index has not seen it.
        for computed_class in dict.fromkeys(self._fleet.nodes.records[row].computed_class for row in rows):
            self._blocked.capacity_changed(computed_class, self._state.index + 1)
        self._broker.nack(token)

    def _end_flight(self, token: int) -> _InFlight | None:
        flight = self._in_flight.pop(token, None)
        if flight is not None:
            self._timeouts.cancel(token)
            self._work_in_flight -= flight.work
            self._blocked.concluded(token, flight.job)
            self._flight_ended.set()
        return flight


def _work(plan: ApplyPlan) -> int:
    work = WORK_PER_PLAN + len(plan.stops) + len(plan.updates)
    for each in plan.placements:
        work += len(each.indexes) + WORK_PER_CHOICE * len(each.pins)
    return work
