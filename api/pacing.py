"""Keeps each turn of the event loop short, however many requests are ready at once.

A heartbeat, an election and a commit each take several turns. One write can wake thousands of blocking
queries, and if they were all answered in one turn, those would take seconds.
"""

import asyncio
from dataclasses import dataclass, field

from corral.web.pacer import RequestPacer


@dataclass(frozen=True, slots=True)
class Pacers:
    """One server's pacers.

    Each kind of request has its own, so that reads do not wait behind woken queries.
    """

    reads: RequestPacer = field(default_factory=lambda: RequestPacer(16))
    woken: RequestPacer = field(default_factory=lambda: RequestPacer(4))
    # More than `woken`, since each of those answers brings a report, and a report that waits is sent again.
    node_writes: RequestPacer = field(default_factory=lambda: RequestPacer(8))
    node_writes_under_way: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(64))
    scrape: asyncio.Lock = field(default_factory=asyncio.Lock)  # of the metrics, one at a time
    caught_up: asyncio.Event = field(default_factory=asyncio.Event)  # once, since the server started
