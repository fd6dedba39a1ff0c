"""How costs grow with the cluster: `.venv/bin/python bench/growth.py`

size    three workloads, plain and mixed, at their usual size, and with ten times the nodes and jobs
crowd   bulk and small jobs on 10,000 nodes: first only registered, and then each with heartbeats and a
        blocking query of its own, through any server
"""

import argparse
import asyncio
import statistics
from itertools import product

import targets
from rig import run, running_rig
from workloads import Mix, medians, rate_of

from corral.client.simulated.layouts import simulated_node

CROWD = 10_000
BULK_ALLOCS = 20_000
LEAST_SHARE = 0.5  # of the usual rate. Work that followed what exists would leave a tenth
MOST_LAG_MS = 100


def size(rounds):
    for name, mix in product(("bulk", "small", "unblock"), ("plain", "mixed")):
        (rate, mb, lag), (large_rate, large_mb, large_lag) = (
            medians(name, rounds, scale, is_mixed=mix == "mixed") for scale in (1, 10)
        )
        targets.show(f"{name}, {mix}", rate, "/s")
        targets.at_least("  at ten times the size, as a share of that", large_rate / rate, LEAST_SHARE)
        targets.at_most("  the longest loop lag", lag, MOST_LAG_MS, "ms")
        targets.at_most("  the longest loop lag at ten times the size", large_lag, MOST_LAG_MS, "ms")
        if name == "bulk":
            idle = run(idle_mb())
            for used, count in ((mb, BULK_ALLOCS), (large_mb, 10 * BULK_ALLOCS)):
                targets.show(f"  for each of {count:,} allocations", (used - idle) * 2**20 / count, "bytes")


async def idle_mb():
    async with running_rig() as rig:
        return rig.memory_mb()


async def rates(rig, rounds):
    """Measures the rates. The jobs go to nodes of their own, so the crowd's queries only wait."""
    mix, found = Mix(), []
    nodes = [node | {"Datacenter": "work"} for node in mix.nodes(2000)]
    for count, each, connections in ((40, 500, 4), (2000, 1, 32)):
        turns = []
        for _ in range(rounds):
            await rig.register(nodes)  # which also counts as their heartbeat
            jobs = mix.jobs(count, each, Datacenters=["work"])
            turns.append(await rate_of(rig, jobs, rig.submit(jobs, connections)))
        found.append(statistics.median(turns))
    return found


async def quiet(rounds):
    async with running_rig(heartbeat_ttl="1h") as rig:
        await rig.register(simulated_node(number, "bench") for number in range(CROWD))
        return await rates(rig, rounds)


async def crowded(rounds):
    async with running_rig() as rig, rig.simulating(CROWD, take_work=True):
        while sum(await rig.of_each_server("blocking_queries")) < CROWD:
            await asyncio.sleep(1)
        await asyncio.sleep(10)  # until each has begun to heartbeat
        found = await rates(rig, rounds)
        return (
            found,
            1000 * max(await rig.of_each_server("loop_lag_longest_seconds")),
            rig.nodes_marked_down(),
        )


def crowd(rounds):
    alone, (together, lag, down) = run(quiet(rounds)), run(crowded(rounds))
    for name, before, after in zip(("bulk", "small"), alone, together, strict=True):
        targets.show(f"{name}, beside {CROWD:,} nodes that are only registered", before, "/s")
        targets.at_least("  in the crowd, as a share of that", after / before, LEAST_SHARE)
    targets.at_most("the longest loop lag in the crowd", lag, MOST_LAG_MS, "ms")
    targets.at_most("nodes marked down in the crowd", down, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["size", "crowd"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for part in args.parts:
        {"size": size, "crowd": crowd}[part](args.rounds)
    targets.finish()


if __name__ == "__main__":
    main()
