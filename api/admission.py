"""Lets users' writes in at the pace at which they commit, so that too many cannot crowd out Raft or nodes.

A write is held, or refused, before its body is read or its token is looked at. So neither costs much.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from corral.server.errors import Busy
from corral.server.io.clock import Clock
from corral.web.pacer import RequestPacer

# Raft is heard once in each turn of the event loop, and a write takes about a millisecond of it.
WRITES_PER_TURN = 16
# A connection's next request is not taken up until its last is answered. So this keeps turns short
# however many connections have one ready, and a commit, which takes several turns, stays quick.
REFUSALS_PER_TURN = 128
# Through this server, and not yet committed. This is what holds followers to the leader's pace.
MAX_UNDER_WAY = 64
MAX_WAITING = 512
MAX_WAIT_S = 2.0
_LOOK_AGAIN_S = 0.002

FULL = f"this server is overloaded: the limit of {MAX_WAITING} waiting writes is reached"

# What nodes send, and what an operator needs to end an overload. By method and route.
NEVER_HELD = {
    ("PUT", "/v1/nodes"),
    ("PUT", "/v1/node/{id}/heartbeat"),
    ("PUT", "/v1/node/{id}/allocations"),
    ("PUT", "/v1/operator/raft/peer"),
    ("DELETE", "/v1/operator/raft/peer"),
    ("PUT", "/v1/operator/raft/transfer-leadership"),
    ("DELETE", "/v1/acl/token/{id}"),
}


def must_wait(method: str, route_path: str) -> bool:
    return method != "GET" and (method, route_path) not in NEVER_HELD


class Admission:
    def __init__(self, clock: Clock, under_way: Callable[[], int]) -> None:
        self._clock = clock
        self._under_way = under_way
        self._waiting: deque[tuple[float, asyncio.Future[bool]]] = deque()  # with the time to give each up
        self._refusals = RequestPacer(REFUSALS_PER_TURN)
        self._this_turn = 0
        self._is_ticking = False

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= MAX_WAITING

    async def enter(self) -> None:
        """Waits for this write's turn: first come, first served. Raises Busy."""
        if not self._is_ticking:
            self._is_ticking = True
            asyncio.get_running_loop().call_soon(self._tick)
        if self.is_full:
            await self._refusals.enter()
            raise Busy(FULL)
        if not self._waiting and self._has_room():
            self._this_turn += 1
            return
        admitted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((self._clock.monotonic() + MAX_WAIT_S, admitted))
        if not await admitted:
            raise Busy(f"this server is overloaded: the write waited for the limit of {MAX_WAIT_S:g} s")

    def _has_room(self) -> bool:
        return self._this_turn < WRITES_PER_TURN and self._under_way() + self._this_turn < MAX_UNDER_WAY

    def _tick(self) -> None:
        self._this_turn, waiting = 0, self._waiting
        while waiting and ((has_room := self._has_room()) or waiting[0][0] <= self._clock.monotonic()):
            _, admitted = waiting.popleft()
            if not admitted.done():  # or else its client has left
                admitted.set_result(has_room)
                self._this_turn += has_room
        if self._this_turn:
            asyncio.get_running_loop().call_soon(self._tick)
        elif waiting:
            self._clock.call_later(_LOOK_AGAIN_S, self._tick)
        else:
            self._is_ticking = False
