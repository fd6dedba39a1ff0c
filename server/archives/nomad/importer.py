"""Collects Nomad's records, and then makes true of them all that corral's own commands keep true."""

import uuid
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import IO

from msgspec.structs import replace

from corral.fsm.handlers.allocs import LOST
from corral.fsm.levels import FIRST_LEVEL, WORKLOAD_IDENTITY_LEVEL
from corral.fsm.records.allocation import Allocation, Slot
from corral.fsm.records.base import Index, Record
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import GroupSummary, Job, JobKey, JobSummary
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.store.schema import SCHEMAS
from corral.fsm.store.state import FIRST_INDEX, State
from corral.jobspec.decoding import Json
from corral.jobspec.findings import NO_EFFECT
from corral.jobspec.marks import marked_fields
from corral.jobspec.names import label_fault
from corral.server.archives.nomad.acl import AclImporter
from corral.server.archives.nomad.allocations import AllocationReader
from corral.server.archives.nomad.deployments import DeploymentImporter, in_its_deployment
from corral.server.archives.nomad.evaluations import INTERNAL_TYPE, import_evaluation
from corral.server.archives.nomad.jobs import JobImporter
from corral.server.archives.nomad.nodes import import_node
from corral.server.archives.nomad.report import BadRecord, ImportReport, named
from corral.server.archives.nomad.stream import RecordKind, read_records
from corral.server.archives.nomad.values import RecordReader, unix_ns
from corral.server.archives.nomad.variables import VariableImporter
from corral.server.archives.nomad.volumes import claim_volumes, import_volume, offer_volumes
from corral.server.scheduler.plan.draft import JOB_STOPPED

DOUBLED = "alloc not needed as a newer one has its index"
NOT_SCHEDULED = "corral does not schedule this job"


class _PeriodicLaunch(Record, frozen=True):
    id: str
    namespace: str
    launch: datetime


class _TableIndex(Record, frozen=True):
    value: Index = 0


_NAMED_BY = {
    RecordKind.NAMESPACE: "Name",
    RecordKind.NODE_POOL: "Name",
    RecordKind.NODE: "Name",
    RecordKind.POLICY: "Name",
    RecordKind.ROLE: "Name",
    RecordKind.AUTH_METHOD: "Name",
    RecordKind.TOKEN: "AccessorID",
    RecordKind.VARIABLE: "Path",
    RecordKind.ROOT_KEY: "KeyID",
    RecordKind.JOB_SOURCE: "JobID",
}
_TABLE_INDEX = RecordReader(_TableIndex)
_SCHEDULER_CONFIG = RecordReader(SchedulerConfig)
_LAUNCH = RecordReader(_PeriodicLaunch)
_NAMESPACE = RecordReader(Namespace)
_NODE_POOL = RecordReader(NodePool)


def read_nomad_state(contents: IO[bytes], index: int) -> tuple[State, list[str]]:
    """Returns the imported state, and a line for each thing that was left out. Raises BadArchive."""
    report = ImportReport()
    importer = StateImporter(index, report)
    for kind, raw in read_records(contents, report):
        importer.add(kind, raw)
    return importer.finish(), report.lines()


class StateImporter:
    def __init__(self, index: int, report: ImportReport) -> None:
        self._report = report
        self._state = State()
        self._jobs = JobImporter(max(index, FIRST_INDEX), report)
        self._alloc_reader = AllocationReader(self._jobs)
        self._acl = AclImporter(report)
        self._variables = VariableImporter(report)
        self._deployments = DeploymentImporter(report)
        self._allocs: dict[str, Allocation] = {}
        self._evals: dict[str, Evaluation] = {}
        self._launched_ns: dict[JobKey, int] = {}
        self._lost: dict[JobKey, Allocation] = {}  # one for each job that has work to replace

    def add(self, kind: RecordKind, raw: Json) -> None:
        try:
            self._add(kind, raw)
        except BadRecord as unfit:
            if kind is RecordKind.ALLOCATION and self._is_of_job_left_out(raw):
                self._report.count("allocations of jobs that are left out")
            else:
                self._report.refuse(_subject(kind, raw), unfit)

    def finish(self) -> State:
        state = self._state
        for history in self._jobs.histories():
            state.put_versions(history)
        self._acl.finish(state)
        self._variables.finish(state)
        self._deployments.finish(state)
        offer_volumes(state, self._report)
        state.index = self._highest_index()
        state.table_index = dict.fromkeys(state.table_index, state.index)
        stamps = {"create_index": state.index, "modify_index": state.index}
        for name, _ in (*state.job_versions, *state.variables, *state.host_volumes):
            state.namespaces.setdefault(name, replace(Namespace(name), **stamps))
        for node in state.nodes.values():
            state.node_pools.setdefault(node.node_pool, replace(NodePool(node.node_pool), **stamps))
        state.add_allocs(sorted(self._settled_allocs(), key=_precedence_at_index))
        claim_volumes(state, self._report)
        state.feature_level = _level_needed(state)
        for evaluation in self._settled_evals():
            state.put_eval(evaluation)
        for key, history in state.job_versions.items():
            summary = _summary(state, history[0], self._launched_ns.get(key, 0))
            state.summaries[key] = replace(summary, notes=self._jobs.notes(history))
        return state

    def _add(self, kind: RecordKind, raw: Json) -> None:
        match kind:
            case RecordKind.NAMESPACE:
                namespace = _NAMESPACE.read(raw)
                self._check_name_and_settings("namespace", namespace)
                self._state.namespaces.put(namespace)
            case RecordKind.NODE_POOL:
                pool = _NODE_POOL.read(raw)
                self._check_name_and_settings("node pool", pool)
                self._state.node_pools.put(pool)
            case RecordKind.NODE:
                self._state.put_node(*import_node(raw, self._report))
            case RecordKind.JOB:
                self._jobs.add_current(raw)
            case RecordKind.JOB_VERSION:
                self._jobs.add_past(raw)
            case RecordKind.PERIODIC_LAUNCH:
                last = _LAUNCH.read(raw)
                self._launched_ns[last.namespace, last.id] = unix_ns(last.launch)
            case RecordKind.EVALUATION if raw.get("Type") == INTERNAL_TYPE:
                self._report.count("Nomad's internal evaluations")
            case RecordKind.EVALUATION:
                evaluation = import_evaluation(raw)
                self._evals[evaluation.id] = evaluation
            case RecordKind.ALLOCATION:
                alloc = self._alloc_reader.read(raw)
                self._allocs[alloc.id] = alloc
            case RecordKind.JOB_SOURCE:
                self._jobs.add_source(raw)
            case RecordKind.DEPLOYMENT:
                self._deployments.add(raw)
            case RecordKind.POLICY:
                self._acl.add_policy(raw)
            case RecordKind.ROLE:
                self._acl.add_role(raw)
            case RecordKind.AUTH_METHOD:
                self._acl.logins.add_method(raw)
            case RecordKind.BINDING_RULE:
                self._acl.logins.add_rule(raw)
            case RecordKind.TOKEN:
                self._acl.add_token(raw)
            case RecordKind.TABLE_INDEX if raw.get("Key") == "acl_token_bootstrap":
                self._acl.bootstrap_index = _TABLE_INDEX.read(raw).value
            case RecordKind.VARIABLE:
                self._variables.add_variable(raw)
            case RecordKind.ROOT_KEY:
                self._variables.add_key(raw)
            case RecordKind.HOST_VOLUME:
                self._state.host_volumes.put(import_volume(raw))
            case RecordKind.SCHEDULER_CONFIGURATION:
                # Whoever froze Nomad for the move does not mean to freeze corral.
                self._state.scheduler_config = replace(
                    _SCHEDULER_CONFIG.read(raw), pause_eval_broker=False, reject_job_registration=False
                )

    def _check_name_and_settings(self, noun: str, record: Namespace | NodePool) -> None:
        if fault := label_fault(record.name):
            raise BadRecord(f"its name {fault}")
        for field in marked_fields(record, ""):
            self._report.note(named(noun, record.name), f"{field.path.removeprefix('.')}: {NO_EFFECT}")

    def _is_of_job_left_out(self, alloc: Json) -> bool:
        key = alloc.get("Namespace"), alloc.get("JobID")
        return all(isinstance(part, str) for part in key) and key in self._jobs.left_out

    def _highest_index(self) -> int:
        """Returns the highest index in any record, which the archive's own may fall short of."""
        state = self._state
        tables = *map(state.table, SCHEMAS), state.nodes, state.deployments.by_id, self._evals, self._allocs
        indexes = (max(each.create_index, each.modify_index) for table in tables for each in table.values())
        return max(self._jobs.highest_index, state.scheduler_config.modify_index, max(indexes))

    def _settled_allocs(self) -> Iterator[Allocation]:
        """Yields the allocations, ending each whose node is away, job is over, or index is taken."""
        taken: set[tuple[JobKey, str, Slot]] = set()
        for alloc in sorted(self._allocs.values(), key=_age, reverse=True):
            job = alloc.job
            if job.key in self._jobs.left_out:
                self._report.count("allocations of jobs that are left out")
                continue
            alloc = self._ended_if_due(in_its_deployment(alloc, self._state))
            if alloc.live and (job.key, alloc.group, alloc.slot) in taken:
                alloc = replace(alloc, desired_status="stop", desired_description=DOUBLED)
                self._report.note(
                    named("job", job.id, job.namespace),
                    "two allocations share an index. corral runs only the one of the newest version",
                )
            elif alloc.live:
                taken.add((job.key, alloc.group, alloc.slot))
            yield alloc

    def _ended_if_due(self, alloc: Allocation) -> Allocation:
        node, job = self._state.nodes.get(alloc.node_id), self._state.job(alloc.job.key)
        if not alloc.ended and (node is None or node.status == "down"):
            if alloc.live:
                self._lost[alloc.job.key] = alloc
            return replace(
                alloc,
                desired_status="stop",
                desired_description=alloc.desired_description or LOST,
                client_status="lost",
                end_time=alloc.modify_time,
            )
        if alloc.live and (job is None or job.stop or job.create_index != alloc.job.create_index):
            return replace(alloc, desired_status="stop", desired_description=JOB_STOPPED)
        return alloc

    def _settled_evals(self) -> Iterator[Evaluation]:
        """Yields the evaluations, with an open one for each job that lost work and can be planned."""
        state = self._state
        for evaluation in sorted(self._evals.values(), key=lambda each: each.create_index):
            job = state.job(evaluation.job_key)
            if evaluation.job_key in self._jobs.left_out:
                self._report.count("evaluations of jobs that are left out")
            elif evaluation.open and (job is None or not job.schedulable):
                yield replace(evaluation, status="canceled", status_description=NOT_SCHEDULED)
            else:
                yield evaluation
        for key, alloc in self._lost.items():
            if (job := state.job(key)) and job.schedulable and not job.stop:
                yield Evaluation(
                    id=str(uuid.uuid4()),
                    namespace=job.namespace,
                    job_id=job.id,
                    type=job.type,
                    priority=job.priority,
                    triggered_by="node-update",
                    job_modify_index=job.job_modify_index,
                    node_id=alloc.node_id,
                    create_index=state.index,
                    modify_index=state.index,
                    create_time=alloc.modify_time,
                    modify_time=alloc.modify_time,
                )


def _level_needed(state: State) -> int:
    """Returns the feature level that a cluster must have, or an older server would drop a part of this."""
    jobs = chain(*state.job_versions.values(), (alloc.job for alloc in state.allocs.by_id.values()))
    of_tables = (schema.since for name, schema in SCHEMAS.items() if state.table(name))
    of_groups = (group.feature_level for job in jobs for group in job.task_groups)
    is_for_task = any(each.job_acl and each.job_acl.task for each in state.policies.values())
    return max({WORKLOAD_IDENTITY_LEVEL if is_for_task else FIRST_LEVEL, *of_tables, *of_groups})


def _subject(kind: RecordKind, raw: Json) -> str:
    noun = kind.name.lower().replace("_", " ")
    if key := _NAMED_BY.get(kind):
        return named(noun, raw.get(key), raw.get("Namespace"))
    if kind is RecordKind.JOB_VERSION and isinstance(version := raw.get("Version"), int):
        noun = f"version {version} of job"
    return named(noun, raw.get("ID"), raw.get("Namespace"))


def _age(alloc: Allocation) -> tuple[int, int, int]:
    return alloc.job.create_index, alloc.job.version, alloc.create_index


def _precedence_at_index(alloc: Allocation) -> tuple[bool, int, int, bool, int]:
    """Sorts the allocations at one index so that the one that counts comes last.

    The scheduler goes by the last allocation at each index. In Nomad that need not be the newest: a canary
    fails and the one before it runs on, or a copy is stopped while the original finishes.
    """
    is_done = alloc.desired_status == "run" and alloc.client_status == "complete" and not alloc.broke
    return alloc.live, alloc.job.create_index, alloc.job.version, is_done, alloc.create_index


def _summary(state: State, job: Job, last_launch_ns: int) -> JobSummary:
    counts: dict[str, Counter[str]] = {group.name: Counter() for group in job.task_groups}
    for alloc in state.allocs_of_job(job.key):
        if alloc.job.create_index == job.create_index:
            count = "starting" if alloc.client_status == "pending" else alloc.client_status
            counts.setdefault(alloc.group, Counter())[count] += 1
    return JobSummary(
        namespace=job.namespace,
        job_id=job.id,
        status=state.job_status(job),
        summary={name: GroupSummary(**tally) for name, tally in counts.items()},
        create_index=job.create_index,
        modify_index=state.index,
        status_index=state.index,
        last_launch_ns=last_launch_ns,
    )
