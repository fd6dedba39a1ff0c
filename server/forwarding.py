"""Gets a request to the leader from any server, through an election if need be."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

import msgspec

from corral.fsm.commands import Command, FormatError, Outcome, Receipt, Refusal
from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.base import Record
from corral.server.errors import Busy, Unavailable
from corral.server.io.clock import Clock
from corral.server.io.timeouts import Timeouts
from corral.server.queue_messages import AskQueue, QueueReport
from corral.server.raft.errors import NotLeader, OutcomeUnknown, Overloaded, PeerUnreachable, RaftError
from corral.server.raft.node import Raft

PATIENCE_S = 5.0
RETRY_AFTER_S = 0.02

T = TypeVar("T")


class Write(Record, frozen=True, tag=True):
    """A command for the leader. It is safe to send twice: the state machine knows a repeat by its id."""

    request_id: bytes
    command: Command


class Heartbeat(Record, frozen=True, tag=True):
    node_id: str
    secret_id: str
    run_id: str = ""
    ended_run_id: str = ""  # an earlier run, which the agent knows to have ended


class AddPeer(Record, frozen=True, tag=True):
    address: str


class RemovePeer(Record, frozen=True, tag=True):
    address: str


class TransferLeadership(Record, frozen=True, tag=True):
    """Asks a leader to hand over. It names that leader, so that a repeat does not depose the next too."""

    away_from: str
    to: str | None


Change = AddPeer | RemovePeer | TransferLeadership
Request = Write | Heartbeat | Change | AskQueue
Answer = Outcome | QueueReport


class Queues(Record, frozen=True):
    """Evaluations by stage, which only the leader counts."""

    ready: int
    in_flight: int
    waiting: int
    delayed: int
    blocked: int


class Profile(Record, frozen=True, tag=True):
    """What a server tells its peers about itself: its name, feature level, queues and clocks."""

    name: str
    votes: bool
    queues: Queues | None = None  # while it leads
    feature_level: int = FIRST_LEVEL  # the highest that it knows
    applied_index: int = 0  # in Raft's log
    failures: int = 0  # of commands, up to there
    time_ns: int = 0  # what it goes by
    wall_ns: int = 0  # what its machine's clock says
    http_address: str = ""  # where it passes requests on to the nodes that have a tunnel to it


_ASK_PROFILE = b""
_PROFILE_PATIENCE_S = 0.5


class _Declined(Record, frozen=True, tag=True):
    """The peer does not lead, or is too busy to take the request."""

    busy: bool
    reason: str


_REQUESTS = msgspec.msgpack.Decoder(Request)
_REPLIES = msgspec.msgpack.Decoder(Receipt | Refusal | QueueReport | _Declined)


# Only decoding checks a record's limits, and a command that is in the log but cannot be read stops every
# server. So a write is refused if encoding it, or decoding that, raises one of these.
UNSTORABLE = msgspec.MsgspecError, FormatError, OverflowError, UnicodeError, RecursionError


def unstorable(error: BaseException) -> Refusal:
    cause = error.__cause__ if isinstance(error, FormatError) else None
    return Refusal("invalid", f"the request cannot be stored: {cause or error}")


class Forwarder:
    def __init__(
        self,
        raft: Raft[Outcome],
        clock: Clock,
        serve: Callable[[Request], Awaitable[Answer]],
        profile: Callable[[], Profile],
    ) -> None:
        """Takes `serve`, which carries a request out on this server or raises NotLeader."""
        self._raft = raft
        self._clock = clock
        self._serve = serve
        self._profile = profile
        self._tokens = count()
        self._under_way: dict[int, asyncio.Task[Any]] = {}  # by token, oldest first
        self._timeouts: dict[float, Timeouts] = {}  # by length
        self._late: set[int] = set()
        self._one_ended: asyncio.Event | None = None  # from the first `drain` on

    async def send(self, request: Write | Heartbeat | Change, patience_s: float = PATIENCE_S) -> Outcome:
        outcome = await self.ask(request, patience_s)
        assert not isinstance(outcome, QueueReport)
        return outcome

    async def send_from_leader(
        self, write: Write, revise: Callable[[], Awaitable[Write | Outcome]]
    ) -> Outcome:
        """Tries a write here at once. If the lead is lost, `revise` gives its outcome, or what to send."""
        is_tried = is_revised = False

        async def attempt() -> Answer:
            nonlocal write, is_tried, is_revised
            if not is_tried:
                is_tried = True
                return await self._serve(write)
            if not is_revised:
                try:
                    revised = await revise()
                except Busy as error:
                    raise Overloaded(str(error)) from error
                if not isinstance(revised, Write):
                    return revised
                write, is_revised = revised, True
            return await self._try(write)

        outcome = await self._persist(attempt, PATIENCE_S)
        assert not isinstance(outcome, QueueReport)
        return outcome

    async def ask(self, request: Request, patience_s: float = PATIENCE_S) -> Answer:
        return await self._persist(partial(self._try, request), patience_s)

    async def read_barrier(self) -> None:
        await self._persist(self._raft.read_barrier, PATIENCE_S)

    async def profile_of(self, address: str) -> Profile | None:
        """Asks a server for its profile. Returns None if it does not answer."""
        with contextlib.suppress(RaftError, TimeoutError):
            async with self._clock.timeout(_PROFILE_PATIENCE_S):
                return msgspec.msgpack.decode(await self._raft.call(address, _ASK_PROFILE), type=Profile)
        return None

    async def drain(self, patience_s: float) -> None:
        """Wait for the requests that are under way now."""
        last, self._one_ended = next(self._tokens), self._one_ended or asyncio.Event()
        with contextlib.suppress(TimeoutError):
            async with self._clock.timeout(patience_s):
                while next(iter(self._under_way), last) < last:
                    self._one_ended.clear()
                    await self._one_ended.wait()

    async def on_call(self, payload: bytes) -> bytes:
        """Serves a peer's `send` or `profile_of`."""
        if payload == _ASK_PROFILE:
            return msgspec.msgpack.encode(self._profile())
        reply: Answer | _Declined
        try:
            reply = await self._decode_and_serve(payload)
        except (NotLeader, OutcomeUnknown, Overloaded) as error:
            reply = _Declined(isinstance(error, Overloaded), str(error))
        return msgspec.msgpack.encode(reply)

    async def _try(self, request: Request) -> Answer:
        if self._raft.is_leader and isinstance(request, Write):
            return await self._serve(request)  # which checks it in the form that the log gets
        try:
            payload = msgspec.msgpack.encode(request)
        except UNSTORABLE as error:
            return unstorable(error)
        if self._raft.is_leader:
            return await self._decode_and_serve(payload)
        if self._raft.leader is None:
            raise NotLeader("there is no leader")
        reply: Answer | _Declined = _REPLIES.decode(await self._raft.call(self._raft.leader, payload))
        if isinstance(reply, _Declined):
            raise Overloaded(reply.reason) if reply.busy else NotLeader(reply.reason)
        return reply

    async def _decode_and_serve(self, payload: bytes) -> Answer:
        try:
            request = _REQUESTS.decode(payload)
        except UNSTORABLE as error:
            return unstorable(error)
        return await self._serve(request)

    async def _persist(self, attempt: Callable[[], Awaitable[T]], patience_s: float) -> T:
        """Tries until the leader answers. All requests share a timer, since one for each is costly."""
        first, token, task = True, next(self._tokens), asyncio.current_task()
        assert task is not None
        if (timeouts := self._timeouts.get(patience_s)) is None:
            timeouts = self._timeouts[patience_s] = Timeouts(self._clock, patience_s, self._interrupt)
        timeouts.start(token)
        self._under_way[token], cancellations = task, task.cancelling()
        try:
            while True:
                try:
                    return await attempt()
                except Overloaded as error:
                    if first:  # Busy says that nothing was done, which an earlier try may belie
                        raise Busy(str(error)) from error
                except (NotLeader, OutcomeUnknown, PeerUnreachable):
                    first = False
                with contextlib.suppress(TimeoutError):
                    async with self._clock.timeout(RETRY_AFTER_S):
                        await self._raft.leader_changed()
        except (asyncio.CancelledError, TimeoutError) as error:
            is_late = token in self._late and task.cancelling() == cancellations + 1
            if isinstance(error, asyncio.CancelledError) and not is_late:
                raise
            raise Unavailable(
                f"No cluster leader answered within {patience_s:g} s. Check that most of the servers run "
                "and can reach each other. If this was a write, it may still take effect."
            ) from None
        finally:
            timeouts.cancel(token)
            del self._under_way[token]
            if token in self._late:
                self._late.remove(token)
                task.uncancel()
            if self._one_ended:
                self._one_ended.set()

    def _interrupt(self, token: int) -> None:
        self._late.add(token)
        self._under_way[token].cancel()
