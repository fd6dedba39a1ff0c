"""A job and its groups, and the summary of what has become of it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta
from msgspec.structs import replace

from corral.fsm.levels import (
    DISCONNECT_LEVEL,
    FIRST_LEVEL,
    NETWORK_LEVEL,
    SHARE_LEVEL,
    TUNNEL_LEVEL,
    VOLUME_LEVEL,
    WORKLOAD_IDENTITY_LEVEL,
    since,
)
from corral.fsm.records.base import Amount, Index, Nanoseconds, Record, key_property
from corral.fsm.records.identity import API_AUDIENCE, DEFAULT_NAME, Identity, Vault
from corral.fsm.records.marks import HINT, from_level, read_block, shaped, unsupported
from corral.fsm.records.namespace import DEFAULT_NAMESPACE
from corral.fsm.records.policies import (
    BEST_SCORE,
    Disconnect,
    MigrateStrategy,
    ReschedulePolicy,
    RestartPolicy,
    UpdateStrategy,
)
from corral.fsm.records.resources import EphemeralDisk, Network
from corral.fsm.records.rules import Affinity, Constraint, Spread
from corral.fsm.records.service import Service
from corral.fsm.records.task import NO_CONSUL, Action, Task
from corral.fsm.records.volume import VolumeMount, VolumeRequest

JobKey = tuple[str, str]  # namespace, id
JobType = Literal["service", "batch", "system", "sysbatch"]
JobStatus = Literal["pending", "running", "dead"]
JobOutcome = Literal["", "succeeded", "failed"]

MAX_ALLOCS_PER_JOB = 100_000
MAX_GANG = 2000  # members at once, since they are placed and stopped in one command

_NAMED_DEPENDENCIES = 5
_NODES_NETWORK = Network()
_VolumeRequests = dict[str, VolumeRequest]
_ON_DISCONNECT = from_level(DISCONNECT_LEVEL, 0, {"Replace": True, "Reconcile": BEST_SCORE})


class TaskGroup(Record, frozen=True):
    name: str = ""
    count: Amount = 1
    tasks: tuple[Task, ...] = ()
    meta: Mapping[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    networks: tuple[Network, ...] = ()
    ephemeral_disk: EphemeralDisk = EphemeralDisk()
    numa_scope: str = ""  # "task", which is the default, or "group"
    restart_policy: RestartPolicy = RestartPolicy()
    reschedule_policy: ReschedulePolicy | None = None
    update: UpdateStrategy | None = None
    migrate: MigrateStrategy | None = None
    services: tuple[Service, ...] = ()
    shutdown_delay: Nanoseconds | None = None
    parallelism: Amount | None = None
    backoff_limit: Amount | None = None
    max_run_duration: Annotated[Nanoseconds | None, since(2)] = None  # of each allocation, from its placement
    warn_before: Annotated[Nanoseconds, since(2)] = 0  # that limit
    warn_signal: Annotated[str, since(2), from_level(SHARE_LEVEL)] = ""
    retry_on_timeout: Annotated[bool, since(2)] = False
    consul: Annotated[Any, NO_CONSUL] = None
    disconnect: Annotated[Any, shaped(Disconnect), _ON_DISCONNECT] = None
    max_client_disconnect: Annotated[Any, shaped(Nanoseconds), _ON_DISCONNECT] = None
    prevent_reschedule_on_lost: Annotated[Any, shaped(bool), _ON_DISCONNECT] = None
    scaling: Any = None  # the API holds `count` within its bounds, and serves it to autoscalers
    stop_after_client_disconnect: Annotated[Any, shaped(Nanoseconds), _ON_DISCONNECT] = None
    volumes: Annotated[Any, shaped(_VolumeRequests), from_level(VOLUME_LEVEL, {})] = None
    # Set at submission. Fields that are marked `from_level` count only if this reaches their level.
    feature_level: Annotated[Amount, since(2)] = FIRST_LEVEL
    # Set at submission too, if it would have a lower level `without_late_parts`.
    start_level: Annotated[Amount, since(2)] = 0

    @property
    def width(self) -> int:
        """How many allocations may run at once."""
        return min(self.parallelism or self.count, self.count)

    @property
    def network(self) -> Network:
        """The block that gives its mode, its host name and its DNS. Ports may be in further blocks too."""
        return self.networks[0] if self.networks and self.feature_level >= NETWORK_LEVEL else _NODES_NETWORK

    @property
    def volume_requests(self) -> Mapping[str, VolumeRequest]:
        return read_block(self.volumes, _VolumeRequests, {}) if self.feature_level >= VOLUME_LEVEL else {}

    def actions_of(self, task: Task) -> tuple[Action, ...]:
        return read_block(task.actions, tuple[Action, ...], ()) if self.feature_level >= TUNNEL_LEVEL else ()

    def identities_of(self, task: Task) -> tuple[Identity, ...]:
        """Returns the identities that the task has a block for."""
        if self.feature_level < WORKLOAD_IDENTITY_LEVEL:
            return ()
        named = read_block(task.identities, tuple[Identity, ...], ())
        if task.identity is None:
            return named
        first = read_block(task.identity, Identity, Identity())
        return replace(first, name=DEFAULT_NAME, audience=first.audience or (API_AUDIENCE,)), *named

    def vault_of(self, task: Task) -> Vault | None:
        has_block = task.vault is not None and self.feature_level >= WORKLOAD_IDENTITY_LEVEL
        return read_block(task.vault, Vault, Vault()) if has_block else None

    def volume_mounts_of(self, task: Task) -> tuple[VolumeMount, ...]:
        return read_block(task.volume_mounts, tuple[VolumeMount, ...], ()) if self.volume_requests else ()

    @property
    def on_disconnect(self) -> Disconnect:
        """Its `disconnect` block, or what the older spellings of that say."""
        if self.feature_level < DISCONNECT_LEVEL:
            return Disconnect()
        block = read_block(self.disconnect, Disconnect, Disconnect())
        return Disconnect(
            block.lost_after or read_block(self.max_client_disconnect, int, 0),
            block.replace and not self.prevent_reschedule_on_lost,
            block.reconcile,
            block.stop_on_client_after or read_block(self.stop_after_client_disconnect, int, 0) or None,
        )

    @property
    def is_singleton(self) -> bool:
        """Whether two allocations of one index must never run at once, even across a cut in the network."""
        return self.feature_level > FIRST_LEVEL and (
            not self.on_disconnect.replace
            or any(each.is_single_writer for each in self.volume_requests.values())
        )

    @property
    def keeps_disk(self) -> bool:
        """Whether an allocation takes over the ephemeral disk of the one that it replaces."""
        return self.feature_level > FIRST_LEVEL and (
            self.ephemeral_disk.sticky or self.ephemeral_disk.migrate
        )

    @property
    def is_stateful(self) -> bool:
        """Whether an index has data of its own, so that it matters which runs, and where."""
        return self.feature_level > FIRST_LEVEL and (
            self.keeps_disk
            or any(each.writes or each.per_alloc or each.sticky for each in self.volume_requests.values())
        )


class Periodic(Record, frozen=True):
    enabled: bool = True
    spec: str = ""
    specs: tuple[str, ...] = ()
    spec_type: str = "cron"
    time_zone: str = "UTC"
    prohibit_overlap: bool = False


class Parameterized(Record, frozen=True):
    payload: str = "optional"
    meta_required: tuple[str, ...] = ()
    meta_optional: tuple[str, ...] = ()


class SuccessPolicy(Record, frozen=True):
    operator: str = "all"
    groups: tuple[str, ...] = ()


class Colocate(Record, frozen=True):
    attribute: str = ""  # of nodes, such as `${meta.rack}`
    mode: str = "require"  # or "prefer"

    @property
    def is_required(self) -> bool:
        return self.mode != "prefer"


class Dependency(Record, frozen=True):
    """An outcome of another job of the namespace, which a job waits for."""

    job: str = ""
    outcome: str = "succeeded"  # or "failed", or "any"

    def __str__(self) -> str:
        return f'job "{self.job}" to {({"succeeded": "succeed", "failed": "fail"}).get(self.outcome, "end")}'


class Job(Record, frozen=True):
    """One version of a job. What changes while it runs is in its JobSummary."""

    id: str = ""
    name: str = ""
    namespace: str = DEFAULT_NAMESPACE
    region: str = "global"
    type: JobType = "service"
    priority: Annotated[int, Meta(ge=1, le=100)] = 50
    stop: bool = False
    datacenters: tuple[str, ...] = ("*",)
    node_pool: str = "default"
    task_groups: tuple[TaskGroup, ...] = ()
    meta: Mapping[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    all_at_once: bool = False  # it asks that a plan in conflict be refused whole, as every plan is
    update: UpdateStrategy | None = None
    periodic: Periodic | None = None
    parameterized_job: Parameterized | None = None
    parent_id: str = ""
    dispatched: bool = False
    dispatch_idempotency_token: str = ""
    payload: bytes | None = None
    gang: bool = False
    sole_tenancy: str = ""
    deadline: Nanoseconds = 0
    success_policy: SuccessPolicy | None = None
    colocate: Annotated[Colocate | None, since(2)] = None
    after: Annotated[tuple[Dependency, ...], since(2)] = ()
    unix_user: Annotated[str, since(2)] = ""  # the account of the nodes as which all its tasks run
    consul_namespace: Annotated[str, NO_CONSUL] = ""
    vault_namespace: str = ""  # at submission, it goes into each `vault` block that names none
    multiregion: Annotated[Any, unsupported("corral has one region; submit the job to each cluster")] = None
    ui: Annotated[Any, HINT] = None
    version_tag: Any = None  # never set: a tag is in the version's notes

    submitter: Annotated[str, since(2)] = ""  # set by the API. Another one makes no new version

    # Set by the state machine. `job_modify_index` names this version among all that were ever stored.
    version: Index = 0
    submit_time: Nanoseconds = 0
    create_index: Index = 0
    job_modify_index: Index = 0

    key: ClassVar[JobKey] = key_property("namespace", "id")

    @property
    def root_id(self) -> str:
        """The id of the submitted job that this one is, or that it was launched or dispatched from."""
        is_launch_of_dispatch = self.dispatched and self.id.startswith(f"{self.parent_id}/periodic-")
        grandparent = self.parent_id.rpartition("/dispatch-")[0] if is_launch_of_dispatch else ""
        return grandparent or self.parent_id or self.id

    @property
    def schedulable(self) -> bool:
        """Whether it gets allocations of its own. Periodic and parameterized jobs only make children."""
        return self.periodic is None and (self.parameterized_job is None or self.dispatched)

    @property
    def launches(self) -> bool:
        """Whether it launches on a schedule.

        A parameterized job leaves that to what is dispatched from it.
        """
        is_template = self.parameterized_job is not None and not self.dispatched
        return self.periodic is not None and self.periodic.enabled and not (self.stop or is_template)

    @property
    def is_batch(self) -> bool:
        """Whether its allocations run to an end."""
        return self.type in ("batch", "sysbatch")

    @property
    def is_system(self) -> bool:
        """Whether it has one allocation on each node."""
        return self.type in ("system", "sysbatch")

    @property
    def run_ns(self) -> int:
        """The longest that any of its allocations may run, or 0 if some have no time limit."""
        limits = [group.max_run_duration or 0 for group in self.task_groups]
        return max(limits) if limits and all(limits) else 0

    @property
    def is_gang(self) -> bool:
        return self.gang and self.type == "batch"

    def constraints_on(self, group: TaskGroup) -> list[Constraint]:
        constraints = [*self.constraints, *group.constraints]
        for task in group.tasks:
            constraints += task.constraints
        return constraints

    def group(self, name: str) -> TaskGroup | None:
        for group in self.task_groups:
            if group.name == name:
                return group
        return None


class GroupSummary(Record, frozen=True):
    """Allocations by client status, and those that wait for room."""

    queued: int = 0
    starting: int = 0
    running: int = 0
    complete: int = 0
    failed: int = 0
    lost: int = 0
    unknown: int = 0


class BatchRun(Record, frozen=True, omit_defaults=True):
    """What has become of the current version of a batch job."""

    started_ns: int = 0  # its first placement, if it has a deadline
    failures: Mapping[str, int] = {}  # by group, where there is a backoff limit
    outcome: JobOutcome = ""
    reason: str = ""
    awaited: tuple[Dependency, ...] = ()  # what of its `after` has not come about

    @property
    def is_held(self) -> bool:
        return bool(self.awaited) and not self.outcome

    @property
    def description(self) -> str:
        """The reason for its outcome, or what it waits for."""
        if not self.is_held:
            return self.reason
        shown, rest = self.awaited[:_NAMED_DEPENDENCIES], self.awaited[_NAMED_DEPENDENCIES:]
        return f"It waits for {', and for '.join(map(str, shown))}{f', and {len(rest)} more' if rest else ''}"

    def expiry_ns(self, job: Job) -> int | None:
        return self.started_ns + job.deadline if self.started_ns and not (self.outcome or job.stop) else None


NO_RUN = BatchRun()


class Submission(Record, frozen=True):
    """The text that a job was written as."""

    source: str = ""
    format: str = ""
    variable_flags: Mapping[str, str] = {}
    variables: str = ""


class VersionTag(Record, frozen=True):
    name: str = ""
    description: str = ""
    tagged_time: Nanoseconds = 0


class Rollback(Record, frozen=True):
    """Why a version was made by `auto_revert`. It outlives the deployment that failed."""

    from_version: int
    to_version: int  # of which this version is a copy
    cause: str


class Launch(Record, frozen=True):
    """How a launch of a periodic job, or a dispatch, ended. It outlives its own job."""

    job_id: str
    start_time: int
    end_time: int
    outcome: Literal["succeeded", "failed", "stopped"]
    reason: str = ""


class VersionNotes(Record, frozen=True, omit_defaults=True):
    """What is known of a version beside the version itself, which never changes."""

    stable: bool = False
    submission: Submission | None = None
    tag: VersionTag | None = None
    rollback: Rollback | None = None


_NO_NOTES = VersionNotes()


class ScalingEvent(Record, frozen=True):
    time: int
    count: int | None
    previous_count: int
    message: str
    error: bool
    meta: Mapping[str, Any]
    eval_id: str
    create_index: int


class JobSummary(Record, frozen=True):
    namespace: str
    job_id: str
    status: JobStatus
    summary: Mapping[str, GroupSummary]
    create_index: int
    modify_index: int
    # The job's own ModifyIndex, which moves with its version and status but not with the counts.
    status_index: int
    plan_index: int = 0  # the last plan that was applied for it
    run: BatchRun = NO_RUN
    notes: Mapping[int, VersionNotes] = {}  # by version
    scaling_events: Mapping[str, tuple[ScalingEvent, ...]] = {}  # by group, newest first
    last_launch_ns: int = 0
    launches: tuple[Launch, ...] = ()  # the last few that have ended, newest first

    def total(self, count: str) -> int:
        """Sums a field of `GroupSummary` over the groups."""
        return sum(getattr(group, count) for group in self.summary.values())

    def notes_on(self, version: int) -> VersionNotes:
        return self.notes.get(version, _NO_NOTES)
