"""A task's output, in numbered files as Nomad keeps it: `TASK.stdout.0`, then `TASK.stdout.1`, and so on."""

import logging
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from corral.client.linux import confined
from corral.client.linux.files import open_descriptor

log = logging.getLogger(__name__)

STREAMS = ("stdout", "stderr")
_WHOLE_LINE_BYTES = 64 << 10  # a line up to this long is never split between files


class LogSpec(msgspec.Struct, frozen=True):
    directory: str
    task: str
    max_files: int  # 0 discards the output
    max_bytes: int


def log_path(directory: Path, task: str, stream: str, number: int) -> Path:
    return directory / f"{task}.{stream}.{number}"


def log_numbers(directory: Path, task: str, stream: str) -> list[int]:
    """Lists the numbers of a stream's files, oldest first. Only the last can still grow."""
    try:
        parts = [name.rpartition(".") for name in os.listdir(directory)]
    except FileNotFoundError:
        return []
    return sorted(int(end) for stem, _, end in parts if stem == f"{task}.{stream}" and end.isdecimal())


class RotatingLog:
    """Goes on where the last writer of these files stopped.

    A full disk costs output, and not the task. Once there is room again, a line marks the gap.
    """

    def __init__(self, spec: LogSpec, stream: str) -> None:
        self._spec, self._stream = spec, stream
        self._directory = Path(spec.directory)
        self._number = max(log_numbers(self._directory, spec.task, stream), default=0)
        self._failure: OSError | None = None
        self._lost_bytes = 0
        if spec.max_files and not self._create():  # so that there is a file to read, even if it stays empty
            self.write(b"")

    def _create(self) -> bool:
        with suppress(OSError), self._opened_directory() as parent:
            os.close(os.open(self._name(self._number), os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
            return True
        return False

    def write(self, data: bytes) -> None:
        if not self._spec.max_files:
            return
        try:
            if self._failure and self._lost_bytes:
                cause = self._failure.strerror or self._failure
                self._write(
                    f"\n[corral: up to {self._lost_bytes} bytes are missing here: {cause}]\n".encode()
                )
                self._lost_bytes = 0
            self._write(data)
            self._failure = None
        except OSError as error:
            self._lost_bytes += len(data)
            if self._failure is None:
                log.warning(
                    "dropping the %(stream)s of task %(task)s: %(error)s",
                    {"stream": self._stream, "task": self._spec.task, "error": error},
                )
            self._failure = error

    def _write(self, data: bytes) -> None:
        while data := self._append(data):
            self._rotate()

    def _append(self, data: bytes) -> bytes:
        """Writes, and returns what did not fit. No file stays open, since a node may have thousands."""
        with self._opened_directory() as parent, _open_to_append(parent, self._name(self._number)) as file:
            size = file.tell()
            ends_line = size > 0 and os.pread(file.fileno(), 1, size - 1) == b"\n"
            taken = _share(data, size, self._spec.max_bytes, ends_line=ends_line)
            file.write(data[:taken])
        return data[taken:]

    def _rotate(self) -> None:
        self._number += 1
        for number in log_numbers(self._directory, self._spec.task, self._stream):
            if number <= self._number - self._spec.max_files:
                with suppress(FileNotFoundError), self._opened_directory() as parent:
                    os.unlink(self._name(number), dir_fd=parent)

    def _name(self, number: int) -> str:
        return f"{self._spec.task}.{self._stream}.{number}"

    def _opened_directory(self) -> AbstractContextManager[int]:
        # Its parent is mounted in containers, so it may have been swapped for a link.
        return open_descriptor(self._directory, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)


def _share(data: bytes, size: int, max_bytes: int, *, ends_line: bool) -> int:
    """How much of `data` goes into a file of this size, so that the next file begins with a new line.

    Nothing is held back, so near the end of a file a line whose length is not yet known goes to the next.
    """
    room = max(0, max_bytes - size)
    if len(data) + min(_WHOLE_LINE_BYTES, max_bytes // 4) <= room:
        return len(data)
    whole_lines = data.rfind(b"\n", 0, room) + 1
    if (whole_lines or ends_line) and size + whole_lines >= max_bytes // 2:
        return whole_lines
    return room


def _open_to_append(parent: int, name: str) -> BinaryIO:
    flags = os.O_RDWR | os.O_APPEND
    try:
        descriptor = confined.open_regular(parent, name, flags)
    except FileNotFoundError:
        descriptor = os.open(name, flags | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
    if descriptor is None:
        raise OSError(f'"{name}" is not a regular file')
    return open(descriptor, "ab")
