"""Remembers recent writes, so that a retry is not a second write."""

from collections import OrderedDict
from collections.abc import Iterable

from corral.fsm.commands import Outcome
from corral.fsm.records.base import Record

# A server stops retrying after seconds; this many writes take longer than that at any rate that a
# cluster can commit. A count, unlike an age, does not depend on the leaders' clocks.
REMEMBERED = 100_000


class Request(Record, frozen=True):
    id: bytes
    outcome: Outcome


class RecentRequests:
    def __init__(self) -> None:
        self._outcomes: OrderedDict[bytes, Outcome] = OrderedDict()

    def outcome(self, request_id: bytes) -> Outcome | None:
        return self._outcomes.get(request_id)

    def remember(self, request_id: bytes, outcome: Outcome) -> None:
        """When full, the oldest is forgotten."""
        self._outcomes[request_id] = outcome
        if len(self._outcomes) > REMEMBERED:
            self._outcomes.popitem(last=False)

    def capture(self) -> Iterable[Request]:
        """As they are now, oldest first. The records are built only when they are read."""
        return map(Request, list(self._outcomes), list(self._outcomes.values()))
