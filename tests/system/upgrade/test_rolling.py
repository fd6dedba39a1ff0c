"""A cluster of the last release, really installed, is replaced one process at a time under writes."""

import asyncio
import itertools
import re
import shutil
import signal
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest

from corral.cli.dev.ports import free_addresses
from corral.fsm.levels import FEATURE_LEVEL, FIRST_LEVEL
from support.api import job_json
from support.commands import CHECKOUT
from support.processes import CORRAL, Cluster, HttpError, Process, eventually, is_running

OLD = [(str(python), "-P", "-m", "corral.cli") for python in CHECKOUT.glob(".tools/release-*/bin/python")]
pytestmark = pytest.mark.skipif(not OLD, reason="needs the last release: make last-release")

PASSWORD = "hunter2-in-clear"
TEMPLATE = {
    "EmbeddedTmpl": '{{ with nomadVar "nomad/jobs/web" }}{{ .password }}{{ end }}',
    "DestPath": "secrets/pw",
}


def sleeper(name, starts, task=None, **fields):
    config = {"command": "/bin/sh", "args": ["-c", f"echo $$ >> {starts}; exec sleep 600"]}
    task = {"Config": config, "Resources": {"CPU": 10, "MemoryMB": 32}, **(task or {})}
    return {"Job": job_json(name, task=task, **fields)}


@asynccontextmanager
async def writing(cluster):
    """Makes new variables, through each server in turn. Gives those that were acknowledged."""
    acknowledged = []

    async def write():
        for number in itertools.count():
            with suppress(aiohttp.ClientError, HttpError):
                await cluster.servers[number % 3].call(
                    "PUT", f"/v1/var/load/{number}", {"Items": {"n": PASSWORD}}
                )
                acknowledged.append(f"load/{number}")
            await asyncio.sleep(0.02)

    writer = asyncio.create_task(write())
    try:
        yield acknowledged
    finally:
        writer.cancel()
        with suppress(asyncio.CancelledError):
            await writer


def faults_in(log):
    """Leaves out what the old release logs if a caller leaves just as its stop gives up on the request."""
    tracebacks = [record for record in re.split(r"\n(?=\d{4}-)", log) if "Traceback" in record]
    return [each for each in tracebacks if not ("/release-" in each and "_handler_waiter.set_result" in each)]


async def upgrade(process, how):
    await process.kill(how)
    process.launcher = CORRAL
    await process.start()


async def placements(cluster):
    fields = ("ID", "NodeID", "DesiredStatus", "ClientStatus")
    return {tuple(each[name] for name in fields) for each in await cluster.get("/v1/allocations")}


async def running(cluster, count):
    return [each[3] for each in await placements(cluster)] == ["running"] * count


async def level(server):
    return (await server.get("/v1/operator/raft/configuration"))["FeatureLevel"]


async def snapshot(server, method, archive=None):
    url, token = f"{server.url}/v1/operator/snapshot", {"X-Nomad-Token": server.token}
    async with aiohttp.request(method, url, data=archive, headers=token, raise_for_status=True) as reply:
        return await reply.read()


def on_disk(server):
    return b"".join(path.read_bytes() for path in server.data_dir.iterdir())


@pytest.mark.timeout(300)
async def test_nothing_is_lost_diverges_stops_moves_or_restarts(tmp_path):
    cluster = Cluster(tmp_path, env={"CORRAL_ACL": "true", "CORRAL_JOIN_KEY": "join"})
    servers, starts = cluster.servers, tmp_path / "starts"
    for server in servers:
        server.launcher = OLD[0]

    async with cluster:
        token = (await cluster.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        for server in servers:
            server.token = token
        early, late = [await cluster.add_client("--on-exit", "keep", corral=OLD[0]) for _ in range(2)]
        await cluster.call("PUT", "/v1/var/nomad/jobs/web", {"Items": {"password": PASSWORD}})
        for job in (
            sleeper(
                "web", starts, {"Templates": [TEMPLATE]}, count=2, Constraints=[{"Operand": "distinct_hosts"}]
            ),
            sleeper("everywhere", starts, Type="system"),
            sleeper("junk", starts, group={"Volumes": 5}),
        ):
            await cluster.call("PUT", "/v1/jobs", job)
        await eventually(lambda: running(cluster, 5), "the tasks to run")
        await eventually(lambda: len(starts.read_text().split()) == 5)
        placed, pids = await placements(cluster), starts.read_text().split()
        old_archive = await snapshot(servers[0], "GET")

        try:
            async with writing(cluster) as acknowledged:

                async def more_writes():
                    target = len(acknowledged) + 20
                    await eventually(lambda: len(acknowledged) >= target, "writes to go on")

                await upgrade(early, signal.SIGTERM)  # a new agent under old servers
                first = await cluster.leader()
                second, last = (server for server in servers if server is not first)
                await upgrade(first, signal.SIGTERM)  # a new follower of an old leader
                await more_writes()
                await upgrade(second, signal.SIGKILL)
                await more_writes()
                address = next(each for each, server in cluster.by_raft_address.items() if server is first)
                await first.call("PUT", f"/v1/operator/raft/transfer-leadership?address={address}")
                await more_writes()  # an old follower of a new leader

                assert await level(first) == FIRST_LEVEL and PASSWORD.encode() in on_disk(first)
                with pytest.raises(
                    HttpError, match=rf"409: .* needs feature level 2.* Upgrade {last.name} \("
                ):
                    await second.call("PUT", "/v1/operator/keyring/rotate")

                await upgrade(last, signal.SIGTERM)
                await eventually(lambda: all("sealed under the newest key" in each.log for each in servers))
                await more_writes()

                # An old agent under new servers, which takes no work that needs a new one.
                needy = sleeper(
                    "needy",
                    tmp_path / "needy",
                    {"Resources": {"MemoryMB": 32, "SecretsMB": 1}},
                    Type="system",
                )
                await cluster.call("PUT", "/v1/jobs", needy)
                await eventually(lambda: running(cluster, 6), "the job that needs a new agent")
                assert [each["NodeName"] for each in await cluster.get("/v1/job/needy/allocations")] == [
                    early.name
                ]
                await upgrade(late, signal.SIGKILL)
                await eventually(lambda: running(cluster, 7), "that job to reach the other node")

            assert placed < await placements(cluster)
            assert starts.read_text().split() == pids and all(map(is_running, map(int, pids)))
            assert not any("marked down" in server.log or faults_in(server.log) for server in servers)
            junk = await cluster.get("/v1/job/junk")
            assert junk["TaskGroups"][0]["Volumes"] == 5 and junk["NeedsNewVersion"]
            for server in servers:
                assert await level(server) == FEATURE_LEVEL
                assert {each["Path"] for each in await server.get("/v1/vars?prefix=load")} >= set(
                    acknowledged
                )
                assert (await server.get(f"/v1/var/{acknowledged[0]}"))["Items"] == {"n": PASSWORD}
                assert PASSWORD.encode() not in on_disk(server) and token.encode() not in on_disk(server)
            for path in ("/v1/allocations", "/v1/evaluations", "/v1/nodes", "/v1/vars"):
                await eventually(lambda path=path: are_equal(servers, path), f"equal {path}")

            await check_that_the_old_release_stays_out(cluster, last)

            # Its own archive from before, on emptied servers, needs no step on a node.
            for server in servers:
                await server.kill()
                shutil.rmtree(server.data_dir)
            await asyncio.gather(*(server.start() for server in servers))
            await cluster.leader()
            servers[0].token = (await servers[0].call("PUT", "/v1/acl/bootstrap"))["SecretID"]
            await snapshot(servers[0], "PUT", old_archive)
            servers[0].token = token
            needy_pids = list(map(int, (tmp_path / "needy").read_text().split()))
            await eventually(lambda: not any(map(is_running, needy_pids)), "the nodes to follow the archive")
            assert await placements(cluster) == placed and starts.read_text().split() == pids
        finally:
            for agent in cluster.clients:  # so that they take their tasks with them
                agent.args += ["--on-exit", "stop"]
                await upgrade(agent, signal.SIGTERM)
                await eventually(lambda agent=agent: agent.get("/v1/agent/health"))


async def are_equal(servers, path):
    first, *rest = [await server.get(f"{path}?stale=true") for server in servers]
    return all(each == first for each in rest)


async def check_that_the_old_release_stays_out(cluster, member):
    await member.kill(signal.SIGTERM)
    before, member.launcher = on_disk(member), OLD[0]
    member.spawn()
    assert await member.wait() == 1 and "has format version 2" in member.log.splitlines()[-1]
    assert on_disk(member) == before
    member.launcher = CORRAL
    await member.start()

    http, raft = map(str, free_addresses(2))
    flags = ["--raft", raft, "--join", ",".join(cluster.by_raft_address)]
    newcomer = Process("server", "newcomer", cluster.root, http, flags, cluster.env)
    newcomer.launcher = OLD[0]
    await newcomer.start()
    try:
        with pytest.raises(HttpError, match=r"409: .*[Uu]pgrade"):
            await cluster.call("PUT", f"/v1/operator/raft/peer?address={raft}")
        assert await cluster.get("/v1/status/peers") == sorted(cluster.by_raft_address)
    finally:
        if newcomer.running:
            await newcomer.kill()
