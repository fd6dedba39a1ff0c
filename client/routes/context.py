"""All that the routes know of the agent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from corral.client.alloc.manager import AllocManager
from corral.client.interfaces import DeviceStatsReporter, TaskUsage
from corral.client.node.metadata import Metadata
from corral.client.routes.authorizer import Authorizer
from corral.client.routes.host import CpuTimes
from corral.client.routes.meter import Meter
from corral.client.servers import Servers
from corral.client.task.counts import TaskCounts
from corral.fsm.records.node import Node


@dataclass(frozen=True)
class RouteContext:
    node: Node  # as it was at the start
    data_dir: Path  # resolved
    allocations: AllocManager
    devices: DeviceStatsReporter
    connected: Callable[[], bool]
    metadata: Metadata
    authorizer: Authorizer
    latest_node: Callable[[], Node]
    task_counts: TaskCounts
    allows_exec: bool = True
    servers: Servers | None = None  # to which other requests are passed on
    is_exposed: bool = False  # others may reach its port, and `insecure` does not say that they are trusted
    sessions: set[object] = field(default_factory=set)  # the callers whose commands run
    alloc_meter: Meter[Mapping[str, TaskUsage]] = field(default_factory=Meter)
    cpu_meter: Meter[dict[int, CpuTimes]] = field(default_factory=Meter)
