"""A rate takes two readings of a counter. None is taken until somebody asks, so an idle node pays nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Generic, TypeVar

MIN_SPAN_S = 0.2  # the kernel counts CPU time in steps of up to 10 ms
MAX_SPAN_S = 30.0  # an older reading says little of the present

T = TypeVar("T")


class Meter(Generic[T]):
    def __init__(self) -> None:
        self._last: dict[str, tuple[float, T]] = {}  # with its time, oldest first

    async def prime(self, key: str, read: Callable[[], Awaitable[T]]) -> tuple[float, T]:
        """Makes sure of a recent reading, so that a later `measure` need not wait."""
        last = self._last.get(key)
        return last if last and monotonic() - last[0] < MAX_SPAN_S else await self._take(key, read)

    async def measure(self, key: str, read: Callable[[], Awaitable[T]]) -> tuple[T, T, float]:
        """An earlier reading, a new one, and the seconds between them."""
        began, before = await self.prime(key, read)
        await asyncio.sleep(max(0, began + MIN_SPAN_S - monotonic()))
        ended, after = await self._take(key, read)
        return before, after, ended - began

    async def _take(self, key: str, read: Callable[[], Awaitable[T]]) -> tuple[float, T]:
        value, now = await read(), monotonic()
        self._last.pop(key, None)
        self._last[key] = now, value
        while now - self._last[oldest := next(iter(self._last))][0] > MAX_SPAN_S:
            del self._last[oldest]
        return now, value
