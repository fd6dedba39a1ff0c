"""Passes a request on to a server, with its caller's own token and with nothing of the node's."""

import asyncio
from collections.abc import Mapping

import aiohttp
from aiohttp import web

from corral.client.servers import Servers
from corral.fsm.levels import FIRST_LEVEL
from corral.web.headers import REHEARSAL_HEADER, TOKEN_HEADER, secret_in
from corral.web.replies import HttpError, cut_off

PATIENCE_S = 5.0

_PASSED_BACK = (
    *("content-type", "content-encoding", "vary", "cache-control", "retry-after", "allow"),
    *("x-nomad-", "x-content-type-options"),
)


async def pass_on(
    servers: Servers, request: web.BaseRequest, headers: Mapping[str, str], *, since: int = FIRST_LEVEL
) -> web.StreamResponse:
    """Adds `headers`, which a server knows from the level `since`. Raises HttpError."""
    if "Upgrade" in request.headers:
        raise HttpError(501, "A node passes on no WebSocket. Ask a server's own address")
    if not ((secret := secret_in(request.headers)).isascii() and secret.isprintable()):
        raise HttpError(403, "Permission denied")
    headers = {**headers, TOKEN_HEADER: secret}
    return await _relay(servers, await _server_that_takes(servers, headers, since), request, headers)


async def _server_that_takes(servers: Servers, headers: Mapping[str, str], since: int) -> str:
    """Returns the URL of a server that is up, since the request itself is never repeated."""
    try:
        async with asyncio.timeout(PATIENCE_S):
            answer = await servers.call(
                "GET", "/v1/regions", headers={**headers, REHEARSAL_HEADER: "true"}, timeout_s=PATIENCE_S / 2
            )
    except TimeoutError:
        raise HttpError(503, "No server answers") from None
    if answer.status != 204 or answer.level < since:
        raise HttpError(403, "Permission denied")
    return answer.url


async def _relay(
    servers: Servers, url: str, request: web.BaseRequest, headers: Mapping[str, str]
) -> web.StreamResponse:
    method = "POST" if request.method == "PUT" else request.method  # aiohttp would repeat a PUT
    target = f"{url}/{request.rel_url.raw_path_qs.removeprefix('/')}"
    takes_gzip = "gzip" in request.headers.get("Accept-Encoding", "")
    headers = {**headers, "Accept-Encoding": "gzip" if takes_gzip else "identity"}
    reply = web.StreamResponse()
    try:
        async with servers.relay(
            method, target, headers, request.content if request.body_exists else None
        ) as answer:
            reply.set_status(answer.status)
            reply.headers.update(
                {k: v for k, v in answer.headers.items() if k.lower().startswith(_PASSED_BACK)}
            )
            await reply.prepare(request)
            async for chunk in answer.content.iter_any():
                await reply.write(chunk)
    except (aiohttp.ClientError, OSError, ValueError):
        if not reply.prepared:
            raise HttpError(502, "The server went away before it answered") from None
        cut_off(request)
    return reply
