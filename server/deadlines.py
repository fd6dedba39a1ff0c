"""Fails a batch job when its deadline passes. The time of its first placement is in the state."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NoReturn

from sortedcontainers import SortedSet

from corral.fsm.commands import Command, ExpireJob, Outcome
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import JobKey
from corral.fsm.state import State
from corral.server.clock import Clock

LONGEST_SLEEP_S = 10.0  # deadlines go by the wall clock, which may be set meanwhile
JOBS_PER_WRITE = 32


class Deadlines:
    def __init__(self, state: State, write: Callable[[Command], Awaitable[Outcome]], clock: Clock) -> None:
        self._state = state
        self._write = write
        self._clock = clock
        self._due_ns: dict[JobKey, int] = {}
        self._in_order: SortedSet[tuple[int, JobKey]] = SortedSet()
        self._added = asyncio.Event()
        for key, summary in state.summaries.items():
            if summary.run.started_ns:
                self.job_changed(key)

    def job_changed(self, key: JobKey) -> None:
        summary = self._state.summaries.get(key)
        job = self._state.job(key) if summary and summary.run.started_ns else None
        due_ns = summary.run.expiry_ns(job) if summary and job else None
        if due_ns == self._due_ns.get(key):
            return
        if key in self._due_ns:
            self._in_order.remove((self._due_ns.pop(key), key))
        if due_ns is not None:
            self._due_ns[key] = due_ns
            self._in_order.add((due_ns, key))
            self._added.set()

    async def run(self) -> NoReturn:
        while True:
            now_ns = self._clock.time_ns()
            if passed := [key for due_ns, key in self._in_order[:JOBS_PER_WRITE] if due_ns <= now_ns]:
                await asyncio.gather(*(self._write(ExpireJob(key)) for key in passed))
                continue
            self._added.clear()
            if not self._in_order:
                await self._added.wait()
                continue
            with contextlib.suppress(TimeoutError):
                wait_s = (self._in_order[0][0] - now_ns) / SECOND
                async with self._clock.timeout(min(max(wait_s, 0.001), LONGEST_SLEEP_S)):
                    await self._added.wait()
