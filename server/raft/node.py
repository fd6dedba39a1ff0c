"""One server's Raft: puts the parts together and drives them from the event loop.

Every event ends by scheduling one `_pump`. So all the messages of one turn of the loop share a
sync, and nothing runs when nothing is due.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

import msgpack

from corral import __version__
from corral.server.io.clock import Clock, Timer
from corral.server.io.disk import Closeable, Disk
from corral.server.io.network import PeerNetwork
from corral.server.raft import guards
from corral.server.raft.applier import Applier, StateMachine
from corral.server.raft.changes import MembershipChanges
from corral.server.raft.consensus import Consensus
from corral.server.raft.directory import mark_diverged, open_directory
from corral.server.raft.errors import (
    ChangeRefused,
    HistoryDiffers,
    NotLeader,
    PeerUnreachable,
    RaftError,
    StorageError,
)
from corral.server.raft.identity import ClusterIdExchange
from corral.server.raft.peers.calls import Calls
from corral.server.raft.peers.channel import Channel
from corral.server.raft.peers.messages import CallReply, CallRequest, ConsensusMessage, Malformed, Message
from corral.server.raft.peers.transport import Transport
from corral.server.raft.proposals import Proposals
from corral.server.raft.reads import Reads
from corral.server.raft.replication import Replication
from corral.server.raft.snapshot_transfer import SnapshotReceiver, send_snapshot
from corral.server.raft.snapshots import Snapshots
from corral.server.raft.status import RaftStatus
from corral.server.raft.storage.chain import Fingerprint
from corral.server.raft.storage.cluster_id import is_settled
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tasks import Tasks
from corral.server.raft.tuning import Tuning

log = logging.getLogger(__name__)

R = TypeVar("R")

_NEVER = float("inf")
_TIMER_RESOLUTION_S = 0.001


class Raft(Generic[R]):
    """One server's replicated log.

    It is started once and stopped once. Indexes count entries, not commands.
    """

    def __init__(
        self,
        *,
        address: str,
        peers: Sequence[str],
        cluster_key: bytes,
        machine: StateMachine[R],
        clock: Clock,
        disk: Disk,
        network: PeerNetwork,
        random: random.Random,
        on_leadership: Callable[[bool], None],
        on_call: Callable[[bytes], Awaitable[bytes]],
        on_fatal: Callable[[BaseException], None],
        tuning: Tuning = Tuning(),  # noqa: B008 (it is frozen)
        join: Sequence[str] = (),
    ) -> None:
        """Sets up a server whose first members are `peers` and `address`.

        Later starts use the stored list.

        With `join`, there are none: this server waits to be added to the cluster of those servers.
        `on_leadership` is called with True and False in turn, False on stopping too. `on_call` serves a
        peer's `call`. `on_fatal` is called once Raft has stopped itself for good.
        """
        self._address = address
        self._first_members = () if join else tuple(sorted({address, *peers}))
        self._join = tuple(join)
        self._machine = machine
        self._clock = clock
        self._disk = disk
        self._random = random
        self._on_leadership = on_leadership
        self._on_call = on_call
        self._on_fatal = on_fatal
        self._tuning = tuning

        self._background = Tasks(self._fail)
        self._journal = Journal(disk, tuning.segment_bytes)
        self._proposals = Proposals[R](tuning, on_due=self._wake)
        self._applier = Applier(machine, self._journal, self._proposals.on_applied, clock, tuning)
        self._snapshots = Snapshots(machine, self._applier, self._journal, disk, self._background, tuning)
        self._receiver = SnapshotReceiver(self._snapshots, self._journal, disk)
        self._identity = ClusterIdExchange(address, self._join, self._journal, random)
        self._transport = Transport(
            address,
            cluster_key,
            cluster_id=lambda: self._journal.cluster_id,
            on_unsettled=partial(self._handle, self._greeted_without_id),
            on_connected=partial(self._handle, self._connected),
            on_message=partial(self._handle, self._received),
            on_disconnected=partial(self._handle, self._disconnected),
            network=network,
            clock=clock,
            background=self._background,
            tuning=tuning,
        )
        services = {
            "call": lambda _peer, payload: on_call(payload),
            "read": self._serve_read_index,
            "snapshot": self._serve_snapshot_chunk,
            "standing": self._serve_status,
        }
        self._calls = Calls(self._transport, services, self._background, tuning)
        self._reads = Reads(
            self._leading, self._ask_read_index, lambda: self._applier.index, self._background, tuning
        )
        self.changes = MembershipChanges(
            address, self._leading, self._wake, self._journal, self._transport, clock, tuning
        )

        self._consensus: Consensus | None = None  # Set while running.
        self._directory_lock: Closeable | None = None
        self._leader: str | None = None
        self._leader_since_ns = 0
        self._leader_changed = asyncio.Event()
        self._pump_is_scheduled = False
        self._timer: Timer | None = None
        self._timer_at = _NEVER

    async def start(self) -> None:
        """Opens the data directory and listens. Raises StorageError, or OSError if the address is taken."""
        try:
            self._directory_lock = self._disk.lock()
        except OSError as error:
            raise StorageError.of(error) from error
        try:
            # First, so that a mistaken address is not stored as a member.
            await self._transport.listen()
            await self._recover()
        except BaseException:
            await self.stop()
            raise
        self._consensus = Consensus(
            self._address,
            self._journal,
            self._transport,
            self._start_snapshot_transfer,
            lambda: self._machine.feature_level,
            self._wake,
            self._clock,
            self._random,
            self._tuning,
        )
        self._transport.start()
        self._wake()

    async def retire(self) -> None:
        """Hands over the lead, if that can be done soon, and never takes it again. For a planned stop."""
        if self._consensus:
            self._consensus.retire()
        if self.is_leader and len(self.members) > 1:
            try:
                await self.changes.resign()
                # The successor may need this server's vote.
                async with self._clock.timeout(self._tuning.handover_s):
                    while self._leader is None:
                        await self.leader_changed()
            except (ChangeRefused, TimeoutError) as error:
                log.warning(
                    "%(server)s could not hand over: %(error)s",
                    {"server": self._address, "error": str(error) or "nobody was elected"},
                )

    async def stop(self) -> None:
        """Writes nothing: all that was acknowledged is already on disk."""
        try:
            self._halt()
        finally:
            await self._background.join()
            self._receiver.close()
            self._journal.close()
            if self._directory_lock:
                self._directory_lock.close()
                self._directory_lock = None

    @property
    def leader(self) -> str | None:
        """The leader's address as far as this server knows, or None from the moment that it seems gone."""
        return self._leader

    @property
    def is_leader(self) -> bool:
        return self._leader == self._address

    @property
    def term(self) -> int:
        return self._journal.term

    @property
    def members(self) -> tuple[str, ...]:
        return self._journal.members

    @property
    def abstains(self) -> bool:
        """Whether this server may have forgotten promises, and so does not count towards a majority yet."""
        return self._journal.abstains

    @property
    def commit_index(self) -> int:
        return self._journal.commit_index

    @property
    def applied_index(self) -> int:
        return self._applier.index

    @property
    def status(self) -> RaftStatus:
        return RaftStatus(
            version=__version__,
            leader=self._leader,
            leader_since_ns=self._leader_since_ns,
            silent_s=self._consensus.silent_s if self._consensus else None,
            term=self.term,
            last_index=self._journal.last_index,
        )

    @property
    def last_contact_s(self) -> float:
        """The time since any leader last spoke, which is none on the leader."""
        return self._consensus.last_contact_s if self._consensus else 0.0

    async def status_of(self, peer: str) -> RaftStatus:
        """Asks a member for its status. Raises as `call` does."""
        if peer == self._address:
            return self.status
        return RaftStatus.decode(await self._calls.call(peer, "standing", b""))

    def propose(self, command: bytes) -> asyncio.Future[R]:
        """Commit and apply a command, after all proposed before it. Raises NotLeader or Overloaded.

        The future fails with OutcomeUnknown if leadership ends first. Cancelling it does not
        withdraw the command.
        """
        if not self.is_leader:
            raise NotLeader(f"{self._address} is not the leader")
        return self._proposals.add(command)

    async def read_barrier(self) -> None:
        """Wait until this server has applied every write that was acknowledged, anywhere, before now."""
        if self._leader is None:
            raise NotLeader("there is no leader")
        await self._reads.begin(wait_for_apply=True)

    async def call(self, peer: str, payload: bytes) -> bytes:
        """Ask a member's `on_call`. Raises Unreachable if the connection or the leader is lost."""
        if self._consensus is None:
            raise PeerUnreachable(f"{self._address} is not running")
        if peer == self._address:
            return await self._on_call(payload)
        return await self._calls.call(peer, "call", payload)

    async def leader_changed(self) -> None:
        await self._leader_changed.wait()

    async def snapshot(self) -> None:
        """Returns once all that is applied now is in a durable snapshot, and the log is trimmed."""
        if self._consensus is None:
            raise RaftError(f"{self._address} is not running")
        self._wake()
        await self._snapshots.request()

    async def compact(self) -> None:
        """Take a snapshot, and remove from the disk every older one and every entry that it covers.

        Followers that lack any of those entries are sent the snapshot. Raises RaftError if the server stops.
        """

        async def drop() -> None:
            await self._receiver.discard()
            await self._snapshots.drop_trailing_entries()

        await self.snapshot()
        # In the background, so that stopping waits for it, and a disk error stops the server.
        dropping = self._background.spawn(drop())
        await asyncio.wait([dropping])
        if dropping.cancelled() or dropping.exception():
            raise RaftError(f"{self._address} stopped before its log was compacted")

    async def _recover(self) -> None:
        try:
            await open_directory(
                self._disk, self._journal, self._snapshots, self._address, self._first_members, self._random
            )
        except OSError as error:
            raise StorageError.of(error) from error

    def _handle(self, event: Callable[..., None], *args: object) -> None:
        """Handles any event. After a failure the state is in doubt, so the server stops."""
        if self._consensus is None:
            return
        try:
            event(self._consensus, *args)
        except Malformed:
            self._wake()
            raise  # The peer's fault, found before it did harm. Its channel closes.
        except HistoryDiffers as finding:
            self._fail(mark_diverged(self._disk, finding))
        except Exception as error:
            self._fail(error)

    def _greeted_without_id(self, consensus: Consensus, channel: Channel) -> None:
        self._identity.on_greeted(channel, consensus.replication)

    def _connected(self, consensus: Consensus, channel: Channel) -> None:
        consensus.on_connected(channel.peer)
        self._wake()

    def _disconnected(self, consensus: Consensus, channel: Channel) -> None:
        self._calls.on_disconnected(channel)
        consensus.on_disconnected(channel.peer)
        self._set_leader(consensus.leader)
        self._wake()

    def _received(self, consensus: Consensus, channel: Channel, message: Message) -> None:
        match message:
            case _ if not is_settled(channel.own_cluster_id):
                self._identity.adopt(channel)
            case ConsensusMessage():
                consensus.receive(channel.peer, message)
                self._set_leader(consensus.leader)
                self._wake()
            case CallRequest():
                self._calls.on_request(channel, message)
            case CallReply():
                self._calls.on_reply(channel, message)

    def _wake(self) -> None:
        if not self._pump_is_scheduled:
            self._pump_is_scheduled = True
            asyncio.get_running_loop().call_soon(self._handle, self._pump)

    def _pump(self, consensus: Consensus) -> None:
        self._pump_is_scheduled = False
        next_index = self._journal.last_index + 1
        consensus.tick(self._proposals.take_entries(next_index) if consensus.takes_entries else ())
        self._transport.keep_connected(self._peers())
        self._transport.flush()
        self._set_leader(consensus.leader)
        self._applier.run(after_entry=self._snapshots.take_if_due)
        self._snapshots.take_if_due()
        self._reads.advance()

        deadline, now = consensus.deadline, self._clock.monotonic()
        has_entries = consensus.takes_entries and self._proposals.are_due
        if deadline <= now or self._applier.is_behind or has_entries:
            self._wake()
        elif deadline < self._timer_at:
            # A deadline that moves later, as at each heartbeat, leaves the timer to fire early.
            if self._timer:
                self._timer.cancel()
            self._timer = self._clock.call_later(max(deadline - now, _TIMER_RESOLUTION_S), self._on_timer)
            self._timer_at = deadline

    def _peers(self) -> tuple[str, ...]:
        members = self.members
        if self.changes.candidate:
            return (*members, self.changes.candidate)
        return members if self._address in members else members + self._join

    def _on_timer(self) -> None:
        # Not pumped here: after a stall, heartbeats waiting in the sockets must be read first.
        self._timer, self._timer_at = None, _NEVER
        self._wake()

    def _set_leader(self, leader: str | None) -> None:
        if leader == self._leader:
            return
        was_leader, self._leader = self.is_leader, leader
        self._leader_since_ns = self._clock.time_ns()
        if self._consensus:
            log.info(
                "%(server)s: the leader is %(leader)s in term %(term)d",
                {"server": self._address, "leader": leader or "unknown", "term": self.term},
            )
        self._proposals.abandon()
        self._reads.abandon()
        self._calls.abandon()
        self._leader_changed.set()
        self._leader_changed = asyncio.Event()
        if self.is_leader != was_leader:
            self._on_leadership(self.is_leader)

    def _leading(self) -> Replication | None:
        return self._consensus.replication if self._consensus else None

    async def _ask_read_index(self) -> int:
        assert self._leader is not None, "reads are abandoned when the leader is lost"
        committed = msgpack.packb(self._journal.committed)
        return int.from_bytes(await self._calls.call(self._leader, "read", committed))

    async def _serve_read_index(self, peer: str, payload: bytes) -> bytes:
        if (leadership := self._leading()) is None:
            raise NotLeader(f"{self._address} is not the leader")
        committed = Fingerprint(*msgpack.unpackb(payload)) if payload else None
        if not guards.holds_committed(committed, self._journal):
            raise NotLeader(f"{self._address} does not lead the history that {peer} has")
        leadership.tell_commit(peer)
        self._wake()
        return (await self._reads.begin(wait_for_apply=False)).to_bytes(8)

    async def _serve_status(self, _peer: str, _payload: bytes) -> bytes:
        return self.status.encode()

    async def _serve_snapshot_chunk(self, peer: str, payload: bytes) -> bytes:
        try:
            return await self._receiver.receive(peer, payload)
        except PeerUnreachable:
            raise
        except Exception as error:
            self._fail(error)
            raise PeerUnreachable(f"{self._address} has stopped") from error
        finally:
            self._wake()

    def _start_snapshot_transfer(self, peer: str) -> None:
        async def transfer(leadership: Replication) -> None:
            call = partial(self._calls.call, peer, "snapshot")
            try:
                index = await send_snapshot(leadership.term, self._snapshots, self._disk, call, self._tuning)
            except StorageError:
                raise
            except RaftError as error:
                log.info(
                    "sending a snapshot to %(peer)s failed, and will be tried again: %(error)s",
                    {"peer": peer, "error": error},
                )
                await self._clock.sleep(self._tuning.election_timeout_s)
                leadership.on_snapshot_failed(peer)
            else:
                if leadership is self._leading():
                    leadership.on_snapshot_delivered(peer, index)
            self._wake()

        leadership = self._leading()
        assert leadership is not None
        self._background.spawn(transfer(leadership))

    def _halt(self) -> None:
        self._consensus = None
        if self._timer:
            self._timer.cancel()
        self._transport.close()
        self._snapshots.close()
        self._calls.abandon()
        self._background.cancel()
        self._set_leader(None)

    def _fail(self, error: BaseException) -> None:
        if self._consensus is None:
            return
        try:
            self._halt()
        finally:
            self._on_fatal(StorageError.of(error) if isinstance(error, OSError) else error)
