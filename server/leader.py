"""All that only the leader does. It is built from the state when an epoch begins, and thrown away after."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from random import Random
from typing import NamedTuple

from corral.fsm.commands import CancelEvals, FailEval
from corral.fsm.effects import Effects
from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.state import State
from corral.server.alarms import Alarms
from corral.server.blocked import BlockedEvals, BlockedStatistics
from corral.server.broker import DELIVERY_LIMIT, Broker, BrokerStatistics
from corral.server.clock import Clock
from corral.server.collector import Retention, keep_collecting
from corral.server.drains import Drains
from corral.server.heartbeats import Heartbeats
from corral.server.metrics import Metrics
from corral.server.proposer import Propose, insist
from corral.server.raft import Overloaded
from corral.server.reservations import Reservations
from corral.server.scheduler.demand import Demand, demand_of, floor_of
from corral.server.scheduler.fleet import Fleet
from corral.server.scheduler.room import FreeRoom
from corral.server.scheduler.worker import Worker

CANCELS_PER_WRITE = 1000
# Some seconds of work. More would hold up the replacement of what a lost node ran.
MAX_READY_EVALS = 10_000
FOLLOW_UP_AFTER_NS = 30 * SECOND

# By the path of each figure in `Leader.statistics`.
GAUGES = {
    "broker.ready": "Evaluations that wait for the scheduler",
    "broker.in_flight": "Evaluations whose plan is being committed",
    "broker.waiting": "Evaluations that wait behind another of their job",
    "broker.delayed": "Evaluations that wait for their time",
    "blocked_evals.blocked": "Evaluations that wait for room",
    "blocked_evals.escaped": "Blocked evaluations that a change on any node may wake",
}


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
    ) -> None:
        """Call `run` at once, and pass every later command's effects to `on_effects`."""
        self._state = state
        self._insist = partial(insist, propose, clock)
        self._collect = partial(keep_collecting, state, self._insist, clock, retention)
        self._tasks: list[asyncio.Task[None]] = []
        self.fleet = Fleet(state)
        self.broker = Broker(clock, state.is_eval_open)
        self.blocked: BlockedEvals[Demand] = BlockedEvals(
            demand_of=partial(demand_of, state),
            floor_of=floor_of,
            free_room=partial(FreeRoom, state, self.fleet, random),
            wake=self.broker.enqueue,
            clock=clock,
        )
        self.heartbeats = Heartbeats(state, propose, clock, heartbeat_ttl_s)
        self._alarms = Alarms(state, self._insist, clock)
        self._drains = Drains(state, self._insist, clock)
        self._reservations = Reservations(state, self.fleet, clock, gang_wait_s, self._kept_room_changed)
        self.worker = Worker(state, self.fleet, self.broker, self.blocked, propose, clock, random, metrics)

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                work = (
                    asyncio.wait_for(self.blocked.enable(), None),
                    self._schedule(),
                    self.heartbeats.run(),
                    self._cancel(self.broker.superseded.take, "superseded by a newer evaluation"),
                    self._cancel(self.blocked.duplicates, "a newer evaluation has taken over"),
                    self._fail_exhausted(),
                    self._collect(),
                    self._alarms.run(),
                    self._drains.run(),
                    self._reservations.run(),
                )
                self._tasks = list(map(group.create_task, work))
                self._route(self._state.open_evals())
                # The last leader may have died between a change and the wake-up that it called for.
                self.blocked.capacity_changed(None, self._state.index)
        finally:
            self.worker.close()
            self.blocked.disable()
            self.broker.close()

    def halt(self) -> None:
        """Once effects stop coming, no part may take another step. Cancelling `run` is a turn too late."""
        self.blocked.disable()
        for task in self._tasks:
            task.cancel()

    def on_effects(self, effects: Effects) -> None:
        state = self._state
        for node_id in effects.nodes:
            self._reservations.node_changed(node_id)
            if node := state.nodes.get(node_id):
                self.fleet.put_node(node)
                self.heartbeats.node_changed(node)
            else:
                self.fleet.remove_node(node_id)
        if effects.nodes:
            self.fleet.refresh()  # or the next plan would pay for all the nodes that have joined
        for key in effects.jobs:
            self._alarms.job_changed(key)
        for deployment in effects.deployments:
            self._alarms.job_changed(deployment.job_key)
        self._drains.on_effects(effects)
        if effects.scheduler_config:
            self.worker.config_changed()
            # Some may now preempt.
            self._route(each for each in state.open_evals() if each.status == "blocked")
            self.blocked.capacity_changed(None, state.index)
        if effects.freed_nodes:
            self.fleet.recount(effects.freed_nodes)
        if effects.plan_token is not None:
            self.worker.plan_applied(effects.plan_token, effects.allocs)
        if effects.nodes or effects.freed_nodes:
            changed = filter(None, map(state.nodes.get, (*effects.nodes, *effects.freed_nodes)))
            for computed_class in dict.fromkeys(node.computed_class for node in changed):
                self.blocked.capacity_changed(computed_class, state.index)
        self._route([each for each in effects.evals if state.evals.get(each.id)])  # not the deleted

    def check_room_for_a_job(self) -> None:
        """Raises Overloaded. Whoever pauses the scheduler means evaluations to pile up."""
        if self.broker.ready >= MAX_READY_EVALS and not self._state.scheduler_config.pause_eval_broker:
            raise Overloaded(f"the scheduler is behind by its limit of {MAX_READY_EVALS} evaluations")

    def statistics(self) -> LeaderStatistics:
        return LeaderStatistics(self.broker.statistics(), self.blocked.statistics())

    async def _schedule(self) -> None:
        await self._reservations.has_chosen.wait()  # or each election would give the kept room away
        await self.worker.run()

    def _kept_room_changed(self) -> None:
        # No command marks this change, and an evaluation that saw the current index has not seen it.
        self.blocked.capacity_changed(None, self._state.index + 1)

    def _route(self, evaluations: Iterable[Evaluation]) -> None:
        for evaluation in evaluations:
            self._reservations.evaluation_changed(evaluation)
            if evaluation.status == "pending":
                self.broker.enqueue(evaluation)
            elif evaluation.status == "blocked":
                self.blocked.block(evaluation)
            else:
                self.blocked.ended(evaluation)

    async def _cancel(self, take: Callable[[int], Awaitable[tuple[str, ...]]], reason: str) -> None:
        while eval_ids := await take(CANCELS_PER_WRITE):
            await self._insist(CancelEvals(eval_ids, reason))

    async def _fail_exhausted(self) -> None:
        reason = f"evaluation reached delivery limit ({DELIVERY_LIMIT})"
        while eval_ids := await self.broker.exhausted.take(100):
            await asyncio.gather(
                *(self._insist(FailEval(each, reason, FOLLOW_UP_AFTER_NS)) for each in eval_ids)
            )
