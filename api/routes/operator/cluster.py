"""The cluster as a whole. The reads answer at once, with or without a leader."""

import os
import platform

from aiohttp import web

from corral import __version__
from corral.api.call import Call
from corral.api.routes.client import to_node
from corral.api.views.servers import RAFT_PROTOCOL, contact_text, member_view
from corral.config.wording import quoted
from corral.jobspec.decoding import Json
from corral.jobspec.findings import invalid
from corral.jobspec.names import REGION
from corral.server.forwarding import Profile
from corral.server.membership import Peer
from corral.server.server import Server
from corral.web.monitor import stream_own_log
from corral.web.replies import json_reply


async def leader(call: Call) -> web.Response:
    return json_reply(call.server.raft.leader or "")


async def peers(call: Call) -> web.Response:
    return json_reply(sorted(call.server.raft.members))


async def regions(_call: Call) -> web.Response:
    return json_reply([REGION])


async def reconcile_summaries(call: Call) -> web.Response:
    """Only catches up, since each summary is written by the command that changes it."""
    await call.server.read_barrier()
    return web.Response()


async def collect_garbage(call: Call) -> web.Response:
    await call.server.collect_garbage()
    return web.Response()


async def members(call: Call) -> web.Response:
    server = call.server
    views = [
        member_view(each.peer, each.status.version if each.status else "")
        for each in await server.membership.health(server.clock)
    ]
    return json_reply({"ServerName": server.name, "ServerRegion": REGION, "ServerDC": "", "Members": views})


async def monitor(call: Call) -> web.StreamResponse:
    """Streams this server's log, or with `?node_id` a node's."""
    server, wanted = call.server, call.text("server_id")
    if call.text("node_id"):
        if wanted:
            raise invalid("Cannot target node and server simultaneously")
        return await to_node(call)
    own_names = "", server.name, f"{server.name}.{REGION}", "leader" if server.raft.is_leader else ""
    if wanted not in own_names:
        raise invalid(f"This is {quoted(server.name)}. For the log of {quoted(wanted)}, ask its own address")
    return await stream_own_log(call)


async def join(_call: Call) -> web.Response:
    """Says in Nomad's shape that nothing was joined, since there is no gossip."""
    advice = "corral has no gossip; change the servers with `corral operator raft add-peer`"
    return json_reply({"num_joined": 0, "error": advice})


async def health(call: Call) -> web.Response:
    """Answers a load balancer: the status is 500 while this server knows of no leader."""
    has_leader = call.server.raft.leader is not None
    known: Json = {
        "server": {"ok": has_leader, "message": "ok" if has_leader else "no leader"},
        "client": {"ok": False, "message": "client not enabled"},
    }
    kinds = [kind for kind in call.query.getall("type", ()) if kind] or ["server"]
    if unknown := [kind for kind in kinds if kind not in known]:
        raise invalid(f"Invalid type: {quoted(unknown[0])} is neither server nor client")
    reply = json_reply({kind: known[kind] for kind in kinds})
    if not all(known[kind]["ok"] for kind in kinds):
        reply.set_status(500)
    return reply


async def agent_self(call: Call) -> web.Response:
    server, raft = call.server, call.server.raft
    itself = Peer(server.address, raft.is_leader, Profile(server.name, not raft.abstains))
    config = {
        "Region": REGION,
        "Datacenter": "",  # only nodes have one
        "NodeName": server.name,
        "AdvertiseAddrs": {"RPC": server.address},
        "Version": {"Version": __version__, "VersionPrerelease": "", "VersionMetadata": "", "Revision": ""},
        "Server": {"Enabled": True},
        "Client": {"Enabled": False},
        "ACL": {"Enabled": call.access.acl},
        "UI": {"Enabled": False, "ShowCLIHints": False},
    }
    return json_reply({"config": config, "member": member_view(itself, __version__), "stats": _stats(server)})


def _stats(server: Server) -> Json:
    """Returns the server's figures, as the strings that Nomad's CLI needs."""
    raft, status = server.raft, server.raft.status
    return {
        "nomad": {
            "server": "true",
            "leader": "true" if raft.is_leader else "false",
            "leader_addr": raft.leader or "",
            "known_regions": "1",
        },
        "raft": {
            "state": "Leader" if raft.is_leader else "Follower" if raft.leader else "Candidate",
            "term": str(raft.term),
            "last_log_index": str(status.last_index),
            "commit_index": str(raft.commit_index),
            "applied_index": str(raft.applied_index),
            "last_contact": contact_text(status) or "never",
            "num_peers": str(sum(member != server.address for member in raft.members)),
            "protocol_version": RAFT_PROTOCOL,
        },
        "runtime": {
            "arch": platform.machine(),
            "cpu_count": str(os.cpu_count()),
            "kernel.name": platform.system().lower(),
            "version": f"python{platform.python_version()}",
        },
    }
