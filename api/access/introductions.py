"""Introduction tokens, each of which stands in for the join key on the nodes that it names.

A token lets a new node register until it expires. That node may then go on using it, since every later
request also needs the node's own secret. It is signed with the join key, so it dies with that key.
"""

import hmac
from typing import Any, NamedTuple

import jwt

from corral.config.wording import quoted
from corral.fsm.records.base import SECOND

REMEDY = "Make another with `corral node intro create`"
NOT_OF_THIS_KEY = "the introduction token was not made with the servers' join key"
_ALGORITHM = "HS256"
_UNVERIFIED: Any = {"verify_signature": False}
_TIMELESS: Any = {"verify_exp": False}


class Introduction(NamedTuple):
    node_name: str  # empty for any
    node_pool: str
    expiry_s: int

    def token(self, join_key: str) -> str:
        claims = {"nomad_node_name": self.node_name, "nomad_node_pool": self.node_pool, "exp": self.expiry_s}
        return jwt.encode(claims, _signing_key(join_key), _ALGORITHM)

    def has_expired(self, now_ns: int) -> bool:
        return self.expiry_s * SECOND <= now_ns

    def objection_to(self, name: str, pool: str, now_ns: int, *, is_new: bool) -> str:
        """Says why such a node may not register with it, if it may not."""
        if self.node_name not in ("", name):
            return f"the introduction token is for the node {quoted(self.node_name)}, not {quoted(name)}"
        if self.node_pool != pool:
            return f"the introduction token is for the pool {quoted(self.node_pool)}, not {quoted(pool)}"
        return "the introduction token has expired" if is_new and self.has_expired(now_ns) else ""


def verified_introduction(token: str, join_key: str) -> Introduction | None:
    """Reads a token, expired or not, if it was made with this join key."""
    return _read(token, _signing_key(join_key), _TIMELESS)


def claimed_introduction(token: str) -> Introduction | None:
    """Reads a token for its holder, who cannot verify it."""
    return _read(token, b"", _UNVERIFIED)


def _read(token: str, key: bytes, options: Any) -> Introduction | None:
    try:
        claims = jwt.decode(token, key, [_ALGORITHM], options=options)
        return Introduction(claims["nomad_node_name"], claims["nomad_node_pool"], claims["exp"])
    except (jwt.PyJWTError, KeyError, RecursionError, UnicodeError):
        return None


def _signing_key(join_key: str) -> bytes:
    return hmac.digest(join_key.encode(), b"introduction", "sha256")
