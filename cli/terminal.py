"""All that a command prints goes through here, since it may quote a job, a node or a task's output."""

import json
import re
from typing import Any

import click

from corral.config.plain_text import printable

_BEYOND_ASCII = re.compile(r"[^\n -~]")


def say(*lines: str, err: bool = False) -> None:
    """Each argument is one line, whatever it holds."""
    click.echo("\n".join(map(printable, lines)), err=err)  # noqa: TID251


def say_json(document: object, indent: int = 2) -> None:
    """In UTF-8, whatever the locale. What `say` would escape is escaped as JSON, so the value is the same."""
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    click.echo(_BEYOND_ASCII.sub(_as_json, text).encode())  # noqa: TID251


def _as_json(found: re.Match[str]) -> str:
    return found[0] if printable(found[0]) == found[0] else json.dumps(found[0])[1:-1]


class Commands(click.Group):
    """Does the same for the errors of all commands below it. One can have several lines."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            # In place, since its class decides the exit status, and whether usage is shown.
            error.message = "\n".join(map(printable, error.message.split("\n")))  # type: ignore[misc]
            raise
