"""`/v1/metrics`. It answers anyone, with or without a leader, but names only what the caller may list."""

from contextlib import suppress

from aiohttp import web

from corral.api.access.identity import rights_of
from corral.api.access.rights import Rights
from corral.api.call import Call
from corral.api.metrics import jobs, nodes, queue, servers
from corral.fsm.commands import Refused
from corral.server.leader.leader import Leader
from corral.web.metrics import WITHHELD, Scrape


async def metrics(call: Call) -> web.Response:
    server = call.server
    scrape = Scrape(call, server.name)
    asked_at_ns, peers = await server.membership.recent_health(server.clock.machine)
    async with call.pacers.scrape:
        servers.add_own(scrape, server)
        servers.add_peers(scrape, peers, asked_at_ns, is_leader=server.leader is not None)
        if leader := server.leader:
            await _add_cluster(scrape, call, leader)
        return await scrape.reply(server.clock.time_ns())


async def _add_cluster(scrape: Scrape, call: Call, leader: Leader) -> None:
    state = call.server.state
    await leader.census.refresh()
    rights = _rights(call)
    namespaces = {name for name in state.namespaces if rights.allows("namespace", "list-jobs", name=name)}
    sees_nodes = rights.allows("node", "read")
    scrape.add(WITHHELD, not sees_nodes or len(namespaces) < len(state.namespaces))
    queue.add_evaluations(scrape, leader)
    await jobs.add_jobs(scrape, leader.census, namespaces)
    await queue.add_teams(scrape, state, leader, namespaces)
    await nodes.add_nodes(scrape, state, leader, by_name=sees_nodes)
    if sees_nodes:
        queue.add_pools(scrape, state, leader)


def _rights(call: Call) -> Rights:
    """Judges the token. One that is not valid counts as none, so that a server's health is still seen."""
    call.authorize()  # which notices a bootstrap
    if not call.access.acl:
        return call.rights
    if call.secret:
        with suppress(Refused):
            server = call.server
            return rights_of(server.state, call.secret, server.clock.time_ns(), node_id="", alloc_id="")
    return Rights()
