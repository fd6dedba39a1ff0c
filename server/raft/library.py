"""The only file that touches pysyncobj.

The library keeps the term and the role, grants and counts votes, builds and stores appends,
tracks what each follower holds, decides what is committed, and steps down without a majority.
Here it is made a plain object with no sockets, files, threads or timers of its own.

Two of its habits give us the controls. It starts an election only while some peer is connected,
and it sends appends only to connected peers. So it is told that nobody is, except for the length
of a `campaign` or a `next_append`.

Private names are used, which is why the version is pinned.
"""

import _socket
import socket
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from random import Random
from types import SimpleNamespace
from typing import Any

from pysyncobj import SyncObj, SyncObjConf, syncobj
from pysyncobj.config import SERIALIZER_STATE
from pysyncobj.node import Node
from pysyncobj.transport import Transport

from corral.server.io.clock import Clock
from corral.server.raft.peers.messages import AppendEntries, VoteRequest
from corral.server.raft.storage import chain
from corral.server.raft.storage.entries import NO_OP, LogEntry
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning

# On import, the library replaces this for the whole process, with one that works only on Windows.
socket.inet_ntop = _socket.inet_ntop

# The library takes these from its module's globals. Several servers may share a process, so
# each global is pointed at whichever of them is calling.
_caller: ContextVar["SyncObjAdapter"] = ContextVar("pysyncobj_caller")
syncobj.monotonicTime = lambda: _caller.get().now
syncobj.random = SimpleNamespace(random=lambda: _caller.get().random.random())
syncobj.createJournal = lambda _path: _caller.get().log
syncobj.createPoller = lambda _kind: SimpleNamespace(poll=lambda _timeout: None)


class _Node(str, Node):  # type: ignore[misc]
    """A server's address. The library looks one up a hundred times a write, which a `str` does far faster."""


_node = lru_cache(maxsize=64)(_Node)  # it never changes, and is slow to make


class SyncObjAdapter:
    # What the library's globals stand for while this server is the caller.
    now: float
    random: Random
    log: "_Log"

    def __init__(self, address: str, journal: Journal, clock: Clock, random: Random, tuning: Tuning) -> None:
        self.random = random
        self.log = _Log(journal, random)
        self.now = 0.0
        self._clock = clock
        self._skipped_s = 0.0
        self._batch_bytes = tuning.entry_bytes
        self._address = address
        self._wire = _Wire()
        self._conf = SyncObjConf(
            autoTick=False,
            appendEntriesPeriod=tuning.heartbeat_s,
            leaderFallbackTimeout=2 * tuning.election_timeout_s,
            # Its chunking of large entries is broken. `_Log` limits a batch instead.
            appendEntriesBatchSizeBytes=2**62,
            commandsWaitLeader=False,
            # It never starts a snapshot of its own while it thinks one is being written.
            serializeChecker=lambda: SERIALIZER_STATE.SERIALIZING,
            # These need only pass its validation: `campaign` decides when it times out.
            raftMinTimeout=4 * tuning.heartbeat_s,
            raftMaxTimeout=5 * tuning.heartbeat_s,
            connectionTimeout=5 * tuning.heartbeat_s,
        )
        self._raft = self._call(lambda: SyncObj(_node(address), [], self._conf, transport=self._wire))
        self.set_members(journal.members)

    @property
    def is_leader(self) -> bool:
        return bool(self._raft._isLeader())

    def set_members(self, members: Sequence[str]) -> None:
        """Say whose majority counts. The library's own membership entries are pickles, so none is used."""
        self._raft._SyncObj__otherNodes = {_node(member) for member in members if member != self._address}

    def track(self, follower: str, cursor: int) -> None:
        """Begins, as the leader, with a follower of which nothing is known."""
        self.set_match(follower, 0)
        self.record_reply(follower, cursor)

    def tick(self, entries: Sequence[bytes]) -> None:
        """Advances the commit index, checks for a majority, and appends these entries, as the leader.

        The library counts its whole log as stored here. So no follower's match may be beyond what is
        synced, and a leader with no followers must be synced first.
        """
        for data in entries:
            self._raft._applyCommand(data, None)
        self._call(self._raft.doTick)

    def campaign(self) -> VoteRequest:
        """Enter the next term and vote for this server."""
        self._skipped_s += 2 * self._conf.raftMaxTimeout
        for node in self._raft._SyncObj__otherNodes:
            self._wire._onNodeConnected(node)
        self._call(self._raft.doTick)  # Asking each peer for its vote disconnects it again.
        journal = self.log.journal
        return VoteRequest(journal.term, journal.last_index, journal.last_term)

    def consider_vote(self, candidate: str, request: VoteRequest) -> bool:
        reply = self._deliver(
            candidate,
            type="request_vote",
            term=request.term,
            last_log_index=request.last_index,
            last_log_term=request.last_term,
        )
        return reply is not None

    def count_vote(self, voter: str, term: int) -> None:
        self._deliver(voter, type="response_vote", term=term)

    def adopt_term(self, peer: str, term: int) -> None:
        # A candidate with an impossibly old log brings the term and cannot win the vote.
        self.consider_vote(peer, VoteRequest(term, last_index=0, last_term=-1))

    def follow(self, leader: str, term: int, commit_index: int = 0) -> None:
        """Take a leader's term, and raise the commit index if given. The log is left alone."""
        self._deliver(leader, type="append_entries", term=term, commit_index=commit_index)

    def store(self, leader: str, append: AppendEntries) -> None:
        """Replace all that follows `append.prev_index`, which must match."""
        reply = self._deliver(
            leader,
            type="append_entries",
            term=append.term,
            commit_index=append.commit_index,
            prevLogIdx=append.prev_index,
            prevLogTerm=append.prev_term,
            entries=[
                (data, index, term)
                for index, (term, data) in enumerate(append.entries, append.prev_index + 1)
            ],
        )
        assert reply is not None and reply["success"], "pysyncobj refused entries that match its log"

    def next_append(self, follower: str, attempt: int) -> AppendEntries:
        """Returns one batch from the follower's cursor, and moves the cursor past it."""
        node = _node(follower)
        self._wire._onNodeConnected(node)
        self._raft._SyncObj__readonlyNodes = {node}  # So that it need not be a member yet.
        self.log.batch_bytes = self._batch_bytes
        sent = self._exchange(self._raft._SyncObj__sendAppendEntries)
        self.log.batch_bytes = None
        self._raft._SyncObj__readonlyNodes = set()
        assert sent is not None
        entries = [(entry.term, entry.data) for entry in sent["entries"]]
        # The library's commit index lags the journal's just after a snapshot is installed.
        journal = self.log.journal
        _, index, term, hash = journal.entry(sent["prevLogIdx"])
        return AppendEntries(sent["term"], attempt, index, term, entries, journal.commit_index, hash)

    def set_match(self, follower: str, index: int) -> None:
        """Says up to which entry a follower counts towards a commit."""
        self._raft._SyncObj__raftMatchIndex[_node(follower)] = index

    def record_reply(self, follower: str, cursor: int) -> None:
        """Note that the follower is alive, and say which entry it is to be sent next."""
        self._deliver(follower, type="next_node_idx", next_node_idx=cursor, success=False, reset=True)

    def move_cursor(self, follower: str, cursor: int) -> None:
        """Says which entry to send next to a follower whose answers must not keep this leader in office."""
        self._raft._SyncObj__raftNextIndex[_node(follower)] = cursor

    def _deliver(self, peer: str, **message: object) -> dict[str, Any] | None:
        return self._exchange(lambda: self._wire._onMessageReceived(_node(peer), message))

    def _exchange(self, action: Callable[[], object]) -> dict[str, Any] | None:
        self._wire.sent = None
        self._call(action)
        return self._wire.sent

    def _call(self, action: Callable[[], Any]) -> Any:
        # Time stands still during a call, so what the library does never depends on how fast it runs.
        self.now = self._clock.monotonic() + self._skipped_s
        token = _caller.set(self)
        try:
            return action()
        finally:
            _caller.reset(token)


class _Wire(Transport):  # type: ignore[misc]
    """Keeps the last message, and hangs up so that the library's send loop ends there."""

    def __init__(self) -> None:
        super().__init__(None, None, None)
        self.sent: dict[str, Any] | None = None

    def send(self, node: Node, message: dict[str, Any]) -> bool:
        self.sent = message
        self._onNodeDisconnected(node)
        return True


class _Log:
    """The journal, in the shape the library expects: a list addressed by offset."""

    def __init__(self, journal: Journal, random: Random) -> None:
        self.journal = journal
        self._random = random
        self.batch_bytes: int | None = None

    def __len__(self) -> int:
        return len(self.journal.entries)

    def __getitem__(self, item: int | slice) -> LogEntry | list[LogEntry]:
        entries = self.journal.entries
        if self.batch_bytes is None or not isinstance(item, slice) or item.stop is not None:
            return entries[item]
        # To send a batch it asks for the whole rest of the log, which makes catching up quadratic.
        end, size = item.start, 0
        while end < len(entries) and size < self.batch_bytes:
            size += len(entries[end].data)
            end += 1
        return entries[item.start : end]

    def add(self, data: bytes, index: int, term: int) -> None:
        # Only a new leader of this server's own adds a bare no-op to a chained log.
        if data == NO_OP and self.journal.is_chained:
            data = chain.new_opening(self._random)
        self.journal.append(LogEntry(data, index, term))

    def deleteEntriesFrom(self, offset: int) -> None:
        self.journal.truncate_from(self.journal.first_index + offset)

    def getRaftCommitIndex(self) -> int:
        return self.journal.commit_index

    def setRaftCommitIndex(self, index: int) -> None:
        self.journal.commit_index = max(self.journal.commit_index, index)

    def getCurrentTerm(self) -> int:
        return self.journal.term

    def getVotedForNodeId(self) -> str | None:
        return self.journal.voted_for

    def setCurrentTerm(self, term: int, voted_for: str | None) -> None:
        self.journal.set_vote(term, voted_for)

    def onOneSecondTimer(self) -> None:
        """Does nothing: the library would save its commit index, which here goes with the next record."""
