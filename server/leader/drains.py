"""Decides the next step of each drain, from the state alone.

Services move a few at a time, and each runs on until its replacement has a place. Batch work is left to
finish, and system jobs go last. The drain is done when the node has reported them all ended, and
their disks have migrated. At its deadline, whatever is left is stopped.
"""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from corral.fsm.commands import AdvanceDrain
from corral.fsm.disks import is_leaving_its_node
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import JobKey
from corral.fsm.records.node import Node
from corral.fsm.store.effects import Effects
from corral.fsm.store.state import State
from corral.server.faults import Faults
from corral.server.io.clock import Clock
from corral.server.leader.controller import WriteCommand, wait_at_most
from corral.server.scheduler.plan.rollout import rollout_of

PAUSE_S = 0.05  # between rounds, so that one round serves many changes
LONGEST_SLEEP_S = 10.0
NAMED_IN_TROUBLE = 5

UNPLACED = "have nowhere to go, and run on until the deadline"
STALLED = "may not move, as their group's unhealthy or missing ones use up its migrate.max_parallel"
STOPPED_UNPLACED = "were stopped with nowhere to go"
DISKS_LEFT = "have ended, and their disks have yet to reach their replacements"

GroupKey = tuple[JobKey, str]


class Pace(NamedTuple):
    may_move: int  # how many more of a group
    is_stalled: bool  # none may, and nothing is under way that would change that


class Drains:
    def __init__(self, state: State, write: WriteCommand, clock: Clock, faults: Faults) -> None:
        self._faults = faults
        self._state = state
        self._write = write
        self._clock = clock
        self._draining = dict.fromkeys(node.id for node in state.nodes.values() if node.draining)
        self._news = asyncio.Event()

    def on_effects(self, effects: Effects) -> None:
        for node_id in effects.nodes:
            if (node := self._state.nodes.get(node_id)) and node.draining:
                self._draining[node_id] = None
            else:
                self._draining.pop(node_id, None)
        if self._draining:
            self._news.set()

    async def run(self) -> NoReturn:
        while True:
            self._news.clear()
            wait_s = LONGEST_SLEEP_S
            held_up: dict[GroupKey, Pace] = {}
            for node_id in list(self._draining):
                node, now_ns = self._state.nodes.get(node_id), self._clock.time_ns()
                # One after another, since each step uses up some of a group's `MaxParallel`.
                with self._faults.contained("drains", node_id):
                    if node and (step := next_step(self._state, node, now_ns, held_up)):
                        await self._write(step)
                    elif node and node.latest_drain and node.latest_drain.force_ns:
                        wait_s = min(wait_s, (node.latest_drain.force_ns - now_ns) / SECOND)
                await asyncio.sleep(0)
            await wait_at_most(self._clock, max(wait_s, 0.001), self._news)
            await self._clock.sleep(PAUSE_S)


def next_step(state: State, node: Node, now_ns: int, held_up: dict[GroupKey, Pace]) -> AdvanceDrain | None:
    """Returns a drain's next write, if any. `held_up` collects the groups that move no more this round."""
    if (drain := node.latest_drain) is None or not node.draining:
        return None
    left = [
        alloc
        for alloc in state.open_allocs_on_node(node.id)
        if not alloc.ended and not (drain.spec.ignore_system_jobs and alloc.job.is_system)
    ]
    live, name = [alloc for alloc in left if alloc.live], (node.id, drain.updated_ns)
    is_overdue = 0 < drain.force_ns <= now_ns
    if not left and not is_overdue and (trouble := _trouble(DISKS_LEFT, _disks_left(state, node))):
        return AdvanceDrain(*name, trouble=trouble) if trouble != drain.trouble else None
    if not left or is_overdue:
        stopped = _trouble(STOPPED_UNPLACED, (alloc for alloc in live if _lacks_room(state, alloc)))
        return AdvanceDrain(*name, stop=tuple(alloc.id for alloc in live), trouble=stopped, is_done=True)
    if all(alloc.job.type == "system" for alloc in left):
        return AdvanceDrain(*name, stop=tuple(alloc.id for alloc in live)) if live else None

    migrate: list[str] = []
    unplaced: list[Allocation] = []
    stalled: list[Allocation] = []
    for key, allocs in _services_by_group(live).items():
        waiting = [alloc for alloc in allocs if not alloc.migrate]
        pace = held_up.get(key) or pace_of(state, allocs[0])
        if pace.may_move > 0:
            migrate += (alloc.id for alloc in waiting[: pace.may_move])
        else:
            held_up[key] = pace
        if _lacks_room(state, allocs[0]):
            unplaced += (alloc for alloc in allocs if alloc.migrate or pace.may_move <= 0)
        elif pace.is_stalled:
            stalled += waiting
    trouble = "; ".join(filter(None, (_trouble(UNPLACED, unplaced), _trouble(STALLED, stalled))))
    is_news = migrate or trouble != drain.trouble
    return AdvanceDrain(*name, tuple(migrate), trouble=trouble) if is_news else None


def _disks_left(state: State, node: Node) -> list[Allocation]:
    if node.status == "down":
        return []
    leaving = (alloc for alloc in state.allocs_on_node(node.id) if is_leaving_its_node(state, alloc))
    return sorted(leaving, key=lambda alloc: (alloc.create_index, alloc.id))


def _services_by_group(allocs: Iterable[Allocation]) -> dict[GroupKey, list[Allocation]]:
    groups: dict[GroupKey, list[Allocation]] = {}
    for alloc in allocs:
        if alloc.job.type == "service":
            groups.setdefault((alloc.job.key, alloc.group), []).append(alloc)
    return groups


def pace_of(state: State, alloc: Allocation) -> Pace:
    """Says how many more of its group may move. The health of one on a draining node does not count."""
    job = state.job(alloc.job.key) or alloc.job
    group = job.group(alloc.group)
    live = [state.allocs[each] for each in state.live_slots(job.key, alloc.group).values()]
    if group is None or group.migrate is None:
        return Pace(len(live), is_stalled=False)
    count = group.count
    if rollout_of(job, state.deployment_of(job), group, live).is_held:  # new indexes stay empty meanwhile
        count = min(count, *((each.job.group(group.name) or group).count for each in live))
    missing = max(0, count - sum(not each.is_canary for each in live))

    nodes = (state.nodes[each.node_id] for each in live)
    starts_ns = {
        node.id: node.latest_drain.started_ns for node in nodes if node.latest_drain and node.draining
    }
    elsewhere = [each for each in live if each.node_id not in starts_ns and not each.migrate]
    under_way = sum(each.migrate for each in live) + sum(each.healthy is None for each in elsewhere)
    # A verdict is final, so one from before would hold up every drain for as long as its allocation runs.
    since_ns = min(starts_ns.values(), default=0)
    unhealthy = sum(each.healthy is False and each.create_time >= since_ns for each in elsewhere)
    may_move = group.migrate.max_parallel - missing - under_way - unhealthy
    return Pace(may_move, is_stalled=may_move <= 0 and not under_way)


def _lacks_room(state: State, alloc: Allocation) -> bool:
    summary = state.summaries.get(alloc.job.key)
    counts = summary.summary.get(alloc.group) if summary else None
    return alloc.job.type == "service" and counts is not None and counts.queued > 0


def _trouble(fate: str, allocs: Iterable[Allocation]) -> str:
    names = sorted(alloc.name for alloc in allocs)
    more = f" and {len(names) - NAMED_IN_TROUBLE} more" if len(names) > NAMED_IN_TROUBLE else ""
    return f"Allocations {fate}: {', '.join(names[:NAMED_IN_TROUBLE])}{more}" if names else ""
