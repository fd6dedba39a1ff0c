"""The servers themselves: list them, add one, remove one, or move the lead."""

import uuid

from aiohttp import web

from corral.api.call import REGION, Call
from corral.api.replies import HttpError, json_reply
from corral.config import values


async def configuration(call: Call) -> web.Response:
    if not call.flag("stale", bare=True):
        await call.server.read_barrier()
    servers = [
        {
            "ID": _id_of(peer.address),
            "Node": f"{peer.profile.name}.{REGION}" if peer.profile else "(unknown)",
            "Address": peer.address,
            "Leader": peer.leads,
            "Voter": peer.profile is None or peer.profile.votes,
            "RaftProtocol": "3",
        }
        for peer in await call.server.membership.peers()
    ]
    return json_reply({"Index": 0, "Servers": servers})  # Nomad's is always 0 too


async def add_peer(call: Call) -> web.Response:
    await call.server.membership.add(_required_peer(call))
    return web.Response()


async def remove_peer(call: Call) -> web.Response:
    await call.server.membership.remove(_required_peer(call))
    return web.Response()


async def transfer_leadership(call: Call) -> web.Response:
    raft, peer = call.server.raft, _peer(call)
    await call.server.read_barrier()
    before = raft.leader or ""
    await call.server.membership.transfer_leadership(peer)
    after = peer or raft.leader or ""
    return json_reply(
        {
            "From": {"Address": before, "ID": _id_of(before)},
            "To": {"Address": after, "ID": _id_of(after)},
            "Noop": before == after,
            "Err": None,
        }
    )


def _id_of(address: str) -> str:
    """A server is known by its address. Nomad's tools expect a UUID as well."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"raft://{address}"))


def _peer(call: Call) -> str | None:
    address, peer_id = call.text("address"), call.text("id")
    if address and peer_id:
        raise HttpError(400, "Give either ?address or ?id, not both")
    if peer_id:
        for member in call.server.raft.members:
            if _id_of(member) == peer_id:
                return member
        raise HttpError(404, "No member of the cluster has that id")
    try:
        return str(values.address(address)) if address else None
    except ValueError as error:
        raise HttpError(400, f"Invalid address: {error}") from None


def _required_peer(call: Call) -> str:
    if peer := _peer(call):
        return peer
    raise HttpError(400, "Give ?address with the server's Raft address, as HOST:PORT")
