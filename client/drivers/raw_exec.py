"""Runs a command on the machine itself, as a child of the keeper, within the task's limits."""

import os
import secrets
import signal
import stat
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from msgspec.structs import replace

from corral.client.drivers.driver import DriverContext, DriverHealth, Exit, Session, TaskLaunch
from corral.client.drivers.local_session import LocalCommand, open_local_session
from corral.client.errors import Escape, StartError
from corral.client.interfaces import RUN_ID, Confinement, Limits, ProcessWranglers, TaskUsage
from corral.client.keeper import wire
from corral.client.keeper.link import KeeperLink
from corral.client.linux import confined
from corral.client.linux.users import other_user
from corral.jobspec.drivers.raw_exec import RawExecConfig

UNKNOWN_STATUS = "The task ended while no keeper watched it, as in a reboot, so its exit status is unknown"


@asynccontextmanager
async def open_raw_exec(node: DriverContext) -> AsyncIterator["RawExec"]:
    with closing(keeper_link(node, node.state_dir)) as keeper:
        yield RawExec(keeper, node.wranglers)


def keeper_link(node: DriverContext, state_dir: Path) -> KeeperLink:
    stops_tasks, hold = node.settings.on_exit == "stop", node.partitions.hold_keeper
    return KeeperLink(state_dir, node.keeper_environ, tasks_end_with_agent=stops_tasks, on_attach=hold)


class RawExec:
    has_own_filesystem = False

    def __init__(self, keeper: KeeperLink, wranglers: ProcessWranglers) -> None:
        self._keeper = keeper
        self._wranglers = wranglers

    @property
    def sees_new_mounts(self) -> bool:
        return not self._keeper.is_in_another_mount_namespace

    async def probe(self) -> DriverHealth:
        return DriverHealth()

    async def start(self, launch: TaskLaunch) -> "_Process":
        request = await self._request(launch)
        try:
            problem = (await self._keeper.ask(request)).error
        except UnicodeError:
            problem = "its environment holds bytes that are not text"
        if problem:
            raise StartError(f'cannot run "{launch.config.get("command", request.argv[0])}": {problem}')
        return _Process(launch.run_id, self._keeper, self._wranglers)

    async def _request(self, launch: TaskLaunch) -> wire.Start:
        config = launch.read_config(RawExecConfig)
        return wire.Start(
            launch.run_id,
            [find_program(config.command, launch.directory), *config.argv[1:]],
            {**launch.env, RUN_ID: launch.run_id},
            str(launch.directory / config.work_dir),
            launch.logs,
            _account(launch.user),
            *self._confine(launch.run_id, launch.limits),
            network_path(launch),
        )

    async def recover(self, launch: TaskLaunch) -> "_Process | None":
        known = (await self._keeper.ask(wire.Find(launch.run_id))).run_ids
        return _Process(launch.run_id, self._keeper, self._wranglers) if known else None

    @asynccontextmanager
    async def open_session(
        self, launch: TaskLaunch, argv: Sequence[str], *, terminal: bool = False
    ) -> AsyncIterator[Session]:
        """Makes it a run that is on no record, so that the next agent sweeps up what a crash leaves."""
        run_id = f"{launch.run_id.partition('.')[0]}.{secrets.token_hex(4)}"
        try:
            command = self._beside(launch, argv)
            command = replace(
                command,
                env={**command.env, RUN_ID: run_id},
                confinement=self._confine(run_id, launch.limits),
                network_namespace=network_path(launch),
            )
            async with open_local_session(command, terminal=terminal) as session:
                yield session
        finally:
            await self._wranglers.destroy(run_id)

    def _beside(self, launch: TaskLaunch, argv: Sequence[str]) -> LocalCommand:
        """Describes a command among the task's files, and as its user."""
        program = find_program(argv[0], launch.directory)
        return LocalCommand([program, *argv[1:]], launch.env, str(launch.directory), _account(launch.user))

    def _confine(self, run_id: str, limits: Limits) -> Confinement:
        try:
            return self._wranglers.setup(run_id, limits)
        except OSError as error:
            raise StartError(f"cannot set the task's limits: {error}", transient=True) from None

    async def discard(self, run_id: str) -> None:
        await self._keeper.ask(wire.Forget(run_id))
        await self._wranglers.destroy(run_id)

    async def sweep(self, keep: Collection[str]) -> None:
        known = (await self._keeper.ask(wire.Find(""))).run_ids
        for run_id in self._wranglers.runs().union(known).difference(keep):
            await self.discard(run_id)


class _Process:
    def __init__(self, run_id: str, keeper: KeeperLink, wranglers: ProcessWranglers) -> None:
        self._run_id = run_id
        self._keeper = keeper
        self._wranglers = wranglers

    async def wait(self) -> Exit:
        status = (await self._keeper.ask(wire.WaitForExit(self._run_id))).status
        # A task that carried on after losing a child to the limit did not end of it.
        starved = status != 0 and self._wranglers.ran_out_of_memory(self._run_id)
        peak = self._wranglers.peak_memory_bytes(self._run_id)
        await self._wranglers.destroy(self._run_id)
        if status is None:
            return Exit(-1, 0, starved, UNKNOWN_STATUS, peak)
        code, number = (status, 0) if status >= 0 else (128 - status, -status)
        return Exit(code, number, starved, peak_memory_bytes=peak)

    async def send(self, number: signal.Signals, *, to_all: bool = False) -> None:
        await self._keeper.ask(wire.Send(self._run_id, int(number), to_all))

    async def ask_to_stop(self) -> None:
        await self.send(signal.SIGINT, to_all=True)

    async def usage(self) -> TaskUsage:
        return await self._wranglers.usage(self._run_id)


def _account(name: str) -> wire.Account | None:
    user = other_user(name)
    return user and wire.Account(user.pw_uid, user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid))


def network_path(launch: TaskLaunch) -> str:
    """Names the task's network namespace by a path that holds in a keeper's mount namespace too."""
    return f"/proc/{os.getpid()}/root{launch.network_namespace}" if launch.network_namespace else ""


def find_program(command: str, task_dir: Path) -> str:
    """Finds the program among the task's files, and makes it executable, or else leaves it to PATH."""
    if command.startswith("/") and ".." not in command and not command.startswith(os.path.dirname(task_dir)):
        return command
    for candidate in (task_dir / "local" / command, task_dir / command):
        if not os.path.lexists(candidate):
            continue
        with suppress(OSError, Escape), confined.open_to_read(task_dir.parent, candidate) as file:
            mode = stat.S_IMODE(os.fstat(file.fileno()).st_mode)
            if not mode & 0o111:
                os.fchmod(file.fileno(), mode | (mode & 0o444) >> 2)
            return str(candidate)
    return command
