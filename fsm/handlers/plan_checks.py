"""The last word on a plan. It was made from a state that may have moved on, so all is checked again."""

from collections import Counter
from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

from corral.fsm import shares
from corral.fsm.colocation import bound_values, value_on
from corral.fsm.commands import ApplyPlan, Placements, Refused
from corral.fsm.handlers.batch_plans import batch_violations
from corral.fsm.levels import RECHECK_LEVEL
from corral.fsm.records.allocation import AllocatedResources, Slot, slots_of
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Colocate, Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.records.scheduler_config import PREEMPTION_GAP
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Pin, Usage, grant, pin_violation, shortfall
from corral.fsm.resources.holdings import Holding
from corral.fsm.resources.scalars import resources_of
from corral.fsm.resources.scope import is_in_scope
from corral.fsm.resources.volumes import group_at, volume_lack
from corral.fsm.resources.width import is_too_wide
from corral.fsm.store.state import State


class Granted(NamedTuple):
    """The version and the resources that one column of placements gets."""

    version: Job
    ask: Ask
    resources: list[AllocatedResources]


class _Trial:
    """Each node's usage as the plan would leave it. Most are asked for once, and those are never copied."""

    def __init__(self, state: State) -> None:
        self._stored = state.usage
        self._copies: dict[str, Usage] = {}
        self._not_yet_added: dict[str, AllocatedResources] = {}

    def usage_of(self, node_id: str) -> Usage:
        """Do not change it."""
        if node_id in self._not_yet_added:
            self._copy_of(node_id).add(self._not_yet_added.pop(node_id))
        return self._copies.get(node_id) or self._stored[node_id]

    def add(self, node_id: str, resources: AllocatedResources) -> None:
        """Each call follows a `usage_of` of that node."""
        self._not_yet_added[node_id] = resources

    def remove(self, node_id: str, resources: AllocatedResources) -> None:
        self._copy_of(node_id).remove(resources)

    def _copy_of(self, node_id: str) -> Usage:
        if node_id not in self._copies:
            self._copies[node_id] = self._stored[node_id].copy()
        return self._copies[node_id]


def check_plan(
    state: State, plan: ApplyPlan, evaluation: Evaluation, job: Job | None, level: int
) -> list[Granted]:
    """Returns what each placement is granted, or raises Refused."""
    if plan.job_modify_index != (job.job_modify_index if job else 0):
        raise _stale(f'job "{evaluation.job_id}" has changed')
    if job is not None and state.summaries[job.key].plan_index > plan.snapshot_index:
        raise _stale("another plan for the job was applied first")  # or its deployment has taken a turn
    _check_named_allocs(state, plan, evaluation)
    if not (plan.placements or plan.updates or plan.evictions):
        return []
    if job is None or job.stop:
        raise _stale(f'job "{evaluation.job_id}" is stopped')
    _check_evictions(state, plan, job)
    _check_indexes(state, plan, job)
    granted = _check_fit(state, plan, job)
    _check_colocation(state, plan, job, granted)
    if shares.share_of(state, job.namespace).limit:
        _check_limit(state, plan, job, granted)
    if level >= RECHECK_LEVEL:
        _check_nodes(state, plan, job, (state.allocs[each].node_id for each in plan.updates))
        for placements, (version, ask, _) in zip(plan.placements, granted, strict=True):
            _check_nodes(state, plan, version, placements.node_ids)
            _check_widths(state, ask, placements)
    if job.type == "batch" and (cause := next(batch_violations(state, plan, job), None)):
        raise _stale(cause)
    return granted


def _stale(cause: str) -> Refused:
    return Refused("conflict", f"plan refused: {cause}")


def _check_evictions(state: State, plan: ApplyPlan, job: Job) -> None:
    borrowed, reclaimed = shares.Borrowed(state), set(plan.reclaims)
    for victim in map(state.allocs.get, plan.evictions):
        if victim is None:
            raise _stale("it evicts an allocation that is gone")
        is_of_another = victim.job.namespace != job.namespace
        if victim.id in reclaimed and not (is_of_another and victim.job.type == "batch"):
            raise _stale("it reclaims room from what is not another team's batch work")
        if victim.id not in reclaimed and victim.job.priority > job.priority - PREEMPTION_GAP:
            raise _stale("it evicts an allocation whose priority is too high")
        if is_of_another and victim.live and job.type != "system" and not borrowed.take(victim):
            raise _stale(f'it would leave namespace "{victim.job.namespace}" with less than its guarantee')


def _check_limit(state: State, plan: ApplyPlan, job: Job, granted: list[Granted]) -> None:
    ended = map(state.allocs.__getitem__, (*plan.stops, *plan.evictions))
    freed = Holding.of_all(
        [each.resources for each in ended if each.live and each.job.namespace == job.namespace]
    )
    more = Holding.total(Holding.of(each) for column in granted for each in column.resources).minus(freed)
    if shares.headroom(state, job.namespace).holds(more) < 1:
        raise _stale(f'it would pass the limit of namespace "{job.namespace}"')


def _check_colocation(state: State, plan: ApplyPlan, job: Job, granted: list[Granted]) -> None:
    columns = [(each.version, placed.node_ids) for each, placed in zip(granted, plan.placements, strict=True)]
    if job.colocate:
        columns.append((job, [state.allocs[each].node_id for each in plan.updates]))
    by_rule: dict[Colocate, tuple[Job, set[str]]] = {}
    for version, node_ids in columns:
        if version.colocate and version.colocate.is_required and node_ids:
            by_rule.setdefault(version.colocate, (version, set()))[1].update(node_ids)
    for rule, (version, used) in by_rule.items():
        value, *others = {value_on(version, state.nodes[each]) for each in used}
        bound = bound_values(version, state.running_allocs_of_job(job.key), state.nodes)
        if value is None or others or (bound and value not in bound):
            raise _stale(f"it does not keep the job within one value of {rule.attribute}")


def _check_nodes(state: State, plan: ApplyPlan, version: Job, node_ids: Iterable[str]) -> None:
    """Only the scheduler judges constraints, so each node must be as the scheduler saw it."""
    by_class: dict[str, Node] = {}
    for node in map(state.nodes.__getitem__, dict.fromkeys(node_ids)):
        if node.traits_index > plan.snapshot_index:
            raise _stale(f"node {node.id} has changed")
        by_class[node.computed_class] = node
    for node in by_class.values():
        if not is_in_scope(version, node):
            raise _stale(f"node {node.id} is outside the job's node pool or datacenters")


def _check_widths(state: State, ask: Ask, placements: Placements) -> None:
    if ask.alignments:
        for node_id, pins in zip(placements.node_ids, placements.pins, strict=True):
            if is_too_wide(ask, state.capacity[node_id], pins):
                raise _stale("a task is on more NUMA nodes than its policy allows")


def _check_named_allocs(state: State, plan: ApplyPlan, evaluation: Evaluation) -> None:
    named = [*plan.stops, *plan.updates]
    for followup in plan.followups:
        named += followup.alloc_ids
    for placements in plan.placements:
        named += [each.alloc_id for each in placements.successions.values()]
        named += [placements.like_alloc] if placements.like_alloc else ()
    for alloc_id in named:
        alloc = state.allocs.get(alloc_id)
        if alloc is None or alloc.job.key != evaluation.job_key:
            raise _stale(f'job "{evaluation.job_id}" has no allocation {alloc_id}')
    for alloc_id in plan.updates:
        # Its end would pass for the end of the new version, which never ran.
        if not state.allocs[alloc_id].live:
            raise _stale(f"allocation {alloc_id} has ended, and cannot be updated")


def _check_indexes(state: State, plan: ApplyPlan, job: Job) -> None:
    placed: dict[str, set[Slot]] = {}
    for placements in plan.placements:
        name, indexes, canary = placements.group, placements.indexes, placements.canary
        group, live = job.group(name), state.live_slots(job.key, name)
        for index in (min(indexes, default=None), max(indexes, default=None)):
            if index is not None and (group is None or index < 0 or not (index < group.count or canary)):
                raise _stale(f"the job has no place for {name}[{index}]")
        taken = placed.setdefault(name, set())
        for index, slot in zip(indexes, slots_of(job, indexes, placements.node_ids, canary), strict=False):
            if slot in taken or (slot in live and live[slot] not in plan.stops):
                raise _stale(f"{name}[{index}] is already filled")
            taken.add(slot)


def _check_fit(state: State, plan: ApplyPlan, job: Job) -> list[Granted]:
    """The resources of each placement, once all of them are seen to fit together."""
    trial = _Trial(state)
    for alloc in map(state.allocs.__getitem__, dict.fromkeys((*plan.stops, *plan.evictions))):
        if alloc.may_run:
            trial.remove(alloc.node_id, alloc.resources)

    granted = []
    for placements in plan.placements:
        version = state.allocs[placements.like_alloc].job if placements.like_alloc else job
        if (group := version.group(placements.group)) is None:
            raise _stale(f'the job has no group "{placements.group}"')
        ask = Ask.of(version, group)
        _check_columns(ask, placements)
        if group.volume_requests:
            _check_volumes(state, version, group, placements)
        if ask.exclusive:
            column = _grant_each(state, trial, _granters(version, group, placements), placements)
        else:
            _check_amounts(state, trial, ask, placements)
            column = [ask.base] * len(placements.indexes)
        granted.append(Granted(version, ask, column))
    return granted


def _check_amounts(state: State, trial: _Trial, ask: Ask, placements: Placements) -> None:
    """Where nothing in particular is held, all that goes to one node can be judged as one."""
    totals = {1: ask.base}
    for node_id, count in Counter(placements.node_ids).items():
        if (total := totals.get(count)) is None:
            total = totals[count] = resources_of([amount * count for amount in ask.amounts])
        capacity = _open_capacity(state, node_id)
        if dimension := shortfall(capacity, trial.usage_of(node_id), total):
            raise _stale(f"node {node_id} is exhausted in {dimension}")
        trial.add(node_id, total)


def _check_volumes(state: State, version: Job, group: TaskGroup, placements: Placements) -> None:
    for index, node_id in zip(placements.indexes, placements.node_ids, strict=True):
        _open_capacity(state, node_id)
        for request in group_at(group, index).volume_requests.values():
            if volume_lack(state.nodes[node_id], version.namespace, request):
                raise _stale(f'node {node_id} cannot give it the volume "{request.source}"')


def _granters(version: Job, group: TaskGroup, placements: Placements) -> Iterable["_Granter"]:
    if any(each.per_alloc for each in group.volume_requests.values()):
        return (_Granter(Ask.of(version, group_at(group, index))) for index in placements.indexes)
    return repeat(_Granter(Ask.of(version, group)), len(placements.indexes))


def _grant_each(
    state: State, trial: _Trial, granters: Iterable["_Granter"], placements: Placements
) -> list[AllocatedResources]:
    column = []
    for granter, node_id, pins, ports in zip(
        granters, placements.node_ids, placements.pins, placements.dynamic_ports, strict=True
    ):
        capacity = _open_capacity(state, node_id)
        resources = granter.grant(capacity, pins, ports)
        if dimension := shortfall(capacity, trial.usage_of(node_id), resources):
            raise _stale(f"node {node_id} is exhausted in {dimension}")
        trial.add(node_id, resources)
        column.append(resources)
    return column


def _open_capacity(state: State, node_id: str) -> Capacity:
    node = state.nodes.get(node_id)
    if node is None or not node.accepts_work:
        raise _stale(f"node {node_id} does not accept work")
    return state.capacity[node_id]


class _Granter:
    """Like machines with like pins get one record, which is checked once and shared."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._granted: dict[object, AllocatedResources] = {}

    def grant(self, capacity: Capacity, pins: tuple[Pin, ...], ports: tuple[int, ...]) -> AllocatedResources:
        ask, key = self._ask, (capacity.layout, pins)
        if (resources := self._granted.get(key)) is None:
            if fault := pin_violation(ask, capacity, pins):
                raise _stale(fault)
            resources = grant(ask, capacity, pins, ports)
            if not (resources.ports or resources.devices):  # those are each machine's own
                self._granted[key] = resources
        return resources


def _check_columns(ask: Ask, placements: Placements) -> None:
    count = len(placements.indexes)
    choices = count if ask.exclusive else 0
    if (
        len(placements.node_ids) != count
        or len(placements.pins) != choices
        or len(placements.scores) not in (0, count)
        or [len(ports) for ports in placements.dynamic_ports] != [len(ask.dynamic_ports)] * choices
    ):
        raise _stale(f'the placements of group "{placements.group}" are not what it asks for')
