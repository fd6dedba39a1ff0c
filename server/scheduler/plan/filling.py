"""Finds a place for each vacancy of a group."""

from collections.abc import Collection, Generator, Iterable
from itertools import groupby, islice, repeat

import numpy as np
from msgspec.structs import replace

from corral.fsm.records.job import TaskGroup
from corral.fsm.records.rules import Constraint
from corral.fsm.resources.holdings import Holding
from corral.fsm.resources.volumes import claim_keys, group_at
from corral.server.scheduler.fleet.columns import Score
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.place.placer import MANY, RESCHEDULE_PENALTY, Placer, with_pauses
from corral.server.scheduler.plan.allowance import LIMIT
from corral.server.scheduler.plan.draft import MIGRATED, REPLACED, RESCHEDULED, PlacementsDraft, PlanDraft
from corral.server.scheduler.plan.preemptor import preemptor_for
from corral.server.scheduler.plan.reconcile import Vacancy

# For the node on which an index has its data. Work that only shares a volume leaves one that it fails on.
OWN_DATA_BONUS, SHARED_DATA_BONUS = 100.0, RESCHEDULE_PENALTY - 0.5


def fill(
    draft: PlanDraft,
    placer: Placer,
    placements: PlacementsDraft,
    vacancies: Collection[Vacancy],
    most: int | None = None,
) -> Generator[None, None, list[Vacancy]]:
    """Fills up to `most` of the vacancies, and returns those that it filled."""
    if not placer.group.is_stateful:
        return (yield from _fill_alike(draft, placer, placements, vacancies, most))
    wanted = len(vacancies) if most is None else min(most, len(vacancies))
    queued = draft.queued[placer.group.name]
    filled: list[Vacancy] = []
    for (group, home), alike in groupby(vacancies, lambda each: _needs_of(draft, placer, each)):
        if len(filled) == wanted or not draft.may_change():
            break
        own = draft.placer(
            placer.job, group, bias=None if home is None else _drawn_to(draft.fleet.nodes, group, home)
        )
        filled += yield from _fill_alike(draft, own, placements, list(alike), wanted - len(filled))
        yield
    draft.queued[placer.group.name] = queued + wanted - len(filled)
    return filled


def _needs_of(draft: PlanDraft, placer: Placer, vacancy: Vacancy) -> tuple[TaskGroup, int | None]:
    """Returns the group as this index needs it, and the row of the node on which it last ran."""
    state, group = draft.state, group_at(placer.group, vacancy.alloc_index)
    claims = filter(None, map(state.volume_claims.get, claim_keys(placer.job, group, vacancy.alloc_index)))
    if held := tuple(Constraint("${node.unique.id}", "=", claim.node_id) for claim in claims):
        group = replace(group, constraints=group.constraints + held)
    before = state.allocs.get(vacancy.succession.alloc_id) if vacancy.succession else None
    return group, draft.fleet.nodes.row_of.get(before.node_id) if before else None


def _drawn_to(table: NodeTable, group: TaskGroup, row: int) -> Score:
    bonus = OWN_DATA_BONUS if group.keeps_disk or group.is_singleton else SHARED_DATA_BONUS
    return lambda nodes: bonus * (np.arange(len(table))[nodes.rows] == row)


def _fill_alike(
    draft: PlanDraft,
    placer: Placer,
    placements: PlacementsDraft,
    vacancies: Collection[Vacancy],
    most: int | None = None,
) -> Generator[None, None, list[Vacancy]]:
    """Does the same for vacancies that one placer serves."""
    left = len(vacancies) if most is None else min(most, len(vacancies))
    if not left:
        return []
    spending, each = draft.spending, draft.holding_of(placer)
    filled: list[Vacancy] = []
    while left - len(filled) >= MANY and not placements.keeps_scores:
        most = spending.affordable(each, min(left - len(filled), draft.changes_left))
        next_ones = islice(vacancies, len(filled), len(filled) + most)
        filled += (more := (yield from _fill_fresh(placer, placements, next_ones)))
        spending.spend(each, len(more))
        if len(more) < MANY:
            break
    left -= len(filled)
    row_of, is_full, obstacle = draft.fleet.nodes.row_of, False, ""
    preemptor = None
    for vacancy in islice(vacancies, len(filled), None) if left else ():
        failed, leaving = vacancy.failed, vacancy.leaving
        if not left or not draft.may_change():
            break
        if leaving and not spending.allows_exchange(each, Holding.of(leaving.resources)):
            obstacle = LIMIT
            continue
        if leaving:
            pick = yield from with_pauses(placer, placer.replace, leaving)
        elif is_full:
            continue
        elif cause := spending.obstacle(each):
            obstacle, is_full = cause, True
            continue
        else:
            pick = yield from with_pauses(
                placer, placer.place, row_of.get(failed.node_id) if failed else None
            )
        if pick is None:
            preemptor = preemptor or preemptor_for(draft, placer)
        if pick is None and preemptor and leaving:
            placer.assume_stopped(leaving)
            if (pick := (yield from preemptor.place())) is None:
                placer.assume_running(leaving)
                draft.fleet.recount([leaving.node_id])  # which may have happened during the search
        elif pick is None and preemptor:
            pick = yield from preemptor.place()
        if pick is None:
            is_full = is_full or not leaving
            continue
        if failed:
            draft.stops[failed.id] = RESCHEDULED
        elif leaving:
            draft.stops[leaving.id] = MIGRATED if leaving.migrate else REPLACED
        if leaving:
            spending.exchange(each, Holding.of(leaving.resources))
        else:
            spending.spend(each)
        placements.add(vacancy.alloc_index, *pick, vacancy.succession, placer.last_score)
        filled.append(vacancy)
        left -= 1
    draft.queued[placer.group.name] += left
    if left and draft.may_change():
        draft.fall_short(placer, draft.queued[placer.group.name], obstacle)
    yield from repeat(None, placer.passes_owed)
    return filled


def _fill_fresh(
    placer: Placer, placements: PlacementsDraft, vacancies: Iterable[Vacancy]
) -> Generator[None, None, list[Vacancy]]:
    """Fills at once the first vacancies that take over from no other allocation, and returns them."""
    fresh = []
    for each in vacancies:
        if each.succession is not None:
            break
        fresh.append(each)
    picks = yield from with_pauses(placer, placer.place_many, len(fresh))
    del fresh[len(picks.rows) :]
    placements.extend([each.alloc_index for each in fresh], picks)
    return fresh
