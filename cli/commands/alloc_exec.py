"""`corral alloc exec` and `corral job action`"""

import os
import random
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import click

from corral.cli.commands import ids
from corral.cli.commands.alloc_files import allocation_named, job_option, only_task
from corral.cli.show.tables import Columns, table
from corral.cli.terminal import say
from corral.cli.verbs import acts
from corral.config.wording import did_you_mean, quoted
from corral.sdk import Client

if TYPE_CHECKING:
    from corral.sdk.sessions import ExecSession

_READ_BYTES = 2**15
_HANG_UP = b"\r~."  # as in ssh
_ACTIONS: Columns = {
    "Action": "Name",
    "Group": "TaskGroupName",
    "Task": "TaskName",
    "Command": lambda action: " ".join((action["Command"], *action["Args"])),
}

_stdin_option = click.option(
    "-i", "--stdin/--no-stdin", default=True, help="Whether it gets this command's input. Default: yes."
)
_tty_option = click.option(
    "-t",
    "--tty/--no-tty",
    "wants_terminal",
    default=None,
    help="Whether it gets a terminal. Default: if input and output are one.",
)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--task", default="", metavar="NAME", help="Default: the only main task.")
@job_option
@_stdin_option
@_tty_option
@ids.argument(ids.ALLOC)
@click.argument("command", nargs=-1, required=True)
@acts
def execute(
    api: Client,
    prefix: str,
    command: Sequence[str],
    task: str,
    by_job: bool,
    stdin: bool,
    wants_terminal: bool | None,
) -> None:
    """Run a command beside a task, and exit with its status. Options go before the allocation."""
    if not (command := command[command[0] == "--" :]):
        raise click.UsageError("name the command to run")
    alloc_id = allocation_named(api, prefix, by_job, task)["ID"]
    task = task or only_task(api.allocations.get(alloc_id))
    _attach(lambda on: api.allocations.exec(alloc_id, task, command, tty=on), stdin, wants_terminal)


@click.command()
@click.option("--job", "named_job", default="", metavar="JOB", help="Instead of JOB.")
@click.option("--group", default="", metavar="NAME", help="If several groups have the action.")
@click.option("--task", default="", metavar="NAME", help="If several tasks have the action.")
@click.option("--alloc", default="", metavar="ID", help="Default: any that is running.")
@_stdin_option
@_tty_option
@click.argument("words", nargs=-1, metavar="JOB [ACTION]")
@acts
def action(
    api: Client,
    words: Sequence[str],
    named_job: str,
    group: str,
    task: str,
    alloc: str,
    stdin: bool,
    wants_terminal: bool | None,
) -> None:
    """Run one of a job's actions, and exit with its status. With no ACTION, list them."""
    if len(words := [*filter(None, [named_job]), *words]) not in (1, 2):
        raise click.UsageError("name a job, and at most one action")
    api, job_id = ids.find_job(api, words[0])
    chosen = ids.find(api, ids.ALLOC, alloc) if alloc else None
    group = group or (chosen["TaskGroup"] if chosen else "")
    actions = [
        each
        for each in api.jobs.actions(job_id)
        if group in ("", each["TaskGroupName"]) and task in ("", each["TaskName"])
    ]
    if len(words) == 1:
        return say(*table(actions, _ACTIONS, empty="It has no actions."))
    if not (named := [each for each in actions if each["Name"] == words[1]]):
        hint = did_you_mean(words[1], [each["Name"] for each in actions])
        raise click.ClickException(f"job {quoted(job_id)} has no action {quoted(words[1])} there{hint}")
    if len(named) > 1:
        raise click.ClickException("several tasks have that action. Choose one with --group and --task")
    group, task = named[0]["TaskGroupName"], named[0]["TaskName"]
    alloc_id = chosen["ID"] if chosen else _any_running(api, job_id, group, task)
    return _attach(
        lambda on: api.jobs.action(job_id, words[1], alloc_id, task, tty=on), stdin, wants_terminal
    )


def _any_running(api: Client, job_id: str, group: str, task: str) -> str:
    running = [
        each["ID"]
        for each in api.jobs.allocations(job_id)
        if (each["TaskGroup"], each["ClientStatus"], each["DesiredStatus"]) == (group, "running", "run")
    ]
    if not running:
        raise click.ClickException(f"no allocation runs task {quoted(task)}. `corral job status` says why.")
    return random.choice(running)


def _attach(start: Callable[[bool], "ExecSession"], stdin: bool, wants_terminal: bool | None) -> None:
    """Joins a command to this process's own streams, byte for byte, and exits as it does."""
    is_typed = stdin and os.isatty(0)
    has_terminal = is_typed and os.isatty(1) if wants_terminal is None else wants_terminal
    with start(has_terminal) as session, ExitStack() as stack:
        if is_raw := has_terminal and is_typed:
            stack.enter_context(_raw_terminal(session))
        if stdin:
            threading.Thread(target=_pass_input, args=(session, is_raw), daemon=True).start()
        elif not has_terminal:
            session.close_stdin()
        for stream, data in session:
            output = (sys.stdout if stream == "stdout" else sys.stderr).buffer
            output.write(data)
            output.flush()
    raise click.exceptions.Exit(session.exit_code or 0)


@contextmanager
def _raw_terminal(session: "ExecSession") -> Iterator[None]:
    """Leaves every key to the command, and keeps the size of its terminal that of this one."""

    def resize(*_: object) -> None:
        # In a thread, since a signal can come while this one is inside the session.
        threading.Thread(target=lambda: session.resize(*termios.tcgetwinsize(0)), daemon=True).start()

    before = termios.tcgetattr(0)
    handler = signal.signal(signal.SIGWINCH, resize)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        session.resize(*termios.tcgetwinsize(0))
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def _pass_input(session: "ExecSession", is_raw: bool) -> None:
    last = _HANG_UP[:1]
    with suppress(OSError):
        while data := os.read(0, _READ_BYTES):
            if is_raw and _HANG_UP in (last := last[-len(_HANG_UP) :] + data):
                return session.close()
            session.write(data)
    return session.close_stdin()
