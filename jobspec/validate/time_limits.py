"""Checks a group's time limit, by itself and against the maximum of its namespace."""

import signal

from corral.config.wording import did_you_mean, duration_text, quoted
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.namespace import Namespace
from corral.jobspec.findings import Findings

_UNCATCHABLE = ("SIGKILL", "SIGSTOP")


def check_time_limit(job: Job, group: TaskGroup, path: str, errors: Findings) -> None:
    limit_ns, name = group.max_run_duration, group.warn_signal
    asked = {
        "MaxRunDuration": limit_ns is not None,
        "WarnBefore": group.warn_before,
        "WarnSignal": name,
        "RetryOnTimeout": group.retry_on_timeout,
    }
    if not any(asked.values()):
        return
    for field in () if job.is_batch else filter(asked.__getitem__, asked):
        errors.add(f"{path}.{field}", f"is only for batch and sysbatch jobs, and this is a {job.type} job")
    if group.retry_on_timeout and job.type == "sysbatch":
        errors.add(f"{path}.RetryOnTimeout", "a sysbatch job runs once on each node; remove it")
    if limit_ns is not None:
        errors.check(f"{path}.MaxRunDuration", duration_fault(limit_ns))
    if limit_ns and group.warn_before >= limit_ns:
        errors.add(f"{path}.WarnBefore", f"must be less than MaxRunDuration, {duration_text(limit_ns)}")
    if name in _UNCATCHABLE:
        errors.add(f"{path}.WarnSignal", f"a task cannot catch {name}; use another, such as SIGUSR1")
    elif name and name not in (signals := signal.Signals.__members__):
        errors.add(f"{path}.WarnSignal", f"unknown signal {quoted(name)}{did_you_mean(name, signals)}")


def duration_fault(limit_ns: int) -> str | None:
    """Says why this is no time limit. A small number is most likely seconds, written for nanoseconds."""
    return None if limit_ns >= SECOND else f"must be at least 1 s ({SECOND} ns); for no limit, leave it out"


def check_longest_run(job: Job, namespace: Namespace, errors: Findings) -> None:
    most_ns = namespace.time_limit.max if namespace.time_limit else 0
    for position, group in enumerate(job.task_groups):
        if 0 < most_ns < (limit_ns := group.max_run_duration or 0):
            errors.add(
                f"Job.TaskGroups[{position}].MaxRunDuration",
                f"{duration_text(limit_ns)} is more than the maximum of namespace {quoted(namespace.name)}, "
                f"which is {duration_text(most_ns)}",
            )
