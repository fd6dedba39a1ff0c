"""What goes when the disk is nearly full, on disks of any size that exist only as numbers."""

from types import SimpleNamespace

import pytest

from corral.client.alloc import disk
from corral.client.alloc.disk import DiskGuard

MB = 2**20


class Node:
    """Stands in for the disk, the allocations that run and those that have ended. Sizes are in MB."""

    kept = ()

    def __init__(self, monkeypatch, data_dir, total, other=0):
        self.total, self.other = total, other
        self.files, self.logs, self.live, self.gone = {}, {}, {}, []
        self.guard = DiskGuard(data_dir, None, lambda: self.live, self)
        (data_dir / "alloc").mkdir()
        monkeypatch.setattr(disk.trees, "sizes", self.sizes)
        monkeypatch.setattr(self.guard, "_total_and_free", lambda: (self.total * MB, self.free_mb * MB))

    @property
    def free_mb(self):
        return self.total - self.other - sum(self.files.values()) - sum(self.logs.values())

    @property
    def names(self):
        return [name for name in self.logs if name in self.files]

    def log_sizes(self):
        return {name: int(size * MB) for name, size in self.logs.items() if name not in self.files}

    def has_failed(self, name):
        return name.startswith("failed")

    async def sizes(self, root, names):
        return {name: (self.files.get(name, 0) + self.logs.get(name, 0)) * MB for name in names}

    def has_only_logs(self, name):
        return name not in self.files

    async def free(self, name):
        kind = "logs" if self.has_only_logs(name) else "files"
        del getattr(self, kind)[name]
        self.gone.append(f"{kind} of {name}")

    def run(self, name, used, size=300):
        def evict(why):
            del self.live[name]
            self.logs[name] = 0
            self.gone.append(name)

        group = SimpleNamespace(ephemeral_disk=SimpleNamespace(size_mb=size))
        self.live[name] = SimpleNamespace(alloc=SimpleNamespace(group=group), evict=evict)
        self.files[name] = used

    def ended(self, name, *, files, logs):
        self.files[name], self.logs[name] = files, logs

    async def watch(self):
        """Returns what has gone after ten looks. The allocation "hog" takes all that is free before each."""
        for _ in range(10):
            if "hog" in self.live:
                self.files["hog"] += self.free_mb
            if self.guard._is_nearly_full():
                await self.guard._free_room()
        return self.gone


@pytest.fixture
def new_node(monkeypatch, tmp_path):
    async def new_node(total, other=0):
        node = Node(monkeypatch, tmp_path, total, other)
        await node.guard.capacity_mb()
        return node

    return new_node


@pytest.mark.parametrize(
    ("files", "logs", "gone"),
    [
        (300, 200, ["files of a", "files of b"]),
        (200, 300, ["files of a", "files of b", "logs of a"]),
        (100, 100, ["files of a", "files of b", "db", "files of db"]),
    ],
)
async def test_ended_allocations_pay_before_one_that_runs(new_node, files, logs, gone):
    node = await new_node(10_000)  # nearly full under 500
    node.ended("a", files=files, logs=logs)
    node.ended("b", files=files, logs=logs)
    node.run("db", node.free_mb)

    assert await node.watch() == gone


async def test_a_hog_costs_one_ended_allocation_its_logs_at_most(new_node):
    node = await new_node(10_000)
    for name in "abcd":
        node.ended(name, files=10, logs=400)
    node.run("hog", 0)

    assert (await node.watch())[4:] == ["logs of a", "hog", "files of hog"]


@pytest.mark.parametrize(
    ("total", "other"), [(320, 16), (400, 16), (1_000_000, 0), (100_000, 98_500)], ids=str
)
async def test_a_hog_of_the_default_size_fails_on_any_disk(new_node, total, other):
    node = await new_node(total, other)
    node.run("hog", 0)

    assert await node.watch() == ["hog", "files of hog"]


@pytest.mark.parametrize("is_restarted", [False, True])
async def test_nothing_goes_for_a_disk_that_something_else_has_filled(new_node, caplog, is_restarted):
    node = await new_node(10_000)
    node.run("db", 5_100, size=5_000)
    node.run("web", 400)
    node.logs["a"] = 100
    node.other = node.free_mb
    if is_restarted:
        await node.guard.capacity_mb()

    assert await node.watch() == []
    assert caplog.text.count("by enough to be the cause") == 1


async def test_small_logs_go_too_the_oldest_first_and_those_of_the_failed_last(new_node):
    node = await new_node(1000, other=946)
    node.logs |= {"failed-large": 2} | {f"n{number}": 0.5 for number in range(7)}

    assert await node.watch() == ["logs of n0", "logs of n1", "logs of n2"]
