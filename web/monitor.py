"""Streams a process's own log to a caller, as `/v1/agent/monitor` does on servers and nodes alike."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

from corral.config.logs import FORMATS, also_logging_to
from corral.web.call import BaseCall
from corral.web.streams import HEARTBEAT_S, StreamFrame, send

MAX_WAITING_LINES = 1000

_LEVELS = {"trace": "debug", "debug": "debug", "info": "info", "warn": "warning", "warning": "warning"}
_LEVELS["error"] = "error"


class _Lines(logging.Handler):
    """Hands lines from any thread to the event loop. While its caller is behind, it only counts them."""

    def __init__(self) -> None:
        super().__init__()
        self.waiting: asyncio.Queue[str] = asyncio.Queue(MAX_WAITING_LINES)
        self.dropped = 0
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._add, self.format(record))

    def own_up(self) -> str:
        """Returns a line, in the format of the others, that says how many were dropped since the last."""
        message, values = "%(dropped)d lines were dropped: the reader was too slow", {"dropped": self.dropped}
        self.dropped = 0
        return self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, message, (values,), None))

    def _add(self, line: str) -> None:
        if self.waiting.full():
            self.dropped += 1
        else:
            self.waiting.put_nowait(line)


async def stream_own_log(call: BaseCall) -> web.StreamResponse:
    level = _LEVELS[call.choice("log_level", (*_LEVELS, *map(str.upper, _LEVELS)), "info").lower()]
    (lines := _Lines()).setFormatter(FORMATS["json" if call.flag("log_json") else "text"]())
    with also_logging_to(lines, level):
        async with aclosing(_frames(lines)) as frames:
            return await send(call.request, frames, plain=call.flag("plain"))


async def _frames(lines: _Lines) -> AsyncGenerator[StreamFrame, None]:
    while True:
        text = ""
        with suppress(TimeoutError):
            text = await asyncio.wait_for(lines.waiting.get(), HEARTBEAT_S) + "\n"
        if lines.dropped and lines.waiting.empty():
            text += lines.own_up() + "\n"
        yield StreamFrame(text.encode(errors="backslashreplace"))
