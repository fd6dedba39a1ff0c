"""Reads a task's Config into the record that declares it, and says what is wrong with it by name.

A Config was usually written in HCL, so a block or a map may arrive as a list of maps, and a number may
stand for text. At submission `${...}` is not yet filled in: such a value is judged on the node.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, Self, get_args, get_origin

import msgspec

from corral.config.wording import did_you_mean, quoted
from corral.fsm.levels import FEATURE_LEVEL, FIRST_LEVEL
from corral.fsm.records.marks import MARK_KEY, FromLevel, Hint, Mark
from corral.fsm.records.task import Task
from corral.jobspec.findings import Findings, Review, repeats
from corral.jobspec.marks import IGNORED_WHEN_STORED, Marked

_WHOLE = re.compile(r"[0-9]{1,19}")


class ConfigBlock(msgspec.Struct, frozen=True, kw_only=True):
    """Declares the keys of a block: str, bool, int, `Pairs`, other blocks, or tuples of text or blocks.

    A key's annotations are its description for the manual, any `ValueCheck`, and any mark.
    """


Words = tuple[str, ...]
Pairs = Mapping[str, str]


class DriverConfig(ConfigBlock, frozen=True, kw_only=True):
    """A driver's whole Config, declared once for the server that accepts it and the node that runs it.

    Submission refuses the keys that are marked unsupported. A node still reads them, and passes over them,
    since a stored job may have them. A key that is marked `from_level` raises its group's feature level, and
    is read as unset in a group below that.
    """

    driver: ClassVar[str]  # its name in a job
    enabled_by: ClassVar[str] = ""  # the node setting that turns it on or off
    has_own_filesystem: ClassVar[bool] = True  # so that its tasks can mount volumes
    has_node_users: ClassVar[bool] = False  # though it has its own file system, unlike an image

    @classmethod
    def how_to_enable(cls) -> str:
        """Names the setting that a node needs for this driver, or returns "" if it needs none."""
        return cls.enabled_by and f"{cls.driver} needs the node setting {cls.enabled_by} = true"

    @classmethod
    def read(cls, config: Mapping[str, Any], level: int = FEATURE_LEVEL) -> Self:
        """Reads a Config that is filled in, as a node does. Raises ValueError."""
        errors = Findings()
        read: Self = _ConfigReader(errors, Review(), level, filled_in=True).block(cls, config, "Config")
        if not errors.count:
            read.check("Config", errors)
        if causes := str(errors):
            raise ValueError(causes.replace("\n", "; "))
        return read

    @classmethod
    def level_needed(cls, config: Mapping[str, Any]) -> int:
        """Returns the highest feature level among the keys that a submitted Config sets."""
        if cls.levels_of_values is DriverConfig.levels_of_values and _later_keys(cls).isdisjoint(config):
            return FIRST_LEVEL
        reader = _ConfigReader(Findings(), Review(), FEATURE_LEVEL, filled_in=False)
        read: Self = reader.block(cls, config, "Config")
        return max([reader.level_needed, *read.levels_of_values().values()])

    @classmethod
    def review(cls, task: Task, path: str, review: Review, level: int = FEATURE_LEVEL) -> None:
        """Finds what a node could not read in a submitted Config, and what it would not act on."""
        faults_before = review.errors.count
        read: Self = _ConfigReader(review.errors, review, level, filled_in=False).block(
            cls, task.config, path
        )
        if review.errors.count == faults_before:  # what is unread is blank, and would seem a second fault
            read.check(path, review.errors)
            read.refuse_ignored(task, path, review)
            for key, needed in read.levels_of_values().items():
                if level < needed:
                    review.errors.add(f"{path}.{key}", IGNORED_WHEN_STORED)

    def levels_of_values(self) -> dict[str, int]:
        """Gives the feature level of each key whose value is of a later one than the key itself."""
        return {}

    def check(self, path: str, errors: Findings) -> None:
        """Finds what stops the task on any node, though each key by itself is valid."""

    def refuse_ignored(self, task: Task, path: str, review: Review) -> None:
        """Refuses what a node would run, but not as it is written."""

    @staticmethod
    def host_network_field(config: Mapping[str, Any]) -> str | None:
        """Names the task's field that may put it on the node's own network, if any does."""
        return "Driver"

    @staticmethod
    def own_network_key(config: Mapping[str, Any]) -> str | None:
        """Names the key that takes the task off its group's own network, if any does."""
        return None


@dataclass(frozen=True)
class ValueCheck:
    """Annotates a field with a function that raises ValueError for a bad value."""

    run: Callable[[Any], object]


class KeyType(NamedTuple):
    """A field's type, taken apart once."""

    kind: type  # `tuple` or `Mapping` for a container
    item: "KeyType | None"
    checks: tuple[ValueCheck, ...]
    mark: Mark | None
    description: str

    @staticmethod
    def of(hint: Any) -> "KeyType":
        kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        container = get_origin(kind)
        item = KeyType.of(get_args(kind)[container is Mapping]) if container else None
        checks = tuple(note for note in notes if isinstance(note, ValueCheck))
        marks = (note.extra[MARK_KEY] for note in notes if isinstance(note, msgspec.Meta) and note.extra)
        description = " ".join(note for note in notes if isinstance(note, str))
        return KeyType(container or kind, item, checks, next(marks, None), description)


@cache
def config_keys(shape: type[ConfigBlock]) -> dict[str, tuple[KeyType, object]]:
    """Returns the type and default of each key. One that is required has the default `msgspec.NODEFAULT`."""
    return {
        field.encode_name: (KeyType.of(field.type), {} if field.default_factory is dict else field.default)
        for field in msgspec.structs.fields(shape)
    }


@cache
def _later_keys(shape: type[ConfigBlock]) -> frozenset[str]:
    """Returns the keys that are marked `from_level`, or that may hold one that is."""

    def is_later(hint: KeyType) -> bool:
        if isinstance(hint.mark, FromLevel):
            return True
        return (
            is_later(hint.item)
            if hint.item
            else issubclass(hint.kind, ConfigBlock) and bool(_later_keys(hint.kind))
        )

    return frozenset(key for key, (hint, _) in config_keys(shape).items() if is_later(hint))


@cache
def _blanks(shape: type[ConfigBlock]) -> dict[str, str]:
    """Returns a blank for each key that is required."""
    return {key: "" for key, (_, default) in config_keys(shape).items() if default is msgspec.NODEFAULT}


@cache
def _attributes(shape: type[ConfigBlock]) -> dict[str, str]:
    """Returns the attribute of each key, which differs for one such as `class`."""
    return dict(zip(shape.__struct_encode_fields__, shape.__struct_fields__, strict=True))


def _asks_for_something(mark: Mark, read: object, default: object) -> bool:
    """Whether a marked key's value would have an effect. None is not known yet, and so may."""
    harmless = () if isinstance(mark, Hint) else mark.harmless
    return read not in (default, {}, *harmless)


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


def _is_plain_text(values: list[Any]) -> bool:
    return {*map(type, values)} <= {str} and "\0" not in "".join(values)


def _merged(value: object) -> dict[str, Any] | None:
    if type(value) is dict:
        return value
    maps = value if isinstance(value, list | tuple) else [value]
    merged: dict[str, Any] = {}
    for each in maps:
        if not isinstance(each, Mapping):
            return None
        merged |= each
    return merged


@dataclass(slots=True)
class _ConfigReader:
    """Reads values by their declared types. Its methods give None for one that they cannot read."""

    errors: Findings
    review: Review  # of what a node passes over
    level: int  # of the task's group
    filled_in: bool
    level_needed: int = FIRST_LEVEL  # by the keys that it has read

    def block(self, shape: type[ConfigBlock], value: object, path: str) -> Any:
        given = _merged(value)
        if given is None or (isinstance(value, list | tuple) and len(value) > 1):
            self.errors.add(path, "must be one block")
            return None
        fields = config_keys(shape)
        values: dict[str, Any] = {**_blanks(shape)}
        for name in values:
            if given.get(name) in (None, ""):
                self.errors.add(f"{path}.{name}", "is missing")
        for key, inner in given.items():
            if key not in fields:
                advice = "" if self.errors.full else did_you_mean(key, fields)
                self.errors.add(f"{path}[{quoted(key)}]", f"is an unknown key{advice}")
            elif inner not in (None, ""):
                hint, default = fields[key]
                read = self._value(hint, inner, f"{path}.{key}")
                if read is not None:
                    values[key] = read
                if (mark := hint.mark) and _asks_for_something(mark, read, default):
                    Marked(f"{path}.{key}", mark, read).report(self.review)
                    if isinstance(mark, FromLevel) and not self._reaches(mark.level, f"{path}.{key}"):
                        values.pop(key, None)
        names = _attributes(shape)
        return shape(**{names[key]: read for key, read in values.items()})

    def _reaches(self, level: int, path: str) -> bool:
        self.level_needed = max(self.level_needed, level)
        if self.level < level:
            self.review.errors.add(path, IGNORED_WHEN_STORED)
        return self.level >= level

    def _value(self, hint: KeyType, value: object, path: str) -> Any:
        kind, item, checks, *_ = hint
        if item is not None:
            return self._list(item, value, path) if kind is tuple else self._map(item, value, path)
        if issubclass(kind, ConfigBlock):
            return self.block(kind, value, path)
        unknown = not self.filled_in and isinstance(value, str) and "${" in value
        if unknown and kind is not str:
            return None
        try:
            read = _scalar(kind, value)
            if not unknown:
                for check in checks:
                    check.run(read)
        except ValueError as error:
            self.errors.add(path, str(error))
            return None
        return read

    def _list(self, hint: KeyType, value: object, path: str) -> tuple[Any, ...] | None:
        of_text = hint.kind is str
        if of_text and not hint.checks and isinstance(value, list) and _is_plain_text(value):
            return tuple(value)  # as a command's arguments mostly are, which may be thousands
        if isinstance(value, Mapping) and not of_text:
            value = [value]
        if not isinstance(value, list | tuple) or (
            of_text and not all(isinstance(each, str | int | float) for each in value)
        ):
            self.errors.add(path, f"must be a list of {'strings' if of_text else 'blocks'}")
            return None
        items = [self._value(hint, _as_text(each), f"{path}[{n}]") for n, each in enumerate(value)]
        return tuple(each for each in items if each is not None)

    def _map(self, hint: KeyType, value: object, path: str) -> dict[str, Any] | None:
        given = _merged(value)
        if given is None:
            self.errors.add(path, "must be a map")
            return None
        if isinstance(value, list | tuple):
            for _, key in repeats(key for each in value for key in each):
                self.review.errors.add(f"{path}[{quoted(key)}]", "is given twice; keep one")
        return {
            key: self._value(hint, _as_text(each), f"{path}[{quoted(key)}]") for key, each in given.items()
        }


def _scalar(kind: type, value: object) -> object:
    """Reads a bool, a number or text. No message quotes the value, which may be a password."""
    if kind is bool:
        if _as_text(value) not in ("true", "false"):
            raise ValueError("must be true or false")
        return _as_text(value) == "true"
    if kind is int:
        spelt = _as_text(value)
        if not isinstance(spelt, str) or not _WHOLE.fullmatch(spelt) or int(spelt) >= 2**63:
            raise ValueError("must be a whole number, 0 or more")
        return int(spelt)
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be a string that holds no NUL")
    return value
