"""Whom this server follows, and when it stands for election."""

import logging
import random
from collections.abc import Callable

from corral.server.io.clock import Clock
from corral.server.raft import guards
from corral.server.raft.library import SyncObjAdapter
from corral.server.raft.peers import messages
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)

_WARN_EVERY_S = 30.0


class Election:
    def __init__(
        self,
        address: str,
        library: SyncObjAdapter,
        journal: Journal,
        send: Callable[[str, messages.ConsensusMessage], None],
        clock: Clock,
        random: random.Random,
        tuning: Tuning,
    ) -> None:
        self._address = address
        self._library = library
        self._journal = journal
        self._send = send
        self._clock = clock
        self._random = random
        self._tuning = tuning

        # Unlike the library's idea of the leader, this is None as soon as the leader seems gone.
        self.following: str | None = None
        self._heard_at = 0.0
        self._warned_at = clock.monotonic()
        self._pre_votes: set[str] | None = None  # None unless a pre-vote is open.
        self._voters: set[str] | None = None  # None unless it has stood under the present members.
        self._knows_it_was_removed = False
        # Any of these may know that this server has forgotten promises, so it gives them time to say so.
        self._unheard = set(self._peers)
        self._listens_until = clock.monotonic() + tuning.hello_wait_s
        self.is_retiring = False
        self.deadline = clock.monotonic()
        if self._peers:
            self.forget_leader()

    @property
    def _peers(self) -> list[str]:
        return [member for member in self._journal.members if member != self._address]

    @property
    def _abstains(self) -> bool:
        is_listening = bool(self._unheard) and self._clock.monotonic() < self._listens_until
        return is_listening or guards.may_have_forgotten(self._journal.abstains)

    @property
    def _may_campaign(self) -> bool:
        return self._address in self._journal.members and not self._abstains and not self.is_retiring

    @property
    def silent_s(self) -> float | None:
        """The time since the leader last spoke, if there is one to follow."""
        return self.last_contact_s if self.following else None

    @property
    def last_contact_s(self) -> float:
        return self._clock.monotonic() - self._heard_at

    def heard_from_leader(self, leader: str) -> None:
        self.following, self._heard_at = leader, self._clock.monotonic()
        self._knows_it_was_removed = False
        self._wait(self._tuning.election_timeout_s, 1.0, 1.5)

    def stop_waiting_for(self, peer: str) -> None:
        """Notes that a peer has said what it knows of this server's promises."""
        self._unheard.discard(peer)

    def withdraw(self, peer: str, term: int) -> None:
        """Give up leading or standing, and move on to at least `term`."""
        self._voters = None
        self._library.adopt_term(peer, max(term, self._journal.term + self._library.is_leader))
        self.forget_leader()

    def forget_leader(self) -> None:
        self.following = None
        self._wait(self._tuning.leaderless_pre_vote_s, 0.2, 1.0)

    def on_leader_gone(self) -> None:
        """Waits for this server's turn to stand, which avoids a split vote sooner than a random delay."""
        turn = sum(peer < self._address for peer in self._peers if peer != self.following)
        self.following = None
        # Even the first waits a little, since one that has not heard yet would refuse it.
        self._wait(self._tuning.pre_vote_turn_s, turn + 0.1, turn + 0.2)

    def await_outcome(self) -> None:
        """Gives an election that is under way time to end before starting another."""
        self.following = None
        self._wait(self._tuning.election_timeout_s, 0.5, 1.0)

    def tick(self) -> None:
        if self._clock.monotonic() < self.deadline:
            return
        self.forget_leader()
        if self._journal.term == 0:
            # A new server abstains until it has everyone's Hello, which like any message may be lost.
            self._broadcast(messages.Hello(0, self._journal.committed))
        if not self._may_campaign:
            self._warn_if_stuck()
            return
        self._pre_votes = set()
        journal = self._journal
        self._broadcast(messages.PreVoteRequest(journal.term + 1, journal.last_index, journal.last_term))
        self._campaign_if_pre_voted()

    def on_pre_vote_request(self, peer: str, request: messages.PreVoteRequest) -> None:
        silent_s = self._clock.monotonic() - self._heard_at
        has_live_leader = self._library.is_leader or (
            self.following is not None and silent_s < self._tuning.election_timeout_s
        )
        if request.term <= self._journal.term:
            # It may have the only log that can win, so it must be able to catch up on terms.
            self._send(peer, messages.NewerTerm(self._journal.term))
        elif not self._abstains and guards.would_vote_for(
            request, self._journal, has_live_leader=has_live_leader
        ):
            self._send(peer, messages.PreVoteReply(request.term, self._journal.committed))

    def on_pre_vote_reply(self, peer: str, reply: messages.PreVoteReply) -> None:
        if self._pre_votes is None or reply.term != self._journal.term + 1 or peer not in self._peers:
            return
        # A longer log of another history must not win, or it would be the majority that has to stop.
        if guards.holds_committed(reply.committed, self._journal):
            self._pre_votes.add(peer)
            self._campaign_if_pre_voted()

    def on_vote_request(self, peer: str, request: messages.VoteRequest) -> None:
        if self._abstains:
            self.on_newer_term(peer, messages.NewerTerm(request.term))
            return
        is_new_term = request.term > self._journal.term
        granted = self._library.consider_vote(peer, request)
        if granted:
            self._send(peer, messages.VoteReply(request.term))
        if granted or is_new_term:
            self.await_outcome()

    def on_vote_reply(self, peer: str, vote: messages.VoteReply) -> None:
        if self._voters is None or peer not in self._peers:
            return
        if vote.term == self._journal.term and guards.is_first_vote(peer, self._voters):
            self._voters.add(peer)
            self._library.count_vote(peer, vote.term)
            if self._library.is_leader:
                self._pre_votes = None

    def on_newer_term(self, peer: str, news: messages.NewerTerm) -> None:
        if news.term > self._journal.term:
            self._library.adopt_term(peer, news.term)
            self.await_outcome()

    def on_timeout_now(self, peer: str, term: int) -> None:
        # There is no pre-vote, which the others would refuse because their leader is alive.
        if (peer, term) == (self.following, self._journal.term) and self._may_campaign:
            self._campaign()

    def on_not_a_member(self, leader: str, term: int) -> None:
        if term < self._journal.term or self.following is not None:
            return
        if not self._knows_it_was_removed:
            self._knows_it_was_removed = True
            log.warning(
                "%(server)s has been removed from the cluster, says its leader %(leader)s. "
                "It takes no further part: stop it",
                {"server": self._address, "leader": leader},
            )
        self._wait(self._tuning.connection_timeout_s, 1.0, 1.5)

    def on_members_changed(self) -> None:
        """Votes gathered under one list say nothing about a majority of another."""
        self._pre_votes = self._voters = None

    def _warn_if_stuck(self) -> None:
        now = self._clock.monotonic()
        quiet_s = now - max(self._heard_at, self._warned_at)
        if self._journal.abstains and self._journal.term and quiet_s > _WARN_EVERY_S:
            self._warned_at = now
            log.warning(
                "%(server)s has lost data, and cannot vote until a leader brings it up to date. If none can "
                "be elected, start the missing servers, or else run `corral operator raft recover` on the "
                "server that has most data. "
                "If none has, stop all servers, empty all their directories, and only then start them",
                {"server": self._address},
            )

    def _campaign_if_pre_voted(self) -> None:
        if self._pre_votes is not None and 2 * (len(self._pre_votes) + 1) > len(self._journal.members):
            self._campaign()

    def _campaign(self) -> None:
        self._voters = set()
        self.await_outcome()
        self._broadcast(self._library.campaign())

    def _wait(self, span_s: float, least: float, most: float) -> None:
        self._pre_votes = None
        self.deadline = self._clock.monotonic() + span_s * self._random.uniform(least, most)

    def _broadcast(self, message: messages.ConsensusMessage) -> None:
        for peer in self._peers:
            self._send(peer, message)
