"""What a blocked evaluation waits for, in a form that is equal for jobs that would fit alike."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import zip_longest
from typing import NamedTuple

from corral.fsm.batch import latest_by_group
from corral.fsm.records.allocation import AllocatedResources, Allocation
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey, TaskGroup
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.holdings import NOTHING, WHOLE_GPU, Holding, is_gpu
from corral.fsm.resources.memo import remember_groups
from corral.fsm.resources.scalars import CPU, DISK, MEMORY, SCALARS, TENANCY, amounts_of
from corral.fsm.resources.scope import is_in_scope
from corral.fsm.store.state import State
from corral.server.scheduler.fleet.columns import ResourceVector
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.place.feasibility import Requirements


class GroupDemand(NamedTuple):
    """What one group waits for. It says no more than it must, so that like groups have equal ones."""

    requirements: Requirements
    asked: ResourceVector
    allocations: int
    exact: Ask | None = None  # where the bound cannot tell: for cores, devices and dynamic ports
    avoids_itself: tuple[JobKey, str] | None = None  # the job and group, with `distinct_` or `colocate` rules

    @property
    def kind(self) -> Hashable:
        """All that decides which nodes might hold it, but for its CPU and memory."""
        asked = self.asked
        return self.requirements, asked.scalars[TENANCY], asked.scalars[DISK:], asked[1:]


class Demand(NamedTuple):
    groups: tuple[GroupDemand, ...] = ()
    unit: Holding = NOTHING  # of its next allocation, or of all its gang
    is_gang: bool = False  # so part of it is no use
    is_batch: bool = False
    run_ns: int = 0  # its time limit, if it has one
    may_preempt: bool = False  # so what is free says nothing of what it can take
    may_reserve: bool = False
    job: JobKey | None = None  # only if a reservation may admit it: it then shares no queue with others

    @property
    def allocations(self) -> int:
        total = 0
        for group in self.groups:
            total += group.allocations
        return total or 1


def demand_of(state: State, evaluation: Evaluation, nodes: NodeTable) -> Demand:
    """Returns what an evaluation waits for. An empty demand fits anywhere, so the evaluation gets to end."""
    job = state.job(evaluation.job_key)
    if job is None or job.stop:
        return Demand()
    remember_groups(job)
    summary = state.summaries[job.key].summary
    queued = {name: each.queued for name, each in summary.items() if each.queued}
    groups = tuple(
        _group_demand(state, version, group, queued[group.name])
        for version in _versions_in_use(state, job)
        for group in version.task_groups
        if group.name in queued
    )
    # A replacement adds to its team's holding only what it is larger by, which is left to the scheduler.
    is_new = job.is_gang or not any(_outdated(state, job, name) for name in queued)
    requests = (each for group in job.task_groups for each in group.volume_requests.values())
    return demand_for(job, queued if is_new else {}, nodes)._replace(
        groups=groups,
        may_preempt=state.scheduler_config.lets_preempt(job),
        may_reserve=bool(groups)
        and not (job.is_system or any(each.sticky or each.per_alloc for each in requests)),
        job=job.key if (job.is_gang or job.success_policy) and state.has_live_alloc(job.key) else None,
    )


def first_demand_of(job: Job, nodes: NodeTable) -> Demand:
    """Returns the size and length of a job that has yet to be planned."""
    return demand_for(job, {group.name: group.width for group in job.task_groups if group.width}, nodes)


def demand_for(job: Job, queued: Mapping[str, int], nodes: NodeTable) -> Demand:
    """Returns the size and length of what is queued of a job, by group."""
    each = [
        (holding_of(Ask.of(job, group), nodes), queued[group.name])
        for group in job.task_groups
        if group.name in queued
    ]
    if job.is_gang:
        unit = Holding.total(NOTHING.plus(one, count) for one, count in each)
    else:
        unit = Holding(map(min, zip(*(one for one, _ in each), strict=True))) if each else NOTHING
    return Demand((), unit, job.is_gang, job.type == "batch", job.run_ns)


def holding_of(ask: Ask, nodes: NodeTable) -> Holding:
    """Returns the most that one allocation can add to what its team holds, on any of the nodes."""
    if not ask.pinned:
        return Holding((ask.base.cpu_mhz, ask.base.memory_mb, 0))
    fastest_core, gpu_names = nodes.derived.fetch("pinned", lambda: _pinned_kinds(nodes))
    gpus = sum(each.count * each.share for each in ask.device_requests if each.name in gpu_names)
    return Holding((ask.base.cpu_mhz + ask.core_count * fastest_core, ask.base.memory_mb, gpus))


def _pinned_kinds(nodes: NodeTable) -> tuple[int, set[str]]:
    """Returns the speed of the fastest core, and each name by which a job may get a GPU."""
    models = {model for has in nodes.capacity for model in has.devices if is_gpu(model)}
    names = {"gpu", *models, *("/".join(model.split("/")[:2]) for model in models)}
    return max((max(has.core_mhz.values(), default=0) for has in nodes.capacity), default=0), names


def cluster_size(nodes: NodeTable) -> Holding:
    """Returns what the nodes that take work have together."""

    def add_up() -> Holding:
        working = [has for has, node in zip(nodes.capacity, nodes.records, strict=True) if node.accepts_work]
        gpus = sum(
            len(pool.instances) for has in working for model, pool in has.devices.items() if is_gpu(model)
        )
        return Holding(
            (*(sum(has.amounts[each] for has in working) for each in (CPU, MEMORY)), WHOLE_GPU * gpus)
        )

    return nodes.derived.fetch("size", add_up)


def lower_bound_of(demands: Iterable[Demand]) -> Demand:
    """Returns a demand such that, if `FreeCapacity.rules_out` holds for it, it does for each of these."""
    least: dict[Hashable, GroupDemand] = {}
    for demand in demands:
        if not demand.groups or demand.may_preempt:
            return Demand()
        for group in demand.groups:
            asked, known = group.asked.scalars, least.setdefault(kind := group.kind, group).asked.scalars
            if asked[CPU] < known[CPU] or asked[MEMORY] < known[MEMORY]:
                scalars = tuple(map(min, asked, known))
                least[kind] = group._replace(asked=group.asked._replace(scalars=scalars))
    return Demand(tuple(least.values()))


def _versions_in_use(state: State, job: Job) -> Iterable[Job]:
    """Returns the versions that may be placed: the older ones too, until the current has proved itself."""
    deployment = state.deployment_of(job)
    if not job.version or deployment is None or deployment.status == "successful":
        return (job,)
    allocs = state.allocs_of_job(job.key)
    if not job.is_system:  # whose allocations all have one index
        allocs = [alloc for group in latest_by_group(job, allocs).values() for alloc in group.values()]
    return {each.job_modify_index: each for each in (job, *(alloc.job for alloc in allocs))}.values()


def _group_demand(state: State, job: Job, group: TaskGroup, queued: int) -> GroupDemand:
    requirements, ask = Requirements.of(job, group), Ask.of(job, group)
    if outdated := _outdated(state, job, group.name):
        # A replacement can use the resources of the allocation that it replaces.
        freed = map(max, zip_longest(*map(amounts_of, outdated), [0] * len(SCALARS), fillvalue=0))
        amounts = zip(SCALARS, ask.amounts, freed, strict=True)
        scalars = tuple(wanted - most if each.is_basic else 0 for each, wanted, most in amounts)
        return GroupDemand(requirements, ResourceVector(scalars), queued)
    is_distinct = job.is_system or any(each.counts_allocations for each in job.constraints_on(group))
    is_distinct |= job.colocate is not None and job.colocate.is_required
    exact = ask if ask.pinned or ask.dynamic_ports or ask.base.volumes else None
    avoids_itself = (job.key, group.name) if is_distinct else None
    return GroupDemand(requirements, ResourceVector.of(ask), queued, exact, avoids_itself)


def _outdated(state: State, job: Job, group: str) -> list[AllocatedResources]:
    if job.type == "batch" and state.has_live_alloc(job.key):
        return [alloc.resources for alloc in state.roster_of(job.key).behind(group)]
    live = map(state.allocs.__getitem__, state.live_slots(job.key, group).values())
    return [alloc.resources for alloc in live if alloc.job is not job or _must_move(state, alloc)]


def _must_move(state: State, alloc: Allocation) -> bool:
    """Whether it is drained, or is a service's and its node has left the job's pool or datacenters."""
    job = alloc.job
    return alloc.migrate or (job.type == "service" and not is_in_scope(job, state.nodes[alloc.node_id]))
