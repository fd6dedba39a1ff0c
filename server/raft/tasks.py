"""Background work that never fails unseen and never outlives its owner."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any


class Tasks:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._running: dict[asyncio.Task[None], None] = {}  # Not a set: they are cancelled in order.
        self._cancelled = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        if self._cancelled:
            task.cancel()
        return task

    def cancel(self) -> None:
        self._cancelled = True
        for task in self._running:
            task.cancel()

    async def join(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()):
            self._on_error(error)


def fail(futures: Iterable[asyncio.Future[Any]], error: Exception) -> None:
    for future in futures:
        if not future.done():
            # Each gets its own copy, because raising an exception grows its traceback.
            future.set_exception(type(error)(*error.args))
            future.exception()  # Its owner may have left, which is not worth a warning.
