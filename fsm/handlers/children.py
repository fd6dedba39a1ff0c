"""The jobs that periodic and parameterized jobs make."""

from operator import attrgetter

from msgspec.structs import replace

from corral.fsm.commands import DispatchJob, LaunchPeriodic, Receipt, Refused
from corral.fsm.conditions.jobs import outcome_of
from corral.fsm.handlers.jobs import check_open_to_jobs, known_job
from corral.fsm.handlers.versions import add_version
from corral.fsm.levels import CLOCK_LEVEL, HISTORY_LEVEL
from corral.fsm.records.base import MINUTE, SECOND
from corral.fsm.records.job import Job, JobSummary, Launch, Parameterized
from corral.fsm.store.transaction import Transaction

# Launches that an election held up are all made. Of those missed for longer, only the first is.
CATCH_UP_NS = MINUTE
KEPT_LAUNCHES = 10

_AGE = attrgetter("start_time", "job_id")  # launches that are made up for start at once, but their ids differ


def launched_through(parent: Job, summary: JobSummary, now_ns: int, level: int) -> int:
    """Returns the time up to which no launch is owed: that of the last one, or of the job's version.

    One that is well in the future was read from a wrong clock, and must not hold launches up until then.
    """
    marks = summary.last_launch_ns, parent.submit_time
    if level < CLOCK_LEVEL or max(marks) <= now_ns + CATCH_UP_NS:
        return max(marks)
    return max(now_ns - CATCH_UP_NS, *(each for each in (0, *marks) if each <= now_ns + CATCH_UP_NS))


def launch_periodic(txn: Transaction, command: LaunchPeriodic) -> Receipt:
    state, due_ns = txn.state, command.due_ns
    parent = known_job(state, command.key)
    if not parent.launches or parent.periodic is None:
        cause = "stopped" if parent.stop else "disabled" if parent.periodic else "non-periodic"
        raise Refused("invalid", f"can't force launch {cause} job")
    if due_ns is not None:
        summary = state.summaries[parent.key]
        if due_ns <= launched_through(parent, summary, txn.now_ns, txn.level):
            raise Refused("conflict", "that launch has been made, or was for an older version")
        last_ns = due_ns if txn.now_ns - due_ns <= CATCH_UP_NS else txn.now_ns
        txn.update_summary(parent.key, last_launch_ns=last_ns)
        if parent.periodic.prohibit_overlap and any(each.status != "dead" for each in state.children(parent)):
            return Receipt(txn.index)

    child_id = f"{parent.id}/periodic-{(due_ns or txn.now_ns) // SECOND}"
    if state.job((parent.namespace, child_id)) is not None:
        if due_ns is None:
            raise Refused("conflict", f'"{child_id}" was launched within this second: try again')
        return Receipt(txn.index)
    return _add_child(txn, parent, child_id, "periodic-job", periodic=None)


def note_ended_launches(txn: Transaction) -> None:
    """Tells each parent how those of its launches and dispatches went that this command has ended."""
    state = txn.state
    for key in dict.fromkeys(txn.effects.jobs) if state.feature_level >= HISTORY_LEVEL else ():
        if (summary := state.summaries.get(key)) is None or summary.status != "dead":
            continue
        child = state.job_versions[key][0]
        parent = state.job((child.namespace, child.parent_id)) if child.parent_id else None
        if parent is None or not (child.schedulable and child.id.startswith(f"{parent.id}/")):
            continue
        earlier = state.summaries[parent.key].launches
        known = next((each for each in earlier if each.job_id == child.id), None)
        if known and child.stop:  # to tidy a launch away does not change how it went
            continue
        launch = Launch(
            child.id,
            known.start_time if known else child.submit_time,
            txn.now_ns,
            *outcome_of(child, summary),
        )
        if known is None or known.outcome != launch.outcome:
            launches = sorted(
                [launch, *(each for each in earlier if each is not known)], key=_AGE, reverse=True
            )
            txn.update_summary(parent.key, launches=tuple(launches[:KEPT_LAUNCHES]))


def dispatch_job(txn: Transaction, command: DispatchJob) -> Receipt:
    state = txn.state
    parent = known_job(state, command.key)
    check_open_to_jobs(state)
    if parent.parameterized_job is None or parent.dispatched:
        raise Refused("invalid", f'Specified job "{parent.id}" is not a parameterized job')
    if parent.stop:
        raise Refused("invalid", f'Specified job "{parent.id}" is stopped')
    _check_parameters(parent.parameterized_job, command)
    if child := state.dispatched_with(parent, command.idempotency_token):
        return Receipt(txn.index, job_modify_index=child.create_index, job_id=child.id)

    return _add_child(
        txn,
        parent,
        _free_child_id(txn, parent, command.id_prefix),
        "job-register",
        dispatched=True,
        dispatch_idempotency_token=command.idempotency_token,
        meta={**parent.meta, **command.meta},
        payload=command.payload or None,
        priority=command.priority or parent.priority,
        submitter=command.submitter or parent.submitter,
    )


def _free_child_id(txn: Transaction, parent: Job, prefix: str) -> str:
    """Draws an unused id. Eight digits are few enough for two dispatches of one second to draw the same."""
    while True:
        parts = "dispatch", prefix, str(txn.now_ns // SECOND), txn.new_ids(1)[0][:8]
        child_id = f"{parent.id}/{'-'.join(filter(None, parts))}"
        if txn.state.job((parent.namespace, child_id)) is None:
            return child_id


def _add_child(txn: Transaction, parent: Job, child_id: str, trigger: str, **changes: object) -> Receipt:
    child = replace(parent, id=child_id, name=child_id, parent_id=parent.id, **changes)
    return replace(add_version(txn, child, trigger), job_id=child_id)


def _check_parameters(rules: Parameterized, command: DispatchJob) -> None:
    if rules.payload == "required" and not command.payload:
        raise Refused("invalid", "Payload is not provided but required by parameterized job")
    if rules.payload == "forbidden" and command.payload:
        raise Refused("invalid", "Payload provided but forbidden by parameterized job")
    if extra := sorted(set(command.meta).difference(rules.meta_required, rules.meta_optional)):
        raise Refused("invalid", f"Dispatch request included unpermitted metadata keys: [{' '.join(extra)}]")
    if missing := [key for key in rules.meta_required if key not in command.meta]:
        raise Refused("invalid", f"Dispatch did not provide required meta keys: [{' '.join(missing)}]")
