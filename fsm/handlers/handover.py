"""Holds a new allocation back until the one whose place it takes has ended.

Both are stored at once, so nothing else can take the room in between. The new one's node starts nothing
while it `is_held_back`. This is for groups that must never run twice, or that take over a disk, and for
those that take a single-writer volume over from any job.
"""

from collections.abc import Sequence

from corral.fsm.records.allocation import Allocation, Slot
from corral.fsm.resources.fit import Usage, taken_volume
from corral.fsm.store.state import State
from corral.fsm.store.transaction import Transaction

WAITING = "Waiting for the allocation that it replaces to end"


def hold_back(txn: Transaction, placed: Sequence[Allocation]) -> None:
    """Marks those of one group's new allocations whose place is not yet free."""
    for alloc in _waiting(txn.state, placed):
        txn.update_alloc(alloc.id, is_held_back=True, client_description=WAITING)


def release_held_back(txn: Transaction) -> None:
    """Lets those start whose predecessors the command has ended."""
    state = txn.state
    keys = set(state.held_back)
    changed = [each for each in txn.effects.allocs if not each.live]
    if not any(each.resources.volumes for each in changed):  # for a writer, any job may be waiting
        keys.intersection_update(each.job.key for each in changed)
    for key in sorted(keys):
        held = [state.allocs[each] for each in sorted(state.held_back[key])]
        waiting = {each.id for each in _waiting(state, held)}
        for alloc in (each for each in held if each.id not in waiting):
            txn.update_alloc(
                alloc.id, is_held_back=False, client_description="", alloc_modify_index=txn.index
            )


def _waiting(state: State, allocs: Sequence[Allocation]) -> list[Allocation]:
    """Returns those of one job's allocations that must not start yet."""
    leaving: dict[Slot, list[Allocation]] = {}
    if any(each.task_group.is_singleton or each.task_group.keeps_disk for each in allocs):
        for other in filter(_is_leaving, state.allocs_of_job(allocs[0].job.key)):
            leaving.setdefault(other.slot, []).append(other)
    writers = {each.node_id: Usage() for each in allocs if each.resources.volumes}
    for node_id, usage in writers.items():
        for other in filter(_is_leaving, state.open_allocs_on_node(node_id)):
            usage.add(other.resources)

    def must_wait(alloc: Allocation) -> bool:
        if alloc.resources.volumes and taken_volume(writers[alloc.node_id], alloc.resources):
            return True
        return any(_waits_for(alloc, other) for other in leaving.get(alloc.slot, ()))

    return list(filter(must_wait, allocs))


def _waits_for(alloc: Allocation, other: Allocation) -> bool:
    group = alloc.task_group
    if other.group != alloc.group:  # which may be the same one, under its last name
        return group.is_singleton and other.task_group.is_singleton and not alloc.job.group(other.group)
    return group.is_singleton or (group.keeps_disk and not other.is_unknown)  # a disk is not worth that wait


def _is_leaving(alloc: Allocation) -> bool:
    """Whether it is not live, but may still run."""
    return not (alloc.live or alloc.ended or alloc.is_held_back)
