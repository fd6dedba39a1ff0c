"""Time, as everything in `server/` sees it. A simulation passes in its own."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from math import inf
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The machine's clocks, and timers on the running event loop."""

    # These are read many times for each job, so they are not wrapped in methods.
    monotonic: Callable[[], float] = staticmethod(time.monotonic)  # never goes backwards; for timeouts
    time_ns: Callable[[], int] = staticmethod(time.time_ns)  # Unix time, for what is stored. It can jump

    def steady_for_s(self) -> float:
        """Seconds since `time_ns` is last known to have jumped."""
        return inf

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay_s, callback)

    async def sleep(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)

    def timeout(self, delay_s: float) -> AbstractAsyncContextManager[object]:
        """Raise TimeoutError if the block takes longer than this."""
        return asyncio.timeout(delay_s)
