"""Remembers what follows from a group alone once its job has had to wait, and so is asked again and again.

Most jobs are placed at once, and for those it is cheaper to work an answer out twice than to keep it.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import msgspec

from corral.fsm.records.job import Job, TaskGroup

T = TypeVar("T")

KEPT_GROUPS = 2048
KEPT_BYTES = 16 * 2**20  # of their jobs, which may outlive their place in the state here


class _Memo(dict[int, tuple[Job, dict[object, Any]]]):
    """Answers by a group's `id()`, since it has no hash. An entry keeps its job alive, so no id is reused."""

    kept_bytes = 0


_memo = _Memo()


def for_each_group(work_out: Callable[[Job, TaskGroup], T]) -> Callable[[Job, TaskGroup], T]:
    """Keeps a function's answers for the groups that `remember_groups` has been given."""

    @wraps(work_out)
    def answer(job: Job, group: TaskGroup) -> T:
        if (kept := _memo.get(id(group))) is None or kept[0] is not job:
            return work_out(job, group)
        answers: dict[object, T] = kept[1]
        if work_out not in answers:
            answers[work_out] = work_out(job, group)
        return answers[work_out]

    return answer


def remember_groups(job: Job) -> None:
    """Has the answers for a job's groups kept, until the memo is full and starts over."""
    if all((kept := _memo.get(id(group))) and kept[0] is job for group in job.task_groups):
        return
    if len(_memo) >= KEPT_GROUPS or _memo.kept_bytes >= KEPT_BYTES:
        _memo.clear()
        _memo.kept_bytes = 0
    _memo.kept_bytes += len(msgspec.msgpack.encode(job))
    _memo.update((id(group), (job, {})) for group in job.task_groups)


def forget_groups(jobs: Iterable[Job]) -> None:
    """Lets go of jobs that may be about to leave the state. A record cannot be referred to weakly."""
    for job in jobs:
        for group in job.task_groups:
            _memo.pop(id(group), None)
