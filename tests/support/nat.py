"""A cluster with TLS and ACLs whose nodes can only call out, each from a network namespace of its own."""

import asyncio
import ctypes
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from unittest.mock import patch

import aiohttp
import pytest
from yarl import URL

from corral.config.tls import NODE_ROLE, SERVER_ROLE, trusting
from support.certificates import Authority
from support.processes import CORRAL, Cluster, Process, eventually

needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("ip", "nsenter"))), reason="needs root, ip and nsenter"
)

_CLONE_NEWNET = 0x40000000


def _new_namespace(ports):
    """Moves this thread to a new namespace. Returns that, and sockets that listen on these ports in it."""
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    listeners = [socket.create_server(("127.0.0.1", port)) for port in ports]
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY), listeners


async def _pump(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


class NatCluster(Cluster):
    def __init__(self, root, **options):
        super().__init__(root, env={"CORRAL_ACL": "true", "CORRAL_JOIN_KEY": "key"}, **options)
        self.authority, self.token = Authority(root / "tls"), ""
        self._held, self._pumps = AsyncExitStack(), set()
        for server in self.servers:
            server.url = server.url.replace("http:", "https:")
            server.env |= self._tls(SERVER_ROLE)
            server.trusts = trusting(self.authority.ca)

    def _tls(self, role):
        return {f"CORRAL_TLS_{name.upper()}": str(path) for name, path in self.authority.files(role).items()}

    async def __aenter__(self):
        trusted = partial(aiohttp.request, ssl=trusting(self.authority.ca))
        self._held.enter_context(patch.object(aiohttp, "request", trusted))
        await super().__aenter__()
        self.token = (await self.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        for server in self.servers:
            server.token = self.token
        return self

    async def __aexit__(self, *_):
        await super().__aexit__()
        for each in self._pumps:
            each.cancel()
        await self._held.aclose()

    def environment(self, server, token=None):
        """What aims `corral` or `nomad` at this server."""
        aims = {"ADDR": server.url, "TOKEN": token or self.token, "CACERT": str(self.authority.ca)}
        return {f"NOMAD_{name}": value for name, value in aims.items()} | {"CHECKPOINT_DISABLE": "1"}

    async def add_hidden_node(self, servers, *flags):
        """Starts an agent that knows only these servers, and that nobody can reach."""
        ports = [URL(each.url).port for each in servers]
        with ThreadPoolExecutor(1) as thread:
            namespace, listeners = thread.submit(_new_namespace, ports).result()
        self._held.callback(os.close, namespace)
        for port, listener in zip(ports, listeners, strict=True):
            self._held.callback((await asyncio.start_server(partial(self._pass, port), sock=listener)).close)
        name, urls = f"node-{len(self.clients)}", ",".join(each.url for each in servers)
        flags = ("--servers", urls, "--host-ip", "127.0.0.1", "--on-exit", "stop", "--raw-exec", *flags)
        env = self.env | self._tls(NODE_ROLE) | {"CORRAL_DOCKER_SOCKET": str(self.root / "no-engine")}
        with socket.socket() as unused:  # held, so that on the servers' side nothing answers at its address
            unused.bind(("127.0.0.1", 0))
            node = Process("client", name, self.root, f"127.0.0.1:{unused.getsockname()[1]}", flags, env)
            self._held.enter_context(unused.dup())
        node.launcher = ("nsenter", f"--net=/proc/{os.getpid()}/fd/{namespace}", *CORRAL)
        self.clients.append(node)
        node.spawn()

        async def ready():
            assert node.running, node.log
            listed = await self.get("/v1/nodes")
            return next(
                (each["ID"] for each in listed if (each["Name"], each["Status"]) == (name, "ready")), ""
            )

        node.id = await eventually(ready, f"{name} to be ready")
        return node

    async def running(self, job_id, other_than=()):
        """Waits for a running allocation of the job."""

        async def find():
            allocs = await self.get(f"/v1/job/{job_id}/allocations")
            return [a for a in allocs if a["ClientStatus"] == "running" and a["ID"] not in other_than]

        return (await eventually(find, f"{job_id} to run"))[0]

    async def _pass(self, port, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            writer.close()
        else:
            self._pumps |= set(
                map(asyncio.create_task, (_pump(reader, far_writer), _pump(far_reader, writer)))
            )
