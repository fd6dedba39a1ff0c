"""Reviews a group's network: its mode, names and ports, and whether its tasks can use them."""

import re
from collections.abc import Iterator

from msgspec.structs import astuple

from corral.config.wording import quoted
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.resources import BRIDGE_MODE, CNI_PREFIX, HOST_MODE, NONE_MODE, Dns, Network
from corral.fsm.resources.ports import OF_THE_GROUP
from corral.jobspec.drivers.config_reader import DriverConfig
from corral.jobspec.drivers.registry import DRIVER_CONFIGS
from corral.jobspec.findings import Findings, Review
from corral.jobspec.names import label_fault
from corral.jobspec.network_values import check_cni_arg, check_dns, check_hostname

MAX_NAMES = 64  # in a `dns` block, and in a `cni` block
MAX_MAPPED_PORTS = 256  # each takes firewall rules, which are added one by one

_CNI_MODE = re.compile(rf"{CNI_PREFIX}[A-Za-z0-9][A-Za-z0-9_.-]{{0,254}}")


def check_ports(group: TaskGroup, path: str, errors: Findings) -> None:
    """Finds malformed ports. Two tasks may use one label, but neither may use one of the group's."""
    labels: set[tuple[str, str]] = set()
    taken: set[tuple[str, int]] = set()
    for block, owner, network in _blocks(group, path):
        by_kind = {"ReservedPorts": network.reserved_ports, "DynamicPorts": network.dynamic_ports}
        for kind, ports in by_kind.items():
            for position, port in enumerate(ports):
                where = f"{block}.{kind}[{position}]"
                errors.check(f"{where}.Label", label_fault(port.label))
                if not labels.isdisjoint({(owner, port.label), (OF_THE_GROUP, port.label)}):
                    errors.add(f"{where}.Label", f"duplicate port label {quoted(port.label)}")
                labels.add((owner, port.label))
                if kind == "ReservedPorts":
                    if not port.value:
                        errors.add(f"{where}.Value", "a static port needs a number from 1 to 65535")
                    elif (port.host_network, port.value) in taken:
                        errors.add(f"{where}.Value", f"duplicate static port {port.value}")
                    taken.add((port.host_network, port.value))


def review_networks(group: TaskGroup, path: str, review: Review) -> None:
    for where, owner, network in _blocks(group, path):
        _review_dynamic_ports(network, where, review)
        for port in (each for each in network.ports if "${" in each.host_network):
            advice = "corral fills in no variable in a port's host_network; name the network itself"
            review.refuse(where, advice, port.host_network)
        if network.m_bits and not owner:
            review.hint(f"{where}.MBits")
        if owner and _has_more_than_ports(network):
            review.refuse(
                where, "a task's network has only ports and mbits; set the rest in the group's network"
            )
        elif owner and network.ports and group.network.is_isolated:
            review.refuse(where, "the group has a network of its own; move these ports to it")
        elif len(group.networks) > 1 and _has_more_than_ports(network):
            review.errors.add(where, "must be the group's only network block, since it has more than ports")
    if not group.networks:
        return
    if _has_more_than_ports(group.network):
        _check_mode(group.network, f"{path}.Networks[0]", review.errors)
        _check_names(group, f"{path}.Networks[0]", review.errors)
    if group.network.is_isolated:
        for position, task in enumerate(group.tasks):
            if key := DRIVER_CONFIGS.get(task.driver, DriverConfig).own_network_key(task.config):
                review.warnings.add(
                    f"{path}.Tasks[{position}].Config.{key}",
                    "takes the task off its group's network, with its localhost and its mapped ports",
                )


def _blocks(group: TaskGroup, path: str) -> Iterator[tuple[str, str, Network]]:
    """Yields each network block, with its place and its owner."""
    for number, network in enumerate(group.networks):
        yield f"{path}.Networks[{number}]", OF_THE_GROUP, network
    for position, task in enumerate(group.tasks):
        for number, network in enumerate(task.resources.networks):
            yield f"{path}.Tasks[{position}].Resources.Networks[{number}]", task.name, network


def _has_more_than_ports(network: Network) -> bool:
    return bool(network.is_isolated or network.hostname or network.dns_settings != Dns() or network.cni_args)


def _review_dynamic_ports(network: Network, path: str, review: Review) -> None:
    for position, port in enumerate(network.dynamic_ports):
        if port.value:
            review.refuse(
                f"{path}.DynamicPorts[{position}].Value",
                "the scheduler picks the number; list a fixed port under ReservedPorts",
            )


def _check_mode(network: Network, path: str, errors: Findings) -> None:
    mode = network.mode
    if not _CNI_MODE.fullmatch(mode):
        errors.check_choice(f"{path}.Mode", mode, ("", HOST_MODE, BRIDGE_MODE, NONE_MODE, "cni/NAME"))
    if mode == NONE_MODE and network.ports:
        errors.add(path, 'nothing can reach a port in the mode "none"; remove the ports, or use "bridge"')
    if network.is_isolated:
        if len(network.ports) > MAX_MAPPED_PORTS:
            errors.add(path, f'has more than {MAX_MAPPED_PORTS} ports to map; use the mode "host"')
        for port in (each for each in network.ports if each.ignore_collision):
            errors.add(path, f'port {quoted(port.label)} has ignore_collision, which needs the mode "host"')
    if network.cni_args and mode != BRIDGE_MODE and not mode.startswith(CNI_PREFIX):
        errors.add(f"{path}.CNI", 'is for the modes "bridge" and "cni/NAME"')
    if len(network.cni_args) > MAX_NAMES:
        errors.add(f"{path}.CNI.Args", f"has more than {MAX_NAMES} entries")
    for key, value in network.cni_args.items():
        with errors.catching(f"{path}.CNI.Args"):
            check_cni_arg(key, value)


def _check_names(group: TaskGroup, path: str, errors: Findings) -> None:
    network, dns = group.network, group.network.dns_settings
    if network.hostname and not network.is_isolated:
        errors.add(f"{path}.Hostname", 'needs a network of the group\'s own; set mode = "bridge"')
    if network.hostname and "${" not in network.hostname:
        with errors.catching(f"{path}.Hostname"):
            check_hostname(network.hostname)
    if sum(map(len, astuple(dns))) > MAX_NAMES:
        errors.add(f"{path}.DNS", f"has more than {MAX_NAMES} entries")
    with errors.catching(f"{path}.DNS"):
        check_dns(Dns(*(tuple(each for each in words if "${" not in each) for words in astuple(dns))))
    if not any(DRIVER_CONFIGS.get(task.driver, DriverConfig).has_own_filesystem for task in group.tasks):
        for field, is_set in (("Hostname", network.hostname), ("DNS", dns != Dns())):
            if is_set:
                errors.add(
                    f"{path}.{field}",
                    "would reach no task, as all see the node's own /etc; use exec or docker, or remove it",
                )
