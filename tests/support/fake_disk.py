"""A Disk in memory that forgets, in a crash, exactly what a real one may forget."""

import asyncio
import errno
import io
import os
from dataclasses import dataclass, field


@dataclass
class _File:
    data: bytearray = field(default_factory=bytearray)
    synced: int = 0  # How many of the bytes are durable.


class FakeDisk:
    def __init__(self):
        self._files = {}
        self._durable_files = {}
        self._holder = None
        self._boot = 0
        self.syncs = 0
        # If set, the number of changes and syncs that succeed before every later one fails.
        self.fail_after = None
        # If a list, work that is started waits there for `catch_up`. Else it is done at once.
        self.stalled = None

    def crash(self, random=None):
        """Cut the power: lose unsynced bytes and names, the lock, and every open file.

        Given a `random.Random`, part of what was not synced survives, as in a torn write.
        """
        self._boot += 1
        self._holder = self.fail_after = self.stalled = None
        if random and random.random() < 0.5:
            self._durable_files = dict(self._files)
        self._files = dict(self._durable_files)
        for file in self._files.values():
            if random:
                file.synced = random.randint(file.synced, len(file.data))
            del file.data[file.synced :]

    def copy(self, onto=None):
        """Return another disk with what this one would hold after a power cut now."""
        onto = onto or FakeDisk()
        for name, file in self._durable_files.items():
            onto.overwrite(name, file.data[: file.synced])
        return onto

    def contents(self, name):
        return bytes(self._find(name).data)

    def overwrite(self, name, data):
        """Change a file behind its owner's back, durably."""
        self._files[name] = self._durable_files[name] = _File(bytearray(data), len(data))

    def lock(self):
        if self._holder:
            raise OSError(errno.EBUSY, "another server is using this data directory", self.path(""))
        self._holder = _Lock(self)
        return self._holder

    def path(self, name):
        return f"/data/{name}".rstrip("/")

    def names(self):
        return sorted(self._files)

    def read(self, name):
        return io.BytesIO(self.contents(name))

    def append(self, name, *, keep_bytes=0):
        self._change(name)
        file = self._files.setdefault(name, _File())
        del file.data[keep_bytes:]
        file.synced = min(file.synced, keep_bytes)
        return _Writer(self, name, file)

    def rename(self, name, new_name):
        self._change(name)
        self._files[new_name] = self._find(name)
        del self._files[name]

    def remove(self, name):
        self._change(name)
        self._find(name)
        del self._files[name]

    def sync_directory(self):
        self._change("")
        self._durable_files = dict(self._files)

    async def run(self, work):
        """The loop turns before and after the work, as it would around a thread."""
        boot = self._boot
        await asyncio.sleep(0)
        self._check_boot(boot, "")
        result = work()
        await asyncio.sleep(0)
        self._check_boot(boot, "")
        return result

    def start(self, work, on_end):
        if self.stalled is None:
            work()
        else:
            self.stalled.append((work, on_end))

    def stall(self):
        self.stalled = []

    def catch_up(self, *, stall_again=False):
        stalled, self.stalled = self.stalled, [] if stall_again else None
        for work, on_end in stalled:
            work()
            on_end()

    def _find(self, name):
        if name not in self._files:
            raise self._error(errno.ENOENT, name)
        return self._files[name]

    def _change(self, name):
        if self.fail_after is not None:
            if self.fail_after == 0:
                raise self._error(errno.ENOSPC, name)
            self.fail_after -= 1

    def _check_boot(self, boot, name):
        if boot != self._boot:
            raise self._error(errno.EIO, name)

    def _error(self, code, name):
        return OSError(code, os.strerror(code), self.path(name))


class _Lock:
    def __init__(self, disk):
        self._disk = disk

    def close(self):
        if self._disk._holder is self:
            self._disk._holder = None


class _Writer:
    def __init__(self, disk, name, file):
        self._disk, self._name, self._file = disk, name, file
        self._boot = disk._boot

    def write(self, data):
        self._check()
        self._file.data += data

    def sync(self):
        self._check()
        self._file.synced = len(self._file.data)
        self._disk.syncs += 1

    def close(self):
        self._boot = None

    def _check(self):
        self._disk._check_boot(self._boot, self._name)
        self._disk._change(self._name)
