"""The agent and the servers: what it believes, and what it tells them."""

import asyncio
import os
import stat
import sys

import pytest

from corral.client.agent import Agent
from corral.client.errors import AgentError
from corral.client.state.store import Store
from support.agent_bench import MS, SLEEPER, events, forever, shell
from support.processes import eventually, is_running

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


async def test_a_node_keeps_its_identity_and_keeps_it_private(bench, servers):
    await servers.settle()
    await bench.stop()
    await bench.start()
    await servers.settle()

    first, second = servers.registrations
    assert (first["ID"], first["SecretID"]) == (second["ID"], second["SecretID"])
    assert stat.S_IMODE((bench.data_dir / "state").stat().st_mode) == 0o700
    assert stat.S_IMODE((bench.data_dir / "state/identity.json").stat().st_mode) == 0o600


async def test_a_second_agent_cannot_share_the_data_directory(bench):
    with pytest.raises(AgentError, match="another node agent is using this data directory"):
        async with Agent.open(bench.settings):
            pass


async def test_a_forgotten_node_registers_again_and_follows_the_new_servers(idle_bench, servers):
    servers.ttl_ns, servers.index = 600 * MS, 1000
    await idle_bench.start()
    old = servers.place(shell("t", "echo $$; exec sleep 600"))
    [pid] = await idle_bench.pids(old, "t")

    servers.allocs, servers.index, servers.knows_node = {}, 1, False

    await servers.settle()
    await eventually(lambda: len(servers.registrations) == 2)
    await eventually(lambda: not is_running(pid))


async def test_a_missed_heartbeat_moves_the_blocking_query_off_a_frozen_server(
    idle_bench, servers, monkeypatch
):
    monkeypatch.setattr(
        "corral.client.agent._WAIT_S", 3600
    )  # so that its own timeout cannot be what moves it
    servers.ttl_ns = 600 * MS
    await idle_bench.start()

    servers.frozen_port = await eventually(lambda: servers.watched_port)

    await servers.settle()
    assert servers.watched_port != servers.frozen_port


async def test_it_follows_a_cluster_that_was_recovered_at_a_lower_index(bench, servers):
    forgotten = servers.place(shell("t", "echo $$; exec sleep 600"))
    await servers.reaches(forgotten, "running")
    (pid,) = await bench.pids(forgotten, "t")
    await servers.settle()

    servers.allocs, servers.index = {}, 0
    new = servers.place(shell("t", "exec sleep 600"))

    await servers.reaches(new, "running")
    await eventually(lambda: not is_running(pid))


async def test_reports_outlast_an_outage_and_one_unknown_allocation(bench, servers):
    script = f"{bench.once_marked('go')}; echo $$"
    gone, *kept = allocs = [servers.place(shell("t", script)) for _ in range(5)]
    for alloc in allocs:
        await servers.reaches(alloc, "running")

    servers.away = True
    bench.add_mark("go")
    pids = [pid for alloc in allocs for pid in await bench.pids(alloc, "t")]
    await eventually(lambda: servers.refusals and not any(map(is_running, pids)))
    del servers.allocs[gone]
    servers.away = False

    for alloc in kept:
        await servers.reaches(alloc, "complete")
    await servers.settle()
    assert servers.reports[gone]["ClientStatus"] == "running"


async def test_a_report_that_was_overtaken_is_sent_again(bench, servers):
    alloc = servers.place(shell("t", "exec sleep 600"))
    await servers.reaches(alloc, "running")

    servers.change(alloc, ClientStatus="pending")

    await eventually(lambda: servers.allocs[alloc]["ClientStatus"] == "running")
    assert events(servers.reports[alloc]["TaskStates"]["t"]).count("Started") == 1


async def test_a_lost_allocation_is_killed_and_reported(bench, servers):
    alloc = servers.place(shell("t", "echo $$; exec sleep 600"))
    [pid] = await bench.pids(alloc, "t")
    await servers.reaches(alloc, "running")

    servers.change(alloc, DesiredStatus="stop", ClientStatus="lost")

    await servers.reaches(alloc, "complete")
    assert not is_running(pid)


@pytest.mark.parametrize(
    ("listed", "reported"),
    [
        pytest.param({"DesiredStatus": "stop"}, "complete", id="stopped before the node heard of it"),
        pytest.param({"ClientStatus": "complete"}, None, id="already ended"),
        pytest.param({"ClientStatus": "running"}, "failed", id="started, by the servers' account only"),
        pytest.param({"Job": {"TaskGroups": 7}}, "failed", id="unreadable"),
    ],
)
async def test_an_allocation_that_must_not_start(bench, servers, listed, reported):
    alloc = servers.place(shell("t", bench.mark("ran")), **listed)

    await servers.settle()

    assert servers.reports.get(alloc, {}).get("ClientStatus") == reported
    assert bench.trail == []


@pytest.mark.parametrize(
    "claim",
    [
        pytest.param({"ports": [("http", 20001)]}, id="a port"),
        pytest.param(
            {"cores": [min(os.sched_getaffinity(0)) if sys.platform == "linux" else 0]}, id="a core"
        ),
        pytest.param({"Name": "job.group[7]"}, id="its place in the job"),
        pytest.param({"memory_mb": 0.6}, id="more memory than is left"),
    ],
)
async def test_a_new_allocation_waits_for_a_stopping_one_that_holds(idle_bench, servers, claim):
    bench, node = idle_bench, (await idle_bench.start()).node
    if "memory_mb" in claim:
        claim = {"memory_mb": int(claim["memory_mb"] * node.node_resources.memory.memory_mb)}
    lingering = forever(bench.mark("old"), f"{bench.once_marked('go')}; {bench.mark('old-ends')}")
    old = servers.place(shell("t", lingering, KillTimeout=10**11), **claim)
    await bench.marked("old")

    new = servers.place(shell("t", bench.mark("new")), **claim)
    servers.change(old, DesiredStatus="stop")
    await servers.settle()  # what collides with nothing does not wait
    bench.add_mark("go")

    await servers.reaches(new, "complete")
    assert bench.trail == ["old", "go", "old-ends", "new"]


@needs_proc
async def test_a_clean_stop_kills_tasks_and_their_daemons_and_reports_them_failed(bench, servers):
    script = f"setsid sh -c 'echo $PPID $$; exec sleep 600' & {forever()}"
    alloc = servers.place(shell("t", script), shell("after", bench.mark("ran"), "poststop"), kind="service")
    pids = await bench.pids(alloc, "t")

    await bench.stop()

    assert servers.reports[alloc]["ClientStatus"] == "failed"
    assert not any(map(is_running, pids))
    assert bench.trail == []


async def test_a_task_that_finished_unreported_is_reported_at_the_next_start(
    bench, servers, monkeypatch, caplog
):
    caplog.set_level("INFO", "corral.client")
    monkeypatch.setattr("corral.client.agent._LAST_REPORTS_S", 0.01)
    alloc = servers.place(shell("t", f"{bench.once_marked('go')}; {bench.mark('ran')}"))
    await servers.reaches(alloc, "running")
    servers.away = True
    bench.add_mark("go")
    await eventually(lambda: f"allocation {alloc} is complete" in caplog.text)
    await bench.stop()

    servers.away = False
    await bench.start()

    await servers.reaches(alloc, "complete")
    await servers.settle()
    assert bench.trail == ["go", "ran"]


async def test_an_allocation_is_forgotten_once_the_servers_know_it_has_ended(bench, servers):
    alloc = servers.place(shell("t", "true"))
    await servers.reaches(alloc, "complete")
    await servers.settle()
    await bench.stop()

    with Store.open(bench.data_dir) as store:
        assert alloc not in [progress.report.id for progress in store.load()]


async def test_an_allocation_that_trips_a_bug_fails_alone(bench, servers, monkeypatch):
    bystander = servers.place(shell("t", SLEEPER))
    await servers.reaches(bystander, "running")
    monkeypatch.setattr("corral.client.task.runner.terminated", lambda *_: 1 / 0)
    alloc = servers.place(shell("a", bench.once_marked("go")), shell("b", SLEEPER))
    [pid] = await bench.pids(alloc, "b")

    bench.add_mark("go")

    await servers.reaches(alloc, "failed")
    monkeypatch.undo()
    await servers.settle()
    assert not is_running(pid) and is_running(*await bench.pids(bystander, "t"))


async def test_a_task_that_cannot_be_stopped_does_not_hold_up_the_agents_exit(bench, servers, monkeypatch):
    monkeypatch.setattr("corral.client.alloc.manager._STOP_SLACK_S", 0.01)
    monkeypatch.setattr(
        "corral.client.drivers.raw_exec._Process.send", lambda *_, **__: asyncio.Event().wait()
    )
    alloc = servers.place(shell("t", SLEEPER, KillTimeout=0))
    await servers.reaches(alloc, "running")

    await bench.stop()

    assert servers.reports[alloc]["ClientStatus"] == "running"
    monkeypatch.undo()
    await bench.start()
    await servers.reaches(alloc, "failed")


async def test_a_sole_tenant_waits_for_whatever_is_still_stopping(bench, servers):
    old = servers.place(shell("t", forever(bench.mark("old"), f"sleep 0.2; {bench.mark('old-ends')}")))
    await bench.marked("old")

    servers.change(old, DesiredStatus="stop")
    new = servers.place(shell("t", bench.mark("new")), job={"SoleTenancy": "require"})

    await servers.reaches(new, "complete")
    assert bench.trail == ["old", "old-ends", "new"]
