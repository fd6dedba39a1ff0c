"""The caller's end of `alloc exec`, as servers and agents both take it: a WebSocket in Nomad's protocol."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import aiohttp
import msgspec

from corral.fsm.commands import Refused
from corral.jobspec.findings import invalid
from corral.web.call import BaseCall
from corral.web.replies import HttpError, drop
from corral.web.sockets import offered

MAX_FRAME_BYTES = 2**20
HANDSHAKE_PARAMETER = "ws_handshake"
HANDSHAKE_PATIENCE_S = 5.0
_MAX_PROGRAM_CHARS = 200
_MAX_REASON_BYTES = 123  # that a close frame holds

T = TypeVar("T")


class _Handshake(msgspec.Struct):
    version: int
    auth_token: str = ""


class ExecSocket:
    def __init__(self, call: BaseCall) -> None:
        """Raises Refused unless the request is for a WebSocket."""
        self._call = call
        self.websocket = offered(call.request, max_message_bytes=MAX_FRAME_BYTES)

    async def handshake(self) -> str:
        """Returns the token of a caller who cannot set headers, and so sends it as the first message."""
        if not self._call.flag(HANDSHAKE_PARAMETER):
            return ""
        await self.accept()
        with suppress(TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(HANDSHAKE_PATIENCE_S):
                first = msgspec.json.decode(await anext(self.frames(), b""), type=_Handshake)
            if first.version == 1:
                return first.auth_token
        raise invalid('With ?ws_handshake, the first message must be {"version": 1, "auth_token": TOKEN}')

    async def accept(self) -> None:
        """Upgrades the connection. Until then, a refusal is a whole HTTP answer, with its status."""
        if not self.websocket.prepared:
            await self.websocket.prepare(self._call.request)

    async def frames(self) -> AsyncIterator[bytes]:
        async for message in self.websocket:
            if message.type is aiohttp.WSMsgType.TEXT:
                yield message.data.encode()
            elif message.type is aiohttp.WSMsgType.BINARY:
                yield message.data

    async def send(self, frame: bytes) -> None:
        await self.websocket.send_frame(frame, aiohttp.WSMsgType.TEXT)

    @asynccontextmanager
    async def closing(self) -> AsyncIterator[None]:
        """Closes the WebSocket after the block, with the reason if the block raises a refusal."""
        try:
            yield
            await self.websocket.close()
        except (HttpError, Refused) as error:
            if not self.websocket.prepared:
                raise
            reason = (
                error.message.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore").encode()
            )
            with suppress(TimeoutError):
                closing = self.websocket.close(code=aiohttp.WSCloseCode.INTERNAL_ERROR, message=reason)
                await asyncio.wait_for(closing, HANDSHAKE_PATIENCE_S)
        except ConnectionError:  # the caller has left
            drop(self._call.request)


def program_in(command: str) -> str:
    """Returns the first word of `?command`. Only that is audited, since an argument may be a secret."""
    with suppress(msgspec.DecodeError, ValueError, IndexError):
        return msgspec.json.decode(command, type=list[str])[0].split()[0][:_MAX_PROGRAM_CHARS]
    return ""


async def until_one_ends(*works: Coroutine[Any, Any, T]) -> T:
    """Runs them side by side, and returns or raises as the first to end does. The others are cancelled."""
    tasks = list(map(asyncio.create_task, works))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    finally:
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
