"""This server's copy of the state: what Raft applies commands to."""

from collections.abc import Callable, Iterator

from corral.fsm.apply import apply
from corral.fsm.commands import Outcome, Proposal, Refusal, ShiftTimers, decode_proposal
from corral.fsm.store import snapshot
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.history import History
from corral.server.io.clock import Clock
from corral.server.metrics import Metrics
from corral.server.watchers import Watchers


class Replica:
    def __init__(self, faults: Faults | None = None) -> None:
        self._faults = faults or Faults(Metrics(), Clock())
        self.state = State()
        self.watchers = Watchers()
        self.history = History()
        # What the writes that this server has proposed decode to. It has decoded them to check them.
        self.decoded: dict[bytes, Proposal] = {}
        # The leader's. It is called within apply, so what it derives never lags behind the state.
        self.on_effects: Callable[[Effects], None] | None = None
        self.on_keys: Callable[[], None] = lambda: None  # the data keys, or what they seal, may have changed
        self.on_shift: Callable[[int], None] = lambda _by_ns: None  # the timers have been moved

    @property
    def feature_level(self) -> int:
        return self.state.feature_level

    def apply(self, command: bytes) -> Outcome:
        proposal = (self.decoded.pop(command, None) if self.decoded else None) or decode_proposal(command)
        index = self.state.index
        outcome, effects = apply(self.state, proposal)
        if isinstance(outcome, Refusal) and outcome.kind == "internal":
            self._faults.count("apply")
        try:
            self.history.record(self.state, index, proposal.command, len(command), effects)
            self.watchers.notify(effects)
        except Exception:
            self._faults.report("events")
            self._lose_track()
        if isinstance(proposal.command, ShiftTimers):
            self.on_shift(proposal.command.by_ns)
        if effects.keys:
            self.on_keys()
        if self.on_effects is not None:
            self.on_effects(effects)
        return outcome

    def snapshot(self) -> Iterator[bytes]:
        return snapshot.capture(self.state)

    def restore(self, frames: Iterator[bytes]) -> Callable[[], None]:
        state = snapshot.restore(frames)

        def install() -> None:
            self.state = state
            self._lose_track()
            self.on_keys()

        return install

    def _lose_track(self) -> None:
        """Tells all readers that anything may have changed."""
        self.history.restart(self.state.index)
        self.watchers.notify_all()
