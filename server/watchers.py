"""Wakes blocking queries. A change costs what it touches, however many queries wait on other things."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

from corral.fsm.services import caseless
from corral.fsm.store.effects import Effects
from corral.fsm.store.schema import SCHEMAS
from corral.server.errors import Busy

MAX_WATCHERS = 50_000

# A table's name stands for any change to it, and with a key for a change to that record of a declared table.
Topic = str

# The further topics, each with the keys that a command has touched.
_TOUCHED: dict[Topic, Callable[[Effects], Iterable[Hashable]]] = {
    "job-deployments": lambda effects: (each.job_key for each in effects.deployments),
    "deployment": lambda effects: (each.id for each in effects.deployments),
    "service": lambda effects: (caseless(each.key) for each in effects.services),
    "job": lambda effects: effects.jobs,
    "job-evals": lambda effects: (each.job_key for each in effects.evals),
    "job-allocs": lambda effects: (each.job.key for each in effects.allocs),
    "node": lambda effects: effects.nodes,
    "node-allocs": lambda effects: (each.node_id for each in effects.allocs),
    "eval": lambda effects: (each.id for each in effects.evals),
    "alloc": lambda effects: (each.id for each in effects.allocs),
}


def _touched(topic: Topic, effects: Effects) -> Iterable[Hashable]:
    if topic in _TOUCHED:
        return _TOUCHED[topic](effects)
    keys = [row.key for row in effects.rows if SCHEMAS[row.table].watched_as == topic]
    return [None, *keys] if keys or getattr(effects, topic, None) else []


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[Topic, dict[Hashable, dict[asyncio.Event, None]]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def watch(self, topic: Topic, key: Hashable = None) -> Iterator[asyncio.Event]:
        """Gives an event that is set at each change, for as long as the block lasts. Raises Busy."""
        if self._count >= MAX_WATCHERS:
            raise Busy(f"this server already holds {MAX_WATCHERS} blocking queries")
        changed = asyncio.Event()
        keys = self._waiting.setdefault(topic, {})
        keys.setdefault(key, {})[changed] = None
        self._count += 1
        try:
            yield changed
        finally:
            self._count -= 1
            del keys[key][changed]
            if not keys[key]:
                del keys[key]
            if not keys:
                del self._waiting[topic]

    def notify(self, effects: Effects) -> None:
        if effects.restored:
            self.notify_all()
        for topic, keys in self._waiting.items():
            for key in _touched(topic, effects):
                for changed in keys.get(key, ()):
                    changed.set()

    def notify_all(self) -> None:
        for keys in self._waiting.values():
            for events in keys.values():
                for changed in events:
                    changed.set()
