"""Saving and restoring the whole state. Archives pass through temporary files, and are read off the loop."""

import asyncio
import base64
import io
import logging
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator

from aiohttp import web

from corral.api.call import Call
from corral.fsm.store.snapshot import as_stream, capture
from corral.fsm.store.state import State
from corral.jobspec.findings import invalid
from corral.server.archives.archive import Archive, read_archive, write_archive
from corral.server.archives.consequences import consequences
from corral.server.archives.container import BadArchive, pieces, sha256
from corral.server.errors import Unavailable
from corral.server.io.threads import giving_way
from corral.server.keyring import SealingError
from corral.web.replies import json_reply, write_reply

log = logging.getLogger(__name__)

NEEDS_KEY_HEADER = "X-Corral-Needs-Cluster-Key"
MAX_ARCHIVE_BYTES = 4 * 2**30
# Of the state, in one command. Every server builds its records while it applies that.
STAGED_BYTES = 256 * 2**10


async def save(call: Call) -> web.StreamResponse:
    server = call.server
    if not call.flag("stale", bare=True):
        await server.read_barrier()
    elif server.raft.abstains:
        raise Unavailable("This server has not yet caught up, so its own copy is no backup. Ask another.")
    index, term, is_sealed = server.state.index, server.raft.term, bool(server.state.data_keys)
    frames = giving_way(capture(server.state, for_archive=True))
    with tempfile.TemporaryFile() as file:
        await asyncio.to_thread(write_archive, file, frames, index=index, term=term, is_sealed=is_sealed)
        reply = web.StreamResponse(headers={"Content-Type": "application/gzip", "X-Nomad-Index": str(index)})
        if is_sealed:
            reply.headers[NEEDS_KEY_HEADER] = "true"
        reply.content_length = file.seek(0, io.SEEK_END)
        digest = await asyncio.to_thread(sha256, file)
        reply.headers["Digest"] = f"sha-256={base64.b64encode(digest).decode()}"
        await reply.prepare(call.request)
        async for piece in _off_loop(pieces(file)):
            await reply.write(piece)
    return reply


async def plan_restore(call: Call) -> web.Response:
    """Says what a restore would do, and changes nothing."""
    return json_reply((await _received(call))[1])


async def restore(call: Call) -> web.Response:
    archive, report = await _received(call)
    stream = as_stream(capture(archive.state, for_archive=True))
    receipt = await call.server.restore(_off_loop(_cut(stream, STAGED_BYTES)))
    log.warning(
        "the state was replaced, at index %(index)d, from an archive: %(report)s",
        {"index": receipt.index, "report": report},
    )
    return write_reply(receipt, **report)


async def _received(call: Call) -> tuple[Archive, dict[str, object]]:
    """Returns the request's archive, ready to be restored, and the report of what that would do."""
    try:
        with tempfile.TemporaryFile() as file:
            async for piece in call.stream(MAX_ARCHIVE_BYTES):
                file.write(piece)
            file.seek(0)
            archive = await asyncio.to_thread(read_archive, file)
        without_secrets = call.flag("without_secrets")
        if not archive.meta.corral and archive.state.bootstrap_index and not without_secrets:
            await _keep_operators(call, archive.state)
        await call.server.adopt(archive.state, without_secrets=without_secrets)
    except (BadArchive, SealingError) as error:
        raise invalid(f"The archive was refused, and nothing was changed: {error}") from None
    undone = await asyncio.to_thread(consequences(call.server.state, archive.state))
    return archive, archive.report() | {"Undone": undone}


async def _keep_operators(call: Call, imported: State) -> None:
    """Adds the cluster's management tokens to Nomad's ACLs. Raises BadArchive if ACLs are off here."""
    if not call.access.acl:
        raise BadArchive(
            "Nomad guarded this state with ACLs, and this cluster has them off. Turn on the setting `acl`, "
            "and bootstrap. Or restore with --without-secrets, which leaves out the ACLs and the variables"
        )
    await call.server.read_barrier()
    for token in call.server.state.tokens.values():
        if token.type == "management" and not imported.token_with(token.digest):
            imported.tokens.put(call.server.opened(token))


def _cut(stream: Iterable[bytes], size: int) -> Iterator[bytes]:
    held = bytearray()
    for data in stream:
        held += data
        while len(held) >= size:
            yield bytes(held[:size])
            del held[:size]
    if held:
        yield bytes(held)


async def _off_loop(source: Iterator[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(next, source, b""):
        yield piece
