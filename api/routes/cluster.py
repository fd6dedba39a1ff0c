"""The cluster as a whole. The reads answer at once, with or without a leader."""

from aiohttp import web

from corral import __version__
from corral.api.call import REGION, Call
from corral.api.replies import json_reply


async def leader(call: Call) -> web.Response:
    return json_reply(call.server.raft.leader or "")


async def peers(call: Call) -> web.Response:
    return json_reply(sorted(call.server.raft.members))


async def regions(_call: Call) -> web.Response:
    return json_reply([REGION])


async def collect_garbage(call: Call) -> web.Response:
    await call.server.collect_garbage()
    return web.Response()


async def agent_self(call: Call) -> web.Response:
    server = call.server
    return json_reply(
        {
            "config": {
                "Region": REGION,
                "NodeName": server.name,
                "Version": {"Version": __version__},
                "Server": {"Enabled": True},
                "Client": {"Enabled": False},
                "ACL": {"Enabled": False},
                "UI": {"Enabled": False, "ShowCLIHints": False},
            },
            "member": {"Name": f"{server.name}.{REGION}", "Status": "alive", "Tags": {"region": REGION}},
            "stats": {
                "nomad": {
                    "server": "true",
                    "leader": "true" if server.raft.is_leader else "false",
                    "leader_addr": server.raft.leader or "",
                }
            },
        }
    )
