"""Resources as columns of numbers, and a cheap bound on fit that is judged on them."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import sub
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from corral.fsm.records.resources import SINGLE_NUMA_NODE, WHOLE_DEVICE
from corral.fsm.resources import fit
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.holdings import is_gpu
from corral.fsm.resources.layout import NumaLayout
from corral.fsm.resources.scalars import CPU, SCALARS

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Amounts = NDArray[np.int64]
Scores = NDArray[np.float64]
Column = Any  # an array for several nodes, and a plain number for one, which is many times quicker
StaticPort = tuple[str, int]  # host network, port
GpuShares = tuple[int, ...]  # the free thousandths of each GPU that has any, in ascending order

# The columns of what is free are the scalars by position, and then these. DEVICES counts those that are
# wholly free, and shares are in thousandths. The last two are the most in one place, so they do not add up.
PINNED = CORES, DEVICES, DEVICE_SHARES, MOST_NUMA_CORES, MOST_DEVICE_SHARE = range(-5, 0)


def free_on(has: fit.Capacity, used: fit.Usage) -> list[int]:
    """Returns what one node has free, by column. It can be negative, where the node has shrunk."""
    cores, most_cores = len(has.core_mhz), has.layout.most_cores
    devices = shares = most_share = 0
    if used.cores:
        cores, most_cores = _free_cores(has.layout, used.cores)
    if has.devices:
        free = [used.free_share(model, i) for model, pool in has.devices.items() for i in pool.instances]
        devices, shares, most_share = free.count(WHOLE_DEVICE), sum(free), max(free, default=0)
    return [*map(sub, has.amounts, used.amounts), cores, devices, shares, most_cores, most_share]


@lru_cache(maxsize=1024)
def _free_cores(layout: NumaLayout, taken: frozenset[int]) -> tuple[int, int]:
    """Returns how many are free in all, and the most on one NUMA node."""
    by_numa_node = [len(ids) - len(ids & taken) for ids in layout.core_ids]
    return sum(by_numa_node), max(by_numa_node)


def free_gpus_on(has: fit.Capacity, used: fit.Usage) -> GpuShares:
    pools = ((model, pool) for model, pool in has.devices.items() if is_gpu(model))
    free = (used.free_share(model, each) for model, pool in pools for each in pool.instances)
    return tuple(sorted(each for each in free if each > 0))


class NodeColumns(NamedTuple):
    """One node, some, or all. What uses only arithmetic and comparisons works on each alike."""

    rows: int | Rows | slice  # picks them out of any array that has a value for each node
    free: Column  # `free[MEMORY]`, `free[DEVICES]` and so on
    total: Column  # of each scalar
    slowest_core: Column  # in MHz


Score = Callable[[NodeColumns], Column]


class ResourceVector(NamedTuple):
    """The least that one allocation takes. As a bound, it never refuses a node that `fit` would accept."""

    scalars: tuple[int, ...]
    cores: int = 0
    devices: int = 0  # whole ones
    cores_together: int = 0  # on one NUMA node
    static_ports: tuple[StaticPort, ...] = ()
    device_shares: int = 0  # thousandths, of whole devices too
    largest_fraction: int = 0

    @classmethod
    def of(cls, ask: Ask) -> Self:
        if not ask.exclusive:
            return cls(ask.amounts)
        ports = tuple([(p.host_network, p.value) for p in ask.static_ports if not p.ignore_collision])
        together = max([0] + [ask.cores_of(a) for a in ask.alignments if a.policy == SINGLE_NUMA_NODE])
        if not ask.device_count:
            return cls(ask.amounts, ask.core_count, 0, together, ports)
        parts = [each.share for each in ask.device_requests if each.fraction]
        whole = ask.device_count - len(parts)
        shares = whole * WHOLE_DEVICE + sum(parts)
        return cls(ask.amounts, ask.core_count, whole, together, ports, shares, max(parts, default=0))

    @property
    def taken(self) -> tuple[int, ...]:
        """What it is sure to take from each column of what is free."""
        return *self.scalars, self.cores, self.devices, self.device_shares, 0, 0

    def checks(
        self, nodes: NodeColumns, free_port: Callable[[StaticPort], Column]
    ) -> Iterator[tuple[str, Column]]:
        """Yields each dimension, with the nodes that have enough of it."""
        free = nodes.free
        for column, amount in enumerate(self.scalars):
            if column == CPU and self.cores:
                yield fit.CORES, free[CORES] >= self.cores
                yield SCALARS[CPU].dimension, free[CPU] >= amount + self.cores * nodes.slowest_core
            elif amount or SCALARS[column].is_basic:
                yield SCALARS[column].dimension, free[column] >= amount
        if self.devices:
            yield fit.DEVICES, free[DEVICES] >= self.devices
        if self.largest_fraction:
            yield fit.DEVICES, free[MOST_DEVICE_SHARE] >= self.largest_fraction
            yield fit.DEVICES, free[DEVICE_SHARES] >= self.device_shares
        if self.cores_together:
            yield fit.NUMA_CORES, free[MOST_NUMA_CORES] >= self.cores_together
        for port in self.static_ports:
            yield fit.PORT_COLLISION, free_port(port)

    def fits(self, nodes: NodeColumns, free_port: Callable[[StaticPort], Column]) -> Column:
        """Returns which nodes pass all the checks."""
        passes = True
        for _, enough in self.checks(nodes, free_port):
            passes = passes & enough
        return passes
