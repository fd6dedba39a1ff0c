"""Declares a table once. Its snapshots, restores, watches, events, collection and metric follow from that."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from sortedcontainers import SortedDict

from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.acl import Scope
from corral.fsm.records.base import Key, Record
from corral.fsm.store.containers import Groups

K = TypeVar("K", bound=Key)
R = TypeVar("R", bound=Record)


class EventTopic(NamedTuple):
    """Publishes a table's records, whole, on the event stream: to those who may read them in `scope`."""

    name: str
    scope: Scope


def kept_for_ever(_record: object, _cutoff_ns: int) -> bool:
    return False


@dataclass(eq=False)
class TableSchema(Generic[K, R]):
    """Declares a table, as an attribute of `State`. The record needs `create_index` and `modify_index`."""

    record: type[R]
    key: Callable[[R], K]
    _: KW_ONLY
    indexes: Mapping[str, Callable[[R], Hashable]] = field(default_factory=dict)  # for `Table.where`
    topic: EventTopic | None = None
    is_garbage: Callable[[R, int], bool] = field(default=kept_for_ever)  # given the cutoff time, in ns
    watched_as: str = ""  # for tables that share one index and wake the same queries; else its own name
    since: int = FIRST_LEVEL  # the feature level that brought it

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name, self.watched_as = name, self.watched_as or name
        SCHEMAS[name] = self

    if TYPE_CHECKING:  # each State sets the attribute to a table of its own

        def __get__(self, state: object, owner: type) -> "Table[K, R]": ...
        def __set__(self, state: object, table: "Table[K, R]") -> None: ...


SCHEMAS: dict[str, TableSchema[Any, Any]] = {}  # by name, which is stored in snapshots


class Table(SortedDict[K, R]):
    """Records in the order of their keys. Write only by `put` and `discard`, which keep the indexes."""

    def __init__(self, schema: TableSchema[K, R]) -> None:
        super().__init__()
        self.schema = schema
        self._indexes: dict[str, Groups[Hashable, K]] = {name: Groups() for name in schema.indexes}

    def where(self, index: str, value: Hashable) -> list[R]:
        """Returns the records that have this value in one of the schema's indexes."""
        return [self[key] for key in sorted(self._indexes[index][value])]

    def put(self, record: R) -> None:
        self.discard(key := self.schema.key(record))
        self[key] = record
        for name, value_of in self.schema.indexes.items():
            self._indexes[name].add(value_of(record), key)

    def discard(self, key: K) -> None:
        if (old := self.pop(key, None)) is not None:
            for name, value_of in self.schema.indexes.items():
                self._indexes[name].discard(value_of(old), key)


def topics_above(level: int) -> set[str]:
    """Returns the names that tables are watched as, which a server of this level does not know."""
    known = {each.watched_as for each in SCHEMAS.values() if each.since <= level}
    return {each.watched_as for each in SCHEMAS.values()} - known
