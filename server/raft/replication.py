"""One term of leadership: what to send each follower, and when."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from corral.server.raft import guards
from corral.server.raft.library import SyncObjAdapter
from corral.server.raft.peers import messages
from corral.server.raft.peers.messages import AppendAccepted, AppendEntries, EndAbstention, FollowerReply
from corral.server.raft.storage.chain import Fingerprint
from corral.server.raft.storage.entries import LogEntry, pack_members
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)


class Links(Protocol):
    def is_connected(self, peer: str) -> bool: ...

    def send(self, peer: str, message: messages.Message) -> None:
        """Drops the message if the peer is not connected."""


@dataclass(slots=True)
class _FollowerProgress:
    cursor: int  # The next entry to send. The library's copy is kept equal to it.
    attempt: int = 0  # Rises each time the cursor steps back.
    told_commit_index: int = 0
    notice_at: float = inf  # When it must hear of a commit that it has not been told.
    confirmed_round: int = 0
    heartbeat_at: float = 0.0
    stored_index: int = 0
    counted_at: float = -inf  # When it last answered without abstaining.
    abstention: int = 0  # The last that it showed, and the entry that was written in answer.
    admission_index: int = 0
    has_other_history: bool = False  # Its last reply showed another history.
    # The last index and the size of each append that is not yet acknowledged.
    sent_indexes: deque[int] = field(default_factory=deque)
    sent_sizes: deque[int] = field(default_factory=deque)


class Replication:
    def __init__(
        self,
        address: str,
        library: SyncObjAdapter,
        journal: Journal,
        links: Links,
        send_snapshot: Callable[[str], None],
        tuning: Tuning,
    ) -> None:
        self._address = address
        self._library = library
        self._journal = journal
        self._links = links
        self._send_snapshot = send_snapshot
        self._tuning = tuning
        self.term = journal.term
        self._first_index = journal.last_index  # The no-op that opens the term.
        self._followers = {
            peer: _FollowerProgress(cursor=self._first_index) for peer in journal.members if peer != address
        }
        # By address, since a transfer outlasts a removal. Two to one server would break each other off.
        self._awaiting_snapshot: set[str] = set()
        self._round = 0
        self._now = 0.0
        self._take_over_at = 0.0
        self._check_majority_at = 0.0
        self.learner: str | None = None  # It is sent the log, and is not yet a member.
        self.successor: str | None = None  # While there is one, no commands may be appended.

    @property
    def deadline(self) -> float:
        return min([min(each.heartbeat_at, each.notice_at) for each in self._followers.values()], default=inf)

    @property
    def read_index(self) -> int:
        """Covers every acknowledged write, even before this leader knows how much is committed."""
        return max(self._journal.commit_index, self._first_index)

    @property
    def is_confirmed(self) -> bool:
        """Whether a majority has answered the latest `confirm`."""
        members = self._journal.members
        rounds = [self._followers[peer].confirmed_round for peer in members if peer != self._address]
        return 2 * (rounds.count(self._round) + 1) > len(members)

    @property
    def may_change_members(self) -> bool:
        return guards.may_change_members(self._journal, self._first_index)

    @property
    def has_active_majority(self) -> bool:
        members = self._journal.members
        return 2 * sum(peer == self._address or self.is_active(peer) for peer in members) > len(members)

    def is_active(self, peer: str) -> bool:
        """Whether it is up, and counts towards a majority."""
        silent_s = self._now - self._followers[peer].counted_at
        return self._links.is_connected(peer) and silent_s < self._tuning.election_timeout_s

    def has_stored(self, peer: str, index: int) -> bool:
        return self.is_active(peer) and self._followers[peer].stored_index >= index

    def has_removed(self, peer: str) -> bool:
        return peer not in self._followers and self.may_change_members

    def furthest_of(self, candidates: Sequence[str]) -> str | None:
        """Returns the active follower with the most of the log."""
        active = [peer for peer in candidates if peer in self._followers and self.is_active(peer)]
        return max(active, key=lambda peer: self._followers[peer].stored_index, default=None)

    def set_learner(self, peer: str | None) -> None:
        self.learner = peer
        self._match_followers_to_members()

    def change_members(self, members: Sequence[str]) -> None:
        """Appends a new member list, which rules at once, even for its own commit."""
        assert self.may_change_members and self._address in members
        assert len(set(members) ^ set(self._journal.members)) == 1, "one server at a time"
        self._append_members(members)
        self._match_followers_to_members()

    def confirm(self) -> None:
        self._round += 1
        for peer in self._followers:
            self._links.send(peer, messages.HeartbeatRequest(self.term, self._round))

    def tell_commit(self, peer: str) -> None:
        """Sends a follower the commit index at the next tick, if it has yet to hear of it."""
        if (follower := self._followers.get(peer)) and follower.notice_at < inf:
            follower.notice_at = 0.0

    def commit_and_append(self, entries: Sequence[bytes], now: float) -> None:
        """Commits what this server and enough others have synced, and appends `entries`."""
        journal, furthest = self._journal, 0
        for peer, follower in self._followers.items():
            self._library.set_match(peer, match := guards.synced_part(follower.stored_index, journal))
            furthest = max(furthest, match)
        if len(journal.members) == 1:
            is_due = guards.synced_part(journal.last_index, journal) == journal.last_index
            assert is_due or not entries, "entries wait for the sync that is under way"
        else:  # Most passes bring the library nothing, but it must also notice that a majority is silent.
            is_due = bool(entries) or furthest > journal.commit_index or now >= self._check_majority_at
        if is_due:
            self._check_majority_at = now + self._tuning.heartbeat_s / 2
            self._library.tick(entries)

    def tick(self, now: float) -> None:
        self._now = now
        for peer, follower in self._followers.items():
            self._journal.note_promise(peer, 0, min(follower.stored_index, self._journal.commit_index))
            is_due = now >= min(follower.heartbeat_at, follower.notice_at) or self._has_large_news(follower)
            if is_due:
                follower.heartbeat_at, follower.notice_at = now + self._tuning.heartbeat_s, inf
            if self._links.is_connected(peer):
                self._serve(peer, follower, heartbeat=is_due)
        if self.successor and self._is_ready_to_lead(self.successor) and now >= self._take_over_at:
            self._take_over_at = now + self._tuning.heartbeat_s
            self._links.send(self.successor, messages.TimeoutNow(self.term))

    def on_connected(self, peer: str) -> None:
        if follower := self._followers.get(peer):
            follower.heartbeat_at = 0.0

    def on_reply(self, peer: str, reply: FollowerReply, now: float) -> None:
        follower = self._followers.get(peer)
        if follower is None:
            return
        if not guards.holds_committed(reply.committed, self._journal):
            assert reply.committed is not None
            self._report_mismatch(peer, follower, reply.committed)
            return
        follower.has_other_history = False
        counts = not guards.may_have_forgotten(reply.abstention != 0)
        match reply:
            case AppendAccepted():
                while follower.sent_indexes and follower.sent_indexes[0] <= reply.last_index:
                    follower.sent_indexes.popleft()
                    follower.sent_sizes.popleft()
                follower.cursor = guards.cursor_after_ack(follower.cursor, reply.last_index)
                if counts:
                    follower.stored_index = max(follower.stored_index, reply.last_index)
            case messages.AppendRejected() if guards.answers_latest_attempt(reply, follower.attempt):
                self._start_over(peer, reply.resume_index)
            case messages.HeartbeatReply() if counts:
                follower.confirmed_round = max(follower.confirmed_round, reply.round)
        if counts:
            follower.counted_at = now
            self._library.record_reply(peer, follower.cursor)
        else:
            self._library.move_cursor(peer, follower.cursor)
        if reply.abstention:
            self._admit_when_safe(peer, follower, reply)

    def on_snapshot_delivered(self, peer: str, last_index: int) -> None:
        # This counts for nothing towards a commit: only the answer to the next append does.
        self._awaiting_snapshot.discard(peer)
        if peer in self._followers:
            self._start_over(peer, last_index + 1)

    def on_snapshot_failed(self, peer: str) -> None:
        self._awaiting_snapshot.discard(peer)

    def _has_large_news(self, follower: _FollowerProgress) -> bool:
        committed = self._journal.commit_index
        is_news = follower.told_commit_index < committed <= follower.stored_index
        return is_news and len(self._journal.entry(committed).data) >= self._tuning.commit_notice_bytes

    def _report_mismatch(self, peer: str, follower: _FollowerProgress, committed: Fingerprint) -> None:
        if not follower.has_other_history:
            log.error(
                "%(peer)s has committed entries that its leader %(server)s lacks, and is told to stop. "
                "It may hold acknowledged writes that the cluster has lost: see its log",
                {"peer": peer, "server": self._address},
            )
        follower.has_other_history = True
        self._links.send(peer, messages.HistoryMismatch(self.term, committed))

    def _admit_when_safe(self, peer: str, follower: _FollowerProgress, reply: FollowerReply) -> None:
        if reply.abstention != follower.abstention:
            follower.abstention, follower.stored_index = reply.abstention, 0
            follower.counted_at = -inf
            # Any new entry would do. This one also tells a server that joins who the members are.
            self._append_members(self._journal.members)
            follower.admission_index = self._journal.last_index
        elif isinstance(reply, AppendAccepted) and follower.admission_index <= min(
            reply.last_index, self._journal.commit_index
        ):
            self._links.send(peer, EndAbstention(self.term, reply.abstention, follower.admission_index))

    def _is_ready_to_lead(self, peer: str) -> bool:
        # Waiting for the commit too lets the writes that are under way end here, with an answer.
        last_index = self._journal.last_index
        return (
            peer in self._followers
            and self.has_stored(peer, last_index)
            and self._journal.commit_index == last_index
        )

    def _append_members(self, members: Sequence[str]) -> None:
        self._journal.append(LogEntry(pack_members(members), self._journal.last_index + 1, self.term))

    def _match_followers_to_members(self) -> None:
        wanted = [peer for peer in (*self._journal.members, self.learner) if peer and peer != self._address]
        for peer in wanted:
            if peer not in self._followers:
                self._followers[peer] = _FollowerProgress(cursor=self._journal.last_index + 1)
                self._library.track(peer, self._followers[peer].cursor)
        self._followers = {peer: self._followers[peer] for peer in wanted}

    def _start_over(self, peer: str, cursor: int) -> None:
        follower = self._followers[peer]
        follower.cursor = cursor
        follower.attempt += 1
        follower.heartbeat_at = 0.0
        follower.sent_indexes.clear()
        follower.sent_sizes.clear()
        self._library.move_cursor(peer, cursor)

    def _serve(self, peer: str, follower: _FollowerProgress, *, heartbeat: bool) -> None:
        journal = self._journal
        if peer not in self._awaiting_snapshot and guards.needs_snapshot(follower.cursor, journal):
            self._awaiting_snapshot.add(peer)
            self._send_snapshot(peer)
        if heartbeat and (peer in self._awaiting_snapshot or follower.confirmed_round < self._round):
            self._links.send(peer, messages.HeartbeatRequest(self.term, self._round))
        if peer in self._awaiting_snapshot:
            return

        while follower.cursor <= journal.last_index and guards.window_has_room(
            follower.sent_sizes, self._tuning
        ):
            append = self._library.next_append(peer, follower.attempt)
            self._links.send(peer, append)
            heartbeat = False
            follower.told_commit_index = append.commit_index
            follower.cursor = append.prev_index + len(append.entries) + 1
            follower.sent_indexes.append(follower.cursor - 1)
            follower.sent_sizes.append(sum(len(data) for _, data in append.entries))

        if heartbeat:
            # It names the last entry sent, so its answer also reveals whether any were lost.
            _, index, term, hash = journal.entry(follower.cursor - 1)
            self._links.send(
                peer, AppendEntries(self.term, follower.attempt, index, term, [], journal.commit_index, hash)
            )
            follower.told_commit_index = journal.commit_index
        if follower.told_commit_index < journal.commit_index:
            follower.notice_at = min(follower.notice_at, self._now + self._tuning.commit_notice_s)
        else:
            follower.notice_at = inf
