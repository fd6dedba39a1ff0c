"""An allocation's condition, and why it fails."""

from typing import Literal, NamedTuple

from corral.fsm.records.allocation import Allocation, TaskEvent, TaskState
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Job
from corral.fsm.services import failing_services

AllocCondition = Literal[
    "pending", "running", "restarting", "unhealthy", "unknown", "stopping",
    "complete", "failed", "lost", "stopped", "evicted",
]  # fmt: skip

# A task in a crash loop is up for part of the time, so it counts as failing for this long after a crash.
FAILING_FOR_NS = 300 * SECOND
MOST_CAUSE_CHARACTERS = 500


class Failure(NamedTuple):
    task_name: str  # empty if no task is to blame
    task: TaskState
    cause: TaskEvent


def alloc_condition(alloc: Allocation, now_ns: int) -> AllocCondition:
    if alloc.client_status in ("failed", "lost", "unknown"):
        return alloc.client_status
    if alloc.desired_status != "run":
        if alloc.client_status == "running":
            return "stopping"
        return "evicted" if alloc.desired_status == "evict" else "stopped"
    if is_restarting(alloc, now_ns):
        return "restarting"
    return "unhealthy" if failing_services(alloc) else alloc.client_status


def is_failing(job: Job, alloc: Allocation, now_ns: int) -> bool:
    """Whether an allocation's failure still matters: its job is unchanged, and no replacement has lasted."""
    if alloc.client_status == "failed":
        is_past = alloc.next_allocation and now_ns - (alloc.end_time or alloc.modify_time) > FAILING_FOR_NS
        return alloc.job.job_modify_index == job.job_modify_index and not is_past
    return is_restarting(alloc, now_ns)


def is_restarting(alloc: Allocation, now_ns: int) -> bool:
    return alloc.has_restarted and any(_is_crashing(task, now_ns) for task in alloc.task_states().values())


def failure_of(alloc: Allocation, now_ns: int) -> Failure:
    """Says which task of a failing allocation fails, and why."""
    tasks = alloc.task_states()
    failed = [name for name, task in tasks.items() if task.failed]
    name = next(iter(failed or [name for name, task in tasks.items() if _is_crashing(task, now_ns)]), "")
    task = tasks.get(name, TaskState())
    return Failure(
        name, task, _cause(task) or TaskEvent(message=alloc.client_description, time=alloc.modify_time)
    )


def message_of(cause: TaskEvent) -> str:
    return (cause.display_message or cause.message)[:MOST_CAUSE_CHARACTERS]


def describe_trouble(alloc: Allocation, now_ns: int) -> str:
    """Says in a sentence what is wrong with an allocation that has failed, restarts or is unhealthy."""
    name, _, cause = failure_of(alloc, now_ns)
    if name:
        fate = "failed" if alloc.ended else "keeps restarting"
        return f'{alloc.name} {fate} (task "{name}": {message_of(cause)})'
    if services := failing_services(alloc):
        return f'{alloc.name} fails a check of the service "{services[0]}"'
    return (
        f"{alloc.name} failed" if alloc.client_status == "failed" else f"{alloc.name} did not become healthy"
    )


def _is_crashing(task: TaskState, now_ns: int) -> bool:
    if task.state == "dead" or not task.restarts or (cause := _cause(task)) is None:
        return False
    return task.state == "pending" or now_ns - cause.time < FAILING_FOR_NS


def _cause(task: TaskState) -> TaskEvent | None:
    """Returns the event that ended a task's last run, unless a user or a template asked for that."""
    cause = signal = None
    for event in task.events:
        if event.type == "Restart Signaled":
            signal = event
        elif event.type == "Restarting":
            if signal:
                cause = signal if _is_failed_check(signal) else None
            signal = None
        elif event.fails_task and event.type != "Not Restarting":
            return event
        elif event.type == "Terminated" or "Fail" in event.type:
            cause = event
    return signal if _is_failed_check(signal) else cause


def _is_failed_check(signal: TaskEvent | None) -> bool:
    return signal is not None and signal.display_message.startswith("healthcheck")
