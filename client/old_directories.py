"""Removes the directories of allocations that have ended, oldest first."""

import asyncio
import logging
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

LOW_DISK = 0.05  # of its size
KEPT_ON_A_LOW_DISK = 5


class OldDirectories:
    def __init__(self, root: Path, keep: int) -> None:
        self._root = root
        self._keep = keep
        self._ended: dict[str, None] = {}
        self._added = asyncio.Event()

    def find(self, *, in_use: Collection[str]) -> None:
        """Those that an earlier agent left."""
        for path in sorted(self._root.glob("*"), key=lambda each: each.lstat().st_mtime_ns):
            if path.name not in in_use:
                self._ended[path.name] = None
        self._added.set()

    def add(self, alloc_id: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._root / alloc_id)  # which keeps the order for a later agent
            self._ended[alloc_id] = None
            self._added.set()

    async def run(self) -> None:
        while True:
            await self._added.wait()
            self._added.clear()
            while self._ended and len(self._ended) > self._most():
                await self.remove(next(iter(self._ended)))

    async def remove(self, alloc_id: str = "") -> None:
        """With "", all."""
        for name in [each for each in self._ended if alloc_id in ("", each)]:
            self._ended.pop(name, None)
            try:
                await asyncio.to_thread(_remove_tree, self._root / name)
            except (OSError, RecursionError) as error:
                log.warning(
                    "cannot remove the directory of allocation %(alloc)s: %(error)s",
                    {"alloc": name, "error": error},
                )

    def _most(self) -> int:
        disk = shutil.disk_usage(self._root.parent)
        return min(self._keep, KEPT_ON_A_LOW_DISK) if disk.free < LOW_DISK * disk.total else self._keep


def _remove_tree(path: Path) -> None:
    """It follows no link."""
    try:
        shutil.rmtree(path)
    except FileNotFoundError:
        pass
    except PermissionError:  # read-only directories, as in Go's module cache
        if os.geteuid() == 0:
            raise
        for parent, names, _ in os.walk(path):
            for each in (Path(parent, name) for name in names):
                if not each.is_symlink():
                    each.chmod(0o700)
        shutil.rmtree(path)
