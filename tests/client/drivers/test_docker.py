"""The docker driver on real engines."""

import asyncio
import json
import os
import random
import signal
import subprocess
from contextlib import nullcontext
from unittest.mock import AsyncMock

import pytest

from corral.cli.dev.ports import free_addresses
from corral.client.drivers.docker import driver
from corral.client.drivers.docker.output import Output
from corral.client.drivers.driver import Exit
from corral.client.errors import StartError
from corral.client.interfaces import Limits, TaskUsage
from corral.fsm.records.allocation import AllocatedDevices, AllocatedPort
from support import containers
from support.containers import running_podman
from support.docker_bench import DockerBench, output, raw_output
from support.processes import eventually, is_running

podman, dockerd = containers.podman, containers.dockerd
engine, registry = containers.engine, containers.registry

CORES = sorted(os.sched_getaffinity(0))
GATE = "until [ -e /local/{} ]; do sleep 0.02; done"


@pytest.fixture
async def docker(tmp_path, engine):
    async with DockerBench(tmp_path, engine.socket) as bench:
        yield bench


def open_gate(launch, name):
    (launch.directory / "local" / name).touch()


async def test_a_container_gets_what_its_task_says(docker):
    script = """
        echo $0 $GREETING $(id -u) $(id -G) $(hostname) $PWD $(ulimit -n) $(ulimit -Hn)
        grep -o '10.1.2.3.*db' /etc/hosts | tr -s '\t' ' '
        touch /alloc/a /local/b /secrets/c /made/d /scratch/e
        printf 'no newline' >&2
        exit 3
    """
    config = {
        "entrypoint": ["sh", "-c"],
        "command": script,
        "args": [7],
        "hostname": "box",
        "work_dir": "/local",
        "group_add": ["77"],
        "extra_hosts": ["db:10.1.2.3"],
        "ulimit": [{"nofile": "100:200", "nproc": 1024}],
        "volumes": ["local/new:/made"],
        "mount": [{"type": "tmpfs", "target": "/scratch", "tmpfs_options": [{"size": 65536, "mode": 0o777}]}],
    }
    launch = docker.launch(config=config, env={"GREETING": "hi"}, user="1234:1234")

    assert await docker.run(launch) == Exit(3)
    assert output(launch) == "7 hi 1234 1234 77 box /local 100 200\n10.1.2.3 db\n"
    assert output(launch, "stderr") == "no newline"
    for path in ("../alloc/a", "local/b", "secrets/c", "local/new/d"):
        assert (launch.directory / path).stat().st_uid == 1234
    assert docker.told == []  # the image was there
    assert (await docker.driver.probe()).attributes["driver.docker.version"][0].isdecimal()


async def test_cores_are_its_own_or_else_the_shared_ones(docker, engine, caplog):
    docker.partitions.shared = frozenset(CORES[:1])
    script = f"grep _allowed_list /proc/self/status | cut -f2; {GATE.format('end')}"
    pinned = docker.launch(script, limits=Limits(100, 64, cores=(CORES[-1],), memory_nodes=(0,)))
    sharing = docker.launch(script)

    handles = [await docker.driver.start(launch) for launch in (pinned, sharing)]

    exits = asyncio.gather(*(handle.wait() for handle in handles))
    pid = engine.pid_of(sharing.run_id)
    assert os.sched_getaffinity(pid) == {CORES[0]}

    docker.partitions.share(CORES)

    await eventually(lambda: os.sched_getaffinity(pid) == set(CORES))
    docker.partitions.share(CORES[:1])
    await eventually(lambda: os.sched_getaffinity(pid) == {CORES[0]})
    assert "cannot move" not in caplog.text
    assert os.sched_getaffinity(engine.pid_of(pinned.run_id)) == {CORES[-1]}
    for launch in (pinned, sharing):
        open_gate(launch, "end")
    await exits
    assert output(pinned).split() == [str(CORES[-1]), "0"]
    await eventually(lambda: docker.partitions.followed == {})


@pytest.mark.parametrize(("named", "number"), [("", 15), ("SIGRTMIN+3", 37)])
async def test_it_is_asked_to_stop_with_its_images_signal(docker, engine, named, number):
    image = engine.image_that_stops_on(named) if named else containers.IMAGE
    launch = docker.launch(f"trap 'exit 6' {number}; touch /local/up; sleep 20 & wait", {"image": image})
    handle = await docker.driver.start(launch)
    await eventually((launch.directory / "local/up").exists)

    await handle.ask_to_stop()

    assert await handle.wait() == Exit(6)


@pytest.mark.parametrize("absolute", [True, False])
async def test_security_options_are_spelt_as_on_the_command_line(docker, absolute):
    await docker.restart(allow_privileged=True)
    launch = docker.launch("mkdir /local/made; grep -c ' /proc/sys ' /proc/mounts")
    rule = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}
    profile = launch.directory / "local/profile.json"
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}, indent=2))
    launch.config["security_opt"] = [
        f"seccomp={profile if absolute else 'local/profile.json'}",
        "systempaths=unconfined",
    ]

    await docker.run(launch)

    assert "Operation not permitted" in output(launch, "stderr")
    assert output(launch) == "0\n"


async def test_a_container_does_not_start_without_its_gpu(docker):
    granted = (AllocatedDevices("nvidia", "gpu", "a100", ("GPU-absent",)),)
    launch = docker.launch(env={"CUDA_VISIBLE_DEVICES": "GPU-absent"}, devices=granted)

    with pytest.raises(StartError, match="cannot give the container its GPUs") as failure:
        await docker.driver.start(launch)

    assert not failure.value.transient


@pytest.mark.parametrize("copier_dies", [False, True])
async def test_the_log_is_the_bytes_that_the_task_wrote(engine, tmp_path, copier_dies):
    data = random.Random(0).randbytes(2_000_000) + f"\n{'€' * 14_000}\r\n\n unfinished".encode()
    script = f"cat /local/data; {GATE.format('b')}; printf '1%%\\r'; {GATE.format('c')}; "
    async with DockerBench(tmp_path, engine.socket, real_copier=True) as docker:
        launch = docker.launch(script + "cat /local/data; cat /local/data >&2")
        (launch.directory / "local/data").write_bytes(data)
        waiting = asyncio.create_task((await docker.driver.start(launch)).wait())
        await eventually(lambda: raw_output(launch) == data)
        waiting.cancel()
        await docker.restart()
        if copier_dies:
            os.kill(docker.copier_pids[-1], signal.SIGKILL)

        open_gate(launch, "b")
        if not copier_dies:
            await eventually(lambda: raw_output(launch).endswith(b"unfinished1%\r"))
        waiting = asyncio.create_task((await docker.driver.recover(launch)).wait())
        open_gate(launch, "c")

        assert await waiting == Exit(0)
        assert raw_output(launch) == data + b"1%\r" + data
        assert raw_output(launch, "stderr") == data


async def test_a_container_with_a_json_log_and_an_older_cursor_is_taken_over(docker, monkeypatch):
    monkeypatch.setattr(driver, "log_config", lambda *_, **__: {"Type": "json-file"})
    monkeypatch.setattr(Output, "attach", AsyncMock())  # as in the release that wrote such cursors
    launch = docker.launch(f"echo 1; {GATE.format('b')}; echo 2")
    waiting = asyncio.create_task((await docker.driver.start(launch)).wait())
    await eventually(lambda: output(launch) == "1\n")
    waiting.cancel()
    await docker.restart()
    (file,) = docker.state_dir.iterdir()
    cursor = json.loads(file.read_text())
    file.write_text(json.dumps({key: cursor[key] for key in ("lengths", "second", "taken_bytes")}))

    open_gate(launch, "b")

    assert await (await docker.driver.recover(launch)).wait() == Exit(0)
    assert output(launch) == "1\n2\n"


async def test_the_memory_limit_bites_and_is_told_from_another_kill(docker):
    hungry = docker.launch("exec tail /dev/zero", limits=Limits(100, 16))
    assert await docker.run(hungry) == Exit(137, out_of_memory=True)

    handle = await docker.driver.start(docker.launch("exec sleep 600"))
    await handle.send(signal.SIGKILL)
    assert await handle.wait() == Exit(137)


async def test_it_serves_reports_usage_and_takes_signals(docker, engine):
    [address] = free_addresses(1)
    script = f"trap 'exit 5' USR1; echo page >/local/index.html; httpd -p {address} -h /local; echo up; "
    config = {"network_mode": "host", "ports": ["http"]}
    launch = docker.launch(
        script + "sleep 600 & wait", config, ports=(AllocatedPort("http", address.port, 0, ""),)
    )
    handle = await docker.driver.start(launch)
    waiting = asyncio.create_task(handle.wait())
    await eventually(lambda: output(launch) == "up\n")

    assert fetch(engine.in_network, address) == "page\n"
    usage = await handle.usage()
    assert usage.user_ns + usage.system_ns > 0
    assert 0 < usage.memory_bytes < 64 * 2**20

    await handle.send(signal.SIGUSR1)
    assert await waiting == Exit(5)
    assert await handle.usage() == TaskUsage()
    assert fetch(engine.in_network, address) == ""


def fetch(prefix, address):
    argv = [*prefix, "busybox", "wget", "-Y", "off", "-qO-", f"http://{address}/"]
    return subprocess.run(argv, capture_output=True, text=True).stdout


async def test_a_port_is_mapped_across_a_bridge(engine):
    with nullcontext(engine) if engine.in_network else running_podman(own_network=True) as engine:
        # An address of the namespace's own, which nothing outside it can reach or is reached by.
        subprocess.run([*engine.in_network, "ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
        (root := engine.home / "shared").mkdir(exist_ok=True)
        async with DockerBench(root, engine.socket) as docker:
            script = "echo page >/local/index.html; exec httpd -f -p 80 -h /local"
            port = AllocatedPort("http", 20080, to=80, host_ip="192.0.2.1")
            launch = docker.launch(script, {"network_mode": None, "ports": ["http"]}, ports=(port,))
            await docker.driver.start(launch)

            assert await eventually(lambda: fetch(engine.in_network, "192.0.2.1:20080")) == "page\n"
            assert fetch(engine.in_network, "127.0.0.1:20080") == ""


async def test_mounts_and_capabilities_are_as_narrow_as_asked(docker, tmp_path):
    (tmp_path / "public").mkdir()
    (tmp_path / "public/file").write_text("from the host\n")
    await docker.restart(host_paths=[tmp_path / "public"])
    script = """
        cat /host/file /etc/app.conf
        for path in /host/x /alloc/logs/x /again/logs/x /x; do touch $path && echo wrote $path; done
        mv /alloc/logs /alloc/moved && echo moved
        grep CapEff /proc/self/status | cut -f2
    """
    volumes = [f"{tmp_path}/public:/host:ro", "local/app.conf:/etc/app.conf", "../alloc:/again"]
    config = {"volumes": volumes, "readonly_rootfs": True, "cap_drop": ["all"], "cap_add": ["chown"]}
    launch = docker.launch(script, config)
    (launch.directory / "local/app.conf").write_text("from the task\n")

    await docker.run(launch)

    assert output(launch) == "from the host\nfrom the task\n0000000000000001\n"


async def test_a_missing_program_fails_for_good_and_leaves_nothing(docker, engine):
    launch = docker.launch(config={"command": "no-such-program"})

    with pytest.raises(StartError, match="no-such-program") as failure:
        await docker.driver.start(launch)

    assert not failure.value.transient
    assert launch.run_id not in engine.run("ps", "--all")
    assert await docker.driver.recover(launch) is None


async def test_a_container_whose_start_was_cancelled_is_taken_back(docker):
    launch = docker.launch("echo begun; exit 7")
    starting = asyncio.create_task(docker.driver.start(launch))
    await eventually(lambda: any(docker.state_dir.glob(f"{launch.run_id}*")), every_s=0)

    assert starting.cancel()

    assert await (await docker.driver.recover(launch)).wait() == Exit(7)
    assert output(launch) == "begun\n"


async def test_a_later_agent_gets_the_rest_of_the_output_and_the_exit_code(docker, engine):
    script = f"seq 1 3000; echo a >&2; {GATE.format('b')}; seq 3001 6000; {GATE.format('c')}; "
    launch = docker.launch(script + "seq 6001 30000; echo b >&2; exit 9", log_bytes=5000)
    waiting = asyncio.create_task((await docker.driver.start(launch)).wait())
    pid = engine.pid_of(launch.run_id)
    await eventually(lambda: output(launch).endswith("\n3000\n"))
    waiting.cancel()
    await docker.restart()

    open_gate(launch, "b")
    waiting = asyncio.create_task((await docker.driver.recover(launch)).wait())
    await eventually(lambda: output(launch).endswith("\n6000\n"))
    waiting.cancel()
    await docker.restart()

    open_gate(launch, "c")
    await eventually(lambda: not is_running(pid))
    assert await (await docker.driver.recover(launch)).wait() == Exit(9)
    assert output(launch).split() == [str(n) for n in range(1, 30001)]
    assert output(launch, "stderr") == "a\nb\n"


async def test_a_task_outlives_its_engine(docker, engine):
    script = f"trap 'echo 3; exit 4' TERM; printf '1\\n..'; {GATE.format('b')}; echo 2; touch /local/said; "
    launch = docker.launch(script + "sleep 600 & wait")
    handle = await docker.driver.start(launch)
    waiting = asyncio.create_task(handle.wait())
    await eventually(lambda: output(launch) == "1\n..")
    usage = await handle.usage()

    engine.stop()
    try:
        open_gate(launch, "b")
        assert (await docker.driver.probe()).problem
        assert await handle.usage() == usage
        await eventually((launch.directory / "local/said").exists)
        sending = asyncio.create_task(handle.send(signal.SIGTERM))
        await asyncio.sleep(0.05)
    finally:
        engine.start()

    await sending
    assert await waiting == Exit(4)
    assert output(launch) == "1\n..2\n3\n"


async def test_a_container_that_someone_removed_is_reported(docker, engine):
    launch = docker.launch("exec sleep 600")
    handle = await docker.driver.start(launch)

    engine.remove(launch.run_id)

    await handle.send(signal.SIGTERM)
    assert "removed" in (await handle.wait()).problem
    await docker.restart()
    assert "removed" in (await (await docker.driver.recover(launch)).wait()).problem


async def test_sweep_and_discard_end_only_what_they_should(docker, engine, tmp_path):
    async with DockerBench(tmp_path, engine.socket) as neighbour:
        kept, stray, foreign = (bench.launch("exec sleep 600") for bench in (docker, docker, neighbour))
        await asyncio.gather(*map(docker.driver.start, (kept, stray)), neighbour.driver.start(foreign))
        pids = {each.run_id: engine.pid_of(each.run_id) for each in (kept, stray, foreign)}
        next(docker.state_dir.glob(f"{stray.run_id}*")).unlink()  # so only its label tells

        await docker.driver.sweep({kept.run_id})
        assert [is_running(pids[each.run_id]) for each in (kept, stray, foreign)] == [True, False, True]

        for _ in range(2):
            await docker.driver.discard(kept.run_id)
        assert not is_running(pids[kept.run_id])
        assert list(docker.state_dir.iterdir()) == []


async def test_an_image_is_pulled_when_it_is_absent_or_may_have_moved(docker, registry):
    fixed, latest = registry.publish("team/app:1"), registry.publish("team/app")

    async def pulls(**config):
        docker.told.clear()
        await docker.driver.start(docker.launch(config={"auth": [registry.auth], **config}))
        return docker.told

    assert await pulls(image=fixed) == [f"Downloading image {fixed}"]
    assert await pulls(image=fixed) == []
    assert await pulls(image=fixed, force_pull=True) == [f"Downloading image {fixed}"]
    for _ in range(2):
        assert await pulls(image=latest) == [f"Downloading image {latest}:latest"]


async def test_an_image_that_took_a_password_is_kept_from_other_namespaces(docker, registry):
    image = registry.publish("team/private:1")

    async def run(namespace, **config):
        docker.told.clear()
        await docker.run(docker.launch(config={"image": image, **config}, namespace=namespace))
        return "pulled" if docker.told else "present"

    assert await run("ours", auth=registry.auth) == "pulled"
    await docker.restart()

    assert await run("ours") == "present"
    with pytest.raises(StartError, match=r"authentication required|no basic auth credentials"):
        await run("theirs")
    assert [await run("theirs", auth=registry.auth) for _ in range(2)] == ["pulled", "present"]


@pytest.mark.parametrize(
    ("auth", "cause"), [({}, "manifest unknown"), ({"password": "wrong"}, "authentication required")]
)
async def test_a_pull_that_the_registry_refuses_is_not_worth_a_retry(docker, registry, auth, cause):
    config = {"image": f"{registry.address}/absent:1", "auth": registry.auth | auth}

    with pytest.raises(StartError, match=cause) as failure:
        await docker.driver.start(docker.launch(config=config))

    assert not failure.value.transient
