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
            self._folder.mkdir(mode=PRIVATE, exist_ok=True)
            if before and self._path(alloc_id, before).exists():
                self._path(alloc_id, before).rename(self._path(alloc_id, ended))
            else:
                self._path(alloc_id, ended).touch(mode=0o600)

    def drop(self, alloc_id: str) -> None:
        if ended := self.entries.pop(alloc_id, None):
            with suppress(OSError):
                self._path(alloc_id, ended).unlink()

    def _path(self, alloc_id: str, ended: Ended) -> Path:
        return self._folder / f"{alloc_id}_{ended.at_ns}_{ended.has_failed:d}_{ended.log_bytes}"
