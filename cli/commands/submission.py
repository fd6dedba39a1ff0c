"""Submits a job, follows its evaluation, and tells what came of it."""

from collections.abc import Iterator

import click

from corral.cli.connection import with_advice
from corral.cli.show.tables import Json, count
from corral.cli.terminal import say
from corral.sdk.transport import ApiError, HttpTransport

SHOWN_ALLOCATIONS = 10


def submit(api: HttpTransport, file: str, request: Json, **query: str) -> str:
    """Registers a job, and returns the id of its evaluation, or "" if it gets none."""
    try:
        receipt = api.put("/v1/jobs", request, **query)
    except ApiError as error:
        raise click.ClickException(f"{file}: {with_advice(error)}") from None
    if warnings := receipt.get("Warnings"):
        say(f"Warnings for {file}:", *warnings.strip().split("\n"), err=True)
    eval_id: str = receipt.get("EvalID", "")
    say(f"Submitted {file}: " + (f"evaluation {eval_id}" if eval_id else "stored, with nothing to place"))
    return eval_id


def show_placement(api: HttpTransport, evaluation: Json) -> bool:
    """Shows what an evaluation placed, and returns whether that was all of the job."""
    job = f'Job "{evaluation["JobID"]}"'
    if evaluation["Status"] == "failed":
        raise click.ClickException(f"{job} could not be evaluated: {evaluation.get('StatusDescription', '')}")

    allocs = api.get(f"/v1/evaluation/{evaluation['ID']}/allocations", namespace=evaluation["Namespace"])
    # An evaluation also lists what it updated in place, which is older than it is.
    placed = [alloc for alloc in allocs if alloc["CreateIndex"] > evaluation["CreateIndex"]]
    for alloc in placed[:SHOWN_ALLOCATIONS]:
        say(f"  {alloc['Name']} is allocation {alloc['ID'][:8]} on {alloc['NodeName']}")
    if len(placed) > SHOWN_ALLOCATIONS:
        say(f"  and {len(placed) - SHOWN_ALLOCATIONS} more")
    if updated := len(allocs) - len(placed):
        say(f"  {count(updated, 'allocation')} updated in place")

    failures = evaluation.get("FailedTGAllocs") or {}
    for group, metrics in failures.items():
        missing = count(metrics.get("CoalescedFailures", 0) + 1, "allocation")
        say(f'{job}: {missing} of group "{group}" cannot be placed')
        for reason in reasons(metrics):
            say(f"  - {reason}")
    if failures:
        say("The job stays queued, and starts when there is room.")
        if evaluation["Type"] == "service":
            say("A deployment waits for room only until its progress_deadline.")
    else:
        say(f"{job} is placed." if placed else f"{job} needs no new allocation.")
    return not failures


def reasons(metrics: Json) -> Iterator[str]:
    if not metrics.get("NodesEvaluated"):
        yield f'no ready node of pool "{metrics.get("NodePool") or "default"}" is in the job\'s datacenters'
    for rule, nodes in (metrics.get("ConstraintFiltered") or {}).items():
        yield f"{count(nodes, 'node')} ruled out by: {rule}"
    for dimension, nodes in (metrics.get("DimensionExhausted") or {}).items():
        yield f"{count(nodes, 'node')} short of: {dimension}"


def merely_queues(explanation: Json) -> bool:
    """Whether all that waits would fit on today's nodes, at least one at a time, once others have ended."""
    if explanation.get("ExceedsLimit"):
        return False
    waiting = (each for each in explanation["Groups"].values() if each["Queued"])
    if explanation.get("Gang"):
        return all(each["CouldEverFit"] is not False for each in waiting)
    return all(each["EmptyClusterHolds"] or each["CouldEverFit"] is None for each in waiting)


def outcome(api: HttpTransport, eval_id: str) -> Json:
    """Waits for the evaluation to end, and returns it or the later one that made it needless."""
    index = 0
    while True:
        evaluation, index = api.watch(f"/v1/evaluation/{eval_id}", after=index)
        if evaluation["Status"] == "pending":
            continue
        if evaluation["Status"] != "canceled":
            return dict(evaluation)
        eval_id, index = _successor(api, evaluation), 0


def _successor(api: HttpTransport, cancelled: Json) -> str:
    others = api.get("/v1/evaluations", job=cancelled["JobID"], namespace=cancelled["Namespace"])
    ran = [
        each for each in others if each["Status"] not in ("canceled", "blocked") and not each.get("WaitUntil")
    ]
    if not ran:
        raise click.ClickException(f"evaluation {cancelled['ID']} was cancelled")
    return str(max(ran, key=lambda each: each["CreateIndex"])["ID"])
