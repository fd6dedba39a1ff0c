"""`corral job ...`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from corral.api.client import Client, ClientError, Unreachable
from corral.cli.job_file import read_job_file
from corral.cli.submission import follow, submit
from corral.config.settings import SettingsError

CANNOT_BE_PLACED = 2  # Nomad's exit status for this


@contextmanager
def _api() -> Iterator[Client]:
    try:
        yield Client.from_environment(os.environ)
    except Unreachable as error:
        raise click.ClickException(
            f"{error}.\nCORRAL_ADDR says where the servers are. `corral dev` starts a local cluster."
        ) from None
    except (ClientError, SettingsError) as error:
        raise click.ClickException(str(error)) from None


@click.group()
def job() -> None:
    """Work with jobs.

    CORRAL_ADDR and CORRAL_TOKEN, else NOMAD_ADDR and NOMAD_TOKEN, say which cluster.
    """


@job.command()
@click.option("--detach", "-detach", is_flag=True, help="Do not wait for the job to be placed.")
@click.argument("file")
def run(file: str, detach: bool) -> None:
    """Submit a JSON job file, or standard input for `-`.

    Exits 0 once the job is placed, 2 if some of it cannot be placed now, and 1 on an error.
    """
    request = read_job_file(file)
    with _api() as api:
        eval_id = submit(api, file, request)
        if eval_id and not detach and not follow(api, eval_id):
            raise click.exceptions.Exit(CANNOT_BE_PLACED)
