"""Processes that are not our children, or no longer are. A pid alone cannot name one: pids are reused."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class _Status(NamedTuple):
    zombie: bool
    group: int
    start_ticks: str


def token_of(pid: int) -> str:
    """The pid, when it started, and in which boot. Without /proc, a token that matches nothing."""
    status = _status(pid)
    if status is None:
        return f"{pid}:"
    try:
        boot = (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        boot = ""
    return f"{pid}:{status.start_ticks}:{boot}"


def pid_of(token: str) -> int | None:
    """None unless that very process still exists."""
    pid, _, birth = token.partition(":")
    return int(pid) if birth and token_of(int(pid)) == token else None


def signal_group(group: int, number: int = signal.SIGKILL) -> bool:
    """Whether the group exists."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def group_lives(group: int) -> bool:
    """Zombies do not count. They hold nothing, and in a container nobody may ever reap them."""
    return signal_group(group, 0) and any(status.group == group for _, status in _living())


def groups_with_variable(name: str, prefix: str) -> set[int]:
    """The groups of processes that started with a value for `name` that begins with `prefix`."""
    wanted, found = b"\0" + os.fsencode(f"{name}={prefix}"), set()
    for pid, status in _living():
        with contextlib.suppress(OSError):
            if wanted in b"\0" + (_PROC / str(pid) / "environ").read_bytes():
                found.add(status.group)
    return found - {0, os.getpgrp()}


def _living() -> Iterator[tuple[int, _Status]]:
    for entry in _PROC.glob("[0-9]*"):
        status = _status(int(entry.name))
        if status is not None and not status.zombie:
            yield int(entry.name), status


def _status(pid: int) -> _Status | None:
    try:
        # The command's name comes before these fields, and may itself hold spaces and brackets.
        fields = (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return _Status(fields[0] in "ZX", int(fields[2]), fields[19]) if fields else None
