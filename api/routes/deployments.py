"""Lists, shows and steers deployments."""

from collections.abc import Iterator
from functools import partial

from aiohttp import web

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.pages import Listing, creation_token, scan_by_creation
from corral.api.reads import NotFound, Reading, Rows, newest, whole_table
from corral.api.routes.namespaces import if_namespace_exists
from corral.api.views.allocations import alloc_stub, alloc_view
from corral.api.views.deployments import deployment_view
from corral.fsm.commands import Command, FailDeployment, PauseDeployment, PromoteDeployment, SetAllocHealth
from corral.fsm.records.base import Record
from corral.fsm.records.deployment import Deployment
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.web.replies import write_reply


class _DeploymentRequest(Record, frozen=True):
    all: bool = False
    groups: tuple[str, ...] = ()
    pause: bool = False
    healthy_allocation_ids: tuple[str, ...] = ()  # keys match in any case
    unhealthy_allocation_ids: tuple[str, ...] = ()


_ACTION = Decoder(_DeploymentRequest, ignored=("DeploymentID", "PromotedAt"))


def list_deployments(call: Call, state: State) -> Reading:
    prefix = call.text("prefix").lower()

    def scan(state: State, token: str, reverse: bool) -> Iterator[Deployment]:
        table = state.deployments
        return scan_by_creation(table.with_prefix(prefix) if prefix else table, token, reverse)

    listing = Listing(scan, creation_token, deployment_view, lambda each: call.lists(each.namespace))
    return if_namespace_exists(call, state, whole_table(state, "deployments", listing))


def get_deployment(call: Call, state: State) -> Reading:
    if (deployment := state.deployments.get(call.id)) is None:
        index = state.table_index["deployments"]
        return Reading(NotFound("deployment not found"), index, ("deployment",), call.id)
    return Reading(deployment_view(deployment), deployment.modify_index, ("deployment",), call.id)


def list_allocs(call: Call, state: State) -> Reading:
    if (deployment := state.deployments.get(call.id)) is None:
        return Reading([], state.table_index["deployments"], ("deployment",), call.id)
    of_job = state.allocs_of_job(deployment.job_key)
    own = [alloc for alloc in of_job if alloc.deployment_id == deployment.id]
    stub = partial(alloc_stub, state.nodes, now_ns=call.server.clock.time_ns())
    rows = Rows(own, stub, full=partial(alloc_view, state.nodes))
    index = max(newest(state, of_job), deployment.create_index)
    return Reading(rows, index, ("job-allocs",), deployment.job_key)


def list_of_job(call: Call, state: State) -> Reading:
    found = _of_job(call, state, everything=call.flag("all"))
    rows = Rows(found[::-1], deployment_view)
    return Reading(rows, newest(state, found), ("job-deployments",), call.job_key)


def latest_of_job(call: Call, state: State) -> Reading:
    found = _of_job(call, state, everything=False)
    view = deployment_view(found[-1]) if found else None
    return Reading(view, newest(state, found), ("job-deployments",), call.job_key)


def _of_job(call: Call, state: State, *, everything: bool) -> list[Deployment]:
    """Returns a job's deployments, and with `everything` also those of a purged job of the same name."""
    job, found = state.job(call.job_key), state.deployments_of_job(call.job_key)
    return [each for each in found if everything or job is None or each.job_create_index == job.create_index]


@takes(_DeploymentRequest)
async def promote(call: Call) -> web.Response:
    asked = await call.body(_ACTION.decode)
    await call.catch_up(even_if_stale=True)
    deployment = call.server.state.deployments.get(call.id)
    if not (asked.all or asked.groups) and deployment and deployment.active:  # or apply says what is wrong
        raise invalid("Give All, or the Groups to promote")
    return await _write(call, PromoteDeployment(call.id, None if asked.all else asked.groups))


@takes(_DeploymentRequest)
async def pause(call: Call) -> web.Response:
    return await _write(call, PauseDeployment(call.id, (await call.body(_ACTION.decode)).pause))


async def fail(call: Call) -> web.Response:
    return await _write(call, FailDeployment(call.id))


@takes(_DeploymentRequest)
async def set_health(call: Call) -> web.Response:
    asked = await call.body(_ACTION.decode)
    verdicts = dict.fromkeys(asked.healthy_allocation_ids, True)
    if not (verdicts := verdicts | dict.fromkeys(asked.unhealthy_allocation_ids, False)):
        raise invalid("must specify at least one healthy/unhealthy allocation ID")
    return await _write(call, SetAllocHealth(call.id, verdicts))


async def _write(call: Call, command: Command) -> web.Response:
    receipt = await call.write(command)
    return write_reply(
        receipt,
        EvalID=receipt.eval_id,
        EvalCreateIndex=receipt.index if receipt.eval_id else 0,
        DeploymentModifyIndex=receipt.index,
        RevertedJobVersion=receipt.reverted_to,
    )
