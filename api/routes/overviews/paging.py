"""Goes through many keys without holding the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from aiohttp import web

from corral.api.call import Call
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply

ROWS_PER_PAGE = 50
KEYS_PER_SLICE = 1000

K = TypeVar("K")


async def slices(keys: Sequence[K]) -> AsyncIterator[Sequence[K]]:
    """Yields keys a slice at a time. The state moves on between two, so a key's record may be gone."""
    for start in range(0, len(keys), KEYS_PER_SLICE):
        yield keys[start : start + KEYS_PER_SLICE]
        await asyncio.sleep(0)


async def page(
    call: Call, keys: Sequence[K], row_of: Callable[[K], Callable[[], Json] | None]
) -> web.Response:
    """Answers with one page. `row_of` says whether and how a key is listed. A token is a key's position."""
    place = call.number("next_token", 2**32)
    rows: list[Json] = []
    async for some in slices(keys[place:]):
        for key in some:
            if view := row_of(key):
                if len(rows) == ROWS_PER_PAGE:
                    return json_reply(rows, {"X-Nomad-NextToken": str(place)})
                rows.append(view())
            place += 1
    return json_reply(rows)
