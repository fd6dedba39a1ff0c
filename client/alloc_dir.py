"""An allocation's directories, laid out as Nomad's are.

DATA/alloc/ID/alloc/{data,logs,tmp}      shared by its tasks
DATA/alloc/ID/TASK/{local,secrets,tmp}   one task's own, and its working directory
"""

import os
import pwd
from pathlib import Path

from corral.client.errors import StartError

_PASSABLE = 0o711  # a task of another user can go through, but not list what else is here
_SHARED = 0o1777  # sticky, so that no task can swap `logs` for a link that the agent would write through


def alloc_root(data_dir: Path) -> Path:
    return data_dir / "alloc"


class AllocDir:
    def __init__(self, data_dir: Path, alloc_id: str) -> None:
        self.root = alloc_root(data_dir) / alloc_id
        self.shared = self.root / "alloc"
        self.logs = self.shared / "logs"

    def task(self, name: str) -> Path:
        return self.root / name

    def log(self, task: str, stream: str) -> Path:
        return self.logs / f"{task}.{stream}.0"

    def prepare(self, task: str, owner: pwd.struct_passwd | None) -> None:
        """Once for each task, before it first starts. Raises StartError or OSError."""
        if task in ("", ".", "..", self.shared.name) or "/" in task or "\0" in task:
            raise StartError(f'"{task}" cannot be the name of a task\'s directory')
        for folder in (self.root.parent, self.root):
            _make(folder, _PASSABLE)
        if not self.shared.exists():
            self.shared.mkdir(mode=0o700)
            _make(self.logs, 0o755)
            for folder in (self.shared / "data", self.shared / "tmp", self.shared):
                _make(folder, _SHARED)

        own = [self.task(task) / name for name in ("", "local", "secrets", "tmp")]
        for folder in own:
            _make(folder, 0o700)
        if owner is not None:
            for folder in reversed(own):  # the parent last: whoever owns it can replace what is in it
                os.chown(folder, owner.pw_uid, owner.pw_gid)


def _make(folder: Path, mode: int) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    folder.chmod(mode)  # whatever the umask
