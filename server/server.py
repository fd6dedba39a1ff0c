"""One server, as the HTTP API sees it: write, read, watch."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from functools import partial
from operator import attrgetter
from random import Random

from corral.config.settings import DEFAULT_GANG_WAIT_S
from corral.fsm import commands
from corral.fsm.commands import Command, Outcome, Receipt, Refusal, Refused
from corral.fsm.levels import CLOCK_LEVEL, FEATURE_LEVEL, SHARE_LEVEL
from corral.fsm.records.base import SECOND
from corral.fsm.store import holders
from corral.fsm.store.effects import Effects
from corral.fsm.store.holders import H
from corral.fsm.store.schema import SCHEMAS
from corral.fsm.store.state import State
from corral.server.agreement import keep_comparing
from corral.server.errors import accepted
from corral.server.faults import Faults
from corral.server.forwarding import (
    UNSTORABLE,
    Answer,
    Forwarder,
    Heartbeat,
    Profile,
    Queues,
    Request,
    Write,
    unstorable,
)
from corral.server.io.clock import Clock
from corral.server.io.disk import Disk
from corral.server.io.network import PeerNetwork
from corral.server.keyring import Keyring, WrongKey
from corral.server.leader.collector import Retention, collect
from corral.server.leader.controller import Propose, propose_with_retry
from corral.server.leader.leader import GAUGES, Leader, Loop
from corral.server.membership import Membership
from corral.server.metrics import Metrics
from corral.server.queue_messages import AskQueue, QueueReport
from corral.server.raft.errors import NotLeader, RaftError
from corral.server.raft.node import Raft
from corral.server.raft.tasks import Tasks
from corral.server.raft.tuning import Tuning
from corral.server.replica import Replica
from corral.server.sealing import Scrubber, keep_sealed
from corral.server.timekeeping import SteadyClock, Timekeeper
from corral.server.upgrades import Upgrades

log = logging.getLogger(__name__)

_END_OF_TIME_NS = 2**63 - 1
_DRAIN_S = 2.0
# How long a leader goes on after a bug has put what it derived in doubt. It doubles each time.
_FIRST_REBUILD_AFTER_S, _LAST_REBUILD_AFTER_S = 0.5, 300.0


class Server:
    """One server. `write`, `heartbeat` and `read_barrier` work on any, and raise Unavailable or Busy."""

    def __init__(
        self,
        *,
        name: str,
        address: str,
        peers: Sequence[str],
        cluster_key: bytes,
        heartbeat_ttl_s: float,
        clock: Clock,
        disk: Disk,
        network: PeerNetwork,
        random: Random,
        gang_wait_s: float = DEFAULT_GANG_WAIT_S,
        retention: Retention | None = None,
        tuning: Tuning | None = None,
        join: Sequence[str] = (),
        previous_keys: Sequence[bytes] = (),
    ) -> None:
        """Takes `random` to make keys and request ids: outside tests, pass a SystemRandom.

        `previous_keys` are earlier cluster keys. They only open what was sealed under them.
        """
        tuning = tuning or Tuning()
        self.name = name
        self.address = address
        self.http_address = ""  # set by whoever serves its API
        self.heartbeat_ttl_s = heartbeat_ttl_s
        self.gang_wait_s = gang_wait_s
        self.clock = clock = SteadyClock(clock)
        self.metrics = Metrics()
        self.leader: Leader | None = None  # set while this server leads, once its epoch has begun
        self.writes_under_way = 0
        self._retention = retention or Retention()
        self._random = random
        self._disk = disk
        self._faults = Faults(self.metrics, clock)
        self.keyring = Keyring(cluster_key, previous_keys, random)
        self._replica = Replica(self._faults)
        self.watchers = self._replica.watchers
        self.history = self._replica.history
        self.raft: Raft[Outcome] = Raft(
            address=address,
            peers=peers,
            cluster_key=cluster_key,
            machine=self._replica,
            clock=clock,
            disk=disk,
            network=network,
            random=random,
            on_leadership=self._on_leadership,
            on_call=lambda payload: self._forwarder.on_call(payload),
            on_fatal=self._on_fatal,
            tuning=tuning,
            join=join,
        )
        self._forwarder: Forwarder = Forwarder(self.raft, clock, self._serve, self._profile)
        self.membership = Membership(self.raft, self._forwarder, tuning, lambda: self.state.feature_level)
        self.upgrades = Upgrades(
            lambda: self.state, self.read_barrier, self.membership, self.keyring, clock, random
        )
        self.scrubber = Scrubber(disk, self.raft.compact)
        self._keys_changed = asyncio.Event()
        self._replica.on_keys = self._on_keys
        self._timekeeper = Timekeeper(
            clock, self._forwarder, address, lambda: self.raft.members, self._step_clock, self._take_jump
        )
        self._replica.on_shift = self._timekeeper.follow_shift
        self._leading: asyncio.Task[None] | None = None
        self._takes_writes = asyncio.Event()  # cleared from winning the lead until the state is up to date
        self._takes_writes.set()
        self._in_doubt = asyncio.Event()
        self._tasks = Tasks(self._on_fatal)
        self._failure: BaseException | None = None
        self._failed = asyncio.Event()
        self._add_gauges()

    @property
    def state(self) -> State:
        """The replicated state, for reading. Ask again after each await: a snapshot replaces it."""
        return self._replica.state

    async def start(self) -> None:
        """Loads the state and joins Raft. Raises StorageError, FormatError, WrongKey or OSError."""
        await self.raft.start()
        try:
            self.keyring.check(self.state)  # Raft takes its first step only once this task waits
        except WrongKey:
            await self.raft.stop()
            raise
        self._tasks.spawn(self._scrub())
        comparing = keep_comparing(lambda: self.state, self.raft, self._forwarder, self.address, self.clock)
        self._tasks.spawn(comparing)
        self._tasks.spawn(self._timekeeper.run())
        self._tasks.spawn(self.metrics.probe_loop_lag(self.clock))

    async def retire(self) -> None:
        """Hands over the lead, and finishes the requests under way, before a planned stop."""
        await self.raft.retire()
        await self._forwarder.drain(_DRAIN_S)

    async def stop(self) -> None:
        await self.raft.stop()
        self._on_leadership(False)
        self._tasks.cancel()
        await self._tasks.join()

    async def failed(self) -> BaseException:
        """Returns if the server cannot go on, as after a disk error. The process should then exit."""
        await self._failed.wait()
        assert self._failure is not None
        return self._failure

    async def write(self, command: Command) -> Receipt:
        """Returns once the command is on most servers' disks and applied. Raises Refused."""
        self.writes_under_way += 1
        try:
            await self.upgrades.check(command)
            return accepted(await self._forwarder.send(Write(self._random.randbytes(16), command)))
        finally:
            self.writes_under_way -= 1

    @property
    def leads_with_all_applied(self) -> bool:
        """Whether `state` is current, unless another server has taken the lead and this has yet to hear."""
        is_leading = self.leader is not None and self.raft.is_leader and self._takes_writes.is_set()
        is_applied = self.raft.applied_index >= self.raft.commit_index
        return is_leading and is_applied and self.state.feature_level == FEATURE_LEVEL

    async def write_as_leader(
        self, command: Command, judge_again: Callable[[], Awaitable[Command]]
    ) -> Receipt:
        """Writes a command that was judged by `state`, with no wait since `leads_with_all_applied` held.

        Its commit proves that the state was current, as a read barrier would have. If the lead is lost
        first, the command is replaced by what `judge_again` returns, unless it has taken effect.
        """
        request_id = self._random.randbytes(16)

        async def revise() -> Write | Outcome:
            await self.read_barrier()  # a later leader's, so the first try is applied by then or never
            return self.state.requests.outcome(request_id) or Write(request_id, await judge_again())

        self.writes_under_way += 1
        try:
            return accepted(await self._forwarder.send_from_leader(Write(request_id, command), revise))
        finally:
            self.writes_under_way -= 1

    async def heartbeat(
        self, node_id: str, secret_id: str, run_id: str = "", ended_run_id: str = ""
    ) -> Receipt:
        """Tells the leader that a node is alive.

        Raises Refused for an unknown node, a wrong secret, or a run that does not hold the node.
        """
        return accepted(await self._forwarder.send(Heartbeat(node_id, secret_id, run_id, ended_run_id)))

    async def ask_queue(self, asked: AskQueue) -> QueueReport:
        """Returns the leader's account of the queue. Raises Refused until all servers are upgraded."""
        await self.upgrades.require(SHARE_LEVEL, "Seeing the queue")
        if not isinstance(answer := await self._forwarder.ask(asked), QueueReport):
            raise Refused("internal", f"the leader cannot tell of its queue: {answer}")
        return answer

    async def read_barrier(self) -> None:
        """Waits until `state` holds every write that was acknowledged before the call."""
        await self._forwarder.read_barrier()

    def opened(self, holder: H) -> H:
        """Returns a variable, a token or a node, just read from `state`, with its secret in clear."""
        return self.keyring.opened(self.state, holder)

    async def collect_garbage(self) -> None:
        """Delete now all that is no longer needed, whatever its age."""
        await self.read_barrier()
        await collect(self.state, self.write, _END_OF_TIME_NS, Retention(0, 0, 0), self._faults)

    async def adopt(self, archived: State, *, without_secrets: bool = False) -> None:
        """Readies an archive's state for `restore`: at this cluster's level, and sealed under its key.

        Raises Refused or SealingError.
        """
        await self.read_barrier()
        await self.upgrades.require(archived.feature_level, "Restoring this archive")
        archived.feature_level, data_keys = self.state.feature_level, self.state.data_keys
        if without_secrets:
            await self._disk.run(lambda: holders.drop_secrets(archived))
        await self._disk.run(lambda: self.keyring.take_over(archived, data_keys))

    async def restore(self, stream: AsyncIterable[bytes]) -> Receipt:
        """Replace the whole cluster's state with that in a `snapshot.as_stream`, or change nothing."""
        restore_id, size = self._random.randbytes(16), 0
        async for piece in stream:
            await self.write(commands.StageRestore(restore_id, size, piece))
            size += len(piece)
        return await self.write(commands.FinishRestore(restore_id, size))

    def _profile(self) -> Profile:
        queues = None
        if self.leader is not None:
            broker, blocked = self.leader.statistics()
            queues = Queues(broker.ready, broker.in_flight, broker.waiting, broker.delayed, blocked.blocked)
        return Profile(
            self.name,
            not self.raft.abstains,
            queues,
            FEATURE_LEVEL,
            self.raft.applied_index,
            self.state.failures,
            self.clock.time_ns(),
            self.clock.machine.time_ns(),
            self.http_address,
        )

    def _take_jump(self, by_ns: int, is_taken_by_most: bool) -> None:
        """Has the cluster take the new time.

        Each server steps as it applies the shift of the timers, so the next leader has done both or neither.
        """
        if self.state.feature_level < CLOCK_LEVEL or (is_taken_by_most and not self.raft.is_leader):
            self._step_clock(by_ns)
        elif self.leader is not None:  # so any earlier shift has been applied
            with contextlib.suppress(RaftError):  # the timekeeper tries again
                self._propose(commands.ShiftTimers(by_ns))
                self._on_leadership(True)  # which holds writes back until the shift is applied

    def _step_clock(self, by_ns: int) -> None:
        log.warning("the server's time is stepped by %(seconds)+d s", {"seconds": by_ns // SECOND})
        self.clock.step(by_ns)
        if self.leader is not None:
            self._on_leadership(True)  # its own timers are set by the old time, so it starts over

    async def _serve(self, request: Request) -> Answer:
        try:
            if isinstance(request, Write):
                return await self._serve_write(request)
            if not isinstance(request, Heartbeat | AskQueue):
                return await self.membership.serve(request)
            if self.leader is None:
                raise NotLeader("this server has not taken the lead")
            if isinstance(request, AskQueue):
                return await self.leader.queue_report(request)
            return await self.leader.heartbeats.receive(request)
        except Refused as refused:
            return Refusal(refused.kind, refused.message)

    async def _serve_write(self, write: Write) -> Outcome:
        await self._takes_writes.wait()
        if not self.raft.is_leader:
            raise NotLeader("this server does not lead")
        if self.leader is not None:
            self.leader.admit(write.command)
        try:
            data = self._encoded(self.keyring.seal_command(self.state, write.command), write.request_id)
            decoded = commands.decode_proposal(data)
        except UNSTORABLE as error:
            return unstorable(error)
        outcome = self._commit(data)
        self._replica.decoded[data] = decoded
        try:
            return await outcome
        finally:
            self._replica.decoded.pop(data, None)

    def _propose(self, command: Command, *, epoch: int | None = None) -> asyncio.Future[Outcome]:
        data = self._encoded(command, self._random.randbytes(16), epoch)
        return self._commit(data, is_plan=isinstance(command, commands.ApplyPlan))

    def _encoded(self, command: Command, request_id: bytes, epoch: int | None = None) -> bytes:
        level = command.level if isinstance(command, commands.RaiseLevel) else self.state.feature_level
        return commands.encode_proposal(
            commands.Proposal(request_id, self.clock.time_ns(), epoch, command, level)
        )

    def _commit(self, data: bytes, *, is_plan: bool = False) -> asyncio.Future[Outcome]:
        started = self.clock.monotonic()

        def measure(done: asyncio.Future[Outcome]) -> None:
            if not done.cancelled() and done.exception() is None:
                now = self.clock.monotonic()
                self.metrics.commit_seconds.observe(now - started)
                self.metrics.commits.observe(now - started, now)
                if is_plan:
                    self.metrics.plans.observe(now - started, now)

        outcome = self.raft.propose(data)
        outcome.add_done_callback(measure)
        return outcome

    def _on_leadership(self, leading: bool) -> None:
        self._drop_leader()
        (self._takes_writes.clear if leading else self._takes_writes.set)()
        if self._leading is not None:
            self._leading.cancel()
        self._leading = self._tasks.spawn(self._lead()) if leading else None

    def _drop_leader(self) -> None:
        if self.leader is not None:
            self.leader.halt()
        self._replica.on_effects = self.leader = None

    async def _lead(self) -> None:
        """Leads epoch after epoch. One ends early if a bug has put what was derived for it in doubt."""
        pause_s = _FIRST_REBUILD_AFTER_S
        while True:
            epoch = await self._begin_epoch()
            self._in_doubt.clear()
            async with asyncio.TaskGroup() as group:
                duties = group.create_task(self._lead_in(epoch))
                await self._in_doubt.wait()
                await self.clock.sleep(pause_s)
                self._drop_leader()
                duties.cancel()
            pause_s = min(2 * pause_s, _LAST_REBUILD_AFTER_S)

    async def _lead_in(self, epoch: int) -> None:
        propose = partial(self._propose, epoch=epoch)
        write = partial(propose_with_retry, propose, self.clock)
        await self.upgrades.raise_if_new(write)
        log.info("%(name)s leads, in epoch %(epoch)d", {"name": self.name, "epoch": epoch})
        self._takes_writes.set()
        duties: dict[str, Loop] = {
            "upgrades": partial(self.upgrades.raise_when_all_can, write),
            "sealing": partial(keep_sealed, self.state, write, self.keyring, self._keys_changed, self.clock),
        }
        with self._faults.contained("leader", then=self._in_doubt.set):
            await self._new_leader(propose).run(duties)

    def _new_leader(self, propose: Propose) -> Leader:
        self.leader = Leader(
            self.state,
            propose,
            heartbeat_ttl_s=self.heartbeat_ttl_s,
            gang_wait_s=self.gang_wait_s,
            retention=self._retention,
            clock=self.clock,
            random=Random(self._random.getrandbits(64)),
            metrics=self.metrics,
            on_doubt=self._in_doubt.set,
        )
        return self.leader

    def _on_effects(self, effects: Effects) -> None:
        if effects.restored:
            self._on_leadership(True)  # all that the leader had derived is void, so it starts over
        elif self.leader is not None:
            self.leader.on_effects(effects)

    async def _begin_epoch(self) -> int:
        """Commits a new epoch and returns it. By then all that earlier leaders committed is applied."""
        while True:
            try:
                epoch = accepted(await self._propose(commands.BeginEpoch())).index
                if self.state.epoch == epoch:  # or else a restore was applied right behind it
                    self.keyring.check(self.state)
                    self._replica.on_effects = self._on_effects
                    return epoch
            except Refused:
                await self.clock.sleep(_FIRST_REBUILD_AFTER_S)
            except RaftError:
                await self.clock.sleep(0.01)  # a full queue; losing the lead cancels this task

    def _on_keys(self) -> None:
        self._keys_changed.set()
        self.scrubber.due.set()

    async def _scrub(self) -> None:
        with contextlib.suppress(RaftError):  # Raft has stopped, and has said why
            await self.scrubber.run(lambda: self.state)

    def _on_fatal(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._failed.set()

    def _size_of(self, table: str) -> int:
        return len(self.state.table(table))

    def _add_gauges(self) -> None:
        def on_leader(path: str) -> Callable[[], float]:
            return lambda: attrgetter(path)(self.leader.statistics()) if self.leader else 0

        gauge = self.metrics.gauge
        gauge("raft_leader", "1 on the leader", lambda: self.raft.is_leader)
        gauge("raft_term", "The current term", lambda: self.raft.term)
        gauge("raft_applied_index", "The last Raft entry applied here", lambda: self.raft.applied_index)
        gauge("feature_level", "The cluster's feature level", lambda: self.state.feature_level)
        gauge("state_index", "The state machine's own index", lambda: self.state.index)
        gauge("state_nodes", "Stored nodes", lambda: len(self.state.nodes))
        gauge("state_jobs", "Stored jobs", lambda: len(self.state.job_versions))
        gauge("state_evals", "Stored evaluations", lambda: len(self.state.evals))
        gauge("state_allocs", "Stored allocations", lambda: len(self.state.allocs))
        for name in SCHEMAS:
            gauge(f"state_{name}", f"Stored {name.replace('_', ' ')}", partial(self._size_of, name))
        gauge(
            "nodes_held_back",
            "Silent nodes, while they are too many to be marked down",
            lambda: self.leader.heartbeats.held_back if self.leader else 0,
        )
        gauge("blocking_queries", "Queries that wait for a change", lambda: len(self.watchers))
        gauge("event_history_bytes", "What is kept for the event stream, roughly", lambda: self.history.size)
        for path, meaning in GAUGES.items():
            gauge(path.replace(".", "_"), meaning, on_leader(path))
