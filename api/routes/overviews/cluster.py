"""The cluster as a whole."""

from collections import Counter

from aiohttp import web

from corral.api.call import Call
from corral.api.permissions import NODE_READ, OPERATOR_READ
from corral.api.routes.overviews.paging import slices
from corral.api.siblings import sibling_urls
from corral.api.views import overviews as views
from corral.fsm.conditions.jobs import job_condition
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply


async def cluster(call: Call) -> web.Response:
    """Sums up the cluster. A part that the token may not see is null."""
    server = call.server
    await call.catch_up()
    servers = await server.membership.health(server.clock)
    leader = next((each.peer for each in servers if each.peer.leads), None)
    capacity = await _capacity(call) if NODE_READ.holds(call) else None
    jobs = await _job_counts(call) if call.rights.allows_somewhere("namespace", "list-jobs") else None
    return json_reply(
        {
            "Leader": leader.address if leader else "",
            "Queues": leader.profile.queues if leader and leader.profile else None,
            "Servers": views.server_rows(servers) if OPERATOR_READ.holds(call) else None,
            "Capacity": capacity,
            "Jobs": jobs,
        }
    )


async def _capacity(call: Call) -> Json:
    """Adds up what the nodes offer and hold. One that is down offers nothing."""
    conditions: Counter[str] = Counter()
    total = used = [0] * len(views.RESOURCES)
    async for ids in slices(list(call.server.state.nodes)):
        state = call.server.state
        nodes = list(filter(None, map(state.nodes.get, ids)))
        conditions.update(map(views.node_condition, nodes))
        up = [node.id for node in nodes if node.status == "ready"]
        total = list(map(sum, zip(total, *(views.offered(state.capacity[each]) for each in up), strict=True)))
        used = list(map(sum, zip(used, *(views.held(state.usage[each]) for each in up), strict=True)))
    return {
        "Nodes": conditions,
        "Total": dict(zip(views.RESOURCES, total, strict=True)),
        "Used": dict(zip(views.RESOURCES, used, strict=True)),
    }


async def _job_counts(call: Call) -> Json:
    """Counts the jobs by condition, as their list shows them: without launches."""
    conditions: Counter[str] = Counter()
    running = queued = 0
    async for keys in slices(list(call.server.state.summaries)):
        state, now_ns = call.server.state, call.server.clock.time_ns()
        for job in filter(None, map(state.job, keys)):
            if call.rights.allows("namespace", "list-jobs", name=job.namespace):
                if not job.parent_id:
                    conditions[job_condition(state, job, now_ns).name] += 1
                summary = state.summaries[job.key]
                running, queued = running + summary.total("running"), queued + summary.total("queued")
    return {"Conditions": conditions, "RunningAllocations": running, "QueuedAllocations": queued}


async def siblings(call: Call) -> web.Response:
    """Says where the page can carry on if this server dies."""
    return json_reply({"ClusterID": call.server.state.cluster_id, "URLs": await sibling_urls(call)})
