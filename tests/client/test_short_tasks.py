"""What one task costs its node, in counts of work, and the guarantees that the savings must keep."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from corral.client.drivers.raw_exec import RawExec
from corral.client.errors import AgentError
from corral.client.keeper import launcher
from corral.client.state import group_sync, reporter
from corral.client.state.group_sync import GroupSync
from corral.client.task import runner
from support.agent_bench import MS, NEVER_RESTART, SLEEPER, last_event, shell
from support.processes import eventually, is_running


class Disk:
    """Counts the syncs of this process, and can hold those of the agent's database."""

    def __init__(self, monkeypatch):
        self.database_syncs = self.other_syncs = 0
        self.is_ready = threading.Event()
        self.is_ready.set()
        monkeypatch.setattr(os, "fdatasync", self._sync_database)
        monkeypatch.setattr(os, "fsync", self._sync_other)

    def _sync_database(self, _file):
        self.database_syncs += 1
        self.is_ready.wait()

    def _sync_other(self, _file):
        self.other_syncs += 1


@pytest.fixture
async def disk(monkeypatch, bench, servers):
    await servers.settle()  # a new node first stores which cluster it is in
    await eventually(lambda: not bench.agent.route_context.allocations.unfinished())
    await bench.agent._store.synced()
    yield (disk := Disk(monkeypatch))
    disk.is_ready.set()


def stored(bench):
    return {each.report.id: each for each in bench.agent._store.load()}


def run_id(bench, alloc):
    return (found := stored(bench).get(alloc)) and found.local_states["t"].run_id


async def test_tasks_share_their_syncs_and_none_starts_or_is_reported_before_its_own(bench, servers, disk):
    disk.is_ready.clear()
    allocs = [servers.place(shell("t", bench.mark("ran"))) for _ in range(16)]
    await eventually(lambda: all(run_id(bench, alloc) for alloc in allocs))

    assert disk.database_syncs <= 2  # the one that is held, and perhaps one for the fixture's task
    assert (bench.trail, servers.reports.keys() & allocs) == ([], set())
    disk.is_ready.set()
    for alloc in allocs:
        await servers.reaches(alloc, "complete")
    assert (len(bench.trail), disk.other_syncs) == (16, 0)


async def test_the_keeper_holds_an_exit_status_until_the_agent_has_synced_it(bench, servers, disk):
    alloc = servers.place(shell("t", f"{bench.once_marked('go')}; exit 7"))
    await servers.reaches(alloc, "running")
    disk.is_ready.clear()
    bench.add_mark("go")
    await eventually(lambda: stored(bench)[alloc].report.ended)

    [ended] = (bench.data_dir / "state/runs").glob("*/ended")
    assert (ended.read_text(), servers.reports[alloc]["ClientStatus"]) == ("7", "running")
    disk.is_ready.set()
    assert last_event((await servers.reaches(alloc, "failed"))["t"], "Terminated")["ExitCode"] == 7
    await eventually(lambda: not ended.parent.exists())


async def test_one_sync_serves_the_writes_before_it_and_none_after(tmp_path, monkeypatch):
    monkeypatch.setattr(group_sync, "LONGEST_WAIT_S", 600)
    (path := tmp_path / "log").touch()
    syncs, disk = GroupSync(path), Disk(monkeypatch)
    disk.is_ready.clear()

    async def write():
        syncs.note_write()
        await syncs.wait()

    first = asyncio.gather(*(write() for _ in range(100)))
    await eventually(lambda: disk.database_syncs)
    second = asyncio.gather(*(write() for _ in range(100)))
    await asyncio.sleep(0)
    disk.is_ready.set()
    await asyncio.gather(first, second)
    await syncs.wait()

    assert disk.database_syncs == 2


async def test_a_write_that_nobody_waits_for_is_synced_too(tmp_path, monkeypatch):
    disk = Disk(monkeypatch)
    (path := tmp_path / "log").touch()

    GroupSync(path).note_write()

    await eventually(lambda: disk.database_syncs == 1)


async def test_a_sync_that_failed_is_not_made_good_by_a_later_one(tmp_path):
    syncs = GroupSync(path := tmp_path / "log")
    syncs.note_write()
    for _ in range(2):
        with pytest.raises(AgentError, match=r"cannot sync .*log"):
            await syncs.wait()
        path.touch()


async def test_directories_are_synced_for_a_task_that_is_given_files(bench, servers, disk):
    template = {"EmbeddedTmpl": "text", "DestPath": "local/file"}

    await servers.reaches(servers.place(shell("t", "true", Templates=[template])), "complete")

    assert disk.other_syncs >= 9


@pytest.mark.parametrize("lost", [".", "t", "t/local", "alloc/logs"])
async def test_directories_that_a_power_cut_took_are_made_again(idle_bench, servers, lost):
    bench, again = idle_bench, NEVER_RESTART | {"Attempts": 1, "Delay": MS}
    await bench.start(on_exit="keep")
    script = f"grep -q cut {bench.trail_path} && exec ls -d local secrets tmp ../alloc/*; {SLEEPER}"
    alloc = servers.place(shell("t", script, RestartPolicy=again))
    [pid] = await bench.pids(alloc, "t")
    await servers.reaches(alloc, "running")
    await bench.stop()
    bench.add_mark("cut")
    os.kill(pid, signal.SIGKILL)
    subprocess.run(["umount", (root := bench.data_dir / "alloc" / alloc) / "t/secrets"], capture_output=True)
    shutil.rmtree(root / lost)

    await bench.start()

    await servers.reaches(alloc, "complete")
    wanted = {"local", "secrets", "tmp", "../alloc/data", "../alloc/logs", "../alloc/tmp"}
    assert wanted <= set(bench.output(alloc, "t").split())


async def test_an_end_is_reported_without_waiting_for_more_news(idle_bench, servers, monkeypatch):
    monkeypatch.setattr(reporter, "GATHER_S", 600)
    await idle_bench.start()

    await servers.reaches(servers.place(shell("t", "true")), "complete")


async def test_connections_to_the_keeper_are_used_again(bench, servers, monkeypatch):
    await servers.settle()
    opened, connect = [], asyncio.open_unix_connection
    monkeypatch.setattr(asyncio, "open_unix_connection", lambda *a, **k: opened.append(a) or connect(*a, **k))

    for _ in range(5):
        await servers.settle()

    assert len(opened) <= 1  # one task's clean-up may overlap with the next one's start


def test_the_launcher_loads_next_to_nothing():
    argv = [sys.executable, "-P", "-S", "-X", "importtime", launcher.__file__]

    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "ctypes" in loaded and not loaded & {"corral", "typing", "re", "enum", "threading", "site"}


async def test_a_task_is_the_keepers_child_and_a_launcher_that_dies_is_replaced(bench, servers):
    [pid] = await bench.pids(servers.place(shell("t", SLEEPER)), "t")
    task = psutil.Process(pid)
    [forker] = [each for each in task.parent().children() if launcher.__file__ in each.cmdline()]
    assert "corral.client.keeper" in task.parent().cmdline()

    forker.kill()
    await eventually(lambda: not is_running(forker.pid))

    await servers.settle()
    assert is_running(pid)


def test_an_order_that_a_dying_launcher_never_got_goes_to_the_next(tmp_path):
    script = f"""
import os
from corral.client.keeper import spawn, wire
spawner, request = spawn.Spawner(), wire.Start("r", ["sh", "-c", "exit 7"], {{}}, "/", None, None, (), ())
dying = spawner._running_launcher()
dying.kill()
os.waitid(os.P_PID, dying.pid, os.WEXITED | os.WNOWAIT)
dying.poll = lambda: None  # as when it dies just after the keeper has looked
print(os.waitstatus_to_exitcode(os.waitpid(spawner.spawn({str(tmp_path)!r}, request), 0)[1]))
"""
    for stream in ("stdout", "stderr"):
        (tmp_path / stream).touch()

    assert subprocess.check_output([sys.executable, "-P", "-c", script]) == b"7\n"


async def test_a_task_inherits_no_descriptor_and_no_ignored_signal(bench, servers):
    alloc = servers.place(shell("t", "ls /proc/$$/fd; grep SigIgn /proc/self/status; true"))

    await servers.reaches(alloc, "complete")

    *descriptors, _, ignored = bench.output(alloc, "t").split()
    assert (descriptors, int(ignored, 16) % 2**31) == (["0", "1", "2"], 0)  # the next two are libc's own


def test_without_clone3_the_task_is_still_the_keepers_child(tmp_path):
    script = f"""
import os, pathlib
from corral.client.keeper import launcher, spawn, wire
old = pathlib.Path("launcher.py")
old.write_text(pathlib.Path(launcher.__file__).read_text().replace("= 435,", "= -1,"))
launcher.__file__ = str(old.absolute())
request = wire.Start("r", ["sh", "-c", "exit 7"], {{}}, "/", None, None, (), ())
print(os.waitstatus_to_exitcode(os.waitpid(spawn.Spawner().spawn({str(tmp_path)!r}, request), 0)[1]))
"""
    for stream in ("stdout", "stderr"):
        (tmp_path / stream).touch()

    assert subprocess.check_output([sys.executable, "-P", "-c", script], cwd=tmp_path) == b"7\n"
    assert "= -1," in (tmp_path / "launcher.py").read_text()


@pytest.mark.parametrize(("is_rebooted", "status", "runs"), [(False, "complete", 1), (True, "failed", 0)])
async def test_a_start_that_a_power_cut_may_have_hidden_is_not_made_again(
    idle_bench, servers, monkeypatch, is_rebooted, status, runs
):
    await (bench := idle_bench).start(on_exit="keep")
    with monkeypatch.context() as first_agent:
        first_agent.setattr(RawExec, "start", lambda *_: asyncio.Event().wait())
        alloc = servers.place(shell("t", bench.mark("ran"), RestartPolicy=NEVER_RESTART))
        await eventually(lambda: run_id(bench, alloc))
        await bench.stop()
    if is_rebooted:
        monkeypatch.setattr(runner, "boot_id", lambda: "another")

    await bench.start()

    await servers.reaches(alloc, status)
    assert bench.trail.count("ran") == runs
