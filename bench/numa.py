"""What NUMA-aware placement costs. Run it with nothing else running: `.venv/bin/python bench/numa.py`

rate     The same batch jobs with `require` and without cores, on 2,000 two-socket nodes, through three
         real servers. Once on idle nodes, and once after a mix of jobs has left the nodes unlike.
latency  Choosing cores, memory and GPUs on a machine of 24 NUMA nodes, under random arrivals and ends.
         An argument names a JSON file with another layout, as `support.machines.sample_node` reads it.
solver   Groups that are known to fit, since their tasks were cut from a machine of four NUMA nodes: how
         many are placed without the integer program and with it, and how long the program takes.
"""

import json
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path
from random import Random

import msgspec
import targets
from rig import run, running_rig
from workloads import rate_of

from corral.fsm.fixups import canonical_node
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Usage
from corral.server.scheduler.place.assign import Assigner, SolverBudget
from support.api import job_json, node_json
from support.machines import gpus, node_with, numa_job, numa_node, numa_task, sample_node

NODES, JOBS, COUNT, ROUNDS = 2000, 40, 500, 3
REQUESTS = 3000
GROUPS = 300


def resources(cores, memory_mb, *, pinned):
    cpu = {"Cores": cores, "NUMA": {"Affinity": "require"}} if pinned else {"CPU": 1000 * cores}
    return {"Resources": {**cpu, "MemoryMB": memory_mb}}


async def placements_per_second(*, pinned, mixed):
    machine = numa_node(cores=(32, 32), memory_mb=131_072, smt=2).node_resources
    hardware = msgspec.json.decode(msgspec.json.encode(machine))
    random = Random(0)

    def jobs(prefix, count):
        sizes = [
            (random.randint(1, 4), random.randint(256, 4096)) if mixed else (2, 512) for _ in range(JOBS)
        ]
        return [
            job_json(f"{prefix}{n}", Type="batch", count=count, task=resources(*size, pinned=pinned))
            for n, size in enumerate(sizes)
        ]

    async def place(batch):
        return await rate_of(rig, batch, rig.submit(batch, 4))

    async with running_rig(heartbeat_ttl="1h") as rig:
        await rig.register(node_json(f"n{n}", resources=hardware) for n in range(NODES))
        if mixed:
            await place(jobs("before", COUNT // 5))
        return await place(jobs("job", COUNT))


def large_machine(path):
    """Returns a node with two GPUs on two of every three NUMA nodes: by default, blades in three racks."""
    if path:
        topology = sample_node(json.loads(Path(path).read_text())).node_resources.processors.topology
    else:

        def distance(a, b):
            return 10 if a == b else 50 if a // 2 == b // 2 else 65 if a // 8 == b // 8 else 79

        distances = tuple(tuple(distance(a, b) for b in range(24)) for a in range(24))
        node = numa_node(cores=(16,) * 24, memory_mb=32_768, smt=2, distances=distances)
        topology = node.node_resources.processors.topology
    return node_with("large", topology, [gpus(*[each for each in topology.nodes if each % 3] * 2)])


def choice_times_ms(node, policy):
    capacity, usage, random = Capacity.of(canonical_node(node)), Usage(), Random(0)
    held, times = [], []
    for _ in range(REQUESTS):
        while held and random.random() < 0.42:
            usage.remove(held.pop(random.randrange(len(held))))
        scale = random.choice([1, 2, 4, 8])
        job = numa_job(
            "job",
            cores=random.randint(1, 16 * scale),
            memory_mb=random.randint(1024, 32_768 * scale),
            wants={"gpu": random.randint(1, scale)},
            policy=policy,
        )
        started = time.perf_counter()
        answer = Assigner(Ask.of(job, job.task_groups[0]), random).assign(capacity, usage)
        times.append(1000 * (time.perf_counter() - started))
        if not isinstance(answer, str):
            usage.add(answer.resources)
            held.append(answer.resources)
    return times


def group_that_fits(random, tasks_per_node, fill):
    """Cuts this share of each NUMA node's 24 cores and 64 GB into tasks, and shuffles them."""

    def cut(total):
        cuts = sorted(random.sample(range(1, total), tasks_per_node - 1))
        return [after - before for before, after in pairwise([0, *cuts, total])]

    sizes = [size for _ in range(4) for size in zip(cut(int(24 * fill)), cut(int(64 * fill)), strict=True)]
    random.shuffle(sizes)
    tasks = (numa_task(f"t{n}", cores, 1024 * gb, affinity="require") for n, (cores, gb) in enumerate(sizes))
    job = numa_job("job", *tasks)
    return Ask.of(job, job.task_groups[0])


def solver_gain(tasks_per_node, fill):
    """Returns how many groups the search places alone, and the time of each that the solver then places."""
    capacity, random = Capacity.of(canonical_node(numa_node(cores=(24,) * 4, memory_mb=65_536))), Random(0)
    by_search, times_ms = 0, []
    for _ in range(GROUPS):
        ask = group_that_fits(random, tasks_per_node, fill)
        if not isinstance(Assigner(ask, random, SolverBudget(effort=0)).assign(capacity, Usage()), str):
            by_search += 1
            continue
        started = time.perf_counter()
        if not isinstance(Assigner(ask, random, SolverBudget()).assign(capacity, Usage()), str):
            times_ms.append(1000 * (time.perf_counter() - started))
    return by_search, times_ms


def main():
    for mixed in (False, True):
        rounds = [
            [run(placements_per_second(pinned=pinned, mixed=mixed)) for pinned in (False, True)]
            for _ in range(ROUNDS)
        ]
        plain, pinned = map(statistics.median, zip(*rounds, strict=True))
        label = "mixed sizes, used nodes" if mixed else "one size, idle nodes"
        targets.show(f"{label}, without cores", plain, "/s")
        targets.show(f"{label}, with `require`", pinned, "/s")
        targets.at_least("  the second, over the first", pinned / plain, 0.5)
    for policy in ("best-effort", "restricted", "single-numa-node", "numeric"):
        times = choice_times_ms(large_machine(sys.argv[1] if sys.argv[1:] else None), policy)
        p50, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        for name, ms in (("p50", p50), ("p99", p99), ("the longest", max(times))):
            targets.show(f"a choice by {policy}, {name}", ms, "ms")
    for tasks_per_node in (2, 4):
        for fill in (0.75, 0.9, 1):
            by_search, times = solver_gain(tasks_per_node, fill)
            label = f"of {GROUPS} groups of {4 * tasks_per_node} tasks that fill {fill:.0%}"
            targets.show(f"{label}, placed by the search", by_search)
            targets.show("  with the solver", by_search + len(times))
            if times:
                targets.show("  the solver's median time", statistics.median(times), "ms")
                targets.show("  its longest", max(times), "ms")
    targets.finish()


if __name__ == "__main__":
    main()
