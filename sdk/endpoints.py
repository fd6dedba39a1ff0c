"""What `Client.jobs`, `Client.nodes` and their like share."""

import math
import time
from collections.abc import Callable, Container
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from corral.sdk.transport import HttpTransport, Unreachable

if TYPE_CHECKING:
    from corral.sdk.sessions import ExecSession

PATIENCE_S = 30.0
RETRY_S = 0.25

T = TypeVar("T")


def segment(name: str) -> str:
    """Escapes a name so that it is one part of a path, whatever it holds."""
    return quote(name, safe="", errors="replace")


class Endpoints:
    def __init__(self, transport: HttpTransport, namespace: str) -> None:
        self._transport = transport
        self._namespace = namespace

    def _query(self, **given: object) -> dict[str, str]:
        """Returns the query with the namespace, and without what is None or empty."""
        pairs = ({"namespace": self._namespace} | given).items()
        return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in pairs if v not in (None, "")}

    def _get(self, path: str, /, **query: object) -> Any:
        return self._send("GET", path, None, **query)

    def _page(self, path: str, per_page: int, token: str, **query: object) -> tuple[Any, str]:
        asked = self._query(per_page=per_page, next_token=token, reverse=True, **query)
        return self._transport.page(f"/v1/{path}", asked)

    def _put(self, path: str, body: object = None, **query: object) -> Any:
        return self._send("PUT", path, body, **query)

    def _send(self, method: str, path: str, body: object = None, /, **query: object) -> Any:
        return self._transport.request(method, f"/v1/{path}", body, self._query(**query))

    def _open_session(self, path: str, /, **query: object) -> "ExecSession":
        from corral.sdk.sessions import ExecSession

        return ExecSession(self._transport, f"/v1/{path}", self._query(**query))

    def _wait(self, path: str, unfinished: Container[str], timeout_s: float | None) -> Any:
        """Returns the record at `path`, once its Status is none of `unfinished`."""
        index, deadline = 0, time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while True:
            wait_s = math.ceil(min(30, max(deadline - time.monotonic(), 1)))
            watch = partial(self._transport.watch, f"/v1/{path}", after=index, wait_s=wait_s, **self._query())
            patience_s = min(PATIENCE_S, deadline - time.monotonic())
            record, index = with_retries(watch, patience_s) if index else watch()
            if record["Status"] not in unfinished:
                return record
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{path} is still {record['Status']} after {timeout_s} s")


def with_retries(read: Callable[[], T], patience_s: float = PATIENCE_S) -> T:
    """Retries a read through an election or a restart, for a caller that is waiting anyway."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            return read()
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
            time.sleep(RETRY_S)
