"""One command's way to write: it stamps records, and keeps summaries and effects in step."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from corral.fsm.acl import AclTables
from corral.fsm.effects import Effects
from corral.fsm.fit import Capacity
from corral.fsm.records.allocation import Allocation, ClientStatus
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import NO_RUN, GroupSummary, Job, JobKey, JobSummary, ScalingEvent
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.records.variable import Variable
from corral.fsm.state import TABLES, State

KEPT_VERSIONS = 20  # and any that has a tag, and the last stable one

_UUID_PARTS = re.compile("(.{8})(.{4})(.{4})(.{4})(.{12})")

_SUMMARY_FIELD: dict[ClientStatus, str] = {
    "pending": "starting",
    "running": "running",
    "complete": "complete",
    "failed": "failed",
    "lost": "lost",
}

_Tally = defaultdict[tuple[str, str], int]


class Transaction:
    """There is no rollback. A handler decides first, and refuses before its first write."""

    def __init__(self, state: State, now_ns: int, seed: bytes) -> None:
        self.state = state
        self.index = state.index + 1
        self.now_ns = now_ns
        self.effects = Effects()
        self._seed = seed
        self._has_version = False
        # The jobs whose summary or status may have changed, each with changes by (group, count).
        self._tallies: dict[JobKey, _Tally] = {}

    def new_ids(self, count: int) -> list[str]:
        """UUID-shaped, and the same on every server."""
        stream = hashlib.shake_128(self._seed).digest(16 * (count + 1))
        self._seed, text = stream[:16], stream[16:].hex()
        return list(map("-".join, _UUID_PARTS.findall(text)))

    def put_namespace(self, namespace: Namespace) -> None:
        self.state.namespaces[namespace.name] = namespace
        self.effects.namespaces.append(namespace.name)

    def delete_namespace(self, name: str) -> None:
        del self.state.namespaces[name]
        self.effects.namespaces.append(name)

    def put_node_pool(self, pool: NodePool) -> None:
        self.state.node_pools[pool.name] = pool
        self.effects.node_pools.append(pool.name)

    def delete_node_pool(self, name: str) -> None:
        self.effects.deleted_node_pools.append(self.state.node_pools.pop(name))
        self.effects.node_pools.append(name)

    def put_variable(self, variable: Variable) -> None:
        self.state.variables[variable.key] = variable
        self.effects.variables.append(variable.key)

    def delete_variable(self, variable: Variable) -> None:
        del self.state.variables[variable.key]
        self.effects.variables.append(variable.key)

    def change_acl(self) -> AclTables:
        self.effects.acl = True
        return self.state.acl

    def put_scheduler_config(self, config: SchedulerConfig) -> None:
        self.state.scheduler_config = config
        self.effects.scheduler_config = True

    def put_node(self, node: Node, capacity: Capacity) -> None:
        self.state.put_node(replace(node, modify_index=self.index), capacity)
        self.effects.nodes.append(node.id)

    def add_job_version(self, spec: Job) -> Job:
        if self._has_version:
            self.index += 1  # an index names one version, and one report can roll back several jobs
        self._has_version = True
        older = self.state.job_versions.get(spec.key, ())
        job = replace(
            spec,
            version=older[0].version + 1 if older else 0,
            create_index=older[0].create_index if older else self.index,
            job_modify_index=self.index,
            submit_time=self.now_ns,
        )
        summary = self.state.summaries.get(job.key) or JobSummary(
            *job.key, "pending", {}, job.create_index, 0, 0
        )
        stable = next((each for each in older if summary.notes_on(each.version).stable), None)
        kept = [
            each
            for place, each in enumerate(older, 2)
            if place <= KEPT_VERSIONS or each is stable or summary.notes_on(each.version).tag
        ]
        self.state.put_versions((job, *kept))
        self.state.summaries[job.key] = summary
        self.update_summary(
            job.key,
            summary={group.name: GroupSummary() for group in job.task_groups} | dict(summary.summary),
            run=summary.run if job.stop else NO_RUN,
            notes={
                each.version: summary.notes[each.version] for each in kept if each.version in summary.notes
            },
        )
        self._tally(job.key)
        return job

    def purge_job(self, key: JobKey) -> None:
        self.effects.deleted_jobs.append((self.state.job_versions[key][0], self.state.summaries[key]))
        self.state.remove_job(key)
        self.effects.jobs.append(key)

    def note_plan(self, key: JobKey, queued: Mapping[str, int]) -> None:
        if summary := self.state.summaries.get(key):
            self.void_plans(key)
            for name, group in summary.summary.items():
                if change := queued.get(name, 0) - group.queued:
                    self._tally(key)[name, "queued"] = change

    def void_plans(self, key: JobKey) -> None:
        """Any that was made before this command will be refused."""
        self.state.summaries[key] = replace(self.state.summaries[key], plan_index=self.index)

    def update_summary(self, key: JobKey, **changes: Any) -> None:
        """Of what shows in the job itself. Its counts and status look after themselves."""
        summary = self.state.summaries[key]
        self.state.summaries[key] = replace(
            summary, modify_index=self.index, status_index=self.index, **changes
        )
        self.effects.jobs.append(key)

    def note_version(self, key: JobKey, version: int, **changes: Any) -> None:
        summary = self.state.summaries[key]
        self.update_summary(
            key, notes={**summary.notes, version: replace(summary.notes_on(version), **changes)}
        )

    def note_scaling(self, key: JobKey, group: str, event: ScalingEvent, most: int) -> None:
        events = self.state.summaries[key].scaling_events
        self.update_summary(key, scaling_events={**events, group: (event, *events.get(group, ()))[:most]})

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
        """They are new, and of one group and version. All are canaries, or none is."""
        if allocs:
            self.state.add_like_allocs(allocs)
            self.effects.allocs.extend(allocs)
            self._count(allocs[0], len(allocs))

    def update_alloc(self, alloc_id: str, **changes: Any) -> Allocation:
        old = self.state.allocs[alloc_id]
        new = replace(old, modify_index=self.index, modify_time=self.now_ns, **changes)
        self.effects.services += self.state.update_alloc(old, new)
        self.effects.allocs.append(new)
        if old.live and not new.live:
            self.effects.freed_nodes.append(old.node_id)
        self._count(old, -1)
        self._count(new, +1)
        return new

    def stop_alloc(self, alloc_id: str, reason: str, **changes: Any) -> None:
        if self.state.allocs[alloc_id].desired_status == "run":
            self.update_alloc(
                alloc_id,
                desired_description=reason,
                alloc_modify_index=self.index,
                **{"desired_status": "stop", **changes},
            )

    def update_deployment(self, deployment: Deployment, **changes: Any) -> Deployment:
        deployment = replace(deployment, modify_index=self.index, modify_time=self.now_ns, **changes)
        self.state.put_deployment(deployment)
        self.effects.deployments.append(deployment)
        return deployment

    def delete_deployments(self, deployments: Sequence[Deployment]) -> None:
        self.state.remove_deployments(deployments)
        self.effects.deployments.extend(deployments)

    def delete_node(self, node_id: str) -> None:
        self.effects.deleted_nodes.append(self.state.nodes[node_id])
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

    def _tally(self, key: JobKey) -> _Tally:
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = defaultdict(int)
        return tally

    def _count(self, alloc: Allocation, change: int) -> None:
        key = alloc.job.key
        tally = self._tally(key)
        job = self.state.job(key)
        # What a purged job left behind does not count for a new job of the same name.
        if job is not None and job.create_index == alloc.job.create_index:
            tally[alloc.group, _SUMMARY_FIELD[alloc.client_status]] += change

    def _summarise(self, job: Job, tally: _Tally) -> None:
        old = self.state.summaries[job.key]
        groups = dict(old.summary)
        for (name, count), change in tally.items():
            if change:
                groups[name] = replace(groups[name], **{count: getattr(groups[name], count) + change})
        status = self.state.job_status(job)
        if old.status != status or groups != old.summary:
            status_index = old.status_index if old.status == status else self.index
            self.state.summaries[job.key] = replace(
                old, status=status, summary=groups, modify_index=self.index, status_index=status_index
            )
            self.effects.jobs.append(job.key)
            if (
                job.parent_id
                and old.status != status
                and (job.namespace, job.parent_id) in self.state.summaries
            ):
                self.update_summary(
                    (job.namespace, job.parent_id)
                )  # whose children are counted when it is read
