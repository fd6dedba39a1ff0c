"""A server with ACLs and a real agent in this process, on which one task runs."""

import asyncio
import json
from contextlib import AsyncExitStack
from urllib.parse import urlencode

import aiohttp
import pytest

from corral.cli.dev.ports import free_addresses
from corral.client.agent import Agent
from corral.client.routes import sessions
from corral.client.routes.app import serve_http
from corral.config.settings import ClientSettings
from corral.sdk import Client
from support.agent_bench import shell
from support.api import job_json
from support.guarded import JOIN_KEY

GREET = {"Name": "greet", "Command": "/bin/sh", "Args": ["-c", 'echo "hello $NOMAD_TASK_NAME"; exit 4']}


class Scene:
    def __init__(self, root, agent, url):
        self.root, self.agent, self.urls = root, agent, {"server": root.url, "agent": url}
        self.client = Client(root.url, token=root.secret)

    def open(self, script, *, at="server", secret=None, headers=None, **query):
        query = urlencode({"task": "t", "command": json.dumps(["sh", "-c", script]), **query})
        headers = {"X-Nomad-Token": self.root.secret if secret is None else secret, **(headers or {})}
        url = f"{self.urls[at]}/v1/client/allocation/{self.alloc}/exec?{query}"
        return self.root.session.ws_connect(url, headers=headers)

    async def status(self, **options):
        try:
            async with self.open("true", **options):
                return 101
        except aiohttp.WSServerHandshakeError as refusal:
            return refusal.status


@pytest.fixture
async def scene(root, tmp_path, request, monkeypatch):
    monkeypatch.setattr(sessions, "LOOK_S", 0.05)
    [http], stop = free_addresses(1), asyncio.Event()
    settings = ClientSettings(
        name="node-1",
        data_dir=tmp_path / "node",
        http=http,
        servers=(root.url,),
        join_key=JOIN_KEY,
        host_ip="127.0.0.1",
        on_exit="stop",
        raw_exec=True,
        docker_socket=tmp_path / "no-engine",
        host_volume_roots=(tmp_path / "shelf",),
        **getattr(request, "param", {}),
    )
    async with AsyncExitStack() as running:
        agent = await running.enter_async_context(Agent.open(settings))
        await running.enter_async_context(serve_http(agent.route_context, http))
        running.push_async_callback(asyncio.wait_for, asyncio.create_task(agent.run(until=stop)), None)
        running.callback(stop.set)
        task = shell("t", "exec sleep 600", Actions=[GREET], Resources={"CPU": 10, "MemoryMB": 64})
        await root.put("jobs", {"Job": job_json(task=task)})
        scene = Scene(root, agent, http.url)
        [alloc] = await root.until("allocations", lambda all: [a["ClientStatus"] for a in all] == ["running"])
        scene.alloc = alloc["ID"]
        yield scene
