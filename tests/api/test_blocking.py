import asyncio

import aiohttp
import pytest

from corral.api.app import serve_http
from corral.server import watchers
from support.api import LOOPBACK, eventually, running_server


@pytest.fixture
async def placed(api):
    node = await api.add_node()
    evaluation = await api.run_job()
    (alloc_id,) = await api.ids("allocations")
    return {"node": node["ID"], "eval": evaluation["ID"], "alloc": alloc_id, "record": node}


async def report_running(api, placed):
    await api.report(placed["record"], placed["alloc"], "running")


async def change_job(api, _placed):
    await api.run_job(Priority=60)


async def shut_node(api, placed):
    await api.put(f"node/{placed['node']}/eligibility", {"Eligibility": "ineligible"})


async def describe_namespace(api, _placed):
    await api.put("namespace/default", {"Description": "ours"})


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("jobs", report_running),
        ("job/web", change_job),
        ("job/web/versions", change_job),
        ("job/web/summary", report_running),
        ("job/web/allocations", report_running),
        ("job/web/evaluations", change_job),
        ("nodes", shut_node),
        ("node/{node}", shut_node),
        ("node/{node}/allocations", report_running),
        ("evaluations", change_job),
        ("evaluation/{eval}/allocations", change_job),
        ("allocations", report_running),
        ("allocation/{alloc}", report_running),
        ("namespaces", describe_namespace),
        ("namespace/default", describe_namespace),
    ],
)
async def test_a_change_ends_the_wait_and_raises_the_index(api, placed, path, change):
    path = path.format(**placed)
    before = await api.call("GET", path)
    waiting = await api.block(path)

    await change(api, placed)

    after = await waiting
    assert after.index > before.index
    assert after.json != before.json
    assert len(api.server.watchers) == 0


async def test_an_evaluation_is_watched_with_its_relatives(api):
    waiting = await api.block(f"evaluation/{(await api.run_job())['ID']}?related=true")

    await api.add_node()

    assert (await waiting).json["RelatedEvals"][0]["Status"] == "complete"


async def test_a_missing_job_blocks_until_it_comes_and_a_present_one_until_it_goes(api):
    coming = await api.block("job/web")
    await api.run_job(Type="system")
    came = await coming
    going = await api.block("job/web")
    await api.call("DELETE", "job/web?purge=true")
    went = await going

    assert (came.status, went.status) == (200, 404)
    assert went.index > came.index


async def test_when_the_wait_is_over_the_same_answer_comes(api, placed):
    before = await api.call("GET", "job/web")
    await api.run_job("other")
    await report_running(api, placed)

    after = await api.call("GET", f"job/web?index={before.index}&wait=10ms")

    assert (after.index, after.json) == (before.index, before.json)
    assert (after.headers["X-Nomad-KnownLeader"], after.headers["X-Nomad-LastContact"]) == ("true", "0")


async def test_a_client_that_leaves_ends_its_query(api):
    waiting = await api.block("job/web/allocations")

    waiting.cancel()

    await eventually(lambda: len(api.server.watchers) == 0)
    assert waiting.cancelled()


async def test_too_many_queries_get_429(api, monkeypatch):
    monkeypatch.setattr(watchers, "MAX_WATCHERS", 0)

    reply = await api.call("GET", "jobs?index=1")

    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")


async def test_closing_does_not_wait_for_blocking_queries(tmp_path):
    async with running_server(tmp_path / "data") as server, aiohttp.ClientSession() as session:
        async with serve_http(server, host=LOOPBACK, port=0) as port:
            waiting = asyncio.ensure_future(session.get(f"http://{LOOPBACK}:{port}/v1/jobs?index=1"))
            await eventually(lambda: len(server.watchers) == 1)

        with pytest.raises(aiohttp.ClientConnectionError):
            await waiting
        assert len(server.watchers) == 0
