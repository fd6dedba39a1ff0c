"""The procedures of docs/guide/servers.md, on real processes."""

import asyncio
import itertools
import re
import resource
import shlex
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager
from unittest.mock import ANY

import aiohttp
import pytest

from corral.cli.dev.ports import free_addresses
from support.processes import CORRAL, Cluster, HttpError, Process, clean_environment, eventually


def address_of(server):
    return server.args[server.args.index("--raft") + 1]


async def raft_command(*args, at=None):
    """The exit status and the output of `corral operator raft ...`"""
    done = await asyncio.to_thread(
        subprocess.run,
        [*CORRAL, "operator", "raft", *map(str, args)],
        env=clean_environment(**({"CORRAL_ADDR": at.url} if at else {})),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=60,
    )
    return done.returncode, done.stdout


async def put(server, name, description=""):
    await server.call("PUT", "/v1/namespace", {"Name": name, "Description": description})


async def stored(server):
    return {namespace["Name"] for namespace in await server.get("/v1/namespaces")} - {"default"}


async def all_vote(server, count=3):
    peers = (await server.get("/v1/operator/raft/configuration"))["Servers"]
    return [peer["Voter"] and peer["Node"] != "(unknown)" for peer in peers] == [True] * count


def is_chained(server):
    return max(server.data_dir.glob("journal-*")).read_bytes()[8] == 2


async def rejoin_empty(server, through):
    shutil.rmtree(server.data_dir)
    server.args += ["--join", address_of(through)]
    await server.start()


async def refusal_to_start(server):
    seen = len(server.log) if server.log_path.exists() else 0
    server.spawn()
    assert await server.wait() == 1
    assert "Traceback" not in server.log
    return server.log[seen:]


@asynccontextmanager
async def load(targets):
    """Write and read through whichever servers are in `targets`. Any failure fails the test."""
    acknowledged, numbers, ended = set(), itertools.count(), asyncio.Event()

    async def client():
        while not ended.is_set():
            number = next(numbers)
            server = targets[number % len(targets)]
            try:
                await put(server, f"n{number}")
                acknowledged.add(f"n{number}")
                await server.get(f"/v1/namespace/n{number}")
            except aiohttp.ClientError:
                if server in targets:  # Else it has since been told to stop.
                    raise

    async with asyncio.TaskGroup() as group:
        for _ in range(4):
            group.create_task(client())
        yield acknowledged
        ended.set()


async def more_of(acknowledged):
    goal = len(acknowledged) + 20
    await eventually(lambda: len(acknowledged) >= goal, "more writes")


async def test_a_rolling_restart_fails_no_request_sent_to_another_server(tmp_path):
    async with Cluster(tmp_path) as cluster:
        targets = list(cluster.servers)
        async with load(targets) as acknowledged:
            for server in cluster.servers:
                await eventually(lambda: all_vote(targets[0]))
                status, output = await raft_command("transfer-leadership", address_of(server), at=targets[-1])
                assert (status, output) == (0, f"{address_of(server)} leads\n")
                targets.remove(server)

                assert await server.kill(signal.SIGTERM) == 0

                # It saw its successor elected, so nobody had to notice that it had gone.
                farewell = server.log.rpartition("is stopping")[2]
                assert any(f"the leader is {address_of(other)}" in farewell for other in targets)
                await more_of(acknowledged)
                await server.start()
                targets.append(server)
        assert await stored(targets[0]) >= acknowledged


async def test_the_leader_is_replaced_by_a_new_server_under_load(tmp_path):
    async with Cluster(tmp_path) as cluster:
        old = await cluster.leader()
        others = [server for server in cluster.servers if server is not old]
        http, raft = map(str, free_addresses(2))
        flags = ["--raft", raft, "--join", address_of(others[0])]
        new = Process("server", "new", tmp_path, http, flags, cluster.env)
        cluster.servers.append(new)
        await new.start()

        async with load(others) as acknowledged:
            assert await raft_command("add-peer", raft, at=others[0]) == (0, f"{raft} is a member\n")
            assert (await raft_command("remove-peer", address_of(old), at=old))[0] == 0
            await more_of(acknowledged)

        _, table = await raft_command("list-peers", at=new)
        assert {tuple(line.split()[:2]) for line in table.splitlines()[1:]} == {
            (f"{server.name}.global", address_of(server)) for server in (new, *others)
        }
        await eventually(lambda: "has been removed from the cluster" in old.log)
        with pytest.raises(HttpError, match=r"404: .* is not a member"):
            await new.call("DELETE", f"/v1/operator/raft/peer?address={address_of(old)}")
        for query in ("", "?address=nowhere"):
            with pytest.raises(HttpError, match=r"400: .*address"):
                await new.call("PUT", f"/v1/operator/raft/peer{query}")
        await others[0].kill()
        assert await stored(new) == acknowledged


async def test_a_damaged_server_rejoins_and_then_is_the_sole_survivor_of_a_lost_quorum(tmp_path):
    async with Cluster(tmp_path) as cluster:
        survivor, *lost = cluster.servers
        await eventually(
            lambda: "is sealed under the newest key" in survivor.log
        )  # which empties its journal
        await put(survivor, "before")
        await stored(survivor)
        await put(survivor, "later")
        await stored(survivor)
        await survivor.kill()
        journal = max(survivor.data_dir.glob("journal-*"))
        journal.write_bytes(journal.read_bytes().replace(b"before", b"bef0re"))

        message = await refusal_to_start(survivor)
        assert f"{journal} is damaged" in message and "--join" in message
        await rejoin_empty(survivor, lost[0])
        await eventually(lambda: all_vote(survivor))
        for server in lost:
            await server.kill()

        status, output = await raft_command("recover", "--data-dir", survivor.data_dir)
        assert status == 1 and "another server is using" in output
        assert await survivor.kill(signal.SIGTERM) == 0
        status, output = await raft_command("recover", "--data-dir", survivor.data_dir)
        assert status == 0 and "Kept: " in output and "Lost: " in output
        await asyncio.gather(survivor.start(), lost[0].start())  # A former member comes back.
        await eventually(lambda: "not one of the other members" in lost[0].log)
        await put(survivor, "after")
        await lost[0].kill()

        await asyncio.gather(*(rejoin_empty(server, survivor) for server in lost))
        for server in lost:
            url = f"{survivor.url}/v1/operator/raft/peer?address={address_of(server)}"
            async with aiohttp.request("PUT", url) as answer:
                assert answer.status == 200
        await survivor.kill()
        assert await stored(lost[0]) == {"before", "later", "after"}


async def test_a_server_left_with_another_history_stops_and_what_it_says_saves_its_writes(tmp_path):
    async with Cluster(tmp_path) as cluster:
        old = await cluster.leader()
        copied, behind = (server for server in cluster.servers if server is not old)
        await put(old, "shared")
        await eventually(lambda: all(map(is_chained, cluster.servers)), "the feature level to rise")
        await behind.kill()
        shutil.copytree(copied.data_dir, tmp_path / "copy")
        for name in ("lost-1", "lost-2"):
            await put(old, name)
        await asyncio.gather(old.kill(), copied.kill())
        shutil.rmtree(copied.data_dir)
        (tmp_path / "copy").rename(copied.data_dir)
        await asyncio.gather(copied.start(), behind.start())
        await put(copied, "later")

        assert "another history" in await refusal_to_start(old)
        message = await refusal_to_start(old)
        assert " serves http" not in message
        *command, file = shlex.split(re.search("`corral operator raft (salvage .*?)`", message)[1])
        assert (await raft_command(*command, tmp_path / file))[0] == 0
        assert await raft_command(*command, tmp_path / file) == (1, ANY)  # It overwrites nothing.
        await rejoin_empty(old, behind)
        assert await stored(old) == {"shared", "later"}

    (tmp_path / "aside").mkdir()
    aside = Cluster(tmp_path / "aside", servers=1)
    aside.servers[0].env = cluster.env
    async with aside:
        url, archive = f"{aside.servers[0].url}/v1/operator/snapshot", (tmp_path / file).read_bytes()
        async with aiohttp.request("PUT", url, data=archive) as answer:
            assert answer.status == 200
        assert await stored(aside) == {"shared", "lost-1", "lost-2"}


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_write_that_does_not_fit_on_the_disk_is_never_acknowledged(tmp_path):
    async with Cluster(tmp_path, servers=1) as cluster:
        (server,) = cluster.servers
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        acknowledged = set()

        with pytest.raises((HttpError, aiohttp.ClientError)):
            for number in range(1000):
                await put(server, f"n{number}", "x" * 200)
                acknowledged.add(f"n{number}")

        assert await server.wait() == 1
        assert f"{max(server.data_dir.glob('journal-*'))}: File too large" in server.log
        assert "Traceback" not in server.log
        await server.start()
        assert await stored(server) == acknowledged != set()
