"""Counts the jobs by status and by condition, for the metrics.

It does nothing until it is first asked. From then on it judges again only the jobs that have changed, and
those whose condition can pass with time. Launches and dispatches count under the job that they came from.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import astuple

from corral.fsm.conditions.allocs import alloc_condition
from corral.fsm.conditions.jobs import JobCondition, job_condition
from corral.fsm.records.job import GroupSummary, Job, JobKey, JobStatus
from corral.fsm.records.namespace import SHARED_RESOURCES
from corral.fsm.records.resources import WHOLE_DEVICE
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.scalars import CPU, MEMORY
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.io.clock import Clock

JOBS_PER_TURN = 200
ALLOCS_PER_JOB = 10  # that take about as long to judge
ALLOC_TROUBLES = "restarting", "unhealthy"  # the conditions that no count of a job's summary shows
COUNTS = GroupSummary.__struct_fields__

# Which jobs matter most to someone who can watch only so many. Any other condition comes last.
_RANKS: Mapping[JobCondition, int] = {
    **dict.fromkeys(("failing", "degraded", "unplaced", "rolled-back"), 0),
    "failed": 1,
    **dict.fromkeys(("running", "deploying", "starting", "scheduled", "parameterized"), 2),
    **dict.fromkeys(("queued", "held"), 3),
}
_LAST_RANK = 4


class Entry(NamedTuple):
    """One job, as it was last judged."""

    root_id: str
    type: str
    node_pool: str
    status: JobStatus
    condition: JobCondition
    groups: Mapping[str, GroupSummary]
    troubles: tuple[str, ...]  # the condition of each live allocation that has one of ALLOC_TROUBLES
    wanted: tuple[int, ...]  # by what waits for room: of each of SHARED_RESOURCES, GPUs in thousandths


@dataclass(slots=True)
class Tally:
    """The sums over some jobs. What comes to zero is dropped."""

    conditions: Counter[JobCondition] = field(default_factory=Counter)
    allocs: Counter[tuple[str, str]] = field(default_factory=Counter)  # by group, and one of COUNTS
    groups: Counter[str] = field(default_factory=Counter)
    troubles: Counter[str] = field(default_factory=Counter)
    wanted: Counter[str] = field(default_factory=Counter)

    def add(self, entry: Entry, sign: int) -> None:
        _add(self.conditions, entry.condition, sign)
        for name, group in entry.groups.items():
            _add(self.groups, name, sign)
            for kind, count in zip(COUNTS, astuple(group), strict=True):
                if count:
                    _add(self.allocs, (name, kind), sign * count)
        for trouble in entry.troubles:
            _add(self.troubles, trouble, sign)
        for resource, amount in zip(SHARED_RESOURCES, entry.wanted, strict=False):
            _add(self.wanted, resource, sign * amount)


class Census:
    """Call `refresh` before reading it, and let no two callers overlap."""

    def __init__(self, state: State, clock: Clock) -> None:
        self._state, self._clock = state, clock
        self._changed: dict[JobKey, None] | None = None  # None while it does not follow the state
        self._clear()

    def _clear(self) -> None:
        self.entries: dict[JobKey, Entry] = {}
        self.children: dict[JobKey, Tally] = {}  # by the job that they came from, which may be gone
        self.statuses = Counter[JobStatus]()
        self.conditions = Counter[JobCondition]()
        self.roots = Counter[str]()  # how many `by_rank` gives, by namespace
        self.waiting_jobs = Counter[str]()  # by namespace
        self.wanted_by_team = Counter[tuple[str, str]]()  # by namespace and resource
        self.wanted_by_pool = Counter[tuple[str, str]]()
        self._ranks: dict[JobKey, int] = {}
        self._by_rank: list[dict[JobKey, None]] = [{} for _ in range(_LAST_RANK + 1)]
        self._passing: set[JobKey] = set()

    def follow(self, effects: Effects) -> None:
        if (changed := self._changed) is None:
            return
        changed.update(dict.fromkeys(effects.jobs))
        changed.update((each.job.key, None) for each in effects.allocs)
        changed.update((each.job_key, None) for each in effects.evals)
        changed.update((each.job_key, None) for each in effects.deployments)
        if len(changed) > len(self.entries) + 2 * len(self._state.summaries):  # most of them came and went
            self._changed = None

    async def refresh(self) -> None:
        if self._changed is None:
            self._clear()
            self._changed = dict.fromkeys(self._state.summaries)
        changed, work = self._changed, 0
        changed.update(dict.fromkeys(self._passing))
        for key in list(changed):  # each stays there until it is judged, since the caller may leave
            del changed[key]
            work += 1 + self._judge(key) // ALLOCS_PER_JOB
            if work >= JOBS_PER_TURN:
                work = 0
                await asyncio.sleep(0)

    def by_rank(self) -> Iterator[JobKey]:
        """Yields the jobs that came from no other, with those in trouble first."""
        for rank, keys in enumerate(self._by_rank):
            # A new failure must get in, and otherwise a job should keep its place.
            yield from reversed(keys) if rank <= _RANKS["failed"] else keys

    def _judge(self, key: JobKey) -> int:
        """Brings one job up to date, and returns how many allocations that took a look at."""
        state, now_ns, new = self._state, self._clock.time_ns(), None
        suspects = list(state.suspects[key]) if state.has_live_alloc(key) else []
        if job := state.job(key):
            summary = state.summaries[key]
            found = (alloc_condition(state.allocs[each], now_ns) for each in suspects)
            new = Entry(
                job.root_id,
                job.type,
                job.node_pool,
                summary.status,
                job_condition(state, job, now_ns).name,
                summary.summary,
                tuple(each for each in found if each in ALLOC_TROUBLES),
                _wanted(job, summary.summary),
            )
        can_pass = new and (new.troubles or (new.condition == "failing" and key in state.suspects))
        (self._passing.add if can_pass else self._passing.discard)(key)
        if (old := self.entries.get(key)) != new:
            if old:
                del self.entries[key]
                self._count(key, old, -1)
            if new:
                self.entries[key] = new
                self._count(key, new, 1)
            for root_id in {each.root_id for each in (old, new) if each}:
                self._rank(key if root_id == key[1] else (key[0], root_id))
        return len(suspects)

    def _count(self, key: JobKey, entry: Entry, sign: int) -> None:
        namespace, job_id = key
        self.statuses[entry.status] += sign
        self.conditions[entry.condition] += sign
        if entry.wanted:
            _add(self.waiting_jobs, namespace, sign)
            for resource, amount in zip(SHARED_RESOURCES, entry.wanted, strict=True):
                _add(self.wanted_by_team, (namespace, resource), sign * amount)
                _add(self.wanted_by_pool, (entry.node_pool, resource), sign * amount)
        if entry.root_id != job_id:
            if (root := (namespace, entry.root_id)) not in self.children:
                self.children[root] = Tally()
            self.children[root].add(entry, sign)
            if not self.children[root].conditions:
                del self.children[root]

    def _rank(self, root: JobKey) -> None:
        conditions = [*self.children[root].conditions] if root in self.children else []
        if (own := self.entries.get(root)) and own.root_id == root[1]:
            conditions.append(own.condition)
        old = self._ranks.get(root)
        new = min((_RANKS.get(each, _LAST_RANK) for each in conditions), default=None)
        if old is not None and old != new:
            del self._ranks[root], self._by_rank[old][root]
            _add(self.roots, root[0], -1)
        if new is not None and old != new:
            self._ranks[root], self._by_rank[new][root] = new, None
            _add(self.roots, root[0], 1)


def _wanted(job: Job, groups: Mapping[str, GroupSummary]) -> tuple[int, ...]:
    """Returns what a job's queued allocations ask for together, or nothing if it has none."""
    rows = []
    for name, counts in groups.items():
        if counts.queued and not job.stop and (group := job.group(name)):
            ask = Ask.of(job, group)
            gpus = sum(each.count * each.share for each in ask.device_requests if each.is_gpu)
            rows.append([counts.queued * each for each in (ask.amounts[CPU], ask.amounts[MEMORY], gpus)])
    return tuple(map(sum, zip(*rows, strict=True)))


def in_units(resource: str, amount: float) -> float:
    """Turns thousandths of GPUs into GPUs."""
    return amount / WHOLE_DEVICE if resource == "GPUs" else amount


def _add(counts: Counter[Any], key: object, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        counts.pop(key, None)
