"""What Nomad's tools rely on beyond the everyday routes, through a server with ACLs to a real agent."""

import asyncio
import gzip
import json
import logging
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import pytest

from corral.cli.dev.ports import free_addresses
from corral.client.routes.app import serve_http
from corral.fsm.records.base import HOUR
from corral.web import monitor
from support.agent_bench import NEVER_RESTART, shell
from support.api import job_json
from support.guarded import Caller

SMALL = {"CPU": 10, "MemoryMB": 64}


def at_node(scene, secret, url=None):
    caller = Caller(scene.root, secret)
    caller.url = url or scene.urls["agent"]
    return caller


async def reaches(api, job, status):
    found = await api.until(f"job/{job}/allocations", lambda all: all and all[0]["ClientStatus"] == status)
    return found[0]


async def test_a_nodes_port_passes_the_api_on_with_the_callers_own_rights(scene):
    root, nobody = at_node(scene, scene.root.secret), at_node(scene, "")
    scene.root.audited()

    await root.put("var/a", {"Items": {"b": "c"}})
    changed = await root.block("var/a")
    await scene.root.put("var/a", {"Items": {"b": "d"}})

    assert (await changed).json["Items"] == {"b": "d"}
    assert scene.root.audited()[0]["ForwardedFor"] == "127.0.0.1"
    assert (await root.get("agent/self"))["stats"]["client"]["node_id"] == scene.agent.node.id
    own = f"node/{scene.agent.node.id}"
    for method, path in [("GET", "jobs"), ("GET", f"{own}/allocations"), ("PUT", f"{own}/heartbeat")]:
        assert await nobody.status(method, path) == 403
    elsewhere = await root.call("GET", f"client/fs/ls/{'0' * 8}-0000-0000-0000-{'0' * 12}")
    assert (elsewhere.status, elsewhere.text) == (404, "alloc not found")


async def test_without_acls_an_exposed_node_passes_nothing_on(scene):
    [address] = free_addresses(1)
    scene.agent.route_context.authorizer.acl_enabled = False

    async with serve_http(replace(scene.agent.route_context, is_exposed=True), address):
        refusal = await at_node(scene, "", address.url).call("GET", "status/leader")

    assert (refusal.status, "only if `insecure`" in refusal.text) == (403, True)


@pytest.mark.parametrize("of_node", [False, True])
async def test_monitor_streams_the_log_at_the_level_that_is_asked_for(scene, of_node):
    log, query = logging.getLogger("corral.example"), f"&node_id={scene.agent.node.id}" * of_node

    async with scene.root.open("GET", f"agent/monitor?log_level=DEBUG{query}") as stream:
        log.debug("a detail\nin two lines")
        text = ""
        while "a detail" not in text:
            frame = json.loads(await stream.content.readuntil(b"}"))
            text = b64decode(frame.get("Data", "")).decode()

    assert text.count("\n") == 1 and "DEBUG corral.example" in text


async def test_monitor_in_json_has_an_object_on_each_line_also_for_those_that_were_dropped(
    scene, monkeypatch
):
    monkeypatch.setattr(monitor, "MAX_WAITING_LINES", 2)
    log, chunks = logging.getLogger("corral.example"), scene.client.monitor(as_json=True)
    handlers = len(logging.root.handlers)
    first = asyncio.create_task(asyncio.to_thread(next, chunks))
    while len(logging.root.handlers) == handlers:
        await asyncio.sleep(0.01)
    for number in range(5):
        log.info("line %(number)d", {"number": number})
    text = await first
    while b"dropped" not in text:
        text += await asyncio.to_thread(next, chunks)
    chunks.close()

    lines = list(map(json.loads, text.splitlines()))
    assert [each["message"] for each in lines if "number" in each] == ["line 0", "line 1"]
    assert lines[-1]["dropped"] >= 3


async def test_a_node_does_not_give_its_own_log_for_a_servers(scene):
    async with at_node(scene, scene.root.secret).open("GET", "agent/monitor?server_id=nobody") as reply:
        assert reply.status == 400
        assert "ask its own address" in await reply.text()


@pytest.mark.parametrize(("accepted", "unpack"), [("gzip", gzip.decompress), ("identity", bytes)])
async def test_a_nodes_port_compresses_as_a_servers_does(scene, accepted, unpack):
    url, headers = f"{scene.urls['agent']}/v1/openapi.json", {"Accept-Encoding": accepted}
    async with scene.root.session.get(url, headers=headers, auto_decompress=False) as reply:
        assert reply.headers.get("Content-Encoding", "identity") == accepted
        assert json.loads(unpack(await reply.read()))["info"]["title"] == "corral"


@pytest.mark.parametrize("path", ["job/slow?purge=true&", "job/slow?", "allocation/{}/stop?"])
async def test_no_shutdown_delay_signals_at_once(scene, path):
    task = shell("t", "exec sleep 600", ShutdownDelay=HOUR, Resources=SMALL)
    await scene.root.run_job("slow", task=task, group={"ShutdownDelay": HOUR})
    alloc = await reaches(scene.root, "slow", "running")

    method = "DELETE" if path.startswith("job") else "PUT"
    assert await scene.root.status(method, f"{path.format(alloc['ID'])}no_shutdown_delay=true") == 200

    async with asyncio.timeout(60):
        await scene.root.until(f"allocation/{alloc['ID']}", lambda each: each["ClientStatus"] == "complete")
    await scene.root.call("DELETE", "job/slow?no_shutdown_delay=true")
    await scene.root.until(
        "job/slow/allocations", lambda all: {a["ClientStatus"] for a in all} == {"complete"}
    )


async def test_an_event_has_its_cause_in_nomads_field(scene):
    missing = {"Config": {"command": "/no/such/program"}, "Resources": SMALL, "RestartPolicy": NEVER_RESTART}
    tasks = [shell("bad", "", **missing), shell("good", "exec sleep 600", Resources=SMALL)]
    await scene.root.run_job("pair", group={"Tasks": tasks})

    states = (await reaches(scene.root, "pair", "failed"))["TaskStates"]

    events = {each["Type"]: each for state in states.values() for each in state["Events"]}
    assert "/no/such/program" in events["Driver Failure"]["DriverError"]
    assert events["Not Restarting"]["RestartReason"] == events["Not Restarting"]["DisplayMessage"] != ""
    assert events["Sibling Task Failed"]["FailedSibling"] == "bad"
    assert await scene.root.status("GET", f"client/fs/stream/{scene.alloc}?path=/none") == 400


@pytest.fixture
def shelf(scene, tmp_path):
    (tmp_path / "shelf/data/inner").mkdir(parents=True)
    (tmp_path / "shelf/link").symlink_to("/etc")
    return tmp_path / "shelf"


def register(scene, name, path):
    volume = {"Name": name, "NodeID": scene.agent.node.id, "HostPath": str(path)}
    return scene.root.call("PUT", "volume/host/register", {"Volume": volume})


async def test_a_registered_volume_is_offered_once_and_its_files_outlive_it(scene, shelf):
    volume = (await register(scene, "data", f"{shelf}/data/")).json["Volume"]

    assert (volume["State"], volume["HostPath"]) == ("ready", str(shelf / "data"))
    assert Path(scene.agent._host.volumes.find("data", "default").path) == shelf / "data"
    assert (await register(scene, "twin", shelf / "data")).status == 409
    assert await scene.root.status("DELETE", f"volume/host/{volume['ID']}") == 200
    assert (shelf / "data/inner").is_dir()


async def test_a_node_registers_only_the_directories_right_inside_its_roots(scene, shelf):
    for path in ("/etc", shelf, shelf / "data/inner", shelf / "link", shelf / "none", shelf / "data/../.."):
        refusal = await register(scene, "data", path)

        assert (refusal.status, "Volume.HostPath" in refusal.text) == (400, True), path
    assert await scene.root.get("volumes?type=host") == []


async def test_preserve_resources_keeps_what_an_autoscaler_has_set(api):
    await api.run_job(task={"Resources": {"CPU": 700, "MemoryMB": 900}})
    job = job_json(task={"Resources": SMALL, "Env": {"NEW": "1"}})

    await api.put("jobs", {"Job": job, "PreserveResources": True})

    [task] = (await api.get("job/web"))["TaskGroups"][0]["Tasks"]
    assert (task["Resources"]["CPU"], task["Resources"]["MemoryMB"], task["Env"]) == (700, 900, {"NEW": "1"})


async def test_a_pool_has_scheduler_settings_of_its_own(api):
    own = {"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": True}
    await api.put("node/pool/wide", {"SchedulerConfiguration": own})
    placed = {}
    for pool in ("wide", "default"):
        for number in range(2):
            await api.add_node(f"{pool}{number}", NodePool=pool)
        for name in ("a", "b"):
            await api.run_job(pool + name, NodePool=pool, task={"Resources": SMALL | {"MemoryMaxMB": 99}})
        allocs = await api.get(f"allocations?resources=true&filter=JobID%20contains%20{pool}")
        most = {each["AllocatedResources"]["Tasks"]["t"]["Memory"]["MemoryMaxMB"] for each in allocs}
        placed[pool] = len({each["NodeID"] for each in allocs}), most

    assert placed == {"wide": (2, {99}), "default": (1, {0})}
    assert (await api.get("node/pool/wide"))["SchedulerConfiguration"] == own


@pytest.mark.parametrize("count", [20, 600], ids=["at once", "in slices"])
async def test_a_long_answer_is_compressed_for_a_caller_that_accepts_that(api, count):
    await api.add_node(memory_mb=10**6, resources={"Cpu": {"CpuShares": 10**6}})
    await api.run_job(count=count, task={"Resources": SMALL}, group={"EphemeralDisk": {"SizeMB": 10}})
    answers = {}
    for accepted in ("gzip", "identity"):
        options = {"headers": {"Accept-Encoding": accepted}, "auto_decompress": False}
        async with api.session.get(f"{api.url}/v1/allocations", **options) as reply:
            answers[reply.headers.get("Content-Encoding")] = await reply.read()

    assert gzip.decompress(answers["gzip"]) == answers[None]
    assert len(json.loads(answers[None])) == count


async def test_a_terminal_deployment_is_named_before_the_groups_are_checked(api):
    await api.run_job()
    [deployment] = await api.ids("deployments")
    assert (await api.call("PUT", f"deployment/promote/{deployment}", {"Groups": []})).status == 400
    await api.put(f"deployment/fail/{deployment}", None)

    refusal = await api.call("PUT", f"deployment/promote/{deployment}", {"Groups": []})

    assert refusal.text == "can't promote terminal deployment"


async def test_a_policy_with_empty_rules_grants_nothing(root):
    holder = await root.holder_of("")

    assert await holder.status("GET", "jobs") == 403


async def test_python_nomads_duration_starts_a_drain_without_a_deadline(api):
    node = await api.add_node()
    await api.run_job()

    await api.put(f"node/{node['ID']}/drain", {"DrainSpec": {"Duration": "-100000000"}})

    assert (await api.get(f"node/{node['ID']}"))["DrainStrategy"]["Deadline"] == 0


async def test_a_job_as_nextflow_sends_it(api):
    await api.add_node(Drivers={"docker": {"Detected": True, "Healthy": True}})
    mount = {"type": "volume", "target": "/data", "source": "scratch", "readonly": False}
    config = {"image": "a:1", "privileged": True, "work_dir": "/data/ab", "command": "bash", "mount": mount}
    secret = {
        "Envvars": True,
        "DestPath": "/secrets/nf",
        "EmbeddedTmpl": '{{ with nomadVar "a/b" }}{{ end }}',
    }
    task = {"Name": "t", "Driver": "docker", "Config": config, "Templates": [secret], "Affinities": []}
    policies = {"ReschedulePolicy": {"Attempts": 1}, "RestartPolicy": {"Attempts": 1}}
    group = {"Name": "g", "Tasks": [task | {"Resources": {"Cores": 1, "MemoryMB": 500}}], **policies}
    job = {"ID": "nf-1", "Name": "align (1)", "Type": "batch", "Datacenters": [], "TaskGroups": [group]}

    receipt = (await api.call("POST", "jobs?region=global&namespace=default", {"Job": job})).json

    await api.settled(receipt["EvalID"])
    assert len(await api.get("job/nf-1/allocations")) == 1
    assert (await api.call("DELETE", "job/nf-1?purge=true&global=true")).status == 200


async def test_a_job_as_terraform_and_nomad_pack_send_it(api):
    text = 'job "a" {\n meta = { "pack.name" = "a" }\n group "g" {\n task "t" {\n driver = "exec"\n'
    text += 'config { command = "true" }\n}\n}\n}'
    job = await api.put("jobs/parse", {"JobHCL": text, "Canonicalize": True})
    options = {
        "PolicyOverride": True,
        "PreserveCounts": True,
        "Submission": {"Source": text, "Format": "hcl2"},
    }

    await api.put("jobs", {"Job": job, **options})

    plan = await api.put("job/a/plan", {"Job": job, "Diff": True, "PolicyOverride": True})
    assert plan["Diff"]["Type"] == "None"
    assert (await api.get("job/a/submission?version=0"))["Source"] == text
    assert [each["Meta"] for each in await api.get("jobs?meta=true")] == [{"pack.name": "a"}]
