"""Ansible's modules for Nomad, on a real server with ACLs and a real agent."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from yarl import URL

from support.commands import CHECKOUT
from support.processes import Cluster, clean_environment, eventually

ANSIBLE = Path(os.environ.get("ANSIBLE_PREFIX", CHECKOUT / ".tools/ansible"))
JOB = """
job "web" {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["%d"]
      }
    }
  }
}
"""

pytestmark = pytest.mark.skipif(
    not (ANSIBLE / "bin/ansible").exists(), reason="needs Ansible in .tools/ansible"
)


def step(module, *, changes, check=False, holds=(), **arguments):
    ran = {f"community.general.{module}": arguments, "register": "it", "check_mode": check}
    return [ran, {"assert": {"that": [f"it.changed == {changes}", *holds]}}]


async def play(folder, server, *steps):
    url = URL(server.url)
    common = {"host": url.host, "port": url.port, "use_ssl": False, "token": server.token, "timeout": 60}
    defaults = {f"community.general.nomad_{each}": common for each in ("job", "job_info", "token")}
    tasks = [task for each in steps for task in each]
    book = [{"hosts": "localhost", "gather_facts": False, "module_defaults": defaults, "tasks": tasks}]
    (folder / "book.json").write_text(json.dumps(book))
    process = await asyncio.create_subprocess_exec(
        *(ANSIBLE / "bin/ansible-playbook", folder / "book.json"),
        env=clean_environment(ANSIBLE_HOME=str(folder), ANSIBLE_REMOTE_TMP=str(folder), LC_ALL="C.UTF-8"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()


async def test_a_playbook_runs_changes_and_stops_a_job_and_manages_a_token(tmp_path):
    cluster = Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "ab" * 32}, heartbeat_ttl="60s")
    [server] = cluster.servers
    server.args.append("--acl")
    async with cluster:
        server.token = (await cluster.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        await cluster.add_client()

        async def has(*statuses):
            allocs = await server.get("/v1/job/web/allocations")
            return sorted(each["ClientStatus"] for each in allocs) == list(statuses)

        await play(
            tmp_path,
            server,
            step("nomad_job", state="present", content=JOB % 600, check=True, changes=True),
            step("nomad_job_info", changes=False, holds=["it.result == []"]),
            step("nomad_job", state="present", content=JOB % 600, changes=True),
            step("nomad_job", state="present", content=JOB % 600, changes=False),
            step("nomad_job_info", name="web", changes=False, holds=["it.result[0].Version == 0"]),
            step("nomad_token", state="present", name="ci", policies=["read"], changes=True),
            step("nomad_token", state="present", name="ci", policies=["write"], changes=True),
        )
        await eventually(lambda: has("running"))
        assert [each["Policies"] for each in await server.get("/v1/acl/tokens") if each["Name"] == "ci"] == [
            ["write"]
        ]

        await play(
            tmp_path,
            server,
            step("nomad_job", state="absent", name="web", changes=True),
            step("nomad_job", state="absent", name="web", changes=False),
            step("nomad_job", state="present", name="web", force_start=True, changes=True),
            step("nomad_token", state="absent", name="ci", changes=True),
        )
        await eventually(lambda: has("complete", "running"))
        assert len(await server.get("/v1/acl/tokens")) == 1
