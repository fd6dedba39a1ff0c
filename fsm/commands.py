"""What can be asked of the state machine, what it answers, and how both are encoded."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Union

import msgspec

from corral.fsm.levels import (
    CATALOGUE_LEVEL,
    CLOCK_LEVEL,
    DISCONNECT_LEVEL,
    FEATURE_LEVEL,
    FIRST_LEVEL,
    IDENTITY_LEVEL,
    LOCK_LEVEL,
    LOGIN_LEVEL,
    NETWORK_LEVEL,
    SEALING_LEVEL,
    SHARE_LEVEL,
    VOLUME_LEVEL,
    WORKLOAD_IDENTITY_LEVEL,
    since,
)
from corral.fsm.records.acl import Policy, Role, Token
from corral.fsm.records.allocation import ClientStatus, DeploymentStatus, NetworkStatus, RescheduleEvent
from corral.fsm.records.base import Key, Record
from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.identity import SigningKey
from corral.fsm.records.job import Job, JobKey, Submission, VersionTag
from corral.fsm.records.login import AuthMethod, BindingRule
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node import DrainSpec, Eligibility, Node, RunId
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.records.secret import DataKey, Sealed, SecretDigest
from corral.fsm.records.variable import Lock, Variable, VariableKey
from corral.fsm.records.volume import HostVolume
from corral.fsm.resources.fit import Pin


class FormatError(Exception):
    """Stored or replicated bytes that this release cannot read."""


def check_format(version: int, what: str) -> None:
    """Refuses a command or a snapshot that was written at a feature level that this release lacks."""
    if version > FEATURE_LEVEL:
        raise FormatError(
            f"{what} has format version {version}, since the cluster is at that feature level, and this "
            f"release knows up to {FEATURE_LEVEL}: upgrade corral on this server"
        )


class _Command(Record, frozen=True, tag=True, tag_field="Command"):
    """A request to change the state. Its class name is the stored tag, so renaming one changes the format."""

    since_level: ClassVar[int] = FIRST_LEVEL  # the feature level that brought it


class BeginEpoch(_Command, frozen=True):
    """A leader's first command. From here on, what earlier leaders decided is refused."""


class ShiftTimers(_Command, frozen=True):
    """Move every running timer, since the servers' time has been stepped by this much."""

    since_level = CLOCK_LEVEL

    by_ns: int


class PutNamespace(_Command, frozen=True):
    namespace: Namespace


class DeleteNamespace(_Command, frozen=True):
    name: str


class RegisterJob(_Command, frozen=True):
    job: Job
    enforce_index: int | None = None  # the JobModifyIndex that it must have now; 0 if it must not exist
    eval_priority: int = 0
    submission: Submission | None = None
    preserve_counts: bool = False
    preserve_resources: Annotated[bool, since(2)] = False


class StopJob(_Command, frozen=True):
    namespace: str
    job_id: str
    purge: bool = False
    eval_priority: int = 0
    no_shutdown_delay: Annotated[bool, since(2)] = False


class ExpireJob(_Command, frozen=True):
    """Fail a batch job, if its deadline has passed."""

    key: JobKey


class ExpireAllocs(_Command, frozen=True):
    """Fail those of these allocations that have outrun their time limit."""

    since_level = SHARE_LEVEL

    alloc_ids: tuple[str, ...]


class RevertJob(_Command, frozen=True):
    key: JobKey
    version: int
    enforce_version: int | None = None


class MarkStable(_Command, frozen=True):
    key: JobKey
    version: int
    stable: bool


class TagVersion(_Command, frozen=True):
    key: JobKey
    tag: VersionTag
    version: int | None = None  # the newest, if None
    remove: bool = False


class ScaleJob(_Command, frozen=True):
    key: JobKey
    group: str
    count: int | None  # with None, it only leaves a note
    message: str = ""
    error: bool = False
    meta: Mapping[str, Any] = {}
    enforce_index: int = 0


class EvaluateJob(_Command, frozen=True):
    key: JobKey
    force_reschedule: bool = False


class RetryJob(_Command, frozen=True):
    """Run the failed indexes of a batch job again."""

    since_level = SHARE_LEVEL

    key: JobKey


class DispatchJob(_Command, frozen=True):
    key: JobKey
    meta: Mapping[str, str] = {}
    payload: bytes = b""
    idempotency_token: str = ""
    id_prefix: str = ""
    priority: int = 0
    submitter: Annotated[str, since(2)] = ""


class LaunchPeriodic(_Command, frozen=True):
    key: JobKey
    due_ns: int | None  # None if a user forces it


class PromoteDeployment(_Command, frozen=True):
    id: str
    groups: tuple[str, ...] | None = None  # all, if None


class PauseDeployment(_Command, frozen=True):
    id: str
    pause: bool


class FailDeployment(_Command, frozen=True):
    id: str


class ExpireDeployment(_Command, frozen=True):
    """Fail a deployment, if its progress deadline has passed."""

    id: str


class SetAllocHealth(_Command, frozen=True):
    id: str  # of the deployment
    verdicts: Mapping[str, bool]


class StopAlloc(_Command, frozen=True):
    id: str
    no_shutdown_delay: Annotated[bool, since(2)] = False


class PutVariable(_Command, frozen=True):
    variable: Variable
    cas: int | None = None  # the ModifyIndex that it must have now; 0 if it must not exist
    lock_id: Annotated[str, since(LOCK_LEVEL)] = (
        ""  # of the lock that it must have; none if it must have none
    )


class DeleteVariable(_Command, frozen=True):
    key: VariableKey
    cas: int | None = None


class AcquireLock(_Command, frozen=True):
    since_level = LOCK_LEVEL

    variable: Variable
    lock: Lock
    keeps_items: bool = False  # those that the variable has, if it exists


class RenewLock(_Command, frozen=True):
    since_level = LOCK_LEVEL

    key: VariableKey
    lock_id: str


class ReleaseLock(_Command, frozen=True):
    since_level = LOCK_LEVEL

    key: VariableKey
    lock_id: str


class ExpireLock(_Command, frozen=True):
    """Free a lock, unless it has been renewed since this index."""

    since_level = LOCK_LEVEL

    key: VariableKey
    modify_index: int


class PutNodePool(_Command, frozen=True):
    pool: NodePool


class DeleteNodePool(_Command, frozen=True):
    name: str


class ConfigureScheduler(_Command, frozen=True):
    config: SchedulerConfig
    cas: int | None = None


class BootstrapAcl(_Command, frozen=True):
    token: Token
    reset_index: int = 0  # that of the last bootstrap, to allow one more


class CreateToken(_Command, frozen=True):
    token: Token


class UpdateToken(_Command, frozen=True):
    accessor_id: str
    name: str
    type: Literal["management", "client"]
    policies: tuple[str, ...]
    roles: Annotated[tuple[str, ...], since(LOGIN_LEVEL)] = ()


class DeleteToken(_Command, frozen=True):
    accessor_id: str


class PutPolicy(_Command, frozen=True):
    policy: Policy


class DeletePolicy(_Command, frozen=True):
    name: str


class PutRole(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    role: Role
    must_exist: bool = False


class DeleteRole(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    id: str


class PutAuthMethod(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    method: AuthMethod


class DeleteAuthMethod(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    name: str


class PutBindingRule(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    rule: BindingRule
    must_exist: bool = False


class DeleteBindingRule(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    id: str


class CreateOneTimeToken(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    accessor_id: str
    digest: bytes


class SpendOneTimeToken(_Command, frozen=True):
    since_level = LOGIN_LEVEL

    accessor_id: str
    digest: bytes


class RegisterNode(_Command, frozen=True):
    node: Node


class SetNodeStatus(_Command, frozen=True):
    node_id: str
    status: Literal["ready", "down"]


class MarkOverdue(_Command, frozen=True):
    """Give these nodes no new work until they are heard from, since their heartbeats are late."""

    since_level = IDENTITY_LEVEL

    node_ids: tuple[str, ...]


class SetNodeEligibility(_Command, frozen=True):
    node_id: str
    eligibility: Eligibility


class DrainNode(_Command, frozen=True):
    node_id: str
    spec: DrainSpec | None  # None ends a drain
    mark_eligible: bool = False
    meta: Mapping[str, str] = {}


class AdvanceDrain(_Command, frozen=True):
    node_id: str
    drain_updated_ns: int  # names the drain that this was decided for
    migrate: tuple[str, ...] = ()  # allocations to stop once they have somewhere to go
    stop: tuple[str, ...] = ()  # and those to stop now
    trouble: str = ""
    is_done: bool = False


class PurgeNode(_Command, frozen=True):
    node_id: str


class EvaluateNode(_Command, frozen=True):
    node_id: str


class AllocReport(Record, frozen=True):
    id: str
    client_status: ClientStatus
    client_description: str = ""
    packed_task_states: bytes = b""
    deployment_status: DeploymentStatus | None = None
    deployment_id: str | None = None  # the one that its health was judged for, if the node says
    network_status: Annotated[NetworkStatus | None, since(NETWORK_LEVEL)] = None
    passing_services: Annotated[tuple[str, ...] | None, since(CATALOGUE_LEVEL)] = None


class ReportAllocs(_Command, frozen=True):
    node_id: str
    secret_id: str
    reports: tuple[AllocReport, ...]
    secret_digest: SecretDigest = b""  # in place of `secret_id`
    run_id: RunId = ""


class ExpireDisconnected(_Command, frozen=True):
    """Give up a job's disconnected allocations whose time is over."""

    since_level = DISCONNECT_LEVEL

    key: JobKey


class PutVolume(_Command, frozen=True):
    since_level = VOLUME_LEVEL

    volume: HostVolume


class DeleteVolume(_Command, frozen=True):
    since_level = VOLUME_LEVEL

    key: tuple[str, str]
    force: bool = False  # forget it, if its node is not there to delete it


class ReportVolume(_Command, frozen=True):
    """A node has made or deleted a volume, or says why it could not."""

    since_level = VOLUME_LEVEL

    node_id: str
    key: tuple[str, str]
    seen_index: int  # the volume's ModifyIndex, as the node read it
    host_path: str = ""
    error: str = ""


class DeleteVolumeClaim(_Command, frozen=True):
    since_level = VOLUME_LEVEL

    key: tuple[str, str]


class CancelEvals(_Command, frozen=True):
    eval_ids: tuple[str, ...]
    reason: str


class FailEval(_Command, frozen=True):
    """Give an evaluation up, and leave a follow-up that tries again later."""

    eval_id: str
    reason: str
    retry_after_ns: int


class Succession(Record, frozen=True):
    """The allocation that a new one takes over from."""

    alloc_id: str
    reschedule_events: tuple[RescheduleEvent, ...] = ()


class Placements(Record, frozen=True):
    """New allocations of one group, as columns. Apply derives their ids and resources."""

    group: str
    metrics: PlacementMetrics
    indexes: list[int]
    node_ids: list[str]
    pins: list[tuple[Pin, ...]] = []  # these two are empty unless it asks for cores, devices or ports
    dynamic_ports: list[tuple[int, ...]] = []
    successions: Mapping[int, Succession] = {}  # by allocation index; for a system job, by position
    canary: bool = False
    like_alloc: str = ""  # if set, they run the version of the job that this allocation has
    scores: Annotated[list[float], since(DISCONNECT_LEVEL)] = []  # of the nodes, if the group needs them


class Followup(Record, frozen=True):
    """Failed allocations that are to be rescheduled once their delay is over."""

    wait_until_ns: int
    alloc_ids: tuple[str, ...]


class Shortage(Record, frozen=True):
    """What could not be placed, and which changes are worth another try."""

    failed_groups: Mapping[str, PlacementMetrics]
    class_eligibility: Mapping[str, bool]
    escaped: bool


class ApplyPlan(_Command, frozen=True):
    """The scheduler's answer to an evaluation. All of it is applied, or none."""

    eval_id: str
    token: int  # the broker's, for this delivery of the evaluation
    job_modify_index: int  # the version that it was made for; 0 if the job was purged
    snapshot_index: int
    stops: Mapping[str, str] = {}  # allocation id -> why
    updates: tuple[str, ...] = ()  # allocations that move to this version in place
    placements: tuple[Placements, ...] = ()
    followups: tuple[Followup, ...] = ()
    queued: Mapping[str, int] = {}  # by group, what is still to be placed
    shortage: Shortage | None = None
    partial: bool = False  # one slice of a large change: the evaluation stays open for the next
    evictions: tuple[str, ...] = ()  # allocations of other jobs
    totals: Mapping[str, int] = {}  # by group of a system job, the nodes that it should run on
    reclaims: Annotated[tuple[str, ...], since(2)] = ()  # those evictions that give back borrowed room
    with_master_port: Annotated[bool, since(2)] = False  # a gang's first member is to hold one


class Cutoffs(Record, frozen=True):
    """What was last changed before these times is old enough to collect."""

    history_ns: int  # evaluations and allocations
    job_ns: int
    node_ns: int


class Collect(_Command, frozen=True):
    """Delete these records, as far as they are still garbage."""

    cutoffs: Cutoffs
    jobs: tuple[JobKey, ...] = ()
    eval_ids: tuple[str, ...] = ()
    alloc_ids: tuple[str, ...] = ()
    node_ids: tuple[str, ...] = ()
    deployment_ids: tuple[str, ...] = ()
    keys: tuple[Key, ...] = msgspec.field(default=(), name="AccessorIds")  # of records in `table`
    table: Annotated[str, since(2)] = "tokens"  # a declared one


class StageRestore(_Command, frozen=True):
    """Take in the next bytes of a state that is to replace this one. Offset 0 starts afresh."""

    restore_id: bytes
    offset: int
    data: bytes


class FinishRestore(_Command, frozen=True):
    """Swap the staged state in, if `size` bytes of it have arrived. With no size, give it up."""

    restore_id: bytes
    size: int | None


class RaiseLevel(_Command, frozen=True):
    """Raise the feature level, which every member knows. The id and key are for a cluster that has none."""

    since_level = SEALING_LEVEL

    level: int
    cluster_id: str
    first_key: DataKey


class RotateKey(_Command, frozen=True):
    """Seal under this data key from now on. `rewrapped` has older ones, under a new cluster key."""

    since_level = SEALING_LEVEL

    key: DataKey
    rewrapped: tuple[DataKey, ...] = ()


HolderName = tuple[
    Literal["variable", "token", "node", "signing key", "auth method"], str, str
]  # kind, namespace, path or id


class Resealed(Record, frozen=True):
    """The secret that a record had at `modify_index`, sealed anew."""

    name: HolderName
    modify_index: int
    sealed: Sealed


class Reseal(_Command, frozen=True):
    since_level = SEALING_LEVEL

    secrets: tuple[Resealed, ...]


class RetireKeys(_Command, frozen=True):
    """Forget all data keys but the newest, if that one seals every secret."""

    since_level = SEALING_LEVEL


class RotateSigningKey(_Command, frozen=True):
    """Add signing keys, let one sign from a time on, and forget others: if the keys are still the `known`."""

    since_level = WORKLOAD_IDENTITY_LEVEL

    known: tuple[str, ...]
    added: tuple[SigningKey, ...]
    next_id: str
    signs_from: int
    retired: tuple[str, ...] = ()


if TYPE_CHECKING:
    Command = _Command
else:
    Command = Union[*_Command.__subclasses__()]  # which msgspec decodes by the tag


class Proposal(msgspec.Struct, frozen=True, gc=False):
    """A command, with everything that apply may not find out for itself.

    `request_id` is random, and also seeds the ids of what the command creates. `epoch` is set on a
    leader's own decisions. A user's write has none: it stays valid under any leader. `level` is the
    feature level at which it was written, and so says what it means whenever it is replayed.
    """

    request_id: bytes
    now_ns: int
    epoch: int | None
    command: Command
    level: int = FEATURE_LEVEL


_PROPOSALS = msgspec.msgpack.Decoder(tuple[bytes, int, int | None, Command])


def encode_proposal(proposal: Proposal) -> bytes:
    *fields, level = msgspec.structs.astuple(proposal)
    return bytes([level]) + msgspec.msgpack.encode(fields)


def decode_proposal(data: bytes) -> Proposal:
    check_format(data[0], "a command")
    try:
        return Proposal(*_PROPOSALS.decode(memoryview(data)[1:]), data[0])
    except msgspec.DecodeError as error:
        raise FormatError(f"a command cannot be read: {error}") from error


class Receipt(Record, frozen=True, tag=True, omit_defaults=True):
    """The command took effect, at `index`."""

    index: int
    eval_id: str = ""
    job_modify_index: int = 0
    job_id: str = ""  # of a child
    reverted_to: int | None = None  # a job's version
    stamps: tuple[int, ...] = ()  # the times and indexes that apply gave a record
    eval_ids: tuple[str, ...] = ()  # where there may be many


RefusalKind = Literal["invalid", "forbidden", "not-found", "conflict", "internal"]


class Refusal(Record, frozen=True, tag=True):
    """The command was not carried out."""

    kind: RefusalKind
    message: str


Outcome = Receipt | Refusal


class Refused(Exception):
    """The exception that carries a Refusal."""

    def __init__(self, kind: RefusalKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
