"""Raft itself: pysyncobj behind its guards. Messages and ticks go in, and messages come out.

Nothing here waits or sets a timer, so a test can play any order of events.

What this server says as a voter or a follower is held until the next tick has synced its vote, and
an acknowledgement until its entries are synced too. A leader's appends leave at once, so that its
own sync overlaps its followers'.
"""

import logging
import random
from collections import deque
from collections.abc import Callable, Sequence

from corral.server.io.clock import Clock
from corral.server.raft import guards
from corral.server.raft.abstention import Abstention
from corral.server.raft.election import Election
from corral.server.raft.errors import HistoryDiffers
from corral.server.raft.library import SyncObjAdapter
from corral.server.raft.peers import messages
from corral.server.raft.peers.messages import AppendAccepted, AppendEntries, AppendRejected, ConsensusMessage
from corral.server.raft.replication import Links, Replication
from corral.server.raft.storage import chain
from corral.server.raft.storage.entries import LogEntry, Promise
from corral.server.raft.storage.journal import Journal
from corral.server.raft.syncs import Syncs
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)


class Consensus:
    def __init__(
        self,
        address: str,
        journal: Journal,
        links: Links,
        send_snapshot: Callable[[str], None],
        feature_level: Callable[[], int],
        wake: Callable[[], None],
        clock: Clock,
        random: random.Random,
        tuning: Tuning,
    ) -> None:
        self._address = address
        self._journal = journal
        self._links = links
        self._send_snapshot = send_snapshot
        self._feature_level = feature_level
        self._clock = clock
        self._random = random
        self._tuning = tuning
        self._members = journal.members
        self._held: list[tuple[str, ConsensusMessage]] = []
        self._unsynced: deque[tuple[str, AppendAccepted]] = deque()  # The leader's window bounds it.
        self._syncs = Syncs(journal, wake, clock, tuning)
        self._library = SyncObjAdapter(address, journal, clock, random, tuning)
        self._election = Election(address, self._library, journal, self._hold, clock, random, tuning)
        self._abstention = Abstention(address, journal, random)
        self.replication: Replication | None = None  # Set while this server leads.

    @property
    def leader(self) -> str | None:
        return self._address if self.replication else self._election.following

    @property
    def silent_s(self) -> float | None:
        return 0.0 if self.replication else self._election.silent_s

    @property
    def last_contact_s(self) -> float:
        return 0.0 if self.replication else self._election.last_contact_s

    @property
    def deadline(self) -> float:
        """When `tick` is next needed if no message arrives. It may be in the past."""
        if self._held or (self._unsynced and not self._journal.dirty):
            return float("-inf")
        return min(self._syncs.deadline, (self.replication or self._election).deadline)

    @property
    def takes_entries(self) -> bool:
        """Whether `tick` may be given entries.

        During a sync they wait, and so share the next. During a handover they wait too, or the successor
        would never have the whole log.
        """
        return self.replication is not None and not (self.replication.successor or self._journal.dirty)

    def tick(self, entries: Sequence[bytes] = ()) -> None:
        """Sync, reply, commit and send. A leader appends `entries`, which the next tick syncs."""
        self._notice_members()
        self._syncs.tick()
        self._send_held()

        if self.replication:
            self.replication.commit_and_append(entries, self._clock.monotonic())
            self._begin_chain_if_due()
        else:
            assert not entries, "only a leader appends"
            self._election.tick()
        self._notice_role()
        if self.replication:
            self.replication.tick(self._clock.monotonic())
        self._syncs.plan_notes()

    def receive(self, peer: str, message: ConsensusMessage) -> None:
        """Handles a peer's message. Raises HistoryDiffers, after which this server must do nothing more."""
        self._notice_members()
        # A pre-vote's term is one that nobody has entered.
        if not isinstance(message, messages.PreVoteRequest | messages.PreVoteReply):
            self._journal.note_promise(peer, message.term)
        match message:
            case AppendEntries() | messages.HeartbeatRequest():
                self._on_leader_message(peer, message)
            case AppendAccepted() | AppendRejected() | messages.HeartbeatReply():
                self._on_follower_message(peer, message)
            case messages.PreVoteRequest() if self.replication and self.replication.has_removed(peer):
                self._hold(peer, messages.NotAMember(self._journal.term))
            case messages.PreVoteRequest():
                self._election.on_pre_vote_request(peer, message)
            case messages.PreVoteReply():
                self._election.on_pre_vote_reply(peer, message)
            case messages.VoteRequest():
                self._election.on_vote_request(peer, message)
            case messages.VoteReply():
                self._election.on_vote_reply(peer, message)
            case messages.NewerTerm():
                self._election.on_newer_term(peer, message)
            case messages.TimeoutNow():
                self._election.on_timeout_now(peer, message.term)
            case messages.NotAMember():
                self._election.on_not_a_member(peer, message.term)
            case messages.Hello():
                self._on_hello(peer, message)
            case messages.HelloReply():
                self._election.stop_waiting_for(peer)
                if self._abstention.on_hello_reply(peer, message.promise):
                    self._election.withdraw(peer, message.promise.term)
            case messages.HistoryMismatch(term, committed) if term == self._journal.term:
                if guards.holds_committed(committed, self._journal):
                    raise HistoryDiffers(peer, committed.position)
            case messages.EndAbstention():
                if self._abstention.on_end_abstention(message):
                    self._hold(peer, AppendAccepted(message.term, message.index, 0, self._journal.committed))
        self._notice_role()

    def retire(self) -> None:
        """Stops this server from ever standing for election again."""
        self._election.is_retiring = True

    def on_connected(self, peer: str) -> None:
        self._hold(peer, messages.Hello(self._journal.term, self._journal.committed))
        if self.replication:
            self.replication.on_connected(peer)

    def on_disconnected(self, peer: str) -> None:
        # A killed process closes its sockets, which is news long before its silence is.
        if peer == self._election.following:
            self._election.on_leader_gone()

    def _on_hello(self, peer: str, hello: messages.Hello) -> None:
        journal = self._journal
        if journal.abstains:
            self._election.on_newer_term(peer, messages.NewerTerm(hello.term))
            self._abstention.on_hello(peer, hello)
        if hello.committed is None:
            self._election.stop_waiting_for(peer)  # Its release sends no HelloReply.
            return
        if guards.holds_committed(hello.committed, journal):
            self._hold(peer, messages.HelloReply(journal.term, journal.promises.get(peer, Promise())))
            return
        # It is ahead, or else it has gone on in another history, which abstaining would not undo.
        self._hold(peer, messages.HelloReply(journal.term, Promise()))
        if hello.committed.position <= journal.commit_index:
            log.error(
                "%(server)s and %(peer)s have committed different histories. The one that differs from the "
                "leader will stop. If no leader is elected, start the missing servers, or else choose a "
                "history with `corral operator raft recover`. See docs/guide/servers.md",
                {"server": self._address, "peer": peer},
            )

    def _on_leader_message(self, leader: str, message: AppendEntries | messages.HeartbeatRequest) -> None:
        if guards.is_from_deposed_leader(message.term, self._journal.term):
            self._hold(leader, messages.NewerTerm(self._journal.term))
        if message.term < self._journal.term:
            return
        if self.replication and message.term == self._journal.term:
            log.error(
                "%(server)s steps down: %(peer)s leads in the same term, so some server has forgotten a vote",
                {"server": self._address, "peer": leader},
            )
            self._election.withdraw(leader, message.term)
            return
        self._library.follow(leader, message.term)
        self._election.heard_from_leader(leader)
        if isinstance(message, AppendEntries):
            self._hold(leader, self._store(leader, message))
        else:
            token, committed = self._abstention.token, self._journal.committed
            self._hold(leader, messages.HeartbeatReply(message.term, message.round, token, committed))

    def _store(self, leader: str, append: AppendEntries) -> AppendAccepted | AppendRejected:
        journal, token = self._journal, self._abstention.token
        if not guards.holds_no_pickle(append):
            raise messages.Malformed("an entry is of an unknown kind")
        if (index := guards.mismatch(append, journal)) is not None:
            if index <= journal.commit_index:
                raise HistoryDiffers(leader, index)
            resume_index = guards.resume_point(append, journal)
            return AppendRejected(append.term, append.attempt, resume_index, token, journal.committed)

        matched_index = append.prev_index + len(append.entries)
        fresh = guards.without_stored_entries(append, journal)
        if fresh.entries:
            self._library.store(leader, fresh)
        else:
            commit_index = guards.commit_only_what_matches(append.commit_index, matched_index)
            self._library.follow(leader, append.term, commit_index)
        journal.note_promise(leader, append.term, min(append.commit_index, matched_index))
        if not append.entries:  # A heartbeat is answered at once, however slow the disk.
            matched_index = guards.synced_part(matched_index, journal)
        return AppendAccepted(append.term, matched_index, token, journal.committed)

    def _on_follower_message(self, peer: str, reply: messages.FollowerReply) -> None:
        if not self.replication or not guards.is_from_this_term(reply.term, self._journal.term):
            return
        self.replication.on_reply(peer, reply, self._clock.monotonic())

    def _begin_chain_if_due(self) -> None:
        journal = self._journal
        may_begin = not journal.is_chained and self._library.is_leader
        if may_begin and self._feature_level() >= chain.CHAINED_LEVEL:
            journal.append(LogEntry(chain.new_opening(self._random), journal.last_index + 1, journal.term))

    def _send_held(self) -> None:
        while self._unsynced and self._is_synced(self._unsynced[0][1]):
            self._links.send(*self._unsynced.popleft())
        held, self._held = self._held, []
        for peer, message in held:
            if isinstance(message, AppendAccepted) and not self._is_synced(message):
                self._unsynced.append((peer, message))
            else:
                self._links.send(peer, message)

    def _is_synced(self, reply: AppendAccepted) -> bool:
        # The log is shorter if a later leader has replaced those entries.
        index = min(reply.last_index, self._journal.last_index)
        return guards.synced_part(index, self._journal) == index

    def _notice_members(self) -> None:
        """Follows the member list, which appends, truncations and snapshots all change."""
        if self._members != self._journal.members:
            self._members = self._journal.members
            self._library.set_members(self._members)
            self._election.on_members_changed()
            promises = self._journal.promises
            self._journal.promises = {peer: promises[peer] for peer in self._members if peer in promises}
            log.info(
                "%(server)s: the members are %(members)s",
                {"server": self._address, "members": ", ".join(self._members) or "not yet known"},
            )

    def _notice_role(self) -> None:
        is_leader = self._library.is_leader
        if is_leader and not self.replication:
            self.replication = Replication(
                self._address, self._library, self._journal, self._links, self._send_snapshot, self._tuning
            )
        elif self.replication and not is_leader:
            if self.replication.term == self._journal.term:
                log.warning(
                    "%(server)s steps down: a majority of the servers does not answer",
                    {"server": self._address},
                )
                self._election.forget_leader()
            self.replication = None

    def _hold(self, peer: str, message: ConsensusMessage) -> None:
        self._held.append((peer, message))
