"""What every task of a node runs on."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from corral.client.allocdir.disk_exchange import DiskExchange
from corral.client.consul.registrar import Registrar
from corral.client.drivers.driver import Driver
from corral.client.interfaces import ArtifactGetter, CpuPartitions, DeviceStatsReporter
from corral.client.network.networks import Networks
from corral.client.node.volumes import HostVolumes
from corral.client.resolver.link import Resolver
from corral.client.task.counts import TaskCounts
from corral.client.task.credentials.manager import Issuers
from corral.client.task.templates.watches import Watches
from corral.fsm.records.node import Node


@dataclass
class Host:
    node: Node  # replaced when a driver comes or goes
    data_dir: Path
    drivers: Mapping[str, Driver]
    partitions: CpuPartitions
    artifacts: ArtifactGetter
    devices: DeviceStatsReporter
    inherited: Mapping[str, str]  # of the agent's environment
    watches: Watches
    volumes: HostVolumes
    networks: Networks
    disks: DiskExchange
    resolver: Resolver
    issuers: Issuers
    consul: Registrar | None
    state_saved: asyncio.Event  # set unless a full disk holds back some of the agent's state
    sync_state: Callable[[], Awaitable[None]]  # returns once what is saved would outlast a power cut
    # Drivers that the settings leave off, with the reason. They only serve allocations that are here already.
    disabled_drivers: Mapping[str, str] = field(default_factory=dict)
    # Set once the servers have said what is wanted here. Until then, work may have been replaced
    # elsewhere, so what runs is taken back but nothing is started.
    synced: asyncio.Event = field(default_factory=asyncio.Event)
    counts: TaskCounts = field(default_factory=TaskCounts)
