"""Processes that are not our children, or no longer are. A pid alone cannot name one: pids are reused.

psutil cannot make these tokens, which are stored: its start times move when the wall clock is stepped.
"""

import contextlib
import os
import signal
from functools import cache
from pathlib import Path

from corral.client.linux.files import read_or_empty


@cache
def boot_id() -> str:
    return read_or_empty("/proc/sys/kernel/random/boot_id")


def token_of(pid: int) -> str:
    """Returns the pid, the clock tick at which it started, and the boot's id; or "" if it has exited."""
    # The command's name comes before these fields, and may itself hold spaces and brackets.
    fields = read_or_empty(f"/proc/{pid}/stat").rpartition(")")[2].split()
    # A zombie holds nothing, and in a container nobody may ever reap it.
    return f"{pid}:{fields[19]}:{boot_id()}" if fields and fields[0] not in "ZX" else ""


def pid_of(token: str) -> int | None:
    """Returns the token's pid, or None unless that very process still runs."""
    pid = token.partition(":")[0]
    return int(pid) if token and token_of(int(pid)) == token else None


def send(pid: int, number: int) -> None:
    """Signals a process if it is still there. A negative `pid` names a process group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def marked(mark: str) -> list[int]:
    """Finds the processes with this NAME=VALUE in their environment. psutil would stop at a blanked value."""
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if f"\0{mark}\0".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
                found.append(int(pid))
    return found


def kill_marked(mark: str) -> bool:
    """Kills the processes that `marked` finds, and returns whether there were any."""
    for pid in (found := marked(mark)):
        send(pid, signal.SIGKILL)
    return bool(found)
