"""`alloc exec` and actions, through a server with ACLs to a real agent."""

import asyncio
import json
from base64 import b64decode, b64encode

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from corral.api import tunnels
from corral.client.routes import sessions
from corral.sdk import ApiError, Client, ClientError
from support.api import job_json
from support.processes import eventually, is_running
from support.scene import GREET

EXEC = 'namespace "default" { policy = "write" }'
NODE_EXEC = 'namespace "default" { capabilities = ["alloc-exec", "alloc-node-exec"] }'
ONLY_NODE_EXEC = 'namespace "default" { capabilities = ["alloc-node-exec"] }'
ELSEWHERE = NODE_EXEC.replace("default", "other")


async def first_pid(websocket):
    return int(b64decode((await websocket.receive_json())["stdout"]["data"]))


@pytest.mark.parametrize("at", ["server", "agent"])
async def test_frames_are_nomads(scene, at):
    async with scene.open("cat; echo $NOMAD_TASK_NAME >&2; exit 3", at=at) as websocket:
        for frame in ({}, {"stdin": {"data": b64encode(b"\xffhi").decode()}}, {"stdin": {"close": True}}):
            await websocket.send_json(frame)
        frames = [message.json() async for message in websocket]

    assert sorted(map(json.dumps, frames[:2])) == [
        '{"stderr": {"data": "dAo="}}',
        '{"stdout": {"data": "/2hp"}}',
    ]
    assert frames[2:] == [
        {"stdout": {"close": True}},
        {"stderr": {"close": True}},
        {"exited": True, "result": {"exit_code": 3}},
    ]
    assert websocket.close_code == 1000


async def test_a_task_without_isolation_needs_both_capabilities_on_either_port(scene, root):
    for rules, expected in ((EXEC, 403), (ONLY_NODE_EXEC, 403), (ELSEWHERE, 403), (NODE_EXEC, 101)):
        secret = (await root.holder_of(rules)).secret
        assert [await scene.status(at=at, secret=secret) for at in scene.urls] == [expected] * 2, rules
    for at in scene.urls:
        assert await scene.status(at=at, secret="") == 403
        assert await scene.status(at=at, headers={"Origin": "https://other.test"}) == 403
        assert await scene.status(at=at, headers={"Origin": scene.urls[at]}) == 101


async def test_an_isolated_task_needs_only_alloc_exec_and_an_older_agent_is_named(root):
    drivers = {"docker": {"Detected": True, "Healthy": True}}
    await root.add_node(Drivers=drivers, HTTPAddr="node.test:1", Attributes={"corral.version": "0.1.0"})
    await root.run_job(task={"Driver": "docker", "Config": {"image": "busybox"}})
    [alloc], client = (
        await root.ids("allocations"),
        Client(root.url, token=(await root.holder_of(EXEC)).secret),
    )

    with pytest.raises(ApiError, match="until its agent is upgraded"):
        await asyncio.to_thread(client.allocations.exec, alloc, "t", ["true"])


@pytest.mark.parametrize("at", ["server", "agent"])
async def test_a_browser_sends_its_token_as_the_first_message(scene, root, at, tmp_path):
    weak = await root.holder_of(EXEC)
    for first, reason in (
        ({"version": 1, "auth_token": ""}, "Permission denied"),
        ({"version": 1, "auth_token": weak.secret}, "Permission denied"),
        ({"version": 2, "auth_token": root.secret}, "the first message must be"),
        ({"stdin": {"close": True}}, "the first message must be"),
    ):
        async with scene.open(f"touch {tmp_path}/ran", at=at, secret="", ws_handshake="true") as websocket:
            await websocket.send_json(first)
            closing = await websocket.receive()
        assert (closing.data, reason in closing.extra) == (1011, True)
    assert not (tmp_path / "ran").exists()

    async with scene.open("echo 7", at=at, secret="", ws_handshake="true") as websocket:
        await websocket.send_json({"version": 1, "auth_token": root.secret})
        assert await first_pid(websocket) == 7


async def test_an_agent_does_not_take_the_word_of_a_server_that_knows_no_exec(scene, monkeypatch):
    """Such a server lets anyone through to its refusal."""
    cluster = {"X-Corral-Cluster-ID": scene.root.server.state.cluster_id}

    async def older(request):
        return web.Response(status=204 if "exec" in request.path else 503, headers=cluster)

    async with RawTestServer(older) as server:
        with monkeypatch.context() as patch:
            patch.setattr(scene.agent._servers, "_urls", [str(server.make_url(""))])
            assert await scene.status(at="agent", secret="") == 403


@pytest.mark.parametrize("cause", ["caller leaves", "caller leaves unheard", "token revoked", "task stopped"])
async def test_a_command_ends_with_what_it_depends_on(scene, root, cause, monkeypatch):
    monkeypatch.setattr(sessions, "HEARTBEAT_S", 0.1)
    holder = await root.holder_of(NODE_EXEC)
    async with scene.open("sleep 600 & echo $!; wait", secret=holder.secret) as websocket:
        pid = await first_pid(websocket)
        if cause == "token revoked":
            await root.call("DELETE", f"acl/token/{holder.accessor}")
        elif cause == "task stopped":
            await root.call("DELETE", "job/web")
            while (message := await websocket.receive()).data == "{}":
                pass
            assert "the task has ended" in message.extra
        else:
            with pytest.raises(TimeoutError):  # its input backs up, so that no close can follow it
                async with asyncio.timeout(1 if "unheard" in cause else 0):
                    while True:
                        await asyncio.sleep(0)
                        await websocket.send_json({"stdin": {"data": "AAAA" * 2**14}})
            websocket._response.connection.transport.abort()
        await eventually(lambda: not is_running(pid), "the command's end")
    await eventually(lambda: not scene.agent.route_context.sessions)


async def test_bad_requests_are_refused_with_their_cause(scene, monkeypatch):
    for task, command, cause in (
        ("tt", ["true"], 'unknown task name "tt"'),
        ("t", [], "Invalid command"),
        ("t", ["a\0b"], "Invalid command"),
        ("t", ["nonesuch"], 'cannot run "nonesuch"'),
    ):
        with pytest.raises(ApiError, match=cause):
            await asyncio.to_thread(scene.client.allocations.exec, scene.alloc, task, command)
    async with scene.open("sleep 600") as websocket:
        monkeypatch.setattr(sessions, "MAX_SESSIONS", 1)
        assert await scene.status() == 429
        await websocket.send_json({"tty_size": {"height": -1}})
        assert "Invalid frame" in (await websocket.receive()).extra


@pytest.mark.parametrize("scene", [{"remote_exec": False}], indirect=True)
async def test_a_node_can_refuse_all_commands(scene):
    with pytest.raises(ApiError, match="remote_exec is off"):
        await asyncio.to_thread(scene.client.allocations.exec, scene.alloc, "t", ["true"])


@pytest.mark.parametrize("is_tunnelled", [True, False])
async def test_the_python_client_passes_much_both_ways(scene, is_tunnelled, monkeypatch):
    if not is_tunnelled:
        monkeypatch.setattr(tunnels, "TUNNEL_LEVEL", 99)
    data = bytes(range(256)) * 2**14

    def run():
        return scene.client.allocations.exec(scene.alloc, "t", ["sh", "-c", "cat; exit 9"]).communicate(data)

    assert await asyncio.to_thread(run) == (9, data, b"")


async def test_an_action_runs_by_its_name(scene):
    jobs = scene.client.jobs
    assert await asyncio.to_thread(jobs.actions, "web") == [GREET | {"TaskGroupName": "g", "TaskName": "t"}]

    def run(job, name):
        return jobs.action(job, name, scene.alloc, "t").communicate()

    assert await asyncio.to_thread(run, "web", "greet") == (4, b"hello t\n", b"")
    with pytest.raises(ClientError, match=r'no action "gret".*greet'):
        await asyncio.to_thread(run, "web", "gret")
    with pytest.raises(ClientError, match="not of that job"):
        await asyncio.to_thread(run, "other", "greet")


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([{"Name": "a b", "Command": "x"}], "Actions[0].Name: must be"),
        ([{"Name": "a"}], "Actions[0].Command: is missing"),
        ([GREET, GREET], 'Actions[1].Name: another action is named "greet"'),
        ([GREET | {"Args": ["\0"]}], "NUL"),
        ([GREET | {"Args": ["x" * 8000]}], "too long"),
        ([GREET | {"Args": "x"}], "Args"),
    ],
)
async def test_a_bad_action_is_refused_at_submission(root, actions, cause):
    reply = await root.call("PUT", "jobs", {"Job": job_json(task={"Actions": actions})})
    assert (reply.status, cause in reply.text) == (400, True), reply.text


@pytest.mark.parametrize("at", ["server", "agent"])
async def test_each_command_and_each_refused_one_is_audited_without_its_arguments(scene, at):
    reader = await scene.root.holder_of('namespace "default" { policy = "read" }')
    scene.root.audited()

    async with scene.open("echo hunter2; sleep 60", at=at) as session:
        await session.receive()
        [started] = scene.root.audited()
    assert await scene.status(at=at, secret=reader.secret) == 403
    [refused] = scene.root.audited()

    assert (started["Caller"]["Name"], started["Query"]["task"]) == ("Bootstrap Token", "t")
    assert started["Path"] == f"/v1/client/allocation/{scene.alloc}/exec"
    assert started["Objects"][0]["JobID"] == refused["Objects"][0]["JobID"] == "web"
    assert '"sh"' in json.dumps(started) and "hunter2" not in json.dumps(started)
    assert (refused["Caller"]["AccessorID"], refused["Status"]) == (reader.accessor, 403)


@pytest.mark.parametrize(
    ("first", "task", "status"),
    [({"auth_token": "wrong"}, "t", 403), ({"version": 2}, "t", 400), ({}, "typo", 400)],
)
async def test_a_command_that_fails_after_the_upgrade_is_not_audited_as_started(scene, first, task, status):
    scene.root.audited()

    async with scene.open("true", secret="", task=task, ws_handshake="true") as session:
        await session.send_json({"version": 1, "auth_token": scene.root.secret} | first)
        await session.receive()

    assert [each["Status"] for each in scene.root.audited()] == [status]
