"""The last word on a plan. It was made from a state that may have moved on, so all is checked again."""

from typing import Any

from msgspec.structs import replace

from corral.fsm.ask import Ask
from corral.fsm.commands import ApplyPlan, Placements, Receipt, Refused
from corral.fsm.fit import Capacity, Pin, Usage, breach, grant, shortfall
from corral.fsm.handlers.batch import settle
from corral.fsm.handlers.batch_plans import breaches, host_file
from corral.fsm.handlers.evals import open_eval
from corral.fsm.records.allocation import AllocatedResources, Allocation
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job
from corral.fsm.state import State
from corral.fsm.transaction import Transaction

BLOCKED = "created to place remaining allocations"


def apply_plan(txn: Transaction, plan: ApplyPlan) -> Receipt:
    state = txn.state
    evaluation = open_eval(state, plan.eval_id)
    job = state.job(evaluation.job_key)
    if plan.job_modify_index != (job.job_modify_index if job else 0):
        raise _stale(f'job "{evaluation.job_id}" has changed')
    if job is not None and state.summaries[job.key].plan_index > plan.snapshot_index:
        raise _stale("another plan for the job was applied first")  # one that was given up as late
    _check_named_allocs(state, plan, evaluation)
    if (plan.placements or plan.updates) and (job is None or job.stop):
        raise _stale(f'job "{evaluation.job_id}" is stopped')
    granted: list[list[AllocatedResources]] = []
    if job is not None:
        _check_indexes(state, plan, job)
        granted = _check_fit(state, plan, job)
        if job.type == "batch" and (plan.placements or plan.updates):
            for cause in breaches(state, plan, job):
                raise _stale(cause)
            if job.deadline and not (run := state.summaries[job.key].run).started_ns:
                txn.update_run(job.key, replace(run, started_ns=txn.now_ns))
    hosts = host_file(state, plan, job) if job and job.is_gang and plan.placements else ""

    for alloc_id, reason in plan.stops.items():
        txn.stop_alloc(alloc_id, reason)
    if job is not None:
        for alloc_id in plan.updates:
            txn.update_alloc(alloc_id, job=job, eval_id=evaluation.id, alloc_modify_index=txn.index)
        for placements, resources in zip(plan.placements, granted, strict=True):
            _place(txn, job, evaluation, placements, resources, hosts)
    for followup in plan.followups:
        later = txn.add_eval(
            job or evaluation,
            "alloc-reschedule",
            previous_eval=evaluation.id,
            wait_until_ns=followup.wait_until_ns,
        )
        for alloc_id in followup.alloc_ids:
            txn.update_alloc(alloc_id, followup_eval_id=later.id)
    txn.note_plan(evaluation.job_key, plan.queued)
    if not plan.partial:
        _conclude(txn, evaluation, plan)
        if job and job.type == "batch" and not (job.stop or plan.shortage or state.has_live_alloc(job.key)):
            settle(txn, job)  # it may have had nothing to run
    txn.effects.plan_token = plan.token
    return Receipt(txn.index)


def _stale(cause: str) -> Refused:
    return Refused("conflict", f"plan refused: {cause}")


def _check_named_allocs(state: State, plan: ApplyPlan, evaluation: Evaluation) -> None:
    named = [*plan.stops, *plan.updates]
    named += (alloc_id for followup in plan.followups for alloc_id in followup.alloc_ids)
    named += (each.alloc_id for placements in plan.placements for each in placements.successions.values())
    for alloc_id in named:
        alloc = state.allocs.get(alloc_id)
        if alloc is None or alloc.job.key != evaluation.job_key:
            raise _stale(f'job "{evaluation.job_id}" has no allocation {alloc_id}')
    for alloc_id in plan.updates:
        # Its end would pass for the end of the new version, which never ran.
        if not state.allocs[alloc_id].live:
            raise _stale(f"allocation {alloc_id} has ended, and cannot be updated")


def _check_indexes(state: State, plan: ApplyPlan, job: Job) -> None:
    placed: set[tuple[str, int]] = set()
    for placements in plan.placements:
        group = job.group(placements.group)
        live = state.live_indexes(job.key, placements.group)
        for index in placements.indexes:
            slot = placements.group, index
            if group is None or not 0 <= index < group.count:
                raise _stale(f"the job has no place for {placements.group}[{index}]")
            if slot in placed or (index in live and live[index] not in plan.stops):
                raise _stale(f"{placements.group}[{index}] is already filled")
            placed.add(slot)


def _check_fit(state: State, plan: ApplyPlan, job: Job) -> list[list[AllocatedResources]]:
    """The resources of each placement, once all of them are seen to fit together."""
    trial: dict[str, Usage] = {}
    for alloc in map(state.allocs.__getitem__, plan.stops):
        if alloc.live:
            if alloc.node_id not in trial:
                trial[alloc.node_id] = state.usage[alloc.node_id].copy()
            trial[alloc.node_id].remove(alloc.resources)

    groups = {group.name: group for group in job.task_groups}
    granted = []
    for placements in plan.placements:
        ask = Ask.of(job, groups[placements.group])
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
        granted.append(column)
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


def _place(
    txn: Transaction,
    job: Job,
    evaluation: Evaluation,
    placements: Placements,
    granted: list[AllocatedResources],
    hosts: str,
) -> None:
    nodes, index, now_ns = txn.state.nodes, txn.index, txn.now_ns
    allocs = []
    for alloc_id, alloc_index, node_id, resources in zip(
        txn.new_ids(len(granted)), placements.indexes, placements.node_ids, granted, strict=True
    ):
        succession = placements.successions.get(alloc_index)
        if succession:
            txn.update_alloc(succession.alloc_id, next_allocation=alloc_id)
        allocs.append(
            Allocation(
                id=alloc_id,
                job=job,
                group=placements.group,
                index=alloc_index,
                node_id=nodes[node_id].id,  # the node's own string, not one more copy of it
                eval_id=evaluation.id,
                resources=resources,
                metrics=placements.metrics,
                create_index=index,
                modify_index=index,
                alloc_modify_index=index,
                create_time=now_ns,
                modify_time=now_ns,
                previous_allocation=succession.alloc_id if succession else "",
                reschedule_events=succession.reschedule_events if succession else (),
                host_file=hosts,
            )
        )
    txn.add_allocs(allocs)


def _conclude(txn: Transaction, evaluation: Evaluation, plan: ApplyPlan) -> None:
    """Complete the evaluation. What is left waits in a blocked one, which is reused until it is done."""
    shortage = plan.shortage
    seen: dict[str, Any] = {
        "failed_groups": shortage.failed_groups if shortage else None,
        "snapshot_index": plan.snapshot_index,
    }
    blocked_eval = ""
    if shortage:
        waits_for = {
            "class_eligibility": shortage.class_eligibility,
            "escaped_computed_class": shortage.escaped,
        }
        if evaluation.status == "blocked":
            txn.update_eval(evaluation, **seen, **waits_for)
            return
        blocked_eval = txn.add_eval(
            evaluation,
            "queued-allocs",
            status="blocked",
            status_description=BLOCKED,
            previous_eval=evaluation.id,
            **seen,
            **waits_for,
        ).id
    txn.update_eval(
        evaluation,
        status="complete",
        status_description="",
        blocked_eval=blocked_eval,
        queued_allocations=plan.queued,
        **seen,
    )
