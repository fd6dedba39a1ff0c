"""One command's way to write: it stamps records, keeps summaries and effects in step, and can roll back."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from corral.fsm.batch import CUT_SHORT
from corral.fsm.interpolation import properties_differ
from corral.fsm.records.allocation import Allocation, StoredStatus
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import NO_RUN, GroupSummary, Job, JobKey, JobSummary, ScalingEvent
from corral.fsm.records.node import Node
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.resources.fit import Capacity
from corral.fsm.store import holders
from corral.fsm.store.effects import Effects, RowChange
from corral.fsm.store.schema import SCHEMAS, K, R, Table
from corral.fsm.store.state import CORE_TABLES, State
from corral.fsm.store.undo import UndoLog

KEPT_VERSIONS = 20  # and any that has a tag, and the last stable one

_SUMMARY_FIELD: dict[StoredStatus, str] = {
    "pending": "starting",
    "running": "running",
    "complete": "complete",
    "failed": "failed",
    "lost": "lost",
    "unknown": "unknown",
}

_CORE_EFFECTS = attrgetter(*CORE_TABLES)

_Tally = defaultdict[tuple[str, str], int]


def _kept_versions(older: Sequence[Job], summary: JobSummary) -> list[Job]:
    stable = next((each for each in older if summary.notes_on(each.version).stable), None)
    return [
        each
        for place, each in enumerate(older, 2)
        if place <= KEPT_VERSIONS or each is stable or summary.notes_on(each.version).tag
    ]


class Transaction:
    """The writes of one command. It ends with `finish` and `commit`, or with `roll_back`.

    A handler writes to tables only through this. It may assign the state's other attributes itself.
    """

    def __init__(self, state: State, now_ns: int, seed: bytes, level: int) -> None:
        self.state = state
        self.level = level  # of the proposal, which says by which rules it is applied
        self.index = state.index + 1
        self.now_ns = now_ns
        self.effects = Effects()
        self.settled_allocs: list[Allocation] = []  # those that this command ended for good
        self._seed = seed
        self._has_version = False
        # The jobs whose summary or status may have changed, each with changes by (group, count).
        self._tallies: dict[JobKey, _Tally] = {}
        self._attributes = vars(state).copy()
        self._undo = UndoLog()
        self._written_allocs: list[Allocation] = []
        # A row that was put back would lose its place in its table's order, so these wait for the commit.
        self._deleted_evals: list[Evaluation] = []
        self._deleted_allocs: list[Allocation] = []
        self._deleted_deployments: list[Deployment] = []

    def new_ids(self, count: int) -> list[str]:
        """Returns new UUID-shaped ids, which are the same on every server."""
        stream = hashlib.shake_128(self._seed).digest(16 * (count + 1))
        self._seed = stream[:16]
        if count == 1:
            one = stream[16:].hex()
            return [f"{one[:8]}-{one[8:12]}-{one[12:16]}-{one[16:20]}-{one[20:]}"]
        # Each id is first eight groups of four digits. Three of its dashes go, and the last ends it.
        text = bytearray(stream[16:].hex("-", 2) + "-" if count else "", "ascii")
        text[4::40] = text[29::40] = text[34::40] = b"x" * count
        text[39::40] = b" " * count
        return text.translate(None, b"x").decode().split()

    def put(self, table: Table[K, R], record: R) -> None:
        """Adds a record to a declared table or replaces one, and stamps it with its indexes."""
        old: Any = self._note_row(table, key := table.schema.key(record))
        record = replace(
            record, create_index=old.create_index if old else self.index, modify_index=self.index
        )
        table.put(record)
        self.effects.rows.append(RowChange(table.schema.name, key, record, deleted=False))

    def delete(self, table: Table[K, R], key: K) -> None:
        self.effects.rows.append(RowChange(table.schema.name, key, self._note_row(table, key), deleted=True))
        table.discard(key)

    def reseal(self, old: holders.Holder, new: holders.Holder) -> None:
        self._undo.note(holders.put, self.state, old)
        holders.put(self.state, new)

    def put_scheduler_config(self, config: SchedulerConfig) -> None:
        self.state.scheduler_config = config
        self.effects.scheduler_config = True

    def put_node(self, node: Node, capacity: Capacity) -> None:
        before = self.state.nodes.get(node.id)
        if has_new_properties := before is not None and properties_differ(before, node):
            self._undo.note(self.state.refresh_services, node.id)  # played after the node is put back
        self._note_node(node.id)
        self.state.put_node(replace(node, modify_index=self.index), capacity)
        if has_new_properties:
            self.effects.services += self.state.refresh_services(node.id)
        self.effects.nodes.append(node.id)

    def add_job_version(self, spec: Job) -> Job:
        if self._has_version:
            self.index += 1  # an index names one version, and one report can roll back several jobs
        self._has_version = True
        older = self.state.job_versions.get(key := spec.key, ())
        job = replace(
            spec,
            version=older[0].version + 1 if older else 0,
            create_index=older[0].create_index if older else self.index,
            job_modify_index=self.index,
            submit_time=self.now_ns,
        )
        groups = {group.name: GroupSummary() for group in job.task_groups}
        self._note_job(key)
        if (summary := self.state.summaries.get(key)) is None:
            self.state.put_versions((job,))
            self.state.summaries[key] = JobSummary(
                *key, "pending", groups, self.index, self.index, self.index
            )
            self.effects.jobs.append(key)
            self._tally(key)
            return job
        kept = _kept_versions(older, summary)
        self.state.put_versions((job, *kept))
        self.update_summary(
            key,
            summary=groups | dict(summary.summary),
            run=summary.run if job.stop else NO_RUN,
            notes={
                each.version: summary.notes[each.version] for each in kept if each.version in summary.notes
            },
        )
        return job

    def purge_job(self, key: JobKey) -> None:
        self.effects.deleted_jobs.append((self.state.job_versions[key][0], self.state.summaries[key]))
        self._note_job(key)
        self.state.remove_job(key)
        self.effects.jobs.append(key)

    def note_plan(self, key: JobKey, queued: Mapping[str, int]) -> None:
        if summary := self.state.summaries.get(key):
            self.void_plans(key)
            for name, group in summary.summary.items():
                if change := queued.get(name, 0) - group.queued:
                    self._tally(key)[name, "queued"] = change

    def void_plans(self, key: JobKey) -> None:
        """Has apply refuse any plan for this job that was made before this command."""
        self._change_summary(key, plan_index=self.index)

    def update_summary(self, key: JobKey, **changes: Any) -> None:
        """Changes a part of a job's summary that shows in the job itself. `finish` does counts and status."""
        self._change_summary(key, modify_index=self.index, status_index=self.index, **changes)
        self.effects.jobs.append(key)
        if "run" in changes:  # a job that is held no more may have another status
            self._tally(key)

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
        old = self.state.evals.get(evaluation.id)
        self._undo.note(self.state.put_eval if old else self.state.take_back_eval, old or evaluation)
        self.state.put_eval(evaluation)
        self.effects.evals.append(evaluation)
        self._tally(evaluation.job_key)
        return evaluation

    def add_allocs(self, allocs: Sequence[Allocation]) -> None:
        """Adds new allocations of one group and version. All are canaries, or none is."""
        if allocs:
            self._undo.note(self.state.take_back_allocs, allocs)
            self._written_allocs += allocs
            self.state.add_like_allocs(allocs)
            self.effects.allocs.extend(allocs)
            self._count(allocs[0], len(allocs))

    def update_alloc(self, alloc_id: str, **changes: Any) -> Allocation:
        old = self.state.allocs[alloc_id]
        new = replace(old, modify_index=self.index, modify_time=self.now_ns, **changes)
        self._undo.note(self.state.put_back_alloc, old)
        self._written_allocs.append(old)
        self.effects.services += self.state.update_alloc(old, new)
        self.effects.allocs.append(new)
        if old.holds_room and not new.holds_room:
            self.effects.freed_nodes.append(old.node_id)
        if new.is_settled and not old.is_settled:
            self.settled_allocs.append(new)
        self._count(old, -1)
        self._count(new, +1)
        return new

    def stop_alloc(self, alloc_id: str, reason: str, **changes: Any) -> None:
        if self.state.allocs[alloc_id].desired_status == "run":
            self.update_alloc(
                alloc_id,
                desired_description=reason,
                alloc_modify_index=self.index,
                **{"desired_status": "stop", "is_disconnected": False, **changes},
            )

    def update_deployment(self, deployment: Deployment, **changes: Any) -> Deployment:
        deployment = replace(deployment, modify_index=self.index, modify_time=self.now_ns, **changes)
        state, old = self.state, self.state.deployments.get(deployment.id)
        self._undo.note(state.put_deployment if old else state.take_back_deployment, old or deployment)
        self._undo.note_row(state.latest_deployment_ids, deployment.job_key)
        state.put_deployment(deployment)
        self.effects.deployments.append(deployment)
        return deployment

    def delete_deployments(self, deployments: Sequence[Deployment]) -> None:
        self._deleted_deployments += deployments
        self.effects.deployments.extend(deployments)

    def delete_node(self, node_id: str) -> None:
        self.effects.deleted_nodes.append(self.state.nodes[node_id])
        self._note_node(node_id)
        self.state.remove_node(node_id)
        self.effects.nodes.append(node_id)

    def delete_evals(self, evals: Sequence[Evaluation]) -> None:
        self._deleted_evals += evals
        self.effects.evals.extend(evals)

    def delete_allocs(self, allocs: Sequence[Allocation]) -> None:
        """Deletes allocations at the commit. Their job's summary goes on counting those that ended."""
        allocs = [self.update_alloc(a.id, is_disconnected=False) if a.is_disconnected else a for a in allocs]
        self._deleted_allocs += allocs
        self.effects.allocs.extend(allocs)
        for alloc in allocs:
            if not alloc.ended:
                self._count(alloc, -1)

    def finish(self) -> None:
        """Brings the summaries of the jobs that were touched up to date."""
        for key, tally in self._tallies.items():
            if job := self.state.job(key):
                self._summarise(job, tally)

    def commit(self) -> None:
        """Makes the command final. From here on there is no way back."""
        self.reindex_records()
        self.state.index = self.index
        if self.effects.services:
            self.state.service_changes.note(self.index, self.effects.services)
        for row in self.effects.rows:
            self.state.table_index[SCHEMAS[row.table].watched_as] = self.index
        for table in compress(CORE_TABLES, _CORE_EFFECTS(self.effects)):
            self.state.table_index[table] = self.index

    def reindex_records(self) -> None:
        if self.settled_allocs:
            self.state.set_aside(self.settled_allocs)
        if self._deleted_evals or self._deleted_allocs or self._deleted_deployments:
            self.state.remove_evals(self._deleted_evals)
            self.state.remove_allocs(self._deleted_allocs)
            self.state.remove_deployments(self._deleted_deployments)

    def roll_back(self) -> None:
        """Leaves the state as it was before the command, at a cost that follows what was touched."""
        del self._attributes["incoming"]  # it is built in place, so its handlers drop it if they fail
        vars(self.state).update(self._attributes)
        self._undo.play()
        self.state.recount(self._written_allocs)

    def _note_row(self, table: Table[K, R], key: K) -> R | None:
        old = table.get(key)
        self._undo.note(table.put if old else table.discard, old or key)
        return old

    def _note_node(self, node_id: str) -> None:
        self._undo.note_row(self.state.nodes, node_id)
        self._undo.note_row(self.state.capacity, node_id)
        self._undo.note_row(self.state.usage, node_id)

    def _note_job(self, key: JobKey) -> None:
        versions = self.state.job_versions.get(key)
        self._undo.note_row(self.state.summaries, key)
        self._undo.note(self.state.put_versions if versions else self.state.remove_job, versions or key)

    def _change_summary(self, key: JobKey, **changes: Any) -> None:
        self._undo.note_row(self.state.summaries, key)
        self.state.summaries[key] = replace(self.state.summaries[key], **changes)

    def _tally(self, key: JobKey) -> _Tally:
        if (tally := self._tallies.get(key)) is None:
            tally = self._tallies[key] = defaultdict(int)
        return tally

    def _count(self, alloc: Allocation, change: int) -> None:
        key = alloc.job.key
        tally = self._tally(key)
        job = self.state.job(key)
        # What a purged job left behind does not count for a new job of the same name.
        is_own = job is not None and job.create_index == alloc.job.create_index
        if is_own and alloc.client_description != CUT_SHORT:  # which has neither completed nor failed
            tally[alloc.group, _SUMMARY_FIELD[alloc.client_status]] += change

    def _summarise(self, job: Job, tally: _Tally) -> None:
        old = self.state.summaries[job.key]
        groups = dict(old.summary)
        for (name, count), change in tally.items():
            if change:
                groups[name] = replace(groups[name], **{count: getattr(groups[name], count) + change})
        status = self.state.job_status(job)
        if status == "dead":
            self.state.drop_roster(job.key)
        if old.status != status or groups != old.summary:
            status_index = old.status_index if old.status == status else self.index
            self._change_summary(
                job.key, status=status, summary=groups, modify_index=self.index, status_index=status_index
            )
            self.effects.jobs.append(job.key)
            if (
                job.parent_id
                and old.status != status
                and (job.namespace, job.parent_id) in self.state.summaries
            ):
                self.update_summary((job.namespace, job.parent_id))  # its children are counted when read
