"""A small synchronous client of the HTTP API. It needs no HTTP library, so it loads at once."""

import http.client
import json
import os
import pwd
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any, Self, TypeVar
from urllib.parse import urlencode, urlsplit

from corral.config import values
from corral.config.errors import SettingsError
from corral.config.tls import trusting
from corral.config.tls_errors import explain, is_not_tls, is_other_ca

CONNECT_TIMEOUT_S = 3.0
TRANSFER_WAIT_S = 3600  # a server is silent while it packs or loads an archive

T = TypeVar("T")
Query = Mapping[str, str | Sequence[str]]

_CHUNK_BYTES = 2**16
_BROKEN = (OSError, http.client.HTTPException, ValueError)


class ClientError(Exception):
    """A request failed. The message is complete, and meant for the user."""


class Unreachable(ClientError):
    """No server gave an answer."""


class ApiError(ClientError):
    """A server answered, and refused."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{text} (HTTP {status})".lstrip())
        self.status = status


class HttpTransport:
    """Sends requests to the first server that answers, and never through a proxy."""

    def __init__(
        self,
        urls: Sequence[str],
        *,
        token: str | None = None,
        timeout_s: float = 15.0,
        trust: ssl.SSLContext | None = None,
        user: str = "",
    ) -> None:
        """Takes the servers in order. Without `trust`, https:// is checked against the system's CAs."""
        self._trust = trust
        self._urls = tuple(urls)
        self._timeout_s = timeout_s
        self._headers = {"Content-Type": "application/json"} | ({"X-Nomad-Token": token} if token else {})
        if user and user.isascii() and user.isprintable():
            self._headers["X-Corral-User"] = (
                user  # which a job records as its submitter, if there is no token
            )

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> Self:
        """Reads CORRAL_ADDR, CORRAL_TOKEN and CORRAL_CACERT, else Nomad's. Raises SettingsError."""

        def read(suffix: str, reader: Any) -> Any:
            for name in (f"CORRAL_{suffix}", f"NOMAD_{suffix}"):
                if environ.get(name):
                    try:
                        return reader(environ[name])
                    except ValueError as error:
                        raise SettingsError(f"{name}: {error}") from None
            return None

        urls = read("ADDR", values.urls) or [values.DEFAULT_HTTP.url]
        needs_ca = any(url.startswith("https:") for url in urls)
        trust = read("CACERT", lambda path: trusting(values.path(path))) if needs_ca else None
        return cls(urls, token=read("TOKEN", values.header_secret), trust=trust, user=login_name())

    @property
    def url(self) -> str:
        """The server that is tried first, which is the last that answered."""
        return self._urls[0]

    def get(self, path: str, **query: str) -> Any:
        return self.request("GET", path, None, query)

    def watch(self, path: str, *, after: int, wait_s: int = 30, **query: str) -> tuple[Any, int]:
        """Makes a blocking query, answered once the index has passed `after`, or else after `wait_s`.

        Returns the answer and its index, which is the `after` that waits for the next change.
        """

        def read(response: http.client.HTTPResponse) -> tuple[Any, int]:
            return _json(response), int(response.headers.get("X-Nomad-Index", 0))

        query |= {"index": str(after), "wait": f"{wait_s}s"}
        return self._exchange("GET", path, query, None, wait_s, read)

    def page(self, path: str, query: Query) -> tuple[Any, str]:
        """Returns a list, and the token of its next page, or "" if there is none."""

        def read(response: http.client.HTTPResponse) -> tuple[Any, str]:
            return _json(response), response.headers.get("X-Nomad-NextToken", "")

        return self._exchange("GET", path, query, None, 0, read)

    def put(self, path: str, body: object, **query: str) -> Any:
        return self.request("PUT", path, body, query)

    def act(self, method: str, path: str, *, wait_s: int = 0, **query: str) -> Any:
        """Sends a write without a body, which may take `wait_s` longer than others."""
        return self._exchange(method, path, query, None, wait_s, _json)

    def download(self, path: str, into: IO[bytes], **query: str) -> None:
        def save(response: http.client.HTTPResponse) -> None:
            into.seek(0)
            into.truncate()  # of what another server began to send
            while chunk := response.read(_CHUNK_BYTES):
                into.write(chunk)
            if response.length:  # a sized `read` is silent about an answer that is shorter than it said
                raise ConnectionError

        self._exchange("GET", path, query, None, TRANSFER_WAIT_S, save)

    def upload(self, path: str, file: IO[bytes], **query: str) -> Any:
        return self._exchange("PUT", path, query, file, TRANSFER_WAIT_S, _json)

    def request(self, method: str, path: str, body: object, query: Query) -> Any:
        encoded = None if body is None else json.dumps(body).encode()
        return self._exchange(method, path, query, encoded, 0, _json)

    @contextmanager
    def stream(self, path: str, query: Query, *, wait_s: int = 0) -> Iterator[http.client.HTTPResponse]:
        """Gives an answer to read as it arrives. If it breaks off, the next request tries another server."""
        with ExitStack() as stack:
            response = self._exchange("GET", path, query, None, wait_s, lambda answer: answer, keep=stack)
            try:
                yield response
            except _BROKEN:
                url = self._urls[0]
                self.move_on()
                raise Unreachable(f"{url}: the answer broke off") from None

    def upgrade(
        self, path: str, query: Query, connect: Callable[[str, Mapping[str, str], ssl.SSLContext | None], T]
    ) -> T:
        """Opens a WebSocket with `connect`, which raises OSError only if it has sent nothing."""
        failures = []
        for url in self._urls:
            try:
                return connect(url + _target(path, query), self._headers, self._trust)
            except OSError as error:
                failures.append(f"{url}: {_cause(error)}")
            except ApiError as error:
                if error.status != 503:
                    raise
                failures.append(f"{url}: {error}")
        raise Unreachable(f"no server can do that now ({'; '.join(failures)})")

    def move_on(self) -> None:
        """Puts the server that last answered after all the others."""
        self._urls = self._urls[1:] + self._urls[:1]

    def _exchange(
        self,
        method: str,
        path: str,
        query: Query,
        body: bytes | IO[bytes] | None,
        wait_s: int,
        read: Callable[[http.client.HTTPResponse], T],
        keep: ExitStack | None = None,
    ) -> T:
        """Tries each server in turn. With `keep`, the connection stays open until that is closed."""
        target = _target(path, query)
        failures, summary = [], "no server answered"
        urls = self._urls
        for position, url in enumerate(urls):
            parts = urlsplit(url)
            sent = False
            try:
                with ExitStack() as stack:
                    connection = stack.enter_context(closing(self._connection(parts.scheme, parts.netloc)))
                    connection.connect()
                    connection.sock.settimeout(self._timeout_s + wait_s)
                    sent = True
                    connection.request(method, parts.path + target, body, self._headers)
                    response = stack.enter_context(connection.getresponse())
                    if response.status >= 300:
                        raise ApiError(response.status, response.read().decode(errors="replace").strip())
                    answer = read(response)
                    if keep is not None:
                        keep.push(stack.pop_all())
                self._urls = urls[position:] + urls[:position]
                return answer
            except ApiError as error:
                if error.status != 503 or method != "GET":
                    raise
                failures.append(f"{url}: {error}")
                summary = "no server can do that now"  # it lacks a leader, or the node that is asked about
            except _BROKEN as error:
                failures.append(f"{url}: {_cause(error)}")
                if sent and method != "GET":  # another server might do it a second time
                    raise Unreachable(f"{failures[-1]}. The request may or may not have been done") from None
        raise Unreachable(f"{summary} ({'; '.join(failures)})")

    def _connection(self, scheme: str, host: str) -> http.client.HTTPConnection:
        if scheme == "https":
            return http.client.HTTPSConnection(host, timeout=CONNECT_TIMEOUT_S, context=self._trust)
        return http.client.HTTPConnection(host, timeout=CONNECT_TIMEOUT_S)


def login_name() -> str:
    """Returns the name of the account that this process runs as, or "" if it has none."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return ""


def _target(path: str, query: Query) -> str:
    return f"{path}?{urlencode(query, doseq=True, errors='replace')}" if query else path


def _json(response: http.client.HTTPResponse) -> Any:
    content = response.read()
    return json.loads(content) if content else None


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        if is_not_tls(error):
            return f"{explain(error)}, so its address begins with http://"
        return explain(error) + (". CORRAL_CACERT names the CA to trust" if is_other_ca(error) else "")
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "the answer is not that of a corral server's HTTP port"
