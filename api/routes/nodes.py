"""The routes about nodes: those that their agents use, and those for operators."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from msgspec.structs import replace

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.pages import Listing, list_by_name
from corral.api.reads import NotFound, Reading, Rows, newest, whole_table
from corral.api.routes.introductions import check_introduction
from corral.api.views.allocations import alloc_view
from corral.api.views.assignments import assignment_view, is_echo
from corral.api.views.nodes import node_stub, node_view
from corral.config.wording import quoted
from corral.fsm import commands
from corral.fsm.levels import IDENTITY_LEVEL
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND, Record
from corral.fsm.records.node import DrainSpec, Eligibility, Node
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder, Json
from corral.jobspec.findings import invalid
from corral.server.node_requests import (
    AllocUpdates,
    HeartbeatBody,
    RegisterNodeBody,
    read_heartbeat,
    read_node,
    read_reports,
)
from corral.web.replies import json_reply, write_reply

Sent = TypeVar("Sent", Node, commands.ReportAllocs)


class _EligibilityRequest(Record, frozen=True):
    eligibility: Eligibility
    node_id: str = ""


class _SentDrainSpec(DrainSpec, frozen=True):
    duration: Any = None  # python-nomad's manual sends it, and Nomad takes no notice


class _DrainRequest(Record, frozen=True):
    drain_spec: _SentDrainSpec | None = None
    mark_eligible: bool = False
    meta: Mapping[str, str] = {}


_ELIGIBILITY, _DRAIN = Decoder(_EligibilityRequest, ignored=()), Decoder(_DrainRequest, ignored=("NodeID",))


@takes(RegisterNodeBody)
async def register(call: Call) -> web.Response:
    receipt = await _write_in_turn(call, lambda body: commands.RegisterNode(_at_level(call, read_node(body))))
    return write_reply(receipt, **_lease(call))


@takes(HeartbeatBody)
async def heartbeat(call: Call) -> web.Response:
    server, beat = call.server, await call.body(read_heartbeat)
    try:
        await server.heartbeat(call.id, beat.secret_id, beat.run_id, beat.ended_run_id)
    except commands.Refused:
        if not server.state.cluster_id:
            await server.read_barrier()  # so that the answer names the cluster whose leader refused
        raise
    return json_reply(_lease(call))


def _lease(call: Call) -> dict[str, object]:
    return {"HeartbeatTTL": round(call.server.heartbeat_ttl_s * SECOND), "ACLEnabled": call.access.acl}


@takes(AllocUpdates)
async def report_allocs(call: Call) -> web.Response:
    return write_reply(await _write_in_turn(call, lambda body: _at_level(call, read_reports(call.id, body))))


def _at_level(call: Call, sent: Sent) -> Sent:
    """Leaves out what some server would drop. The agent registers again once none would."""
    if call.server.state.feature_level >= IDENTITY_LEVEL:
        return sent
    if isinstance(sent, Node):
        return replace(sent, run_id="", host_volumes={}, named_networks={})
    reports = (replace(each, network_status=None, passing_services=None) for each in sent.reports)
    return replace(sent, run_id="", reports=tuple(reports))


async def _write_in_turn(call: Call, read: Callable[[bytes], commands.Command]) -> commands.Receipt:
    """Nodes are never refused for overload. They wait, and heartbeats go past them."""
    await call.pacers.node_writes.enter()
    command = await call.body(read)
    if isinstance(command, commands.RegisterNode):
        call.subjects = [command]
        await check_introduction(call, command.node)
    async with call.pacers.node_writes_under_way:
        return await call.write(command)


@takes(_EligibilityRequest)
async def set_eligibility(call: Call) -> web.Response:
    request = await call.body(_ELIGIBILITY.decode)
    if request.node_id not in ("", call.id):
        raise invalid(f"NodeID: {quoted(request.node_id)} is not the node in the path")
    return await _write(call, commands.SetNodeEligibility(call.id, request.eligibility))


@takes(_DrainRequest)
async def drain(call: Call) -> web.Response:
    asked = await call.body(_DRAIN.decode)
    spec = (sent := asked.drain_spec) and DrainSpec(sent.deadline, sent.ignore_system_jobs)
    return await _write(call, commands.DrainNode(call.id, spec, asked.mark_eligible, asked.meta))


async def purge(call: Call) -> web.Response:
    return await _write(call, commands.PurgeNode(call.id))


async def evaluate(call: Call) -> web.Response:
    return await _write(call, commands.EvaluateNode(call.id))


async def _write(call: Call, command: commands.Command) -> web.Response:
    receipt = await call.write(command)
    index, eval_ids = receipt.index, receipt.eval_ids
    return write_reply(
        receipt, NodeModifyIndex=index, EvalIDs=eval_ids or None, EvalCreateIndex=index if eval_ids else 0
    )


def list_nodes(call: Call, state: State) -> Reading:
    return whole_table(state, "nodes", node_listing(call))


def node_listing(call: Call) -> Listing[Node]:
    view = partial(node_stub, resources=call.flag("resources"), os=call.flag("os"))
    prefix = call.text("prefix").lower()
    return list_by_name(lambda state: state.nodes, prefix, lambda node: node.id, view, full=node_view)


def get_node(call: Call, state: State) -> Reading:
    if (node := state.nodes.get(call.id)) is None:
        return Reading(NotFound("node not found"), state.table_index["nodes"], ("node",), call.id)
    return Reading(node_view(node), node.modify_index, ("node",), call.id)


def list_allocs(call: Call, state: State) -> Reading:
    """Lists a node's allocations. With `?changes` and `?compact`, only what is new is sent, and once."""
    is_compact = call.flag("compact")
    if is_compact and call.id not in state.nodes:  # an empty list would tell its agent to end every task
        return Reading(NotFound("node not found"), state.index, ("node",), call.id)
    allocs, seen = state.allocs_on_node(call.id), call.number("index")
    index = newest(state, allocs)
    # A list of changes cannot show what was collected, or what a restore took away.
    is_partial = call.flag("changes") and max(state.collected_index, state.restored_index, 1) <= seen < index
    if is_partial:
        allocs = [alloc for alloc in allocs if alloc.modify_index > seen]
    if (node := state.nodes.get(call.id)) and node.agent_level is None:  # it would start them at once
        allocs = [alloc for alloc in allocs if not (alloc.is_held_back and alloc.live)]
    if not (call.rights.is_management or call.rights.node_id):
        allocs = [alloc for alloc in allocs if call.may_use(alloc.job.namespace)]
    view: Callable[[Allocation], Json] = partial(
        alloc_view, state.nodes, now_ns=call.server.clock.time_ns(), omit_job=call.flag("omit_job")
    )
    if is_compact:
        call.refuse_filter()  # which could leave out the allocation that carries a job
        view = assignment_view(allocs, known_through=seen if is_partial else 0)
    can_wait = is_compact and is_partial and all(is_echo(alloc, seen) for alloc in allocs)
    return Reading(Rows(allocs, view, is_partial), index, ("node-allocs",), call.id, can_wait)
