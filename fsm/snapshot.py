"""The whole state as a series of msgpack frames, and back.

The first frame is the format version, the second a Header. Each later one holds a slice of one
table: a single encode call keeps the GIL, and a large one would stall Raft even from a thread.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import astuple, fields

from corral.fsm.commands import FORMAT_VERSION, FormatError, check_format
from corral.fsm.fit import Capacity
from corral.fsm.fixups import canonical_node
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import Record
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobSummary
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node import Node
from corral.fsm.requests import Request
from corral.fsm.state import State, Table

RECORDS_PER_FRAME = 500

T = TypeVar("T")


class Header(Record, frozen=True):
    index: int
    epoch: int
    table_index: dict[Table, int]


class Column(msgspec.Struct, Generic[T], array_like=True, gc=False):
    """One field of many allocations. What they share is written once, and is shared again when read."""

    values: list[T]
    picks: list[int]


# An allocation's job is written as its `job_modify_index`. A column that an older release did not
# write takes its field's default.
_ALLOC_FIELDS = fields(Allocation)
_AllocColumns: Any = msgspec.defstruct(
    "AllocColumns",
    [(f.name, Column[int if f.type is Job else f.type] | None, None) for f in _ALLOC_FIELDS],  # type: ignore[misc]
    rename={f.name: f.encode_name for f in _ALLOC_FIELDS},
)


class Frame(Record, frozen=True, omit_defaults=True):
    """Exactly one field is set. A record comes after those that it refers to."""

    namespaces: Sequence[Namespace] = ()
    nodes: Sequence[Node] = ()
    jobs: Sequence[tuple[Job, ...]] = ()
    summaries: Sequence[JobSummary] = ()
    retired_jobs: Sequence[Job] = ()  # versions that only allocations still refer to
    evals: Sequence[Evaluation] = ()
    allocs: _AllocColumns | None = None
    requests: Sequence[Request] = ()


def capture(state: State) -> Iterator[bytes]:
    """Take the state as it is now. The frames can be read later, on any thread, while it moves on."""
    header = Header(state.index, state.epoch, dict(state.table_index))
    jobs = list(state.job_versions.values())
    tables: dict[str, Iterable[Any]] = {
        "namespaces": list(state.namespaces.values()),
        "nodes": list(state.nodes.values()),
        "jobs": jobs,
        "summaries": list(state.summaries.values()),
        "evals": list(state.evals.by_id.values()),
        "requests": state.requests.capture(),
    }
    allocs = list(state.allocs.by_id.values())

    def contents() -> Iterator[object]:
        yield FORMAT_VERSION
        yield header
        for name, records in tables.items():
            for part in _slices(records):
                yield Frame(**{name: part})
        written = {job.job_modify_index for versions in jobs for job in versions}
        for part in _slices(allocs):
            retired = {a.job.job_modify_index: a.job for a in part if a.job.job_modify_index not in written}
            if retired:
                written.update(retired)
                yield Frame(retired_jobs=list(retired.values()))
            yield Frame(allocs=_to_columns(part))

    return map(msgspec.msgpack.encode, contents())


def restore(frames: Iterator[bytes]) -> State:
    """Raises FormatError. Every node is brought up to date on the way, before anyone can read it."""
    try:
        check_format(msgspec.msgpack.decode(next(frames, b""), type=int), "the snapshot")
        header = msgspec.msgpack.decode(next(frames, b""), type=Header)
        state = State()
        state.index, state.epoch = header.index, header.epoch
        state.table_index.update(header.table_index)
        versions: dict[int, Job] = {}
        for frame in map(msgspec.msgpack.Decoder(Frame).decode, frames):
            _load(state, frame, versions)
    except msgspec.DecodeError as error:
        raise FormatError(f"the snapshot cannot be read: {error}") from error
    return state


def _load(state: State, frame: Frame, versions: dict[int, Job]) -> None:
    for namespace in frame.namespaces:
        state.namespaces[namespace.name] = namespace
    for node in map(canonical_node, frame.nodes):
        state.put_node(node, Capacity.of(node))
    for history in frame.jobs:
        state.job_versions[history[0].key] = history
        versions.update((job.job_modify_index, job) for job in history)
    for summary in frame.summaries:
        state.summaries[summary.namespace, summary.job_id] = summary
    versions.update((job.job_modify_index, job) for job in frame.retired_jobs)
    for evaluation in frame.evals:
        state.put_eval(evaluation)
    if frame.allocs is not None:
        state.add_allocs(_from_columns(frame.allocs, versions))
    for request in frame.requests:
        state.requests.remember(request.id, request.outcome)


def _slices(records: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(records)
    while part := list(islice(rest, RECORDS_PER_FRAME)):
        yield part


def _to_columns(allocs: Sequence[Allocation]) -> Any:
    columns = []
    for field, cells in zip(_ALLOC_FIELDS, zip(*map(astuple, allocs), strict=True), strict=True):
        identities = list(map(id, cells))
        distinct = dict(zip(identities, cells, strict=True))
        position = {identity: number for number, identity in enumerate(distinct)}
        values = [each.job_modify_index if field.type is Job else each for each in distinct.values()]
        columns.append(Column(values, list(map(position.__getitem__, identities))))
    return _AllocColumns(*columns)


def _from_columns(columns: Any, versions: dict[int, Job]) -> list[Allocation]:
    count = len(columns.id.picks)
    cells: list[Iterable[Any]] = []
    for field, column in zip(_ALLOC_FIELDS, astuple(columns), strict=True):
        if column is None:
            cells.append([field.default] * count)
            continue
        values = column.values
        if field.type is Job:
            values = [versions[each] for each in values]
        elif field.name == "node_id":  # shared across frames, though hardly within one
            values = list(map(sys.intern, values))
        cells.append(map(values.__getitem__, column.picks))
    return list(map(Allocation, *cells))
