"""Finds the fields of a record that are set, but that corral does not act on.

The records mark such fields themselves, so to implement one is to remove its mark and its warning.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, NamedTuple

from msgspec import Struct, inspect

NO_EFFECT = "is stored, but corral does not act on it"


class _Field(NamedTuple):
    attribute: str
    name: str
    default: Any
    inert: bool  # if not, it holds records that have inert fields


class _Shape(NamedTuple):
    fields: tuple[_Field, ...]
    read: Callable[[Struct], tuple[Any, ...]]  # their values
    defaults: tuple[Any, ...]


def inert_paths(record: Struct, path: str, is_default: Callable[[str, Any], bool]) -> Iterator[str]:
    """`is_default(path, value)` knows the defaults that are filled in on top of the records' own."""
    fields, read, defaults = _shape(type(record))
    for attribute, name, _, inert in compress(fields, map(ne, read(record), defaults)):
        value = getattr(record, attribute)
        # Go writes what is unset as false, "" or []. A 0 or a {} in place of null says something.
        if value is False or value in ("", [], b""):
            continue
        if inert:
            if not is_default(f"{path}.{name}", value):
                yield f"{path}.{name}"
        elif isinstance(value, tuple):
            for position, item in enumerate(value):
                yield from inert_paths(item, f"{path}.{name}[{position}]", is_default)
        else:
            yield from inert_paths(value, f"{path}.{name}", is_default)


@cache
def _shape(record: type[Struct]) -> _Shape:
    shape = inspect.type_info(record)
    assert isinstance(shape, inspect.StructType)
    fields = tuple(
        _Field(field.name, field.encode_name, field.default, _is_inert(field.type))
        for field in shape.fields
        if _leads_to_inert(field.type)
    )
    # With two more, it gives a tuple however few there are.
    read = attrgetter(*(field.attribute for field in fields), "__class__", "__class__")
    return _Shape(fields, read, tuple(field.default for field in fields))


def _is_inert(shape: inspect.Type) -> bool:
    return isinstance(shape, inspect.Metadata) and bool(shape.extra and shape.extra.get("inert"))


def _leads_to_inert(shape: inspect.Type) -> bool:
    match shape:
        case inspect.Metadata():
            return _is_inert(shape) or _leads_to_inert(shape.type)
        case inspect.UnionType():
            return any(map(_leads_to_inert, shape.types))
        case inspect.VarTupleType():
            return _leads_to_inert(shape.item_type)
        case inspect.StructType():
            return any(_leads_to_inert(field.type) for field in shape.fields)
    return False
