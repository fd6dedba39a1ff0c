"""Lists, shows, writes and deletes node pools."""

import re

from aiohttp import web
from msgspec.structs import replace

from corral.api.access.identity import denied
from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes.jobs import job_listing
from corral.api.routes.nodes import node_listing
from corral.config.wording import quoted
from corral.fsm.commands import DeleteNodePool, PutNodePool
from corral.fsm.levels import POOL_SCHEDULING_LEVEL
from corral.fsm.records.node_pool import ALL_POOLS, NodePool
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.web.replies import write_reply

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_POOL = Decoder(NodePool, ignored=("NodeIdentityTTL",))  # nodes here have secrets, and no identities
_MISSING = NotFound("node pool not found")


def list_pools(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda state: state.node_pools, call.text("prefix"), lambda pool: pool.name)
    listing.keep = lambda pool: call.rights.allows("node_pool", "read", name=pool.name)
    return whole_table(state, "node_pools", listing)


def get_pool(call: Call, state: State) -> Reading:
    return whole_table(state, "node_pools", state.node_pools.get(call.id) or _MISSING)


def list_nodes(call: Call, state: State) -> Reading:
    listing = node_listing(call)
    listing.keep = lambda node: call.id in (ALL_POOLS, node.node_pool)
    return whole_table(state, "nodes", listing if call.id in state.node_pools else _MISSING)


def list_jobs(call: Call, state: State) -> Reading:
    return whole_table(state, "jobs", job_listing(call, call.id) if call.id in state.node_pools else _MISSING)


@takes(NodePool)
async def put(call: Call) -> web.Response:
    pool = await call.body(_POOL.decode)
    name = pool.name or call.id
    if call.id not in ("", name):
        raise invalid(f"Name: {quoted(name)} is not the node pool in the path")
    if not call.rights.allows("node_pool", "write", name=name):
        raise denied()
    if not (_NAME.fullmatch(name) or name in call.server.state.node_pools):  # a node may have made it
        raise invalid(f"Name: {quoted(name)} must be 1 to 128 letters, digits, dashes and underscores")
    if pool.overrides:
        await call.server.upgrades.require(POOL_SCHEDULING_LEVEL, "A pool's SchedulerConfiguration")
    return write_reply(await call.write(PutNodePool(replace(pool, name=name))))


async def delete(call: Call) -> web.Response:
    return write_reply(await call.write(DeleteNodePool(call.id)))
