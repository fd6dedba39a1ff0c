"""The columns of the records that several commands list."""

from collections.abc import Iterable

from corral.cli.show.tables import Columns, Json, ago, by_name, short, status
from corral.cli.terminal import Styled
from corral.sdk import Client


def scoped(api: Client, columns: Columns) -> Columns:
    return {"Namespace": "Namespace", **columns} if api.namespace == "*" else columns


def newest_first(records: Iterable[Json]) -> list[Json]:
    return sorted(records, key=lambda each: (-each["CreateIndex"], by_name(each)))


def job_status(job: Json) -> Styled:
    """Shows Nomad's status, and the condition if that says more."""
    return _with_condition(job["Status"], job.get("Condition"))


def alloc_status(alloc: Json) -> Styled:
    return _with_condition(alloc["ClientStatus"], alloc.get("Condition"))


def _with_condition(plain: str, condition: str | None) -> Styled:
    if condition in (None, plain):
        return status(plain)
    return Styled(f"{plain} ({condition})", status(condition or "").style)


def job_type(job: Json) -> str:
    is_template = job.get("ParameterizedJob") and not job.get("Dispatched")
    kind = "/periodic" if job.get("Periodic") else "/parameterized" if is_template else ""
    return f"{job['Type']}{kind}"


def _counts(job: Json) -> Styled | None:
    groups = job["JobSummary"]["Summary"].values()
    names = ("Running", "Starting", "Queued", "Complete", "Failed", "Lost", "Unknown")
    totals = {name: total for name in names if (total := sum(group[name] for group in groups))}
    text = ", ".join(f"{total} {name.lower()}" for name, total in totals.items())
    return Styled(text, "yellow" if "Queued" in totals else "") if text else None


JOBS: Columns = {
    "ID": "ID",
    "Type": job_type,
    "Priority": "Priority",
    "Status": job_status,
    "Submitted": lambda job: ago(job["SubmitTime"]),
    "Allocations": _counts,
}
JOBS_ANYWHERE: Columns = {"Namespace": "Namespace", **JOBS}
ALLOCS: Columns = {
    "ID": lambda alloc: short(alloc["ID"]),
    "Name": "Name",
    "Node": "NodeName",
    "Version": lambda alloc: alloc["Job"]["Version"] if "Job" in alloc else alloc["JobVersion"],
    "Desired": "DesiredStatus",
    "Status": alloc_status,
    "Created": lambda alloc: ago(alloc["CreateTime"]),
}
NODES: Columns = {
    "ID": lambda node: short(node["ID"]),
    "Name": "Name",
    "Pool": "NodePool",
    "Datacenter": "Datacenter",
    "Class": "NodeClass",
    "Eligibility": lambda node: status("draining" if node["Drain"] else node["SchedulingEligibility"]),
    "Status": lambda node: status(node["Status"]),
}
EVALS: Columns = {
    "ID": lambda each: short(each["ID"]),
    "Job": "JobID",
    "Priority": "Priority",
    "Triggered by": "TriggeredBy",
    "Status": lambda each: status(each["Status"]),
    "Created": lambda each: ago(each.get("CreateTime")),
    "Unplaced groups": lambda each: list(each.get("FailedTGAllocs") or ()),
}
DEPLOYMENTS: Columns = {
    "ID": lambda each: short(each["ID"]),
    "Job": "JobID",
    "Version": "JobVersion",
    "Status": lambda each: status(each["Status"]),
    "Description": "StatusDescription",
}
DEPLOYED_GROUPS: Columns = {
    "Group": "Name",
    "Desired": "DesiredTotal",
    "Placed": "PlacedAllocs",
    "Healthy": "HealthyAllocs",
    "Unhealthy": "UnhealthyAllocs",
    "Canaries": lambda group: group["DesiredCanaries"] or None,
    "Promoted": lambda group: group["Promoted"] if group["DesiredCanaries"] else None,
    "Auto-revert": "AutoRevert",
}
TOKENS: Columns = {
    "Accessor": lambda token: short(token["AccessorID"]),
    "Name": "Name",
    "Type": "Type",
    "Policies": "Policies",
    "Roles": lambda token: [each["Name"] for each in token["Roles"] or ()],
    "Expires": lambda token: ago(token["ExpirationTime"]),
}


def named(records: Json) -> list[Json]:
    """Returns the values of a map as rows, each with its key as `Name`."""
    return [{"Name": name, **record} for name, record in records.items()]
