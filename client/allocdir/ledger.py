"""Notes how each allocation ended, so that an agent that starts need not look into thousands of directories.

Each note is the name of an empty file. One that is lost costs only that look.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from corral.config.directories import PRIVATE


class Ended(NamedTuple):
    at_ns: int
    has_failed: bool
    log_bytes: int = 0  # what its directory takes, once only its logs are left


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.entries: dict[str, Ended] = {}  # by allocation

    def load(self) -> None:
        with suppress(OSError):
            for name in os.listdir(self._folder):
                with suppress(ValueError):
                    alloc_id, at_ns, has_failed, log_bytes = name.split("_")
                    ended = Ended(int(at_ns), has_failed == "1", int(log_bytes))
                    if alloc_id in self.entries:
                        self.drop(alloc_id)
                    self.entries[alloc_id] = ended

    def put(self, alloc_id: str, ended: Ended) -> None:
        before, self.entries[alloc_id] = self.entries.get(alloc_id), ended
        with suppress(OSError):  # as on a full disk
            if before:
                with suppress(FileNotFoundError):
                    os.rename(self._path(alloc_id, before), self._path(alloc_id, ended))
                    return
            if not self._folder.exists():
                self._folder.mkdir(mode=PRIVATE)
            os.close(os.open(self._path(alloc_id, ended), os.O_WRONLY | os.O_CREAT, 0o600))

    def drop(self, alloc_id: str) -> None:
        if ended := self.entries.pop(alloc_id, None):
            with suppress(OSError):
                os.unlink(self._path(alloc_id, ended))

    def _path(self, alloc_id: str, ended: Ended) -> str:
        return f"{self._folder}/{alloc_id}_{ended.at_ns}_{ended.has_failed:d}_{ended.log_bytes}"
