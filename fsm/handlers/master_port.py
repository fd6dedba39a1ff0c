"""Finds the port at which a gang's members meet, and has their first one hold it."""

from msgspec.structs import replace

from corral.fsm.commands import ApplyPlan
from corral.fsm.handlers.batch_plans import members_after
from corral.fsm.handlers.plan_checks import Granted
from corral.fsm.records.allocation import MASTER_PORT_LABEL, AllocatedPort
from corral.fsm.records.job import Job
from corral.fsm.records.resources import DEFAULT_HOST_NETWORK
from corral.fsm.resources.fit import port_is_free
from corral.fsm.store.state import State


def with_master_port(
    state: State, plan: ApplyPlan, job: Job, granted: list[Granted], seed: int
) -> tuple[list[Granted], int]:
    """Gives a gang's first member one more dynamic port. Returns the grants and that port, or 0 for none.

    The search starts at a place that `seed` gives, so that a gang that is placed again has another port.
    """
    group, nodes = next(each for each in members_after(state, plan, job).items() if each[1])
    index = min(nodes)
    column = next(
        (n for n, each in enumerate(plan.placements) if each.group == group and index in each.indexes), None
    )
    if column is None:  # it runs already
        return granted, state.allocs[state.live_slots(job.key, group)[index]].master_port
    capacity, usage = state.capacity[nodes[index]], state.usage[nodes[index]]
    address, ports = capacity.addresses.get(DEFAULT_HOST_NETWORK, ""), capacity.dynamic_ports
    coming = {
        port.value
        for each in granted
        for node_id, resources in zip(each.placements.node_ids, each.resources, strict=True)
        if node_id == nodes[index]
        for port in resources.ports
    }
    in_turn = (ports[(seed + step) % len(ports)] for step in range(len(ports)))
    port = next((n for n in in_turn if n not in coming and port_is_free(capacity, usage, address, n)), 0)
    if not port:
        return granted, 0
    row, held = plan.placements[column].indexes.index(index), list(granted[column].resources)
    held[row] = replace(
        held[row], ports=(*held[row].ports, AllocatedPort(MASTER_PORT_LABEL, port, 0, address))
    )
    return [replace(each, resources=held) if each is granted[column] else each for each in granted], port
