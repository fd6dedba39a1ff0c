"""Brings what runs on this node in line with the servers' list.

An allocation is started at most once. It is recorded before its first task starts, and forgotten
only when the servers show that they know it has ended.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import msgspec

from corral.client.alloc_runner import AllocRunner
from corral.client.assignment import Listing, read_assignment
from corral.client.reports import Report, after, dead, event
from corral.client.store import Progress, Store
from corral.client.task_runner import Host

log = logging.getLogger(__name__)


class Allocations:
    def __init__(
        self,
        host: Host,
        store: Store,
        *,
        send: Callable[[Report], None],
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self._host = host
        self._store = store
        self._send = send
        self._spawn = spawn
        self._reports: dict[str, Report] = {}  # the latest of each allocation in the store
        self._runners: dict[str, AllocRunner] = {}  # those that have not ended, in order of arrival
        self._one_ended = asyncio.Event()
        self._turn = asyncio.Lock()
        self._closed = False

    async def recover(self) -> None:
        """Ends whatever an earlier agent left running, and reports all that it may not have."""
        stored = self._store.load()
        await self._clear_drivers([handle for each in stored for handle in each.handles.values()])
        lost = event("Killed", "The node agent died before the task had finished", fails_task=True)
        for progress in stored:
            tasks = {
                name: state if state.state == "dead" else dead(after(state, lost))
                for name, state in progress.report.task_states.items()
            }
            self._record(
                progress if progress.report.ended else Progress(Report.of(progress.report.id, tasks))
            )

    def reconcile(self, listed: Sequence[tuple[Listing, msgspec.Raw]]) -> None:
        if self._closed:
            return
        for listing, raw in listed:
            self._reconcile_one(listing, raw)
        unfinished = {listing.id for listing, _ in listed if not listing.ended}
        for alloc_id in (self._reports.keys() | self._runners.keys()) - unfinished:
            if runner := self._runners.get(alloc_id):
                runner.stop()
            else:
                self._store.forget(alloc_id)
                del self._reports[alloc_id]
        self._start_what_fits()

    async def close(self) -> None:
        """Returns when no task is left."""
        self._closed = True
        for runner in list(self._runners.values()):
            runner.abandon()
        while self._runners:
            self._one_ended.clear()
            await self._one_ended.wait()
        await self._clear_drivers([])

    def _reconcile_one(self, listing: Listing, raw: msgspec.Raw) -> None:
        if listing.ended:
            return
        runner, report = self._runners.get(listing.id), self._reports.get(listing.id)
        if report is not None and report.client_status != listing.client_status:
            self._send(report)  # an old report, held up in a frozen server, can land after a newer one

        if runner is not None and not listing.wanted:
            runner.stop()
        elif runner is not None:
            if runner.alloc.alloc_modify_index != listing.alloc_modify_index:
                self._accept(listing, raw)
        elif report is not None:
            pass  # it has ended here, and the servers are about to hear
        elif not listing.wanted:
            self._record(Progress(Report(listing.id, "complete", "Stopped before it started")))
        elif listing.client_status == "running":
            self._record(
                Progress(Report(listing.id, "failed", "The node agent has no record of starting it"))
            )
        else:
            self._accept(listing, raw)

    def _accept(self, listing: Listing, raw: msgspec.Raw) -> None:
        runner = self._runners.get(listing.id)
        try:
            alloc = read_assignment(raw)
        except msgspec.DecodeError as error:
            log.error("cannot read allocation %s: %s", listing.id, error)
            if runner is None:
                self._record(
                    Progress(Report(listing.id, "failed", f"The node agent cannot read it: {error}"))
                )
            return
        if runner is None:
            self._runners[alloc.id] = AllocRunner(alloc, self._host, self._record)
        else:
            runner.update(alloc)

    def _start_what_fits(self) -> None:
        """The servers give room away as soon as they stop an allocation, before its tasks have let it go."""
        begun = [runner for runner in self._runners.values() if runner.begun]
        stopping = [runner for runner in begun if runner.stopping]
        still_held = {claim for runner in stopping for claim in runner.alloc.claims()}
        total = self._host.node.node_resources
        free_mhz = total.cpu.cpu_shares - sum(each.alloc.allocated_resources.cpu_mhz for each in begun)
        free_mb = total.memory.memory_mb - sum(each.alloc.allocated_resources.memory_mb for each in begun)

        for runner in [runner for runner in self._runners.values() if not runner.begun]:
            needs = runner.alloc.allocated_resources
            short = needs.cpu_mhz > free_mhz or needs.memory_mb > free_mb
            if stopping and (short or still_held & runner.alloc.claims()):
                continue
            free_mhz, free_mb = free_mhz - needs.cpu_mhz, free_mb - needs.memory_mb
            runner.begun = True
            self._spawn(self._run(runner))

    async def _run(self, runner: AllocRunner) -> None:
        # A start holds the loop for a fork and an fsync. Hundreds in one turn would hold up a heartbeat.
        async with self._turn:
            await asyncio.sleep(0)
        await runner.run()
        if not self._closed:
            self._start_what_fits()

    def _record(self, progress: Progress) -> None:
        report = progress.report
        self._store.save(progress)
        before, self._reports[report.id] = self._reports.get(report.id), report
        if before is None or before.client_status != report.client_status:
            log.info("allocation %s is %s", report.id, report.client_status)
        self._send(report)
        if report.ended:
            self._runners.pop(report.id, None)
            self._one_ended.set()

    async def _clear_drivers(self, handles: Sequence[tuple[str, str]]) -> None:
        for name, driver in self._host.drivers.items():
            await driver.clear([token for owner, token in handles if owner == name])
