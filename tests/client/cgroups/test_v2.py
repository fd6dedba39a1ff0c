"""Version 2, on a tree of plain directories: what is written where, and in what order."""

import os
import shutil
import signal
import subprocess

import pytest

from corral.client.cgroups import files
from corral.client.cgroups.enforcement import enforcement
from corral.client.errors import AgentError
from corral.client.interfaces import Limits, TaskUsage
from corral.client.linux.files import read_or_empty

NODE = "0123abcd-0000-0000-0000-000000000000"


class Tree:
    def __init__(self, root, monkeypatch):
        self.root, self.home, self.writes = root, root / "corral_0123abcd.slice", []
        (root / "cgroup.controllers").write_text("cpuset cpu io memory hugetlb pids\n")
        (root / "cpuset.mems.effective").write_text("0-1\n")
        write = files.write

        def record(path, value):
            self.writes.append((str(path.relative_to(root)).removeprefix(f"{self.home.name}/"), str(value)))
            write(path, value)

        monkeypatch.setattr(files, "write", record)
        # The kernel lets a cgroup's files go with it.
        monkeypatch.setattr(files, "remove", lambda cgroup: shutil.rmtree(cgroup, ignore_errors=True))

    def open(self, is_required=False):
        return enforcement(self.root, self.root, NODE, frozenset(range(8)), is_required=is_required)

    def news(self):
        found, self.writes = self.writes, []
        return found


@pytest.fixture
def tree(tmp_path, monkeypatch):
    return Tree(tmp_path, monkeypatch)


def sets(share, reserve):
    return [("share.slice/cpuset.cpus", share), ("reserve.slice/cpuset.cpus", reserve)]


def test_controllers_are_enabled_at_each_level_from_the_top(tree):
    with tree.open() as found:
        assert found.cgroup_version == 2
        assert tree.news() == [
            (f"{level}cgroup.subtree_control", "+cpuset +cpu +memory +io +pids")
            for level in ("", "", "share.slice/", "reserve.slice/")
        ]
    assert not tree.home.exists()


def test_without_a_controller_there_is_no_enforcement(tree, caplog):
    (tree.root / "cgroup.controllers").write_text("cpu memory\n")

    with tree.open() as found:
        assert (found.cgroup_version, tree.news()) == (None, [])
    assert "has no cpuset controller" in caplog.text


def test_root_does_not_start_without_limits(tree, monkeypatch):
    (tree.root / "cgroup.controllers").write_text("cpu memory\n")
    monkeypatch.setattr(os, "geteuid", lambda: 0)

    with pytest.raises(AgentError, match=r"no cpuset controller.* require_limits = false"), tree.open(None):
        pass


def test_the_processes_of_a_delegated_cgroup_move_to_a_leaf_before_controllers_are_enabled(tree):
    (tree.root / "cgroup.type").write_text("domain\n")
    (tree.root / "cgroup.procs").write_text("41\n42\n")

    with tree.open():
        assert tree.news()[:3] == [
            ("processes/cgroup.procs", "41"),
            ("processes/cgroup.procs", "42"),
            ("cgroup.subtree_control", "+cpuset +cpu +memory +io +pids"),
        ]


def test_cores_move_between_the_partitions(tree):
    with tree.open() as (partitions, _, _):
        tree.news()
        for step, cores, expected in [
            (partitions.reserve, {2, 3}, sets("0-1,4-7", "2-3")),
            (partitions.reserve, {6, 99}, sets("0-1,4-5,7", "2-3,6")),
            (partitions.reserve, set(), []),
            (partitions.release, {2, 3}, sets("0-5,7", "6")),
            (partitions.reserve, {6}, []),
            (partitions.release, {6}, []),  # the other holder is still there
            (partitions.release, {6, 99}, sets("0-7", "")),
            (partitions.reserve, set(range(8)), sets("0", "0-7")),
        ]:
            step(cores)
            assert tree.news() == expected


def test_a_half_rebuilt_set_is_never_written(tree):
    with tree.open() as (partitions, _, _):
        tree.news()
        partitions.restore({0, 1})
        partitions.restore({4})
        assert tree.news() == []

        partitions.reserve(())
        assert tree.news() == sets("2-3,5-7", "0-1,4")


def test_a_shared_container_follows_the_shared_cores(tree):
    told = []
    with tree.open() as (partitions, _, _):
        partitions.follow("run", lambda: told.append(partitions.shared))
        partitions.reserve({0})
        partitions.unfollow("run")
        partitions.release({0})

    assert told == [set(range(1, 8))]


@pytest.mark.parametrize(
    ("limits", "partition", "expected"),
    [
        pytest.param(Limits(500, 64), "share", {"cpu.weight": "20"}, id="a shared task inherits its cpuset"),
        pytest.param(Limits(1, 64), "share", {"cpu.weight": "1"}, id="the least weight"),
        pytest.param(
            Limits(1, 64, memory_max_mb=128),
            "share",
            {"cpu.weight": "1", "memory.max": str(128 << 20), "memory.low": str(64 << 20)},
            id="memory_max",
        ),
        pytest.param(
            Limits(1, 64, memory_max_mb=-1),
            "share",
            {"cpu.weight": "1", "memory.max": "max", "memory.low": str(64 << 20)},
            id="no limit",
        ),
        pytest.param(
            Limits(10**6, 64, cores=(4, 5), memory_nodes=(1, 2)),
            "reserve",
            {"cpu.weight": "10000", "cpuset.cpus": "4-5", "cpuset.mems": "1"},
            id="memory follows the placement, where there is any",
        ),
    ],
)
def test_a_task_gets_a_scope(tree, limits, partition, expected):
    with tree.open() as (_, wranglers, _):
        confinement = wranglers.setup("a.1", limits)

        scope = tree.home / f"{partition}.slice/a.1.scope"
        assert confinement.join == (str(scope / "cgroup.procs"),)
        assert {each.name: read_or_empty(each) for each in scope.iterdir()} == {
            "memory.max": "67108864",
            **expected,
        }
        assert wranglers.runs() == {"a.1"}
    assert scope.exists()


async def test_usage_and_lack_of_memory_are_read(tree):
    with tree.open() as (_, wranglers, _):
        wranglers.setup("a.1", Limits(100, 64))
        assert (await wranglers.usage("a.1"), wranglers.ran_out_of_memory("a.1")) == (TaskUsage(), False)

        for name, text in {
            "cpu.stat": "usage_usec 30\nuser_usec 20\nsystem_usec 10\n",
            "memory.stat": "anon 300\nfile 400\n",
            "memory.current": "800\n",
            "memory.peak": "900\n",
            "memory.events": "max 9\noom 1\noom_kill 1\n",
        }.items():
            (tree.home / "share.slice/a.1.scope" / name).write_text(text)

        assert await wranglers.usage("a.1") == TaskUsage(20_000, 10_000, 800, 300, 400)
        assert wranglers.ran_out_of_memory("a.1")
        assert wranglers.peak_memory_bytes("a.1") == 900


async def test_destroying_freezes_kills_thaws_and_removes(tree, monkeypatch):
    with tree.open() as (_, wranglers, _), subprocess.Popen(["sleep", "600"]) as process:
        wranglers.setup("a.1", Limits(100, 64, cores=(1,)))
        (inner := tree.home / "reserve.slice/a.1.scope/made-by-the-task").mkdir()
        (inner / "cgroup.procs").write_text(f"0\n{process.pid}\n")
        members = files.members
        monkeypatch.setattr(files, "members", lambda each: members(each) if process.poll() is None else [])
        tree.news()

        await wranglers.destroy("a.1")
        await wranglers.destroy("a.1")

        assert tree.news()[:2] == [("reserve.slice/a.1.scope/cgroup.freeze", each) for each in "10"]
        assert (process.wait(), wranglers.runs()) == (-signal.SIGKILL, set())
