"""All that the rest of the agent knows of how tasks run. A run outlives the agent that started it."""

import signal
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from corral.client.allocdir.directory import TaskMount
from corral.client.allocdir.logs import LogSpec
from corral.client.errors import StartError
from corral.client.interfaces import CpuPartitions, Limits, ProcessWranglers, TaskUsage
from corral.config.settings import ClientSettings
from corral.fsm.levels import FEATURE_LEVEL
from corral.fsm.records.allocation import AllocatedDevices, AllocatedPort
from corral.jobspec.drivers.config_reader import DriverConfig

C = TypeVar("C", bound=DriverConfig)


class DriverContext(NamedTuple):
    """What a driver is opened with."""

    settings: ClientSettings
    node_id: str
    state_dir: Path
    partitions: CpuPartitions
    wranglers: ProcessWranglers
    keeper_environ: Mapping[str, str]  # for a process that is to outlive the agent
    # Has the node answer DNS at the gateway of an engine's bridge, and says whether it does.
    open_dns_gateway: Callable[[str], Awaitable[bool]] | None = None


@dataclass(frozen=True)
class TaskLaunch:
    """One start of one task, with every `${...}` filled in."""

    run_id: str  # `ALLOC_ID.HEX`. It is on record before the start, and is never used again
    task: str
    config: Mapping[str, Any]
    env: Mapping[str, str]
    directory: Path  # the task's own, which holds `local` and `secrets`
    shared_directory: Path  # the allocation's `alloc`
    logs: LogSpec
    limits: Limits
    mounts: Sequence[TaskMount] = ()  # for a driver that gives it a file system of its own
    network_namespace: Path | None = None  # its allocation's own, which it must join
    hostname: str = ""  # its allocation's own, for a driver that can set one
    feature_level: int = FEATURE_LEVEL  # of its group
    namespace: str = ""  # of its job
    user: str = ""
    is_node_user: bool = False  # even in an image, which must then give it no way to become another
    ports: tuple[AllocatedPort, ...] = ()  # its group's, and its own
    devices: tuple[AllocatedDevices, ...] = ()
    has_siblings: bool = False  # other tasks of its allocation, which can change the files that they share
    sandboxes: tuple[Path, ...] = ()  # the directories of its allocation's tasks that are roots of sandboxes
    identity: Mapping[str, str] = field(default_factory=dict)  # such as `job_name`, for a driver's labels
    core_mhz: float = 0  # what one of the node's cores counts for
    emit: Callable[[str], None] = lambda _: None  # makes a task event, as when an image must be pulled

    def read_config(self, record: type[C]) -> C:
        try:
            return record.read(self.config, self.feature_level)
        except ValueError as error:
            raise StartError(f"invalid {record.driver} config: {error}") from None


@dataclass(frozen=True)
class Exit:
    code: int
    signal: int = 0
    out_of_memory: bool = False
    problem: str = ""  # why the true status is not known, if it is not
    peak_memory_bytes: int = 0  # if the kernel kept count


class DriverHealth(NamedTuple):
    problem: str = ""  # with one, the node is not offered this driver's tasks
    attributes: Mapping[str, str] = {}
    description: str = "Healthy"  # if there is no problem


class Handle(Protocol):
    async def wait(self) -> Exit:
        """Returns when the task has exited, its output is in its logs, and nothing of it holds a port.

        Cancelling it leaves the task running, and stops all that the agent was doing for it.
        """

    async def send(self, number: signal.Signals, *, to_all: bool = False) -> None:
        """Signals its first process, or where possible all. It does nothing once the task has exited."""

    async def ask_to_stop(self) -> None:
        """Sends the signal that ends a task whose job names none."""

    async def usage(self) -> TaskUsage:
        """Returns what the task uses, or zeros once it has exited."""


def address_of(handle: Handle | None) -> str:
    """Returns the run's `address`, which it has if its driver has put it on a network of its own."""
    return getattr(handle, "address", "")


class TerminalSize(NamedTuple):
    rows: int
    columns: int


DEFAULT_TERMINAL = TerminalSize(24, 80)


class Output(NamedTuple):
    stream: str  # "stdout" or "stderr". A terminal has only the first
    data: bytes


class Session(Protocol):
    """A command that runs beside a task. One caller may read while another writes."""

    async def write(self, data: bytes) -> None:
        """Gives it input, and waits while it takes none. What it can no longer take is dropped."""

    async def close_stdin(self) -> None:
        """Ends its input. On a terminal this types Ctrl-D."""

    async def resize(self, size: TerminalSize) -> None:
        """Resizes its terminal, if it has one."""

    async def read(self) -> Output | None:
        """Returns its next output, or None at the end. The command waits while nobody reads."""

    async def wait(self) -> int:
        """Returns its exit code: for a signal, 128 plus its number. Raises StartError if it is lost."""


class Executed(NamedTuple):
    code: int
    output: bytes  # the start of its stdout and stderr together


async def execute(opening: AbstractAsyncContextManager[Session], max_output_bytes: int = 0) -> Executed:
    """Runs a session to its end, with no input. Raises StartError. Cancelling it kills the command."""
    kept = b""
    async with opening as session:
        await session.close_stdin()
        while output := await session.read():
            kept += output.data[: max_output_bytes - len(kept)]
        return Executed(await session.wait(), kept)


class Driver(Protocol):
    @property
    def has_own_filesystem(self) -> bool:
        """Whether its tasks have their own files and users, and inherit none of the agent's environment."""

    @property
    def sees_new_mounts(self) -> bool:
        """Whether a task that starts now would see what the agent mounts in its directory."""

    async def probe(self) -> DriverHealth:
        """Says whether the driver works, within a few seconds."""

    async def start(self, launch: TaskLaunch) -> Handle:
        """Starts a run. Raises StartError. If it is cancelled, `recover` or `discard` finds what it began."""

    async def recover(self, launch: TaskLaunch) -> Handle | None:
        """Takes back a run that has no handle, even one that has exited. Returns None if it never started."""

    def open_session(
        self, launch: TaskLaunch, argv: Sequence[str], *, terminal: bool = False
    ) -> AbstractAsyncContextManager[Session]:
        """Starts a command where that run is, as its user and under its limits. Raises StartError.

        Leaving the block kills the command, and what it has started.
        """

    async def discard(self, run_id: str) -> None:
        """Kills the run if need be, and forgets it. Safe to repeat, and for a run that never started."""

    async def sweep(self, keep: Collection[str]) -> None:
        """Discards every other run of this node. Called before anything starts."""
