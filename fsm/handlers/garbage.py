"""What may be forgotten. The leader finds it by these rules, and apply asks them again."""

from collections.abc import Set

from corral.fsm.batch import awaits_retry
from corral.fsm.commands import Collect, Cutoffs, Receipt
from corral.fsm.disks import is_awaited
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey
from corral.fsm.records.node import Node
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction
from corral.fsm.updates import is_retired


def job_is_garbage(state: State, key: JobKey, cutoffs: Cutoffs) -> bool:
    """Whether a job was stopped or finished long enough ago. A service that is scaled to nothing stays."""
    job = state.job(key)
    if (
        job is None
        or state.summaries[key].status != "dead"
        or not (job.stop or job.type in ("batch", "sysbatch"))
    ):
        return False
    return (
        job.submit_time < cutoffs.job_ns
        and not state.has_open_eval(key)
        and all(each.modify_time < cutoffs.job_ns for each in state.evals_of_job(key))
        and all(_is_over(each) and each.modify_time < cutoffs.job_ns for each in state.allocs_of_job(key))
    )


def eval_is_garbage(evaluation: Evaluation, cutoffs: Cutoffs) -> bool:
    return not evaluation.open and evaluation.modify_time < cutoffs.history_ns


def deployment_is_garbage(state: State, deployment: Deployment, cutoffs: Cutoffs) -> bool:
    """Whether a deployment ended long enough ago.

    That of a job's current version stays: if it failed, it is what keeps the rollout from going on.
    """
    job = state.job(deployment.job_key)
    is_current = job is not None and state.deployment_of(job) is deployment
    return not is_current and not deployment.active and deployment.modify_time < cutoffs.history_ns


def alloc_is_garbage(state: State, alloc: Allocation, cutoffs: Cutoffs) -> bool:
    if not _is_over(alloc) or alloc.modify_time >= cutoffs.history_ns:
        return False
    if not alloc.ended and (
        alloc.task_group.is_singleton or alloc.resources.volumes or alloc.job.key in state.held_back
    ):
        return False  # its node may have started it, so what follows it must wait for the node's word
    if alloc.is_disconnected and not _is_long_down(state.nodes[alloc.node_id], cutoffs):
        return False
    if is_awaited(state, alloc):
        return False
    # The last word on its index, be it "done" or "failed for good". Without it, the index would run again.
    job = state.job(alloc.job.key)
    if job is not None and awaits_retry(job, alloc):
        return False
    is_current = job is not None and job.job_modify_index == alloc.job.job_modify_index
    is_model = job is not None and _decides_next_version(state, job, alloc)
    if alloc.job.is_system and ((node := state.nodes.get(alloc.node_id)) is None or node.status == "down"):
        is_needed = is_current or is_model
        return node is None or node.status_updated_at * SECOND < cutoffs.node_ns or not is_needed
    return not (is_model or (is_current and alloc.desired_status == "run" and not alloc.next_allocation))


def _decides_next_version(state: State, job: Job, alloc: Allocation) -> bool:
    """Whether an ended allocation says which version replaces it, while the job's own is unproven."""
    if alloc.next_allocation or alloc.is_canary or alloc.job.create_index != job.create_index:
        return False
    deployment = state.deployment_of(job)
    is_unproven = deployment is not None and deployment.status != "successful"
    return is_unproven and not is_retired(alloc, state.job_versions[job.key])


def node_is_garbage(state: State, node: Node, cutoffs: Cutoffs, going: Set[str] = frozenset()) -> bool:
    """Whether a node has been down for long enough, and has no allocations but those that are `going`."""
    return _is_long_down(node, cutoffs) and all(each.id in going for each in state.allocs_on_node(node.id))


def _is_long_down(node: Node, cutoffs: Cutoffs) -> bool:
    return node.status == "down" and node.status_updated_at * SECOND < cutoffs.node_ns


def _is_over(alloc: Allocation) -> bool:
    return not alloc.live and alloc.client_status not in ("running", "unknown")


def collect(txn: Transaction, command: Collect) -> Receipt:
    state, cutoffs = txn.state, command.cutoffs
    for key in command.jobs:
        if job_is_garbage(state, key, cutoffs):
            txn.purge_job(key)
    evals = filter(None, map(state.evals.get, dict.fromkeys(command.eval_ids)))
    txn.delete_evals([each for each in evals if eval_is_garbage(each, cutoffs)])
    allocs = filter(None, map(state.allocs.get, dict.fromkeys(command.alloc_ids)))
    going = {each.id: each for each in allocs if alloc_is_garbage(state, each, cutoffs)}
    txn.delete_allocs(list(going.values()))
    deployments = filter(None, map(state.deployments.get, dict.fromkeys(command.deployment_ids)))
    txn.delete_deployments([each for each in deployments if deployment_is_garbage(state, each, cutoffs)])
    for node_id in command.node_ids:
        if (node := state.nodes.get(node_id)) and node_is_garbage(state, node, cutoffs, going.keys()):
            txn.delete_node(node_id)
    table = state.table(command.table)
    unused_since_ns = min(cutoffs.history_ns, txn.now_ns)  # a collection on demand has cutoffs in the future
    for row_key in command.keys:
        if row_key in table and table.schema.is_garbage(table[row_key], unused_since_ns):
            txn.delete(table, row_key)
    state.collected_index = txn.index
    return Receipt(txn.index)
