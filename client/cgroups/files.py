"""The files and directories of a cgroup."""

import os
from contextlib import suppress
from pathlib import Path

from corral.client.linux.files import read_or_empty, write_bytes


def read_counts(path: Path) -> dict[str, int]:
    """Reads a file with lines such as `oom_kill 1`."""
    return {name: int(count) for name, count in map(str.split, read_or_empty(path).splitlines())}


def write(path: Path | str, value: object) -> None:
    try:
        write_bytes(path, f"{value}\n".encode())  # a write of no bytes would never reach the kernel
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def make(cgroup: Path | str) -> None:
    with suppress(FileExistsError):
        os.mkdir(cgroup)


def remove(cgroup: Path) -> None:
    """Removes a cgroup, and any that a task made inside it. Raises OSError while one has a process."""
    for each in reversed(tree(cgroup)):
        each.rmdir()


def remove_if_empty(cgroup: str) -> bool:
    """Returns whether it is gone. The kernel refuses while it has a process, or a cgroup inside it."""
    try:
        os.rmdir(cgroup)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


def children(cgroup: Path) -> list[Path]:
    return sorted(cgroup.glob("*/"))


def tree(cgroup: Path) -> list[Path]:
    """Lists a cgroup and all beneath it, parents first, or nothing if it is gone."""
    return list(cgroup.glob("**/"))


def members(cgroup: Path) -> list[int]:
    listed = (int(pid) for each in tree(cgroup) for pid in read_or_empty(each / "cgroup.procs").split())
    return [pid for pid in listed if pid]  # 0 stands for one in another pid namespace


def of_process(pid: int | str) -> dict[str, str]:
    """Returns a process's cgroup by controller, from the mount. Version 2's has the controller ""."""
    lines = (line.split(":", 2) for line in read_or_empty(Path(f"/proc/{pid}/cgroup")).splitlines())
    return {name: path.lstrip("/") for _, names, path in lines for name in names.split(",")}
