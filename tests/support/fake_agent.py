"""The agent's real HTTP routes and directories, with fakes for what would run there."""

import asyncio
import json
import socket
import uuid
from contextlib import asynccontextmanager

import aiohttp
from msgspec.structs import replace

from corral.client.allocdir.collector import AllocDirCollector
from corral.client.allocdir.directory import AllocDir
from corral.client.errors import NotRunning
from corral.client.interfaces import TaskUsage
from corral.client.node.metadata import Metadata
from corral.client.routes import files, meter
from corral.client.routes.app import serve_http
from corral.client.routes.authorizer import Authorizer
from corral.client.routes.context import RouteContext
from corral.client.state.assignment import AssignedAlloc, AssignedResources, AssignedTask
from corral.client.task.counts import TaskCounts
from corral.config.values import Address
from corral.fsm.fixups import canonical_resources
from corral.fsm.records.allocation import AllocatedDevices
from corral.web import streams
from support.api import LOOPBACK, Api
from support.builders import make_job, make_node, make_task

GPU = AllocatedDevices("nvidia", "gpu", "T4", ("GPU-a",))


def hurry(monkeypatch):
    monkeypatch.setattr(streams, "POLL_S", 0.002)
    monkeypatch.setattr(streams, "HEARTBEAT_S", 0.01)
    monkeypatch.setattr(meter, "MIN_SPAN_S", 0.001)


def watch_huge_file(agent, monkeypatch):
    """Makes `web/huge`. Returns how far each frame has read it, and an event for the end of the reading."""
    with open(agent.root / "web/huge", "wb") as file:
        file.truncate(2**34)
    frames, offsets, ended = files._frames, [], asyncio.Event()

    async def watched(*args):
        try:
            async for frame in frames(*args):
                offsets.append(frame.offset)
                yield frame
        finally:
            ended.set()

    monkeypatch.setattr(files, "_frames", watched)
    return offsets, ended


class FakeWorkload:
    """Its tasks are "web", which has a GPU, and "side"."""

    def __init__(self, alloc_id):
        job = make_job(group={"tasks": (make_task("web"), make_task("side"))})
        grant = AssignedResources({"web": AssignedTask(devices=(GPU,))})
        self.alloc = AssignedAlloc(alloc_id, "web.g[0]", job, "g", 1, grant)
        self.dead, self.calls, self.checks = set(), [], []
        self.readings = [{"web": TaskUsage(), "side": TaskUsage()}]  # the last one repeats

    def is_dead(self, task):
        return task in self.dead

    async def until_dead(self, task):
        while task not in self.dead:
            await asyncio.sleep(0.001)

    def restart(self, task, *, all_tasks):
        self._note("restart", task, all_tasks)

    async def signal(self, task, number):
        self._note("signal", task, number)

    async def usage(self):
        return self.readings.pop(0) if len(self.readings) > 1 else self.readings[0]

    def check_results(self):
        return self.checks

    def _note(self, verb, task, detail):
        if task in self.dead:
            raise NotRunning(f'task "{task}" is not running')
        self.calls.append((verb, task, detail))


class FakeAgent:
    """A node of four 1000 MHz cores and one allocation, and its own AllocManager and DeviceStatsReporter."""

    def __init__(self, data_dir, node_id=None, alloc_id=None):
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.address = Address(*probe.getsockname())
        node = make_node("worker", id=node_id or str(uuid.uuid4()))
        node = replace(node, node_resources=canonical_resources(node.node_resources))
        metadata = Metadata(data_dir / "metadata.json", {"rack": "r7"}, self._announce)
        authorizer = Authorizer(node, servers=None, acl_enabled=False)
        self.route_context = RouteContext(
            node,
            data_dir.resolve(),
            self,
            self,
            self._is_connected,
            metadata,
            authorizer,
            lambda: node,
            TaskCounts(),
        )
        self.announced = []
        self.collector = AllocDirCollector(data_dir.resolve() / "alloc", keep=50)
        self.connected, self.health_checks, self.collected = True, 0, []
        self.place(alloc_id or str(uuid.uuid4()))

    def place(self, alloc_id):
        self.id, self.workload = alloc_id, FakeWorkload(alloc_id)
        self.directory = AllocDir(self.route_context.data_dir, alloc_id)
        self.root = self.directory.root
        for folder in ("alloc/logs", "web/local", "web/secrets"):
            (self.root / folder).mkdir(parents=True)

    def _is_connected(self):
        self.health_checks += 1
        return self.connected

    async def _announce(self):
        self.announced.append(self.route_context.metadata.effective)

    def running(self, alloc_id):
        return self.workload if alloc_id == self.id else None

    async def collect(self, alloc_id=""):
        self.collected.append(alloc_id)

    async def latest(self, devices):
        summary = {"Summary": {"IntNumeratorVal": 5, "Unit": "MiB"}}
        return [
            {
                "Vendor": group.vendor,
                "Type": group.type,
                "Name": group.name,
                "InstanceStats": dict.fromkeys(group.device_ids, summary),
            }
            for group in devices
        ]

    def log(self, number, data, stream="stdout"):
        with open(self.directory.logs / f"web.{stream}.{number}", "ab") as file:
            file.write(data)

    @asynccontextmanager
    async def serving(self):
        async with serve_http(self.route_context, self.address), aiohttp.ClientSession() as session:
            self.api = Api(None, self.address.url, session)
            yield self

    async def call(self, method, path, body=None, **options):
        """`ID` in the path stands for the allocation's."""
        return await self.api.call(method, path.replace("ID", self.id), body, **options)

    def open(self, path):
        return self.api.session.get(f"{self.address.url}/v1/{path.replace('ID', self.id)}")


async def next_frame(reply, *, heartbeats=False):
    """None at the end of the stream."""
    while raw := await reply.content.readuntil(b"}"):
        if (frame := json.loads(raw)) or heartbeats:
            return frame
    return None
