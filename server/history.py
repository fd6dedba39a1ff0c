"""The latest writes, kept for the event stream.

Records are frozen, so keeping a write only takes references to them: nothing is copied or encoded for a
reader who may never come. A reader is no more than an index into this, so it can hold nothing up.
"""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec import Struct

from corral.fsm.commands import Collect, Command
from corral.fsm.records.acl import Scope
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobSummary
from corral.fsm.records.node import Node
from corral.fsm.services import ServiceRegistration
from corral.fsm.store.effects import Effects, RowChange
from corral.fsm.store.schema import SCHEMAS
from corral.fsm.store.state import State

# When it is full, the oldest writes are dropped. The allocations of the largest job fit.
MAX_BYTES = 48 * 2**20
# What a write keeps alive is estimated from these, and from the size of its command.
_BYTES_PER_WRITE = 600
_BYTES_PER_RECORD = 320
_BYTES_PER_COMMAND_BYTE = 2

_CORE_TOPICS = "Job", "Evaluation", "Allocation", "Deployment", "Node", "Service"

Subject = (
    tuple[Job, JobSummary] | Evaluation | Allocation | Deployment | Node | ServiceRegistration | RowChange
)


def event_topics() -> dict[str, Scope]:
    """Returns the topics of the event stream, each with the scope in which a token must be able to read."""
    core: dict[str, Scope] = {topic: "node" if topic == "Node" else "namespace" for topic in _CORE_TOPICS}
    return core | dict(schema.topic for schema in SCHEMAS.values() if schema.topic)


class EventBatch(Struct, frozen=True, gc=False):
    topic: str
    subjects: tuple[Subject, ...]  # one that was written twice may be here twice
    deleted: bool = False


class Change(Struct, frozen=True, gc=False):
    """What one command did."""

    index: int
    command: type
    batches: tuple[EventBatch, ...]
    size: int  # in bytes, roughly


class History:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._changes: deque[Change] = deque()
        self._dropped = dict.fromkeys(event_topics(), 0)  # the last index with an event that is gone
        self._news: asyncio.Event | None = None

    def record(self, state: State, since: int, command: Command, command_bytes: int, done: Effects) -> None:
        """Keeps the events of a command that has just been applied. Before it, the index was `since`."""
        if done.restored:
            self.restart(state.index)
        elif state.index > since and (batches := _batches(state, since, command, done)):
            records = 0
            for batch in batches:
                records += len(batch.subjects)
            size = _BYTES_PER_WRITE + _BYTES_PER_RECORD * records + _BYTES_PER_COMMAND_BYTE * command_bytes
            self._changes.append(Change(state.index, type(command), tuple(batches), size))
            self.size += size
            while self.size > self.max_bytes and len(self._changes) > 1:
                self._drop_oldest()
            self._announce()

    def restart(self, index: int) -> None:
        """Forgets all events, since the state was replaced by one at this index."""
        self._changes.clear()
        self.size = 0
        self._dropped = dict.fromkeys(event_topics(), index)
        self._announce()

    def dropped_through(self, topics: Iterable[str]) -> int:
        """Returns the index after which every event of these topics is still here."""
        return max(map(self._dropped.__getitem__, topics))

    def first_from(self, index: int) -> Change | None:
        if not self._changes or self._changes[-1].index < index:
            return None
        return self._changes[bisect_left(self._changes, index, key=attrgetter("index"))]

    def start_of_latest(self, most_writes: int, most_records: int) -> int | None:
        start = None
        for writes, change in enumerate(reversed(self._changes), 1):
            most_records -= sum(len(batch.subjects) for batch in change.batches)
            if writes > most_writes or most_records < 0:
                break
            start = change.index
        return start

    async def changed(self) -> None:
        if self._news is None:
            self._news = asyncio.Event()
        await self._news.wait()

    def _announce(self) -> None:
        if self._news is not None:
            self._news.set()
            self._news = None

    def _drop_oldest(self) -> None:
        change = self._changes.popleft()
        self.size -= change.size
        for batch in change.batches:
            self._dropped[batch.topic] = change.index


def _batches(state: State, since: int, command: Command, done: Effects) -> list[EventBatch]:
    batches = []
    for row in done.rows:
        if topic := SCHEMAS[row.table].topic:
            batches.append(EventBatch(topic.name, (row,), row.deleted))
    if done.nodes and (nodes := tuple(filter(None, map(state.nodes.get, done.nodes)))):
        batches.append(EventBatch("Node", nodes))
    if done.deleted_nodes:
        batches.append(EventBatch("Node", tuple(done.deleted_nodes), deleted=True))
    jobs = []
    for key in dict.fromkeys(done.jobs):
        # A change to the counts in its summary is not a change to the job.
        if (summary := state.summaries.get(key)) and summary.status_index > since:
            jobs.append((state.job_versions[key][0], summary))
    if jobs:
        batches.append(EventBatch("Job", tuple(jobs)))
    if done.deleted_jobs:
        batches.append(EventBatch("Job", tuple(done.deleted_jobs), deleted=True))
    if not isinstance(command, Collect):  # it deletes these long after their last news
        if done.evals:
            batches.append(EventBatch("Evaluation", tuple(done.evals)))
        if done.deployments:
            batches.append(EventBatch("Deployment", tuple(done.deployments)))
        if done.allocs:
            batches.append(EventBatch("Allocation", tuple(done.allocs)))
    if done.services:
        batches += _service_batches(state, done.services)
    return batches


def _service_batches(state: State, changed: list[ServiceRegistration]) -> Iterator[EventBatch]:
    last = {each.id: each for each in changed}.values()
    if gone := tuple(each for each in last if each.id not in state.services.get(each.key, ())):
        yield EventBatch("Service", gone, deleted=True)
    if there := tuple(each for each in last if each.id in state.services.get(each.key, ())):
        yield EventBatch("Service", there)
