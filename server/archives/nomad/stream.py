"""Nomad's state.bin: a msgpack map as a header, and then records, each a type byte and a msgpack value."""

from collections.abc import Iterator
from enum import IntEnum
from typing import IO

import msgpack

from corral.jobspec.decoding import Json
from corral.server.archives.container import BadArchive
from corral.server.archives.nomad.report import ImportReport

MAX_RECORD_BYTES = 64 * 2**20
_MAX_ITEMS = 2**18  # room for a list is taken when its header is read


class RecordKind(IntEnum):
    NODE = 0
    JOB = 1
    TABLE_INDEX = 2
    EVALUATION = 3
    ALLOCATION = 4
    PERIODIC_LAUNCH = 6
    JOB_VERSION = 9
    DEPLOYMENT = 10
    POLICY = 11
    TOKEN = 12
    SCHEDULER_CONFIGURATION = 13
    VARIABLE = 22
    ROLE = 25
    AUTH_METHOD = 26
    BINDING_RULE = 27
    NODE_POOL = 28
    JOB_SOURCE = 29
    ROOT_KEY = 30
    HOST_VOLUME = 31
    NAMESPACE = 64


_BROUGHT = {kind.value: kind for kind in RecordKind}
# Job summaries and scaling policies are worked out afresh. The others are Nomad's own bookkeeping:
# its table of times, its cluster id, and the space that variables take.
_NO_LOSS = (7, 16, 5, 14, 23)
_LEFT_OUT = {21: "service registrations"}


def read_records(contents: IO[bytes], report: ImportReport) -> Iterator[tuple[RecordKind, Json]]:
    """Yields the records that corral takes. Others are counted, and never decoded."""
    unpacker = msgpack.Unpacker(
        contents,
        unicode_errors="surrogateescape",  # Nomad writes bytes as strings
        strict_map_key=False,
        max_buffer_size=MAX_RECORD_BYTES,
        max_array_len=_MAX_ITEMS,
        max_map_len=_MAX_ITEMS,
    )
    where = "the header"
    try:
        _read_map(unpacker, where)
        while type_byte := unpacker.read_bytes(1):
            number = type_byte[0]
            where = f"the record of type {number} at byte {unpacker.tell() - 1}"
            if number in _BROUGHT:
                yield _BROUGHT[number], _read_map(unpacker, where)
                continue
            unpacker.skip()
            if number not in _NO_LOSS:
                report.count(_LEFT_OUT.get(number, f"records of unknown type {number}"))
    except msgpack.OutOfData:
        raise _malformed(where, "is cut short") from None
    except (msgpack.UnpackException, ValueError, TypeError, OverflowError) as error:
        raise _malformed(where, "is not msgpack, or is too large or too deeply nested") from error


def _read_map(unpacker: msgpack.Unpacker, where: str) -> Json:
    value = unpacker.unpack()
    if not isinstance(value, dict):
        raise _malformed(where, "is not a map")
    return value


def _malformed(where: str, cause: str) -> BadArchive:
    return BadArchive(f"Nomad's state cannot be read: {where} {cause}")
