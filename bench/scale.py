"""Two million allocations on 6,100 nodes that heartbeat: `.venv/bin/python bench/scale.py`

place   2,000 services of 1,000 fill most of the cluster. Then, at that size: a page of each list, a saved
        snapshot, a follower's restart, a follower that has lost its data, and the death of the leader
run     200 such services, sent at once, which the nodes also fetch and report running

It needs about 8 GB of memory.
"""

import argparse
import asyncio
import shutil
import time
from contextlib import contextmanager, suppress

import aiohttp
import targets
from rig import run, running_rig
from workloads import rate_of

from support.api import job_json

NODES, JOBS, COUNT = 6100, 2000, 1000
LISTS = "jobs", "nodes", "allocations", "evaluations", "deployments"


def services(count, each=COUNT, name="service"):
    task = {"Resources": {"CPU": 250, "MemoryMB": 256}}
    return [job_json(f"{name}-{number}", count=each, task=task) for number in range(count)]


@contextmanager
def timed(what):
    started = time.monotonic()
    yield
    targets.show(what, time.monotonic() - started, "s")


async def report_health(rig, term):
    peak_mb = max(rig.memory_mb(server, peak=True) for server in rig.cluster.live_servers)
    targets.at_most("  the most memory of a server", peak_mb, 1500, "MB")
    targets.at_most("  elections", max(await rig.of_each_server("raft_term")) - term, 0)
    targets.at_most("  nodes marked down", rig.nodes_marked_down(), 0)


async def longest_lag_ms(rig):
    return 1000 * max(await rig.of_each_server("loop_lag_longest_seconds"))


async def place(share):
    async with running_rig() as rig, rig.simulating(round(NODES * share), take_work=False):
        term, jobs = (await rig.metrics())["raft_term"], services(round(JOBS * share))
        rate = await rate_of(rig, jobs, rig.submit(jobs, 4))
        targets.at_most(f"placing {len(jobs) * COUNT:,}", len(jobs) * COUNT / rate, 90, "s")
        targets.at_most("  the longest loop lag", await longest_lag_ms(rig), 100, "ms")
        await report_health(rig, term)

        for name in LISTS:
            with timed(f"a page of 100 {name}"):
                assert len(await rig.call("GET", f"{name}?per_page=100")) == 100
        with timed("saving a snapshot"):
            async with rig.http.get(f"{rig.leader.url}/v1/operator/snapshot", raise_for_status=True) as reply:
                size = sum([len(piece) async for piece in reply.content.iter_any()])
        targets.show("  its size", size / 2**20, "MB")

        follower = next(server for server in rig.cluster.servers if server is not rig.leader)
        await follower.kill()
        with timed("a follower's restart"):
            await rejoin(rig, follower)
        await follower.kill()
        shutil.rmtree(follower.data_dir)
        follower.args += "--join", ",".join(rig.cluster.by_raft_address)
        with timed("a follower catching up from nothing"):
            await rejoin(rig, follower)
        await report_health(rig, term)

        with timed("from the leader's death to a new placement"):
            await rig.leader.kill()  # a process of this size takes a while to end
            rig.leader, [job] = follower, services(1, 1, "after")
            await rig.submit([job], 1)
            await rig.await_job(job)
        term = max(await rig.of_each_server("raft_term"))
        await asyncio.sleep(30)  # in which a node that had lost touch would be marked down
        targets.show("  the longest loop lag since the start", await longest_lag_ms(rig), "ms")
        await report_health(rig, term)


async def rejoin(rig, server):
    """Starts a server, and waits until it has all that the leader had, and votes."""
    index = (await rig.metrics())["state_index"]
    server.spawn()
    while True:
        with suppress(aiohttp.ClientError):
            if (await rig.metrics(server))["state_index"] >= index:
                members = (await rig.call("GET", "operator/raft/configuration"))["Servers"]
                if all(each["Voter"] for each in members):
                    return
        await asyncio.sleep(0.1)


async def run_on_nodes(share):
    async with running_rig() as rig, rig.simulating(round(NODES * share), take_work=True):
        term, jobs = (await rig.metrics())["raft_term"], services(round(200 * share))
        while sum(await rig.of_each_server("blocking_queries")) < round(NODES * share):
            await asyncio.sleep(0.5)

        rig.longest_heartbeat_s.value, started = 0, time.monotonic()
        await rig.submit(jobs, len(jobs))
        for job in jobs:
            await rig.await_job(job, states=["Running"])
        targets.at_most(
            f"{len(jobs) * COUNT:,} sent at once are running after", time.monotonic() - started, 64, "s"
        )
        targets.at_most("  the longest heartbeat", rig.longest_heartbeat_s.value, 1, "s")
        targets.show("  the longest loop lag", await longest_lag_ms(rig), "ms")
        await report_health(rig, term)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["place", "run"])
    parser.add_argument("--share", type=float, default=1, help="of the nodes and jobs")
    args = parser.parse_args()
    for part in args.parts:
        run({"place": place, "run": run_on_nodes}[part](args.share))
    targets.finish()


if __name__ == "__main__":
    main()
