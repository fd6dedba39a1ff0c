"""Copies a container's output from the engine's log to the task's files, each byte once.

The engine can only be asked for output since some time, and podman's times are whole seconds. So a place
in its log is a second, and a count of bytes from the first line of that second.

The cursor is saved after the files are written, and the agent may die between the two. So it also says
how long the files were: whatever they have grown by since is output that must not be written again.
"""

import asyncio
import os
import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from corral.client.drivers.docker.engine import Engine, EngineError
from corral.client.logs import STREAMS, LogSpec, RotatingLog, log_numbers, log_path

_HEADER = struct.Struct(">BxxxI")  # the stream, from 1, and the length of what follows
_RECONNECT_S = 1
_DISORDER_S = 2  # the two streams are stamped apart, so times in the log can step back a little


class _Frame(NamedTuple):
    stream: str
    second: int
    data: bytes


class _Cursor(msgspec.Struct):
    lengths: dict[str, int]
    second: int = 0
    taken_bytes: int = 0


class Output:
    def __init__(self, engine: Engine, container: str, spec: LogSpec, cursor_file: Path) -> None:
        self._engine, self._container, self._spec, self._file = engine, container, spec, cursor_file
        self._logs = {stream: RotatingLog(spec, stream) for stream in STREAMS}
        lengths = {stream: self._length(stream) for stream in STREAMS}
        try:
            self._cursor = msgspec.json.decode(cursor_file.read_bytes(), type=_Cursor)
        except (OSError, msgspec.DecodeError):
            self._cursor = _Cursor(lengths)
        self._ahead = {stream: max(0, lengths[stream] - self._cursor.lengths[stream]) for stream in STREAMS}
        self._save()

    async def follow(self) -> None:
        """Until it is cancelled."""
        while self._spec.max_files:
            with suppress(EngineError):
                await self._copy(follow=True)
            await asyncio.sleep(_RECONNECT_S)

    async def finish(self) -> None:
        """When a container exits, podman ends a followed log short of its end. Raises EngineError."""
        if self._spec.max_files:
            await self._copy(follow=False)

    async def _copy(self, *, follow: bool) -> None:
        cursor = self._cursor
        query = {"stdout": "1", "stderr": "1", "timestamps": "1", "follow": str(int(follow))}
        if cursor.second:
            query["since"] = str(cursor.second - _DISORDER_S)
        reached, repeated_bytes = False, cursor.taken_bytes
        buffer = bytearray()
        async with self._engine.stream("GET", f"{self._container}/logs", query) as content:
            async for chunk in content.iter_any():
                buffer += chunk
                fresh = {stream: bytearray() for stream in STREAMS}
                for stream, second, data in _take_frames(buffer):
                    reached = reached or second >= cursor.second
                    if not reached:
                        continue
                    if second > cursor.second:
                        cursor.second, cursor.taken_bytes, repeated_bytes = second, 0, 0
                    skipped = min(repeated_bytes, len(data))
                    repeated_bytes -= skipped
                    cursor.taken_bytes += len(data) - skipped
                    fresh[stream] += data[skipped:]
                self._write(fresh)

    def _write(self, fresh: dict[str, bytearray]) -> None:
        for stream, data in fresh.items():
            if data:
                skipped = min(self._ahead[stream], len(data))
                self._ahead[stream] -= skipped
                self._logs[stream].write(bytes(data[skipped:]))
                self._cursor.lengths[stream] = self._length(stream) - self._ahead[stream]
        if any(fresh.values()):
            self._save()

    def _length(self, stream: str) -> int:
        """Of all the files that there have been. Each but the last is full."""
        directory, task = Path(self._spec.directory), self._spec.task
        try:
            last = max(log_numbers(directory, task, stream), default=0)
            return last * self._spec.max_bytes + log_path(directory, task, stream, last).lstat().st_size
        except OSError:
            return 0

    def _save(self) -> None:
        draft = self._file.with_suffix(".draft")
        with suppress(OSError):  # an older cursor is as true as a new one
            try:
                draft.write_bytes(msgspec.json.encode(self._cursor))
                os.replace(draft, self._file)
            finally:
                draft.unlink(missing_ok=True)


def _take_frames(buffer: bytearray) -> list[_Frame]:
    """Removes those that are whole. Raises EngineError."""
    frames = []
    start = 0
    while start + _HEADER.size <= len(buffer):
        number, size = _HEADER.unpack_from(buffer, start)
        end = start + _HEADER.size + size
        if end > len(buffer):
            break
        payload = bytes(buffer[end - size : end])
        stamp, _, data = payload.partition(b" ")
        try:
            second = int(datetime.fromisoformat(stamp.decode()).timestamp())
            frames.append(_Frame(STREAMS[number - 1], second, data))
        except (ValueError, IndexError):
            if frames:
                break  # they are good, and the next call meets this one first
            raise EngineError(f"the engine cannot read its log: {payload[:200]!r}", 200) from None
        start = end
    del buffer[:start]
    return frames
