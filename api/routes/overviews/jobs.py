"""The list of jobs, and the parts of one job's view."""

from collections.abc import Callable

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.overviews.access import capabilities_on, may_read, may_revert_to
from corral.api.routes.overviews.allocations import alloc_page, last_attempts
from corral.api.routes.overviews.paging import page, slices
from corral.api.views import overviews as views
from corral.fsm.commands import Refused
from corral.fsm.conditions.indexes import index_condition
from corral.fsm.conditions.jobs import is_at_fault, job_condition
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, JobKey
from corral.jobspec.decoding import Json
from corral.web.replies import json_reply

MOST_FAILURES = 5


async def jobs(call: Call) -> web.Response:
    """Lists jobs by name. What periodic and parameterized jobs have launched is left out without `?all`."""
    await call.catch_up()
    return await _job_page(call, list(call.server.state.job_versions), with_launches=call.flag("all"))


async def launches(call: Call) -> web.Response:
    """Lists what a periodic or parameterized job has launched, newest first."""
    parent = await _job(call)
    children = sorted(call.server.state.children(parent), key=lambda each: -each.create_index)
    return await _job_page(call, [(each.namespace, each.job_id) for each in children], with_launches=True)


async def _job_page(call: Call, keys: list[JobKey], *, with_launches: bool) -> web.Response:
    text, condition, now_ns = call.text("search").lower(), call.text("status"), call.server.clock.time_ns()

    def row_of(key: JobKey) -> Callable[[], Json] | None:
        state = call.server.state
        if (job := state.job(key)) is None or (job.parent_id and not with_launches):
            return None
        if not call.lists(job.namespace) or text not in f"{job.id}\n{job.name}\n{job.namespace}".lower():
            return None
        if condition and condition != job_condition(state, job, now_ns).name:
            return None
        return lambda: views.job_row(state, job, now_ns, with_details=may_read(call, job))

    return await page(call, keys, row_of)


async def allocs_of_job(call: Call) -> web.Response:
    """Lists a job's allocations. Of a batch job's, only each index's last attempt, unless `?all` is given."""
    await call.catch_up()
    job, ids = call.server.state.job(call.job_key), call.server.state.alloc_ids_of_job(call.job_key)
    if job and job.type == "batch" and not call.flag("all"):
        last = {alloc.id async for alloc in last_attempts(call, job)}
        ids = [each for each in ids if each in last]
    return await alloc_page(call, ids, views.job_alloc_row, job.create_index if job else 0)


async def indexes(call: Call) -> web.Response:
    """Gives the condition of each index of a batch job: for each group, a text with one letter for each."""
    job = await _job(call)
    is_over = job.stop or bool(call.server.state.summaries[job.key].run.outcome)
    unplaced = views.INDEX_LETTERS["skipped" if is_over else "waiting"]
    groups = {group.name: group for group in job.task_groups}
    letters = {name: [unplaced] * group.count for name, group in groups.items()}
    async for alloc in last_attempts(call, job):
        condition = index_condition(call.server.state, job, groups[alloc.group], alloc, is_over=is_over)
        letters[alloc.group][alloc.index] = views.INDEX_LETTERS[condition]
    return json_reply(
        {
            "Letters": views.INDEX_LETTERS,
            "Groups": [{"Name": name, "Indexes": "".join(own)} for name, own in letters.items()],
        }
    )


async def health_of_job(call: Call) -> web.Response:
    """Says what is failing, and whose logs to show: the newest that fails, else runs, else the newest."""
    job, now_ns = await _job(call), call.server.clock.time_ns()
    failing: list[Allocation] = []
    running = newest = None
    async for ids in slices(call.server.state.alloc_ids_of_job(job.key)[::-1]):
        state = call.server.state
        allocs = [a for a in map(state.allocs.get, ids) if a and a.job.create_index >= job.create_index]
        failing += (alloc for alloc in allocs if is_at_fault(state, job, alloc, now_ns))
        running = running or next((alloc for alloc in allocs if alloc.client_status == "running"), None)
        newest = newest or next(iter(allocs), None)
    suggested = failing[0] if failing else running or newest
    failed, state = sum(alloc.ended for alloc in failing), call.server.state
    earlier = state.job_versions.get(job.key, ())[1:]
    return json_reply(
        {
            "Restarting": len(failing) - failed,
            "Failed": failed,
            "Failing": [views.job_alloc_row(state, alloc, now_ns) for alloc in failing[:MOST_FAILURES]],
            "Suggested": views.job_alloc_row(state, suggested, now_ns) if suggested else None,
            "May": capabilities_on(call, job),
            "MayRevertTo": [each.version for each in earlier if may_revert_to(call, each)],
        }
    )


async def _job(call: Call) -> Job:
    await call.catch_up()
    if (job := call.server.state.job(call.job_key)) is None:
        raise Refused("not-found", "job not found")
    return job
