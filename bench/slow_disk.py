"""Reads and heartbeats beside writers, when a sync takes 20 ms: `.venv/bin/python bench/slow_disk.py`

32 connections submit jobs to the leader without a pause. Each server is meanwhile sent a stale read and a
heartbeat every 50 ms. Then each server's disk in turn stalls for 2 s.
"""

import asyncio
import itertools
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import targets
from rig import Rig, run

from support.api import job_json, node_json
from support.processes import Cluster

SYNC_MS, WRITERS, STEADY_S, STALL_S, PROBE_S = 20, 32, 10, 2, 0.05


async def keep_timing(request, times_ms, pause_s=0.0):
    while True:
        began = time.monotonic()
        await request()
        times_ms.append(1000 * (time.monotonic() - began))
        await asyncio.sleep(pause_s)


async def measure(rig, stall_files):
    node, numbers = node_json("node", memory_mb=2**20), itertools.count()
    await rig.register([node])
    terms, writes, reads, beats = await rig.of_each_server("raft_term"), [], [], []

    def write():
        job = job_json(f"job-{next(numbers)}", Type="batch", task={"Resources": {"CPU": 1, "MemoryMB": 10}})
        return rig.submit([job], 1)

    def probes(server):
        path, beat = f"node/{node['ID']}", {"SecretID": node["SecretID"]}
        yield keep_timing(lambda: rig.call("GET", f"{path}?stale=true", server=server), reads, PROBE_S)
        yield keep_timing(lambda: rig.call("PUT", f"{path}/heartbeat", beat, server=server), beats, PROBE_S)

    async with asyncio.TaskGroup() as group:
        load = [keep_timing(write, writes) for _ in range(WRITERS)]
        tasks = [group.create_task(each) for each in itertools.chain(load, *map(probes, rig.cluster.servers))]
        await asyncio.sleep(STEADY_S)
        targets.show(f"writes, when a sync takes {SYNC_MS} ms", len(writes) / STEADY_S, "/s")
        targets.show("  the median write", statistics.median(writes) / SYNC_MS, "syncs")
        targets.at_most("  the median stale read", statistics.median(reads) / SYNC_MS, 0.15, "syncs")

        del writes[:], reads[:], beats[:]
        for stall_file in stall_files:
            stall_file.touch()
            await asyncio.sleep(2 * STALL_S)
            assert not stall_file.exists()
        for task in tasks:
            task.cancel()
    targets.show(f"the longest write, when each disk stalls for {STALL_S} s", max(writes), "ms")
    targets.at_most("  the longest stale read", max(reads), 200, "ms")
    targets.at_most("  the longest heartbeat", max(beats), 200, "ms")
    targets.at_most("  elections", max(await rig.of_each_server("raft_term")) - max(terms), 0)


async def main(root):
    library = root / "slow_sync.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_sync.c")], check=True
    )
    cluster = Cluster(root, env={"LD_PRELOAD": str(library), "SYNC_MS": str(SYNC_MS)}, print_logs=False)
    stall_files = [root / f"{server.name}.stalls" for server in cluster.servers]
    for server, stall_file in zip(cluster.servers, stall_files, strict=True):
        server.env["SYNC_STALLS"] = str(stall_file)
    async with Rig.around(cluster) as rig:
        await measure(rig, stall_files)


if __name__ == "__main__":
    if shutil.which("cc"):
        with tempfile.TemporaryDirectory() as folder:
            run(main(Path(folder)))
    else:
        targets.skip("a slow disk", "there is no C compiler")
    targets.finish()
