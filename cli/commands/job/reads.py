"""The `corral job` commands that look at a job."""

from collections.abc import Iterator, Sequence

import click

from corral.cli.commands import ids
from corral.cli.show import causes, listings
from corral.cli.show.diff import job_diff
from corral.cli.show.tables import Columns, Json, ago, command, fields, heading, short, status, table
from corral.cli.terminal import Line, Styled, relay, say_json
from corral.cli.verbs import CommandOutput, acts, json_option, reads
from corral.sdk import Client
from corral.sdk.endpoints import segment

SHOWN_ROWS = 20

_JOB: Columns = {
    "ID": "ID",
    "Name": lambda job: (job["Name"] != job["ID"] and job["Name"]) or None,
    "Namespace": "Namespace",
    "Type": listings.job_type,
    "Priority": "Priority",
    "Datacenters": "Datacenters",
    "Node pool": "NodePool",
    "Version": "Version",
    "Submitted": lambda job: ago(job["SubmitTime"]),
    "Submitter": lambda job: job.get("Submitter") or None,
    "Runs as": lambda job: job.get("UnixUser") or None,
    "Status": listings.job_status,
    "Reason": lambda job: job.get("Reason") or job["StatusDescription"],
    "Next launch": lambda job: ago(job.get("NextLaunch")),
}
_SUMMARY: Columns = {"Group": "Name"} | {
    name: name for name in ("Queued", "Starting", "Running", "Complete", "Failed", "Lost", "Unknown")
}
_LAUNCHES: Columns = {
    "ID": "JobID",
    "Started": lambda each: ago(each["StartTime"]),
    "Ended": lambda each: ago(each["EndTime"]),
    "Outcome": lambda each: status(each["Outcome"]),
    "Reason": "Reason",
}
_VERSION: Columns = {
    "Version": "Version",
    "Stable": "Stable",
    "Stopped": "Stop",
    "Submitted": lambda job: ago(job["SubmitTime"]),
    "Tag": lambda job: (job["VersionTag"] or {}).get("Name"),
    "Rolled back": lambda job: (
        job.get("Rollback") and "from version {FromVersion}. {Cause}".format(**job["Rollback"])
    ),
}


@click.command("status")
@ids.argument(ids.JOB, required=False)
@reads
def show_status(api: Client, prefix: str | None) -> CommandOutput:
    """List the jobs, or show one, with why it is stuck or failing."""
    if prefix is None:
        jobs, empty = api.jobs.list(), "No jobs. `corral job init` writes one to start from."
        return CommandOutput(jobs, table(jobs, listings.scoped(api, listings.JOBS), empty=empty))
    api, job_id = ids.find_job(api, prefix)
    summary = api.request("GET", f"/v1/job/{segment(job_id)}/summary")
    is_queued = any(group["Queued"] for group in summary["Summary"].values())
    found = {
        "Job": api.jobs.get(job_id),
        "Summary": summary,
        "LatestDeployment": next(iter(api.jobs.deployments(job_id)), None),
        "Allocations": listings.newest_first(api.jobs.allocations(job_id)),
        "Evaluations": api.jobs.evaluations(job_id),
        "Explanation": api.jobs.explain(job_id) if is_queued else None,
    }
    return CommandOutput(found, _status_lines(api, found))


def _status_lines(api: Client, found: Json) -> Iterator[Line]:
    job, deployment = found["Job"], found["LatestDeployment"]
    yield from fields({**found["Summary"], **job}, _JOB)
    if reasons := job.get("NeedsNewVersion"):
        yield from heading("Needs a new version")
        yield "This version does not run as written, and would be refused if it were submitted:"
        yield from (Styled(f"  {reason}", "yellow") for reason in reasons)
    if "/" in listings.job_type(job):
        children = [each for each in api.jobs.list(f"{job['ID']}/") if each["ParentID"] == job["ID"]]
        if launches := found["Summary"].get("Launches"):
            yield from heading("Launches that have ended")
            yield from table(launches, _LAUNCHES)
        yield from heading("Children")
        yield from table(listings.newest_first(children), listings.JOBS, most=SHOWN_ROWS)
        return
    yield from heading("Summary")
    yield from table(listings.named(found["Summary"]["Summary"]), _SUMMARY)
    if deployment:
        yield from heading(f"Deployment {short(deployment['ID'])}: {deployment['StatusDescription']}")
        yield from table(listings.named(deployment["TaskGroups"]), listings.DEPLOYED_GROUPS)
    yield from heading("Allocations")
    yield from table(found["Allocations"], listings.ALLOCS, most=SHOWN_ROWS)
    if not job["Stop"] and (lines := list(_attention(api, found))):
        yield from heading("Needs attention")
        yield from lines


def _attention(api: Client, found: Json) -> Iterator[Line]:
    explanation = found["Explanation"]
    if explanation and any(group["Queued"] for group in explanation["Groups"].values()):
        yield Styled(explanation["Reason"], "yellow")
        yield ["  More: ", command("job explain", found["Job"]["ID"], namespace=api.namespace)]
    if deployment := found["LatestDeployment"]:
        yield from causes.of_deployment(deployment)
    if found["Job"]["Outcome"] != "succeeded":
        yield from causes.of_allocations(api, _unresolved(found["Allocations"], found["Job"]["Version"]))
    since = found["Job"]["CreateIndex"]  # earlier evaluations are of a purged job of the same name
    yield from causes.next_attempt([each for each in found["Evaluations"] if each["CreateIndex"] >= since])


def _unresolved(allocs: Sequence[Json], version: int) -> list[Json]:
    """Returns those of `allocs`, which are newest first, whose work no newer allocation has taken over."""
    latest = {}
    for alloc in reversed(allocs):
        is_per_node = alloc["JobType"].startswith("sys")
        latest[alloc["Name"], alloc["NodeID"] if is_per_node else ""] = alloc
    return [a for a in latest.values() if a["JobVersion"] == version or a["DesiredStatus"] == "run"]


@click.command()
@ids.argument(ids.JOB)
@reads
def explain(api: Client, prefix: str) -> CommandOutput:
    """Say why a job is not fully placed: what removed each node, and what the closest ones lack."""
    api, job_id = ids.find_job(api, prefix)
    answer = api.jobs.explain(job_id)
    return CommandOutput(answer, [answer["Reason"], *causes.closest_nodes(answer)])


@click.command()
@click.option("--version", type=click.IntRange(0), metavar="N", help="An older version.")
@click.option("--hcl", is_flag=True, help="Print the job file that it was submitted as.")
@json_option
@ids.argument(ids.JOB)
@acts
def inspect(api: Client, prefix: str, version: int | None, hcl: bool, as_json: bool) -> None:
    """Print a job as it is stored, in JSON that `job run` accepts."""
    api, job_id = ids.find_job(api, prefix)
    job = next((each for each in api.jobs.versions(job_id) if version in (None, each["Version"])), None)
    if job is None:
        raise click.ClickException(
            f'job "{job_id}" has no version {version}. `corral job history` lists them.'
        )
    if not hcl:
        say_json(job if as_json else {"Job": job})  # as Nomad does
        return
    source = api.request("GET", f"/v1/job/{segment(job_id)}/submission", version=str(job["Version"]))
    if as_json:
        say_json(source)
    else:
        relay([source["Source"].encode()])


@click.command()
@click.option("-p", "--diffs", is_flag=True, help="Show what each version changed.")
@ids.argument(ids.JOB)
@reads
def history(api: Client, prefix: str, diffs: bool) -> CommandOutput:
    """List a job's versions."""
    api, job_id = ids.find_job(api, prefix)
    answer = api.request("GET", f"/v1/job/{segment(job_id)}/versions", diffs=str(diffs).lower())
    lines = list(table(answer["Versions"], _VERSION))
    for job, diff in zip(answer["Versions"], answer["Diffs"] or (), strict=False):
        lines += [*heading(f"Version {job['Version']}"), *job_diff(diff)]
    return CommandOutput(answer if diffs else answer["Versions"], lines)


@click.command()
@ids.argument(ids.JOB)
@reads
def allocs(api: Client, prefix: str) -> CommandOutput:
    """List a job's allocations."""
    api, job_id = ids.find_job(api, prefix)
    found = listings.newest_first(api.jobs.allocations(job_id))
    return CommandOutput(found, table(found, listings.ALLOCS))


@click.command()
@ids.argument(ids.JOB)
@reads
def deployments(api: Client, prefix: str) -> CommandOutput:
    """List a job's deployments."""
    api, job_id = ids.find_job(api, prefix)
    found = api.jobs.deployments(job_id)
    return CommandOutput(found, table(found, listings.DEPLOYMENTS))
