"""Has the launcher start a task's process, as a child of this one."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from corral.client.allocdir.logs import STREAMS
from corral.client.keeper import launcher
from corral.client.keeper.wire import Sandbox, Start
from corral.client.linux import namespaces


class Spawner:
    """Starts a launcher whenever there is none."""

    def __init__(self) -> None:
        self._launcher: subprocess.Popen[bytes] | None = None
        namespaces.adopt_orphans()

    def spawn(self, directory: Path, request: Start) -> int:
        """Returns the pid. Its output goes to the pipes in `directory`. Raises OSError or ValueError."""
        order = _order(directory, request)
        try:
            try:
                answer = self._ask(order)
            except BrokenPipeError:  # it never got the order, so nothing can start twice
                answer = self._ask(order)
        except (OSError, EOFError):
            raise OSError("the keeper's launcher has died") from None
        if "problem" in answer:
            raise OSError(answer["problem"][0])
        return int(answer["pid"][0])

    def _ask(self, order: launcher.Message) -> launcher.Message:
        running = self._running_launcher()
        assert running.stdin and running.stdout
        try:
            with suppress(PermissionError):
                os.sched_setaffinity(running.pid, os.sched_getaffinity(0))  # the agent moves only the keeper
            launcher.send(running.stdin.fileno(), order)
            return launcher.receive(running.stdout.fileno())
        except (OSError, EOFError):
            with running:  # which waits for it: its pipes close before `poll` tells of its end
                running.kill()
            self._launcher = None
            raise

    def _running_launcher(self) -> subprocess.Popen[bytes]:
        if self._launcher is None or self._launcher.poll() is not None:
            argv, pipe = (sys.executable, "-P", "-S", launcher.__file__), subprocess.PIPE
            self._launcher = subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0)
        return self._launcher


def _order(directory: Path, request: Start) -> launcher.Message:
    account, sandbox = request.account, request.sandbox or Sandbox("")
    return {
        "programs": _programs(request),
        "argv": request.argv,
        "names": list(request.env),
        "values": list(request.env.values()),
        "streams": [os.devnull, *(f"{directory}/{each}" for each in STREAMS)],
        "directory": [request.directory],
        "join": list(request.join),
        "affinity": list(map(str, request.affinity)),
        "network_namespace": [request.network_namespace] if request.network_namespace else [],
        "account": list(map(str, (account.uid, account.gid, *account.groups))) if account else [],
        "holder": [sandbox.holder] if request.sandbox else [],
        "capabilities": list(map(str, sandbox.capabilities)),
        "private_mounts": list(sandbox.private_mounts),
        "python_path": sys.path if request.sandbox else [],
    }


def _programs(request: Start) -> list[str]:
    """Lists where to look for the program, in order."""
    if "/" in (name := request.argv[0]):
        return [name]
    return [os.path.join(folder, name) for folder in os.get_exec_path(request.env)]
