"""The log, term, vote and member list: in memory, and in append-only segment files.

Changes gather in memory until a sync writes them as one record, so after a crash they are all
there or all gone. One sync is under way at a time, and the log may change meanwhile.

Nothing is rewritten: a record whose entries overlap earlier ones replaces
those and all that followed them.
"""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import msgpack

from corral.server.io.disk import Disk, FileWriter
from corral.server.raft.errors import Damaged
from corral.server.raft.storage import chain, segment
from corral.server.raft.storage.chain import Fingerprint, Openings
from corral.server.raft.storage.entries import MEMBERS, NO_OP, ORIGIN, LogEntry, Promise, unpack_members
from corral.server.raft.storage.flush import Flush, NewFile
from corral.server.raft.storage.snapshot_file import SnapshotHeader

log = logging.getLogger(__name__)

_NAME = re.compile(r"journal-(\d{12})")

CLUSTER_ID_BYTES = 16
_RECORD_FIELDS = {segment.UNCHAINED: 6, segment.CHAINED: 8}


class _Segment(NamedTuple):
    number: int
    follows_index: int  # The end of the log when this file was begun.


class Journal:
    def __init__(self, disk: Disk, segment_bytes: int) -> None:
        self._disk = disk
        self._segment_bytes = segment_bytes
        self._segments: list[_Segment] = []
        self._file: FileWriter | None = None
        self._file_bytes = 0
        self._version = segment.UNCHAINED  # Of the last file.
        self._flush: Flush | None = None  # The sync that is under way.
        self._flushed_index = ORIGIN.position  # What `durable_index` will be after it.
        self._flushed_segment: _Segment | None = None  # The file that it begins.
        self._saved_notes: tuple[int, dict[str, Promise]] = (ORIGIN.position, {})
        self._openings: list[tuple[int, bytes]] = []  # All that the log has ever had.
        # Each member list, after the index from which it rules. Never empty. The first is committed.
        self._member_lists: list[tuple[int, tuple[str, ...]]] = [(ORIGIN.position, ())]

        self.address = ""
        self.cluster_id = b""  # Empty until a server that joins has learnt it.
        self.abstains = False

        # Never empty. The first is committed, and its data is never used.
        self.entries = [ORIGIN]
        self.durable_index = ORIGIN.position
        self.term = 0
        self.voted_for: str | None = None
        self.has_unsynced_vote = False  # Or term, or abstention.
        # The notes. No reply waits for them: they are stored along with other changes, or by themselves.
        self.commit_index = ORIGIN.position
        self.promises: dict[str, Promise] = {}  # Those of the other members. Replaced, never changed.

    @property
    def first_index(self) -> int:
        return self.entries[0].position

    @property
    def last_index(self) -> int:
        return self.entries[-1].position

    @property
    def last_term(self) -> int:
        return self.entries[-1].term

    @property
    def members(self) -> tuple[str, ...]:
        """The newest member list, committed or not. It is empty until a server that joins is sent one."""
        return self._member_lists[-1][1]

    @property
    def dirty(self) -> bool:
        return self.has_unsynced_vote or self.durable_index < self.last_index

    @property
    def is_syncing(self) -> bool:
        return self._flush is not None

    @property
    def has_unsaved_notes(self) -> bool:
        return self._saved_notes != (self.commit_index, self.promises)

    @property
    def is_chained(self) -> bool:
        return bool(self.entries[-1].hash)

    @property
    def committed(self) -> Fingerprint:
        _, index, term, hash = self.entry(self.commit_index)
        return Fingerprint(index, term, hash, self.opening_at(index))

    def entry(self, index: int) -> LogEntry:
        offset = index - self.entries[0].position
        assert offset >= 0, f"entry {index} has been trimmed"
        return self.entries[offset]

    def holds(self, index: int, term: int, hash: bytes) -> bool:
        return self.first_index <= index <= self.last_index and self.entry(index)[2:] == (term, hash)

    def opening_at(self, index: int) -> bytes:
        return chain.opening_at(self._openings, index)

    def openings_up_to(self, index: int) -> Openings:
        return tuple(opening for opening in self._openings if opening[0] <= index)

    def members_at(self, index: int) -> tuple[str, ...]:
        """Returns the members as of an index that is not before the latest snapshot."""
        return next(members for since, members in reversed(self._member_lists) if since <= index)

    def rebuild(self, index: int, members: Sequence[str], openings: Openings = ()) -> None:
        """Start from the members and openings as of a committed index, and add those in the log after it."""
        self._member_lists, self._openings = [(index, tuple(members))], list(openings)
        for entry in self.entries[index + 1 - self.first_index :]:
            self._index(entry)

    def append(self, entry: LogEntry) -> None:
        data, index, term, _ = entry
        assert index == self.last_index + 1, f"entry {index} would leave a gap"
        self.entries.append(LogEntry(data, index, term, chain.next_hash(self.entries[-1].hash, term, data)))
        self._index(self.entries[-1])

    def truncate_from(self, index: int) -> None:
        """Drop entries that conflict with the leader's. It becomes durable with their replacements."""
        assert index > self.commit_index, f"entry {index} is committed and cannot be replaced"
        del self.entries[index - self.first_index :]
        self.durable_index = min(self.durable_index, index - 1)
        self._flushed_index = min(self._flushed_index, index - 1)
        while self._member_lists[-1][0] >= index:
            self._member_lists.pop()
        while self._openings and self._openings[-1][0] >= index:
            self._openings.pop()

    def set_vote(self, term: int, voted_for: str | None) -> None:
        self.term, self.voted_for = term, voted_for
        self.has_unsynced_vote = True

    def set_abstains(self, abstains: bool) -> None:
        self.abstains = abstains
        self.has_unsynced_vote = True

    def note_promise(self, peer: str, term: int, committed_index: int = 0) -> None:
        """Remember that a member has reached `term`, and has this log up to a committed index on its disk."""
        known = self.promises.get(peer) or Promise()
        promise = known if term <= known.term else known._replace(term=term)
        if committed_index > known.last_index and committed_index >= self.first_index:
            promise = Promise(promise.term, self.entry(committed_index).term, committed_index)
        if promise is not known and peer in self.members:
            self.promises = {**self.promises, peer: promise}

    def set_cluster_id(self, cluster_id: bytes) -> None:
        """Stores the cluster id, and syncs it at once."""
        self.sync()
        self.cluster_id = cluster_id
        self._begin_segment(restarts=False)

    def sync(self) -> None:
        """Blocks until all but the notes is durable."""
        self._end_flush()
        if self.dirty:
            self.save_notes()

    def save_notes(self) -> None:
        """Blocks until all is durable, even if no reply waits for it."""
        self._end_flush()
        self._begin_flush()
        self._end_flush()
        self.has_unsynced_vote = False

    def begin_sync(self, on_end: Callable[[], None]) -> None:
        """Syncs the entries and the notes off the loop. Call `notice_sync` after `on_end`."""
        self._disk.start(self._begin_flush().run, on_end)
        self.notice_sync()

    def notice_sync(self) -> None:
        """Counts what a sync has stored, if it has ended, or raises its error."""
        if self._flush and self._flush.has_ended:
            self._end_flush()

    def restart_at(self, snapshot: SnapshotHeader) -> None:
        """Durably drop the whole log, for a snapshot that ends with an entry it does not hold."""
        self._end_flush()
        index, term, members, hash, openings = snapshot
        self.entries = [LogEntry(NO_OP, index, term, hash)]
        self.durable_index = self.commit_index = index
        self.rebuild(index, members, openings)
        self._begin_segment(restarts=True)

    def trim(self, index: int) -> list[str]:
        """Forget what precedes `index`. Returns the files no longer needed, to remove in order."""
        assert index <= min(self.commit_index, self.durable_index)
        del self.entries[: max(0, index - self.first_index)]
        spent = []
        while len(self._segments) > 1 and self._segments[1].follows_index <= self.first_index:
            spent.append(_name(self._segments.pop(0).number))
        return spent

    def rewrite_after(self, index: int) -> None:
        """Copy the entries after `index` to a new file, so that `trim` can give up all the others."""
        assert index <= min(self.commit_index, self.durable_index)
        self.sync()
        del self.entries[: index - self.first_index]
        self._begin_segment(restarts=True)

    def create(
        self, members: Sequence[str], *, address: str = "", cluster_id: bytes = b"", abstains: bool = False
    ) -> None:
        self.address, self.cluster_id, self.abstains = address, cluster_id, abstains
        self.rebuild(ORIGIN.position, members)
        self._begin_segment(restarts=True)

    def read(self) -> bool:
        """Read and verify every file, and change none. False if there is none.

        If there is a snapshot, the members and openings are right only once they are rebuilt from it.
        """
        numbers = [int(match[1]) for name in self._disk.names() if (match := _NAME.fullmatch(name))]
        if not numbers:
            return False
        for number in range(numbers[0], numbers[-1] + 1):
            if number not in numbers:
                raise Damaged(self._disk.path(_name(number)), "the file is missing")
            self._load_segment(number, is_last=number == numbers[-1])
        self.durable_index = self.last_index
        self._saved_notes = self.commit_index, self.promises
        self.rebuild(*self._member_lists[0])
        return True

    def load(self) -> bool:
        """Reads as `read` does, and then opens the last file for writing."""
        if not self.read():
            return False
        self._file = self._disk.append(_name(self._segments[-1].number), keep_bytes=self._file_bytes)
        # A killed process leaves writes that can be read but would not survive a power cut.
        self._file.sync()
        self._disk.sync_directory()
        if self._needed_version != self._version:
            self._begin_segment(restarts=False)
        return True

    def close(self) -> None:
        if self._flush is not None:
            self._flush.cancel()
            self._file, self._flush = self._flush.file, None
        if self._file is not None:
            self._file.close()
            self._file = None

    @property
    def _needed_version(self) -> int:
        return segment.CHAINED if self.is_chained else self._version

    def _index(self, entry: LogEntry) -> None:
        if entry.data.startswith(MEMBERS):
            self._member_lists.append((entry.position, unpack_members(entry.data)))
        elif chain.is_opening(entry.data):
            self._openings.append((entry.position, entry.hash))

    def _pack_changes(self, after_index: int) -> bytes:
        entries = [(entry.term, entry.data) for entry in self.entries[after_index + 1 - self.first_index :]]
        fields = (
            *(self.term, self.voted_for, self.abstains, self.commit_index, after_index + 1, entries),
            *(self.entry(after_index).hash, self.promises),
        )
        packed: bytes = msgpack.packb(fields[: _RECORD_FIELDS[self._version]])
        return packed

    def _begin_flush(self) -> Flush:
        assert self._file is not None and self._flush is None
        record = segment.encode_record(self._pack_changes(self.durable_index), self._file_bytes)
        self._file_bytes += len(record)
        self._flushed_index, self._saved_notes = self.last_index, (self.commit_index, self.promises)
        self._flushed_segment = next_file = None
        if self._file_bytes >= self._segment_bytes or self._needed_version != self._version:
            self._flushed_segment, next_file = self._next_segment(restarts=False)
        self._flush = Flush(self._disk, self._file, record, next_file)
        return self._flush

    def _end_flush(self) -> None:
        if self._flush is None:
            return
        self._flush.wait()
        self._file, self._flush, self.durable_index = self._flush.file, None, self._flushed_index
        if self._flushed_segment:
            self._segments.append(self._flushed_segment)

    def _begin_segment(self, *, restarts: bool) -> None:
        assert self._flush is None
        begun, new_file = self._next_segment(restarts=restarts)
        file = new_file.create(self._disk)
        self.close()
        self._file = file
        if restarts:
            self._segments[:] = [_Segment(older, begun.follows_index) for older, _ in self._segments]
        self._segments.append(begun)

    def _next_segment(self, *, restarts: bool) -> tuple[_Segment, NewFile]:
        """Lays out a new file, for which later records are then encoded.

        Each file opens with all but the entries, so that older files can be removed.

        One that restarts the log opens with the entries too, and owes nothing to older files.
        """
        number = self._segments[-1].number + 1 if self._segments else 1
        index = self.first_index if restarts else self.last_index
        members, term = self.members_at(index), self.entry(index).term
        header = msgpack.packb((number, self.address, self.cluster_id, members, index, term, restarts))
        self._version = self._needed_version
        data = segment.preamble(self._version)
        for payload in (header, self._pack_changes(index)):
            data += segment.encode_record(payload, len(data))
        self._file_bytes = len(data)
        return _Segment(number, index), NewFile(_name(number), data)

    def _load_segment(self, number: int, *, is_last: bool) -> None:
        path = self._disk.path(_name(number))
        with closing(self._disk.read(_name(number))) as file:
            data = file.read()
        self._version = segment.version_of(data, path)
        records, self._file_bytes = segment.decode_records(data, path)
        torn_bytes = len(data) - self._file_bytes
        if len(records) < 2 or (torn_bytes and not is_last):
            raise Damaged(path, f"it is cut short at byte {self._file_bytes}")
        if torn_bytes:
            log.warning(
                "%(path)s: dropping %(bytes)d bytes of a write that a crash interrupted",
                {"path": path, "bytes": torn_bytes},
            )

        header = msgpack.unpackb(records[0])
        own_number, self.address, self.cluster_id, members, index, term, restarts = header
        if own_number != number:
            raise Damaged(path, f"it holds the contents of {_name(own_number)}")
        if restarts or not self._segments:
            self.entries = [LogEntry(NO_OP, index, term)]
            self._member_lists = [(index, tuple(members))]
            self._segments[:] = [_Segment(older, index) for older, _ in self._segments]
        elif (self.last_index, self.last_term) != (index, term):
            raise Damaged(self._disk.path(_name(number - 1)), "it does not end where the next file starts")
        self._segments.append(_Segment(number, index))

        for record in records[1:]:
            self._load_record(record, path)

    def _load_record(self, record: memoryview, path: str) -> None:
        fields = msgpack.unpackb(record)
        if len(fields) != _RECORD_FIELDS[self._version]:
            raise Damaged(path, f"its records are not those of version {self._version}")
        self.term, self.voted_for, self.abstains, self.commit_index, start, entries, *chained = fields
        hash, promises = chained or (b"", {})
        self.promises = {peer: Promise(*promise) for peer, promise in promises.items()}
        if start > self.last_index + 1:
            raise Damaged(path, f"the entries before {start} are missing")
        if start == self.first_index + 1:
            self.entries[0] = self.entries[0]._replace(hash=hash)
        del self.entries[max(0, start - self.first_index) :]
        for position, (term, data) in enumerate(entries, start):
            hash = chain.next_hash(hash, term, data)
            self.entries.append(LogEntry(data, position, term, hash))


def _name(number: int) -> str:
    return f"journal-{number:012d}"
