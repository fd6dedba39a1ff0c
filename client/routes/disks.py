"""Gives an ended allocation's ephemeral disk to a server, which has checked that it goes to the successor."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from corral.client.allocdir.directory import AllocDir
from corral.client.allocdir.disk_archive import pack
from corral.client.routes.call import AgentCall
from corral.web.replies import HttpError
from corral.web.streams import StreamFrame, send


async def give(call: AgentCall) -> web.StreamResponse:
    if not call.agent.authorizer.is_from_a_server(call.request, call.body):  # with or without ACLs
        raise HttpError(403, "Permission denied: only a server may ask this")
    collector = call.agent.allocations.collector
    if collector.is_in_use(call.id):
        raise HttpError(409, f"allocation {call.id[:8]} has not ended")
    if not collector.claim(call.id, has_started=call.flag("started")):
        raise HttpError(410, f"allocation {call.id[:8]} has no disk here")
    return await send(call.request, _frames(AllocDir(call.agent.data_dir, call.id).root), plain=True)


async def _frames(root: Path) -> AsyncIterator[StreamFrame]:
    chunks = pack(root)
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield StreamFrame(chunk)
