"""What must come true once the faults are mended and the work has stopped."""

import asyncio

from corral.fsm.levels import FEATURE_LEVEL
from corral.server.leader import leader as leader_module
from corral.server.leader.alarms import alarm_of
from corral.server.leader.drains import next_step
from corral.server.leader.heartbeats import SEVERAL
from corral.server.sealing import is_all_sealed
from support.administer import CLEAR
from support.invariants import digest
from support.reference import check_at_rest

PATIENCE_S = 30.0
LOOK_EVERY_S = 0.1


async def come_to_rest(world):
    """Wait only for what is under way. The checks then get one try, so no later event can save them."""
    if world.scenario.bugs:
        await asyncio.sleep(leader_module.ROUTE_AGAIN_AFTER_S)  # for what a failed command has put off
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
    if state.data_keys:
        clear = [host.address for host in world.hosts if CLEAR.encode() in host.stored()]
        world.require(not clear, "secrets are sealed", f"some are in clear on {clear}")
    try:
        now_ns, until = leader.server.clock.time_ns(), world.audit.first_level_until
        kept, is_kept_for = (
            leader.server.leader.fleet.reservation,
            leader.server.leader.blocked.headroom.is_kept_for,
        )
        check_at_rest(state, now_ns, kept, first_level_until=until, is_kept_for=is_kept_for)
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
    if all(host.level == FEATURE_LEVEL for host in world.hosts):
        if not is_all_sealed(state):
            return f"the level is {state.feature_level}, and not all is sealed"
        if dirty := [host.address for host in world.hosts if not host.server.scrubber.is_done(state)]:
            return f"{dirty} have not dropped their old files"
    silent = world.work.silent_nodes
    up = [node for node in state.nodes.values() if node.status != "down"]
    is_held_back = len(up) >= SEVERAL and all(node.id in silent for node in up)
    if is_held_back and leader.server.leader.heartbeats.held_back < len(up):
        return "the silence of all nodes has not been noticed"
    for node in state.nodes.values():
        if node.id in silent and node.status != "down" and not is_held_back:
            return f"node {node.id} is {node.status}, though it is silent"
        if node.id not in silent and (node.status == "down" or node.is_overdue):
            return f"node {node.id} is down or overdue, though it beats"
    if pending := [each for each in state.open_evals() if each.status == "pending"]:
        return f"evaluations are pending: {pending}"
    now_ns = leader.server.clock.time_ns()
    if overdue := [
        alarm for key in state.summaries if (alarm := alarm_of(state, key, now_ns)) and alarm[0] <= now_ns
    ]:
        return f"these are overdue: {overdue}"
    if steps := [step for node in state.nodes.values() if (step := next_step(state, node, now_ns, {}))]:
        return f"drains have steps to take: {steps}"
    broker = leader.server.leader.statistics().broker
    if broker.ready or broker.in_flight or broker.waiting or broker.delayed:
        return f"the broker is busy: {broker}"
    return None
