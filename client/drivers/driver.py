"""All that the rest of the agent knows of how tasks run."""

import pwd
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


@dataclass(frozen=True)
class Launch:
    """One start of one task, with every `${...}` filled in."""

    config: Mapping[str, Any]
    env: Mapping[str, str]
    directory: Path
    stdout: Path
    stderr: Path
    user: pwd.struct_passwd | None = None
    cores: tuple[int, ...] = ()


@dataclass(frozen=True)
class Exit:
    code: int
    signal: int = 0


class Handle(Protocol):
    @property
    def token(self) -> str:
        """Names this run to a later agent, and can never come to name another."""

    async def wait(self) -> Exit:
        """Returns when the task has exited, and nothing of it holds a port or a core."""

    def send(self, number: signal.Signals) -> None:
        """Does nothing once the task has exited."""


class Driver(Protocol):
    async def start(self, launch: Launch) -> Handle:
        """Raises StartError."""

    async def clear(self, tokens: Sequence[str]) -> None:
        """End these runs of an earlier agent, and any stray of this node. Only while no task should run."""
