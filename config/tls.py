"""What a server or a node proves over TLS, and what it asks of the other end.

One CA signs for servers and nodes alike, and one machine may be both. So a host name cannot tell them
apart, and each certificate also holds the name of its role. These are Nomad's names, since its CLI asks a
node for them.
"""

import ssl
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, cast

from corral.config.errors import SettingsError
from corral.config.tls_errors import WrongRole, explain

SERVER_ROLE = "server.global.nomad"
NODE_ROLE = "client.global.nomad"

_USE_HTTPS = b"Client sent an HTTP request to an HTTPS server. Use an https:// address.\n"
_PLAIN_REFUSAL = b"HTTP/1.0 400 Bad Request\r\nContent-Length: %d\r\n\r\n%b" % (len(_USE_HTTPS), _USE_HTTPS)


class Tls:
    """One process's contexts. They are for event loops only, and not for `wrap_socket`."""

    expires: datetime

    def __init__(self, role: str, *, ca: Path, cert: Path, key: Path) -> None:
        """Loads the files, and checks that peers would accept them. Raises SettingsError."""
        self._role, self._files = role, _Files(ca, cert, key)
        self.https = _Context(ssl.PROTOCOL_TLS_SERVER)
        self.to_server = _Context(ssl.PROTOCOL_TLS_CLIENT).requiring(SERVER_ROLE)
        self.to_node = _Context(ssl.PROTOCOL_TLS_CLIENT).requiring(NODE_ROLE)
        self.from_peer = _Context(ssl.PROTOCOL_TLS_SERVER).requiring(SERVER_ROLE)
        self.to_peer = _Context(ssl.PROTOCOL_TLS_CLIENT).requiring(SERVER_ROLE)
        self.reload()

    def reload(self) -> None:
        """Loads the files again, for later connections. Raises SettingsError, and then changes nothing."""
        files = self._files
        https, from_peer = (files.context(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
        from_peer.verify_mode = ssl.CERT_REQUIRED
        to_peer = files.context(ssl.PROTOCOL_TLS_CLIENT)
        to_peer.check_hostname = False  # the cluster key proves a peer's address
        to_peer.minimum_version = from_peer.minimum_version = ssl.TLSVersion.TLSv1_3
        to_host = files.context(ssl.PROTOCOL_TLS_CLIENT)
        try:
            own = _handshake_with_self(to_peer, from_peer if self._role == SERVER_ROLE else https, self._role)
        except ssl.SSLError as error:
            raise SettingsError(f"tls_cert: others would refuse {files.cert}: {explain(error)}") from None

        self.expires = datetime.fromtimestamp(ssl.cert_time_to_seconds(own["notAfter"]), UTC)
        self.https.current, self.from_peer.current, self.to_peer.current = https, from_peer, to_peer
        self.to_server.current = self.to_node.current = to_host


def trusting(ca: Path) -> ssl.SSLContext:
    """Returns a context for a client that trusts this CA alone. Raises ValueError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    _trust(context, ca)
    return context


class _Files(NamedTuple):
    ca: Path
    cert: Path
    key: Path

    def context(self, side: int) -> ssl.SSLContext:
        def no_prompt() -> NoReturn:
            raise SettingsError(f"tls_key: {self.key} has a passphrase, which corral cannot ask for")

        context = ssl.SSLContext(side)
        context.sslobject_class = _Session
        for setting, path in zip(("tls_ca", "tls_cert", "tls_key"), self, strict=True):
            try:
                path.open("rb").close()  # OpenSSL does not say which file it could not read
            except OSError as error:
                raise SettingsError(f"{setting}: {path}: {error.strerror}") from None
        try:
            _trust(context, self.ca)
        except ValueError as error:
            raise SettingsError(f"tls_ca: {error}") from None
        try:
            context.load_cert_chain(self.cert, self.key, password=no_prompt)
        except OSError:
            raise SettingsError(
                f"tls_cert and tls_key: {self.cert} and {self.key} are not a certificate and its key, in PEM"
            ) from None
        return context


def _trust(context: ssl.SSLContext, ca: Path) -> None:
    try:
        context.load_verify_locations(ca)
    except ssl.SSLError:
        raise ValueError(f"{ca} holds no certificate in PEM") from None
    except OSError as error:
        raise ValueError(f"{ca}: {error.strerror}") from None


class _Session(ssl.SSLObject):
    """Checks the role as part of the handshake, so that nothing is sent to a peer that lacks it."""

    role: str | None = None
    outgoing: ssl.MemoryBIO
    _failure: ssl.SSLError | None = None

    def do_handshake(self) -> None:
        if self._failure:
            raise self._failure
        try:
            super().do_handshake()
        except ssl.SSLError as error:
            if error.reason != "HTTP_REQUEST" or self.role:
                raise
            # An event loop sends nothing more once a handshake fails, so this one fails at its next step.
            self._failure = error
            self.outgoing.write(_PLAIN_REFUSAL)
            raise ssl.SSLWantReadError from None
        if self.role and ("DNS", self.role) not in (self.getpeercert() or {}).get("subjectAltName", ()):
            raise WrongRole("server" if self.role == SERVER_ROLE else "node", self.role)


class _Context(ssl.SSLContext):
    """Stands for the context that was loaded last, since a listener keeps the one that it is given."""

    current: ssl.SSLContext
    _role: str | None = None

    def requiring(self, role: str) -> "_Context":
        self._role = role
        return self

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *args: Any, **more: Any) -> _Session:
        session = cast(_Session, self.current.wrap_bio(incoming, outgoing, *args, **more))
        session.role, session.outgoing = self._role, outgoing
        return session


def _handshake_with_self(client: ssl.SSLContext, server: ssl.SSLContext, role: str) -> dict[str, Any]:
    """Shakes hands with itself, in memory, so that a process finds at its start what its peers would."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    asking = cast(_Session, client.wrap_bio(down, up))
    asking.role = role
    answering = server.wrap_bio(up, down, server_side=True)
    for side in (asking, answering) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return asking.getpeercert() or {}
