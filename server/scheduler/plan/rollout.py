"""How far a job's deployment lets one group go towards the current version."""

from collections.abc import Collection

from msgspec import Struct

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.updates import is_unproven


class Rollout(Struct, frozen=True, gc=False):
    restarts: int | None = None  # how many outdated allocations may be replaced now; None for all
    is_held: bool = False  # no more allocations may have the current version, canaries aside
    canaries: int = 0


def rollout_of(
    job: Job, deployment: Deployment | None, group: TaskGroup, latest: Collection[Allocation]
) -> Rollout:
    has_older = any(each.job.job_modify_index != job.job_modify_index for each in latest)
    return rollout_from(job, deployment, group, sum(is_unproven(each, job) for each in latest), has_older)


def rollout_from(
    job: Job, deployment: Deployment | None, group: TaskGroup, unproven: int, has_older: bool
) -> Rollout:
    """Takes how many indexes are unproven, and whether any was last on an older version."""
    progress = deployment.task_groups.get(group.name) if deployment else None
    if deployment is None or progress is None or group.update is None or deployment.status == "successful":
        return Rollout()
    if deployment.status == "paused":
        placed = min(len(progress.placed_canaries), progress.desired_canaries)
        return Rollout(0, is_held=True, canaries=placed if progress.awaits_promotion else 0)
    if not deployment.active:  # with no older version to stay on, the current one is all there is
        return Rollout(0, is_held=has_older)
    if progress.awaits_promotion:
        return Rollout(0, is_held=True, canaries=progress.desired_canaries)
    return Rollout(max(0, group.update.max_parallel - unproven))
