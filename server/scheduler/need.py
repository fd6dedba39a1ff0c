"""A cheap bound on fit, over all nodes at once. It never refuses a node that `fit` would accept."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from corral.fsm import fit
from corral.fsm.fit import Ask
from corral.server.scheduler.attributes import Mask
from corral.server.scheduler.fleet import FREE_CORES, FREE_CPU, FREE_DISK, FREE_MEMORY, Amounts, StaticPort


class Need(NamedTuple):
    cores: int
    cpu_mhz: int  # besides that of the cores
    memory_mb: int
    disk_mb: int
    static_ports: tuple[StaticPort, ...]

    @classmethod
    def of(cls, ask: Ask) -> Self:
        ports = tuple((p.host_network, p.value) for p in ask.static_ports if not p.ignore_collision)
        return cls(ask.core_count, ask.base.cpu_mhz, ask.base.memory_mb, ask.base.disk_mb, ports)

    def least_mhz(self, slowest_core: Amounts) -> Amounts | int:
        return self.cpu_mhz + self.cores * slowest_core if self.cores else self.cpu_mhz

    def checks(
        self, free: Amounts, slowest_core: Amounts, free_port: Callable[[StaticPort], Mask]
    ) -> Iterator[tuple[str, Mask]]:
        """Each dimension, in the order of `fit.shortfall`, with the nodes that have enough of it."""
        if self.cores:
            yield fit.CORES, free[FREE_CORES] >= self.cores
        yield fit.CPU, free[FREE_CPU] >= self.least_mhz(slowest_core)
        yield fit.MEMORY, free[FREE_MEMORY] >= self.memory_mb
        yield fit.DISK, free[FREE_DISK] >= self.disk_mb
        for port in self.static_ports:
            yield fit.PORT_COLLISION, free_port(port)
