"""Random placements and releases on one machine, judged from the records alone and by brute force."""

from collections import Counter
from itertools import combinations, product
from random import Random

import pytest

from corral.fsm import snapshot
from corral.fsm.commands import StopJob
from support.invariants import contents
from support.machine import Machine
from support.machines import gpus, numa_job, numa_node, numa_task, sample_machines, sample_node
from support.outside import needs_outside_files

BLOCKS = [
    {},
    *({"affinity": each} for each in ("none", "prefer", "require")),
    *({"policy": each} for each in ("none", "best-effort", "restricted", "single-numa-node", "numeric")),
]
OWN_MACHINES = {
    "one node": numa_node(cores=(12,), smt=2, devices=[gpus(0, 0)]),
    "two sockets": numa_node(
        cores=(16, 16), smt=2, devices=[gpus(0, 0, 1, 1), gpus(1, kind="nic", name="cx")]
    ),
    "uneven": numa_node(
        cores=(8, 4, 12, 0), memory_mb=(900, 4000, 2000, 5000), ids=(0, 2, 33, 255), devices=[gpus(2, 33)]
    ),
    "twelve nodes": numa_node(cores=(4,) * 12, smt=2, devices=[gpus(*range(0, 12, 2))]),
}


class Books:
    """What is free on each NUMA node, counted afresh from the live allocations."""

    def __init__(self, node, tasks):
        topology = node.node_resources.processors.topology
        self.nodes = topology.nodes
        self.home = {core.id: core.node_id for core in topology.cores}
        self.siblings = {}
        for core in topology.cores:
            self.siblings.setdefault((core.socket_id, core.physical_core_id), set()).add(core.id)
        self.models = {group.id: group for group in node.node_resources.devices}
        self.home |= {
            (m, i.id): i.locality.numa_node for m, group in self.models.items() for i in group.instances
        }
        self.memory = Counter(dict(zip(self.nodes, topology.node_memory_mb, strict=True)))
        self.taken = Counter()
        for task in tasks:
            self.taken.update([*task.cores, *((d.model, i) for d in task.devices for i in d.device_ids)])
            self.memory.subtract(dict(zip(task.numa_nodes, task.numa_memory_mb, strict=True)))

    def cores(self, full):
        """Units that can be taken, by their first id and size."""
        units = self.siblings.values() if full else ({core} for ids in self.siblings.values() for core in ids)
        return [(min(unit), len(unit)) for unit in units if not any(self.taken[core] for core in unit)]

    def free(self, wants):
        """For each resource, and for each model that would serve, (wanted, amounts by node)."""
        cores = Counter()
        for core, size in self.cores(bool(wants.numa and wants.numa.full_cores)):
            cores[self.home[core]] += size
        devices = [
            [
                (
                    request.count,
                    Counter(self.home[m, i.id] for i in group.instances if not self.taken[m, i.id]),
                )
                for m, group in self.models.items()
                if group.type == request.name
            ]
            for request in wants.devices
        ]
        return [
            [(wants.cores, cores), (wants.memory_mb, self.memory), *models] for models in product(*devices)
        ]

    def masks(self, width):
        return combinations(self.nodes, width)


def least(wanted, amounts):
    largest = sorted(amounts.values(), reverse=True)
    return next((count for count in range(1, len(largest) + 1) if sum(largest[:count]) >= wanted), 99)


def bound(wants, resources):
    """Those of a task's resources that its block holds to few nodes."""
    numa = wants.numa
    if numa is None or {numa.affinity, numa.policy} & {"none", "prefer", "best-effort"}:
        return []
    with_devices = numa.devices or numa.policy in ("restricted", "single-numa-node")
    return resources if with_devices else resources[:2] if numa.affinity or numa.policy else []


def allowed_width(wants, idle):
    if wants.numa.affinity == "require" or wants.numa.policy == "single-numa-node":
        return 1
    return max(least(*each) for each in bound(wants, idle))


def brute_force_places(wants, books, idle_books):
    full = bool(wants.numa and wants.numa.full_cores)
    for free, idle in zip(books.free(wants), idle_books.free(wants), strict=True):
        held = bound(wants, free)
        if any(amounts.total() < wanted for wanted, amounts in free):
            continue
        for mask in books.masks(allowed_width(wants, idle)) if held else [books.nodes]:
            sums = {0}
            for _, size in (unit for unit in books.cores(full) if books.home[unit[0]] in mask):
                sums |= {total + size for total in sums}
            if wants.cores in sums and all(
                sum(amounts[n] for n in mask) >= wanted for wanted, amounts in held
            ):
                return True
    return False


def check_placed(wants, task, idle_books):
    assert (len(task.cores), sum(task.numa_memory_mb)) == (wants.cores, wants.memory_mb)
    assert [(d.type, len(d.device_ids)) for d in task.devices] == [(r.name, r.count) for r in wants.devices]
    if wants.numa and wants.numa.full_cores:
        assert all(
            ids <= set(task.cores) or ids.isdisjoint(task.cores) for ids in idle_books.siblings.values()
        )
    homes = [{idle_books.home[core] for core in task.cores}, set(task.numa_nodes)]
    homes += ({idle_books.home[d.model, each] for each in d.device_ids} for d in task.devices)
    if held := bound(wants, homes):
        assert len(set().union(*held)) <= max(allowed_width(wants, idle) for idle in idle_books.free(wants))


def random_task(random, name, node):
    topology = node.node_resources.processors.topology
    scale = random.choice([0.1, 0.3, 0.6, 1.0, 1.7, 2.5])
    cores = random.randint(1, max(1, round(scale * max(Counter(c.node_id for c in topology.cores).values()))))
    memory_mb = random.randint(16, round(random.choice([0.05, 0.5, 1.5]) * max(topology.node_memory_mb)))
    kinds = sorted({group.type for group in node.node_resources.devices})
    wants = {kind: random.choice([1, 1, 2]) for kind in kinds if random.random() < 0.3}
    block = dict(random.choice(BLOCKS))
    if block and random.random() < 0.25:
        block["full_cores"] = True
    if block.get("affinity") == "require" and random.random() < 0.6:
        block["devices"] = tuple(wants)
    return numa_task(name, cores, memory_mb, wants=wants, **block)


def play(node, seed, steps):
    random, machine, idle_books = Random(seed), Machine(node), Books(node, [])
    live, outcomes = {}, Counter()
    for step in range(steps):
        while live and random.random() < 0.45:
            machine.report(live.pop(random.choice(list(live))), "complete")
        before = Books(node, [task for alloc in live.values() for task in alloc.resources.tasks])
        tasks = [random_task(random, name, node) for name in "abc"[: random.choice([1, 1, 1, 2, 3])]]
        machine.run(numa_job(f"job{step}", *tasks))

        placed = machine.live(f"job{step}")
        outcomes[bool(placed)] += 1
        if placed:
            live[step] = placed[0]
            for wanted, given in zip(tasks, placed[0].resources.tasks, strict=True):
                check_placed(wanted.resources, given, idle_books)
            after = Books(node, [task for alloc in live.values() for task in alloc.resources.tasks])
            assert max(after.taken.values()) == 1 and min(after.memory.values()) >= 0
        else:
            machine.do(StopJob("default", f"job{step}"))
            if len(tasks) == 1 and len(before.nodes) <= 4:
                assert not brute_force_places(tasks[0].resources, before, idle_books), (
                    step,
                    tasks[0].resources,
                )
    assert min(outcomes[True], outcomes[False]) > steps / 50
    machine.schedule()
    assert contents(snapshot.restore(snapshot.capture(machine.state))) == contents(machine.state)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", OWN_MACHINES)
def test_streams(name, seed):
    play(OWN_MACHINES[name], seed, 300)


@needs_outside_files
@pytest.mark.parametrize("number", range(8))
def test_streams_on_the_sample_machines(number):
    play(sample_node(list(sample_machines().values())[number]), number, 400)


def test_tasks_that_each_need_one_node_are_placed_whenever_any_arrangement_holds_them():
    random = Random(0)
    for _ in range(300):
        cores = tuple(random.randint(2, 9) for _ in range(random.randint(2, 4)))
        asks = [(random.randint(1, 6), random.randint(1, 8) * 1024) for _ in range(random.randint(2, 4))]
        machine = Machine(numa_node(cores=cores))

        machine.run(
            numa_job("web", *(numa_task(f"t{n}", *ask, affinity="require") for n, ask in enumerate(asks)))
        )

        def holds(homes, asks=asks, cores=cores):
            loads = [[a for a, home in zip(asks, homes, strict=True) if home == n] for n in range(len(cores))]
            return all(
                sum(c for c, _ in load) <= has and sum(m for _, m in load) <= 8192
                for load, has in zip(loads, cores, strict=True)
            )

        assert bool(machine.live()) == any(map(holds, product(range(len(cores)), repeat=len(asks))))
