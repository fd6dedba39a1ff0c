from corral.api.decoding import Json
from corral.api.views.fields import wire_fields
from corral.fsm.records.job import Job, JobSummary

_NO_CHILDREN = {"Pending": 0, "Running": 0, "Dead": 0}
_NO_OUTCOME = {"Outcome": "", "StatusDescription": ""}


def job_view(job: Job, summary: JobSummary) -> Json:
    return wire_fields(job) | {
        "Status": summary.status,
        "StatusDescription": summary.run.reason,
        "Outcome": summary.run.outcome,
        "Stable": False,  # only a deployment makes a version stable
        "ModifyIndex": summary.status_index,
        "NomadTokenID": "",
    }


def versions_view(versions: tuple[Job, ...], summary: JobSummary) -> Json:
    current, *older = versions
    views = [job_view(job, summary) | _NO_OUTCOME | {"ModifyIndex": job.job_modify_index} for job in older]
    return {"Versions": [job_view(current, summary), *views], "Diffs": None}


def summary_view(summary: JobSummary) -> Json:
    return {
        "JobID": summary.job_id,
        "Namespace": summary.namespace,
        "Summary": summary.summary,
        "Children": _NO_CHILDREN,
        "CreateIndex": summary.create_index,
        "ModifyIndex": summary.modify_index,
        **({"Failures": summary.run.failures} if summary.run.failures else {}),
    }


def job_stub(job: Job, summary: JobSummary, *, meta: bool = False) -> Json:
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
        "ParameterizedJob": job.parameterized_job is not None,
        "Stop": job.stop,
        "Status": summary.status,
        "StatusDescription": summary.run.reason,
        "JobSummary": summary_view(summary),
        "CreateIndex": job.create_index,
        "ModifyIndex": summary.status_index,
        "JobModifyIndex": job.job_modify_index,
        "SubmitTime": job.submit_time,
    }
    if meta:
        stub["Meta"] = job.meta
    return stub
