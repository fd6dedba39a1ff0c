"""`/v1/metrics`. Anyone gets the node's own figures, and only a token gets those that name a job."""

import asyncio
import time
from urllib.parse import urlencode

from aiohttp import web

from corral.client.routes.call import AgentCall
from corral.client.routes.node_metrics import add_node
from corral.client.routes.task_metrics import add_tasks, namespaces_on
from corral.web.metrics import WITHHELD, Scrape


async def metrics(call: AgentCall) -> web.Response:
    agent = call.agent
    scrape, present = Scrape(call, agent.node.name), sorted(namespaces_on(agent))
    # With `stale`, the servers need no leader to answer.
    targets = [f"/v1/allocations?{urlencode({'namespace': each, 'stale': 'true'})}" for each in present]
    answers = await agent.authorizer.may_read(call.request, targets)
    allowed = {name for name, may_read in zip(present, answers, strict=True) if may_read}
    scrape.add(WITHHELD, len(allowed) < len(present))
    await asyncio.gather(add_node(scrape, agent), add_tasks(scrape, agent, allowed))
    return await scrape.reply(time.time_ns())
