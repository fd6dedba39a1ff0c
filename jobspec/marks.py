"""Finds the marked fields that a record sets, and says what follows from each."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import compress
from operator import attrgetter, ne
from typing import Any, NamedTuple

from msgspec import Struct, inspect

from corral.fsm.records.marks import MARK_KEY, FromLevel, Hint, Mark, Unsupported
from corral.jobspec.findings import Review

IGNORED_WHEN_STORED = "the release that stored this version ignored it; submit it again"


class Marked(NamedTuple):
    path: str
    mark: Mark
    value: Any

    def report(self, review: Review) -> None:
        """Adds a refusal for an unsupported field, or a warning for a hint."""
        if isinstance(self.mark, Unsupported):
            review.refuse(self.path, self.mark.advice, self.value)
        elif isinstance(self.mark, Hint):
            review.hint(self.path)


class _WatchedField(NamedTuple):
    attribute: str
    name: str
    mark: Mark | None  # with none, it holds records that have marked fields


class _WatchedFields(NamedTuple):
    fields: tuple[_WatchedField, ...]
    read: Callable[[Struct], tuple[Any, ...]]  # their values
    defaults: tuple[Any, ...]


def refuse_unsupported(record: Struct, path: str) -> None:
    """Raises Refused, with a line for each unsupported field that the record sets."""
    review = Review()
    for field in marked_fields(record, path):
        field.report(review)
    review.errors.refuse_if_any()


def marked_fields(record: Struct, path: str) -> list[Marked]:
    """Returns each marked field, at any depth, whose value asks for something."""
    found = []
    fields, read, defaults = _shape(type(record))
    for attribute, name, mark in compress(fields, map(ne, read(record), defaults)):
        value = getattr(record, attribute)
        if mark and _asks_for_something(mark, value, record):
            found.append(Marked(f"{path}.{name}", mark, value))
            if not isinstance(mark, FromLevel):
                continue
        if type(value) is tuple:
            for position, item in enumerate(value):
                if isinstance(item, Struct):
                    found += marked_fields(item, f"{path}.{name}[{position}]")
        elif isinstance(value, Struct):
            found += marked_fields(value, f"{path}.{name}")
    return found


def _asks_for_something(mark: Mark, value: Any, owner: Struct) -> bool:
    """Whether the value, which is not its field's default, says more than what corral does anyway."""
    if isinstance(mark, Hint):
        return bool(value)
    # Go writes what is unset as false, "" or []. A 0 or a {} in place of null says something.
    if value is False or value in ("", [], ()):
        return False
    return not (any(is_like(value, each) for each in mark.harmless) or (mark.unless and mark.unless(owner)))


def is_like(value: Any, pattern: Any) -> bool:
    """Whether they are equal or, of blocks, whether each member is blank or is as in the pattern."""
    if not (isinstance(value, Mapping) and isinstance(pattern, Mapping)):
        return bool(value == pattern)
    usual = {key.lower(): item for key, item in pattern.items()}
    return all(
        item in (None, "", [], usual[key.lower()]) if key.lower() in usual else not item
        for key, item in value.items()
    )


@cache
def _shape(record: type[Struct]) -> _WatchedFields:
    shape = inspect.type_info(record)
    assert isinstance(shape, inspect.StructType)
    relevant = [field for field in shape.fields if _leads_to_mark(field.type)]
    fields = tuple(_WatchedField(field.name, field.encode_name, _mark_on(field.type)) for field in relevant)
    # With two more, it gives a tuple however few there are.
    read = attrgetter(*(field.attribute for field in fields), "__class__", "__class__")
    return _WatchedFields(fields, read, tuple(map(_default, relevant)))


def _default(field: inspect.Field) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def _mark_on(shape: inspect.Type) -> Mark | None:
    return shape.extra.get(MARK_KEY) if isinstance(shape, inspect.Metadata) and shape.extra else None


def _leads_to_mark(shape: inspect.Type) -> bool:
    match shape:
        case inspect.Metadata():
            return _mark_on(shape) is not None or _leads_to_mark(shape.type)
        case inspect.UnionType():
            return any(map(_leads_to_mark, shape.types))
        case inspect.VarTupleType():
            return _leads_to_mark(shape.item_type)
        case inspect.StructType():
            return any(_leads_to_mark(field.type) for field in shape.fields)
    return False
