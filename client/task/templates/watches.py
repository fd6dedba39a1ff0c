"""Follows what templates read. A query is followed once for all the tasks that may share it."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable, Collection, Hashable, Mapping
from contextlib import aclosing, suppress
from typing import Any, NamedTuple, Protocol

from corral.client.state.assignment import AssignedAlloc
from corral.jobspec.gotemplate.sources import Query

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0


class ReadFailure(NamedTuple):
    """Why a query has no value. It has none of the answer's text, which may hold a secret."""

    cause: str


class Unavailable(ReadFailure):
    """A source cannot answer for now. Tasks that were given a value keep it, and the others wait."""


class Perishable(NamedTuple):
    """A value that stops working after `life_s`, and is replaced with a third of that to spare."""

    value: object
    life_s: float


class Reader(NamedTuple):
    """The task on whose behalf a query is read."""

    alloc: AssignedAlloc
    task: str


class Source(Protocol):
    """Answers the queries that name it."""

    def audience(self, query: Any, reader: Reader) -> Hashable:
        """Returns a value that is equal for all the tasks that may share this query's answers."""

    def follow(self, query: Any, reader: Callable[[], Reader]) -> AsyncGenerator[object, None]:
        """Yields each new value, or a ReadFailure, until no task wants it.

        After an Unavailable it is resumed with a pause that grows, and must yield again, changed or not.
        `reader` gives a task that still wants the query.
        """


_Key = tuple[Hashable, Query]


class _Watch:
    def __init__(self, query: Query, source: Source) -> None:
        self.subscribers: dict[TaskWatches, object] = {}  # in order of arrival, with what each was told
        self.latest: object = _UNANSWERED
        self.following = asyncio.create_task(self._follow(query, source))

    async def _follow(self, query: Query, source: Source) -> None:
        retry_s = _FIRST_RETRY_S
        async with aclosing(source.follow(query, lambda: next(reversed(self.subscribers)).reader)) as values:
            async for self.latest in values:
                is_away = isinstance(self.latest, Unavailable)
                for subscriber, told in self.subscribers.items():
                    if not is_away or isinstance(told, ReadFailure):
                        self.subscribers[subscriber] = self.latest
                        subscriber.changed.set()
                if is_away:
                    await asyncio.sleep(retry_s * random.uniform(0.5, 1))
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if is_away else _FIRST_RETRY_S


_UNANSWERED = ReadFailure("")


class Watches:
    """The queries of all the tasks of a node."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._watches: dict[_Key, _Watch] = {}

    def join(self, query: Query, subscriber: "TaskWatches") -> _Key:
        source = self._sources[query.source]
        if (key := (source.audience(query, subscriber.reader), query)) not in self._watches:
            self._watches[key] = _Watch(query, source)
        self._watches[key].subscribers[subscriber] = self._watches[key].latest
        return key

    def told(self, key: _Key, subscriber: "TaskWatches") -> object:
        return self._watches[key].subscribers[subscriber]

    def leave(self, key: _Key, subscriber: "TaskWatches") -> None:
        del self._watches[key].subscribers[subscriber]
        if not self._watches[key].subscribers:
            self._watches.pop(key).following.cancel()


class TaskWatches:
    """The queries that one task's templates need."""

    def __init__(self, watches: Watches, alloc: AssignedAlloc, task: str) -> None:
        self.reader = Reader(alloc, task)
        self.changed = asyncio.Event()  # since the last `known`
        self._watches = watches
        self._joined: dict[Query, _Key] = {}

    def want(self, queries: Collection[Query]) -> None:
        """Watches these queries, and no others."""
        for query in [each for each in self._joined if each not in queries]:
            self._watches.leave(self._joined.pop(query), self)
        for query in queries:
            if query not in self._joined:
                self._joined[query] = self._watches.join(query, self)

    def known(self) -> dict[Query, object]:
        self.changed.clear()
        told = {query: self._watches.told(key, self) for query, key in self._joined.items()}
        return {query: value for query, value in told.items() if value is not _UNANSWERED}

    async def all_answered(self, timeout_s: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while len(self.known()) < len(self._joined):
                    await self.changed.wait()
                return True
        self.changed.set()  # for the answers that did come
        return False
