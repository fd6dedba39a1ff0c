"""This server's snapshot: loading it, taking a new one, and trimming the log behind it.

A snapshot gets its name only once it is complete and synced, and the log is cut only after that.
A crash at any point leaves a snapshot and a log that `recover` can join.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from corral.server.io.disk import Disk
from corral.server.io.threads import giving_way
from corral.server.raft import guards, tasks
from corral.server.raft.applier import Applier, StateMachine
from corral.server.raft.errors import Damaged, PeerUnreachable, RaftError
from corral.server.raft.storage import snapshot_file
from corral.server.raft.storage.entries import ORIGIN
from corral.server.raft.storage.journal import Journal
from corral.server.raft.storage.snapshot_file import SnapshotHeader
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)

_NAME = re.compile(r"snapshot-\d{20}")
_WRITING = "snapshot.tmp"
RECEIVING = "snapshot.part"
# What an entry costs in memory and replay besides its bytes, so that tiny ones add up too.
_ENTRY_OVERHEAD_BYTES = 256


class StoredSnapshot(NamedTuple):
    header: SnapshotHeader
    size_bytes: int

    @property
    def name(self) -> str:
        return f"snapshot-{self.header.last_index:020d}"


_NO_SNAPSHOT = StoredSnapshot(SnapshotHeader(ORIGIN.position, ORIGIN.term, ()), 0)


def newest_snapshot(disk: Disk) -> StoredSnapshot:
    """Reads the whole file to verify it, so it blocks."""
    name = max(filter(_NAME.fullmatch, disk.names()), default=None)
    if name is None:
        return _NO_SNAPSHOT
    with closing(disk.read(name)) as file:
        header, frames = snapshot_file.read(file, disk.path(name))
        stored = StoredSnapshot(header, snapshot_file.size_of(frames))
    if stored.name != name:
        raise Damaged(disk.path(name), f"it holds the contents of {stored.name}")
    return stored


def join_to_journal(snapshot: SnapshotHeader, journal: Journal, disk: Disk) -> None:
    """Make a journal that has just been loaded continue the newest snapshot."""
    index, term, members, hash, openings = snapshot
    if journal.first_index > index:
        raise Damaged(disk.path(""), f"the snapshot up to entry {journal.first_index} is missing")
    if not journal.holds(index, term, hash):
        journal.restart_at(snapshot)  # The crash came in the middle of `install`.
    elif snapshot != _NO_SNAPSHOT.header:
        journal.rebuild(index, members, openings)
    journal.commit_index = max(journal.commit_index, index)


class Snapshots:
    def __init__(
        self,
        machine: StateMachine[Any],
        applier: Applier[Any],
        journal: Journal,
        disk: Disk,
        background: tasks.Tasks,
        tuning: Tuning,
    ) -> None:
        self._machine = machine
        self._applier = applier
        self._journal = journal
        self._disk = disk
        self._background = background
        self._tuning = tuning
        self.latest = _NO_SNAPSHOT
        self._applied_bytes = 0  # Since the last snapshot was begun.
        self._requests: list[asyncio.Future[None]] = []
        self._writing_for: list[asyncio.Future[None]] | None = None
        self._being_sent: list[int] = []  # The last index of each snapshot that is.
        self._removing = asyncio.Lock()
        self._closed = False

    async def recover(self, *, has_journal: bool) -> None:
        """Restore the newest snapshot, and make the loaded journal continue it."""
        names = self._disk.names()
        self.latest = await self._disk.run(lambda: newest_snapshot(self._disk))
        if self.latest != _NO_SNAPSHOT:
            if not has_journal:
                raise Damaged(self._disk.path(""), "it has a snapshot but no journal files")
            (await self.build_state(self.latest.name))()
            self._applier.skip_to(self.latest.header.last_index)
        join_to_journal(self.latest.header, self._journal, self._disk)
        for scratch in (_WRITING, RECEIVING):
            if scratch in names:
                self._disk.remove(scratch)
        await self.trim()

    def request(self) -> asyncio.Future[None]:
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._requests.append(done)
        return done

    def take_if_due(self, applied_bytes: int = 0) -> None:
        self._applied_bytes += applied_bytes
        if self._writing_for is not None or not self._applier.is_between_entries:
            return
        if not self._requests and not self._log_is_long():
            return
        self._writing_for, self._requests = self._requests, []
        self._applied_bytes = 0
        _, index, term, hash = self._journal.entry(self._applier.index)
        header = SnapshotHeader(
            index, term, self._journal.members_at(index), hash, self._journal.openings_up_to(index)
        )
        frames = giving_way(self._machine.snapshot()) if index > self.latest.header.last_index else None
        self._background.spawn(self._write(header, frames))

    @contextmanager
    def sending(self) -> Iterator[StoredSnapshot]:
        """Yield the latest snapshot, and keep the log after it, or its receiver might need the next too."""
        stored = self.latest
        self._being_sent.append(stored.header.last_index)
        try:
            yield stored
        finally:
            self._being_sent.remove(stored.header.last_index)

    async def verify(self, name: str) -> StoredSnapshot:
        def verify() -> StoredSnapshot:
            with closing(self._disk.read(name)) as file:
                header, frames = snapshot_file.read(file, self._disk.path(name))
                return StoredSnapshot(header, snapshot_file.size_of(self._until_closed(frames)))

        return await self._disk.run(verify)

    async def build_state(self, name: str) -> Callable[[], None]:
        def build() -> Callable[[], None]:
            with closing(self._disk.read(name)) as file:
                _, frames = snapshot_file.read(file, self._disk.path(name))
                return self._machine.restore(self._until_closed(frames))

        return await self._disk.run(build)

    def install(self, received: StoredSnapshot, swap_state: Callable[[], None]) -> None:
        """Replace the state and the log with the verified snapshot in RECEIVING, in one step."""
        index, term, _, hash, _ = received.header
        # The log may have caught up while the state was being built.
        if not guards.snapshot_is_news(index, term, hash, self._journal):
            self._disk.remove(RECEIVING)
            return
        if not guards.snapshot_continues(received.header, self._journal):
            # Its sender may have been deposed, so whether this server stops is for the leader to say.
            self._disk.remove(RECEIVING)
            raise PeerUnreachable("the snapshot is of another history than this server has committed")
        self._journal.sync()
        self._disk.rename(RECEIVING, received.name)
        self._disk.sync_directory()
        self._journal.restart_at(received.header)
        self.latest, self._applied_bytes = received, 0
        self._applier.skip_to(index)
        swap_state()
        log.info(
            "installed the leader's snapshot: %(bytes)d bytes up to entry %(index)d",
            {"bytes": received.size_bytes, "index": index},
        )

    async def trim(self) -> None:
        """Drop the entries and files that the latest snapshot has replaced."""
        async with self._removing:
            journal, index = self._journal, self.latest.header.last_index
            lowest = max(journal.first_index, index - self._tuning.trailing_entries)
            room = self._tuning.trailing_bytes
            while index > lowest and (room := room - len(journal.entry(index).data)) >= 0:
                index -= 1
            segments, keep = journal.trim(min([index, *self._being_sent])), self.latest.name

            def remove() -> None:
                older = [name for name in self._disk.names() if _NAME.fullmatch(name) and name < keep]
                for name in segments + older:
                    self._disk.remove(name)
                    self._disk.sync_directory()  # One by one, so a crash leaves no gap in the journal.

            await self._disk.run(remove)

    async def drop_trailing_entries(self) -> None:
        """Leave nothing on disk of the entries that the latest snapshot has replaced."""
        self._journal.rewrite_after(self.latest.header.last_index)
        await self.trim()

    def close(self) -> None:
        self._closed = True
        stopped = RaftError("the server stopped before the snapshot was written")
        tasks.fail(self._requests + (self._writing_for or []), stopped)

    def _log_is_long(self) -> bool:
        tuning = self._tuning
        entries = self._applier.index - self.latest.header.last_index
        if entries < tuning.snapshot_after_entries and self._applied_bytes < tuning.snapshot_after_bytes:
            return False
        # Or a large state would be written out again and again for little log.
        weight = self._applied_bytes + entries * _ENTRY_OVERHEAD_BYTES
        return weight >= self.latest.size_bytes * tuning.snapshot_after_share

    async def _write(self, header: SnapshotHeader, frames: Iterator[bytes] | None) -> None:
        def write(frames: Iterator[bytes]) -> StoredSnapshot:
            size = snapshot_file.write(self._disk, _WRITING, header, self._until_closed(frames))
            written = StoredSnapshot(header, size)
            self._disk.rename(_WRITING, written.name)
            self._disk.sync_directory()
            return written

        if frames is not None:
            written = await self._disk.run(lambda: write(frames))
            if header.last_index > self.latest.header.last_index:  # Else the leader's overtook it.
                self.latest = written
        await self.trim()
        for request in self._writing_for or ():
            if not request.done():
                request.set_result(None)
        self._writing_for = None
        self.take_if_due()

    def _until_closed(self, frames: Iterator[bytes]) -> Iterator[bytes]:
        """Lets a thread give up early, so that stopping does not wait for a large snapshot."""
        for frame in frames:
            if self._closed:
                raise RaftError("the server is stopping")
            yield frame
