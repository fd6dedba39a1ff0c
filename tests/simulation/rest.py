"""What must come true once the faults are mended and the work has stopped."""

import asyncio

from corral.server.alarms import alarm_of
from corral.server.drains import next_step
from support.invariants import digest
from support.reference import check_at_rest

PATIENCE_S = 30.0
LOOK_EVERY_S = 0.1


async def come_to_rest(world):
    """Wait only for what is under way. The checks then get one try, so no later event can save them."""
    deadline = world.loop.time() + PATIENCE_S
    while unrest := _unrest(world):
        if world.loop.time() > deadline:
            world.fail("comes to rest", f"{PATIENCE_S:g} s after healing, {unrest}")
        world.work.bring_back_a_server()
        await asyncio.sleep(LOOK_EVERY_S)

    leader = world.leader
    state = leader.server.state
    world.audit.read(leader.server, world.audit.newest_seen)
    digests = {host.address: digest(host.server.state) for host in world.hosts}
    world.require(len(set(digests.values())) == 1, "equal state", f"at rest, the digests are {digests}")
    try:
        check_at_rest(state, leader.clock.time_ns(), leader.server.gang_wait_s)
    except AssertionError as error:
        world.fail("nothing waits in vain", str(error))
    world.count("evaluations checked as blocked", len(state.open_evals()))


def _unrest(world):
    leader = world.leader
    if leader is None or leader.server.leader is None:
        return "there is no leader"
    if not world.work.is_done:
        return "a request has no answer"
    for host in world.hosts:
        if host.server is None or host.server.raft.applied_index != leader.journal.last_index:
            return f"{host.address} has not caught up"
        if host.address not in leader.journal.members or host.journal.abstains:
            return f"{host.address} does not vote"
    state = leader.server.state
    for node in state.nodes.values():
        if (node.status == "down") != (is_silent := node.id in world.work.silent_nodes):
            return f"node {node.id} is {node.status}, though it {'is silent' if is_silent else 'beats'}"
    if pending := [each for each in state.open_evals() if each.status == "pending"]:
        return f"evaluations are pending: {pending}"
    now_ns = leader.clock.time_ns()
    if overdue := [
        alarm for key in state.summaries if (alarm := alarm_of(state, key)) and alarm[0] <= now_ns
    ]:
        return f"these are overdue: {overdue}"
    if steps := [step for node in state.nodes.values() if (step := next_step(state, node, now_ns, {}))]:
        return f"drains have steps to take: {steps}"
    broker = leader.server.leader.statistics().broker
    if broker.ready or broker.in_flight or broker.waiting or broker.delayed:
        return f"the broker is busy: {broker}"
    return None
