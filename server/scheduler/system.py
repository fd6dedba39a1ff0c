"""Plans a system or sysbatch job: one allocation of each group on every node that can have it."""

from collections.abc import Generator, Sequence

from corral.fsm.commands import Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.updates import updates_in_place
from corral.server.scheduler.assign import Assignment
from corral.server.scheduler.balance import occupancy_of
from corral.server.scheduler.draft import NOT_NEEDED, REPLACED, Column, Draft
from corral.server.scheduler.evictor import Evictor, evictor_for
from corral.server.scheduler.placer import Placer
from corral.server.scheduler.rollout import rollout_of

NODES_PER_TURN = 200


def plan_system(draft: Draft, job: Job, allocs: Sequence[Allocation]) -> Generator[None, None, None]:
    latest: dict[str, dict[str, Allocation]] = {group.name: {} for group in job.task_groups if group.count}
    unwanted = []
    for alloc in allocs:
        if alloc.job.create_index == job.create_index and alloc.group in latest:
            latest[alloc.group][alloc.node_id] = alloc
        elif alloc.live:
            unwanted.append(alloc)
    draft.stop(unwanted, NOT_NEEDED)
    draft.occupancy = occupancy_of(draft.fleet, (a for a in allocs if a.live and a.id not in draft.stops))
    for group in job.task_groups:
        if group.count and draft.may_change():
            yield from _plan_group(draft, job, group, latest[group.name])


def _plan_group(
    draft: Draft, job: Job, group: TaskGroup, latest: dict[str, Allocation]
) -> Generator[None, None, None]:
    fleet, placer = draft.fleet, draft.placer(job, group)
    rollout = rollout_of(job, draft.state.deployment_of(job), group, latest.values())
    live = {row: a for a in latest.values() if a.live and (row := fleet.row_of.get(a.node_id)) is not None}
    draft.stop((alloc for row, alloc in live.items() if not placer.feasible.suitable[row]), NOT_NEEDED)
    outdated = {row: a for row, a in live.items() if a.job is not job and a.id not in draft.stops}
    in_place = {
        v: updates_in_place(old, job, group.name)
        for v, old in {a.job.job_modify_index: a.job for a in outdated.values()}.items()
    }
    for row, alloc in list(outdated.items()):
        if in_place[alloc.job.job_modify_index] and not rollout.is_held and draft.may_change():
            draft.update(outdated.pop(row))

    column, restarts, refused = Column(draft, placer), rollout.restarts, []
    evictor = evictor_for(draft, placer)
    rows = [row for row in placer.open_rows() if row in live or placer.allows(row)]
    draft.totals[group.name] = len(rows)
    wanted = [
        row
        for row in rows
        if row in outdated or (row not in live and _is_owed(job, latest.get(fleet.nodes[row].id)))
    ]
    for number, row in enumerate(wanted, 1):
        if number % NODES_PER_TURN == 0:
            yield
        if not draft.may_change():
            break
        if (old := outdated.get(row)) and restarts == 0:
            continue
        if assignment := _place(placer, evictor, row, old):
            before = latest.get(fleet.nodes[row].id)
            column.add(0, row, assignment, Succession(before.id) if before else None)
            if old:
                draft.stops[old.id] = REPLACED
                restarts = restarts and restarts - 1
        elif old or placer.allows(row):
            refused.append(row)
        else:
            draft.totals[group.name] -= 1  # a `distinct_` rule leaves this node out
    draft.queued[group.name] = len(refused)
    if refused:
        draft.fail(placer, placer.explain(len(refused), among=refused))


def _is_owed(job: Job, last: Allocation | None) -> bool:
    """A sysbatch job runs once on each node, whether it succeeds or not."""
    if last is None or last.job is not job or job.type == "system":
        return True
    return last.desired_status != "run" or last.client_status == "lost"


def _place(placer: Placer, evictor: Evictor | None, row: int, old: Allocation | None) -> Assignment | None:
    if old:
        placer.lift(old)
    assignment = placer.place_on(row) or (evictor.place_on(row) if evictor else None)
    if old and assignment is None:
        placer.put_back(old)
    return assignment
