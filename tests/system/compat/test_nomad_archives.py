"""Archives that Nomad itself saved, with a real client and running tasks, and its CLI against corral."""

import asyncio
import json
import os
import runpy
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import Request

import pytest
from click.testing import CliRunner

from corral.cli.main import main
from corral.fsm.commands import SetNodeStatus
from corral.fsm.resources.scalars import CPU, MEMORY
from support.nomad_archives import read
from support.outside import ABSENT, SHARED
from support.processes import CORRAL, clean_environment

# By the variable that names its binary: 1.3.14 and 1.11.3.
PORTS = {"NOMAD_OLD_BIN": 24200, "NOMAD_BIN": 24300}
each_release = pytest.mark.parametrize("release", PORTS)

JOB_FILE = """
job "%(name)s" {
  type        = "%(type)s"
  datacenters = ["dc1"]
  %(job)s
  group "g" {
    %(group)s
    task "t" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"
      config {
        command = "/bin/sleep"
        args    = ["%(seconds)d"]
      }
      resources {
        cpu    = 20
        memory = 16
      }
    }
  }
}
"""
SERVICE = """
    network {
      port "http" {}
    }
    service {
      name     = "web"
      port     = "http"
      provider = "nomad"
    }
"""
JOBS = {
    "web": {"type": "service", "group": SERVICE},
    "done": {"type": "batch", "seconds": 0},
    "system": {"type": "system"},
    "task": {"type": "batch", "job": "parameterized {}"},
}


def nomad(release, url, folder, *args):
    env = {"NOMAD_ADDR": url, "HOME": str(folder)}
    command = [os.environ[release], *args]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def save_archive(peer, folder, release):
    with peer["NomadCluster"](1, 1, PORTS[release], binary=os.environ[release]) as cluster:
        cli = partial(nomad, release, cluster.url(), folder)

        def get(path):
            with peer["DIRECT"].open(f"{cluster.url()}/v1/{path}", timeout=30) as reply:
                return json.load(reply)

        def wait_for(holds):
            deadline = time.monotonic() + 60
            while not holds(statuses := sorted(each["ClientStatus"] for each in get("allocations"))):
                assert time.monotonic() < deadline, statuses
                time.sleep(0.1)

        try:
            for name in JOBS:
                cli("job", "run", "-detach", f"{name}.nomad")
            cli("job", "dispatch", "-detach", "task")
            wait_for(lambda statuses: statuses == ["complete", "running", "running", "running"])
            cli("operator", "snapshot", "save", release)
        finally:  # tasks outlive their client
            for each in get("jobs"):
                cli("job", "stop", "-detach", "-yes", each["ID"])
            wait_for(lambda statuses: not {"pending", "running"} & set(statuses))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds the job files, and an archive under the name of each release."""
    if not SHARED.is_dir():
        pytest.skip(ABSENT)
    if not all(map(os.environ.get, PORTS)):
        pytest.skip("needs Nomad 1.11.3 as NOMAD_BIN, and 1.3.14 as NOMAD_OLD_BIN")
    path = tmp_path_factory.mktemp("nomad")
    for name, parts in JOBS.items():
        text = JOB_FILE % {"name": name, "job": "", "group": "", "seconds": 120, **parts}
        (path / f"{name}.nomad").write_text(text)
    peer = runpy.run_path(str(SHARED / "tools" / "peer_nomad.py"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(save_archive, peer, path), PORTS))
    return path


@each_release
def test_inspect_says_what_a_restore_would_bring(folder, release):
    command = [*CORRAL, "operator", "snapshot", "inspect", str(folder / release)]
    shown = " ".join(subprocess.check_output(command, env=clean_environment(), text=True).split())

    state, _ = read((folder / release).read_bytes())
    (node,) = state.nodes.values()
    deployments = 1 if release == "NOMAD_OLD_BIN" else 2  # 1.11 makes one for a system job too
    for expected in ("Saved by Nomad", "Jobs 5", "Allocations 4", f"Deployments {deployments}"):
        assert expected in shown
    assert "is left out" not in shown and "unknown type" not in shown and node.secret_id not in shown
    usage = state.usage[node.id]
    assert (usage.amounts[CPU], usage.amounts[MEMORY], *map(len, usage.ports.values())) == (60, 48, 1)


@each_release
async def test_moving_in_with_nomads_own_cli(api, folder, release):
    cli = partial(asyncio.to_thread, nomad, release, api.url, folder)
    await cli("operator", "snapshot", "restore", release)
    (old_node,), before = await api.ids("nodes"), await api.get("allocations")

    for name in ("web", "done"):
        await cli("job", "run", "-detach", f"{name}.nomad")
        await api.until(f"job/{name}/evaluations", lambda evals: all(e["Status"] != "pending" for e in evals))
        assert (await api.get(f"job/{name}"))["Version"] == 0
    assert await api.get("allocations") == before

    await api.run_job("pinned", task={"Resources": {"Cores": 1, "MemoryMB": 16}})
    assert [each["NodeID"] for each in await api.get("job/pinned/allocations")] == [old_node]

    new_node = await api.add_node()
    await api.server.write(SetNodeStatus(old_node, "down"))
    moved = await api.until(f"node/{new_node['ID']}/allocations", lambda allocs: len(allocs) >= 4)
    assert sorted(each["JobID"].split("/")[0] for each in moved) == ["pinned", "system", "task", "web"]


@each_release
async def test_nomads_cli_saves_and_restores_corrals_own_state(api, folder, release):
    cli = partial(asyncio.to_thread, nomad, release, api.url, folder)
    await api.run_job("kept")
    await cli("operator", "snapshot", "save", f"corral-{release}")
    await api.run_job("later")

    await cli("operator", "snapshot", "restore", f"corral-{release}")

    assert await api.ids("jobs") == ["kept"]


async def test_nomads_secrets_come_by_archive_and_by_copy(api, folder, monkeypatch):
    peer = runpy.run_path(str(SHARED / "tools" / "peer_nomad.py"))
    monkeypatch.setattr("corral.cli.commands.var_import.PAGE_SIZE", 2)
    stored = {(space, f"app/{n}"): {"k": f"hush-{space}-{n}"} for space in ("default", "team") for n in "abc"}
    rules = {"Rules": 'namespace "*" { policy = "read" }', "JobACL": {"Namespace": "team", "JobID": "web"}}
    secret = ""

    with peer["NomadCluster"](1, 0, PORTS["NOMAD_BIN"], acl=True, binary=os.environ["NOMAD_BIN"]) as cluster:

        def call(path, body=None):
            data, method = (None, "GET") if body is None else (json.dumps(body).encode(), "PUT")
            request = Request(f"{cluster.url()}/v1/{path}", data, {"X-Nomad-Token": secret}, method=method)
            with peer["DIRECT"].open(request, timeout=30) as reply:
                return reply.read()

        async def copy(*flags):
            words = ["var", "import", "--from", cluster.url(), "--token-file", "-", "--address", api.url]
            done = await asyncio.to_thread(CliRunner().invoke, main, [*words, "--json", *flags], secret)
            assert "hush" not in done.output and secret not in done.output
            return done.exit_code, json.loads(done.stdout)["Counts"]

        secret = json.loads(call("acl/bootstrap", {}))["SecretID"]
        call("namespace/team", {"Name": "team"})
        call("acl/policy/read", {"Name": "read", **rules})
        call("acl/role", {"Name": "readers", "Policies": [{"Name": "read"}]})
        made = call("acl/token", {"Type": "client", "Roles": [{"Name": "readers"}], "ExpirationTTL": "1h"})
        for (space, path), items in stored.items():
            call(f"var/{path}?namespace={space}", {"Items": items})
            if path == "app/b":
                call("operator/keyring/rotate?now=true", {})
        state, _ = read(call("operator/snapshot"))

        assert await copy("--dry-run") == (1, {"created": 3, "failed": 3})
        assert await api.get("vars") == []
        await api.put("namespace/team", {"Name": "team"})
        await api.put("var/app/a", {"Items": {"k": "mine"}})
        assert await copy() == (1, {"created": 5, "differing": 1})
        assert (await api.get("var/app/a"))["Items"] == {"k": "mine"}
        assert await copy("--overwrite") == (0, {"replaced": 1, "unchanged": 5})

    assert {key: api.server.opened(each).items for key, each in api.server.state.variables.items()} == stored
    assert {key: each.items for key, each in state.variables.items()} == stored
    token = state.tokens[json.loads(made)["AccessorID"]]
    assert (token.secret_id, state.policy_names_of(token)) == (json.loads(made)["SecretID"], ("read",))
    assert token.ttl_ns == token.expiry_ns - token.create_time == 3600 * 10**9
    assert state.bootstrap_index and state.policies["read"].job_acl.job_id == "web"
