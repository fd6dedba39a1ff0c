"""Version 2: one hierarchy.

processes/                             those that were in the root, if that is not the machine's top cgroup
HOME.slice/share.slice/RUN.scope       a shared task, whose empty cpuset inherits
HOME.slice/reserve.slice/RUN.scope     a task with cores
"""

from contextlib import suppress
from pathlib import Path

from corral.client.cgroups import files
from corral.client.cgroups.hierarchy import MB
from corral.client.interfaces import Limits, TaskUsage
from corral.client.linux.files import read_or_empty
from corral.fsm.resources.idset import format_idset, parse_idset

_NEEDED = ("cpuset", "cpu", "memory")
_WANTED = (*_NEEDED, "io", "pids")
_MHZ_PER_WEIGHT, _MOST_WEIGHT = 25, 10_000


def offered_controllers(root: Path) -> list[str]:
    """Lists the controllers of a cgroup. Raises OSError if it lacks one that tasks need."""
    offered = read_or_empty(root / "cgroup.controllers").split()
    if missing := [each for each in _NEEDED if each not in offered]:
        raise OSError(f"{root} has no {missing[0]} controller")
    return offered


class V2:
    version = 2

    def __init__(self, root: Path, name: str) -> None:
        self._root = root
        self._home = root / f"{name}.slice"
        self.share, self.reserve = self._home / "share.slice", self._home / "reserve.slice"
        offered = offered_controllers(root)
        if (root / "cgroup.type").exists():  # as all have but the machine's top one
            _move_to_a_leaf(root)
        enable = " ".join(f"+{each}" for each in _WANTED if each in offered)
        for level in (root, self._home, self.share, self.reserve):
            files.make(level)
            files.write(level / "cgroup.subtree_control", enable)

    def homes(self) -> list[Path]:
        return [self._home]

    def create(self, run_id: str, limits: Limits) -> list[str]:
        scope = (self.reserve if limits.cores else self.share) / f"{run_id}.scope"
        files.make(scope)
        files.write(
            scope / "memory.max", "max" if limits.hard_memory_mb is None else limits.hard_memory_mb * MB
        )
        if limits.is_oversubscribed:
            files.write(scope / "memory.low", limits.memory_mb * MB)
        if (swap := scope / "memory.swap.max").exists():
            files.write(swap, 0)
        files.write(scope / "cpu.weight", min(max(limits.cpu_mhz // _MHZ_PER_WEIGHT, 1), _MOST_WEIGHT))
        if limits.cores:
            files.write(scope / "cpuset.cpus", format_idset(limits.cores))
        if limits.memory_nodes:
            files.write(scope / "cpuset.mems", format_idset(limits.memory_nodes))
        return [f"{scope}/cgroup.procs"]

    def cgroups(self, run_id: str) -> list[str]:
        return [str(self._scope(run_id))]

    def shared_weight(self) -> int:
        """The CPU weight of all shared tasks together."""
        weights = (int(read_or_empty(each / "cpu.weight") or 0) for each in files.children(self.share))
        return min(max(sum(weights), 1), _MOST_WEIGHT)

    def runs(self) -> set[str]:
        return {each.stem for partition in (self.share, self.reserve) for each in files.children(partition)}

    def freeze(self, run_id: str, *, frozen: bool) -> None:
        files.write(self._scope(run_id) / "cgroup.freeze", int(frozen))

    def usage(self, run_id: str) -> TaskUsage:
        scope = self._scope(run_id)
        cpu, memory = files.read_counts(scope / "cpu.stat"), files.read_counts(scope / "memory.stat")
        return TaskUsage(
            cpu.get("user_usec", 0) * 1000,
            cpu.get("system_usec", 0) * 1000,
            int(read_or_empty(scope / "memory.current") or 0),
            memory.get("anon", 0),
            memory.get("file", 0),
        )

    def oom_kills(self, run_id: str) -> int:
        return files.read_counts(self._scope(run_id) / "memory.events").get("oom_kill", 0)

    def peak_memory_bytes(self, run_id: str) -> int:
        return int(read_or_empty(self._scope(run_id) / "memory.peak") or 0)  # from Linux 5.19

    def memory_nodes(self) -> frozenset[int]:
        return parse_idset(read_or_empty(self._root / "cpuset.mems.effective"))

    def _scope(self, run_id: str) -> Path:
        pinned = self.reserve / f"{run_id}.scope"
        return pinned if pinned.is_dir() else self.share / pinned.name


def _move_to_a_leaf(cgroup: Path) -> None:
    """Empties a cgroup, since one that has processes cannot turn controllers on for its children."""
    for pid in read_or_empty(cgroup / "cgroup.procs").split():
        files.make(leaf := cgroup / "processes")
        with suppress(ProcessLookupError):
            files.write(leaf / "cgroup.procs", pid)
