"""The agent's line to the keeper. It starts one whenever there is none."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from corral.client.errors import AgentError
from corral.client.keeper.wire import BACKLOG, MAX_LINE_BYTES, RUNS, KeeperReply, Start, Stay

_MAX_FAILURES = 10  # to reach a keeper, in a row
_PAUSE_S = 0.05
_MOST_IDLE = 64  # connections
_TOO_OLD = (
    "the keeper of this node's tasks is of an older release, and cannot join a network. "
    "Drain the node, and restart its agent"
)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class KeeperLink:
    def __init__(
        self,
        state_dir: Path,
        environ: Mapping[str, str],
        *,
        tasks_end_with_agent: bool,
        on_attach: Callable[[int], None],
        module: str = "corral.client.keeper",
    ) -> None:
        """`on_attach` gets the pid of each keeper. `module` runs it, or another `DetachedService`."""
        self._module = module
        self._state_dir = state_dir
        self._on_attach = on_attach
        self._environ = environ
        self._stay = Stay(then_kill_all=tasks_end_with_agent)
        self._staying: _Connection | None = None
        self._attaching = asyncio.Lock()
        self.is_in_another_mount_namespace = False  # as when each agent is started in a new one
        self._greeting = KeeperReply()
        self._idle: list[_Connection] = []
        self._pid = 0  # of a keeper that is our child
        (state_dir / RUNS).mkdir(parents=True, exist_ok=True)
        # A socket's path holds only 107 bytes, and a data directory's may be longer.
        self._directory = os.open(state_dir, os.O_RDONLY)
        self._address = f"/proc/self/fd/{self._directory}/keeper.sock"

    @property
    def has_runs(self) -> bool:
        """Whether a keeper would know of any run. To ask one would start one."""
        return any((self._state_dir / RUNS).iterdir())

    def close(self) -> None:
        if self._staying:
            self._staying[1].close()
        self._close_idle()
        self._greeting = KeeperReply()  # so that a request under way closes its connection
        os.close(self._directory)

    async def ask(self, request: msgspec.Struct) -> KeeperReply:
        """Sends a request until a keeper answers it. Raises AgentError if no keeper can be started."""
        if len(line := msgspec.json.encode(request)) >= MAX_LINE_BYTES:
            return KeeperReply(error="its arguments and environment are too long")
        while True:
            await self._attach()
            if (
                isinstance(request, Start)
                and request.network_namespace
                and not self._greeting.knows_namespaces
            ):
                return KeeperReply(error=_TOO_OLD)
            try:
                reply, connection = await self._exchange(line, self._idle.pop() if self._idle else None)
            except (OSError, asyncio.IncompleteReadError):
                await asyncio.sleep(_PAUSE_S)
            else:
                if self._greeting.keeps_connections and len(self._idle) < _MOST_IDLE:
                    self._idle.append(connection)
                else:
                    connection[1].close()
                return reply

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _attach(self) -> None:
        async with self._attaching:
            if self._staying:
                reader, writer = self._staying
                if not reader.at_eof() and not reader.exception():
                    return
                writer.close()
                self._close_idle()
            for _ in range(_MAX_FAILURES):
                try:
                    reply, self._staying = await self._exchange(msgspec.json.encode(self._stay))
                    self._on_attach(reply.pid)
                    self._greeting = reply
                    with suppress(OSError):
                        is_shared = os.path.samefile(f"/proc/{reply.pid}/ns/mnt", "/proc/self/ns/mnt")
                        self.is_in_another_mount_namespace = not is_shared
                    return
                except (FileNotFoundError, ConnectionRefusedError):
                    self._spawn()
                except (OSError, asyncio.IncompleteReadError):
                    await asyncio.sleep(_PAUSE_S)  # it was just leaving
            raise AgentError(
                f"the process {self._module} does not start: see {self._state_dir / 'keeper.log'}"
            )

    async def _exchange(
        self, line: bytes, idle: _Connection | None = None
    ) -> tuple[KeeperReply, _Connection]:
        reader, writer = idle or await asyncio.open_unix_connection(self._address, limit=MAX_LINE_BYTES)
        try:
            writer.write(line + b"\n")
            return msgspec.json.decode(await reader.readuntil(), type=KeeperReply), (reader, writer)
        except BaseException:
            writer.close()
            raise

    def _spawn(self) -> None:
        """Starts a keeper. The socket listens before it is up, so there is nothing to wait for."""
        if self._pid:
            with suppress(ChildProcessError):
                os.waitpid(self._pid, os.WNOHANG)
        Path(self._address).unlink(missing_ok=True)
        with closing(socket.socket(socket.AF_UNIX)) as listener:
            listener.bind(self._address)
            listener.listen(BACKLOG)
            log = str(self._state_dir / "keeper.log")
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-m", self._module, str(self._state_dir / RUNS)],
                self._environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
            )
