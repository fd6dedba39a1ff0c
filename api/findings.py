"""What is wrong with a request, or worth a warning, in words that name the field."""

import difflib
import json
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from corral.fsm.commands import Refused

MAX_LISTED = 200
MAX_QUOTED = 100

H = TypeVar("H", bound=Hashable)


def invalid(message: str) -> Refused:
    return Refused("invalid", message)


def quoted(text: str) -> str:
    """A user's text, made safe to print in a terminal."""
    shown = text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}..."
    return json.dumps(shown, ensure_ascii=not shown.isprintable())


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a sentence, or nothing."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:MAX_QUOTED].lower(), by_lower, n=1)
    return f'; did you mean "{by_lower[close[0]]}"?' if close else ""


def repeats(values: Iterable[H]) -> Iterator[tuple[int, H]]:
    """The position and value of each that came before."""
    seen: set[H] = set()
    for position, value in enumerate(values):
        if value in seen:
            yield position, value
        seen.add(value)


class Findings:
    """Collects them all, so that one round trip is enough to mend a request."""

    __slots__ = ("_lines", "_unlisted")

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._unlisted = 0

    @property
    def full(self) -> bool:
        return len(self._lines) >= MAX_LISTED

    def add(self, path: str, cause: str) -> None:
        if self.full:
            self._unlisted += 1
        else:
            self._lines.append(f"{path}: {cause}")

    def check(self, path: str, fault: str | None) -> None:
        if fault:
            self.add(path, fault)

    def refuse_if_any(self) -> None:
        if self._lines:
            raise invalid(str(self))

    def __str__(self) -> str:
        return "\n".join([*self._lines, f"and {self._unlisted} more"] if self._unlisted else self._lines)
