"""One task, from its first start to its death: run it, restart it by policy, and kill it when asked.

Cancelling `run` leaves the task as it is, for a later agent to take back from its state and local_state.
"""

import asyncio
import contextlib
import random
import secrets
import signal
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from enum import Enum, IntEnum, auto
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec.structs import replace

from corral.client.allocdir.directory import AllocDir
from corral.client.drivers.driver import Driver, Exit, Handle, Session
from corral.client.errors import StartError
from corral.client.linux.processes import boot_id
from corral.client.state.assignment import AssignedAlloc
from corral.client.state.reports import after, dead, event
from corral.client.state.store import TaskLocalState
from corral.client.task.counts import Happening, TaskName
from corral.client.task.credentials.manager import CredentialManager
from corral.client.task.exits import PeakMemory, terminated
from corral.client.task.host import Host
from corral.client.task.inputs import TaskProvider
from corral.client.task.lifecycle import runs_to_completion
from corral.client.task.setup import TaskSetup, kill_signal
from corral.client.task.templates.change_mode import ChangeModeHandler
from corral.client.task.templates.manager import TemplateManager
from corral.client.task.templates.watches import TaskWatches
from corral.fsm.batch import as_nodes_run_it
from corral.fsm.records.allocation import TaskEvent, TaskState
from corral.fsm.records.base import SECOND
from corral.fsm.records.task import Artifact, Task
from corral.fsm.services import lists_task

T = TypeVar("T")

UNLIST_TIMEOUT_S = 5.0  # that a kill waits for a server to unlist the task, which covers an election


class Interrupt(IntEnum):
    """Why a run must end. A higher one overrules a lower."""

    NONE = 0
    RESTART = 1  # at once, and at no cost
    FAIL = 2  # as if it had exited with an error
    RESTART_ALL = 3  # `run` returns, and the task waits for its turn again
    KILL = 4


class _RunResult(Enum):
    SUCCESS = auto()
    FAILURE = auto()
    NO_START = auto()
    HOPELESS = auto()  # no later start would go better


class _Interrupted(Exception):
    pass


class TaskRunner:
    def __init__(
        self,
        name: str,
        alloc: AssignedAlloc,
        host: Host,
        hooks: TaskProvider,
        directory: AllocDir,
        on_change: Callable[[], None],
        reported: Callable[[], Awaitable[None]],
    ) -> None:
        """`reported` returns once the servers know what `on_change` was last told."""
        self.name = name
        self.alloc = alloc  # an update in place replaces it, and counts from the next start or kill
        self.state = after(TaskState(), event("Received", "Task received by client"))
        self.local_state = TaskLocalState()
        self.handle: Handle | None = None
        self.is_active = False  # set by whoever is about to call `run`
        self._host, self._hooks, self._directory = host, hooks, directory
        self._on_change = on_change
        self._reported = reported
        self._is_retired = False
        self._unlisted = asyncio.Event()
        self._interrupted = asyncio.Event()
        self._undelayed = asyncio.Event()
        self._hurried = asyncio.Event()

    def restore(self, state: TaskState, local_state: TaskLocalState) -> None:
        self.state, self.local_state = state, local_state
        self.is_active = not self.dead and bool(local_state.run_id or local_state.interrupt)
        if local_state.interrupt:
            self._interrupted.set()
        if self.dead:  # the last agent may not have got to it
            self.local_state = replace(local_state, secrets="gone")
            self._remove_secrets()

    @property
    def _pending(self) -> Interrupt:
        return Interrupt(self.local_state.interrupt)

    @property
    def task(self) -> Task:
        return self.alloc.task(self.name)

    @property
    def dead(self) -> bool:
        return self.state.state == "dead"

    @property
    def has_started(self) -> bool:
        return self.state.started_at is not None

    @property
    def running_since(self) -> datetime | None:
        return self.state.started_at if self.state.state == "running" else None

    @property
    def is_restarting(self) -> bool:
        return self.is_active and self.state.state == "pending" and self.state.restarts > 0

    @cached_property
    def _templates(self) -> TemplateManager:
        def remember(digests: Mapping[str, str]) -> None:
            self.local_state = replace(self.local_state, rendered=digests)
            self._on_change()

        watches = TaskWatches(self._host.watches, self.alloc, self.name)
        return TemplateManager(watches, self.local_state.rendered, remember=remember, emit=self._emit)

    @cached_property
    def credentials(self) -> CredentialManager:
        return CredentialManager(
            self._host.issuers, self.alloc, self.name, self._directory, self._setup, self._emit
        )

    def _setup(self) -> TaskSetup:
        return TaskSetup(self.alloc, self.name, self._host, self._hooks, self._directory)

    async def run(self) -> None:
        if (driver := self._host.drivers.get(self.task.driver)) is None:
            self.note(event("Driver Failure", f'this node has no driver "{self.task.driver}"'))
            self._goes_on(_RunResult.HOPELESS)
            return self._settle()
        async with self.credentials.kept(), contextlib.AsyncExitStack() as held:
            held.callback(self._templates.close)
            while True:
                result = await self._run_once(driver)
                run_id, self.local_state = self.local_state.run_id, replace(self.local_state, run_id="")
                if goes_on := self._goes_on(result):
                    self._on_change()
                else:
                    self._settle()
                if run_id:
                    await self._host.sync_state()
                    await driver.discard(run_id)  # only now that its exit is on record
                if not goes_on:
                    return None

    def interrupt(self, interrupt: Interrupt, reason: TaskEvent) -> None:
        """Returns at once. A task that is killed before it has begun never will."""
        if interrupt <= self._pending or (self.dead and interrupt != Interrupt.RESTART_ALL):
            return
        self.local_state = replace(self.local_state, interrupt=interrupt)
        self._interrupted.set()
        self._set_unlisted(True)
        self.note(reason)
        if self.is_active:
            self._on_change()
        else:
            self._settle()

    def open_session(
        self, argv: Sequence[str], *, terminal: bool
    ) -> contextlib.AbstractAsyncContextManager[Session]:
        """Starts a command beside the task, which must be running. Raises StartError."""
        return self._setup().open_session(self.local_state.run_id, argv, terminal=terminal)

    def retire(self) -> None:
        """Unlists the task for good, ahead of its kill. The caller reports the change."""
        self._is_retired = True
        self._set_unlisted(True)

    def _set_unlisted(self, unlisted: bool) -> None:
        self.state = replace(self.state, unlisted=unlisted and lists_task(self.alloc.group, self.task))
        (self._unlisted.set if unlisted else self._unlisted.clear)()

    def skip_delays(self) -> None:
        """Makes a kill, now or later, send its signal at once."""
        self._undelayed.set()

    def hurry(self) -> None:
        """Makes a kill, now or later, wait for neither `ShutdownDelay` nor `KillTimeout`."""
        self.skip_delays()
        self._hurried.set()

    def note(self, happened: TaskEvent, **changes: Any) -> None:
        self.state = after(self.state, happened, **changes)

    def _count(self, happening: Happening, times: int = 1) -> None:
        self._host.counts.of(TaskName.of(self.alloc, self.name))[happening] += times

    def _emit(self, kind: str, message: str) -> None:
        self.note(event(kind, message))
        self._on_change()

    def _settle(self) -> None:
        self.is_active = False
        if self._pending == Interrupt.RESTART_ALL:
            self._clear_interrupt()
            self.state = replace(self.state, state="pending", started_at=None, finished_at=None)
        else:
            self._count("failed" if self.state.failed else "complete", self.has_started or self.state.failed)
            self.state, self.local_state = dead(self.state), replace(self.local_state, secrets="gone")
        self._on_change()
        if self.dead:
            self._remove_secrets()

    def _remove_secrets(self) -> None:
        if self.dead:
            self.credentials.release()
        self._directory.remove_secrets(self.name)

    def _clear_interrupt(self) -> None:
        self.local_state = replace(self.local_state, interrupt=Interrupt.NONE)
        self._interrupted.clear()

    def _goes_on(self, result: _RunResult) -> bool:
        interrupt, policy = self._pending, self.task.restart_policy
        if self.alloc.job.is_gang:  # it may have been stored as an older server sent it
            policy = replace(self.alloc, job=as_nodes_run_it(self.alloc.job)).task(self.name).restart_policy
        if interrupt == Interrupt.KILL:
            if result in (_RunResult.SUCCESS, _RunResult.FAILURE):
                self.note(event("Killed", "Task successfully killed"))
            return False
        if interrupt == Interrupt.RESTART_ALL:
            self._note_restart(0)
            return False
        self._clear_interrupt()
        if interrupt == Interrupt.RESTART:
            self._note_restart(0)
            return True
        has_succeeded = interrupt == Interrupt.NONE and result == _RunResult.SUCCESS
        if has_succeeded and runs_to_completion(self.alloc.job, self.task):
            return False
        if result == _RunResult.HOPELESS:
            why = "Error was unrecoverable"
        elif (delay_s := self.local_state.budget.spend(policy, time.time(), random.random())) is not None:
            self._note_restart(delay_s)
            return True
        else:
            interval = f"{policy.interval / SECOND:g}s"
            why = f'Exceeded allowed attempts {policy.attempts} in interval {interval} and mode is "fail"'
        self.note(event("Not Restarting", why, fails_task=True))
        return False

    def _note_restart(self, delay_s: float) -> None:
        is_new = self.local_state.not_before_s <= time.time()  # or it only cuts the last one's delay short
        self.local_state = replace(self.local_state, not_before_s=time.time() + delay_s)
        self._count("restart", is_new)
        self.note(
            event("Restarting", f"Task restarting in {delay_s:.1f}s"),
            state="pending",
            restarts=self.state.restarts + is_new,
            last_restart=datetime.now(UTC),
        )

    async def _run_once(self, driver: Driver) -> _RunResult:
        setup = self._setup()
        if handle := await self._recover(driver, setup):
            self.credentials.resume()
        # A power cut may have taken the record that it had started.
        is_cut_off = bool(self.local_state.run_id) and self.local_state.run_boot_id not in ("", boot_id())
        if handle is None and (self.running_since or is_cut_off):
            outcome = Exit(-1, problem="The task was gone when the node agent came back")
            self._set_unlisted(True)  # now, since its exit is noted only once the servers answer
            self._on_change()
        else:
            try:
                handle = handle or await self._start_unless_interrupted(driver, setup)
            except (StartError, _Interrupted) as error:
                await self._abandon_run(driver)
                is_hopeless = isinstance(error, StartError) and not error.transient
                return _RunResult.HOPELESS if is_hopeless else _RunResult.NO_START
            outcome = await self._watch(handle)
        if not self._host.synced.is_set():  # the servers may have asked for this exit
            with contextlib.suppress(_Interrupted):
                await self._unless_interrupted(self._host.synced.wait)
        self._count("oom_killed", outcome.out_of_memory)
        self.note(terminated(outcome, self.alloc.resources_of(self.name).memory))
        return _RunResult.FAILURE if outcome.code else _RunResult.SUCCESS

    async def _start_unless_interrupted(self, driver: Driver, setup: TaskSetup) -> Handle:
        """Starts a run. If it has begun when it is interrupted, it is kept, to get its kill signal."""
        try:
            return await self._unless_interrupted(lambda: self._start(driver, setup))
        except _Interrupted:
            if begun := await self._recover(driver, setup):
                return begun
            raise

    async def _recover(self, driver: Driver, setup: TaskSetup) -> Handle | None:
        """Takes back the run that is on record, if the driver has started it."""
        run_id = self.local_state.run_id
        return await driver.recover(setup.earlier(run_id)) if run_id else None

    async def _start(self, driver: Driver, setup: TaskSetup) -> Handle:
        await self._host.synced.wait()
        if (delay_s := self.local_state.not_before_s - time.time()) > 0:
            await asyncio.sleep(delay_s)
        await self._abandon_run(driver)
        if self.local_state.is_prepared and setup.has_lost_secrets(self.local_state.secrets):
            self.local_state = replace(self.local_state, secrets="gone")
            self._on_change()  # or after a crash, an empty mount would pass for the full one
            self._remove_secrets()
        is_new, where = not self.local_state.is_prepared, self.local_state.secrets
        if needs_files := is_new or where == "gone":
            self.note(event("Task Setup", f"Building {'Task' if is_new else 'Secrets'} Directory"))
        with self._failing_as("Setup Failure"):
            await self._hooks.prepare()
        if not is_new:
            with self._failing_as("Driver Failure"):
                setup.mend_directory()
        if needs_files:
            where = "memory" if await self._prepare(setup, only_secrets=not is_new) else "disk"
        else:
            with self._failing_as("Setup Failure"):
                await self.credentials.prepare()
        run_id = f"{self.alloc.id}.{secrets.token_hex(4)}"
        with self._failing_as("Setup Failure"):
            if is_new or self.task.restart_policy.render_templates:
                await self._templates.render_all(setup)
            else:
                if self.local_state.secrets == "gone":
                    await self._templates.render_secrets(setup)
                await self._templates.catch_up(setup)
            self.credentials.settle()
            launch = setup.launch(run_id, emit=lambda message: self._emit("Driver", setup.conceal(message)))
        self.local_state = replace(
            self.local_state, is_prepared=True, secrets=where, run_id=run_id, run_boot_id=boot_id()
        )
        self._on_change()
        await self._host.state_saved.wait()  # before it starts, so that no later agent starts it twice
        await self._host.sync_state()
        with self._failing_as("Driver Failure", setup.conceal):
            return await driver.start(launch)

    async def _prepare(self, setup: TaskSetup, *, only_secrets: bool) -> bool:
        """Gives the task all its files but templates, and returns whether its secrets are in memory."""

        def is_wanted(destination: str) -> bool:
            return not only_secrets or setup.reaches_secrets(destination)

        with self._failing_as("Driver Failure"):
            if not only_secrets:
                setup.build_directory()
            is_in_memory = setup.make_secrets()
            await setup.write_inputs(is_wanted)
        with self._failing_as("Setup Failure"):
            await self.credentials.prepare()  # an artifact's headers may name a token
        with self._failing_as("Failed Artifact Download", setup.conceal):
            await self._fetch_artifacts(setup, only_secrets=only_secrets)
        return is_in_memory

    async def _fetch_artifacts(self, setup: TaskSetup, *, only_secrets: bool) -> None:
        known = self.local_state.secret_artifacts

        def has_secrets(position: int, artifact: Artifact) -> bool:
            if known is None:
                return setup.reaches_secrets(artifact.relative_dest or "local/")
            return position in known

        wanted = [each for each in enumerate(self.task.artifacts) if not only_secrets or has_secrets(*each)]
        if wanted:
            self._emit("Downloading Artifacts", "Client is downloading artifacts")
        found = [at for at, each in wanted if await setup.fetch_artifact(each, only_secrets=only_secrets)]
        if not only_secrets or known is None:
            self.local_state = replace(self.local_state, secret_artifacts=tuple(found))

    async def _abandon_run(self, driver: Driver) -> None:
        if self.local_state.run_id:
            await driver.discard(self.local_state.run_id)
            self.local_state = replace(self.local_state, run_id="")

    async def _watch(self, handle: Handle) -> Exit:
        self.handle = handle
        if self._interrupted.is_set() or not self.running_since:
            self._set_unlisted(self._interrupted.is_set() or self._is_retired)
        if not self.running_since:
            self._count("running")
            self.note(
                event("Started", "Task started by client"), state="running", started_at=datetime.now(UTC)
            )
            self._on_change()
        peak = PeakMemory()
        async with asyncio.TaskGroup() as watching:
            helpers = [watching.create_task(self._kill_when_interrupted(handle))]
            helpers.append(watching.create_task(peak.follow(handle)))
            if self.local_state.rendered:
                helpers.append(watching.create_task(self._follow_templates(handle)))
            if self.credentials.all:
                helpers.append(watching.create_task(self.credentials.follow(handle, self._restart)))
            outcome = await handle.wait()
            for helper in helpers:
                helper.cancel()
        self.handle = None
        return peak.added_to(outcome)

    def _restart(self, why: str) -> None:
        self.interrupt(Interrupt.RESTART, event("Restart Signaled", why))

    async def _follow_templates(self, handle: Handle) -> None:
        handler = ChangeModeHandler(
            handle,
            execute=lambda argv: self._setup().execute(self.local_state.run_id, argv),
            restart=self._restart,
            fail=lambda why: self.interrupt(Interrupt.KILL, event("Killing", why, fails_task=True)),
            emit=self._emit,
        )
        try:
            await self._unless_interrupted(self._host.synced.wait)
            await self._unless_interrupted(partial(self._templates.follow, self._setup, handler))
        except StartError as error:
            self._emit("Template", f"Templates are no longer followed: {error}")
        except _Interrupted:
            pass

    async def _kill_when_interrupted(self, handle: Handle) -> None:
        """Kills the run when asked. The group's delay counts from the unlisting, so its tasks share it."""
        await self._unlisted.wait()
        if self.state.unlisted:
            await _first_of(UNLIST_TIMEOUT_S, self._reported, self._undelayed.wait)
        await _first_of((self.alloc.group.shutdown_delay or 0) / SECOND, self._undelayed.wait)
        await self._interrupted.wait()
        await _first_of(self.task.shutdown_delay / SECOND, self._undelayed.wait)
        with contextlib.suppress(StartError):  # an update in place brought an unknown signal
            named = kill_signal(self.task)
            await (handle.send(named, to_all=True) if named else handle.ask_to_stop())
        await _first_of(self.task.kill_timeout / SECOND, self._hurried.wait)
        await handle.send(signal.SIGKILL, to_all=True)

    async def _unless_interrupted(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._interrupted.is_set():
            raise _Interrupted
        working, interrupted = asyncio.create_task(work()), asyncio.create_task(self._interrupted.wait())
        try:
            await asyncio.wait((working, interrupted), return_when=asyncio.FIRST_COMPLETED)
        finally:
            interrupted.cancel()
            if working.cancel():
                await asyncio.wait((working,))
        if working.cancelled():
            raise _Interrupted
        return working.result()

    @contextlib.contextmanager
    def _failing_as(self, kind: str, conceal: Callable[[str], str] = str) -> Iterator[None]:
        try:
            yield
        except StartError as error:
            self.note(event(error.event or kind, conceal(str(error))))
            raise


async def _first_of(timeout_s: float, *waits: Callable[[], Awaitable[object]]) -> None:
    """Returns when one of the waits does, or the time is up."""
    waiting = [asyncio.ensure_future(each()) for each in waits]
    try:
        await asyncio.wait(waiting, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in waiting:
            each.cancel()
