"""Files, as everything in `server/` sees them. A simulation passes in its own.

Nothing is durable until it is synced: a file's bytes by `FileWriter.sync`, and its name, whether
made, changed or removed, by `Disk.sync_directory`.
"""

import asyncio
import errno
import fcntl
import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeVar

from corral.config.directories import PRIVATE, make_directory
from corral.server.io.handoff import HelperThread

T = TypeVar("T")

# The loop waits this long for a disk that has been this quick. If it went on, the thread would have to
# wait its turn for the interpreter, which takes longer than such a disk does.
_QUICK_S = 0.001
_RECENT = 8  # one quick sync among these is enough, since a busy machine holds some up


class Closeable(Protocol):
    def close(self) -> None: ...


class FileReader(Closeable, Protocol):
    """Goes on working after its file is removed."""

    def read(self, size: int = -1, /) -> bytes:
        """Returns the next `size` bytes, or all that are left. It is short only at the end of the file."""


class FileWriter(Closeable, Protocol):
    def write(self, data: bytes, /) -> None: ...

    def sync(self) -> None: ...


class Disk(Protocol):
    """One flat directory. All but `run` and `start` block, and fail with an OSError naming the file."""

    def lock(self) -> Closeable:
        """Claim the directory, until the result is closed or the process dies."""

    def path(self, name: str) -> str:
        """Returns where an operator would find this file."""

    def names(self) -> list[str]:
        """Lists every file, sorted."""

    def read(self, name: str) -> FileReader: ...

    def append(self, name: str, *, keep_bytes: int = 0) -> FileWriter:
        """Create a file, or cut it to `keep_bytes`, and write on from there."""

    def rename(self, name: str, new_name: str) -> None: ...

    def remove(self, name: str) -> None: ...

    def sync_directory(self) -> None: ...

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking work off the loop. Even if cancelled, returns only when none is going on."""

    def start(self, work: Callable[[], None], on_end: Callable[[], None]) -> None:
        """Begin work that never raises, off the loop. If it outlasts this call, the loop calls `on_end`."""


class LocalDisk:
    """A real directory that only its owner can read. `lock` creates it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = Path(path).absolute()
        # Its own, since requests can keep all of the loop's threads busy.
        self._threads = ThreadPoolExecutor(thread_name_prefix="disk")
        self._recent_s = deque([0.0], maxlen=_RECENT)

    def lock(self) -> Closeable:
        created = [folder for folder in (self._root, *self._root.parents) if not folder.exists()]
        make_directory(self._root, PRIVATE)
        for folder in created:
            _sync_directory(folder.parent)
        holder = self.append("lock")
        try:
            fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder.close()
            raise OSError(errno.EBUSY, "another server is using this data directory", self.path("")) from None
        return holder

    def path(self, name: str) -> str:
        return str(self._root / name)

    def names(self) -> list[str]:
        return sorted(os.listdir(self._root))

    def read(self, name: str) -> FileReader:
        return open(self.path(name), "rb")

    def append(self, name: str, *, keep_bytes: int = 0) -> "_LocalWriter":
        return _LocalWriter(self.path(name), keep_bytes)

    def rename(self, name: str, new_name: str) -> None:
        os.replace(self.path(name), self.path(new_name))

    def remove(self, name: str) -> None:
        os.remove(self.path(name))

    def sync_directory(self) -> None:
        _sync_directory(self._root)

    async def run(self, work: Callable[[], T]) -> T:
        done = asyncio.get_running_loop().run_in_executor(self._threads, work)
        try:
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            # A thread cannot be cancelled, and the caller is about to close the files it uses.
            await asyncio.gather(done, return_exceptions=True)
            raise

    def start(self, work: Callable[[], None], on_end: Callable[[], None]) -> None:
        def timed() -> None:
            began = time.monotonic()
            work()
            self._recent_s.append(time.monotonic() - began)

        is_quick = min(self._recent_s.copy()) < _QUICK_S  # a copy, since the thread may be appending
        self._syncer.start(timed, _QUICK_S if is_quick else 0, on_end)

    @cached_property
    def _syncer(self) -> HelperThread:
        return HelperThread("sync")


class _LocalWriter:
    def __init__(self, path: str, keep_bytes: int) -> None:
        self._path = path
        self._file = open(  # noqa: SIM115
            path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
        )
        self._file.truncate(keep_bytes)

    def write(self, data: bytes, /) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._path) from None

    def sync(self) -> None:
        try:
            _sync_data(self.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._path) from None

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()


def _sync_data(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(descriptor)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
