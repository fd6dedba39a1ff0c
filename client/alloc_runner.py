"""One allocation: the order in which its tasks start and end.

    prestart -> main -> poststart -> (all but sidecars end) -> kill the rest -> poststop

A stop, a failed task or the death of the leader goes straight to killing the rest.
"""

import asyncio
from collections.abc import Callable, Sequence

from corral.client.assignment import Assignment
from corral.client.reports import Report, event
from corral.client.restarts import is_sidecar
from corral.client.store import Progress
from corral.client.task_runner import Host, TaskRunner
from corral.fsm.records.allocation import TaskEvent


class AllocRunner:
    def __init__(self, alloc: Assignment, host: Host, on_change: Callable[[Progress], None]) -> None:
        self.alloc = alloc
        self.begun = False  # set by whoever is about to call `run`
        self._tasks = [TaskRunner(task.name, alloc, host, self._publish) for task in alloc.group.tasks]
        self._on_change = on_change
        self._changed = asyncio.Event()
        self._stopped = False
        self._abandoned = False

    @property
    def stopping(self) -> bool:
        """The servers have given its room away, though its tasks may still be using it."""
        return self._stopped

    def update(self, alloc: Assignment) -> None:
        self.alloc = alloc
        for runner in self._tasks:
            if any(task.name == runner.name for task in alloc.group.tasks):
                runner.alloc = alloc

    def stop(self) -> None:
        """It is no longer wanted, so it ends as complete."""
        self._stopped = True
        self._changed.set()
        if not self.begun:
            self._kill(self._tasks, event("Killing", "The allocation was stopped before it started"))

    def abandon(self) -> None:
        """The agent is going away. If it is still wanted it ends as failed, so that it is rescheduled."""
        self._abandoned = True
        self._changed.set()
        self._kill(self._stage("poststop") if self.begun else self._tasks, self._abandonment())

    async def run(self) -> None:
        self._publish()  # on record before any task starts, so that no later agent starts it again
        prestart, main, poststart, poststop = map(self._stage, ("prestart", "main", "poststart", "poststop"))
        working = prestart + main + poststart
        sidecars = [runner for runner in working if is_sidecar(runner.task)]
        essential = [runner for runner in working if runner not in sidecars]
        stages: list[tuple[list[TaskRunner], Callable[[], bool]]] = [
            (prestart, lambda: all(each.has_started if each in sidecars else each.dead for each in prestart)),
            (main, lambda: all(each.has_started for each in main)),
            (poststart, lambda: all(each.dead for each in essential)),
        ]
        async with asyncio.TaskGroup() as running:
            for stage, passed in stages:
                if self._interruption() is None:
                    for runner in stage:
                        running.create_task(runner.run())
                    await self._until(passed, unless=self._interruption)

            reason = self._interruption() or event("Main Tasks Dead", "Main tasks in the group died")
            self._kill([runner for runner in working if not runner.has_started], reason)
            # The leader first and sidecars last, since each may need the others while it shuts down.
            for wave in ([runner for runner in working if runner.task.leader], essential, sidecars):
                self._kill(wave, reason)
                await self._until_dead(wave)

            for runner in poststop:
                running.create_task(runner.run())

    def _interruption(self) -> TaskEvent | None:
        """Why the tasks must end before their time, if they must."""
        if self._stopped:
            return event("Killing", "The allocation is no longer wanted")
        if self._abandoned:
            return self._abandonment()
        for runner in self._tasks:
            if runner.dead and runner.state.failed:
                return event("Sibling Task Failed", f'Task\'s sibling "{runner.name}" failed')
            if runner.dead and runner.task.leader:
                return event("Leader Task Dead", "Leader Task in Group dead")
        return None

    def _abandonment(self) -> TaskEvent:
        return event("Killing", "The node agent is stopping", fails_task=not self._stopped)

    def _stage(self, hook: str) -> list[TaskRunner]:
        return [
            each
            for each in self._tasks
            if (each.task.lifecycle.hook if each.task.lifecycle else "main") == hook
        ]

    def _kill(self, runners: Sequence[TaskRunner], reason: TaskEvent) -> None:
        for runner in runners:
            runner.kill(reason)

    async def _until_dead(self, runners: Sequence[TaskRunner]) -> None:
        await self._until(lambda: all(runner.dead for runner in runners))

    async def _until(self, done: Callable[[], bool], unless: Callable[[], object] = lambda: None) -> None:
        while not done() and not unless():
            self._changed.clear()
            await self._changed.wait()

    def _publish(self) -> None:
        self._changed.set()
        report = Report.of(self.alloc.id, {runner.name: runner.state for runner in self._tasks})
        handles = {each.name: (each.task.driver, each.handle.token) for each in self._tasks if each.handle}
        self._on_change(Progress(report, handles))
