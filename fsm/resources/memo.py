"""Remembers what follows from a group alone, since each plan of it, its wait and its apply all ask."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import msgspec

from corral.fsm.records.job import Job, TaskGroup

T = TypeVar("T")

KEPT_GROUPS = 2048
KEPT_BYTES = 16 * 2**20  # of their jobs, which outlive a dry run here

_memos: list[dict[int, Any]] = []


def for_each_group(work_out: Callable[[Job, TaskGroup], T]) -> Callable[[Job, TaskGroup], T]:
    """Keeps a function's latest answers."""
    # By identity, since a group has no hash. An entry holds its group, so no other can get that identity.
    latest: dict[int, tuple[Job, TaskGroup, T]] = {}
    _memos.append(latest)
    newest: Job | None = None
    kept_bytes = 0

    @wraps(work_out)
    def answer(job: Job, group: TaskGroup) -> T:
        nonlocal newest, kept_bytes
        if (kept := latest.get(id(group))) is None or kept[0] is not job:
            if len(latest) >= KEPT_GROUPS or kept_bytes >= KEPT_BYTES:
                latest.clear()
                newest, kept_bytes = None, 0
            if job is not newest:
                newest, kept_bytes = job, kept_bytes + len(msgspec.msgpack.encode(job))
            kept = latest[id(group)] = job, group, work_out(job, group)
        return kept[2]

    return answer


def forget_groups(jobs: Iterable[Job]) -> None:
    """Lets go of jobs that may be about to leave the state. A record cannot be referred to weakly."""
    for job in jobs:
        for group in job.task_groups:
            for latest in _memos:
                latest.pop(id(group), None)
