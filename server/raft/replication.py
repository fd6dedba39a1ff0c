"""One term of leadership: what to send each follower, and when."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from corral.server.raft import guards
from corral.server.raft.journal import Journal
from corral.server.raft.library import Library
from corral.server.raft.messages import Accepted, Append, Confirm, Confirmed, Message, Rejected
from corral.server.raft.tuning import Tuning


class Links(Protocol):
    def is_connected(self, peer: str) -> bool: ...

    def send(self, peer: str, message: Message) -> None:
        """Drops the message if the peer is not connected."""


@dataclass(slots=True)
class _Follower:
    cursor: int  # The next entry to send. The library's copy is kept equal to it.
    attempt: int = 0  # Rises each time the cursor steps back.
    told_commit_index: int = 0
    confirmed_round: int = 0
    heartbeat_at: float = 0.0
    awaits_snapshot: bool = False
    # The last index and the size of each append that is not yet acknowledged.
    sent_indexes: deque[int] = field(default_factory=deque)
    sent_sizes: deque[int] = field(default_factory=deque)


class Replication:
    def __init__(
        self,
        peers: Sequence[str],
        library: Library,
        journal: Journal,
        links: Links,
        send_snapshot: Callable[[str], None],
        tuning: Tuning,
    ) -> None:
        self._library = library
        self._journal = journal
        self._links = links
        self._send_snapshot = send_snapshot
        self._tuning = tuning
        self.term = journal.term
        self._first_index = journal.last_index  # The no-op that opens the term.
        self._followers = {peer: _Follower(cursor=self._first_index) for peer in peers}
        self._round = 0

    @property
    def deadline(self) -> float:
        return min((follower.heartbeat_at for follower in self._followers.values()), default=float("inf"))

    @property
    def read_index(self) -> int:
        """Covers every acknowledged write, even before this leader knows how much is committed."""
        return max(self._journal.commit_index, self._first_index)

    @property
    def is_confirmed(self) -> bool:
        """Whether a majority has answered the latest `confirm`."""
        answers = sum(follower.confirmed_round == self._round for follower in self._followers.values())
        return 2 * (answers + 1) > len(self._followers) + 1

    def confirm(self) -> None:
        self._round += 1
        for peer in self._followers:
            self._links.send(peer, Confirm(self.term, self._round))

    def tick(self, now: float) -> None:
        for peer, follower in self._followers.items():
            is_due = now >= follower.heartbeat_at
            if is_due:
                follower.heartbeat_at = now + self._tuning.heartbeat_s
            if self._links.is_connected(peer):
                self._serve(peer, follower, heartbeat=is_due)

    def on_connected(self, peer: str) -> None:
        self._followers[peer].heartbeat_at = 0.0

    def on_accepted(self, peer: str, reply: Accepted) -> None:
        follower = self._followers[peer]
        while follower.sent_indexes and follower.sent_indexes[0] <= reply.last_index:
            follower.sent_indexes.popleft()
            follower.sent_sizes.popleft()
        follower.cursor = guards.cursor_after_ack(follower.cursor, reply.last_index)
        self._library.record_match(peer, reply.last_index)
        self._library.record_reply(peer, follower.cursor)

    def on_rejected(self, peer: str, reply: Rejected) -> None:
        if guards.answers_latest_attempt(reply, self._followers[peer].attempt):
            self._start_over(peer, reply.resume_index)

    def on_confirmed(self, peer: str, reply: Confirmed) -> None:
        follower = self._followers[peer]
        follower.confirmed_round = max(follower.confirmed_round, reply.round)
        self._library.record_reply(peer, follower.cursor)

    def on_snapshot_delivered(self, peer: str, last_index: int) -> None:
        # This counts for nothing towards a commit: only the answer to the next append does.
        self._followers[peer].awaits_snapshot = False
        self._start_over(peer, last_index + 1)

    def on_snapshot_failed(self, peer: str) -> None:
        self._followers[peer].awaits_snapshot = False

    def _start_over(self, peer: str, cursor: int) -> None:
        follower = self._followers[peer]
        follower.cursor = cursor
        follower.attempt += 1
        follower.heartbeat_at = 0.0
        follower.sent_indexes.clear()
        follower.sent_sizes.clear()
        self._library.record_reply(peer, cursor)

    def _serve(self, peer: str, follower: _Follower, *, heartbeat: bool) -> None:
        journal = self._journal
        if not follower.awaits_snapshot and guards.needs_snapshot(follower.cursor, journal):
            follower.awaits_snapshot = True
            self._send_snapshot(peer)
        if heartbeat and (follower.awaits_snapshot or follower.confirmed_round < self._round):
            self._links.send(peer, Confirm(self.term, self._round))
        if follower.awaits_snapshot:
            return

        while (
            follower.cursor <= journal.last_index or follower.told_commit_index < journal.commit_index
        ) and guards.window_has_room(follower.sent_sizes, self._tuning):
            append = self._library.next_append(peer, follower.attempt)
            self._links.send(peer, append)
            heartbeat = False
            follower.told_commit_index = append.commit_index
            follower.cursor = append.prev_index + len(append.entries) + 1
            if append.entries:
                follower.sent_indexes.append(follower.cursor - 1)
                follower.sent_sizes.append(sum(len(data) for _, data in append.entries))

        if heartbeat:
            # It names the last entry sent, so its answer also reveals whether any were lost.
            last = journal.entry(follower.cursor - 1)
            self._links.send(
                peer, Append(self.term, follower.attempt, last.position, last.term, [], journal.commit_index)
            )
