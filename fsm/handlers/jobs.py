"""A job and its evaluation are written together, so no stored job is ever left unscheduled."""

from msgspec.structs import replace

from corral.fsm.commands import Receipt, Refused, RegisterJob, StopJob
from corral.fsm.records.job import Job
from corral.fsm.transaction import Transaction


def register_job(txn: Transaction, command: RegisterJob) -> Receipt:
    spec = command.job
    current = txn.state.job(spec.key)
    if spec.namespace not in txn.state.namespaces:
        raise Refused("invalid", f'job "{spec.id}" is in nonexistent namespace "{spec.namespace}"')
    if command.enforce_index is not None:
        _check_index(current, command.enforce_index)
    if current is not None:
        _check_same_kind(current, spec)

    unchanged = current is not None and _unstamped(current) == _unstamped(spec)
    job = current if current and unchanged else txn.add_job_version(spec)
    eval_id = txn.add_eval(job, "job-register", priority=command.eval_priority).id if job.schedulable else ""
    return Receipt(txn.index, eval_id, job.job_modify_index)


def stop_job(txn: Transaction, command: StopJob) -> Receipt:
    job = txn.state.job((command.namespace, command.job_id))
    if job is None:
        raise Refused("not-found", "job not found")

    if command.purge:
        txn.purge_job(job.key)
    elif not job.stop:
        job = txn.add_job_version(replace(job, stop=True))
    eval_id = (
        txn.add_eval(job, "job-deregister", priority=command.eval_priority).id if job.schedulable else ""
    )
    return Receipt(txn.index, eval_id, job.job_modify_index)


def _unstamped(job: Job) -> Job:
    return replace(job, version=0, submit_time=0, create_index=0, job_modify_index=0)


def _check_index(current: Job | None, expected: int) -> None:
    """Nomad's clients match on these words."""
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
