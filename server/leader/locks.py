"""Frees the locks that their holders have stopped renewing.

A lock's time is counted on this leader's monotonic clock, from the last renewal that it has seen, or from
when it took the lead. That is never earlier than the holder counts from, whatever the servers' clocks say.
Apply frees the lock only if no renewal has come in between.
"""

import asyncio
from collections.abc import Iterable
from itertools import takewhile
from typing import NoReturn

from sortedcontainers import SortedSet

from corral.fsm.commands import ExpireLock
from corral.fsm.records.base import SECOND
from corral.fsm.records.variable import Lock, VariableKey
from corral.fsm.store.effects import RowChange
from corral.fsm.store.state import State
from corral.server.io.clock import Clock
from corral.server.leader.controller import WriteCommand, wait_at_most

LOCKS_AT_ONCE = 100
RETRY_S = 1.0

_Timer = tuple[float, VariableKey, int]  # when, which lock, and the ModifyIndex of its last renewal


class LockTimers:
    def __init__(self, state: State, write: WriteCommand, clock: Clock) -> None:
        self._write = write
        self._clock = clock
        self._by_key: dict[VariableKey, _Timer] = {}
        self._in_order: SortedSet[_Timer] = SortedSet()
        self._news = asyncio.Event()
        for lock in state.locks.values():
            self._start(lock)

    def rows_changed(self, rows: Iterable[RowChange]) -> None:
        for row in rows:
            if isinstance(row.record, Lock):
                if timer := self._by_key.pop(row.record.key, None):
                    self._in_order.remove(timer)
                if not row.deleted:
                    self._start(row.record)

    async def run(self) -> NoReturn:
        while True:
            self._news.clear()
            if due := self._due(self._clock.monotonic()):
                await asyncio.gather(*(self._write(ExpireLock(key, index)) for _, key, index in due))
                if due[0] in self._in_order:  # it was refused, by a bug
                    await self._clock.sleep(RETRY_S)
            elif self._in_order:
                wait_s = self._in_order[0][0] - self._clock.monotonic()
                await wait_at_most(self._clock, max(wait_s, 0.001), self._news)
            else:
                await self._news.wait()

    def _due(self, now: float) -> list[_Timer]:
        return list(takewhile(lambda timer: timer[0] <= now, self._in_order[:LOCKS_AT_ONCE]))

    def _start(self, lock: Lock) -> None:
        due_at = self._clock.monotonic() + (lock.ttl + lock.lock_delay) / SECOND
        timer = self._by_key[lock.key] = due_at, lock.key, lock.modify_index
        self._in_order.add(timer)
        self._news.set()
