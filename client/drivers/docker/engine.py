"""HTTP to the container engine. Paths carry no version, since no one version suits all engines in use."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec

log = logging.getLogger(__name__)

RETRY_S = 0.25
_MAX_RETRY_S = 2
_TIMEOUT_S = 120

T = TypeVar("T")


class EngineError(Exception):
    """With no `status`, the engine did not answer, and may or may not have acted."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status >= 500


class Engine:
    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._session: aiohttp.ClientSession | None = None
        self._complained = False

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] = {},
        *,
        body: object = None,
        timeout_s: float | None = _TIMEOUT_S,
    ) -> Any:
        """The answer's JSON, if it has any. Raises EngineError."""
        async with self.stream(method, path, query, body=body, timeout_s=timeout_s) as content:
            answer = await content.read()
            return msgspec.json.decode(answer) if answer.strip() else None

    async def find(self, path: str) -> Any:
        """None if there is no such thing. Raises EngineError."""
        try:
            return await self.call("GET", path)
        except EngineError as error:
            if error.status == 404:
                return None
            raise

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] = {},
        *,
        body: object = None,
        headers: Mapping[str, str] = {},
        timeout_s: float | None = None,
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """Raises EngineError, also for an answer that breaks off or cannot be decoded."""
        if self._session is None:
            # Each container holds two connections for life, so any limit would stop a full node.
            # None is reused: one that outlived a restart of the engine would fail its next request.
            connector = aiohttp.UnixConnector(str(self._socket), limit=0, force_close=True)
            self._session = aiohttp.ClientSession("http://engine", connector=connector)
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        try:
            async with self._session.request(
                method, path, params=query, json=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as answer:
                if answer.status >= 400:
                    raise EngineError(_message(await answer.read()), answer.status)
                yield answer.content
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it took too long"
            raise EngineError(f"no answer from the container engine at {self._socket}: {cause}") from None

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeats `attempt` for as long as it raises EngineError."""
        pause_s = RETRY_S
        while True:
            try:
                result = await attempt()
            except EngineError as error:
                if not self._complained:
                    log.warning("%(error)s; trying again until it works", {"error": error})
                self._complained = True
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _MAX_RETRY_S)
            else:
                self._complained = self._complained and pause_s == RETRY_S
                return result


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"]).strip()
    except (msgspec.DecodeError, LookupError, TypeError):
        return body[:500].decode(errors="replace").strip()
