"""Files in directories that a task can change, and so can fill with links to anywhere.

The agent may be root. So a path is first resolved and checked, and then walked one name at a time
without following links: a link that is swapped in meanwhile is an error, and never a way out.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from corral.client.errors import Escape, TooManyLinks
from corral.client.linux.files import open_descriptor

DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class FileOwner(NamedTuple):
    uid: int
    gid: int


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


def resolve(root: Path, path: Path) -> Path:
    """Where `path` leads. `root` holds no links itself, and a relative `path` starts there. Raises Escape."""
    if "\0" in str(path):
        raise Escape("a path may hold no NUL")
    if _is_plain(root, path):
        return path
    try:
        real = Path(os.path.realpath(root / path))
    except RecursionError:
        raise TooManyLinks("a path leads through too many links") from None
    if not real.is_relative_to(root):
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        raise Escape(f'"{shown}" leads out of the allocation\'s directory')
    try:
        os.stat(root / path)  # realpath has no limit of its own, and the kernel has
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise TooManyLinks("a path leads through too many links") from None
    return real


def _is_plain(root: Path, path: Path) -> bool:
    """Whether the path is in `root` as it is written, and leads through no link. Most are."""
    depth = len(root.parts)
    if not root.is_absolute() or path.parts[:depth] != root.parts or ".." in path.parts:
        return False
    return not any(map(os.path.islink, accumulate(path.parts[depth:], os.path.join, initial=str(root))))


@contextmanager
def directory(
    root: Path, path: Path, *, create: bool = False, owner: FileOwner | None = None
) -> Iterator[int]:
    """Opens a directory, for use as `dir_fd`. `owner` gets what is created. Raises Escape or OSError."""
    names = resolve(root, path).parts[len(root.parts) :]
    current = os.open(root, DIRECTORY)
    try:
        for name in names:
            is_new = False
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o755, dir_fd=current)
                    is_new = True
                    if owner:
                        os.chown(name, *owner, dir_fd=current, follow_symlinks=False)
            parent, current = current, os.open(name, DIRECTORY, dir_fd=current)
            os.close(parent)
            if is_new:
                os.fchmod(current, 0o755)  # whatever the umask, since a container's user may be any
        yield current
    finally:
        os.close(current)


def make_directory(root: Path, path: Path, owner: FileOwner | None = None) -> None:
    with directory(root, path, create=True, owner=owner):
        pass


def open_to_read(root: Path, path: Path) -> BinaryIO:
    """Opens a regular file, and nothing else: a pipe would never answer. Raises Escape or OSError."""
    real = resolve(root, path)
    if real != root:
        with directory(root, real.parent) as parent:
            if (descriptor := open_regular(parent, real.name, os.O_RDONLY)) is not None:
                return open(descriptor, "rb")
    raise OSError(f'"{real.relative_to(root)}" is not a regular file')


def open_regular(parent: int, name: str, flags: int) -> int | None:
    """Opens a regular file, and gives None for anything else. Raises OSError.

    A container can make device files, and merely to open one can act on the device.
    """
    with open_descriptor(name, os.O_PATH | os.O_NOFOLLOW, parent) as found:
        if not stat.S_ISREG(os.fstat(found).st_mode):
            return None
        return os.open(f"/proc/self/fd/{found}", flags | os.O_NONBLOCK)


def sync_directories(root: Path, paths: Iterable[Path]) -> None:
    """Puts the entries of these directories, and of all above them in `root`, on the disk."""
    resolved = [resolve(root, path) for path in paths]
    for folder in {each for path in resolved for each in (path, *path.parents) if each.is_relative_to(root)}:
        with directory(root, folder) as descriptor:
            os.fsync(descriptor)


def write(
    root: Path,
    path: Path,
    contents: Readable,
    mode: int,
    owner: FileOwner | None = None,
    *,
    modified_s: float | None = None,
    sync: bool = True,
) -> None:
    """Replaces what was there in one step, and makes missing directories. Raises Escape or OSError.

    With `sync`, the file and the way to it are on the disk when this returns.
    """
    with (
        _replacing(root, path, owner) as (parent, draft),
        open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file,
    ):
        shutil.copyfileobj(contents, file)
        file.flush()
        if modified_s is not None:
            os.utime(file.fileno(), (modified_s, modified_s))
        if owner:
            os.fchown(file.fileno(), *owner)
        os.fchmod(file.fileno(), mode)
        if sync:
            os.fsync(file.fileno())
    if sync:
        sync_directories(root, [path.parent])


def symlink(root: Path, path: Path, target: str, owner: FileOwner | None = None) -> None:
    """Makes a link that stays in `root`, whatever links this makes later. Raises Escape or OSError."""
    folder, steps = resolve(root, path.parent), Path(target).parts
    climbs = steps.count("..")
    if target.startswith("/") or climbs > len(folder.relative_to(root).parts):
        raise Escape("the link leads out of the allocation's directory")
    if ".." in steps[climbs:]:  # where "a/.." leads changes when "a" becomes a link
        raise Escape('a link may have ".." only at the start of its target')
    resolve(root, folder / target)
    with _replacing(root, folder / path.name, owner) as (parent, draft):
        os.symlink(target, draft, dir_fd=parent)
        if owner:
            os.chown(draft, *owner, dir_fd=parent, follow_symlinks=False)


def hard_link(root: Path, path: Path, existing: Path, owner: FileOwner | None = None) -> None:
    """Links to a regular file only, since a moved symbolic link leads elsewhere. Raises Escape or OSError."""
    with directory(root, existing.parent) as source, _replacing(root, path, owner) as (parent, draft):
        os.link(existing.name, draft, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
        if not stat.S_ISREG(os.lstat(draft, dir_fd=parent).st_mode):
            raise OSError("a hard link must be to a regular file")


@contextmanager
def _replacing(root: Path, path: Path, owner: FileOwner | None) -> Iterator[tuple[int, str]]:
    """Gives a directory and a free name in it. What is made there then takes the place of `path`."""
    draft = f".{secrets.token_hex(8)}"
    with directory(root, path.parent, create=True, owner=owner) as parent:
        try:
            yield parent, draft
            os.rename(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        finally:  # a rename onto another name of the same file succeeds, and leaves both
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)
