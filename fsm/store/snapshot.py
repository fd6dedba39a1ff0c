"""The whole state as a series of msgpack frames, and back.

The first frame is the feature level, the second a Header. Each later one maps the name of one table
to a slice of it: a single encode call keeps the GIL, and a large one would stall Raft even from a thread.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice, repeat
from operator import is_
from types import GenericAlias
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import asdict, astuple, fields

from corral.fsm.commands import FormatError, check_format
from corral.fsm.fixups import canonical_node
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import Record, wire_name
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobSummary
from corral.fsm.records.node import Node
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.records.secret import DataKey
from corral.fsm.resources.fit import Capacity
from corral.fsm.store.requests import RecentRequest
from corral.fsm.store.schema import SCHEMAS, topics_above
from corral.fsm.store.service_changes import ServiceChanges
from corral.fsm.store.state import FIRST_INDEX, State

RECORDS_PER_FRAME = 500
_SIZE_BYTES = 4

T = TypeVar("T")


class StateHeader(Record, frozen=True):
    """The attributes of `State` that are stored beside its tables."""

    index: int
    epoch: int
    table_index: dict[str, int]
    restored_index: int = FIRST_INDEX
    collected_index: int = FIRST_INDEX
    scheduler_config: SchedulerConfig = SchedulerConfig()
    bootstrap_index: int = 0
    cluster_id: str = ""
    data_keys: tuple[DataKey, ...] = ()
    sealed_index: int = 0
    failures: int = 0


class Staged(Record, frozen=True):
    """One piece of a restore that was under way when the snapshot was taken."""

    restore_id: bytes
    begun_ns: int
    data: bytes


class AllocColumn(msgspec.Struct, Generic[T], array_like=True, gc=False):
    """One field of many allocations. What they share is written once, and is shared again when read."""

    values: list[T]
    picks: list[int]


# An allocation's job is written as its `job_modify_index`. A column that an older release did not
# write takes its field's default.
_ALLOC_FIELDS = fields(Allocation)
_AllocColumns: Any = msgspec.defstruct(
    "AllocColumns",
    [(f.name, AllocColumn[int if f.type is Job else f.type] | None, None) for f in _ALLOC_FIELDS],  # type: ignore[misc]
    rename={f.name: f.encode_name for f in _ALLOC_FIELDS},
)


@cache
def _decoder(record: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(record)


def capture(state: State, *, for_archive: bool = False) -> Iterator[bytes]:
    """Takes the state as it is now. The frames can be read later, on any thread, while it moves on.

    An archive leaves out what only this cluster's log gives a meaning: request ids, and a restore under way.
    """
    level = state.feature_level
    unknown = topics_above(level)
    kept = {name: getattr(state, name) for name in StateHeader.__struct_fields__}
    kept["table_index"] = {name: index for name, index in state.table_index.items() if name not in unknown}
    jobs = _in_order(state.job_versions)
    tables: dict[str, Iterable[Any]] = {  # a record comes after those that it refers to
        **{name: _in_order(state.table(name)) for name in SCHEMAS},
        "nodes": _in_order(state.nodes),
        "jobs": jobs,
        "summaries": list(state.summaries.values()),
        "evals": state.evals.frozen(),
        "deployments": state.deployments.frozen(),
        "requests": () if for_archive else state.requests.capture(),
    }
    allocs, staged = state.allocs.frozen(), []
    if not for_archive and (incoming := state.incoming):
        staged = [Staged(incoming.restore_id, incoming.begun_ns, each) for each in incoming.pieces]

    def contents() -> Iterator[object]:
        yield level
        yield StateHeader(**kept)
        for name, records in tables.items():
            for part in _slices(records):
                yield {wire_name(name): part}
        written = {job.job_modify_index for versions in jobs for job in versions}
        for part in _slices(allocs):
            retired = {a.job.job_modify_index: a.job for a in part if a.job.job_modify_index not in written}
            if retired:  # versions that only allocations still refer to
                written.update(retired)
                yield {"RetiredJobs": list(retired.values())}
            yield {"Allocs": _to_columns(part)}
        for piece in staged:
            yield {"Staged": piece}

    return map(msgspec.msgpack.encode, contents())


def _in_order(table: Mapping[Any, T]) -> list[T]:
    """Returns a sorted table's records, far quicker than its own `values` does."""
    return list(map(table.__getitem__, table))


def restore(frames: Iterable[bytes]) -> State:
    """Builds a state from its frames, with every node brought up to date. Raises FormatError."""
    loader = _Loader()
    for frame in frames:
        loader.load(frame)
    return loader.finish()


def as_stream(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Joins frames into one stream for `Incoming`: each follows its size, and an empty one ends them."""
    for frame in chain(frames, [b""]):
        yield len(frame).to_bytes(_SIZE_BYTES) + frame


class Incoming:
    """Builds a state from a stream that arrives in pieces of any size. Its methods raise FormatError."""

    def __init__(self, restore_id: bytes = b"", begun_ns: int = 0) -> None:
        self.restore_id = restore_id
        self.begun_ns = begun_ns
        self.size = 0
        self.pieces: list[bytes] = []  # for a snapshot of the state that holds this
        self._loader = _Loader()
        self._unread = bytearray()
        self._ended = False

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        self.pieces.append(data)
        unread = self._unread
        unread += data
        while len(unread) >= (end := _SIZE_BYTES + int.from_bytes(unread[:_SIZE_BYTES])) and not self._ended:
            frame = bytes(unread[_SIZE_BYTES:end])
            del unread[:end]
            if frame:
                self._loader.load(frame)
            else:
                self._ended = True

    def finish(self) -> State:
        state = self._loader.finish()
        if not self._ended or self._unread or state.incoming is not None:
            raise FormatError("the snapshot does not end where it should")
        return state


class _Loader:
    def __init__(self) -> None:
        self._state = State()
        self._versions: dict[int, Job] = {}
        self._node_ids: dict[str, str] = {}
        self._frames = 0

    def load(self, frame: bytes) -> None:
        state = self._state
        self._frames += 1
        try:
            if self._frames == 1:
                state.feature_level = msgspec.msgpack.decode(frame, type=int)
                check_format(state.feature_level, "the snapshot")
            elif self._frames == 2:
                header = asdict(_decoder(StateHeader).decode(frame))
                state.table_index.update(header.pop("table_index"))
                vars(state).update(header)
            else:
                for name, contents in _decoder(dict[str, msgspec.Raw]).decode(frame).items():
                    self._add(name, contents)
        except (msgspec.DecodeError, ValueError, LookupError, AttributeError, TypeError) as error:
            raise FormatError(f"frame {self._frames} of the snapshot cannot be read: {error}") from error

    def finish(self) -> State:
        if self._frames < 2:
            raise FormatError("the snapshot cannot be read: it has no header")
        self._state.service_changes = ServiceChanges(self._state.table_index["services"])
        return self._state

    def _add(self, name: str, contents: msgspec.Raw) -> None:
        def read(kind: Any) -> Any:
            return _decoder(kind).decode(contents)

        state, versions = self._state, self._versions
        match name:
            case "Nodes":
                for node in map(canonical_node, read(list[Node])):
                    state.put_node(node, Capacity.of(node))
            case "Jobs":
                for history in read(list[tuple[Job, ...]]):
                    state.put_versions(history)
                    versions.update((job.job_modify_index, job) for job in history)
            case "Summaries":
                state.summaries.update(((s.namespace, s.job_id), s) for s in read(list[JobSummary]))
            case "RetiredJobs":
                versions.update((job.job_modify_index, job) for job in read(list[Job]))
            case "Evals":
                for evaluation in read(list[Evaluation]):
                    state.put_eval(evaluation)
            case "Deployments":
                for deployment in read(list[Deployment]):
                    state.put_deployment(deployment)
            case "Allocs":
                state.add_allocs(_from_columns(read(_AllocColumns), versions, self._node_ids))
            case "Requests":
                for request in read(list[RecentRequest]):
                    state.requests.remember(request.id, request.outcome)
            case "Staged":
                staged = read(Staged)
                state.incoming = state.incoming or Incoming(staged.restore_id, staged.begun_ns)
                state.incoming.feed(staged.data)
            case _:
                table = state.table({wire_name(each): each for each in SCHEMAS}[name])
                for record in read(GenericAlias(list, table.schema.record)):
                    table.put(record)


def _slices(records: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(records)
    while part := list(islice(rest, RECORDS_PER_FRAME)):
        yield part


def _to_columns(allocs: Sequence[Allocation]) -> Any:
    columns = list(map(_column, zip(*map(astuple, allocs), strict=True)))
    for field, column in zip(_ALLOC_FIELDS, columns, strict=True):
        if field.type is Job:
            column.values = [job.job_modify_index for job in column.values]
    return _AllocColumns(*columns)


def _column(cells: Sequence[T]) -> AllocColumn[T]:
    if all(map(is_, cells, repeat(cells[0]))):  # as most are
        return AllocColumn([cells[0]], [0] * len(cells))
    identities = list(map(id, cells))
    distinct = dict(zip(identities, cells, strict=True))
    position = dict(zip(distinct, range(len(distinct)), strict=True))
    return AllocColumn(list(distinct.values()), list(map(position.__getitem__, identities)))


def _from_columns(columns: Any, versions: dict[int, Job], node_ids: dict[str, str]) -> list[Allocation]:
    count = len(columns.id.picks)
    cells: list[Iterable[Any]] = []
    for field, column in zip(_ALLOC_FIELDS, astuple(columns), strict=True):
        if column is None:
            if field.default is msgspec.NODEFAULT:
                raise ValueError(f"its allocations lack the column {field.encode_name}")
            cells.append([field.default] * count)
            continue
        values = column.values
        if field.type is Job:
            values = [versions[each] for each in values]
        elif field.name == "node_id":  # shared across frames, though hardly within one
            values = list(map(node_ids.setdefault, values, values))
        cells.append(map(values.__getitem__, column.picks))
    return list(map(Allocation, *cells))
