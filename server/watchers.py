"""Wakes blocking queries. A change costs what it touches, however many queries wait on other things."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from corral.fsm.effects import Effects
from corral.server.errors import Busy

MAX_WATCHERS = 50_000

Topic = Literal[
    "namespaces", "node_pools", "jobs", "nodes", "evals", "allocs",
    "deployments", "variables", "services", "scheduler_config", "acl",  # any change to a table; no key
    "job", "job-evals", "job-allocs", "job-deployments",  # by (namespace, job id)
    "node", "node-allocs", "eval", "alloc", "deployment",  # by id
    "variable", "service",  # by (namespace, path or name)
]  # fmt: skip

_TOUCHED: dict[Topic, Callable[[Effects], Iterable[Hashable]]] = {
    "namespaces": lambda effects: [None] if effects.namespaces else [],
    "node_pools": lambda effects: [None] if effects.node_pools else [],
    "jobs": lambda effects: [None] if effects.jobs else [],
    "nodes": lambda effects: [None] if effects.nodes else [],
    "evals": lambda effects: [None] if effects.evals else [],
    "allocs": lambda effects: [None] if effects.allocs else [],
    "deployments": lambda effects: [None] if effects.deployments else [],
    "variables": lambda effects: [None] if effects.variables else [],
    "services": lambda effects: [None] if effects.services else [],
    "scheduler_config": lambda effects: [None] if effects.scheduler_config else [],
    "acl": lambda effects: [None] if effects.acl else [],
    "job-deployments": lambda effects: (each.job_key for each in effects.deployments),
    "deployment": lambda effects: (each.id for each in effects.deployments),
    "variable": lambda effects: effects.variables,
    "service": lambda effects: (each.key for each in effects.services),
    "job": lambda effects: effects.jobs,
    "job-evals": lambda effects: (each.job_key for each in effects.evals),
    "job-allocs": lambda effects: (each.job.key for each in effects.allocs),
    "node": lambda effects: effects.nodes,
    "node-allocs": lambda effects: (each.node_id for each in effects.allocs),
    "eval": lambda effects: (each.id for each in effects.evals),
    "alloc": lambda effects: (each.id for each in effects.allocs),
}


class Watchers:
    def __init__(self) -> None:
        self._waiting: dict[Topic, dict[Hashable, dict[asyncio.Event, None]]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @contextmanager
    def watch(self, topic: Topic, key: Hashable = None) -> Iterator[asyncio.Event]:
        """An event that is set at each change, for as long as the block lasts. Raises Busy."""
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
            for key in _TOUCHED[topic](effects):
                for changed in keys.get(key, ()):
                    changed.set()

    def notify_all(self) -> None:
        for keys in self._waiting.values():
            for events in keys.values():
                for changed in events:
                    changed.set()
