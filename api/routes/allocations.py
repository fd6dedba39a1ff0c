"""Lists, shows and stops allocations."""

from collections.abc import Iterator
from functools import partial

from aiohttp import web

from corral.api.call import Call
from corral.api.pages import Listing, creation_token, scan_by_creation
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes.namespaces import if_namespace_exists
from corral.api.views.allocations import alloc_stub, alloc_view
from corral.fsm.commands import StopAlloc
from corral.fsm.records.allocation import Allocation
from corral.fsm.store.state import State
from corral.web.replies import write_reply


def list_allocs(call: Call, state: State) -> Reading:
    prefix = call.text("prefix").lower()
    task_states, resources = call.flag("task_states", default=True), call.flag("resources")
    now_ns = call.server.clock.time_ns()

    def scan(state: State, token: str, reverse: bool) -> Iterator[Allocation]:
        return scan_by_creation(state.allocs.with_prefix(prefix) if prefix else state.allocs, token, reverse)

    listing = Listing(
        scan,
        creation_token,
        view=partial(alloc_stub, state.nodes, resources=resources, task_states=task_states, now_ns=now_ns),
        keep=lambda alloc: call.lists(alloc.job.namespace),
        full=partial(alloc_view, state.nodes),
    )
    return if_namespace_exists(call, state, whole_table(state, "allocs", listing))


def get_alloc(call: Call, state: State) -> Reading:
    if (alloc := state.allocs.get(call.id)) is None:
        return Reading(NotFound("alloc not found"), state.table_index["allocs"], ("alloc",), call.id)
    view = alloc_view(state.nodes, alloc, now_ns=call.server.clock.time_ns())
    return Reading(view, alloc.modify_index, ("alloc",), call.id)


async def stop(call: Call) -> web.Response:
    """Stops an allocation, which is then replaced at the same index."""
    receipt = await call.write(StopAlloc(call.id, call.flag("no_shutdown_delay")))
    return write_reply(receipt, EvalID=receipt.eval_id)
