"""Chooses an allocation's cores, memory and devices on one machine.

The strictest and largest tasks go first, so that a small one does not take the one place where a large
one could run. If a task still finds no place, the one before it tries its next best. If that fails
too, and might have gone otherwise, `exact.py` places all the tasks at once.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf

from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.resources import BEST_EFFORT, NO_POLICY, NUMERIC, RESTRICTED, SINGLE_NUMA_NODE
from corral.fsm.resources import fit
from corral.fsm.resources.ask import Alignment, Ask
from corral.fsm.resources.fit import Capacity, Pin, Usage
from corral.fsm.resources.layout import DevicePool
from corral.fsm.resources.scalars import CPU, SCALARS
from corral.fsm.resources.width import least_width
from corral.jobspec.constraints.devices import pools_for, weight_of
from corral.server.scheduler.numa.exact import Solver, SolverDemand
from corral.server.scheduler.numa.hints import mask_of, positions
from corral.server.scheduler.numa.policies import ALIGNED, Decision, decide
from corral.server.scheduler.numa.providers import (
    CpuProvider,
    DeviceProvider,
    MemoryProvider,
    PinDraft,
    Provider,
    TaskDemand,
)
from corral.server.scheduler.numa.search import MAX_STEPS, Search, Supply, ideal_width

MAX_ATTEMPTS = 64  # going back, on one machine
MAX_MODEL_CHOICES = 16  # where several models of device would serve
ALTERNATIVES = 6  # every mask of one width, on up to four NUMA nodes

UNDECIDED = "numa-undecided"  # in place of a dimension: no place was found, but there may be some

_STRICTNESS = (SINGLE_NUMA_NODE, RESTRICTED, NUMERIC, BEST_EFFORT, NO_POLICY)

Request = tuple[int, int]  # a task, and the position of one of its device requests
Pools = Mapping[Request, Sequence[DevicePool]]


def situation_of(capacity: Capacity, usage: Usage, devices: Hashable = ()) -> Hashable:
    return capacity.layout, usage.cores, frozenset(usage.numa_memory_mb.items()), devices


class Allocator:
    """Finds the pins for one ask on one machine."""

    def __init__(self, ask: Ask, capacity: Capacity, usage: Usage, *, may_solve: bool) -> None:
        self.ask, self.capacity, self.usage = ask, capacity, usage
        self.attempts = self.steps = 0  # what it has cost
        self.solver = Solver(capacity.layout.distances, may_run=may_solve)
        self.requests = {
            (t, r): each for t, task in enumerate(ask.tasks) for r, each in enumerate(task.devices)
        }
        # Without them the solver cannot help.
        self.has_competing_requests = len(ask.tasks) > 1 or len(self.requests) > 1
        self._pools: Pools = {key: pools_for(each, capacity, usage) for key, each in self.requests.items()}

    @property
    def effort(self) -> int:
        """The work so far, roughly in tens of microseconds."""
        searching = 10 * (self.attempts + len(self.requests)) + self.steps // 3
        return 1 + searching + self.solver.effort

    def situation(self) -> Hashable:
        """Returns a key that is equal for machines with the same outcome, but for the ids of devices."""
        usage, offered = self.usage, self.capacity.devices
        devices = tuple(
            (
                request,
                pool.group.id,
                *(
                    (node, each in pool.instances, usage.free_share(pool.group.id, each))
                    for each, node in offered[pool.group.id].instances.items()
                ),
            )
            for request, pools in self._pools.items()
            for pool in pools
        )
        return situation_of(self.capacity, usage, devices)

    def allocate(self, *, within_mhz: int | None = None) -> tuple[Pin, ...] | str:
        """Returns a pin for each task, or else the dimension that is exhausted.

        With `within_mhz` it takes the slowest cores, and only such as keep within that.
        """
        dimension = fit.DEVICES
        found: list[tuple[int, int, tuple[Pin, ...]]] = []
        for pools in islice(self._model_choices({}), MAX_MODEL_CHOICES):
            dislike = -sum(weight_of(pools[key].group, each) for key, each in self.requests.items())
            if found and (dislike, 0) >= found[0][:2]:
                continue
            attempt = _Attempt(self, pools, within_mhz)
            if pins := attempt.run():
                extra_nodes = sum(mask.bit_count() - 1 for mask in spread_of(self.ask, self.capacity, pins))
                found = [min([*found, (dislike, extra_nodes, pins)], key=lambda each: each[:2])]
            dimension = attempt.dimension
        if found:
            return found[0][2]
        return UNDECIDED if self.solver.gave_up else dimension

    def _model_choices(self, chosen: dict[Request, DevicePool]) -> Iterator[dict[Request, DevicePool]]:
        """Yields a model for each request, such that no model is asked for more than it has free."""
        if len(chosen) == len(self.requests):
            yield chosen
            return
        request = min(self._pools.keys() - chosen.keys(), key=lambda key: (len(self._pools[key]), key))
        for pool in self._pools[request]:
            self.steps += 1
            model, choice = pool.group.id, chosen | {request: pool}
            rivals = (self.requests[key] for key, each in choice.items() if each.group.id == model)
            wanted = sum(each.count * each.share for each in rivals)
            free = sum(self.usage.free_share(model, each) for each in self.capacity.devices[model].instances)
            if wanted <= free and self.steps < MAX_STEPS * len(self.ask.tasks):
                yield from self._model_choices(choice)


class _Attempt:
    """One search for pins, with the model of each device chosen."""

    def __init__(
        self, allocator: Allocator, pools: Mapping[Request, DevicePool], within_mhz: int | None
    ) -> None:
        self.dimension = fit.DEVICES
        self._allocator = allocator
        self._ask = ask = allocator.ask
        self._capacity = allocator.capacity
        self._layout = allocator.capacity.layout
        self._size = len(self._layout.node_ids)
        self._usage = allocator.usage
        self._within_mhz = within_mhz
        self._deepest = -1
        self._guessed = False  # whether it has passed over another way, so that a failure proves nothing
        # The choosiest request goes first, and the others take last what it could use.
        requests = allocator.requests
        by_choice = sorted(pools, key=lambda key: (len(pools[key].instances), -requests[key].share, key))
        self._pools = {request: _sparing(pools[request], pools.values()) for request in by_choice}

        def rank(alignment: Alignment) -> tuple[int, bool, int]:
            is_full = any(ask.tasks[task].full_cores for task in alignment.tasks)
            return _STRICTNESS.index(alignment.policy), not is_full, -ask.cores_of(alignment)

        self._order = sorted(ask.alignments, key=rank)
        self._by_amounts_alone = not (pools or within_mhz is not None or any(t.full_cores for t in ask.tasks))
        alternatives = 1 if len(ask.tasks) == 1 and self._by_amounts_alone else ALTERNATIVES
        self._searches = [Search(self._layout.distances, alternatives=alternatives) for _ in self._order]

    def run(self) -> tuple[Pin, ...] | None:
        start = PinDraft.beside(self._usage)
        if self._pools and not self._take_other_devices(start.copy()):
            self._guessed, draft = True, None  # too few devices, or one request is in another's way
        else:
            draft = self._place(0, start.copy())
        if draft is None and self._guessed and self._allocator.has_competing_requests:
            draft = self._place_all_at_once(start)
        self._allocator.steps += sum(search.steps for search in self._searches)
        return tuple(self._pin(draft, task) for task in range(len(self._ask.tasks))) if draft else None

    def _place(self, depth: int, draft: PinDraft) -> PinDraft | None:
        if depth == len(self._order):
            if self._take_other_devices(draft):
                return draft
            self._deepest, self.dimension = depth, fit.DEVICES
            return None
        for placed in self._placements(depth, draft):
            if done := self._place(depth + 1, placed):
                return done
        return None

    def _placements(self, depth: int, draft: PinDraft) -> Iterator[PinDraft]:
        """Yields each way to place one alignment that its policy admits, best first."""
        alignment, search = self._order[depth], self._searches[depth]
        providers = self._providers(alignment)
        supplies = {provider: supply for provider in providers if (supply := provider.supply(draft))}
        wanted = list(supplies.values())
        if alignment.policy == NUMERIC:
            proposals = search.numeric_proposals(wanted)
        else:
            proposals = search.proposals(wanted, pack=alignment.by_affinity or alignment.policy == NO_POLICY)

        cause = None
        tried: set[object] = set()
        for mask, hints in proposals:
            if self._by_amounts_alone and mask.bit_count() == 1:
                amounts = tuple(supply.free[mask.bit_length() - 1] for supply in wanted)
                if amounts in tried:
                    continue  # the node is as good as one that did not do
                tried.add(amounts)
            self._allocator.attempts += 1
            decision = decide(alignment.policy, [hints], (1 << self._size) - 1)
            if not decision.admit:
                break  # the later ones are no better
            is_spent = self._allocator.attempts > MAX_ATTEMPTS + len(self._order)
            self._guessed |= is_spent or mask.bit_count() > 1 or not self._by_amounts_alone
            if is_spent:
                break
            placed = draft.copy()
            if not (cause := self._take(placed, providers, supplies, decision, mask)):
                yield placed
        if depth > self._deepest:
            self._deepest = depth
            self.dimension = cause or self._exhausted_dimension(alignment, search, supplies)

    def _place_all_at_once(self, draft: PinDraft) -> PinDraft | None:
        providers_of = [self._providers(alignment) for alignment in self._order]
        widths = []
        for alignment, providers in zip(self._order, providers_of, strict=True):
            held = (each for each in providers if _is_held(alignment, each))
            supplies = [supply for each in held if (supply := each.supply(draft))]
            widths.append(self._widest(alignment, supplies))
            if any(least_width(each.wanted, each.free) > widths[-1] for each in supplies):
                return None  # it does not fit even by itself
        if not self._allocator.solver.takes_on(widths):
            return None

        demands: list[tuple[TaskDemand, int | None]] = []
        for number, (alignment, providers) in enumerate(zip(self._order, providers_of, strict=True)):
            for provider in providers:
                is_held = _is_held(alignment, provider)
                demands += ((demand, number if is_held else None) for demand in provider.demands(draft))
        bound = {request for alignment in self._order for request in alignment.devices}
        for request, pool in self._pools.items():
            if request not in bound:
                asked = self._allocator.requests[request]
                loose = DeviceProvider(
                    pool, {request: asked.count}, asked.share, self._size, must_be_located=False
                )
                demands += ((demand, None) for demand in loose.demands(draft))

        demands.sort(key=lambda each: -max((source.unit for source in each[0].sources), default=0))
        stated = [SolverDemand(demand.wanted, demand.sources, held) for demand, held in demands]
        shares = self._allocator.solver.share_out(stated, widths, self._within_mhz)
        if shares is None:
            return None
        for (demand, _), amounts in zip(demands, shares, strict=True):
            demand.settle(amounts)
        return draft

    def _widest(self, alignment: Alignment, supplies: Sequence[Supply]) -> int:
        """Returns the most nodes that its policy lets an alignment use."""
        if alignment.policy == NUMERIC:
            supplies = [each for each in supplies if each.resource in ALIGNED]
        width = {SINGLE_NUMA_NODE: 1, BEST_EFFORT: self._size, NO_POLICY: self._size}.get(alignment.policy)
        return min(width or ideal_width(supplies), self._size)

    def _take(
        self,
        draft: PinDraft,
        providers: Sequence[Provider],
        supplies: Mapping[Provider, Supply],
        decision: Decision,
        mask: int,
    ) -> str | None:
        """Takes an alignment's resources, and returns the dimension that is short after all, if any."""
        for provider in providers:
            supply = supplies.get(provider)
            if supply is None and isinstance(provider, DeviceProvider):
                continue  # it is taken last, with the devices that nothing binds
            nodes = positions(decision.mask_for(provider.resource) or mask)
            if supply is not None:
                nodes.sort(key=lambda node: (not mask >> node & 1, -supply.free[node]))
            if not provider.take(draft, nodes):
                return provider.dimension
        if self._within_mhz is None:
            return None
        mhz = sum(self._capacity.core_mhz[core] for cores in draft.cores.values() for core in cores)
        return SCALARS[CPU].dimension if mhz > self._within_mhz else None

    def _providers(self, alignment: Alignment) -> list[Provider]:
        ask, capacity = self._ask, self._capacity
        alike: dict[object, list[Request]] = {}
        for request, pool in self._pools.items():
            if request in alignment.devices:
                share = self._allocator.requests[request].share
                alike.setdefault((pool.group.id, frozenset(pool.instances), share), []).append(request)
        return [
            CpuProvider(ask, alignment, capacity, slowest=self._within_mhz is not None),
            MemoryProvider(ask, alignment, capacity, self._usage),
            *(self._device_provider(requests, alignment) for requests in alike.values()),
        ]

    def _device_provider(self, requests: Sequence[Request], alignment: Alignment) -> DeviceProvider:
        pool = self._pools[requests[0]]
        counts = {(task, number): self._ask.tasks[task].devices[number].count for task, number in requests}
        is_located = any(node is not None for node in pool.instances.values())
        must_be_located = alignment.policy != BEST_EFFORT and (alignment.by_affinity or is_located)
        share = self._allocator.requests[requests[0]].share
        return DeviceProvider(pool, counts, share, self._size, must_be_located=must_be_located)

    def _take_other_devices(self, draft: PinDraft) -> bool:
        """Takes the devices that nothing binds: those liked best, then the nearest to the task's cores."""
        layout = self._layout
        for request, (group, instances) in self._pools.items():
            if request in draft.devices:
                continue
            wanted = self._allocator.requests[request]
            own = {layout.position_of_core[core] for core in draft.cores.get(request[0], ())}
            distance = [
                min((layout.distances[o][node] for o in own), default=0) for node in range(self._size)
            ]
            free = [
                (-weight_of(group, wanted, each), inf if node is None else distance[node], order, each)
                for order, (each, node) in enumerate(instances.items())
                if draft.free_share(group.id, each) >= wanted.share
            ]
            if len(free) < wanted.count:
                return False
            best = [ranked[-1] for ranked in sorted(free)[: wanted.count]]
            draft.take_devices(request, group.id, best, wanted.share)
        return True

    def _exhausted_dimension(
        self, alignment: Alignment, search: Search, supplies: Mapping[Provider, Supply]
    ) -> str:
        """Returns the first resource that cannot be had together with those before it."""
        wanted = list(supplies.values())
        width = self._widest(alignment, wanted)
        for count, provider in enumerate(supplies, 1):
            if not search.covering(wanted[:count], width):
                return provider.dimension
        return fit.NUMA_CORES  # it ran out of attempts

    def _pin(self, draft: PinDraft, task: int) -> Pin:
        memory = draft.memory.get(task, {})
        devices = []
        for number in range(len(self._ask.tasks[task].devices)):
            group, instances = self._pools[task, number].group, draft.devices[task, number]
            devices.append(AllocatedDevices(group.vendor, group.type, group.name, instances))
        node_ids = tuple(self._layout.node_ids[node] for node in memory)
        return Pin(draft.cores.get(task, ()), node_ids, tuple(memory.values()), tuple(devices))


def _is_held(alignment: Alignment, provider: Provider) -> bool:
    """Whether the resource must keep to the alignment's nodes."""
    return alignment.policy != NUMERIC or provider.resource in ALIGNED


def _sparing(pool: DevicePool, pools: Iterable[DevicePool]) -> DevicePool:
    """Orders a pool so that the instances that choosier requests could use come last."""
    choosier = [p for p in pools if p.group.id == pool.group.id and len(p.instances) < len(pool.instances)]
    order = sorted(pool.instances, key=lambda instance: any(instance in each.instances for each in choosier))
    return DevicePool(pool.group, {each: pool.instances[each] for each in order})


def spread_of(ask: Ask, capacity: Capacity, pins: Sequence[Pin]) -> list[int]:
    """Returns the mask of the NUMA nodes that each alignment uses, of those that mind distance."""
    return [
        mask_of(fit.nodes_used(alignment, capacity, pins))
        for alignment in ask.alignments
        if alignment.minds_distance
    ]
