"""A job's condition. Its cost follows the allocations that are in trouble, and not all of them."""

from typing import Literal, NamedTuple

from corral.fsm.conditions.allocs import describe_trouble, is_failing
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.job import Job, JobSummary
from corral.fsm.services import failing_services
from corral.fsm.store.state import State

JobCondition = Literal[
    "running", "succeeded", "scheduled", "parameterized",  # all is well
    "starting", "deploying", "queued", "held",  # it is on its way
    "degraded", "rolled-back", "unplaced", "failing", "failed",  # someone should look
    "stopped", "disabled",
]  # fmt: skip


class Condition(NamedTuple):
    name: JobCondition
    reason: str = ""


_RUNNING, _STARTING = Condition("running"), Condition("starting")


def job_condition(state: State, job: Job, now_ns: int) -> Condition:
    """Returns the worst that is true of the current version of a job."""
    summary = state.summaries[job.key]
    if job.stop:
        return Condition("stopped")
    if not job.schedulable:
        return _of_parent(job, summary)
    if summary.run.outcome or (job.type == "sysbatch" and summary.status == "dead" and _has_run(summary)):
        return Condition(*outcome_of(job, summary))
    if summary.run.is_held:
        return Condition("held", summary.run.description)
    deployment = state.deployment_of(job)
    if deployment and deployment.status == "failed":
        reason = cause_of_failure(state, deployment, deployment.status_description, now_ns)
        return Condition("failing", f"The deployment of version {job.version} failed. {reason}")
    if job.key in state.suspects and (alloc := _first_failing(state, job, now_ns)):
        return Condition("failing", describe_trouble(alloc, now_ns))
    return _of_work(state, job, summary, deployment)


def outcome_of(job: Job, summary: JobSummary) -> tuple[Literal["succeeded", "failed", "stopped"], str]:
    """Says how a job that has ended went, and why."""
    if summary.run.outcome:
        return summary.run.outcome, summary.run.reason
    if job.stop:
        return "stopped", ""
    if broken := summary.total("failed") + summary.total("lost"):
        return "failed", f"{_allocations(broken)} failed or were lost"
    return ("succeeded", "") if summary.total("complete") else ("failed", "No node could run it")


def is_at_fault(state: State, job: Job, alloc: Allocation, now_ns: int) -> bool:
    """Whether an allocation is failing, and no later attempt has made that good or failed in its place."""
    if not is_failing(job, alloc, now_ns):
        return False
    node = state.nodes.get(alloc.node_id)
    if job.type == "system" and alloc.ended and not (node and node.accepts_work):
        return False  # the job is no longer meant to run there, so nothing will replace it
    successor = state.allocs.get(alloc.next_allocation)
    fate = successor.client_status if successor else ""
    return not (fate == "failed" or (fate == "complete" and job.is_batch))


def cause_of_failure(state: State, deployment: Deployment, reason: str, now_ns: int) -> str:
    """Adds to a failed deployment's `reason` what was wrong with one of its allocations, if one is left."""
    if ": " in reason:  # it has a cause already
        return reason
    suspects = map(state.allocs.__getitem__, state.suspects[deployment.job_key])
    own = (each for each in suspects if each.deployment_id == deployment.id)
    culprit = min(own, key=lambda each: (each.healthy is not False, each.create_index, each.id), default=None)
    return f"{reason}: {describe_trouble(culprit, now_ns)}" if culprit else reason


def _of_parent(job: Job, summary: JobSummary) -> Condition:
    ended = [each for each in summary.launches if each.outcome != "stopped"]
    if job.periodic is None or (job.parameterized_job and not job.dispatched):
        if ended and all(each.outcome == "failed" for each in ended):  # one alone may have had bad input
            return Condition("failing", f"No recent dispatch has succeeded. The last: {ended[0].reason}")
        return Condition("parameterized")
    if not job.periodic.enabled:
        return Condition("disabled", "Its periodic block has `enabled = false`")
    if ended and ended[0].outcome == "failed":
        return Condition("failing", f"Its last launch failed: {ended[0].reason}")
    return Condition("scheduled")


def _of_work(state: State, job: Job, summary: JobSummary, deployment: Deployment | None) -> Condition:
    """Judges a job of which nothing fails."""
    is_live, queued, unknown, running = state.has_live_alloc(job.key), 0, 0, 0
    for group in summary.summary.values():
        queued, unknown, running = queued + group.queued, unknown + group.unknown, running + group.running
    if unknown:
        return Condition("degraded", f"The servers have lost touch with {_allocations(unknown)}")
    if queued and not (is_live and job.is_batch):  # a sweep takes room as it comes
        return Condition("degraded" if is_live else "queued", f"There is no room for {_allocations(queued)}")
    if not (is_live or state.has_open_eval(job.key)):
        if job.is_system:
            return Condition("unplaced", "No node that takes work meets its constraints")
        if not any(group.count for group in job.task_groups):
            return Condition("stopped", "It is scaled to nothing")
        return Condition("failing", "Nothing of it runs, and nothing is to be tried again")
    if rollback := summary.notes_on(job.version).rollback:
        return Condition(
            "rolled-back",
            f"Version {rollback.from_version} was rolled back to {rollback.to_version}. {rollback.cause}",
        )
    if deployment and deployment.active:
        return Condition("deploying", deployment.status_description)
    return _RUNNING if is_live and running else _STARTING


def _first_failing(state: State, job: Job, now_ns: int) -> Allocation | None:
    for alloc in map(state.allocs.__getitem__, state.suspects[job.key]):
        if is_at_fault(state, job, alloc, now_ns) or failing_services(alloc):
            return alloc
    return None


def _has_run(summary: JobSummary) -> bool:
    return any(map(summary.total, ("complete", "failed", "lost")))


def _allocations(count: int) -> str:
    return f"{count} allocation{'s' * (count != 1)}"
