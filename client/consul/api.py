"""Calls the HTTP API of the node's Consul agent."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from corral.client.errors import AgentError
from corral.config.settings import ClientSettings
from corral.config.tls_errors import explain, tls_cause

TIMEOUT_S = 5.0
_MAX_ANSWER_MB = 32

T = TypeVar("T")


class ConsulError(Exception):
    """A call failed. The message holds no token."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if Consul did not answer


class ConsulReply(NamedTuple):
    status: int
    body: bytes
    state_index: int

    def decoded(self, kind: type[T]) -> T:
        """Raises ConsulError."""
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, UnicodeError):
            raise ConsulError("Consul's answer cannot be read", self.status) from None


class ConsulApi:
    def __init__(self, http: aiohttp.ClientSession, address: str, token: str | None) -> None:
        self._http, self._address, self._token = http, address, token

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        options: Mapping[str, str] = {},
        accepted: Collection[int] = (),
        timeout_s: float = TIMEOUT_S,
    ) -> ConsulReply:
        """Makes one try at a path under /v1/, all of which is taken as text. Raises ConsulError.

        Any status but 200 is an error unless it is `accepted`.
        """
        url = URL(f"{self._address}/v1/{quote(path)}?{urlencode(options)}", encoded=True)
        try:
            async with asyncio.timeout(timeout_s):
                reply = await self._exchange(method, url, None if body is None else msgspec.json.encode(body))
        except TimeoutError:
            raise ConsulError("Consul does not answer in time") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ConsulError(f"Consul cannot be reached at {url.origin()}: {_cause(error)}") from None
        if reply.status != 200 and reply.status not in accepted:
            said = reply.body.decode(errors="replace").strip()
            said = said.replace(self._token, "[the token]") if self._token else said
            raise ConsulError(f"Consul says: {said[:300]} (HTTP {reply.status})", reply.status)
        return reply

    async def _exchange(self, method: str, url: URL, data: bytes | None) -> ConsulReply:
        headers, body = {"X-Consul-Token": self._token} if self._token else {}, bytearray()
        async with self._http.request(
            method, url, data=data, headers=headers, allow_redirects=False
        ) as reply:
            async for piece in reply.content.iter_any():
                body += piece
                if len(body) > _MAX_ANSWER_MB << 20:
                    raise ConsulError(f"Consul's answer is larger than {_MAX_ANSWER_MB} MB")
            return ConsulReply(reply.status, bytes(body), int(reply.headers.get("X-Consul-Index", 0)))


def _cause(error: Exception) -> str:
    """Says why a request failed, without aiohttp's text, which may quote the URL."""
    if refusal := tls_cause(error):
        return f"{explain(refusal)}; see consul_ca and consul_cert"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it hung up"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)  # as of a name's lookup
    return type(error).__name__


@asynccontextmanager
async def connections(settings: ClientSettings, most: int) -> AsyncIterator[aiohttp.ClientSession]:
    """Opens a pool of connections to Consul. Raises AgentError."""
    connector = aiohttp.TCPConnector(limit=most, ssl=_tls(settings))
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
        yield http


def _tls(settings: ClientSettings) -> ssl.SSLContext | bool:
    if not settings.consul_address.startswith("https://"):
        return True
    try:
        context = ssl.create_default_context(cafile=settings.consul_ca)
        if settings.consul_cert:
            context.load_cert_chain(settings.consul_cert, settings.consul_key, password="")
    except OSError as error:
        raise AgentError(f"consul_ca, consul_cert or consul_key cannot be used: {error}") from None
    return context
