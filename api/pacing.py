"""Keeps each turn of the event loop short, however many requests are ready at once.

A heartbeat, an election and a commit each take several turns. One write can wake thousands of blocking
queries, and if they were all answered in one turn, those would take seconds.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field


class RequestPacer:
    """Lets so many requests through in each turn of the loop, in order of arrival."""

    def __init__(self, per_turn: int) -> None:
        self._per_turn = per_turn
        self._passed = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def enter(self) -> None:
        loop = asyncio.get_running_loop()
        if self._passed < self._per_turn:
            if not self._passed:
                loop.call_soon(self._next_turn)
            self._passed += 1
        else:
            self._waiting.append(turn := loop.create_future())
            await turn

    def _next_turn(self) -> None:
        self._passed = 0
        while self._waiting and self._passed < self._per_turn:
            if not (turn := self._waiting.popleft()).done():  # or else its client has left
                turn.set_result(None)
                self._passed += 1
        if self._passed:
            asyncio.get_running_loop().call_soon(self._next_turn)


@dataclass(frozen=True, slots=True)
class Pacers:
    """One server's pacers.

    Each kind of request has its own, so that reads do not wait behind woken queries.
    """

    reads: RequestPacer = field(default_factory=lambda: RequestPacer(16))
    woken: RequestPacer = field(default_factory=lambda: RequestPacer(4))
    # More than `woken`, since each of those answers brings a report, and a report that waits is sent again.
    node_writes: RequestPacer = field(default_factory=lambda: RequestPacer(8))
    node_writes_under_way: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(64))
    scrape: asyncio.Lock = field(default_factory=asyncio.Lock)  # of the metrics, one at a time
    caught_up: asyncio.Event = field(default_factory=asyncio.Event)  # once, since the server started
