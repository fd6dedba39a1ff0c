"""How a deployment moves on. Each step is taken by the command that earns it, so no leader can miss one."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from corral.fsm.batch import describe_failure
from corral.fsm.commands import (
    ExpireDeployment,
    FailDeployment,
    PauseDeployment,
    PromoteDeployment,
    Receipt,
    Refused,
    SetAllocHealth,
)
from corral.fsm.conditions.jobs import cause_of_failure
from corral.fsm.handlers.versions import add_version_from, is_same_spec
from corral.fsm.levels import HISTORY_LEVEL, RECOVERY_LEVEL
from corral.fsm.records.allocation import Allocation, DeploymentStatus
from corral.fsm.records.deployment import Deployment, GroupProgress
from corral.fsm.records.job import Rollback
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

WATCHER = "deployment-watcher"
UNHEALTHY = "Failed due to unhealthy allocations"
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


def note_placed(
    txn: Transaction, deployment_id: str, group: str, alloc_ids: Sequence[str], *, canary: bool
) -> None:
    deployment = txn.state.deployments[deployment_id]
    progress = deployment.task_groups[group]
    if progress.is_settled or not progress.progress_by_ns:
        progress = _with_more_time(txn, progress)
    canaries = (*progress.placed_canaries, *alloc_ids) if canary else progress.placed_canaries
    placed = progress.placed_allocs + len(alloc_ids)
    _put(txn, deployment, {group: replace(progress, placed_allocs=placed, placed_canaries=canaries)})


def note_totals(txn: Transaction, deployment_id: str, totals: Mapping[str, int]) -> None:
    """Sets how many allocations a system job's deployment needs, which follows the nodes."""
    deployment = txn.state.deployments[deployment_id]
    changed = {}
    for group in txn.state.job_versions[deployment.job_key][0].task_groups:
        old, total = deployment.task_groups.get(group.name), totals.get(group.name)
        if old is None or total is None or group.update is None:
            continue
        canaries = group.update.canaries_among(total) if old.awaits_promotion else old.desired_canaries
        if (total, canaries) != (old.desired_total, old.desired_canaries):
            changed[group.name] = replace(
                old, desired_total=total, desired_canaries=canaries, is_settled=False
            )
    _advance(txn, _put(txn, deployment, changed) if changed else deployment)


def note_shortage(txn: Transaction, deployment: Deployment, groups: Collection[str]) -> None:
    """Starts the progress deadline of each of these groups, which found no room, unless it runs already."""
    waiting = {
        name: _with_more_time(txn, progress)
        for name, progress in deployment.task_groups.items()
        if name in groups
        and progress.progress_deadline
        and (progress.is_settled or not progress.progress_by_ns)
        and len(_healthy(txn.state, deployment, name)) < progress.needed
    }
    if waiting:
        _put(txn, deployment, waiting)


def note_report(txn: Transaction, old: Allocation, new: Allocation) -> bool:
    """Whether it made room for the next replacement."""
    deployment = txn.state.deployments.get(new.deployment_id)
    if deployment is None or not deployment.active or not old.live:
        return False
    progress = deployment.task_groups[new.group]
    healthy = False if new.broke and new.healthy is None else new.healthy
    is_news = old.healthy is None and healthy is not None
    if is_news and healthy:
        progress = replace(_with_more_time(txn, progress), healthy_allocs=progress.healthy_allocs + 1)
        deployment = _advance(txn, _put(txn, deployment, {new.group: progress}))
        is_paced = (
            new.job.is_system or not progress.awaits_promotion
        )  # a service's canaries all start at once
        return deployment.active and progress.replaces_work and is_paced
    if is_news:
        progress = replace(progress, unhealthy_allocs=progress.unhealthy_allocs + 1)
        deployment = _put(txn, deployment, {new.group: progress})
    if new.is_canary and (new.broke or any(task.failed for task in new.task_states().values())):
        _fail(txn, deployment, f"{UNHEALTHY}: canary {describe_failure(new)}")
    elif is_news and not progress.progress_deadline:
        _fail(txn, deployment, UNHEALTHY)
    return False


def promote_deployment(txn: Transaction, command: PromoteDeployment) -> Receipt:
    deployment = _active(txn.state, command.id, "promote")
    waiting = {name: each for name, each in deployment.task_groups.items() if each.awaits_promotion}
    if not (names := [name for name in waiting if command.groups is None or name in command.groups]):
        raise Refused("invalid", "no canaries to promote")
    for name in names:
        healthy, desired = len(_healthy(txn.state, deployment, name)), waiting[name].desired_canaries
        if healthy < desired:
            raise Refused("conflict", f'Task group "{name}" has {healthy}/{desired} healthy allocations')
    return _promote(txn, deployment, names)


def pause_deployment(txn: Transaction, command: PauseDeployment) -> Receipt:
    deployment = _active(txn.state, command.id, "pause" if command.pause else "resume")
    if command.pause:
        txn.void_plans(deployment.job_key)
        txn.update_deployment(deployment, status="paused", status_description="Deployment is paused")
        _evaluate(txn, deployment)  # what waits for room now waits as the older version
        return Receipt(txn.index)
    groups = {
        name: _with_more_time(txn, each)
        for name, each in deployment.task_groups.items()
        if each.progress_by_ns
    }
    deployment = _put(
        txn, deployment, groups, status="running", status_description=deployment.running_description
    )
    return _evaluate(txn, _advance(txn, deployment))


def fail_deployment(txn: Transaction, command: FailDeployment) -> Receipt:
    return _fail(txn, _active(txn.state, command.id, "fail"), "Deployment marked as failed")


def expire_deployment(txn: Transaction, command: ExpireDeployment) -> Receipt:
    deployment = txn.state.deployments.get(command.id)
    if deployment and (due_ns := deployment.expiry_ns) and due_ns <= txn.now_ns:
        cause = _lack_of_room(txn.state, deployment) if txn.level >= RECOVERY_LEVEL else ""
        return _fail(txn, deployment, f"Failed due to progress deadline{cause}")
    return Receipt(txn.index)


def _lack_of_room(state: State, deployment: Deployment) -> str:
    """Says why a group that is overdue could not be placed. Empty if room was not the cause."""
    blocked = (each for each in state.open_evals_of_job(deployment.job_key) if each.status == "blocked")
    latest = max(blocked, key=lambda each: each.modify_index, default=None)
    if latest is None or latest.job_modify_index != deployment.job_modify_index:
        return ""
    for name, metrics in (latest.failed_groups or {}).items():
        if (progress := deployment.task_groups.get(name)) and not progress.is_settled:
            causes = [f"{rule} rules out {n}" for rule, n in metrics.constraint_filtered.items()]
            causes += (f"{what} is exhausted on {n}" for what, n in metrics.dimension_exhausted.items())
            if not causes:
                return f': group "{name}" found no ready node in its pool and datacenters'
            return f': group "{name}" found no room: {", ".join(causes)} of {metrics.nodes_evaluated} nodes'
    return ""


def set_alloc_health(txn: Transaction, command: SetAllocHealth) -> Receipt:
    state = txn.state
    _active(state, command.id, "set health of allocations for a")
    for alloc_id in command.verdicts:
        if (alloc := state.allocs.get(alloc_id)) is None or alloc.deployment_id != command.id:
            raise Refused("invalid", f'alloc "{alloc_id}" is not part of deployment "{command.id}"')
    moment = _UNIX_EPOCH + timedelta(microseconds=txn.now_ns // 1000)
    # The unhealthy first, or the healthy might complete it.
    for alloc_id, healthy in sorted(command.verdicts.items(), key=lambda each: each[1]):
        if (old := state.allocs[alloc_id]).healthy != healthy:
            new = txn.update_alloc(alloc_id, deployment_status=DeploymentStatus(healthy, timestamp=moment))
            note_report(txn, replace(old, deployment_status=None), new)
        if not healthy and state.deployments[command.id].active:
            return _fail(txn, state.deployments[command.id], UNHEALTHY)
    return _evaluate(txn, state.deployments[command.id])


def _active(state: State, deployment_id: str, verb: str) -> Deployment:
    if (deployment := state.deployments.get(deployment_id)) is None:
        raise Refused("not-found", "deployment not found")
    if not deployment.active:
        raise Refused("conflict", f"can't {verb} terminal deployment")  # Nomad's clients match on this
    return deployment


def _put(
    txn: Transaction, deployment: Deployment, groups: dict[str, GroupProgress], **changes: object
) -> Deployment:
    return txn.update_deployment(deployment, task_groups={**deployment.task_groups, **groups}, **changes)


def _with_more_time(txn: Transaction, progress: GroupProgress) -> GroupProgress:
    by_ns = min(txn.now_ns + progress.progress_deadline, 2**63 - 1) if progress.progress_deadline else 0
    return replace(progress, progress_by_ns=by_ns, is_settled=False)


def _healthy(state: State, deployment: Deployment, group: str) -> list[Allocation]:
    """Returns a group's healthy allocations. Until its promotion, only canaries count."""
    return [alloc for alloc in _counted(state, deployment, group) if alloc.healthy]


def _counted(state: State, deployment: Deployment, group: str) -> list[Allocation]:
    live = map(state.allocs.__getitem__, state.live_slots(deployment.job_key, group).values())
    wanted = deployment.id, deployment.task_groups[group].awaits_promotion
    return [alloc for alloc in live if (alloc.deployment_id, alloc.is_canary) == wanted]


def _advance(txn: Transaction, deployment: Deployment) -> Deployment:
    """Promotes or completes a deployment if it has earned that.

    The counts say when to look, and the allocations that are live have the last word.
    """
    settled = {}
    for name, progress in deployment.task_groups.items():
        may_be_settled = not progress.is_settled and progress.healthy_allocs >= progress.needed
        if may_be_settled and len(_healthy(txn.state, deployment, name)) >= progress.needed:
            settled[name] = replace(progress, is_settled=True)
    if settled:
        deployment = _put(txn, deployment, settled)
    if deployment.status != "running":
        return deployment

    waiting = {name: each for name, each in deployment.task_groups.items() if each.awaits_promotion}
    deciding = waiting or deployment.task_groups
    if not all(each.is_settled and (each.auto_promote or not waiting) for each in deciding.values()):
        return deployment
    # A group that settled earlier may have lost an allocation since.
    if short := {
        name: _with_more_time(txn, each)
        for name, each in deciding.items()
        if name not in settled and len(_healthy(txn.state, deployment, name)) < each.needed
    }:
        _put(txn, deployment, short)
    elif waiting:
        _promote(txn, deployment, waiting)
    else:
        txn.update_deployment(
            deployment, status="successful", status_description="Deployment completed successfully"
        )
        txn.note_version(deployment.job_key, deployment.job_version, stable=True)
    return txn.state.deployments[deployment.id]


def _promote(txn: Transaction, deployment: Deployment, groups: Collection[str]) -> Receipt:
    """Promotes canaries. Each takes the place of the allocation that has its index."""
    state, key = txn.state, deployment.job_key
    for name in groups:
        # A system job's canary has no rival on its node, so even one that is yet to be judged stays.
        chosen = (each for each in _counted(state, deployment, name) if each.healthy or each.job.is_system)
        for alloc in sorted(chosen, key=lambda each: each.id):
            if displaced := state.live_slots(key, name).get(alloc.index):
                txn.stop_alloc(displaced, "alloc not needed due to job update")
            txn.update_alloc(alloc.id, is_canary=False, alloc_modify_index=txn.index)
    promoted = {
        name: replace(_with_more_time(txn, deployment.task_groups[name]), promoted=True) for name in groups
    }
    deployment = replace(deployment, task_groups={**deployment.task_groups, **promoted})
    described = (
        deployment.running_description if deployment.status == "running" else deployment.status_description
    )
    txn.void_plans(key)
    return _evaluate(txn, _advance(txn, txn.update_deployment(deployment, status_description=described)))


def _fail(txn: Transaction, deployment: Deployment, reason: str) -> Receipt:
    state, key = txn.state, deployment.job_key
    current, *older = state.job_versions[key]
    target, cause = None, reason
    if any(group.auto_revert for group in deployment.task_groups.values()):
        target = next((job for job in older if state.summaries[key].notes_on(job.version).stable), None)
        if target is None:
            reason += " - no stable job version to auto revert to"
        elif is_same_spec(target, current):
            reason += f" - not rolling back to stable job version {target.version}"
            reason += " as current job has same specification"
            target = None
        else:
            reason += f" - rolling back to job version {target.version}"
    txn.void_plans(key)
    deployment = txn.update_deployment(deployment, status="failed", status_description=reason)
    if target is None:
        return _evaluate(txn, deployment)
    receipt = add_version_from(txn, target, target, WATCHER)
    if state.feature_level >= HISTORY_LEVEL:
        rollback = Rollback(
            current.version, target.version, cause_of_failure(state, deployment, cause, txn.now_ns)
        )
        txn.note_version(key, current.version + 1, rollback=rollback)
    return replace(receipt, reverted_to=target.version)


def _evaluate(txn: Transaction, deployment: Deployment) -> Receipt:
    job = txn.state.job_versions[deployment.job_key][0]
    evaluation = txn.add_eval(job, WATCHER, priority=deployment.eval_priority, deployment_id=deployment.id)
    return Receipt(txn.index, evaluation.id)
