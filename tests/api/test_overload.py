"""Too many writes are held or refused, and nodes are still heard. `bench/overload.py` does it for real."""

import asyncio
import json
import re
from contextlib import closing

import pytest
from yarl import URL

from corral.api import admission
from corral.api.admission import (
    MAX_UNDER_WAY,
    MAX_WAIT_S,
    MAX_WAITING,
    NEVER_HELD,
    REFUSALS_PER_TURN,
    WRITES_PER_TURN,
    Admission,
)
from corral.api.app import _ServerApi
from corral.api.routes.table import ROUTER
from corral.fsm.commands import ConfigureScheduler, RegisterJob, StopJob
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.server.errors import Busy
from corral.server.io.virtual_time import VirtualClock
from corral.server.leader import leader
from support.api import eventually, job_json
from support.builders import make_job
from support.cluster import Cluster
from support.counting import count_calls
from support.virtual_time import virtual_time


@virtual_time
async def test_a_burst_goes_in_over_several_turns_and_in_order():
    gate, entered = Admission(VirtualClock(), lambda: 0), []

    async def write(number):
        await gate.enter()
        entered.append(number)

    writes = [asyncio.create_task(write(number)) for number in range(100)]
    while len(entered) < len(writes):
        before = len(entered)
        await asyncio.sleep(0)
        assert len(entered) - before <= WRITES_PER_TURN

    assert entered == list(range(100))


@virtual_time
async def test_writes_wait_for_commits_and_one_too_many_is_refused_at_once():
    clock, under_way = VirtualClock(), MAX_UNDER_WAY
    gate = Admission(clock, lambda: under_way)
    left, *writes = (asyncio.create_task(gate.enter()) for _ in range(MAX_WAITING))
    await asyncio.sleep(1)
    assert not any(each.done() for each in writes)

    with pytest.raises(Busy, match=f"limit of {MAX_WAITING} waiting writes"):
        await gate.enter()
    assert clock.monotonic() == 1

    left.cancel()
    under_way = 0
    await asyncio.gather(*writes)


@virtual_time
async def test_a_flood_is_refused_over_several_turns():
    gate, refused = Admission(VirtualClock(), lambda: MAX_UNDER_WAY), []

    async def write():
        with pytest.raises(Busy) as raised:
            await gate.enter()
        refused.append(raised.value)

    writes = [asyncio.create_task(write()) for _ in range(MAX_WAITING + 1000)]
    await asyncio.sleep(0)
    assert len(refused) == REFUSALS_PER_TURN
    await asyncio.sleep(0.01)
    assert len(refused) == 1000

    await asyncio.gather(*writes)


@virtual_time
async def test_a_write_does_not_wait_for_ever():
    clock = VirtualClock()

    with pytest.raises(Busy, match="waited for the limit of 2 s"):
        await Admission(clock, lambda: MAX_UNDER_WAY).enter()

    assert clock.monotonic() == pytest.approx(MAX_WAIT_S, abs=0.01)


async def test_while_users_writes_are_refused_nodes_and_readers_are_served(api, monkeypatch):
    monkeypatch.setattr(admission, "MAX_UNDER_WAY", 1)
    monkeypatch.setattr(admission, "MAX_WAIT_S", 0)
    commit, serve = asyncio.Event(), api.server._forwarder._serve

    async def stall_once(request):
        monkeypatch.setattr(api.server._forwarder, "_serve", serve)
        await commit.wait()
        return await serve(request)

    monkeypatch.setattr(api.server._forwarder, "_serve", stall_once)
    slow = asyncio.create_task(api.put("jobs", {"Job": job_json("slow")}))
    await eventually(lambda: api.server.writes_under_way)

    refused = await api.call("PUT", "jobs", {"Job": job_json("refused")})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
    assert (await api.call("PUT", "jobs", data=b"not even read")).status == 429
    node = await api.add_node()
    await api.put(f"node/{node['ID']}/heartbeat", {"SecretID": node["SecretID"]})
    assert await api.ids("jobs") == []

    commit.set()
    await slow
    await api.put("jobs", {"Job": job_json("later")})
    assert await api.ids("jobs") == ["later", "slow"]


async def test_a_write_for_which_there_is_no_room_is_refused_without_a_handler(api, monkeypatch):
    node = await api.add_node()
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(api.url).port)

    async def status_of(path, body, *, held_back=0):
        data = json.dumps(body).encode()
        request = b"PUT /v1/%b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
        request %= path.encode(), len(data), data
        writer.write(request[: len(request) - held_back])
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        writer.write(request[len(request) - held_back :])
        return int(head.split()[1])

    with closing(writer):
        assert await status_of("jobs", {"Job": job_json("before")}) == 200
        handled = count_calls(monkeypatch, _ServerApi, "_route")
        monkeypatch.setattr(admission, "MAX_WAITING", 0)

        assert [await status_of("jobs", {"Job": job_json("shed")}) for _ in range(100)] == [429] * 100
        assert not handled
        assert await status_of(f"node/{node['ID']}/heartbeat", {"SecretID": node["SecretID"]}) == 200
        assert await status_of("nowhere", {}) == 404
        assert await status_of("jobs", {"Job": job_json("in-two-parts")}, held_back=5) == 429

        monkeypatch.undo()
        assert await status_of("jobs", {"Job": job_json("later")}) == 200
    assert await api.ids("jobs") == ["before", "later"]


@virtual_time
async def test_no_server_takes_a_job_while_the_scheduler_is_far_behind(monkeypatch):
    monkeypatch.setattr(leader, "MAX_READY_EVALS", 2)
    async with Cluster() as cluster:
        cluster.leader.leader.worker._unpaused.clear()  # as if it were slow
        for job_id in "ab":
            await cluster.leader.write(RegisterJob(make_job(job_id)))

        for server in cluster.servers.values():
            with pytest.raises(Busy, match="limit of 2 evaluations"):
                await server.write(RegisterJob(make_job("refused")))
        await cluster.leader.write(StopJob("default", "a"))

        await cluster.leader.write(ConfigureScheduler(SchedulerConfig(pause_eval_broker=True), None))
        await cluster.leader.write(RegisterJob(make_job("c")))
        assert [job_id for _, job_id in cluster.state.job_versions] == ["a", "b", "c"]


def test_each_route_that_is_never_held_exists():
    assert {(route.method, route.path) for route in ROUTER.routes} >= NEVER_HELD
