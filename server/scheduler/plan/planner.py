"""Makes the plan for one evaluation."""

from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from functools import partial
from random import Random
from typing import cast

from msgspec.structs import replace

from corral.fsm.colocation import home_of
from corral.fsm.commands import ApplyPlan, Followup
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job
from corral.fsm.resources.scope import is_in_scope
from corral.fsm.store.roster import Roster
from corral.fsm.store.state import State
from corral.fsm.updates import is_unproven, updates_in_place
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.demand import demand_for
from corral.server.scheduler.place.gang import GangFailure, first_colocation, place_gang
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.place.spread import occupancy_from, occupancy_of
from corral.server.scheduler.plan.allowance import Allowance
from corral.server.scheduler.plan.draft import (
    JOB_STOPPED,
    MAX_CHANGES,
    NOT_NEEDED,
    REPLACED,
    RESCHEDULED,
    PlacementsDraft,
    PlanDraft,
)
from corral.server.scheduler.plan.filling import fill
from corral.server.scheduler.plan.preemptor import GangEvictions
from corral.server.scheduler.plan.reconcile import GroupChanges, JobChanges, reconcile, reconcile_new
from corral.server.scheduler.plan.system import plan_system

# Failed allocations that are due this close together share a follow-up evaluation.
FOLLOWUP_WINDOW_NS = SECOND

_ALONE = Allowance()  # with nothing else waiting

Steps = Generator[None, None, None]


def make_plan(
    state: State,
    fleet: Fleet,
    evaluation: Evaluation,
    token: int,
    now_ns: int,
    random: Random,
    allowance: Allowance = _ALONE,
) -> Generator[None, None, ApplyPlan]:
    """Makes a plan, whose resources are claimed in `fleet` under `token` until it is applied or released.

    It pauses between groups and in long searches, and the state may move on meanwhile. That is no worse
    than its moving on while the plan is committed: apply checks the plan, and blocking compares indexes.
    """
    draft, job = (
        PlanDraft(state, fleet, evaluation, token, now_ns, random, allowance),
        state.job(evaluation.job_key),
    )
    fleet.count_reservation(counted=not allowance.uses_kept_room)
    try:
        yield from _plan(draft, job)
        return draft.plan(job)
    finally:
        # What this plan stops is not free for other plans until it is applied.
        if draft.stops or draft.evictions:
            ended = map(state.allocs.get, (*draft.stops, *draft.evictions))
            fleet.recount(alloc.node_id for alloc in ended if alloc)


def _plan(draft: PlanDraft, job: Job | None) -> Steps:
    state, key = draft.state, draft.evaluation.job_key
    draft.fleet.refresh()
    if job is None or job.stop or not job.schedulable:
        draft.stop(state.running_allocs_of_job(key), JOB_STOPPED)
    elif (run := state.summaries[key].run).outcome:
        draft.stop(state.running_allocs_of_job(key), f"alloc not needed as the job has {run.outcome}")
    elif run.is_held:  # it leaves no blocked evaluation: the command that releases it makes a new one
        draft.stop(state.running_allocs_of_job(key), REPLACED)
    elif job.is_system:
        yield from plan_system(draft, job, state.allocs_of_job(key))
    else:
        deployment, most_new = state.deployment_of(job), int(min(draft.spending.most, MAX_CHANGES))
        if roster := _roster_of(state, job) if state.has_any_alloc(key) else None:
            changes = reconcile(roster, run, deployment, state.nodes, draft.now_ns, most_new)
        else:
            changes = reconcile_new(job, deployment, most_new)
        if not job.is_gang:
            yield from _plan_groups(draft, job, changes, roster.live_by_node if roster else {})
        elif not any(alloc.is_unknown for alloc in state.allocs_of_job(key)):  # or its place is not free
            yield from _plan_gang(draft, job, changes, _live(state, job))
        draft.postponed = changes.postponed
    if draft.postponed:
        _follow_up(draft)


def _live(state: State, job: Job) -> list[Allocation]:
    return [alloc for alloc in state.running_allocs_of_job(job.key) if alloc.live]


def _roster_of(state: State, job: Job) -> Roster:
    """Returns the job's roster, in which a service's allocations that are out of scope migrate."""
    roster = state.roster_of(job.key)
    strayed = roster.strayed_nodes(state.nodes, state.table_index["nodes"]) if job.type == "service" else ()
    there = (alloc for node_id in strayed for alloc in state.open_allocs_on_node(node_id))
    if not (moving := {a.id for a in there if a.job.key == job.key and _is_out_of_scope(state, job, a)}):
        return roster
    allocs = (replace(a, migrate=True) if a.id in moving else a for a in state.allocs_of_job(job.key))
    return Roster(state.job_versions[job.key], allocs, drops_retired=roster.drops_retired)


def _is_out_of_scope(state: State, job: Job, alloc: Allocation) -> bool:
    """Whether its node has left the job's pool or datacenters. It then moves, as it would in a drain."""
    if not alloc.live or is_in_scope(job, node := state.nodes[alloc.node_id]):
        return False
    return not is_in_scope(alloc.job, node)  # or else it is the job that has changed, and is rolled out


def _plan_groups(
    draft: PlanDraft, job: Job, changes: JobChanges, live_by_node: Mapping[str, Counter[str]]
) -> Steps:
    draft.occupancy = occupancy_from(draft.fleet.nodes, live_by_node)  # before any pause
    live = _live(draft.state, job) if live_by_node and any(each.canaries for each in changes.groups) else []
    if (colocation := draft.colocation_of(job)) and colocation.value is None:
        wanted = {g.group.name: len(g.vacancies) + g.unlisted + len(g.outdated) for g in changes.groups}
        first = first_colocation(draft.fleet, draft.token, job, wanted, partial(draft.placer, job))
        draft.colocations[colocation.rule] = yield from first
    if changes.unwanted:
        _stop_unwanted(draft, changes.unwanted)
    for number, each in enumerate(changes.groups):
        if number:
            yield
        name = each.group.name
        draft.queued[name] = each.unlisted
        if each.outdated or each.vacancies:
            placer = draft.placer(job, each.group)
            yield from _update_and_fill(draft, placer, each)
        if each.canaries:
            placer = draft.placer(job, each.group, displaced=_displaced(draft, job, name, live))
            yield from fill(draft, placer, PlacementsDraft(draft, placer, canary=True), each.canaries)
        for on_older_version in each.on_older_version.values():
            like = on_older_version[0][0]
            placer = draft.placer(like.job, like.job.group(name) or each.group)
            yield from fill(
                draft,
                placer,
                PlacementsDraft(draft, placer, like_alloc=like.id),
                [v for _, v in on_older_version],
            )


def _stop_unwanted(draft: PlanDraft, unwanted: list[Allocation]) -> None:
    draft.stop(unwanted, NOT_NEEDED)
    stopped = occupancy_of(draft.fleet.nodes, (each for each in unwanted if each.id in draft.stops))
    for name, rows in stopped.items():
        draft.occupancy[name].subtract(rows)
        for row in (row for row in rows if draft.occupancy[name][row] <= 0):
            del draft.occupancy[name][row]


def _displaced(draft: PlanDraft, job: Job, group: str, live: list[Allocation]) -> Counter[int]:
    """Counts by row the group's allocations that the deployment is going to replace."""
    own = [each for each in live if each.group == group and each.id not in draft.stops]
    in_place = _in_place(job, group, (each.job for each in own))
    return Counter(draft.fleet.nodes.row_of[a.node_id] for a in own if not in_place[a.job.job_modify_index])


def _update_and_fill(draft: PlanDraft, placer: Placer, changes: GroupChanges) -> Steps:
    """Updates in place, replaces, and fills vacancies. What is replaced runs on until that has a place."""
    job, placements = placer.job, PlacementsDraft(draft, placer)
    if not changes.outdated:
        yield from fill(draft, placer, placements, changes.vacancies)
        return
    in_place, restarts, unproven = (
        _in_place(job, changes.group.name, changes.older_versions),
        changes.outdated,
        0,
    )
    if any(in_place.values()):
        restarts = []
        for vacancy in changes.outdated:
            alloc = cast(Allocation, vacancy.leaving)
            if not (in_place.get(alloc.job.job_modify_index) and placer.allows_staying(alloc)):
                restarts.append(vacancy)
            elif draft.may_change():
                draft.update(alloc)
                unproven += not alloc.healthy
    if changes.restarts is None:
        yield from fill(draft, placer, placements, restarts)
        yield from fill(draft, placer, placements, changes.vacancies)
        return
    # What this very plan leaves unproven counts too, or each new plan would take another healthy one.
    filled = yield from fill(draft, placer, placements, changes.vacancies)
    unproven += sum(not is_unproven(each.failed or each.leaving, job) for each in filled)
    yield from fill(draft, placer, placements, restarts, most=max(0, changes.restarts - unproven))


def _in_place(job: Job, group: str, older: Iterable[Job]) -> dict[int, bool]:
    """For each of these versions, whether its allocations can move to `job` without a restart."""
    versions = {each.job_modify_index: each for each in older}
    return {version: updates_in_place(old, job, group) for version, old in versions.items()}


def _plan_gang(draft: PlanDraft, job: Job, changes: JobChanges, live: list[Allocation]) -> Steps:
    fleet = draft.fleet
    draft.occupancy = occupancy_of(fleet.nodes, live)
    vacancies = {each.group.name: each.vacancies for each in changes.groups if each.vacancies}
    if changes.unwanted or any(each.outdated for each in changes.groups):
        if not changes.unwanted and not vacancies and all(_can_stay(draft, job, g) for g in changes.groups):
            draft.updates += (alloc.id for alloc in live)
        else:
            draft.stop(live, REPLACED)
            draft.partial = True  # the next plan places the new gang, or it waits and holds nothing
        return
    if changes.postponed or not vacancies:
        return

    wanted = {
        name: [fleet.nodes.row_of.get(each.failed.node_id) if each.failed else None for each in places]
        for name, places in vacancies.items()
    }
    queued = {name: len(places) for name, places in vacancies.items()}
    whole = demand_for(job, queued, fleet.nodes).unit
    if obstacle := draft.spending.obstacle(whole):
        draft.queued = queued
        first = next(group for group in job.task_groups if group.name in queued)
        draft.fall_short(draft.placer(job, first), queued[first.name], obstacle)
        return
    placer_for, home = partial(draft.placer, job), home_of(job, live, draft.state.nodes)
    place = partial(place_gang, fleet, draft.token, job, wanted, draft.occupancy, placer_for, home=home)
    picked = yield from place()
    if isinstance(picked, GangFailure) and (evictions := GangEvictions(draft, job, whole)).are_allowed:
        picked = yield from place(evictions)
    if isinstance(picked, GangFailure):
        draft.queued = queued
        draft.fail(picked.placer, picked.metrics)
        draft.escaped |= len(vacancies) > 1  # capacity for any other group may make way for this one
        return
    for name, (placer, picks) in picked.items():
        placements = PlacementsDraft(draft, placer)
        for vacancy, pick in zip(vacancies[name], picks, strict=True):
            if vacancy.failed:
                draft.stops[vacancy.failed.id] = RESCHEDULED
            placements.add(vacancy.alloc_index, *pick, vacancy.succession)


def _can_stay(draft: PlanDraft, job: Job, changes: GroupChanges) -> bool:
    placer = draft.placer(job, changes.group)
    outdated = [cast(Allocation, each.leaving) for each in changes.outdated]
    in_place = _in_place(job, changes.group.name, (each.job for each in outdated))
    return all(in_place.values()) and all(map(placer.allows_staying, outdated))


def _follow_up(draft: PlanDraft) -> None:
    def is_followed(alloc: Allocation) -> bool:
        followup = draft.state.evals.get(alloc.followup_eval_id)
        return followup is not None and followup.open and followup.id != draft.evaluation.id

    batches: list[list[tuple[int, str]]] = []
    for due_ns, alloc_id in sorted((due, each.id) for due, each in draft.postponed if not is_followed(each)):
        if not draft.may_change():
            break
        draft.changes += 1
        if not batches or due_ns - batches[-1][0][0] > FOLLOWUP_WINDOW_NS:
            batches.append([])
        batches[-1].append((due_ns, alloc_id))
    draft.followups += (Followup(batch[-1][0], tuple(alloc_id for _, alloc_id in batch)) for batch in batches)
