"""Appends lines of JSON to a private file of bounded size, from a thread, so that no request waits for it."""

import logging
import os
import queue
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from io import TextIOWrapper
from logging.handlers import QueueListener, RotatingFileHandler
from pathlib import Path

import msgspec

FILE_BYTES, OLDER_FILES = 64 * 2**20, 9
MAX_WAITING_LINES = 50_000
# Or anyone who reaches the port could push the past out of the files.
STRANGERS_PER_MINUTE = 100

log = logging.getLogger(__name__)


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=partial(os.open, mode=0o600))


class AuditLog:
    """A line that follows some that were left out says how many, as `LinesOmitted`."""

    def __init__(self, waiting: "queue.Queue[logging.LogRecord]") -> None:
        self._waiting = waiting
        self._omitted = self._minute = self._strangers = 0

    def write(self, line: Mapping[str, object], now_s: float, *, is_stranger: bool) -> None:
        """`is_stranger` marks the refusal of a caller whom the cluster does not know."""
        if (minute := int(now_s // 60)) != self._minute:
            self._minute, self._strangers = minute, 0
        self._strangers += is_stranger
        if is_stranger and self._strangers > STRANGERS_PER_MINUTE:
            self._omitted += 1
        elif self._waiting.qsize() >= MAX_WAITING_LINES:
            if not self._omitted:
                log.error("the audit log's disk does not keep up, so lines are left out")
            self._omitted += 1
        else:
            text = msgspec.json.encode({**line, "LinesOmitted": self._omitted} if self._omitted else line)
            self._waiting.put(logging.makeLogRecord({"msg": text.decode()}))
            self._omitted = 0


@contextmanager
def open_audit_log(path: Path) -> Iterator[AuditLog]:
    """Raises OSError if the file cannot be opened. The end of the block writes what still waits."""
    waiting: queue.Queue[logging.LogRecord] = queue.Queue()
    with closing(_PrivateFile(path, maxBytes=FILE_BYTES, backupCount=OLDER_FILES)) as file:
        (writer := QueueListener(waiting, file)).start()
        try:
            yield AuditLog(waiting)
        finally:
            writer.stop()
