"""Carries out a plan that has passed its checks."""

from collections import defaultdict
from typing import Any

from msgspec.structs import replace

from corral.fsm.commands import ApplyPlan, Receipt
from corral.fsm.handlers.allocs import displace, evaluate_jobs_of
from corral.fsm.handlers.batch import settle
from corral.fsm.handlers.batch_plans import host_file
from corral.fsm.handlers.deployments import note_placed, note_shortage, note_totals
from corral.fsm.handlers.evals import open_eval
from corral.fsm.handlers.handover import hold_back
from corral.fsm.handlers.master_port import with_master_port
from corral.fsm.handlers.plan_checks import Granted, check_plan
from corral.fsm.handlers.volumes import claim_sticky_volumes
from corral.fsm.levels import RECOVERY_LEVEL
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.store.transaction import Transaction

BLOCKED = "created to place remaining allocations"


def apply_plan(txn: Transaction, plan: ApplyPlan) -> Receipt:
    state = txn.state
    evaluation = open_eval(state, plan.eval_id)
    job = state.job(evaluation.job_key)
    granted = check_plan(state, plan, evaluation, job, txn.level)
    hosts = host_file(state, plan, job) if job and job.is_gang and plan.placements else ""
    master_port = 0
    if job and hosts and plan.with_master_port:
        granted, master_port = with_master_port(state, plan, job, granted, txn.index)

    for alloc_id, reason in plan.stops.items():
        txn.stop_alloc(alloc_id, reason)
    if job is not None and (plan.placements or plan.updates):
        victims = _evict(txn, plan, job) if plan.evictions else {}
        if plan.updates:
            _update_in_place(txn, plan, job)
        for column in granted:
            placed = _place(txn, job, evaluation, column, hosts, master_port)
            if victims:
                for alloc in placed:
                    for victim in victims.pop(alloc.node_id, ()):
                        txn.update_alloc(victim, preempted_by=alloc.id)
        if job.deadline and not (run := state.summaries[job.key].run).started_ns:
            txn.update_summary(job.key, run=replace(run, started_ns=txn.now_ns))
    for followup in plan.followups:
        later = txn.add_eval(
            job or evaluation,
            "alloc-reschedule",
            status_description="created for delayed rescheduling",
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
        if plan.totals and (deployment := state.active_deployment(evaluation.job_key)):
            note_totals(txn, deployment.id, plan.totals)
        if (
            plan.shortage
            and txn.level >= RECOVERY_LEVEL
            and (deployment := state.active_deployment(evaluation.job_key))
        ):
            note_shortage(txn, deployment, plan.shortage.failed_groups)
    txn.effects.plan_token = plan.token
    return Receipt(txn.index)


def _evict(txn: Transaction, plan: ApplyPlan, job: Job) -> dict[str, list[str]]:
    """Evicts the plan's victims, and returns their ids by node."""
    by_node: dict[str, list[str]] = {}
    victims = [alloc for alloc in map(txn.state.allocs.__getitem__, plan.evictions) if alloc.live]
    reclaimed = set(plan.reclaims)
    for victim in victims:
        # Whoever can read the victim may have no right to know the jobs of other namespaces.
        cause = f'job "{job.id}"' if victim.job.namespace == job.namespace else "a job of another namespace"
        why = "Evicted to give back borrowed room" if victim.id in reclaimed else f"Preempted by {cause}"
        displace(txn, victim, why, desired_status="evict")
        by_node.setdefault(victim.node_id, []).append(victim.id)
    if victims:
        evaluate_jobs_of(txn, victims, "preemption")
    return by_node


def _deployment_for(txn: Transaction, job: Job, group: str) -> str:
    deployment = txn.state.active_deployment(job.key)
    return deployment.id if deployment and group in deployment.task_groups else ""


def _update_in_place(txn: Transaction, plan: ApplyPlan, job: Job) -> None:
    by_group = defaultdict(list)
    for alloc_id in plan.updates:
        by_group[txn.state.allocs[alloc_id].group].append(alloc_id)
    for group, alloc_ids in by_group.items():
        changes: dict[str, Any] = {"deployment_id": _deployment_for(txn, job, group)}
        if job.is_system:
            changes["is_canary"] = False  # it may have been one of an earlier version
        if changes["deployment_id"]:
            changes["deployment_status"] = None  # its node judges it again
            note_placed(txn, changes["deployment_id"], group, alloc_ids, canary=False)
        for alloc_id in alloc_ids:
            txn.update_alloc(alloc_id, job=job, eval_id=plan.eval_id, alloc_modify_index=txn.index, **changes)


def _place(
    txn: Transaction, job: Job, evaluation: Evaluation, column: Granted, hosts: str, master_port: int
) -> list[Allocation]:
    nodes, index, now_ns = txn.state.nodes, txn.index, txn.now_ns
    version, placements, granted = column.version, column.placements, column.resources
    if not granted:
        return []
    group = version.group(placements.group) or TaskGroup()
    deployment_id = _deployment_for(txn, job, placements.group) if version is job else ""
    common = Allocation(
        id="",
        job=version,
        group=placements.group,
        index=0,
        node_id="",
        eval_id=evaluation.id,
        resources=granted[0],
        metrics=placements.metrics,
        create_index=index,
        modify_index=index,
        alloc_modify_index=index,
        create_time=now_ns,
        modify_time=now_ns,
        host_file=hosts,
        master_port=master_port,
        deployment_id=deployment_id,
        is_canary=placements.canary,
        is_oversubscribed=txn.state.scheduling_of(version).oversubscribes(group),
    )
    columns = txn.new_ids(len(granted)), placements.indexes, placements.node_ids, granted
    allocs = [
        # With the node's own string, not one more copy of it.
        replace(common, id=alloc_id, index=alloc_index, node_id=nodes[node_id].id, resources=resources)
        for alloc_id, alloc_index, node_id, resources in zip(*columns, strict=True)
    ]
    for position, alloc in enumerate(allocs if placements.successions else ()):
        # The allocations of a system job all have index 0.
        if before := placements.successions.get(position if job.is_system else alloc.index):
            txn.update_alloc(before.alloc_id, next_allocation=alloc.id)
            allocs[position] = replace(
                alloc, previous_allocation=before.alloc_id, reschedule_events=before.reschedule_events
            )
    if placements.scores:
        allocs = [replace(each, score=score) for each, score in zip(allocs, placements.scores, strict=True)]
    txn.add_allocs(allocs)
    if (is_stateful := group.is_stateful) or group.is_singleton:
        hold_back(txn, allocs)
    if is_stateful and not job.is_system:
        claim_sticky_volumes(txn, group, allocs)
    if deployment_id:
        note_placed(txn, deployment_id, placements.group, [a.id for a in allocs], canary=placements.canary)
    return allocs


def _conclude(txn: Transaction, evaluation: Evaluation, plan: ApplyPlan) -> None:
    """Complete the evaluation. What is left waits in a blocked one, which is reused until it is done."""
    shortage = plan.shortage
    blocked_eval = ""
    if shortage:
        waits_for: dict[str, Any] = {
            "failed_groups": shortage.failed_groups,
            "snapshot_index": plan.snapshot_index,
            "class_eligibility": shortage.class_eligibility,
            "escaped_computed_class": shortage.escaped,
        }
        if evaluation.status == "blocked":
            txn.update_eval(evaluation, **waits_for)
            return
        earlier = (
            each.waiting_since or each.create_time
            for each in txn.state.open_evals_of_job(evaluation.job_key)
            if each.status == "blocked" and each.job_modify_index == evaluation.job_modify_index
        )
        blocked_eval = txn.add_eval(
            evaluation,
            "queued-allocs",
            status="blocked",
            status_description=BLOCKED,
            previous_eval=evaluation.id,
            waiting_since=min(earlier, default=txn.now_ns),
            **waits_for,
        ).id
    txn.update_eval(
        evaluation,
        status="complete",
        status_description="",
        blocked_eval=blocked_eval,
        queued_allocations=plan.queued,
        failed_groups=shortage.failed_groups if shortage else None,
        snapshot_index=plan.snapshot_index,
    )
