"""The `corral job` commands that change a job that is stored."""

from collections.abc import Callable, Sequence
from typing import IO

import click

from corral.cli.commands import ids
from corral.cli.commands.deployment import group_option, promote_canaries
from corral.cli.commands.monitor import monitor_evaluation
from corral.cli.terminal import say
from corral.cli.verbs import acts, detach_option, hurry_option, pairs
from corral.sdk import Client, records
from corral.sdk.endpoints import segment


def _changes_job(action: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command as `acts` does, and adds --detach, --yes and the argument JOB."""
    return detach_option(ids.yes_option(ids.argument(ids.JOB)(acts(action))))


def _announce(api: Client, news: str, receipt: records.Receipt, detach: bool) -> None:
    say(f"{news}: evaluation {receipt['EvalID']}" if receipt["EvalID"] else news)
    monitor_evaluation(api, receipt["EvalID"], detach)


@click.command()
@click.option("--purge", is_flag=True, help="Also forget the job and its history.")
@hurry_option
@_changes_job
def stop(api: Client, prefix: str, purge: bool, no_shutdown_delay: bool, detach: bool) -> None:
    """Stop a job. `job start` brings it back."""
    api, job_id = ids.find_job_to_change(api, prefix)
    eval_id = api.jobs.stop(job_id, purge=purge, no_shutdown_delay=no_shutdown_delay)["EvalID"]
    if eval_id and not detach:
        api.evaluations.wait(eval_id)
    say(f'{"Purged" if purge else "Stopped"} job "{job_id}"')


@click.command()
@_changes_job
def start(api: Client, prefix: str, detach: bool) -> None:
    """Start a stopped job again."""
    api, job_id = ids.find_job_to_change(api, prefix)
    versions = api.jobs.versions(job_id)
    if not versions[0]["Stop"]:
        raise click.ClickException(f'job "{job_id}" is not stopped')
    # A revert keeps the job file that the version was submitted as.
    if last := next((each for each in versions if not each["Stop"]), None):
        receipt = api.jobs.revert(job_id, last["Version"])
    else:
        receipt = api.jobs.run({**versions[0], "Stop": False})
    _announce(api, f'Started job "{job_id}"', receipt, detach)


@click.command()
@_changes_job
@click.argument("version", type=click.IntRange(0))
def revert(api: Client, prefix: str, version: int, detach: bool) -> None:
    """Make a new version that is like an older one."""
    api, job_id = ids.find_job_to_change(api, prefix)
    _announce(api, f'Reverted job "{job_id}" to version {version}', api.jobs.revert(job_id, version), detach)


@click.command()
@_changes_job
@click.argument("words", metavar="[GROUP] COUNT", nargs=-1, required=True)
def scale(api: Client, prefix: str, words: tuple[str, ...], detach: bool) -> None:
    """Change a group's count. A job's only group need not be named."""
    *groups, number = words
    if len(groups) > 1 or not number.isdecimal() or len(number) > 18:
        raise click.UsageError("expected a count, or a group and a count")
    api, job_id = ids.find_job_to_change(api, prefix)
    groups = groups or list(api.request("GET", f"/v1/job/{segment(job_id)}/scale")["TaskGroups"])
    if len(groups) > 1:
        raise click.ClickException(f"name one of the job's groups: {', '.join(groups)}")
    receipt = api.jobs.scale(job_id, groups[0], int(number))
    _announce(api, f'Scaled group "{groups[0]}" of job "{job_id}" to {number}', receipt, detach)


@click.command()
@click.option("--meta", metavar="KEY=VALUE", multiple=True, help="A parameter of the job.")
@click.option("--idempotency-token", default="", metavar="TEXT", help="A repeat gives the same child.")
@_changes_job
@click.argument("payload", type=click.File("rb"), required=False)
def dispatch(
    api: Client,
    prefix: str,
    payload: IO[bytes] | None,
    meta: Sequence[str],
    idempotency_token: str,
    detach: bool,
) -> None:
    """Run a child of a parameterized job. PAYLOAD is a file, or `-` for standard input."""
    api, job_id = ids.find_job_to_change(api, prefix)
    parameters, data = pairs(meta), payload.read() if payload else b""
    receipt = api.jobs.dispatch(job_id, meta=parameters, payload=data, idempotency_token=idempotency_token)
    _announce(api, f'Dispatched job "{receipt["DispatchedJobID"]}"', receipt, detach)


@click.command()
@click.option("--failed", is_flag=True, help="The indexes that failed. Required.")
@_changes_job
def retry(api: Client, prefix: str, failed: bool, detach: bool) -> None:
    """Run a batch job's failed indexes again, and none that has succeeded."""
    if not failed:
        raise click.UsageError("say what to run again, with --failed")
    api, job_id = ids.find_job_to_change(api, prefix)
    _announce(api, f'Retrying job "{job_id}"', api.jobs.retry_failed(job_id), detach)


@click.command("eval")
@click.option("--force-reschedule", is_flag=True, help="Replace failed allocations without their delay.")
@_changes_job
def evaluate(api: Client, prefix: str, force_reschedule: bool, detach: bool) -> None:
    """Have the scheduler look at a job again."""
    api, job_id = ids.find_job_to_change(api, prefix)
    receipt = api.jobs.evaluate(job_id, force_reschedule=force_reschedule)
    _announce(api, f'Evaluating job "{job_id}"', receipt, detach)


@click.command()
@group_option
@_changes_job
def promote(api: Client, prefix: str, groups: Sequence[str], detach: bool) -> None:
    """Promote the canaries of a job's latest deployment."""
    api, job_id = ids.find_job_to_change(api, prefix)
    if not (found := api.jobs.deployments(job_id)):
        raise click.ClickException(f'job "{job_id}" has no deployment')
    promote_canaries(api, found[0], groups, detach)


@click.group()
def periodic() -> None:
    """Work with periodic jobs."""


@periodic.command()
@_changes_job
def force(api: Client, prefix: str, detach: bool) -> None:
    """Launch a child of a periodic job now."""
    api, job_id = ids.find_job_to_change(api, prefix)
    _announce(api, f'Launched a child of job "{job_id}"', api.jobs.force_periodic(job_id), detach)
