"""What one completion costs the leader while much work waits: `.venv/bin/python bench/queue_cost.py`

100 teams share 8 nodes of 8 GPUs, on virtual time. One running allocation after another completes, and the
real state machine, queue and scheduler give its GPU to the next. The figure is CPU time for each.
"""

import gc
import statistics
import sys
import time
from pathlib import Path
from random import Random

import targets

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.lab import Lab, gpu_job
from support.virtual_time import virtual_time

TEAMS, COMPLETIONS = 100, 200


@virtual_time
async def report(jobs_each, count):
    async with Lab(8) as lab:
        for team in map(str, range(TEAMS)):
            lab.team(team)
            lab.submit(*(gpu_job(f"job{number}", team, count=count) for number in range(jobs_each)))
        await lab.settle(60)
        gc.collect()
        gc.freeze()  # as a server keeps its state out of the scans for cycles
        random, costs = Random(0), []
        for _ in range(COMPLETIONS):
            alloc = random.choice(lab.running())
            before = time.process_time()
            await lab.finish(alloc)
            costs.append(time.process_time() - before)
        assert len(lab.running()) == 64
    cost_ms = 1000 * statistics.mean(costs)
    targets.show(f"a completion beside {TEAMS * jobs_each:,} jobs of {count:,}", cost_ms, "ms")
    return cost_ms


if __name__ == "__main__":
    for few, *shapes in (((1, 10), (1, 1000), (100, 10)), ((10, 1), (1000, 1))):
        least_ms = report(*few)
        for shape in shapes:
            targets.at_most("  over that beside 1,000 allocations", report(*shape) / least_ms, 2, "x")
    targets.finish()
