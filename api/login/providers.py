"""Requests to identity providers. Anyone can set one off by trying to log in, so all are bounded."""

import asyncio
import ssl
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

import aiohttp
import msgspec

from corral.config.wording import quoted
from corral.server.errors import Busy
from corral.server.io.clock import Clock
from corral.web.replies import HttpError

TIMEOUT_S = 10.0
MAX_ANSWER_BYTES = 2**20
MAX_REQUESTS = 32  # under way at once
MAX_DOCUMENTS = 256
KEPT_S = 300.0
REFETCH_AFTER_S = 10.0  # after a failure, or for a key that the kept document lacks

T = TypeVar("T")


class ProviderError(HttpError):
    """The provider did not answer as it should."""

    def __init__(self, url: str, cause: str, status: int = 502) -> None:
        super().__init__(status, f"The identity provider at {url} {cause}")


@dataclass(frozen=True, slots=True)
class _Fetch:
    outcome: asyncio.Task[object]  # the document, or the ProviderError
    begun_at: float


class Providers:
    """Its methods raise ProviderError or Busy. With no `authorities`, they trust the system's."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._fetches: dict[object, _Fetch] = {}  # oldest first
        self._under_way = 0

    async def document(
        self, url: str, authorities: Sequence[str], parse: Callable[[bytes], T], *, max_age_s: float = KEPT_S
    ) -> T:
        """Returns a public document. Callers share one request, and its outcome for a while."""
        key, now = (url, tuple(authorities), parse), self._clock.monotonic()
        fetch = self._fetches.get(key)
        if fetch and fetch.outcome.done() and isinstance(fetch.outcome.result(), ProviderError):
            max_age_s = REFETCH_AFTER_S
        if fetch is None or (fetch.outcome.done() and now - fetch.begun_at >= max_age_s):
            self._fetches.pop(key, None)
            if len(self._fetches) >= MAX_DOCUMENTS:
                del self._fetches[next(iter(self._fetches))]
            outcome = asyncio.create_task(self._outcome(url, authorities, parse))
            fetch = self._fetches[key] = _Fetch(outcome, now)
        if isinstance(found := await asyncio.shield(fetch.outcome), ProviderError):
            raise found.with_traceback(None)  # or it would grow with each caller
        return cast(T, found)

    async def ask(
        self,
        url: str,
        authorities: Sequence[str],
        parse: Callable[[bytes], T],
        headers: Mapping[str, str],
        form: Mapping[str, str] | None = None,
    ) -> T:
        """Makes a request for one login. If the provider refuses it, the error's status is 401."""
        if self._under_way >= MAX_REQUESTS:
            raise Busy(f"{MAX_REQUESTS} logins already wait for an identity provider")
        self._under_way += 1
        try:
            return await _request(url, authorities, parse, headers, form)
        finally:
            self._under_way -= 1

    async def _outcome(self, url: str, authorities: Sequence[str], parse: Callable[[bytes], T]) -> object:
        try:
            return await _request(url, authorities, parse, {})
        except ProviderError as error:
            return error


@lru_cache(maxsize=MAX_DOCUMENTS)
def trusting(pem: str) -> ssl.SSLContext:
    """Returns a context that trusts these certificates, or with none the system's. It reads files."""
    return ssl.create_default_context(cadata=pem or None)


async def _request(
    url: str,
    authorities: Sequence[str],
    parse: Callable[[bytes], T],
    headers: Mapping[str, str],
    form: Mapping[str, str] | None = None,
) -> T:
    body = bytearray()
    try:
        is_secure = url.startswith("https:")
        trust = await asyncio.to_thread(trusting, "\n".join(authorities).strip()) if is_secure else True
        async with (
            asyncio.timeout(TIMEOUT_S),
            aiohttp.ClientSession(headers={"Accept": "application/json", **headers}) as http,
            http.request(
                "POST" if form else "GET", url, data=form, ssl=trust, allow_redirects=False
            ) as reply,
        ):
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES:
                    raise ProviderError(url, f"sent more than {MAX_ANSWER_BYTES} bytes")
    except TimeoutError:
        raise ProviderError(url, f"did not answer in {TIMEOUT_S:g} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = error if isinstance(error, OSError) else type(error).__name__  # others may quote the request
        raise ProviderError(url, f"cannot be reached: {cause}") from None
    if reply.status != 200:
        is_refusal = bool(headers or form) and reply.status in (400, 401, 403)
        raise ProviderError(url, f"answered {reply.status}{_error_code(body)}", 401 if is_refusal else 502)
    try:
        return await asyncio.to_thread(parse, bytes(body))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ProviderError(url, f"sent what cannot be read: {error}") from None


def _error_code(body: bytearray) -> str:
    """Returns OAuth's word for a refusal. The description beside it is left out, as it may quote a secret."""
    try:
        return f": {quoted(msgspec.json.decode(body, type=dict[str, Any])['error'][:64])}"
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.DecodeError):
        return ""
