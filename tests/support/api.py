"""A real one-member server behind the HTTP API on loopback, and request bodies to send to it."""

import asyncio
import json
import random
import socket
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from yarl import URL

from corral.api.app import serve_http
from corral.api.call import AccessSettings
from corral.server.io.clock import Clock
from corral.server.io.disk import LocalDisk
from corral.server.io.network import TcpNetwork
from corral.server.sealing import is_all_sealed
from corral.server.server import Server

LOOPBACK = "127.0.0.1"
HEARTBEAT_TTL_S = 3600


def task_json(name="t", **fields):
    return {"Name": name, "Driver": "raw_exec", "Config": {"command": "/bin/true"}, **fields}


def group_json(name="g", *, task=None, **fields):
    return {"Name": name, "Tasks": [task_json(**(task or {}))], **fields}


def job_json(job_id="web", *, count=1, group=None, task=None, **fields):
    """A service job of one group with one task. `group` and `task` hold more fields for those."""
    return {"ID": job_id, "TaskGroups": [group_json(task=task, Count=count, **(group or {}))], **fields}


def node_json(name="n1", *, memory_mb=65536, resources=None, **fields):
    return {
        "ID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Name": name,
        "Drivers": {"raw_exec": {"Detected": True, "Healthy": True}},
        "NodeResources": {
            "Cpu": {"CpuShares": 400_000, "TotalCpuCores": 4},
            "Memory": {"MemoryMB": memory_mb},
            "Disk": {"DiskMB": 10_000_000},
            "NodeNetworks": [{"Addresses": [{"Alias": "default", "Address": LOOPBACK}]}],
            **(resources or {}),
        },
        **fields,
    }


@dataclass
class Reply:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)

    @property
    def index(self):
        return int(self.headers["X-Nomad-Index"])


class Api:
    def __init__(self, server, url, session):
        self.server, self.url, self.session = server, url, session

    async def call(self, method, path, body=None, **options):
        url = URL(f"{self.url}/v1/{path}", encoded=True)
        async with self.session.request(method, url, json=body, **options) as reply:
            return Reply(reply.status, reply.headers, await reply.text())

    async def get(self, path):
        return (await self.call("GET", path)).json

    async def put(self, path, body):
        return (await self.call("PUT", path, body)).json

    async def ids(self, path):
        return [row["ID"] for row in await self.get(path)]

    async def until(self, path, holds):
        """Follow a blocking query until its result passes."""
        index = 0
        while True:
            reply = await self.call("GET", f"{path}{'&' if '?' in path else '?'}index={index}")
            if holds(reply.json):
                return reply.json
            index = reply.index

    async def block(self, path):
        """A task for the answer to the next change, once the server holds the query."""
        index, before = (await self.call("GET", path)).index, len(self.server.watchers)
        answer = asyncio.create_task(self.call("GET", f"{path}{'&' if '?' in path else '?'}index={index}"))
        await eventually(lambda: len(self.server.watchers) > before or answer.done())
        assert not answer.done(), f"the query did not block: {answer.result().text[:200]}"
        return answer

    async def add_node(self, *args, **fields):
        node = node_json(*args, **fields)
        await self.put("nodes", {"Node": node})
        return node

    async def run_job(self, *args, **fields):
        """Returns the evaluation, once the scheduler is done with it."""
        receipt = await self.put("jobs", {"Job": job_json(*args, **fields)})
        return await self.settled(receipt["EvalID"])

    async def settled(self, eval_id):
        return await self.until(f"evaluation/{eval_id}", lambda each: each["Status"] != "pending")

    async def report(self, node, alloc_id, status, **fields):
        allocs = [{"ID": alloc_id, "ClientStatus": status, **fields}]
        body = {"SecretID": node["SecretID"], "Allocs": allocs}
        return await self.call("PUT", f"node/{node['ID']}/allocations", body)


async def eventually(holds):
    async with asyncio.timeout(30):
        while not holds():
            await asyncio.sleep(0.002)


def free_address():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return f"{LOOPBACK}:{probe.getsockname()[1]}"


@asynccontextmanager
async def running_server(data_dir, *, absent_peers=()):
    """With absent peers it never finds a leader."""
    address = free_address()
    server = Server(
        name="one",
        address=address,
        peers=[address, *absent_peers],
        cluster_key=bytes(32),
        heartbeat_ttl_s=HEARTBEAT_TTL_S,
        clock=Clock(),
        disk=LocalDisk(data_dir),
        network=TcpNetwork(),
        random=random.SystemRandom(),
    )
    await server.start()
    try:
        await eventually(lambda: absent_peers or is_all_sealed(server.state))  # the last of its own writes
        yield server
    finally:
        await server.stop()


@asynccontextmanager
async def running_api(data_dir, *, join_key=None, access=None, audit=None, **options):
    async with (
        running_server(data_dir, **options) as server,
        serve_http(
            server, host=LOOPBACK, port=0, access=access or AccessSettings(join_key), audit=audit
        ) as port,
        aiohttp.ClientSession() as session,
    ):
        yield Api(server, f"http://{LOOPBACK}:{port}", session)
