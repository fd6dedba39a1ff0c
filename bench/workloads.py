"""Six workloads, each plain or mixed: `.venv/bin/python bench/workloads.py [--scale 10] [NAME ...]`

plain   like nodes and like jobs
mixed   nodes of four sizes; each job has its own size, and two dynamic ports
"""

import argparse
import asyncio
import signal
import statistics
import time
from collections import Counter
from contextlib import suppress
from math import ceil
from random import Random

import aiohttp
import targets
from nomad_rig import complete_node
from rig import count_of, run, running_rig

from support.api import job_json, node_json

_SPREAD_OUT = {
    "Constraints": [{"LTarget": "${node.class}", "Operand": "!=", "RTarget": "class-3"}],
    "Affinities": [{"LTarget": "${node.class}", "Operand": "=", "RTarget": "class-0", "Weight": 20}],
    "Spreads": [{"Attribute": "${meta.rack}", "Weight": 100}],
}
_MOST_IN_A_RACK = 5  # of one job, where 2 is even


class Mix:
    """Makes nodes and jobs that Nomad takes too, and remembers them."""

    def __init__(self, scale=1, *, is_mixed=False, patience_s=900):
        """A rate that takes longer than `patience_s` to measure raises TimeoutError."""
        self._scale, self._is_mixed, self._random = scale, is_mixed, Random(0)
        self.patience_s, self.made_nodes, self.made_jobs = patience_s, [], []

    def nodes(self, count, cpu=64_000):
        nodes = [complete_node(self._node(number, cpu)) for number in range(ceil(count * self._scale))]
        self.made_nodes += nodes
        return nodes

    def jobs(self, count, each=1, kind="batch", *, is_scaled=True, **fields):
        name, fields = (
            f"job-{self._random.getrandbits(32):x}",
            {"Type": kind, "Datacenters": ["dc1"], **fields},
        )
        count = ceil(count * self._scale) if is_scaled else count
        jobs = [self._job(f"{name}-{number}", each, **fields) for number in range(count)]
        self.made_jobs += jobs
        return jobs

    def _node(self, number, cpu):
        size = self._random.choice((0.5, 1, 1.5, 2)) if self._is_mixed else 1
        has = {"Cpu": {"CpuShares": round(cpu * size), "TotalCpuCores": round(32 * size)}}
        place = {"NodeClass": f"class-{number % 4}", "Meta": {"rack": f"r{number % 50}"}}
        return node_json(f"node-{number}", memory_mb=round(262_144 * size), resources=has, **place)

    def _job(self, name, count, **fields):
        if not self._is_mixed:
            return job_json(name, count=count, task={"Resources": {"CPU": 500, "MemoryMB": 512}}, **fields)
        size = {"CPU": self._random.randint(100, 900), "MemoryMB": self._random.randint(64, 4096)}
        ports = {"Networks": [{"DynamicPorts": [{"Label": "http"}, {"Label": "admin"}]}]}
        return job_json(name, count=count, task={"Resources": size}, group=ports, **fields)


async def rate_of(rig, jobs, work, patience_s=900):
    """Allocations placed each second, from the start of `work` until all are."""
    started = time.monotonic()
    async with asyncio.timeout(patience_s):
        await work
        return sum(map(count_of, jobs)) / (await rig.await_placed(jobs) - started)


async def check_placements(rig, mix):
    """Checks that each index is placed once, no node is overcommitted, and each job's rules were kept."""
    nodes, jobs = ({each["ID"]: each for each in made} for made in (mix.made_nodes, mix.made_jobs))
    allocs = [
        a for a in await rig.call("GET", "allocations?task_states=false") if a["DesiredStatus"] == "run"
    ]
    wanted = [f"{name}.g[{index}]" for name, job in jobs.items() for index in range(count_of(job))]
    assert Counter(alloc["Name"] for alloc in allocs) == Counter(wanted), (
        "an allocation is missing or doubled"
    )
    mhz, mb, by_rack = Counter(), Counter(), Counter()
    for alloc in allocs:
        job, node = jobs[alloc["JobID"]], nodes[alloc["NodeID"]]
        asked, has = job["TaskGroups"][0]["Tasks"][0]["Resources"], node["NodeResources"]
        mhz[node["ID"]] += asked["CPU"]
        mb[node["ID"]] += asked["MemoryMB"]
        assert mhz[node["ID"]] <= has["Cpu"]["CpuShares"], "a node's CPU is overcommitted"
        assert mb[node["ID"]] <= has["Memory"]["MemoryMB"], "a node's memory is overcommitted"
        if "Spreads" in job:
            assert node["NodeClass"] != "class-3", "a constraint was ignored"
            by_rack[job["ID"], node["Meta"]["rack"]] += 1
    assert max(by_rack.values(), default=0) <= _MOST_IN_A_RACK, "a spread was ignored"


async def place(rig, mix, nodes, jobs, connections):
    await rig.register(nodes)
    return await rate_of(rig, jobs, rig.submit(jobs, connections), mix.patience_s)


async def bulk(rig, mix):
    return await place(rig, mix, mix.nodes(2000), mix.jobs(40, 500), 4)


async def small(rig, mix):
    return await place(rig, mix, mix.nodes(1000), mix.jobs(2000), 32)


async def spread(rig, mix):
    return await place(rig, mix, mix.nodes(2000), mix.jobs(20, 100, "service", **_SPREAD_OUT), 4)


async def unblock(rig, mix):
    jobs, nodes = mix.jobs(1000), mix.nodes(50, cpu=10_000)
    await rig.submit(jobs, 32)
    while len(await rig.call("GET", "evaluations?status=blocked")) < len(jobs):
        await asyncio.sleep(0.5)
    return await rate_of(rig, jobs, rig.register(nodes, connections=1), mix.patience_s)


async def ms_to_place(rig, job):
    started = time.monotonic()
    await rig.submit([job], 1)
    await rig.await_job(job)
    return 1000 * (time.monotonic() - started)


async def latencies(rig, mix):
    await rig.register(mix.nodes(1000))
    return [await ms_to_place(rig, job) for job in mix.jobs(200, is_scaled=False)]


async def latency(rig, mix):
    return statistics.median(await latencies(rig, mix))


async def failover(rig, mix):
    await rig.register(mix.nodes(200))
    victim, [job] = rig.leader, mix.jobs(1, is_scaled=False)
    rig.leader = next(server for server in rig.cluster.servers if server is not victim)
    victim.send_signal(signal.SIGKILL)
    started = time.monotonic()
    async with asyncio.timeout(mix.patience_s):
        while True:
            with suppress(aiohttp.ClientError):  # Nomad refuses a write that it cannot pass on
                await ms_to_place(rig, job)
                break
            await asyncio.sleep(0.01)
    ms = 1000 * (time.monotonic() - started)
    await victim.wait()
    return ms


RATES, TIMES = (bulk, small, spread, unblock), (latency, failover)
WORKLOADS = {each.__name__: each for each in RATES + TIMES}


async def measure(name, mix):
    """Its figure, the leader's MB, and the longest loop lag of any server, in ms."""
    async with running_rig(heartbeat_ttl="1h") as rig:
        figure = await WORKLOADS[name](rig, mix)
        return figure, rig.memory_mb(), 1000 * max(await rig.of_each_server("loop_lag_longest_seconds"))


def medians(name, rounds, scale=1, *, is_mixed=False):
    """The lag is the longest of all rounds."""
    figures, sizes, lags = zip(
        *(run(measure(name, Mix(scale, is_mixed=is_mixed))) for _ in range(rounds)), strict=True
    )
    return statistics.median(figures), statistics.median(sizes), max(lags)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for name in args.names:
        plain, mixed = (medians(name, args.rounds, args.scale, is_mixed=each)[0] for each in (False, True))
        unit = "/s" if WORKLOADS[name] in RATES else "ms"
        targets.show(f"{name}, plain", plain, unit)
        targets.show(f"{name}, mixed", mixed, unit)
        if name == "bulk":
            targets.at_least("  the mixed rate, over the plain", mixed / plain, 0.5)
    targets.finish()


if __name__ == "__main__":
    main()
