"""Who has each index of a job, sorted by what may be left to do about it.

With it, a completion or a healthy report costs the same in a job of any size. A roster is only a faster way
to read the job's allocations: one that has followed them is equal to one that is made afresh.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from sortedcontainers import SortedList

from corral.fsm import batch
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.resources.scope import is_in_scope
from corral.fsm.updates import is_retired, is_unproven

# The lists and sets of `GroupRoster`.
_ORDERED = "unfinished", "vacant", "outdated", "live"
_UNORDERED = "troubled", "unproven", "older", "retrying", "given_up"


class GroupRoster:
    """The indexes of one group. One that runs the current version, or has finished, needs no look."""

    unfinished: SortedList[int]  # in a batch job, those that have neither succeeded nor failed for good
    vacant: SortedList[int]  # those that start afresh
    outdated: SortedList[int]  # live, of an older version, and not migrating
    live: SortedList[int]  # in a batch job
    troubled: set[int]  # the rest of those that need a look
    unproven: set[int]
    older: set[int]  # of an older version, live or not
    retrying: set[int]  # at a user's request
    given_up: set[int]

    def __init__(self, job: Job, group: TaskGroup, latest: Mapping[int, Allocation]) -> None:
        self._job, self._group, self.latest = job, group, dict(latest)
        self._when_empty = ("vacant", "unfinished") if job.type == "batch" else ("vacant",)
        self._versions: dict[int, Job] = {}
        self._outdated_by_version = Counter[int]()
        members: dict[str, list[int]] = {name: [] for name in (*_ORDERED, *_UNORDERED)}
        empty = (
            [index for index in range(group.count) if index not in latest] if latest else range(group.count)
        )
        for name in self._when_empty:
            members[name] += empty
        for index, alloc in latest.items():
            for name in self._count(alloc, +1):
                members[name].append(index)
        vars(self).update(
            (name, (SortedList if name in _ORDERED else set)(each)) for name, each in members.items()
        )

    @property
    def outdated_versions(self) -> list[Job]:
        return [self._versions[index] for index, count in self._outdated_by_version.items() if count]

    def last_due(self) -> int:
        """Returns the highest index that a batch group's parallelism lets run, or -1 if none is left."""
        width = min(self._group.width, len(self.unfinished))
        return self.unfinished[width - 1] if width else -1

    def may_run(self) -> list[int]:
        """Returns the lowest unfinished indexes. One that waits to be tried again keeps its place.

        Those that a user retries wait for a free place, so that they stop none that has begun.
        """
        if not self.retrying:
            return list(self.unfinished.islice(0, self._group.width))
        in_turn = sorted(
            self.unfinished, key=lambda index: index not in self.latest or index in self.retrying
        )
        return sorted(in_turn[: self._group.width])

    def may_all_run(self, indexes: Iterable[int]) -> bool:
        if self.retrying:
            return set(self.may_run()).issuperset(indexes)
        last = self.last_due()
        return all(index <= last and index in self.unfinished for index in indexes)

    def live_beyond(self, last: int) -> list[Allocation]:
        return [self.latest[index] for index in self.live.irange(last + 1)]

    def put(self, index: int, alloc: Allocation | None) -> None:
        before, after = self._count(self.latest.pop(index, None), -1), self._count(alloc, +1)
        if alloc:
            self.latest[index] = alloc
        for name in before:
            if name not in after:
                vars(self)[name].remove(index)
        for name in after:
            if name not in before:
                vars(self)[name].add(index)

    def _count(self, alloc: Allocation | None, change: int) -> Sequence[str]:
        """Returns the lists and sets that its index is in, and counts its version if that is outdated."""
        if alloc is None:
            return self._when_empty
        job, group, version = self._job, self._group, alloc.job.job_modify_index
        is_running = alloc.live and not alloc.migrate
        names = [] if job.type != "batch" else ["unfinished", "live"] if alloc.live else ["unfinished"]
        if version != job.job_modify_index:
            if is_running:
                self._versions[version] = alloc.job
                self._outdated_by_version[version] += change
                return [*names, "older", "outdated"]
            is_over = not (alloc.live or alloc.is_disconnected or alloc.is_unknown or group.is_stateful)
            return [*names, "older", "vacant" if is_over else "troubled"]
        if names and batch.has_succeeded(job, alloc):
            return ()
        if names and batch.is_given_up(job, group, alloc):
            return ("given_up",)
        names += (
            ()
            if is_running
            else ("troubled", "retrying")
            if batch.awaits_retry(job, alloc)
            else ("troubled",)
        )
        return [*names, "unproven"] if is_unproven(alloc, job) else names


class Roster:
    """The groups of a job's current version, and its allocations that hold none of their indexes."""

    def __init__(self, versions: Sequence[Job], allocs: Iterable[Allocation], *, drops_retired: bool) -> None:
        """`versions` come newest first, and `allocs` oldest first."""
        self.job, self._versions, self.drops_retired = versions[0], versions, drops_retired
        self.live_by_node: dict[str, Counter[str]] = defaultdict(Counter)  # by group
        self._counts = {group.name: group.count for group in self.job.task_groups}
        self._at: dict[str, dict[int, tuple[Allocation, ...]]] = defaultdict(dict)
        self._others: dict[tuple[str, int], list[Allocation]] = {}
        self._strayed: tuple[int, list[str]] | None = None
        for alloc in allocs:
            at = self._at[alloc.group]
            at[alloc.index] = (*at.get(alloc.index, ()), alloc)
            if alloc.live:
                self.live_by_node[alloc.group][alloc.node_id] += 1
        latest = {
            name: {index: last for index in at if (last := self._sort_out(name, index))}
            for name, at in self._at.items()
        }
        self.groups = {
            group.name: GroupRoster(self.job, group, latest.get(group.name, {}))
            for group in self.job.task_groups
        }

    @property
    def others(self) -> list[Allocation]:
        """Canaries, those beyond a count or of a purged namesake, and live ones that were overtaken."""
        return list(chain.from_iterable(self._others.values()))

    def behind(self, name: str) -> Iterator[Allocation]:
        """Yields a group's live allocations that are migrating, or are of another version."""
        unusual = self.others  # which has all of a group that the job has dropped
        if group := self.groups.get(name):
            unusual = [*map(group.latest.__getitem__, chain(group.outdated, group.troubled)), *unusual]
        return (a for a in unusual if a.live and a.group == name and (a.job is not self.job or a.migrate))

    def strayed_nodes(self, nodes: Mapping[str, Node], nodes_index: int) -> list[str]:
        """Returns its nodes that are outside its pool or datacenters. Only a node's change adds one."""
        if self._strayed is None or self._strayed[0] != nodes_index:
            used = dict.fromkeys(chain.from_iterable(self.live_by_node.values()))
            self._strayed = nodes_index, [each for each in used if not is_in_scope(self.job, nodes[each])]
        return self._strayed[1]

    def follow(self, old: Allocation | None, new: Allocation | None) -> None:
        """Takes in that an allocation was added, changed or removed."""
        alloc = new or old
        assert alloc is not None
        at, by_node = self._at[alloc.group], self.live_by_node[alloc.group]
        here = at.get(alloc.index, ())
        kept = tuple(filter(None, (new if each.id == alloc.id else each for each in here)))
        at[alloc.index] = kept if old else (*here, alloc)
        if change := bool(new and new.live) - bool(old and old.live):
            by_node[alloc.node_id] += change
            if not by_node[alloc.node_id]:
                del by_node[alloc.node_id]
            if old and change > 0:  # it is kept after a disconnect, on a node that was not looked at
                self._strayed = None
        last = self._sort_out(alloc.group, alloc.index)
        if alloc.index < self._counts.get(alloc.group, 0):
            self.groups[alloc.group].put(alloc.index, last)

    def _sort_out(self, name: str, index: int) -> Allocation | None:
        """Returns the allocation that counts at an index, and notes the others there that matter."""
        job, last, others = self.job, None, []
        is_counted, here = index < self._counts.get(name, 0), self._at[name][index]
        for alloc in here:
            if not is_counted or alloc.is_canary or alloc.job.create_index != job.create_index:
                others.append(alloc)
            elif self.drops_retired and is_retired(alloc, self._versions):
                continue
            elif last is None or batch.takes_over(alloc, last):
                last = alloc
            elif alloc.live:
                others.append(alloc)
        if others:
            self._others[name, index] = others
        elif self._others:
            self._others.pop((name, index), None)
        return last
