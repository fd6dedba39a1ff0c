"""The one definition of fit, shared by the scheduler and by apply.

Ask        what one allocation of a group needs
Capacity   what a node offers
Usage      what a node's live allocations hold
grant      Ask + chosen cores and ports -> AllocatedResources
shortfall  whether those resources fit, and if not, in which dimension
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Self

from msgspec.structs import replace

from corral.fsm.idset import parse_idset
from corral.fsm.records.allocation import AllocatedPort, AllocatedResources, AllocatedTask
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.node import Node, NodeResources, ReservedCpu, Topology
from corral.fsm.records.resources import Port
from corral.fsm.records.task import Task

# Dimensions, as FailedTGAllocs names them.
CPU = "cpu"
CORES = "cores"
MEMORY = "memory"
DISK = "disk"
PORT_COLLISION = "network: port collision"
DYNAMIC_PORTS = "network: dynamic port selection failed"


@dataclass(frozen=True, slots=True)
class Ask:
    base: AllocatedResources  # everything but cores and ports, which differ by node
    task_cores: tuple[int, ...]  # how many each task needs
    core_count: int
    static_ports: tuple[Port, ...]
    dynamic_ports: tuple[Port, ...]

    @classmethod
    def of(cls, group: TaskGroup) -> Self:
        tasks = group.tasks
        return cls(
            base=AllocatedResources(
                cpu_mhz=_peak(tasks, [task.resources.cpu for task in tasks]),
                memory_mb=_peak(tasks, [task.resources.memory_mb for task in tasks]),
                disk_mb=group.ephemeral_disk.size_mb,
                tasks=tuple(AllocatedTask(t.name, t.resources.cpu, t.resources.memory_mb) for t in tasks),
            ),
            task_cores=tuple(task.resources.cores for task in tasks),
            core_count=sum(task.resources.cores for task in tasks),
            static_ports=tuple(port for network in group.networks for port in network.reserved_ports),
            dynamic_ports=tuple(port for network in group.networks for port in network.dynamic_ports),
        )

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.static_ports + self.dynamic_ports

    @property
    def exclusive(self) -> bool:
        """Whether it needs particular things, and not just amounts."""
        return bool(self.core_count or self.static_ports or self.dynamic_ports)


def _peak(tasks: Sequence[Task], amounts: Sequence[int]) -> int:
    """The most that is needed at any one time: sidecars, beside the largest stage."""
    stages = {"sidecar": 0, "prestart": 0, "main": 0, "poststop": 0}
    for task, amount in zip(tasks, amounts, strict=True):
        lifecycle = task.lifecycle
        if lifecycle is None or lifecycle.hook == "poststart":
            stages["main"] += amount
        elif lifecycle.hook == "poststop":
            stages["poststop"] += amount
        else:
            stages["sidecar" if lifecycle.sidecar else "prestart"] += amount
    return stages.pop("sidecar") + max(stages.values())


@dataclass(frozen=True, slots=True)
class Capacity:
    cpu_mhz: int
    memory_mb: int
    disk_mb: int
    core_mhz: Mapping[int, int]  # the cores that can be given out, by ascending id
    addresses: Mapping[str, str]  # by host network
    reserved_ports: Set[int]  # on every address
    reserved_ports_by_address: Mapping[str, Set[int]]
    dynamic_ports: range

    @classmethod
    def of(cls, node: Node) -> Self:
        """Raises ValueError if a list of reserved ports is malformed."""
        has, reserved = node.node_resources, node.reserved_resources
        cpu_mhz, core_mhz = _compute(has, reserved.cpu)
        networks = node.host_networks()
        _port_set(",".join(each.reserved_ports for each in networks.values()))  # limits them as a whole
        by_address: dict[str, set[int]] = {each.address: set() for each in networks.values()}
        for each in networks.values():
            by_address[each.address] |= _port_set(each.reserved_ports)
        return cls(
            cpu_mhz=max(0, cpu_mhz),
            memory_mb=max(0, has.memory.memory_mb - reserved.memory.memory_mb),
            disk_mb=max(0, has.disk.disk_mb - reserved.disk.disk_mb),
            core_mhz=core_mhz,
            addresses={alias: each.address for alias, each in networks.items()},
            reserved_ports=_port_set(reserved.networks.reserved_host_ports),
            reserved_ports_by_address=by_address,
            dynamic_ports=range(has.min_dynamic_port, has.max_dynamic_port + 1),
        )


_port_set = lru_cache(maxsize=64)(parse_idset)


def _compute(has: NodeResources, reserved: ReservedCpu) -> tuple[int, Mapping[int, int]]:
    topology = has.processors.topology
    if topology is None or not topology.cores:
        return has.cpu.cpu_shares - reserved.cpu_shares, {}
    return _topology_compute(topology, reserved)


@lru_cache(maxsize=64)  # so that like machines share one table
def _topology_compute(topology: Topology, reserved: ReservedCpu) -> tuple[int, Mapping[int, int]]:
    """The MHz budget and the cores. A core that the machine keeps takes its MHz with it."""
    enabled = {core.id: core.mhz for core in topology.cores if not core.disable}
    kept = frozenset(reserved.reserved_cpu_cores)
    cores = {core_id: mhz for core_id, mhz in sorted(enabled.items()) if core_id not in kept}
    if topology.override_total_compute:
        kept_mhz = sum(enabled.values()) - sum(cores.values())
        return topology.override_total_compute - kept_mhz - reserved.cpu_shares, cores
    # An agent reports its reserved MHz in both places.
    return sum(cores.values()) - max(reserved.cpu_shares, topology.override_withold_compute), cores


@dataclass(slots=True)
class Usage:
    """The sets answer only "is it taken?", so their order never shows."""

    cpu_mhz: int = 0
    memory_mb: int = 0
    disk_mb: int = 0
    cores: set[int] = field(default_factory=set)
    ports: set[tuple[str, int]] = field(default_factory=set)

    def copy(self) -> "Usage":
        return Usage(self.cpu_mhz, self.memory_mb, self.disk_mb, self.cores.copy(), self.ports.copy())

    def add(self, resources: AllocatedResources) -> None:
        self.cpu_mhz += resources.cpu_mhz
        self.memory_mb += resources.memory_mb
        self.disk_mb += resources.disk_mb
        if resources.cores or resources.ports:
            self.cores.update(resources.cores)
            self.ports.update(_exclusive_ports(resources))

    def remove(self, resources: AllocatedResources) -> None:
        self.cpu_mhz -= resources.cpu_mhz
        self.memory_mb -= resources.memory_mb
        self.disk_mb -= resources.disk_mb
        if resources.cores or resources.ports:
            self.cores.difference_update(resources.cores)
            self.ports.difference_update(_exclusive_ports(resources))


def _exclusive_ports(resources: AllocatedResources) -> list[tuple[str, int]]:
    return [(port.host_ip, port.value) for port in resources.ports if not port.ignore_collision]


def port_is_free(capacity: Capacity, usage: Usage, address: str, port: int) -> bool:
    reserved = capacity.reserved_ports_by_address.get(address)
    if reserved is None or port in reserved or port in capacity.reserved_ports:
        return False
    return (address, port) not in usage.ports


def grant(
    ask: Ask, capacity: Capacity, cores: Sequence[int] = (), dynamic_ports: Sequence[int] = ()
) -> AllocatedResources:
    """Deal `cores` to the tasks in order. Whether the node has them is for `shortfall` to say."""
    resources = ask.base
    if ask.core_count:
        undealt = iter(cores)
        tasks = []
        for task, count in zip(resources.tasks, ask.task_cores, strict=True):
            dealt = tuple(islice(undealt, count))
            mhz = task.cpu_mhz + sum(capacity.core_mhz.get(core, 0) for core in dealt)
            tasks.append(replace(task, cpu_mhz=mhz, cores=dealt))
        # Cores count for every task, whatever its stage: they stay pinned while the allocation lives.
        cpu_mhz = resources.cpu_mhz + sum(task.cpu_mhz for task in tasks if task.cores)
        resources = replace(resources, cpu_mhz=cpu_mhz, tasks=tuple(tasks), cores=tuple(cores))
    if ask.static_ports or ask.dynamic_ports:
        values = [*(port.value for port in ask.static_ports), *dynamic_ports]
        ports = tuple(
            AllocatedPort(
                p.label, value, p.to, capacity.addresses.get(p.host_network, ""), p.ignore_collision
            )
            for p, value in zip(ask.ports, values, strict=True)
        )
        resources = replace(resources, ports=ports)
    return resources


def shortfall(capacity: Capacity, usage: Usage, resources: AllocatedResources) -> str | None:
    """The first dimension in which the node cannot take `resources` as well, if any."""
    cores = resources.cores
    if cores and (
        len(set(cores)) < len(cores) or any(c in usage.cores or c not in capacity.core_mhz for c in cores)
    ):
        return CORES
    if usage.cpu_mhz + resources.cpu_mhz > capacity.cpu_mhz:
        return CPU
    if usage.memory_mb + resources.memory_mb > capacity.memory_mb:
        return MEMORY
    if usage.disk_mb + resources.disk_mb > capacity.disk_mb:
        return DISK
    if resources.ports:
        ports = _exclusive_ports(resources)
        if len(set(ports)) < len(ports) or not all(port_is_free(capacity, usage, *port) for port in ports):
            return PORT_COLLISION
    return None
