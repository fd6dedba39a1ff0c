"""What a scrape costs the leader with many jobs: `.venv/bin/python bench/scrape.py [JOBS]`

One real server holds batch jobs, of which a fifth run and the rest wait for room. It is scraped over HTTP
from its own process. The figures are CPU time, in all and in the longest turn of the event loop.
"""

import asyncio
import gc
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corral.fsm.commands import RegisterJob, RegisterNode
from support.api import running_api
from support.builders import batch_group, batch_job, make_node

NODES, AT_ONCE = 1000, 500


async def submit(server, names):
    for start in range(0, len(names), AT_ONCE):
        jobs = (batch_job(batch_group(memory_mb=100), name=each) for each in names[start : start + AT_ONCE])
        await asyncio.gather(*(server.write(RegisterJob(each)) for each in jobs))
        while (broker := server.leader.statistics().broker).ready or broker.in_flight:
            await asyncio.sleep(0.01)


async def measure(api, title, path="metrics?format=prometheus"):
    began = last = time.thread_time()
    longest, asking = 0, asyncio.create_task(api.call("GET", path))
    while not asking.done():
        await asyncio.sleep(0)
        longest, last = max(longest, time.thread_time() - last), time.thread_time()
    size = len(asking.result().text) / 1e6
    print(
        f"{title:<28} {1000 * (last - began):6.0f} ms, longest turn {1000 * longest:3.0f} ms, {size:.1f} MB"
    )


async def main(jobs):
    gc.disable()  # as a server keeps its state out of the scans for cycles
    with tempfile.TemporaryDirectory() as folder:
        async with running_api(Path(folder)) as api:
            for number in range(NODES):
                node = make_node(f"node{number}", cpu=10**6, memory_mb=100 * jobs // 5 // NODES)
                await api.server.write(RegisterNode(node))
            await submit(api.server, [f"job{number}" for number in range(jobs)])
            await asyncio.sleep(5)
            await measure(api, "a leader's first scrape")
            await measure(api, "the next")
            await measure(api, "as JSON", "metrics")
            await submit(api.server, [f"more{number}" for number in range(1000)])
            await measure(api, "after 1,000 more jobs")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
