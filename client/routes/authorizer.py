"""Authorizes callers of the agent's own port. The agent holds no tokens, so it asks the servers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlencode

from aiohttp import web

from corral.client.servers import Servers
from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.node import Node
from corral.web.headers import REHEARSAL_HEADER, REPEATED_REHEARSAL, TOKEN_HEADER, is_same_secret, secret_in
from corral.web.relay import SIGNATURE_HEADER, signature
from corral.web.replies import HttpError, drop

PATIENCE_S = 5.0
RECHECK_S = 2.0  # of a request that lasts, such as a followed log


class Authorizer:
    def __init__(self, node: Node, servers: Servers, *, acl_enabled: bool) -> None:
        self.acl_enabled = acl_enabled  # whether the servers have ACLs, or may have
        self._node = node
        self._servers = servers

    @asynccontextmanager
    async def guarding(
        self,
        request: web.BaseRequest,
        body: bytes,
        *,
        secret: str = "",
        query: Mapping[str, str] = {},
        since: int = FIRST_LEVEL,
    ) -> AsyncIterator[None]:
        """Raises HttpError unless the servers allow the request, and cuts it off once they do not.

        `secret` replaces the token in the headers. `query` has the parameters that servers judge or audit.
        `since` is the feature level from which servers know the route.
        """
        if not self.acl_enabled or self.is_from_a_server(request, body):
            yield
            return
        target = f"{request.rel_url.raw_path}?{urlencode(query, errors='replace')}".removesuffix("?")
        ask = partial(self._ask, request.method, target, secret or secret_in(request.headers), since)
        await ask("true")
        watching = asyncio.create_task(self._cut_off_once_refused(request, partial(ask, REPEATED_REHEARSAL)))
        try:
            yield
        finally:
            watching.cancel()

    def is_from_a_server(self, request: web.BaseRequest, body: bytes) -> bool:
        signed = signature(self._node, request.method, request.rel_url.raw_path_qs, body)
        return is_same_secret(request.headers.get(SIGNATURE_HEADER, ""), signed)

    async def _ask(self, method: str, target: str, secret: str, since: int, rehearsal: str) -> None:
        if not (secret.isascii() and secret.isprintable()):
            raise HttpError(403, "Permission denied")
        headers = {REHEARSAL_HEADER: rehearsal, TOKEN_HEADER: secret}
        try:
            async with asyncio.timeout(PATIENCE_S):
                answer = await self._servers.call(method, target, headers=headers)
        except TimeoutError:
            raise HttpError(503, "No server answers, so this node cannot check the token") from None
        if answer.status != 204 or answer.level < since:
            raise HttpError(403, "Permission denied")

    async def _cut_off_once_refused(
        self, request: web.BaseRequest, ask: Callable[[], Awaitable[None]]
    ) -> None:
        try:
            while True:
                await asyncio.sleep(RECHECK_S)
                await ask()
        except HttpError:
            drop(request)
