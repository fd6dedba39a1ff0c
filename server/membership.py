"""Who the servers are and which of them leads, as an operator sees and changes it from any of them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from corral.config.values import Address
from corral.config.values import address as read_address
from corral.fsm.commands import Outcome, Receipt, Refusal, Refused
from corral.server import forwarding
from corral.server.errors import accepted
from corral.server.forwarding import AddPeer, Forwarder, Profile, RemovePeer, TransferLeadership
from corral.server.io.clock import Clock
from corral.server.raft.errors import ChangeRefused, NotLeader, RaftError
from corral.server.raft.node import Raft
from corral.server.raft.status import RaftStatus
from corral.server.raft.tuning import Tuning

# Nomad's default. A follower is always a few entries behind while writes go on.
MAX_TRAILING_ENTRIES = 250
_STATUS_PATIENCE_S = 0.5
_RECENT_S = 1.0


class Peer(NamedTuple):
    address: str
    leads: bool
    profile: Profile | None  # None if it does not answer

    @property
    def http_address(self) -> Address | None:
        """Where it serves the API. One that listens everywhere is reached at its Raft host."""
        if not (self.profile and self.profile.http_address):
            return None
        http = read_address(self.profile.http_address)
        return http._replace(host=read_address(self.address).host) if http.host in ("0.0.0.0", "::") else http


class PeerHealth(NamedTuple):
    peer: Peer
    status: RaftStatus | None  # None if it does not answer
    is_healthy: bool  # it votes, follows the same leader as this server, and is not far behind


class Membership:
    """Changes raise Refused if nothing was changed, and Unavailable if there is no leader."""

    def __init__(
        self, raft: Raft[Outcome], forwarder: Forwarder, tuning: Tuning, level: Callable[[], int]
    ) -> None:
        self._level = level
        self._raft = raft
        self._forwarder = forwarder
        self._tuning = tuning
        self._vetting = asyncio.Lock()
        self._asking = asyncio.Lock()
        self._recent: tuple[float, int, list[PeerHealth]] | None = None

    async def peers(self) -> list[Peer]:
        """Lists the members as this server knows them, with or without a leader."""
        members, leader = self._raft.members, self._raft.leader
        profiles = await asyncio.gather(*map(self._forwarder.profile_of, members))
        return [Peer(each, each == leader, profile) for each, profile in zip(members, profiles, strict=True)]

    async def health(self, clock: Clock) -> list[PeerHealth]:
        """Asks each member how it is. Without a leader none is healthy."""
        own, least_index = self._raft.status, self._raft.commit_index - MAX_TRAILING_ENTRIES

        async def judge(address: str) -> PeerHealth:
            profile, status = await self._forwarder.profile_of(address), None
            if profile:
                with contextlib.suppress(RaftError, TimeoutError):
                    async with clock.timeout(_STATUS_PATIENCE_S):
                        status = await self._raft.status_of(address)
            is_healthy = (
                profile is not None
                and profile.votes
                and status is not None
                and status.leader is not None
                and (status.leader, status.term) == (own.leader, own.term)
                and status.last_index >= least_index
            )
            return PeerHealth(Peer(address, address == own.leader, profile), status, is_healthy)

        return await asyncio.gather(*map(judge, self._raft.members))

    async def recent_health(self, clock: Clock) -> tuple[int, list[PeerHealth]]:
        """Returns `health`, and the time at which it was asked. However many call, the members are spared."""
        async with self._asking:
            if self._recent is None or clock.monotonic() - self._recent[0] >= _RECENT_S:
                asked_at_ns, health = clock.time_ns(), await self.health(clock)
                self._recent = clock.monotonic(), asked_at_ns, health
            return self._recent[1:]

    async def add(self, address: str) -> None:
        """Returns once that server has caught up and is a member."""
        await self._forwarder.read_barrier()  # so that the long wait is not spent on a missing leader
        patience_s = self._tuning.catch_up_s + forwarding.PATIENCE_S
        accepted(await self._forwarder.send(AddPeer(address), patience_s))

    async def remove(self, address: str) -> None:
        await self._require_member(address)
        accepted(await self._forwarder.send(RemovePeer(address)))

    async def transfer_leadership(self, to: str | None) -> None:
        """Returns once that server, or any other if None, leads."""
        await (self._require_member(to) if to else self._forwarder.read_barrier())
        accepted(await self._forwarder.send(TransferLeadership(self._raft.leader or "", to)))

    async def serve(self, change: forwarding.Change) -> Outcome:
        """Carries a change out, as the leader. NotLeader sends the request on to the next leader."""
        raft = self._raft
        if not raft.is_leader:
            raise NotLeader("this server does not lead")
        try:
            match change:
                case AddPeer():
                    await raft.changes.add(change.address, partial(self._check_level, change.address))
                case RemovePeer():
                    await raft.changes.remove(change.address)
                case TransferLeadership(away_from, to):
                    if raft.leader != to if to else raft.leader == away_from:
                        await raft.changes.transfer(to)
                        raise NotLeader("the next leader confirms the transfer")
        except ChangeRefused as error:
            return Refusal("conflict", str(error))
        return Receipt(index=0)

    @contextlib.asynccontextmanager
    async def unchanging(self) -> AsyncIterator[bool]:
        """Lets no server pass as new enough to join while the block lasts. Gives false if one is joining."""
        async with self._vetting:
            yield self._raft.changes.candidate is None

    async def _check_level(self, address: str) -> None:
        async with self._vetting:
            profile = await self._forwarder.profile_of(address)
        if profile is None:
            raise ChangeRefused(f"{address} was not added: it does not answer")
        if profile.feature_level < self._level():
            raise ChangeRefused(
                f"{address} was not added: it knows feature level {profile.feature_level}, and the cluster "
                f"is at {self._level()}. Upgrade corral on it"
            )

    async def _require_member(self, address: str) -> None:
        # Checked here and not by the leader, to which a repeat of a removal looks just the same.
        await self._forwarder.read_barrier()
        if address not in self._raft.members:
            members = ", ".join(self._raft.members)
            raise Refused("not-found", f"{address} is not a member of the cluster, which has {members}")
