"""Volumes, limits, labels, logs and terminals of containers, on real engines."""

import asyncio
import json
import socket
from dataclasses import replace

import pytest

from corral.client.drivers.docker.engine import Engine
from corral.client.drivers.driver import Exit
from corral.client.errors import StartError
from corral.client.interfaces import Limits
from corral.config.volumes import read_host_volumes
from support import containers
from support.agent_bench import NEVER_RESTART
from support.docker_bench import DockerBench, output
from support.processes import eventually
from support.sandboxes import isolated, needs_sandboxes, with_volume

podman, dockerd, engine = containers.podman, containers.dockerd, containers.engine


@pytest.fixture
async def docker(tmp_path, engine):
    async with DockerBench(tmp_path, engine.socket) as bench:
        yield bench


async def said(docker, script, config, **fields):
    await docker.run(launch := docker.launch(script, config, **fields))
    await docker.driver.discard(launch.run_id)
    return output(launch) + output(launch, "stderr")


async def inspected(docker, engine, launch):
    assert await docker.run(launch) == Exit(0)
    return json.loads(engine.run("inspect", f"corral-{launch.run_id}"))[0]


async def test_a_named_volume_lasts_and_is_its_namespaces_own(docker):
    short = {"volumes": ["db:/data", "./db:/own"], "volume_driver": "local"}
    long = {"mount": [{"source": "db", "target": "/data", "readonly": True}]}

    await said(docker, "echo row >/data/file", short, namespace="ours")

    assert await said(docker, "cat /data/file; ls /own", short, namespace="ours") == "row\n"
    assert "Read-only" in await said(docker, "rm /data/file", long, namespace="ours")
    assert await said(docker, "ls /data", long, namespace="theirs") == ""
    await docker.restart(docker_shared_volumes=("*",))
    by_full_name = {"mount": [{"source": "corral_ours_db", "target": "/data"}]}
    assert await said(docker, "ls /data", by_full_name, namespace="theirs") == ""


async def test_a_volume_that_the_node_shares_keeps_its_name(docker, engine):
    engine.run("run", "--rm", "--network=none", "-v", "models:/m", containers.IMAGE, "touch", "/m/old")
    config = {"mount": [{"source": "models", "target": "/m"}]}
    assert await said(docker, "ls /m", config, namespace="a") == ""

    await docker.restart(docker_shared_volumes=("mod*",))

    assert await said(docker, "ls /m", config, namespace="a") == "old\n"


async def test_an_anonymous_volume_goes_with_its_container(docker, engine):
    before = sorted(engine.run("volume", "ls", "-q").split())

    assert await said(docker, "grep -c ' /data ' /proc/mounts", {"mount": [{"target": "/data"}]}) == "1\n"

    assert sorted(engine.run("volume", "ls", "-q").split()) == before


async def test_a_volumes_options_need_the_nodes_consent(docker, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/file").touch()
    options = {"type": "none", "o": "bind", "device": str(tmp_path / "disk")}
    mount = {"source": "bound", "target": "/m", "volume_options": {"driver_config": {"options": options}}}
    for config in ({"mount": mount}, {"volumes": ["a:/a"], "volume_driver": "plugin"}):
        with pytest.raises(StartError, match="docker_privileged"):
            await said(docker, "true", config)

    await docker.restart(allow_privileged=True)

    assert await said(docker, "ls /m", {"mount": mount}, namespace="a") == "file\n"


async def test_hard_limits(docker, engine):
    config = {"cpu_hard_limit": True, "cpu_cfs_period": 50_000, "memory_hard_limit": 96}
    launch = docker.launch(config=config, limits=Limits(500, 32), core_mhz=2000)

    host = (await inspected(docker, engine, launch))["HostConfig"]

    assert (host["CpuPeriod"], host["CpuQuota"]) == (50_000, 12_500)
    assert (host["Memory"], host["MemoryReservation"]) == (96 * 2**20, 32 * 2**20)


async def test_a_group_of_the_first_level_runs_as_it_did(docker, engine):
    config = {"tty": True, "runtime": "x", "memory_hard_limit": 96, "load": "x", "volumes": ["local:/a:Z"]}
    config |= {"cpu_hard_limit": True, "logging": {"type": "gelf"}}

    found = await inspected(docker, engine, docker.launch(config=config, feature_level=1))

    host = found["HostConfig"]
    assert (found["Config"]["Tty"], host["Memory"], host["CpuQuota"]) == (False, 64 * 2**20, 0)
    assert "Z" not in [each["Mode"] for each in found["Mounts"]]


async def test_selinux_labels_reach_the_engine(docker, monkeypatch):
    call, binds = Engine.call, []

    async def watching_call(engine, method, path, *more, **options):
        if path == "/containers/create":  # podman's inspect shows no labels
            binds.extend(options["body"]["HostConfig"]["Binds"])
        return await call(engine, method, path, *more, **options)

    monkeypatch.setattr(Engine, "call", watching_call)
    await docker.restart(docker_selinux_relabel=True)
    mount = {"type": "bind", "source": "local/b", "target": "/b", "selinux_label": "Z"}
    config = {"volumes": ["local/a:/a:ro,Z"], "mount": mount}
    launch = docker.launch("! touch /a/x && ! touch /alloc/logs/x && touch /b/x /v/x", config)
    volume = launch.mounts[0]._replace(target="/v", selinux_label="Z")
    launch = replace(launch, mounts=(*launch.mounts, volume))

    assert await docker.run(launch) == Exit(0)

    options = dict(each.split(":")[1:] for each in binds)
    assert [options[each] for each in ("/a", "/b", "/v", "/local")] == ["ro,Z", "rw,Z", "rw,Z", "rw,z"]


async def test_a_runtime_must_be_allowed(docker, engine):
    other = "io.containerd.runc.v2"
    assert (await docker.driver.probe()).attributes["driver.docker.runtimes"] == "runc"
    assert await said(docker, "echo ran", {"runtime": "runc"}) == "ran\n"
    with pytest.raises(StartError, match="docker_runtimes"):
        await said(docker, "true", {"runtime": other})

    await docker.restart(docker_runtimes=(other, "kata"))

    offered = (await docker.driver.probe()).attributes["driver.docker.runtimes"]
    if isinstance(engine, containers.Podman):
        assert offered == "runc"
    else:
        assert offered == f"{other},runc"
        found = await inspected(docker, engine, docker.launch(config={"runtime": other}))
        assert found["HostConfig"]["Runtime"] == other


async def test_a_jobs_log_driver_is_used_and_the_tasks_log_is_still_written(docker, engine):
    logging = {"type": "json-file", "config": [{"max-size": "3m"}]}
    launch = docker.launch("echo out; echo err >&2", {"logging": logging})

    log = (await inspected(docker, engine, launch))["HostConfig"]["LogConfig"]

    assert (log["Type"], (log.get("Size") or log["Config"]["max-size"])[0]) == ("json-file", "3")
    assert (output(launch), output(launch, "stderr")) == ("out\n", "err\n")
    with pytest.raises(StartError, match="docker_log_drivers"):
        await said(docker, "true", {"logging": {"type": "syslog"}})


async def test_a_log_that_goes_elsewhere_still_reaches_the_tasks_log(tmp_path, dockerd):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(address := str(dockerd.home / "syslog"))
        async with DockerBench(tmp_path, dockerd.socket) as docker:
            await docker.restart(docker_log_drivers=("syslog",))
            logging = {"type": "syslog", "config": {"syslog-address": f"unixgram://{address}"}}

            assert await said(docker, "echo hello", {"logging": logging}) == "hello\n"

        assert b"hello" in syslog.recv(1000, socket.MSG_DONTWAIT)


async def test_a_terminals_output_is_logged_once_through_a_restart(docker):
    script = "test -t 0 && echo tty; echo e >&2; until [ -e /local/go ]; do sleep 0.02; done; printf end"
    launch = docker.launch(script, {"tty": True, "interactive": True})
    waiting = asyncio.create_task((await docker.driver.start(launch)).wait())
    await eventually(lambda: output(launch) == "tty\r\ne\r\n")
    waiting.cancel()
    await docker.restart()

    (launch.directory / "local/go").touch()

    assert await (await docker.driver.recover(launch)).wait() == Exit(0)
    assert (output(launch), output(launch, "stderr")) == ("tty\r\ne\r\nend", "")


def container(script, name="t", **config):
    config |= {"image": containers.IMAGE, "network_mode": "none", "command": "sh", "args": ["-ec", script]}
    return {"Name": name, "Driver": "docker", "Config": config, "RestartPolicy": NEVER_RESTART}


async def test_a_host_volume_is_mounted_and_outlives_the_allocation(idle_bench, servers, engine, tmp_path):
    (data := tmp_path / "volume").mkdir()
    volumes = read_host_volumes(f"data={data}")
    await idle_bench.start(docker_socket=engine.socket, host_volumes=volumes, keep_allocs=1, keep_logs_s=0.01)

    async def run(script, **mount):
        fields = with_volume(task := container(script), "/data", **mount)
        await servers.reaches(alloc := servers.place(task, **fields), "complete")
        return alloc

    writer = await run("echo row >/data/file")
    reader = await run("cat /data/file; ! rm /data/file 2>&1", ReadOnly=True)

    assert idle_bench.output(reader, "t").startswith("row\n")
    assert "Read-only file system" in idle_bench.output(reader, "t")
    await eventually(lambda: not (idle_bench.data_dir / "alloc" / writer).exists())
    assert (data / "file").read_text() == "row\n"


async def test_a_container_has_nomads_labels_and_a_quota_by_the_nodes_cores(idle_bench, servers, podman):
    await idle_bench.start(docker_socket=podman.socket)
    task = container("sleep 600", labels={"com.hashicorp.nomad.job_id": "forged"}, cpu_hard_limit=True)
    task |= {"Driver": "podman", "KillTimeout": 0}

    alloc = servers.place(task, job={"Name": "shown", "Namespace": "ours"}, group={"FeatureLevel": 2})
    await servers.reaches(alloc, "running")

    [name] = podman.run("ps", "-q", f"--filter=label=com.hashicorp.nomad.alloc_id={alloc}").split()
    [found] = json.loads(podman.run("inspect", name))
    keys = "job_id", "job_name", "task_group_name", "task_name", "namespace"
    labels = [found["Config"]["Labels"][f"com.hashicorp.nomad.{key}"] for key in keys]
    assert labels == ["job", "shown", "group", "t", "ours"]
    assert found["HostConfig"]["CpuQuota"] == 1000  # the least, for 1 MHz


async def test_a_siblings_sandbox_only_mounts_read_only(docker):
    def launch(volume):
        made = docker.launch(config={"volumes": [volume]}, has_siblings=True)
        return replace(made, sandboxes=(made.directory.with_name("boxed"),))

    for volume in ("../boxed:/x", "../boxed/local:/x"):
        with pytest.raises(StartError, match="in a task's sandbox"):
            await docker.run(launch(volume))
    for volume in ("../boxed:/x:ro", "../other/local:/x"):
        assert await docker.run(launch(volume)) == Exit(0)


@needs_sandboxes
async def test_the_agent_knows_which_siblings_are_sandboxed(idle_bench, servers, podman):
    await idle_bench.start(docker_socket=podman.socket)

    alloc = servers.place(isolated("boxed", "true"), container("true", volumes=["../boxed:/x"]))

    assert "in a task's sandbox" in json.dumps(await servers.reaches(alloc, "failed"))
