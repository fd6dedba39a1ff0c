"""Three real servers with default settings, and what the benchmarks do to them."""

import asyncio
import gc
import logging
import multiprocessing
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import msgspec
import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corral.cli.daemon.lifetime import raise_open_file_limit
from corral.client.servers import Servers
from corral.client.simulated.fleet import run_fleet
from corral.client.simulated.layouts import simulated_node
from support.processes import Cluster

_LIVE = "Starting", "Running"
_SPAWN = multiprocessing.get_context("spawn")


def run(main):
    raise_open_file_limit()
    gc.set_threshold(50_000, 20, 100)  # or this process would measure its own pauses
    return uvloop.run(main)


def count_of(job):
    return sum(group["Count"] for group in job["TaskGroups"])


def _count_in(summary, states=_LIVE):
    return sum(group[state] for group in summary["Summary"].values() for state in states)


class Rig:
    def __init__(self, cluster, http, leader):
        self.cluster, self.http, self.leader = cluster, http, leader
        self.registered_at = {}  # the index of each job that it has submitted
        self.longest_heartbeat_s = _SPAWN.RawValue("d")  # of any simulated node, with its retries

    @classmethod
    @asynccontextmanager
    async def around(cls, cluster):
        """Runs a cluster that has yet to be started."""
        connector = aiohttp.TCPConnector(limit=0, ssl=cluster.servers[0].trusts)
        timeout = aiohttp.ClientTimeout(total=900)
        async with cluster, aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
            yield cls(cluster, http, await cluster.leader())

    async def call(self, method, path, body=None, *, server=None):
        url, data = f"{(server or self.leader).url}/v1/{path}", body and msgspec.json.encode(body)
        while True:
            async with self.http.request(method, url, data=data) as reply:
                if reply.status != 429:
                    reply.raise_for_status()
                    return msgspec.json.decode(await reply.read())
            await asyncio.sleep(float(reply.headers["Retry-After"]))

    async def put_all(self, path, bodies, connections, on_answer=lambda _body, _answer: None):
        async def put_each():
            for body in left:
                on_answer(body, await self.call("PUT", path, body))

        left = iter(bodies)
        await asyncio.gather(*(put_each() for _ in range(connections)))

    async def register(self, nodes, connections=32):
        await self.put_all("nodes", ({"Node": node} for node in nodes), connections)

    async def submit(self, jobs, connections):
        def note(body, answer):
            self.registered_at[body["Job"]["ID"]] = answer["JobModifyIndex"]

        await self.put_all("jobs", ({"Job": job} for job in jobs), connections, note)

    async def await_job(self, job, states=_LIVE):
        """Waits until a job has all its allocations in these states, and returns the index of that."""
        index = 0
        while True:
            summary = await self.call("GET", f"job/{job['ID']}/summary?index={index}")
            index = summary["ModifyIndex"]
            if _count_in(summary, states) == count_of(job):
                return index

    async def await_placed(self, jobs):
        """Waits until each job has just what it asks for, and returns a time by which that was so.

        A list of all is costly, so it waits for the last, and the list then shows if any other came later.
        """
        late = sorted(jobs, key=lambda job: -self.registered_at[job["ID"]])
        watched = late[:1]
        while True:
            index, seen_at = max([await self.await_job(job) for job in watched]), time.monotonic()
            summaries = {row["ID"]: row["JobSummary"] for row in await self.call("GET", "jobs")}
            if not (late := [job for job in late if _count_in(summaries[job["ID"]]) != count_of(job)]):
                last = max(summaries[job["ID"]]["ModifyIndex"] for job in jobs)
                return seen_at if last <= index else time.monotonic()
            watched = late[:: max(1, len(late) // 20)]

    async def metrics(self, server=None):
        gauges = (await self.call("GET", "metrics", server=server))["Gauges"]
        return {each["Name"].removeprefix("corral_"): each["Value"] for each in gauges}

    async def of_each_server(self, name):
        return [(await self.metrics(server))[name] for server in self.cluster.live_servers]

    def memory_mb(self, server=None, *, peak=False):
        status = Path(f"/proc/{(server or self.leader).pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024

    def nodes_marked_down(self):
        return sum(server.log.count("is marked down") for server in self.cluster.servers)

    @asynccontextmanager
    async def simulating(self, count, *, take_work):
        """Runs nodes that heartbeat through any server, from a process of their own."""
        before, urls = (await self.metrics())["state_nodes"], [server.url for server in self.cluster.servers]
        with _process(_simulate, count, urls, take_work, self.longest_heartbeat_s):
            while (await self.metrics())["state_nodes"] < before + count:
                await asyncio.sleep(0.5)
            yield


@asynccontextmanager
async def running_rig(heartbeat_ttl="10s"):
    """Runs three servers. Nodes that are only registered need a long TTL."""
    with tempfile.TemporaryDirectory() as root:
        async with Rig.around(Cluster(Path(root), heartbeat_ttl=heartbeat_ttl, print_logs=False)) as rig:
            yield rig


@contextmanager
def _process(target, *args):
    process = _SPAWN.Process(target=target, args=args, daemon=True)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def _simulate(count, urls, take_work, longest_heartbeat_s):
    async def timed(servers, method, path, *args, call=Servers.call, **options):
        began = time.monotonic()
        answer = await call(servers, method, path, *args, **options)
        if path.endswith("/heartbeat"):
            longest_heartbeat_s.value = max(longest_heartbeat_s.value, time.monotonic() - began)
        return answer

    Servers.call = timed
    logging.disable(logging.WARNING)  # each node would say that a server has gone
    gc.disable()  # a scan of thousands of nodes would count as a slow heartbeat
    nodes = (simulated_node(number, "bench") for number in range(count))
    run(run_fleet(nodes, urls, take_work=take_work, batch_runs_s=3600))
