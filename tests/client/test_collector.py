"""What ended allocations leave on a node, and for how long."""

import os
import time
from types import SimpleNamespace

import pytest

from corral.client.allocdir import collector as module
from corral.client.allocdir.collector import AllocDirCollector
from corral.client.allocdir.directory import AllocDir
from corral.fsm.records.base import HOUR


@pytest.fixture
def root(tmp_path):
    return tmp_path / "alloc"


async def after_ends(root, *names, keep=0):
    collector = AllocDirCollector(root, keep)
    for name in names:
        (directory := AllocDir(root.parent, name)).prepare("t", None, mounted=False)
        (directory.logs / "t.stdout.0").write_text(name)
        collector.add(name, has_failed=name.startswith("bad"))
    await collector.tidy(time.time_ns())
    return collector


def restarted(root, keep=0):
    (collector := AllocDirCollector(root, keep)).find(in_use=())
    return collector


def with_logs(root):
    return sorted(each.read_text() for each in root.glob("*/alloc/logs/*"))


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_files_go_by_count_and_logs_by_age_the_failed_last(root, is_restarted):
    collector = await after_ends(root, "bad", "good", "newest", keep=1)
    assert [each.parent.name for each in root.glob("*/t")] == ["newest"]
    collector = restarted(root, keep=1) if is_restarted else collector

    seen = []
    for hours in (23, 25, 71, 73):
        await collector.tidy(time.time_ns() + hours * HOUR)
        seen.append(with_logs(root))

    assert seen == [["bad", "good", "newest"], ["bad", "newest"], ["bad", "newest"], ["newest"]]
    assert len(os.listdir(root)) == len(os.listdir(root.parent / "ended")) == 1


async def test_a_directory_that_is_on_no_record_may_have_failed(root):
    await after_ends(root, "good", "gone", keep=9)
    for each in (root.parent / "ended").glob("good*"):
        each.rename(each.with_name("nonsense"))
    AllocDir(root.parent, "gone").remove()

    await (collector := restarted(root)).tidy(time.time_ns() + 71 * HOUR)

    assert with_logs(root) == list(collector.log_sizes()) == ["good"]


async def test_an_agent_that_starts_opens_no_directory_that_has_only_logs(root, monkeypatch):
    await after_ends(root, *map(str, range(20)), keep=2)
    opened = set()
    monkeypatch.setattr(module, "AllocDir", lambda parent, name: opened.add(name) or AllocDir(parent, name))

    collector = restarted(root, keep=2)

    assert opened == {"18", "19"} and len(collector.log_sizes()) == 18


async def test_the_number_of_logs_is_bounded(root, monkeypatch):
    monkeypatch.setattr(module, "MOST_LOGS", 2)

    await after_ends(root, "bad", "first", "second")

    assert with_logs(root) == ["bad", "second"]


@pytest.mark.parametrize(
    ("short", "left"),
    [
        pytest.param(0, ["bad", "first", "second"], id="enough"),
        pytest.param(5, ["bad", "second"], id="the oldest success goes first"),
        pytest.param(10, ["bad"], id="the failed go last"),
        pytest.param(16, ["bad", "first", "second"], id="none goes if that cannot help"),
    ],
)
async def test_logs_go_when_inodes_are_short(root, monkeypatch, short, left):
    collector = await after_ends(root, "bad", "first", "second")

    def statvfs(_path):
        return SimpleNamespace(f_files=1000, f_favail=50 - short + 5 * (3 - len(os.listdir(root))))

    monkeypatch.setattr(os, "statvfs", statvfs)
    await collector.tidy(time.time_ns())

    assert with_logs(root) == left
