"""Keeps a thread that computes from starving the event loop.

The loop lets go of the interpreter for each socket that it reads or writes. A busy thread then keeps it for
5 ms, so the loop would serve only 200 sockets a second, and heartbeats would queue for as long as it works.
"""

import asyncio
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

SLICE_S = 0.01
_PATIENCE_S = 1.0  # since the loop may itself be waiting for the thread


def giving_way(items: Iterable[T]) -> Iterator[T]:
    """Returns the items for a thread to read. After each slice of its time, the loop has a turn to itself.

    Call it on the loop.
    """
    loop, loop_thread = asyncio.get_running_loop(), threading.current_thread()

    def in_slices() -> Iterator[T]:
        slice_ends = time.monotonic() + SLICE_S
        for item in items:
            yield item
            if time.monotonic() >= slice_ends and threading.current_thread() is not loop_thread:
                turn_ended = threading.Event()
                loop.call_soon_threadsafe(loop.call_soon, turn_ended.set)
                turn_ended.wait(_PATIENCE_S)
                slice_ends = time.monotonic() + SLICE_S

    return in_slices()
