"""What is in use on each node, and the columns of what is free, which follow at the cost of what changed."""

from collections import deque
from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from corral.fsm.records.allocation import AllocatedResources
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Usage, port_is_free
from corral.fsm.resources.scalars import SCALARS
from corral.server.scheduler.fleet.columns import (
    PINNED,
    GpuShares,
    Mask,
    NodeColumns,
    Rows,
    StaticPort,
    free_gpus_on,
    free_on,
)
from corral.server.scheduler.fleet.nodes import BoundedCache, NodeTable, widened

FEW_ROWS = 12  # for more, it is quicker to work on whole columns


class UsageTable:
    def __init__(self, nodes: NodeTable) -> None:
        self.by_row: list[Usage] = []
        self.writes = 0  # to rows of the columns
        self.nodes = nodes
        self._free = np.zeros((len(SCALARS) + len(PINNED), 64), dtype=np.int64)
        self.free_gpus: dict[int, GpuShares] = {}  # by row, as of the last `write_columns`
        self._written_at = np.zeros((1, 64), dtype=np.int64)  # `writes`, kept only while there are GPUs
        self._free_ports = BoundedCache()
        self._unwritten: set[int] = set()  # rows whose usage is not yet in the columns
        self._last_written: deque[int] = deque(maxlen=FEW_ROWS)

    def of_all(self) -> NodeColumns:
        """Returns the columns of all nodes, as of the last `write_columns`."""
        nodes = self.nodes
        return NodeColumns(slice(None), self._free[:, : len(self.by_row)], nodes.total, nodes.slowest_core)

    def of_row(self, row: int) -> NodeColumns:
        """Returns the columns of one node, as it is now."""
        has, slowest_core = self.nodes.capacity[row], self.nodes.slowest_core.item(row)
        return NodeColumns(row, free_on(has, self.by_row[row]), has.amounts, slowest_core)

    def free_port(self, port: StaticPort) -> Mask:
        """Returns where a static port is free, as of the last `write_columns`."""
        size = len(self.by_row)

        def build() -> Mask:
            mask = np.zeros(self._free.shape[1], dtype=np.bool_)
            mask[:size] = [self._has_port(port, row) for row in range(size)]
            return mask

        return self._free_ports.fetch(port, build)[:size]

    def append_row(self) -> None:
        self.by_row.append(Usage())
        if (free := widened(self._free, len(self.by_row))) is not self._free:
            self._free, self._written_at = free, widened(self._written_at, len(self.by_row))
            self._free_ports.clear()

    def put(self, row: int, usage: Usage) -> None:
        self.by_row[row] = usage
        self._unwritten.add(row)

    def add(self, row: int, resources: AllocatedResources) -> None:
        self.by_row[row].add(resources)
        self._unwritten.add(row)

    def remove(self, row: int, resources: AllocatedResources) -> None:
        """Counts as free what the plan in the making stops, until the fleet next recounts the node."""
        self.by_row[row].remove(resources)
        self._unwritten.add(row)

    def note_added(self, rows: Rows, ask: Ask) -> None:
        """Brings the columns up to date, once the caller has added to `by_row`. A row may repeat."""
        if ask.pinned or (ask.ports and self._free_ports):
            self._unwritten.update(rows.tolist())
            self.write_columns()
        else:
            counts = np.bincount(rows)
            self._free[: len(ask.amounts), : len(counts)] -= np.outer(ask.amounts, counts)
            self._note_written(rows.tolist())

    def write_columns(self) -> None:
        if not self._unwritten:
            return
        rows, self._unwritten = list(self._unwritten), set()
        free = [free_on(self.nodes.capacity[row], self.by_row[row]) for row in rows]
        if len(rows) == 1:  # in a fifth of the time
            self._free[:, rows[0]] = free[0]
        else:
            self._free.T[rows] = np.fromiter(chain.from_iterable(free), np.int64).reshape(len(rows), -1)
        self._note_written(rows)
        if self.nodes.with_gpus:
            self.free_gpus.update(
                (row, free_gpus_on(self.nodes.capacity[row], self.by_row[row])) for row in rows
            )
        for port, mask in self._free_ports.items():
            mask[rows] = [self._has_port(port, row) for row in rows]

    def written_since(self, writes: int) -> Iterable[int] | None:
        """Returns the rows that have changed since `writes` had that value, or None if they are many."""
        count = self.writes - writes
        return islice(reversed(self._last_written), count) if count <= FEW_ROWS else None

    def rows_written_since(self, writes: int) -> Rows:
        """Returns those rows however many they are, in a fleet that has had GPUs since then."""
        return np.flatnonzero(self._written_at[0, : len(self.by_row)] > writes)

    def _note_written(self, rows: list[int]) -> None:
        self.writes += len(rows)
        if self.nodes.with_gpus:
            self._written_at[0, rows] = self.writes
        self._last_written.extend(rows[-FEW_ROWS:])

    def _has_port(self, port: StaticPort, row: int) -> bool:
        (network, number), capacity = port, self.nodes.capacity[row]
        return port_is_free(capacity, self.by_row[row], capacity.addresses.get(network, ""), number)
