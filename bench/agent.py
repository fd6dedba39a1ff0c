"""What a task costs its node. Run it as root, with nothing else running: `.venv/bin/python bench/agent.py`

One server and one agent. Jobs of one sleeping task are submitted one at a time, each once the last runs.
A single start is too noisy to compare, so the 10th stands for the median of the 6th to the 15th, and the
400th for that of the 396th to the 405th.

on the node   from the task's event `Received` to its `Started`
end to end    from the submission until the servers show it running
memory        the growth in resident memory of the agent and its keepers, divided by the number of tasks

It fails if the median ratio of a driver is above 1.5.
"""

import argparse
import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
import targets

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corral.client.keeper import launcher
from support.processes import Cluster

TENTH, LAST = slice(4, 14), slice(-10, None)
MOST_RATIO = 1.5


def resident_mb(agent):
    """Returns the memory of the agent, the keepers, which are its only children, and their launchers."""
    own = [psutil.Process(agent.pid), *(keepers := psutil.Process(agent.pid).children())]
    own += [each for keeper in keepers for each in keeper.children() if launcher.__file__ in each.cmdline()]
    return sum(each.memory_info().rss for each in own) / 2**20


async def start_times_ms(cluster, name, driver):
    config, resources = {"command": "sleep", "args": ["3600"]}, {"CPU": 1, "MemoryMB": 10}
    task = {"Name": "t", "Driver": driver, "Config": config, "Resources": resources}
    job = {"ID": name, "TaskGroups": [{"Name": "g", "EphemeralDisk": {"SizeMB": 1}, "Tasks": [task]}]}
    submitted, index, allocs = time.perf_counter(), 0, []
    await cluster.call("PUT", "/v1/jobs", {"Job": job})
    while not allocs or allocs[0]["ClientStatus"] == "pending":
        allocs = await cluster.get(f"/v1/job/{name}/allocations?index={index}")
        index = allocs[0]["ModifyIndex"] if allocs else 0
    end_to_end_s = time.perf_counter() - submitted
    times = {event["Type"]: event["Time"] for event in allocs[0]["TaskStates"]["t"]["Events"]}
    return (times["Started"] - times["Received"]) / 1e6, end_to_end_s * 1000


async def measure(driver, nth):
    """Prints one round, and returns the greater of its two ratios."""
    tasks, ratios = nth + 4, []
    with tempfile.TemporaryDirectory() as root:
        async with Cluster(Path(root), servers=1, print_logs=False) as cluster:
            agent = await cluster.add_client()
            await start_times_ms(cluster, "first", driver)  # which may have to start a keeper
            idle_mb = resident_mb(agent)
            starts = [await start_times_ms(cluster, f"job-{n}", driver) for n in range(tasks)]
            busy_mb = resident_mb(agent)
    for name, times in zip(("on the node", "end to end"), zip(*starts, strict=True), strict=True):
        early, late = statistics.median(times[TENTH]), statistics.median(times[LAST])
        ratios.append(late / early)
        print(f"{name:12} 10th {early:5.1f} ms   {nth}th {late:5.1f} ms   ratio {late / early:.2f}")
    per_task_mb = (busy_mb - idle_mb) / tasks
    print(f"memory       idle {idle_mb:.0f} MB   busy {busy_mb:.0f} MB   {per_task_mb:.3f} MB a task")
    return max(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--drivers", nargs="+", choices=["raw_exec", "exec"], default=["raw_exec", "exec"])
    parser.add_argument("--nth", type=int, default=400, help="the start to compare with the 10th")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    for driver in asked.drivers:
        what = f"{driver}: the {asked.nth}th start, over the 10th"
        if os.geteuid() != 0:
            targets.skip(what, "it needs root")
            continue
        ratios = [asyncio.run(measure(driver, asked.nth)) for _ in range(asked.rounds)]
        targets.at_most(what, statistics.median(ratios), MOST_RATIO, "x")
    targets.finish()


if __name__ == "__main__":
    main()
