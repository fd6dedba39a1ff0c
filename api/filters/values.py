"""Finds a field in a view, which is a mix of records, maps and lists, and compares it.

What is not there is None: a missing key, a position past the end, anything within a null. None equals,
contains and matches nothing, so the negated operators hold for it, as in Nomad.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec

from corral.config.go_syntax import parse_bool
from corral.config.wording import did_you_mean, quoted
from corral.fsm.commands import Refused
from corral.jobspec.filters.syntax import Comparison, Selector
from corral.jobspec.filters.tokens import bad_filter

_LISTS = (list, tuple)


@cache
def attribute_names(record: type[msgspec.Struct]) -> dict[str, str]:
    """Maps the JSON names of a record's fields to its attributes."""
    return dict(zip(record.__struct_encode_fields__, record.__struct_fields__, strict=True))


def unknown_field(name: str, selector: Selector, known: Iterable[str] = ()) -> Refused:
    within = f" in {_spell(selector)}" if len(selector) > 1 else ""
    return bad_filter(f"unknown field {quoted(name)}{within}{did_you_mean(name, known)}")


def descend(value: Any, selector: Selector) -> Any:
    """Follows a selector from the value of its first step to that of its last."""
    for step in selector[1:]:
        if value is None:
            break
        if isinstance(value, msgspec.Struct):
            if step not in (names := attribute_names(type(value))):
                raise unknown_field(step, selector, names)
            value = getattr(value, names[step])
        elif isinstance(value, Mapping):
            value = value.get(step)
        elif not isinstance(value, _LISTS):
            raise unknown_field(step, selector)
        elif step.isascii() and step.isdigit():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            raise bad_filter(f"{quoted(step)} in {_spell(selector)} must be a position in the list, from 0")
    return value


def entries(value: Any, selector: Selector) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if value is None or isinstance(value, _LISTS):
        return enumerate(value or ())
    raise _misfit("any and all", value, selector)


def compare(value: Any, test: Comparison) -> bool:
    if value is None:
        return test.operator in ("is nil", "is empty")
    if not isinstance(value, (str, int, float, Mapping, msgspec.Struct, *_LISTS)):
        value = msgspec.to_builtins(value)  # times and bytes, as JSON shows them
    match test.operator, value:
        case "==", _:
            return _equals(value, test)
        case "is nil", _:  # where Nomad has null for no items, our records have an empty list or map
            return isinstance(value, (Mapping, *_LISTS)) and not value
        case "is empty", str() | Mapping() | list() | tuple() | msgspec.Struct():
            return not value
        case "contains", str() | Mapping():
            return test.text in value
        case "contains", list() | tuple():
            return any(item is not None and _equals(item, test) for item in value)
        case "matches", str():
            return test.pattern.search(value) is not None
    raise _misfit(quoted(test.operator), value, test.selector)


def _equals(value: object, test: Comparison) -> bool:
    """Whether a value equals the filter's text, which is read according to the value's type."""
    try:
        match value:
            case str():
                return value == test.text
            case bool():
                if (wanted := parse_bool(test.text.lower())) is not None:
                    return value == wanted
            case int() if test.text.removeprefix("-").isdigit():
                return value == int(test.text)  # a time in nanoseconds does not fit in a float
            case int() | float():
                return value == float(test.text)
    except ValueError:
        pass
    raise _misfit(f"a comparison with {quoted(test.text)}", value, test.selector)


def _misfit(what: str, value: object, selector: Selector) -> Refused:
    kinds = {str: "text", bool: "true or false", int: "a number", float: "a number"}
    kind = "a list" if isinstance(value, _LISTS) else kinds.get(type(value), "an object")
    return bad_filter(f"{what} cannot be used on {_spell(selector)}, which holds {kind}")


def _spell(selector: Selector) -> str:
    return quoted(".".join(selector))
