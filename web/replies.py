"""Builds answers: JSON for success, plain text for errors."""

import asyncio
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from corral.fsm.commands import Receipt, RefusalKind, Refused

JSON = "application/json"
# A few milliseconds of work for the heaviest rows, which are allocations with their jobs.
ROWS_PER_SLICE = 250
BYTES_PER_SLICE = 2**21  # since one job alone can take megabytes

_PACKET_BYTES = 1400
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_GZIP_ON_LOOP_BYTES = 2**18  # which take 8 ms at worst
_STATUS: dict[RefusalKind, int] = {
    "invalid": 400,
    "forbidden": 403,
    "not-found": 404,
    "conflict": 409,
    "internal": 500,
}

R = TypeVar("R")
_encode = msgspec.json.Encoder().encode


class HttpError(Exception):
    """A refusal that belongs to HTTP, and not to what was asked."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = headers


def text_reply(status: int, text: str, headers: Mapping[str, str] | None = None) -> web.Response:
    body = text.encode(errors="replace")
    return web.Response(status=status, body=body, headers=headers, content_type="text/plain", charset="utf-8")


def status_of(error: HttpError | Refused) -> int:
    return error.status if isinstance(error, HttpError) else _STATUS[error.kind]


def error_reply(request: web.BaseRequest, error: HttpError | Refused) -> web.Response:
    """Turns a refusal into its status code and message."""
    if isinstance(error, HttpError):
        return text_reply(error.status, error.message, error.headers)
    if request.writer.output_size:  # the caller's permission ended in the middle of the answer
        cut_off(request)
    return text_reply(_STATUS[error.kind], error.message)


def cut_off(request: web.BaseRequest) -> None:
    """Drops the connection of an answer that failed halfway, so that a part cannot pass for the whole."""
    if request.transport:
        request.transport.close()


def drop(request: web.BaseRequest) -> None:
    """Drops a connection and what it has yet to send, which a peer that has gone would never take."""
    if request.transport:
        request.transport.abort()


def json_reply(value: object, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=_encode(value), headers=headers, content_type=JSON)


def compress(request: web.BaseRequest, reply: web.StreamResponse) -> None:
    """Has JSON go out with gzip, if the caller takes that and it would not fit in one packet."""
    is_short = isinstance(reply, web.Response) and (reply.content_length or 0) < _PACKET_BYTES
    if not is_short and reply.content_type == JSON and _takes_gzip(request):
        reply.enable_compression(web.ContentCoding.gzip)
        reply.headers["Vary"] = "Accept-Encoding"


def _takes_gzip(request: web.BaseRequest) -> bool:
    return "gzip" in request.headers.get("Accept-Encoding", "")


def write_reply(receipt: Receipt, **fields: object) -> web.Response:
    return json_reply({**fields, "Index": receipt.index}, {"X-Nomad-Index": str(receipt.index)})


def job_write_reply(receipt: Receipt, **fields: object) -> web.Response:
    return write_reply(
        receipt,
        EvalID=receipt.eval_id,
        EvalCreateIndex=receipt.index if receipt.eval_id else 0,
        JobModifyIndex=receipt.job_modify_index,
        **fields,
    )


async def list_reply(
    request: web.BaseRequest, rows: Sequence[R], view: Callable[[R], Any], headers: Mapping[str, str]
) -> web.StreamResponse:
    """Answers with a JSON list. A long one goes out in slices, at the client's pace, between other work."""
    piece, done = _slice(rows, view, 0)
    if done == len(rows):
        return web.Response(body=b"[%b]" % piece, headers=headers, content_type=JSON)

    reply = web.StreamResponse(headers={**headers, "Content-Type": JSON})
    packer = None
    if _takes_gzip(request):  # at the quickest level, which aiohttp does not offer
        reply.headers.update({"Content-Encoding": "gzip", "Vary": "Accept-Encoding"})
        packer = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP_WBITS)

    async def pack(data: bytes) -> bytes:
        if packer and len(data) > _GZIP_ON_LOOP_BYTES:
            return await asyncio.to_thread(packer.compress, data)
        return packer.compress(data) if packer else data

    try:
        await reply.prepare(request)
        await reply.write(await pack(b"[" + piece))
        while done < len(rows):
            await asyncio.sleep(0)
            piece, done = _slice(rows, view, done)
            await reply.write(await pack(b"," + piece))
        await reply.write_eof(await pack(b"]") + (packer.flush() if packer else b""))
    except ConnectionError:
        pass  # the client has left, which is its right and not worth a traceback in the log
    return reply


def _slice(rows: Sequence[R], view: Callable[[R], Any], start: int) -> tuple[bytes, int]:
    """Returns some rows with commas between them, and where the next slice starts."""
    encoded, size = [], 0
    for row in rows[start : start + ROWS_PER_SLICE]:
        encoded.append(text := _encode(view(row)))
        if (size := size + len(text)) >= BYTES_PER_SLICE:
            break
    return b",".join(encoded), start + len(encoded)
