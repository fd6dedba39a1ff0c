"""All that the runners and drivers know of the rest of the agent."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from corral.client.linux.confined import FileOwner
from corral.client.state.store import StoredAlloc
from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.task import Artifact

RUN_ID = "CORRAL_RUN_ID"  # in the environment of each process of a run


@dataclass(frozen=True)
class Limits:
    """What one task was given. With no `cores` it runs on the shared ones."""

    cpu_mhz: int
    memory_mb: int
    cores: tuple[int, ...] = ()
    memory_nodes: tuple[int, ...] = ()  # NUMA ids; none means any
    memory_max_mb: int = 0  # how far it may go above `memory_mb`: 0 is not at all, and -1 is without limit

    @property
    def hard_memory_mb(self) -> int | None:
        """Above this it is killed. None is no limit."""
        return None if self.memory_max_mb < 0 else max(self.memory_mb, self.memory_max_mb)

    @property
    def is_oversubscribed(self) -> bool:
        """Whether `memory_mb` is only what the kernel should leave it when memory is short."""
        return self.hard_memory_mb != self.memory_mb


class TaskUsage(NamedTuple):
    """A reading of all of a task's processes. The times only ever grow."""

    user_ns: int = 0
    system_ns: int = 0
    memory_bytes: int = 0  # what counts against its limit
    rss_bytes: int = 0
    cache_bytes: int = 0


class Confinement(NamedTuple):
    """What a new process does to itself before it becomes the task."""

    join: tuple[str, ...] = ()  # it writes 0 to each of these files
    affinity: tuple[int, ...] = ()


class AllocStateHandler(Protocol):
    def update(self, stored: StoredAlloc) -> None:
        """Stores it at once if the disk has room, and reports it as soon as a server takes it."""

    async def delivered(self, alloc_id: str) -> None:
        """Returns once a server has taken the allocation's latest update, which may be never."""


class CpuPartitions(Protocol):
    """Divides the usable cores into shared and reserved ones. It ignores any other core."""

    @property
    def shared(self) -> frozenset[int]:
        """The cores on which tasks without their own run. Empty if this node pins nothing."""

    def restore(self, cores: Collection[int]) -> None:
        """Reserves in memory alone, so that a half-rebuilt set is never written."""

    def reserve(self, cores: Collection[int]) -> None: ...

    def release(self, cores: Collection[int]) -> None: ...

    def follow(self, run_id: str, on_change: Callable[[], None]) -> None:
        """Calls `on_change` whenever the shared cores may have changed."""

    def unfollow(self, run_id: str) -> None: ...

    def hold_keeper(self, pid: int) -> None:
        """Keeps this process, which works for every task that prints, off the reserved cores."""


class ProcessWranglers(Protocol):
    """Keeps hold of all the processes of each run. Every call is safe to repeat, also by a later agent."""

    def setup(self, run_id: str, limits: Limits) -> Confinement:
        """Prepares a run's limits, and returns how its first process enters them. Raises OSError."""

    async def usage(self, run_id: str) -> TaskUsage: ...

    def ran_out_of_memory(self, run_id: str) -> bool: ...

    def peak_memory_bytes(self, run_id: str) -> int:
        """Returns the most that the run has held, or 0 if the kernel keeps no count."""

    async def destroy(self, run_id: str) -> None:
        """Kills every descendant, and returns when they are gone."""

    def runs(self) -> set[str]:
        """Returns the ids of the runs that are not yet destroyed."""


class EnvReplacer(Protocol):
    @property
    def variables(self) -> Mapping[str, str]:
        """The task's environment."""

    @property
    def root(self) -> Path:
        """The allocation's directory."""

    def look_up(self, name: str) -> str | None:
        """Returns the value of a variable, or of a property such as `attr.cpu.arch`."""

    def expand(self, value: Any) -> Any:
        """Fills in `${...}`, in text at any depth. An unknown name stays: it may be meant for a shell."""

    def host_path(self, path: str) -> Path:
        """Returns where on the node a path of the job is. Raises Escape if that is outside `root`."""


class ArtifactGetter(Protocol):
    async def get(
        self, artifact: Artifact, env: EnvReplacer, owner: FileOwner | None, only_in: Path | None = None
    ) -> set[Path]:
        """Writes the artifact, or its part that lands in `only_in`, and returns the directories written to.

        Raises StartError. It may be cancelled, and may be repeated over what an earlier call left.
        """


class DeviceStatsReporter(Protocol):
    async def latest(self, devices: Sequence[AllocatedDevices]) -> list[dict[str, Any]]:
        """Returns the statistics of just these instances, in the shape of Nomad's `DeviceStats`."""

    def variables(self, devices: Sequence[AllocatedDevices]) -> dict[str, str]:
        """What shows a task these devices and no others, such as CUDA_VISIBLE_DEVICES."""

    def memory_nodes(self, devices: Sequence[AllocatedDevices]) -> frozenset[int]:
        """The NUMA nodes that are these devices' own memory."""
