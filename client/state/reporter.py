"""Tells the servers what became of allocations, in batches, for as long as that takes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

from corral.client.servers import Servers
from corral.client.state.reports import StatusReport
from corral.client.state.store import NodeIdentity

log = logging.getLogger(__name__)

MAX_BATCH = 128
GATHER_S = 0.02  # a short task starts and ends within this, and costs the servers one write
_RETRY_S = 1.0


class Reporter:
    def __init__(
        self,
        servers: Servers,
        identity: NodeIdentity,
        run_id: Callable[[], str] = str,
        synced: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`synced` returns once all that was given to `send` is on the disk."""
        self._synced = synced
        self._run_id = run_id
        self._servers = servers
        self._identity = identity
        self._unsent: dict[str, StatusReport] = {}  # by allocation: a newer report replaces an older
        self._last_ends_s = 0.0
        self._news = asyncio.Event()
        self._ended = asyncio.Event()
        self._took_some = asyncio.Event()

    def send(self, report: StatusReport) -> None:
        self._unsent[report.id] = report
        self._news.set()

    def hurry(self, alloc_id: str) -> None:
        """Cuts the gathering short, for an allocation whose room is free again."""
        if alloc_id in self._unsent:
            self._ended.set()

    async def delivered(self, alloc_id: str = "") -> None:
        """Returns once a server has taken the allocation's latest report, or with "" every report."""
        while alloc_id in self._unsent or (self._unsent and not alloc_id):
            self._took_some.clear()
            await self._took_some.wait()

    async def run(self) -> None:
        while True:
            await self._news.wait()
            while self._unsent:
                await self._gather()
                batch = list(islice(self._unsent.values(), MAX_BATCH))
                if self._synced:
                    await self._synced()
                await self._deliver(batch)
            self._news.clear()

    async def _gather(self) -> None:
        """Waits for more to report. An end frees room, so it waits only if others have just gone."""
        with suppress(TimeoutError):
            async with asyncio.timeout(GATHER_S):
                await asyncio.sleep(self._last_ends_s + GATHER_S - time.monotonic())
                await self._ended.wait()
        if self._ended.is_set():
            self._ended.clear()
            self._last_ends_s = time.monotonic()

    async def _deliver(self, batch: list[StatusReport]) -> None:
        body = {"SecretID": self._identity.secret_id, "RunID": self._run_id(), "Allocs": batch}
        answer = await self._servers.call("PUT", f"/v1/node/{self._identity.id}/allocations", body)
        if answer.status in (400, 413):
            # One bad report, as of an allocation that is gone, refuses them all. Halving finds it.
            if half := len(batch) // 2:
                await self._deliver(batch[:half])
                await self._deliver(batch[half:])
                return
            log.warning(
                "dropping the report of allocation %(alloc)s: %(error)s",
                {"alloc": batch[0].id, "error": answer.text},
            )
        elif answer.status != 200:
            if answer.status != 404:  # which only means that the node has yet to register
                log.error("the servers refuse this node's reports: %(error)s", {"error": answer.text})
            await asyncio.sleep(_RETRY_S)
            return
        for report in batch:
            if self._unsent[report.id] is report:
                del self._unsent[report.id]
        self._took_some.set()
