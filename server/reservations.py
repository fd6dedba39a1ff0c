"""Keeps a large gang from being overtaken for ever.

A waiting gang holds nothing. But once it has waited for long enough, it is placed on paper, on the cluster
as it would be with all batch work gone, and that room is kept from other jobs as it frees up. Only one gang
has room kept, so two cannot deadlock; only one that could ever fit, so none is kept in vain. All of this
follows from the blocked evaluations, and a new leader works it out again.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from random import Random
from typing import NoReturn

import numpy as np

from corral.fsm.batch import latest_by_group, may_run
from corral.fsm.fit import Usage
from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.state import State
from corral.server.clock import Clock
from corral.server.scheduler.assign import Budget
from corral.server.scheduler.balance import Occupancy, occupancy_of
from corral.server.scheduler.feasibility import Scores
from corral.server.scheduler.fleet import Fleet, Kept
from corral.server.scheduler.gang import NoRoom, place_gang
from corral.server.scheduler.placer import Placer, finish

log = logging.getLogger(__name__)

LOAD_PENALTY = 2.0  # for a node that is full of batch work, so that those nearest to free are kept
WORK_PER_TURN = 5000  # allocations looked at; a node counts as 20


class Reservations:
    def __init__(
        self, state: State, fleet: Fleet, clock: Clock, wait_s: float, on_change: Callable[[], None]
    ) -> None:
        self._state = state
        self._fleet = fleet
        self._clock = clock
        self._wait_ns = round(wait_s * SECOND)
        self._on_change = on_change
        self._waiting: dict[str, Evaluation] = {}  # the blocked evaluations of gangs
        self._holder = ""
        self._look_again = asyncio.Event()

    def evaluation_changed(self, evaluation: Evaluation) -> None:
        if evaluation.status == "blocked":
            if (job := self._state.job(evaluation.job_key)) and job.is_gang:
                self._waiting[evaluation.id] = evaluation
        elif self._waiting.pop(evaluation.id, None) and evaluation.id == self._holder:
            self._keep("", None)
            self._look_again.set()

    def node_changed(self, node_id: str) -> None:
        if self._fleet.kept and node_id in self._fleet.kept.by_node:
            self._look_again.set()

    async def run(self) -> NoReturn:
        """It chooses afresh after each wait, since services come and go."""
        while True:
            self._look_again.clear()
            now_ns = self._clock.time_ns()
            waits_ns = {each.id: each.create_time + self._wait_ns - now_ns for each in self._waiting.values()}
            overdue = [self._waiting[each] for each, wait_ns in waits_ns.items() if wait_ns <= 0]
            overdue.sort(key=lambda each: (-each.priority, each.create_index, each.id))
            self._keep(*await self._choose(overdue))
            pause_ns = min((each for each in waits_ns.values() if each > 0), default=self._wait_ns)
            with contextlib.suppress(TimeoutError):
                async with self._clock.timeout(max(min(pause_ns, self._wait_ns) / SECOND, 0.001)):
                    await self._look_again.wait()

    def _keep(self, eval_id: str, kept: Kept | None) -> None:
        before, self._holder = self._fleet.kept, eval_id
        if kept != before:
            self._fleet.keep(kept)
            self._on_change()

    async def _choose(self, overdue: list[Evaluation]) -> tuple[str, Kept | None]:
        if overdue:
            lasting, loads = await self._without_batch_work()
            for evaluation in overdue:
                job = self._state.job(evaluation.job_key)
                try:
                    kept = await self._place(job, lasting, loads) if job and job.is_gang else None
                except Exception:
                    # One job that trips a bug must not stop this leader, and then each next one.
                    log.exception("keeping room for job %s failed", evaluation.job_id)
                    lasting.settle(0, applied=False)
                    continue
                if kept and evaluation.id in self._waiting:
                    return evaluation.id, kept
        return "", None

    async def _without_batch_work(self) -> tuple[Fleet, Scores]:
        """And by row, the share of the node that batch work holds."""
        state, imagined = self._state, State()
        fleet, loads, work = Fleet(imagined), [], 0
        for node in list(state.nodes.values()):
            if node.id not in state.nodes:
                continue
            has, used, lasting = state.capacity[node.id], state.usage[node.id], Usage()
            allocs = state.allocs_on_node(node.id)
            for alloc in allocs:
                if alloc.job.type != "batch" and alloc.live:
                    lasting.add(alloc.resources)
            imagined.capacity[node.id], imagined.usage[node.id] = has, lasting
            fleet.put_node(node)
            cpu = (used.cpu_mhz - lasting.cpu_mhz) / (has.cpu_mhz or 1)
            loads.append(max(cpu, (used.memory_mb - lasting.memory_mb) / (has.memory_mb or 1)))
            if (work := work + 20 + len(allocs)) >= WORK_PER_TURN:
                work = 0
                fleet.refresh()
                await asyncio.sleep(0)
        return fleet, np.array(loads)

    async def _place(self, job: Job, fleet: Fleet, loads: Scores) -> Kept | None:
        def placer_for(group: TaskGroup, occupancy: Occupancy) -> Placer:
            return Placer(fleet, 0, job, group, occupancy, random, budget, bias=-LOAD_PENALTY * loads)

        random, budget = Random(job.job_modify_index), Budget(fleet.failures)  # the same ports each time
        latest = latest_by_group(job, self._state.allocs_of_job(job.key))
        wanted = {}
        for group in job.task_groups:
            live = self._state.live_indexes(job.key, group.name)
            wanted[group.name] = [
                None for index in may_run(job, group, latest[group.name]) if index not in live
            ]
        seated = await finish(place_gang(fleet, 0, job, wanted, occupancy_of(fleet, []), placer_for))
        await asyncio.sleep(0)
        if isinstance(seated, NoRoom):
            return None
        fleet.settle(0, applied=False)
        kept = Kept(job.key, job.priority, {})
        for row, assignment in (pick for group in seated.values() for pick in group.picks):
            kept.by_node.setdefault(fleet.nodes[row].id, []).append(assignment.resources)
        return kept if kept.by_node else None
