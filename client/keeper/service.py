"""A process that answers a `KeeperLink` and outlives the agent. Its input is a listening socket."""

import asyncio
import os
import signal
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Generic, TypeVar

import msgspec

from corral.client.keeper.wire import BACKLOG, MAX_LINE_BYTES, KeeperReply, Stay
from corral.config.logs import start_logging

_IDLE_CHECK_S = 5.0

RequestT = TypeVar("RequestT")


class DetachedService(ABC, Generic[RequestT]):
    def __init__(self, requests: Any) -> None:
        self._decoder: msgspec.json.Decoder[RequestT] = msgspec.json.Decoder(requests)
        self._callers = 0
        self._may_be_idle = asyncio.Event()

    @property
    @abstractmethod
    def is_busy(self) -> bool: ...

    @property
    def has_callers(self) -> bool:
        return self._callers > 0

    @abstractmethod
    async def act(self, request: RequestT) -> KeeperReply:
        """Carries out a request, which must be safe to repeat. It is cancelled if its caller leaves."""

    def caller_left(self, request: RequestT) -> None:
        self._may_be_idle.set()

    async def serve(self, listener: socket.socket) -> None:
        """Returns when it has no work and no agent is there."""
        await asyncio.start_unix_server(self._converse, sock=listener, limit=MAX_LINE_BYTES, backlog=BACKLOG)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._may_be_idle.wait(), _IDLE_CHECK_S)
            self._may_be_idle.clear()
            if not self.has_callers and not self.is_busy:
                return

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers += 1
        try:
            with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
                line = await reader.readuntil()
                while line:
                    request, line = self._decoder.decode(line), b""
                    answer = asyncio.create_task(self._answer(request, writer))
                    with suppress(ConnectionError, asyncio.IncompleteReadError):
                        line = await reader.readuntil()  # until the agent has its answer, or has died
                    answer.cancel()
                self.caller_left(request)
        finally:
            self._callers -= 1

    async def _answer(self, request: RequestT, writer: asyncio.StreamWriter) -> None:
        if isinstance(request, Stay):
            reply = KeeperReply(pid=os.getpid(), knows_namespaces=True, keeps_connections=True)
        else:
            reply = await self.act(request)
        writer.write(msgspec.json.encode(reply) + b"\n")


def run_detached(make: Callable[[], DetachedService[Any]]) -> None:
    """Runs a service as the whole of this process."""

    async def serve() -> None:
        await make().serve(socket.socket(fileno=0))

    os.setsid()  # so that what is sent to the agent's group or terminal misses it
    os.chdir("/")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    # A shell's `&` and nohup leave these ignored, and a task that inherited that would miss its kill
    # signal. A handler that does nothing is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    start_logging("warning")
    asyncio.run(serve())
