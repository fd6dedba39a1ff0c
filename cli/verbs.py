"""The two kinds of command. Each is given a client, and the options that say which cluster."""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from corral.cli.connection import address_option, client_of, explained, namespace_option, remember
from corral.cli.terminal import Line, reporting, say, say_json


class CommandOutput(NamedTuple):
    data: object  # for --json
    lines: Iterable[Line]  # for people. A generator's requests are made only for them
    exit_code: int = 0


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
detach_option = click.option("--detach", is_flag=True, help="Do not wait to see what comes of it.")
hurry_option = click.option("--no-shutdown-delay", is_flag=True, help="Signal the tasks at once.")
index_option = click.option(
    "--check-index",
    type=click.IntRange(0),
    metavar="N",
    help="Only if it was last changed at this index; 0 if it must be new.",
)
_verbose_option = click.option(
    "--verbose", is_flag=True, expose_value=False, callback=remember, help="Show whole ids, and every row."
)


def acts(action: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command that prints as it goes."""

    @wraps(action)
    def command(**given: Any) -> None:
        with explained():
            action(client_of(click.get_current_context()), **given)

    return address_option(namespace_option(_verbose_option(command)))


def reads(read: Callable[..., CommandOutput]) -> Callable[..., None]:
    """Wraps a command that returns a CommandOutput, and so has --json."""

    @wraps(read)
    def show(*args: Any, as_json: bool, **given: Any) -> None:
        report = read(*args, **given)
        if as_json:
            say_json(report.data)
        elif lines := list(report.lines):
            say(*lines)
        if report.exit_code:
            raise click.exceptions.Exit(report.exit_code)

    return json_option(acts(show))


def pairs(words: Sequence[str]) -> dict[str, str]:
    if not all(word.find("=") > 0 for word in words):  # the word is not quoted, since it may be a secret
        raise click.UsageError("expected KEY=VALUE")
    found: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in words):
        if found.setdefault(key, value) != value:
            raise click.UsageError(f"{key} is given twice; keep one")
    return found


def exact_text_of(file: str) -> str:
    """Returns the contents with their line ends and byte order mark as they are. `-` is standard input."""
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode()
    except OSError as error:
        raise click.ClickException(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise click.ClickException(f"{file}: it is not UTF-8. Save it so, or encode it as base64") from None


def text_of(file: str) -> str:
    """Returns the text of a file, whatever editor saved it. `-` is standard input."""
    from corral.config.text_file import decode_text, read_text  # few commands need what this loads

    with reporting(ValueError, about=file):
        return decode_text(sys.stdin.buffer.read()) if file == "-" else read_text(Path(file))
