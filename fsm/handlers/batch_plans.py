"""What apply asks of a plan for a batch job, beyond fit, and what it tells a gang's members."""

from collections import Counter
from collections.abc import Iterator

from corral.fsm.batch import host_name
from corral.fsm.commands import ApplyPlan
from corral.fsm.records.job import Job
from corral.fsm.records.resources import DEFAULT_HOST_NETWORK
from corral.fsm.store.state import State


def batch_violations(state: State, plan: ApplyPlan, job: Job) -> Iterator[str]:
    """Yields each rule of batch jobs that a plan with placements or updates would break."""
    if (run := state.summaries[job.key].run).outcome:
        yield f'job "{job.id}" has {run.outcome}'
    if run.is_held:
        yield f'job "{job.id}" waits for other jobs'
    if not job.is_gang and all(group.width == group.count for group in job.task_groups):
        return
    rosters, placed = state.roster_of(job.key).groups, {each.group: each.indexes for each in plan.placements}
    stopped = Counter(alloc.group for alloc in map(state.allocs.__getitem__, plan.stops) if alloc.live)
    members = members_after(state, plan, job) if job.is_gang else {}
    for group in job.task_groups:
        name, indexes = group.name, placed.get(group.name, ())
        if not rosters[name].may_all_run(indexes):
            yield f'it places an index of group "{name}" that is done, or whose turn has not come'
        added = sum(len(each.indexes) for each in plan.placements if each.group == name)
        if name in placed and len(state.live_slots(job.key, name)) - stopped[name] + added > group.width:
            yield f'it runs more of group "{name}" than its parallelism'
        if job.is_gang and sorted(members[name]) != rosters[name].may_run():
            yield f'it leaves group "{name}" of the gang incomplete'


def host_file(state: State, plan: ApplyPlan, job: Job) -> str:
    """Returns a gang's host file: a line for each member that runs once the plan is applied."""
    return "".join(
        f"{state.capacity[node_id].addresses.get(DEFAULT_HOST_NETWORK) or state.nodes[node_id].name} "
        f"{host_name(job.id, group, index)}\n"
        for group, nodes in members_after(state, plan, job).items()
        for index, node_id in sorted(nodes.items())
    )


def members_after(state: State, plan: ApplyPlan, job: Job) -> dict[str, dict[int, str]]:
    """Returns the node of each member after the plan, by group and index."""
    members = {
        group.name: {
            state.allocs[alloc_id].index: state.allocs[alloc_id].node_id
            for alloc_id in state.live_slots(job.key, group.name).values()
            if alloc_id not in plan.stops
        }
        for group in job.task_groups
    }
    for placements in plan.placements:
        members[placements.group].update(zip(placements.indexes, placements.node_ids, strict=True))
    return members
