"""Jobs, their versions and their summaries, as the API shows them."""

from collections import Counter

from corral.api.views.fields import wire_fields
from corral.fsm.conditions.jobs import job_condition
from corral.fsm.records.job import Job, JobSummary
from corral.fsm.services import failing_services
from corral.fsm.store.state import State
from corral.jobspec.cron.due import next_launch_ns
from corral.jobspec.decoding import Json

_NO_CHILDREN = {"Pending": 0, "Running": 0, "Dead": 0}
_NO_OUTCOME = {"Outcome": "", "StatusDescription": "", "Awaited": ()}


def job_view(job: Job, summary: JobSummary) -> Json:
    notes = summary.notes_on(job.version)
    return wire_fields(job) | {
        "Status": summary.status,
        "StatusDescription": _description(job, summary),
        "Outcome": summary.run.outcome,
        "Awaited": () if job.stop else summary.run.awaited,
        "Stable": notes.stable,
        "VersionTag": notes.tag,
        **({"Rollback": notes.rollback} if notes.rollback else {}),
        "ModifyIndex": summary.status_index,
        "NomadTokenID": "",
    }


def version_views(versions: tuple[Job, ...], summary: JobSummary) -> list[Json]:
    current, *older = versions
    views = [job_view(job, summary) | _NO_OUTCOME | {"ModifyIndex": job.job_modify_index} for job in older]
    return [job_view(current, summary), *views]


def summary_view(state: State, job: Job, summary: JobSummary) -> Json:
    children = _NO_CHILDREN
    if not job.schedulable:
        children = children | Counter(each.status.capitalize() for each in state.children(job))
    return {
        "JobID": summary.job_id,
        "Namespace": summary.namespace,
        "Summary": summary.summary,
        "Children": children,
        "CreateIndex": summary.create_index,
        "ModifyIndex": summary.modify_index,
        **({"Failures": summary.run.failures} if summary.run.failures else {}),
    }


def job_stub(state: State, job: Job, summary: JobSummary, now_ns: int, *, meta: bool = False) -> Json:
    stub = {
        "ID": job.id,
        "ParentID": job.parent_id,
        "Name": job.name,
        "Namespace": job.namespace,
        "Datacenters": job.datacenters,
        "NodePool": job.node_pool,
        "Multiregion": job.multiregion,
        "Type": job.type,
        "Priority": job.priority,
        "Periodic": job.periodic is not None,
        "ParameterizedJob": job.parameterized_job is not None and not job.dispatched,
        "Stop": job.stop,
        "Status": summary.status,
        "StatusDescription": _description(job, summary),
        "Outcome": summary.run.outcome,
        "Condition": job_condition(state, job, now_ns).name,
        "JobSummary": summary_view(state, job, summary),
        "CreateIndex": job.create_index,
        "ModifyIndex": summary.status_index,
        "JobModifyIndex": job.job_modify_index,
        "SubmitTime": job.submit_time,
        "Submitter": job.submitter,
    }
    if meta:
        stub["Meta"] = job.meta
    return stub


def condition_view(state: State, job: Job, now_ns: int) -> Json:
    name, reason = job_condition(state, job, now_ns)
    summary = state.summaries[job.key]
    return {
        "Condition": name,
        "Reason": reason,
        "Rollback": summary.notes_on(job.version).rollback,
        "NextLaunch": next_launch_ns(job.periodic, now_ns) if job.periodic and job.launches else None,
        "Launches": summary.launches,
    }


def scale_view(state: State, job: Job, summary: JobSummary) -> Json:
    groups = {}
    for group in job.task_groups:
        live = [state.allocs[each] for each in state.live_slots(job.key, group.name).values()]
        groups[group.name] = {
            "Desired": group.count,
            "Placed": len(live),
            "Running": sum(alloc.client_status == "running" for alloc in live),
            "Healthy": sum(alloc.healthy is True and not failing_services(alloc) for alloc in live),
            "Unhealthy": sum(alloc.healthy is False for alloc in live),
            "Events": summary.scaling_events.get(group.name),
        }
    return {
        "JobID": job.id,
        "Namespace": job.namespace,
        "JobCreateIndex": job.create_index,
        "JobModifyIndex": summary.status_index,
        "JobStopped": job.stop,
        "TaskGroups": groups,
    }


def _description(job: Job, summary: JobSummary) -> str:
    return summary.run.reason if job.stop else summary.run.description
