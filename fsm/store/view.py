"""Read-only views of the state, for asking what would happen: explanations, dry runs and reservations."""

from collections.abc import Mapping
from copy import copy
from typing import Self

from msgspec.structs import replace

from corral.fsm.records.job import Job
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.resources.fit import Capacity, Usage
from corral.fsm.store.schema import SCHEMAS
from corral.fsm.store.state import State

_TABLES_FOR_SCHEDULING = "namespaces", "node_pools", "volume_claims"
_TABLES_ONLY_WRITTEN = "job_usage", "team_usage"


class StateView:
    """The nodes, and what is in use on them. It reads through to the state, so it is for the event loop."""

    def __init__(self, state: State) -> None:
        self.nodes: Mapping[str, Node] = state.nodes
        self.capacity: Mapping[str, Capacity] = state.capacity
        self.usage: Mapping[str, Usage] = state.usage
        self.scheduler_config = state.scheduler_config
        self.node_pools: Mapping[str, NodePool] = state.node_pools

    def overlay(self, usage: Mapping[str, Usage]) -> Self:
        """Returns the view as it would be if the nodes held just `usage`, and work were packed tightly."""
        view = copy(self)
        view.usage, view.scheduler_config, view.node_pools = usage, SchedulerConfig(), {}
        return view


class JobView(StateView):
    """All that scheduling one job reads, at one moment, for any thread. Other jobs show only as usage."""

    def __init__(self, state: State, job: Job, *, with_victims: bool = False) -> None:
        """`with_victims` adds the allocations that the job may evict, which `fork` needs to preempt."""
        self.nodes, self.capacity = dict(state.nodes.items()), dict(state.capacity)
        self.usage = {node_id: usage.copy() for node_id, usage in state.usage.items()}
        self.scheduler_config, self.job = state.scheduler_config, job
        self.node_pools = dict(state.node_pools)
        self.allocs, self.summary = state.allocs_of_job(job.key), state.summaries.get(job.key)
        self._index, self._feature_level = state.index, state.feature_level
        self._versions = state.job_versions.get(job.key, ())
        named = filter(None, (state.job((job.namespace, each.job)) for each in job.after))
        self._related = [(each, state.summaries[each.key]) for each in named if each.key != job.key]
        self._held = state.holdings.of_namespace(job.namespace)
        self._deployments = state.deployments_of_job(job.key)
        self._tables = {name: list(state.table(name).values()) for name in _TABLES_FOR_SCHEDULING}
        self.volume_claims = {
            (each.namespace, each.id): each for each in state.volume_claims.where("job", job.key)
        }
        may_evict = with_victims and state.scheduler_config.lets_preempt(job)
        self._all_allocs = list(state.allocs.by_id.values()) if may_evict else []

    def fork(self) -> State:
        """Returns a state of its own that starts from this view, to apply the job's commands to."""
        state, job = State(), self.job
        state.index, state.feature_level = self._index, self._feature_level
        state.scheduler_config = self.scheduler_config
        for name in SCHEMAS.keys() - {*self._tables, *_TABLES_ONLY_WRITTEN}:
            delattr(state, name)  # so that to read one is an error, and not a wrong answer
        for name, records in self._tables.items():
            for record in records:
                state.table(name).put(record)
        if self.summary:
            state.put_versions(self._versions)
            state.summaries[job.key] = self.summary
        for other, summary in self._related:
            state.put_versions((other,))
            state.summaries[other.key] = summary
        for deployment in self._deployments:
            state.put_deployment(deployment)
        for node in self.nodes.values():
            state.put_node(node, self.capacity[node.id])
        lower = (each for each in self._all_allocs if each.job.priority < job.priority and each.live)
        state.add_allocs([*self.allocs, *(each for each in lower if each.job.key != job.key)])
        state.holdings.add(replace(job, id=""), self._held.minus(state.holdings.of_namespace(job.namespace)))
        state.usage.update((node_id, usage.copy()) for node_id, usage in self.usage.items())
        return state
