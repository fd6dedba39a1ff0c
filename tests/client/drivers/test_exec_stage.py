"""The few mounts among which bubblewrap runs."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from corral.client.drivers.exec.stage import open_stage
from corral.client.linux import kernel

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")

SYSTEM = {each for name in ("proc", "usr", "bin", "lib", "lib64") if (each := Path("/", name)).exists()}


async def read_on_stage(paths, file):
    with await open_stage(SYSTEM | paths) as stage:
        place = f"/proc/{os.getpid()}/fd/{stage.fileno()}"
        return subprocess.check_output(["nsenter", f"--mount={place}", "cat", file], text=True)


async def test_it_has_a_tasks_own_mounts_and_none_of_the_others_and_leaves_the_nodes_alone(tmp_path):
    for task in ("own", "other"):
        (tmp_path / task / "secrets").mkdir(parents=True)
        kernel.mount_tmpfs(tmp_path / task / "secrets", "size=1m")
    covered = os.stat("/tmp")

    mounts = await read_on_stage({tmp_path / "own"}, "/proc/self/mountinfo")

    assert f"{tmp_path}/own/secrets" in mounts and f"{tmp_path}/other" not in mounts
    assert len(kernel.mounts_in(tmp_path)) == 2 and os.path.samestat(covered, os.stat("/tmp"))
    kernel.unmount_all(tmp_path)


@pytest.mark.parametrize("levels_up", [0, 1, -2, -1], ids=["a file", "its folder", "/tmp", "/"])
async def test_a_path_shows_what_the_node_has_there(levels_up):
    with tempfile.NamedTemporaryFile("w", dir=tempfile.mkdtemp(dir="/tmp")) as file:
        print("the node's", file=file, flush=True)
        path = Path(file.name)

        assert await read_on_stage({[path, *path.parents][levels_up]}, path) == "the node's\n"
    path.parent.rmdir()
