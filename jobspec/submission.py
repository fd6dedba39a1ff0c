"""Turns the body of a registration into a command, and the warnings that go with it."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from corral.config.wording import quoted
from corral.fsm.commands import RegisterJob
from corral.fsm.records.base import Index, Record
from corral.fsm.records.job import Job, Submission
from corral.fsm.records.policies import MigrateStrategy, ReschedulePolicy
from corral.jobspec.decoding import Decoder
from corral.jobspec.defaults import drop_blanks, with_defaults
from corral.jobspec.findings import Findings, Review, invalid
from corral.jobspec.group_levels import with_levels
from corral.jobspec.meta_fields import move_meta_to_fields
from corral.jobspec.names import check_region
from corral.jobspec.validate.drivers import check_drivers_exist
from corral.jobspec.validate.job import validate_job
from corral.jobspec.validate.review import review_job
from corral.jobspec.validate.unix_user import require_runs_as

MAX_PRIORITY = 100
MAX_SUBMISSION_CHARS = 2**20


class SubmittedJob(Job, frozen=True):
    # Defaults for the groups, which is where they are stored.
    reschedule: ReschedulePolicy | None = None
    migrate: MigrateStrategy | None = None
    # The server's own. They are accepted so that what was read can be sent back.
    status: str = ""
    status_description: str = ""
    outcome: str = ""
    awaited: Any = None
    rollback: Any = None
    stable: bool = False
    modify_index: Index = 0
    nomad_token_id: str = ""
    needs_new_version: Any = None
    # Older clients of Nomad add these from their environment. They are the caller's, and not the job's.
    consul_token: str = ""
    vault_token: str = ""


class RegisterRequest(Record, frozen=True):
    job: SubmittedJob | None = None
    enforce_index: bool = False
    job_modify_index: Index = 0
    eval_priority: Annotated[int, Meta(ge=0, le=MAX_PRIORITY)] = 0
    namespace: str = ""
    region: str = ""
    preserve_counts: bool = False
    preserve_resources: bool = False
    submission: Submission | None = None
    diff: bool = False  # of a plan


class Submitted(NamedTuple):
    command: RegisterJob
    warnings: str
    names_its_pool: bool  # if not, it belongs in its namespace's default one
    wants_diff: bool


_REQUEST = Decoder(RegisterRequest, ignored=())


def read_submission(
    body: bytes, *, job_id: str = "", namespace: str = "", has_cluster: bool = True, unix_user: str = ""
) -> Submitted:
    """Decodes and validates a registration, or raises Refused. `job_id` and `namespace` are the URL's.

    With no cluster to ask about drivers afterwards, only corral's own exist. `unix_user` is the one that the
    caller is tied to.
    """
    review = Review()
    warnings = review.warnings
    folded = _REQUEST.fold(body, review.errors)
    if "Job" not in folded:
        raise invalid('Job must be specified: the body is {"Job": {...}}')
    if isinstance(spec := folded["Job"], dict):
        drop_blanks(spec)
    # This checks every type, with the paths that the user wrote, before defaults are mixed in.
    request = _REQUEST.convert(folded)
    _check_request(request)

    if namespace := namespace or request.namespace:
        if spec.get("Namespace", namespace) != namespace:
            warnings.add("Job.Namespace", f"is overridden by the request's namespace, {quoted(namespace)}")
        spec["Namespace"] = namespace
    move_meta_to_fields(spec, review.errors)
    if unix_user:
        spec["UnixUser"] = spec.get("UnixUser") or unix_user
    job = with_levels(with_defaults(spec))
    if unix_user:
        require_runs_as(job, unix_user)
    if job_id and job.id != job_id:
        raise invalid(f"Job ID does not match name: {quoted(job.id)} was sent to job {quoted(job_id)}")
    validate_job(job, review.errors)
    review_job(job, review)
    if not has_cluster:
        check_drivers_exist(job, (), review.errors)
    review.errors.refuse_if_any()
    enforce_index = request.job_modify_index if request.enforce_index else None
    submission = _kept(request.submission, warnings)
    command = RegisterJob(
        job,
        enforce_index,
        request.eval_priority,
        submission,
        request.preserve_counts,
        request.preserve_resources,
    )
    return Submitted(command, str(warnings), "NodePool" in spec, request.diff)


def _kept(submission: Submission | None, warnings: Findings) -> Submission | None:
    if submission is None or not submission.source:
        return None
    texts = (
        submission.source,
        submission.variables,
        *submission.variable_flags,
        *submission.variable_flags.values(),
    )
    if sum(map(len, texts)) > MAX_SUBMISSION_CHARS:
        warnings.add("Submission", f"is not kept: it is longer than {MAX_SUBMISSION_CHARS} characters")
        return None
    return submission


def _check_request(request: RegisterRequest) -> None:
    check_region(request.region)
