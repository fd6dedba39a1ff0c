"""Short tasks, beside HyperQueue and Slurm. Run it as root: `.venv/bin/python bench/short_tasks.py`

many   1,000 real runs of /bin/true, 32 at a time, from the submission until the job has succeeded.
       It fails if the rate is below HyperQueue's.
one    `corral run -- true`, from its start to its exit, less the time of `python -c pass`.
       It fails if that is over twice the time of `srun true`.

corral has one server and one node, with cgroups and every sync on. The systems take turns, and each figure
is a median. A peer that cannot be installed into .tools/ has its row skipped, with the reason.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import peers
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.processes import PATIENCE_S, Cluster

AT_ONCE = 32
LEAST_SHARE_OF_HYPERQUEUE, MOST_TIMES_SRUN = 1.0, 2.0
PAUSE_S = 0.3  # before each command, so that none pays for the clean-up after the last


@asynccontextmanager
async def one_node(root):
    root.mkdir()
    async with Cluster(root, servers=1, print_logs=False) as cluster:
        await cluster.add_client("--require-limits")
        yield cluster


def cpu_s(cluster):
    """Returns the CPU time of the server, the agent, the agent's keepers, and the tasks that have ended."""
    server, agent = (psutil.Process(each.pid) for each in (*cluster.servers, *cluster.clients))
    keepers = [each.cpu_times() for each in agent.children(recursive=True)]
    return {
        "server": sum(server.cpu_times()[:4]),
        "agent": sum(agent.cpu_times()[:4]),
        "keeper": sum(each.user + each.system for each in keepers),
        "tasks": sum(each.children_user + each.children_system for each in keepers),
    }


async def run_many(cluster, name, tasks):
    """Returns how long the job takes."""
    config, resources = {"command": "/bin/true"}, {"CPU": 20, "MemoryMB": 32}
    task = {"Name": "t", "Driver": "raw_exec", "Config": config, "Resources": resources}
    group = {"Name": "g", "Count": tasks, "Parallelism": AT_ONCE, "Tasks": [task]}
    began, job = time.perf_counter(), {"ModifyIndex": 0, "Status": ""}
    await cluster.call("PUT", "/v1/jobs", {"Job": {"ID": name, "Type": "batch", "TaskGroups": [group]}})
    async with asyncio.timeout(PATIENCE_S + tasks / 10):
        while job["Status"] != "dead":
            job = await cluster.get(f"/v1/job/{name}?index={job['ModifyIndex']}&wait=10s")
    took_s = time.perf_counter() - began
    allocs = await cluster.get(f"/v1/job/{name}/allocations")
    exits = [
        each["ExitCode"]
        for alloc in allocs
        for each in alloc["TaskStates"]["t"]["Events"]
        if each["Type"] == "Terminated"
    ]
    assert (job["Outcome"], exits) == ("succeeded", [0] * tasks)
    return took_s


async def many(root, asked):
    """Prints the row, and returns whether it meets its target."""
    ours, theirs = [], []
    for number in range(asked.rounds):
        took_s, took_cpu_s = peers.hyperqueue_s(root / f"hyperqueue-{number}", asked.tasks, AT_ONCE)
        theirs.append(asked.tasks / took_s)
        print(
            f"  HyperQueue {theirs[-1]:4.0f}/s   {1000 * took_cpu_s / asked.tasks:.1f} ms of CPU for a task"
        )
        async with one_node(root / f"many-{number}") as cluster:
            await run_many(cluster, "first", AT_ONCE)  # which starts the keeper
            before = cpu_s(cluster)
            ours.append(asked.tasks / await run_many(cluster, "many", asked.tasks))
            each_ms = {
                name: 1000 * (now - before[name]) / asked.tasks for name, now in cpu_s(cluster).items()
            }
        costs = ", ".join(f"{name} {ms:.1f}" for name, ms in each_ms.items())
        print(f"  corral     {ours[-1]:4.0f}/s   {sum(each_ms.values()):.1f} ms of CPU for a task: {costs}")
    rate, peers_rate = statistics.median(ours), statistics.median(theirs)
    print(f"many   corral {rate:.0f}/s   HyperQueue {peers_rate:.0f}/s   ratio {rate / peers_rate:.2f}")
    return rate / peers_rate >= LEAST_SHARE_OF_HYPERQUEUE


def command_ms(argv, env, directory):
    time.sleep(PAUSE_S)
    began = time.perf_counter()
    subprocess.run(argv, env=env, cwd=directory, stdin=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)


async def one(root, asked):
    """Prints the row, and returns whether it meets its target."""
    with peers.running_slurm(root / "slurm") as (srun, slurm_env):
        async with one_node(root / "one") as cluster:
            env = {**cluster.env, "CORRAL_ADDR": cluster.servers[0].url}
            env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
            commands = (
                ([Path(sys.executable).with_name("corral"), "run", "--", "true"], env),
                ([sys.executable, "-c", "pass"], env),
                ([srun, "true"], slurm_env),
            )
            turns = [[command_ms(*each, root) for each in commands] for _ in range(1 + 7 * asked.rounds)]
    ours, python, theirs = map(statistics.median, zip(*turns[1:], strict=True))
    ratio = (ours - python) / theirs
    print(f"one    corral {ours:.0f} ms   Python {python:.0f} ms   srun {theirs:.0f} ms   ratio {ratio:.2f}")
    return ratio <= MOST_TIMES_SRUN


ROWS = {"many": (peers.install_hyperqueue, many), "one": (peers.install_slurm, one)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    asked, ready, missed = parser.parse_args(), [], []
    for row in asked.rows:
        try:
            if os.geteuid() != 0:
                raise peers.Unavailable("cgroups and a network namespace need root")
            ROWS[row][0]()
            ready.append(row)
        except peers.Unavailable as why:
            print(f"{row:6} skipped: {why}")
    for row in ready:
        try:
            peers.enter_own_network()  # after the installs, which need the machine's
            with tempfile.TemporaryDirectory() as root:
                if not asyncio.run(ROWS[row][1](Path(root), asked)):
                    missed.append(row)
        except peers.Unavailable as why:
            print(f"{row:6} skipped: {why}")
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
