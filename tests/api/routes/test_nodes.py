import asyncio
import base64
import json

import pytest
from msgspec.structs import replace

from corral.api import reads
from corral.api.views.assignments import is_echo
from corral.client.state.assignment import read_list
from support.api import HEARTBEAT_TTL_S, group_json, node_json, running_api
from support.builders import make_job, make_node
from support.machine import Machine

TOPOLOGY = "Node.NodeResources.Processors.Topology"


def with_topology(**fields):
    topology = {"Nodes": [0], "Cores": [{"ID": 0, "BaseSpeed": 1000}], **fields}
    return node_json(resources={"Processors": {"Topology": topology}})


async def test_a_node_registers_and_beats(api):
    node = node_json(Status="", HTTPAddr="[::1]:4646", Attributes={"os.name": "debian"}, Links={})

    receipt = await api.put("nodes", {"Node": node})
    beat = await api.put(f"node/{node['ID']}/heartbeat", {"SecretID": node["SecretID"]})

    assert receipt["HeartbeatTTL"] == beat["HeartbeatTTL"] == HEARTBEAT_TTL_S * 10**9
    stored = await api.get(f"node/{node['ID']}")
    assert (stored["Status"], stored["CreateIndex"]) == ("ready", receipt["Index"])
    cpu = {"CpuShares": 400_000, "TotalCpuCores": 4, "ReservableCpuCores": [0, 1, 2, 3]}
    assert stored["NodeResources"]["Cpu"] == cpu
    assert stored["ReservedResources"]["Cpu"] == {"CpuShares": 0, "ReservedCpuCores": []}
    assert len(stored["NodeResources"]["Processors"]["Topology"]["Cores"]) == 4
    (stub,) = await api.get("nodes?os=true&resources=true")
    assert (stub["Address"], stub["Attributes"]) == ("::1", {"os.name": "debian"})
    assert stub["NodeResources"] == stored["NodeResources"]
    assert (await api.call("PUT", "nodes", {"Node": stored | {"SecretID": node["SecretID"]}})).status == 200


async def test_the_secret_is_needed_and_never_shown(api):
    node = await api.add_node()
    await api.run_job()
    path = f"node/{node['ID']}"

    refusals = [
        await api.call("PUT", "nodes", {"Node": node | {"SecretID": "other"}}),
        await api.call("PUT", f"{path}/heartbeat", {"SecretID": "other"}),
        await api.call("PUT", f"{path}/allocations", {"Allocs": []}),
    ]
    reads = [await api.call("GET", each) for each in (path, f"{path}/allocations", "nodes?resources=true")]

    assert [reply.status for reply in refusals + reads] == [403] * 3 + [200] * 3
    assert not any(node["SecretID"] in reply.text for reply in refusals + reads)


async def test_an_unknown_node_is_told_to_register_again(api):
    assert (await api.call("PUT", f"node/{node_json()['ID']}/heartbeat", {"SecretID": "s"})).status == 404


async def test_the_join_key_guards_the_writes_of_nodes(tmp_path):
    node = node_json()
    secret = {"SecretID": node["SecretID"]}
    writes = {"nodes": {"Node": node}, f"node/{node['ID']}/heartbeat": secret}
    writes[f"node/{node['ID']}/allocations"] = secret

    async with running_api(tmp_path / "data", join_key="sesame") as api:
        for path, body in writes.items():
            for key, status in ((None, 403), ("s\u00e9same", 403), ("sesame", 200)):
                headers = {"X-Corral-Join-Key": key} if key else {}
                assert (await api.call("PUT", path, body, headers=headers)).status == status
        assert await api.ids("nodes") == [node["ID"]]


@pytest.mark.parametrize(
    ("node", "text"),
    [
        (None, "missing required field `Node`"),
        (node_json(ID="../x"), "Node.ID: "),
        (node_json(SecretID=""), "Node.SecretID: is missing"),
        (node_json("a\tb"), "Node.Name: "),
        (node_json(NodePool="gpu\n"), "Node.NodePool: "),
        (node_json(NodePool="p" * 256), "Node.NodePool: "),
        (node_json(memory_mb=-1), "Node.NodeResources.Memory.MemoryMB: "),
        (node_json(resources={"MinDynamicPort": 32_001}), "Node.NodeResources.MinDynamicPort: "),
        (node_json(ReservedResources={"Networks": {"ReservedHostPorts": "ssh"}}), "reserved ports"),
        (with_topology(Nodes=[0, 0]), f"{TOPOLOGY}.Nodes[1]: duplicate"),
        (with_topology(Cores=[{"ID": 3}, {"ID": 3}]), f"{TOPOLOGY}.Cores[1].ID: duplicate"),
        (with_topology(Nodes=[1]), f"{TOPOLOGY}.Cores[0].NodeID: "),
        (with_topology(Distances=[[10, 20]]), f"{TOPOLOGY}.Distances: "),
        (with_topology(NodeMemoryMB=[1, 2]), f"{TOPOLOGY}.NodeMemoryMB: "),
    ],
)
async def test_a_bad_node_is_refused(api, node, text):
    reply = await api.call("PUT", "nodes", {"Node": node})

    assert reply.status == 400
    assert text in reply.text
    assert await api.get("nodes") == []


async def test_a_pool_that_a_node_has_made_can_be_changed_whatever_its_name(api):
    assert (await api.call("PUT", "node/pool/gpu.a100", {})).status == 400
    await api.add_node(NodePool="gpu.a100")

    await api.put("node/pool/gpu.a100", {"Description": "The new ones"})

    assert (await api.get("node/pool/gpu.a100"))["Description"] == "The new ones"


async def test_an_ineligible_node_gets_work_only_once_it_is_eligible_again(api):
    path = f"node/{(await api.add_node())['ID']}/eligibility"
    await api.put(path, {"Eligibility": "ineligible"})
    assert (await api.run_job())["QueuedAllocations"] == {"g": 1}

    await api.put(path, {"Eligibility": "eligible"})

    assert len(await api.until("job/web/allocations", bool)) == 1
    assert (await api.call("PUT", path, {"Eligibility": "maybe"})).status == 400
    assert (await api.call("PUT", path, {"Eligibility": "eligible", "NodeID": "other"})).status == 400


async def test_a_node_sees_all_that_it_needs_to_run_an_allocation(api):
    node = await api.add_node()
    ports = {"ReservedPorts": [{"Label": "db", "Value": 5432}], "DynamicPorts": [{"Label": "http"}]}
    await api.run_job(group={"Networks": [ports]}, task={"Resources": {"Cores": 2, "MemoryMB": 64}})

    (alloc,) = await api.get(f"node/{node['ID']}/allocations")

    assert alloc == await api.get(f"allocation/{alloc['ID']}")
    assert alloc["Job"]["TaskGroups"][0]["Tasks"][0]["Config"] == {"command": "/bin/true"}
    held = alloc["AllocatedResources"]
    assert held["Tasks"]["t"]["Cpu"] == {"CpuShares": 200_000, "ReservedCores": [0, 1]}
    given = {port["Label"]: port["Value"] for port in held["Shared"]["Ports"]}
    assert given["db"] == 5432
    assert held["Shared"]["Networks"][0]["DynamicPorts"][0]["Value"] == given["http"] >= 20_000
    assert (alloc["Resources"]["MemoryMB"], alloc["Resources"]["DiskMB"]) == (64, 300)


async def test_a_report_shows_in_the_allocation_with_every_key(api):
    node = await api.add_node()
    await api.run_job()
    (alloc_id,) = await api.ids("allocations")
    state = {
        "state": "running",
        "StartedAt": "2030-01-02T03:04:05.123456789Z",
        "Events": [{"Type": "Started"}],
    }

    assert (await api.report(node, alloc_id, "running", TaskStates={"t": state})).status == 200

    (stub,) = await api.get("allocations")
    shown = stub["TaskStates"]["t"]
    assert (stub["ClientStatus"], shown["State"], shown["Failed"]) == ("running", "running", False)
    assert (shown["StartedAt"], shown["Events"][0]["ExitCode"]) == ("2030-01-02T03:04:05.123457Z", 0)
    assert (await api.get("allocations?task_states=false"))[0]["TaskStates"] is None


@pytest.mark.parametrize(
    ("status", "fields", "text"),
    [
        ("sleeping", {}, "Allocs[0].ClientStatus: "),
        ("running", {"ID": "nothing"}, "Allocs[0].ID: "),
        (
            "running",
            {"TaskStates": {"t": {"StartedAt": "0001-01-01T00:00:00+01:00"}}},
            "Allocs[0].TaskStates",
        ),
    ],
)
async def test_a_bad_report_changes_nothing(api, status, fields, text):
    node = await api.add_node()
    await api.run_job()
    (before,) = await api.get("allocations")

    reply = await api.report(node, before["ID"], status, **fields)

    assert reply.status == 400
    assert text in reply.text
    assert await api.get("allocations") == [before]


async def test_a_follower_of_a_nodes_list_is_sent_changes_unless_they_would_mislead(api):
    node = await api.add_node()

    async def changes(index):
        reply = await api.call("GET", f"node/{node['ID']}/allocations?changes=true&index={index}&wait=1ms")
        jobs = sorted(alloc["JobID"] for alloc in json.loads(reply.text))
        return jobs, "X-Corral-Partial" in reply.headers, int(reply.headers["X-Nomad-Index"])

    await api.run_job("old")
    *first, seen = await changes(0)
    await api.run_job("new")
    assert first == [["old"], False]
    assert (await changes(seen))[:2] == (["new"], True)
    assert (await changes(10**9))[:2] == (["new", "old"], False)  # an index of some other history

    [alloc] = await api.get("job/old/allocations")
    await api.call("DELETE", "job/old?purge=true")
    report = {"SecretID": node["SecretID"], "Allocs": [{"ID": alloc["ID"], "ClientStatus": "complete"}]}
    await api.put(f"node/{node['ID']}/allocations", report)
    await api.call("PUT", "system/gc")
    assert (await changes(seen))[:2] == (["new"], False)


async def test_a_compact_list_has_each_job_version_once_and_only_while_it_is_news(api):
    node = await api.add_node()
    groups = [group_json(f"g{number}", task={"Resources": {"MemoryMB": 16}}) for number in range(200)]
    await api.settled((await api.put("jobs", {"Job": {"ID": "wide", "TaskGroups": groups}}))["EvalID"])
    await api.run_job("other")
    path = f"node/{node['ID']}/allocations?compact=true&changes=true"

    listed = await api.call("GET", path)

    assert sorted(each["Job"]["ID"] for each in listed.json if "Job" in each) == ["other", "wide"]
    assignments = [read() for _, read in read_list(listed.text.encode())]
    assert [[group.name for group in each.job.task_groups] for each in assignments] == [
        [each["TaskGroup"]] for each in listed.json
    ]
    await api.report(node, listed.json[0]["ID"], "running")
    [echo] = await api.get(f"{path}&index={listed.index}&wait=10ms")
    assert echo.keys() - {"DeploymentID"} == {"ID", "AllocModifyIndex", "DesiredStatus", "ClientStatus"}


async def test_a_nodes_own_report_comes_back_with_its_next_orders(api, monkeypatch):
    monkeypatch.setattr(reads, "LINGER_S", 60)
    node = await api.add_node()
    await api.run_job("first")
    path = f"node/{node['ID']}/allocations?compact=true&changes=true"
    listed = await api.call("GET", path)
    await api.report(node, listed.json[0]["ID"], "running")

    following = asyncio.create_task(api.get(f"{path}&index={listed.index}"))
    while not (api.server.watchers or following.done()):
        await asyncio.sleep(0.001)
    await api.run_job("second")

    assert sorted(each["ClientStatus"] for each in await following) == ["pending", "running"]


@pytest.mark.parametrize("status", ["unknown", "lost"])
def test_what_the_servers_decide_about_a_silent_node_is_no_echo(status):
    machine = Machine(make_node("a"))
    machine.run(make_job())
    [alloc] = machine.live()

    assert is_echo(replace(alloc, client_status="running"), machine.state.index)
    assert not is_echo(replace(alloc, client_status=status), machine.state.index)


async def test_a_compact_list_of_an_unknown_node_is_not_an_empty_one(api):
    assert (await api.call("GET", "node/nobody/allocations?compact=true")).status == 404


async def test_a_node_cannot_stand_in_for_another_with_the_digest_of_its_secret(api):
    node = await api.add_node()
    digest = base64.b64encode(api.server.state.nodes[node["ID"]].digest).decode()

    reply = await api.call("PUT", "nodes", {"Node": node | {"SecretID": "guess", "SecretDigest": digest}})

    assert reply.status == 403
    assert digest not in (await api.call("GET", f"node/{node['ID']}")).text
