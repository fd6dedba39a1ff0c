"""Introduction tokens, which admit nodes that do not have the join key."""

import signal
import time

import jwt
import pytest

from corral.api.access.introductions import Introduction
from support.api import job_json, node_json
from support.guarded import JOIN_KEY, Caller
from support.processes import Cluster, eventually, is_running

ROUTE = "acl/identity/client-introduction-token"
EXPIRED = Introduction("", "default", 1).token(JOIN_KEY)


async def register(root, token, node):
    return await Caller(root, "", **{"X-Corral-Join-Key": token}).call("PUT", "nodes", {"Node": node})


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ({}, 300),
        ({"TTL": ""}, 300),
        ({"TTL": "15m"}, 900),
        ({"TTL": 600 * 10**9}, 600),
        ({"TTL": "2h"}, 1800),
    ],
)
async def test_it_lasts_as_long_as_nomads(root, asked, seconds):
    before = time.time()
    claims = jwt.decode((await root.put(ROUTE, asked))["JWT"], options={"verify_signature": False})

    assert before - 1 <= claims.pop("exp") - seconds <= time.time() + 1
    assert claims == {"nomad_node_name": "", "nomad_node_pool": "default"}


@pytest.mark.parametrize(
    "asked", [{"TTL": "soon"}, {"TTL": "-1m"}, {"TTL": -1}, {"NodePool": "all"}, {"NodeName": "n" * 257}]
)
async def test_a_bad_request_names_its_field(root, asked):
    reply = await root.call("PUT", ROUTE, asked)

    assert reply.status == 400 and reply.text.startswith(*asked)


async def test_it_admits_only_the_node_and_the_pool_that_it_names(root):
    token = (await root.put(ROUTE, {"NodeName": "a", "NodePool": "gpu"}))["JWT"]
    [line] = [each for each in root.audited() if each["Path"].endswith(ROUTE)]

    assert line["Objects"] == [{"NodeName": "a", "NodePool": "gpu"}]
    assert 'for the node "a", not "b"' in (await register(root, token, node_json("b", NodePool="gpu"))).text
    assert 'for the pool "gpu", not "default"' in (await register(root, token, node_json("a"))).text
    assert await root.get("nodes") == []
    assert [each["Objects"][0]["Name"] for each in root.audited() if each["Status"] == 403] == ["b", "a"]
    assert (await register(root, token, node_json("a", NodePool="gpu"))).status == 200
    assert await Caller(root, token).status("GET", "nodes") == 403


async def test_one_that_was_not_made_with_the_join_key_is_refused(root):
    claims = {"nomad_node_name": "", "nomad_node_pool": "default", "exp": 2**40}
    for token in (Introduction(*claims.values()).token(""), jwt.encode(claims, None, "none"), "a.b.c", "é"):
        assert (await register(root, token, node_json())).status == 403


async def test_a_refusal_says_that_the_token_is_at_fault_and_how_to_get_another(root):
    for token in (EXPIRED, Introduction("", "default", 2**40).token("another key")):
        said = (await register(root, token, node_json())).text

        assert "the introduction token" in said and "corral node intro create" in said


async def test_once_expired_it_serves_only_a_node_that_has_joined_its_pool(root):
    joined, elsewhere = await root.add_node(), await root.add_node("n2", NodePool="other")

    assert (await register(root, EXPIRED, joined)).status == 200
    assert (await register(root, EXPIRED, joined | {"SecretID": node_json()["SecretID"]})).status == 403
    assert "has expired" in (await register(root, EXPIRED, node_json())).text
    assert "has expired" in (await register(root, EXPIRED, elsewhere | {"NodePool": "default"})).text
    await root.put(f"node/{joined['ID']}/purge", None)
    assert "has expired" in (await register(root, EXPIRED, joined)).text


async def test_a_real_node_joins_with_one_and_works_on_after_it_has_expired(tmp_path):
    async with Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "key"}) as cluster:
        made = await cluster.call("PUT", f"/v1/{ROUTE}", {"NodeName": "node-0"})
        cluster.env = {**cluster.env, "CORRAL_JOIN_KEY": made["JWT"]}
        node = await cluster.add_client()
        await node.kill()
        node.env["CORRAL_JOIN_KEY"] = Introduction("node-0", "default", 1).token("key")
        await node.start()

        task = {"Config": {"command": "echo", "args": ["in"]}}
        await cluster.call("PUT", "/v1/jobs", {"Job": job_json(Type="batch", task=task)})

        async def completed():
            allocs = await cluster.get("/v1/allocations")
            return [each["ID"] for each in allocs if each["ClientStatus"] == "complete"]

        [alloc_id] = await eventually(completed)
        assert await cluster.get(f"/v1/client/fs/stat/{alloc_id}?path=alloc/logs/t.stdout.0")


@pytest.mark.parametrize("acl", ["false", "true"])
async def test_a_refused_agent_stops_its_tasks_only_if_the_servers_have_dropped_its_node(tmp_path, acl):
    cluster = Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "key"})
    [server], pid_file = cluster.servers, tmp_path / "pid"
    server.args.append(f"--acl={acl}")
    async with cluster:
        if acl == "true":
            server.token = (await cluster.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        node = await cluster.add_client("--on-exit", "keep")
        task = {"Config": {"command": "sh", "args": ["-c", f"echo $$ > {pid_file}; exec sleep 600"]}}
        await cluster.call("PUT", "/v1/jobs", {"Job": job_json(task=task)})
        pid = int(await eventually(lambda: pid_file.exists() and pid_file.read_text()))
        [known] = await cluster.get("/v1/nodes")
        await node.kill(signal.SIGTERM)

        async def is_refused_with(introduction):
            node.env["CORRAL_JOIN_KEY"] = introduction.token("key")
            node.spawn()
            return await node.wait() == 1

        assert await is_refused_with(Introduction("another", "default", 1)) and is_running(pid)
        await cluster.call("PUT", f"/v1/node/{known['ID']}/purge")
        assert await is_refused_with(Introduction("", "default", 1)) and not is_running(pid)
        assert "has expired" in node.log and "its tasks are stopped" in node.log
