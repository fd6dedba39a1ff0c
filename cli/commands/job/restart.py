"""`corral job restart`: a rolling restart in place."""

import time
from collections.abc import Sequence

import click

from corral.cli.commands import ids
from corral.cli.commands.deployment import group_option
from corral.cli.show.tables import short
from corral.cli.terminal import say
from corral.cli.verbs import acts
from corral.fsm.records.base import SECOND
from corral.sdk import Client, records

PATIENCE_S = 300  # the default healthy_deadline
_POLL_S = 0.2


@click.command()
@group_option
@ids.yes_option
@ids.argument(ids.JOB)
@acts
def restart(api: Client, prefix: str, groups: Sequence[str]) -> None:
    """Restart a job's allocations in place, one at a time.

    Each must run again, and pass its checks for the group's min_healthy_time, before the next is restarted.
    If one has not within 5 minutes, or if you press Ctrl-C, the rest are left as they are.
    """
    api, job_id = ids.find_job_to_change(api, prefix)
    running = [each for each in api.jobs.allocations(job_id) if _runs(each)]
    if not (chosen := [each for each in running if not groups or each["TaskGroup"] in groups]):
        raise click.ClickException(f'job "{job_id}" runs no allocation{" of that group" if groups else ""}')
    for stub in sorted(chosen, key=lambda each: each["Name"]):
        if _runs(before := api.allocations.get(stub["ID"])):
            api.allocations.restart(before["ID"])
            _await_return(api, before)
            say(f"Restarted {before['Name']} ({short(before['ID'])})")


def _runs(alloc: records.Allocation | records.AllocationStub) -> bool:
    return (alloc["DesiredStatus"], alloc["ClientStatus"]) == ("run", "running")


def _await_return(api: Client, before: records.Allocation) -> None:
    steady_s, last_away = _steady_s(api, before), time.monotonic()
    deadline = last_away + PATIENCE_S + steady_s
    while True:
        if not _is_back(api, before, now := api.allocations.get(before["ID"])):
            last_away = time.monotonic()
        elif time.monotonic() >= last_away + steady_s:
            return
        if now["ClientStatus"] not in ("pending", "running") or time.monotonic() > deadline:
            raise click.ClickException(
                f"{now['Name']} has not come back healthy, so no more are restarted; "
                f"see `corral alloc status {short(now['ID'])}`"
            )
        time.sleep(_POLL_S)


def _steady_s(api: Client, alloc: records.Allocation) -> float:
    """Returns how long its checks must pass. In that time Consul and proxies, too, learn that it is back."""
    group = next(each for each in alloc["Job"]["TaskGroups"] if each["Name"] == alloc["TaskGroup"])
    update = group.get("Update") or {}
    return update.get("MinHealthyTime", 0) / SECOND if api.allocations.checks(alloc["ID"]) else 0


def _is_back(api: Client, before: records.Allocation, now: records.Allocation) -> bool:
    started_s = 0
    for name, was in (before["TaskStates"] or {}).items():
        task = (now["TaskStates"] or {})[name]
        if was["State"] == "running":
            if task["Restarts"] == was["Restarts"] or task["State"] == "pending" or task["Failed"]:
                return False
            starts = (each["Time"] // SECOND for each in task["Events"] if each["Type"] == "Started")
            started_s = max(started_s, *starts, 0)
    checks = api.allocations.checks(now["ID"]).values()
    return all(each["Status"] == "success" and each["Timestamp"] > started_s for each in checks)
