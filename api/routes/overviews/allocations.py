"""Allocations, alone and in lists."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.overviews.access import capabilities_on, may_read
from corral.api.routes.overviews.paging import page, slices
from corral.api.routes.sessions import may_exec
from corral.api.views import overviews as views
from corral.fsm.batch import latest_by_group
from corral.fsm.commands import Refused
from corral.fsm.conditions.allocs import alloc_condition
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply

_INDEXES_PER_SLICE = 1000


async def allocation(call: Call) -> web.Response:
    """Says why an allocation fails, and what the caller may do with it."""
    await call.catch_up()
    call.authorize()  # it may have been judged without knowing the allocation's namespace
    if (alloc := call.server.state.allocs.get(call.id)) is None:
        raise Refused("not-found", "alloc not found")
    row = views.job_alloc_row(call.server.state, alloc, call.server.clock.time_ns(), even_if_past=True)
    shells = [task.name for task in alloc.task_group.tasks if _may_exec(call, alloc, task.name)]
    return json_reply(row | {"May": capabilities_on(call, alloc.job), "MayExec": shells})


def _may_exec(call: Call, alloc: Allocation, task: str) -> bool:
    try:
        return may_exec(call.rights, alloc, task)
    except Refused:
        return False


async def alloc_page(
    call: Call, ids: list[str], view: Callable[[State, Allocation, int], Json], least_index: int = 0
) -> web.Response:
    """Answers with allocations, the last first. Those before `least_index` are a purged job's."""
    text, condition, now_ns = call.text("search").lower(), call.text("status"), call.server.clock.time_ns()

    def row_of(alloc_id: str) -> Callable[[], Json] | None:
        alloc = call.server.state.allocs.get(alloc_id)
        if alloc is None or alloc.job.create_index < least_index or not may_read(call, alloc.job):
            return None
        if text and not (text in alloc.name.lower() or alloc.id.startswith(text)):
            return None
        if condition and condition != alloc_condition(alloc, now_ns):
            return None
        return lambda: view(call.server.state, alloc, now_ns)

    return await page(call, ids[::-1], row_of)


async def last_attempts(call: Call, job: Job) -> AsyncIterator[Allocation]:
    """Yields the allocation that counts at each index of a batch job."""
    by_range: defaultdict[tuple[str, int], list[Allocation]] = defaultdict(list)
    async for ids in slices(call.server.state.alloc_ids_of_job(job.key)):
        for alloc in filter(None, map(call.server.state.allocs.get, ids)):
            by_range[alloc.group, alloc.index // _INDEXES_PER_SLICE].append(alloc)
    for (group, _), allocs in by_range.items():
        for alloc in latest_by_group(job, allocs).get(group, {}).values():
            yield alloc
        await asyncio.sleep(0)
