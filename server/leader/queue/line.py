"""The blocked evaluations of all teams, and a way through them in the queue's order."""

import heapq
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial

from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import JobKey
from corral.fsm.resources.holdings import Holding
from corral.server.leader.queue.demand_queues import DemandQueue, DemandQueues
from corral.server.leader.queue.ranks import Rank
from corral.server.leader.queue.teams import Standing, Teams
from corral.server.scheduler.place.demand import Demand

_ALONE = Standing(0, 0.0)  # any would do, for a team that is compared with no other


@dataclass(slots=True)
class Waiting:
    evaluation: Evaluation
    rank: Rank
    queue: DemandQueue["Waiting"]
    key: JobKey
    demand: Demand


class Line:
    """Holds at most one evaluation of each job."""

    def __init__(self, teams: Teams) -> None:
        self.by_job: dict[JobKey, Waiting] = {}
        self.by_team: dict[str, DemandQueues[Waiting]] = {}
        self._teams = teams

    def add(self, evaluation: Evaluation, demand: Demand, rank: Rank) -> None:
        if is_alone := (name := evaluation.namespace) not in self.by_team:
            self.by_team[name] = DemandQueues()
        self._teams.waits(name, evaluation.waiting_since or evaluation.create_time, is_alone=is_alone)
        queue = self.by_team[name].queue_for(demand, rank)
        self.by_job[evaluation.job_key] = queue.members[rank] = Waiting(
            evaluation, rank, queue, evaluation.job_key, queue.demand
        )

    def move(self, waiting: Waiting, rank: Rank) -> None:
        """Gives another rank to one that still waits."""
        if self.by_job.get(waiting.key) is waiting:
            members = waiting.queue.members
            members[rank], waiting.rank = members.pop(waiting.rank), rank
            waiting.queue.bucket.first = min(waiting.queue.bucket.first, rank)

    def remove(self, key: JobKey) -> Waiting | None:
        if waiting := self.by_job.pop(key, None):
            self.by_team[key[0]].remove(waiting.rank, waiting.queue)
            if not self.by_team[key[0]]:
                del self.by_team[key[0]]
        return waiting

    def walk(
        self,
        granted_to: Callable[[str], Holding],
        cannot_fit: Callable[[str, Demand], bool],
        given_up: Container[DemandQueue[Waiting]],
        wants_more: Callable[[Waiting], bool] = lambda _: False,
    ) -> Iterator[Waiting | None]:
        """Yields each in its turn, and again for as long as it `wants_more`. Standings may change between.

        `granted_to` gives what a team is to be counted as holding besides. `cannot_fit` judges a bound on
        many of a team's demands. None comes now and then, for a caller that pauses. Evaluations may come and
        go meanwhile.
        """

        is_alone = len(self.by_team) == 1

        def standing_of(team: str, asked: Holding | None = None) -> Standing:
            return _ALONE if is_alone else self._teams.standing(team, granted_to(team), asked)

        heads: list[tuple[Standing, Rank, str, Waiting | None]]
        heads = [(standing_of(name), queues.first, name, None) for name, queues in self.by_team.items()]
        heapq.heapify(heads)
        walks: dict[str, Iterator[Waiting | None]] = {}
        while heads:
            _, _, name, waiting = heapq.heappop(heads)
            if waiting and self.by_job.get(waiting.key) is waiting:
                yield waiting
                if wants_more(waiting):
                    heapq.heappush(
                        heads, (standing_of(name, waiting.demand.unit), waiting.rank, name, waiting)
                    )
                    continue
            if name not in walks and (queues := self.by_team.get(name)):
                walks[name] = queues.walk(partial(cannot_fit, name), given_up)
            for following in walks.get(name, ()):
                if following:
                    standing = standing_of(name, following.demand.unit)
                    heapq.heappush(heads, (standing, following.rank, name, following))
                    break
                yield None
