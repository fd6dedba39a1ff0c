"""Writes that fall due with time: deadlines, time limits, periodic launches, and `lost_after`.

Each time follows from the state, and apply checks it again. So a new leader misses none, and repeats none.
"""

import asyncio
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter
from typing import NoReturn

from sortedcontainers import SortedSet

from corral.fsm.commands import (
    Command,
    ExpireAllocs,
    ExpireDeployment,
    ExpireDisconnected,
    ExpireJob,
    LaunchPeriodic,
)
from corral.fsm.handlers.children import launched_through
from corral.fsm.handlers.disconnects import expiry_ns
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import JobKey
from corral.fsm.store.state import State
from corral.fsm.time_limits import timeout_ns
from corral.jobspec.cron.due import next_launch_ns
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.leader.controller import WriteCommand, wait_at_most

LONGEST_SLEEP_S = 10.0  # they go by the wall clock, which may be set meanwhile
RETRY_S = 0.1
JOBS_PER_WRITE = 32
ALLOCS_PER_WRITE = 500
ALLOCS_PER_TURN = 2000
FIRST_REPORTS_S = 5.0  # nodes could report no success while there was no leader

Alarm = tuple[int, Command]  # when, and what to write


def alarm_of(state: State, key: JobKey, now_ns: int) -> Alarm | None:
    """Returns a job's next alarm."""
    own = _own_alarm(state, key, now_ns)
    if key not in state.disconnected:
        return own
    times = (expiry_ns(state, state.allocs[each]) for each in state.disconnected[key])
    due_ns = min(filter(None, times), default=None)
    return (due_ns, ExpireDisconnected(key)) if due_ns and (own is None or due_ns < own[0]) else own


def _own_alarm(state: State, key: JobKey, now_ns: int) -> Alarm | None:
    """Returns the one alarm that a job has as a parent, as a batch job, or while it is deployed."""
    if (job := state.job(key)) is None:
        return None
    summary = state.summaries[key]
    if job.periodic is not None:
        try:
            after_ns = launched_through(job, summary, now_ns, state.feature_level)
            due_ns = next_launch_ns(job.periodic, after_ns) if job.launches else None
        except ValueError:
            return None  # as when this server lacks its time zone
        return (due_ns, LaunchPeriodic(key, due_ns)) if due_ns else None
    if due_ns := summary.run.expiry_ns(job):
        return due_ns, ExpireJob(key)
    deployment = state.active_deployment(key)
    return (due, ExpireDeployment(deployment.id)) if deployment and (due := deployment.expiry_ns) else None


class Alarms:
    def __init__(self, state: State, write: WriteCommand, clock: Clock, faults: Faults) -> None:
        self._faults = faults
        self._state = state
        self._write = write
        self._clock = clock
        self._changed = dict.fromkeys((*state.summaries, *state.disconnected))  # looked at outside apply
        self._by_job: dict[JobKey, Alarm] = {}
        self._in_order: SortedSet[tuple[int, JobKey]] = SortedSet()
        self._news = asyncio.Event()

    def job_changed(self, key: JobKey) -> None:
        self._changed[key] = None
        self._news.set()

    async def run(self) -> NoReturn:
        while True:
            self._news.clear()
            await self._take_news()
            now_ns = self._clock.time_ns()
            if due := [key for due_ns, key in self._in_order[:JOBS_PER_WRITE] if due_ns <= now_ns]:
                await asyncio.gather(*(self._write(self._by_job[key][1]) for key in due))
                if not any(key in self._changed for key in due):
                    self._changed.update(dict.fromkeys(due))  # its time may be one that apply has passed
                    await self._clock.sleep(RETRY_S)
            elif self._in_order or self._changed:
                wait_s = (self._in_order[0][0] - now_ns) / SECOND if self._in_order else LONGEST_SLEEP_S
                await wait_at_most(self._clock, min(max(wait_s, 0.001), LONGEST_SLEEP_S), self._news)
            else:
                await self._news.wait()

    async def _take_news(self) -> None:
        changed, self._changed, now_ns = self._changed, {}, self._clock.time_ns()
        for number, key in enumerate(changed, 1):
            if before := self._by_job.pop(key, None):
                self._in_order.remove((before[0], key))
            try:
                alarm = alarm_of(self._state, key, now_ns)
            except Exception:
                self._faults.report("alarms", key)
                alarm = self._changed[key] = None  # to be tried again
            if alarm:
                self._by_job[key] = alarm
                self._in_order.add((alarm[0], key))
            if number % 200 == 0:
                await asyncio.sleep(0)


_JOB, _TIME_LIMIT = attrgetter("job"), attrgetter("max_run_duration")


def _with_limits(allocs: Iterable[Allocation]) -> Iterator[Allocation]:
    for job, run in groupby(allocs, _JOB):
        if any(map(_TIME_LIMIT, job.task_groups)):
            yield from run


class TimeLimits:
    """An alarm for each allocation that has a time limit, so that the cost follows those that change."""

    def __init__(self, state: State, write: WriteCommand, clock: Clock) -> None:
        self._state = state
        self._write = write
        self._clock = clock
        self._by_alloc: dict[str, int] = {}
        self._in_order: SortedSet[tuple[int, str]] = SortedSet()
        self._news = asyncio.Event()

    def allocs_changed(self, allocs: Iterable[Allocation]) -> None:
        for alloc in _with_limits(allocs):
            self._set(alloc.id, timeout_ns(alloc))

    async def _take_in_stored(self) -> None:
        stored = self._state.allocs.frozen()
        while some := list(islice(stored, ALLOCS_PER_TURN)):
            self.allocs_changed(
                filter(None, (self._state.allocs.get(each.id) for each in _with_limits(some)))
            )
            await asyncio.sleep(0)

    def _set(self, alloc_id: str, due_ns: int | None) -> None:
        if due_ns == self._by_alloc.get(alloc_id):
            return
        if before_ns := self._by_alloc.pop(alloc_id, None):
            self._in_order.remove((before_ns, alloc_id))
        if due_ns:
            self._by_alloc[alloc_id] = due_ns
            self._in_order.add((due_ns, alloc_id))
            if self._in_order[0][1] == alloc_id:
                self._news.set()

    async def run(self) -> NoReturn:
        await self._take_in_stored()
        await self._clock.sleep(FIRST_REPORTS_S)
        while True:
            self._news.clear()
            now_ns = self._clock.time_ns()
            if due := list(islice(self._in_order.irange(maximum=(now_ns + 1, "")), ALLOCS_PER_WRITE)):
                await self._write(ExpireAllocs(tuple(alloc_id for _, alloc_id in due)))
                if due[0] in self._in_order:  # apply's time was behind
                    await self._clock.sleep(RETRY_S)
            elif self._in_order:
                wait_s = (self._in_order[0][0] - now_ns) / SECOND
                await wait_at_most(self._clock, min(max(wait_s, 0.001), LONGEST_SLEEP_S), self._news)
            else:
                await self._news.wait()
