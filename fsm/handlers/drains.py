"""Emptying a node. The leader's `drains` decides each step, and these carry it out."""

from msgspec.structs import replace

from corral.fsm.commands import AdvanceDrain, DrainNode, Receipt, Refused
from corral.fsm.handlers.allocs import displace, evaluate_jobs_of
from corral.fsm.handlers.nodes import evaluate_system_jobs, known_node, stop_waiting_for
from corral.fsm.records.node import Drain, Node
from corral.fsm.store.transaction import Transaction

DRAINED = "alloc is being migrated"


def drain_node(txn: Transaction, command: DrainNode) -> Receipt:
    state, spec, now_ns = txn.state, command.spec, txn.now_ns
    node = known_node(state, command.node_id)
    if spec is not None:
        earlier = node.latest_drain if node.draining else None
        drain = Drain(
            "draining",
            spec,
            started_ns=earlier.started_ns if earlier else now_ns,
            updated_ns=now_ns,
            force_ns=min(now_ns + max(spec.deadline, 0), 2**63 - 1) if spec.deadline else 0,
            meta=command.meta or (earlier.meta if earlier else {}),
        )
        _put(txn, replace(node, latest_drain=drain, scheduling_eligibility="ineligible"))
        stop_waiting_for(txn, node)
        return Receipt(txn.index)

    if node.latest_drain and node.draining:
        node = replace(
            node, latest_drain=replace(node.latest_drain, status="canceled", updated_ns=now_ns, trouble="")
        )
        staying = [
            txn.update_alloc(a.id, migrate=False)
            for a in state.open_allocs_on_node(node.id)
            if a.live and a.migrate
        ]
        evaluate_jobs_of(txn, staying, "node-drain", node.id)
    if command.mark_eligible:
        node = replace(node, scheduling_eligibility="eligible")
    _put(txn, node)
    return Receipt(txn.index, eval_ids=tuple(evaluate_system_jobs(txn, node)))


def advance_drain(txn: Transaction, command: AdvanceDrain) -> Receipt:
    state = txn.state
    node = known_node(state, command.node_id)
    if (
        node.latest_drain is None
        or not node.draining
        or node.latest_drain.updated_ns != command.drain_updated_ns
    ):
        raise Refused("conflict", "the drain has changed")
    named = (state.allocs.get(each) for each in (*command.migrate, *command.stop))
    moved = [alloc for alloc in named if alloc and alloc.live and alloc.node_id == node.id]
    stops = set(command.stop)
    for alloc in moved:
        txn.update_alloc(alloc.id, migrate=True)
        if alloc.id in stops:
            displace(txn, alloc, DRAINED)
    evaluate_jobs_of(txn, moved, "node-drain", node.id)

    drain = replace(node.latest_drain, trouble=command.trouble)
    if command.is_done:
        drain = replace(drain, status="complete", updated_ns=txn.now_ns)
    if drain != node.latest_drain:
        _put(txn, replace(node, latest_drain=drain))
    return Receipt(txn.index)


def _put(txn: Transaction, node: Node) -> None:
    txn.put_node(node, txn.state.capacity[node.id])
