"""The agent's routes for health, control and statistics."""

import json
import uuid
from signal import SIGKILL, SIGUSR1
from types import SimpleNamespace

import psutil
import pytest

from corral.client.interfaces import TaskUsage
from corral.client.routes import host, meter
from corral.client.routes.app import serve_http
from corral.fsm.records.base import SECOND, Record
from support.fake_agent import FakeAgent, hurry
from support.outside import SAMPLES, needs_outside_files

STATS = "client/allocation/ID/stats"


@pytest.fixture
async def agent(tmp_path, monkeypatch):
    hurry(monkeypatch)
    async with FakeAgent(tmp_path).serving() as agent:
        yield agent


@pytest.fixture
def clock(agent, monkeypatch):
    """Each reading of the workload takes two seconds."""
    now, usage = [0], agent.workload.usage

    async def slow_usage():
        now[0] += 2
        return await usage()

    agent.workload.usage = slow_usage
    monkeypatch.setattr(meter, "monotonic", lambda: now[0])
    return now


async def test_health_follows_the_link_to_the_servers(agent):
    assert (await agent.call("GET", "agent/health")).json == {"client": {"ok": True, "message": "ok"}}
    agent.connected = False
    assert (await agent.call("GET", "agent/health")).status == 500


async def test_a_port_in_use_raises(agent):
    with pytest.raises(OSError, match="in use"):
        async with serve_http(agent.route_context, agent.address):
            pass


@pytest.mark.parametrize(
    ("verb", "body", "called"),
    [
        ("signal", {"Signal": "SIGUSR1", "Task": "web"}, ("web", SIGUSR1)),
        ("signal", {"Signal": "USR1", "Task": None}, ("", SIGUSR1)),
        ("signal", {"signal": "usr1"}, ("", SIGUSR1)),
        ("signal", {"Signal": ""}, ("", SIGKILL)),
        ("restart", None, ("", False)),
        ("restart", {"TaskName": "side"}, ("side", False)),
        ("restart", {"AllTasks": True}, ("", True)),
    ],
)
async def test_restart_and_signal(agent, verb, body, called):
    assert (await agent.call("POST", f"client/allocation/ID/{verb}", body)).json == {"Index": 0}
    assert agent.workload.calls == [(verb, *called)]


async def test_refusals_do_nothing(agent):
    agent.workload.dead.add("side")

    for path, body, status, text in [
        ("ID/signal", {"Signal": "USR3"}, 400, 'invalid signal "USR3"'),
        ("ID/signal", {"Signal": 9}, 400, "Signal: Expected `str`"),
        ("ID/signal", {"Sginal": "HUP"}, 400, 'did you mean "Signal"'),
        ("ID/restart", {"Task": "web"}, 400, 'did you mean "TaskName"'),
        ("ID/signal", None, 400, "Request body is empty"),
        ("ID/signal", {"Signal": "HUP", "Task": "wob"}, 400, 'unknown task name "wob"; did you mean "web"?'),
        ("ID/signal", {"Signal": "HUP", "Task": "side"}, 409, 'task "side" is not running'),
        ("ID/restart", {"TaskName": "db"}, 400, 'unknown task name "db"'),
        ("ID/restart", {"TaskName": "web", "AllTasks": True}, 400, "cannot both"),
        ("ID/restart?node_id=other", {}, 421, 'This is node "worker"'),
        (f"{uuid.uuid4()}/restart", {}, 404, "Unknown allocation"),
        ("ID/gc", None, 409, "has not ended"),
    ]:
        reply = await agent.call("PUT", f"client/allocation/{path}", body)
        assert (reply.status, reply.headers["Content-Type"]) == (status, "text/plain; charset=utf-8"), body
        assert text in reply.text
    assert agent.workload.calls == agent.collected == []


async def test_an_ended_allocation_uses_nothing_and_can_be_collected(agent):
    agent.workload = None

    stats = (await agent.call("GET", STATS)).json
    assert (stats["Tasks"], stats["ResourceUsage"]["CpuStats"]["Percent"]) == ({}, 0)
    assert (await agent.call("GET", "client/allocation/ID/checks")).json == {}
    assert (await agent.call("PUT", "client/allocation/ID/restart")).status == 409
    assert (await agent.call("GET", "client/allocation/ID/gc")).status == 200
    assert (await agent.call("GET", "client/gc")).status == 200
    assert agent.collected == [agent.id, ""]


async def test_checks_are_keyed_by_id(agent):
    class Result(Record, frozen=True):
        id: str
        status: str

    agent.workload.checks = [Result("c1", "success")]

    reply = await agent.call("GET", "client/allocation/ID/checks")

    assert reply.json == {"c1": {"ID": "c1", "Status": "success"}}


async def test_cpu_use_is_the_difference_of_two_readings(agent, clock):
    agent.workload.readings = [
        {"web": TaskUsage(5 * SECOND, SECOND), "side": TaskUsage()},
        {"web": TaskUsage(7 * SECOND, 2 * SECOND, 30, 20, 10), "side": TaskUsage(SECOND, 0, 3, 2, 1)},
    ]

    stats = (await agent.call("GET", STATS)).json

    web, side = (stats["Tasks"][task]["ResourceUsage"] for task in ("web", "side"))
    total = stats["ResourceUsage"]
    figures = [web["CpuStats"][name] for name in ("UserMode", "SystemMode", "Percent", "TotalTicks")]
    assert figures == [100, 50, 150, 1500]
    assert total["CpuStats"]["Percent"] == 200
    assert [total["MemoryStats"][name] for name in total["MemoryStats"]["Measured"]] == [22, 11, 33]
    assert [list(each["InstanceStats"]) for each in web["DeviceStats"]] == [["GPU-a"]]
    assert (side["DeviceStats"], total["DeviceStats"]) == ([], web["DeviceStats"])


async def test_a_recent_reading_is_used_again_and_an_old_one_is_not(agent, clock):
    agent.workload.readings = [{"web": TaskUsage(seconds * SECOND)} for seconds in (10, 12, 1, 50, 53)]

    async def percent():
        return (await agent.call("GET", STATS)).json["ResourceUsage"]["CpuStats"]["Percent"]

    await agent.call("GET", "client/stats")
    assert len(agent.workload.readings) == 4
    assert await percent() == 100
    assert await percent() == 50  # it was restarted, and has used one second since
    clock[0] += meter.MAX_SPAN_S
    assert await percent() == 150


def test_the_figures_of_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    monkeypatch.setattr(host, "time", SimpleNamespace(time=lambda: 1012.9))
    (tmp_path / "meminfo").write_text(
        "MemTotal:  10 kB\nMemFree:  2 kB\nMemAvailable:  6 kB\n"
        + "".join(f"{name}: 1 kB\n" for name in ("Buffers", "Cached", "Shmem", "Active", "Inactive"))
    )
    (tmp_path / "self").mkdir()
    (tmp_path / "a b").mkdir()
    (tmp_path / "self/mounts").write_text(f"proc /proc proc\n/dev/a {tmp_path}/a\\040b ext4\n/dev/a / ext4\n")
    (tmp_path / "stat").write_text("cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 10 0 10 10 0 0 0 0 0 0\n")
    before = host.read_cpu_times()
    (tmp_path / "stat").write_text("cpu0 30 10 15 60 10 0 5 0 20 0\ncpu1 1 1 1 1 1 1 1 1 0 0\nbtime 1000\n")

    levels = host.read_levels(tmp_path)

    assert host.cpu_views(before, host.read_cpu_times(), 2000) == [
        {"CPU": "cpu0", "User": 30, "System": 10, "Idle": 60, "TotalPercent": 40, "TotalTicks": 800}
    ]
    assert levels["Memory"] == {"Total": 10240, "Available": 6144, "Used": 4096, "Free": 2048}
    assert [disk["Mountpoint"] for disk in levels["DiskStats"]] == [f"{tmp_path}/a b"]
    assert levels["Uptime"] == 12


@needs_outside_files
async def test_statistics_have_the_fields_of_nomads(agent):
    node, alloc = (
        json.loads((SAMPLES / f"wire/{name}-stats.json").read_text()) for name in ("client", "alloc")
    )

    our_node, our_alloc = [(await agent.call("GET", path)).json for path in ("client/stats", STATS)]

    assert (our_node.keys(), our_alloc.keys()) == (node.keys(), alloc.keys())
    assert our_node["CPU"][0].keys() == node["CPU"][0].keys()
    assert our_node["AllocDirStats"].keys() == node["AllocDirStats"].keys()
    for part in ("CpuStats", "MemoryStats"):
        assert our_alloc["ResourceUsage"][part].keys() == alloc["ResourceUsage"][part].keys()
