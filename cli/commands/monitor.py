"""Follows a change to a job: its evaluation, and then its deployment to the end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import click

from corral.cli.commands.submission import merely_queues, outcome, show_placement
from corral.cli.connection import connect
from corral.cli.show import causes
from corral.cli.show.progress import PlainProgress
from corral.cli.show.tables import Json, command, short
from corral.cli.terminal import Line, Styled, is_terminal, say
from corral.sdk import ApiError, Client
from corral.sdk.endpoints import segment, with_retries
from corral.sdk.troubles import troubles

FAILED = 1
CANNOT_BE_PLACED = 2  # Nomad's exit status for this


def monitor_evaluation(api: Client, eval_id: str, detach: bool = False) -> None:
    """Follows an evaluation and then its deployment, and exits unless all goes well."""
    if detach or not eval_id:
        return
    with connect() as http:
        evaluation = with_retries(partial(outcome, http, eval_id))
        api, job_id = api.in_namespace(evaluation["Namespace"]), evaluation["JobID"]
        if evaluation["Type"] == "batch" and _is_held(api, job_id):
            return
        is_placed = show_placement(http, evaluation)
    if not is_placed:
        with suppress(ApiError):  # the job may be gone by now
            explanation = api.jobs.explain(job_id)
            say("", explanation["Reason"], *causes.closest_nodes(explanation))
            if evaluation["Type"] == "batch" and merely_queues(explanation):
                say(Styled(f'Job "{job_id}" is queued, which is no error.', "green"))
                return
        raise click.exceptions.Exit(CANNOT_BE_PLACED)
    for deployment in api.jobs.deployments(job_id):
        if deployment["ID"] == evaluation.get("DeploymentID") or (
            deployment["JobModifyIndex"] == evaluation.get("JobModifyIndex")
        ):
            monitor_deployment(api, deployment)
            return
    say(["See how it does: ", command("job status", job_id, namespace=api.namespace)])


def _is_held(api: Client, job_id: str) -> bool:
    """Whether the job waits for others, which it then says. Exits if it has waited in vain."""
    with suppress(ApiError):
        job = api.request("GET", f"/v1/job/{segment(job_id)}")
        if job.get("Awaited") and job["Outcome"]:
            raise click.ClickException(f'Job "{job_id}" has failed. {job["StatusDescription"]}.')
        if job.get("Awaited"):
            say(f'Job "{job_id}" is held. {job["StatusDescription"]}.')
            return True
    return False


def monitor_deployment(api: Client, deployment: Json) -> None:
    """Shows a deployment's progress until it ends, or can go no further by itself."""
    api, job_id = api.in_namespace(deployment["Namespace"]), deployment["JobID"]
    path, index, told, is_stuck = f"/v1/deployment/{deployment['ID']}", 0, set[str](), False
    say(f'Deployment {short(deployment["ID"])} of "{job_id}", version {deployment["JobVersion"]}')
    with connect() as http, progress() as display:
        while True:
            deployment, index = with_retries(partial(http.watch, path, after=index, wait_s=1))
            allocs = with_retries(partial(api.deployments.allocations, deployment["ID"]))
            for line in _new_troubles(api, deployment, allocs, told):
                display.note(line)
            display.update(deployment)
            if deployment["Status"] != "running" or causes.awaits_promotion(deployment):
                break
            if is_stuck := with_retries(partial(_is_blocked, api, job_id)):
                break
    if is_stuck:
        explanation = api.jobs.explain(job_id)
        say(explanation["Reason"], *causes.closest_nodes(explanation), "It goes on when there is room.")
        raise click.exceptions.Exit(CANNOT_BE_PLACED)
    if deployment["Status"] == "successful":
        say(Styled("The deployment succeeded.", "green"))
        return
    say(*causes.of_deployment(deployment))
    if deployment["Status"] in ("failed", "cancelled"):
        if lines := list(causes.of_allocations(api, allocs)):
            say(*lines)
        raise click.exceptions.Exit(FAILED)


def _is_blocked(api: Client, job_id: str) -> bool:
    """Whether the job waits for capacity, as any later step of a rolling update may come to."""
    if not api.evaluations.list(job=job_id, status="blocked"):
        return False
    groups = api.jobs.explain(job_id)["Groups"].values()
    return any(each["Queued"] and not each["NodesWithRoom"] for each in groups)


def _new_troubles(api: Client, deployment: Json, allocs: Sequence[Json], told: set[str]) -> Iterator[Line]:
    """Describes each failure that is not in `told`, once for each group, task and cause."""
    was_quiet = not told
    for alloc in allocs:
        for task, cause in troubles(alloc).items():
            if (key := f"{alloc['TaskGroup']}/{task}/{cause}") not in told:
                told.add(key)
                yield Styled(f'  {alloc["Name"]} ({short(alloc["ID"])}), task "{task}": {cause}', "yellow")
                yield from causes.log_tail(api, alloc, task)
    if was_quiet and told and deployment["Status"] == "running":
        yield [
            "  It is tried again until the progress deadline. To give up now, press Ctrl-C and run ",
            command("deployment fail", short(deployment["ID"])),
        ]


@contextmanager
def progress() -> Iterator[PlainProgress]:
    if not is_terminal():
        yield PlainProgress()
        return
    from corral.cli.show.live import LiveProgress

    display = LiveProgress()
    with display.live:
        yield display
