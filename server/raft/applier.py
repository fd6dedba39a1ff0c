"""Feeds committed commands to the state machine, a slice at a time.

pysyncobj would apply all that is committed in one go, which holds the loop for as long as a
whole replay takes.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

from corral.server.io.clock import Clock
from corral.server.raft.storage.entries import ORIGIN, unpack_commands
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning

R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class StateMachine(Protocol[R_co]):
    @property
    def feature_level(self) -> int:
        """What every server is known to understand. It never falls."""

    def apply(self, command: bytes) -> R_co:
        """Applies one command.

        It is called on every server, in log order, and an exception stops the server.
        """

    def snapshot(self) -> Iterator[bytes]:
        """Capture the state now. The iterator is consumed off the loop, while applies go on."""

    def restore(self, frames: Iterator[bytes]) -> Callable[[], None]:
        """Build a state from the frames of a snapshot, off the loop, leaving the live one alone.

        The result is called on the loop to swap it in, unless it is no longer needed by then.
        """


class Applier(Generic[R]):
    def __init__(
        self,
        machine: StateMachine[R],
        journal: Journal,
        on_applied: Callable[[int, bytes, R], None],
        clock: Clock,
        tuning: Tuning,
    ) -> None:
        self._machine = machine
        self._journal = journal
        self._on_applied = on_applied
        self._clock = clock
        self._tuning = tuning
        self._rest: deque[bytes] = deque()  # Of the entry after `index`, if a slice ended inside it.
        self.index = ORIGIN.position

    @property
    def is_behind(self) -> bool:
        return self.index < min(self._journal.commit_index, self._journal.durable_index)

    @property
    def is_between_entries(self) -> bool:
        return not self._rest

    def run(self, after_entry: Callable[[int], None]) -> None:
        """Apply one slice. `after_entry` gets the size of each entry as it is finished."""
        monotonic, rest = self._clock.monotonic, self._rest
        deadline, commands_left = monotonic() + self._tuning.apply_slice_s, self._tuning.apply_slice_commands
        while self.is_behind:
            entry = self._journal.entry(self.index + 1)
            if not rest:
                rest.extend(unpack_commands(entry.data))
            while rest:
                command = rest.popleft()
                self._on_applied(entry.position, command, self._machine.apply(command))
                commands_left -= 1
                if rest and (commands_left <= 0 or monotonic() >= deadline):
                    return
            self.index = entry.position
            after_entry(len(entry.data))
            if commands_left <= 0 or monotonic() >= deadline:
                return

    def skip_to(self, index: int) -> None:
        """Notes that the state machine has been restored to this index."""
        self.index = index
        self._rest.clear()
