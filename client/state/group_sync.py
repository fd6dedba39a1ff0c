"""Syncs a file off the event loop. One sync serves all the writes that came before it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from corral.client.errors import AgentError
from corral.client.linux.files import open_descriptor

LONGEST_WAIT_S = 0.01  # of a write that nobody waits for


class GroupSync:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._written = self._synced = 0  # counts of writes
        self._timer: asyncio.TimerHandle | None = None
        self._under_way: asyncio.Event | None = None  # set at its end
        self._failure: BaseException | None = None

    def note_write(self) -> None:
        self._written += 1
        self._sync_soon()

    async def wait(self) -> None:
        """Returns once all writes so far are on the disk. Raises AgentError."""
        wanted = self._written
        await asyncio.sleep(0)  # so that the others of this turn of the loop share the sync
        while self._synced < wanted:
            self.check()
            await (self._under_way or self._begin()).wait()

    def check(self) -> None:
        """Raises AgentError if a sync has failed. A later one would succeed without the lost writes."""
        if self._failure:
            raise AgentError(f"cannot sync {self._path}: {self._failure}")

    def close(self) -> None:
        self._synced = self._written
        self._cancel_timer()

    def _sync_soon(self) -> None:
        if self._synced < self._written and not (self._timer or self._under_way or self._failure):
            with suppress(RuntimeError):  # with no loop, nothing acts on the write before the file is closed
                self._timer = asyncio.get_running_loop().call_later(LONGEST_WAIT_S, self._begin)

    def _begin(self) -> asyncio.Event:
        def end(syncing: asyncio.Future[None]) -> None:
            self._under_way, self._failure = None, syncing.exception()
            if not self._failure:
                self._synced = max(self._synced, covered)
            ended.set()
            self._sync_soon()

        self._cancel_timer()
        covered, ended = self._written, asyncio.Event()
        self._under_way = ended
        asyncio.get_running_loop().run_in_executor(None, self._sync).add_done_callback(end)
        return ended

    def _sync(self) -> None:
        with open_descriptor(self._path, os.O_RDONLY) as file:
            os.fdatasync(file)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
