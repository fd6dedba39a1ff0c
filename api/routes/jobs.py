"""Registers, lists, shows and stops jobs."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from aiohttp import web
from msgspec.structs import replace

from corral.api.access.volumes import check_may_mount
from corral.api.call import ALL_NAMESPACES, Call
from corral.api.openapi.bodies import takes
from corral.api.pages import Listing, key_of_token, scoped_keys
from corral.api.reads import NotFound, Reading, Rows, newest, whole_table
from corral.api.routes.namespaces import if_namespace_exists
from corral.api.users import check_may_act_as, submitter_of
from corral.api.views.allocations import alloc_stub, alloc_view
from corral.api.views.evaluations import eval_view
from corral.api.views.fields import wire_fields
from corral.api.views.jobs import condition_view, job_stub, job_view, scale_view, summary_view, version_views
from corral.config.wording import quoted
from corral.fsm.commands import Receipt, Refused, RegisterJob, StopJob
from corral.fsm.records.job import Job, JobKey, JobSummary
from corral.fsm.store.state import State
from corral.jobspec.acceptance import accept, check_node_pool, reasons_for_new_version, warnings_of
from corral.jobspec.decoding import Json
from corral.jobspec.diff import job_diff
from corral.jobspec.findings import invalid
from corral.jobspec.submission import MAX_PRIORITY, RegisterRequest, Submitted, read_submission
from corral.web.replies import job_write_reply


@takes(RegisterRequest)
async def register(call: Call) -> web.Response:
    submitted = await _submitted_job(call)
    receipt = await call.write_judged(partial(_accept, call, submitted))
    return job_write_reply(receipt, Warnings=warnings_of(submitted, call.server.state))


async def accepted_job(call: Call) -> tuple[Submitted, RegisterJob]:
    """Returns the request's job as it was sent, and the command that would register it. Raises Refused."""
    submitted = await _submitted_job(call)
    await call.catch_up(even_if_stale=True)
    command = _accept(call, submitted)
    return submitted._replace(warnings=warnings_of(submitted, call.server.state)), command


async def _submitted_job(call: Call) -> Submitted:
    asked = partial(
        read_submission, job_id=call.id, namespace=call.text("namespace"), unix_user=call.rights.unix_user
    )
    submitted = await call.body(asked)
    call.subjects = [submitted.command.job]
    call.require_use_of(submitted.command.job.namespace)
    check_may_mount(call.rights, submitted.command.job)
    return submitted


def _accept(call: Call, submitted: Submitted) -> RegisterJob:
    """Needs the current state: the job's namespace may just have been changed through another server."""
    check_may_act_as(call.rights, submitted.command.job)  # its token may have come to light only now
    command = accept(submitted, call.server.state)
    command = replace(command, job=replace(command.job, submitter=submitter_of(call)))
    check_node_pool(command.job, call.server.state)
    return command


async def stop(call: Call) -> web.Response:
    """Stops a job, or with `?purge` forgets it. One that is already gone is no error."""
    priority, hurries = call.number("eval_priority", MAX_PRIORITY), call.flag("no_shutdown_delay")
    try:
        receipt = await call.write(StopJob(call.namespace, call.id, call.flag("purge"), priority, hurries))
    except Refused as refused:
        if refused.kind != "not-found" or call.namespace == ALL_NAMESPACES:
            raise
        receipt = Receipt(call.server.state.index)
    return job_write_reply(receipt)


def list_jobs(call: Call, state: State) -> Reading:
    return if_namespace_exists(call, state, whole_table(state, "jobs", job_listing(call)))


def job_listing(call: Call, pool: str | None = None) -> Listing[tuple[Job, JobSummary]]:
    meta, server, now_ns = call.flag("meta"), call.server, call.server.clock.time_ns()

    def may_read(job: Job) -> bool:
        """Whether ?filter= may see all of a job. Or else it could guess at what only "read-job" shows."""
        return call.rights.allows("namespace", "read-job", name=job.namespace)

    return Listing(
        scan=partial(_scan, call.namespace, call.text("prefix")),
        token=lambda row: ".".join(row[0].key),
        view=lambda row: job_stub(server.state, *row, now_ns, meta=meta),
        keep=lambda row: pool in (None, row[0].node_pool) and call.lists(row[0].namespace),
        full=lambda row: _reviewed_view(server.state, *row) if may_read(row[0]) else {},
    )


def _scan(
    namespace: str, prefix: str, state: State, token: str, reverse: bool
) -> Iterator[tuple[Job, JobSummary]]:
    for key in scoped_keys(state, state.job_versions, namespace, prefix, key_of_token(token), reverse):
        yield state.job_versions[key][0], state.summaries[key]


def get_job(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job not found")
    view = _reviewed_view(state, state.job_versions[key][0], summary)
    return Reading(view, summary.status_index, ("job",), key)


def _reviewed_view(state: State, job: Job, summary: JobSummary) -> Json:
    return job_view(job, summary) | {"NeedsNewVersion": reasons_for_new_version(job, state)}


def get_versions(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job versions not found")
    versions, diffs = state.job_versions[key], None
    if call.flag("diffs") and (base := _diff_base(call, versions, summary)):
        diffs = [job_diff(base, each, contextual=True) for each in versions]
    elif call.flag("diffs"):
        diffs = [job_diff(old, new, contextual=True) for new, old in pairwise(versions)]
    answer = {"Versions": version_views(versions, summary), "Diffs": diffs or None}
    return Reading(answer, summary.status_index, ("job",), key)


def _diff_base(call: Call, versions: tuple[Job, ...], summary: JobSummary) -> Job | None:
    name, number = call.text("diff_tag"), call.number("diff_version") if call.text("diff_version") else None
    if not name and number is None:
        return None
    for job in versions:
        if job.version == number or ((tag := summary.notes_on(job.version).tag) and tag.name == name):
            return job
    raise Refused("not-found", f"tag {quoted(name)} not found" if name else f"version {number} not found")


def get_submission(call: Call, state: State) -> Reading:
    key, version = call.job_key, call.number("version")
    if not call.text("version"):
        raise invalid("Invalid version: give the job's version as ?version=")
    summary = state.summaries.get(key)
    if summary is None or (submission := summary.notes_on(version).submission) is None:
        return _missing(state, key, "job source not found")
    index = next(job.job_modify_index for job in state.job_versions[key] if job.version == version)
    stamps = {"Namespace": key[0], "JobID": key[1], "Version": version, "JobModifyIndex": index}
    return Reading(wire_fields(submission) | stamps, summary.status_index, ("job",), key)


def get_summary(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job not found")
    job = state.job_versions[key][0]
    view = summary_view(state, job, summary) | condition_view(state, job, call.server.clock.time_ns())
    return Reading(view, summary.modify_index, ("job",), key)


def get_scale(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job not found")
    index = max(summary.modify_index, newest(state, state.allocs_of_job(key)))
    return Reading(scale_view(state, state.job_versions[key][0], summary), index, ("job", "job-allocs"), key)


def _missing(state: State, key: JobKey, message: str) -> Reading:
    return Reading(NotFound(message), state.table_index["jobs"], ("job",), key)


def list_allocs(call: Call, state: State) -> Reading:
    """Lists a job's allocations, and with `?all` also those of a purged job of the same name."""
    key, everything = call.job_key, call.flag("all")
    job, allocs = state.job(key), state.allocs_of_job(key)
    index = max(newest(state, allocs), job.create_index if job else state.table_index["jobs"])
    if job is not None and not everything:
        allocs = [alloc for alloc in allocs if alloc.job.create_index == job.create_index]
    stub = partial(alloc_stub, state.nodes, now_ns=call.server.clock.time_ns())
    rows = Rows(allocs, stub, full=partial(alloc_view, state.nodes))
    return Reading(rows, index, ("job-allocs", "job"), key)


def list_evals(call: Call, state: State) -> Reading:
    evals = state.evals_of_job(call.job_key)
    return Reading(Rows(evals, eval_view), newest(state, evals), ("job-evals",), call.job_key)
