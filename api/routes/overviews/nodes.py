"""The nodes, and what is held on each."""

from collections.abc import Callable

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.overviews.access import may_read
from corral.api.routes.overviews.allocations import alloc_page
from corral.api.routes.overviews.paging import page, slices
from corral.api.views import overviews as views
from corral.fsm.commands import Refused
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply


async def nodes(call: Call) -> web.Response:
    """Lists nodes by name, with node-9 before node-10."""
    text, condition = call.text("search").lower(), call.text("status")
    await call.catch_up()
    found: list[tuple[str, str]] = []
    async for ids in slices(list(call.server.state.nodes)):
        for node in filter(None, map(call.server.state.nodes.get, ids)):
            words = f"{node.name} {node.datacenter} {node.node_pool} {node.node_class}".lower()
            is_found = text in words or node.id.startswith(text)
            if is_found and (not condition or condition == views.node_condition(node)):
                found.append((_natural_order(node.name), node.id))

    def row_of(key: tuple[str, str]) -> Callable[[], Json] | None:
        state = call.server.state
        return (lambda: views.node_row(state, node)) if (node := state.nodes.get(key[1])) else None

    return await page(call, sorted(found), row_of)


def _natural_order(name: str) -> str:
    stem = name.rstrip("0123456789")
    return stem + name[len(stem) :].zfill(20)


async def node(call: Call) -> web.Response:
    await call.catch_up()
    state = call.server.state
    if (found := state.nodes.get(call.id)) is None:
        raise Refused("not-found", "node not found")
    holdings = [
        views.holding(alloc, is_named=may_read(call, alloc.job))
        for alloc in state.open_allocs_on_node(call.id)
        if alloc.live and (alloc.resources.cores or alloc.resources.devices)
    ]
    usable = list(state.capacity[call.id].core_mhz)
    return json_reply(views.node_row(state, found) | {"UsableCores": usable, "Holdings": holdings})


async def allocs_on_node(call: Call) -> web.Response:
    await call.catch_up()
    ids = [alloc.id for alloc in call.server.state.allocs_on_node(call.id)]
    return await alloc_page(call, ids, views.alloc_row)
