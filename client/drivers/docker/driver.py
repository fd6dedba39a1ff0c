"""The `docker` driver.

Each run has a file in the state directory from just before its container is created until it is known to
be gone. The file is empty until the container exists, and then holds the cursor of its output. So
even while the engine is away, the driver knows which runs may have a container.
"""

import asyncio
import json
import re
import shutil
from collections.abc import AsyncIterator, Collection, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from corral.client.drivers.docker.container import Container
from corral.client.drivers.docker.copier import Attach, Copier, OutputSource
from corral.client.drivers.docker.engine import Engine, EngineError, EngineVersion
from corral.client.drivers.docker.gpus import CDI_KIND
from corral.client.drivers.docker.group_network import (
    network_of_task,
    remove_holder,
    start_holder,
    with_own_names,
)
from corral.client.drivers.docker.images import Images
from corral.client.drivers.docker.log_drivers import log_config
from corral.client.drivers.docker.mounts import (
    fixed_sources,
    in_engines_fields,
    prepare_mounts,
    relabelled,
    without_pins,
)
from corral.client.drivers.docker.name_server import bridge_gateway, name_servers
from corral.client.drivers.docker.named_volumes import make_volumes
from corral.client.drivers.docker.output import first_cursor
from corral.client.drivers.docker.pins import pinned, release
from corral.client.drivers.docker.private_images import PrivateImages
from corral.client.drivers.docker.privileges import privileges_asked
from corral.client.drivers.docker.pulled_images import PulledImages
from corral.client.drivers.docker.request import (
    DRIVER_LABEL,
    NODE_LABEL,
    RUN_LABEL,
    Json,
    cpuset,
    describe,
    is_on_engines_network,
    needs_holder,
)
from corral.client.drivers.docker.runtimes import Runtimes
from corral.client.drivers.docker.session import open_container_session
from corral.client.drivers.docker.shared_cores import SharedCores
from corral.client.drivers.docker.state import container_name, container_path, inspect
from corral.client.drivers.driver import DriverContext, DriverHealth, Handle, Session, TaskLaunch
from corral.client.errors import AgentError, StartError
from corral.client.keeper.link import KeeperLink
from corral.client.keeper.wire import Forget
from corral.client.network.sandbox import sandbox_root
from corral.config.settings import ClientSettings
from corral.jobspec.drivers.docker import TASK_NETWORK, DockerConfig

_SUFFIX = ".container"
_PINS_SUFFIX = ".pins"
_NAMES_SUFFIX = ".names"
_PROBE_TIMEOUT_S = 4
_STARTS_AT_ONCE = 8  # with hundreds, each would be slow enough to time out
# podman reports these as faults of its own.
_JOBS_FAULT = re.compile(r"executable file not found|no such file|permission denied|unable to find user")
_NO_GPUS = re.compile(rf"could not select device driver|{CDI_KIND}=")


class Docker:
    name = "docker"
    has_own_filesystem = True
    sees_new_mounts = True  # an engine that does not refuses the pins

    def __init__(self, node: DriverContext, copier: KeeperLink) -> None:
        settings, state_dir, partitions = node.settings, self._folder(node), node.partitions
        self._node_id, self._state_dir, self._partitions = node.node_id, state_dir, partitions
        self._settings, self._sandbox_root = settings, sandbox_root(node.state_dir)
        self._allow_privileged, self._host_paths = settings.docker_privileged, settings.docker_host_paths
        self._socket, self._copier = self._socket_in(settings), copier
        self._engine = Engine(self._socket)
        self._gateway, self._open_gateway = "", node.open_dns_gateway
        self._shared_cores = SharedCores(self._engine, partitions)
        self._runtimes = Runtimes(self._engine, settings.docker_runtimes)
        pulled = PulledImages(self._engine, state_dir / "pulled-images.json", str(self._socket))
        private = PrivateImages(node.state_dir / "private-images")  # of both drivers, which may share images
        self._images = Images(self._engine, private, pulled, settings)
        self._start_slots = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._background: set[asyncio.Task[None]] = set()
        for left in state_dir.resolve().glob(f"*{_PINS_SUFFIX}"):
            release(left)
        if settings.docker_image_gc:
            self._spawn(pulled.collect(settings.docker_image_delay_s))

    @classmethod
    @asynccontextmanager
    async def open(cls, node: DriverContext) -> AsyncIterator[Self]:
        folder, hold, module = cls._folder(node) / "copier", node.partitions.hold_keeper, Copier.__module__
        copier = KeeperLink(
            folder, node.keeper_environ, tasks_end_with_agent=False, on_attach=hold, module=module
        )
        with closing(copier):
            async with aclosing(cls(node, copier)) as driver:
                yield driver

    @staticmethod
    def _folder(node: DriverContext) -> Path:
        return node.state_dir

    @staticmethod
    def _socket_in(settings: ClientSettings) -> Path:
        return settings.docker_socket

    def _problem_with(self, version: EngineVersion) -> str:
        return ""

    def _read(self, launch: TaskLaunch) -> tuple[DockerConfig, Json]:
        """Returns the task's Config, and the fields of HostConfig that no key of `docker` stands for."""
        return launch.read_config(DockerConfig), {}

    async def aclose(self) -> None:
        """Lets go of the engine. Containers go on running."""
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self._engine.close()

    async def probe(self) -> DriverHealth:
        try:
            version = await self._engine.negotiate(_PROBE_TIMEOUT_S)
        except EngineError as error:
            return DriverHealth(str(error))
        if problem := self._problem_with(version):
            return DriverHealth(problem)
        attributes = {"version": version.release, "os_type": "linux"}
        if self._allow_privileged:
            attributes["privileged.enabled"] = "true"
        if self._host_paths:
            attributes["volumes.enabled"] = "true"
        if runtimes := await self._runtimes.offered(_PROBE_TIMEOUT_S):
            attributes["runtimes"] = ",".join(runtimes)
        with suppress(EngineError):
            self._gateway = await bridge_gateway(self._engine, _PROBE_TIMEOUT_S)
        if self._gateway:
            attributes["bridge_ip"] = self._gateway
        return DriverHealth(
            attributes={f"driver.{self.name}.{key}": each for key, each in attributes.items()}
        )

    async def start(self, launch: TaskLaunch) -> Handle:
        config, more = self._read(launch)
        if not self._allow_privileged and (asked := ", ".join(privileges_asked(config))):
            raise StartError(f"this node does not allow {asked}: its setting docker_privileged is off")
        try:
            on_podman = (await self._engine.version()).is_podman
        except EngineError as error:
            raise StartError(f"cannot start the container: {error}", transient=True) from None
        await self._runtimes.check(config.runtime)
        body = describe(config, launch, self._node_id, on_podman=on_podman)
        body["Labels"][DRIVER_LABEL] = self.name
        log = log_config(config.logging, launch.logs, self._settings.docker_log_drivers, on_podman=on_podman)
        body["HostConfig"] |= {"LogConfig": log, **more}
        is_on_bridge = is_on_engines_network(config, launch) and config.network_mode in (
            "",
            "default",
            "bridge",
        )
        if is_on_bridge and self._open_gateway and not config.dns_servers:
            body["HostConfig"]["Dns"] = await name_servers(self._gateway, self._socket, self._open_gateway)
        prepare_mounts(config, launch, self._host_paths)  # a refusal should not wait for a pull
        body["Image"] = await self._images.provide(config, launch)
        async with self._start_slots:
            # Links and the shared cores may both have changed during the wait.
            body["HostConfig"]["Mounts"] = prepare_mounts(config, launch, self._host_paths)
            shared = self._partitions.shared
            body["HostConfig"] |= cpuset(launch.limits, shared)
            # The engine goes on with a request whose sender has left, so it is seen to its end.
            starting = self._starts[launch.run_id] = self._spawn(self._create_and_start(config, launch, body))
            starting.add_done_callback(lambda _: self._starts.pop(launch.run_id))
            await asyncio.shield(starting)
        container = self._container(launch, shared)
        if is_on_engines_network(config, launch):
            with suppress(EngineError):  # then `wait` will say what is wrong
                state = await inspect(self._engine, launch.run_id)
                container.address = state.address if state else ""
        return container

    async def recover(self, launch: TaskLaunch) -> Handle | None:
        await self._until_started(launch.run_id)
        file, state = self._file(launch.run_id), None
        try:
            state = await inspect(self._engine, launch.run_id)
            began = not state.unstarted if state else file.exists() and file.stat().st_size > 0
        except EngineError:
            began = file.exists()  # if it did not, `wait` will say so
        if not began:
            await self.discard(launch.run_id)
            return None
        with suppress(OSError):
            file.open("a").close()
        container = self._container(launch, None)
        container.address = state.address if state else ""
        return container

    def open_session(
        self, launch: TaskLaunch, argv: Sequence[str], *, terminal: bool = False
    ) -> AbstractAsyncContextManager[Session]:
        return open_container_session(self._engine, launch, argv, terminal=terminal)

    async def discard(self, run_id: str) -> None:
        """Removes the run's container. If it may have one, this waits for an engine that is away."""
        await self._until_started(run_id)
        if self._file(run_id).exists():
            await self._engine.persist(lambda: self._remove(run_id))
        else:
            with suppress(EngineError):
                await self._remove(run_id)

    async def sweep(self, keep: Collection[str]) -> None:
        """Removes this driver's other containers on the node, now or once the engine can."""
        runs = {file.name.removesuffix(_SUFFIX) for file in self._state_dir.glob(f"*{_SUFFIX}")}
        query = {"all": "1", "filters": json.dumps({"label": [f"{NODE_LABEL}={self._node_id}"]})}
        with suppress(EngineError):
            listed = await self._engine.call("GET", "/containers/json", query, timeout_s=_PROBE_TIMEOUT_S)
            labels = (each["Labels"] for each in listed if RUN_LABEL in each["Labels"])
            runs.update(
                each[RUN_LABEL] for each in labels if each.get(DRIVER_LABEL, Docker.name) == self.name
            )
        await asyncio.gather(*map(self._remove_now_or_later, runs.difference(keep)))

    async def _until_started(self, run_id: str) -> None:
        """Waits out a start whose caller was cancelled, however it ends."""
        if starting := self._starts.get(run_id):
            await asyncio.wait([starting])

    def _container(self, launch: TaskLaunch, shared: frozenset[int] | None) -> Container:
        """Makes a run's handle. `shared` is the cores that it is known to be on, if none are its own."""
        follow = None if launch.limits.cores else partial(self._shared_cores.follow, launch.run_id, shared)
        return Container(self._engine, self._copier, self._output(launch), follow)

    def _output(self, launch: TaskLaunch) -> OutputSource:
        cursor_file = self._file(launch.run_id).absolute()
        return OutputSource(launch.run_id, str(self._socket.absolute()), launch.logs, str(cursor_file))

    async def _create_and_start(self, config: DockerConfig, launch: TaskLaunch, body: Json) -> None:
        run_id, host = launch.run_id, body["HostConfig"]
        name = container_name(run_id)
        pins = self._state_dir.resolve() / f"{run_id}{_PINS_SUFFIX}"
        names, given = self._state_dir / f"{run_id}{_NAMES_SUFFIX}", self._sandbox_root
        try:
            host["Mounts"] = with_own_names(config, launch, host["Mounts"], names, given)
            if self._settings.docker_selinux_relabel:
                host["Mounts"] = relabelled(host["Mounts"], self._settings.data_dir)
            volumes = await make_volumes(self._engine, config, launch, self._settings.docker_shared_volumes)
            on_podman = (await self._engine.version()).is_podman
            if config.network_mode.startswith(TASK_NETWORK):
                task = config.network_mode.removeprefix(TASK_NETWORK)
                host["NetworkMode"] = await network_of_task(self._engine, launch, task)
            sources = (Path(each.get("Source", "")) for each in host["Mounts"])
            fixed = fixed_sources(self._host_paths)
            fixed |= {each for each in sources if each.is_relative_to(given) or each.is_relative_to(names)}
            with pinned(host["Mounts"], pins, fixed=fixed) as mounts:
                host |= in_engines_fields(
                    [*(mounts or without_pins(host["Mounts"], launch, fixed)), *volumes]
                )
                self._file(run_id).touch()
                if needs_holder(config, launch, on_podman=on_podman):
                    await start_holder(self._engine, config, launch, self._node_id)
                await self._engine.call("POST", "/containers/create", {"name": name}, body=body)
                self._file(run_id).write_bytes(first_cursor(launch.logs))
                if launch.logs.max_files and not on_podman:  # Docker's log holds unfinished lines back
                    await self._copier.ask(Attach(self._output(launch)))
                await self._engine.call("POST", f"/containers/{name}/start")
        except (OSError, AgentError) as error:
            await self._remove_now_or_later(run_id)
            raise StartError(f"cannot prepare the container: {error}", transient=True) from None
        except EngineError as error:
            await self._remove_now_or_later(run_id)
            if _NO_GPUS.search(str(error)):
                raise StartError(
                    f"the engine cannot give the container its GPUs: {error}. It needs NVIDIA's Container "
                    "Toolkit, and podman must also be of a release whose Docker API takes CDI devices"
                ) from None
            final = error.status is not None and _JOBS_FAULT.search(str(error))
            image_was_pruned = error.status == 404
            transient = (error.may_pass or image_was_pruned) and not final
            raise StartError(f"cannot start the container: {error}", transient=transient) from None

    async def _remove_now_or_later(self, run_id: str) -> None:
        try:
            await self._remove(run_id)
        except EngineError:
            self._spawn(self._engine.persist(lambda: self._remove(run_id)))

    async def _remove(self, run_id: str) -> None:
        await self._engine.call_if_found("DELETE", container_path(run_id), {"force": "1", "v": "1"})
        await remove_holder(self._engine, run_id)
        shutil.rmtree(self._state_dir / f"{run_id}{_NAMES_SUFFIX}", ignore_errors=True)
        if self._file(run_id).exists():
            with suppress(AgentError, OSError):  # then there is no copier to write the file again
                await self._copier.ask(Forget(run_id))
            self._file(run_id).unlink(missing_ok=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def _file(self, run_id: str) -> Path:
        return self._state_dir / f"{run_id}{_SUFFIX}"
