"""What can be done to a job besides registering and stopping it."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, field

from corral.api.access.volumes import check_may_mount
from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.routes.explain import why_it_waits
from corral.api.routes.jobs import accepted_job
from corral.api.users import check_may_act_as, submitter_of
from corral.api.views.allocations import alloc_stub
from corral.api.views.fields import moment
from corral.api.views.scaling import policies_of
from corral.config.wording import quoted
from corral.fsm import commands
from corral.fsm.records.base import Amount, Index, Record
from corral.fsm.records.job import Job, JobKey, VersionTag
from corral.fsm.store.view import JobView
from corral.fsm.updates import updates_in_place
from corral.jobspec.acceptance import accept, check_namespace_allows, check_revert, warnings_of
from corral.jobspec.cron.due import next_launch_ns
from corral.jobspec.decoding import Decoder, R
from corral.jobspec.diff import annotate, job_diff
from corral.jobspec.findings import Findings, invalid
from corral.jobspec.names import folder_fault, label_fault
from corral.jobspec.submission import MAX_PRIORITY, RegisterRequest, read_submission
from corral.server.scheduler.explain.dry_run import dry_run
from corral.web.replies import job_write_reply, json_reply, write_reply

MAX_PAYLOAD_BYTES = 16_384
MAX_NOTE_BYTES = 16_384  # of a scaling request or a tag, which are kept with the job

_COUNTS = (
    "Canary", "DestructiveUpdate", "Disconnect", "Ignore", "InPlaceUpdate", "Migrate", "Place", "Preemptions",
    "Reconnect", "RescheduleLater", "RescheduleNow", "Stop",
)  # fmt: skip


class _Revert(Record, frozen=True):
    job_version: Index
    enforce_prior_version: Index | None = None


class _Stable(Record, frozen=True):
    job_version: Index
    stable: bool = False


class _Tag(Record, frozen=True):
    version: Index | None = None
    description: str = ""


class _Scale(Record, frozen=True):
    target: Mapping[str, str] = {}
    count: Amount | None = None
    message: str = ""
    error: bool = False
    meta: Mapping[str, Any] = {}
    job_modify_index: Index = 0


class _EvalOptions(Record, frozen=True):
    force_reschedule: bool = False


class _Evaluate(Record, frozen=True):
    eval_options: _EvalOptions = _EvalOptions()


class _Retry(Record, frozen=True):
    failed: bool = False


class _Dispatch(Record, frozen=True):
    meta: Mapping[str, str] = {}
    payload: bytes = b""
    idempotency_token: str = ""
    library_token: str = field(default="", name="idempotency_token")  # as python-nomad spells it
    id_prefix_template: str = ""
    priority: Annotated[int, Meta(ge=0, le=MAX_PRIORITY)] = 0


# The path names the job, and the tag. Older clients of Nomad add tokens from their environment.
_OF_PATH = ("JobID", "JobName", "Name", "ConsulToken", "VaultToken")
_REVERT, _STABLE = Decoder(_Revert, ignored=_OF_PATH), Decoder(_Stable, ignored=_OF_PATH)
_TAG, _SCALE = Decoder(_Tag, ignored=_OF_PATH), Decoder(_Scale, ignored=_OF_PATH)
_EVALUATE, _DISPATCH = Decoder(_Evaluate, ignored=_OF_PATH), Decoder(_Dispatch, ignored=_OF_PATH)
_RETRY = Decoder(_Retry, ignored=_OF_PATH)


@takes(RegisterRequest)
async def validate(call: Call) -> web.Response:
    """Answers with a job's faults. They are no error: on an error, Nomad's CLI validates by itself."""
    errors, warnings = [], ""
    try:
        submitted = await call.body(
            partial(read_submission, namespace=call.text("namespace"), unix_user=call.rights.unix_user)
        )
        warnings = warnings_of(submitted, call.server.state)
        if call.may_use(submitted.command.job.namespace):  # or else its rules are not the caller's to learn
            await call.catch_up(even_if_stale=True)
            accept(submitted, call.server.state)
    except commands.Refused as refused:
        if refused.kind != "invalid" or refused.message.startswith(("Job must be specified", "Request body")):
            raise
        errors = refused.message.splitlines()
    answer = {"ValidationErrors": errors or None, "Error": "\n".join(errors), "Warnings": warnings}
    return json_reply(answer | {"DriverConfigValidated": True})


@takes(RegisterRequest)
async def plan(call: Call) -> web.Response:
    submitted, command = await accepted_job(call)
    state, job, now_ns = call.server.state, command.job, call.server.clock.time_ns()
    old = state.job(job.key)
    forecast = await asyncio.to_thread(dry_run, JobView(state, job, with_victims=True), command, now_ns)

    updates = {group: {name: counts[name] for name in _COUNTS} for group, counts in forecast.updates.items()}
    diff = await asyncio.to_thread(job_diff, old, job, contextual=True) if submitted.wants_diff else None
    kept = [group.name for group in job.task_groups if old and old.group(group.name)]
    replaced = [name for name in kept if old and not updates_in_place(old, job, name)]
    if diff is not None:
        annotate(diff, updates, replaced)
    index = old.job_modify_index if old else 0
    launch_ns = next_launch_ns(job.periodic, now_ns) if job.periodic and job.launches else None
    evicted = [
        alloc_stub(state.nodes, alloc)
        for alloc in forecast.evicted
        if call.rights.allows("namespace", "read-job", name=alloc.job.namespace)
    ]
    answer = {
        "Annotations": {"DesiredTGUpdates": updates, "PreemptedAllocs": evicted or None},
        "CreatedEvals": None,
        "ReplacedGroups": replaced,
        "Diff": diff,
        "FailedTGAllocs": forecast.failed_groups,
        "Index": index,
        "JobModifyIndex": index,
        "NextPeriodicLaunch": moment(launch_ns) if launch_ns else None,
        # The one free text of a plan that Nomad's CLI prints.
        "Warnings": "\n".join(
            filter(
                None,
                (
                    submitted.warnings,
                    *forecast.data_losses,
                    forecast.hindrance,
                    why_it_waits(job, forecast.explanations),
                ),
            )
        ),
    }
    return json_reply(answer, {"X-Nomad-Index": str(index)})


@takes(_Revert)
async def revert(call: Call) -> web.Response:
    asked = await call.body(_REVERT.decode)
    await call.catch_up(even_if_stale=True)
    for job in call.server.state.job_versions.get(call.job_key, ())[1:]:  # apply refuses any other version
        if job.version == asked.job_version:
            check_may_mount(call.rights, job)
            check_may_act_as(call.rights, job)
            await check_revert(job, call.server.state)
    command = commands.RevertJob(call.job_key, asked.job_version, asked.enforce_prior_version)
    return job_write_reply(await call.write(command), Warnings="")


@takes(_Stable)
async def mark_stable(call: Call) -> web.Response:
    asked = await call.body(_STABLE.decode)
    receipt = await call.write(commands.MarkStable(call.job_key, asked.job_version, asked.stable))
    return write_reply(receipt, JobModifyIndex=receipt.job_modify_index)


@takes(_Tag)
async def tag(call: Call) -> web.Response:
    """Tags a version, or removes a tag. The router takes all of `ID/versions/NAME` for the id."""
    job_id, _, name = call.id.rpartition("/versions/")
    if not job_id or (fault := label_fault(name)):
        raise invalid(f"The path must be job/ID/versions/NAME/tag{f': NAME {fault}' if job_id else ''}")
    remove = call.request.method == "DELETE"
    asked = _Tag() if remove else await call.body(partial(_small, _TAG))
    key, version_tag = (call.namespace, job_id), VersionTag(name, asked.description)
    receipt = await call.write(commands.TagVersion(key, version_tag, asked.version, remove))
    now_ns = 0 if remove else call.server.clock.time_ns()
    return write_reply(receipt, Name=name, Description=asked.description, TaggedTime=now_ns)


@takes(_Scale)
async def scale(call: Call) -> web.Response:
    asked = await call.body(partial(_small, _SCALE))
    if not (group := asked.target.get("Group")):
        raise invalid("Target.Group: missing task group name for scaling action")
    if asked.error and asked.count is not None:
        raise invalid("scaling action should not contain count if error is true")
    await call.catch_up(even_if_stale=True)
    if asked.count is not None and (job := call.server.state.job(call.job_key)):
        check_may_act_as(call.rights, job)
        _check_bounds(job, group, asked.count)
        if (scaled := job.group(group)) and asked.count > scaled.count:
            check_namespace_allows(job, call.server.state)
    note = asked.message, asked.error, asked.meta
    command = commands.ScaleJob(call.job_key, group, asked.count, *note, asked.job_modify_index)
    return job_write_reply(await call.write(command), Warnings="")


def _check_bounds(job: Job, group: str, count: int) -> None:
    for policy in policies_of(job):
        if policy.target["Group"] == group and "Task" not in policy.target:
            least, most = policy.block.get("min"), policy.block.get("max")
            if isinstance(least, int) and count < least:
                raise invalid(f"group count was less than scaling policy minimum: {count} < {least}")
            if isinstance(most, int) and count > most:
                raise invalid(f"group count was greater than scaling policy maximum: {count} > {most}")


@takes(_Evaluate)
async def evaluate(call: Call) -> web.Response:
    options = (await call.body(lambda body: _EVALUATE.decode(body or b"{}"))).eval_options
    if call.rights.unix_user:
        await call.catch_up(even_if_stale=True)
        check_may_act_as(call.rights, call.server.state.job(call.job_key))
    receipt = await call.write(commands.EvaluateJob(call.job_key, options.force_reschedule))
    return job_write_reply(receipt, Warnings="")


@takes(_Retry)
async def retry(call: Call) -> web.Response:
    if not (await call.body(lambda body: _RETRY.decode(body or b"{}"))).failed:
        raise invalid("Failed: must be true, since only failed indexes can be retried")
    await call.catch_up(even_if_stale=True)
    if job := call.server.state.job(call.job_key):
        check_may_mount(call.rights, job)
        check_may_act_as(call.rights, job)
        check_namespace_allows(job, call.server.state)
    return job_write_reply(await call.write(commands.RetryJob(call.job_key)), Warnings="")


@takes(_Dispatch)
async def dispatch(call: Call) -> web.Response:
    asked = await call.body(lambda body: _DISPATCH.decode(body or b"{}"))
    token = call.text("idempotency_token") or asked.idempotency_token or asked.library_token
    errors = Findings()
    if (size := len(asked.payload)) > MAX_PAYLOAD_BYTES:
        errors.add("Payload", f"Payload exceeds maximum size; {size} > {MAX_PAYLOAD_BYTES}")
    if prefix := asked.id_prefix_template:
        errors.check("IdPrefixTemplate", "must not hold a space" if " " in prefix else folder_fault(prefix))
    errors.check("IdempotencyToken", label_fault(token) if token else None)
    for key, value in asked.meta.items():
        if "\0" in value:
            errors.add(f"Meta[{quoted(key)}]", "may hold no NUL")
    errors.refuse_if_any()
    await _check_may_make_child(call, call.job_key)
    command = commands.DispatchJob(
        call.job_key, asked.meta, asked.payload, token, prefix, asked.priority, submitter_of(call)
    )
    receipt = await call.write(command)
    return job_write_reply(receipt, DispatchedJobID=receipt.job_id, JobCreateIndex=receipt.job_modify_index)


async def force_launch(call: Call) -> web.Response:
    """Launches a periodic job now. The router takes all of `ID/periodic` for the id."""
    if not call.id.endswith("/periodic"):
        raise invalid("The path must be job/ID/periodic/force")
    key = call.namespace, call.id.removesuffix("/periodic")
    await _check_may_make_child(call, key)
    return job_write_reply(await call.write(commands.LaunchPeriodic(key, None)))


async def _check_may_make_child(call: Call, key: JobKey) -> None:
    await call.catch_up(even_if_stale=True)
    if parent := call.server.state.job(key):
        check_may_act_as(call.rights, parent)
        check_namespace_allows(parent, call.server.state)


def _small(decoder: Decoder[R], body: bytes) -> R:
    if len(body) > MAX_NOTE_BYTES:
        raise invalid(f"Request body is larger than {MAX_NOTE_BYTES} bytes")
    return decoder.decode(body or b"{}")
