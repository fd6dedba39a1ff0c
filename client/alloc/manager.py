"""Brings what runs on this node in line with the servers' list.

An allocation is started at most once. It is recorded before its first task starts, and forgotten
only when the servers show that they know it has ended.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import msgspec

from corral.client.alloc.runner import AllocRunner
from corral.client.allocdir.collector import AllocDirCollector
from corral.client.errors import AgentError, StartError
from corral.client.state.assignment import AllocStub, AssignedAlloc, ReadAlloc
from corral.client.state.handler import StateHandler
from corral.client.state.reports import StatusReport, after, dead, event, printable
from corral.client.state.store import StoredAlloc
from corral.client.task.host import Host
from corral.fsm.records.allocation import ClientStatus, TaskState
from corral.fsm.records.base import SECOND

log = logging.getLogger(__name__)

_STOP_SLACK_S = 5.0  # beyond the kill timeouts, as when a container engine is away
_STARTS_PER_TURN = 16  # of the event loop


class AllocManager:
    def __init__(
        self,
        host: Host,
        state: StateHandler,
        collector: AllocDirCollector,
        *,
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
    ) -> None:
        self._host = host
        self._state = state
        self.collector = collector
        self._spawn = spawn
        self._runners: dict[str, AllocRunner] = {}  # those that have not ended, in order of arrival
        self._unfinished: set[str] = set()  # by the servers' account
        self._undecided: set[str] = set()  # disconnected, until the servers have their reports
        self._running: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Semaphore(_STARTS_PER_TURN)
        self._closed = False

    def running(self, alloc_id: str) -> AllocRunner | None:
        """Returns the runner of an allocation that has not ended."""
        return self._runners.get(alloc_id)

    def unfinished(self) -> list[AllocRunner]:
        return list(self._runners.values())

    def begun(self) -> dict[str, AllocRunner]:
        return {alloc_id: runner for alloc_id, runner in self._runners.items() if runner.begun}

    def uses(self, driver: str) -> bool:
        return any(driver in runner.alloc.drivers for runner in self._runners.values())

    async def collect(self, alloc_id: str = "") -> None:
        await self.collector.remove(alloc_id)

    async def recover(self) -> None:
        """Takes back what an earlier agent left, and ends any run that is on no record."""
        run_ids: set[str] = set()
        for stored in self._state.load():
            if alloc := stored.alloc:
                runner = self._runners[alloc.id] = AllocRunner(alloc, self._host, self._state)
                runner.restore(stored)
                run_ids.update(each.run_id for each in stored.local_states.values())
            elif not stored.report.ended:
                self._end(stored.report.id, "failed", "The node agent has no record of how to run it")
        for name, driver in self._host.drivers.items():
            why_disabled = self._host.disabled_drivers.get(name)
            if why_disabled and self.uses(name):
                log.warning(
                    "this node runs the %(driver)s tasks that it has, and takes no more: %(why)s",
                    {"driver": name, "why": why_disabled},
                )
            if why_disabled or self._host.node.drivers[name].healthy:
                await driver.sweep(keep=run_ids)
        await self._host.networks.sweep(keep=self._runners)
        self._host.partitions.reserve(())  # the sets are whole now, so they can be written
        self.collector.find(in_use=self._runners)
        for runner in self._runners.values():
            self._begin(runner)

    def reconcile(self, listed: Sequence[tuple[AllocStub, ReadAlloc]], *, is_partial: bool) -> None:
        if self._closed:
            return
        if not is_partial:
            self._unfinished.clear()
            self._undecided.clear()
        for stub, read in listed:
            self._undecided.discard(stub.id)
            if stub.disconnected:
                self._account_for(stub.id)
            elif stub.ended:
                self._unfinished.discard(stub.id)
            else:
                self._unfinished.add(stub.id)
                self._reconcile_one(stub, read)
        for alloc_id in (self._state.reports.keys() | self._runners.keys()) - self._unfinished:
            if runner := self._runners.get(alloc_id):
                self._stop(runner)
            else:
                self._state.forget(alloc_id)
        self._start_what_fits()
        if not self._undecided:
            self._host.synced.set()

    def cut_off(self, for_s: float) -> None:
        """Stops the allocations that may not run on for so long without the servers."""
        for runner in self._runners.values():
            limit_ns = runner.alloc.group.on_disconnect.stop_on_client_after
            if runner.begun and limit_ns and limit_ns <= for_s * SECOND:
                runner.abandon(is_cut_off=True)

    async def close(self, *, stop_tasks: bool) -> None:
        self._closed = True
        if stop_tasks:
            for runner in self._runners.values():
                runner.abandon()
        if stop_tasks and self._running:
            longest_s = max((runner.longest_stop_s for runner in self._runners.values()), default=0)
            if (await asyncio.wait(self._running, timeout=longest_s + _STOP_SLACK_S))[1]:
                log.warning("some tasks cannot be stopped now, so they wait for the next start")
        for each in self._running:
            each.cancel()
        if self._running:
            await asyncio.wait(self._running)

    def _account_for(self, alloc_id: str) -> None:
        self._unfinished.add(alloc_id)
        self._undecided.add(alloc_id)
        if alloc_id in self._state.reports:
            self._state.send_again(alloc_id)
        else:
            self._runners.pop(alloc_id, None)  # it was waiting for room
            self._end(alloc_id, "lost", "Its node was cut off before it started")

    def _reconcile_one(self, stub: AllocStub, read: ReadAlloc) -> None:
        runner, report = self._runners.get(stub.id), self._state.reports.get(stub.id)
        if report is not None and report.client_status != stub.client_status:
            self._state.send_again(stub.id)  # an old report, held up in a frozen server, can land last

        if runner is not None and not stub.wanted:
            if stub.desired_transition.no_shutdown_delay:
                runner.skip_delays()
            self._stop(runner)
        elif runner is not None:
            if runner.alloc.alloc_modify_index != stub.alloc_modify_index:
                self._accept(stub, read)
        elif report is not None:
            pass  # it has ended here, and the servers are about to hear
        elif not stub.wanted:
            self._end(stub.id, "complete", "Stopped before it started")
        elif stub.client_status == "running":
            self._end(stub.id, "failed", "The node agent has no record of starting it")
        elif not stub.held_back:
            self._accept(stub, read)

    def _accept(self, stub: AllocStub, read: ReadAlloc) -> None:
        runner = self._runners.get(stub.id)
        try:
            alloc = read()
            if runner is not None:
                runner.update(alloc)
            elif disabled := alloc.drivers & self._host.disabled_drivers.keys():
                self._refuse(alloc, self._host.disabled_drivers[min(disabled)])
            else:
                self._runners[alloc.id] = AllocRunner(alloc, self._host, self._state)
        except (msgspec.DecodeError, StartError) as error:
            log.error("cannot read allocation %(alloc)s: %(error)s", {"alloc": stub.id, "error": error})
            if runner is None:
                self._end(stub.id, "failed", f"The node agent cannot read it: {error}")

    def _refuse(self, alloc: AssignedAlloc, why: str) -> None:
        refusal = event("Driver Failure", f"This node refuses the allocation: {why}", fails_task=True)
        tasks = {task.name: dead(after(TaskState(), refusal)) for task in alloc.group.tasks}
        self._state.update(StoredAlloc(StatusReport(alloc.id, "failed", refusal.display_message, tasks)))

    def _stop(self, runner: AllocRunner) -> None:
        runner.stop()
        if not runner.begun:
            del self._runners[runner.alloc.id]

    def _end(self, alloc_id: str, status: ClientStatus, why: str) -> None:
        self._state.update(StoredAlloc(StatusReport(alloc_id, status, printable(why))))

    def _start_what_fits(self) -> None:
        """Starts what has room. Servers give it away at a stop, before the tasks have let it go."""
        if not (waiting := [runner for runner in self._runners.values() if not runner.begun]):
            return
        begun = [runner for runner in self._runners.values() if runner.begun]
        stopping = [runner for runner in begun if runner.stopping]
        still_held = {claim for runner in stopping for claim in runner.alloc.claims()}
        total = self._host.node.node_resources
        free_mhz, free_mb = total.cpu.cpu_shares, total.memory.memory_mb
        if stopping:  # otherwise all that the servers send fits
            free_mhz -= sum(runner.alloc.allocated_resources.cpu_mhz for runner in begun)
            free_mb -= sum(runner.alloc.allocated_resources.memory_mb for runner in begun)

        for runner in waiting:
            needs = runner.alloc.allocated_resources
            short = needs.cpu_mhz > free_mhz or needs.memory_mb > free_mb
            alone = runner.alloc.is_sole_tenant or any(each.alloc.is_sole_tenant for each in stopping)
            if stopping and (short or alone or still_held & runner.alloc.claims()):
                continue
            free_mhz, free_mb = free_mhz - needs.cpu_mhz, free_mb - needs.memory_mb
            self._begin(runner)

    def _begin(self, runner: AllocRunner) -> None:
        runner.begun = True
        self._running.add(running := self._spawn(self._run(runner)))
        running.add_done_callback(self._running.discard)

    async def _run(self, runner: AllocRunner) -> None:
        # The starts of one turn share a sync, but hundreds would hold up a heartbeat.
        async with self._turn:
            await asyncio.sleep(0)
        try:
            await runner.run()
        except Exception as error:
            if ExceptionGroup("", [error]).subgroup((AgentError, sqlite3.Error)):
                raise
            # One job that trips a bug must not stop the node, now and again at each restart.
            log.exception("running allocation %(alloc)s failed", {"alloc": runner.alloc.id})
            for driver, run_id in runner.runs:
                await self._host.drivers[driver].discard(run_id)
            await runner.hooks.clean_up()
            self._end(runner.alloc.id, "failed", "The node agent met an internal error, which is in its log")
        del self._runners[runner.alloc.id]
        report = self._state.reports.get(runner.alloc.id)
        self.collector.add(runner.alloc.id, has_failed=report is None or report.client_status != "complete")
        if not self._closed:
            self._start_what_fits()
