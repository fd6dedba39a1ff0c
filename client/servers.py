"""The agent's line to the servers. It stays with one until that fails, and then tries the next."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import NamedTuple

import aiohttp
import msgspec
from yarl import URL

from corral.config.tls_errors import explain, tls_cause
from corral.fsm.levels import FIRST_LEVEL
from corral.web.headers import CLUSTER_HEADER, JOIN_KEY_HEADER, LEVEL_HEADER, NO_CLUSTER, TOKEN_HEADER
from corral.web.sockets import connected

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0  # a server holds a write for a few seconds during an election
_RELAY_SILENCE_S = 330.0  # longer than any blocking query
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 1.0


class ServerReply(NamedTuple):
    status: int
    body: bytes
    state_index: int
    is_partial: bool
    cluster_id: str = ""
    url: str = ""  # of the server
    level: int = FIRST_LEVEL  # of the server, in the answer to a rehearsal

    @property
    def text(self) -> str:
        return f"{self.body.decode(errors='replace').strip()[:500]} (HTTP {self.status})".lstrip()


class Servers:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        urls: Sequence[str],
        join_key: str | None,
        secret_id: str = "",
        own_cluster: Callable[[], str] | None = None,
    ) -> None:
        """With `own_cluster`, which gives an id, a server of any other cluster counts as not serving."""
        self._own_cluster = own_cluster
        self._http = http
        self._urls = random.sample(urls, len(urls))  # so that nodes spread over the servers
        # Servers with ACLs have a join key, and know the node by its secret.
        self._headers = {JOIN_KEY_HEADER: join_key, TOKEN_HEADER: secret_id} if join_key else {}
        self._secret_id = secret_id
        self._on_failure: list[Callable[[], None]] = []
        self._moves = 0
        self._in_flight: set[asyncio.Timeout] = set()
        self._failing: set[str] = set()  # each is logged once, until it answers again

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        retry_path: str = "",
        timeout_s: float = TIMEOUT_S,
        headers: Mapping[str, str] | None = None,  # in place of the node's own
        from_any_cluster: bool = False,
    ) -> ServerReply:
        """Sends a request until a server answers or refuses it, so it must be safe to repeat."""
        data = None if body is None else msgspec.json.encode(body)
        pause_s, failures = _FIRST_PAUSE_S, 0
        while True:
            # Anyone can make the node ask on a caller's behalf, so such a call moves on alone.
            moves = self._moves
            url = self._urls[(moves + (failures if headers else 0)) % len(self._urls)]
            try:
                answer = await self._exchange(method, url, path, data, headers or self._headers, timeout_s)
                if answer.status >= 500 or answer.status == 429:
                    problem = answer.text
                elif from_any_cluster:
                    return answer
                elif self._own_cluster and answer.cluster_id != self._own_cluster():
                    problem = "it is not known to be of this node's cluster"
                else:
                    self._failing.discard(url)
                    return answer
            except TimeoutError:
                problem = "no answer in time"
            except (aiohttp.ClientError, OSError, ValueError) as error:
                refusal = tls_cause(error)
                problem = explain(refusal) if refusal else str(error) or type(error).__name__
            if not headers and moves == self._moves:  # or else another call has already moved on
                self._move_on(url, problem)
            path, failures = retry_path or path, failures + 1
            if failures % len(self._urls) == 0:
                await asyncio.sleep(pause_s * random.uniform(0.5, 1))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    @property
    def urls(self) -> list[str]:
        """All the servers, beginning with the one in use."""
        first = self._moves % len(self._urls)
        return self._urls[first:] + self._urls[:first]

    @asynccontextmanager
    async def websocket(
        self, url: str, timeout_s: float, max_message_bytes: int
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Opens a WebSocket as this node, with one try. Raises HttpError, or what aiohttp raises."""
        opening = connected(self._http, url, self.proof, max_message_bytes=max_message_bytes)
        async with asyncio.timeout(timeout_s) as deadline, opening as websocket:
            deadline.reschedule(None)
            yield websocket

    def stream(self, path: str, silence_s: float) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Gets a long answer as this node, with one try at the server in use. Raises what aiohttp raises."""
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_S, sock_read=silence_s)
        return self._http.get(self.urls[0] + path, headers=self.proof, timeout=timeout, allow_redirects=False)

    def relay(
        self, method: str, url: str, headers: Mapping[str, str], body: aiohttp.StreamReader | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Sends another's request, with one try and with none of the node's secrets. Nothing is unzipped."""
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_S, sock_read=_RELAY_SILENCE_S)
        return self._http.request(
            method,
            URL(url, encoded=True),
            data=body,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            auto_decompress=False,
        )

    @property
    def proof(self) -> dict[str, str]:
        """The headers for a route that asks for the node's secret even without ACLs."""
        cluster = {CLUSTER_HEADER: self._own_cluster() or NO_CLUSTER} if self._own_cluster else {}
        return {**self._headers, **cluster, TOKEN_HEADER: self._secret_id}

    @contextmanager
    def on_failure(self, callback: Callable[[], None]) -> Iterator[None]:
        """Calls back whenever the server in use fails a call, while the block lasts."""
        self._on_failure.append(callback)
        try:
            yield
        finally:
            self._on_failure.remove(callback)

    def avoid(self, url: str) -> None:
        """Sends the next calls to another server, if there is one."""
        if url == self._urls[self._moves % len(self._urls)]:
            self._moves += 1

    async def _exchange(
        self,
        method: str,
        url: str,
        path: str,
        data: bytes | None,
        headers: Mapping[str, str],
        timeout_s: float,
    ) -> ServerReply:
        headers = {**headers, "Accept-Encoding": "identity"}  # the servers' time is worth more than bytes
        if self._own_cluster:
            headers = {**headers, CLUSTER_HEADER: self._own_cluster() or NO_CLUSTER}
        async with asyncio.timeout(timeout_s) as deadline:
            self._in_flight.add(deadline)
            try:
                request = self._http.request(
                    method, url + path, data=data, headers=headers, allow_redirects=False
                )
                async with request as reply:
                    index = int(reply.headers.get("X-Nomad-Index", 0))
                    is_partial = "X-Corral-Partial" in reply.headers
                    cluster_id = reply.headers.get(CLUSTER_HEADER, "")
                    level, body = int(reply.headers.get(LEVEL_HEADER, FIRST_LEVEL)), await reply.read()
                    return ServerReply(reply.status, body, index, is_partial, cluster_id, url, level)
            finally:
                self._in_flight.discard(deadline)

    def _move_on(self, url: str, problem: str) -> None:
        if url not in self._failing:
            self._failing.add(url)
            log.warning("%(url)s is not serving: %(error)s", {"url": url, "error": problem})
        self._moves += 1
        for callback in self._on_failure:
            callback()
        # A blocking query cannot tell a frozen server from a quiet one, so it moves when any call does.
        for deadline in self._in_flight:
            if not deadline.expired():
                deadline.reschedule(0)
