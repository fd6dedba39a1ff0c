"""CPU, memory and devices, each behind the same three questions. A new resource is one more provider."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple, Protocol, Self

from corral.fsm.records.resources import WHOLE_DEVICE
from corral.fsm.resources import fit
from corral.fsm.resources.ask import Alignment, Ask, TaskAsk
from corral.fsm.resources.fit import Capacity, Usage
from corral.fsm.resources.layout import DevicePool, PhysicalCore
from corral.fsm.resources.scalars import STAGES, peak
from corral.server.scheduler.numa import policies
from corral.server.scheduler.numa.exact import Source
from corral.server.scheduler.numa.search import Supply


@dataclass(slots=True)
class PinDraft:
    """What the tasks of one allocation have taken so far. A copy lets the allocator go back."""

    cores: dict[int, tuple[int, ...]]  # by task
    memory: dict[int, dict[int, int]]  # by task, then position
    devices: dict[tuple[int, int], tuple[str, ...]]  # by (task, request)
    taken_cores: frozenset[int]  # by anyone, as is the next
    taken_devices: Mapping[tuple[str, str], int]  # thousandths

    @classmethod
    def beside(cls, usage: Usage) -> Self:
        return cls({}, {}, {}, usage.cores, usage.devices)

    def take_cores(self, task: int, cores: Sequence[int]) -> None:
        self.cores[task] = tuple(sorted(cores))
        self.taken_cores = self.taken_cores.union(cores)

    def take_devices(
        self, request: tuple[int, int], model: str, instances: Sequence[str], share: int
    ) -> None:
        self.devices[request] = tuple(instances)
        more = {(model, each): self.taken_devices.get((model, each), 0) + share for each in instances}
        self.taken_devices = {**self.taken_devices, **more}

    def free_share(self, model: str, instance: str) -> int:
        return WHOLE_DEVICE - self.taken_devices.get((model, instance), 0)

    def copy(self) -> "PinDraft":
        return PinDraft(
            self.cores.copy(), self.memory.copy(), self.devices.copy(), self.taken_cores, self.taken_devices
        )


class TaskDemand(NamedTuple):
    """What one task wants of one resource, and everywhere that it could come from."""

    wanted: int
    sources: Sequence[Source]
    settle: Callable[[Sequence[int]], None]  # takes this much from each source into the draft


class Provider(Protocol):
    resource: str
    dimension: str  # to name when it stands in the way

    def supply(self, draft: PinDraft) -> Supply | None:
        """Returns what is wanted and what each NUMA node has, or None for no opinion."""

    def take(self, draft: PinDraft, nodes: Sequence[int]) -> bool:
        """Takes from these nodes only, and by choice from the first. False if it is not there after all."""

    def demands(self, draft: PinDraft) -> Iterator[TaskDemand]:
        """Yields what each task wants, for the solver. Those with the largest units are settled first."""


class _ThreadKind(NamedTuple):
    """What free threads have in common if any one is as good as another."""

    node: int
    whole_size: int  # of their physical cores, or 0 if part of each is gone
    mhz: int


class CpuProvider:
    resource, dimension = policies.CPU, fit.NUMA_CORES

    def __init__(self, ask: Ask, alignment: Alignment, capacity: Capacity, *, slowest: bool) -> None:
        """With `slowest`, it takes the cores that cost the least of the MHz budget."""
        self._tasks = {each: ask.tasks[each] for each in alignment.tasks if ask.tasks[each].cores}
        self._layout = capacity.layout
        self._mhz = capacity.core_mhz if slowest else None
        self._spares_whole_cores = any(task.full_cores for task in ask.tasks)

    def supply(self, draft: PinDraft) -> Supply:
        layout, wanted = self._layout, sum(task.cores for task in self._tasks.values())
        if all(task.full_cores for task in self._tasks.values()):
            capacity = [_count(_whole(cores, frozenset())) for cores in layout.physical_cores]
            free = [_count(_whole(cores, draft.taken_cores)) for cores in layout.physical_cores]
        else:
            capacity = [len(ids) for ids in layout.core_ids]
            free = [len(ids - draft.taken_cores) for ids in layout.core_ids]
        return Supply(self.resource, wanted, capacity, free)

    def take(self, draft: PinDraft, nodes: Sequence[int]) -> bool:
        by_node = [self._layout.physical_cores[node] for node in nodes]
        if mhz := self._mhz:
            pooled = (core for cores in by_node for core in cores)
            by_node = [tuple(sorted(pooled, key=lambda core: mhz[core.threads[0]]))]
        for number, task in sorted(self._tasks.items(), key=lambda pair: not pair[1].full_cores):
            chosen: list[int] = []
            if task.full_cores:
                whole = [each for cores in by_node for each in _whole(cores, draft.taken_cores)]
                _take_whole(chosen, whole, task.cores)
                if len(chosen) < task.cores:  # with the largest first, the sizes add up if they can
                    chosen.clear()
                    _take_whole(chosen, sorted(whole, key=lambda core: -len(core.threads)), task.cores)
            else:
                for cores in by_node:
                    self._take_any(chosen, cores, draft.taken_cores, task.cores)
            if len(chosen) < task.cores:
                return False
            draft.take_cores(number, chosen)
        return True

    def demands(self, draft: PinDraft) -> Iterator[TaskDemand]:
        alike: dict[_ThreadKind, list[int]] = {}  # siblings stay side by side
        for node, cores in enumerate(self._layout.physical_cores):
            for core in cores:
                size = len(core.threads) if _whole([core], draft.taken_cores) else 0
                for thread in core.threads:
                    if thread not in draft.taken_cores:
                        kind = _ThreadKind(node, size, self._mhz[thread] if self._mhz else 0)
                        alike.setdefault(kind, []).append(thread)

        def settle(task: int, kinds: Sequence[_ThreadKind], amounts: Sequence[int]) -> None:
            chosen: list[int] = []
            for kind, amount in zip(kinds, amounts, strict=True):
                chosen += [each for each in alike[kind] if each not in draft.taken_cores][:amount]
            draft.take_cores(task, chosen)

        for number, task in self._tasks.items():
            units = {kind: unit for kind in alike if (unit := kind.whole_size if task.full_cores else 1)}
            sources = [Source(k.node, {k: len(alike[k])}, unit, k.mhz * unit) for k, unit in units.items()]
            yield TaskDemand(task.cores, sources, partial(settle, number, list(units)))

    def _take_any(
        self, chosen: list[int], cores: Sequence[PhysicalCore], taken: frozenset[int], wanted: int
    ) -> None:
        if self._spares_whole_cores:
            _take_threads(chosen, sorted(cores, key=set(_whole(cores, taken)).__contains__), taken, wanted)
        elif self._mhz is None:
            take_any_cores(chosen, cores, taken, wanted)
        else:
            _take_threads(chosen, cores, taken, wanted)


def take_any_cores(
    chosen: list[int], cores: Sequence[PhysicalCore], taken: frozenset[int], wanted: int
) -> None:
    """Takes whole physical cores, then what is left of broken ones, so that the fewest are shared."""
    whole = _whole(cores, taken)
    spare = _take_whole(chosen, whole, wanted)
    if len(chosen) < wanted:
        unbroken = set(whole) if spare else ()
        _take_threads(chosen, [*(core for core in cores if core not in unbroken), *spare], taken, wanted)


def _take_threads(
    chosen: list[int], cores: Iterable[PhysicalCore], taken: frozenset[int], wanted: int
) -> None:
    for core in cores:
        if len(chosen) >= wanted:
            break
        if not taken.issuperset(core.threads):
            chosen += [each for each in core.threads if each not in taken and each not in chosen]
    del chosen[wanted:]


def _whole(cores: Iterable[PhysicalCore], taken: frozenset[int]) -> list[PhysicalCore]:
    return [core for core in cores if core.whole and taken.isdisjoint(core.threads)]


def _count(cores: Iterable[PhysicalCore]) -> int:
    return sum(len(core.threads) for core in cores)


def _take_whole(chosen: list[int], cores: Iterable[PhysicalCore], wanted: int) -> list[PhysicalCore]:
    """Takes whole cores, and returns those that were too large for what was still wanted."""
    spare = []
    for core in cores:
        if len(chosen) == wanted:
            break
        if len(chosen) + len(core.threads) <= wanted:
            chosen += core.threads
        else:
            spare.append(core)
    return spare


class MemoryProvider:
    resource, dimension = policies.MEMORY, fit.NUMA_MEMORY

    def __init__(self, ask: Ask, alignment: Alignment, capacity: Capacity, usage: Usage) -> None:
        self._ask = ask
        self._members = alignment.tasks
        self._layout = capacity.layout
        self._usage = usage

    def supply(self, draft: PinDraft) -> Supply | None:
        if self._layout.ordinary_memory_mb is None:
            return None
        tasks = [self._ask.tasks[each] for each in self._members]
        free = [self._free(draft, task) for task in tasks]
        wanted = peak((task.stages, task.memory_mb) for task in tasks)
        return Supply(self.resource, wanted, self._layout.ordinary_memory_mb, list(map(min, *free, free[0])))

    def take(self, draft: PinDraft, nodes: Sequence[int]) -> bool:
        """Takes memory in step with the task's cores as far as it is free, and the rest in order."""
        # Sidecars first: they need the same memory in every stage.
        for number in sorted(self._members, key=lambda each: -len(self._ask.tasks[each].stages)):
            task = self._ask.tasks[number]
            free = self._free(draft, task)
            cores = Counter(self._layout.position_of_core[core] for core in draft.cores.get(number, ()))
            held = {
                node: min(free[node], task.memory_mb * cores[node] // (task.cores or 1)) for node in nodes
            }
            missing = task.memory_mb - sum(held.values())
            for node in sorted(nodes, key=lambda node: not cores[node]):
                more = min(missing, free[node] - held[node])
                held[node] += more
                missing -= more
            if missing:
                return False
            draft.memory[number] = {node: mb for node, mb in sorted(held.items()) if mb}
        return True

    def demands(self, draft: PinDraft) -> Iterator[TaskDemand]:
        def settle(task: int, amounts: Sequence[int]) -> None:
            draft.memory[task] = {node: mb for node, mb in enumerate(amounts) if mb}

        for number in self._members:
            task = self._ask.tasks[number]
            # Where memory is not counted by node, tasks do not compete for it.
            rivals = self.resource if self._layout.ordinary_memory_mb else number
            sources = [
                Source(node, {(rivals, node, stage): free for stage in task.stages})
                for node, free in enumerate(self._free(draft, task))
            ]
            yield TaskDemand(task.memory_mb, sources, partial(settle, number))

    def _free(self, draft: PinDraft, task: TaskAsk) -> list[int]:
        """Returns what each node has free beside the allocation's other tasks that run with this one."""
        layout = self._layout
        if layout.ordinary_memory_mb is None:
            return [task.memory_mb] * len(layout.node_ids)
        own = [[0] * len(layout.node_ids) for _ in STAGES]
        for number, held in draft.memory.items():
            for stage in self._ask.tasks[number].stages:
                for node, mb in held.items():
                    own[stage][node] += mb
        used = self._usage.numa_memory_mb
        return [
            max(0, mb - used.get(node_id, 0) - max(own[stage][node] for stage in task.stages))
            for node, (node_id, mb) in enumerate(zip(layout.node_ids, layout.ordinary_memory_mb, strict=True))
        ]


class DeviceProvider:
    """The requests of one alignment that take the same share of the same instances."""

    dimension = fit.NUMA_DEVICES

    def __init__(
        self,
        pool: DevicePool,
        counts: dict[tuple[int, int], int],
        share: int,
        size: int,
        *,
        must_be_located: bool,
    ) -> None:
        """Unless they `must_be_located`, it has no opinion when those of known locality will not do."""
        self.resource = f"{pool.group.id} {min(counts)}"
        self._pool = pool
        self._counts = counts
        self._share = share
        self._size = size
        self._must_be_located = must_be_located

    def supply(self, draft: PinDraft) -> Supply | None:
        capacity, free = [0] * self._size, [0] * self._size
        for instance, node in self._pool.instances.items():
            if node is not None:
                capacity[node] += WHOLE_DEVICE // self._share
                free[node] += draft.free_share(self._pool.group.id, instance) // self._share
        wanted = sum(self._counts.values())
        has_opinion = self._must_be_located or sum(free) >= wanted
        return Supply(self.resource, wanted, capacity, free) if has_opinion else None

    def take(self, draft: PinDraft, nodes: Sequence[int]) -> bool:
        model, share = self._pool.group.id, self._share
        near = [each for wanted in nodes for each, node in self._pool.instances.items() if node == wanted]
        for request, count in self._counts.items():
            free = [each for each in near if draft.free_share(model, each) >= share]
            if len(free) < count:
                return False
            draft.take_devices(request, model, free[:count], share)
        return True

    def demands(self, draft: PinDraft) -> Iterator[TaskDemand]:
        model, share = self._pool.group.id, self._share
        free = {
            instance: node
            for instance, node in self._pool.instances.items()
            if draft.free_share(model, instance) >= share and (node is not None or not self._must_be_located)
        }

        def settle(request: tuple[int, int], amounts: Sequence[int]) -> None:
            draft.take_devices(request, model, list(compress(free, amounts)), share)

        sources = [
            Source(node, {(model, each): draft.free_share(model, each)}, share) for each, node in free.items()
        ]
        for request, count in self._counts.items():
            yield TaskDemand(count * share, sources, partial(settle, request))
