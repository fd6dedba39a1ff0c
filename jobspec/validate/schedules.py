"""Checks the blocks that say when a job runs, and how it is rolled out."""

from corral.config.wording import quoted
from corral.fsm.levels import STAGGER_LEVEL, SYSTEM_CANARY_LEVEL
from corral.fsm.records.job import Job, Parameterized, Periodic, TaskGroup
from corral.fsm.records.policies import UpdateStrategy
from corral.jobspec.cron.due import check_time_zone
from corral.jobspec.cron.spec import parse_spec
from corral.jobspec.defaults import BATCH_RESTARTS
from corral.jobspec.findings import Findings, Review
from corral.jobspec.marks import IGNORED_WHEN_STORED

MAX_CRONS = 100
MAX_CANARIES = 1000
_HEALTH_CHECKS = ("checks", "task_states")
_PAYLOAD_RULES = ("optional", "required", "forbidden")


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
    if migrate := group.migrate:
        errors.check_choice(f"{path}.Migrate.HealthCheck", migrate.health_check, ("", *_HEALTH_CHECKS))
    if (update := group.update) is None or not update.max_parallel or job.type not in ("service", "system"):
        return
    path = f"{path}.Update"
    errors.check_choice(f"{path}.HealthCheck", update.health_check, (*_HEALTH_CHECKS, "manual"))
    if update.canary > MAX_CANARIES:
        errors.add(f"{path}.Canary", f"the limit is {MAX_CANARIES}")
    if update.auto_promote and not update.canary:
        errors.add(f"{path}.AutoPromote", "needs a Canary count above 0")
    path = f"{path}.MinHealthyTime"
    if update.min_healthy_time >= update.healthy_deadline > 0:
        errors.add(path, "must be less than HealthyDeadline, or nothing could ever be healthy")
    if update.min_healthy_time >= update.progress_deadline > 0:
        errors.add(path, "must be less than ProgressDeadline, or it could never make progress")


def review_rollout(job: Job, group: TaskGroup, path: str, review: Review) -> None:
    """Finds the policies that this type of job has no use for."""
    if (update := group.update) and update.max_parallel:
        _review_update(job, group, update, f"{path}.Update", review)
    elif update:
        asked = {
            "Canary": update.canary,
            "AutoRevert": update.auto_revert,
            "AutoPromote": update.auto_promote,
        }
        for name in filter(asked.__getitem__, asked):
            review.refuse(
                f"{path}.Update.{name}",
                "with max_parallel = 0 there is no deployment, and all are replaced at once; "
                "raise max_parallel, or turn this off",
            )
    if group.migrate and job.type != "service":
        review.refuse(f"{path}.Migrate", "a drain moves only services; remove it")
    if job.is_gang and any(
        task.restart_policy.attempts not in (0, BATCH_RESTARTS) for task in group.tasks if not task.lifecycle
    ):
        review.warnings.add(
            f"{path}.RestartPolicy",
            "a gang's main tasks never restart alone; BackoffLimit says how often the whole gang does",
        )
    if not job.is_system:
        return
    if (policy := group.reschedule_policy) and (policy.attempts or policy.unlimited):
        review.refuse(f"{path}.ReschedulePolicy", f"a {job.type} job never moves; use a `restart` block")
    if job.affinities or group.affinities or job.spreads or group.spreads:
        review.warnings.add(path, f"affinities and spreads have no effect: a {job.type} job is on every node")


def _review_update(job: Job, group: TaskGroup, update: UpdateStrategy, path: str, review: Review) -> None:
    if job.type in ("batch", "sysbatch"):
        review.refuse(path, f"a {job.type} job has no deployments, and is replaced at once; remove it")
        return
    if job.is_system and update.canary > 100:
        review.errors.add(f"{path}.Canary", "in a system job it is a percentage of the nodes, so at most 100")
    elif job.is_system and update.canary and group.feature_level < SYSTEM_CANARY_LEVEL:
        review.errors.add(f"{path}.Canary", IGNORED_WHEN_STORED)
    # Only system jobs have ever been paced by it, and each step takes MinHealthyTime anyway.
    if job.is_system and update.is_staggered:
        if 0 < update.healthy_deadline <= update.stagger:
            review.refuse(f"{path}.Stagger", "a step takes this long, so give it a longer healthy_deadline")
        elif group.feature_level < STAGGER_LEVEL:
            review.errors.add(f"{path}.Stagger", IGNORED_WHEN_STORED)


def _check_periodic(periodic: Periodic, errors: Findings) -> None:
    if periodic.spec_type not in ("cron", ""):
        errors.add("Job.Periodic.SpecType", f'{quoted(periodic.spec_type)} is not "cron"')
    if periodic.enabled and bool(periodic.spec) == bool(periodic.specs):
        errors.add("Job.Periodic", "needs either Spec or Specs")
    if len(periodic.specs) > MAX_CRONS:
        errors.add("Job.Periodic.Specs", f"there are {len(periodic.specs)}; the limit is {MAX_CRONS}")
    if periodic.spec:
        with errors.catching("Job.Periodic.Spec"):
            parse_spec(periodic.spec)
    for position, spec in enumerate(periodic.specs[:MAX_CRONS]):
        with errors.catching(f"Job.Periodic.Specs[{position}]"):
            parse_spec(spec)
    with errors.catching("Job.Periodic.TimeZone"):
        check_time_zone(periodic.time_zone)


def _check_parameterized(rules: Parameterized, errors: Findings) -> None:
    errors.check_choice("Job.ParameterizedJob.Payload", rules.payload, ("", *_PAYLOAD_RULES))
    for key in sorted(set(rules.meta_required).intersection(rules.meta_optional)):
        errors.add("Job.ParameterizedJob", f"{quoted(key)} is in both MetaRequired and MetaOptional")
