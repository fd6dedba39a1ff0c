"""A node pool: a named set of nodes, to which a job can be confined."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec.structs import asdict, replace

from corral.fsm.records.base import Index, Record
from corral.fsm.records.marks import read_block, shaped
from corral.fsm.records.scheduler_config import SchedulerConfig

DEFAULT_POOL = "default"
ALL_POOLS = "all"


class PoolScheduling(Record, frozen=True):
    """What a pool's jobs have in place of the cluster's settings, where it is set."""

    scheduler_algorithm: Literal["", "binpack", "spread"] = ""
    memory_oversubscription_enabled: bool | None = None


class NodePool(Record, frozen=True):
    name: str = ""
    description: str = ""
    meta: Mapping[str, str] = {}
    scheduler_configuration: Annotated[Any, shaped(PoolScheduling)] = None
    create_index: Index = 0
    modify_index: Index = 0

    @property
    def overrides(self) -> dict[str, Any]:
        own = read_block(self.scheduler_configuration, PoolScheduling, PoolScheduling())
        return {name: value for name, value in asdict(own).items() if value not in ("", None)}


def scheduling_in(pool: NodePool | None, cluster: SchedulerConfig) -> SchedulerConfig:
    """Returns the settings for the jobs of a pool."""
    return replace(cluster, **pool.overrides) if pool and pool.scheduler_configuration else cluster
