"""The docker driver by itself, without the rest of the agent."""

import uuid
from pathlib import Path

from corral.client.alloc_dir import AllocDir
from corral.client.drivers.docker.driver import Docker
from corral.client.drivers.driver import Launch
from corral.client.interfaces import Limits
from corral.client.logs import LogSpec, log_numbers, log_path
from support.containers import IMAGE


class FakePartitions:
    def __init__(self):
        self.shared = frozenset()
        self.followed = {}

    def follow(self, run_id, pid):
        self.followed[run_id] = pid

    def unfollow(self, run_id):
        self.followed.pop(run_id, None)


class DockerBench:
    """On exit it removes this node's containers."""

    def __init__(self, root, socket):
        self.root, self.socket = root, socket
        self.node_id = str(uuid.uuid4())
        self.state_dir = root / f"state-{self.node_id}"
        self.partitions = FakePartitions()
        self.told = []
        self.driver = self._new_driver()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.driver.sweep(())
        await self.driver.close()

    async def restart(self, **settings):
        """As when the agent is restarted."""
        await self.driver.close()
        self.partitions.followed.clear()
        self.driver = self._new_driver(**settings)

    def launch(self, script="true", config=None, *, log_bytes=2**20, **fields):
        alloc = AllocDir(self.root, str(uuid.uuid4()))
        alloc.prepare("t", None, mounted=True)
        base = {"image": IMAGE, "network_mode": "none", "command": "sh", "args": ["-c", script]}
        return Launch(
            run_id=f"{alloc.root.name}.1f",
            task="t",
            config=base | (config or {}),
            directory=alloc.task("t"),
            shared_directory=alloc.shared,
            logs=LogSpec(str(alloc.logs), "t", 1000, log_bytes),
            tell=self.told.append,
            **{"env": {}, "limits": Limits(100, 64), **fields},
        )

    async def run(self, launch):
        return await (await self.driver.start(launch)).wait()

    def _new_driver(self, allow_privileged=False, host_paths=()):
        return Docker(
            self.socket,
            node_id=self.node_id,
            state_dir=self.state_dir,
            partitions=self.partitions,
            allow_privileged=allow_privileged,
            host_paths=host_paths,
        )


def output(launch, stream="stdout"):
    directory = Path(launch.logs.directory)
    numbers = log_numbers(directory, launch.task, stream)
    return b"".join(log_path(directory, launch.task, stream, n).read_bytes() for n in numbers).decode()
