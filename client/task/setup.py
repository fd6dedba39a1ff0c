"""What a task is given before it starts: its directory, files, environment and limits."""

import os
import pwd
import signal
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from io import BytesIO

from corral.client.allocdir.directory import AllocDir
from corral.client.allocdir.logs import LogSpec
from corral.client.drivers.driver import Executed, Session, TaskLaunch, execute
from corral.client.errors import Escape, StartError
from corral.client.interfaces import Limits
from corral.client.linux import confined
from corral.client.linux.confined import FileOwner
from corral.client.linux.threads import in_thread
from corral.client.linux.users import other_user, sandbox_user
from corral.client.state.assignment import AssignedAlloc
from corral.client.task.environment import Environment
from corral.client.task.host import Host
from corral.client.task.inputs import TaskInputs, TaskProvider
from corral.client.task.templates.files import template_variables, write_rendered
from corral.config.wording import quoted
from corral.fsm.records.node import SIMULATED
from corral.fsm.records.task import Artifact, Task, Template
from corral.fsm.resources.ports import ports_for
from corral.jobspec.drivers.config_reader import DriverConfig
from corral.jobspec.drivers.registry import DRIVER_CONFIGS

_MB = 2**20
_LEAST_SECRETS_MB = 64  # only what is written there takes memory
_IN_SANDBOX = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/"}


class TaskSetup:
    """Carries out the steps of one start of a task. Each raises StartError."""

    def __init__(
        self, alloc: AssignedAlloc, name: str, host: Host, hooks: TaskProvider, directory: AllocDir
    ) -> None:
        self.alloc, self.task, self._host, self._hooks = alloc, alloc.task(name), host, hooks
        self._resources = alloc.resources_of(name)
        self._directory = directory
        self._mounted = host.drivers[self.task.driver].has_own_filesystem
        self._is_sandboxed = _is_sandboxed(self.task)
        self._concealed: dict[str, str] = {}

    def build_directory(self) -> None:
        kill_signal(self.task)  # a misspelt one should fail now, not when it is needed
        with building_directory():
            self._directory.prepare(self.task.name, self._owner, mounted=self._mounted)

    def mend_directory(self) -> None:
        with building_directory():
            self._directory.mend(self.task.name, self._owner, mounted=self._mounted)

    def make_secrets(self) -> bool:
        """Makes `secrets/`, and returns whether it is in memory."""
        size_mb = self.task.resources.secrets_mb or max(self._resources.memory.memory_mb, _LEAST_SECRETS_MB)
        if not self._host.drivers[self.task.driver].sees_new_mounts:
            size_mb = 0
        with building_directory():
            return self._directory.make_secrets(self.task.name, self._owner, size_mb, mounted=self._mounted)

    def has_lost_secrets(self, where: str) -> bool:
        """A reboot takes those in memory. A power cut may keep the removal of others, but not its record."""
        path = self._directory.secrets(self.task.name)
        if where == "memory":
            return not os.path.ismount(path)
        return where == "disk" and not os.path.lexists(path)

    def reaches_secrets(self, destination: str) -> bool:
        """Whether what is written to this path of the job can end up in `secrets/`."""
        env, secrets = self.environment(), self._directory.secrets(self.task.name)
        try:
            path = confined.resolve(env.root, env.host_path(destination))
        except Escape:
            return False
        return path.is_relative_to(secrets) or secrets.is_relative_to(path)

    async def write_inputs(self, is_wanted: Callable[[str], bool]) -> None:
        """Writes the files that the hooks provide, and syncs the task's directories if they get any files."""
        files = self._inputs().files
        if not (files or self.task.artifacts or self.task.templates or self.alloc.group.keeps_disk):
            return  # `mend_directory` makes again what a power cut takes

        def write() -> None:
            for path, contents, is_shared in files:
                if is_wanted(path):
                    env, owner = self.environment(), None if is_shared else self._owner
                    confined.write(env.root, env.host_path(path), BytesIO(contents), 0o644, owner)
            self._directory.sync(self.task.name)

        with building_directory():
            await in_thread(write)

    async def fetch_artifact(self, artifact: Artifact, *, only_secrets: bool) -> bool:
        """Writes the artifact, or only its part in `secrets/`, and returns whether it has such a part."""
        secrets = self._directory.secrets(self.task.name)
        only_in = secrets if only_secrets else None
        filled = await self._host.artifacts.get(artifact, self.environment(), self._owner, only_in)
        return any(folder.is_relative_to(secrets) for folder in filled)

    async def write_template(self, template: Template, contents: bytes) -> None:
        await in_thread(partial(write_rendered, template, contents, self.environment(), self._owner))

    def write_token(self, path: str, token: str) -> None:
        env = self.environment()
        with building_directory():
            confined.write(
                env.root, env.host_path(path), BytesIO(token.encode()), 0o644, self._owner, sync=False
            )

    def launch(self, run_id: str, emit: Callable[[str], None]) -> TaskLaunch:
        env = self._whole_environment(self.task.config)
        config = env.expand(self.task.config)
        mounts = [
            each._replace(target=_mount_point(env.expand(each.target))) for each in self._inputs().mounts
        ]
        return replace(self.earlier(run_id), config=config, env=env.variables, mounts=mounts, emit=emit)

    async def execute(self, run_id: str, argv: Sequence[str], max_output_bytes: int = 0) -> Executed:
        """Runs a command of the job beside the task, to its end. Its `${...}` are filled in."""
        argv = self._whole_environment(argv).expand(argv)
        return await execute(self.open_session(run_id, argv), max_output_bytes)

    @asynccontextmanager
    async def open_session(
        self, run_id: str, argv: Sequence[str], *, terminal: bool = False
    ) -> AsyncIterator[Session]:
        """Starts a command beside the task, with its environment as that would be now."""
        env, driver = self._whole_environment(argv), self._host.drivers[self.task.driver]
        variables = {"TERM": "xterm", **env.variables} if terminal else env.variables
        launch = replace(self.earlier(run_id), env=variables)
        try:
            async with driver.open_session(launch, argv, terminal=terminal) as session:
                yield session
        except StartError as error:
            raise StartError(self.conceal(str(error))) from None

    def conceal(self, message: str) -> str:
        """Hides tokens, and templates' values, which may be secrets, in a message that quotes the job."""
        inputs = self._inputs()
        for name in inputs.secret_names:
            value = inputs.variables[name]
            self._concealed |= dict.fromkeys((value, quoted(value)[1:-1]), f"${{{name}}}")
        for value in sorted(self._concealed, key=len, reverse=True):
            message = message.replace(value, self._concealed[value])
        return message

    def earlier(self, run_id: str) -> TaskLaunch:
        """Returns enough to take a run back. It cannot fail, whatever the task has done to its files."""
        task, resources, logs = self.task, self._resources, self.task.log_config
        memory = resources.memory
        limits = Limits(resources.cpu.cpu_shares, memory.memory_mb, memory_max_mb=memory.memory_max_mb)
        if SIMULATED not in self._host.node.attributes:
            nodes = resources.numa.nodes and (
                *resources.numa.nodes,
                *sorted(self._host.devices.memory_nodes(resources.devices)),
            )
            limits = replace(limits, cores=resources.cpu.reserved_cores, memory_nodes=nodes)
        max_files = 0 if logs.disabled or logs.enabled is False else max(logs.max_files, 1)
        inputs, cpu = self._inputs(), self._host.node.node_resources.cpu
        return TaskLaunch(
            run_id=run_id,
            task=task.name,
            config=task.config,
            env={},
            directory=self._directory.task(task.name),
            shared_directory=self._directory.shared,
            logs=LogSpec(
                str(self._directory.logs), task.name, max_files, max(logs.max_file_size_mb, 1) * _MB
            ),
            limits=limits,
            network_namespace=inputs.network_namespace,
            hostname=inputs.hostname,
            feature_level=self.alloc.group.feature_level,
            namespace=self.alloc.job.namespace,
            user=task.user,
            is_node_user=bool(self.alloc.job.unix_user),
            ports=tuple(ports_for(self.alloc.allocated_resources.ports, task.name).values()),
            devices=resources.devices,
            has_siblings=len(self.alloc.group.tasks) > 1,
            sandboxes=tuple(self._directory.task(t.name) for t in self.alloc.group.tasks if _is_sandboxed(t)),
            identity=self._identity(),
            core_mhz=cpu.cpu_shares / (cpu.total_cpu_cores or 1),
        )

    def _identity(self) -> dict[str, str]:
        job, node = self.alloc.job, self._host.node
        return {
            "job_id": job.id,
            "job_name": job.name,
            "parent_job_id": job.parent_id,
            "task_group_name": self.alloc.task_group,
            "node_name": node.name,
        }

    @cached_property
    def _owner(self) -> FileOwner | None:
        return self._user and FileOwner(self._user.pw_uid, self._user.pw_gid)

    @cached_property
    def _user(self) -> pwd.struct_passwd | None:
        """The node's account that the task runs as, unless that is the agent's, or an image has its users."""
        if self._is_sandboxed:
            return sandbox_user(self.task.user)
        return None if self._mounted else other_user(self.task.user)

    def _whole_environment(self, to_expand: object) -> Environment:
        env, written = self.environment(), str(to_expand)
        for name, value in template_variables(self.task.templates, env).items():
            env.variables[name] = value
            if value and (f"${{{name}}}" in written or f"${{env.{name}}}" in written):
                self._concealed |= dict.fromkeys((value, quoted(value)[1:-1]), f"${{{name}}}")
        env.variables |= self._host.devices.variables(self._resources.devices)  # a job cannot name other GPUs
        return env

    def environment(self) -> Environment:
        """Returns the task's environment, without the variables of its templates."""
        host, name, base = self._host, self.task.name, {}
        if user := self._user:
            base = {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name}
        if self._is_sandboxed:
            base = {**host.inherited, **base, **_IN_SANDBOX}
        elif not self._mounted:
            base = {**host.inherited, **base, "PWD": str(self._directory.task(name))}
        base |= host.devices.variables(self._resources.devices)
        return Environment(self.alloc, self._inputs(), host.node, self._directory, base)

    def _inputs(self) -> TaskInputs:
        return self._hooks.provide(TaskInputs(self.task, self._mounted))


def _is_sandboxed(task: Task) -> bool:
    return DRIVER_CONFIGS.get(task.driver, DriverConfig).has_node_users


def _mount_point(destination: str) -> str:
    """Returns a mount's destination from the task's root, which a relative one starts at too."""
    if (target := os.path.normpath("/" + destination.lstrip("/"))) == "/":
        raise StartError(f"nothing can be mounted at {quoted(destination)}")
    return target


@contextmanager
def building_directory() -> Iterator[None]:
    try:
        yield
    except (OSError, Escape) as error:
        raise StartError(f"cannot build the task's directory: {error}", event="Driver Failure") from None


def kill_signal(task: Task) -> signal.Signals | None:
    """Returns the signal that the job names, if it does not leave that to the driver."""
    if not (name := task.kill_signal):
        return None
    try:
        return signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except KeyError:
        raise StartError(f'KillSignal: this node has no signal "{task.kill_signal}"') from None
