"""The routes that a node's agent answers. A server only finds the node."""

from collections.abc import Callable
from typing import TypeVar

from aiohttp import web

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.fsm.records.node import SIMULATED, Node
from corral.fsm.store.state import State
from corral.jobspec.findings import invalid
from corral.web.node_metadata import MetadataChange, read_metadata_change
from corral.web.relay import MAX_RELAYED_BODY_BYTES, MISDIRECTED, NODE_HEADER, describe_node, relay
from corral.web.replies import HttpError
from corral.web.task_control import RestartRequest, SignalRequest

T = TypeVar("T")


async def to_alloc(call: Call) -> web.StreamResponse:
    def find(state: State) -> Node:
        if (alloc := state.allocs.get(call.id)) is None:
            raise HttpError(404, "alloc not found")
        return reachable(state, alloc.node_id)

    return await _forward(call, find, await _body(call))


@takes(RestartRequest)
async def restart(call: Call) -> web.StreamResponse:
    return await to_alloc(call)


@takes(SignalRequest)
async def signal(call: Call) -> web.StreamResponse:
    return await to_alloc(call)


async def to_node(call: Call) -> web.StreamResponse:
    return await _forward(call, _named(call.text("node_id")), await _body(call))


@takes(MetadataChange)
async def apply_metadata(call: Call) -> web.StreamResponse:
    body = await _body(call)
    return await _forward(call, _named(read_metadata_change(body).node_id or call.text("node_id")), body)


def _named(node_id: str) -> Callable[[State], Node]:
    if not node_id:
        raise invalid("This is a server, so say which node is meant, with ?node_id=")
    return lambda state: reachable(state, node_id)


async def _body(call: Call) -> bytes:
    return b"".join([chunk async for chunk in call.stream(MAX_RELAYED_BODY_BYTES)])


async def _forward(call: Call, find: Callable[[State], Node], body: bytes) -> web.StreamResponse:
    async with call.tunnels.link_to(await found(call, find)) as link:
        return await relay(call.request, link, call.request.rel_url.raw_path_qs, body)


async def found(call: Call, find: Callable[[State], T]) -> T:
    """Returns what `find` sees in the state, which the caller is then known to have the permission for."""
    if NODE_HEADER in call.request.headers:  # to pass it on again would never end
        raise HttpError(MISDIRECTED, "This is a server, and the request was meant for a node")
    try:
        find(call.server.state)  # with no barrier, so that logs can be read without a leader
    except HttpError:
        await call.server.read_barrier()  # this server may only be behind
    call.authorize()  # it may have been judged without knowing the allocation's namespace
    return find(call.server.state)


def reachable(state: State, node_id: str) -> Node:
    if (node := state.nodes.get(node_id)) is None:
        raise HttpError(404, "node not found")
    if node.status == "down":
        raise HttpError(503, f"{describe_node(node)} is down")
    if not node.http_addr:
        cause = "is simulated, and " if SIMULATED in node.attributes else ""
        raise HttpError(503, f"{describe_node(node)} {cause}has no HTTP address")
    return node
