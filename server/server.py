"""One server, as the HTTP API sees it: write, read, watch."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable, Coroutine, Sequence
from operator import attrgetter
from random import Random
from typing import Any

from corral.config.settings import DEFAULT_GANG_WAIT_S
from corral.fsm.commands import (
    BeginEpoch,
    Command,
    DispatchJob,
    FinishRestore,
    Outcome,
    Proposal,
    Receipt,
    Refusal,
    Refused,
    RegisterJob,
    StageRestore,
    encode_proposal,
)
from corral.fsm.effects import Effects
from corral.fsm.state import State
from corral.server.clock import Clock
from corral.server.collector import Retention, collect
from corral.server.disk import Disk
from corral.server.forwarding import Forwarder, Heartbeat, Profile, Queues, Request, Write
from corral.server.leader import GAUGES, Leader
from corral.server.membership import Membership
from corral.server.metrics import Metrics
from corral.server.network import Network
from corral.server.raft import NotLeader, Raft, RaftError, Tuning
from corral.server.replica import Replica

log = logging.getLogger(__name__)

_END_OF_TIME_NS = 2**63 - 1
_DRAIN_S = 2.0


class Server:
    """`write`, `heartbeat` and `read_barrier` work on any server. They raise Unavailable or Busy."""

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
        network: Network,
        random: Random,
        gang_wait_s: float = DEFAULT_GANG_WAIT_S,
        retention: Retention | None = None,
        tuning: Tuning | None = None,
        join: Sequence[str] = (),
    ) -> None:
        """`random` makes request ids, which must never repeat: outside tests, pass a SystemRandom."""
        tuning = tuning or Tuning()
        self.name = name
        self.address = address
        self.heartbeat_ttl_s = heartbeat_ttl_s
        self.gang_wait_s = gang_wait_s
        self.clock = clock
        self.metrics = Metrics()
        self.leader: Leader | None = None  # set while this server leads, once its epoch has begun
        self.writes_under_way = 0
        self._retention = retention or Retention()
        self._random = random
        self._replica = Replica()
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
        self.membership = Membership(self.raft, self._forwarder, tuning)
        self._leading: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._failed = asyncio.Event()
        self._add_gauges()

    @property
    def state(self) -> State:
        """For reading. Ask again after each await: a snapshot from the leader replaces it."""
        return self._replica.state

    async def start(self) -> None:
        await self.raft.start()
        self._spawn(self.metrics.probe_loop_lag(self.clock))

    async def retire(self) -> None:
        """Before a planned stop: hand over the lead, and finish the requests under way."""
        await self.raft.retire()
        await self._forwarder.drain(_DRAIN_S)

    async def stop(self) -> None:
        await self.raft.stop()
        self._on_leadership(False)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def failed(self) -> BaseException:
        """Returns if the server cannot go on, as after a disk error. The process should then exit."""
        await self._failed.wait()
        assert self._failure is not None
        return self._failure

    async def write(self, command: Command) -> Receipt:
        """Returns once the command is on most servers' disks and applied. Raises Refused."""
        self.writes_under_way += 1
        try:
            return _accepted(await self._forwarder.send(Write(self._random.randbytes(16), command)))
        finally:
            self.writes_under_way -= 1

    async def heartbeat(self, node_id: str, secret_id: str) -> Receipt:
        """Raises Refused for an unknown node or a wrong secret."""
        return _accepted(await self._forwarder.send(Heartbeat(node_id, secret_id)))

    async def read_barrier(self) -> None:
        """Once this returns, `state` holds every write that was acknowledged before the call."""
        await self._forwarder.read_barrier()

    async def collect_garbage(self) -> None:
        """Delete now all that is no longer needed, whatever its age."""
        await self.read_barrier()
        await collect(self.state, self.write, _END_OF_TIME_NS, Retention(0, 0, 0))

    async def restore(self, stream: AsyncIterable[bytes]) -> Receipt:
        """Replace the whole cluster's state with that in a `snapshot.as_stream`, or change nothing."""
        restore_id, size = self._random.randbytes(16), 0
        async for piece in stream:
            await self.write(StageRestore(restore_id, size, piece))
            size += len(piece)
        return await self.write(FinishRestore(restore_id, size))

    def _profile(self) -> Profile:
        queues = None
        if self.leader is not None:
            broker, blocked = self.leader.statistics()
            queues = Queues(broker.ready, broker.in_flight, broker.waiting, broker.delayed, blocked.blocked)
        return Profile(self.name, not self.raft.abstains, queues)

    async def _serve(self, request: Request) -> Outcome:
        if isinstance(request, Write):
            if self.leader is not None and isinstance(request.command, RegisterJob | DispatchJob):
                self.leader.check_room_for_a_job()
            return await self._propose(request.command, request_id=request.request_id)
        if not isinstance(request, Heartbeat):
            return await self.membership.serve(request)
        if self.leader is None:
            raise NotLeader("this server has not taken the lead")
        return await self.leader.heartbeats.receive(request.node_id, request.secret_id)

    def _propose(
        self, command: Command, *, request_id: bytes | None = None, epoch: int | None = None
    ) -> asyncio.Future[Outcome]:
        proposal = Proposal(request_id or self._random.randbytes(16), self.clock.time_ns(), epoch, command)
        started = self.clock.monotonic()

        def measure(done: asyncio.Future[Outcome]) -> None:
            if not done.cancelled() and done.exception() is None:
                self.metrics.commit_seconds.observe(self.clock.monotonic() - started)

        outcome = self.raft.propose(encode_proposal(proposal))
        outcome.add_done_callback(measure)
        return outcome

    def _on_leadership(self, leading: bool) -> None:
        if self.leader is not None:
            self.leader.halt()
        self._replica.on_effects = self.leader = None
        if self._leading is not None:
            self._leading.cancel()
        self._leading = self._spawn(self._lead()) if leading else None

    async def _lead(self) -> None:
        epoch = await self._begin_epoch()
        log.info("%(name)s leads, in epoch %(epoch)d", {"name": self.name, "epoch": epoch})
        self.leader = Leader(
            self.state,
            lambda command: self._propose(command, epoch=epoch),
            heartbeat_ttl_s=self.heartbeat_ttl_s,
            gang_wait_s=self.gang_wait_s,
            retention=self._retention,
            clock=self.clock,
            random=Random(self._random.getrandbits(64)),
            metrics=self.metrics,
        )
        self._replica.on_effects = self._on_effects
        await self.leader.run()

    def _on_effects(self, effects: Effects) -> None:
        if effects.restored:
            self._on_leadership(True)  # all that the leader had derived is void, so it starts over
        elif self.leader is not None:
            self.leader.on_effects(effects)

    async def _begin_epoch(self) -> int:
        """Once this is applied, so is all that earlier leaders committed."""
        while True:
            try:
                epoch = _accepted(await self._propose(BeginEpoch())).index
                if self.state.epoch == epoch:  # or else a restore was applied right behind it
                    return epoch
            except RaftError:
                await self.clock.sleep(0.01)  # a full queue; losing the lead cancels this task

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def reap(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._on_fatal(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(reap)
        return task

    def _on_fatal(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._failed.set()

    def _add_gauges(self) -> None:
        def on_leader(path: str) -> Callable[[], float]:
            return lambda: attrgetter(path)(self.leader.statistics()) if self.leader else 0

        gauge = self.metrics.gauge
        gauge("raft_leader", "1 on the leader", lambda: self.raft.is_leader)
        gauge("raft_term", "The current term", lambda: self.raft.term)
        gauge("raft_applied_index", "The last Raft entry applied here", lambda: self.raft.applied_index)
        gauge("state_index", "The state machine's own index", lambda: self.state.index)
        gauge("state_nodes", "Stored nodes", lambda: len(self.state.nodes))
        gauge("state_jobs", "Stored jobs", lambda: len(self.state.job_versions))
        gauge("state_evals", "Stored evaluations", lambda: len(self.state.evals))
        gauge("state_allocs", "Stored allocations", lambda: len(self.state.allocs))
        gauge("blocking_queries", "Queries that wait for a change", lambda: len(self.watchers))
        gauge("event_history_bytes", "What is kept for the event stream, roughly", lambda: self.history.size)
        for path, meaning in GAUGES.items():
            gauge(path.replace(".", "_"), meaning, on_leader(path))


def _accepted(outcome: Outcome) -> Receipt:
    if isinstance(outcome, Refusal):
        raise Refused(outcome.kind, outcome.message)
    return outcome
