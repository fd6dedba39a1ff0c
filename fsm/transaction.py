"""One command's way to write: it stamps records, and keeps summaries and effects in step."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from corral.fsm.effects import Effects
from corral.fsm.fit import Capacity
from corral.fsm.records.allocation import Allocation, ClientStatus
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import NO_RUN, BatchRun, GroupSummary, Job, JobKey, JobStatus, JobSummary
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import NodePool
from corral.fsm.state import TABLES, State

KEPT_VERSIONS = 20

_SUMMARY_FIELD: dict[ClientStatus, str] = {
    "pending": "starting",
    "running": "running",
    "complete": "complete",
    "failed": "failed",
    "lost": "lost",
}


class Transaction:
    """There is no rollback. A handler decides first, and refuses before its first write."""

    def __init__(self, state: State, now_ns: int, seed: bytes) -> None:
        self.state = state
        self.index = state.index + 1
        self.now_ns = now_ns
        self.effects = Effects()
        self._seed = seed
        # The jobs whose summary or status may have changed, each with changes by (group, count).
        self._tallies: dict[JobKey, Counter[tuple[str, str]]] = {}

    def new_ids(self, count: int) -> list[str]:
        """UUID-shaped, and the same on every server."""
        stream = hashlib.shake_128(self._seed).digest(16 * (count + 1))
        self._seed, text = stream[:16], stream[16:].hex()
        digits = (text[start : start + 32] for start in range(0, len(text), 32))
        return [f"{d[:8]}-{d[8:12]}-{d[12:16]}-{d[16:20]}-{d[20:]}" for d in digits]

    def put_namespace(self, namespace: Namespace) -> None:
        self.state.namespaces[namespace.name] = namespace
        self.effects.namespaces.append(namespace.name)

    def delete_namespace(self, name: str) -> None:
        del self.state.namespaces[name]
        self.effects.namespaces.append(name)

    def put_node_pool(self, pool: NodePool) -> None:
        self.state.node_pools[pool.name] = pool
        self.effects.node_pools.append(pool.name)

    def put_node(self, node: Node, capacity: Capacity) -> None:
        self.state.put_node(replace(node, modify_index=self.index), capacity)
        self.effects.nodes.append(node.id)

    def add_job_version(self, spec: Job) -> Job:
        older = self.state.job_versions.get(spec.key, ())
        job = replace(
            spec,
            version=older[0].version + 1 if older else 0,
            create_index=older[0].create_index if older else self.index,
            job_modify_index=self.index,
            submit_time=self.now_ns,
        )
        self.state.job_versions[job.key] = (job, *older[: KEPT_VERSIONS - 1])
        self._tally(job.key)
        return job

    def purge_job(self, key: JobKey) -> None:
        del self.state.job_versions[key]
        del self.state.summaries[key]
        self.effects.jobs.append(key)

    def note_plan(self, key: JobKey, queued: Mapping[str, int]) -> None:
        if summary := self.state.summaries.get(key):
            self.state.summaries[key] = replace(summary, plan_index=self.index)
            for name, group in summary.summary.items():
                if change := queued.get(name, 0) - group.queued:
                    self._tally(key)[name, "queued"] = change

    def update_run(self, key: JobKey, run: BatchRun) -> None:
        summary = self.state.summaries[key]
        self.state.summaries[key] = replace(
            summary, run=run, modify_index=self.index, status_index=self.index
        )
        self.effects.jobs.append(key)

    def add_eval(self, about: Job | Evaluation, triggered_by: str, **fields: Any) -> Evaluation:
        namespace, job_id = about.key if isinstance(about, Job) else about.job_key
        evaluation = Evaluation(
            id=self.new_ids(1)[0],
            namespace=namespace,
            job_id=job_id,
            type=about.type,
            priority=fields.pop("priority", 0) or about.priority,
            triggered_by=triggered_by,
            job_modify_index=about.job_modify_index,
            create_index=self.index,
            create_time=self.now_ns,
        )
        return self.update_eval(evaluation, **fields)

    def update_eval(self, evaluation: Evaluation, **changes: Any) -> Evaluation:
        evaluation = replace(evaluation, modify_index=self.index, modify_time=self.now_ns, **changes)
        self.state.put_eval(evaluation)
        self.effects.evals.append(evaluation)
        self._tally(evaluation.job_key)
        return evaluation

    def add_allocs(self, allocs: Sequence[Allocation]) -> None:
        """They are new, and of one group."""
        if allocs:
            self.state.add_allocs(allocs)
            self.effects.allocs.extend(allocs)
            self._count(allocs[0], len(allocs))

    def update_alloc(self, alloc_id: str, **changes: Any) -> Allocation:
        old = self.state.allocs[alloc_id]
        new = replace(old, modify_index=self.index, modify_time=self.now_ns, **changes)
        self.state.update_alloc(old, new)
        self.effects.allocs.append(new)
        if old.live and not new.live:
            self.effects.freed_nodes.append(old.node_id)
        self._count(old, -1)
        self._count(new, +1)
        return new

    def stop_alloc(self, alloc_id: str, reason: str) -> None:
        if self.state.allocs[alloc_id].desired_status == "run":
            self.update_alloc(
                alloc_id, desired_status="stop", desired_description=reason, alloc_modify_index=self.index
            )

    def delete_node(self, node_id: str) -> None:
        self.state.remove_node(node_id)
        self.effects.nodes.append(node_id)

    def delete_evals(self, evals: Sequence[Evaluation]) -> None:
        self.state.remove_evals(evals)
        self.effects.evals.extend(evals)

    def delete_allocs(self, allocs: Sequence[Allocation]) -> None:
        """A summary goes on counting those that ended."""
        self.state.remove_allocs(allocs)
        self.effects.allocs.extend(allocs)
        for alloc in allocs:
            if not alloc.ended:
                self._count(alloc, -1)

    def finish(self) -> None:
        for key, tally in self._tallies.items():
            if job := self.state.job(key):
                self._summarise(job, tally)
        self.state.index = self.index
        for table in TABLES:
            if getattr(self.effects, table):
                self.state.table_index[table] = self.index

    def _tally(self, key: JobKey) -> Counter[tuple[str, str]]:
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = Counter()
        return tally

    def _count(self, alloc: Allocation, change: int) -> None:
        key = alloc.job.key
        tally = self._tally(key)
        job = self.state.job(key)
        # What a purged job left behind does not count for a new job of the same name.
        if job is not None and job.create_index == alloc.job.create_index:
            tally[alloc.group, _SUMMARY_FIELD[alloc.client_status]] += change

    def _summarise(self, job: Job, tally: Counter[tuple[str, str]]) -> None:
        old = self.state.summaries.get(job.key)
        groups = {group.name: GroupSummary() for group in job.task_groups}
        groups.update(old.summary if old else {})
        for (name, count), change in tally.items():
            groups[name] = replace(groups[name], **{count: getattr(groups[name], count) + change})
        status = self._status(job)
        is_new = job.job_modify_index == self.index
        if old is None or old.status != status or is_new:
            status_index = self.index
        elif groups != old.summary:
            status_index = old.status_index
        else:
            return
        self.state.summaries[job.key] = JobSummary(
            namespace=job.namespace,
            job_id=job.id,
            status=status,
            summary=groups,
            create_index=job.create_index,
            modify_index=self.index,
            status_index=status_index,
            plan_index=old.plan_index if old else 0,
            run=old.run if old and (job.stop or not is_new) else NO_RUN,
        )
        self.effects.jobs.append(job.key)

    def _status(self, job: Job) -> JobStatus:
        if self.state.has_live_alloc(job.key):
            return "running"
        if not job.stop and (self.state.has_open_eval(job.key) or not job.schedulable):
            return "pending"
        return "dead"
