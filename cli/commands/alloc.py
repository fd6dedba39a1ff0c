"""`corral alloc ...`"""

from collections.abc import Iterator

import click

from corral.cli.commands import ids
from corral.cli.commands.alloc_exec import execute
from corral.cli.commands.alloc_files import fs, logs, task_argument
from corral.cli.commands.monitor import monitor_evaluation
from corral.cli.commands.paging import page_options, paged
from corral.cli.show import causes, listings
from corral.cli.show.numa_map import device_names
from corral.cli.show.tables import Columns, Json, ago, command, fields, heading, ranges, short, status, table
from corral.cli.terminal import Line, Styled, say
from corral.cli.verbs import CommandOutput, acts, detach_option, hurry_option, reads
from corral.sdk import Client, ClientError
from corral.sdk.troubles import troubles

_ALLOC: Columns = {
    **listings.ALLOCS,
    "ID": "ID",
    "Namespace": "Namespace",
    "Health": lambda alloc: _health(alloc),
    "Description": "ClientDescription",
    "Why it stops": "DesiredDescription",
    "Ports": lambda alloc: [
        f"{port['Label']} {port['HostIP']}:{port['Value']}"
        for port in alloc["AllocatedResources"]["Shared"]["Ports"] or ()
    ],
    "Own address": lambda alloc: (alloc.get("NetworkStatus") or {}).get("Address"),
    "Replaces": lambda alloc: short(alloc.get("PreviousAllocation")),
    "Replaced by": lambda alloc: short(alloc.get("NextAllocation")),
}
_TASK: Columns = {
    "CPU": lambda task: f"{task['Cpu']['CpuShares']} MHz",
    "Memory": lambda task: f"{task['Memory']['MemoryMB']} MB",
    "Cores": lambda task: ranges(task["Cpu"]["ReservedCores"] or ()),
    "Ports": lambda task: [
        f"{port['Label']} {network['IP']}:{port['Value']}"
        for network in task["Networks"] or ()
        for port in (*network["ReservedPorts"], *network["DynamicPorts"])
    ],
    "NUMA nodes": lambda task: (task["NUMA"] or {}).get("Nodes"),
    "Devices": lambda task: device_names(task["Devices"] or ()),
    "Restarts": lambda task: task.get("Restarts") or None,
}
_EVENTS: Columns = {
    "When": lambda event: ago(event["Time"]),
    "Event": "Type",
    "Description": "DisplayMessage",
}
_CHECKS: Columns = {
    "Check": "Check",
    "Service": "Service",
    "Status": "Status",
    "Output": lambda check: check.get("Output", "").strip()[:200],
}


@click.group(commands=[execute, fs, logs])
def alloc() -> None:
    """Look into allocations: the copies of a job's groups."""


@alloc.command("status")
@ids.argument(ids.ALLOC, required=False)
@page_options
@reads
def show_status(api: Client, prefix: str | None, per_page: int | None, page_token: str) -> CommandOutput:
    """List the allocations, or show one, with why it fails."""
    if prefix is None:
        return paged(api, api.allocations.page, listings.ALLOCS, per_page, page_token)
    if per_page is not None or page_token:
        raise click.UsageError("only the list has pages, so name no allocation")
    found = api.allocations.get(ids.find(api, ids.ALLOC, prefix)["ID"])
    return CommandOutput(found, _lines(api, found))


def _lines(api: Client, found: Json) -> Iterator[Line]:
    yield from fields(found, _ALLOC)
    for name, resources in found["AllocatedResources"]["Tasks"].items():
        state = (found.get("TaskStates") or {}).get(name, {"State": "pending", "Events": []})
        yield from heading(f'Task "{name}" is {state["State"]}')
        yield from fields(resources | state, _TASK)
        yield from table(state["Events"], _EVENTS, empty=f"Node {found['NodeName']} has not reported on it.")
    if found["ClientStatus"] == "running" and (checks := _checks(api, found["ID"])):
        yield from (*heading("Checks"), *table(checks, _CHECKS))
    if troubled := troubles(found):
        yield from heading("Needs attention")
    for task, cause in troubled.items():
        yield Styled(f'Task "{task}": {cause}', "red")
        if words := list(causes.log_tail(api, found, task)):
            yield from words
            yield ["  More: ", command("alloc logs", short(found["ID"]), task, "--stderr")]
    if found.get("FollowupEvalID") and not found.get("NextAllocation"):
        of_job = api.in_namespace(found["Namespace"]).jobs.evaluations(found["JobID"])
        yield from causes.next_attempt([each for each in of_job if each["ID"] == found["FollowupEvalID"]])


def _checks(api: Client, alloc_id: str) -> list[Json]:
    try:
        return list(api.request("GET", f"/v1/client/allocation/{alloc_id}/checks").values())
    except ClientError:
        return []  # its node is away, and the rest is still worth showing


def _health(alloc: Json) -> Styled | None:
    if alloc.get("FailingServices"):
        return status("failing")
    deployed = alloc.get("DeploymentStatus") or {}
    word = {True: "healthy", False: "unhealthy", None: ""}[deployed.get("Healthy")]
    return status(word + " (canary)" * deployed["Canary"]) if word else None


@alloc.command()
@detach_option
@hurry_option
@ids.argument(ids.ALLOC)
@acts
def stop(api: Client, prefix: str, no_shutdown_delay: bool, detach: bool) -> None:
    """Stop an allocation, and have it replaced."""
    found = ids.find(api, ids.ALLOC, prefix)
    receipt = api.allocations.stop(found["ID"], no_shutdown_delay=no_shutdown_delay)
    say(f"Stopping {found['Name']} ({short(found['ID'])})")
    monitor_evaluation(api, receipt["EvalID"], detach)


@alloc.command()
@click.option("--all-tasks", is_flag=True, help="Also those that have finished.")
@ids.argument(ids.ALLOC)
@task_argument
@acts
def restart(api: Client, prefix: str, task: str, named_task: str, all_tasks: bool) -> None:
    """Restart a task in place, or all that run."""
    found = ids.find(api, ids.ALLOC, prefix)
    api.allocations.restart(found["ID"], task or named_task, all_tasks=all_tasks)
    say(f"Restarted {found['Name']} ({short(found['ID'])})")


@alloc.command()
@click.option("-s", "--signal", "name", default="SIGKILL", show_default=True, metavar="NAME")
@ids.argument(ids.ALLOC)
@task_argument
@acts
def signal(api: Client, prefix: str, task: str, named_task: str, name: str) -> None:
    """Send a signal to a task, or to all that run."""
    found = ids.find(api, ids.ALLOC, prefix)
    api.allocations.signal(found["ID"], name, task or named_task)
    say(f"Sent {name} to {found['Name']} ({short(found['ID'])})")
