"""How good each node is for one more allocation of a group, as far as that node alone decides it.

The score starts from packing, and each of `TERMS` adds to it. Packing is the sum of
  - bin-packing, from 0 when empty to 1 when full. Where the group already runs, this is halved,
    less a penalty that grows with the share of the group that is there;
  - shape, from -0.25 to 0.25: whether the placement evens out the node's free CPU and memory.
Where GPUs are at stake, `stranding` takes its place, and packing only settles near ties. A batch job that
asks for GPUs is then drawn to the nodes where it runs, or it would break into every free one.
"""

import math
from collections import Counter
from collections.abc import Callable
from math import inf

import numpy as np

from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.node_pool import scheduling_in
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import shortfall
from corral.fsm.resources.scalars import CPU, MEMORY, resources_of
from corral.server.scheduler.fleet.columns import (
    CORES,
    Column,
    NodeColumns,
    ResourceVector,
    Rows,
    Score,
    Scores,
)
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.fleet.usage import UsageTable
from corral.server.scheduler.place import terms
from corral.server.scheduler.place.feasibility import Feasible
from corral.server.scheduler.place.stranding import stranding_for

TERMS: list[Callable[[NodeTable, Job, TaskGroup], Score | None]] = [terms.fewest_tenants, terms.affinities]

SHAPE_WEIGHT = 0.25  # more would pack tighter still, but the penalties must outweigh this and bin-packing
SIBLING_PENALTY = 0.5 + 2 * SHAPE_WEIGHT  # for a whole group on one node: it outweighs any fill and shape
PACKING_BESIDE_GPUS = 0.005  # so that all of it is worth about a hundredth of a GPU
SWEEP_BONUS = 0.1  # worth more than the part of a GPU that equal fractions leave over

_LN_10 = math.log(10)


def bin_packing(cpu_left: Column, memory_left: Column) -> Column:
    """Scores the shares that a placement would leave free. Being convex, it favours filling both alike."""
    power: Column = math.exp if type(cpu_left) is float else np.exp  # many times quicker than `10 ** x`
    return (20.0 - power(_LN_10 * cpu_left) - power(_LN_10 * memory_left)) / 18.0


class _Packing:
    """Scores bin-packing and shape for one size. The next like plan pays only for the rows that changed."""

    def __init__(self, asked: ResourceVector, spreads_out: bool) -> None:
        self._asked, self._spreads_out = asked, spreads_out
        self._held = resources_of(asked.scalars)
        self._fill = self._shape = np.zeros(0)
        self._seen_writes: int | None = None

    def of(self, nodes: NodeColumns) -> tuple[Column, Column]:
        _, free, total, slowest_core = nodes
        mhz = self._asked.scalars[CPU] + self._asked.cores * slowest_core
        return self._of(free[CPU], free[MEMORY], np.maximum(total[CPU], 1), np.maximum(total[MEMORY], 1), mhz)

    def of_row(self, usage: UsageTable, row: int) -> tuple[float, float]:
        """Does the same for one node, without the cost of making its columns."""
        has, used, mhz = (
            usage.nodes.capacity[row].amounts,
            usage.by_row[row].amounts,
            self._asked.scalars[CPU],
        )
        if self._asked.cores:
            mhz += self._asked.cores * usage.nodes.slowest_core.item(row)
        return self._of(
            has[CPU] - used[CPU], has[MEMORY] - used[MEMORY], has[CPU] or 1, has[MEMORY] or 1, mhz
        )

    def _of(
        self, free_mhz: Column, free_mb: Column, all_mhz: Column, all_mb: Column, mhz: Column
    ) -> tuple[Column, Column]:
        mb = self._asked.scalars[MEMORY]
        cpu_left, memory_left = (free_mhz - mhz) / all_mhz, (free_mb - mb) / all_mb
        fill = bin_packing(cpu_left, memory_left)
        if self._spreads_out:
            return 1 - fill, 0 * fill
        # A node with only one of the two left is no use.
        cpu, memory, gap = mhz / all_mhz, mb / all_mb, cpu_left - memory_left
        return fill, SHAPE_WEIGHT * (abs(gap + cpu - memory) - abs(gap)) / (cpu + memory + 1e-15)

    def of_all(self, usage: UsageTable) -> tuple[Scores, Scores]:
        """Returns both for all nodes, with minus infinity where the size does not fit. Do not change them."""
        has_history = self._seen_writes is not None and not any(self._asked[1:])  # only scalars
        rows = usage.written_since(self._seen_writes or 0) if has_history else None
        self._seen_writes = usage.writes
        if rows is None:
            self._fill, self._shape = self.of(nodes := usage.of_all())
            self._fill[~self._asked.fits(nodes, usage.free_port)] = -inf
        for row in rows or ():
            fill, self._shape[row] = self.of_row(usage, row)
            self._fill[row] = (
                -inf if shortfall(usage.nodes.capacity[row], usage.by_row[row], self._held) else fill
            )
        return self._fill, self._shape


class Scorer:
    """Gives one group's score for all nodes, for one, and for some after further picks."""

    def __init__(
        self,
        fleet: Fleet,
        job: Job,
        group: TaskGroup,
        ask: Ask,
        asked: ResourceVector,
        feasible: Feasible,
        occupied: Counter[int],
        bias: Score | None,
    ) -> None:
        """`occupied` is how many of the group each row has, and the caller keeps it up to date."""
        self._among, self._is_among_all = feasible.open, feasible.is_all_open
        self._usage, self._asked, self._occupied, self._count = fleet.usage, asked, occupied, group.count or 1
        self._terms = list(filter(None, [*[term(fleet.nodes, job, group) for term in TERMS], bias]))
        settings = scheduling_in(fleet.view.node_pools.get(job.node_pool), fleet.view.scheduler_config)
        spreads_out = settings.scheduler_algorithm == "spread"
        self._packing = fleet.nodes.scores.fetch((asked, spreads_out), lambda: _Packing(asked, spreads_out))
        self._stranding = None if spreads_out else stranding_for(fleet, ask, feasible.open)
        self._stays_together = bool(self._stranding and ask.device_count and job.type == "batch")
        self._sibling_penalty = SIBLING_PENALTY
        if self._stranding and job.type != "batch":  # a service stays apart, to outlive a node
            self._sibling_penalty /= PACKING_BESIDE_GPUS

    def of_all(self) -> Scores:
        """Scores every node, with minus infinity for those that are full or not open to the group."""
        siblings = self._siblings() if self._occupied else None
        gpus = self._stranding.of_all() if self._stranding else None
        nodes = self._usage.of_all() if self._terms else None
        scores = self._sum(nodes, self._packing.of_all(self._usage), siblings, gpus)
        return scores if self._is_among_all else np.where(self._among, scores, -inf)

    def of_row(self, row: int) -> Column:
        """Scores one node, whether or not it is full."""
        node = self._usage.of_row(row) if self._terms else None
        gpus = self._stranding.of_row(row) if self._stranding else None
        return self._sum(node, self._packing.of_row(self._usage, row), self._occupied.get(row) or None, gpus)

    def after(self, rows: Rows, picks: Rows) -> Scores:
        """Scores rows as they would be after one or more picks each, of its slowest cores and no devices."""
        now = self._usage.of_all()
        free = list(now.free[:, rows])
        for column, amount in enumerate(self._asked.scalars):
            free[column] = free[column] - picks * amount
        if self._asked.cores:
            free[CORES] = free[CORES] - picks * self._asked.cores
            free[CPU] = free[CPU] - picks * self._asked.cores * now.slowest_core[rows]
        nodes = NodeColumns(rows, free, now.total[:, rows], now.slowest_core[rows])
        gpus = self._stranding.of(nodes) if self._stranding else None
        scores = self._sum(nodes, self._packing.of(nodes), self._siblings()[rows] + picks, gpus)
        return np.where(self._asked.fits(nodes, lambda _port: False), scores, -inf)

    def _sum(
        self, nodes: Column, packing: tuple[Column, Column], siblings: Column | None, gpus: Column | None
    ) -> Column:
        fill, shape = packing
        if siblings is not None and self._stays_together:
            gpus = gpus + SWEEP_BONUS * (siblings > 0)
        elif siblings is not None:
            is_shared = siblings > 0
            fill = fill / (1 + is_shared) - is_shared * self._sibling_penalty * (siblings + 1) / self._count
        score = fill + shape if gpus is None else gpus + PACKING_BESIDE_GPUS * (fill + shape)
        for term in self._terms:
            score = score + term(nodes)
        return score

    def _siblings(self) -> Rows:
        rows, counts = (np.fromiter(each, np.intp) for each in (self._occupied, self._occupied.values()))
        return np.bincount(rows, counts, minlength=len(self._usage.by_row))
