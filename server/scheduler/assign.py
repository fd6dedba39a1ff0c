"""Chooses the particular cores, memory, devices and ports for an allocation on one node."""

from itertools import chain
from random import Random
from typing import NamedTuple

from corral.fsm import fit
from corral.fsm.ask import Ask
from corral.fsm.fit import Capacity, Pin, Usage, grant, port_is_free, shortfall
from corral.fsm.layout import LOCAL_DISTANCE
from corral.fsm.records.allocation import AllocatedResources
from corral.server.scheduler.numa.allocator import Allocator, spread_of
from corral.server.scheduler.numa.hints import total_distance

# For spanning NUMA nodes at all: enough to outweigh bin-packing. Up to 1 more is for how far apart they are.
SPAN_PENALTY = 1.5


class Assignment(NamedTuple):
    resources: AllocatedResources
    pins: tuple[Pin, ...] = ()
    dynamic_ports: tuple[int, ...] = ()
    penalty: float = 0.0


class Assigner:
    """For one ask. It works the pins out once for machines that are alike and alike in use."""

    def __init__(self, ask: Ask, random: Random) -> None:
        self._ask = ask
        self._random = random
        self._plain = None if ask.exclusive else Assignment(ask.base)
        self.effort = 0  # roughly, tens of microseconds spent on cores and devices
        self._known: dict[object, Assignment | str] = {}

    def assign(self, capacity: Capacity, usage: Usage) -> Assignment | str:
        """What fits, or else the dimension that is exhausted."""
        ask = self._ask
        if self._plain:
            return shortfall(capacity, usage, ask.base) or self._plain
        if ask.core_count and len(capacity.core_mhz.keys() - usage.cores) < ask.core_count:
            return fit.CORES
        if dimension := shortfall(capacity, usage, ask.base):
            return dimension
        answer = self._pinned(capacity, usage) if ask.pinned else Assignment(ask.base)
        if isinstance(answer, str):
            return answer
        if ask.ports:
            if (ports := _dynamic_ports(ask, capacity, usage, self._random)) is None:
                return fit.DYNAMIC_PORTS
            answer = Assignment(grant(ask, capacity, answer.pins, ports), answer.pins, ports, answer.penalty)
        return shortfall(capacity, usage, answer.resources) or answer

    def _pinned(self, capacity: Capacity, usage: Usage) -> Assignment | str:
        """Without its ports."""
        ask, allocator = self._ask, Allocator(self._ask, capacity, usage)

        def allocate(within_mhz: int | None = None) -> Assignment | str:
            pins = allocator.allocate(within_mhz=within_mhz)
            if isinstance(pins, str):
                return pins
            return Assignment(fit.with_pins(ask, capacity, pins), pins, (), _penalty(ask, capacity, pins))

        situation = allocator.situation()
        if (answer := self._known.get(situation)) is None:
            answer = allocate()
            if isinstance(answer, str) or not ask.device_count:  # the ids of devices are each machine's own
                self._known[situation] = answer
        if not isinstance(answer, str) and usage.cpu_mhz + answer.resources.cpu_mhz > capacity.cpu_mhz:
            answer = allocate(capacity.cpu_mhz - usage.cpu_mhz - ask.base.cpu_mhz)
        self.effort += allocator.effort
        return answer


def _penalty(ask: Ask, capacity: Capacity, pins: tuple[Pin, ...]) -> float:
    spans = [mask for mask in spread_of(ask, capacity, pins) if mask.bit_count() > 1]
    means = [total_distance(mask, capacity.layout.distances) / mask.bit_count() ** 2 for mask in spans]
    return SPAN_PENALTY + 1 - LOCAL_DISTANCE / max(LOCAL_DISTANCE, *means) if spans else 0.0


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
