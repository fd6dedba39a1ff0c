"""Remembers what follows from a group alone, since each plan of it, its wait and its apply all ask."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from corral.fsm.records.job import Job, TaskGroup

T = TypeVar("T")

KEPT_GROUPS = 2048


def for_each_group(work_out: Callable[[Job, TaskGroup], T]) -> Callable[[Job, TaskGroup], T]:
    """Keeps a function's latest answers."""
    # By identity, since a group has no hash. An entry holds its group, so no other can get that identity.
    latest: dict[int, tuple[Job, TaskGroup, T]] = {}

    @wraps(work_out)
    def answer(job: Job, group: TaskGroup) -> T:
        if (kept := latest.get(id(group))) is None or kept[0] is not job:
            if len(latest) >= KEPT_GROUPS:
                latest.clear()
            kept = latest[id(group)] = job, group, work_out(job, group)
        return kept[2]

    return answer
