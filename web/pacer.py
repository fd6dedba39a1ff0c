"""Spreads requests that are ready at once over turns of the event loop."""

import asyncio
from collections import deque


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
