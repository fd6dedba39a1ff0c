"""Builds a sandbox for each run. From there on a task is kept just as one of `raw_exec` is."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import msgspec
from msgspec.structs import replace

from corral.client.drivers.driver import DriverContext, DriverHealth, TaskLaunch
from corral.client.drivers.exec.bubblewrap import Bubblewrap
from corral.client.drivers.exec.gpus import gpus_of
from corral.client.drivers.exec.layout import Layout, covers_for_root
from corral.client.drivers.exec.privileges import account_of, capabilities_of
from corral.client.drivers.local_session import LocalCommand
from corral.client.drivers.raw_exec import RawExec, find_program, keeper_link, network_path
from corral.client.errors import Escape, StartError
from corral.client.interfaces import RUN_ID
from corral.client.keeper import wire
from corral.client.keeper.link import KeeperLink
from corral.config.settings import ClientSettings
from corral.jobspec.drivers.exec import ExecConfig, SandboxConfig

_PROBE_S = 10.0


async def sandbox_problem(
    settings: ClientSettings, bubblewrap: Bubblewrap, within: Path | None = None
) -> str:
    """Builds a sandbox around a temporary directory, and says why that failed, if it did."""
    try:
        account = account_of("", settings)
        with TemporaryDirectory(dir=within, prefix="probe-") as empty:
            if account:
                os.chown(empty, account.uid, account.gid)
            options, _, sources = Layout(settings).prepare(Path(empty), (), (), ())
            await asyncio.wait_for(bubblewrap.hold(options, sources, account, lasting=False), _PROBE_S)
    except (OSError, Escape, StartError) as error:
        return f"cannot build a sandbox: {str(error) or 'bubblewrap does not answer'}"
    return ""


class Exec(RawExec):
    has_own_filesystem = True
    sees_new_mounts = True  # since the agent itself runs bubblewrap

    def __init__(self, node: DriverContext, keeper: KeeperLink, bubblewrap: Bubblewrap) -> None:
        super().__init__(keeper, node.wranglers)
        self._settings, self._bubblewrap = node.settings, bubblewrap
        self._layout = Layout(node.settings)
        self._entrances = node.state_dir / "exec" / "entrances"  # for each run, how a command joins it
        self._entrances.mkdir(exist_ok=True)
        self._works = False
        for left in self._entrances.parent.glob("probe-*"):  # by an agent that was killed
            shutil.rmtree(left, ignore_errors=True)

    @classmethod
    @asynccontextmanager
    async def open(cls, node: DriverContext) -> AsyncIterator[Self]:
        # Not raw_exec's keeper, which may be of a release that knows no sandboxes.
        with closing(keeper_link(node, node.state_dir / "exec")) as keeper, closing(Bubblewrap()) as bwrap:
            yield cls(node, keeper, bwrap)

    async def probe(self) -> DriverHealth:
        if self._settings.exec and not self._works:
            if problem := await sandbox_problem(self._settings, self._bubblewrap, self._entrances.parent):
                return DriverHealth(problem)
            self._works = True
        return DriverHealth()

    async def discard(self, run_id: str) -> None:
        await super().discard(run_id)
        (self._entrances / run_id).unlink(missing_ok=True)

    async def sweep(self, keep: Collection[str]) -> None:
        if self._keeper.has_runs:  # a node that has no such tasks is spared a keeper for them
            await super().sweep(keep)
        for run_id in set(os.listdir(self._entrances)).difference(keep):
            await self.discard(run_id)

    async def _request(self, launch: TaskLaunch) -> wire.Start:
        config = launch.read_config(ExecConfig)
        return await self._in_new_sandbox(launch, config, [_program(config.command, launch), *config.args])

    async def _in_new_sandbox(
        self, launch: TaskLaunch, config: SandboxConfig, argv: list[str], host_paths: Iterable[Path] = ()
    ) -> wire.Start:
        """Builds the run's sandbox, which also shows `host_paths`, and says how to start `argv` in it."""
        devices, env = gpus_of(launch)
        account = account_of(launch.user, self._settings, (each.stat().st_gid for each in devices))
        capabilities = capabilities_of(config, account, self._settings.exec_caps)
        limits = self._confine(launch.run_id, launch.limits)
        mark, directory = {RUN_ID: launch.run_id}, os.path.join("/", config.work_dir)
        try:
            # A runtime such as Java's learns its limits from these.
            cgroups = [Path(each).parent for each in limits.join if "/freezer/" not in each]
            options, private, sources = self._layout.prepare(
                launch.directory, launch.mounts, devices, cgroups, host_paths
            )
            if account and account.uid == 0:
                options += covers_for_root()
            if launch.network_namespace:
                options.append("--unshare-net")  # or the holder would be a way to the node's network
            if launch.hostname:
                options += ("--hostname", launch.hostname)
            holder = await self._bubblewrap.hold(options, sources, account, limits.join, mark)
            entrance = LocalCommand((), {}, directory, account, sandbox=wire.Sandbox(holder, capabilities))
            (self._entrances / launch.run_id).write_bytes(msgspec.json.encode(entrance))
        except (OSError, Escape) as error:
            raise StartError(f"cannot build the task's sandbox: {error}") from None
        sandbox = wire.Sandbox(holder, capabilities, private)
        return wire.Start(
            launch.run_id,
            argv,
            env | mark,
            directory,
            launch.logs,
            account,
            *limits,
            network_path(launch),
            sandbox,
        )

    def _beside(self, launch: TaskLaunch, argv: Sequence[str]) -> LocalCommand:
        try:
            entrance = msgspec.json.decode((self._entrances / launch.run_id).read_bytes(), type=LocalCommand)
        except (OSError, msgspec.DecodeError):
            raise StartError("the task has ended") from None
        return replace(entrance, argv=[_program(argv[0], launch), *argv[1:]], env=gpus_of(launch)[1])


def _program(command: str, launch: TaskLaunch) -> str:
    """Names a program as its task sees it."""
    root = launch.directory
    found = Path(find_program(f"{root}{command}" if command.startswith("/") else command, root))
    is_its_own = found.is_relative_to(root) and not command.startswith("/")
    return f"/{found.relative_to(root)}" if is_its_own else command
