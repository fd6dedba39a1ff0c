"""Checks the blocks that say when a job runs, and how it is rolled out."""

from collections.abc import Callable

from corral.api.findings import Findings, quoted
from corral.fsm.records.job import Job, Parameterized, Periodic, TaskGroup
from corral.server.cron import check_spec, check_time_zone

MAX_CRONS = 100
MAX_CANARIES = 1000


def check_parent(job: Job, errors: Findings) -> None:
    for path, block in (("Job.Periodic", job.periodic), ("Job.ParameterizedJob", job.parameterized_job)):
        if block is not None and job.type not in ("batch", "sysbatch"):
            errors.add(path, f'is only for jobs of Type "batch" or "sysbatch", and this is a {job.type} job')
    if job.periodic is not None:
        _check_periodic(job.periodic, errors)
    if job.parameterized_job is not None:
        _check_parameterized(job.parameterized_job, errors)


def check_rollout(job: Job, group: TaskGroup, path: str, errors: Findings) -> None:
    if job.is_system and group.count > 1:
        errors.add(f"{path}.Count", f"must be 0 or 1: a {job.type} job runs once on each node")
    if (migrate := group.migrate) and migrate.health_check not in ("checks", "task_states", ""):
        errors.add(
            f"{path}.Migrate.HealthCheck", f"{quoted(migrate.health_check)} is not one of checks, task_states"
        )
    if (update := group.update) is None or not update.max_parallel or job.type not in ("service", "system"):
        return
    path = f"{path}.Update"
    if update.health_check not in ("checks", "task_states", "manual"):
        errors.add(
            f"{path}.HealthCheck", f"{quoted(update.health_check)} is not one of checks, task_states, manual"
        )
    if update.canary > MAX_CANARIES:
        errors.add(f"{path}.Canary", f"the limit is {MAX_CANARIES}")
    if update.auto_promote and not update.canary:
        errors.add(f"{path}.AutoPromote", "needs a Canary count above 0")
    if update.min_healthy_time >= update.healthy_deadline > 0:
        errors.add(
            f"{path}.MinHealthyTime", "must be less than HealthyDeadline, or nothing could ever be healthy"
        )
    if update.min_healthy_time >= update.progress_deadline > 0:
        errors.add(
            f"{path}.MinHealthyTime", "must be less than ProgressDeadline, or it could never make progress"
        )


def add_rollout_warnings(job: Job, group: TaskGroup, path: str, warnings: Findings) -> None:
    if group.update and group.update.max_parallel and job.type in ("batch", "sysbatch"):
        warnings.add(f"{path}.Update", f"has no effect: a {job.type} job has no deployments")
    elif group.update and group.update.canary and job.is_system:
        warnings.add(
            f"{path}.Update.Canary", "has no effect: a system job is rolled out by MaxParallel alone"
        )
    if group.migrate and job.type != "service":
        warnings.add(f"{path}.Migrate", "has no effect: a drain moves only services")


def _check_periodic(periodic: Periodic, errors: Findings) -> None:
    def check(path: str, checker: Callable[[str], None], text: str) -> None:
        try:
            checker(text)
        except ValueError as error:
            errors.add(f"Job.Periodic.{path}", str(error))

    if periodic.spec_type not in ("cron", ""):
        errors.add("Job.Periodic.SpecType", f'{quoted(periodic.spec_type)} is not "cron"')
    if periodic.enabled and bool(periodic.spec) == bool(periodic.specs):
        errors.add("Job.Periodic", "needs either Spec or Specs")
    if len(periodic.specs) > MAX_CRONS:
        errors.add("Job.Periodic.Specs", f"there are {len(periodic.specs)}; the limit is {MAX_CRONS}")
    if periodic.spec:
        check("Spec", check_spec, periodic.spec)
    for position, spec in enumerate(periodic.specs[:MAX_CRONS]):
        check(f"Specs[{position}]", check_spec, spec)
    check("TimeZone", check_time_zone, periodic.time_zone or "UTC")


def _check_parameterized(rules: Parameterized, errors: Findings) -> None:
    if rules.payload not in ("", "optional", "required", "forbidden"):
        path = "Job.ParameterizedJob.Payload"
        errors.add(path, f"{quoted(rules.payload)} is not one of optional, required, forbidden")
    for key in sorted(set(rules.meta_required).intersection(rules.meta_optional)):
        errors.add("Job.ParameterizedJob", f"{quoted(key)} is in both MetaRequired and MetaOptional")
