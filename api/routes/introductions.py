"""Makes introduction tokens, and judges the nodes that register with one."""

from aiohttp import web
from msgspec import field

from corral.api.access.identity import denied
from corral.api.access.introductions import REMEDY, Introduction
from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.config.values import duration_s
from corral.fsm.records.base import SECOND, Record
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import ALL_POOLS, DEFAULT_POOL
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

DEFAULT_TTL_S, LONGEST_TTL_S = 300, 1800
MAX_NAME_CHARS = 256  # the token travels in a header


class _IntroductionRequest(Record, frozen=True):
    node_name: str = ""
    node_pool: str = ""
    ttl: int | str = field(default=0, name="TTL")


_REQUEST = Decoder(_IntroductionRequest, ignored=())


@takes(_IntroductionRequest)
async def create(call: Call) -> web.Response:
    asked = await call.body(_REQUEST.decode)
    if asked.node_pool == ALL_POOLS:
        raise invalid(f'NodePool: no node can join "{ALL_POOLS}", which stands for every pool')
    if max(len(asked.node_name), len(asked.node_pool)) > MAX_NAME_CHARS:
        raise invalid(f"NodeName and NodePool have at most {MAX_NAME_CHARS} characters")
    call.subjects = [asked]
    expiry_s = round(call.server.clock.time_ns() / SECOND + min(_seconds(asked.ttl), LONGEST_TTL_S))
    introduction = Introduction(asked.node_name, asked.node_pool or DEFAULT_POOL, expiry_s)
    return json_reply({"JWT": introduction.token(call.access.join_key or "")}, {"Cache-Control": "no-store"})


def _seconds(ttl: int | str) -> float:
    try:
        return (
            DEFAULT_TTL_S if ttl in (0, "", "0s") else duration_s(ttl if isinstance(ttl, str) else f"{ttl}ns")
        )
    except ValueError as error:
        raise invalid(f"TTL: {error}") from None


async def check_introduction(call: Call, node: Node) -> None:
    """Refuses a registration whose introduction token, if it came with one, does not cover it."""
    if introduction := call.introduction:
        if introduction.has_expired(now_ns := call.server.clock.time_ns()):
            await call.catch_up(even_if_stale=True)
        known, pool = call.server.state.nodes.get(node.id), node.node_pool or DEFAULT_POOL
        is_new = known is None or known.node_pool != pool  # apply checks the secret of one that is known
        if objection := introduction.objection_to(node.name, pool, now_ns, is_new=is_new):
            raise denied(f"{objection}. {REMEDY}")
