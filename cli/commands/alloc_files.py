"""`corral alloc logs` and `corral alloc fs`"""

import codecs
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import click

from corral.cli.commands import ids
from corral.cli.show import listings
from corral.cli.show.tables import Columns, Json, ago, table
from corral.cli.terminal import relay, say_json
from corral.cli.verbs import CommandOutput, acts, json_option, reads
from corral.sdk import Client
from corral.sdk.transport import ApiError

_BYTES_PER_LINE = 1000  # to guess how far back the last lines begin
_FILES: Columns = {
    "Mode": "FileMode",
    "Bytes": "Size",
    "Modified": lambda file: ago(file["ModTime"]),
    "Name": lambda file: file["Name"] + "/" * file["IsDir"],
}

job_option = click.option("--job", "by_job", is_flag=True, help="Name a job, to use its newest allocation.")
_raw_option = click.option("--raw", is_flag=True, help="Do not escape control characters, even in a pipe.")


def task_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `task` and `named_task`, since Nomad takes it either way."""
    option = click.option("--task", "named_task", default="", metavar="NAME", help="Instead of TASK.")
    return option(click.argument("task", default="")(command))


def allocation_named(api: Client, prefix: str, by_job: bool, task: str = "") -> Json:
    """Of a job's allocations, it prefers those that have the task, and then those that run."""
    if not by_job:
        return ids.find(api, ids.ALLOC, prefix)
    api, job_id = ids.find_job(api, prefix)
    if not (allocs := listings.newest_first(api.jobs.allocations(job_id))):
        raise click.ClickException(f'job "{job_id}" has no allocation. `corral job status` says why.')
    allocs = [each for each in allocs if task in (each.get("TaskStates") or {})] or allocs
    return next((each for each in allocs if each["ClientStatus"] == "running"), allocs[0])


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on until the task is dead.")
@click.option("--stderr/--stdout", help="Which of the task's streams. Default: stdout.")
@click.option("--tail", is_flag=True, help="Only the last 10 lines.")
@click.option("-n", "--lines", type=click.IntRange(0, 10**6), metavar="N", help="Only the last N lines.")
@job_option
@_raw_option
@json_option
@ids.argument(ids.ALLOC)
@task_argument
@acts
def logs(
    api: Client,
    prefix: str,
    task: str,
    named_task: str,
    follow: bool,
    stderr: bool,
    tail: bool,
    lines: int | None,
    by_job: bool,
    raw: bool,
    as_json: bool,
) -> None:
    """Print a task's output. An allocation's only task need not be named."""
    found = allocation_named(api, prefix, by_job, task or named_task)
    task = task or named_task or only_task(api.allocations.get(found["ID"]))
    lines = 10 if tail and lines is None else lines
    last_bytes = None if lines is None else lines * _BYTES_PER_LINE
    read = partial(api.allocations.logs, found["ID"], task, stderr=stderr, last_bytes=last_bytes)
    chunks: Iterable[bytes] = read(follow=follow)
    if lines is not None:
        try:
            chunks = _last_lines(b"".join(read()), lines, chunks if follow else None)
        except ApiError as error:
            if not (follow and error.status == 404):  # the task has yet to start, so all of it will be new
                raise
            chunks = read(follow=True, last_bytes=None)
    about = {"AllocID": found["ID"], "Task": task, "Type": "stderr" if stderr else "stdout"}
    if not as_json:
        relay(chunks, raw=raw)
    elif follow:
        for text in codecs.iterdecode(chunks, "utf-8", "replace"):
            say_json(about | {"Text": text}, indent=None)
    else:
        say_json(about | {"Text": b"".join(chunks).decode(errors="replace")})


def _last_lines(end: bytes, lines: int, stream: Iterable[bytes] | None) -> Iterator[bytes]:
    """Returns the last lines of a log, and then all that `stream` goes on to give.

    `stream` starts as far back as `end` does. So once it has given as much, it has reached the present.
    """
    rest = iter(stream or ())
    if stream is not None:
        wanted, end = len(end), b""
        while len(end) < wanted and (chunk := next(rest, None)) is not None:
            end += chunk
    return chain(end.splitlines(keepends=True)[-lines:] if lines else (), rest)


def only_task(found: Json) -> str:
    """Returns the name of the allocation's only main task."""
    stages = found["AllocatedResources"]["TaskLifecycles"]
    main = [name for name, stage in stages.items() if not stage]
    if len(main) != 1:
        raise click.ClickException(f"name one of the allocation's tasks: {', '.join(stages)}")
    return str(main[0])


@click.command()
@click.option("--stat", is_flag=True, help="Describe it, and do not read it.")
@job_option
@_raw_option
@ids.argument(ids.ALLOC)
@click.argument("path", default="/")
@reads
def fs(api: Client, prefix: str, path: str, stat: bool, by_job: bool, raw: bool) -> CommandOutput:
    """List a folder of an allocation, or print a file. With --json, a file is only described."""
    alloc_id = allocation_named(api, prefix, by_job)["ID"]
    file = api.allocations.stat(alloc_id, path)
    if stat or (click.get_current_context().params["as_json"] and not file["IsDir"]):
        return CommandOutput(file, table([file], _FILES))
    if file["IsDir"]:
        files = api.allocations.files(alloc_id, path)
        return CommandOutput(files, table(files, _FILES, empty="It is empty."))
    relay(api.allocations.read(alloc_id, path), raw=raw)
    return CommandOutput(None, ())
