"""One write of the journal, which any thread may carry out."""

import threading
from contextlib import closing
from typing import NamedTuple

from corral.server.io.disk import Disk, FileWriter

_SCRATCH = "journal.tmp"


class NewFile(NamedTuple):
    name: str
    data: bytes

    def create(self, disk: Disk) -> FileWriter:
        """Stores the file whole or not at all, and opens it for more."""
        with closing(disk.append(_SCRATCH)) as scratch:
            scratch.write(self.data)
            scratch.sync()
        disk.rename(_SCRATCH, self.name)
        disk.sync_directory()
        return disk.append(self.name, keep_bytes=len(self.data))


class Flush:
    """Writes and syncs a record, and then begins the next file if there is one. It runs once."""

    def __init__(self, disk: Disk, file: FileWriter, record: bytes, next_file: NewFile | None) -> None:
        self._disk = disk
        self._record = record
        self._next_file = next_file
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self.file = file  # Where the next record goes.
        self.has_ended = False

    def run(self) -> None:
        """Does the work, or waits for the thread that is doing it. An error is kept for `wait`."""
        with self._lock:
            if self.has_ended:
                return
            try:
                self.file.write(self._record)
                self.file.sync()
                if self._next_file:
                    with closing(self.file):
                        self.file = self._next_file.create(self._disk)
            except Exception as error:
                self._error = error
            self.has_ended = True

    def wait(self) -> None:
        self.run()
        if self._error:
            raise self._error

    def cancel(self) -> None:
        """Returns once no work is going on, and none will begin."""
        with self._lock:
            self.has_ended = True
