"""Tells the user about each part of a job that is stored, but will not do what it does in Nomad."""

from corral.api.findings import Findings, quoted
from corral.api.inert import NO_EFFECT, inert_paths
from corral.api.jobs.defaults import is_default
from corral.api.jobs.drivers import add_driver_warnings
from corral.api.jobs.schedules import add_rollout_warnings
from corral.api.jobs.services import add_service_warnings
from corral.api.jobs.task_files import MAX_CHECKED_TEMPLATE_CHARS, add_task_file_warnings
from corral.fsm.records.job import Job
from corral.fsm.records.resources import Network


def add_warnings(job: Job, warnings: Findings) -> None:
    for path in inert_paths(job, "Job", lambda _path, value: is_default(value)):
        warnings.add(path, NO_EFFECT)
    templates = (each for group in job.task_groups for task in group.tasks for each in task.templates)
    is_too_long = sum(len(each.embedded_tmpl) for each in templates) > MAX_CHECKED_TEMPLATE_CHARS
    if is_too_long:
        warnings.add(
            "Job", f"over {MAX_CHECKED_TEMPLATE_CHARS} characters of templates are checked only on the node"
        )
    for number, group in enumerate(job.task_groups):
        path = f"Job.TaskGroups[{number}]"
        add_rollout_warnings(job, group, path, warnings)
        add_service_warnings(group, path, warnings)
        for position, network in enumerate(group.networks):
            _add_network_warnings(network, f"{path}.Networks[{position}]", warnings)
        for position, task in enumerate(group.tasks):
            add_driver_warnings(task, f"{path}.Tasks[{position}]", warnings)
            add_task_file_warnings(task, f"{path}.Tasks[{position}]", warnings, parses=not is_too_long)


def _add_network_warnings(network: Network, path: str, warnings: Findings) -> None:
    if network.mode not in ("", "host"):
        warnings.add(f"{path}.Mode", f"{quoted(network.mode)} is stored, but tasks use the host's network")
    for position, port in enumerate(network.dynamic_ports):
        if port.value:
            warnings.add(
                f"{path}.DynamicPorts[{position}].Value",
                "is stored, but the scheduler picks the number; list a fixed port under ReservedPorts",
            )
