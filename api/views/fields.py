from msgspec import Struct
from msgspec.structs import astuple

from corral.api.decoding import Json


def wire_fields(record: Struct) -> Json:
    """Every field by its name in JSON. Records within it are left for the encoder."""
    return dict(zip(record.__struct_encode_fields__, astuple(record), strict=True))


def without_empty(fields: Json) -> Json:
    """Nomad leaves the empty fields out of evaluations and whole allocations."""
    return {name: value for name, value in fields.items() if value}
