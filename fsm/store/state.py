"""The replicated tables and their indexes.

Anyone may read them. Only `Transaction` and what builds a whole state write, through the methods
here, which keep every index in step.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Protocol

from sortedcontainers import SortedDict

from corral.fsm.levels import (
    FIRST_LEVEL,
    LOCK_LEVEL,
    LOGIN_LEVEL,
    USAGE_LEVEL,
    VOLUME_LEVEL,
    WORKLOAD_IDENTITY_LEVEL,
)
from corral.fsm.records.acl import OneTimeToken, Policy, Role, Token
from corral.fsm.records.allocation import Allocation, Slot, slots_of
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.identity import SigningKey
from corral.fsm.records.job import Job, JobKey, JobStatus, JobSummary
from corral.fsm.records.login import AuthMethod, BindingRule
from corral.fsm.records.namespace import DEFAULT_NAMESPACE, Namespace
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import ALL_POOLS, DEFAULT_POOL, NodePool, scheduling_in
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.records.secret import DataKey
from corral.fsm.records.usage import UsageRecord
from corral.fsm.records.variable import Lock, Variable
from corral.fsm.records.volume import HostVolume, VolumeClaim
from corral.fsm.resources.fit import Capacity, Usage, add_to_each
from corral.fsm.resources.holdings import Holding, Holdings
from corral.fsm.resources.memo import forget_groups
from corral.fsm.services import ServiceKey, ServiceRegistration, failing_services, registrations_of
from corral.fsm.store.containers import Groups, Ledger
from corral.fsm.store.requests import RecentRequests
from corral.fsm.store.roster import Roster
from corral.fsm.store.schema import SCHEMAS, EventTopic, Table, TableSchema
from corral.fsm.store.service_changes import ServiceChanges

# These tables have indexes that are written by hand, for speed. Any other is declared, as in `State`.
CORE_TABLES = "jobs", "nodes", "evals", "allocs", "deployments", "services"
ACL_TABLES = "policies", "tokens", "roles", "auth_methods", "binding_rules"
FIRST_INDEX = 1

_KIND = attrgetter(
    "job",
    "group",
    "create_index",
    "desired_status",
    "client_status",
    "is_canary",
    "is_held_back",
    "is_disconnected",
)
_TASK_STATES = attrgetter("packed_task_states")
_IS_LIVE = attrgetter("live")


class Restoring(Protocol):
    """A state that is arriving in pieces, to replace the present one. See `snapshot.Incoming`."""

    restore_id: bytes
    begun_ns: int
    size: int
    pieces: list[bytes]

    def feed(self, data: bytes) -> None: ...
    def finish(self) -> "State": ...


class State:
    namespaces = TableSchema(Namespace, lambda each: each.name)
    node_pools = TableSchema(NodePool, lambda each: each.name, topic=EventTopic("NodePool", "node_pool"))
    variables = TableSchema(Variable, lambda each: each.key)
    locks = TableSchema(Lock, lambda each: each.key, since=LOCK_LEVEL)
    policies = TableSchema(Policy, lambda each: each.name, watched_as="acl")
    tokens = TableSchema(
        Token,
        lambda each: each.accessor_id,
        indexes={"digest": lambda each: each.digest, "login": lambda each: (each.auth_method, each.subject)},
        is_garbage=Token.has_expired,
        watched_as="acl",
    )
    roles = TableSchema(
        Role,
        lambda each: each.id,
        indexes={"name": lambda each: each.name},
        watched_as="acl",
        since=LOGIN_LEVEL,
    )
    auth_methods = TableSchema(AuthMethod, lambda each: each.name, since=LOGIN_LEVEL)
    binding_rules = TableSchema(
        BindingRule,
        lambda each: each.id,
        indexes={"method": lambda each: each.auth_method},
        since=LOGIN_LEVEL,
    )
    one_time_tokens = TableSchema(
        OneTimeToken,
        lambda each: each.accessor_id,
        indexes={"digest": lambda each: each.digest},
        is_garbage=OneTimeToken.has_expired,
        since=LOGIN_LEVEL,
    )

    signing_keys = TableSchema(SigningKey, lambda each: each.id, since=WORKLOAD_IDENTITY_LEVEL)

    host_volumes = TableSchema(
        HostVolume,
        lambda each: each.key,
        indexes={"node": lambda each: each.node_id},
        topic=EventTopic("HostVolume", "namespace"),
        since=VOLUME_LEVEL,
    )
    volume_claims = TableSchema(
        VolumeClaim,
        lambda each: (each.namespace, each.id),
        indexes={"job": lambda each: (each.namespace, each.job_id), "volume": lambda each: each.volume_id},
        since=VOLUME_LEVEL,
    )

    job_usage = TableSchema(UsageRecord, lambda each: each.key, since=USAGE_LEVEL)
    team_usage = TableSchema(UsageRecord, lambda each: each.key, since=USAGE_LEVEL)  # of older jobs

    def __init__(self) -> None:
        self.index = FIRST_INDEX  # rises with each command that is carried out
        self.epoch = 0  # the index of the last BeginEpoch or restore
        # What is read must never seem older than before, though records were swapped or deleted.
        self.restored_index = FIRST_INDEX
        self.collected_index = FIRST_INDEX
        self.table_index = dict.fromkeys(  # of the last write to each
            [*CORE_TABLES, *(each.watched_as for each in SCHEMAS.values())], FIRST_INDEX
        )
        self.requests = RecentRequests()
        self.incoming: Restoring | None = None
        self.feature_level = FIRST_LEVEL
        self.cluster_id = ""
        self.data_keys: tuple[DataKey, ...] = ()  # the newest, which seals, is last
        self.sealed_index = 0  # when it was last found that the newest key seals every secret
        self.failures = 0  # of commands, because of a bug; servers compare it

        vars(self).update((name, Table(schema)) for name, schema in SCHEMAS.items())
        self.job_versions: SortedDict[JobKey, tuple[Job, ...]] = SortedDict()  # newest first
        self.summaries: dict[JobKey, JobSummary] = {}
        self.nodes: SortedDict[str, Node] = SortedDict()
        self.evals: Ledger[Evaluation] = Ledger()
        self.allocs: Ledger[Allocation] = Ledger()
        self.deployments: Ledger[Deployment] = Ledger()
        self.scheduler_config = SchedulerConfig()
        self.bootstrap_index = 0  # of the last ACL bootstrap

        # All below is derived from the tables, and not stored.
        self.capacity: dict[str, Capacity] = {}
        self.usage: dict[str, Usage] = {}
        self.holdings = Holdings()
        self.services: SortedDict[ServiceKey, dict[str, ServiceRegistration]] = SortedDict()  # then by id
        self.system_jobs: set[JobKey] = set()  # those that should run; sort them before use
        self.disconnected: Groups[JobKey, str] = Groups()  # ids of allocations; sort these two as well
        self.held_back: Groups[JobKey, str] = Groups()  # of live ones
        self.suspects: Groups[JobKey, str] = Groups()  # those that may be in trouble, in no order
        self.dependants: Groups[JobKey, JobKey] = Groups()  # the jobs whose `after` names it; sort them
        self._children_by_token: Groups[tuple[str, str, str], str] = Groups()
        self.service_changes = ServiceChanges()
        self._services_by_alloc: dict[str, tuple[ServiceRegistration, ...]] = {}
        self._deployments_by_job: Groups[JobKey, str] = Groups()
        self.latest_deployment_ids: dict[JobKey, str] = {}
        self._evals_by_job: Groups[JobKey, str] = Groups()
        self._open_evals_by_job: Groups[JobKey, str] = Groups()
        self._allocs_by_job: Groups[JobKey, str] = Groups()
        self._open_by_node: Groups[str, str] = Groups()
        self._settled_by_node: Groups[str, str] = Groups()
        self._rosters: dict[JobKey, Roster] = {}  # of some jobs, since that was last asked for
        self._live: dict[JobKey, dict[str, dict[Slot, str]]] = {}  # group -> slot -> allocation id

        first: dict[str, Any] = {"create_index": FIRST_INDEX, "modify_index": FIRST_INDEX}
        self.namespaces.put(Namespace(DEFAULT_NAMESPACE, "Default shared namespace", **first))
        self.node_pools.put(NodePool(DEFAULT_POOL, "The nodes that name no other pool", **first))
        self.node_pools.put(NodePool(ALL_POOLS, "Every node", **first))

    def table(self, name: str) -> Table[Any, Any]:
        """Returns the declared table of this name."""
        table: Table[Any, Any] = vars(self)[name]
        return table

    def scheduling_of(self, job: Job) -> SchedulerConfig:
        return scheduling_in(self.node_pools.get(job.node_pool), self.scheduler_config)

    def token_with(self, digest: bytes) -> Token | None:
        """Returns the token whose secret has this digest."""
        return next(iter(self.tokens.where("digest", digest)), None)

    def role_named(self, name: str) -> Role | None:
        return next(iter(self.roles.where("name", name)), None)

    def roles_of(self, token: Token) -> list[Role]:
        return [self.roles[each] for each in token.roles if each in self.roles]

    def policy_names_of(self, token: Token) -> tuple[str, ...]:
        """Returns the names of a token's own policies, and of those that its roles have now."""
        if not token.roles:
            return token.policies
        return tuple(dict.fromkeys(chain(token.policies, *(each.policies for each in self.roles_of(token)))))

    def job(self, key: JobKey) -> Job | None:
        versions = self.job_versions.get(key)
        return versions[0] if versions else None

    def children(self, parent: Job) -> Iterator[JobSummary]:
        # "0" follows "/"
        low, high = (parent.namespace, f"{parent.id}/"), (parent.namespace, f"{parent.id}0")
        for key in self.job_versions.irange(low, high):
            if self.job_versions[key][0].parent_id == parent.id:
                yield self.summaries[key]

    def dispatched_with(self, parent: Job, token: str) -> Job | None:
        ids = self._children_by_token[parent.namespace, parent.id, token]
        return self.job((parent.namespace, min(ids))) if ids else None

    def job_status(self, job: Job) -> JobStatus:
        if (key := job.key) in self._live or (not job.stop and (job.type == "system" or not job.schedulable)):
            return "running"
        if key in self.disconnected and any(self.allocs[each].is_unknown for each in self.disconnected[key]):
            return "running"
        waits = self.has_open_eval(key) or (job.after and self.summaries[key].run.is_held)
        return "pending" if waits and not job.stop else "dead"

    def deployments_of_job(self, key: JobKey) -> list[Deployment]:
        """Returns a job's deployments, oldest first."""
        return [self.deployments[each] for each in self._deployments_by_job[key]]

    def deployment_of(self, job: Job) -> Deployment | None:
        """Returns the deployment of this very version of a job, which must be the current one."""
        latest = self.latest_deployment_ids.get(job.key)
        deployment = self.deployments.get(latest) if latest else None
        return deployment if deployment and deployment.job_modify_index == job.job_modify_index else None

    def active_deployment(self, key: JobKey) -> Deployment | None:
        latest = self.latest_deployment_ids.get(key)
        deployment = self.deployments.get(latest) if latest else None
        return deployment if deployment and deployment.active else None

    def services_of(self, alloc_id: str) -> tuple[ServiceRegistration, ...]:
        return self._services_by_alloc.get(alloc_id, ())

    def evals_of_job(self, key: JobKey) -> list[Evaluation]:
        return [self.evals[each] for each in self._evals_by_job[key]]

    def open_evals(self) -> list[Evaluation]:
        ids = (each for key in self._open_evals_by_job for each in self._open_evals_by_job[key])
        return sorted(map(self.evals.__getitem__, ids), key=lambda each: (each.create_index, each.id))

    def open_evals_of_job(self, key: JobKey) -> list[Evaluation]:
        return [self.evals[each] for each in sorted(self._open_evals_by_job[key])]

    def is_eval_open(self, eval_id: str) -> bool:
        return (evaluation := self.evals.get(eval_id)) is not None and evaluation.open

    def has_open_eval(self, key: JobKey) -> bool:
        return key in self._open_evals_by_job

    def allocs_of_job(self, key: JobKey) -> list[Allocation]:
        return list(map(self.allocs.by_id.__getitem__, self._allocs_by_job[key]))

    def alloc_ids_of_job(self, key: JobKey) -> list[str]:
        """Returns the ids of a job's allocations, oldest first. They are far cheaper than the records."""
        return list(self._allocs_by_job[key])

    def allocs_on_node(self, node_id: str) -> list[Allocation]:
        """Returns all of a node's allocations, in no order that servers share. Its past may be long."""
        ids = chain(self._settled_by_node[node_id], self._open_by_node[node_id])
        return list(map(self.allocs.by_id.__getitem__, ids))

    def open_allocs_on_node(self, node_id: str) -> list[Allocation]:
        """Returns those of a node's allocations that no earlier command has settled, oldest first."""
        return list(map(self.allocs.by_id.__getitem__, self._open_by_node[node_id]))

    def running_allocs_of_job(self, key: JobKey) -> list[Allocation]:
        """Returns those that may run, without a look at the job's past."""
        live = (each for slots in self._live.get(key, {}).values() for each in slots.values())
        found = map(self.allocs.by_id.__getitem__, dict.fromkeys(chain(live, self.disconnected[key])))
        return [each for each in found if each.may_run]

    def roster_of(self, key: JobKey) -> Roster:
        """Returns the roster of a job that is no system job. It is kept while many changes are to come."""
        versions = self.job_versions[key]
        deployment = self.deployment_of(job := versions[0])
        # Until the version has proved itself, or one from long ago might be placed again.
        drops_retired = deployment is not None and deployment.status != "successful"
        if (roster := self._rosters.get(key)) is None or roster.drops_retired != drops_retired:
            roster = Roster(versions, self.allocs_of_job(key), drops_retired=drops_retired)
            self.drop_roster(key)
            is_busy = deployment.active if deployment else job.type == "batch"
            if is_busy and key in self._allocs_by_job and self.summaries[key].status != "dead":
                self._rosters[key] = roster
        return roster

    def drop_roster(self, key: JobKey) -> None:
        self._rosters.pop(key, None)

    def has_any_alloc(self, key: JobKey) -> bool:
        return key in self._allocs_by_job

    def has_live_alloc(self, key: JobKey) -> bool:
        return key in self._live

    def live_slots(self, key: JobKey, group: str) -> Mapping[Slot, str]:
        """Returns the id of the live allocation in each slot of a group."""
        return self._live.get(key, {}).get(group, {})

    def put_versions(self, versions: tuple[Job, ...]) -> None:
        job = versions[0]
        if (key := job.key) in self.job_versions:
            self._unindex_job(key)
        self.job_versions[key] = versions
        if job.parent_id and job.dispatch_idempotency_token:
            self._children_by_token.add(_token_of(job), job.id)
        for each in job.after:
            self.dependants.add((job.namespace, each.job), job.key)
        if job.is_system:
            (self.system_jobs.add if job.schedulable and not job.stop else self.system_jobs.discard)(job.key)

    def remove_job(self, key: JobKey) -> None:
        self._unindex_job(key)
        self.job_versions.pop(key, None)
        self.summaries.pop(key, None)
        self.system_jobs.discard(key)

    def _unindex_job(self, key: JobKey) -> None:
        self.drop_roster(key)
        if job := self.job(key):
            forget_groups(self.job_versions[key])
            self._children_by_token.discard(_token_of(job), job.id)
            for each in job.after:
                self.dependants.discard((job.namespace, each.job), key)

    def put_deployment(self, deployment: Deployment) -> None:
        if not deployment.active:
            self.drop_roster(deployment.job_key)
        if self.deployments.get(deployment.id) is None:
            self.deployments.add([deployment])
            self._deployments_by_job.add(deployment.job_key, deployment.id)
            self.latest_deployment_ids[deployment.job_key] = deployment.id
        else:
            self.deployments.update(deployment)

    def remove_deployments(self, deployments: Sequence[Deployment]) -> None:
        self.deployments.remove(deployments)
        for each in deployments:
            self._deployments_by_job.discard(each.job_key, each.id)
            if self.latest_deployment_ids.get(each.job_key) == each.id:
                del self.latest_deployment_ids[each.job_key]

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

    def add_allocs(self, allocs: Iterable[Allocation]) -> None:
        for _, run in groupby(allocs, _KIND):
            self.add_like_allocs(list(run))

    def add_like_allocs(self, allocs: Sequence[Allocation]) -> None:
        """Adds one or more allocations that are all alike in what `_KIND` reads."""
        first, ids, usage = allocs[0], [each.id for each in allocs], self.usage
        self.allocs.add(allocs)
        self._allocs_by_job.extend(key := first.job.key, ids)
        by_node = self._settled_by_node if first.is_settled else self._open_by_node
        node_ids, held = [each.node_id for each in allocs], [each.resources for each in allocs]
        by_node.add_each(node_ids, ids)
        if roster := self._rosters.get(key):
            for alloc in allocs:
                roster.follow(None, alloc)
        if first.holds_room and held[-1] is held[0] and held.count(held[0]) == len(held):
            add_to_each(map(usage.__getitem__, node_ids), held[0])
        elif first.holds_room:
            for alloc in allocs:
                usage[alloc.node_id].add(alloc.resources)
        if first.is_disconnected or first.is_held_back:
            for alloc in allocs:
                self._index_waiting(alloc)
        if first.client_status != "pending" or any(map(_TASK_STATES, allocs)):
            for alloc in allocs:
                self._index_suspect(alloc)
        if not first.live:
            return
        self.holdings.add(first.job, Holding.of_all(held))
        slots = slots_of(first.job, [each.index for each in allocs], node_ids, first.is_canary)
        self._live.setdefault(key, {}).setdefault(first.group, {}).update(zip(slots, ids, strict=True))
        if first.client_status == "running":
            for alloc in allocs:
                self._register_services(alloc)

    def update_alloc(self, old: Allocation, new: Allocation) -> list[ServiceRegistration]:
        """Replaces an allocation, and returns the services that changed.

        It must keep its node, index and resources. It may come back to life only if its slot is free.
        """
        self.allocs.update(new)
        self._index_suspect(new)
        if roster := self._rosters.get(new.job.key):
            roster.follow(old, new)
        was_live, is_live = old.live, new.live
        if (was_live or old.is_disconnected) and not (is_live or new.is_disconnected):
            self.usage[old.node_id].remove(old.resources)
        if old.is_disconnected or new.is_disconnected or old.is_held_back or new.is_held_back:
            self._index_waiting(new)
        if is_live != was_live:
            self.holdings.add(new.job, Holding.of(new.resources), 1 if is_live else -1)
        if is_live and not was_live:
            self._live.setdefault(new.job.key, {}).setdefault(new.group, {})[new.slot] = new.id
        elif is_live and old.is_canary and not new.is_canary:
            slots = self._live[old.job.key][old.group]
            slots[new.slot] = slots.pop(old.slot)
        elif was_live and not is_live:
            groups = self._live[old.job.key]
            del groups[old.group][old.slot]
            if not groups[old.group]:
                del groups[old.group]
            if not groups:
                del self._live[old.job.key]
        return self._register_services(new)

    def _index_waiting(self, alloc: Allocation) -> None:
        waits = (
            (self.disconnected, alloc.is_disconnected),
            (self.held_back, alloc.is_held_back and alloc.live),
        )
        for index, is_member in waits:
            index.discard(alloc.job.key, alloc.id)
            if is_member:
                index.add(alloc.job.key, alloc.id)

    def _index_suspect(self, alloc: Allocation) -> None:
        is_suspect = alloc.client_status == "failed" or alloc.has_restarted or failing_services(alloc)
        (self.suspects.add if is_suspect else self.suspects.discard)(alloc.job.key, alloc.id)

    def refresh_services(self, node_id: str) -> list[ServiceRegistration]:
        """Fills in the services on a node anew, with its present properties. Gives those that changed."""
        offering = (each for each in self._open_by_node[node_id] if each in self._services_by_alloc)
        return [each for alloc_id in offering for each in self._register_services(self.allocs[alloc_id])]

    def _register_services(self, alloc: Allocation) -> list[ServiceRegistration]:
        return self._set_services(alloc.id, registrations_of(alloc, self.nodes.get(alloc.node_id)))

    def _set_services(self, alloc_id: str, now: tuple[ServiceRegistration, ...]) -> list[ServiceRegistration]:
        before = self._services_by_alloc.get(alloc_id, ())
        if before == now:
            return []
        # Worked out before the first write, so that a failure leaves the two indexes in step.
        going, coming = [(each.key, each) for each in before], [(each.key, each) for each in now]
        for key, each in going:
            if (instances := self.services.get(key)) and instances.pop(each.id, None) and not instances:
                del self.services[key]
        for key, each in coming:
            self.services.setdefault(key, {})[each.id] = each
        if now:
            self._services_by_alloc[alloc_id] = now
        else:
            del self._services_by_alloc[alloc_id]
        return [each for each in (*before, *now) if not (each in before and each in now)]

    def remove_node(self, node_id: str) -> None:
        """Removes a node that has no live allocation left."""
        del self.nodes[node_id], self.capacity[node_id], self.usage[node_id]

    def remove_evals(self, evals: Sequence[Evaluation]) -> None:
        """Removes evaluations, none of which may be open."""
        self.evals.remove(evals)
        for evaluation in evals:
            self._evals_by_job.discard(evaluation.job_key, evaluation.id)

    def remove_allocs(self, allocs: Sequence[Allocation]) -> None:
        """Removes allocations, none of which may hold room."""
        self.allocs.remove(allocs)
        for alloc in allocs:
            self._allocs_by_job.discard(alloc.job.key, alloc.id)
            self._open_by_node.discard(alloc.node_id, alloc.id)
            self._settled_by_node.discard(alloc.node_id, alloc.id)
            self.suspects.discard(alloc.job.key, alloc.id)
            if roster := self._rosters.get(alloc.job.key):
                roster.follow(alloc, None)

    def set_aside(self, settled: Iterable[Allocation]) -> None:
        """Takes allocations that have ended for good out of the way of those that have not."""
        for alloc in settled:
            self._open_by_node.discard(alloc.node_id, alloc.id)
            self._settled_by_node.add(alloc.node_id, alloc.id)

    def take_back_deployment(self, new: Deployment) -> None:
        """Undoes the first `put_deployment`, however far it got."""
        self.deployments.take_back([new])
        self._deployments_by_job.discard(new.job_key, new.id)

    def take_back_eval(self, new: Evaluation) -> None:
        """Undoes the first `put_eval`, however far it got."""
        self.evals.take_back([new])
        self._evals_by_job.discard(new.job_key, new.id)
        self._open_evals_by_job.discard(new.job_key, new.id)

    def take_back_allocs(self, allocs: Sequence[Allocation]) -> None:
        """Undoes `add_like_allocs`, however far it got. Call `recount` afterwards."""
        self.allocs.take_back(allocs)
        for alloc in allocs:
            self._allocs_by_job.discard(alloc.job.key, alloc.id)
            self._open_by_node.discard(alloc.node_id, alloc.id)
            self.held_back.discard(alloc.job.key, alloc.id)
            self._set_services(alloc.id, ())

    def put_back_alloc(self, old: Allocation) -> None:
        """Undoes `update_alloc`, however far it got. Call `recount` afterwards."""
        self.allocs.update(old)
        self._index_waiting(old)
        self._index_suspect(old)
        self._register_services(old)

    def recount(self, allocs: Sequence[Allocation]) -> None:
        """Derives afresh what is live in the jobs of these allocations, and what is in use on their nodes."""
        for key, job in {alloc.job.key: alloc.job for alloc in allocs}.items():
            self.drop_roster(key)
            self._live.pop(key, None)
            live = list(filter(_IS_LIVE, self.allocs_of_job(key)))
            self.holdings.add(
                job, Holding.of_all([each.resources for each in live]).minus(self.holdings.of_job(key))
            )
            for each in live:
                self._live.setdefault(key, {}).setdefault(each.group, {})[each.slot] = each.id
        for node_id in {alloc.node_id for alloc in allocs} & self.usage.keys():
            usage = self.usage[node_id] = Usage()
            for each in self.open_allocs_on_node(node_id):
                if each.holds_room:
                    usage.add(each.resources)

    def become(self, other: "State") -> None:
        """Take over another state's tables, which it must then leave alone."""
        vars(self).update(vars(other))


def _token_of(job: Job) -> tuple[str, str, str]:
    return job.namespace, job.parent_id, job.dispatch_idempotency_token
