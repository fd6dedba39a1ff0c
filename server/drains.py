"""Decides the next step of each drain, from the state alone.

Services move a few at a time, and each runs on until its replacement has a place. Batch work is left to
finish, and system jobs go last. The drain is done when the node has reported them all ended. At its
deadline, whatever is left is stopped.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NoReturn

from corral.fsm.commands import AdvanceDrain, Command, Outcome
from corral.fsm.effects import Effects
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import SECOND
from corral.fsm.records.node import Node
from corral.fsm.state import State
from corral.server.clock import Clock

PAUSE_S = 0.05  # between rounds, so that one round serves many changes
LONGEST_SLEEP_S = 10.0
NAMED_IN_TROUBLE = 5


class Drains:
    def __init__(self, state: State, write: Callable[[Command], Awaitable[Outcome]], clock: Clock) -> None:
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
            for node_id in list(self._draining):
                node, now_ns = self._state.nodes.get(node_id), self._clock.time_ns()
                # One after another, since each step uses up some of a group's `MaxParallel`.
                if node and (step := next_step(self._state, node, now_ns)):
                    await self._write(step)
                elif node and node.latest_drain and node.latest_drain.force_ns:
                    wait_s = min(wait_s, (node.latest_drain.force_ns - now_ns) / SECOND)
                await asyncio.sleep(0)
            with contextlib.suppress(TimeoutError):
                async with self._clock.timeout(max(wait_s, 0.001)):
                    await self._news.wait()
            await self._clock.sleep(PAUSE_S)


def next_step(state: State, node: Node, now_ns: int) -> AdvanceDrain | None:
    if (drain := node.latest_drain) is None or not node.draining:
        return None
    left = [
        alloc
        for alloc in state.allocs_on_node(node.id)
        if not alloc.ended and not (drain.spec.ignore_system_jobs and alloc.job.is_system)
    ]
    live, name = [alloc for alloc in left if alloc.live], (node.id, drain.updated_ns)
    if not left or 0 < drain.force_ns <= now_ns:
        stranded = _trouble(state, live, "were stopped with nowhere to go")
        return AdvanceDrain(*name, stop=tuple(alloc.id for alloc in live), trouble=stranded, is_done=True)
    if all(alloc.job.type == "system" for alloc in left):
        return AdvanceDrain(*name, stop=tuple(alloc.id for alloc in live)) if live else None

    migrate, may_move = [], {}
    for alloc in live:
        if alloc.job.type == "service" and not alloc.migrate:
            if (key := (alloc.job.key, alloc.group)) not in may_move:
                may_move[key] = _may_move(state, alloc)
            if may_move[key] > 0:
                may_move[key] -= 1
                migrate.append(alloc.id)
    trouble = _trouble(state, live, "have nowhere to go, and run on until the deadline")
    return (
        AdvanceDrain(*name, tuple(migrate), trouble=trouble) if migrate or trouble != drain.trouble else None
    )


def _may_move(state: State, alloc: Allocation) -> int:
    """How many more of its group. One that waits on a draining node is not counted, healthy or not."""
    job = state.job(alloc.job.key) or alloc.job
    group = job.group(alloc.group)
    live = [state.allocs[each] for each in state.live_slots(job.key, alloc.group).values()]
    if group is None or group.migrate is None:
        return len(live)
    missing = max(0, group.count - sum(not each.is_canary for each in live))
    unsettled = sum(each.migrate or not (each.healthy or state.nodes[each.node_id].draining) for each in live)
    return group.migrate.max_parallel - missing - unsettled


def _trouble(state: State, live: list[Allocation], fate: str) -> str:
    def is_stuck(alloc: Allocation) -> bool:
        summary = state.summaries.get(alloc.job.key)
        counts = summary.summary.get(alloc.group) if summary else None
        return alloc.migrate and counts is not None and counts.queued > 0

    names = sorted(alloc.name for alloc in live if is_stuck(alloc))
    more = f" and {len(names) - NAMED_IN_TROUBLE} more" if len(names) > NAMED_IN_TROUBLE else ""
    return f"Allocations {fate}: {', '.join(names[:NAMED_IN_TROUBLE])}{more}" if names else ""
