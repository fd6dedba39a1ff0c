"""The replicated tables and their indexes.

Anyone may read them. Only `Transaction` and a snapshot restore write, through the `put_` and `add_`
methods, which keep every index in step.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from sortedcontainers import SortedDict

from corral.fsm.fit import Capacity, Usage
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey, JobSummary
from corral.fsm.records.namespace import DEFAULT_NAMESPACE, Namespace
from corral.fsm.records.node import Node
from corral.fsm.requests import RecentRequests
from corral.fsm.tables import Groups, Ledger

Table = Literal["namespaces", "jobs", "nodes", "evals", "allocs"]
TABLES: tuple[Table, ...] = ("namespaces", "jobs", "nodes", "evals", "allocs")
FIRST_INDEX = 1


class State:
    def __init__(self) -> None:
        self.index = FIRST_INDEX  # rises with each command that is carried out
        self.epoch = 0  # the index of the last BeginEpoch
        self.table_index: dict[Table, int] = dict.fromkeys(TABLES, FIRST_INDEX)
        self.requests = RecentRequests()

        self.namespaces: SortedDict[str, Namespace] = SortedDict()
        self.job_versions: SortedDict[JobKey, tuple[Job, ...]] = SortedDict()  # newest first
        self.summaries: dict[JobKey, JobSummary] = {}
        self.nodes: SortedDict[str, Node] = SortedDict()
        self.evals: Ledger[Evaluation] = Ledger()
        self.allocs: Ledger[Allocation] = Ledger()

        # All below is derived from the tables, and not stored.
        self.capacity: dict[str, Capacity] = {}
        self.usage: dict[str, Usage] = {}
        self._evals_by_job: Groups[JobKey] = Groups()
        self._open_evals_by_job: Groups[JobKey] = Groups()
        self._allocs_by_job: Groups[JobKey] = Groups()
        self._allocs_by_node: Groups[str] = Groups()
        self._live: dict[JobKey, dict[str, dict[int, str]]] = {}  # group -> index -> allocation id

        self.namespaces[DEFAULT_NAMESPACE] = Namespace(
            DEFAULT_NAMESPACE, "Default shared namespace", create_index=FIRST_INDEX, modify_index=FIRST_INDEX
        )

    def job(self, key: JobKey) -> Job | None:
        versions = self.job_versions.get(key)
        return versions[0] if versions else None

    def evals_of_job(self, key: JobKey) -> list[Evaluation]:
        return [self.evals[each] for each in self._evals_by_job[key]]

    def open_evals(self) -> list[Evaluation]:
        ids = (each for key in self._open_evals_by_job for each in self._open_evals_by_job[key])
        return sorted(map(self.evals.__getitem__, ids), key=lambda each: (each.create_index, each.id))

    def has_open_eval(self, key: JobKey) -> bool:
        return key in self._open_evals_by_job

    def allocs_of_job(self, key: JobKey) -> list[Allocation]:
        return list(map(self.allocs.by_id.__getitem__, self._allocs_by_job[key]))

    def allocs_on_node(self, node_id: str) -> list[Allocation]:
        return list(map(self.allocs.by_id.__getitem__, self._allocs_by_node[node_id]))

    def has_live_alloc(self, key: JobKey) -> bool:
        return key in self._live

    def live_indexes(self, key: JobKey, group: str) -> Mapping[int, str]:
        """The id of the live allocation at each index of a group."""
        return self._live.get(key, {}).get(group, {})

    def put_node(self, node: Node, capacity: Capacity) -> None:
        self.nodes[node.id] = node
        self.capacity[node.id] = capacity
        self.usage.setdefault(node.id, Usage())

    def put_eval(self, evaluation: Evaluation) -> None:
        key = evaluation.job_key
        if self.evals.get(evaluation.id) is None:
            self.evals.add([evaluation])
            self._evals_by_job.add(key, evaluation.id)
        else:
            self.evals.update(evaluation)
        if evaluation.open:
            self._open_evals_by_job.add(key, evaluation.id)
        else:
            self._open_evals_by_job.discard(key, evaluation.id)

    def add_allocs(self, allocs: Sequence[Allocation]) -> None:
        self.allocs.add(allocs)
        for alloc in allocs:
            key = alloc.job.key
            self._allocs_by_job.add(key, alloc.id)
            self._allocs_by_node.add(alloc.node_id, alloc.id)
            if alloc.live:
                self.usage[alloc.node_id].add(alloc.resources)
                self._live.setdefault(key, {}).setdefault(alloc.group, {})[alloc.index] = alloc.id

    def update_alloc(self, old: Allocation, new: Allocation) -> None:
        """An allocation keeps its node, index and resources, and never comes back to life."""
        self.allocs.update(new)
        if old.live and not new.live:
            self.usage[old.node_id].remove(old.resources)
            groups = self._live[old.job.key]
            del groups[old.group][old.index]
            if not groups[old.group]:
                del groups[old.group]
            if not groups:
                del self._live[old.job.key]
