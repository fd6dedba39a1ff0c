"""Sends what files hold, and what is added to them, as raw bytes or as Nomad's frames."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from time import monotonic

import msgspec
from aiohttp import web

from corral.fsm.records.base import Record
from corral.web.replies import JSON, HttpError, cut_off

log = logging.getLogger(__name__)

TEXT = "text/plain; charset=utf-8"
CHUNK_BYTES = 128 * 2**10
POLL_S = 0.2
HEARTBEAT_S = 1.0

DELETED, TRUNCATED = "file deleted", "file truncated"


class StreamFrame(Record, frozen=True, omit_defaults=True):
    """A piece of a file, or news of it. An empty one is a heartbeat."""

    data: bytes = b""
    file: str = ""
    offset: int = 0  # in the file, after this data
    file_event: str = ""
    after_gap: bool = False  # what came before this data was deleted unread


async def follow(
    read: Callable[[], StreamFrame | None],
    complete: Callable[[], bool],
    completed: Callable[[], Awaitable[object]] | None = None,
) -> AsyncIterator[StreamFrame]:
    """Yields frames until all is `complete`. `read` runs in a thread, and gives None if nothing is new.

    `completed` returns once all is complete, which then need not wait for the next look.
    """
    sent_at = monotonic()
    while True:
        was_complete = complete()  # asked first, or a task's last words could fall between the two
        frame = await asyncio.to_thread(read)
        if frame is None and was_complete:
            return
        if frame is None and monotonic() - sent_at < HEARTBEAT_S:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    await (completed() if completed else asyncio.Future())
        else:
            yield frame or StreamFrame()
            sent_at = monotonic()


async def send(
    request: web.BaseRequest, frames: AsyncIterator[StreamFrame], *, plain: bool
) -> web.StreamResponse:
    """Streams frames at the caller's pace: the next is not read until there is room for it."""
    reply = web.StreamResponse(headers={"Content-Type": TEXT if plain else JSON})
    try:
        await reply.prepare(request)
        async for frame in frames:
            if chunk := frame.data if plain else msgspec.json.encode(frame):
                await reply.write(chunk)
    except ConnectionError:
        pass  # the caller has left
    except (HttpError, OSError) as error:
        log.warning(
            "cannot finish the answer to %(path)s: %(error)s",
            {"path": request.rel_url.raw_path, "error": error},
        )
        cut_off(request)
    return reply
