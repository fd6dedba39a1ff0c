"""An allocation's directories, laid out as Nomad's are.

DATA/alloc/ID/alloc/{data,logs,tmp}      shared by its tasks
DATA/alloc/ID/TASK/{local,secrets,tmp}   one task's own, and its working directory
"""

import os
from pathlib import Path

from corral.client.confined import Owner
from corral.client.errors import StartError
from corral.config.directories import PASSABLE

_SHARED = 0o1777  # sticky, so that no task can swap `logs` for a link that the agent would write through

HOST_FILE = "hosts"  # of a gang, in the shared directory


def alloc_root(data_dir: Path) -> Path:
    return data_dir / "alloc"


class AllocDir:
    def __init__(self, data_dir: Path, alloc_id: str) -> None:
        self.root = alloc_root(data_dir) / alloc_id
        self.shared = self.root / "alloc"
        self.logs = self.shared / "logs"

    def task(self, name: str) -> Path:
        return self.root / name

    def prepare(self, task: str, owner: Owner | None, *, mounted: bool) -> None:
        """Before a task first starts. Raises StartError or OSError.

        What is `mounted` in a container is open to any user there, and hidden on the machine by its parent.
        """
        if task in ("", ".", "..", self.shared.name) or "/" in task or "\0" in task:
            raise StartError(f'"{task}" cannot be the name of a task\'s directory')
        for folder in (self.root.parent, self.root):
            _make(folder, PASSABLE)
        if not self.shared.exists():
            self.shared.mkdir(mode=0o700)
            _make(self.logs, 0o755)
            for folder in (self.shared / "data", self.shared / "tmp", self.shared):
                _make(folder, _SHARED)

        _make(self.task(task), 0o700)
        for name in ("local", "secrets", "tmp"):
            _make(self.task(task) / name, 0o777 if mounted else 0o700, owner)
        _make(self.task(task), 0o700, owner)  # last: whoever owns it can replace what is in it


def _make(folder: Path, mode: int, owner: Owner | None = None) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchmod(descriptor, mode)  # whatever the umask
        if owner is not None:
            os.fchown(descriptor, *owner)
    finally:
        os.close(descriptor)
