"""Chooses the particular cores and ports for an allocation on one node."""

from itertools import chain
from random import Random
from typing import NamedTuple

from corral.fsm import fit
from corral.fsm.fit import Ask, Capacity, Usage, grant, port_is_free, shortfall
from corral.fsm.records.allocation import AllocatedResources


class Assignment(NamedTuple):
    resources: AllocatedResources
    dynamic_ports: tuple[int, ...] = ()


def assign(ask: Ask, capacity: Capacity, usage: Usage, random: Random) -> Assignment | str:
    """What fits, or else the dimension that is exhausted."""
    cores: list[int] = []
    if ask.core_count:
        free = [core for core in capacity.core_mhz if core not in usage.cores]
        if len(free) < ask.core_count:
            return fit.CORES
        cores = free[: ask.core_count]
        if (
            sum(map(capacity.core_mhz.__getitem__, cores))
            > capacity.cpu_mhz - usage.cpu_mhz - ask.base.cpu_mhz
        ):
            cores = sorted(sorted(free, key=capacity.core_mhz.__getitem__)[: ask.core_count])
    ports = _dynamic_ports(ask, capacity, usage, random)
    if ports is None:
        return shortfall(capacity, usage, ask.base) or fit.DYNAMIC_PORTS
    resources = grant(ask, capacity, cores, ports)
    return shortfall(capacity, usage, resources) or Assignment(resources, ports)


def _dynamic_ports(ask: Ask, capacity: Capacity, usage: Usage, random: Random) -> tuple[int, ...] | None:
    """From a random start, so that a port is seldom given out again while its last user winds down."""
    span, addresses = capacity.dynamic_ports, capacity.addresses
    taken = {(addresses.get(port.host_network, ""), port.value) for port in ask.static_ports}
    chosen = []
    for port in ask.dynamic_ports:
        address = addresses.get(port.host_network, "")
        start = int(random.random() * len(span))
        for value in chain(span[start:], span[:start]):
            if (address, value) not in taken and port_is_free(capacity, usage, address, value):
                taken.add((address, value))
                chosen.append(value)
                break
        else:
            return None
    return tuple(chosen)
