"""An allocation's directories, laid out as Nomad's are.

DATA/alloc/ID/alloc/{data,logs,tmp}      shared by its tasks
DATA/alloc/ID/TASK/{local,secrets,tmp}   one task's own, and its working directory

Of the machine's users, only those of its tasks can enter it.
`secrets` is a tmpfs where the agent may mount one, and is removed when its task is dead.
"""

import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from corral.client.errors import StartError
from corral.client.linux import confined, kernel, posix_acl, trees
from corral.client.linux.confined import FileOwner
from corral.client.linux.files import open_descriptor, sync_directory
from corral.config.directories import PASSABLE, PRIVATE

log = logging.getLogger(__name__)

_SHARED = 0o1777  # sticky, so that no task can swap `logs` for a link that the agent would write through

ALLOC_MOUNT = "/alloc"


class TaskMount(NamedTuple):
    source: Path  # on the node
    target: str  # where a task with a file system of its own sees it
    readonly: bool = False
    follows_host: bool = False  # what the node mounts below the source later shows in the task
    selinux_label: str = ""  # z or Z


class _TaskPaths(NamedTuple):
    root: Path
    local: Path
    secrets: Path


@cache
def alloc_root(data_dir: Path) -> Path:
    return data_dir / "alloc"


class AllocDir:
    def __init__(self, data_dir: Path, alloc_id: str) -> None:
        self.root = alloc_root(data_dir) / alloc_id
        self.shared = self.root / "alloc"
        self.logs = self.shared / "logs"
        self._tasks: dict[str, _TaskPaths] = {}  # each start asks for these dozens of times

    def task(self, name: str) -> Path:
        return self._paths(name).root

    def secrets(self, task: str) -> Path:
        return self._paths(task).secrets

    def _paths(self, task: str) -> _TaskPaths:
        if task not in self._tasks:
            root = self.root / task
            self._tasks[task] = _TaskPaths(root, root / "local", root / "secrets")
        return self._tasks[task]

    def mounts(self, task: str) -> tuple[TaskMount, ...]:
        """Returns the directories that a task sees: the shared one, its `local`, and its `secrets`."""
        _, local, secrets = self._paths(task)
        return TaskMount(self.shared, ALLOC_MOUNT), TaskMount(local, "/local"), TaskMount(secrets, "/secrets")

    def build(self) -> None:
        """Makes the allocation's directory and the shared one, if they are missing. Raises OSError."""
        if os.path.exists(self.shared):
            return
        _make(os.path.dirname(self.root), PASSABLE)
        with suppress(FileExistsError):
            os.mkdir(self.root, PRIVATE)
        os.mkdir(self.shared, PRIVATE)
        _make(self.logs, 0o755)
        for folder in (f"{self.shared}/data", f"{self.shared}/tmp", self.shared):
            _make(folder, _SHARED)

    def prepare(self, task: str, owner: FileOwner | None, *, mounted: bool) -> None:
        """Makes a task's directories, before its first start. Raises StartError or OSError.

        What is `mounted` in a container is open to any user there, and hidden on the machine by its parent.
        """
        if not self._can_name_a_task(task):
            raise StartError(f'"{task}" cannot be the name of a task\'s directory')
        self.build()  # again, since an earlier task may have removed the shared directory
        _make(own := self.task(task), 0o700)
        for name in ("local", "secrets", "tmp"):
            _make(f"{own}/{name}", 0o777 if mounted else 0o700, owner)
        if owner is not None:
            _make(own, 0o700, owner)  # last: whoever owns it can replace what is in it
        if owner is not None and not mounted:
            found = (folder.lstat() for folder in self.root.iterdir() if folder != self.shared)
            users = {FileOwner(each.st_uid, each.st_gid) for each in found if each.st_uid != os.geteuid()}
            posix_acl.open_to(self.root, users)

    def mend(self, task: str, owner: FileOwner | None, *, mounted: bool) -> None:
        """Remakes the directories that a power cut has taken. Raises StartError or OSError."""
        if not os.path.lexists(self.task(task)):
            self.prepare(task, owner, mounted=mounted)
        self.build()
        own = 0o777 if mounted else 0o700
        wanted = [(self.task(task) / name, own, owner) for name in ("local", "secrets", "tmp")]
        wanted += [
            (self.logs, 0o755, None),
            *((self.shared / name, _SHARED, None) for name in ("data", "tmp")),
        ]
        for folder, mode, its_owner in wanted:
            if not os.path.lexists(folder):
                _make(folder, mode, its_owner)

    def close(self) -> None:
        """Removes the secrets of an allocation that has ended, and shuts its tasks' users out."""
        for name in _names_in(self.root):
            self.remove_secrets(name)
        with suppress(OSError):
            self.root.chmod(PRIVATE)

    def make_secrets(self, task: str, owner: FileOwner | None, size_mb: int, *, mounted: bool) -> bool:
        """Makes the task's `secrets`, and returns whether that is in memory. Raises OSError.

        With a size of 0 it is on the disk.
        """
        path, mode = self.secrets(task), 0o777 if mounted else 0o700
        _make(path, mode, owner)
        is_in_memory = os.lstat(path).st_dev != os.lstat(self.task(task)).st_dev
        if size_mb and not is_in_memory and not os.listdir(path):  # a mount would hide what is there
            uid, gid = owner or (os.geteuid(), os.getegid())
            try:
                kernel.mount_tmpfs(path, f"size={size_mb}m,mode={mode:o},uid={uid},gid={gid}")
            except PermissionError:
                _warn_of_secrets_on_disk()
            else:
                return True
        return is_in_memory

    def remove_secrets(self, task: str) -> None:
        """Removes a task's `secrets`. It is safe to repeat, and for a task that never started."""
        if not self._can_name_a_task(task) or not os.path.lexists(path := self.secrets(task)):
            return
        try:
            if not path.is_symlink():
                kernel.unmount(path)
            trees.remove(path)
        except OSError as error:
            log.error("cannot remove %(path)s: %(error)s", {"path": path, "error": error})

    def sync(self, task: str) -> None:
        """Puts the directories that `prepare` made on the disk. Raises Escape or OSError."""
        shared = (self.logs, self.shared / "data", self.shared / "tmp")
        made = [self.task(task) / name for name in ("local", "secrets", "tmp")]
        # A task that runs already may have removed what it shares, or put a link in its place.
        made += [each for each in shared if each.is_dir() and not each.is_symlink()]
        confined.sync_directories(self.root, made)
        for folder in (self.root.parent, self.root.parent.parent):
            sync_directory(folder)

    def remove_all_but_logs(self) -> None:
        """Removes the files of an ended allocation, but for its logs. Raises OSError."""
        kernel.unmount_all(self.root)
        for folder, kept in ((self.root, self.shared.name), (self.shared, self.logs.name)):
            if not os.path.islink(folder):
                for name in set(_names_in(folder)) - {kept}:
                    trees.remove(f"{folder}/{name}")

    @property
    def has_only_logs(self) -> bool:
        """Whether its tasks' directories are gone, so that nothing says which tasks it had."""
        return all(each == self.shared for each in self.root.glob("*"))

    def remove(self) -> None:
        """Removes the whole directory. Raises OSError."""
        kernel.unmount_all(self.root)  # or what a task has mounted here would be emptied too
        trees.remove(self.root)

    def _can_name_a_task(self, name: str) -> bool:
        return name not in ("", ".", "..", self.shared.name) and "/" not in name and "\0" not in name


@cache
def _warn_of_secrets_on_disk() -> None:
    log.warning("this agent may not mount, so the secrets of tasks are on the disk while they run")


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _make(folder: Path | str, mode: int, owner: FileOwner | None = None) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder, PRIVATE)
        if mode == PRIVATE and owner is None:
            return
    with open_descriptor(folder, confined.DIRECTORY) as descriptor:
        os.fchmod(descriptor, mode)  # whatever the umask
        if owner is not None:
            os.fchown(descriptor, *owner)
