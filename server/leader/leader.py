"""All that only the leader does. It is built from the state when an epoch begins, and thrown away after."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from random import Random
from typing import NamedTuple

from corral.fsm import commands
from corral.fsm.commands import Command, FailEval, Refusal
from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.leader.alarms import Alarms, TimeLimits
from corral.server.leader.broker import DELIVERY_LIMIT, Broker, BrokerStatistics
from corral.server.leader.census import Census
from corral.server.leader.collector import Retention, keep_collecting
from corral.server.leader.controller import Propose, propose_with_retry
from corral.server.leader.drains import Drains
from corral.server.leader.heartbeats import Heartbeats
from corral.server.leader.locks import LockTimers
from corral.server.leader.queue.blocked import BlockedEvals, BlockedStatistics
from corral.server.leader.queue.report import queue_report
from corral.server.leader.worker import Worker
from corral.server.metrics import Metrics
from corral.server.queue_messages import AskQueue, QueueReport
from corral.server.raft.errors import Overloaded
from corral.server.scheduler.fleet.fleet import Fleet

CANCELS_PER_WRITE = 1000
# Some seconds of work. More would hold up the replacement of what a lost node ran.
MAX_READY_EVALS = 10_000
FOLLOW_UP_AFTER_NS = 30 * SECOND
ROUTE_AGAIN_AFTER_S = 5.0

# By the path of each figure in `Leader.statistics`.
GAUGES = {
    "broker.ready": "Evaluations that wait for the scheduler",
    "broker.in_flight": "Evaluations whose plan is being committed",
    "broker.waiting": "Evaluations that wait behind another of their job",
    "broker.delayed": "Evaluations that wait for their time",
    "blocked_evals.blocked": "Evaluations that wait for room",
    "blocked_evals.escaped": "Blocked evaluations that a change on any node may wake",
}

Loop = Callable[[], Awaitable[object]]


class LeaderStatistics(NamedTuple):
    broker: BrokerStatistics
    blocked_evals: BlockedStatistics


class Leader:
    def __init__(
        self,
        state: State,
        propose: Propose,
        *,
        heartbeat_ttl_s: float,
        gang_wait_s: float,
        retention: Retention,
        clock: Clock,
        random: Random,
        metrics: Metrics,
        on_doubt: Callable[[], None],
    ) -> None:
        """Call `run` at once, and pass every later command's effects to `on_effects`.

        `on_doubt` is called if a bug has kept it from following the state. It should then be built anew.
        """
        self._clock = clock
        self._faults = faults = Faults(metrics, clock)
        self._on_doubt = on_doubt
        self._state = state
        self._write = partial(propose_with_retry, propose, clock)
        self._collect = partial(keep_collecting, state, self._write, clock, retention, faults)
        self._tasks: list[asyncio.Task[None]] = []
        self.fleet = Fleet(state)
        self.broker = Broker(clock, state.is_eval_open)
        self.blocked = BlockedEvals(
            state,
            self.fleet,
            wake=self.broker.enqueue,
            gang_wait_s=gang_wait_s,
            clock=clock,
            random=random,
            faults=faults,
        )
        self.census = Census(state, clock)
        self.heartbeats = Heartbeats(state, propose, clock, heartbeat_ttl_s)
        self._alarms = Alarms(state, self._write, clock, faults)
        self._time_limits = TimeLimits(state, self._write, clock)
        self._locks = LockTimers(state, self._write, clock)
        self._drains = Drains(state, self._write, clock, faults)
        self.worker = Worker(state, self.fleet, self.broker, self.blocked, propose, clock, random, metrics)

    async def run(self, more: Mapping[str, Loop] = {}, *, only_scheduling: bool = False) -> None:
        """Runs its own loops and these, each by the name of its part, until it is cancelled."""
        loops: dict[str, Loop] = {
            "scheduler": self.worker.run,
            "superseded": partial(
                self._cancel, self.broker.superseded.take, "superseded by a newer evaluation"
            ),
            "duplicates": partial(self._cancel, self.blocked.duplicates, "a newer evaluation has taken over"),
            "exhausted": self._fail_exhausted,
        }
        if not only_scheduling:
            loops |= {"heartbeats": self.heartbeats.run, "collector": self._collect}
            loops |= {"alarms": self._alarms.run, "time limits": self._time_limits.run}
            loops |= {"drains": self._drains.run, "locks": self._locks.run, **more}
        try:
            async with asyncio.TaskGroup() as group:
                self._tasks = [group.create_task(asyncio.wait_for(self.blocked.enable(), None))]
                self._tasks += (group.create_task(self._faults.supervise(*each)) for each in loops.items())
                self._route(self._state.open_evals())
                # The last leader may have died between a change and the wake-up that it called for.
                self.blocked.capacity_changed(None, self._state.index)
        finally:
            self._tasks = []
            self.worker.close()
            self.blocked.disable()
            self.broker.close()

    def halt(self) -> None:
        """Stops every part at once, for when effects stop coming. Cancelling `run` is a turn too late."""
        self.blocked.disable()
        for task in self._tasks:
            task.cancel()
        self._tasks = []

    def on_effects(self, effects: Effects) -> None:
        for follow in (
            self._follow_nodes,
            self.fleet.follow,
            self.blocked.follow,
            self._follow_timed_work,
            self._follow_capacity,
            self.census.follow,
        ):
            try:
                follow(effects)
            except Exception:
                self._faults.report("leader")
                self._on_doubt()
        self._route([each for each in effects.evals if self._state.evals.get(each.id)])  # not the deleted

    def _follow_nodes(self, effects: Effects) -> None:
        for node_id in effects.nodes:
            self.heartbeats.node_changed(node_id)

    def _follow_timed_work(self, effects: Effects) -> None:
        for key in effects.jobs:
            self._alarms.job_changed(key)
        for deployment in effects.deployments:
            self._alarms.job_changed(deployment.job_key)
        if effects.allocs:
            self._time_limits.allocs_changed(effects.allocs)
        if effects.rows:
            self._locks.rows_changed(effects.rows)
        self._drains.on_effects(effects)

    def _follow_capacity(self, effects: Effects) -> None:
        state = self._state
        if effects.scheduler_config:
            self.worker.config_changed()
            # Some may now preempt.
            self._route(each for each in state.open_evals() if each.status == "blocked")
            self.blocked.capacity_changed(None, state.index)
        if effects.rows and any(
            row.table == "namespaces" for row in effects.rows
        ):  # whose share may have changed
            self.blocked.capacity_changed(None, state.index)
        if effects.plan_token is not None:
            self.worker.plan_applied(effects.plan_token, effects.allocs)
        if effects.nodes or effects.freed_nodes:
            changed = filter(None, map(state.nodes.get, (*effects.nodes, *effects.freed_nodes)))
            for computed_class in dict.fromkeys(node.computed_class for node in changed):
                self.blocked.capacity_changed(computed_class, state.index)

    def admit(self, command: Command) -> None:
        """Judges a user's or a node's write by what only the leader knows. Raises Overloaded or Refused."""
        if isinstance(command, commands.RegisterNode):
            self.heartbeats.admit(command.node)
        # Whoever pauses the scheduler means evaluations to pile up.
        is_paused = self._state.scheduler_config.pause_eval_broker
        is_behind = self.broker.ready >= MAX_READY_EVALS and not is_paused
        if is_behind and isinstance(command, commands.RegisterJob | commands.DispatchJob):
            raise Overloaded(f"the scheduler is behind by its limit of {MAX_READY_EVALS} evaluations")

    async def queue_report(self, asked: AskQueue) -> QueueReport:
        return await queue_report(self._state, self.fleet, self.blocked, asked, self._clock.time_ns())

    def statistics(self) -> LeaderStatistics:
        return LeaderStatistics(self.broker.statistics(), self.blocked.statistics())

    def _route(self, evaluations: Iterable[Evaluation]) -> None:
        for evaluation in evaluations:
            try:
                if evaluation.status == "pending":
                    self.broker.enqueue(evaluation)
                elif evaluation.status == "blocked":
                    self.blocked.block(evaluation)
                else:
                    self.blocked.ended(evaluation)
            except Exception:
                self._faults.report("evaluations", evaluation.id)
                if evaluation.open and not evaluation.wait_until_ns:
                    self.broker.exhausted.add(evaluation.id)
                elif evaluation.open:  # a follow-up, whose own would fail at once too, and so on
                    self._route_again_later([evaluation.id])

    def _route_again_later(self, eval_ids: Iterable[str]) -> None:
        """Hands them to the scheduler, blocked or not: only a plan can tell whether one is still needed."""

        def route() -> None:
            if self._tasks:
                for each in filter(self._state.is_eval_open, eval_ids):
                    self.broker.enqueue(self._state.evals[each])

        self._clock.call_later(ROUTE_AGAIN_AFTER_S, route)

    async def _end(self, command: Command, eval_ids: Iterable[str]) -> None:
        """Writes a command that ends evaluations. If it fails, they are not forgotten."""
        if isinstance(await self._write(command), Refusal):
            self._route_again_later(eval_ids)

    async def _cancel(self, take: Callable[[int], Awaitable[tuple[str, ...]]], reason: str) -> None:
        while eval_ids := await take(CANCELS_PER_WRITE):
            await self._end(commands.CancelEvals(eval_ids, reason), eval_ids)

    async def _fail_exhausted(self) -> None:
        reason = f"evaluation reached delivery limit ({DELIVERY_LIMIT})"
        while eval_ids := await self.broker.exhausted.take(100):
            writes = (self._end(FailEval(each, reason, FOLLOW_UP_AFTER_NS), [each]) for each in eval_ids)
            await asyncio.gather(*writes)
