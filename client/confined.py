"""Files in directories that a task can change, and so can fill with links to anywhere.

The agent may be root. So a path is first resolved and checked, and then walked one name at a time
without following links: a link that is swapped in meanwhile is an error, and never a way out.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from corral.client.errors import Escape

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Owner(NamedTuple):
    uid: int
    gid: int


def resolve(root: Path, path: Path) -> Path:
    """Where `path` leads. `root` holds no links itself, and a relative `path` starts there. Raises Escape."""
    if "\0" in str(path):
        raise Escape("a path may hold no NUL")
    real = Path(os.path.realpath(root / path))
    if not real.is_relative_to(root):
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        raise Escape(f'"{shown}" leads out of the allocation\'s directory')
    return real


@contextmanager
def directory(root: Path, path: Path, *, create: bool = False, owner: Owner | None = None) -> Iterator[int]:
    """A descriptor, for use as `dir_fd`. `owner` gets what is created. Raises Escape or OSError."""
    names = resolve(root, path).relative_to(root).parts
    current = os.open(root, _DIRECTORY)
    try:
        for name in names:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=current)
                    if owner:
                        os.chown(name, *owner, dir_fd=current, follow_symlinks=False)
            parent, current = current, os.open(name, _DIRECTORY, dir_fd=current)
            os.close(parent)
        yield current
    finally:
        os.close(current)


def open_to_read(root: Path, path: Path) -> BinaryIO:
    """Only a regular file: a pipe would never answer. Raises Escape or OSError."""
    real = resolve(root, path)
    if real != root:
        with directory(root, real.parent) as parent:
            descriptor = os.open(real.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    raise OSError(f'"{real.relative_to(root)}" is not a regular file')


def write(root: Path, path: Path, contents: BinaryIO, mode: int, owner: Owner | None = None) -> None:
    """Replaces what was there in one step, and makes missing directories. Raises Escape or OSError."""
    draft = f".{secrets.token_hex(8)}"
    with directory(root, path.parent, create=True, owner=owner) as parent:
        try:
            with open(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb"
            ) as file:
                shutil.copyfileobj(contents, file)
                if owner:
                    os.fchown(file.fileno(), *owner)
                os.fchmod(file.fileno(), mode)
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
            raise
