"""Nomad's servers on loopback, for the benchmarks that compare with them."""

import asyncio
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import msgpack
from rig import Rig

from corral.cli.dev.ports import LOOPBACK, free_addresses
from support.processes import eventually
from support.real_nomad import spawn_agent

NEW, OLD = "1.11.3", "1.3.14"  # the old one places faster, since it signs no identity for each task
_TOOLS = Path(__file__).resolve().parents[1] / ".tools"
_FOLDERS = {NEW: "nomad", OLD: "nomad-old"}
_NO_SCHEDULERS = {
    "num_schedulers": 0,
    "enabled_schedulers": ["service", "batch", "system", "sysbatch", "_core"],
}


class NotInstalled(Exception):
    pass


def install(version):
    """Returns the path of this Nomad, which it fetches from conda-forge if need be. Raises NotInstalled."""
    prefix = _TOOLS / _FOLDERS[version]
    if not (binary := prefix / "bin/nomad").exists():
        if not shutil.which("micromamba"):
            raise NotInstalled(f"Nomad {version} is installed by micromamba, which is not on PATH")
        command = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", f"nomad={version}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise NotInstalled(f"micromamba could not install Nomad {version}: {cause}")
    return binary


def complete_node(node):
    """Adds to a node what Nomad has no default for."""
    has = node["NodeResources"]
    more = {
        "Cpu": has["Cpu"] | {"ReservableCpuCores": list(range(has["Cpu"]["TotalCpuCores"]))},
        "Networks": [{"Mode": "host", "Device": "lo", "CIDR": f"{LOOPBACK}/32", "IP": LOOPBACK}],
        "NodeNetworks": [{"Mode": "host", "Addresses": [{"Alias": "default", "Address": LOOPBACK}]}],
    }
    known = {
        "Datacenter": "dc1",
        "NodePool": "default",
        "Status": "ready",
        "SchedulingEligibility": "eligible",
    }
    known |= {"Attributes": {"kernel.name": "linux", "nomad.version": NEW}, "ReservedResources": {}}
    return known | node | {"NodeResources": has | more}


class _Server:
    trusts = True  # as in `support.processes.Process`: it has no certificate of its own

    def __init__(self, binary, root, ports, gossip):
        http, self.rpc_port, serf = ports
        self.url = f"http://{LOOPBACK}:{http}"
        server = {
            "enabled": True,
            "bootstrap_expect": len(gossip),
            "server_join": {"retry_join": gossip, "retry_interval": "1s"},
            "min_heartbeat_ttl": "1h",  # since nodes are only registered
            "failover_heartbeat_ttl": "1h",
        }
        ports = {"http": http, "rpc": self.rpc_port, "serf": serf}
        self._spawn = partial(spawn_agent, binary, root, f"server-{http}", ports=ports, server=server)
        self._process = None

    def start(self):
        self._process = self._spawn()
        self.pid, self.send_signal = self._process.pid, self._process.send_signal

    async def wait(self):
        await asyncio.to_thread(self._process.wait)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class _Cluster:
    def __init__(self, binary, root, count):
        ports = [address.port for address in free_addresses(3 * count)]
        gossip = [f"{LOOPBACK}:{port}" for port in ports[2::3]]
        self.servers = [_Server(binary, root, ports[at : at + 3], gossip) for at in range(0, len(ports), 3)]

    async def __aenter__(self):
        try:
            for server in self.servers:
                server.start()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_):
        for server in self.servers:
            server.stop()

    async def leader(self):
        async def named_by(server):
            async with aiohttp.request(
                "GET", f"{server.url}/v1/status/leader", raise_for_status=True
            ) as reply:
                return await reply.json()

        async def agreed():
            named = {await named_by(server) for server in self.servers}
            return next((each for each in self.servers if named == {f"{LOOPBACK}:{each.rpc_port}"}), None)

        return await eventually(agreed, "Nomad's leader", every_s=0.1)


class NomadRig(Rig):
    async def register(self, nodes, connections=32):
        """Nomad hears from nodes by RPC. After a byte that names that, a message is a header and a body."""

        async def register_each():
            reader, writer = await asyncio.open_connection(LOOPBACK, self.leader.rpc_port)
            writer.write(b"\x01")
            answers = msgpack.Unpacker(raw=True, strict_map_key=False)
            for number, node in enumerate(left):
                request = (
                    {"ServiceMethod": "Node.Register", "Seq": number},
                    {"Node": node, "Region": "global"},
                )
                writer.write(b"".join(map(msgpack.packb, request)))
                parts = []
                while len(parts) < 2:
                    if not (data := await reader.read(2**16)):
                        raise ConnectionError("Nomad has closed the connection")
                    answers.feed(data)
                    parts += answers
                assert not parts[0][b"Error"], parts[0]
            writer.close()

        left = iter(nodes)
        await asyncio.gather(*(register_each() for _ in range(connections)))


@asynccontextmanager
async def running_nomad(version, *, servers=3, schedules_on_leader=False):
    with tempfile.TemporaryDirectory() as root:
        async with NomadRig.around(_Cluster(install(version), Path(root), servers)) as rig:
            if version == NEW:  # which can sign no identity until it has made its keyring
                probe = {"Items": {"keyring": "ready"}}
                await eventually(lambda: rig.call("PUT", "var/probe", probe), "Nomad's keyring", every_s=0.1)
            for server in rig.cluster.servers:
                if schedules_on_leader and server is not rig.leader:
                    await rig.call("PUT", "agent/schedulers/config", _NO_SCHEDULERS, server=server)
            yield rig
