"""Raft itself: pysyncobj behind its guards. Messages and ticks go in, and messages come out.

Nothing here waits or sets a timer, so a test can play any order of events.

Whatever this server says as a voter or a follower is held until the journal is synced. A leader's
appends leave at once, so that its own sync overlaps its followers'.
"""

import logging
import random
from collections.abc import Callable, Sequence

from corral.server.clock import Clock
from corral.server.raft import guards
from corral.server.raft.abstention import Abstention
from corral.server.raft.election import Election
from corral.server.raft.journal import Journal
from corral.server.raft.library import Library
from corral.server.raft.messages import (
    Accepted,
    Admit,
    Append,
    Confirm,
    Confirmed,
    ConsensusMessage,
    Hello,
    Malformed,
    NewerTerm,
    NotAMember,
    Pledge,
    Poll,
    Rejected,
    RequestVote,
    TakeOver,
    Vote,
)
from corral.server.raft.replication import Links, Replication
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)


class Consensus:
    def __init__(
        self,
        address: str,
        journal: Journal,
        links: Links,
        send_snapshot: Callable[[str], None],
        clock: Clock,
        random: random.Random,
        tuning: Tuning,
    ) -> None:
        self._address = address
        self._journal = journal
        self._links = links
        self._send_snapshot = send_snapshot
        self._clock = clock
        self._tuning = tuning
        self._members = journal.members
        self._held: list[tuple[str, ConsensusMessage]] = []
        self._library = Library(address, journal, clock, random, tuning)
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
    def deadline(self) -> float:
        """When `tick` is next needed if no message arrives. It may be in the past."""
        if self._held or self._journal.dirty:
            return float("-inf")
        return self.replication.deadline if self.replication else self._election.deadline

    def tick(self, entries: Sequence[bytes] = ()) -> None:
        """Sync, reply, commit and send. A leader appends `entries`, which the next tick syncs."""
        self._notice_members()
        guards.sync_before_reply(self._journal)
        held, self._held = self._held, []
        for peer, message in held:
            self._links.send(peer, message)

        if self.replication:
            self._library.tick(entries)
        else:
            assert not entries, "only a leader appends"
            self._election.tick()
        self._notice_role()
        if self.replication:
            self.replication.tick(self._clock.monotonic())

    def receive(self, peer: str, message: ConsensusMessage) -> None:
        self._notice_members()
        match message:
            case Append() | Confirm():
                self._on_leader_message(peer, message)
            case Accepted() | Rejected() | Confirmed():
                self._on_follower_message(peer, message)
            case Poll() if self.replication and self.replication.has_removed(peer):
                self._hold(peer, NotAMember(self._journal.term))
            case Poll():
                self._election.on_poll(peer, message)
            case Pledge():
                self._election.on_pledge(peer, message)
            case RequestVote():
                self._election.on_request_vote(peer, message)
            case Vote():
                self._election.on_vote(peer, message)
            case NewerTerm():
                self._election.on_newer_term(peer, message)
            case TakeOver():
                self._election.on_take_over(peer, message.term)
            case NotAMember():
                self._election.on_not_a_member(peer, message.term)
            case Hello() if self._journal.abstains:
                self._election.on_newer_term(peer, NewerTerm(message.term))
                self._abstention.on_hello(peer, message)
            case Admit():
                if self._abstention.on_admit(message):
                    self._hold(peer, Accepted(message.term, message.index))
        self._notice_role()

    def retire(self) -> None:
        """Never stand for election again."""
        self._election.is_retiring = True

    def on_connected(self, peer: str) -> None:
        self._hold(peer, Hello(self._journal.term))
        if self.replication:
            self.replication.on_connected(peer)

    def on_disconnected(self, peer: str) -> None:
        # A killed process closes its sockets, which is news long before its silence is.
        if peer == self._election.following:
            self._election.forget_leader()

    def _on_leader_message(self, leader: str, message: Append | Confirm) -> None:
        if guards.is_from_deposed_leader(message.term, self._journal.term):
            self._hold(leader, NewerTerm(self._journal.term))
        if message.term < self._journal.term:
            return
        assert not (self.replication and message.term == self._journal.term), "two leaders in one term"
        self._library.follow(leader, message.term)
        self._election.heard_from_leader(leader)
        if isinstance(message, Append):
            self._hold(leader, self._store(leader, message))
        else:
            self._hold(leader, Confirmed(message.term, message.round, self._abstention.token))

    def _store(self, leader: str, append: Append) -> Accepted | Rejected:
        journal = self._journal
        if not guards.holds_no_pickle(append):
            raise Malformed("an entry is of an unknown kind")
        if append.prev_index > journal.commit_index and not journal.holds(
            append.prev_index, append.prev_term
        ):
            return Rejected(
                append.term, append.attempt, guards.resume_point(append, journal), self._abstention.token
            )

        matched_index = append.prev_index + len(append.entries)
        fresh = guards.without_stored_entries(append, journal)
        if fresh.entries:
            self._library.store(leader, fresh)
        else:
            commit_index = guards.commit_only_what_matches(append.commit_index, matched_index)
            self._library.follow(leader, append.term, commit_index)
        return Accepted(append.term, matched_index, self._abstention.token)

    def _on_follower_message(self, peer: str, reply: Accepted | Rejected | Confirmed) -> None:
        if not self.replication or not guards.is_from_this_term(reply.term, self._journal.term):
            return
        self.replication.on_reply(peer, reply, self._clock.monotonic())

    def _notice_members(self) -> None:
        """Appends, truncations and snapshots all change the list."""
        if self._members != self._journal.members:
            self._members = self._journal.members
            self._library.set_members(self._members)
            self._election.on_members_changed()
            log.info(
                "%(server)s: the members are %(members)s",
                {"server": self._address, "members": ", ".join(self._members) or "not yet known"},
            )

    def _notice_role(self) -> None:
        if self._library.is_leader and not self.replication:
            self.replication = Replication(
                self._address, self._library, self._journal, self._links, self._send_snapshot, self._tuning
            )
        elif self.replication and not self._library.is_leader:
            if self.replication.term == self._journal.term:
                log.warning(
                    "%(server)s steps down: a majority of the servers does not answer",
                    {"server": self._address},
                )
                self._election.forget_leader()
            self.replication = None

    def _hold(self, peer: str, message: ConsensusMessage) -> None:
        self._held.append((peer, message))
