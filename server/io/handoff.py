"""Hands short, blocking work to a thread, without the futures and conditions of an executor."""

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

Work = Callable[[], None]


class HelperThread:
    """Does one piece of work at a time, in order. The thread ends when this is no longer referred to."""

    def __init__(self, name: str) -> None:
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        threading.Thread(target=_serve, args=(self._queue,), name=name, daemon=True).start()
        weakref.finalize(self, self._queue.put, None)

    def start(self, work: Work, patience_s: float, on_late_end: Work) -> None:
        """Waits so long for `work`, which must not raise. If it ends later, the loop calls `on_late_end`."""
        loop, ended, first = asyncio.get_running_loop(), threading.Lock(), threading.Lock()

        def run() -> None:
            work()
            if first.acquire(blocking=False):  # either it ends first, or the caller gives up first
                ended.release()
            else:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(on_late_end)

        ended.acquire()
        self._queue.put(run)
        if not ended.acquire(timeout=patience_s):
            first.acquire(blocking=False)


def _serve(queue: "SimpleQueue[Work | None]") -> None:
    while work := queue.get():
        work()
        del work  # which may refer to the owner
