"""Whatever is sent to a write route is refused and leaves nothing, or is stored and does no harm.

For a longer search: PROPERTY_SEED=1 PROPERTY_SCALE=50 .venv/bin/pytest tests/system/fuzz
"""

import asyncio
import logging
from contextlib import AsyncExitStack

import pytest
from hypothesis import Phase, given

from corral.api.routes import absent
from corral.api.routes.table import ROUTER
from corral.fsm.store import snapshot
from corral.fsm.store.consistency import inconsistencies
from support.invariants import records
from support.properties import seeded
from system.fuzz.mutations import Request, escaped, requests
from system.fuzz.samples import REFUSED, SAMPLES
from system.fuzz.stage import staged

WRITES = {
    f"{route.method} {route.path.removeprefix('/v1/')}": route
    for route in ROUTER.routes
    if route.method != "GET" and route not in absent.ROUTES
}
# What shows a record of each table, by the table's name: lists, and routes for each id.
READS = {
    "namespaces": (["namespaces"], []),
    "node_pools": (["node/pools"], []),
    "variables": (["vars?namespace=*"], []),
    "host_volumes": (["volumes?type=host&namespace=*"], []),
    "volume_claims": (["volumes/claims?namespace=*"], []),
    "acl": (["acl/tokens", "acl/policies", "acl/policy/ops", "acl/roles"], []),
    "auth_methods": (["acl/auth-methods"], []),
    "binding_rules": (["acl/binding-rules"], []),
    "evals": (["evaluations?namespace=*"], []),
    "deployments": (["deployments?namespace=*"], []),
    "services": (["services?namespace=*", "service/web"], []),
    "nodes": (["nodes?resources=true&os=true"], ["node/{}"]),
    "allocs": (["allocations?namespace=*&resources=true"], ["allocation/{}"]),
    "jobs": (
        ["jobs?namespace=*&meta=true&per_page=1", "scaling/policies?namespace=*"],
        ["job/{}/versions?diffs=true", "job/{}/scale?", "job/{}/explain?"],
    ),
}


@pytest.fixture(scope="module")
def on_stage():
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        stage = runner.run(stack.enter_async_context(staged()))
        yield lambda work, *args: runner.run(work(stage, *args))
        runner.run(stack.aclose())


async def judge(stage, route, request, caplog):
    """Gives the reply."""
    await stage.reset()
    caplog.clear()
    leader = stage.leader
    term, index, before = leader.raft.term, leader.state.index, stage.frames()

    reply = await stage.send(route, request)
    await stage.settle()

    assert reply.status < 500 or (reply.status == 501 and "corral" in reply.text), reply.text
    if reply.status >= 400:
        assert stage.frames() == before, f"something was left behind by: {reply.text}"
    elif leader.state.index != index:
        await stage.report("failed")
        await read_back(stage, index)
        restored = snapshot.restore(stage.frames())
        assert list(inconsistencies(restored)) == []
        assert all(records(each.state) == records(restored) for each in stage.cluster.servers.values())
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR], caplog.text
    assert leader.state.incoming is None
    assert (stage.cluster.leader, leader.raft.term) == (leader, term)
    return reply


async def read_back(stage, index):
    state = stage.leader.state
    changed = {
        "nodes": [each.id for each in state.nodes.values() if each.modify_index > index],
        "allocs": [each.id for each in state.allocs.by_id.values() if each.modify_index > index][:1],
    }
    paths = []
    for table, (lists, singles) in READS.items():
        if state.table_index[table] > index:
            paths += [*lists, *(path.format(each) for path in singles for each in changed.get(table, ()))]
    for (namespace, job_id), summary in state.summaries.items():
        if max(summary.modify_index, summary.status_index) > index:
            name = escaped(job_id).replace("/", "%2F")
            paths += [f"{path.format(name)}&namespace={namespace}" for path in READS["jobs"][1]]
    for path in paths:
        reply = await stage.api.call("GET", path)
        assert reply.status == 200 or (reply.status, path) == (404, "acl/policy/ops"), (path, reply.text)
    async with stage.api.session.get(
        f"{stage.api.url}/v1/event/stream?namespace=*&index={index + 1}"
    ) as events:
        assert events.status == 200 and await events.content.readany()


@pytest.mark.parametrize("name", WRITES)
def test_a_write_route(name, on_stage, caplog):
    route, sample = WRITES[name], SAMPLES.get(name) or REFUSED.get(name)
    assert sample, "a new write route needs a valid request in samples.py"
    for body in sample.bodies:
        reply = on_stage(judge, route, Request(sample.id, sample.query, body), caplog)
        assert (reply.status >= 400) == (name in REFUSED), reply.text

    @seeded(sample.examples, phases=[Phase.generate])  # a request is near a valid one, so needs no shrinking
    @given(requests(sample).filter(lambda request: not changes_servers(name, request)))
    def generated(request):
        on_stage(judge, route, request, caplog)

    generated()


def changes_servers(name, request):
    """Without a successor's name, this route is meant to cause an election."""
    return name.endswith("transfer-leadership") and not request.query["address"]
