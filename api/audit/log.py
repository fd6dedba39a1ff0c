"""Appends lines of JSON to a private file of bounded size.

A line reaches the kernel before its request is answered, so a killed server has lost none of those.
"""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

import msgspec

FILE_BYTES, OLDER_FILES = 64 * 2**20, 9
# Or anyone who reaches the port could push the past out of the files.
STRANGERS_PER_MINUTE = 100

log = logging.getLogger(__name__)


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=partial(os.open, mode=0o600))

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # what the caller is handling, which it would only print


class AuditLog:
    """A line that follows some that were left out says how many, as `LinesOmitted`."""

    def __init__(self, path: Path) -> None:
        """Raises OSError if the file cannot be opened."""
        self._file = _PrivateFile(path, maxBytes=FILE_BYTES, backupCount=OLDER_FILES)
        self._omitted = self._minute = self._strangers = 0

    def close(self) -> None:
        with suppress(OSError):  # it has been reported
            self._file.close()

    def write(self, line: Mapping[str, object], now_s: float, *, is_stranger: bool) -> None:
        """`is_stranger` marks the refusal of a caller whom the cluster does not know."""
        if (minute := int(now_s // 60)) != self._minute:
            self._minute, self._strangers = minute, 0
        self._strangers += is_stranger
        if is_stranger and self._strangers > STRANGERS_PER_MINUTE:
            self._omitted += 1
            return
        text = msgspec.json.encode({**line, "LinesOmitted": self._omitted} if self._omitted else line)
        try:
            self._file.emit(logging.makeLogRecord({"msg": text.decode()}))
        except OSError as error:
            if not self._omitted:
                log.error("cannot write the audit log: %(error)s", {"error": error})
            self._omitted += 1
        else:
            self._omitted = 0
