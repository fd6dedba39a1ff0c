"""Saves an archive every so often, and keeps the last few.

Each server that is told to saves its own, whoever leads, so an election changes nothing. The directory is
the only memory. A file's name holds the cluster, the server and the time, and only files with this
cluster's and this server's name are ever removed: a cluster that starts afresh leaves the lost one's alone.
"""

import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from prometheus_client import Counter

from corral.config.directories import PRIVATE, make_directory
from corral.fsm.records.base import SECOND
from corral.fsm.store.snapshot import capture
from corral.server.archives.archive import write_archive
from corral.server.archives.container import BadArchive, unpack
from corral.server.errors import Busy, Unavailable
from corral.server.faults import Faults
from corral.server.io.disk import LocalDisk
from corral.server.io.threads import giving_way
from corral.server.server import Server

log = logging.getLogger(__name__)

FIRST_LOOK_AFTER_S = 5.0  # by when a new cluster has its id
LOOK_EVERY_S = 60.0  # and so also the pause after a failure
_LEAST_PAUSE_S = 0.1
_STAMP = "%Y%m%dT%H%M%SZ"


@dataclass(frozen=True)
class Schedule:
    directory: Path
    interval_s: float
    keep: int


class ScheduledSnapshots:
    def __init__(self, server: Server, schedule: Schedule) -> None:
        self._server, self._schedule = server, schedule
        self._disk = LocalDisk(schedule.directory)
        self._verified: Path | None = None
        self._last_s = 0
        metrics = server.metrics
        metrics.gauge("snapshot_interval_seconds", "How often a snapshot is due", lambda: schedule.interval_s)
        metrics.gauge(
            "snapshot_last_success_timestamp_seconds",
            "The Unix time of the newest good snapshot, or 0",
            lambda: self._last_s,
        )
        self._failures = Counter(
            "corral_snapshot_failures", "Scheduled snapshots that failed", registry=metrics.registry
        )

    async def run(self) -> NoReturn:
        clock, interval_s = self._server.clock, self._schedule.interval_s
        faults = Faults(self._server.metrics, clock)
        await clock.sleep(min(interval_s, FIRST_LOOK_AFTER_S))
        while True:
            pause_s = interval_s
            with faults.contained("snapshots"):
                if await self.save_if_due():  # a timer may run a little early, and leave a little to wait
                    pause_s = max(self._last_s + interval_s - clock.time_ns() / SECOND, _LEAST_PAUSE_S)
            await clock.sleep(min(pause_s, LOOK_EVERY_S))

    async def save_if_due(self) -> bool:
        """Saves one unless a recent one is there. Returns false after a failure, which removes nothing."""
        server = self._server
        try:
            prefix, now_s = self._prefix(), server.clock.time_ns() // SECOND
            self._last_s = await self._disk.run(partial(self._newest_good, prefix, now_s))
            if now_s - self._last_s < self._schedule.interval_s:
                return True
            await server.read_barrier()  # or a server that is cut off would replace good copies with old ones
            if self._prefix() != prefix:  # it has only now learnt which cluster this is
                return True
            now_s, state = server.clock.time_ns() // SECOND, server.state
            file = self._schedule.directory / f"{prefix}{datetime.fromtimestamp(now_s, UTC):{_STAMP}}.snap"
            frames, index = giving_way(capture(state, for_archive=True)), state.index
            await self._disk.run(
                partial(self._write, prefix, file, frames, index, server.raft.term, bool(state.data_keys))
            )
            self._verified, self._last_s = file, now_s
            log.info("saved the state at index %(index)d to %(file)s", {"index": index, "file": file})
            await self._disk.run(partial(self._prune, prefix, now_s))
        except (OSError, BadArchive, Unavailable, Busy) as error:
            self._failures.inc()
            log.error("a scheduled snapshot failed: %(error)s", {"error": error})
            return False
        return True

    def _prefix(self) -> str:
        return f"corral-{self._server.state.cluster_id[:8] or 'unnamed'}-{quote(self._server.name, safe='')}-"

    def _own_files(self, prefix: str, now_s: int) -> list[tuple[int, Path]]:
        """Lists them, newest first, with their times. One from the future was saved by a wrong clock."""
        found = []
        with suppress(FileNotFoundError):
            for file in self._schedule.directory.iterdir():
                stamp = re.fullmatch(rf"{re.escape(prefix)}([0-9]{{8}}T[0-9]{{6}}Z)\.snap", file.name)
                if stamp and file.is_file() and not file.is_symlink():
                    with suppress(ValueError):
                        found.append((int(datetime.fromisoformat(stamp[1]).timestamp()), file))
        return sorted((each for each in found if each[0] <= now_s), reverse=True)

    def _newest_good(self, prefix: str, now_s: int) -> int:
        for saved_s, file in self._own_files(prefix, now_s):
            if file == self._verified:
                return saved_s
            try:
                with file.open("rb") as archive, unpack(archive):
                    self._verified = file
                    return saved_s
            except (OSError, BadArchive) as error:
                log.warning("%(file)s is no backup: %(error)s", {"file": file, "error": error})
        return 0

    def _write(
        self, prefix: str, file: Path, frames: Iterable[bytes], index: int, term: int, is_sealed: bool
    ) -> None:
        if not file.parent.exists():  # one that does is the operator's to set up
            make_directory(file.parent, PRIVATE)
        draft = file.with_name(f".{prefix}partial")
        draft.unlink(missing_ok=True)  # which a crash left
        try:
            with open(draft, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as out:
                write_archive(out, frames, index=index, term=term, is_sealed=is_sealed)
                out.seek(0)
                with unpack(out):
                    os.fsync(out.fileno())
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        self._disk.sync_directory()

    def _prune(self, prefix: str, now_s: int) -> None:
        for _, file in self._own_files(prefix, now_s)[self._schedule.keep :]:
            file.unlink(missing_ok=True)
