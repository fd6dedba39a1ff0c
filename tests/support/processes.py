"""Real `corral server` and `corral client` processes, on free loopback ports.

async with Cluster(tmp_path, servers=3) as cluster:
    node = await cluster.add_client()
    leader = await cluster.leader()
    await leader.kill(signal.SIGKILL)
    await cluster.call("PUT", "/v1/jobs", {"Job": job})  # through any server that is up
    await leader.start()
"""

import asyncio
import inspect
import os
import secrets
import signal
import ssl
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import aiohttp

from corral.cli.daemon.lifetime import LIFELINE
from corral.cli.dev.ports import free_addresses
from corral.client.linux import kernel

CORRAL = (sys.executable, "-P", "-m", "corral.cli")
PATIENCE_S = 60  # only ever spent on a failure


class HttpError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


def clean_environment(**extra: str) -> dict[str, str]:
    """This process's environment, without what might aim a command at the developer's cluster or engines."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("CORRAL_", "NOMAD_"))}
    return kept | {"CORRAL_DOCKER_SOCKET": "/nonexistent/no-engine"} | extra  # which keeps it off podman too


async def eventually(check: Callable[[], Any], what: str = "a condition", every_s: float = 0.02) -> Any:
    """The first true result of `check`, which may be async. A server that is away counts as not yet."""
    last: object = None
    try:
        async with asyncio.timeout(PATIENCE_S):
            while True:
                try:
                    last = check()
                    if inspect.isawaitable(last):
                        last = await last
                    if last:
                        return last
                except (aiohttp.ClientError, HttpError, TimeoutError) as error:
                    last = error
                await asyncio.sleep(every_s)
    except TimeoutError:
        raise AssertionError(f"gave up waiting for {what}; last saw {last!r}") from None


def is_running(pid: int) -> bool:
    """A zombie is not: in a container, nothing may ever reap an orphan."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] not in ("", "Z")


class Process:
    """One server or node agent. It keeps its ports, data and log across restarts."""

    def __init__(
        self, command: str, name: str, root: Path, http: str, flags: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.name = name
        self.url = f"http://{http}"
        self.data_dir = root / name
        self.log_path = root / f"{name}.log"
        self.args = [command, "--name", name, "--data-dir", str(self.data_dir), "--http", http, *flags]
        self.env = dict(env)
        self.launcher: Sequence[str] = CORRAL  # what takes `args`; it must become the process, not fork it
        self.token = ""  # for `call`
        self.trusts: ssl.SSLContext | bool = True  # likewise
        self.frozen = False
        self._popen: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._popen is not None
        return self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen is not None and self._popen.poll() is None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    async def start(self) -> None:
        """Returns once it answers HTTP."""
        self.spawn()
        await eventually(self._answers, f"{self.name} to answer")

    def spawn(self) -> None:
        assert not self.running
        self.frozen = False
        with self.log_path.open("ab") as log:
            # Its input is a lifeline, so that it stops even if pytest is killed.
            self._popen = subprocess.Popen(
                [*self.launcher, *self.args],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={**self.env, LIFELINE: "0"},
            )

    def send_signal(self, number: int) -> None:
        """Send a signal and go on, as for SIGSTOP and SIGCONT."""
        assert self._popen is not None
        self._popen.send_signal(number)
        if number in (signal.SIGSTOP, signal.SIGCONT):
            self.frozen = number == signal.SIGSTOP

    async def kill(self, number: int = signal.SIGKILL) -> int:
        """Send a signal, and wait for the exit status."""
        self.send_signal(number)
        if self.frozen:
            self.send_signal(signal.SIGCONT)
        return await self.wait()

    async def wait(self) -> int:
        assert self._popen is not None and self._popen.stdin is not None
        await eventually(lambda: not self.running, f"{self.name} to exit")
        self._popen.stdin.close()
        return self._popen.returncode

    async def call(self, method: str, path: str, body: object = None, *, timeout_s: float = 30) -> Any:
        """The answer's JSON. Raises HttpError for any status but 200."""
        secrets = {"X-Corral-Join-Key": self.env.get("CORRAL_JOIN_KEY"), "X-Nomad-Token": self.token}
        async with aiohttp.request(
            method,
            self.url + path,
            json=body,
            headers={name: value for name, value in secrets.items() if value},
            timeout=aiohttp.ClientTimeout(total=timeout_s),
            ssl=self.trusts,
        ) as answer:
            if answer.status != 200:
                raise HttpError(answer.status, await answer.text())
            return await answer.json(content_type=None)

    async def get(self, path: str) -> Any:
        return await self.call("GET", path)

    async def _answers(self) -> bool:
        assert self.running, f"{self.name} exited:\n{self.log}"
        async with aiohttp.request("GET", f"{self.url}/v1/status/leader", ssl=self.trusts):
            return True


class Cluster:
    """On exit it ends every process, and prints their logs, which pytest shows beside a failure."""

    def __init__(
        self,
        root: Path,
        servers: int = 3,
        *,
        heartbeat_ttl: str = "10s",
        env: Mapping[str, str] = {},
        hosts: Sequence[str] = (),
        print_logs: bool = True,
    ) -> None:
        """`hosts` gives each server an IP address of its own, in place of loopback."""
        self.root = root
        self.print_logs = print_logs
        self.env = clean_environment(CORRAL_CLUSTER_KEY=secrets.token_hex(32), **env)
        self.clients: list[Process] = []
        self.by_raft_address: dict[str, Process] = {}
        if hosts:
            addresses = [f"{host}:{port}" for port in (4646, 4647) for host in hosts]
        else:
            addresses = [str(address) for address in free_addresses(2 * servers)]
        peers = addresses[servers:]
        for number, raft in enumerate(peers):
            flags = ["--raft", raft, "--peers", ",".join(peers), "--heartbeat-ttl", heartbeat_ttl]
            flags += ["--insecure"] if hosts else []
            self.by_raft_address[raft] = Process(
                "server", f"server-{number}", root, addresses[number], flags, self.env
            )
        self.servers = list(self.by_raft_address.values())

    async def __aenter__(self) -> Self:
        try:
            await asyncio.gather(*(server.start() for server in self.servers))
            await self.leader()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        # Agents first and gently, so that they take their tasks with them.
        for processes, number in ((self.clients, signal.SIGTERM), (self.servers, signal.SIGKILL)):
            await asyncio.gather(*(process.kill(number) for process in processes if process.running))
        for client in self.clients:
            kernel.unmount_all(client.data_dir.resolve())  # of tasks that were left on purpose
        for process in self.servers + self.clients:
            if self.print_logs and process.log_path.exists():
                print(f"--- {process.name}\n{process.log[-20_000:]}")

    @property
    def live_servers(self) -> list[Process]:
        return [server for server in self.servers if server.running and not server.frozen]

    async def add_client(
        self, *flags: str, launcher: Sequence[str] = (), corral: Sequence[str] = CORRAL
    ) -> Process:
        """Start a node agent, and wait until its node is ready."""
        name = f"node-{len(self.clients)}"
        servers = ",".join(server.url for server in self.servers)
        [http] = free_addresses(1)
        flags = ("--servers", servers, "--host-ip", http.host, "--on-exit", "stop", *flags)
        env = {"CORRAL_DOCKER_SOCKET": str(self.root / "no-engine"), "CORRAL_RAW_EXEC": "true", **self.env}
        client = Process("client", name, self.root, str(http), flags, env)
        client.launcher = (*launcher, *corral)
        self.clients.append(client)
        await client.start()

        async def ready() -> bool:
            return any(
                (node["Name"], node["Status"]) == (name, "ready") for node in await self.get("/v1/nodes")
            )

        await eventually(ready, f"{name} to be ready")
        return client

    async def leader(self) -> Process:
        """Waits until every live server names the same live server."""

        async def agreed() -> Process | None:
            named = {await server.get("/v1/status/leader") for server in self.live_servers}
            leader = self.by_raft_address.get(named.pop()) if len(named) == 1 else None
            return leader if leader in self.live_servers else None

        return await eventually(agreed, "a leader")

    async def call(self, method: str, path: str, body: object = None) -> Any:
        return await self.live_servers[0].call(method, path, body)

    async def get(self, path: str) -> Any:
        return await self.call("GET", path)
