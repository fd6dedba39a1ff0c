"""Which namespace is next: one whose guarantee covers its work, or else the least use for its weight.

A team's use is that of the resource of which it has the greatest share. Half of it is what the team holds
now, and half what it has held of late.
"""

import asyncio
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from corral.fsm import shares
from corral.fsm.records.base import HOUR
from corral.fsm.resources.holdings import NOTHING, UNBOUNDED, Holding
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.io.clock import Clock
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.demand import cluster_size

HALF_LIFE_NS = 6 * HOUR
LONGEST_UNSERVED_NS = 48 * HOUR  # then a team is next, however much it holds
ALLOCS_PER_TURN = 2000

OWED, OVERDUE, IN_TURN = range(3)


class Standing(NamedTuple):
    """Orders the teams."""

    tier: int
    use: float


class _History(NamedTuple):
    average: Holding  # of what it has held, with less weight on what is longer ago
    held: Holding  # since
    at_ns: int

    def until(self, now_ns: int) -> Holding:
        return self.held.plus(self.average.minus(self.held), _decay(now_ns - self.at_ns))


class Teams:
    def __init__(self, state: State, fleet: Fleet, clock: Clock) -> None:
        self._state, self._fleet, self._clock = state, fleet, clock
        self._histories: dict[str, _History] | None = None  # until two teams have had to wait
        self._plans: dict[int, tuple[str, Holding]] = {}  # those in flight, by token
        self._coming: dict[str, Holding] = {}
        self._waiting_since_ns: dict[str, int] = {}
        self._served_ns: dict[str, int] = {}  # when it last had something placed

    def follow(self, effects: Effects) -> None:
        if self._histories is not None and effects.allocs:
            now_ns = self._clock.time_ns()
            for name in dict.fromkeys(alloc.job.namespace for alloc in effects.allocs):
                held = self._state.holdings.of_namespace(name)
                self._histories[name] = _History(self.recent(name, now_ns), held, now_ns)

    def planned(self, token: int, namespace: str, more: Holding, now_ns: int) -> None:
        """Counts what a plan places, until it is `concluded`."""
        if any(more):
            self._plans[token] = namespace, more
            self._coming[namespace] = self.coming(namespace).plus(more)
            self._served_ns[namespace] = now_ns

    def concluded(self, token: int) -> None:
        if token in self._plans:
            namespace, more = self._plans.pop(token)
            if any(left := self._coming.pop(namespace, NOTHING).minus(more)):
                self._coming[namespace] = left

    def coming(self, namespace: str) -> Holding:
        return self._coming.get(namespace, NOTHING)

    def waits(self, namespace: str, since_ns: int, *, is_alone: bool) -> None:
        """Notes a waiting job. With `is_alone`, its team has no other."""
        known_ns = since_ns if is_alone else self._waiting_since_ns[namespace]
        self._waiting_since_ns[namespace] = min(since_ns, known_ns)

    def recent(self, namespace: str, now_ns: int) -> Holding:
        history = (self._histories or {}).get(namespace)
        return history.until(now_ns) if history else NOTHING

    def standing(self, namespace: str, granted: Holding = NOTHING, asked: Holding | None = None) -> Standing:
        """Returns its place for work that has `asked` for so much, or else the best that any could have."""
        state, now_ns = self._state, self._clock.time_ns()
        coming = self.coming(namespace).plus(granted)
        both = state.holdings.of_namespace(namespace).plus(coming).plus(self.recent(namespace, now_ns))
        use = max(
            (each / all_ for each, all_ in zip(both, cluster_size(self._fleet.nodes), strict=True) if all_),
            default=0,
        )
        since_ns = max(self._waiting_since_ns.get(namespace, now_ns), self._served_ns.get(namespace, 0))
        is_overdue = not any(granted) and now_ns - since_ns > LONGEST_UNSERVED_NS
        left = shares.owed(state, namespace, coming)
        is_owed = left and (asked is None or shares.covered(left, asked))
        tier = OWED if is_owed else OVERDUE if is_overdue else IN_TURN
        return Standing(tier, use / 2 / shares.share_of(state, namespace).weight)

    def has_limit(self, namespace: str) -> bool:
        return bool(shares.share_of(self._state, namespace).limit)

    def headroom(self, namespace: str, granted: Holding = NOTHING) -> Holding:
        left = shares.headroom(self._state, namespace)
        return left if left is UNBOUNDED else left.minus(self.coming(namespace).plus(granted))

    def reclaimable(self, namespace: str, granted: Holding = NOTHING) -> Holding | None:
        """Returns what is left of its guarantee, if some other team has borrowed."""
        if left := shares.owed(self._state, namespace, self.coming(namespace).plus(granted)):
            others: Iterable[str] = (each for each in self._state.namespaces if each != namespace)
            return left if any(map(shares.Borrowed(self._state).has_any, others)) else None
        return None

    async def recall(self) -> None:
        """Works out the teams' past use and last turns from the allocations not yet collected, once."""
        if self._histories is not None:
            return
        now_ns, averages = self._clock.time_ns(), dict[str, Holding]()
        allocs = self._state.allocs.frozen()
        while some := list(islice(allocs, ALLOCS_PER_TURN)):
            for alloc in some:
                ended_ns = now_ns if alloc.live else alloc.end_time or alloc.modify_time
                weight = max(0, _decay(now_ns - ended_ns) - _decay(now_ns - alloc.create_time))
                name = alloc.job.namespace
                averages[name] = averages.get(name, NOTHING).plus(Holding.of(alloc.resources), weight)
                self._served_ns[name] = max(self._served_ns.get(name, 0), alloc.create_time)
            await asyncio.sleep(0)
        self._histories = _histories(self._state, averages, now_ns)


def _histories(state: State, averages: Mapping[str, Holding], now_ns: int) -> dict[str, _History]:
    return {
        name: _History(averages.get(name, NOTHING), state.holdings.of_namespace(name), now_ns)
        for name in state.namespaces
    }


def _decay(age_ns: int) -> float:
    return float(0.5 ** (max(age_ns, 0) / HALF_LIFE_NS))
