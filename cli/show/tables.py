"""Tables, lists of fields, and the small things in their cells."""

import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from corral.cli.terminal import Line, Styled, spans, width

Json = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Any], object]]  # by heading: a key of the row, or a function of it

_WORDS = {
    "green": "running ready successful succeeded complete alive leader eligible healthy passing scheduled",
    "yellow": "pending blocked paused draining ineligible initializing queued starting deploying held "
    "degraded rolled-back",
    "red": "failed lost unknown down disconnected unhealthy failing unavailable restarting unplaced",
    "dim": "dead stopped stop cancelled canceled disabled evicted stopping",
}
_STYLES = {word: style for style, words in _WORDS.items() for word in words.split()}
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def table(rows: Sequence[Any], columns: Columns, *, empty: str = "None.", most: int = 0) -> Iterator[Line]:
    """Lays rows out under headings. Rows beyond `most` are only counted, unless --verbose is given."""
    if not rows:
        yield empty
        return
    shown = rows[:most] if most and not is_verbose() else rows
    cells = [[_cell(row, source) for source in columns.values()] for row in shown]
    yield from aligned([[Styled(name, "bold") for name in columns], *cells])
    if len(shown) < len(rows):
        yield Styled(f"and {len(rows) - len(shown)} more, which --verbose shows", "dim")


def fields(record: Any, columns: Columns) -> Iterator[Line]:
    """Shows one record, with a line for each column that has a value."""
    cells = ((name, _cell(record, source)) for name, source in columns.items())
    return aligned([[Styled(name, "bold"), cell] for name, cell in cells if cell != "-"])


def mapping(items: Mapping[str, object]) -> Iterator[Line]:
    return aligned([[Styled(key, "bold"), str(value)] for key, value in sorted(items.items())])


def aligned(rows: Sequence[Sequence[Line]]) -> Iterator[Line]:
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line: list[str | Styled] = []
        for cell, room in zip(row[:-1], widths, strict=False):
            line += [*spans(cell), " " * (room - width(cell) + 2)]
        yield [*line, *spans(row[-1])]


def _cell(row: Any, source: str | Callable[[Any], object]) -> Line:
    value = row.get(source) if isinstance(source, str) else source(row)
    if isinstance(value, Styled):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    return "-" if value in (None, "") else str(value)


def heading(text: str) -> Iterable[Line]:
    return "", Styled(text, "bright_blue")


def status(text: str) -> Styled:
    return Styled(text, _STYLES.get(text.partition(" ")[0], ""))


def command(verb: str, *words: str, namespace: str = "default") -> Styled:
    """Returns what to type next, for the same cluster. Only what names a job needs the namespace."""
    ctx = click.get_current_context(silent=True)
    scope = ["--address", ctx.meta["servers"]] if ctx and ctx.meta.get("servers") else []
    if namespace != "default":
        scope += ["--namespace", namespace]
    return Styled(f"corral {verb} {shlex.join([*scope, *words])}", "cyan")


def is_verbose() -> bool:
    ctx = click.get_current_context(silent=True)
    return bool(ctx and ctx.meta.get("verbose"))


def short(uuid: str | None) -> str:
    return (uuid or "")[: None if is_verbose() else 8]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def ago(moment: int | str | None) -> str:
    """Says how long ago a moment was, given in nanoseconds since 1970 or in RFC 3339."""
    if not moment or str(moment).startswith("0001"):
        return ""
    then_s = datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment / 1e9
    seconds = round(time.time() - then_s)
    span = next((f"{abs(seconds) // size}{unit}" for size, unit in _UNITS if abs(seconds) >= size), "0s")
    return f"{span} ago" if seconds >= 0 else f"in {span}"


def by_name(record: Json) -> str:
    """Returns a sort key that puts node-2 before node-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), record.get("Name", ""))


def ranges(numbers: Iterable[int]) -> str:
    """Writes numbers as ranges, such as `0-3,8`."""
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
