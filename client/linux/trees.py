"""Measures and removes directories that tasks have filled. Neither follows a link."""

import asyncio
import os
import shutil
import stat
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from corral.client.linux.files import open_descriptor


async def sizes(root: Path, names: Collection[str]) -> dict[str, int]:
    """Gives the bytes of disk that each of these entries of `root` takes. Raises OSError.

    It leaves out other file systems, and what cannot be read. `du` copes with any depth and with files that
    vanish, and as a process of its own it takes no time from the event loop.
    """
    if not names:
        return {}
    command, pipe, nothing = ("du", "-skx", "--", *names), asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    du = await asyncio.create_subprocess_exec(*command, cwd=root, stdin=nothing, stdout=pipe, stderr=nothing)
    try:
        output, _ = await du.communicate()
    finally:
        if du.returncode is None:
            with suppress(ProcessLookupError):
                du.kill()
            await du.wait()
    rows = (line.partition("\t") for line in os.fsdecode(output).splitlines())
    return {name: int(kb) * 1024 for kb, _, name in rows if name in names}


def remove(path: Path | str) -> None:
    """Removes whatever is at `path`, if anything is. Raises OSError."""
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            _remove_directory(path)
        else:
            os.unlink(path)
    except FileNotFoundError:
        pass
    except PermissionError:  # read-only directories, as in Go's module cache
        if os.geteuid() == 0:
            raise
        for parent, names, _ in os.walk(path):
            for each in (Path(parent, name) for name in names):
                if not each.is_symlink():
                    each.chmod(0o700)
        _remove_directory(path)


def _remove_directory(path: Path | str) -> None:
    with suppress(OSError):  # most hold nothing, or only empty directories, and need no walk
        with open_descriptor(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW) as folder:
            for name in os.listdir(folder):
                os.rmdir(name, dir_fd=folder)
        return os.rmdir(path)
    try:
        shutil.rmtree(path)
    except RecursionError:  # rm has no limit on depth
        if subprocess.run(["rm", "-rf", "--", path], capture_output=True).returncode:
            raise OSError(f"cannot remove {path}, which is very deep") from None
