"""What the kernel holds real processes to, with this machine's cgroups and with none."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from corral.client.cgroups import files
from corral.client.linux.files import read_or_empty
from support.agent_bench import SLEEPER, last_event, needs_cgroups, shell
from support.processes import eventually, is_running

ALL = os.sched_getaffinity(0)
CORE = max(ALL)
# It leaves its session and its parent, and drops its environment.
DAEMON = "(setsid env -i sh -c 'echo $$; exec sleep 600' &)"


def hog(megabytes):
    return {"command": sys.executable, "args": ["-S", "-c", f"b'x' * {megabytes * 2**20}"]}


async def sleeper(bench, **asked):
    alloc = bench.servers.place(shell("t", SLEEPER), **asked)
    return alloc, *await bench.pids(alloc, "t")


def cgroup_file(pid, controller, name):
    """On either version."""
    own = files.of_process(pid)
    return Path("/sys/fs/cgroup", *([controller, own[controller]] if controller in own else [own[""]]), name)


@needs_cgroups
async def test_shared_tasks_lose_reserved_cores_and_get_them_back(bench, servers):
    _, early = await sleeper(bench)
    assert os.sched_getaffinity(early) == ALL

    pinned, pid = await sleeper(bench, cores=[CORE])
    _, late = await sleeper(bench)
    os.sched_setaffinity(pid, ALL)  # asking for more gets it nothing
    assert list(map(os.sched_getaffinity, (pid, early, late))) == [{CORE}, ALL - {CORE}, ALL - {CORE}]

    servers.change(pinned, DesiredStatus="stop")
    await eventually(lambda: os.sched_getaffinity(early) == os.sched_getaffinity(late) == ALL)
    assert os.sched_getaffinity(0) == ALL


@needs_cgroups
async def test_a_shared_task_keeps_a_core_when_all_are_reserved(bench):
    _, shared = await sleeper(bench)

    _, pinned = await sleeper(bench, cores=sorted(ALL))

    assert (os.sched_getaffinity(pinned), os.sched_getaffinity(shared)) == (ALL, {min(ALL)})


@needs_cgroups
async def test_the_partitions_are_rebuilt_by_the_next_agent(idle_bench, servers):
    await (bench := idle_bench).start(on_exit="keep")
    _, shared = await sleeper(bench)
    pinned, pid = await sleeper(bench, cores=[CORE])
    await servers.reaches(pinned, "running")
    await bench.stop()

    await bench.start()
    _, later = await sleeper(bench)
    assert list(map(os.sched_getaffinity, (pid, shared, later))) == [{CORE}, ALL - {CORE}, ALL - {CORE}]

    servers.change(pinned, DesiredStatus="stop")
    await eventually(lambda: os.sched_getaffinity(shared) == ALL)


@needs_cgroups
async def test_a_task_has_its_weight_and_its_memory_nodes(bench, servers):
    alloc = servers.place(shell("t", SLEEPER), cores=[CORE])
    servers.allocs[alloc]["AllocatedResources"]["Tasks"]["t"] |= {
        "Cpu": {"CpuShares": 500, "ReservedCores": [CORE]},
        "NUMA": {"Nodes": [0]},
    }
    [pid] = await bench.pids(alloc, "t")

    weights = {name: read_or_empty(cgroup_file(pid, "cpu", name)) for name in ("cpu.shares", "cpu.weight")}
    assert weights in ({"cpu.shares": "500", "cpu.weight": ""}, {"cpu.shares": "", "cpu.weight": "20"})
    assert read_or_empty(cgroup_file(pid, "cpuset", "cpuset.mems")) == "0"


@needs_cgroups
@pytest.mark.parametrize(("needs_mb", "status"), [(20, "complete"), (200, "failed")])
async def test_the_memory_limit_bites_and_is_named(bench, servers, needs_mb, status):
    alloc = servers.place(shell("t", "", Config=hog(needs_mb)), memory_mb=64)

    end = last_event((await servers.reaches(alloc, status))["t"], "Terminated")

    assert end["Details"]["oom_killed"] == str(status == "failed").lower()
    assert min(needs_mb, 60) <= int(end["Details"]["peak_memory_mb"]) <= min(needs_mb + 20, 65)
    assert ("OOM Killed: it needed more than its 64 MB" in end["DisplayMessage"]) == (status == "failed")


@needs_cgroups
async def test_another_kill_is_not_taken_for_lack_of_memory(bench, servers):
    alloc, pid = await sleeper(bench)

    os.kill(pid, signal.SIGKILL)

    end = last_event((await servers.reaches(alloc, "failed"))["t"], "Terminated")
    assert [end["Details"][each] for each in ("exit_code", "signal", "oom_killed")] == ["137", "9", "false"]


@needs_cgroups
async def test_a_daemon_ends_with_its_task_and_no_cgroup_is_left(bench, servers):
    alloc = servers.place(shell("t", f"{DAEMON}; {bench.once_marked('go')}"))
    [daemon] = await bench.pids(alloc, "t")
    cgroup = cgroup_file(daemon, "memory", "")

    bench.add_mark("go")

    await servers.reaches(alloc, "complete")
    assert not is_running(daemon) and not cgroup.exists() and cgroup.parent.exists()
    await bench.stop()
    assert not cgroup.parent.exists()


@needs_cgroups
async def test_the_writes_for_a_task_do_not_grow_with_the_number_of_tasks(bench, servers, monkeypatch):
    written, write = [], files.write
    monkeypatch.setattr(
        files, "write", lambda path, value: (written.append(Path(path).name), write(path, value))
    )

    async def cost():
        await servers.settle()
        written.clear()
        await servers.reaches(servers.place(shell("t", "true"), cores=[CORE]), "complete")
        await servers.settle()
        return sorted(written)

    await sleeper(bench)
    beside_one = await cost()
    await asyncio.gather(*(sleeper(bench) for _ in range(30)))

    assert await cost() == beside_one
    assert beside_one.count("cpuset.cpus") == 5  # its own, and both partitions twice


@pytest.mark.parametrize("cgroups", [pytest.param(True, marks=needs_cgroups), False])
async def test_usage_covers_a_tasks_children(idle_bench, servers, tmp_path, cgroups):
    agent = await idle_bench.start(**({} if cgroups else {"cgroup_root": tmp_path, "require_limits": False}))
    work = "held = b'x' * 2**25\nwhile True: pass"
    alloc = servers.place(shell("t", f'"{sys.executable}" -S -c "{work}"; true'), memory_mb=128)
    await servers.reaches(alloc, "running")

    async def shows():
        usage = (await agent.route_context.allocations.running(alloc).usage())["t"]
        return usage.user_ns > 5 * 10**7 and usage.rss_bytes > 2**25 and usage

    assert 2**25 < (await eventually(shows)).memory_bytes < 2**27


async def test_without_cgroups_tasks_are_pinned_and_cleared_and_it_says_so_once(
    idle_bench, servers, tmp_path, caplog
):
    await (bench := idle_bench).start(cgroup_root=tmp_path, require_limits=False)
    _, pid = await sleeper(bench, cores=[CORE])
    _, shared = await sleeper(bench)
    script = f"(setsid sh -c '{SLEEPER}' &); {bench.once_marked('go')}"
    [daemon] = await bench.pids(alloc := servers.place(shell("t", script)), "t")

    bench.add_mark("go")

    await servers.reaches(alloc, "complete")
    assert not is_running(daemon)
    assert (os.sched_getaffinity(pid), os.sched_getaffinity(shared)) == ({CORE}, ALL)
    assert caplog.text.count("memory limits, CPU weights and NUMA memory are not enforced") == 1


@needs_cgroups
async def test_the_keeper_stays_off_reserved_cores_and_passes_that_on_to_no_task(bench, servers):
    pinned, _ = await sleeper(bench, cores=[CORE])
    keeper, pid = await bench.pids(servers.place(shell("t", "echo $PPID $$; exec sleep 600")), "t")
    assert os.sched_getaffinity(keeper) == ALL - {CORE}

    servers.change(pinned, DesiredStatus="stop")

    await eventually(lambda: os.sched_getaffinity(keeper) == os.sched_getaffinity(pid) == ALL)
