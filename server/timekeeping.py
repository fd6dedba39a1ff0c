"""Keeps a jump of the machine's clock from failing jobs, skipping launches or deleting records.

A server tells the time by its wall clock only while that keeps pace with its monotonic clock. After a jump
it counts on from where it was. It believes the new time once that has lasted, and most servers share it.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from math import inf
from typing import NoReturn

from corral.fsm.records.base import SECOND
from corral.server.forwarding import Forwarder
from corral.server.io.clock import Clock, Timer

log = logging.getLogger(__name__)

TOLERANCE_NS = 5 * SECOND  # a smaller step is followed at once
BELIEVE_AFTER_S = 300.0
LOOK_EVERY_S = 2.0
FIRST_LOOK_AFTER_S = 0.05  # doubling, so that a server with a wrong clock learns of it before it can lead


class SteadyClock(Clock):
    """The machine's clock, but for its jumps. Only `step` makes this one jump."""

    def __init__(self, machine: Clock) -> None:
        self.machine = machine
        self._origin_ns: int | None = None  # the time at which the monotonic clock read zero
        self._stepped_at = -inf
        self.monotonic = machine.monotonic

    def time_ns(self) -> int:
        wall_ns, elapsed_ns = self.machine.time_ns(), round(self.monotonic() * SECOND)
        if self._origin_ns is not None and abs(self._origin_ns + elapsed_ns - wall_ns) > TOLERANCE_NS:
            return self._origin_ns + elapsed_ns
        self._origin_ns = wall_ns - elapsed_ns
        return wall_ns

    def origin_ns(self) -> int:
        return self.time_ns() - round(self.monotonic() * SECOND)

    def step(self, by_ns: int) -> None:
        self._origin_ns = self.origin_ns() + by_ns
        self._stepped_at = self.monotonic()

    def steady_for_s(self) -> float:
        return self.monotonic() - self._stepped_at

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return self.machine.call_later(delay_s, callback)

    async def sleep(self, delay_s: float) -> None:
        await self.machine.sleep(delay_s)

    def timeout(self, delay_s: float) -> AbstractAsyncContextManager[object]:
        return self.machine.timeout(delay_s)


class Timekeeper:
    """Decides when a server's time is stepped."""

    def __init__(
        self,
        clock: SteadyClock,
        forwarder: Forwarder,
        address: str,
        members: Callable[[], Sequence[str]],
        step: Callable[[int], None],
        take_jump: Callable[[int, bool], None],
    ) -> None:
        """Takes `take_jump`, which is told of a believed jump, and whether most servers go by it already."""
        self._clock = clock
        self._forwarder = forwarder
        self._address = address
        self._members = members
        self._step = step
        self._take_jump = take_jump
        self._walls_origin_ns: int | None = None  # by most machines' clocks, when the monotonic one read zero

    async def run(self) -> NoReturn:
        await self._join_the_majority()
        clock, own_ns, since = self._clock, 0, 0.0
        while True:
            await clock.sleep(LOOK_EVERY_S)
            if not _agree(off_ns := clock.machine.time_ns() - clock.time_ns(), own_ns):
                own_ns, message = off_ns, "this machine's clock is %(seconds)+d s from the server's time"
                log.warning(message, {"seconds": round(off_ns / SECOND)})
            times_ns, walls_ns = await self._offsets_of_majority()
            if walls_ns is None:
                continue
            is_taken_by_most = times_ns is not None and _agree(times_ns, walls_ns)
            if not _agree(walls_ns, self._jump_ns()) or _agree(walls_ns, 0):
                self._walls_origin_ns, since = clock.origin_ns() + walls_ns, clock.monotonic()
            elif clock.monotonic() - since >= BELIEVE_AFTER_S or is_taken_by_most:
                self._take_jump(walls_ns, is_taken_by_most)

    def follow_shift(self, by_ns: int) -> None:
        """Steps along with the timers, if that jump is still ahead of this server. A replayed one is not."""
        own_ns = self._clock.machine.time_ns() - self._clock.time_ns()
        if _agree(by_ns, self._jump_ns()) or _agree(by_ns, own_ns):
            self._step(by_ns)

    def _jump_ns(self) -> int:
        """How far the clocks of most machines, as last seen, are ahead of this server's time."""
        return 0 if self._walls_origin_ns is None else self._walls_origin_ns - self._clock.origin_ns()

    async def _join_the_majority(self) -> None:
        """Takes the time of most servers, since one that has just started has no past to judge its own by."""
        pause_s, until = FIRST_LOOK_AFTER_S, self._clock.monotonic() + BELIEVE_AFTER_S
        while self._clock.monotonic() < until:
            by_ns, _ = await self._offsets_of_majority()
            if by_ns is not None:
                if not _agree(by_ns, 0):
                    self._step(by_ns)
                return
            await self._clock.sleep(pause_s)
            pause_s = min(2 * pause_s, LOOK_EVERY_S)

    async def _offsets_of_majority(self) -> tuple[int | None, int | None]:
        """How far the time of most servers, and the clock of most machines, are ahead of this one."""
        members = self._members()
        peers = [each for each in members if each != self._address]
        profiles = list(filter(None, await asyncio.gather(*map(self._forwarder.profile_of, peers))))
        now_ns, wall_ns = self._clock.time_ns(), self._clock.machine.time_ns()

        def offset(own_ns: int, told: list[int]) -> int | None:
            # A server of the first level does not tell its time, and so does not object.
            readings = [own_ns, *(each or own_ns for each in told)]
            shared = (
                one for one in readings if 2 * sum(_agree(one, each) for each in readings) > len(members)
            )
            return next((each - now_ns for each in shared), None) if members else None

        return offset(now_ns, [p.time_ns for p in profiles]), offset(wall_ns, [p.wall_ns for p in profiles])


def _agree(one_ns: int, other_ns: int) -> bool:
    return abs(one_ns - other_ns) <= TOLERANCE_NS
