"""What differs between the two versions of cgroups."""

from pathlib import Path
from typing import Protocol

from corral.client.interfaces import Limits, TaskUsage

MB = 2**20


class Hierarchy(Protocol):
    """This node's own cgroups. Making one raises OSError if the machine does not allow it."""

    version: int
    share: Path
    reserve: Path

    def homes(self) -> list[Path]:
        """The cgroups that hold all the others."""

    def create(self, run_id: str, limits: Limits) -> list[str]:
        """Makes a run's cgroups, and returns the files to join by. Its cores and memory nodes must exist."""

    def cgroups(self, run_id: str) -> list[str]:
        """Returns all the cgroups that a run may have."""

    def runs(self) -> set[str]: ...

    def freeze(self, run_id: str, *, frozen: bool) -> None: ...

    def usage(self, run_id: str) -> TaskUsage: ...

    def oom_kills(self, run_id: str) -> int: ...

    def peak_memory_bytes(self, run_id: str) -> int: ...

    def memory_nodes(self) -> frozenset[int]: ...
