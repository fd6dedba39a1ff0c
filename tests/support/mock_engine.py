"""Just enough of the Engine API for what a real engine cannot show here, or not on demand."""

import asyncio
import struct
from contextlib import asynccontextmanager

from aiohttp import web


def frame(second, data, stream=1):
    """A line of a log, stamped as Docker does it."""
    payload = f"2030-01-01T00:00:{second:02}.123456789Z ".encode() + data
    return struct.pack(">BxxxI", stream, len(payload)) + payload


class MockEngine:
    def __init__(self, socket):
        self.socket = socket
        self.containers = {}  # by name, the request that created it
        self.pulls = []
        self.pull_progress = b'{"status": "Downloading"}\r\n'
        self.has_images = True
        self.log = b""
        self.stats = {}
        self.creating = self.waiting = 0
        self.may_pull, self.may_create, self.exited = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.may_pull.set()
        self.may_create.set()

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_get("/images/{name:.+}/json", self._image)
        app.router.add_post("/images/create", self._pull)
        app.router.add_post("/containers/create", self._create)
        app.router.add_get("/containers/json", self._list)
        app.router.add_delete("/containers/{name}", self._remove)
        app.router.add_route("*", "/containers/{name}/{verb}", self._container)
        runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await runner.setup()
        await web.UnixSite(runner, str(self.socket), backlog=4096).start()
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _image(self, _):
        return web.json_response({"Id": "1"}, status=200 if self.has_images else 404)

    async def _pull(self, request):
        self.pulls.append(dict(request.query))
        await self.may_pull.wait()
        return web.Response(body=self.pull_progress)

    async def _create(self, request):
        body = await request.json()
        self.creating += 1
        await self.may_create.wait()
        self.containers[request.query["name"]] = body
        return web.json_response({"Id": "1"}, status=201)

    async def _list(self, _):
        return web.json_response(list(self.containers.values()))

    async def _remove(self, request):
        return web.Response(status=204 if self.containers.pop(request.match_info["name"], None) else 404)

    async def _container(self, request):
        name, verb = request.match_info["name"], request.match_info["verb"]
        if name not in self.containers:
            raise web.HTTPNotFound
        if verb == "json":
            status = "exited" if self.exited.is_set() else "running"
            state = {"Status": status, "Pid": 7, "ExitCode": 0, "OOMKilled": False}
            return web.json_response({"Id": name, "State": state})
        if verb == "logs":
            return web.Response(body=self.log)
        if verb == "stats":
            return web.json_response(self.stats)
        if verb == "wait":
            self.waiting += 1
            await self.exited.wait()
        return web.Response(status=204)
