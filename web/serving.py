"""Listens on an HTTP port, with limits on how many connections it keeps and for how long."""

import asyncio
import os
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http_exceptions import ContentEncodingError, LineTooLong

from corral.web.shedding import Shed, SheddingConnection, too_many_requests

MAX_CONNECTIONS = 100_000
# Until a request's headers are complete. Go's clients keep an idle connection for 90 s.
MAX_IDLE_S = 120.0
# Every node of a cluster reconnects at once when the server that it used goes away.
LISTEN_BACKLOG = 2048
# uvloop accepts one connection for each listener in a turn, and a busy server has few turns a second.
ACCEPTS_PER_TURN = 16
MAX_HEADERS = 128
MAX_LINE_BYTES = 8190
# Enough for a write that is about to commit. Blocking queries and followed logs are cut off.
SHUTDOWN_GRACE_S = 0.1

Application = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def connection_limit() -> int:
    """Returns how many connections may be open. Some files are left over, so that Raft can open its log."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CONNECTIONS if files == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, files - files // 8)


@asynccontextmanager
async def serving(
    answer: Application,
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
    reply_headers: Mapping[str, str] | None = None,
    shed: Shed | None = None,
) -> AsyncIterator[int]:
    """Serves `answer` while the block lasts, and yields the port. Raises OSError if it cannot bind."""
    async with (
        protocol_for(answer, reply_headers, shed) as server,
        listening(server, host, port, tls) as bound,
    ):
        yield bound


@asynccontextmanager
async def serving_sockets(
    answer: Application, reply_headers: Mapping[str, str]
) -> AsyncIterator[Callable[[], socket.socket]]:
    """Serves `answer` on no port, while the block lasts. Yields a function that gives a connection to it."""
    loop = asyncio.get_running_loop()
    accepting: set[asyncio.Task[Any]] = set()

    def connect() -> socket.socket:
        near, far = socket.socketpair()
        accepting.add(task := asyncio.create_task(loop.connect_accepted_socket(server, far)))
        task.add_done_callback(accepting.discard)
        return near

    async with protocol_for(answer, reply_headers) as server:
        try:
            yield connect
        finally:
            await asyncio.gather(*accepting, return_exceptions=True)


@asynccontextmanager
async def protocol_for(
    answer: Application, reply_headers: Mapping[str, str] | None = None, shed: Shed | None = None
) -> AsyncIterator[web.Server]:
    """Yields the factory of connections that serve `answer`. The end of the block closes them."""
    server = _BoundedServer(answer, reply_headers, shed)
    runner = web.ServerRunner(server, shutdown_timeout=SHUTDOWN_GRACE_S)
    await runner.setup()
    try:
        yield server
    finally:
        await runner.cleanup()


@asynccontextmanager
async def listening(
    server: web.Server, host: str, port: int, tls: ssl.SSLContext | None
) -> AsyncIterator[int]:
    listen = partial(asyncio.get_running_loop().create_server, server, backlog=LISTEN_BACKLOG, ssl=tls)
    with ExitStack() as open_now:
        first = open_now.enter_context(closing(await listen(host, port)))
        for each in [*first.sockets] * (ACCEPTS_PER_TURN - 1):
            open_now.enter_context(closing(await listen(sock=socket.socket(fileno=os.dup(each.fileno())))))
        yield first.sockets[0].getsockname()[1]


def _requests_answered_with(headers: Mapping[str, str]) -> Callable[..., web.BaseRequest]:
    """Returns a factory of requests whose every reply has these headers, even a stream or a crash's 500."""

    class StampingRequest(web.BaseRequest):
        async def _prepare_hook(self, response: web.StreamResponse) -> None:
            response.headers.update(headers)

    return partial(StampingRequest, loop=asyncio.get_running_loop())


class _HttpConnection(SheddingConnection):
    def log_exception(self, *args: Any, **details: Any) -> None:
        """Logs all but two errors that are no fault of ours.

        A broken body is met again as aiohttp drains it after the answer. And aiohttp trips if a request ends
        just as a shutdown gives up waiting for it.
        """
        error = details.get("exc_info")
        is_shutdown_race = self._force_close and isinstance(error, asyncio.InvalidStateError)
        if not (is_shutdown_race or isinstance(error, web.RequestPayloadError)):
            super().log_exception(*args, **details)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Refuses broken HTTP without quoting the line, as aiohttp would: the line may hold a token."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        if isinstance(exc, LineTooLong):
            cause = f"has a line longer than the limit of {MAX_LINE_BYTES} bytes"
        elif (message or "").startswith("Too many headers"):
            cause = f"has more than the limit of {MAX_HEADERS} headers"
        elif isinstance(exc, ContentEncodingError):
            cause = "has a body whose encoding cannot be read"
        else:
            cause = "is not valid HTTP. Look for a stray line end in a header, such as the token"
        reply = web.Response(status=400, text=f"The request {cause}")
        reply.force_close()
        return reply


class _BoundedServer(web.Server):
    def __init__(
        self, answer: Application, reply_headers: Mapping[str, str] | None, shed: Shed | None
    ) -> None:
        super().__init__(
            answer,
            request_factory=_requests_answered_with(reply_headers) if reply_headers else None,
            handler_cancellation=True,  # a client that goes away ends its blocking query, or followed log
        )
        self._shed = shed
        self._limit = connection_limit()
        self._open: set[web.RequestHandler] = set()

    def __call__(self) -> web.RequestHandler:
        connection = _HttpConnection(
            self,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # documented, and missing from its annotation
            keepalive_timeout=MAX_IDLE_S,
            max_headers=MAX_HEADERS,
            max_line_size=MAX_LINE_BYTES,
            max_field_size=MAX_LINE_BYTES,
        )
        connection.shed = self._shed
        return connection

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._open) < self._limit:
            self._open.add(handler)
            return
        text = f"this server has reached its limit of {self._limit} connections"
        transport.write(too_many_requests(text, closes=True))
        transport.close()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        self._open.discard(handler)
        super().connection_lost(handler, exc)
