"""Why a job is stuck or failing, and what to type next."""

from collections.abc import Iterator, Sequence

from corral.cli.show.tables import Json, ago, command, count, short
from corral.cli.terminal import Line, Styled
from corral.sdk import Client, ClientError
from corral.sdk.troubles import troubles

SHOWN_CAUSES = 3
_LOG_LINES, _LOG_BYTES = 5, 2000


def closest_nodes(explanation: Json) -> Iterator[Line]:
    for name, group in explanation["Groups"].items():
        if group["Queued"] and group["Nodes"]:  # the reason says so if there are none
            yield ""
            yield f"Group {name}: room on {group['NodesWithRoom']} of {count(group['Nodes'], 'node')}"
            yield from (f"  {each['Nodes']:>6} removed by {each['Rule']}" for each in group["Removed"])
            yield from (f"  Close: {miss['Lacks']}" for miss in group["Closest"])


def awaits_promotion(deployment: Json) -> bool:
    """Whether its canaries are healthy, and only a person can let it go on."""
    waiting = [g for g in deployment["TaskGroups"].values() if g["DesiredCanaries"] and not g["Promoted"]]
    return (
        deployment["Status"] == "running"
        and not all(group["AutoPromote"] for group in waiting)
        and all(group["HealthyAllocs"] >= group["DesiredCanaries"] for group in waiting)
    )


def of_deployment(deployment: Json) -> Iterator[Line]:
    name = short(deployment["ID"])
    if awaits_promotion(deployment):
        yield Styled("The canaries are healthy, and the deployment waits for you.", "yellow")
        yield ["  To go on:   ", command("deployment promote", name)]
        yield ["  To give up: ", command("deployment fail", name)]
    elif deployment["Status"] == "paused":
        yield ["The deployment is paused. To go on: ", command("deployment resume", name)]
    elif deployment["Status"] in ("failed", "cancelled"):
        yield Styled(f"Deployment {name}: {deployment['StatusDescription']}", "red")


def of_allocations(api: Client, allocs: Sequence[Json]) -> Iterator[Line]:
    """Describes each cause of failure once, with the latest allocation that has it."""
    by_cause: dict[tuple[str, str, str], list[Json]] = {}
    for alloc in sorted(allocs, key=lambda each: -each["CreateIndex"]):
        for task, cause in (troubles(alloc) or _without_task(alloc)).items():
            by_cause.setdefault((alloc["TaskGroup"], task, cause), []).append(alloc)
    for (_, task, cause), (alloc, *others) in list(by_cause.items())[:SHOWN_CAUSES]:
        name = short(alloc["ID"])
        who = f"{alloc['Name']} ({name})" + (f" and {count(len(others), 'other')}" if others else "")
        yield Styled(f'{who}, task "{task}": {cause}' if task else f"{who}: {cause}", "red")
        if task:
            yield from log_tail(api, alloc, task)
        yield ["  More: ", command("alloc status", name)]


def _without_task(alloc: Json) -> dict[str, str]:
    if alloc["ClientStatus"] == "lost":
        return {"": f"lost, since node {alloc['NodeName']} went down"}
    if alloc["ClientStatus"] == "unknown":
        return {"": f"unknown, since node {alloc['NodeName']} is silent. If it is gone: corral alloc stop"}
    if alloc["ClientStatus"] == "failed":
        return {"": alloc.get("ClientDescription") or "failed"}
    if failing := alloc.get("FailingServices"):
        return {"": f"its checks do not pass, so it is not given out as {', '.join(failing)}"}
    if (alloc.get("DeploymentStatus") or {}).get("Healthy") is False:
        return {"": "it did not become healthy"}
    return {}


def log_tail(api: Client, alloc: Json, task: str) -> Iterator[Line]:
    """Gives the last lines of a task's stderr, or else of its stdout."""
    for stream in ("stderr", "stdout"):
        chunks = api.allocations.logs(alloc["ID"], task, stderr=stream == "stderr", last_bytes=_LOG_BYTES)
        try:
            end = b"".join(chunks)
        except ClientError:
            return  # it never started, its node is down, or the token may not read logs
        if lines := end.decode(errors="replace").splitlines()[-_LOG_LINES:]:
            for line in lines:
                yield [Styled(f"  {stream} | ", "dim"), line]
            return


def next_attempt(evaluations: Sequence[Json]) -> Iterator[Line]:
    pending = (each for each in evaluations if each["Status"] == "pending")
    if times := [each["WaitUntil"] for each in pending if each.get("WaitUntil")]:
        yield f"The next attempt is due {ago(min(times))}."
