"""How much one plan may place: what the queue grants its job, within its namespace's limit."""

from math import inf

from msgspec import Struct

from corral.fsm import shares
from corral.fsm.resources.holdings import NOTHING, UNBOUNDED, Holding
from corral.fsm.store.state import State

# They stand among the dimensions of FailedTGAllocs.
LIMIT, TURN = "namespace limit", "turn in the queue"


class Allowance(Struct, frozen=True, gc=False):
    most: float = inf  # new allocations. One that takes a live one's place is not counted
    uses_kept_room: bool = False
    coming: Holding = NOTHING  # what its team's plans have placed that are not yet applied


class Spending:
    def __init__(self, state: State, namespace: str, allowance: Allowance) -> None:
        self.spent = NOTHING
        self._state, self._namespace = state, namespace
        self.most, self._coming = allowance.most, allowance.coming
        self._headroom = shares.headroom(state, namespace, allowance.coming)

    def affordable(self, each: Holding, wanted: int) -> int:
        return int(min(wanted, self.most, self._headroom.holds(each)))

    def obstacle(self, each: Holding) -> str:
        """Says what forbids one more new allocation, if anything does."""
        return LIMIT if self._headroom.holds(each) < 1 else TURN if self.most < 1 else ""

    def allows_exchange(self, new: Holding, old: Holding) -> bool:
        return self._headroom.holds(new.minus(old)) >= 1

    def is_owed(self, more: Holding) -> bool:
        """Whether its team's guarantee covers this much more, so that it may be taken from borrowers."""
        if not shares.share_of(self._state, self._namespace).guaranteed:
            return False
        left = shares.owed(self._state, self._namespace, self._coming.plus(self.spent))
        return shares.covered(left, more) > 0

    def spend(self, each: Holding, count: int = 1) -> None:
        self.most -= count
        self._count(each, count)

    def exchange(self, new: Holding, old: Holding) -> None:
        self._count(new.minus(old), 1)

    def _count(self, each: Holding, count: int) -> None:
        self.spent = self.spent.plus(each, count)
        if self._headroom is not UNBOUNDED:
            self._headroom = self._headroom.plus(each, -count)
