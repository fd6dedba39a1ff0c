"""The keeper's process. Its input is a listening socket, and its argument the directory of runs."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from corral.client.keeper.run import Run
from corral.client.keeper.wire import (
    BACKLOG,
    MAX_LINE_BYTES,
    Find,
    Forget,
    Reply,
    Request,
    Send,
    Start,
    Stay,
    Wait,
)
from corral.config.logs import start_logging

_IDLE_CHECK_S = 5.0
_REQUEST = msgspec.json.Decoder(Request)


class Keeper:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._runs = {each.name: Run.adopt(each) for each in root.iterdir()}
        self._children: dict[int, Run] = {}
        self._callers = 0
        self._may_be_idle = asyncio.Event()

    async def serve(self, listener: socket.socket) -> None:
        """Returns when no task runs and no agent is there."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        await asyncio.start_unix_server(self._converse, sock=listener, limit=MAX_LINE_BYTES, backlog=BACKLOG)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._may_be_idle.wait(), _IDLE_CHECK_S)
            self._may_be_idle.clear()
            if not self._callers and all(run.ended.is_set() for run in self._runs.values()):
                return

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._callers += 1
        try:
            with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
                request = _REQUEST.decode(await reader.readuntil())
                answer = asyncio.create_task(self._answer(request, writer))
                with suppress(ConnectionError):
                    await reader.read()  # until the agent has its answer, or has died
                answer.cancel()
                if isinstance(request, Stay) and request.then_kill_all:
                    for run in self._runs.values():
                        run.send(signal.SIGKILL, to_group=True)
        finally:
            self._callers -= 1
            self._may_be_idle.set()

    async def _answer(self, request: Request, writer: asyncio.StreamWriter) -> None:
        writer.write(msgspec.json.encode(await self._act(request)) + b"\n")

    async def _act(self, request: Request) -> Reply:
        """Each request is safe to repeat."""
        match request:
            case Start() if request.run_id not in self._runs:
                return self._start(request)
            case Wait(run_id) if run := self._runs.get(run_id):
                await run.ended.wait()
                return Reply(status=run.status)
            case Send(run_id, number, to_group) if run := self._runs.get(run_id):
                run.send(number, to_group=to_group)
            case Forget(run_id) if run := self._runs.pop(run_id, None):
                run.send(signal.SIGKILL, to_group=True)
                await run.ended.wait()
                shutil.rmtree(run.directory, ignore_errors=True)
            case Stay():
                return Reply(pid=os.getpid())
            case Find(prefix):
                return Reply(run_ids=tuple(each for each in self._runs if each.startswith(prefix)))
        return Reply()

    def _start(self, request: Start) -> Reply:
        directory = self._root / request.run_id
        try:
            run = self._runs[request.run_id] = Run.start(directory, request)
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            shutil.rmtree(directory, ignore_errors=True)
            in_child = isinstance(error, subprocess.SubprocessError)
            return Reply(error="the kernel refuses its cgroups, cores or user" if in_child else str(error))
        assert run.child is not None
        self._children[run.child.pid] = run
        return Reply()

    def _reap(self) -> None:
        while self._children and (exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            self._children.pop(exited.si_pid).reap()
        self._may_be_idle.set()


async def _serve(root: Path) -> None:
    await Keeper(root).serve(socket.socket(fileno=0))


def _main() -> None:
    os.setsid()  # so that what is sent to the agent's group or terminal misses it
    os.chdir("/")
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    # A shell's `&` and nohup leave these ignored, and a task that inherited that would miss its kill
    # signal. A handler that does nothing is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    start_logging("warning")
    asyncio.run(_serve(Path(sys.argv[1])))


if __name__ == "__main__":
    _main()
