"""What all records share: immutability, Nomad's field names, and a few field types."""

from operator import attrgetter
from typing import Annotated, Any

import msgspec

_ACRONYMS = frozenset(
    ["cidr", "cni", "csi", "dns", "grpc", "http", "id", "iops", "ip", "mb", "numa", "tls", "ttl", "ui"]
)


def wire_name(field: str) -> str:
    """Returns a field's name in JSON and on disk: `memory_mb` is `MemoryMB`."""
    return "".join(word.upper() if word in _ACRONYMS else word.capitalize() for word in field.split("_"))


class Record(msgspec.Struct, frozen=True, gc=False, rename=wire_name):
    """Records never change and form no cycles, so they can be shared, also with other threads."""


def key_property(*fields: str) -> Any:
    """Returns a property that gives these fields as a tuple, in half the time that a method would."""
    return property(attrgetter(*fields))


Key = str | tuple[str, str]  # of a record in a table: a name, or a namespace and a name

SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE

# Small enough that sums over a node stay far inside the scheduler's 64-bit columns.
MAX_AMOUNT = 2**40
Amount = Annotated[int, msgspec.Meta(ge=0, le=MAX_AMOUNT)]
Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Index = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
PortNumber = Annotated[int, msgspec.Meta(ge=0, le=65535)]
