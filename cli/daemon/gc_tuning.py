"""Keeps Python's collector of reference cycles from stalling a server.

State is millions of records without cycles. Scanning it frees nothing, and can outlast an election timeout.
"""

import gc
from typing import NoReturn

from corral.server.server import Server

LOOK_EVERY_S = 0.1
WRITES_PER_SCAN = 500


async def keep_scans_short(server: Server) -> NoReturn:
    gc.freeze()
    # The young generations are kept small, since under overload they fill with requests, but not so small
    # that a scan finds mostly requests under way. A full scan comes after some 100 million objects.
    gc.set_threshold(10_000, 0, 5000)
    # Python counts objects made less objects freed. Where new records replace old ones, that misses how
    # many young ones there are.
    scanned_at = server.state.index
    while True:
        await server.clock.sleep(LOOK_EVERY_S)
        if abs(server.state.index - scanned_at) >= WRITES_PER_SCAN:
            scanned_at = server.state.index
            gc.collect(1)
