"""One allocation: its tasks, started and ended in the order of their lifecycles, between its hooks.

Cancelling `run` leaves the tasks as they are. The order is worked out from their states alone, so a later
agent goes through the same steps, and passes at once over those that are done.
"""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Sequence

from msgspec import UNSET
from msgspec.structs import replace

from corral.client.alloc.checks import CheckResult
from corral.client.alloc.hooks.hook import AllocContext
from corral.client.alloc.hooks.registry import HookChain
from corral.client.alloc.time_limit import has_timed_out, hold_to_time_limit
from corral.client.allocdir.directory import AllocDir
from corral.client.errors import NotRunning
from corral.client.interfaces import AllocStateHandler, TaskUsage
from corral.client.state.assignment import AssignedAlloc
from corral.client.state.reports import StatusReport, event
from corral.client.state.store import StoredAlloc
from corral.client.task.host import Host
from corral.client.task.lifecycle import is_sidecar
from corral.client.task.runner import UNLIST_TIMEOUT_S, Interrupt, TaskRunner
from corral.fsm.records.allocation import OUT_OF_TIME, TaskEvent, TaskState
from corral.fsm.records.base import SECOND

log = logging.getLogger(__name__)

# The disk stays full meanwhile, for all others too.
_EVICTION_DELAY_S = 15.0  # the most that counts of the shutdown delays
_EVICTION_GRACE_S = 5.0


class AllocRunner:
    def __init__(self, alloc: AssignedAlloc, host: Host, state: AllocStateHandler) -> None:
        alloc = alloc.with_end(time.time_ns())
        self.begun = False  # set by whoever is about to call `run`
        self.stopping = False  # the servers have given its room away, though its tasks may still be using it
        self.hooks = HookChain()
        directory = AllocDir(host.data_dir, alloc.id)
        self._tasks = [
            TaskRunner(task.name, alloc, host, self.hooks, directory, self._publish, self._reported)
            for task in alloc.group.tasks
        ]
        self._context = AllocContext(alloc, host, directory, self._tasks, self.hooks, self._publish)
        self.hooks.attach(self._context)
        self._state = state
        self._changed = asyncio.Event()
        self._abandoned = self._is_cut_off = False
        self._evicted_at: float | None = None
        self._restarts_all = False
        self._is_restored = False
        self._needs_clean_up = False  # meanwhile it stays in the store whole, even if it has ended

    @property
    def alloc(self) -> AssignedAlloc:
        return self._context.alloc

    @property
    def task_states(self) -> dict[str, TaskState]:
        return {runner.name: runner.state for runner in self._tasks}

    def restore(self, stored: StoredAlloc) -> None:
        self._is_restored = self._needs_clean_up = True
        self._context.health = stored.report.deployment_status
        self._context.network_status = stored.report.network_status or None
        passing = stored.report.passing_services
        self._context.passing_services = None if passing is UNSET else passing
        for runner in self._tasks:
            runner.restore(stored.report.task_states[runner.name], stored.local_states[runner.name])
        self._restarts_all = any(
            each.interrupt == Interrupt.RESTART_ALL for each in stored.local_states.values()
        )
        self.hooks.restore()

    def update(self, alloc: AssignedAlloc) -> None:
        drivers = {task.name: task.driver for task in alloc.group.tasks}
        if drivers == {runner.name: runner.task.driver for runner in self._tasks}:
            self._context.alloc = alloc = replace(alloc, end_ns=self.alloc.end_ns)
            for runner in self._tasks:
                runner.alloc = alloc
            self.hooks.update()
            if self.begun:
                self._publish()

    def stop(self) -> None:
        """Ends an allocation that is no longer wanted, as complete."""
        self.stopping = True
        self._changed.set()
        if not self.begun:
            self._kill(self._tasks, event("Killing", "The allocation was stopped before it started"))

    def abandon(self, *, is_cut_off: bool = False) -> None:
        """Ends it for the node's own reasons: not as complete if it is still wanted, so it is replaced."""
        if self._abandoned or (is_cut_off and self._context.is_shutting_down):
            return
        self._abandoned, self._is_cut_off = True, is_cut_off
        self._changed.set()
        self._kill(self._stage("poststop") if self.begun else self._tasks, self._abandonment())

    def evict(self, why: str) -> None:
        """Fails the allocation. Asked again later, it cuts long delays short, and then kills what is left."""
        delay_s = min(_EVICTION_DELAY_S, self._delays_ns / SECOND)
        if self._evicted_at is None:
            self._evicted_at = time.monotonic()
            log.warning("failing allocation %(alloc)s: %(why)s", {"alloc": self.alloc.id, "why": why})
            doomed = [each for each in self._working if not each.dead] or self._stage("poststop")
            for runner in (each for each in doomed if not each.dead):
                runner.note(event("Disk Resources Exceeded", why, fails_task=not self.stopping))
            self._kill(doomed, event("Killing", "The node needs its disk"))
            self._publish()
        elif time.monotonic() > self._evicted_at + delay_s + _EVICTION_GRACE_S:
            self._kill(self._tasks, event("Killing", "The node needs its disk"))
            for runner in self._tasks:
                runner.hurry()
        elif time.monotonic() > self._evicted_at + _EVICTION_DELAY_S:
            self.skip_delays()

    def skip_delays(self) -> None:
        for runner in self._tasks:
            runner.skip_delays()

    @property
    def _delays_ns(self) -> int:
        return (self.alloc.group.shutdown_delay or 0) + sum(each.task.shutdown_delay for each in self._tasks)

    @property
    def longest_stop_s(self) -> float:
        """How long its tasks can take to end, if each uses all the time that it has."""
        timeouts_ns = sum(each.task.kill_timeout for each in self._tasks)
        return UNLIST_TIMEOUT_S + (self._delays_ns + timeouts_ns) / SECOND

    @property
    def runs(self) -> list[tuple[str, str]]:
        """The driver and id of each run that may exist."""
        return [
            (each.task.driver, each.local_state.run_id) for each in self._tasks if each.local_state.run_id
        ]

    def is_dead(self, task: str) -> bool:
        return all(runner.dead for runner in self._tasks if task in ("", runner.name))

    async def until_dead(self, task: str) -> None:
        await self._until(lambda: self.is_dead(task))

    def restart(self, task: str, *, all_tasks: bool) -> None:
        """Restarts a task, or with "" those that run, or even `all_tasks`. Raises NotRunning."""
        if self._context.is_shutting_down or self._interruption():
            raise NotRunning("the allocation is stopping")
        if all_tasks and not task and self.begun:
            self._restarts_all = True
            for runner in self._working:
                runner.interrupt(
                    Interrupt.RESTART_ALL, event("Restart Signaled", "User requested all tasks to restart")
                )
            return
        for runner in self._running(task, or_restarting=True):
            runner.interrupt(Interrupt.RESTART, event("Restart Signaled", "User requested task to restart"))

    async def signal(self, task: str, number: signal.Signals) -> None:
        """Signals a task, or with "" all that run. Raises NotRunning."""
        for runner in self._running(task):
            if handle := runner.handle:
                runner.note(event("Signaling", f"Task being sent signal {number.name}"))
                self._publish()
                await handle.send(number)

    def running_task(self, task: str) -> TaskRunner:
        """Raises NotRunning unless the task runs."""
        return self._running(task)[0]

    async def usage(self) -> dict[str, TaskUsage]:
        return {each.name: await handle.usage() for each in self._tasks if (handle := each.handle)}

    def check_results(self) -> list[CheckResult]:
        return [checker.result for checker in self._context.checkers]

    async def run(self) -> None:
        self._needs_clean_up = True
        self._publish()
        async with self._context.background:
            if not self.is_dead(""):  # or the last agent died while it cleaned up
                timing = self._context.background.create_task(hold_to_time_limit(self._context))
                await self._run_tasks()
                timing.cancel()
            self._context.is_shutting_down = True
            await self.hooks.clean_up()
        self._needs_clean_up = False
        self._publish()

    async def _resume_hooks(self) -> None:
        """Prepares the hooks again for tasks that are taken back. A new allocation's first start does it."""
        if self._is_restored:
            await self.hooks.resume()

    async def _run_tasks(self) -> None:
        async with asyncio.TaskGroup() as running:
            resuming = running.create_task(self._resume_hooks())
            for runner in self._tasks:
                if runner.is_active:
                    running.create_task(runner.run())
            await self._work(running)
            while self._restarts_all and not self._interruption():
                await self._until(lambda: not any(each.is_active for each in self._working))
                self._restarts_all = False
                await self._work(running)
            resuming.cancel()
            await self._shut_down()
            self._begin(self._stage("poststop"), running)

    async def _work(self, running: asyncio.TaskGroup) -> None:
        prestart, main, poststart = map(self._stage, ("prestart", "main", "poststart"))
        stages: list[tuple[list[TaskRunner], Callable[[], bool]]] = [
            (
                prestart,
                lambda: all(each.has_started if is_sidecar(each.task) else each.dead for each in prestart),
            ),
            (main, lambda: all(each.has_started for each in main)),
            (poststart, lambda: all(each.dead or is_sidecar(each.task) for each in self._working)),
        ]
        for stage, passed in stages:
            if self._restarts_all or self._interruption():
                return
            self._begin(stage, running)
            await self._until(passed, unless=lambda: self._restarts_all or self._interruption())

    async def _shut_down(self) -> None:
        self._context.is_shutting_down, working = True, self._working
        reason = self._interruption() or event("Main Tasks Dead", "Main tasks in the group died")
        for runner in working:
            runner.retire()
        if not all(runner.dead for runner in self._tasks):  # or its last report has been made
            self._publish()
        self._kill([runner for runner in working if not runner.has_started], reason)
        # The leader first and sidecars last, since each may need the others while it shuts down.
        leaders = [runner for runner in working if runner.task.leader]
        for wave in (leaders, [runner for runner in working if not is_sidecar(runner.task)], working):
            self._kill(wave, reason)
            await self._until_dead(wave)

    async def _until_dead(self, runners: Sequence[TaskRunner]) -> None:
        await self._until(lambda: all(runner.dead for runner in runners))

    def _interruption(self) -> TaskEvent | None:
        """Why the tasks must end before their time, if they must."""
        if self.stopping:
            return event("Killing", "The allocation is no longer wanted")
        if self._abandoned:
            return self._abandonment()
        if any(map(has_timed_out, self._tasks)):
            return event("Killing", OUT_OF_TIME)
        for runner in self._tasks:
            if runner.dead and runner.state.failed:
                return event("Sibling Task Failed", f'Task\'s sibling "{runner.name}" failed')
            if runner.dead and runner.task.leader:
                return event("Leader Task Dead", "Leader Task in Group dead")
        return None

    def _abandonment(self) -> TaskEvent:
        why = "The node has lost its servers" if self._is_cut_off else "The node agent is stopping"
        return event("Killing", why, fails_task=not self.stopping)

    @property
    def _working(self) -> list[TaskRunner]:
        return [each for hook in ("prestart", "main", "poststart") for each in self._stage(hook)]

    def _stage(self, hook: str) -> list[TaskRunner]:
        return [
            each
            for each in self._tasks
            if (each.task.lifecycle.hook if each.task.lifecycle else "main") == hook
        ]

    def _running(self, task: str, *, or_restarting: bool = False) -> list[TaskRunner]:
        named = [each for each in self._tasks if task in ("", each.name)]
        if found := [each for each in named if each.handle or (or_restarting and each.is_restarting)]:
            return found
        raise NotRunning(f'task "{task}" is not running' if task else "no task of the allocation is running")

    def _begin(self, runners: Sequence[TaskRunner], running: asyncio.TaskGroup) -> None:
        for runner in runners:
            if not runner.is_active and not runner.dead:
                runner.is_active = True
                running.create_task(runner.run())

    def _kill(self, runners: Sequence[TaskRunner], reason: TaskEvent) -> None:
        for runner in runners:
            runner.interrupt(Interrupt.KILL, reason)

    async def _until(self, done: Callable[[], bool], unless: Callable[[], object] = lambda: None) -> None:
        while not done() and not unless():
            self._changed.clear()
            await self._changed.wait()

    async def _reported(self) -> None:
        await self.hooks.unlisted()
        await self._state.delivered(self.alloc.id)

    def _publish(self) -> None:
        self._changed.set()
        self.hooks.update()
        report = StatusReport.of(self.alloc.id, self.task_states)
        report = replace(
            report, deployment_status=self._context.health, deployment_id=self.alloc.deployment_id
        )
        if self._context.network_status:
            report = replace(report, network_status=self._context.network_status)
        if self._context.passing_services is not None:
            report = replace(report, passing_services=self._context.passing_services)
        if report.client_status == "failed" and self._is_cut_off:  # which uses up none of its attempts
            report = replace(
                report, client_status="lost", client_description="Stopped by stop_on_client_after"
            )
        if report.client_status == "failed" and any(map(has_timed_out, self._tasks)):
            report = replace(report, client_description=OUT_OF_TIME)
        if report.ended and not self._needs_clean_up:
            self._state.update(StoredAlloc(report))
        else:
            local_states = {runner.name: runner.local_state for runner in self._tasks}
            self._state.update(StoredAlloc(report, self.alloc, local_states))
