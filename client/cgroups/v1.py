"""Version 1: a hierarchy for each controller.

    cpuset/HOME/share            all shared tasks, directly
    cpuset/HOME/reserve/RUN      a task with cores
    CONTROLLER/HOME/RUN          every task, for memory, cpu, cpuacct and freezer

HOME is beneath the cgroup in which the agent first started, so limits that were put on it hold for its tasks.
"""

import os
from pathlib import Path

import msgspec

from corral.client.cgroups import files
from corral.client.cgroups.hierarchy import MB
from corral.client.interfaces import Limits, TaskUsage
from corral.client.linux.files import read_or_empty, write_private
from corral.fsm.resources.idset import format_idset, parse_idset

CONTROLLERS = ("cpuset", "memory", "cpu", "cpuacct", "freezer")
_LEAST_SHARES, _MOST_SHARES = 2, 2**18
_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


class V1:
    version = 1

    def __init__(self, root: Path, name: str, record: Path) -> None:
        """`record` lets an agent that is restarted from another cgroup find its tasks."""
        self._root = root
        self._homes = _find_homes(root, name, record)
        home = self._homes["cpuset"]
        self.share, self.reserve = home / "share", home / "reserve"
        # Of a run's cgroups. Paths on the way of every task are strings, which cost a tenth as much.
        self._parents = [*(str(each) for each in self.homes() if each != home), str(self.reserve)]
        for each in self._homes.values():
            files.make(each)
        for cpuset in (home, self.share, self.reserve):
            files.make(cpuset)
            files.write(cpuset / "cgroup.clone_children", 0)
            files.write(cpuset / "cpuset.mems", read_or_empty(cpuset.parent / "cpuset.mems"))
        files.write(home / "cpuset.cpus", read_or_empty(home.parent / "cpuset.cpus"))

    def homes(self) -> list[Path]:
        return list(dict.fromkeys(self._homes.values()))  # cpu and cpuacct are often one

    def create(self, run_id: str, limits: Limits) -> list[str]:
        *own, cpuset = self.cgroups(run_id)
        for each in own:
            files.make(each)
        memory = f"{self._homes['memory']}/{run_id}"
        most = -1 if limits.hard_memory_mb is None else limits.hard_memory_mb * MB
        files.write(f"{memory}/memory.limit_in_bytes", most)
        if limits.is_oversubscribed:
            files.write(f"{memory}/memory.soft_limit_in_bytes", limits.memory_mb * MB)
        if os.path.exists(with_swap := f"{memory}/memory.memsw.limit_in_bytes"):
            files.write(with_swap, most)
        else:
            files.write(f"{memory}/memory.swappiness", 0)
        shares = min(max(limits.cpu_mhz, _LEAST_SHARES), _MOST_SHARES)
        files.write(f"{self._homes['cpu']}/{run_id}/cpu.shares", shares)
        if limits.cores:
            files.make(cpuset)
            files.write(f"{cpuset}/cpuset.mems", format_idset(limits.memory_nodes or self.memory_nodes()))
            files.write(f"{cpuset}/cpuset.cpus", format_idset(limits.cores))
        # `tasks` moves one thread, which is all there is. `cgroup.procs` would wait on a machine-wide lock.
        return [f"{each}/tasks" for each in (*own, cpuset if limits.cores else self.share)]

    def cgroups(self, run_id: str) -> list[str]:
        return [f"{parent}/{run_id}" for parent in self._parents]

    def runs(self) -> set[str]:
        return {each.name for parent in self._parents for each in files.children(Path(parent))}

    def freeze(self, run_id: str, *, frozen: bool) -> None:
        files.write(self._homes["freezer"] / run_id / "freezer.state", "FROZEN" if frozen else "THAWED")

    def usage(self, run_id: str) -> TaskUsage:
        ticks = files.read_counts(self._homes["cpuacct"] / run_id / "cpuacct.stat")
        memory = self._homes["memory"] / run_id
        counts = files.read_counts(memory / "memory.stat")
        return TaskUsage(
            ticks.get("user", 0) * _TICK_NS,
            ticks.get("system", 0) * _TICK_NS,
            int(read_or_empty(memory / "memory.usage_in_bytes") or 0),
            counts.get("total_rss", 0),
            counts.get("total_cache", 0),
        )

    def oom_kills(self, run_id: str) -> int:
        return files.read_counts(self._homes["memory"] / run_id / "memory.oom_control").get("oom_kill", 0)

    def peak_memory_bytes(self, run_id: str) -> int:
        return int(read_or_empty(f"{self._homes['memory']}/{run_id}/memory.max_usage_in_bytes") or 0)

    def memory_nodes(self) -> frozenset[int]:
        return parse_idset(read_or_empty(self.reserve / "cpuset.mems"))


def _find_homes(root: Path, name: str, record: Path) -> dict[str, Path]:
    if record.exists():
        recorded = msgspec.json.decode(record.read_bytes(), type=dict[str, str])
        if all(map(Path.is_dir, homes := [Path(recorded[each]) for each in CONTROLLERS])):
            return dict(zip(CONTROLLERS, homes, strict=True))
    found = {controller: parent / name for controller, parent in parents(root).items()}
    write_private(record, msgspec.json.encode({controller: str(path) for controller, path in found.items()}))
    return found


def parents(root: Path) -> dict[str, Path]:
    """Returns this process's own cgroup, by controller. Raises OSError if one is missing."""
    own, found = files.of_process("self"), {}
    for controller in CONTROLLERS:
        mount = (root / controller).resolve()
        if not (mount / "tasks").exists():
            raise OSError(f"{root} has no {controller} controller")
        # In a container, the mount may already be the agent's own cgroup.
        parent = mount / own.get(controller, "")
        found[controller] = parent if parent.is_dir() else mount
    return found
