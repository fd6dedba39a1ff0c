"""Ways to compare states, and what must hold of any."""

import hashlib
from random import Random

import msgspec

from corral.fsm.records.evaluation import Evaluation
from corral.fsm.store.roster import GroupRoster, Roster
from corral.fsm.store.schema import SCHEMAS
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.placer import finish_now
from corral.server.scheduler.plan.planner import make_plan


def contents(state):
    """All that a reader or a later command can see, stored or derived."""
    keys = sorted({each.job_key for each in state.evals.by_id.values()} | set(state.job_versions))
    return {
        "counters": (
            state.index,
            state.epoch,
            state.table_index,
            state.restored_index,
            state.collected_index,
        ),
        "cluster": (state.feature_level, state.cluster_id, state.data_keys, state.sealed_index),
        "incoming": state.incoming and state.incoming.pieces,
        **{name: list(state.table(name).values()) for name in SCHEMAS},
        "requests": list(state.requests.capture()),
        "nodes": list(state.nodes.values()),
        "jobs": list(state.job_versions.values()),
        "summaries": [state.summaries[key] for key in sorted(state.summaries)],
        "evals": list(state.evals.scan()),
        "open": [each.id for each in state.open_evals()],
        "allocs": list(state.allocs.scan()),
        "deployments": list(state.deployments.scan()),
        "rolling": [(state.deployments_of_job(key), state.active_deployment(key)) for key in keys],
        "services": [sorted(each.items()) for each in state.services.values()],
        "system jobs": sorted(state.system_jobs),
        "acl": [state.bootstrap_index, *(state.token_with(each.digest) for each in state.tokens.values())],
        "scheduler": state.scheduler_config,
        "by job": [[each.id for each in (*state.allocs_of_job(k), *state.evals_of_job(k))] for k in keys],
        "by node": [sorted(each.id for each in state.allocs_on_node(node_id)) for node_id in state.nodes],
        "open by node": [[each.id for each in state.open_allocs_on_node(node_id)] for node_id in state.nodes],
        "usage": [state.usage[node_id].copy() for node_id in state.nodes],
        "slots": [
            sorted(map(repr, state.live_slots(job.key, group.name).items()))
            for job, *_ in state.job_versions.values()
            for group in job.task_groups
        ],
        "waiting": [
            sorted((key, sorted(each[key])) for key in each)
            for each in (state.disconnected, state.held_back, state.suspects)
        ],
        "live": [state.has_live_alloc(key) for key in keys],
        "stale rosters": stale_rosters(state),  # a restored state has none
    }


def stale_rosters(state):
    """The jobs whose roster, which has followed their allocations, differs from one that is made afresh."""

    def seen(roster):
        groups = {
            name: [each.latest, sorted(v.version for v in each.outdated_versions)]
            + [sorted(getattr(each, kind)) for kind in GroupRoster.__annotations__]
            for name, each in roster.groups.items()
        }
        nodes = {name: dict(counts) for name, counts in roster.live_by_node.items() if counts}
        return roster.job, groups, nodes, sorted(roster.others, key=lambda alloc: alloc.id)

    def afresh(key, roster):
        return Roster(state.job_versions[key], state.allocs_of_job(key), drops_retired=roster.drops_retired)

    return [key for key, roster in state._rosters.items() if seen(roster) != seen(afresh(key, roster))]


def records(state):
    """What a restore carries from one cluster to another."""
    return {
        name: value
        for name, value in contents(state).items()
        if name not in ("counters", "cluster", "incoming", "requests")
    }


def digest(state):
    def in_order(value):
        return [
            value.amounts,
            *map(
                sorted,
                (
                    value.cores,
                    value.ports,
                    value.devices.items(),
                    value.numa_memory_mb.items(),
                    value.volumes.items(),
                ),
            ),
        ]

    seen = contents(state)
    seen["usage"] = list(map(in_order, seen["usage"]))
    return hashlib.sha256(msgspec.msgpack.encode(seen)).hexdigest()


def partial_gangs(state):
    """Those that run without a member that has yet to succeed, or whose members were placed apart."""
    found = []
    for key in state.summaries:
        job = state.job(key)
        if not job.gang or any(group.parallelism for group in job.task_groups):
            continue
        own = [a for a in state.allocs_of_job(key) if a.job.job_modify_index == job.job_modify_index]
        live = [a for a in own if a.live]
        done = [a for a in own if (a.desired_status, a.client_status) == ("run", "complete")]
        is_whole = len(live) + len(done) == sum(group.count for group in job.task_groups)
        if live and not (is_whole and len({a.create_index for a in live}) == 1):
            found.append(key)
    return found


def check_planning_again_changes_nothing(state, job, now_ns):
    """Or some event that called for an evaluation has made none, or has woken none."""
    if job.gang:
        return  # the search for a gang is not exhaustive
    evaluation = Evaluation("again", *job.key, job.type, job.priority, "")
    plan = finish_now(make_plan(state, Fleet(state), evaluation, 0, now_ns, Random(0)))
    changes = [*plan.stops.values(), *plan.updates, *((each.group, each.indexes) for each in plan.placements)]
    assert not changes, f"{job.id} is at rest, but another plan would make changes: {changes}"
