"""Nomad itself, on free loopback ports: one server, and clients that have only raw_exec.

Start it in no other way. Its defaults, and `nomad agent -dev`, call an update service, cloud metadata
addresses, Consul and the Docker socket. This configuration calls none of them.
"""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import aiohttp
import pytest

from corral.cli.dev.ports import LOOPBACK, free_addresses
from support.processes import HttpError, eventually

NOMAD = os.environ.get("NOMAD_BIN") or shutil.which("nomad")
needs_nomad = pytest.mark.skipif(not NOMAD, reason="needs Nomad 1.11.3: set NOMAD_BIN, or put nomad on PATH")

LOCAL_FINGERPRINTS = "arch,cgroup,cpu,host,memory,network,nomad,signal,storage"


def spawn_agent(binary, root, name, **settings):
    """Starts one agent that keeps to loopback. A client's `settings` must also limit its fingerprints."""
    config = {
        "name": name,
        "data_dir": str(root / name),
        "bind_addr": LOOPBACK,
        "advertise": {"http": LOOPBACK, "rpc": LOOPBACK, "serf": LOOPBACK},
        "log_level": "WARN",
        "disable_update_check": True,
        "limits": {"http_max_conns_per_client": 0, "rpc_max_conns_per_client": 0},
        # Nomad always polls Consul, so it gets a socket of ours where nothing listens.
        "consul": {
            "address": f"unix://{root}/no-consul.sock",
            "auto_advertise": False,
            "server_auto_join": False,
            "client_auto_join": False,
        },
        **settings,
    }
    path = root / f"{name}.json"
    path.write_text(json.dumps(config))
    with (root / f"{name}.log").open("wb") as log:
        command, env = [binary, "agent", "-config", str(path)], {"PATH": os.environ["PATH"]}
        return subprocess.Popen(command, stdout=log, stderr=log, env=env)


class RealNomad:
    """An async context manager, with a client named node-N for each of `datacenters`."""

    def __init__(self, root, datacenters):
        self._root = root
        self._datacenters = datacenters
        self._ports = [address.port for address in free_addresses(3 + len(datacenters))]
        self._processes = []
        self.url = f"http://{LOOPBACK}:{self._ports[0]}"

    async def __aenter__(self):
        try:
            await self._start()
        except BaseException:
            self._kill()
            raise
        return self

    async def __aexit__(self, *_):
        try:
            if self._datacenters:
                await self._stop_jobs()
        finally:
            self._kill()

    async def call(self, method, path, body=None):
        async with aiohttp.request(method, self.url + path, json=body) as answer:
            if not answer.ok:
                raise HttpError(answer.status, await answer.text())
            return await answer.json(content_type=None)

    async def _start(self):
        http, rpc, serf, *client_ports = self._ports
        server = {"enabled": True, "bootstrap_expect": 1}
        self._spawn("server-0", ports={"http": http, "rpc": rpc, "serf": serf}, server=server)
        # A node that registers before the leader has its keyring backs off for 15 s. A variable needs it too.
        probe = {"Items": {"keyring": "ready"}}
        await eventually(lambda: self.call("PUT", "/v1/var/probe", probe), "Nomad's keyring", every_s=0.1)
        await self.call("DELETE", "/v1/var/probe")

        client = {
            "enabled": True,
            "servers": [f"{LOOPBACK}:{rpc}"],
            "network_interface": "lo",
            "options": {"fingerprint.allowlist": LOCAL_FINGERPRINTS, "driver.allowlist": "raw_exec"},
            "cpu_total_compute": 4000,  # some machines do not tell their speed
            "gc_disk_usage_threshold": 100,
        }
        plugin = {"raw_exec": {"config": {"enabled": True}}}
        for number, (datacenter, port) in enumerate(zip(self._datacenters, client_ports, strict=True)):
            self._spawn(
                f"node-{number}", ports={"http": port}, datacenter=datacenter, client=client, plugin=plugin
            )

        async def ready():
            statuses = [node["Status"] for node in await self.call("GET", "/v1/nodes")]
            return statuses == ["ready"] * len(client_ports)

        await eventually(ready, "Nomad's nodes", every_s=0.1)

    def _spawn(self, name, **settings):
        self._processes.append(spawn_agent(NOMAD, self._root, name, **settings))

    async def _stop_jobs(self):
        """Tasks outlive their client."""
        jobs = await self.call("GET", "/v1/jobs?namespace=*")
        paths = (f"/v1/job/{quote(job['ID'])}?namespace={job['Namespace']}" for job in jobs)
        await asyncio.gather(*(self.call("DELETE", path) for path in paths))

        async def ended():
            allocs = await self.call("GET", "/v1/allocations?namespace=*&task_states=false")
            return not any(alloc["ClientStatus"] in ("pending", "running") for alloc in allocs)

        await eventually(ended, "Nomad's tasks to end", every_s=0.1)

    def _kill(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        # As root, a client gives each task folders in memory, which would outlive it.
        for mount in (line.split()[1] for line in Path("/proc/mounts").read_text().splitlines()):
            if Path(mount).is_relative_to(self._root):
                subprocess.run(["umount", "--lazy", mount], check=True)
