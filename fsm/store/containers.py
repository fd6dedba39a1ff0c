"""Containers that keep records in the orders in which they are listed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence, Set, ValuesView
from itertools import chain
from typing import Generic, Protocol, TypeVar
from weakref import ref

from sortedcontainers import SortedDict

_BUCKET_DIGITS = 3
# The most rows in one dict. It grows in one step, which at this size takes about ten milliseconds.
SEGMENT_ROWS = 349_000


class Created(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def create_index(self) -> int: ...


R = TypeVar("R", bound=Created)
K = TypeVar("K")
M = TypeVar("M")


class _Frozen(Generic[R]):
    """The records of one segment as they are now. They are copied only when read, or about to change."""

    def __init__(self, segment: dict[str, R]) -> None:
        self._segment = segment
        self._saved: list[R] | None = None

    def save(self) -> None:
        self._saved = list(self._segment.values())

    def read(self) -> list[R]:
        """Any thread may call it: if a write came before the copy, so did `save`."""
        copy = [] if self._saved is not None else list(self._segment.values())
        return copy if self._saved is None else self._saved


class Segments(Mapping[str, R]):
    """Records by id, in the order of insertion, in dicts so small that none takes long to grow."""

    def __init__(self) -> None:
        self.newest: dict[str, R] = {}
        self.segments = [self.newest]  # newest first
        self._frozen: dict[int, ref[_Frozen[R]]] = {}  # by the identity of a segment, until it is written

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(reversed(self.segments))

    def __getitem__(self, record_id: str) -> R:
        for segment in self.segments:
            if (record := segment.get(record_id)) is not None:
                return record
        raise KeyError(record_id)

    def __contains__(self, record_id: object) -> bool:
        return isinstance(record_id, str) and record_id in self.segment_of(record_id)

    def values(self) -> ValuesView[R]:
        return _Records(self)

    def records(self) -> Iterator[R]:
        return chain.from_iterable(map(dict.values, reversed(self.segments)))

    def frozen(self) -> Iterator[R]:
        parts = []
        for segment in self.segments:
            known = self._frozen.get(id(segment))
            parts.append(part := (known and known()) or _Frozen(segment))
            self._frozen[id(segment)] = ref(part)
        return chain.from_iterable(parts.pop().read() for _ in range(len(parts)))

    def to_write(self, segment: dict[str, R]) -> dict[str, R]:
        """Returns a segment, once whoever has it `frozen` is safe from a write to it."""
        if self._frozen and (known := self._frozen.pop(id(segment), None)) and (part := known()):
            part.save()
        return segment

    @property
    def quickest(self) -> Mapping[str, R]:
        """Itself, or else the one dict that holds it all until the next write."""
        return self.newest if len(self.segments) == 1 else self

    def segment_of(self, record_id: str) -> dict[str, R]:
        """Returns the dict that has this id, or else the newest."""
        for segment in self.segments:
            if record_id in segment:
                return segment
        return self.newest

    def with_room_for(self, count: int) -> dict[str, R]:
        """Returns the dict that new records go to."""
        if self.newest and len(self.newest) + count > SEGMENT_ROWS:
            self.newest = {}
            self.segments.insert(0, self.newest)
        return self.to_write(self.newest)

    def tidy(self) -> None:
        """Joins two neighbours that have shrunk, if there are any, so that a look-up has few to try."""
        for position in range(len(self.segments) - 1):
            newer, older = self.segments[position : position + 2]
            if len(newer) + len(older) <= SEGMENT_ROWS // 4:
                self.segments[position : position + 2] = [older | newer]
                self._frozen.pop(id(older), None)  # they never change again
                self._frozen.pop(id(newer), None)
                self.newest = self.segments[0]
                return


class _Records(ValuesView[R]):
    _mapping: Segments[R]

    def __iter__(self) -> Iterator[R]:
        return self._mapping.records()


class Ledger(Generic[R]):
    """Records with random ids, found by id or id prefix and listed by (create index, id).

    Both indexes are plain lists of ids, at 8 bytes a record, and appending to them is cheap.
    """

    def __init__(self) -> None:
        self._rows: Segments[R] = Segments()
        self._by_create_index: SortedDict[int, list[str]] = SortedDict()
        self._by_prefix: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def by_id(self) -> Mapping[str, R]:
        """The records in the order of insertion. Ask again after a write."""
        return self._rows.quickest

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, record_id: str) -> R:
        return self._rows.newest.get(record_id) or self._rows[record_id]

    def get(self, record_id: str) -> R | None:
        for segment in self._rows.segments:
            if record_id in segment:
                return segment[record_id]
        return None

    def frozen(self) -> Iterator[R]:
        """Returns the records as they are now, at no cost. They can be read later, and on any thread."""
        return self._rows.frozen()

    def add(self, records: Sequence[R]) -> None:
        rows, by_prefix, create_index = self._rows.with_room_for(len(records)), self._by_prefix, None
        for record in records:
            if record.create_index != create_index:
                create_index = record.create_index
                siblings = self._by_create_index.setdefault(create_index, [])
            record_id = record.id
            rows[record_id] = record
            siblings.append(record_id)
            by_prefix[record_id[:_BUCKET_DIGITS]].append(record_id)

    def update(self, record: R) -> None:
        self._segment_to_write(record.id)[record.id] = record

    def remove(self, records: Sequence[R]) -> None:
        for record in records:
            del self._segment_to_write(record.id)[record.id]
        self._rows.tidy()
        _drop(self._by_create_index, {each.create_index for each in records}, {each.id for each in records})
        for record in records:
            bucket = self._by_prefix[record.id[:_BUCKET_DIGITS]]
            bucket.remove(record.id)
            if not bucket:
                del self._by_prefix[record.id[:_BUCKET_DIGITS]]

    def take_back(self, records: Sequence[R]) -> None:
        """Undoes `add` for records of one command, however far it got."""
        ids = {record.id for record in records}
        for record_id in ids:
            self._segment_to_write(record_id).pop(record_id, None)
        _drop(self._by_create_index, {record.create_index for record in records}, ids)
        _drop(self._by_prefix, {record_id[:_BUCKET_DIGITS] for record_id in ids}, ids)

    def with_prefix(self, prefix: str) -> list[R]:
        """Returns the records whose ids start with this, in no particular order."""
        head = prefix[:_BUCKET_DIGITS]
        if len(head) == _BUCKET_DIGITS:
            buckets = [self._by_prefix.get(head, [])]
        else:
            buckets = [bucket for key, bucket in self._by_prefix.items() if key.startswith(head)]
        return [self._rows[each] for bucket in buckets for each in bucket if each.startswith(prefix)]

    def scan(self, start: tuple[int, str] | None = None, reverse: bool = False) -> Iterator[R]:
        """Yields the records from `start` on, inclusive. Use it up or drop it before the next write."""
        first = None if start is None else start[0]
        low, high = (None, first) if reverse else (first, None)
        for create_index in self._by_create_index.irange(low, high, reverse=reverse):
            ids: Iterable[str] = sorted(self._by_create_index[create_index], reverse=reverse)
            if start is not None and create_index == first:
                ids = [each for each in ids if (each <= start[1] if reverse else each >= start[1])]
            yield from map(self.by_id.__getitem__, ids)

    def _segment_to_write(self, record_id: str) -> dict[str, R]:
        return self._rows.to_write(self._rows.segment_of(record_id))


def _drop(index: MutableMapping[K, list[str]], keys: Iterable[K], ids: Set[str]) -> None:
    for key in keys:
        if kept := [each for each in index.get(key, ()) if each not in ids]:
            index[key] = kept
        else:
            index.pop(key, None)


class Groups(dict[K, dict[M, None]]):
    """Members grouped by a key, each group in the order of insertion. No group is stored empty."""

    def __missing__(self, key: K) -> dict[M, None]:
        return {}

    def add(self, key: K, member: M) -> None:
        self.setdefault(key, {})[member] = None

    def add_each(self, keys: Iterable[K], members: Iterable[M]) -> None:
        get = self.get
        for key, member in zip(keys, members, strict=True):
            (get(key) or self.setdefault(key, {}))[member] = None

    def extend(self, key: K, members: Iterable[M]) -> None:
        self.setdefault(key, {}).update(dict.fromkeys(members))

    def discard(self, key: K, member: M) -> None:
        if (group := self.get(key)) is not None:
            group.pop(member, None)
            if not group:
                del self[key]
