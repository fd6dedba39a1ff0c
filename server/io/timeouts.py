"""Many timeouts of one length, on one timer. Nearly all are cancelled, and a timer for each is costly."""

from collections.abc import Callable
from itertools import takewhile

from corral.server.io.clock import Clock, Timer

_RESOLUTION_S = 0.001
_ROUNDING_S = 1e-9


class Timeouts:
    def __init__(self, clock: Clock, length_s: float, on_timeout: Callable[[int], object]) -> None:
        self._clock = clock
        self._length_s = length_s
        self._on_timeout = on_timeout
        self._due: dict[int, float] = {}  # by token, soonest first
        self._timer: Timer | None = None

    def start(self, token: int) -> None:
        """Starts the timeout of a token that has none running."""
        self._due[token] = self._clock.monotonic() + self._length_s
        if self._timer is None:
            self._timer = self._clock.call_later(self._length_s, self._expire)

    def cancel(self, token: int) -> None:
        self._due.pop(token, None)

    def close(self) -> None:
        self._due.clear()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        now = self._clock.monotonic()
        late = [token for token, _ in takewhile(lambda each: each[1] <= now + _ROUNDING_S, self._due.items())]
        for token in late:
            del self._due[token]
        self._timer = None
        if self._due:
            wait_s = next(iter(self._due.values())) - now
            self._timer = self._clock.call_later(max(wait_s, _RESOLUTION_S), self._expire)
        for token in late:
            self._on_timeout(token)
