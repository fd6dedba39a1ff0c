"""Runs a command on the machine itself, in a process group of its own, with no isolation."""

import asyncio
import json
import logging
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from corral.client.drivers import processes
from corral.client.drivers.driver import Exit, Launch
from corral.client.drivers.watchdog import Watchdog
from corral.client.environment import ALLOC_DIR
from corral.client.errors import StartError

log = logging.getLogger(__name__)

_POLL_S = 0.02
_UNKILLABLE_AFTER_S = 10  # as when a process is stuck on a dead network file system


class _Config(msgspec.Struct):
    """Whoever submits a job with other keys is warned that they have no effect."""

    command: str
    args: list[str | bool | int | float] = []  # HCL takes `args = [10]` for text

    @property
    def argv(self) -> list[str]:
        return [self.command, *(each if isinstance(each, str) else json.dumps(each) for each in self.args)]


class RawExec:
    def __init__(self, alloc_root: Path) -> None:
        self._alloc_root = alloc_root
        self._watchdog = Watchdog()
        _keep_ignored_signals_from_tasks()

    def close(self) -> None:
        """Kills any task that still runs."""
        self._watchdog.close()

    async def start(self, launch: Launch) -> "_Process":
        try:
            config = msgspec.convert(launch.config, _Config)
        except msgspec.ValidationError as error:
            raise StartError(f"invalid raw_exec config: {error}") from None
        try:
            with launch.stdout.open("ab") as stdout, launch.stderr.open("ab") as stderr, _on(launch.cores):
                child = subprocess.Popen(
                    config.argv,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=launch.directory,
                    env=launch.env,
                    start_new_session=True,
                    **_credentials(launch),
                )
        except (OSError, ValueError) as error:
            raise StartError(f'cannot run "{config.command}": {error}') from None
        return _Process(child, self._watchdog)

    async def clear(self, tokens: Sequence[str]) -> None:
        # The variable finds what no token names: a task that had only just started when its agent
        # died, and a daemon that left its task's group.
        groups = processes.groups_with_variable(ALLOC_DIR, f"{self._alloc_root}/")
        groups.update(filter(None, map(processes.pid_of, tokens)))
        for group in groups:
            processes.signal_group(group)
        await asyncio.gather(*map(_until_gone, groups))


class _Process:
    def __init__(self, child: subprocess.Popen[bytes], watchdog: Watchdog) -> None:
        self._child = child
        self._watchdog = watchdog
        watchdog.guard(child.pid)
        self.token = processes.token_of(child.pid)

    def send(self, number: signal.Signals) -> None:
        if self._child.returncode is None:  # until we reap it, its pid cannot be reused
            processes.signal_group(self._child.pid, number)

    async def wait(self) -> Exit:
        group = self._child.pid
        await _until_exit(self._child)
        processes.signal_group(group)  # what it left in the background
        self._watchdog.release(group)
        status = self._child.wait()
        await _until_gone(group)
        return Exit(status) if status >= 0 else Exit(128 - status, signal=-status)


def _keep_ignored_signals_from_tasks() -> None:
    """A shell's `&` and nohup leave these ignored, and a task that inherited that would miss its kill signal.

    A handler that does nothing is the same to the agent, and is not inherited.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


async def _until_exit(child: subprocess.Popen[bytes]) -> None:
    """Costs no thread. Where the kernel has pidfds, it leaves the child unreaped."""
    try:
        descriptor = os.pidfd_open(child.pid)
    except (AttributeError, OSError):
        return await _until(lambda: child.poll() is not None)
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, exited.set)
    try:
        await exited.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)


async def _until_gone(group: int) -> None:
    try:
        async with asyncio.timeout(_UNKILLABLE_AFTER_S):
            await _until(lambda: not processes.group_lives(group))
    except TimeoutError:
        log.warning("process group %d is still there after SIGKILL", group)


async def _until(done: Callable[[], bool]) -> None:
    while not done():
        await asyncio.sleep(_POLL_S)


@contextmanager
def _on(cores: Sequence[int]) -> Iterator[None]:
    """A child inherits this thread's cores, so it is pinned from its first instruction."""
    if not cores or not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _credentials(launch: Launch) -> dict[str, Any]:
    user = launch.user
    if user is None:
        return {}
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}
