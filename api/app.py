"""The HTTP server: it finds a request's route, and turns what goes wrong into a status code."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web

from corral.api.call import Call
from corral.api.replies import HttpError, text_reply
from corral.api.routes.table import ROUTER
from corral.fsm.commands import RefusalKind, Refused
from corral.server.errors import Busy, Unavailable
from corral.server.server import Server

# Enough for a write that is about to commit. Blocking queries are cut off, and their clients retry.
SHUTDOWN_GRACE_S = 0.1
# Every node of a cluster reconnects at once when the server that it used goes away.
LISTEN_BACKLOG = 2048

_STATUS: dict[RefusalKind, int] = {
    "invalid": 400,
    "forbidden": 403,
    "not-found": 404,
    "conflict": 409,
    "internal": 500,
}


@asynccontextmanager
async def serve_http(server: Server, *, host: str, port: int, join_key: str | None) -> AsyncIterator[int]:
    """Listen while the block lasts, and give the port. Raises OSError if it cannot bind."""
    # With handler_cancellation, a client that goes away ends its blocking query.
    http = web.Server(partial(_answer, server, join_key), access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(http, shutdown_timeout=SHUTDOWN_GRACE_S)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=LISTEN_BACKLOG).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def _answer(server: Server, join_key: str | None, request: web.BaseRequest) -> web.StreamResponse:
    try:
        route, record_id = ROUTER.find(request.method, request.rel_url.raw_path)
        call = Call(server, join_key, request, record_id)
        if route.guard is not None:
            route.guard(call)
        call.check_common_parameters()
        return await route.handler(call)
    except HttpError as error:
        return text_reply(error.status, error.message, error.headers)
    except Refused as refused:
        return text_reply(_STATUS[refused.kind], refused.message)
    except Unavailable as error:
        return text_reply(503, str(error))
    except Busy as error:
        return text_reply(429, str(error), {"Retry-After": "1"})
