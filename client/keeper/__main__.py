"""The keeper's process. Its input is a listening socket, and its argument the directory of runs."""

import asyncio
import os
import shutil
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from corral.client.keeper.run import KeptProcess
from corral.client.keeper.service import DetachedService, run_detached
from corral.client.keeper.spawn import Spawner
from corral.client.keeper.wire import Find, Forget, KeeperReply, KeeperRequest, Send, Start, Stay, WaitForExit

# An agent syncs an exit status itself, along with others, and then has the run forgotten. It gets this long.
SYNC_AFTER_S = 0.5


class Keeper(DetachedService[KeeperRequest]):
    def __init__(self, root: Path) -> None:
        super().__init__(KeeperRequest)
        self._root = root
        self._runs = {each.name: KeptProcess.adopt(each) for each in root.iterdir()}
        self._children: dict[int, KeptProcess] = {}
        self._spawner = Spawner()

    @property
    def is_busy(self) -> bool:
        return not all(run.ended.is_set() for run in self._runs.values())

    async def serve(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)
        await super().serve(listener)
        for run in self._runs.values():
            run.sync_end()

    def caller_left(self, request: KeeperRequest) -> None:
        if isinstance(request, Stay) and request.then_kill_all:
            for run in self._runs.values():
                run.send(signal.SIGKILL, to_group=True)
        super().caller_left(request)

    async def act(self, request: KeeperRequest) -> KeeperReply:
        match request:
            case Start() if request.run_id not in self._runs:
                return self._start(request)
            case WaitForExit(run_id) if run := self._runs.get(run_id):
                await run.ended.wait()
                return KeeperReply(status=run.status)
            case Send(run_id, number, to_group) if run := self._runs.get(run_id):
                run.send(number, to_group=to_group)
            case Forget(run_id) if run := self._runs.pop(run_id, None):
                run.send(signal.SIGKILL, to_group=True)
                await run.ended.wait()
                run.remove()
            case Find(prefix):
                return KeeperReply(run_ids=tuple(each for each in self._runs if each.startswith(prefix)))
        return KeeperReply()

    def _start(self, request: Start) -> KeeperReply:
        directory = self._root / request.run_id
        try:
            run = self._runs[request.run_id] = KeptProcess.start(directory, request, self._spawner)
        except (OSError, ValueError) as error:
            shutil.rmtree(directory, ignore_errors=True)
            return KeeperReply(error=str(error))
        self._children[run.child_pid] = run
        return KeeperReply()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if run := self._children.pop(exited.si_pid, None):
                    run.reap()
                    asyncio.get_running_loop().call_later(
                        SYNC_AFTER_S if self.has_callers else 0, run.sync_end
                    )
                else:  # it failed to start, or a task left it behind
                    os.waitpid(exited.si_pid, 0)
        if not self.has_callers:
            self._may_be_idle.set()


if __name__ == "__main__":
    run_detached(lambda: Keeper(Path(sys.argv[1])))
