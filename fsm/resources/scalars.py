"""The resources that are only counted, one row each. Cores, devices and ports are chosen, so they are not.

Fit in apply, the scheduler's columns and bounds, explanations and preemption all follow from the rows.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec import UNSET

from corral.fsm.levels import BANDWIDTH_LEVEL
from corral.fsm.records.allocation import AllocatedResources, AllocatedTask
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.records.resources import DEFAULT_HOST_NETWORK
from corral.fsm.records.task import Lifecycle, Task
from corral.fsm.resources.layout import processors_of

STAGES = PRESTART, MAIN, POSTSTOP = range(3)
WHOLE_NODE = 2**30  # of tenancy: more than there can be tenants
USUAL_LINK_MBITS = 1000  # of a node that reports no speed


class Scalar(NamedTuple):
    dimension: str  # its name in FailedTGAllocs
    unit: str  # as in "needs 512 MB of disk"
    asked: Callable[[Job, TaskGroup], int]  # by one allocation
    offered: Callable[[Node], int]
    is_basic: bool = False  # so a node that is overcommitted in it refuses even what asks for none


def stages_of(lifecycle: Lifecycle | None) -> tuple[int, ...]:
    """Returns the stages of an allocation's life in which a task runs."""
    if lifecycle is None or lifecycle.hook == "poststart":
        return (MAIN,)
    if lifecycle.hook == "poststop":
        return (POSTSTOP,)
    return tuple(STAGES) if lifecycle.sidecar else (PRESTART,)


def peak(tasks: Iterable[tuple[Sequence[int], int]]) -> int:
    """Returns the most that is needed at any one time, given each task's stages and amount."""
    by_stage = [0] * len(STAGES)
    for stages, amount in tasks:
        for stage in stages:
            by_stage[stage] += amount
    return max(by_stage)


def by_tasks(amount_of: Callable[[Task], int]) -> Callable[[Job, TaskGroup], int]:
    """Returns `Scalar.asked` for a resource that each task holds while it runs."""

    def asked(_job: Job, group: TaskGroup) -> int:
        if len(group.tasks) == 1:
            return amount_of(group.tasks[0])
        return peak((stages_of(task.lifecycle), amount_of(task)) for task in group.tasks)

    return asked


def _tenancy(job: Job, _group: TaskGroup) -> int:
    """Counts an allocation as one tenant, a sole tenant as the whole node, and a system job as none."""
    if job.is_system:
        return 0
    return WHOLE_NODE if job.sole_tenancy == "require" else 1


_tasks_mbits = by_tasks(lambda task: sum(each.m_bits for each in task.resources.networks))


def _bandwidth(job: Job, group: TaskGroup) -> int:
    return _tasks_mbits(job, group) if group.feature_level >= BANDWIDTH_LEVEL else 0


def _link_speed(node: Node) -> int:
    """Returns the speed of the interface that has the node's default address."""
    for network in node.node_resources.node_networks:
        if network.speed and any(each.alias == DEFAULT_HOST_NETWORK for each in network.addresses):
            return network.speed
    return USUAL_LINK_MBITS


# Amounts go by position in this list, also in stored allocations, so a new row goes last.
SCALARS = [
    Scalar("sole-tenancy", "tenants", _tenancy, lambda _node: WHOLE_NODE),
    Scalar(
        "cpu",
        "MHz",
        by_tasks(attrgetter("resources.cpu")),  # besides that of its own cores, which differs by node
        lambda node: processors_of(node).mhz,
        is_basic=True,
    ),
    Scalar(
        "memory",
        "MB of memory",
        by_tasks(attrgetter("resources.memory_mb")),
        lambda node: node.node_resources.memory.memory_mb - node.reserved_resources.memory.memory_mb,
        is_basic=True,
    ),
    Scalar(
        "disk",
        "MB of disk",
        lambda _job, group: group.ephemeral_disk.size_mb,
        lambda node: node.node_resources.disk.disk_mb - node.reserved_resources.disk.disk_mb,
        is_basic=True,
    ),
    Scalar("network: bandwidth exceeded", "Mbit/s", _bandwidth, _link_speed),
]
TENANCY, CPU, MEMORY, DISK, BANDWIDTH = range(5)
FIRST_EXTENDED = BANDWIDTH  # from here on, an allocation keeps its amounts in `extended`


def amounts_of(held: AllocatedResources) -> tuple[int, ...]:
    """Returns an allocation's amounts by position. Any that are missing at the end are zero."""
    amounts = held.tenancy, held.cpu_mhz, held.memory_mb, held.disk_mb
    return amounts if held.extended is UNSET else amounts + held.extended


def resources_of(amounts: Sequence[int], tasks: tuple[AllocatedTask, ...] = ()) -> AllocatedResources:
    """Returns the record of an allocation that holds just these amounts."""
    tenancy, cpu_mhz, memory_mb, disk_mb, *more = amounts
    extended = tuple(more) if any(more) else UNSET
    return AllocatedResources(cpu_mhz, memory_mb, disk_mb, tasks, tenancy=tenancy, extended=extended)
