from collections.abc import Iterator
from functools import partial

from aiohttp import web

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.findings import invalid, quoted
from corral.api.jobs.submission import MAX_PRIORITY, read_submission
from corral.api.pages import LAST_CHARACTER, Listing, keys_between
from corral.api.reads import Missing, Reading, Rows, newest, whole_table
from corral.api.replies import write_reply
from corral.api.views.allocations import alloc_stub
from corral.api.views.evaluations import eval_view
from corral.api.views.jobs import job_stub, job_view, summary_view, versions_view
from corral.fsm.commands import Receipt, StopJob
from corral.fsm.records.job import Job, JobKey, JobSummary
from corral.fsm.state import FIRST_INDEX, State


async def register(call: Call) -> web.Response:
    command, warnings = await call.body(
        partial(read_submission, job_id=call.id, namespace=call.text("namespace"))
    )
    return _job_write_reply(await call.server.write(command), Warnings=warnings)


async def stop(call: Call) -> web.Response:
    command = StopJob(call.namespace, call.id, call.flag("purge"), call.number("eval_priority", MAX_PRIORITY))
    return _job_write_reply(await call.server.write(command))


def _job_write_reply(receipt: Receipt, **fields: str) -> web.Response:
    return write_reply(
        receipt,
        EvalID=receipt.eval_id,
        EvalCreateIndex=receipt.index if receipt.eval_id else 0,
        JobModifyIndex=receipt.job_modify_index,
        **fields,
    )


def list_jobs(call: Call, state: State) -> Reading:
    meta = call.flag("meta")
    listing: Listing[tuple[Job, JobSummary]] = Listing(
        scan=partial(_scan, call.namespace, call.text("prefix")),
        token=lambda row: ".".join(row[0].key),
        view=lambda row: job_stub(*row, meta=meta),
    )
    return whole_table(state, "jobs", listing)


def _scan(
    namespace: str, prefix: str, state: State, token: str, reverse: bool
) -> Iterator[tuple[Job, JobSummary]]:
    start = _parse_token(token) if token else None
    for name in state.namespaces.irange(reverse=reverse) if namespace == ALL_NAMESPACES else [namespace]:
        low, high = (name, prefix), (name, prefix + LAST_CHARACTER)
        for key in keys_between(state.job_versions, low, high, start, reverse):
            yield state.job_versions[key][0], state.summaries[key]


def _parse_token(token: str) -> JobKey:
    namespace, dot, job_id = token.partition(".")  # a namespace's name holds no dot
    if not dot:
        raise invalid(f"Invalid next_token: {quoted(token)} is not an X-Nomad-NextToken of this list")
    return namespace, job_id


def get_job(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job not found")
    return Reading(job_view(state.job_versions[key][0], summary), summary.status_index, ("job",), key)


def get_versions(call: Call, state: State) -> Reading:
    if call.flag("diffs"):
        call.refuse_parameters("diffs")
    call.refuse_parameters("diff_tag", "diff_version")
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job versions not found")
    return Reading(versions_view(state.job_versions[key], summary), summary.status_index, ("job",), key)


def get_summary(call: Call, state: State) -> Reading:
    key = call.job_key
    if (summary := state.summaries.get(key)) is None:
        return _missing(state, key, "job not found")
    return Reading(summary_view(summary), summary.modify_index, ("job",), key)


def _missing(state: State, key: JobKey, message: str) -> Reading:
    return Reading(Missing(message), state.table_index["jobs"], ("job",), key)


def list_allocs(call: Call, state: State) -> Reading:
    """What a purged job left behind is not listed for a new job of the same name, unless `all` is set."""
    key, everything = call.job_key, call.flag("all")
    job, allocs = state.job(key), state.allocs_of_job(key)
    index = max(newest(state, allocs), job.create_index if job else state.table_index["jobs"])
    if job is not None and not everything:
        allocs = [alloc for alloc in allocs if alloc.job.create_index == job.create_index]
    return Reading(Rows(allocs, partial(alloc_stub, state.nodes)), index, ("job-allocs", "job"), key)


def list_evals(call: Call, state: State) -> Reading:
    evals = state.evals_of_job(call.job_key)
    return Reading(Rows(evals, eval_view), newest(state, evals), ("job-evals",), call.job_key)


def get_deployment(call: Call, _state: State) -> Reading:
    """corral makes no deployments. Nomad's CLI asks, and takes null for "this job has none"."""
    return Reading(None, FIRST_INDEX, ("job",), call.job_key)
