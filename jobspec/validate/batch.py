"""Checks the fields that say how a batch job's allocations go together."""

from corral.config.wording import did_you_mean, quoted
from corral.fsm.batch import host_name
from corral.fsm.records.job import MAX_GANG, Job, SuccessPolicy
from corral.jobspec.findings import Findings, repeats
from corral.jobspec.names import id_fault

MAX_DEPENDENCIES = 1000


def check_batch(job: Job, errors: Findings) -> None:
    if job.type != "batch":
        _refuse_batch_fields(job, errors)
    for position, group in enumerate(job.task_groups):
        if group.parallelism == 0:
            cause = "must be at least 1; leave it out to run all at once"
            errors.add(f"Job.TaskGroups[{position}].Parallelism", cause)
    errors.check_choice("Job.SoleTenancy", job.sole_tenancy, ("", "prefer", "require"))
    if job.success_policy:
        _check_success_policy(job.success_policy, job, errors)
    if job.after:
        _check_after(job, errors)
    if job.gang:
        if (members := sum(group.width for group in job.task_groups)) > MAX_GANG:
            errors.add("Job.Gang", f"{members} members would run at once; the limit is {MAX_GANG}")
        for position, name in repeats(host_name(job.id, group.name, "N") for group in job.task_groups):
            errors.add(
                f"Job.TaskGroups[{position}].Name", f"gives the host names of another group, {quoted(name)}"
            )


def _refuse_batch_fields(job: Job, errors: Findings) -> None:
    asked = {
        "Job.After": job.after,
        "Job.Gang": job.gang,
        "Job.SoleTenancy": job.sole_tenancy,
        "Job.Deadline": job.deadline,
        "Job.SuccessPolicy": job.success_policy,
    }
    for position, group in enumerate(job.task_groups):
        asked[f"Job.TaskGroups[{position}].Parallelism"] = group.parallelism is not None
        asked[f"Job.TaskGroups[{position}].BackoffLimit"] = group.backoff_limit is not None
    for path in filter(asked.__getitem__, asked):
        errors.add(path, f'is only for jobs of Type "batch", and this is a {job.type} job')


def _check_success_policy(policy: SuccessPolicy, job: Job, errors: Findings) -> None:
    errors.check_choice("Job.SuccessPolicy.Operator", policy.operator, ("all", "any"))
    names = dict.fromkeys(group.name for group in job.task_groups)
    for position, name in enumerate(policy.groups):
        if name not in names:
            hint = "" if errors.full else did_you_mean(name, names)
            errors.add(f"Job.SuccessPolicy.Groups[{position}]", f"the job has no group {quoted(name)}{hint}")


def _check_after(job: Job, errors: Findings) -> None:
    if job.periodic or job.parameterized_job:
        errors.add("Job.After", "is not for periodic or parameterized jobs, which have no run of their own")
    if len(job.after) > MAX_DEPENDENCIES:
        errors.add("Job.After", f"there are {len(job.after)}; the limit is {MAX_DEPENDENCIES}")
    for position, name in repeats(each.job for each in job.after):
        errors.add(f"Job.After[{position}].Job", f"{quoted(name)} is named twice; keep one")
    for position, each in enumerate(job.after):
        is_itself = each.job == job.id
        errors.check(
            f"Job.After[{position}].Job",
            "is this job itself, which would be a cycle" if is_itself else id_fault(each.job),
        )
        errors.check_choice(f"Job.After[{position}].Outcome", each.outcome, ("succeeded", "failed", "any"))
