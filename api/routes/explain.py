"""`/v1/job/ID/explain`"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from aiohttp import web

from corral.api.call import Call
from corral.api.routes.queue import entry_of
from corral.fsm.commands import Refused
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import BatchRun, Job
from corral.fsm.shares import share_of
from corral.fsm.store.view import JobView
from corral.server.errors import Busy, Unavailable
from corral.server.queue_messages import QueueEntry
from corral.server.scheduler.explain.explain import GroupExplanation, explain
from corral.web.replies import json_reply


async def explain_job(call: Call) -> web.Response:
    """Says why a job is not fully placed. It tries every node, so the work is done off the loop."""
    await call.catch_up()
    state = call.server.state
    if (job := state.job(call.job_key)) is None:
        raise Refused("not-found", "job not found")
    index, summary = state.index, state.summaries[job.key]
    view, entry = JobView(state, job), await _place_in_queue(call, job)
    is_evaluated = not any(
        each.status == "pending" and not each.wait_until_ns for each in state.open_evals_of_job(job.key)
    )
    groups = await asyncio.to_thread(explain, view)
    limit = share_of(state, job.namespace).limit
    exceeds_limit = entry is not None and any(entry.asks[name] > most for name, most in limit.items())
    reasons = (
        _reason(job, summary.run, groups, is_evaluated),
        _of_the_queue(entry, call.server.clock.time_ns(), exceeds_limit) if entry else "",
    )
    answer = {"JobID": job.id, "Namespace": job.namespace, "Version": job.version, "Status": summary.status}
    answer |= {
        "Reason": " ".join(filter(None, reasons)),
        "Gang": job.is_gang,
        "Groups": groups,
        "Queue": entry,
        "ExceedsLimit": exceeds_limit,
    }
    return json_reply(answer, {"X-Nomad-Index": str(index)})


async def _place_in_queue(call: Call, job: Job) -> QueueEntry | None:
    """Only the leader knows it. The rest of the answer is worth having without."""
    if any(each.status == "blocked" for each in call.server.state.open_evals_of_job(job.key)):
        with suppress(Refused, Unavailable, Busy):
            return await entry_of(call, job.key)
    return None


def _of_the_queue(entry: QueueEntry, now_ns: int, exceeds_limit: bool) -> str:
    if exceeds_limit:
        return f'It asks for more than the whole limit of namespace "{entry.namespace}".'
    if entry.reason == "no-room":
        return ""
    if entry.reason == "limit":
        return f'Namespace "{entry.namespace}" is at its limit, or keeps the rest for an earlier job.'
    words = [
        "It is next in the queue, and room is kept for it."
        if entry.reason == "resources"
        else f"It is number {entry.place} in the queue, and free room may be kept for the job at its head."
    ]
    if entry.holders:
        names = (f'"{each.job_id}"' if each.job_id else "work of other namespaces" for each in entry.holders)
        words.append(f"The room that it needs is held by {', '.join(names)}.")
    if entry.estimated_start:
        wait = timedelta(seconds=max(0, entry.estimated_start - now_ns) // SECOND)
        words.append(
            f"It should start within {wait}." if entry.is_start_firm else f"It may start in about {wait}."
        )
    return " ".join(words)


def _reason(job: Job, run: BatchRun, groups: dict[str, GroupExplanation], is_evaluated: bool) -> str:
    if run.outcome:
        return f"The job has {run.outcome}. {run.reason}."
    if job.stop:
        return "The job is stopped."
    if run.is_held:
        return f"{run.description}."
    if not job.schedulable:
        return "Only its children run."
    otherwise = "Nothing waits for room." if is_evaluated else "It waits for the scheduler to evaluate it."
    return why_it_waits(job, groups) or otherwise


def why_it_waits(job: Job, groups: dict[str, GroupExplanation]) -> str:
    reasons = []
    for name, group in groups.items():
        if group.queued:
            if group.closest:
                cause = group.closest[0].lacks
            elif job.is_gang and group.nodes:
                cause = f"{group.nodes_with_room} of {group.nodes} nodes have room for a member"
            else:
                cause = "there is room now" if group.nodes else "there are no nodes"
            never_fits = group.nodes > 0 and group.could_ever_fit is False  # None if the search gave up
            beside = " beside the groups before it" if name != job.task_groups[0].name else ""
            ever = f" An empty cluster would hold {group.empty_cluster_holds}{beside}." if never_fits else ""
            reasons.append(f'Group "{name}" waits for {group.queued} of {group.count}: {cause}.{ever}')
    reasons += {group.colocation for group in groups.values() if group.queued and group.colocation}
    if reasons and job.is_gang:
        reasons.append("It is a gang, so none starts until there is room for all.")
    return " ".join(reasons)
