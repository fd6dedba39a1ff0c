"""`corral run`"""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from corral.cli.commands.run import flags
from corral.cli.commands.run.follow import Follower, note
from corral.cli.commands.submission import merely_queues
from corral.cli.connection import connect
from corral.cli.terminal import say
from corral.cli.verbs import acts
from corral.config import values
from corral.sdk import ApiError, Client, ClientError
from corral.sdk.one_off.job import CANNOT_RUN, Request, has_relative_file, job_of
from corral.sdk.one_off.site import Site, choose_site, own_account

_CANCELLING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_LAST_WORDS_S = 10.0  # for what a cancelled command prints as it stops
_EVALUATION_S = 1
_JOB_FILES = (".nomad", ".hcl", ".json")
_POSITIVE = click.IntRange(1)


class _Cancelled(BaseException):
    """A signal came. Its number is the argument."""


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-J", "--name", default="", metavar="NAME", help="The start of the job's id. Default: the program."
)
@click.option(
    "-c", "--cores", type=_POSITIVE, metavar="N", help="Cores of its own. Default: 1000 MHz, shared."
)
@click.option(
    "--memory",
    "--mem",
    "memory_mb",
    type=flags.memory_mb,
    default="1G",
    metavar="SIZE",
    help="Such as 512M. Default: 1G.",
)
@click.option("-G", "--gpus", type=flags.gpus, metavar="N", help="GPUs, or a fraction of one.")
@click.option("-t", "--time", "time_s", type=flags.time_s, metavar="TIME", help="Its limit: 90m, or 1:30:00.")
@click.option(
    "--signal", "warning", type=flags.warning, metavar="NAME[@TIME]", help="Warn it before that limit."
)
@click.option("-a", "--array", type=flags.array, metavar="N[%M]", help="Run it N times, at most M at once.")
@click.option("-N", "--nodes", type=_POSITIVE, metavar="N", help="Run it on N nodes at once, as a gang.")
@click.option("--retries", type=click.IntRange(0), default=0, metavar="N", help="Run it again if it fails.")
@click.option("--image", default="", metavar="IMAGE", help="Run it in a container.")
@click.option(
    "--driver",
    type=click.Choice(["exec", "raw_exec", "docker", "podman"]),
    help="Default: as the nodes allow.",
)
@click.option(
    "--after",
    type=values.dependency,
    multiple=True,
    metavar="JOB[:OUTCOME]",
    help="Wait for succeeded (the default), failed or any. It may be repeated.",
)
@click.option(
    "--env",
    "variables",
    type=flags.variable,
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Pass a variable on. It may be repeated.",
)
@click.option(
    "-D", "--chdir", default="", metavar="DIR", help="Run it there, or fail. Default: here, if it can."
)
@click.option(
    "-i",
    "--input",
    type=flags.file_name,
    default="",
    metavar="FILE",
    help="Read standard input from there. Default: none.",
)
@click.option(
    "-o",
    "--output",
    type=flags.file_name,
    default="",
    metavar="FILE",
    help="Write both outputs there. %j is the job, %a the index.",
)
@click.option(
    "-e", "--error", type=flags.file_name, default="", metavar="FILE", help="Write standard error there."
)
@click.option(
    "--user", metavar="NAME", help="The nodes' account to run as. Default: yours, unless it is root."
)
@click.option("--pool", default="", metavar="NAME", help="The node pool.")
@click.option("--priority", type=click.IntRange(1, 100), default=50, metavar="N", help="Default: 50.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and do not wait.")
@click.argument("argv", metavar="[--] COMMAND...", nargs=-1, required=True)
@acts
def run(
    api: Client,
    driver: str | None,
    variables: Sequence[tuple[str, str]],
    chdir: str,
    user: str | None,
    detach: bool,
    **asked: Any,
) -> None:
    """Run a command on the cluster, print its output, and exit with its status.

    Resources are for each node, or each index of an array. Ctrl-C cancels the job. Exits 124 if it runs out
    of time, and 125 if the job fails before the command has a status.
    """
    path = {} if asked["image"] or "PATH" not in os.environ else {"PATH": os.environ["PATH"]}
    request = Request(
        env=path | dict(variables),
        directory=os.path.abspath(chdir),
        needs_directory=bool(chdir),
        user=own_account(api) if user is None else user,
        **asked,
    )
    _check(request, driver)
    site = choose_site(api, request.directory, request.pool, driver or "", has_image=bool(request.image))
    _check_directory(request, site)
    job = job_of(request, site)
    if detach:
        eval_id = _submit(api, job)
        say(job["ID"])
        _warn_if_hopeless(api, job["ID"], eval_id)
        return
    with connect() as http:
        follower = Follower(api, http, job["ID"], is_many=job["TaskGroups"][0]["Count"] > 1)
        try:
            with _cancellable():
                _submit(api, job)
                status = follower.wait()
        except _Cancelled as cancelled:
            _cancel(api, job["ID"])
            follower.drain(_LAST_WORDS_S)
            status = 128 + cancelled.args[0]
        except ApiError as error:
            if error.status != 404:
                raise
            note(f'job "{job["ID"]}" was purged')
            status = CANNOT_RUN
    raise click.exceptions.Exit(status)


def _check(request: Request, driver: str | None) -> None:
    program = request.argv[0]
    if program.endswith(_JOB_FILES) and not os.access(program, os.X_OK):
        raise click.UsageError(f"{program} is no program. Did you mean `corral job run {program}`?")
    if request.array and request.nodes:
        raise click.UsageError("give --array or --nodes, and not both")
    if driver and (driver in ("docker", "podman")) != bool(request.image):
        raise click.UsageError("--image goes with the drivers docker and podman, and only with those")
    for file in filter(None, (request.output, request.error)):
        is_many = max(request.nodes or 1, request.array[0] if request.array else 1) > 1
        if is_many and "%a" not in file.replace("%%", "") and file != os.devnull:
            raise click.UsageError(f"every index would write to {file}; put %a in the name")
    try:
        "".join((*request.argv, *request.env.values(), request.directory, *request.files)).encode()
    except UnicodeError:
        raise click.UsageError("the command, its variables and its paths must be valid UTF-8") from None


def _check_directory(request: Request, site: Site) -> None:
    if site.may_see_directory or request.needs_directory:
        return
    cause = f"{request.directory} is in no host volume of the nodes that you can list"
    if has_relative_file(request):
        raise click.ClickException(f"{cause}, so the command could not reach its files. Run from one that is")
    note(f"{cause}, so the command runs in {'its image' if request.image else 'a directory of its own'}")


def _submit(api: Client, job: dict[str, Any]) -> str:
    """Returns the id of the job's evaluation."""
    receipt = api.jobs.run(job, check_index=0)
    for line in str(receipt.get("Warnings") or "").splitlines():
        note(line)
    return str(receipt["EvalID"])


def _warn_if_hopeless(api: Client, job_id: str, eval_id: str) -> None:
    """A job counts as queued only once it is evaluated, so this gives the scheduler a moment."""
    with suppress(ClientError), connect() as http:  # it is submitted all the same
        index, deadline = 0, time.monotonic() + _EVALUATION_S
        while time.monotonic() < deadline:
            evaluation, index = http.watch(f"/v1/evaluation/{eval_id}", after=index, wait_s=_EVALUATION_S)
            if evaluation["Status"] != "pending":
                break
        if not merely_queues(explanation := api.jobs.explain(job_id)):
            note(f'job "{job_id}" is queued, but cannot start as things are. {explanation["Reason"]}')


@contextmanager
def _cancellable() -> Iterator[None]:
    """Turns a signal that would end the process into _Cancelled. One that `nohup` has turned off stays so."""

    def cancel(number: int, _frame: object) -> None:
        raise _Cancelled(number)

    wanted = (
        each for each in _CANCELLING if each == signal.SIGINT or signal.getsignal(each) != signal.SIG_IGN
    )
    before = {each: signal.signal(each, cancel) for each in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _cancel(api: Client, job_id: str) -> None:
    try:
        api.jobs.stop(job_id)
    except ClientError as error:
        if not (isinstance(error, ApiError) and error.status == 404):  # or it had not been submitted yet
            note(f"the job may still run: {error}. Stop it with `corral job stop {job_id}`")
    else:
        note(f'job "{job_id}" is cancelled')
