"""`corral job wait`"""

import math
import time
from collections.abc import Iterator, Sequence

import click

from corral.cli.commands import ids
from corral.cli.connection import explained
from corral.cli.terminal import Styled, say
from corral.cli.verbs import acts
from corral.config.values import duration_s
from corral.sdk import Client, Unreachable, records
from corral.sdk.endpoints import RETRY_S

FAILED, TIMED_OUT, CANNOT_WAIT = 1, 124, 125

_ROUND_S = 30.0  # it looks at every job this often, so that none is collected while it waits for another


@click.command()
@click.option("--timeout", "timeout_s", type=duration_s, metavar="DURATION", help="Give up after this long.")
@click.argument("prefixes", metavar="JOB...", nargs=-1, required=True)
@acts
def wait(api: Client, prefixes: Sequence[str], timeout_s: float | None) -> None:
    """Wait for batch jobs to end.

    The exit status is 0 if all succeeded, 1 if one failed or was stopped, 124 at the timeout, and 125 if a
    job cannot be waited for. The jobs go on after a timeout or Ctrl-C.
    """
    deadline = time.monotonic() + (timeout_s or math.inf)
    try:
        with explained():
            jobs = [_batch_job(api, prefix) for prefix in dict.fromkeys(prefixes)]
            status = max(_statuses(jobs, deadline))
    except click.ClickException as error:
        error.show()
        raise click.exceptions.Exit(CANNOT_WAIT) from None
    raise click.exceptions.Exit(status)


def _batch_job(api: Client, prefix: str) -> tuple[Client, str]:
    api, job_id = ids.find_job(api, prefix)
    job = dict(api.jobs.get(job_id))
    if job["Type"] != "batch":
        raise click.ClickException(f'"{job_id}" is a {job["Type"]} job, which never has an outcome')
    if job["Periodic"] or (job["ParameterizedJob"] and not job["Dispatched"]):
        raise click.ClickException(f'job "{job_id}" only makes children: wait for one of those')
    return api, job_id


def _statuses(jobs: list[tuple[Client, str]], deadline: float) -> Iterator[int]:
    """Reports each job as it ends. It outlasts any loss of the servers."""
    is_told = False
    while jobs:
        until = min(deadline, time.monotonic() + _ROUND_S)
        for api, job_id in list(jobs):
            try:
                job = api.jobs.wait(job_id, timeout_s=max(until - time.monotonic(), 0))
            except TimeoutError:
                continue
            except Unreachable as error:
                if not is_told:
                    say(f"{error}. Still trying; Ctrl-C gives up", err=True)
                is_told = True
                time.sleep(RETRY_S)
                break
            jobs.remove((api, job_id))
            yield _report(job)
        if time.monotonic() >= deadline:
            break
    for _, job_id in jobs:
        say(Styled(f'Job "{job_id}" has not ended in time.', "yellow"))
        yield TIMED_OUT


def _report(job: records.Job) -> int:
    if job["Outcome"] == "succeeded":
        say(Styled(f'Job "{job["ID"]}" succeeded.', "green"))
        return 0
    fate = f"failed. {job['StatusDescription']}" if job["Outcome"] else "was stopped"
    say(Styled(f'Job "{job["ID"]}" {fate}.', "red"))
    return FAILED
