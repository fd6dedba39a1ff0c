"""Lists and reads the files of an allocation."""

import asyncio
import codecs
import os
import stat
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any, BinaryIO

from aiohttp import web

from corral.client.routes.call import AgentCall
from corral.client.routes.tree import FileMissing, Tree
from corral.web.replies import HttpError, json_reply, list_reply
from corral.web.streams import CHUNK_BYTES, DELETED, TEXT, TRUNCATED, StreamFrame, follow, send

_SNIFFED_BYTES = 512
_LATEST_TIME_S = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


async def list_directory(call: AgentCall) -> web.StreamResponse:
    entries = await asyncio.to_thread(Tree(call.target().directory).entries, call.text("path"))
    return await list_reply(call.request, entries, lambda entry: _file_view(*entry), {})


async def describe(call: AgentCall) -> web.StreamResponse:
    target, path = call.target(), call.text("path")
    tree = Tree(target.directory)
    view = _file_view(PurePath(path).name or target.id, await asyncio.to_thread(tree.stat, path))
    return json_reply(view | {"ContentType": await asyncio.to_thread(_content_type, tree, path)})


async def read_whole(call: AgentCall) -> web.StreamResponse:
    return await _send_part(call, 0, 0)


async def read_part(call: AgentCall) -> web.StreamResponse:
    limit = 0 if call.text("limit") == "-1" else call.number("limit")  # as `alloc fs -tail` asks for all
    return await _send_part(call, call.number("offset"), limit)


async def stream(call: AgentCall) -> web.StreamResponse:
    target, path, following = call.target(), call.text("path"), call.flag("follow", default=True)
    tree = Tree(target.directory)
    try:
        opened = await asyncio.to_thread(tree.open, path)
    except FileMissing as error:
        raise HttpError(400, error.message) from None  # as Nomad's clients expect of this route
    with opened as file:
        status = os.fstat(file.fileno())
        start = call.start(status.st_size)
        if not following:
            return await send(call.request, _frames(file, path, start, status.st_size), plain=False)
    tail = _Tail(tree, path, start, status.st_ino)
    frames = follow(tail.read, lambda: tail.deleted or call.agent.allocations.running(target.id) is None)
    return await send(call.request, frames, plain=False)


async def _send_part(call: AgentCall, offset: int, limit: int) -> web.StreamResponse:
    path = call.text("path")
    with await asyncio.to_thread(Tree(call.target().directory).open, path) as file:
        size = os.fstat(file.fileno()).st_size  # as of now, or a file that keeps growing would never end
        end = min(size, offset + limit) if limit else size
        return await send(call.request, _frames(file, path, offset, end), plain=True)


async def _frames(file: BinaryIO, path: str, offset: int, end: int) -> AsyncIterator[StreamFrame]:
    file.seek(min(offset, end))
    while offset < end and (data := await asyncio.to_thread(file.read, min(CHUNK_BYTES, end - offset))):
        offset += len(data)
        yield StreamFrame(data, path, offset)


class _Tail:
    """Follows a name, so a file that is replaced is read again from its start."""

    def __init__(self, tree: Tree, path: str, offset: int, inode: int) -> None:
        self._tree, self._path, self._offset, self._inode = tree, path, offset, inode
        self.deleted = False

    def read(self) -> StreamFrame | None:
        if self.deleted:
            return None
        try:
            data, status = self._tree.read(self._path, self._offset, CHUNK_BYTES)
        except FileMissing:
            self.deleted = True
            return StreamFrame(file=self._path, offset=self._offset, file_event=DELETED)
        if status.st_size < self._offset or status.st_ino != self._inode:
            self._offset, self._inode = 0, status.st_ino
            return StreamFrame(file=self._path, file_event=TRUNCATED)
        self._offset += len(data)
        return StreamFrame(data, self._path, self._offset) if data else None


def _file_view(name: str, status: os.stat_result) -> dict[str, Any]:
    return {
        "Name": os.fsencode(name).decode(errors="replace"),
        "IsDir": stat.S_ISDIR(status.st_mode),
        "Size": status.st_size,
        "FileMode": stat.filemode(status.st_mode),
        "ModTime": datetime.fromtimestamp(min(max(status.st_mtime, 0), _LATEST_TIME_S), UTC),
    }


def _content_type(tree: Tree, path: str) -> str:
    with suppress(HttpError, UnicodeError):
        start, _ = tree.read(path, 0, _SNIFFED_BYTES)
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start):  # it may end within a letter
            return TEXT
    return "application/octet-stream"
