"""Chooses the strongest enforcement that the machine allows."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from corral.client.cgroups import files
from corral.client.cgroups.hierarchy import Hierarchy
from corral.client.cgroups.partitions import Partitions
from corral.client.cgroups.v1 import V1
from corral.client.cgroups.v2 import V2
from corral.client.cgroups.wranglers import CgroupWranglers, MarkWranglers
from corral.client.interfaces import ProcessWranglers

log = logging.getLogger(__name__)


class Enforcement(NamedTuple):
    partitions: Partitions
    wranglers: ProcessWranglers
    cgroup_version: int | None


@contextmanager
def enforcement(root: Path, state_dir: Path, node_id: str, usable: frozenset[int]) -> Iterator[Enforcement]:
    """If no task is left at the end, neither are the node's cgroups."""
    name = f"corral_{node_id[:8]}"  # a machine may have several agents
    hierarchy: Hierarchy | None = None
    try:
        is_unified = (root / "cgroup.controllers").exists()
        hierarchy = V2(root, name) if is_unified else V1(root, name, state_dir / "cgroups.json")
    except OSError as error:
        log.warning(
            "no cgroups (%(error)s), so memory limits, CPU weights and NUMA memory are not enforced, and "
            "shared tasks are not kept off reserved cores. Tasks are still pinned, by CPU affinity",
            {"error": error},
        )
    if hierarchy is None:
        yield Enforcement(Partitions(None, usable), MarkWranglers(usable), None)
        return
    try:
        yield Enforcement(Partitions(hierarchy, usable), CgroupWranglers(hierarchy), hierarchy.version)
    finally:
        if not hierarchy.runs():
            for home in hierarchy.homes():
                with suppress(OSError):
                    files.remove(home)
