"""The last word on a plan. It was made from a state that may have moved on, so all is checked again."""

from typing import NamedTuple

from corral.fsm.ask import Ask
from corral.fsm.commands import ApplyPlan, Placements, Refused
from corral.fsm.fit import Capacity, Pin, Usage, breach, grant, shortfall
from corral.fsm.handlers.batch_plans import breaches
from corral.fsm.records.allocation import AllocatedResources, Slot, slot_of
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job
from corral.fsm.records.scheduler_config import PREEMPTION_GAP
from corral.fsm.state import State


class Granted(NamedTuple):
    """For one column of placements."""

    version: Job
    resources: list[AllocatedResources]


def check_plan(state: State, plan: ApplyPlan, evaluation: Evaluation, job: Job | None) -> list[Granted]:
    """Raises Refused."""
    if plan.job_modify_index != (job.job_modify_index if job else 0):
        raise _stale(f'job "{evaluation.job_id}" has changed')
    if job is not None and state.summaries[job.key].plan_index > plan.snapshot_index:
        raise _stale("another plan for the job was applied first")  # or its deployment has taken a turn
    _check_named_allocs(state, plan, evaluation)
    if not (plan.placements or plan.updates or plan.evictions):
        return []
    if job is None or job.stop:
        raise _stale(f'job "{evaluation.job_id}" is stopped')
    for victim in map(state.allocs.get, plan.evictions):
        if victim is None or victim.job.priority > job.priority - PREEMPTION_GAP:
            raise _stale("it evicts an allocation that is gone, or whose priority is too high")
    _check_indexes(state, plan, job)
    granted = _check_fit(state, plan, job)
    for cause in breaches(state, plan, job) if job.type == "batch" else ():
        raise _stale(cause)
    return granted


def _stale(cause: str) -> Refused:
    return Refused("conflict", f"plan refused: {cause}")


def _check_named_allocs(state: State, plan: ApplyPlan, evaluation: Evaluation) -> None:
    named = [*plan.stops, *plan.updates]
    named += (alloc_id for followup in plan.followups for alloc_id in followup.alloc_ids)
    named += (each.alloc_id for placements in plan.placements for each in placements.successions.values())
    named += filter(None, (placements.like_alloc for placements in plan.placements))
    for alloc_id in named:
        alloc = state.allocs.get(alloc_id)
        if alloc is None or alloc.job.key != evaluation.job_key:
            raise _stale(f'job "{evaluation.job_id}" has no allocation {alloc_id}')
    for alloc_id in plan.updates:
        # Its end would pass for the end of the new version, which never ran.
        if not state.allocs[alloc_id].live:
            raise _stale(f"allocation {alloc_id} has ended, and cannot be updated")


def _check_indexes(state: State, plan: ApplyPlan, job: Job) -> None:
    placed: set[tuple[str, Slot]] = set()
    for placements in plan.placements:
        group, canary = job.group(placements.group), placements.canary
        live = state.live_slots(job.key, placements.group)
        for index, node_id in zip(placements.indexes, placements.node_ids, strict=False):
            slot = slot_of(job, index, node_id, canary)
            if group is None or index < 0 or not (index < group.count or canary):
                raise _stale(f"the job has no place for {placements.group}[{index}]")
            if (placements.group, slot) in placed or (slot in live and live[slot] not in plan.stops):
                raise _stale(f"{placements.group}[{index}] is already filled")
            placed.add((placements.group, slot))


def _check_fit(state: State, plan: ApplyPlan, job: Job) -> list[Granted]:
    """The resources of each placement, once all of them are seen to fit together."""
    trial: dict[str, Usage] = {}
    for alloc in map(state.allocs.__getitem__, dict.fromkeys((*plan.stops, *plan.evictions))):
        if alloc.live:
            if alloc.node_id not in trial:
                trial[alloc.node_id] = state.usage[alloc.node_id].copy()
            trial[alloc.node_id].remove(alloc.resources)

    granted = []
    for placements in plan.placements:
        version = state.allocs[placements.like_alloc].job if placements.like_alloc else job
        if (group := version.group(placements.group)) is None:
            raise _stale(f'the job has no group "{placements.group}"')
        ask = Ask.of(version, group)
        _check_columns(ask, placements)
        exclusive = ask.exclusive
        granter = _Granter(ask)
        column = []
        for row, node_id in enumerate(placements.node_ids):
            node = state.nodes.get(node_id)
            if node is None or not node.accepts_work:
                raise _stale(f"node {node_id} does not accept work")
            capacity = state.capacity[node_id]
            if (usage := trial.get(node_id)) is None:
                usage = trial[node_id] = state.usage[node_id].copy()
            resources = ask.base
            if exclusive:
                resources = granter.grant(capacity, placements.pins[row], placements.dynamic_ports[row])
            if dimension := shortfall(capacity, usage, resources):
                raise _stale(f"node {node_id} is exhausted in {dimension}")
            usage.add(resources)
            column.append(resources)
        granted.append(Granted(version, column))
    return granted


class _Granter:
    """Like machines with like pins get one record, which is checked once and shared."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._granted: dict[object, AllocatedResources] = {}

    def grant(self, capacity: Capacity, pins: tuple[Pin, ...], ports: tuple[int, ...]) -> AllocatedResources:
        ask, key = self._ask, (capacity.layout, pins)
        if (resources := self._granted.get(key)) is None:
            if fault := breach(ask, capacity, pins):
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
        or [len(ports) for ports in placements.dynamic_ports] != [len(ask.dynamic_ports)] * choices
    ):
        raise _stale(f'the placements of group "{placements.group}" are not what it asks for')
