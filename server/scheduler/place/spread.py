"""Rules about where a job's other allocations are: spreads, distinct_hosts, distinct_property and colocate.

Each sorts the nodes into buckets, and scores a bucket by how many allocations it holds. A hard rule
is one whose score drops to minus infinity.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from corral.config.go_syntax import parse_bool
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Colocate, Job, TaskGroup
from corral.fsm.records.rules import DISTINCT_HOSTS, DISTINCT_PROPERTY, Constraint, Spread
from corral.server.scheduler.fleet.columns import Rows, Scores
from corral.server.scheduler.fleet.nodes import NodeTable

Occupancy = Mapping[str, Counter[int]]  # by group, the job's live allocations in each row

# For leaving the value that a job prefers: enough to outweigh packing and anti-affinity, but not a failure.
AWAY_PENALTY = 3.0
ORDER_PENALTY = 10.0  # for each value that comes before, while the job is in none

_OTHER_VALUES = "*"


@dataclass(slots=True)
class Colocation:
    """The value that a job is kept within. If it has none yet, its first placement sets it."""

    rule: Colocate
    value: str | None = None
    order: Sequence[str] = ()  # the values for that placement, best first


class SpreadRule:
    def __init__(
        self, label: str, buckets: Rows, occupied: Sequence[Counter[int]], score: Callable[[int, int], float]
    ) -> None:
        """`score(bucket, count)` is for one more allocation, in a bucket that holds `count`."""
        self.label = label
        self._buckets = buckets
        self._score = score
        self._members: dict[int, Rows] = {}
        self._counts = [0] * (int(buckets.max(initial=-1)) + 1)
        for rows in occupied:
            for row, count in rows.items():
                self._counts[buckets[row]] += count
        self.scores: Scores = np.array(list(map(score, range(len(self._counts)), self._counts)))[buckets]

    def count(self, row: int, change: int) -> None:
        bucket = self._buckets.item(row)
        self._counts[bucket] += change
        if bucket not in self._members:
            self._members[bucket] = (self._buckets == bucket).nonzero()[0]
        self.scores[self._members[bucket]] = self._score(bucket, self._counts[bucket])

    def allows_staying(self, row: int) -> bool:
        """Whether an allocation that is already counted in this row could have been placed there."""
        bucket = int(self._buckets[row])
        return self._score(bucket, self._counts[bucket] - 1) > -inf


class _Colocated(SpreadRule):
    def __init__(self, nodes: NodeTable, colocation: Colocation) -> None:
        rule, attribute = colocation.rule, nodes.target(colocation.rule.attribute)
        self._colocation, self._values = colocation, attribute.values
        self._away = -inf if rule.is_required else -AWAY_PENALTY
        self._places: dict[object, int] = {value: place for place, value in enumerate(colocation.order)}
        super().__init__(f"colocate: {rule.attribute}", attribute.codes, (), self._score_of)

    def count(self, row: int, change: int) -> None:
        if self._colocation.value is None and change > 0 and (value := self._values[self._buckets[row]]):
            self._colocation.value = str(value)
            self.scores = np.array(list(map(self._score, range(len(self._counts)), self._counts)))[
                self._buckets
            ]

    def _score_of(self, bucket: int, _count: int) -> float:
        value, home = self._values[bucket], self._colocation.value
        if home is not None:
            return 0.0 if value == home else self._away
        return (0.0 if value else self._away) - ORDER_PENALTY * self._places.get(value, len(self._places))


def occupancy_from(nodes: NodeTable, by_node: Mapping[str, Mapping[str, int]]) -> Occupancy:
    """Turns each group's counts by node id into counts by row."""
    occupancy: dict[str, Counter[int]] = defaultdict(Counter)
    for name, counts in by_node.items():
        dict.update(occupancy[name], zip(map(nodes.row_of.__getitem__, counts), counts.values(), strict=True))
    return occupancy


def occupancy_of(nodes: NodeTable, allocs: Iterable[Allocation]) -> Occupancy:
    occupancy: dict[str, Counter[int]] = defaultdict(Counter)
    for alloc in allocs:
        occupancy[alloc.group][nodes.row_of[alloc.node_id]] += 1
    return occupancy


def spread_rules(
    nodes: NodeTable,
    job: Job,
    group: TaskGroup,
    occupancy: Occupancy,
    staying: Counter[int] | None = None,
    colocation: Colocation | None = None,
) -> Iterator[SpreadRule]:
    """Yields the group's rules. Spreads count only those of its allocations that are `staying`, if given."""
    if colocation:
        yield _Colocated(nodes, colocation)
    if not (job.spreads or group.spreads or job.constraints_on(group)):
        return
    own = [occupancy[group.name]]
    group_constraints = [*group.constraints, *(each for task in group.tasks for each in task.constraints)]
    for constraints, occupied in ((job.constraints, list(occupancy.values())), (group_constraints, own)):
        for constraint in constraints:
            if constraint.operand == DISTINCT_PROPERTY:
                yield _distinct_property(nodes, constraint, occupied)
            elif (
                constraint.operand == DISTINCT_HOSTS and parse_bool(constraint.r_target.lower()) is not False
            ):
                yield SpreadRule(
                    DISTINCT_HOSTS, np.arange(len(nodes)), occupied, lambda _, n: -inf if n else 0.0
                )

    spreads = (*job.spreads, *group.spreads)
    for spread in spreads:
        share = spread.weight / sum(each.weight for each in spreads)
        build = _spread_by_targets if spread.spread_target else _spread_evenly
        yield build(nodes, spread, own if staying is None else [staying], share, group.count)


def _distinct_property(
    nodes: NodeTable, constraint: Constraint, occupied: Sequence[Counter[int]]
) -> SpreadRule:
    attribute = nodes.target(constraint.l_target)
    limit = int(constraint.r_target or 1)

    def score(bucket: int, count: int) -> float:
        return 0.0 if count < limit and attribute.values[bucket] is not None else -inf

    label = f"{DISTINCT_PROPERTY}: {constraint.l_target}"
    return SpreadRule(label, attribute.codes, occupied, score)


def _spread_evenly(
    nodes: NodeTable, spread: Spread, own: Sequence[Counter[int]], share: float, total: int
) -> SpreadRule:
    """Charges each allocation in a bucket as much as bin-packing can gain. Nodes with no value come last."""
    attribute = nodes.target(spread.attribute)

    def score(bucket: int, count: int) -> float:
        return -share * count if attribute.values[bucket] is not None else -total - 3.0

    return SpreadRule(spread.attribute, attribute.codes, own, score)


def _spread_by_targets(
    nodes: NodeTable, spread: Spread, own: Sequence[Counter[int]], share: float, total: int
) -> SpreadRule:
    """Fills each target up to its percent. Values that none names share one bucket, and what is left."""
    attribute = nodes.target(spread.attribute)
    percents: dict[object, int] = {target.value: target.percent for target in spread.spread_target}
    percents.setdefault(_OTHER_VALUES, max(0, 100 - sum(percents.values())))
    percents[None] = 0
    bucket_of = {value: bucket for bucket, value in enumerate(percents)}
    buckets = np.array(
        [bucket_of.get(value, bucket_of[_OTHER_VALUES]) for value in attribute.values], np.intp
    )
    desired = [percent * total / 100 for percent in percents.values()]

    def score(bucket: int, count: int) -> float:
        if not desired[bucket]:
            return -total - 3.0
        if count < desired[bucket]:
            return share * (1 - count / desired[bucket])
        return share * (desired[bucket] - count - 1)

    return SpreadRule(spread.attribute, buckets[attribute.codes], own, score)
