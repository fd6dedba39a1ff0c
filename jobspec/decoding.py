"""Reads request bodies as Nomad does: keys match in any case, and null means the default.

Unlike Nomad, it refuses a key that is given twice, in any case.
msgspec does neither, so a body is first *folded* into the exact shape of its record, and then converted.
The folding functions are derived once from the record's fields.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import inspect

from corral.config.json_text import decode_json
from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.marks import SHAPE_KEY, as_stored
from corral.jobspec.findings import Findings, invalid

MAX_NESTING = 32  # within a field that has no shape of its own, such as a task's Config
MAX_OBJECTS = 100_000  # each `{}` becomes a whole record, so a body's size is no bound on its cost
MAX_MAP_KEYS = 20_000

# Nomad's clients add these to a request, or send them back from a record that they have read.
_ENVELOPE = (
    "Region", "Namespace", "SecretID", "AuthToken", "Headers", "IdempotencyToken", "PolicyOverride",
    "CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime", "Hash",
)  # fmt: skip

R = TypeVar("R", bound=msgspec.Struct)
Json = dict[str, Any]
# A linked list from a value up to the root. It is only spelt out when there is something to say.
_Path = tuple["_Path", str | int] | None


@dataclass(slots=True)
class _Pass:
    """What one run over a body keeps track of."""

    unknown: Findings | None
    objects: int = 0


_Fold = Callable[[Any, _Path, _Pass], Any]


class Decoder(Generic[R]):
    """Decodes JSON into one kind of record. Its methods raise Refused, with the path of the field at fault.

    Given `ignored`, the top-level keys that ask for nothing, it refuses any other unknown key that has a
    value. That is for what people write. Without it, such keys are dropped, as a newer agent's must be.
    """

    def __init__(self, record: type[R], *, ignored: Collection[str] | None = None) -> None:
        self._is_strict = ignored is not None
        self._record = record
        shape = inspect.type_info(record)
        assert isinstance(shape, inspect.StructType)
        self._fold = _struct_folder(shape, (*_ENVELOPE, *(ignored or ())))

    def decode(self, body: bytes) -> R:
        return self.convert(self.fold(body))

    def read(self, block: object) -> R:
        """Converts a block of a record, which is decoded from JSON already."""
        if not isinstance(block, dict):
            raise invalid("must be an object")
        return self.convert(self._folded(block, None))

    def fold(self, body: bytes, unknown: Findings | None = None) -> Json:
        """Returns the body with only its known keys, spelt as in the record. Values are not checked yet.

        With `unknown`, the other keys are listed there, for the caller to refuse along with its own faults.
        """
        if not body or body.isspace():
            raise invalid("Request body is empty")
        try:
            value = decode_json(body)
        except ValueError as error:
            raise invalid(f"Request body cannot be read: {error}") from None
        except RecursionError:
            raise invalid("Request body is nested too deeply") from None
        if not isinstance(value, dict):
            raise invalid("Request body must be a JSON object")
        return self._folded(value, unknown)

    def _folded(self, value: Json, unknown: Findings | None) -> Json:
        errors = Findings() if self._is_strict and unknown is None else None
        folded: Json = self._fold(value, None, _Pass(unknown or errors))
        if errors:
            errors.refuse_if_any()
        return folded

    def convert(self, folded: Json) -> R:
        try:
            return msgspec.convert(folded, self._record)
        except msgspec.ValidationError as error:
            cause, at, path = str(error).rpartition(" - at `$.")
            raise invalid(f"{path.removesuffix('`')}: {cause}" if at else path) from None


def _folder(shape: inspect.Type) -> _Fold | None:
    """Returns the function that folds a type, or None if it needs none. `convert` refuses wrong types."""
    match shape:
        case inspect.Metadata() if shape.extra and SHAPE_KEY in shape.extra:
            return _block_folder(shape.extra[SHAPE_KEY])
        case inspect.Metadata():
            return _folder(shape.type)
        case inspect.UnionType():
            return next(filter(None, map(_folder, shape.types)), None)
        case inspect.StructType():
            return _struct_folder(shape)
        case inspect.VarTupleType() if fold_item := _folder(shape.item_type):
            return _list_folder(fold_item)
        case inspect.DictType():
            return _map_folder(_folder(shape.value_type))
        case inspect.AnyType():
            return _check_shapeless
    return None


def _struct_folder(shape: inspect.StructType, ignored: Collection[str] = ()) -> _Fold:
    fields = {field.encode_name: (field.encode_name, _folder(field.type)) for field in shape.fields}
    by_lower = {name.lower(): field for name, field in fields.items()}
    passed_over = {name.lower() for name in ignored}

    def fold(value: Any, path: _Path, run: _Pass) -> Any:
        if type(value) is not dict:
            return value
        run.objects += 1
        if run.objects > MAX_OBJECTS:
            raise invalid(f"Request body holds more than {MAX_OBJECTS} objects")
        folded = {}
        for key, item in value.items():
            if item is None:
                continue
            if field := fields.get(key) or by_lower.get(key.lower()):
                name, fold_field = field
                if name in folded:
                    raise invalid(f"{_spell((path, name))}: is given twice, as keys match in any case")
                folded[name] = fold_field(item, (path, name), run) if fold_field else item
            elif run.unknown is not None and item not in ("", []) and key.lower() not in passed_over:
                hint = "" if run.unknown.full else did_you_mean(key, fields)
                run.unknown.add(_spell((path, key)), f"is an unknown key{hint or '; remove it'}")
        return folded

    return fold


def _block_folder(kind: Any) -> _Fold:
    """Returns the function that checks a `shaped` field against its type, and fills in its defaults."""
    fold_block = _folder(inspect.type_info(kind))

    def fold(value: Any, path: _Path, run: _Pass) -> Any:
        try:
            block = msgspec.convert(fold_block(value, path, run) if fold_block else value, kind)
        except msgspec.ValidationError as error:
            cause, _, within = str(error).partition(" - at `$")
            raise invalid(f"{_spell(path)}{within.removesuffix('`')}: {cause}") from None
        return as_stored(block)

    return fold


def _list_folder(fold_item: _Fold) -> _Fold:
    def fold(value: Any, path: _Path, run: _Pass) -> Any:
        if type(value) is not list:
            return value
        return [fold_item(item, (path, position), run) for position, item in enumerate(value)]

    return fold


def _map_folder(fold_item: _Fold | None) -> _Fold:
    """Returns the function that folds a map, whose keys are the user's own and keep their case."""

    def fold(value: Any, path: _Path, run: _Pass) -> Any:
        if type(value) is not dict:
            return value
        if len(value) > MAX_MAP_KEYS:
            raise invalid(f"{_spell(path)}: there are {len(value)} keys; the limit is {MAX_MAP_KEYS}")
        folded = {}
        for key, item in value.items():
            if item is not None:
                folded[key] = fold_item(item, (path, key), run) if fold_item else item
        return folded

    return fold


def _check_shapeless(value: Any, path: _Path, run: _Pass, depth: int = 1) -> Any:
    """Checks that a value for which no record vouches can be stored and read back."""
    if type(value) is str:
        return value
    if isinstance(value, dict | list):
        if depth > MAX_NESTING:
            raise invalid(f"{_spell(path)}: nested more than {MAX_NESTING} levels deep")
        members = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in members:
            _check_shapeless(item, (path, key), run, depth + 1)
    elif isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise invalid(f"{_spell(path)}: the number does not fit in 64 bits")
    return value


def _spell(path: _Path) -> str:
    text = ""
    while path is not None:
        path, step = path
        if isinstance(step, int):
            text = f"[{step}]{text}"
        else:
            text = f".{step}{text}" if step.isidentifier() else f"[{quoted(step)}]{text}"
    return text.removeprefix(".")
