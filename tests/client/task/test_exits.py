"""The peak of a run's memory, where the kernel keeps none."""

import asyncio

import pytest

from corral.client.drivers.driver import Exit
from corral.client.interfaces import TaskUsage
from corral.client.task import exits


class Readings:
    def __init__(self, *memory_bytes):
        self._rest = iter(memory_bytes)

    async def usage(self):
        if (reading := next(self._rest, None)) is None:
            raise asyncio.CancelledError
        return TaskUsage(memory_bytes=reading)


@pytest.mark.parametrize(("kernels", "peak"), [(0, 900), (1000, 1000)])
async def test_the_peak_is_the_highest_reading_or_the_kernels_own(monkeypatch, kernels, peak):
    monkeypatch.setattr(exits, "FIRST_READING_S", 0)
    memory = exits.PeakMemory()

    with pytest.raises(asyncio.CancelledError):
        await memory.follow(Readings(100, 900, 200))

    assert memory.added_to(Exit(0, peak_memory_bytes=kernels)).peak_memory_bytes == peak
