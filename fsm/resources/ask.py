"""What one allocation of a group needs, in the form that placement reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from corral.fsm.records.allocation import AllocatedResources, AllocatedTask
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.resources import (
    BEST_EFFORT,
    NO_POLICY,
    POLICIES,
    SINGLE_NUMA_NODE,
    DeviceRequest,
    NumaRequest,
    Port,
)
from corral.fsm.records.task import Lifecycle
from corral.fsm.resources.memo import for_each_group
from corral.fsm.resources.ports import networks_of
from corral.fsm.resources.scalars import SCALARS, resources_of, stages_of

_POLICY_OF_AFFINITY = {"prefer": BEST_EFFORT, "require": SINGLE_NUMA_NODE}
_NO_BLOCK = NumaRequest()
_FEW_PORTS = 32

WHOLE_VOLUME = 2**30  # the share of a single writer: more than there can be other writers


class TaskAsk(NamedTuple):
    cores: int
    full_cores: bool
    memory_mb: int
    devices: tuple[DeviceRequest, ...]
    stages: tuple[int, ...]  # in which it runs


class Alignment(NamedTuple):
    """Tasks that share one choice of NUMA nodes: a task with cores, or with group scope all of them."""

    tasks: tuple[int, ...]  # by position in the group
    policy: str
    devices: tuple[tuple[int, int], ...]  # those that the choice binds: (task, position of the request)
    by_affinity: bool  # Nomad's `affinity` packs NUMA nodes, and holds unknown locality against a device
    minds_distance: bool  # whether a machine that can hold it more closely is the better one


@dataclass(frozen=True)
class Ask:
    amounts: tuple[int, ...]  # of each scalar
    base: AllocatedResources  # the same as a record: all but cores, ports and devices, which differ by node
    tasks: tuple[TaskAsk, ...]
    alignments: tuple[Alignment, ...]
    core_count: int
    device_count: int
    static_ports: tuple[Port, ...]
    dynamic_ports: tuple[Port, ...]
    port_tasks: tuple[str | UnsetType, ...]  # the owner of each of `ports`, if it is not the group

    @staticmethod
    @for_each_group
    def of(job: Job, group: TaskGroup) -> "Ask":
        networks = tuple(
            [(owner, each.reserved_ports, each.dynamic_ports) for owner, each in networks_of(group)]
        )
        tasks = tuple(map(_WANTS, group.tasks))
        amounts = tuple([each.asked(job, group) for each in SCALARS])
        return _ask(tasks, networks, group.numa_scope, amounts, _writes(group) if group.volumes else ())

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        return self.static_ports + self.dynamic_ports

    @cached_property
    def pinned(self) -> bool:
        return bool(self.core_count or self.device_count)

    @cached_property
    def exclusive(self) -> bool:
        """Whether it needs particular things, and not just amounts."""
        return bool(self.pinned or self.static_ports or self.dynamic_ports or self.base.volumes)

    @cached_property
    def lone_network(self) -> str:
        """The host network, if a few dynamic ports on just one are all the particular things it needs."""
        networks = {each.host_network for each in self.dynamic_ports}
        has_more = (
            self.pinned or self.static_ports or self.base.volumes or len(self.dynamic_ports) > _FEW_PORTS
        )
        may_share = any(each.ignore_collision for each in self.dynamic_ports)
        return networks.pop() if len(networks) == 1 and not (has_more or may_share) else ""

    @property
    def device_requests(self) -> list[DeviceRequest]:
        return [request for task in self.tasks for request in task.devices]

    def cores_of(self, alignment: Alignment) -> int:
        return sum(self.tasks[task].cores for task in alignment.tasks)


def _writes(group: TaskGroup) -> tuple[tuple[str, int], ...]:
    """Returns its share of each volume that it writes to. `group_at` gives `per_alloc` ones their names."""
    shares: dict[str, int] = {}
    for request in group.volume_requests.values():
        if request.writes:
            name, share = request.source_at("*"), WHOLE_VOLUME if request.is_single_writer else 1
            shares[name] = max(share, shares.get(name, 0))
    return tuple(sorted(shares.items()))


class _Wants(NamedTuple):
    """All of a task that bears on its ask."""

    name: str
    cpu: int
    cores: int
    memory_mb: int
    devices: tuple[DeviceRequest, ...]
    numa: NumaRequest | None
    lifecycle: Lifecycle | None


_WANTS = attrgetter("name", *(f"resources.{each}" for each in _Wants._fields[1:-1]), "lifecycle")


@lru_cache(maxsize=256)  # so that like groups share one, and with it their allocations' resources
def _ask(
    wanted: tuple[tuple[Any, ...], ...],
    networks: tuple[tuple[str, tuple[Port, ...], tuple[Port, ...]], ...],
    numa_scope: str,
    amounts: tuple[int, ...],
    volumes: tuple[tuple[str, int], ...],
) -> Ask:
    wants = list(map(_Wants._make, wanted))
    tasks = tuple(
        TaskAsk(w.cores, (w.numa or _NO_BLOCK).full_cores, w.memory_mb, w.devices, stages_of(w.lifecycle))
        for w in wants
    )
    core_count = sum(task.cores for task in tasks)
    base = resources_of(amounts, tuple(AllocatedTask(each.name, each.cpu, each.memory_mb) for each in wants))
    return Ask(
        amounts=amounts,
        base=replace(base, volumes=volumes or UNSET),
        tasks=tasks,
        alignments=_alignments(wants, numa_scope) if core_count else (),
        core_count=core_count,
        device_count=sum(request.count for task in tasks for request in task.devices),
        static_ports=tuple(port for _, static, _ in networks for port in static),
        dynamic_ports=tuple(port for _, _, dynamic in networks for port in dynamic),
        port_tasks=(
            *(owner or UNSET for owner, static, _ in networks for _ in static),
            *(owner or UNSET for owner, _, dynamic in networks for _ in dynamic),
        ),
    )


def _alignments(tasks: Sequence[_Wants], numa_scope: str) -> tuple[Alignment, ...]:
    positions = range(len(tasks))
    if numa_scope == "group":
        return (_alignment(tasks, tuple(positions)),)
    return tuple(_alignment(tasks, (each,)) for each in positions if tasks[each].cores)


def _alignment(tasks: Sequence[_Wants], members: tuple[int, ...]) -> Alignment:
    blocks = {member: tasks[member].numa or _NO_BLOCK for member in members}
    leading = next((each for each in blocks.values() if each.policy or each.affinity), _NO_BLOCK)
    by_affinity = leading.policy not in POLICIES
    policy = _POLICY_OF_AFFINITY.get(leading.affinity, NO_POLICY) if by_affinity else leading.policy
    # An affinity binds the devices that it lists. A policy binds all, unless it lists some.
    bound = tuple(
        (member, position)
        for member, block in blocks.items()
        for position, request in enumerate(tasks[member].devices)
        if policy != NO_POLICY and (request.name in block.devices or not (by_affinity or block.devices))
    )
    return Alignment(members, policy, bound, by_affinity, NO_POLICY not in (leading.policy, leading.affinity))
