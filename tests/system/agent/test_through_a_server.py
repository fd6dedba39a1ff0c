"""Nomad's own command line, real servers, a real agent, and real processes and containers."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
import pytest

from support import containers
from support.agent_bench import last_event, needs_cgroups, shell
from support.processes import PATIENCE_S, Cluster, clean_environment, eventually

NOMAD = os.environ.get("NOMAD_BIN") or shutil.which("nomad")
needs_nomad = pytest.mark.skipif(not NOMAD, reason="needs Nomad's CLI: set NOMAD_BIN, or put nomad on PATH")
podman = containers.podman


async def nomad(server, *args):
    done = await asyncio.to_thread(
        subprocess.run,
        [NOMAD, *args],
        env=clean_environment(NOMAD_ADDR=server.url),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE_S,
    )
    return done.stdout if done.returncode == 0 else f"exit {done.returncode}: {done.stdout}"


async def run(cluster, name, task, **group):
    job = {"ID": name, "TaskGroups": [{"Name": "g", "Tasks": [task], **group}]}
    await cluster.call("PUT", "/v1/jobs", {"Job": job})

    async def running():
        return [a for a in await cluster.get(f"/v1/job/{name}/allocations") if a["ClientStatus"] == "running"]

    return (await eventually(running, f"{name} to run"))[0]["ID"]


async def text_at(url):
    async with aiohttp.request("GET", url) as answer:
        return await answer.text()


def is_equal(read, expected):
    async def check():
        return await read() == expected

    return eventually(check, repr(expected))


@needs_nomad
async def test_logs_files_statistics_restart_and_signal_work_through_any_server(tmp_path):
    script = "trap 'echo heard' USR1; echo note > local/note; echo up; while :; do sleep 0.02; done"
    async with Cluster(tmp_path) as cluster:
        await cluster.add_client()
        leader = await cluster.leader()
        one, other = (each for each in cluster.servers if each is not leader)
        alloc = await run(cluster, "web", shell("t", script, Resources={"CPU": 100, "MemoryMB": 32}))
        logs = f"/v1/client/fs/logs/{alloc}?task=t&type=stdout&plain=true"

        async with aiohttp.request("GET", f"{one.url}{logs}&follow=true") as followed:
            assert await followed.content.readline() == b"up\n"
            assert await nomad(other, "alloc", "signal", "-s", "USR1", alloc) == ""
            assert await followed.content.readline() == b"heard\n"
            assert 'invalid signal "SIGNOPE"' in await nomad(one, "alloc", "signal", "-s", "SIGNOPE", alloc)
            assert await nomad(leader, "alloc", "restart", alloc) == ""
            assert await followed.content.readline() == b"up\n"

        assert await nomad(one, "alloc", "logs", alloc) == "up\nheard\nup\n"
        assert await nomad(one, "alloc", "fs", alloc, "t/local/note") == "note\n"
        assert "local/" in await nomad(other, "alloc", "fs", alloc, "t")
        status = await nomad(other, "alloc", "status", "-stats", alloc)
        assert re.search(r"\d+/100 MHz +[1-9][\d.]* [KM]iB/32 MiB", status), status
        assert "Total Restarts = 1" in status

        await cluster.call("DELETE", "/v1/job/web")
        assert await nomad(one, "alloc", "logs", "-f", "-stdout", alloc) == "up\nheard\nup\n"


@needs_nomad
async def test_metadata_places_a_job_whose_template_follows_the_cluster_past_dead_servers(tmp_path):
    text = '{{ (nomadVar "app").word }}{{ range nomadService "db" }} {{ .Port }}{{ end }}\n'
    template = {"EmbeddedTmpl": text, "DestPath": "local/out", "Splay": 0}
    task = shell("t", "cat local/out; exec sleep 600", Templates=[template])
    rule = {"LTarget": "${meta.zone}", "Operand": "=", "RTarget": "z1"}
    async with Cluster(tmp_path) as cluster:
        agent, server = await cluster.add_client(), cluster.servers[0]
        [node] = await cluster.get("/v1/nodes")
        job = {"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [task], "Constraints": [rule]}]}
        assert not (await cluster.call("PUT", "/v1/jobs", {"Job": job}))["Warnings"]

        assert await nomad(server, "node", "meta", "apply", "-node-id", node["ID"], "zone=z1") == ""
        assert re.search(r"Dynamic Meta\s+zone += z1", await nomad(agent, "node", "meta", "read"))
        [alloc] = await eventually(lambda: cluster.get("/v1/job/web/allocations"))
        log = agent.data_dir / "alloc" / alloc["ID"] / "alloc/logs/t.stdout.0"

        def prints(line):
            return eventually(lambda: log.exists() and log.read_text().endswith(f"{line}\n"), line)

        await cluster.call("PUT", "/v1/var/app", {"Items": {"word": "first"}})
        await prints("first")
        service = {"Name": "db", "Provider": "nomad", "PortLabel": "p"}
        ports = [{"DynamicPorts": [{"Label": "p"}]}]
        await run(cluster, "db", shell("t", "exec sleep 600"), Services=[service], Networks=ports)
        [instance] = await cluster.get("/v1/service/db")
        await prints(f"first {instance['Port']}")

        while f"{server.url} is not serving" not in agent.log:  # until it was the agent's own
            if not server.running:
                await server.start()
                server = cluster.servers[cluster.servers.index(server) + 1]
            await server.kill(signal.SIGKILL)
            await eventually(partial(cluster.call, "PUT", "/v1/var/app", {"Items": {"word": server.name}}))
            await prints(f"{server.name} {instance['Port']}")


@needs_nomad
@needs_cgroups
async def test_a_container_runs_pinned_serves_and_outlives_the_agent(tmp_path, podman):
    def container(script, **resources):
        config = {"image": containers.IMAGE, "network_mode": "host", "command": "sh", "args": ["-c", script]}
        return shell("t", "", Driver="docker", Config=config, Resources=resources, KillTimeout=0)

    cores = "grep Cpus_allowed_list /proc/self/status | cut -f2"
    serve = f"{cores}; echo $NOMAD_CPU_CORES; exec httpd -f -p ${{NOMAD_ADDR_http}} -h $NOMAD_TASK_DIR"
    page = {"Templates": [{"EmbeddedTmpl": 'in {{ env "NOMAD_TASK_DIR" }}', "DestPath": "local/index.html"}]}
    group = {
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [
            {
                "Name": "web",
                "Provider": "nomad",
                "PortLabel": "http",
                "Checks": [{"Type": "http", "Interval": 10**8}],
            }
        ],
        "Update": {"MinHealthyTime": 10**8},
    }
    async with Cluster(tmp_path, servers=1) as cluster:
        agent = await cluster.add_client("--docker-socket", str(podman.socket), "--on-exit", "keep")
        [server], everything = cluster.servers, os.sched_getaffinity(0)
        shared = await run(cluster, "shared", container("exec sleep 600", CPU=100))
        pid = int(podman.run("inspect", "--format={{.State.Pid}}", podman.run("ps", "-q").strip()))
        assert os.sched_getaffinity(pid) == everything

        alloc = await run(cluster, "web", container(serve, Cores=1) | page, **group)

        granted = (await cluster.get(f"/v1/allocation/{alloc}"))["AllocatedResources"]
        [core], [port] = granted["Tasks"]["t"]["Cpu"]["ReservedCores"], granted["Shared"]["Ports"]
        url = f"http://127.0.0.1:{port['Value']}"
        await is_equal(lambda: text_at(url), "in /local")
        await is_equal(lambda: nomad(server, "alloc", "logs", alloc), f"{core}\n{core}\n")
        assert os.sched_getaffinity(pid) == everything - {core}

        async def health():
            return (await cluster.get(f"/v1/allocation/{alloc}")).get("DeploymentStatus")

        assert (await eventually(health))["Healthy"] is True
        assert re.search(r"Status += +success", await nomad(server, "alloc", "checks", alloc))

        await agent.kill(signal.SIGKILL)
        assert await text_at(url) == "in /local"
        agent.args += ["--on-exit", "stop"]
        await agent.start()
        await cluster.call("DELETE", "/v1/job/web")

        await eventually(lambda: os.sched_getaffinity(pid) == everything)
        assert await nomad(server, "alloc", "logs", alloc) == f"{core}\n{core}\n"
        assert (await cluster.get(f"/v1/allocation/{shared}"))["TaskStates"]["t"]["Restarts"] == 0
    assert podman.run("ps", "--all", "-q") == ""


@needs_cgroups
async def test_an_agent_without_root_runs_tasks_pins_them_and_says_what_it_cannot_do():
    # The interpreter may be where only root can read, so the agent keeps the right to read, and no other.
    as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    as_nobody += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o777)
        async with Cluster(Path(root), servers=1) as cluster:
            agent = await cluster.add_client(launcher=as_nobody)
            script = f"id -u; {sys.executable} -S -c 'import os; print(*os.sched_getaffinity(0))'"
            task = shell("t", f"{script}; exec sleep 600", Resources={"Cores": 1})
            alloc = await cluster.get(f"/v1/allocation/{await run(cluster, 'pinned', task)}")

            [core] = alloc["AllocatedResources"]["Tasks"]["t"]["Cpu"]["ReservedCores"]
            logs = f"{cluster.servers[0].url}/v1/client/fs/logs/{alloc['ID']}?task=t&type=stdout&plain=true"
            await is_equal(lambda: text_at(logs), f"65534\n{core}\n")
            assert await agent.kill(signal.SIGTERM) == 0
            ended = await cluster.get(f"/v1/allocation/{alloc['ID']}")
            assert last_event(ended["TaskStates"]["t"], "Terminated")["Signal"] == signal.SIGINT
            assert agent.log.count("are not enforced") == 1
