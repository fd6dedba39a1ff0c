"""What users do to a job."""

from msgspec.structs import replace

from corral.fsm.commands import (
    EvaluateJob,
    MarkStable,
    Receipt,
    Refused,
    RegisterJob,
    RevertJob,
    ScaleJob,
    StopJob,
    TagVersion,
)
from corral.fsm.handlers.allocs import check_may_retry, skip_shutdown_delays
from corral.fsm.handlers.versions import (
    STOPPED,
    add_version,
    add_version_from,
    cancel_deployment,
    evaluate,
    is_same_spec,
)
from corral.fsm.handlers.volumes import drop_claims_of
from corral.fsm.records.job import MAX_ALLOCS_PER_JOB, MAX_GANG, Job, JobKey, ScalingEvent, TaskGroup
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

KEPT_SCALING_EVENTS = 20


def known_job(state: State, key: JobKey) -> Job:
    if (job := state.job(key)) is None:
        raise Refused("not-found", "job not found")
    return job


def check_open_to_jobs(state: State) -> None:
    if state.scheduler_config.reject_job_registration:
        raise Refused(
            "conflict", "job registration, dispatch, and scale are disabled by the scheduler configuration"
        )


def register_job(txn: Transaction, command: RegisterJob) -> Receipt:
    spec = command.job
    current = txn.state.job(spec.key)
    check_open_to_jobs(txn.state)
    if spec.namespace not in txn.state.namespaces:
        raise Refused("invalid", f'job "{spec.id}" is in nonexistent namespace "{spec.namespace}"')
    if command.enforce_index is not None:
        _check_index(current, command.enforce_index)
    if current is not None:
        _check_same_kind(current, spec)
        if command.preserve_counts:
            spec = _with_counts(spec, {group.name: group.count for group in current.task_groups})
        if command.preserve_resources:
            groups = (_with_resources_of(current.group(each.name), each) for each in spec.task_groups)
            spec = replace(spec, task_groups=tuple(groups))

    if current is None or not is_same_spec(current, spec):
        return add_version(
            txn, spec, "job-register", priority=command.eval_priority, submission=command.submission
        )
    if command.submission is not None:
        txn.note_version(current.key, current.version, submission=command.submission)
    return evaluate(txn, current, "job-register", command.eval_priority)


def stop_job(txn: Transaction, command: StopJob) -> Receipt:
    job = known_job(txn.state, (command.namespace, command.job_id))
    if command.no_shutdown_delay:
        skip_shutdown_delays(txn, txn.state.allocs_of_job(job.key))
    if command.purge:
        cancel_deployment(txn, job.key, STOPPED)
        txn.purge_job(job.key)
        drop_claims_of(txn, job.key)
    elif not job.stop:
        return add_version_from(
            txn, job, replace(job, stop=True), "job-deregister", priority=command.eval_priority
        )
    return evaluate(txn, job, "job-deregister", command.eval_priority)


def revert_job(txn: Transaction, command: RevertJob) -> Receipt:
    current = known_job(txn.state, command.key)
    check_open_to_jobs(txn.state)
    if command.enforce_version not in (None, current.version):
        raise Refused(
            "conflict",
            f"Current job has version {current.version}; enforcing version {command.enforce_version}",
        )
    if command.version == current.version:
        raise Refused("invalid", "can't revert to current version")
    source = _known_version(txn.state, command.key, command.version)
    return add_version_from(txn, source, source, "job-register")


def mark_stable(txn: Transaction, command: MarkStable) -> Receipt:
    job = _known_version(txn.state, command.key, command.version)
    txn.note_version(job.key, job.version, stable=command.stable)
    return Receipt(txn.index, job_modify_index=job.job_modify_index)


def tag_version(txn: Transaction, command: TagVersion) -> Receipt:
    current, tag = known_job(txn.state, command.key), command.tag
    notes = txn.state.summaries[current.key].notes
    holder = next(
        (version for version, each in notes.items() if each.tag and each.tag.name == tag.name), None
    )
    if command.remove:
        if holder is None:
            raise Refused("not-found", f'tag "{tag.name}" not found')
        txn.note_version(current.key, holder, tag=None)
        return Receipt(txn.index)
    job = current if command.version is None else _known_version(txn.state, command.key, command.version)
    if holder not in (None, job.version):
        raise Refused("conflict", f'tag "{tag.name}" already exists on a different version of job "{job.id}"')
    txn.note_version(job.key, job.version, tag=replace(tag, tagged_time=txn.now_ns))
    return Receipt(txn.index)


def scale_job(txn: Transaction, command: ScaleJob) -> Receipt:
    state, count = txn.state, command.count
    job = known_job(state, command.key)
    check_open_to_jobs(state)
    if (group := job.group(command.group)) is None:
        raise Refused("invalid", f'task group "{command.group}" specified for scaling does not exist in job')
    if command.enforce_index:
        _check_index(job, command.enforce_index)

    receipt = Receipt(txn.index, job_modify_index=job.job_modify_index)
    if count == group.count:
        receipt = evaluate(txn, job, "job-scaling")
    elif count is not None:
        deployment = state.active_deployment(job.key)
        groups = deployment.task_groups.values() if deployment else ()
        if deployment and (deployment.status == "paused" or any(each.awaits_promotion for each in groups)):
            raise Refused(
                "conflict", "job scaling blocked due to active deployment: promote, resume or fail it"
            )
        receipt = add_version_from(txn, job, _with_counts(job, {group.name: count}), "job-scaling")
    event = ScalingEvent(
        txn.now_ns,
        count,
        group.count,
        command.message,
        command.error,
        command.meta,
        receipt.eval_id,
        txn.index,
    )
    txn.note_scaling(job.key, group.name, event, KEPT_SCALING_EVENTS)
    return receipt


def evaluate_job(txn: Transaction, command: EvaluateJob) -> Receipt:
    job = known_job(txn.state, command.key)
    if not job.schedulable:
        raise Refused("invalid", f"can't evaluate {_kind(job)} job: only its children run")
    allocs = txn.state.allocs_of_job(job.key) if command.force_reschedule else ()
    if failed := [alloc for alloc in allocs if alloc.broke]:
        check_may_retry(txn.state, job.key)
    for alloc in failed:
        txn.stop_alloc(alloc.id, "alloc was rescheduled because it failed")
    return evaluate(txn, job, "job-register")


def _known_version(state: State, key: JobKey, version: int) -> Job:
    known_job(state, key)
    for job in state.job_versions[key]:
        if job.version == version:
            return job
    raise Refused("not-found", f'job "{key[1]}" in namespace "{key[0]}" at version {version} not found')


def _with_counts(job: Job, counts: dict[str, int]) -> Job:
    groups = tuple(replace(group, count=counts.get(group.name, group.count)) for group in job.task_groups)
    if job.is_system and any(group.count > 1 for group in groups):
        raise Refused("invalid", f'jobs of type "{job.type}" can only be scaled between 0 and 1')
    if sum(group.count for group in groups) > MAX_ALLOCS_PER_JOB:
        raise Refused("invalid", f"Count: the limit is {MAX_ALLOCS_PER_JOB} allocations a job")
    if job.is_gang and sum(group.width for group in groups) > MAX_GANG:
        raise Refused("invalid", f"Count: the limit is {MAX_GANG} members of a gang")
    return replace(job, task_groups=groups)


def _with_resources_of(old: TaskGroup | None, new: TaskGroup) -> TaskGroup:
    """Gives each task what the old one of its name asks for, but for ports, which its other parts name."""
    asked = {task.name: task.resources for task in old.tasks} if old else {}
    tasks = tuple(
        replace(
            task, resources=replace(asked.get(task.name, task.resources), networks=task.resources.networks)
        )
        for task in new.tasks
    )
    if old is None or tasks == new.tasks:
        return new
    return replace(new, tasks=tasks, feature_level=max(old.feature_level, new.feature_level))


def _check_index(current: Job | None, expected: int) -> None:
    """Refuses a job that has changed since the caller read it, in words that Nomad's clients match on."""
    actual = current.job_modify_index if current else 0
    if actual == expected:
        return
    if expected == 0:
        cause = "job already exists"
    elif current is None:
        cause = "job does not exist"
    else:
        cause = f"job exists with conflicting job modify index: {actual}"
    raise Refused("conflict", f"Enforcing job modify index {expected}: {cause}")


def _check_same_kind(current: Job, spec: Job) -> None:
    if _kind(current) != _kind(spec):
        raise Refused(
            "invalid",
            f'cannot update job from type "{_kind(current)}" to "{_kind(spec)}": '
            f'purge job "{spec.id}" first, or give the new one another ID',
        )


def _kind(job: Job) -> str:
    return (
        f"{'periodic ' if job.periodic else ''}{'parameterized ' if job.parameterized_job else ''}{job.type}"
    )
