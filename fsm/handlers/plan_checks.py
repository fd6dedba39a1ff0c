"""The last word on a plan. It was made from a state that may have moved on, so all is checked again."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter

from msgspec import Struct

from corral.fsm import shares
from corral.fsm.colocation import bound_values, value_on
from corral.fsm.commands import ApplyPlan, Placements, Refused
from corral.fsm.handlers.batch_plans import batch_violations
from corral.fsm.levels import RECHECK_LEVEL
from corral.fsm.records.allocation import AllocatedResources, Slot, slots_of
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Colocate, Job, TaskGroup
from corral.fsm.records.scheduler_config import PREEMPTION_GAP
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Usage, each_with_ports, pin_violation, shortfall, with_pins, with_ports
from corral.fsm.resources.holdings import Holding
from corral.fsm.resources.scalars import resources_of
from corral.fsm.resources.scope import is_in_scope
from corral.fsm.resources.volumes import group_at, volume_lack
from corral.fsm.resources.width import is_too_wide, limits_width
from corral.fsm.store.state import State

_COLOCATES = attrgetter("version.colocate")


class Granted(Struct, frozen=True, gc=False):
    """One column of placements, with the version and the resources that it gets."""

    version: Job
    ask: Ask
    placements: Placements
    resources: list[AllocatedResources]


class _Trial:
    """Each node's usage as the plan would leave it. Most are asked for once, and those are never copied."""

    def __init__(self, state: State) -> None:
        self._state, self._stored = state, state.usage
        self._copies: dict[str, Usage] = {}
        self._not_yet_added: dict[str, AllocatedResources] = {}

    def take(self, column: Iterable[tuple[str, AllocatedResources]]) -> None:
        """Adds resources to nodes, and raises Refused unless each accepts work and has the room."""
        stored, copies, not_yet_added = self._stored, self._copies, self._not_yet_added
        nodes, capacity = self._state.nodes, self._state.capacity
        for node_id, resources in column:
            if node_id in not_yet_added:
                self._copy_of(node_id).add(not_yet_added[node_id])
            elif (node := nodes.get(node_id)) is None or not node.accepts_work:
                raise _closed(node_id)
            usage = copies[node_id] if node_id in copies else stored[node_id]
            if dimension := shortfall(capacity[node_id], usage, resources):
                raise _stale(f"node {node_id} is exhausted in {dimension}")
            not_yet_added[node_id] = resources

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
    if plan.evictions:
        _check_evictions(state, plan, job)
    _check_indexes(state, plan, job)
    granted = _check_fit(state, plan, job)
    if job.colocate or any(map(_COLOCATES, granted)):
        _check_colocation(state, plan, job, granted)
    if shares.share_of(state, job.namespace).limit:
        _check_limit(state, plan, job, granted)
    if level >= RECHECK_LEVEL:
        if plan.updates:
            _check_nodes(state, plan, job, (state.allocs[each].node_id for each in plan.updates))
        for each in granted:
            _check_nodes(state, plan, each.version, each.placements.node_ids)
            if each.ask.alignments:
                _check_widths(state, each.ask, each.placements)
    if job.type == "batch" and (cause := next(batch_violations(state, plan, job), None)):
        raise _stale(cause)
    return granted


def _stale(cause: str) -> Refused:
    return Refused("conflict", f"plan refused: {cause}")


def _closed(node_id: str) -> Refused:
    return _stale(f"node {node_id} does not accept work")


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
    more = Holding.total(Holding.of_all(column.resources) for column in granted).minus(freed)
    if shares.headroom(state, job.namespace).holds(more) < 1:
        raise _stale(f'it would pass the limit of namespace "{job.namespace}"')


def _check_colocation(state: State, plan: ApplyPlan, job: Job, granted: list[Granted]) -> None:
    columns = [(each.version, each.placements.node_ids) for each in granted]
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
    nodes, classes = state.nodes, set()
    for node_id in node_ids:
        if (node := nodes[node_id]).traits_index > plan.snapshot_index:
            raise _stale(f"node {node_id} has changed")
        if node.computed_class not in classes:
            classes.add(node.computed_class)
            if not is_in_scope(version, node):
                raise _stale(f"node {node_id} is outside the job's node pool or datacenters")


def _check_widths(state: State, ask: Ask, placements: Placements) -> None:
    if limits_width(ask):
        for node_id, pins in zip(placements.node_ids, placements.pins, strict=True):
            if is_too_wide(ask, state.capacity[node_id], pins):
                raise _stale("a task is on more NUMA nodes than its policy allows")


def _check_named_allocs(state: State, plan: ApplyPlan, evaluation: Evaluation) -> None:
    named = [*plan.stops, *plan.updates]
    for followup in plan.followups:
        named += followup.alloc_ids
    for placements in plan.placements:
        named += (each.alloc_id for each in placements.successions.values()) if placements.successions else ()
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
        for index in (min(indexes), max(indexes)) if indexes else ():
            if group is None or index < 0 or not (index < group.count or canary):
                raise _stale(f"the job has no place for {name}[{index}]")
        taken = placed.setdefault(name, set())
        slots = list(slots_of(job, indexes, placements.node_ids, canary))[: len(indexes)]
        if not (taken or live) and len(distinct := set(slots)) == len(slots):
            placed[name] = distinct
            continue
        for index, slot in zip(indexes, slots, strict=False):
            if slot in taken or (slot in live and live[slot] not in plan.stops):
                raise _stale(f"{name}[{index}] is already filled")
            taken.add(slot)


def _check_fit(state: State, plan: ApplyPlan, job: Job) -> list[Granted]:
    """The resources of each placement, once all of them are seen to fit together."""
    trial = _Trial(state)
    for alloc_id in dict.fromkeys((*plan.stops, *plan.evictions)):
        if (alloc := state.allocs[alloc_id]).may_run:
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
            column = _grant_each(state, version, group, placements)
            trial.take(zip(placements.node_ids, column, strict=True))
        else:
            column = [ask.base] * len(placements.indexes)
            trial.take(_totals_by_node(ask, placements.node_ids))
        granted.append(Granted(version, ask, placements, column))
    return granted


def _totals_by_node(ask: Ask, node_ids: Sequence[str]) -> Iterable[tuple[str, AllocatedResources]]:
    """Where nothing in particular is held, all that goes to one node can be judged as one."""
    if len(set(node_ids)) == len(node_ids):
        return zip(node_ids, repeat(ask.base))
    counts = Counter(node_ids)
    totals = {n: resources_of([amount * n for amount in ask.amounts]) for n in set(counts.values())}
    return zip(counts, map(totals.__getitem__, counts.values()), strict=True)


def _check_volumes(state: State, version: Job, group: TaskGroup, placements: Placements) -> None:
    for index, node_id in zip(placements.indexes, placements.node_ids, strict=True):
        if node_id not in state.nodes:
            raise _closed(node_id)
        for request in group_at(group, index).volume_requests.values():
            if volume_lack(state.nodes[node_id], version.namespace, request):
                raise _stale(f'node {node_id} cannot give it the volume "{request.source}"')


def _grant_each(
    state: State, version: Job, group: TaskGroup, placements: Placements
) -> list[AllocatedResources]:
    """Like machines with like pins get one record of them, which is checked once and shared."""
    ask, capacities, column = Ask.of(version, group), state.capacity, []
    differs_by_index = any(each.per_alloc for each in group.volume_requests.values())
    if (
        len(placements.indexes) > 1
        and ask.ports
        and not (ask.pinned or differs_by_index or any(placements.pins))
    ):
        try:
            return each_with_ports(
                ask, [capacities[each] for each in placements.node_ids], placements.dynamic_ports
            )
        except KeyError as error:
            raise _closed(error.args[0]) from None
    by_pins: dict[object, AllocatedResources] = {}
    for index, node_id, pins, ports in zip(
        placements.indexes, placements.node_ids, placements.pins, placements.dynamic_ports, strict=True
    ):
        if (capacity := capacities.get(node_id)) is None:
            raise _closed(node_id)
        if differs_by_index:
            ask, by_pins = Ask.of(version, group_at(group, index)), {}
        if not (pins or ask.pinned):
            resources = ask.base
        elif (known := by_pins.get(key := (capacity.layout, pins))) is not None:
            resources = known
        elif fault := pin_violation(ask, capacity, pins):
            raise _stale(fault)
        else:
            resources = with_pins(ask, capacity, pins)
            if not resources.devices:  # those are each machine's own
                by_pins[key] = resources
        column.append(with_ports(ask, capacity, resources, ports) if ask.ports else resources)
    return column


def _check_columns(ask: Ask, placements: Placements) -> None:
    count = len(placements.indexes)
    choices = count if ask.exclusive else 0
    if (
        len(placements.node_ids) != count
        or len(placements.pins) != choices
        or len(placements.scores) not in (0, count)
        or len(placements.dynamic_ports) != choices
        or (choices and set(map(len, placements.dynamic_ports)) != {len(ask.dynamic_ports)})
    ):
        raise _stale(f'the placements of group "{placements.group}" are not what it asks for')
