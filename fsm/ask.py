"""What one allocation of a group needs, in the form that placement reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from corral.fsm.records.allocation import SEATS, AllocatedResources, AllocatedTask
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
from corral.fsm.records.task import Task

STAGES = PRESTART, MAIN, POSTSTOP = range(3)

_POLICY_OF_AFFINITY = {"prefer": BEST_EFFORT, "require": SINGLE_NUMA_NODE}
_NO_BLOCK = NumaRequest()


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


@dataclass(frozen=True, slots=True)
class Ask:
    base: AllocatedResources  # everything but cores, ports and devices, which differ by node
    tasks: tuple[TaskAsk, ...]
    alignments: tuple[Alignment, ...]
    core_count: int
    device_count: int
    static_ports: tuple[Port, ...]
    dynamic_ports: tuple[Port, ...]

    @classmethod
    def of(cls, job: Job, group: TaskGroup) -> Self:
        tasks = tuple(map(_task_ask, group.tasks))
        cpu_mhz = [task.resources.cpu for task in group.tasks]
        core_count = sum(task.cores for task in tasks)
        return cls(
            base=AllocatedResources(
                cpu_mhz=peak(tasks, cpu_mhz),
                memory_mb=peak(tasks, [task.memory_mb for task in tasks]),
                disk_mb=group.ephemeral_disk.size_mb,
                tasks=tuple(
                    AllocatedTask(t.name, t.resources.cpu, t.resources.memory_mb) for t in group.tasks
                ),
                seats=_seats(job),
            ),
            tasks=tasks,
            alignments=_alignments(group) if core_count else (),
            core_count=core_count,
            device_count=sum(request.count for task in tasks for request in task.devices),
            static_ports=tuple(port for network in group.networks for port in network.reserved_ports),
            dynamic_ports=tuple(port for network in group.networks for port in network.dynamic_ports),
        )

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.static_ports + self.dynamic_ports

    @property
    def pinned(self) -> bool:
        return bool(self.core_count or self.device_count)

    @property
    def exclusive(self) -> bool:
        """Whether it needs particular things, and not just amounts."""
        return bool(self.core_count or self.device_count or self.static_ports or self.dynamic_ports)

    def cores_of(self, alignment: Alignment) -> int:
        return sum(self.tasks[task].cores for task in alignment.tasks)


def peak(tasks: Sequence[TaskAsk], amounts: Iterable[int]) -> int:
    """The most that is needed at any one time."""
    by_stage = [0] * len(STAGES)
    for task, amount in zip(tasks, amounts, strict=True):
        for stage in task.stages:
            by_stage[stage] += amount
    return max(by_stage)


def _seats(job: Job) -> int:
    if job.is_system:
        return 0
    return SEATS if job.sole_tenancy == "require" else 1


def _task_ask(task: Task) -> TaskAsk:
    wants, lifecycle = task.resources, task.lifecycle
    stages: tuple[int, ...]
    if lifecycle is None or lifecycle.hook == "poststart":
        stages = (MAIN,)
    elif lifecycle.hook == "poststop":
        stages = (POSTSTOP,)
    else:
        stages = tuple(STAGES) if lifecycle.sidecar else (PRESTART,)
    return TaskAsk(wants.cores, (wants.numa or _NO_BLOCK).full_cores, wants.memory_mb, wants.devices, stages)


def _alignments(group: TaskGroup) -> tuple[Alignment, ...]:
    positions = range(len(group.tasks))
    if group.numa_scope == "group":
        return (_alignment(group.tasks, tuple(positions)),)
    return tuple(_alignment(group.tasks, (each,)) for each in positions if group.tasks[each].resources.cores)


def _alignment(tasks: Sequence[Task], members: tuple[int, ...]) -> Alignment:
    blocks = {member: tasks[member].resources.numa or _NO_BLOCK for member in members}
    leading = next((each for each in blocks.values() if each.policy or each.affinity), _NO_BLOCK)
    by_affinity = leading.policy not in POLICIES
    policy = _POLICY_OF_AFFINITY.get(leading.affinity, NO_POLICY) if by_affinity else leading.policy
    # An affinity binds the devices that it lists. A policy binds all, unless it lists some.
    bound = tuple(
        (member, position)
        for member, block in blocks.items()
        for position, request in enumerate(tasks[member].resources.devices)
        if policy != NO_POLICY and (request.name in block.devices or not (by_affinity or block.devices))
    )
    return Alignment(members, policy, bound, by_affinity, NO_POLICY not in (leading.policy, leading.affinity))
