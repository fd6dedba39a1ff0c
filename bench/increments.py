"""What one report costs a server in a large job: `.venv/bin/python bench/increments.py`

The real state machine and leader run on virtual time. A figure is CPU time, from a node's report until the
next allocation is placed.
"""

import gc
import statistics
import sys
import time
from pathlib import Path

import targets

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corral.fsm.commands import AllocReport, ReportAllocs
from corral.fsm.records.allocation import DeploymentStatus
from support.builders import SECRET, batch_group, batch_job, make_node
from support.leading import Leading
from support.nodes import rolling_job
from support.virtual_time import virtual_time

WEB, REPORTS = ("default", "web"), 200


def live(cluster):
    return [cluster.state.allocs[each] for each in cluster.state.live_slots(WEB, "g").values()]


def one_live(cluster, order):
    """Takes no look at the others, which would empty the processor's caches just before the clock starts."""
    return cluster.state.allocs[next(order(cluster.state.live_slots(WEB, "g").values()))]


async def report(cluster, allocs, status, **fields):
    for alloc in allocs:
        cluster.do(ReportAllocs(alloc.node_id, SECRET, (AllocReport(alloc.id, status, **fields),)))
    await cluster.settle(0.01)


async def cost_ms(cluster, order, status, **fields):
    gc.collect()
    gc.freeze()  # as a server keeps its state out of the scans for cycles
    costs = []
    for _ in range(REPORTS):
        alloc, placed, before = one_live(cluster, order), len(cluster.state.allocs), time.process_time()
        await report(cluster, [alloc], status, **fields)
        costs.append(time.process_time() - before)
        assert len(cluster.state.allocs) == placed + 1
    return 1000 * statistics.median(costs)


@virtual_time
async def completions(count=100_000, marks=(0, 50_000, 98_000)):
    """Returns the cost of a completion with so many done."""
    async with Leading(
        *(make_node(f"n{number}", cpu=20_000, memory_mb=65_536) for number in range(10))
    ) as cluster:
        cluster.submit(batch_job(batch_group(count=count, parallelism=500)))
        await cluster.settle()
        costs = {}
        for mark in marks:
            while cluster.summary().total("complete") < mark:
                await report(cluster, live(cluster), "complete")
            costs[mark] = await cost_ms(cluster, iter, "complete")
        return costs


@virtual_time
async def healthy_report(count):
    """Returns the cost of a healthy report, in a rolling update on 1,000 nodes."""
    healthy = {"deployment_status": DeploymentStatus(True)}
    async with Leading(*(make_node(f"n{number}") for number in range(1000))) as cluster:
        cluster.submit(rolling_job(0, count=count))
        await cluster.settle()
        await report(cluster, live(cluster), "running", **healthy)
        cluster.submit(rolling_job(1, count=count, max_parallel=1))
        await cluster.settle()
        return await cost_ms(cluster, reversed, "running", **healthy)


if __name__ == "__main__":
    costs = completions()
    for done, cost in costs.items():
        targets.at_most(f"a completion in a job of 100,000, with {done:,} done", cost, 2, "ms")
    targets.at_most(
        "  the dearest of them, over the cheapest", max(costs.values()) / min(costs.values()), 1.5, "x"
    )
    costs = {count: healthy_report(count) for count in (1000, 10_000)}
    for count, cost in costs.items():
        targets.show(f"a healthy report in a rolling update of {count:,}", cost, "ms")
    targets.at_most("  the second, over the first", costs[10_000] / costs[1000], 1.5, "x")
    targets.finish()
