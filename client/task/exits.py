"""What is reported of a run that has exited: its status, and the most memory that it held."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from corral.client.drivers.driver import Exit, Handle
from corral.client.state.assignment import AssignedMemory
from corral.client.state.reports import event
from corral.fsm.records.allocation import PEAK_MEMORY_DETAIL, TaskEvent

FIRST_READING_S, LONGEST_GAP_S = 1.0, 60.0


class PeakMemory:
    """Reads a run's memory ever less often, for the drivers and kernels that keep no peak."""

    def __init__(self) -> None:
        self._bytes = 0

    async def follow(self, handle: Handle) -> NoReturn:
        gap_s = FIRST_READING_S
        while True:
            await asyncio.sleep(gap_s)
            with suppress(OSError):  # as when its cgroup is being removed
                self._bytes = max(self._bytes, (await handle.usage()).memory_bytes)
            gap_s = min(2 * gap_s, LONGEST_GAP_S)

    def added_to(self, outcome: Exit) -> Exit:
        return replace(outcome, peak_memory_bytes=max(outcome.peak_memory_bytes, self._bytes))


def terminated(outcome: Exit, memory: AssignedMemory) -> TaskEvent:
    parts = [outcome.problem or f"Exit Code: {outcome.code}"]
    if outcome.signal:
        parts.append(f"Signal: {outcome.signal}")
    if outcome.out_of_memory:
        most = f"its {max(memory.memory_mb, memory.memory_max_mb)} MB of memory"
        parts.append(
            f"OOM Killed: it needed more than {'the node had' if memory.memory_max_mb < 0 else most}"
        )
    details = {"exit_code": outcome.code, "signal": outcome.signal, "oom_killed": outcome.out_of_memory}
    if outcome.peak_memory_bytes:
        details[PEAK_MEMORY_DETAIL] = math.ceil(outcome.peak_memory_bytes / 2**20)
    return event(
        "Terminated",
        ", ".join(parts),
        exit_code=outcome.code,
        signal=outcome.signal,
        details={name: str(value).lower() for name, value in details.items()},
    )
