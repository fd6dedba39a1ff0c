"""Checks `numa` blocks and device requests. Each refusal says how to mend the job."""

from collections.abc import Sequence

from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.resources import AFFINITIES, POLICIES, DeviceRequest, NumaRequest, Resources
from corral.fsm.records.rules import Affinity, Constraint
from corral.fsm.records.task import Task
from corral.jobspec.constraints.devices import check_device_target
from corral.jobspec.constraints.operators import check_rule
from corral.jobspec.findings import Findings

MAX_DEVICE_REQUESTS = 16  # of a group
MAX_DEVICE_RULES = 32  # of a request
_SCOPES = ("task", "group")


def check_numa(group: TaskGroup, path: str, errors: Findings) -> None:
    if not (group.numa_scope or any(map(_has_numa_or_devices, group.tasks))):
        return
    _check_choice(group.numa_scope, _SCOPES, f"{path}.NUMAScope", errors)
    requests = sum(len(task.resources.devices) for task in group.tasks)
    if requests > MAX_DEVICE_REQUESTS:
        errors.add(path, f"its tasks make {requests} device requests; the limit is {MAX_DEVICE_REQUESTS}")
    for number, task in enumerate(group.tasks):
        where = f"{path}.Tasks[{number}].Resources"
        if task.resources.numa is not None:
            _check_block(task.resources.numa, task.resources, f"{where}.NUMA", errors)
        for position, request in enumerate(task.resources.devices):
            _check_device(request, f"{where}.Devices[{position}]", errors)
        if sum(each.fraction is not None for each in task.resources.devices) > 1:
            errors.add(f"{where}.Devices", "only one request of a task may have a Fraction")

    if group.numa_scope == "group":
        blocks = [task.resources.numa for task in group.tasks if task.resources.numa]
        if not any(task.resources.cores for task in group.tasks):
            errors.add(f"{path}.NUMAScope", '"group" needs a task with Cores; set them in place of CPU')
        if len({(each.affinity, each.policy) for each in blocks if each.affinity or each.policy}) > 1:
            errors.add(
                f"{path}.NUMAScope",
                '"group" makes one choice, and the tasks differ in Affinity or Policy; set it on one only',
            )


def _has_numa_or_devices(task: Task) -> bool:
    return task.resources.numa is not None or bool(task.resources.devices)


def _check_block(block: NumaRequest, resources: Resources, path: str, errors: Findings) -> None:
    _check_choice(block.affinity, AFFINITIES, f"{path}.Affinity", errors)
    _check_choice(block.policy, POLICIES, f"{path}.Policy", errors)
    # Nomad writes an Affinity of "none" into any block that has none, so that alone asks for nothing.
    if not resources.cores and block not in (NumaRequest(), NumaRequest("none")):
        errors.add(
            path, "needs Cores, since shared CPU runs anywhere; set Cores in place of CPU, or remove NUMA"
        )
    if block.policy and block.affinity:
        errors.add(path, 'sets both Affinity and Policy; keep one. "require" is close to "single-numa-node"')
    if block.devices and block.affinity != "require" and block.policy in ("", "none"):
        errors.add(f"{path}.Devices", 'needs Affinity "require", or a Policy other than "none"')
    asked = [request.name for request in resources.devices]
    for position, name in enumerate(block.devices):
        if name not in asked and not errors.full:
            advice = did_you_mean(name, asked) or "; add a device request of that name, or remove it here"
            errors.add(f"{path}.Devices[{position}]", f"the task asks for no device {quoted(name)}{advice}")


def _check_device(request: DeviceRequest, path: str, errors: Findings) -> None:
    if not all(request.name.split("/", 2)):
        errors.add(
            f"{path}.Name", f'{quoted(request.name)} must be "type", "vendor/type" or "vendor/type/model"'
        )
    if not request.count:
        errors.add(f"{path}.Count", "must be at least 1; to ask for none, remove the request")
    if request.fraction is not None and not 0.001 <= request.fraction <= 0.999:
        errors.add(f"{path}.Fraction", "must be from 0.001 to 0.999; for a whole device, leave it out")
    if request.fraction is not None and request.count > 1:
        errors.add(f"{path}.Fraction", f"is a part of one device, so Count cannot be {request.count}")
    if len(request.constraints) + len(request.affinities) > MAX_DEVICE_RULES:
        errors.add(path, f"has more than {MAX_DEVICE_RULES} constraints and affinities")
    by_kind: dict[str, Sequence[Constraint | Affinity]]
    by_kind = {"Constraints": request.constraints, "Affinities": request.affinities}
    for kind, rules in by_kind.items():
        for position, rule in enumerate(rules[:MAX_DEVICE_RULES]):
            with errors.catching(f"{path}.{kind}[{position}]"):
                check_rule(rule.l_target, rule.operand, rule.r_target, check_device_target)


def _check_choice(value: str, choices: tuple[str, ...], path: str, errors: Findings) -> None:
    if value and value not in choices:
        hint = "" if errors.full else did_you_mean(value, choices)
        errors.add(path, f"{quoted(value)} is not one of {', '.join(choices)}{hint}")
