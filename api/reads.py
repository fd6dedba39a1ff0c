"""Reads and blocking queries.

A read route is a plain function of the state. It gives a `Reading`: the result, the index at which that
last changed, and what to watch for the next change. `read` adds consistency, waiting, filters and headers.
"""

import asyncio
import contextlib
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from aiohttp import web

from corral.api.access.cluster import cluster_header
from corral.api.call import Call, Filtering, Handler
from corral.api.filters.row_filter import RowFilter
from corral.api.pages import Listing, take_filtered_page, take_page, token_for_header
from corral.config.values import duration_s
from corral.fsm.store.state import State
from corral.jobspec.filters.syntax import Expression, parse
from corral.jobspec.findings import invalid
from corral.server.watchers import Topic, Watchers
from corral.web.replies import json_reply, list_reply, text_reply

MAX_WAIT_S = 300.0
# Clients that began to wait together must not all come back together.
JITTER = 1 / 16
# How long news that can wait does so, in the hope of sharing an answer with news that cannot.
LINGER_S = 1.0

R = TypeVar("R")


@dataclass(slots=True)
class NotFound:
    message: str


@dataclass(slots=True)
class Rows(Generic[R]):
    """A list that has no pages."""

    records: Sequence[R]
    view: Callable[[R], Any]
    is_partial: bool = False  # it has only what changed since the caller's index
    full: Callable[[R], Any] | None = None  # what ?filter= sees, if that is more than `view`


@dataclass(slots=True)
class Reading:
    result: object  # NotFound, Rows, a Listing, or what to encode as it is
    index: int
    topics: tuple[Topic, ...]
    key: Hashable = None
    can_wait: bool = False


Reader = Callable[[Call, State], Reading]


class _Modified(Protocol):
    @property
    def modify_index(self) -> int: ...


def newest(state: State, records: Iterable[_Modified]) -> int:
    """Returns the index of a list, whose newest record may have been collected."""
    return max(state.collected_index, max((record.modify_index for record in records), default=0))


def whole_table(state: State, table: str, result: object) -> Reading:
    return Reading(result, state.table_index[table], (table,))


def read(of_state: Reader) -> Handler:
    def reader(call: Call, state: State) -> Reading:
        call.authorize()
        reading = of_state(call, state)
        reading.index = max(reading.index, state.restored_index)  # a restore changed everything
        return reading

    async def handle(call: Call) -> web.StreamResponse:
        after_index, wait_s = call.number("index"), _wait_s(call)
        expression = parse(source) if (source := call.text("filter").strip()) else None
        await call.catch_up()
        await call.pacers.reads.enter()
        reading = reader(call, call.server.state)
        if expression and not isinstance(reading.result, Listing | Rows | list | NotFound):
            call.refuse_filter()
        if reading.index <= after_index:
            reading = await _wait_until(lambda new: new.index > after_index, call, reader, reading, wait_s)
        if reading.can_wait:
            linger_s = min(LINGER_S, wait_s)
            reading = await _wait_until(lambda new: not new.can_wait, call, reader, reading, linger_s)
        return await _reply(call, reading, expression)

    return Filtering(handle)


def _wait_s(call: Call) -> float:
    text = call.text("wait")
    if text in ("", "0", "0s", "0ms"):  # to Nomad, zero asks for the default
        return MAX_WAIT_S
    try:
        return min(duration_s(text), MAX_WAIT_S)
    except ValueError as error:
        raise invalid(f"Invalid wait time: {error}") from None


async def _wait_until(
    is_news: Callable[[Reading], bool], call: Call, reader: Reader, reading: Reading, wait_s: float
) -> Reading:
    server = call.server
    try:
        async with server.clock.timeout(wait_s * (1 + JITTER * random.random())):
            while not is_news(reading):
                # Nothing is awaited between a reading and the watch on it, so no change is missed.
                await _next_change(server.watchers, reading)
                await call.pacers.woken.enter()
                reading = reader(call, server.state)
    except TimeoutError:
        await call.pacers.woken.enter()
        return reader(call, server.state)
    return reading


async def _next_change(watchers: Watchers, reading: Reading) -> None:
    with contextlib.ExitStack() as stack:
        events = [stack.enter_context(watchers.watch(topic, reading.key)) for topic in reading.topics]
        if len(events) == 1:
            await events[0].wait()
            return
        waits = [asyncio.create_task(event.wait()) for event in events]
        for wait in waits:
            stack.callback(wait.cancel)
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)


def read_headers(call: Call, index: int) -> dict[str, str]:
    # Any other answer has been confirmed by the leader.
    silent_s = call.server.raft.last_contact_s if call.flag("stale", bare=True) else 0
    return {
        "X-Nomad-Index": str(index),
        "X-Nomad-KnownLeader": "true" if call.server.raft.leader else "false",
        "X-Nomad-LastContact": str(int(silent_s * 1000)),
    }


async def _reply(call: Call, reading: Reading, expression: Expression | None) -> web.StreamResponse:
    """Sends a reading.

    The index is from before the scan, so a client hears again of whatever changes during it.
    """
    headers = read_headers(call, reading.index) | cluster_header(call.server, call.request)
    match reading.result:
        case NotFound(message):
            return text_reply(404, message, headers)
        case Rows(records, view, is_partial, full):
            if expression:
                records = await _matching(records, RowFilter(expression, view, full))
            if is_partial:
                headers["X-Corral-Partial"] = "true"
            return await list_reply(call.request, records, view, headers)
        case Listing() as listing:
            if expression:
                row_filter = RowFilter(expression, listing.view, listing.full)
                records, next_token = await take_filtered_page(call, listing, row_filter)
            else:
                records, next_token = await take_page(call, listing)
            if next_token:
                headers["X-Nomad-NextToken"] = token_for_header(next_token)
            return await list_reply(call.request, records, listing.view, headers)
        case list(values) if expression:
            return json_reply(await _matching(values, RowFilter(expression, lambda row: row)), headers)
        case value:
            return json_reply(value, headers)


async def _matching(rows: Iterable[R], row_filter: RowFilter[R]) -> list[R]:
    return [row async for row in row_filter.matching(tuple(rows))]
