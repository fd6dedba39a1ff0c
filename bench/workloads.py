"""Six workloads, each plain or mixed: `.venv/bin/python bench/workloads.py [--scale 10] [NAME ...]`

plain   like nodes and like jobs
mixed   nodes of four sizes; each job has its own size, and two dynamic ports
"""

import argparse
import asyncio
import signal
import statistics
import time
from random import Random

from rig import count_of, run, running_rig

from support.api import job_json, node_json

_SPREAD_OUT = {
    "Constraints": [{"LTarget": "${node.class}", "Operand": "!=", "RTarget": "class-3"}],
    "Affinities": [{"LTarget": "${node.class}", "Operand": "=", "RTarget": "class-0", "Weight": 20}],
    "Spreads": [{"Attribute": "${meta.rack}", "Weight": 100}],
}


class Mix:
    def __init__(self, scale=1, *, is_mixed=False):
        self._scale, self._is_mixed, self._random = scale, is_mixed, Random(0)

    def nodes(self, count, cpu=64_000):
        return [self._node(number, cpu) for number in range(round(count * self._scale))]

    def jobs(self, count, each=1, kind="batch", **fields):
        name = f"job-{self._random.getrandbits(32):x}"
        return [
            self._job(f"{name}-{n}", each, Type=kind, **fields) for n in range(round(count * self._scale))
        ]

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


async def rate_of(rig, jobs, work):
    """Allocations placed each second, from the start of `work` until all are."""
    before, wanted, started = (
        (await rig.metrics())["state_allocs"],
        sum(map(count_of, jobs)),
        time.monotonic(),
    )
    await work
    await rig.await_allocs(before + wanted)
    seconds = time.monotonic() - started
    await rig.check_placed(jobs)
    return wanted / seconds


async def place(rig, nodes, jobs, connections):
    await rig.register(nodes)
    return await rate_of(rig, jobs, rig.submit(jobs, connections))


async def bulk(rig, mix):
    return await place(rig, mix.nodes(2000), mix.jobs(40, 500), 4)


async def small(rig, mix):
    return await place(rig, mix.nodes(1000), mix.jobs(2000), 32)


async def spread(rig, mix):
    return await place(rig, mix.nodes(2000), mix.jobs(20, 100, "service", **_SPREAD_OUT), 4)


async def unblock(rig, mix):
    jobs = mix.jobs(1000)
    await rig.submit(jobs, 32)
    while (await rig.metrics())["blocked_evals_blocked"] < len(jobs):
        await asyncio.sleep(0.1)
    return await rate_of(rig, jobs, rig.register(mix.nodes(50, cpu=10_000), connections=1))


async def ms_to_place(rig, job):
    started = time.monotonic()
    await rig.submit([job], 1)
    await rig.await_job(job)
    return 1000 * (time.monotonic() - started)


async def latency(rig, mix):
    await rig.register(mix.nodes(1000))
    return statistics.median([await ms_to_place(rig, job) for job in mix.jobs(200)])


async def failover(rig, mix):
    await rig.register(mix.nodes(200))
    victim, job = rig.leader, mix.jobs(10)[0]
    rig.leader = next(server for server in rig.cluster.servers if server is not victim)
    victim.send_signal(signal.SIGKILL)
    ms = await ms_to_place(rig, job)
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
        form = "{:8,.0f}/s" if WORKLOADS[name] in RATES else "{:7,.1f} ms"
        print(f"{name:8} plain {form.format(plain)}   mixed {form.format(mixed)}", flush=True)


if __name__ == "__main__":
    main()
