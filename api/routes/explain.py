import asyncio

from aiohttp import web

from corral.api.call import Call
from corral.api.replies import json_reply
from corral.fsm.commands import Refused
from corral.fsm.records.job import Job
from corral.server.scheduler.explain import GroupExplanation, explainer


async def explain_job(call: Call) -> web.Response:
    """It tries the job on every node, so that work is done off the loop."""
    if not call.flag("stale", bare=True):
        await call.server.read_barrier()
    state = call.server.state
    if (job := state.job(call.job_key)) is None:
        raise Refused("not-found", "job not found")
    index, status = state.index, state.summaries[job.key].status
    groups = await asyncio.to_thread(explainer(state, job))
    answer = {"JobID": job.id, "Namespace": job.namespace, "Version": job.version, "Status": status}
    return json_reply(
        answer | {"Reason": _reason(job, groups), "Groups": groups}, {"X-Nomad-Index": str(index)}
    )


def _reason(job: Job, groups: dict[str, GroupExplanation]) -> str:
    if job.stop:
        return "The job is stopped."
    if not job.schedulable:
        return "corral stores this kind of job, but does not run it."
    reasons = []
    for name, group in groups.items():
        if group.queued:
            cause = (
                group.closest[0].lacks
                if group.closest
                else "there is room now"
                if group.nodes
                else "there are no nodes"
            )
            never_fits = group.could_ever_fit is False  # None if the search gave up
            ever = f" An empty cluster would hold {group.empty_cluster_holds}." if never_fits else ""
            reasons.append(f'Group "{name}" waits for {group.queued} of {group.count}: {cause}.{ever}')
    return " ".join(reasons) or "Nothing waits for room."
