"""Filters: rules about which nodes a group may use, whatever is free on them.

Each judges all nodes at once, for one thing that the group asks. `feasibility.FILTERS` lists them.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from corral.fsm.levels import CONTAINER_LEVEL, FIRST_LEVEL
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node import NO_BRIDGE, Node
from corral.fsm.records.resources import BRIDGE_MODE, DeviceRequest
from corral.fsm.records.rules import Affinity, Constraint
from corral.fsm.records.volume import VolumeRequest
from corral.fsm.resources.ports import networks_of
from corral.fsm.resources.volumes import volume_lack
from corral.jobspec.constraints.devices import describe_lack_of, serves
from corral.jobspec.constraints.operators import escapes_class, holds, is_variable, resolve
from corral.jobspec.drivers.registry import closed_attribute, how_to_enable
from corral.jobspec.gotemplate.calls import calls_any
from corral.jobspec.gotemplate.functions.consul import NEEDING_CONSUL
from corral.server.scheduler.fleet.columns import Mask
from corral.server.scheduler.fleet.nodes import NodeTable


class FilterResult(NamedTuple):
    label: str  # the rule's name in placement metrics and explanations
    passes: Mask  # by row
    describe: Callable[[Node], str] | None = None  # what a node that fails lacks, if the label is not enough
    by_class: Mask | None = None  # if the computed class decides, so that the rule does not escape classes


def by_class(nodes: NodeTable, label: str, key: Hashable, judge: Callable[[Node], bool]) -> FilterResult:
    """Judges one node of each computed class, and remembers that under `key`."""
    verdicts = nodes.classes.verdicts(key, judge)
    return FilterResult(label, verdicts[nodes.classes.codes], by_class=verdicts)


def constraints_of(job: Job, group: TaskGroup) -> list[Constraint]:
    rules = job.constraints_on(group)
    return rules and [each for each in rules if not each.counts_allocations]


def meets(nodes: NodeTable, rule: Constraint | Affinity) -> FilterResult:
    """Judges a rule once for each computed class or, if it escapes them, for each value that it compares."""

    def judge(node: Node) -> bool:
        return holds(resolve(rule.l_target, node), rule.operand, resolve(rule.r_target, node))

    def describe(node: Node) -> str:
        value = resolve(rule.l_target, node)
        return f"needs {rule}; {node.name} has {'none' if value is None else repr(value)}"

    variables = tuple(filter(is_variable, (rule.l_target, rule.r_target)))
    if any(map(escapes_class, variables)):
        values = nodes.attribute(variables, lambda node: tuple(resolve(each, node) for each in variables))
        result = FilterResult(str(rule), values.verdicts(rule, judge)[values.codes])
    else:
        result = by_class(nodes, str(rule), rule, judge)
    return result._replace(describe=describe) if is_variable(rule.l_target) else result


def level_of(_job: Job, group: TaskGroup) -> list[int]:
    return [group.feature_level] if group.feature_level > FIRST_LEVEL else []


def knows_level(nodes: NodeTable, level: int) -> FilterResult:
    label = f"an agent below feature level {level}"
    return by_class(nodes, label, label, lambda node: (node.agent_level or level) >= level)


def drivers_of(_job: Job, group: TaskGroup) -> list[str]:
    return sorted({task.driver for task in group.tasks})


def offers_driver(nodes: NodeTable, driver: str) -> FilterResult:
    def judge(node: Node) -> bool:
        return driver in node.usable_drivers() and closed_attribute(driver) not in node.attributes

    label = f"missing drivers: {advice}" if (advice := how_to_enable(driver)) else "missing drivers"
    return by_class(nodes, label, ("driver", driver), judge)


def runtimes_of(_job: Job, group: TaskGroup) -> list[Constraint]:
    """Gives a rule for each container runtime that the group names. A `${...}` is judged on the node."""
    if group.feature_level < CONTAINER_LEVEL:
        return []
    names = (task.config.get("runtime") for task in group.tasks if task.driver == "docker")
    return [
        Constraint(l_target="${attr.driver.docker.runtimes}", operand="set_contains", r_target=name)
        for name in names
        if name and isinstance(name, str) and "${" not in name
    ]


def programs_of(_job: Job, group: TaskGroup) -> list[str]:
    """Names each program beside the cluster that the group needs, as its attributes and its setting do."""
    for task in group.tasks:
        if task.templates or task.vault is not None:
            needs = {
                "consul": calls_any(group, NEEDING_CONSUL),
                "vault": any(map(group.vault_of, group.tasks)),
            }
            return [program for program, is_needed in needs.items() if is_needed]
    return []


def reaches_program(nodes: NodeTable, program: str) -> FilterResult:
    """Passes a node that is set up for the program, even while that is down: its tasks then wait there."""
    label = f"missing {program.title()}: set {program}_address on a node"
    return by_class(
        nodes, label, label, lambda node: any(a.startswith(f"{program}.") for a in node.attributes)
    )


def host_networks_of(_job: Job, group: TaskGroup) -> list[str]:
    return sorted({port.host_network for _, each in networks_of(group) for port in each.ports})


def has_host_network(nodes: NodeTable, name: str) -> FilterResult:
    label = f'missing host network "{name}"'
    return by_class(nodes, label, label, lambda node: name in node.host_networks())


def network_mode_of(_job: Job, group: TaskGroup) -> list[str]:
    return [group.network.mode] if group.network.is_isolated else []


def has_network_mode(nodes: NodeTable, mode: str) -> FilterResult:
    def describe(node: Node) -> str:
        why = node.attributes.get(NO_BRIDGE) if mode == BRIDGE_MODE else None
        return f'needs network mode "{mode}"; {node.name} lacks it{f": {why}" if why else ""}'

    modes = nodes.attribute("network modes", Node.network_modes)
    verdicts = modes.verdicts(mode, lambda node: mode in node.network_modes())
    return FilterResult(f'missing network mode "{mode}"', verdicts[modes.codes], describe)


def volumes_of(job: Job, group: TaskGroup) -> list[tuple[str, VolumeRequest]]:
    if not group.volumes:
        return []
    requests = group.volume_requests.values()
    return [(job.namespace, replace(each, name="", mount_options=None)) for each in requests]


def has_volume(nodes: NodeTable, asked: tuple[str, VolumeRequest]) -> FilterResult:
    """Judges each node by itself, since its volumes are no part of its class."""
    namespace, request = asked
    name = request.source_at("N")

    def describe(node: Node) -> str:
        return f'needs host volume "{name}"; {node.name} {volume_lack(node, namespace, request)}'

    def serves_it(node: Node) -> bool:
        return bool(node.host_volumes) and not volume_lack(node, namespace, request)

    passes = np.fromiter(map(serves_it, nodes.records), np.bool_, len(nodes))
    return FilterResult(f'missing compatible host volume "{name}"', passes, describe)


def devices_of(_job: Job, group: TaskGroup) -> list[DeviceRequest]:
    return [request for task in group.tasks for request in task.resources.devices]


def has_device(nodes: NodeTable, request: DeviceRequest) -> FilterResult:
    where = f" with {' and '.join(map(str, request.constraints))}" if request.constraints else ""
    wanted = f'"{request.name}"{where}'

    def judge(node: Node) -> bool:
        return any(serves(group, request) for group in node.node_resources.devices)

    def describe(node: Node) -> str:
        return f"needs device {wanted}; {node.name} {describe_lack_of(request, node.node_resources.devices)}"

    return by_class(nodes, f"missing devices {wanted}", request, judge)._replace(describe=describe)
