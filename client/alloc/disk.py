"""Watches the disk that allocations share, and frees room when it is nearly full.

An allocation may outgrow its `ephemeral_disk` for as long as there is room. When there is not, what costs
least goes first: the files of ended allocations, then their logs (the failed last), then the running
allocation that is furthest over. Logs and running allocations go only where that can help.
"""

import asyncio
import logging
import math
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from corral.client.alloc.runner import AllocRunner
from corral.client.allocdir.collector import AllocDirCollector
from corral.client.allocdir.directory import alloc_root
from corral.client.linux import trees
from corral.client.state.store import Store

log = logging.getLogger(__name__)

_MB = 2**20
_NEARLY_FULL_SHARE, _NEARLY_FULL_BYTES = 0.05, 2048 * _MB  # under both of these is free
_FULL_SHARE = 0.1  # of that margin
_RUNAWAY_S = 60.0  # to take the room of removed logs within this time is to show that more would not help
_LOOK_S = 1.0
_REST = 5  # times as long as a measurement that found nothing to free
_MEASURE_AT_START_S = 2.0  # the node's lease runs meanwhile


class _DiskUsage(NamedTuple):
    """One measurement, in bytes."""

    at_s: float
    free: int
    used: Mapping[str, int]  # by allocation
    over: Mapping[str, int]  # by running allocation that is over its size

    @property
    def room(self) -> int:
        """What the rest of the machine leaves to allocations."""
        return self.free + sum(self.used.values())

    def overage_since(self, earlier: "_DiskUsage") -> int:
        return sum(max(0, over - earlier.over.get(name, 0)) for name, over in self.over.items())


class DiskGuard:
    def __init__(
        self,
        data_dir: Path,
        store: Store,
        live: Callable[[], Mapping[str, AllocRunner]],
        collector: AllocDirCollector,
    ) -> None:
        self._root, self._store, self._live, self._collector = alloc_root(data_dir), store, live, collector
        self._has_warned = False
        self._evicted = ""
        self._at_start: _DiskUsage | None = None
        # How things stood when logs last went, and their size.
        self._last_logs: tuple[_DiskUsage, int] | None = None

    async def capacity_mb(self) -> int:
        """Gives what allocations may have in all: what is free, and what they hold already.

        It is never less than what those that run were promised.
        """
        promised = sum(map(_promised_bytes, self._live().values()))
        try:
            self._at_start = await asyncio.wait_for(self._measure(), _MEASURE_AT_START_S)
            held = sum(self._at_start.used.values())
        except OSError:  # a timeout too
            held = promised
        total, free = self._total_and_free()
        return max(min(free + held, total), promised) // _MB

    async def run(self) -> None:
        while True:
            self._store.maintain()
            began, is_freeing = time.monotonic(), False
            try:
                is_freeing = self._is_nearly_full() and await self._free_room()
            except OSError as error:
                log.error("cannot measure the allocations' use of the disk: %(error)s", {"error": error})
            await asyncio.sleep(_LOOK_S if is_freeing else max(_LOOK_S, _REST * (time.monotonic() - began)))

    async def _free_room(self) -> bool:
        """Takes the cheapest step that can help, and returns whether there is one."""
        usage = await self._measure()
        if not self._is_nearly_full():  # measuring takes a while
            return False
        with_files = sorted(
            (name for name in self._collector.names if usage.used.get(name, 0) >= _MB),
            key=usage.used.__getitem__,
            reverse=True,
        )
        logs = sorted(  # the largest first, and of the small ones the oldest
            (name for name in self._collector.log_sizes() if usage.used.get(name)),
            key=lambda name: (self._collector.has_failed(name), -(usage.used[name] // _MB)),
        )
        if self._evicted in usage.over:  # its files go once it has ended, and nothing else goes before
            self._evict(self._evicted, usage)
        elif with_files:
            for name in with_files:
                if self._is_nearly_full() and name in self._collector.names:
                    await self._collector.free(name)
        elif logs and self._should_logs_go(usage, sum(usage.used[name] for name in logs)):
            await self._free_logs(logs, usage)
        elif self._can_eviction_help(usage):
            self._evict(max(usage.over, key=usage.over.__getitem__), usage)
        else:
            if not self._has_warned:
                log.warning(
                    "the disk is nearly full, and no allocation is over its ephemeral_disk by enough to be "
                    "the cause: look for other files, containers' layers, and deleted files that are open"
                )
            self._has_warned = True
            return False
        self._has_warned = False
        return True

    async def _free_logs(self, names: Sequence[str], usage: _DiskUsage) -> None:
        """Removes the first one's logs, and the small ones that follow for as long as room is short."""
        freed = 0
        for name in names:
            if freed and (usage.used[name] >= _MB or usage.free + freed >= self._margin()):
                break
            freed += usage.used[name]
            await self._collector.free(name)
        self._last_logs = usage, freed

    def _should_logs_go(self, usage: _DiskUsage, logs: int) -> bool:
        """Whether to remove the logs of ended allocations, which hold this much, can end the shortage."""
        shortage = self._margin() - usage.free
        if not self._can_eviction_help(usage):
            return logs + sum(usage.over.values()) >= shortage
        if self._last_logs:
            then, freed = self._last_logs
            if usage.at_s - then.at_s < _RUNAWAY_S and usage.overage_since(then) >= freed / 2:
                return False
        return logs >= shortage

    def _can_eviction_help(self, usage: _DiskUsage) -> bool:
        """Whether the shortage is the doing of the allocations that are over their size."""
        margin = self._margin()
        if usage.over and usage.free + sum(usage.over.values()) >= margin:
            return True
        # A node that had little room to begin with has promised part of the margin, so that no overage can
        # be as large. There, they are the cause if the disk is full and they took more of it than all else.
        start, little = self._at_start, _FULL_SHARE * margin
        if start is None or usage.free >= little:
            return False
        return usage.overage_since(start) > max(little, start.room - usage.room)

    def _evict(self, name: str, usage: _DiskUsage) -> None:
        self._evicted, runner = name, self._live()[name]
        used_mb, size_mb = math.ceil(usage.used[name] / _MB), _promised_bytes(runner) // _MB
        runner.evict(
            "The node's disk is nearly full, and this allocation is the furthest over its "
            f"ephemeral_disk: it uses {used_mb} MB of {size_mb} MB"
        )

    async def _measure(self) -> _DiskUsage:
        used = await trees.sizes(
            self._root,
            {*self._live(), *self._collector.names, *self._collector.kept} if self._root.exists() else (),
        )
        used |= self._collector.log_sizes()  # which no longer change
        over = {name: used.get(name, 0) - _promised_bytes(runner) for name, runner in self._live().items()}
        over = {name: excess for name, excess in over.items() if excess > 0}
        return _DiskUsage(time.monotonic(), self._total_and_free()[1], used, over)

    def _is_nearly_full(self) -> bool:
        return self._total_and_free()[1] < self._margin()

    def _margin(self) -> float:
        return min(_NEARLY_FULL_SHARE * self._total_and_free()[0], _NEARLY_FULL_BYTES)

    def _total_and_free(self) -> tuple[int, int]:
        disk = shutil.disk_usage(self._root if self._root.exists() else self._root.parent)
        return disk.total, disk.free


def _promised_bytes(runner: AllocRunner) -> int:
    return runner.alloc.group.ephemeral_disk.size_mb * _MB
