"""What the views share."""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from corral.fsm.commands import Receipt
from corral.fsm.records.base import SECOND
from corral.jobspec.decoding import Json

_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
_GO_ZERO_TIME = datetime(1, 1, 1, tzinfo=UTC)

R = TypeVar("R", bound=Struct)


def wire_fields(record: Struct) -> Json:
    """Returns every field by its name in JSON. Records within it are left for the encoder."""
    return dict(zip(record.__struct_encode_fields__, astuple(record), strict=True))


def without_empty(fields: Json) -> Json:
    """Drops the empty fields, as Nomad does in evaluations and whole allocations."""
    return {name: value for name, value in fields.items() if value}


def moment(unix_ns: int) -> datetime:
    """Turns Unix nanoseconds into a time. 0 stands for none."""
    return _UNIX_EPOCH + timedelta(microseconds=unix_ns // 1000) if unix_ns else _GO_ZERO_TIME


def go_duration(nanoseconds: int) -> str:
    """Spells a duration as Go does, and 0 as no text."""
    minutes, rest = divmod(nanoseconds, 60 * SECOND)
    hours, minutes = divmod(minutes, 60)
    seconds = f"{rest / SECOND:.9f}".rstrip("0").removesuffix(".")
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{seconds}s" if nanoseconds else ""


def stamped(record: R, receipt: Receipt) -> R:
    """Returns a record as it was stored, with the indexes and times that apply gave it."""
    create_index, create_time, modify_time = receipt.stamps
    return replace(
        record,
        create_index=create_index,
        create_time=create_time,
        modify_index=receipt.index,
        modify_time=modify_time,
    )
