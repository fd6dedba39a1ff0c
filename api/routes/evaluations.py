"""Lists and shows evaluations."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.pages import Listing, creation_token, scan_by_creation
from corral.api.reads import NotFound, Reading, Rows, newest, whole_table
from corral.api.routes.namespaces import if_namespace_exists
from corral.api.views.allocations import alloc_stub
from corral.api.views.evaluations import eval_view
from corral.fsm.records.evaluation import EvalStatus, Evaluation
from corral.fsm.store.state import State


def list_evals(call: Call, state: State) -> Reading:
    namespace, job_id, prefix = call.namespace, call.text("job"), call.text("prefix").lower()
    status = call.choice("status", get_args(EvalStatus)) if call.text("status") else ""

    def scan(state: State, token: str, reverse: bool) -> Iterator[Evaluation]:
        """Yields candidates by the narrowest index there is. `keep` has the last word."""
        if prefix:
            return scan_by_creation(state.evals.with_prefix(prefix), token, reverse)
        if job_id and namespace != ALL_NAMESPACES:
            return scan_by_creation(state.evals_of_job((namespace, job_id)), token, reverse)
        if status in ("pending", "blocked"):
            return scan_by_creation(state.open_evals(), token, reverse)
        return scan_by_creation(state.evals, token, reverse)

    def keep(each: Evaluation) -> bool:
        return call.lists(each.namespace) and job_id in ("", each.job_id) and status in ("", each.status)

    listing = Listing(scan, creation_token, eval_view, keep)
    return if_namespace_exists(call, state, whole_table(state, "evals", listing))


def get_eval(call: Call, state: State) -> Reading:
    with_related = call.flag("related")
    if (evaluation := state.evals.get(call.id)) is None:
        return Reading(NotFound("eval not found"), state.table_index["evals"], ("eval",), call.id)
    view = eval_view(evaluation)
    if not with_related:
        return Reading(view, evaluation.modify_index, ("eval",), call.id)
    related = _related(state, evaluation)
    view["RelatedEvals"] = list(map(eval_view, related))
    return Reading(view, newest(state, [evaluation, *related]), ("job-evals",), evaluation.job_key)


def _related(state: State, evaluation: Evaluation) -> list[Evaluation]:
    """Returns all the evaluations that this one's links lead to, nearest first."""
    found, seen = [evaluation], {evaluation.id}
    for each in found:
        for linked_id in (each.previous_eval, each.next_eval, each.blocked_eval):
            if linked_id not in seen and (linked := state.evals.get(linked_id)):
                seen.add(linked_id)
                found.append(linked)
    return found[1:]


def list_allocs(call: Call, state: State) -> Reading:
    if (evaluation := state.evals.get(call.id)) is None:
        return Reading([], state.table_index["evals"], ("eval",), call.id)
    # The index is that of all the job's allocations: one that is updated in place leaves this list.
    of_job = state.allocs_of_job(evaluation.job_key)
    stub = partial(alloc_stub, state.nodes, now_ns=call.server.clock.time_ns())
    rows = Rows([alloc for alloc in of_job if alloc.eval_id == call.id], stub)
    index = max(newest(state, of_job), evaluation.create_index)
    return Reading(rows, index, ("job-allocs",), evaluation.job_key)
