"""Removes what ended allocations leave: their files by count, and later their logs by age, the failed last.

It leaves a disk that a successor awaits. When bytes run short, `DiskGuard` says what goes sooner.
"""

import asyncio
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from corral.client.allocdir.directory import AllocDir
from corral.client.allocdir.disk import Disk, parts_in
from corral.client.allocdir.ledger import Ended, Ledger
from corral.config.settings import DEFAULT_KEEP_FAILED_S, DEFAULT_KEEP_LOGS_S
from corral.fsm.records.base import SECOND

log = logging.getLogger(__name__)

MOST_LOGS = 100_000  # allocations of which only the logs are left
_FEW_INODES_SHARE, _FEW_INODES = 0.05, 100_000  # under both of these are free
_INODES_OF_LOGS = 5  # at least: three directories, a log, and the entry in the ledger
_LOOK_S = 10.0
_BLOCK_BYTES = 4096

_Queue = OrderedDict[str, None]  # of allocations, oldest first


class AllocDirCollector:
    def __init__(
        self,
        root: Path,
        keep: int,
        keep_logs_s: float = DEFAULT_KEEP_LOGS_S,
        keep_failed_logs_s: float = DEFAULT_KEEP_FAILED_S,
    ) -> None:
        self._root = root
        self._keep = keep
        self._keep_logs_s = {False: keep_logs_s, True: max(keep_logs_s, keep_failed_logs_s)}
        self._ledger = Ledger(root.parent / "ended")
        # An ended allocation is in one of these four.
        self._whole = _Queue()
        self._logs = {False: _Queue(), True: _Queue()}  # by whether they failed
        self._kept: set[str] = set()  # exempt from every removal
        self._going: set[str] = set()
        self._added = asyncio.Event()

    @property
    def names(self) -> Collection[str]:
        """Those that have all their files, and may lose them."""
        return self._whole.keys()

    @property
    def kept(self) -> Collection[str]:
        return self._kept

    def log_sizes(self) -> dict[str, int]:
        """Gives the bytes of those that have only their logs, oldest first, the failed after the others."""
        return {name: self._ledger.entries[name].log_bytes for queue in self._logs.values() for name in queue}

    def has_failed(self, alloc_id: str) -> bool:
        return alloc_id in self._logs[True]

    def is_in_use(self, alloc_id: str) -> bool:
        has_ended = alloc_id in self._ledger.entries or alloc_id in self._going
        return not has_ended and (self._root / alloc_id).exists()

    def claim(self, alloc_id: str, *, has_started: bool) -> bool:
        """Keeps an ended allocation's disk for its successor, and returns whether it has a whole one.

        One that has started has, even if its own version of the job did not keep it. Raises OSError.
        """
        disk = self._disk(alloc_id)
        if has_started and alloc_id in self._whole:
            disk.keep()
            del self._whole[alloc_id]
            self._kept.add(alloc_id)
        return alloc_id in self._kept and bool(parts_in(disk.root))

    def release(self, alloc_ids: Collection[str]) -> None:
        """Lets directories that were kept go as others do."""
        for alloc_id in self._kept.intersection(alloc_ids):
            with suppress(OSError):
                self._disk(alloc_id).release()
                self._kept.remove(alloc_id)
                self.add(alloc_id, has_failed=self._ledger.entries[alloc_id].has_failed)

    def find(self, *, in_use: Collection[str]) -> None:
        """Takes up those that an earlier agent left, and closes them. It opens none that has only logs."""
        self._ledger.load()
        entries = self._ledger.entries
        present = set(os.listdir(self._root) if self._root.exists() else ()).difference(in_use)
        for name in entries.keys() - present:
            self._ledger.drop(name)
        for name in present - entries.keys():  # nothing says how it ended, so it may have failed
            self._ledger.put(name, Ended((self._root / name).lstat().st_mtime_ns, has_failed=True))
        for name in sorted(entries, key=entries.__getitem__):
            if entries[name].log_bytes:
                self._logs[entries[name].has_failed][name] = None
            else:
                self._take_up(name)
                self._directory(name).close()
        self._added.set()

    def add(self, alloc_id: str, *, has_failed: bool = False) -> None:
        if not os.path.exists(f"{self._root}/{alloc_id}"):
            self._ledger.drop(alloc_id)
            return
        self._ledger.put(alloc_id, Ended(time.time_ns(), has_failed))
        self._take_up(alloc_id)
        self._added.set()

    def _take_up(self, alloc_id: str) -> None:
        if self._disk(alloc_id).is_kept:
            self._kept.add(alloc_id)
        else:
            self._whole[alloc_id] = None

    def _directory(self, alloc_id: str) -> AllocDir:
        return AllocDir(self._root.parent, alloc_id)

    def _disk(self, alloc_id: str) -> Disk:
        return Disk(self._directory(alloc_id))

    async def run(self) -> None:
        while True:
            self._added.clear()
            await self.tidy(time.time_ns())
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_LOOK_S, max(self._keep_logs_s[False], 0.1))):
                    await self._added.wait()

    async def tidy(self, now_ns: int) -> None:
        """Removes what is too many or too old, and what must go for the disk to have inodes."""
        while len(self._whole) > self._keep or (self._whole and self._inodes_short() > 0):
            await self._keep_only_logs(next(iter(self._whole)))
        for has_failed, queue in self._logs.items():
            cutoff_ns = now_ns - self._keep_logs_s[has_failed] * SECOND
            while queue and self._ledger.entries[oldest := next(iter(queue))].at_ns <= cutoff_ns:
                await self.remove(oldest)
        while (count := sum(map(len, self._logs.values()))) and (
            count > MOST_LOGS or 0 < self._inodes_short() <= count * _INODES_OF_LOGS  # only if that can help
        ):
            await self.remove(next(iter(self._logs[False] or self._logs[True])))

    def _inodes_short(self) -> float:
        """How many more inodes should be free. A file system that has no limit reports none at all."""
        try:
            disk = os.statvfs(self._root)
        except OSError:
            return 0
        return min(_FEW_INODES_SHARE * disk.f_files, _FEW_INODES) - disk.f_favail

    async def remove(self, alloc_id: str = "") -> None:
        """Removes the directory of this ended allocation, or with "" those of all."""
        queues = self._whole, *self._logs.values()
        for name in [alloc_id] if alloc_id else list(self._ledger.entries):
            if queue := next((each for each in queues if name in each), None):  # unless claimed or removed
                del queue[name]
                self._going.add(name)
                self._ledger.drop(name)
                await asyncio.to_thread(_attempt, self._directory(name), AllocDir.remove)
                if not (self._root / name).exists():
                    self._going.discard(name)

    async def free(self, alloc_id: str) -> None:
        """Removes all but its logs, which say why it ended. Asked again, it removes those too."""
        is_whole = alloc_id in self._whole
        log.warning(
            "the disk is nearly full, so the %(what)s of allocation %(alloc)s go",
            {"what": "files" if is_whole else "logs", "alloc": alloc_id},
        )
        await (self._keep_only_logs(alloc_id) if is_whole else self.remove(alloc_id))

    async def _keep_only_logs(self, alloc_id: str) -> None:
        del self._whole[alloc_id]
        ended = self._ledger.entries[alloc_id]
        self._logs[ended.has_failed][alloc_id] = None
        size = await asyncio.to_thread(_leave_logs, self._directory(alloc_id))
        if alloc_id in self._logs[ended.has_failed]:  # or it was removed meanwhile
            self._ledger.put(alloc_id, ended._replace(log_bytes=size))


def _attempt(directory: AllocDir, removal: Callable[[AllocDir], None]) -> None:
    try:
        removal(directory)
    except OSError as error:
        log.warning(
            "cannot remove the directory of allocation %(alloc)s: %(error)s",
            {"alloc": directory.root.name, "error": error},
        )


def _leave_logs(directory: AllocDir) -> int:
    """Removes the rest, and gives the disk that the logs take, with the three directories above them."""
    _attempt(directory, AllocDir.remove_all_but_logs)
    size = 3 * _BLOCK_BYTES
    with suppress(OSError):
        if not (os.path.islink(logs := directory.logs) or os.path.islink(directory.shared)):
            size += sum(os.lstat(f"{logs}/{name}").st_blocks * 512 for name in os.listdir(logs))
    return size
