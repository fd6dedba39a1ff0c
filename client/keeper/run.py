"""One process of a task, as the keeper holds it.

Its directory has all that a later keeper needs: the pipes `stdout` and `stderr`, `started`, and `ended`.
"""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from corral.client.allocdir.logs import STREAMS, LogSpec, RotatingLog
from corral.client.keeper.spawn import Spawner
from corral.client.keeper.wire import Start
from corral.client.linux import processes
from corral.client.linux.files import open_descriptor, sync_directory, write_bytes

log = logging.getLogger(__name__)

_PIPE_BYTES = 2**20  # the most that a pipe holds, so one read empties it
_ORPHAN_POLL_S = 0.25


class _Started(msgspec.Struct):
    token: str
    logs: LogSpec
    holder: str = ""  # of its sandbox


class KeptProcess:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.child_pid = 0  # unless an earlier keeper started it
        self.status: int | None = None
        self.ended = asyncio.Event()
        self._token = self._holder = ""
        self._pipes: dict[int, RotatingLog] = {}

    @classmethod
    def start(cls, directory: Path, request: Start, spawner: Spawner) -> Self:
        """Starts the process, and follows its output. Raises OSError or ValueError."""
        run = cls(directory)
        directory.mkdir()
        for stream in STREAMS:
            os.mkfifo(f"{directory}/{stream}", 0o600)
            if request.account:  # or it could not open /dev/stdout
                os.chown(directory / stream, request.account.uid, request.account.gid)
        try:
            run._follow_output(request.logs)
            run.child_pid = spawner.spawn(directory, request)
        except BaseException:
            run._close_pipes()
            raise
        run._holder = request.sandbox.holder if request.sandbox else ""
        started = _Started(processes.token_of(run.child_pid), request.logs, run._holder)
        with suppress(OSError):  # it runs, and this only matters to a later keeper
            write_bytes(f"{directory}/started", msgspec.json.encode(started))
        return run

    @classmethod
    def adopt(cls, directory: Path) -> Self:
        """Takes over the run that an earlier keeper left in this directory."""
        run = cls(directory)
        try:
            if (directory / "ended").exists():
                run.status = msgspec.json.decode((directory / "ended").read_bytes(), type=int | None)
                run.ended.set()
            else:
                started = msgspec.json.decode((directory / "started").read_bytes(), type=_Started)
                run._token, run._holder = started.token, started.holder
                run._follow_output(started.logs)
                run._watch_orphan()
        except (OSError, msgspec.DecodeError):
            run._end(None)
        return run

    def send(self, number: int, *, to_group: bool) -> None:
        # Until we reap a child, its pid cannot be reused.
        pid = self.child_pid or processes.pid_of(self._token)
        if pid and not self.ended.is_set():
            processes.send(-pid if to_group else pid, number)

    def reap(self) -> None:
        """Ends the run, whose process has exited."""
        self.send(signal.SIGKILL, to_group=True)  # what it left in the background
        self._end(os.waitstatus_to_exitcode(os.waitpid(self.child_pid, 0)[1]))

    def remove(self) -> None:
        with suppress(OSError):
            for name in os.listdir(self.directory):
                os.unlink(f"{self.directory}/{name}")
            os.rmdir(self.directory)

    def _watch_orphan(self) -> None:
        if processes.pid_of(self._token):
            asyncio.get_running_loop().call_later(_ORPHAN_POLL_S, self._watch_orphan)
        else:
            self._end(None)

    def _follow_output(self, logs: LogSpec) -> None:
        for stream in STREAMS:
            pipe = os.open(f"{self.directory}/{stream}", os.O_RDWR | os.O_NONBLOCK)
            self._pipes[pipe] = RotatingLog(logs, stream)
            asyncio.get_running_loop().add_reader(pipe, self._copy, pipe)

    def _copy(self, pipe: int) -> None:
        with suppress(BlockingIOError):
            self._pipes[pipe].write(os.read(pipe, _PIPE_BYTES))

    def _close_pipes(self) -> None:
        for pipe in self._pipes:
            self._copy(pipe)
            asyncio.get_running_loop().remove_reader(pipe)
            os.close(pipe)
        self._pipes.clear()

    def _end(self, status: int | None) -> None:
        if holder := processes.pid_of(self._holder):
            processes.send(holder, signal.SIGKILL)  # and with it all that is in the sandbox
        self._close_pipes()
        self.status = status
        try:
            write_bytes(f"{self.directory}/ended", msgspec.json.encode(status))
        except OSError as error:
            self._warn(error)
        self.ended.set()

    def sync_end(self) -> None:
        """Makes its exit status last through a power cut, if it has ended and is not removed."""
        try:
            with open_descriptor(f"{self.directory}/ended", os.O_RDONLY) as file:
                os.fsync(file)
            sync_directory(self.directory)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        log.warning(
            "cannot record how %(run)s ended: %(error)s", {"run": self.directory.name, "error": error}
        )
