"""Chooses the particular cores, memory, devices and ports for an allocation on one node."""

from collections.abc import Hashable
from random import Random

from msgspec import Struct, field

from corral.fsm.records.allocation import AllocatedResources
from corral.fsm.resources import fit
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Pin, Usage, port_is_free, shortfall, with_ports
from corral.fsm.resources.layout import LOCAL_DISTANCE
from corral.fsm.resources.scalars import CPU, SCALARS, TENANCY
from corral.server.scheduler.numa.allocator import Allocator, situation_of, spread_of
from corral.server.scheduler.numa.hints import total_distance
from corral.server.scheduler.numa.one_node import on_one_numa_node

# For spanning NUMA nodes at all: enough to outweigh bin-packing. Up to 1 more is for how far apart they are.
SPAN_PENALTY = 1.5

SOLVER_EFFORT = 15_000  # for one plan, over all its groups and nodes
MAX_FAILURES = 4096  # the oldest makes way


class SolverBudget(Struct):
    """What the solver may still spend. A machine that it begins on is seen through."""

    # The dimension, by question. This outlives the budget, so that the next one is spent on new questions.
    failures: dict[Hashable, str] = {}
    effort: int = field(default_factory=lambda: SOLVER_EFFORT)

    @property
    def is_spent(self) -> bool:
        return self.effort <= 0

    def remember(self, question: Hashable, dimension: str) -> None:
        self.failures[question] = dimension
        if len(self.failures) > MAX_FAILURES:
            del self.failures[next(iter(self.failures))]


class NodeAssignment(Struct, frozen=True, gc=False):
    resources: AllocatedResources
    pins: tuple[Pin, ...] = ()
    dynamic_ports: tuple[int, ...] = ()
    penalty: float = 0.0


class Assigner:
    """Assigns resources for one ask. It works the pins out once for machines that are alike, in use too."""

    def __init__(self, ask: Ask, random: Random, budget: SolverBudget | None = None) -> None:
        self._ask = ask
        self._budget = budget or SolverBudget()
        self._random = random
        self._bare = NodeAssignment(ask.base)
        self.effort = 0  # roughly, tens of microseconds spent on cores and devices
        self.deferred = 0  # how often the solver was wanted, but the budget was spent
        self._known: dict[object, NodeAssignment | str] = {}
        self._solved: dict[object, NodeAssignment] = {}  # since there may be no budget to find them again

    def assign(self, capacity: Capacity, usage: Usage) -> NodeAssignment | str:
        """Returns what fits, or else the dimension that is exhausted."""
        ask, dimension = self._ask, shortfall(capacity, usage, self._ask.base)
        if not ask.exclusive:
            return dimension or self._bare
        if ask.core_count and not (dimension or ask.ports) and (known := self._known_for(capacity, usage)):
            return known
        may_lack_cores = len(capacity.core_mhz) - len(usage.cores) < ask.core_count
        if may_lack_cores and len(capacity.core_mhz.keys() - usage.cores) < ask.core_count:
            return dimension if dimension == SCALARS[TENANCY].dimension else fit.CORES
        if dimension:
            return dimension
        answer = self._pinned(capacity, usage) if ask.pinned else self._bare
        if ask.ports and not isinstance(answer, str):
            if (ports := self._dynamic_ports(capacity, usage)) is None:
                return fit.DYNAMIC_PORTS
            answer = NodeAssignment(
                with_ports(ask, capacity, answer.resources, ports), answer.pins, ports, answer.penalty
            )
        return answer if isinstance(answer, str) else shortfall(capacity, usage, answer.resources) or answer

    def take_ports(self, capacity: Capacity, usage: Usage) -> tuple[int, ...] | None:
        """Picks ports as `assign` would, for an ask that has a `lone_network`, and adds them to the usage."""
        span, address = capacity.dynamic_ports, capacity.addresses.get(self._ask.lone_network, "")
        reserved, size = capacity.reserved_ports_by_address.get(address), len(span)
        if reserved is None or not size:
            return None
        taken, chosen = usage.ports.get(address) or set(), list[int]()
        for _ in self._ask.dynamic_ports:
            value = first = span.start + int(self._random.random() * size)
            while value in taken or value in chosen or value in reserved or value in capacity.reserved_ports:
                if (value := value + 1 if value < span[-1] else span.start) == first:
                    return None
            chosen.append(value)
        taken.update(chosen)
        usage.ports[address] = taken
        return tuple(chosen)

    def _dynamic_ports(self, capacity: Capacity, usage: Usage) -> tuple[int, ...] | None:
        """Picks ports from a random start, so that one is seldom given again while its last user ends."""
        ask, span, addresses = self._ask, capacity.dynamic_ports, capacity.addresses
        taken = {(addresses.get(port.host_network, ""), port.value) for port in ask.static_ports}
        chosen = []
        for port in ask.dynamic_ports:
            address = addresses.get(port.host_network, "")
            start = int(self._random.random() * len(span))
            for position in range(start - len(span), start):
                value = span[position]
                if (address, value) not in taken and port_is_free(capacity, usage, address, value):
                    taken.add((address, value))
                    chosen.append(value)
                    break
            else:
                return None
        return tuple(chosen)

    def _known_for(self, capacity: Capacity, usage: Usage) -> NodeAssignment | None:
        """Returns the pins that a machine in the same state got, if this one has the MHz for them."""
        known = (
            self._known.get(situation_of(capacity, usage))
            if self._known and not self._ask.device_count
            else None
        )
        if (
            known is None
            or isinstance(known, str)
            or usage.amounts[CPU] + known.resources.cpu_mhz > capacity.amounts[CPU]
        ):
            return None
        self.effort += 1
        return known

    def _pinned(self, capacity: Capacity, usage: Usage) -> NodeAssignment | str:
        """Chooses the cores, memory and devices."""
        ask, free_mhz = self._ask, capacity.amounts[CPU] - usage.amounts[CPU]
        if ask.ports and (known := self._known_for(capacity, usage)):
            return known
        if pins := on_one_numa_node(ask, capacity, usage):
            self.effort += 3
            simple = self._known[situation_of(capacity, usage)] = NodeAssignment(
                fit.with_pins(ask, capacity, pins), pins
            )
            if simple.resources.cpu_mhz <= free_mhz:
                return simple
        allocator = Allocator(ask, capacity, usage, may_solve=not self._budget.is_spent)
        situation = allocator.situation()
        if (answer := self._known.get(situation)) is None:
            answer = self._allocate(allocator, situation, None)
            if isinstance(answer, str) or not ask.device_count:  # the ids of devices are each machine's own
                self._known[situation] = answer
        if not isinstance(answer, str) and answer.resources.cpu_mhz > free_mhz:
            answer = self._allocate(allocator, situation, free_mhz - ask.base.cpu_mhz)
        self.effort += allocator.effort
        self._budget.effort -= allocator.solver.effort
        return answer

    def _allocate(
        self, allocator: Allocator, situation: Hashable, within_mhz: int | None
    ) -> NodeAssignment | str:
        ask, capacity, solver = self._ask, allocator.capacity, allocator.solver
        question = ask, situation, within_mhz
        if allocator.has_competing_requests and (
            known := self._budget.failures.get(question)
            or self._solved.get((question, _device_ids(capacity)))
        ):
            return known
        pins = allocator.allocate(within_mhz=within_mhz)
        if isinstance(pins, str):
            if solver.deferred:
                self.deferred += 1
            elif solver.effort or solver.gave_up:
                self._budget.remember(question, pins)
            return pins
        answer = NodeAssignment(fit.with_pins(ask, capacity, pins), pins, (), _penalty(ask, capacity, pins))
        if solver.effort:
            self._solved[question, _device_ids(capacity)] = answer
        return answer


def _device_ids(capacity: Capacity) -> Hashable:
    return tuple(each for pool in capacity.devices.values() for each in pool.instances)


def _penalty(ask: Ask, capacity: Capacity, pins: tuple[Pin, ...]) -> float:
    spans = [mask for mask in spread_of(ask, capacity, pins) if mask.bit_count() > 1]
    means = [total_distance(mask, capacity.layout.distances) / mask.bit_count() ** 2 for mask in spans]
    return SPAN_PENALTY + 1 - LOCAL_DISTANCE / max(LOCAL_DISTANCE, *means) if spans else 0.0
