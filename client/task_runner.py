"""One task, from its first start to its death: run it, restart it by policy, and kill it when asked."""

import asyncio
import contextlib
import os
import pwd
import random
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from corral.client.alloc_dir import AllocDir
from corral.client.assignment import Assignment
from corral.client.drivers.driver import Driver, Exit, Handle, Launch
from corral.client.environment import Environment
from corral.client.errors import StartError
from corral.client.hardware import SIMULATED
from corral.client.reports import after, dead, event
from corral.client.restarts import RestartBudget, runs_to_completion
from corral.fsm.records.allocation import TaskEvent, TaskState
from corral.fsm.records.base import SECOND
from corral.fsm.records.node import Node
from corral.fsm.records.task import Task


@dataclass(frozen=True)
class Host:
    """What every task of a node runs on."""

    node: Node
    data_dir: Path
    drivers: Mapping[str, Driver]


class TaskRunner:
    def __init__(self, name: str, alloc: Assignment, host: Host, on_change: Callable[[], None]) -> None:
        self.name = name
        self.alloc = alloc  # an update in place replaces it, and counts from the next start or kill
        self.state = after(TaskState(), event("Received", "Task received by client"))
        self.handle: Handle | None = None
        self._host = host
        self._directory = AllocDir(host.data_dir, alloc.id)
        self._on_change = on_change
        self._begun = False
        self._kill = asyncio.Event()

    @property
    def task(self) -> Task:
        return self.alloc.task(self.name)

    @property
    def dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def has_started(self) -> bool:
        return self.state.started_at is not None

    async def run(self) -> None:
        if self.dead:
            return
        self._begun = True
        try:
            await self._keep_running(self._prepare())
        except StartError as error:
            self._note(event("Driver Failure", str(error)))
            self._note(event("Not Restarting", "Error was unrecoverable", fails_task=True))
        self._die()

    def kill(self, reason: TaskEvent) -> None:
        """Returns at once. A task that has not begun never will."""
        if self.dead or self._kill.is_set():
            return
        self._kill.set()
        self._note(reason)
        if self._begun:
            self._on_change()
        else:
            self._die()

    def _prepare(self) -> pwd.struct_passwd | None:
        self._note(event("Task Setup", "Building Task Directory"))
        if self.task.driver not in self._host.drivers:
            raise StartError(f'this node has no driver "{self.task.driver}"')
        _kill_signal(self.task)  # a misspelt one should fail now, not when it is needed
        user = _other_user(self.task.user)
        try:
            self._directory.prepare(self.name, user)
        except OSError as error:
            raise StartError(f"cannot build the task's directory: {error}") from None
        return user

    async def _keep_running(self, user: pwd.struct_passwd | None) -> None:
        budget = RestartBudget(time.monotonic())
        while not self._kill.is_set():
            outcome = await self._run_once(user)
            if self._kill.is_set():
                self._note(event("Killed", "Task successfully killed"))
                return
            if outcome.code == 0 and runs_to_completion(self.alloc.job, self.task):
                return

            policy = self.task.restart_policy
            delay_s = budget.spend(policy, time.monotonic(), random.random())
            if delay_s is None:
                why = f"Exceeded allowed attempts {policy.attempts} in interval {policy.interval / SECOND:g}s"
                self._note(event("Not Restarting", f'{why} and mode is "fail"', fails_task=True))
                return
            self._note(
                event("Restarting", f"Task restarting in {delay_s:.1f}s"),
                state="pending",
                restarts=self.state.restarts + 1,
                last_restart=datetime.now(UTC),
            )
            self._on_change()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._kill.wait(), delay_s)

    async def _run_once(self, user: pwd.struct_passwd | None) -> Exit:
        self.handle = handle = await self._host.drivers[self.task.driver].start(self._launch(user))
        self._note(event("Started", "Task started by client"), state="running", started_at=datetime.now(UTC))
        self._on_change()

        killer = asyncio.create_task(self._kill_when_asked(handle))
        try:
            outcome = await handle.wait()
        finally:
            killer.cancel()
        self.handle = None
        self._note(_terminated(outcome))
        return outcome

    async def _kill_when_asked(self, handle: Handle) -> None:
        await self._kill.wait()
        with contextlib.suppress(StartError):  # an update in place brought an unknown signal
            handle.send(_kill_signal(self.task))
        await asyncio.sleep(self.task.kill_timeout / SECOND)
        handle.send(signal.SIGKILL)

    def _launch(self, user: pwd.struct_passwd | None) -> Launch:
        directory = self._directory
        environment = Environment(
            self.alloc,
            self.name,
            node=self._host.node,
            directory=directory,
            user=user,
            agent_environ=os.environ,
        )
        return Launch(
            config=environment.expand(self.task.config),
            env=environment.variables,
            directory=directory.task(self.name),
            stdout=directory.log(self.name, "stdout"),
            stderr=directory.log(self.name, "stderr"),
            user=user,
            cores=()
            if SIMULATED in self._host.node.attributes
            else self.alloc.grant(self.name).cpu.reserved_cores,
        )

    def _note(self, happened: TaskEvent, **changes: Any) -> None:
        self.state = after(self.state, happened, **changes)

    def _die(self) -> None:
        self.state = dead(self.state)
        self._on_change()


def _terminated(outcome: Exit) -> TaskEvent:
    return event(
        "Terminated",
        f"Exit Code: {outcome.code}" + (f", Signal: {outcome.signal}" if outcome.signal else ""),
        exit_code=outcome.code,
        signal=outcome.signal,
        details={"exit_code": str(outcome.code), "signal": str(outcome.signal)},
    )


def _kill_signal(task: Task) -> signal.Signals:
    try:
        return signal.Signals["SIG" + (task.kill_signal or "SIGINT").upper().removeprefix("SIG")]
    except KeyError:
        raise StartError(f'KillSignal: this node has no signal "{task.kill_signal}"') from None


def _other_user(name: str) -> pwd.struct_passwd | None:
    """None if the task runs as the agent does."""
    if not name:
        return None
    try:
        user = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
    except (KeyError, ValueError, OverflowError):
        raise StartError(f'User: this node has no user "{name}"') from None
    if user.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise StartError(f'User: only an agent that runs as root can run a task as "{name}"')
    return user
