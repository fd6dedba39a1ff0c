"""The system calls on mounts and file systems that Python lacks. Each raises OSError.

A place is given as an open descriptor, so that a link swapped into its path leads nowhere.
"""

import ctypes
import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corral.client.linux.files import read_bytes

_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_BIND, _MS_REC, _MS_PRIVATE = 2, 4, 8, 1 << 12, 1 << 14, 1 << 18
_MS_UNBINDABLE, _MS_SLAVE = 1 << 17, 1 << 19
_MNT_DETACH, _CLONE_NEWNS = 2, 1 << 17
_OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)  # which is listed as it is

libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """Gives an O_PATH descriptor of what is at an absolute path, which must hold no link."""
    current = os.open(path.anchor, os.O_PATH)
    try:
        for name in path.parts[1:]:
            parent, current = current, _open_entry(current, name)
            os.close(parent)
        yield current
    finally:
        os.close(current)


def mount_tmpfs(target: Path, options: str) -> None:
    """Mounts memory that holds no programs or devices. Raises PermissionError if this process may not."""
    flags = _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
    with opened(target) as place:
        try:
            _mount(b"corral", place, b"tmpfs", flags, f"{options},noswap")
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            _mount(b"corral", place, b"tmpfs", flags, options)  # before Linux 6.4


def bind(source: int, target: Path) -> None:
    """Makes `source`, with the mounts beneath it, appear at `target` too."""
    with opened(target) as place:
        _mount(_path_of(source), place, None, _MS_BIND | _MS_REC)


def make_private(target: Path) -> None:
    """Stops mounts that are made elsewhere from showing at or beneath the mount at `target`."""
    check(libc.mount(None, bytes(target), None, ctypes.c_ulong(_MS_PRIVATE | _MS_REC), None))


def make_unbindable(target: Path) -> None:
    """Leaves the mount at `target` out of later binds, which show what it covers."""
    check(libc.mount(None, bytes(target), None, ctypes.c_ulong(_MS_UNBINDABLE), None))


def unshare_mounts() -> None:
    """Gives this thread its own mounts, which follow the node's, and never lead them."""
    check(libc.unshare(_CLONE_NEWNS))
    check(libc.mount(None, b"/", None, ctypes.c_ulong(_MS_SLAVE | _MS_REC), None))


def become_root(mount_point: Path) -> None:
    """Makes a mount the root of this thread's own mounts, and drops all that are not beneath it."""
    os.chdir(mount_point)
    check(libc.pivot_root(b".", b"."))
    check(libc.umount2(b".", _MNT_DETACH))
    os.chdir("/")


def unmount(target: Path) -> None:
    """Detaches all that is mounted at `target` or on top of that, even if it is in use."""
    with suppress(FileNotFoundError), opened(target.parent) as parent:
        outside = _mount_id(parent)
        while True:
            place = _open_entry(parent, target.name)
            try:
                if _mount_id(place) == outside:
                    return
                # Or the mounts beneath a bind would be taken from its source as well.
                _mount(None, place, None, _MS_PRIVATE | _MS_REC)
                check(libc.umount2(_path_of(place), _MNT_DETACH))
            finally:
                os.close(place)


def unmount_all(folder: Path) -> None:
    """Detaches every mount inside `folder`, whose path must hold no link."""
    for target in mounts_in(folder):
        unmount(target)


def mounts_in(folder: Path) -> list[Path]:
    """Lists the mount points inside `folder`, outermost first."""
    prefix, table = os.path.join(folder, ""), read_bytes("/proc/self/mountinfo")
    if _PLAIN_NAME.fullmatch(folder.name) and folder.name.encode() not in table:
        return []
    escaped = (line.split(b" ")[4] for line in table.split(b"\n") if line)
    points = (os.fsdecode(_OCTAL_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), each)) for each in escaped)
    return sorted(Path(each) for each in points if each.startswith(prefix))


def sync_file_system(descriptor: int) -> None:
    check(libc.syncfs(descriptor))


def _mount(source: bytes | None, target: int, kind: bytes | None, flags: int, options: str = "") -> None:
    check(libc.mount(source, _path_of(target), kind, ctypes.c_ulong(flags), options.encode() or None))


def _open_entry(parent: int, name: str) -> int:
    try:
        return os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)  # so it is no link
    except NotADirectoryError:
        found = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
    if stat.S_ISLNK(os.fstat(found).st_mode):
        os.close(found)
        raise OSError(errno.ELOOP, f'"{name}" has been replaced by a link')
    return found


def _mount_id(descriptor: int) -> bytes:
    """Identifies a mount. Unlike a device number, it tells a bind from the file system that it is of."""
    return read_bytes(f"/proc/self/fdinfo/{descriptor}").partition(b"mnt_id:")[2].partition(b"\n")[0]


def _path_of(descriptor: int) -> bytes:
    return f"/proc/self/fd/{descriptor}".encode()


def check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
