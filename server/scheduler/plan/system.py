"""Plans a system or sysbatch job: one allocation of each group on every node that can have it."""

from collections.abc import Generator, Iterable, Sequence

from corral.fsm.commands import Succession
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import MINUTE, SECOND
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.policies import ReschedulePolicy
from corral.fsm.reschedule import reschedule_delay, with_event
from corral.fsm.resources.holdings import NOTHING, Holding
from corral.fsm.store.state import State
from corral.fsm.updates import is_retired, is_unproven, updates_in_place
from corral.server.scheduler.place.assign import NodeAssignment
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.place.spread import occupancy_of
from corral.server.scheduler.plan.allowance import LIMIT
from corral.server.scheduler.plan.draft import NOT_NEEDED, REPLACED, RESCHEDULED, PlacementsDraft, PlanDraft
from corral.server.scheduler.plan.preemptor import Evictor, preemptor_for
from corral.server.scheduler.plan.rollout import rollout_of

NODES_PER_TURN = 200
RETRY_POLICY = ReschedulePolicy(delay=5 * SECOND, max_delay=5 * MINUTE)  # on the same node, without end


def plan_system(draft: PlanDraft, job: Job, allocs: Sequence[Allocation]) -> Generator[None, None, None]:
    latest: dict[str, dict[str, Allocation]] = {group.name: {} for group in job.task_groups if group.count}
    unwanted = []
    for alloc in allocs:
        if alloc.job.create_index == job.create_index and alloc.group in latest:
            latest[alloc.group][alloc.node_id] = alloc
        elif alloc.live:
            unwanted.append(alloc)
    draft.stop(unwanted, NOT_NEEDED)
    draft.occupancy = occupancy_of(
        draft.fleet.nodes, (a for a in allocs if a.live and a.id not in draft.stops)
    )
    for group in job.task_groups:
        if group.count and draft.may_change():
            yield from _plan_group(draft, job, group, latest[group.name])


def _plan_group(
    draft: PlanDraft, job: Job, group: TaskGroup, latest: dict[str, Allocation]
) -> Generator[None, None, None]:
    fleet, placer = draft.fleet, draft.placer(job, group)
    deployment = draft.state.deployment_of(job)
    rollout = rollout_of(job, deployment, group, latest.values())
    live = {
        row: a for a in latest.values() if a.live and (row := fleet.nodes.row_of.get(a.node_id)) is not None
    }
    draft.stop((alloc for row, alloc in live.items() if not placer.feasible.suitable[row]), NOT_NEEDED)
    staying = {row: alloc for row, alloc in live.items() if alloc.id not in draft.stops}
    outdated = {row: alloc for row, alloc in staying.items() if alloc.job is not job}
    updated = [] if rollout.is_held else _update_in_place(draft, job, group, outdated)
    restarts = rollout.restarts and max(0, rollout.restarts - sum(not alloc.healthy for alloc in updated))

    rows = [row for row in placer.open_rows() if row in live or placer.allows(row)]
    # An ineligible node counts too if it has this version, since its allocation counts as healthy.
    draft.totals[group.name] = len({*rows, *(staying.keys() - outdated.keys())})
    last = {row: latest.get(fleet.nodes.records[row].id) for row in rows if row not in live}
    owed = {row: alloc for row, alloc in last.items() if _is_owed(job, alloc)}
    for row, alloc in list(owed.items()):
        if alloc and (alloc.job is job or rollout.is_held) and (due_ns := _retry_ns(draft, alloc)):
            draft.postponed.append((due_ns, alloc))
            del owed[row]
    draft.queued[group.name] = 0
    has_run = job.type == "sysbatch" and latest
    if not (rows or staying or has_run) and (lacking := placer.feasible.nodes_without_drivers):
        draft.queued[group.name] = lacking  # or the job would run nowhere, and not say why
        draft.fail(placer, placer.explain(lacking))
    behind = _behind(job, deployment, owed, staying) if rollout.is_held else {}
    has_copied = False
    if model := _older_version_to_copy(draft.state, job, latest.values()) if behind else None:
        owed = {row: alloc for row, alloc in owed.items() if row not in behind}
        older = draft.placer(model.job, model.job.group(group.name) or group)
        wanted = {row: behind[row] for row in older.open_rows() if row in behind}
        changes = draft.changes
        yield from _fill(draft, older, PlacementsDraft(draft, older, like_alloc=model.id), wanted, None)
        has_copied = draft.changes > changes
        placer = draft.placer(job, group)  # for its `distinct_` rules to count those
    wanted = owed | {row: outdated[row] for row in rows if row in outdated}
    if rollout.canaries and deployment and deployment.status == "running":
        restarts = _canaries_due(job, group, draft.totals[group.name], staying.values())
    restarts = yield from _fill(
        draft, placer, PlacementsDraft(draft, placer, canary=bool(rollout.canaries)), wanted, restarts
    )
    if has_copied and restarts:
        # Canaries are still due. The next plan can put them where this one has placed the older version.
        draft.partial = True
    if model and (model.id in draft.stops or model.id in draft.updates):
        draft.partial = True  # it may have been the last of its version, for which no node should wait then


def _behind(
    job: Job,
    deployment: Deployment | None,
    owed: dict[int, Allocation | None],
    staying: dict[int, Allocation],
) -> dict[int, Allocation | None]:
    """Returns the rows that are to get an older version, while the current one has yet to prove itself."""
    behind = {
        row: last for row, last in owed.items() if last is None or last.job is not job or last.is_canary
    }
    if deployment and deployment.status == "failed":
        behind |= {row: alloc for row, alloc in staying.items() if alloc.is_canary and alloc.job is job}
    return behind


def _canaries_due(job: Job, group: TaskGroup, nodes: int, staying: Iterable[Allocation]) -> int:
    """Returns how many more allocations may give way to a canary now."""
    assert group.update
    placed = [alloc for alloc in staying if alloc.job is job]
    unproven = sum(not alloc.healthy for alloc in placed)
    return max(0, min(group.update.canaries_among(nodes) - len(placed), group.update.max_parallel - unproven))


def _update_in_place(
    draft: PlanDraft, job: Job, group: TaskGroup, outdated: dict[int, Allocation]
) -> list[Allocation]:
    """Updates those that need no restart, takes them out of `outdated`, and returns them."""
    older = {alloc.job.job_modify_index: alloc.job for alloc in outdated.values()}
    in_place = {version: updates_in_place(old, job, group.name) for version, old in older.items()}
    updated = []
    for row, alloc in list(outdated.items()):
        if in_place[alloc.job.job_modify_index] and draft.may_change():
            draft.update(outdated.pop(row))
            updated.append(alloc)
    return updated


def _older_version_to_copy(state: State, job: Job, latest: Iterable[Allocation]) -> Allocation | None:
    """Returns an allocation of the best older version in use: stable if there is one, then the newest."""
    notes_on, versions = state.summaries[job.key].notes_on, state.job_versions[job.key]
    older = (alloc for alloc in latest if alloc.job is not job and not is_retired(alloc, versions))
    return max(older, key=lambda each: (notes_on(each.job.version).stable, each.job.version), default=None)


def _fill(
    draft: PlanDraft,
    placer: Placer,
    placements: PlacementsDraft,
    wanted: dict[int, Allocation | None],
    restarts: int | None,
) -> Generator[None, None, int | None]:
    """Places an allocation on each node of `wanted`, which maps the node's row to its last allocation.

    It replaces at most `restarts` live allocations, or any number if that is None, and returns what is left.
    """
    name, preemptor, refused = placer.group.name, preemptor_for(draft, placer), []
    each, obstacle = draft.holding_of(placer), ""
    for number, (row, before) in enumerate(wanted.items(), 1):
        if number % NODES_PER_TURN == 0:
            yield
            placer.resume()
        if not draft.may_change():
            break
        if not placer.feasible.open[row]:  # the node has changed during a pause, so an evaluation follows
            continue
        if (old := before if before and before.live else None) and restarts == 0:
            continue
        freed = Holding.of(old.resources) if old else NOTHING
        if not draft.spending.allows_exchange(each, freed):
            obstacle = LIMIT
            refused.append(row)
        elif assignment := _place(placer, preemptor, row, old):
            draft.spending.exchange(each, freed)
            succession = _succession(draft, placer.job, before) if before else None
            placements.add(0, row, assignment, succession)
            if old:
                draft.stops[old.id] = REPLACED
            elif before and before.broke and before.job is placer.job:
                draft.stops[before.id] = RESCHEDULED
            if before and not is_unproven(before, placer.job):
                restarts = restarts and restarts - 1
        elif old or placer.allows(row):
            refused.append(row)
        else:
            draft.totals[name] -= 1  # a `distinct_` rule leaves this node out
    draft.queued[name] += len(refused)
    if refused:
        draft.fall_short(placer, len(refused), obstacle, among=refused)
    return restarts


def _is_owed(job: Job, last: Allocation | None) -> bool:
    """Whether a node needs a new allocation. A sysbatch job runs once on each, however that ends."""
    if last and (last.is_disconnected or last.is_unknown):
        return False  # the node is about to say what became of it
    if last is None or last.job is not job or job.type == "system":
        return True
    return last.desired_status != "run" or last.client_status == "lost"


def _retry_ns(draft: PlanDraft, last: Allocation) -> int | None:
    """Returns when a failed allocation is to be replaced, if that is yet to come. A user need not wait."""
    if not last.broke or draft.evaluation.triggered_by == "job-register":
        return None
    due_ns = last.end_time + _retry_delay(last)
    return due_ns if due_ns > draft.now_ns else None


def _retry_delay(failed: Allocation) -> int:
    return reschedule_delay(RETRY_POLICY, failed) or 0


def _succession(draft: PlanDraft, job: Job, before: Allocation) -> Succession:
    """Links to the last allocation, with this version's failures there, from which the next delay follows."""
    if before.broke and before.job is job:
        return Succession(before.id, with_event(RETRY_POLICY, before, _retry_delay(before), draft.now_ns))
    return Succession(before.id)


def _place(
    placer: Placer, preemptor: Evictor | None, row: int, old: Allocation | None
) -> NodeAssignment | None:
    if old:
        placer.assume_stopped(old)
    assignment = placer.place_on(row) or (preemptor.place_on(row) if preemptor else None)
    if old and assignment is None:
        placer.assume_running(old)
    return assignment
