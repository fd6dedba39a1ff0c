"""Readers for single values, given as text or by TOML. Each raises ValueError with the cause."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from corral.config.go_syntax import parse_bool, parse_duration_ns

_MAX_DURATION_CHARS = 64
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # the last are bytes that did not decode
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]+)):([0-9]{1,5})")

MAKE_A_KEY = "Make one with `openssl rand -hex 32`, and give every server the same"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self}"

    def url_with(self, *, tls: bool) -> str:
        return f"https://{self}" if tls else self.url


DEFAULT_HTTP = Address("127.0.0.1", 4646)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text in quotes, got {value!r}")
    if _CONTROL.search(value.strip()):
        raise ValueError("it holds a control character, or bytes that are not text")
    return value.strip()


def word(value: object) -> str:
    if not (found := text(value)):
        raise ValueError("it is empty")
    return found


def words(value: object) -> tuple[str, ...]:
    return tuple(map(word, items(value)))


def one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if text(value) not in choices:
            raise ValueError(f'"{value}" is not one of {", ".join(choices)}')
        return text(value)

    return read


def boolean(value: object) -> bool:
    if (found := value if isinstance(value, bool) else parse_bool(text(value))) is None:
        raise ValueError(f'"{value}" is not one of true, false')
    return found


def count(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", spelt := str(value).strip()):
        raise ValueError(f'"{spelt}" is not a whole number from 0 to 999999999999')
    return int(spelt)


def path(value: object) -> Path:
    try:
        return Path(word(value)).expanduser().absolute()
    except RuntimeError:
        raise ValueError(f'"{value}" names a home directory that is not known') from None


def paths(value: object) -> tuple[Path, ...]:
    return tuple(map(path, items(value)))


def duration_s(value: object) -> float:
    """Returns the seconds in a positive duration, such as `10s`, `1h30m` or `1.5s`."""
    spelt = str(value).strip()
    if len(spelt) > _MAX_DURATION_CHARS:
        raise ValueError(f"a duration has at most {_MAX_DURATION_CHARS} characters")
    if (nanoseconds := parse_duration_ns(spelt)) is None:
        raise ValueError(f'"{spelt}" is not a duration: give a number and a unit, such as "10s" or "1m30s"')
    if not 0 < nanoseconds < 2**63:
        raise ValueError(f'"{spelt}" must be more than zero and less than 292 years')
    return nanoseconds / 1e9


def address(value: object) -> Address:
    match = _ADDRESS.fullmatch(text(value))
    if match is None or not 0 < int(match[3]) < 65536:
        raise ValueError(f'"{value}" is not an address: expected HOST:PORT, such as 127.0.0.1:4646')
    return Address(match[1] or match[2], int(match[3]))


def addresses(value: object) -> tuple[Address, ...]:
    found = tuple(map(address, items(value)))
    for each in found:
        if found.count(each) > 1:
            raise ValueError(f"{each} is listed twice")
    return found


def ip(value: object) -> str:
    try:
        return str(ipaddress.ip_address(text(value)))
    except ValueError:
        raise ValueError(f'"{value}" is not an IP address') from None


def url(value: object) -> str:
    """Reads the URL of a server, in which `http://` may be left out."""
    spelt = text(value)
    try:
        parts = urlsplit(spelt if "://" in spelt else f"http://{spelt}")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[^!-~]|[?#@]", spelt):
        raise ValueError(f'"{value}" is not the URL of a server, such as http://127.0.0.1:4646')
    return parts.geturl().rstrip("/")


def urls(value: object) -> tuple[str, ...]:
    return tuple(map(url, items(value)))


def pairs(value: object) -> dict[str, str]:
    """Reads a TOML table, whose dotted keys stay dotted, or `KEY=VALUE,KEY=VALUE`."""
    found = {}
    for key, inner in _each_pair(value):
        if key in found:
            raise ValueError(f'the key "{key}" is given twice')
        found[key] = inner
    return found


def _each_pair(value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(inner, dict):
                yield from ((f"{key}.{rest}", each) for rest, each in _each_pair(inner))
            elif isinstance(inner, str):
                yield key, inner
            else:  # TOML would turn version 1.10 into 1.1
                raise ValueError(f'the value of "{key}" must be text in quotes')
        return
    for item in items(value):
        key, equals, inner = text(item).partition("=")
        if not equals or not key.strip():
            raise ValueError(f'"{item}" is not KEY=VALUE')
        yield key.strip(), inner.strip()


def cluster_key(value: object) -> bytes:
    # The message never repeats the value: a mistyped key is still mostly a secret.
    if not isinstance(value, str) or not re.fullmatch(r"[0-9A-Fa-f]{64}", value.strip()):
        raise ValueError(f"expected 64 hex digits. {MAKE_A_KEY}")
    return bytes.fromhex(value.strip())


def header_secret(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]+", value.strip()):
        raise ValueError("expected ASCII text without spaces, since it travels in an HTTP header")
    return value.strip()


class Repeated(tuple[str, ...]):
    """The text of each use of a flag whose values add up."""


def items(value: object) -> list[object]:
    if isinstance(value, Repeated):
        return [item for each in value for item in items(each)]
    if not isinstance(value, list | tuple):
        value = [item for item in text(value).split(",") if item.strip()]
    if not value:
        raise ValueError("it is empty")
    return list(value)


def whole_number(text: str) -> int | None:
    """Parses plain digits, or returns None. `int` takes signs and underscores, and raises on long input."""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 20 else None


def dependency(text: str) -> tuple[str, str]:
    """Returns the job and the outcome in `JOB` or `JOB:OUTCOME`."""
    job_id, _, outcome = text.rpartition(":")
    return (job_id, outcome) if job_id and outcome in ("succeeded", "failed", "any") else (text, "succeeded")
