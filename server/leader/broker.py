"""The leader's queue of evaluations: by priority, then in order of submission.

    enqueue -> (delayed) -> ready -> in flight -> ack
                              ^          | nack, or no answer in time
                              +- back-off +-> exhausted, at the delivery limit

Each job has one evaluation on this path at a time, and at most one waiting behind it. The scheduler
always reads the job as it is now, so one run serves all that waited: the others are superseded. That
bounds the broker by the number of jobs. It stores nothing; a new leader refills it from the state.
"""

import asyncio
import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from msgspec import Struct

from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import JobKey
from corral.server.io.clock import Clock, Timer
from corral.server.io.timeouts import Timeouts
from corral.server.leader.backlog import Backlog

ACK_TIMEOUT_S = 60.0
# The wait before each further delivery. A plan mostly fails because it lost a race, so the first is nil.
BACK_OFF_S = (0.0, 0.1, 1.0, 5.0)
DELIVERY_LIMIT = len(BACK_OFF_S) + 1


class Delivery(Struct, frozen=True):
    evaluation: Evaluation
    token: int
    failures: int  # of the deliveries before it


@dataclass(frozen=True, slots=True)
class BrokerStatistics:
    ready: int
    in_flight: int
    waiting: int  # behind another evaluation of the same job
    delayed: int  # for their time, or backing off
    superseded: int


class _JobEvals(Struct):
    """One job's evaluations."""

    current: Evaluation
    waiting: Evaluation | None = None
    in_flight: bool = False
    failures: int = 0


class Broker:
    def __init__(self, clock: Clock, is_open: Callable[[str], bool]) -> None:
        """`is_open` says whether an evaluation still is, since apply may end one that waits here."""
        self.superseded = Backlog()  # to be cancelled
        self.exhausted = Backlog()  # to be failed, with a follow-up
        self._clock = clock
        self._is_open = is_open
        self._by_job: dict[JobKey, _JobEvals] = {}
        self._ready: list[tuple[int, int, int, _JobEvals]] = []
        self._became_ready = asyncio.Event()
        self._in_flight: dict[int, _JobEvals] = {}
        self._timeouts = Timeouts(clock, ACK_TIMEOUT_S, self.nack)
        self._delayed: dict[str, Timer] = {}
        self._numbers = count(1)

    def enqueue(self, evaluation: Evaluation) -> None:
        delay_ns = evaluation.wait_until_ns - self._clock.time_ns() if evaluation.wait_until_ns else 0
        if delay_ns > 0:
            self._delay(evaluation, delay_ns / SECOND)
            return
        evals = self._by_job.get(evaluation.job_key)
        if evals is None:
            self._by_job[evaluation.job_key] = evals = _JobEvals(evaluation)
            self._make_ready(evals)
        elif evals.in_flight or evals.current.id != evaluation.id:
            # Even the evaluation that is in flight queues again: its run began before this news.
            evals.waiting = self._keep_one(evals.waiting or evaluation, evaluation)

    async def dequeue(self) -> Delivery:
        """Waits for the next evaluation. Answer with `ack`, `nack` or `requeue`: silence is a nack."""
        while not self._ready:
            self._became_ready.clear()
            await self._became_ready.wait()
        evals = heapq.heappop(self._ready)[-1]
        evals.in_flight = True
        token = next(self._numbers)
        self._in_flight[token] = evals
        self._timeouts.start(token)
        return Delivery(evals.current, token, evals.failures)

    def ack(self, token: int) -> bool:
        """Ends a delivery. Like `nack` and `requeue`, it returns False if the token is no longer good."""
        evals = self._end_flight(token)
        if evals is not None:
            self._advance(evals)
        return evals is not None

    def requeue(self, token: int) -> bool:
        """Queues an evaluation again that made progress, and has more to do."""
        evals = self._end_flight(token)
        if evals is not None:
            evals.failures = 0
            self._make_ready(evals)
        return evals is not None

    def nack(self, token: int) -> bool:
        evals = self._end_flight(token)
        if evals is None:
            return False
        evals.failures += 1
        if evals.failures >= DELIVERY_LIMIT:
            self.exhausted.add(evals.current.id)
            self._advance(evals)
        elif wait_s := BACK_OFF_S[evals.failures - 1]:
            self._delayed[evals.current.id] = self._clock.call_later(wait_s, lambda: self._retry(evals))
        else:
            self._make_ready(evals)
        return True

    def close(self) -> None:
        """Forgets everything, and stops the timers."""
        self._timeouts.close()
        for timer in self._delayed.values():
            timer.cancel()
        for collection in (self._by_job, self._ready, self._in_flight, self._delayed):
            collection.clear()
        self.superseded.close()
        self.exhausted.close()

    @property
    def ready(self) -> int:
        return len(self._ready)

    def statistics(self) -> BrokerStatistics:
        return BrokerStatistics(
            ready=len(self._ready),
            in_flight=len(self._in_flight),
            waiting=sum(evals.waiting is not None for evals in self._by_job.values()),
            delayed=len(self._delayed),
            superseded=len(self.superseded),
        )

    def _keep_one(self, first: Evaluation, second: Evaluation) -> Evaluation:
        if first.id == second.id or not self._is_open(first.id):
            return second
        if not self._is_open(second.id):
            return first
        # The tracker cancels blocked evaluations too, and the two must not cancel each other's winner.
        # So a pending one beats them, and of two that are blocked the newer wins, as it does there.
        loser, winner = sorted(
            (first, second), key=lambda e: (e.priority if e.status == "pending" else -1, e.create_index)
        )
        self.superseded.add(loser.id)
        return winner

    def _delay(self, evaluation: Evaluation, delay_s: float) -> None:
        def due() -> None:
            del self._delayed[evaluation.id]
            self.enqueue(evaluation)  # which looks at the wall clock again, in case that was set back

        if evaluation.id not in self._delayed:
            self._delayed[evaluation.id] = self._clock.call_later(max(delay_s, 0.001), due)

    def _retry(self, evals: _JobEvals) -> None:
        del self._delayed[evals.current.id]
        self._make_ready(evals)

    def _make_ready(self, evals: _JobEvals) -> None:
        evaluation = evals.current
        heapq.heappush(
            self._ready, (-evaluation.priority, evaluation.create_index, next(self._numbers), evals)
        )
        self._became_ready.set()

    def _end_flight(self, token: int) -> _JobEvals | None:
        if token not in self._in_flight:
            return None
        evals = self._in_flight.pop(token)
        self._timeouts.cancel(token)
        evals.in_flight = False
        return evals

    def _advance(self, evals: _JobEvals) -> None:
        del self._by_job[evals.current.job_key]
        if evals.waiting is not None:
            self.enqueue(evals.waiting)
