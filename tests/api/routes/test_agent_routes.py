"""The routes about servers, and the answers for what corral leaves out."""

import asyncio
import json

import pytest
from aiohttp.test_utils import make_mocked_request

from corral import __version__
from corral.api.call import AccessSettings, Call
from corral.api.permissions import OPEN
from corral.api.routes import absent
from corral.api.routes.operator import cluster, raft
from corral.web.replies import HttpError
from corral.web.router import Route, Router
from support.api import free_address, running_api
from support.cluster import Cluster
from support.virtual_time import virtual_time


async def ask(handler, server, query=""):
    reply = await handler(Call(server, AccessSettings(), make_mocked_request("GET", f"/?{query}"), OPEN, ""))
    return reply.status, json.loads(reply.body or "null")


async def test_a_lone_server(api):
    server = api.server

    (member,) = (await api.get("agent/members"))["Members"]
    itself, health = await api.get("agent/self"), await api.get("operator/autopilot/health")

    assert (member["Name"], member["Status"], member["Tags"]["build"]) == ("one.global", "alive", __version__)
    assert f"{member['Addr']}:{member['Tags']['port']}" == await api.get("status/leader")
    assert itself["member"] == member
    assert itself["stats"]["raft"]["commit_index"] == str(server.raft.commit_index)
    assert {type(value) for group in itself["stats"].values() for value in group.values()} == {str}
    assert (health["Healthy"], health["FailureTolerance"], health["Leader"]) == (
        True,
        0,
        member["Tags"]["id"],
    )
    assert await api.get("agent/servers") == [server.address]
    assert await api.get("agent/health") == {"server": {"ok": True, "message": "ok"}}
    for method, path, status in [
        ("GET", "agent/health?type=server&type=client", 500),
        ("GET", "agent/health?type=other", 400),
        ("POST", "agent/force-leave", 400),
        ("POST", "agent/force-leave?node=nobody", 200),
        ("POST", "agent/force-leave?node=one", 409),
    ]:
        assert (await api.call(method, path)).status == status, path


async def test_a_server_without_a_leader_says_so(tmp_path):
    async with running_api(tmp_path / "data", absent_peers=[free_address()]) as api:
        own, all_servers = (
            await api.call("GET", "agent/health"),
            await api.call("GET", "operator/autopilot/health"),
        )
        members = (await api.get("agent/members"))["Members"]

    assert (own.status, json.loads(own.text)) == (500, {"server": {"ok": False, "message": "no leader"}})
    assert all_servers.status == 429
    assert [each["Healthy"] for each in json.loads(all_servers.text)["Servers"]] == [False, False]
    assert sorted(each["Status"] for each in members) == ["alive", "failed"]


@virtual_time
async def test_a_failed_server_shows_and_can_be_forced_out():
    async with Cluster() as servers:
        await asyncio.sleep(2)
        asked, lost = servers.followers
        status, health = await ask(raft.health, asked)
        assert (status, health["FailureTolerance"]) == (200, 1)
        assert {each["LastIndex"] for each in health["Servers"]} == {servers.leader.raft.commit_index}

        await servers.servers.pop(lost.address).stop()
        status, health = await ask(raft.health, asked)
        assert (status, health["FailureTolerance"]) == (429, 0)
        assert [each["Address"] for each in health["Servers"] if not each["Healthy"]] == [lost.address]
        members = (await ask(cluster.members, asked))[1]["Members"]
        assert [each["Name"] for each in members if each["Status"] == "failed"] == [lost.address]

        with pytest.raises(HttpError) as raised:
            await ask(raft.force_leave, asked, "node=its-old-name")
        assert (raised.value.status, lost.address in raised.value.message) == (404, True)
        await ask(raft.force_leave, asked, f"node={lost.address}")
        status, health = await ask(raft.health, asked)
        assert (status, len(health["Servers"])) == (200, 2)


async def test_what_is_left_out_says_so(api):
    for method, path, what in [
        ("GET", "volume/csi/data", "CSI volumes"),
        ("GET", "plugin/csi/ebs", "CSI plugins"),
        ("DELETE", "sentinel/policy/strict", "Sentinel"),
        ("GET", "quota/usage/small", "quotas"),
        ("POST", "deployment/unblock/1234", "one region"),
        ("GET", "operator/license", "licence"),
        ("PUT", "agent/keyring/install", "keyring"),
        ("GET", "recommendations", "recommendations"),
        ("POST", "agent/servers", "add-peer"),
    ]:
        reply = await api.call(method, path)
        assert reply.status == 501, path
        assert reply.text.startswith("corral does not have")
        assert what in reply.text


def test_a_family_takes_only_what_no_route_does():
    router = Router([*absent.ROUTES, Route("GET", "/v1/quota/{id}", cluster.regions, OPEN)])

    assert router.find("GET", "/v1/quota/small")[0].path == "/v1/quota/{id}"
    assert router.find("GET", "/v1/quota")[0].path == "/v1/quota/..."
    with pytest.raises(HttpError, match="no route"):
        router.find("GET", "/v1/quotable")
