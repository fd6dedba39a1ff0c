"""A process's own log, as lines of text or of JSON.

A message names its values, as in `log.info("node %(node)s is down", {"node": node_id})`. In JSON, each
is also a field.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

from corral.config.plain_text import printable

LEVELS = "debug", "info", "warning", "error"


class _Text(logging.Formatter):
    """Writes a message as one line. A traceback, which can quote anything, is set off by a bar."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return "\n  | ".join(map(printable, super().format(record).split("\n")))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        values = record.args if isinstance(record.args, Mapping) else {}
        return json.dumps(line | {name: values[name] for name in values if name not in line}, default=str)


FORMATS = {"text": _Text, "json": _Json}


def start_logging(level: str = "info", log_format: str = "text") -> None:
    """Logs to standard error. Libraries get no `debug`, since they might quote a request with its token."""
    handler = logging.StreamHandler()
    handler.setFormatter(FORMATS[log_format]())
    number = logging.getLevelNamesMapping()[level.upper()]
    handler.setLevel(number)
    logging.basicConfig(level=max(number, logging.INFO), handlers=[handler])
    logging.getLogger("corral").setLevel(number)


@contextmanager
def also_logging_to(handler: logging.Handler, level: str) -> Iterator[None]:
    """Gives a handler the messages of that level while the block lasts, whatever the process's own level."""
    root, own = logging.getLogger(), logging.getLogger("corral")
    handler.setLevel(level.upper())
    root.addHandler(handler)
    own.setLevel(min(own.getEffectiveLevel(), handler.level))
    try:
        yield
    finally:
        root.removeHandler(handler)
        own.setLevel(min((each.level for each in root.handlers), default=logging.NOTSET))
