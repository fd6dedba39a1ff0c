"""`corral doctor`, against servers and engines in this process."""

import asyncio
import json
import os
import shutil
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from corral.api.access.introductions import Introduction
from corral.api.app import serve_http
from corral.api.call import AccessSettings
from corral.cli.doctor import cluster, disks
from corral.cli.main import main
from corral.config.tls import NODE_ROLE
from corral.server import forwarding
from corral.server.forwarding import Profile
from support.api import LOOPBACK, eventually, free_address, node_json, running_api, running_server
from support.certificates import EXPIRED
from support.guarded import Caller
from support.mock_engine import MockEngine
from support.processes import clean_environment


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    """Gives the exit status, and the worst finding of each check."""
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setattr(disks, "SYNCS", 1)
    monkeypatch.setattr(disks, "SLOW_SYNC_S", 60)
    monkeypatch.setattr(disks, "LOW_SHARE", 0)

    async def run(kind, *flags, **env):
        own = ["--data-dir", tmp_path / "checked", "--http", free_address()]
        own += ["--docker-socket", tmp_path / "engine", "--exec=false"] if kind == "client" else []
        words = ["doctor", kind, "--json", *map(str, (*own, *flags))]
        done = await asyncio.to_thread(CliRunner().invoke, main, words, env=env, catch_exceptions=False)
        findings = json.loads(done.stdout)
        assert all(each["Remedy"] for each in findings if each["Status"] in ("warning", "failed"))
        findings.sort(key=lambda each: ["skipped", "ok", "warning", "failed"].index(each["Status"]))
        return done.exit_code, {each["Check"]: f"{each['Status']}: {each['Detail']}" for each in findings}

    return run


def tls_flags(files):
    return [word for name, path in files.items() for word in (f"--tls-{name}", path)]


async def test_a_healthy_server_passes_and_nothing_is_changed(doctor, api, tmp_path):
    await eventually(lambda: api.server.state.cluster_id)
    index, files = api.server.state.index, sorted(tmp_path.iterdir())

    flags = (
        "--http",
        api.server.http_address,
        "--raft",
        api.server.address,
        "--snapshot-dir",
        tmp_path / "new",
    )
    code, found = await doctor("server", *flags)

    assert code == 0, found
    assert [check for check, said in found.items() if said.startswith("skipped")] == ["certificates", "clock"]
    assert (api.server.state.index, sorted(tmp_path.iterdir())) == (index, files)


async def test_a_server_is_told_of_its_peers_and_their_clocks(doctor, tmp_path, monkeypatch):
    dead, skewed = free_address(), free_address()

    async def profile_of(_, address):
        return None if address == dead else Profile("peer", True, wall_ns=time.time_ns() + 600 * 10**9)

    monkeypatch.setattr(forwarding.Forwarder, "profile_of", profile_of)
    async with running_api(tmp_path / "data", absent_peers=[dead, skewed]) as api:
        code, found = await doctor("server", "--http", api.server.http_address, "--raft", api.server.address)

    assert code == 2 and "knows of no leader" in found["reachability"]
    assert found["clock"] == f"failed: This machine is 600 s behind {skewed}"
    assert found["feature level"].startswith("warning: The cluster is at level 1")


async def test_a_server_that_is_not_running_is_a_warning(doctor):
    code, found = await doctor("server")

    assert code == 1 and found["reachability"].endswith("Connection refused")


async def test_an_introduction_token_is_checked_against_the_node(doctor, tmp_path):
    async with running_api(tmp_path / "data", join_key="key") as api:
        await eventually(lambda: api.server.state.cluster_id)
        for introduction, said in (
            (Introduction("", "default", 2**40), "ok"),
            (Introduction("", "default", 1), "has expired"),
            (Introduction("", "gpu", 2**40), 'for the pool "gpu"'),
        ):
            _, found = await doctor("client", "--servers", api.url, CORRAL_JOIN_KEY=introduction.token("key"))
            assert said in found["membership"]

        token = Introduction("", "default", 2**40).token("another key")
        _, found = await doctor("client", "--servers", api.url, CORRAL_JOIN_KEY=token)
        assert "not made with the servers' join key" in found["membership"]


@pytest.mark.parametrize("acl", [False, True])
async def test_an_expired_introduction_token_passes_only_while_the_servers_know_the_node(
    doctor, tmp_path, acl
):
    async with running_api(tmp_path / "data", access=AccessSettings("key", acl=acl)) as api:
        await eventually(lambda: api.server.state.cluster_id)
        node, state = node_json(), tmp_path / "checked/state"
        state.mkdir(parents=True)
        (state / "cluster-id").write_text(api.server.state.cluster_id)  # which even a refused agent leaves
        (state / "identity.json").write_text(json.dumps({key: node[key] for key in ("ID", "SecretID")}))
        token = Introduction("", "default", 1).token("key")

        async def said():
            return (await doctor("client", "--servers", api.url, CORRAL_JOIN_KEY=token))[1]["membership"]

        assert "has expired" in await said()
        await Caller(api, "", **{"X-Corral-Join-Key": "key"}).put("nodes", {"Node": node})
        assert "would take" in await said()


async def test_a_node_is_checked_against_its_servers(doctor, tmp_path, monkeypatch):
    async with (
        running_api(tmp_path / "data", join_key="key") as api,
        MockEngine(tmp_path / "engine").serving(),
    ):
        await eventually(lambda: api.server.state.cluster_id)
        _, found = await doctor("client", "--servers", api.url, CORRAL_JOIN_KEY="key")
        for check in ("reachability", "membership", "clock", "feature level", "container engine"):
            assert found[check].startswith("ok"), found
        assert await api.get("nodes") == []

        monkeypatch.setattr(cluster, "time", SimpleNamespace(time=lambda: time.time() + 15))
        monkeypatch.setattr(cluster, "FEATURE_LEVEL", 1)
        code, found = await doctor("client", "--servers", f"http://{free_address()},{api.url}")
        assert code == 2 and found["membership"] == "failed: The servers refuse this node's join key"
        assert found["clock"].startswith("warning") and "ahead of" in found["clock"]
        assert found["reachability"].startswith("warning") and found["feature level"].startswith("warning")

        (tmp_path / "checked/state").mkdir(parents=True)
        for own, said in (
            (api.server.state.cluster_id, "would take"),
            ("another", "not of this node's cluster"),
        ):
            (tmp_path / "checked/state/cluster-id").write_text(own)
            assert (
                said in (await doctor("client", "--servers", api.url, CORRAL_JOIN_KEY="key"))[1]["membership"]
            )


async def test_a_node_that_lacks_all_that_tasks_need(doctor, tmp_path):
    (tmp_path / "cgroup.controllers").write_text("cpu cpuset")
    flags = "--cgroup-root", tmp_path, "--require-limits", "--cni-path", tmp_path, "--exec=true"

    code, found = await doctor("client", "--servers", f"http://{free_address()}", *flags, PATH=str(tmp_path))

    assert code == 2 and found["reachability"].startswith("failed")
    assert found["cgroups"] == f"failed: The agent will not start: {tmp_path} has no memory controller"
    assert ("lacks the CNI plugins" if os.geteuid() == 0 else "needs root") in found["CNI"]
    assert found["container engine"].startswith("failed: no answer")
    assert found["bubblewrap"].endswith("install bubblewrap")


async def test_certificates_are_used_and_their_end_is_foreseen(doctor, tmp_path, ours):
    access = AccessSettings(tls=ours.tls())
    async with (
        running_server(tmp_path / "data") as server,
        serve_http(server, host=LOOPBACK, port=0, access=access),
    ):
        for files, expected in (
            (ours.files(), "ok"),
            (ours.files(lasts=timedelta(days=10, hours=1)), "expires in 10 days"),
            (ours.files(lasts=EXPIRED), "failed"),
            (ours.files(NODE_ROLE), "failed"),
        ):
            _, found = await doctor("server", "--http", server.http_address, *tls_flags(files))
            assert expected in found["certificates"]
            assert found["reachability"].startswith("skipped" if expected == "failed" else "ok")


async def test_disks_that_are_full_slow_or_no_directory(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (100 * 2**30, 0, 2**20))
    monkeypatch.setattr(disks, "SLOW_SYNC_S", 0)
    (tmp_path / "file").touch()

    _, found = await doctor("server", "--snapshot-dir", tmp_path / "file/below")

    assert found["disk space"].startswith("failed: 0.0 of 100.0 GiB") and found["disk sync"].startswith(
        "warning"
    )
    assert found["snapshot directory"] == f"failed: Cannot write to {tmp_path / 'file'}: Not a directory"


async def test_settings_that_the_process_would_refuse(doctor):
    code, found = await doctor("server", "--heartbeat-ttl", "soon")

    assert code == 2 and list(found) == ["settings"] and "is not a duration" in found["settings"]
