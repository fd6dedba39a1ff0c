"""The batch work that runs, for the queue's timeline."""

import heapq

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.overviews.paging import slices
from corral.fsm.records.job import JobKey
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply

MOST_JOBS = 20


async def running(call: Call) -> web.Response:
    """Gives the batch jobs that hold the most memory, with when each began and by when it must end."""
    await call.catch_up()
    keys = [key for key in call.server.state.holdings.batch_jobs() if call.lists(key[0])]
    sizes: list[tuple[float, JobKey]] = []
    async for some in slices(keys):
        holdings = call.server.state.holdings
        sizes += ((-holdings.of_job(key).as_mapping()["MemoryMB"], key) for key in some)
    spans = [await _span(call, key) for _, key in heapq.nsmallest(MOST_JOBS, sizes)]
    return json_reply(
        {"Now": call.server.clock.time_ns(), "RunningJobs": len(keys), "Running": list(filter(None, spans))}
    )


async def _span(call: Call, key: JobKey) -> Json | None:
    """Sums up a job's live allocations. Its `End` is 0 if any has no time limit."""
    state = call.server.state
    groups = job.task_groups if (job := state.job(key)) else ()
    starts, ends = [], []
    async for ids in slices(
        [each for group in groups for each in state.live_slots(key, group.name).values()]
    ):
        for alloc in filter(None, map(call.server.state.allocs.get, ids)):
            starts.append(alloc.create_time)
            ends.append(alloc.due_ns)
    if not starts:
        return None
    return {
        "Namespace": key[0],
        "JobID": key[1],
        "Held": call.server.state.holdings.of_job(key).as_mapping(),
        "Start": min(starts),
        "End": max(ends) if all(ends) else 0,
    }
