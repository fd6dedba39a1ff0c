"""Authorizes callers of the agent's own port. The agent holds no tokens, so it asks the servers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from time import monotonic
from urllib.parse import urlencode

from aiohttp import web

from corral.client.servers import Servers
from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.node import Node
from corral.fsm.records.secret import digest_of
from corral.web.headers import REHEARSAL_HEADER, REPEATED_REHEARSAL, TOKEN_HEADER, is_same_secret, secret_in
from corral.web.relay import SIGNATURE_HEADER, signature
from corral.web.replies import HttpError, drop

PATIENCE_S = 5.0
RECHECK_S = 2.0  # of a request that lasts, such as a followed log
REMEMBER_S, MOST_REMEMBERED = 60.0, 1024  # of the answers to `may_read`


class Authorizer:
    def __init__(self, node: Node, servers: Servers, *, acl_enabled: bool) -> None:
        self.acl_enabled = acl_enabled  # whether the servers have ACLs, or may have
        self._node = node
        self._servers = servers
        self._verdicts: dict[tuple[bytes, str], tuple[float, bool]] = {}  # with their time, oldest first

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

    async def may_read(self, request: web.BaseRequest, targets: Sequence[str]) -> list[bool]:
        """Says whether the request's token may GET each target. With no token or no server, it may not.

        The answers are remembered for a while, since all the nodes are scraped all the time.
        """
        secret = secret_in(request.headers)
        if not (self.acl_enabled and secret and secret.isascii()):
            return [not self.acl_enabled] * len(targets)
        return await asyncio.gather(*(self._may_read(secret, each) for each in targets))

    async def _may_read(self, secret: str, target: str) -> bool:
        key = digest_of(secret), target
        if (known := self._verdicts.get(key)) and monotonic() - known[0] < REMEMBER_S:
            return known[1]
        try:
            await self._ask("GET", target, secret, FIRST_LEVEL, REPEATED_REHEARSAL)
            may_read = True
        except HttpError as error:
            if error.status != 403:
                return False
            may_read = False
        self._verdicts.pop(key, None)
        self._verdicts[key] = monotonic(), may_read
        if len(self._verdicts) > MOST_REMEMBERED:
            del self._verdicts[next(iter(self._verdicts))]
        return may_read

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
