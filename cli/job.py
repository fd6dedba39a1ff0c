"""`corral job ...`"""

from urllib.parse import quote

import click

from corral.cli.connection import connect
from corral.cli.job_file import load_job_file, read_job_file, variable_options
from corral.cli.submission import follow, submit
from corral.cli.terminal import say, say_json

CANNOT_BE_PLACED = 2  # Nomad's exit status for this


@click.group()
def job() -> None:
    """Work with jobs.

    CORRAL_ADDR and CORRAL_TOKEN, else NOMAD_ADDR and NOMAD_TOKEN, say which cluster.
    """


@job.command()
@click.option("--detach", "-detach", is_flag=True, help="Do not wait for the job to be placed.")
@variable_options
@click.argument("file")
def run(file: str, detach: bool, variables: tuple[str, ...], variable_files: tuple[str, ...]) -> None:
    """Submit a job file in HCL or JSON, or standard input for `-`.

    Exits 0 once the job is placed, 2 if some of it cannot be placed now, and 1 on an error.
    """
    request = read_job_file(file, variables, variable_files)
    with connect() as api:
        eval_id = submit(api, file, request)
        if eval_id and not detach and not follow(api, eval_id):
            raise click.exceptions.Exit(CANNOT_BE_PLACED)


@job.command()
@variable_options
@click.argument("file")
def parse(file: str, variables: tuple[str, ...], variable_files: tuple[str, ...]) -> None:
    """Print a job file as JSON. It needs no server, and fills in no defaults."""
    printed = {"Job": load_job_file(file, variables, variable_files).printed()}
    say_json(printed)


@job.command()
@click.option("--namespace", "-namespace", default="default", help="The job's namespace.")
@click.argument("job_id", metavar="JOB")
def explain(job_id: str, namespace: str) -> None:
    """Say why a job is not fully placed: what removed each node, and what the closest ones lack."""
    with connect() as api:
        answer = api.get(f"/v1/job/{quote(job_id, safe='')}/explain", namespace=namespace)
    say(answer["Reason"])
    for name, group in answer["Groups"].items():
        if group["Queued"]:
            say("", f"Group {name}: of {group['Nodes']} nodes, {group['NodesWithRoom']} have room")
            for removal in group["Removed"]:
                say(f"  {removal['Nodes']:>6} removed by {removal['Rule']}")
            for miss in group["Closest"]:
                say(f"  Close: {miss['Lacks']}")
