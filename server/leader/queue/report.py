"""Says where each waiting job stands, why it waits, and when it may start."""

import asyncio
import heapq
from collections import Counter
from collections.abc import Iterable

from corral.fsm import shares
from corral.fsm.resources.holdings import NOTHING, Holding
from corral.fsm.store.state import State
from corral.server.leader.queue.blocked import BlockedEvals
from corral.server.leader.queue.demand_queues import DemandQueue
from corral.server.leader.queue.line import Waiting
from corral.server.leader.queue.reservations import next_unit
from corral.server.queue_messages import AskQueue, Holder, QueueEntry, QueueReport, TeamEntry, WaitReason
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.place.demand import cluster_size
from corral.server.scheduler.place.earliest import Opening, earliest_opening
from corral.server.scheduler.place.placer import finish

MAX_ENTRIES = 1000
MAX_FORESEEN = 50_000  # allocations, running or queued. Beyond them, no start is estimated
MAX_HOLDERS = 10
MAX_SEARCHED = 16  # demands of a listing for which room is sought. The rest are judged by the cluster's sums
STEPS_PER_TURN = 200


class _Forecast:
    """Starts the waiting work in order, in the cluster as one pool, as the running work ends."""

    def __init__(self, free: Holding, ends: list[tuple[int, Holding]], now_ns: int) -> None:
        self._free, self._ends, self._now_ns = free, ends, now_ns
        self._steps_left = MAX_FORESEEN - len(ends)
        self._room = free.plus(Holding.total(each for _, each in ends)) if self._steps_left > 0 else None
        heapq.heapify(ends)

    def rules_out(self, unit: Holding) -> bool:
        """Whether it would not fit even if all batch work ended."""
        return self._room is not None and self._room.holds(unit) < 1

    def start(self, waiting: Waiting, not_before_ns: int) -> int:
        """Returns when its first allocation starts, or 0."""
        demand, first_ns = waiting.demand, 0
        for _ in range(1 if demand.is_gang else min(demand.allocations, STEPS_PER_TURN)):
            self._steps_left -= 1
            self._now_ns = max(self._now_ns, not_before_ns)
            while self._ends and self._free.holds(demand.unit) < 1:
                end_ns, freed = heapq.heappop(self._ends)
                self._now_ns, self._free = max(self._now_ns, end_ns), self._free.plus(freed)
            if self._steps_left < 0 or self._free.holds(demand.unit) < 1:
                self._steps_left = -1
                break
            self._free, first_ns = self._free.minus(demand.unit), first_ns or self._now_ns
            if demand.run_ns:
                heapq.heappush(self._ends, (self._now_ns + demand.run_ns, demand.unit))
        if demand.allocations > STEPS_PER_TURN and not demand.is_gang:
            self._steps_left = -1
        return first_ns


async def queue_report(
    state: State, fleet: Fleet, blocked: BlockedEvals, asked: AskQueue, now_ns: int
) -> QueueReport:
    kept, teams, line = await blocked.reservation(), blocked.teams, blocked.line
    awaited, hopeless = blocked.reservations.awaited, set(blocked.head.hopeless)
    forecast, ahead = await _forecast(state, fleet, now_ns), dict[str, Holding]()
    entries: list[QueueEntry] = []
    openings: dict[DemandQueue[Waiting], Opening | None] = {}
    in_order = line.walk(lambda team: ahead.get(team, NOTHING), lambda *_: False, ())
    for place, waiting in enumerate(filter(None, in_order) if asked.job in (None, *line.by_job) else (), 1):
        (team, _), demand, is_head = waiting.key, waiting.demand, bool(kept and kept.job == waiting.key)
        is_listed = team in asked.namespaces and asked.job in (None, waiting.key)
        reason: WaitReason = "resources" if is_head else "turn"
        holders = awaited if is_head else ()
        if not await blocked.headroom.allows(waiting.key, demand, waiting.rank):
            reason = "limit"
        elif (
            waiting.queue in hopeless
            or not fleet.has_batch_work(state)
            or (not is_head and forecast.rules_out(demand.unit))
        ):
            reason = "no-room"
        elif is_listed and not is_head and (job := state.job(waiting.key)):
            if waiting.queue not in openings and len(openings) < MAX_SEARCHED:
                search = earliest_opening(state, fleet, job, next_unit(state, job), now_ns, ())
                openings[waiting.queue] = await finish(search)
            if opening := openings.get(waiting.queue):
                holders = tuple(each.id for each in opening.awaited) if asked.job else ()
            elif waiting.queue in openings:
                reason = "no-room"
        start_ns = 0
        if reason in ("resources", "turn"):
            promised_ns = kept.start_ns if kept and is_head else 0
            start_ns = max(promised_ns, forecast.start(waiting, promised_ns))
            ahead[team] = ahead.get(team, NOTHING).plus(demand.unit)
        if is_listed:
            evaluation, is_firm = waiting.evaluation, bool(is_head and kept and kept.is_firm)
            entries.append(
                QueueEntry(
                    place,
                    *waiting.key,
                    evaluation.priority,
                    demand.allocations,
                    demand.unit.as_mapping(),
                    demand.run_ns,
                    evaluation.waiting_since or evaluation.create_time,
                    reason,
                    start_ns,
                    is_firm,
                    _holders(state, holders),
                    len(kept.by_node) if kept and is_head else 0,
                )
            )
        if len(entries) >= (1 if asked.job else MAX_ENTRIES):
            break
        if place % STEPS_PER_TURN == 0:
            await asyncio.sleep(0)
    counts = Counter(team for team, _ in line.by_job)
    listed = [
        TeamEntry(
            name,
            shares.share_of(state, name),
            state.holdings.of_namespace(name).as_mapping(),
            teams.standing(name).use,
            counts[name],
        )
        for name in asked.namespaces
    ]
    return QueueReport(sum(counts[name] for name in asked.namespaces), entries, listed)


async def _forecast(state: State, fleet: Fleet, now_ns: int) -> _Forecast:
    """Work without a time limit is taken to run for as long again as it has."""
    ends: list[tuple[int, Holding]] = []
    for job in filter(None, map(state.job, state.holdings.batch_jobs())):
        for group in job.task_groups:
            for alloc in map(state.allocs.__getitem__, state.live_slots(job.key, group.name).values()):
                if len(ends) < MAX_FORESEEN:
                    ends.append((alloc.due_ns or 2 * now_ns - alloc.create_time, Holding.of(alloc.resources)))
        if len(ends) >= MAX_FORESEEN:
            break
        await asyncio.sleep(0)
    held = Holding.total(map(state.holdings.of_namespace, state.namespaces))
    return _Forecast(cluster_size(fleet.nodes).minus(held), ends, now_ns)


def _holders(state: State, alloc_ids: Iterable[str]) -> list[Holder]:
    by_job = Counter(alloc.job.key for alloc in map(state.allocs.get, alloc_ids) if alloc and alloc.live)
    return [Holder(*key, count) for key, count in by_job.most_common(MAX_HOLDERS)]
