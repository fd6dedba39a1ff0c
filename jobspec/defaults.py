"""Nomad's defaults that depend on the job's type, or are inherited from job to group to task.

They are filled in on the folded JSON, where an absent field still differs from a zero. Defaults that
depend on nothing are in the records. Filling in a job that already has its defaults changes nothing.
"""

import msgspec

from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.job import Job
from corral.fsm.records.policies import UpdateStrategy
from corral.fsm.records.resources import DEFAULT_HOST_NETWORK
from corral.jobspec.decoding import Json
from corral.jobspec.scaling import least_count

DEFAULT_CPU_MHZ = 100
BATCH_RESTARTS = 3

_BATCH_RESTART = {"Attempts": BATCH_RESTARTS, "Interval": 24 * HOUR}
_BATCH_RESCHEDULE = {
    "Attempts": 1,
    "Interval": 24 * HOUR,
    "Delay": 5 * SECOND,
    "DelayFunction": "constant",
    "MaxDelay": 0,
    "Unlimited": False,
}
# The policies that a group has unasked, and how they differ from the records' defaults.
_GROUP_POLICIES: dict[str, dict[str, Json]] = {
    "service": {"RestartPolicy": {}, "ReschedulePolicy": {}, "Update": {}, "Migrate": {}},
    "system": {"RestartPolicy": {}, "Update": {}},
    "batch": {"RestartPolicy": _BATCH_RESTART, "ReschedulePolicy": _BATCH_RESCHEDULE},
    "sysbatch": {"RestartPolicy": _BATCH_RESTART},
}
_JOB_TO_GROUP = {"Reschedule": "ReschedulePolicy", "Update": "Update", "Migrate": "Migrate"}

_BLANK_MEANS_DEFAULT = ("Name", "Type", "Region", "Namespace", "NodePool", "Datacenters", "Priority")
_STAMPS = ("Version", "SubmitTime", "CreateIndex", "JobModifyIndex", "VersionTag", "Submitter")

# As in Nomad, the job's own Update keeps two fields. All of it has gone into the groups.
_JOB_UPDATE_FIELDS = ("Stagger", "MaxParallel")
_NO_UPDATE = UpdateStrategy(0, 0, "", 0, 0, 0)
_NO_UPDATE_JSON: Json = msgspec.to_builtins(_NO_UPDATE)
_DEFAULT_UPDATE_JSON: Json = msgspec.to_builtins(UpdateStrategy())


def drop_blanks(job: Json) -> None:
    for name in _BLANK_MEANS_DEFAULT:
        if job.get(name) in ("", [], 0):
            del job[name]


def with_defaults(job: Json) -> Job:
    """Returns the job with its defaults. `job` is folded, has the right types, and is used up."""
    for name in job.keys() & _STAMPS:
        del job[name]
    job.setdefault("Name", job.get("ID", ""))

    policies = dict(_GROUP_POLICIES[job.get("Type", "service")])
    for job_name, group_name in _JOB_TO_GROUP.items():
        # A batch job that is read back has an Update of zeroes, which asks for nothing.
        if (given := job.get(job_name)) and (group_name in policies or any(given.values())):
            policies[group_name] = policies.get(group_name, {}) | given

    job["Update"] = dict(_NO_UPDATE_JSON)
    if (update := policies.get("Update")) is not None:
        job["Update"] |= {name: update.get(name, _DEFAULT_UPDATE_JSON[name]) for name in _JOB_UPDATE_FIELDS}
    for group in job.get("TaskGroups", ()):
        _fill_group(group, policies)
        for task in group.get("Tasks", ()):
            task["User"] = task.get("User") or job.get("UnixUser", "")
            if vault := task.get("Vault"):
                vault["Namespace"] = vault["Namespace"] or job.get("VaultNamespace", "")
    return msgspec.convert(job, Job)


def _fill_group(group: Json, policies: dict[str, Json]) -> None:
    for name, inherited in policies.items():
        group[name] = inherited | group.get(name, {})
    if (least := least_count(group.get("Scaling"))) is not None:
        group.setdefault("Count", least)
    _fill_ports(group)
    for task in group.get("Tasks", ()):
        task["RestartPolicy"] = group["RestartPolicy"] | task.get("RestartPolicy", {})
        task["KillSignal"] = task.get("KillSignal", "").upper()
        resources = task.setdefault("Resources", {})
        if not resources.get("Cores"):
            resources.setdefault("CPU", DEFAULT_CPU_MHZ)
        _fill_ports(resources)


def _fill_ports(owner: Json) -> None:
    for network in owner.get("Networks", ()):
        for port in (*network.get("ReservedPorts", ()), *network.get("DynamicPorts", ())):
            port["HostNetwork"] = port.get("HostNetwork") or DEFAULT_HOST_NETWORK
