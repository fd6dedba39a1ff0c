"""What a namespace's share entitles it to: room under its limit, and room that others have only borrowed."""

from math import inf

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.namespace import Share
from corral.fsm.resources.holdings import NOTHING, UNBOUNDED, Holding
from corral.fsm.store.state import State

_EQUAL = Share()


def share_of(state: State, namespace: str) -> Share:
    found = state.namespaces.get(namespace)
    return (found and found.share) or _EQUAL


def headroom(state: State, namespace: str, coming: Holding = NOTHING) -> Holding:
    """Returns how much more a team may hold, if it is also about to get `coming`."""
    if not (limit := share_of(state, namespace).limit):
        return UNBOUNDED
    return Holding.bound(limit).minus(state.holdings.of_namespace(namespace)).minus(coming)


def owed(state: State, namespace: str, coming: Holding = NOTHING) -> Holding | None:
    """Returns what is left of a team's guarantee, or None if it has none, or has reached some part of it."""
    if not (guaranteed := share_of(state, namespace).guaranteed):
        return None
    left = Holding.bound(guaranteed).minus(state.holdings.of_namespace(namespace)).minus(coming)
    return left if min(left) > 0 else None


def covered(left: Holding | None, each: Holding) -> int:
    """Returns how many allocations the rest of a guarantee covers. It covers none that use nothing of it."""
    count = left.holds(each) if left else 0
    return 0 if count == inf else int(count)


class Borrowed:
    """What teams hold beyond their guarantees. Only that may be evicted, so no eviction calls for another."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._beyond: dict[str, Holding] = {}
        self._gangs: set[tuple[str, str]] = set()

    def copy(self) -> "Borrowed":
        twin = Borrowed(self._state)
        twin._beyond, twin._gangs = dict(self._beyond), set(self._gangs)
        return twin

    def has_any(self, namespace: str) -> bool:
        """It may say yes wrongly, of a team whose guarantee is only of GPUs."""
        beyond = self._beyond_guarantee(namespace)
        if beyond is None or share_of(self._state, namespace).guaranteed.keys() == {"GPUs"}:
            return any(self._state.holdings.of_namespace(namespace))  # some of it may use no GPU
        return max(beyond) > 0

    def take(self, victim: Allocation) -> bool:
        """Counts an eviction, unless it would leave its team with less than its guarantee."""
        job = victim.job
        if (beyond := self._beyond_guarantee(job.namespace)) is None or job.key in self._gangs:
            return True
        loss = self._state.holdings.of_job(job.key) if job.is_gang else Holding.of(victim.resources)
        is_spared = [lost <= spare for lost, spare in zip(loss, beyond, strict=True) if lost and spare > -inf]
        if is_spared and not any(is_spared):  # it is empty for work that uses nothing of the guarantee
            return False
        self._beyond[job.namespace] = beyond.minus(loss)
        if job.is_gang:
            self._gangs.add(job.key)
        return True

    def _beyond_guarantee(self, namespace: str) -> Holding | None:
        if not (guaranteed := share_of(self._state, namespace).guaranteed):
            return None
        held = self._state.holdings.of_namespace(namespace)
        return self._beyond.get(namespace) or held.minus(Holding.bound(guaranteed))
