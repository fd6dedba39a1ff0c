"""An allocation, what it holds, and what its node has reported of it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import repeat
from operator import invert
from typing import Annotated, Literal

import msgspec

from corral.fsm.levels import since
from corral.fsm.records.base import Amount, Nanoseconds, Record
from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.resources import WHOLE_DEVICE

DesiredStatus = Literal["run", "stop", "evict"]
ClientStatus = Literal["pending", "running", "complete", "failed", "lost"]  # as a node reports it
StoredStatus = Literal[ClientStatus, "unknown"]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]
ShortText = Annotated[str, msgspec.Meta(max_length=64)]
SmallInt = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**32)]

MASTER_PORT_LABEL = "corral_master"  # of the port that a gang's first member holds for the others to meet at
PEAK_MEMORY_DETAIL = "peak_memory_mb"  # of a task's Terminated event
OUT_OF_TIME = "Ran out of time"  # the client description of one that its time limit ended


class AllocatedDevices(Record, frozen=True):
    """The device instances that were given for one request."""

    vendor: str
    type: str
    name: str
    device_ids: tuple[str, ...] = msgspec.field(name="DeviceIDs")
    fraction: Annotated[float | msgspec.UnsetType, since(2)] = msgspec.UNSET  # if it has only a part

    @property
    def model(self) -> str:
        return f"{self.vendor}/{self.type}/{self.name}"


class AllocatedTask(Record, frozen=True, omit_defaults=True):
    name: str
    cpu_mhz: int
    memory_mb: int
    cores: tuple[int, ...] = ()
    numa_nodes: tuple[int, ...] = ()  # where its memory is held. A task without cores may have none
    numa_memory_mb: tuple[int, ...] = ()
    devices: tuple[AllocatedDevices, ...] = ()


class AllocatedPort(Record, frozen=True):
    label: str
    value: int
    to: int
    host_ip: str
    ignore_collision: bool = False
    task: str | msgspec.UnsetType = msgspec.UNSET  # if it is one task's own; not stored if unset

    @property
    def owner(self) -> str:
        return self.task or ""

    @property
    def inside(self) -> int:
        """The port that a task listens on."""
        return self.to if self.to > 0 else self.value


class AllocatedResources(Record, frozen=True):
    """What an allocation holds. The totals allow for tasks that never run at the same time."""

    cpu_mhz: int
    memory_mb: int
    disk_mb: int
    tasks: tuple[AllocatedTask, ...]
    cores: tuple[int, ...] = ()
    ports: tuple[AllocatedPort, ...] = ()
    numa_memory_mb: tuple[tuple[int, int], ...] = ()  # (NUMA id, MB)
    devices: tuple[tuple[str, str], ...] = ()  # (model, instance id)
    tenancy: int = msgspec.field(default=1, name="Seats")
    extended: tuple[int, ...] | msgspec.UnsetType = msgspec.UNSET  # of further scalars; not stored if unset
    # (name, share) of each volume that it writes to. A single writer has the whole share.
    volumes: tuple[tuple[str, int], ...] | msgspec.UnsetType = msgspec.UNSET
    # The thousandths of each of `devices`, unless all are whole. Tasks that share a device each list it.
    device_shares: tuple[int, ...] | msgspec.UnsetType = msgspec.UNSET

    def shares_by_device(self) -> Iterator[tuple[tuple[str, str], int]]:
        return zip(self.devices, self.device_shares or repeat(WHOLE_DEVICE), strict=False)


class TaskEvent(Record, frozen=True, omit_defaults=True):
    type: str = ""
    time: Nanoseconds = 0
    display_message: str = ""
    message: str = ""
    exit_code: SmallInt = 0
    signal: SmallInt = 0
    fails_task: bool = False
    details: Mapping[str, str] = {}


class TaskState(Record, frozen=True, omit_defaults=True):
    state: Literal["pending", "running", "dead"] = "pending"
    failed: bool = False
    restarts: Amount = 0
    started_at: Moment | None = None
    finished_at: Moment | None = None
    last_restart: Moment | None = None
    events: tuple[TaskEvent, ...] = ()
    # From when its agent decides to end it until it starts again. An older server only passes it on.
    unlisted: Annotated[bool, since(2)] = False


class DeploymentStatus(Record, frozen=True):
    healthy: bool | None = None
    canary: bool = False
    timestamp: Moment | None = None


class NetworkStatus(Record, frozen=True):
    """Where an allocation is on networks other than its node's."""

    interface_name: ShortText = ""
    address: ShortText = ""
    address_ipv6: ShortText = msgspec.field(default="", name="AddressIPv6")
    task_addresses: Mapping[str, ShortText] = {}  # of those that their driver has put on another network


class RescheduleEvent(Record, frozen=True):
    reschedule_time: int
    prev_alloc_id: str
    prev_node_id: str
    delay: int


_TASK_STATES = msgspec.msgpack.Decoder(dict[str, TaskState])


def pack_task_states(states: Mapping[str, TaskState]) -> bytes:
    """Servers only hand task states back, and packed they take a quarter of the memory."""
    return msgspec.msgpack.encode(states) if states else b""


def unpack_task_states(packed: bytes) -> dict[str, TaskState]:
    return _TASK_STATES.decode(packed) if packed else {}


Slot = int | str


def slots_of(job: Job, indexes: Iterable[int], node_ids: Iterable[str], is_canary: bool) -> Iterable[Slot]:
    """Returns what only one live allocation of a group may have: an index, a canary's place, or a node."""
    return node_ids if job.is_system else map(invert, indexes) if is_canary else indexes


class Allocation(Record, frozen=True):
    """One instance of a task group, on one node.

    There can be millions, so `job`, `resources`, `metrics` and most strings are shared with others.
    """

    id: str
    job: Job
    group: str
    index: int
    node_id: str
    eval_id: str
    resources: AllocatedResources
    metrics: PlacementMetrics
    create_index: int
    modify_index: int
    alloc_modify_index: int  # the last change that its node must act on
    create_time: int
    modify_time: int
    desired_status: DesiredStatus = "run"
    desired_description: str = ""
    client_status: StoredStatus = "pending"
    client_description: str = ""
    packed_task_states: bytes = b""
    deployment_status: DeploymentStatus | None = None
    end_time: int = 0  # when the servers learnt that it had ended, or lost touch with it
    previous_allocation: str = ""
    next_allocation: str = ""
    followup_eval_id: str = ""
    reschedule_events: tuple[RescheduleEvent, ...] = ()
    host_file: str = ""  # of its gang, as it was when this member was placed
    deployment_id: str = ""
    is_canary: bool = False  # until it is promoted
    migrate: bool = False  # a drain wants it elsewhere
    preempted_by: str = ""
    is_held_back: bool = False  # its node must not start it yet
    is_disconnected: bool = False  # it was live when its node fell silent, and may yet be kept
    kept_index: int = 0  # when it was kept. What replaced it before then counts for nothing
    score: float = 0.0  # of its node when it was placed, if its group may need that on reconnecting
    is_oversubscribed: bool = False  # its tasks' `memory_max_mb` holds, as the cluster let it at placement
    network_status: NetworkStatus | None = None
    passing_services: tuple[str, ...] | None = None  # each `service_label`; None if its agent does not say
    master_port: int = 0  # on which its gang's first member listens
    no_shutdown_delay: bool = False  # whoever stops it has asked for that

    def memory_max_mb(self, task: str) -> int:
        """The most memory that a task may use: 0 for what it reserves, and -1 for no limit."""
        tasks = self.task_group.tasks if self.is_oversubscribed else ()
        return next((each.resources.memory_max_mb for each in tasks if each.name == task), 0)

    @property
    def task_group(self) -> TaskGroup:
        return self.job.group(self.group) or TaskGroup()

    @property
    def name(self) -> str:
        return f"{self.job.id}.{self.group}[{self.index}]"

    @property
    def due_ns(self) -> int:
        """When its time limit ends it, or 0 if it has none."""
        limit_ns = self.task_group.max_run_duration
        return min(self.create_time + limit_ns, 2**63 - 1) if limit_ns else 0

    @property
    def is_out_of_time(self) -> bool:
        return self.client_status == "failed" and self.client_description == OUT_OF_TIME

    @property
    def slot(self) -> Slot:
        [slot] = slots_of(self.job, (self.index,), (self.node_id,), self.is_canary)
        return slot

    @property
    def healthy(self) -> bool | None:
        return self.deployment_status.healthy if self.deployment_status else None

    @property
    def ended(self) -> bool:
        return self.client_status in ("complete", "failed", "lost")

    @property
    def has_restarted(self) -> bool:
        """Whether it is live, and a task may have restarted. A search of the bytes spares decoding."""
        return b"Restarting" in self.packed_task_states and self.live

    @property
    def is_settled(self) -> bool:
        """Whether it has ended, and cannot be kept if its node returns."""
        return self.ended and not self.is_disconnected

    @property
    def is_unknown(self) -> bool:
        return self.client_status == "unknown"

    @property
    def live(self) -> bool:
        """Whether it should run, and is pending or running. Only then does it hold its index."""
        return self.desired_status == "run" and self.client_status in ("pending", "running")

    @property
    def holds_room(self) -> bool:
        """Whether its resources count as used on its node."""
        return self.live or self.is_disconnected

    @property
    def may_run(self) -> bool:
        """Whether it is live, or is wanted still and may be running on a node that has fallen silent."""
        return self.holds_room and self.desired_status == "run"

    @property
    def broke(self) -> bool:
        """Whether it ended when it should not have: it failed, or it was a service and finished."""
        if self.desired_status != "run":
            return False
        return self.client_status == "failed" or (
            self.client_status == "complete" and self.job.type not in ("batch", "sysbatch")
        )

    def task_states(self) -> dict[str, TaskState]:
        return unpack_task_states(self.packed_task_states)
