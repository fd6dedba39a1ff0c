"""Reads the numbered files of a task's output as if they were one."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from aiohttp import web

from corral.client.allocdir.directory import AllocDir
from corral.client.allocdir.logs import STREAMS, log_numbers, log_path
from corral.client.routes.call import AgentCall
from corral.client.routes.tree import FileMissing, Tree
from corral.config.wording import quoted
from corral.jobspec.findings import invalid
from corral.web.replies import HttpError
from corral.web.streams import CHUNK_BYTES, StreamFrame, follow, send


async def read_logs(call: AgentCall) -> web.StreamResponse:
    target, task = call.target(), call.text("task")
    if not task:
        raise invalid("must provide task name, with ?task=")
    target.check_task(task)
    stream, following, plain = call.choice("type", STREAMS), call.flag("follow"), call.flag("plain")

    def complete() -> bool:
        runner = call.agent.allocations.running(target.id)
        return not following or runner is None or runner.is_dead(task)

    completed = partial(target.runner.until_dead, task) if target.runner else None
    reader, was_complete = _LogReader(target.directory, task, stream), complete()
    sizes = await asyncio.to_thread(reader.sizes)
    reader.seek(sizes, call.start(sum(sizes.values())))
    if not sizes and was_complete:
        raise HttpError(404, f"task {quoted(task)} has no {stream} log: it has not started, or keeps none")
    if not following:  # or a task that writes fast would keep the answer going
        reader.end = _FileOffset(*max(sizes.items()))
    return await send(call.request, follow(reader.read, complete, completed), plain=plain)


class _FileOffset(NamedTuple):
    number: int
    offset: int


class _LogReader:
    """Reads one stream, and skips what is rotated away first. `sizes` and `read` block."""

    def __init__(self, directory: AllocDir, task: str, stream: str) -> None:
        self._directory, self._task, self._stream = directory, task, stream
        self._tree = Tree(directory)
        self._at = _FileOffset(0, 0)
        self._has_read_whole_file = self._has_skipped = False
        self.end: _FileOffset | None = None

    def sizes(self) -> dict[int, int]:
        """Returns each file's size by its number, oldest first."""
        sizes = {}
        for number in self._numbers():
            with suppress(FileMissing):
                sizes[number] = self._tree.stat(self._path(number)).st_size
        return sizes

    def seek(self, sizes: dict[int, int], position: int) -> None:
        for number, size in sizes.items():
            self._at = _FileOffset(number, position)
            if position <= size:
                return
            position -= size

    def read(self) -> StreamFrame | None:
        while self.end is None or self._at < self.end:
            # Listed before reading: only a file that already had a successor is known to be whole.
            later = [number for number in self._numbers() if number > self._at.number]
            with suppress(FileMissing):
                if frame := self._read_on(is_whole=bool(later)):
                    return frame
            if not later:
                break
            self._has_skipped |= not self._has_read_whole_file or later[0] > self._at.number + 1
            self._at, self._has_read_whole_file = _FileOffset(later[0], 0), False
        return None

    def _read_on(self, *, is_whole: bool) -> StreamFrame | None:
        number, offset = self._at
        path = self._path(number)
        left = self.end.offset - offset if self.end and self.end.number == number else CHUNK_BYTES
        data, status = self._tree.read(path, offset, min(left, CHUNK_BYTES))
        if status.st_size < offset:  # somebody emptied it
            self._at = _FileOffset(number, 0)
            return self._read_on(is_whole=is_whole)
        self._at = _FileOffset(number, offset + len(data))
        self._has_read_whole_file = is_whole and self._at.offset >= status.st_size
        if not data:
            return None
        after_gap, self._has_skipped = self._has_skipped, False
        return StreamFrame(data, path, self._at.offset, after_gap=after_gap)

    def _numbers(self) -> list[int]:
        return log_numbers(self._directory.logs, self._task, self._stream)

    def _path(self, number: int) -> str:
        folder = self._directory.logs.relative_to(self._directory.root)
        return str(log_path(folder, self._task, self._stream, number))
