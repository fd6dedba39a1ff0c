"""One team's blocked evaluations in order, kept so that many which cannot fit are passed over as one.

Those with equal demands share a queue. Queues that began at about the same time share a bucket,
whose lower bound is a demand that fits wherever any of theirs does.
"""

import heapq
from collections.abc import Callable, Container, Iterator
from itertools import count
from typing import Generic, TypeVar

from sortedcontainers import SortedDict

from corral.server.leader.queue.ranks import Rank
from corral.server.scheduler.place.demand import Demand, lower_bound_of

QUEUES_PER_BUCKET = 32

M = TypeVar("M")


class DemandQueue(Generic[M]):
    """The evaluations with one demand. A demand is costly to hash, so its queue stands for it."""

    def __init__(self, demand: Demand, bucket: "_Bucket[M]") -> None:
        self.demand, self.allocations = demand, demand.allocations
        self.bucket = bucket
        self.members: SortedDict[Rank, M] = SortedDict()

    @property
    def first(self) -> Rank:
        return self.members.peekitem(0)[0]


class _Bucket(Generic[M]):
    def __init__(self, first: Rank) -> None:
        self.queues: dict[DemandQueue[M], None] = {}
        self.first = first  # or one before it, which has left
        self.lower_bound: Demand | None = None  # worked out when it is wanted


class DemandQueues(Generic[M]):
    def __init__(self) -> None:
        self._by_demand: dict[Demand, DemandQueue[M]] = {}
        self._buckets: dict[_Bucket[M], None] = {}

    def __bool__(self) -> bool:
        return bool(self._by_demand)

    @property
    def first(self) -> Rank:
        """The first rank, or one before it that has left."""
        return min(bucket.first for bucket in self._buckets)

    def queue_for(self, demand: Demand, rank: Rank) -> DemandQueue[M]:
        """Returns the queue in which the caller then puts a member of that rank."""
        if (queue := self._by_demand.get(demand)) is None:
            bucket = next(reversed(self._buckets), None)
            if bucket is None or len(bucket.queues) >= QUEUES_PER_BUCKET:
                bucket = _Bucket(rank)
            queue = self._by_demand[demand] = DemandQueue(demand, bucket)
            self._buckets[bucket] = bucket.queues[queue] = bucket.lower_bound = None
        queue.bucket.first = min(queue.bucket.first, rank)
        return queue

    def remove(self, rank: Rank, queue: DemandQueue[M]) -> None:
        del queue.members[rank]
        if not queue.members:
            del self._by_demand[queue.demand], queue.bucket.queues[queue]
            queue.bucket.lower_bound = None
            if not queue.bucket.queues:
                del self._buckets[queue.bucket]

    def walk(
        self, is_hopeless: Callable[[Demand], bool], given_up: Container[DemandQueue[M]]
    ) -> Iterator[M | None]:
        """Yields members by rank, but none of a hopeless bucket, or a queue in `given_up`.

        None comes after each bucket, for a caller that pauses. Evaluations may come and go meanwhile.
        """
        numbers = count()
        heads: list[tuple[Rank, int, _Bucket[M] | DemandQueue[M]]]
        heads = [(bucket.first, next(numbers), bucket) for bucket in self._buckets]
        heapq.heapify(heads)
        while heads:
            rank, number, item = heapq.heappop(heads)
            if isinstance(item, _Bucket):
                if item.queues and not is_hopeless(self._lower_bound(item)):
                    firsts = [(queue.first, next(numbers), queue) for queue in item.queues]
                    item.first = min(firsts)[0]
                    for first in firsts:
                        if first[2] not in given_up:
                            heapq.heappush(heads, first)
                yield None
                continue
            if member := item.members.get(rank):
                yield member
            if item not in given_up and item.members:
                later = item.members.irange(rank, inclusive=(False, True))
                if following := next(later, None):
                    heapq.heappush(heads, (following, number, item))

    def _lower_bound(self, bucket: _Bucket[M]) -> Demand:
        if bucket.lower_bound is None:
            bucket.lower_bound = lower_bound_of(queue.demand for queue in bucket.queues)
        return bucket.lower_bound
