"""Small files: those that may be missing, and those that must be whole and stay private."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

from corral.client.errors import AgentError

T = TypeVar("T")

_READ_BYTES = 2**16


class open_descriptor:
    """Gives a descriptor, and closes it. As a generator, it would take longer than its system calls."""

    def __init__(self, path: Path | str, flags: int, dir_fd: int | None = None) -> None:
        self._path, self._flags, self._dir_fd = path, flags, dir_fd

    def __enter__(self) -> int:
        self._descriptor = os.open(self._path, self._flags, 0o666, dir_fd=self._dir_fd)
        return self._descriptor

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)


def read_or_empty(path: Path | str) -> str:
    """Returns a file's text, stripped, or "" if it is gone or this kernel has no such file."""
    try:
        return read_bytes(path).decode(errors="replace").strip()
    except OSError:
        return ""


def read_bytes(path: Path | str) -> bytes:
    """Reads a small file, in half the system calls that a file object makes. Raises OSError."""
    data = b""
    with open_descriptor(path, os.O_RDONLY) as file:
        while more := os.read(file, _READ_BYTES):
            data += more
    return data


def write_bytes(path: Path | str, data: bytes) -> None:
    """Writes a small file, likewise. Raises OSError."""
    with open_descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        while data:
            data = data[os.write(file, data) :]


def read_json(path: Path, kind: type[T], remedy: str) -> T | None:
    """Decodes a file of the agent's state, or returns None if there is none. Raises AgentError or OSError."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise AgentError(f"{path} is damaged ({error}). {remedy}") from None


def write_private(path: Path, data: bytes) -> None:
    """Writes a file for its owner alone. After a crash, it has either its old contents or all of these."""
    draft = path.with_name(f"{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    with open_descriptor(path, os.O_RDONLY) as directory:
        os.fsync(directory)
