"""Remembers what follows from a group alone, since each plan of it, its wait and its apply all ask."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

import msgspec

from corral.fsm.records.job import Job, TaskGroup

T = TypeVar("T")

KEPT_GROUPS = 2048
KEPT_BYTES = 16 * 2**20  # of their jobs, which outlive a dry run here


class _Memo(dict[int, tuple[Job, TaskGroup, dict[object, Any]]]):
    """Answers by a group's identity, since it has no hash. An entry holds it, so no other can get that."""

    newest: Job | None = None
    kept_bytes = 0

    def add(self, job: Job, group: TaskGroup) -> dict[object, Any]:
        if len(self) >= KEPT_GROUPS or self.kept_bytes >= KEPT_BYTES:
            self.clear()
            self.newest, self.kept_bytes = None, 0
        if job is not self.newest:
            self.newest, self.kept_bytes = job, self.kept_bytes + len(msgspec.msgpack.encode(job))
        answers: dict[object, Any] = {}
        self[id(group)] = job, group, answers
        return answers


_memo = _Memo()


def for_each_group(work_out: Callable[[Job, TaskGroup], T]) -> Callable[[Job, TaskGroup], T]:
    """Keeps a function's latest answers."""

    @wraps(work_out)
    def answer(job: Job, group: TaskGroup) -> T:
        kept = _memo.get(id(group))
        answers: dict[object, T] = kept[2] if kept and kept[0] is job else _memo.add(job, group)
        if work_out not in answers:
            answers[work_out] = work_out(job, group)
        return answers[work_out]

    return answer


def forget_groups(jobs: Iterable[Job]) -> None:
    """Lets go of jobs that may be about to leave the state. A record cannot be referred to weakly."""
    for job in jobs:
        for group in job.task_groups:
            _memo.pop(id(group), None)
