"""Holds each run's processes: in a cgroup, which none can leave, or else by a mark in their environment."""

import asyncio
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from corral.client.cgroups import files
from corral.client.cgroups.hierarchy import Hierarchy
from corral.client.interfaces import RUN_ID, Confinement, Limits, TaskUsage
from corral.client.linux import processes
from corral.fsm.records.base import SECOND

log = logging.getLogger(__name__)

_UNKILLABLE_AFTER_S = 10  # as when a process is stuck on a dead network file system
_POLL_S = 0.01
_EVERY_CORE = tuple(range(os.sysconf("SC_NPROCESSORS_CONF")))


class CgroupWranglers:
    def __init__(self, hierarchy: Hierarchy, on_change: Callable[[], None]) -> None:
        """`on_change` is called when a run has come or gone."""
        self._on_change = on_change
        self._hierarchy = hierarchy
        self._memory_nodes = hierarchy.memory_nodes()

    def setup(self, run_id: str, limits: Limits) -> Confinement:
        # The kernel refuses a NUMA node that has no memory, or that the agent may not use.
        nodes = tuple(sorted(self._memory_nodes.intersection(limits.memory_nodes)))
        join = self._hierarchy.create(run_id, replace(limits, memory_nodes=nodes))
        self._on_change()
        # It drops the keeper's affinity, which the kernel would go on applying within the cpuset.
        return Confinement(tuple(join), affinity=_EVERY_CORE)

    async def usage(self, run_id: str) -> TaskUsage:
        return self._hierarchy.usage(run_id)

    def ran_out_of_memory(self, run_id: str) -> bool:
        return self._hierarchy.oom_kills(run_id) > 0

    def peak_memory_bytes(self, run_id: str) -> int:
        return self._hierarchy.peak_memory_bytes(run_id)

    async def destroy(self, run_id: str) -> None:
        if not all(map(files.remove_if_empty, self._hierarchy.cgroups(run_id))):
            await _until_none_left(self._kill_and_remove, run_id)
        self._on_change()

    def runs(self) -> set[str]:
        return self._hierarchy.runs()

    async def _kill_and_remove(self, run_id: str) -> bool:
        """Whether anything is left."""
        cgroups = list(map(Path, self._hierarchy.cgroups(run_id)))
        if any(map(files.members, cgroups)):
            # Frozen, none can fork, or exit and leave its pid to a stranger.
            with suppress(OSError):
                self._hierarchy.freeze(run_id, frozen=True)
            for pid in {pid for each in cgroups for pid in files.members(each)}:
                processes.send(pid, signal.SIGKILL)
            with suppress(OSError):
                self._hierarchy.freeze(run_id, frozen=False)
            return True
        try:
            for each in cgroups:
                files.remove(each)
        except OSError:
            return True  # its last process is still on its way out
        return False


class EnvironWranglers:
    """Pins by CPU affinity, and limits nothing. It misses a process that clears its environment."""

    def __init__(self, usable: frozenset[int]) -> None:
        self._usable = tuple(usable)

    def setup(self, run_id: str, limits: Limits) -> Confinement:
        return Confinement(affinity=limits.cores or self._usable)

    async def usage(self, run_id: str) -> TaskUsage:
        user_s = system_s = 0.0
        rss_bytes = 0
        for pid in await asyncio.to_thread(processes.marked, f"{RUN_ID}={run_id}"):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                times, memory = process.cpu_times(), process.memory_info()
                user_s += times.user + times.children_user
                system_s += times.system + times.children_system
                rss_bytes += memory.rss
        return TaskUsage(round(user_s * SECOND), round(system_s * SECOND), rss_bytes, rss_bytes)

    def ran_out_of_memory(self, run_id: str) -> bool:
        return False

    def peak_memory_bytes(self, run_id: str) -> int:
        return 0

    async def destroy(self, run_id: str) -> None:
        await _until_none_left(
            lambda each: asyncio.to_thread(processes.kill_marked, f"{RUN_ID}={each}"), run_id
        )

    def runs(self) -> set[str]:
        return set()


async def _until_none_left(kill_some: Callable[[str], Awaitable[bool]], run_id: str) -> None:
    """Repeats `kill_some` while it finds any process, since one may have forked as it was killed."""
    try:
        async with asyncio.timeout(_UNKILLABLE_AFTER_S):
            while await kill_some(run_id):
                await asyncio.sleep(_POLL_S)
    except TimeoutError:
        log.warning("processes of run %(run)s are still there after SIGKILL", {"run": run_id})
