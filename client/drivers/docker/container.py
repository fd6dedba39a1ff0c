"""One container that has been started. Only the engine's word ends it: its silence means nothing."""

import asyncio
import logging
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from corral.client.drivers.docker.engine import RETRY_S, Engine, EngineError
from corral.client.drivers.docker.kernel_log import names_as_out_of_memory
from corral.client.drivers.docker.output import Output
from corral.client.drivers.driver import Exit, Launch
from corral.client.interfaces import CpuPartitions, Usage

log = logging.getLogger(__name__)

_KILLED = 128 + signal.SIGKILL
_USAGE_TIMEOUT_S = 5


class State(NamedTuple):
    id: str
    status: str
    pid: int
    exit_code: int
    out_of_memory: bool

    @property
    def unstarted(self) -> bool:
        return self.status in ("created", "configured", "initialized")

    @property
    def alive(self) -> bool:
        return self.status in ("running", "paused", "restarting", "stopping")


def container_name(run_id: str) -> str:
    """Known before the container exists, so that a lost answer cannot lose the container."""
    return f"corral-{run_id}"


async def inspect(engine: Engine, run_id: str) -> State | None:
    """Raises EngineError."""
    found = await engine.find(f"/containers/{container_name(run_id)}/json")
    if found is None:
        return None
    state = found["State"]
    return State(found["Id"], state["Status"], state["Pid"], state["ExitCode"], state["OOMKilled"])


class Container:
    def __init__(self, engine: Engine, launch: Launch, partitions: CpuPartitions, cursor_file: Path) -> None:
        self._engine, self._partitions = engine, partitions
        self._run_id = launch.run_id
        self._path = f"/containers/{container_name(launch.run_id)}"
        self._shares_cores = not launch.limits.cores
        self._output = Output(engine, self._path, launch.logs, cursor_file)
        self._followed_pid = 0
        self._usage = Usage()
        self._exit: Exit | None = None

    def follow_shared_cores(self, state: State | None) -> None:
        if self._shares_cores and state and state.alive and state.pid not in (0, self._followed_pid):
            self._followed_pid = state.pid
            self._partitions.follow(self._run_id, state.pid)

    async def wait(self) -> Exit:
        if self._exit is None:
            state = await self._until_dead()
            if state is not None:
                await self._engine.persist(self._finish_output)
            self._exit = await _exit(state)
        return self._exit

    async def send(self, number: signal.Signals, *, to_all: bool = False) -> None:
        """Waits for an engine that is away. It reaches only the first process; the rest die with that."""

        async def attempt() -> None:
            try:
                await self._engine.call("POST", f"{self._path}/kill", {"signal": str(number.value)})
            except EngineError:
                # Engines differ in how they say that it has exited.
                if (state := await inspect(self._engine, self._run_id)) and state.alive:
                    raise

        if self._exit is None:
            await self._engine.persist(attempt)

    async def usage(self) -> Usage:
        """The last reading, while the engine is away."""
        if self._exit is not None:
            return Usage()
        query = {"stream": "false", "one-shot": "true"}
        try:
            stats = await self._engine.call("GET", f"{self._path}/stats", query, timeout_s=_USAGE_TIMEOUT_S)
            self._usage = _usage(stats or {})
        except EngineError as error:
            if error.status == 404:
                return Usage()
        return self._usage

    async def _until_dead(self) -> State | None:
        copying = asyncio.create_task(self._output.follow())
        try:
            while True:
                state = await self._engine.persist(lambda: inspect(self._engine, self._run_id))
                if state is None or not state.alive:
                    return state
                self.follow_shared_cores(state)
                asked_at = time.monotonic()
                with suppress(EngineError):
                    await self._engine.call("POST", f"{self._path}/wait", timeout_s=None)
                # In case the engine keeps answering at once.
                await asyncio.sleep(asked_at + RETRY_S - time.monotonic())
        finally:
            copying.cancel()
            if self._followed_pid:
                self._followed_pid = 0
                self._partitions.unfollow(self._run_id)

    async def _finish_output(self) -> None:
        try:
            await self._output.finish()
        except EngineError as error:
            if error.status is None:
                raise
            log.warning(
                "the last output of run %(run)s may be lost: %(error)s", {"run": self._run_id, "error": error}
            )


async def _exit(state: State | None) -> Exit:
    if state is None:
        return Exit(-1, problem="its container was removed from the engine")
    if state.unstarted or state.exit_code < 0:
        return Exit(-1, problem=f"the engine has no exit code for its container, which is {state.status}")
    out_of_memory = state.out_of_memory and state.exit_code != 0  # it may have outlived a child's kill
    if state.exit_code == _KILLED and not out_of_memory:
        out_of_memory = await asyncio.to_thread(names_as_out_of_memory, state.id)
    return Exit(state.exit_code, out_of_memory=out_of_memory)


def _usage(stats: dict[str, Any]) -> Usage:
    cpu = (stats.get("cpu_stats") or {}).get("cpu_usage") or {}
    memory = stats.get("memory_stats") or {}
    total = memory.get("usage", 0)
    parts = memory.get("stats") or {}  # named as in cgroup v1 or v2; podman gives none
    return Usage(
        user_ns=cpu.get("usage_in_usermode", 0),
        system_ns=cpu.get("usage_in_kernelmode", 0),
        memory_bytes=total,
        rss_bytes=parts.get("rss", parts.get("anon", total)),
        cache_bytes=parts.get("cache", parts.get("file", 0)),
    )
