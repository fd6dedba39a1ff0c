"""Counts what becomes of tasks on this node, for its metrics."""

from collections import Counter, OrderedDict
from time import monotonic
from typing import Literal, NamedTuple, Self

from corral.client.state.assignment import AssignedAlloc

MAX_TASKS = 2000
KEEP_S = 3600.0  # after a task was last here

Happening = Literal["running", "restart", "oom_killed", "complete", "failed"]


class TaskName(NamedTuple):
    """What a task's allocations have in common, across all the launches and dispatches of its job."""

    namespace: str
    job: str
    is_of_child: bool
    group: str
    task: str

    @classmethod
    def of(cls, alloc: AssignedAlloc, task: str) -> Self:
        return cls(alloc.job.namespace, alloc.job.root_id, bool(alloc.job.parent_id), alloc.task_group, task)


class TaskCounts:
    """When it is full, the task that was here longest ago is forgotten."""

    def __init__(self) -> None:
        self._counts: OrderedDict[TaskName, tuple[float, Counter[Happening]]] = OrderedDict()  # oldest first

    def of(self, name: TaskName) -> Counter[Happening]:
        """Returns a task's counts, to read or to raise, and keeps them for a while longer."""
        counts = self._counts.pop(name)[1] if name in self._counts else Counter[Happening]()
        self._counts[name] = monotonic(), counts
        if len(self._counts) > MAX_TASKS:
            self._counts.popitem(last=False)
        return counts

    def recent(self) -> dict[TaskName, Counter[Happening]]:
        return {name: counts for name, (at_s, counts) in self._counts.items() if monotonic() - at_s < KEEP_S}
