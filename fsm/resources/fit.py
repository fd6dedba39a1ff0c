"""The one definition of fit, shared by the scheduler and by apply.

An `Ask` is what one allocation needs, `Capacity` is what a node offers, and `Usage` is what its live
allocations hold. `grant` adds the chosen pins and ports to an ask, and `shortfall` says whether that fits.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any, Self

from msgspec import UNSET
from msgspec.structs import astuple, replace

from corral.fsm.records.allocation import AllocatedDevices, AllocatedPort, AllocatedResources, AllocatedTask
from corral.fsm.records.base import Record
from corral.fsm.records.node import Node
from corral.fsm.records.resources import SINGLE_NUMA_NODE, WHOLE_DEVICE
from corral.fsm.resources.ask import WHOLE_VOLUME, Alignment, Ask, TaskAsk
from corral.fsm.resources.idset import parse_idset
from corral.fsm.resources.layout import DevicePool, NumaLayout, processors_of
from corral.fsm.resources.scalars import CPU, DISK, FIRST_EXTENDED, MEMORY, SCALARS, TENANCY, amounts_of, peak

# The dimensions besides the scalars, as FailedTGAllocs names them.
CORES = "cores"
DEVICES = "devices"
NUMA_CORES = "numa-cores"
NUMA_MEMORY = "numa-memory"
NUMA_DEVICES = "numa-devices"
PORT_COLLISION = "network: port collision"
DYNAMIC_PORTS = "network: dynamic port selection failed"
VOLUME_WRITER = "single-writer volume"

_VALUE = attrgetter("value")
_NO_PORTS: Set[int] = frozenset()


class Pin(Record, frozen=True, array_like=True):
    """The particular things that one task gets."""

    cores: tuple[int, ...] = ()
    numa_nodes: tuple[int, ...] = ()
    numa_memory_mb: tuple[int, ...] = ()
    devices: tuple[AllocatedDevices, ...] = ()


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a node offers to allocations."""

    amounts: tuple[int, ...]  # of each scalar
    core_mhz: Mapping[int, int]  # the cores that can be given out, by ascending id
    layout: NumaLayout
    devices: Mapping[str, DevicePool]  # by vendor/type/model
    addresses: Mapping[str, str]  # by host network
    reserved_ports: Set[int]  # on every address
    reserved_ports_by_address: Mapping[str, Set[int]]
    dynamic_ports: range

    @classmethod
    def of(cls, node: Node) -> Self:
        """Works out a node's capacity. Raises ValueError if a list of reserved ports is malformed."""
        has, reserved = node.node_resources, node.reserved_resources
        _, core_mhz, layout = processors_of(node)
        networks = node.host_networks()
        _port_set(",".join(each.reserved_ports for each in networks.values()))  # limits them as a whole
        by_address: dict[str, list[str]] = {}
        for each in networks.values():
            by_address.setdefault(each.address, []).append(each.reserved_ports)
        return cls(
            amounts=_amounts(*(max(0, each.offered(node)) for each in SCALARS)),
            core_mhz=core_mhz,
            layout=layout,
            devices={group.id: DevicePool.of(group, layout) for group in has.devices},
            addresses={alias: each.address for alias, each in networks.items()},
            reserved_ports=_port_set(reserved.networks.reserved_host_ports),
            reserved_ports_by_address={key: _port_set(",".join(each)) for key, each in by_address.items()},
            dynamic_ports=_port_range(has.min_dynamic_port, has.max_dynamic_port + 1),
        )


# Like nodes share these, which keeps them in the processor's cache.
_port_set, _port_range = lru_cache(maxsize=64)(parse_idset), lru_cache(maxsize=64)(range)
_amounts = lru_cache(maxsize=64)(lambda *amounts: amounts)


@dataclass(slots=True)
class Usage:
    """What a node's live allocations hold. The sets only answer "is it taken?", so no order shows."""

    amounts: list[int] = field(default_factory=lambda: [0] * len(SCALARS))
    cores: frozenset[int] = frozenset()  # nodes that have been given the same share one
    ports: dict[str, set[int]] = field(default_factory=dict)  # by address, where there are any
    devices: dict[tuple[str, str], int] = field(default_factory=dict)  # thousandths, by model and id
    numa_memory_mb: dict[int, int] = field(default_factory=dict)  # by NUMA id, where it is not zero
    volumes: dict[str, int] = field(default_factory=dict)  # the writers' shares, likewise

    def copy(self) -> "Usage":
        ports = {address: {*held} for address, held in self.ports.items()} if self.ports else {}
        held = self.cores, ports, {**self.devices}, {**self.numa_memory_mb}, {**self.volumes}
        return Usage([*self.amounts], *held)

    def free_share(self, model: str, instance: str) -> int:
        """Returns the thousandths of a device that nothing holds."""
        return WHOLE_DEVICE - self.devices.get((model, instance), 0)

    def add(self, resources: AllocatedResources) -> None:
        amounts = self.amounts  # a loop over `amounts_of` takes thrice as long, twice for each placement
        amounts[TENANCY] += resources.tenancy
        amounts[CPU] += resources.cpu_mhz
        amounts[MEMORY] += resources.memory_mb
        amounts[DISK] += resources.disk_mb
        if resources.extended is not UNSET:
            for position, amount in enumerate(resources.extended, FIRST_EXTENDED):
                amounts[position] += amount
        if resources.cores or resources.devices:
            self.cores = _with_cores(self.cores, resources.cores)
            for device, share in resources.shares_by_device() if resources.devices else ():
                self.devices[device] = self.devices.get(device, 0) + share
            for node_id, mb in resources.numa_memory_mb:
                self.numa_memory_mb[node_id] = self.numa_memory_mb.get(node_id, 0) + mb
        for port in resources.ports:
            if port.ignore_collision:
                continue
            if port.host_ip in self.ports:
                self.ports[port.host_ip].add(port.value)
            else:
                self.ports[port.host_ip] = {port.value}
        if resources.volumes is not UNSET:
            for name, share in resources.volumes:
                self.volumes[name] = self.volumes.get(name, 0) + share

    def cover(self, other: "Usage") -> None:
        """Grows to hold, of each thing, at least as much as the other does."""
        self.amounts = list(map(max, self.amounts, other.amounts))
        self.cores |= other.cores
        for address, held in other.ports.items():
            self.ports.setdefault(address, set()).update(held)
        for device, share in other.devices.items():
            self.devices[device] = max(share, self.devices.get(device, 0))
        for node_id, mb in other.numa_memory_mb.items():
            self.numa_memory_mb[node_id] = max(mb, self.numa_memory_mb.get(node_id, 0))
        for name, share in other.volumes.items():
            self.volumes[name] = max(share, self.volumes.get(name, 0))

    def remove(self, resources: AllocatedResources) -> None:
        for position, amount in enumerate(amounts_of(resources)):
            self.amounts[position] -= amount
        if resources.cores or resources.devices:
            self.cores = self.cores.difference(resources.cores)
            for device, share in resources.shares_by_device():
                if (left := self.devices.pop(device, 0) - share) > 0:
                    self.devices[device] = left
            for node_id, mb in resources.numa_memory_mb:
                if left := self.numa_memory_mb.pop(node_id, 0) - mb:
                    self.numa_memory_mb[node_id] = left
        for port in resources.ports:
            if not port.ignore_collision and (held := self.ports.get(port.host_ip)):
                held.discard(port.value)
                if not held:
                    del self.ports[port.host_ip]
        for name, share in resources.volumes or ():
            if left := self.volumes.pop(name, 0) - share:
                self.volumes[name] = left


@lru_cache(maxsize=1024)
def _with_cores(held: frozenset[int], more: tuple[int, ...]) -> frozenset[int]:
    return held.union(more)


def add_to_each(usages: Iterable[Usage], resources: AllocatedResources) -> None:
    """Adds the same resources to many nodes, in half the time if they are only the usual amounts."""
    if resources.cores or resources.devices or resources.ports or resources.extended or resources.volumes:
        for usage in usages:
            usage.add(resources)
        return
    tenancy, mhz, memory_mb, disk_mb = amounts_of(resources)
    for usage in usages:
        amounts = usage.amounts
        amounts[TENANCY] += tenancy
        amounts[CPU] += mhz
        amounts[MEMORY] += memory_mb
        amounts[DISK] += disk_mb


def port_is_free(capacity: Capacity, usage: Usage, address: str, port: int) -> bool:
    reserved = capacity.reserved_ports_by_address.get(address)
    if reserved is None or port in reserved or port in capacity.reserved_ports:
        return False
    return port not in usage.ports.get(address, ())


def grant(
    ask: Ask, capacity: Capacity, pins: Sequence[Pin] = (), dynamic_ports: Sequence[int] = ()
) -> AllocatedResources:
    """Returns what an allocation holds with these choices. Whether the node has them, `shortfall` says."""
    resources = with_pins(ask, capacity, pins) if pins else ask.base
    return with_ports(ask, capacity, resources, dynamic_ports) if ask.ports else resources


def with_ports(
    ask: Ask, capacity: Capacity, resources: AllocatedResources, dynamic_ports: Sequence[int]
) -> AllocatedResources:
    """Adds an ask's ports, given a number for each dynamic one."""
    values = (*map(_VALUE, ask.static_ports), *dynamic_ports) if ask.static_ports else dynamic_ports
    addresses, tasks, ports = capacity.addresses, ask.port_tasks, []
    for at, port in enumerate(ask.ports):
        address = addresses.get(port.host_network, "")
        ports.append(
            AllocatedPort(port.label, values[at], port.to, address, port.ignore_collision, tasks[at])
        )
    return replace(resources, ports=tuple(ports))


def each_with_ports(
    ask: Ask, capacities: Sequence[Capacity], dynamic_ports: Sequence[Sequence[int]]
) -> list[AllocatedResources]:
    """Does the same for many allocations that have no pins, a port at a time, which is thrice as quick."""
    values = [*(repeat(port.value) for port in ask.static_ports), *zip(*dynamic_ports, strict=True)]
    addresses = {
        network: [each.addresses.get(network, "") for each in capacities]
        for network in {port.host_network for port in ask.ports}
    }
    ports = [
        map(
            AllocatedPort,
            repeat(p.label),
            own,
            repeat(p.to),
            addresses[p.host_network],
            repeat(p.ignore_collision),
            repeat(task),
        )
        for p, own, task in zip(ask.ports, values, ask.port_tasks, strict=True)
    ]
    columns: list[Iterable[Any]] = list(map(repeat, astuple(ask.base)))
    columns[AllocatedResources.__struct_fields__.index("ports")] = zip(*ports, strict=True)
    return list(map(AllocatedResources, *columns))


def with_pins(ask: Ask, capacity: Capacity, pins: Sequence[Pin]) -> AllocatedResources:
    """Adds cores, NUMA memory and devices to an ask. Cores and devices are held in every stage."""
    shares: tuple[int, ...] = ()
    if ask.device_count and any(each.fraction for each in ask.device_requests):
        pins = list(map(_with_fractions, ask.tasks, pins))
        shares = tuple(each.share for each in ask.device_requests for _ in range(each.count))
    tasks, cores, devices, all_mhz = [], list[int](), [], 0
    memory: dict[int, list[tuple[Sequence[int], int]]] = {}  # by NUMA id
    for asked, task, pin in zip(ask.tasks, ask.base.tasks, pins, strict=True):
        all_mhz += (mhz := sum(map(capacity.core_mhz.get, pin.cores, repeat(0))))
        tasks.append(AllocatedTask(task.name, task.cpu_mhz + mhz, task.memory_mb, *astuple(pin)))
        cores += pin.cores
        for node_id, mb in zip(pin.numa_nodes, pin.numa_memory_mb, strict=True):
            memory.setdefault(node_id, []).append((asked.stages, mb))
        for given in pin.devices:
            devices += [(given.model, each) for each in given.device_ids]
    return replace(
        ask.base,
        cpu_mhz=ask.base.cpu_mhz + all_mhz,
        tasks=tuple(tasks),
        cores=tuple(cores),
        numa_memory_mb=tuple([(node_id, peak(memory[node_id])) for node_id in sorted(memory)]),
        devices=tuple(devices),
        device_shares=shares or UNSET,
    )


def _with_fractions(task: TaskAsk, pin: Pin) -> Pin:
    devices = (
        replace(given, fraction=request.share / WHOLE_DEVICE) if request.fraction else given
        for request, given in zip(task.devices, pin.devices, strict=True)
    )
    return replace(pin, devices=tuple(devices))


def shortfall(capacity: Capacity, usage: Usage, resources: AllocatedResources) -> str | None:
    """Returns the first dimension in which the node cannot take `resources` as well, if any."""
    has, used = capacity.amounts, usage.amounts
    if (  # nearly always false, and thrice as quick as the loop
        used[CPU] + resources.cpu_mhz > has[CPU]
        or used[MEMORY] + resources.memory_mb > has[MEMORY]
        or used[DISK] + resources.disk_mb > has[DISK]
        or used[TENANCY] + resources.tenancy > has[TENANCY]
        or resources.extended is not UNSET
    ):
        for scalar, amount in enumerate(amounts_of(resources)):
            if used[scalar] + amount > has[scalar] and (amount or SCALARS[scalar].is_basic):
                return SCALARS[scalar].dimension
    if cores := resources.cores:
        for core in cores:
            if core in usage.cores or core not in capacity.core_mhz:
                return CORES
        if len(cores) > 1 and len(set(cores)) < len(cores):
            return CORES
    if resources.devices and not _has_devices(capacity, usage, resources):
        return DEVICES
    for node_id, mb in resources.numa_memory_mb:
        position, tracked = capacity.layout.position_of.get(node_id), capacity.layout.memory_mb
        if position is None or (tracked and usage.numa_memory_mb.get(node_id, 0) + mb > tracked[position]):
            return NUMA_MEMORY
    if resources.ports and not _has_ports(capacity, usage, resources.ports):
        return PORT_COLLISION
    return VOLUME_WRITER if resources.volumes and taken_volume(usage, resources) else None


def _has_ports(capacity: Capacity, usage: Usage, ports: Sequence[AllocatedPort]) -> bool:
    """Whether `port_is_free` holds for each, and none is there twice. It looks each address up once."""
    address, values, taken = None, set(), _NO_PORTS
    for port in ports:
        if port.ignore_collision:
            continue
        if port.host_ip != address:
            address = port.host_ip
            reserved, taken = (
                capacity.reserved_ports_by_address.get(address),
                usage.ports.get(address, _NO_PORTS),
            )
        value = port.value
        if reserved is None or value in taken or value in reserved or value in capacity.reserved_ports:
            return False
        values.add(value)
    if len(values) == len(ports):
        return True
    places = [(port.host_ip, port.value) for port in ports if not port.ignore_collision]
    return len(set(places)) == len(places)


def _has_devices(capacity: Capacity, usage: Usage, resources: AllocatedResources) -> bool:
    wanted = Counter[tuple[str, str]]()
    for device, share in resources.shares_by_device():
        wanted[device] += share
    offered = capacity.devices
    return all(
        model in offered and each in offered[model].instances and share <= usage.free_share(model, each)
        for (model, each), share in wanted.items()
    )


def taken_volume(usage: Usage, resources: AllocatedResources) -> str | None:
    """Names a volume that would have a single writer and another one, if there is any."""
    wanted = resources.volumes or ()
    return next((name for name, share in wanted if usage.volumes.get(name, 0) + share > WHOLE_VOLUME), None)


def pin_violation(ask: Ask, capacity: Capacity, pins: Sequence[Pin]) -> str | None:
    """Says how the pins fall short of what the tasks ask for, if they do."""
    if len(pins) != (len(ask.tasks) if ask.pinned else 0):
        return "not every task has its pin"
    aligned = {task for alignment in ask.alignments for task in alignment.tasks}
    for number, (task, pin) in enumerate(zip(ask.tasks, pins, strict=False)):
        if len(pin.cores) != task.cores:
            return "a task has the wrong number of cores"
        physical = map(capacity.layout.physical_core_of.get, pin.cores)
        if task.full_cores and not all(c and c.whole and set(c.threads) <= set(pin.cores) for c in physical):
            return "a task has only part of a physical core"
        if (
            not len(set(pin.numa_nodes)) == len(pin.numa_nodes) == len(pin.numa_memory_mb)
            or min(pin.numa_memory_mb, default=1) <= 0
            or sum(pin.numa_memory_mb) != (task.memory_mb if number in aligned else 0)
        ):
            return "a task's memory is not all on its NUMA nodes"
        if len(pin.devices) != len(task.devices) or not all(
            len(given.device_ids) == request.count
            and given.model in capacity.devices
            and capacity.devices[given.model].group.answers_to(request.name)
            for request, given in zip(task.devices, pin.devices, strict=True)
        ):
            return "a task has the wrong devices"
    for alignment in ask.alignments:
        if alignment.policy == SINGLE_NUMA_NODE and len(nodes_used(alignment, capacity, pins)) > 1:
            return "a task is on more than one NUMA node"
    return None


def nodes_used(alignment: Alignment, capacity: Capacity, pins: Sequence[Pin]) -> set[int]:
    """Returns the NUMA nodes of an alignment's cores, memory and bound devices, as far as they are known."""
    layout = capacity.layout
    used: set[int | None] = set()
    for pin in map(pins.__getitem__, alignment.tasks):
        used.update(map(layout.position_of_core.get, pin.cores), map(layout.position_of.get, pin.numa_nodes))
    for task, request in alignment.devices:
        given = pins[task].devices[request]
        used.update(map(capacity.devices[given.model].instances.get, given.device_ids))
    return {position for position in used if position is not None}
