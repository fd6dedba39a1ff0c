"""What the web page needs and Nomad's routes would give only by sending everything.

None blocks. Whatever grows with the cluster is gone through in slices, between which other work runs.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from aiohttp import web

from corral.api.call import Call
from corral.api.events.subscription import may_follow_any
from corral.api.permissions import NODE_READ, OPERATOR_READ
from corral.api.views import overviews as views
from corral.fsm.commands import Refused
from corral.fsm.conditions.allocs import is_failing
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job
from corral.jobspec.decoding import Json
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

ROWS_PER_PAGE = 50
KEYS_PER_SLICE = 1000
MOST_FAILURES = 5
# The list of jobs looks at no more of each job, or one page of it could go through every allocation.
NEWEST_PER_LISTED_JOB = 1000

K = TypeVar("K")


async def _slices(keys: Sequence[K]) -> AsyncIterator[Sequence[K]]:
    """Yields keys a slice at a time. The state moves on between two, so a key's record may be gone."""
    for start in range(0, len(keys), KEYS_PER_SLICE):
        yield keys[start : start + KEYS_PER_SLICE]
        await asyncio.sleep(0)


async def _page(
    call: Call, keys: Sequence[K], row_of: Callable[[K], Callable[[], Json] | None]
) -> web.Response:
    """Answers with one page. `row_of` says whether and how a key is listed. A token is a key's position."""
    place = call.number("next_token", 2**32)
    rows: list[Json] = []
    async for some in _slices(keys[place:]):
        for key in some:
            if view := row_of(key):
                if len(rows) == ROWS_PER_PAGE:
                    return json_reply(rows, {"X-Nomad-NextToken": str(place)})
                rows.append(view())
            place += 1
    return json_reply(rows)


async def access(call: Call) -> web.Response:
    """Says what the caller may see, so that the page asks only for what it will be given."""
    rights = call.rights
    return json_reply(
        {
            "ACLEnabled": call.access.acl,
            "TokenName": rights.token.name if rights.token else "",
            "Jobs": rights.allows_somewhere("namespace", "list-jobs"),
            "Nodes": NODE_READ.holds(call),
            "Events": may_follow_any(call),
            "Index": call.server.state.index,
        }
    )


async def cluster(call: Call) -> web.Response:
    """Sums up the cluster. A part that the token may not see is null."""
    server = call.server
    await call.catch_up()
    servers = await server.membership.health(server.clock)
    leader = next((each.peer for each in servers if each.peer.leads), None)
    capacity = await _capacity(call) if NODE_READ.holds(call) else None
    jobs = await _job_counts(call) if call.rights.allows_somewhere("namespace", "list-jobs") else None
    return json_reply(
        {
            "Leader": leader.address if leader else "",
            "Queues": leader.profile.queues if leader and leader.profile else None,
            "Servers": views.server_rows(servers) if OPERATOR_READ.holds(call) else None,
            "Capacity": capacity,
            "Jobs": jobs,
        }
    )


async def _capacity(call: Call) -> Json:
    """Adds up what the nodes offer and hold. One that is down offers nothing."""
    conditions: Counter[str] = Counter()
    total = used = [0] * len(views.RESOURCES)
    async for ids in _slices(list(call.server.state.nodes)):
        state = call.server.state
        nodes = list(filter(None, map(state.nodes.get, ids)))
        conditions.update(map(views.node_condition, nodes))
        up = [node.id for node in nodes if node.status == "ready"]
        total = list(map(sum, zip(total, *(views.offered(state.capacity[each]) for each in up), strict=True)))
        used = list(map(sum, zip(used, *(views.held(state.usage[each]) for each in up), strict=True)))
    return {
        "Nodes": conditions,
        "Total": dict(zip(views.RESOURCES, total, strict=True)),
        "Used": dict(zip(views.RESOURCES, used, strict=True)),
    }


async def _job_counts(call: Call) -> Json:
    statuses: Counter[str] = Counter()
    running = queued = 0
    async for keys in _slices(list(call.server.state.summaries)):
        for summary in filter(None, map(call.server.state.summaries.get, keys)):
            if call.rights.allows("namespace", "list-jobs", name=summary.namespace):
                statuses[summary.status] += 1
                for group in summary.summary.values():
                    running, queued = running + group.running, queued + group.queued
    return {"Statuses": statuses, "RunningAllocations": running, "QueuedAllocations": queued}


async def nodes(call: Call) -> web.Response:
    """Lists nodes by name, with node-9 before node-10."""
    text, condition = call.text("search").lower(), call.text("status")
    await call.catch_up()
    found: list[tuple[str, str]] = []
    async for ids in _slices(list(call.server.state.nodes)):
        for node in filter(None, map(call.server.state.nodes.get, ids)):
            words = f"{node.name} {node.datacenter} {node.node_pool} {node.node_class}".lower()
            is_found = text in words or node.id.startswith(text)
            if is_found and (not condition or condition == views.node_condition(node)):
                found.append((_natural_order(node.name), node.id))

    def row_of(key: tuple[str, str]) -> Callable[[], Json] | None:
        state = call.server.state
        return (lambda: views.node_row(state, node)) if (node := state.nodes.get(key[1])) else None

    return await _page(call, sorted(found), row_of)


def _natural_order(name: str) -> str:
    stem = name.rstrip("0123456789")
    return stem + name[len(stem) :].zfill(20)


async def node(call: Call) -> web.Response:
    await call.catch_up()
    state = call.server.state
    if (found := state.nodes.get(call.id)) is None:
        raise Refused("not-found", "node not found")
    holdings = [
        views.holding(alloc, is_named=_may_read(call, alloc))
        for alloc in state.open_allocs_on_node(call.id)
        if alloc.live and (alloc.resources.cores or alloc.resources.devices)
    ]
    usable = list(state.capacity[call.id].core_mhz)
    return json_reply(views.node_row(state, found) | {"UsableCores": usable, "Holdings": holdings})


async def allocs_on_node(call: Call) -> web.Response:
    await call.catch_up()
    ids = [alloc.id for alloc in call.server.state.allocs_on_node(call.id)]
    return await _alloc_page(call, ids, lambda alloc: views.alloc_row(call.server.state.nodes, alloc))


async def allocs_of_job(call: Call) -> web.Response:
    await call.catch_up()
    state = call.server.state
    job = state.job(call.job_key)
    now_ns = call.server.clock.time_ns()
    return await _alloc_page(
        call,
        state.alloc_ids_of_job(call.job_key),
        lambda alloc: views.job_alloc_row(call.server.state.nodes, job, alloc, now_ns),
        job.create_index if job else 0,
    )


async def health_of_job(call: Call) -> web.Response:
    """Says what is failing, and whose logs to show: the newest that fails, else runs, else the newest."""
    await call.catch_up()
    if (job := call.server.state.job(call.job_key)) is None:
        raise Refused("not-found", "job not found")
    now_ns = call.server.clock.time_ns()
    failing: list[Allocation] = []
    running = newest = None
    async for allocs in _newest_first(call, job):
        failing += (alloc for alloc in allocs if is_failing(job, alloc, now_ns))
        running = running or next((alloc for alloc in allocs if alloc.client_status == "running"), None)
        newest = newest or next(iter(allocs), None)
    suggested = failing[0] if failing else running or newest
    failed = sum(alloc.ended for alloc in failing)

    def row(alloc: Allocation) -> Json:
        return views.job_alloc_row(call.server.state.nodes, job, alloc, now_ns)

    return json_reply(
        {
            "Restarting": len(failing) - failed,
            "Failed": failed,
            "Failing": [row(alloc) for alloc in failing[:MOST_FAILURES]],
            "Suggested": row(suggested) if suggested else None,
            "MayReadLogs": call.rights.allows("namespace", "read-logs", "read-fs", name=job.namespace),
        }
    )


async def failing_jobs(call: Call) -> web.Response:
    """Says which of the jobs given as ?job=NAMESPACE/ID are failing, of those that the token may read."""
    if len(names := call.request.query.getall("job", [])) > ROWS_PER_PAGE:
        raise invalid(f"Ask about at most {ROWS_PER_PAGE} jobs at a time")
    await call.catch_up()
    now_ns = call.server.clock.time_ns()
    found = []
    for name in names:
        namespace, _, job_id = name.partition("/")
        job = call.server.state.job((namespace, job_id))
        if job and call.rights.allows("namespace", "read-job", name=namespace):
            newest = [each async for some in _newest_first(call, job, NEWEST_PER_LISTED_JOB) for each in some]
            if any(is_failing(job, alloc, now_ns) for alloc in newest):
                found.append(name)
    return json_reply(found)


async def _newest_first(call: Call, job: Job, most: int | None = None) -> AsyncIterator[list[Allocation]]:
    async for ids in _slices(call.server.state.alloc_ids_of_job((job.namespace, job.id))[::-1][:most]):
        allocs = filter(None, map(call.server.state.allocs.get, ids))
        yield [alloc for alloc in allocs if alloc.job.create_index >= job.create_index]


async def _alloc_page(
    call: Call, ids: list[str], view: Callable[[Allocation], Json], least_index: int = 0
) -> web.Response:
    """Answers with allocations, newest first. Those before `least_index` are a purged job's."""
    status = call.text("status")

    def row_of(alloc_id: str) -> Callable[[], Json] | None:
        alloc = call.server.state.allocs.get(alloc_id)
        if alloc is None or status not in ("", alloc.client_status) or alloc.job.create_index < least_index:
            return None
        return (lambda: view(alloc)) if _may_read(call, alloc) else None

    return await _page(call, ids[::-1], row_of)


def _may_read(call: Call, alloc: Allocation) -> bool:
    return call.rights.allows("namespace", "read-job", name=alloc.job.namespace)
