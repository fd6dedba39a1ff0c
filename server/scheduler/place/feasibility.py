"""Runs the filters, for placement, explanations and blocked evaluations alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node_pool import ALL_POOLS
from corral.fsm.resources.memo import for_each_group
from corral.fsm.resources.scope import is_among
from corral.server.scheduler.fleet.columns import Mask
from corral.server.scheduler.fleet.nodes import VACANT, NodeTable
from corral.server.scheduler.place import filters
from corral.server.scheduler.place.filters import FilterResult


class NodeFilter(NamedTuple):
    asked: Callable[[Job, TaskGroup], Iterable[Hashable]]  # groups that ask the same share the results
    judge: Callable[[NodeTable, Any], FilterResult]  # for each thing that is asked
    only_for_new_work: bool = False  # so what runs on a node that fails may stay


FILTERS = [
    NodeFilter(filters.constraints_of, filters.meets),
    NodeFilter(filters.level_of, filters.knows_level),
    # Tasks outlive a driver that is switched off, and a container engine that is away.
    NodeFilter(filters.drivers_of, filters.offers_driver, only_for_new_work=True),
    NodeFilter(filters.runtimes_of, filters.meets, only_for_new_work=True),
    NodeFilter(filters.programs_of, filters.reaches_program, only_for_new_work=True),
    NodeFilter(filters.host_networks_of, filters.has_host_network),
    NodeFilter(filters.network_mode_of, filters.has_network_mode, only_for_new_work=True),
    NodeFilter(filters.volumes_of, filters.has_volume, only_for_new_work=True),
    NodeFilter(filters.devices_of, filters.has_device),
]


class Requirements(NamedTuple):
    """All that a group demands of a node by itself. Many jobs share one, and so share the verdict."""

    node_pool: str
    datacenters: tuple[str, ...]
    by_filter: tuple[tuple[Hashable, ...], ...]

    @staticmethod
    @for_each_group
    def of(job: Job, group: TaskGroup) -> "Requirements":
        by_filter = tuple([tuple(each.asked(job, group)) for each in FILTERS])
        return Requirements(job.node_pool, job.datacenters, by_filter)


@dataclass(frozen=True, slots=True)
class Feasible:
    suitable: Mask  # nodes on which work that is there already may stay
    open: Mask  # those of them that accept work, and offer its drivers
    metrics: PlacementMetrics
    class_eligibility: Mapping[str, bool]
    escaped: bool
    has_open: bool
    is_all_open: bool
    nodes_without_drivers: int  # that would be open otherwise


def feasible(nodes: NodeTable, requirements: Requirements) -> Feasible:
    return nodes.derived.fetch(requirements, lambda: _judge(nodes, requirements))


def filter_results(nodes: NodeTable, wanted: Requirements) -> Iterator[FilterResult]:
    """Yields every rule in turn, with the nodes that pass it."""
    in_pool, in_datacenters = _scope(nodes, wanted)
    yield FilterResult(f'node pool "{wanted.node_pool}"', in_pool[nodes.classes.codes])
    yield FilterResult(f"datacenters {', '.join(wanted.datacenters)}", in_datacenters[nodes.classes.codes])
    yield FilterResult("being down or ineligible", nodes.accepts_work > 0)
    yield from (result for _, result in _run_filters(nodes, wanted))


def _run_filters(nodes: NodeTable, wanted: Requirements) -> Iterator[tuple[NodeFilter, FilterResult]]:
    for node_filter, asked in zip(FILTERS, wanted.by_filter, strict=True):
        for each in asked:
            yield node_filter, node_filter.judge(nodes, each)


def _judge(nodes: NodeTable, wanted: Requirements) -> Feasible:
    classes, accepts_work = nodes.classes, nodes.accepts_work > 0
    in_pool, in_datacenters = _scope(nodes, wanted)
    eligible_classes = in_pool & in_datacenters
    suitable = eligible_classes[classes.codes]
    evaluated = suitable & accepts_work
    is_open = evaluated.copy()

    filtered: dict[str, int] = {}
    escaped = False
    for node_filter, (label, passes, _, by_class) in _run_filters(nodes, wanted):
        if by_class is None:
            escaped = True
        else:
            eligible_classes &= by_class
        if refused := np.count_nonzero(is_open & ~passes):
            filtered[label] = filtered.get(label, 0) + int(refused)
        is_open &= passes
        if not node_filter.only_for_new_work:
            suitable &= passes

    metrics = PlacementMetrics(
        node_pool=wanted.node_pool,
        nodes_in_pool=int(np.count_nonzero(in_pool[classes.codes])),
        nodes_available=nodes.target("${node.datacenter}").tally(evaluated),
        nodes_evaluated=int(np.count_nonzero(evaluated)),
        nodes_filtered=sum(filtered.values()),
        class_filtered=nodes.target("${node.class}").tally(evaluated & ~is_open),
        constraint_filtered=filtered,
    )
    eligibility = dict(zip(map(str, classes.values), eligible_classes.tolist(), strict=True))
    eligibility.pop(VACANT.computed_class, None)
    without_drivers = int(np.count_nonzero(suitable & accepts_work & ~is_open))
    any_open, all_open = bool(is_open.any()), bool(is_open.all())
    return Feasible(suitable, is_open, metrics, eligibility, escaped, any_open, all_open, without_drivers)


def _scope(nodes: NodeTable, wanted: Requirements) -> tuple[Mask, Mask]:
    """Returns which classes are in the pool, and which in the datacenters. No other counts as evaluated."""
    pool, datacenters, verdicts = wanted.node_pool, wanted.datacenters, nodes.classes.verdicts
    in_pool = verdicts(
        ("pool", pool), lambda node: node is not VACANT and pool in (node.node_pool, ALL_POOLS)
    )
    return in_pool, verdicts(
        ("datacenters", datacenters), lambda node: is_among(datacenters, node.datacenter)
    )
