"""An allocation as its node reads it: the part of Nomad's shape that running it takes."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Annotated, Any, cast

import msgspec
from msgspec.structs import replace

from corral.fsm.records.allocation import AllocatedDevices, AllocatedPort
from corral.fsm.records.base import SECOND, Record
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.task import Task

_LONGEST_DELIVERY_NS = 10 * SECOND


class Transition(Record, frozen=True):
    no_shutdown_delay: bool | None = None


class AllocStub(Record, frozen=True):
    """Enough to tell whether the rest needs reading."""

    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f-]{36}\Z")]  # it becomes a path
    alloc_modify_index: int
    desired_status: str
    client_status: str
    held_back: bool = False  # until the one that it replaces has ended
    disconnected: bool = False  # the servers lost touch with it, and its next report decides if it stays
    desired_transition: Transition = Transition()

    @property
    def ended(self) -> bool:
        return self.client_status not in ("pending", "running", "unknown") and not self.disconnected

    @property
    def wanted(self) -> bool:
        return self.desired_status == "run" and not self.ended


class AssignedCpu(Record, frozen=True):
    cpu_shares: int = 0
    reserved_cores: tuple[int, ...] = ()


class AssignedMemory(Record, frozen=True):
    memory_mb: int = 0
    memory_max_mb: int = 0


class AssignedNuma(Record, frozen=True):
    nodes: tuple[int, ...] = ()


class AssignedPort(Record, frozen=True):
    label: str
    value: int
    to: int = 0
    host_ip: str = ""


class AssignedNetwork(Record, frozen=True):
    """The ports that one task has to itself, on one address."""

    ip: str = ""
    reserved_ports: tuple[AssignedPort, ...] = ()
    dynamic_ports: tuple[AssignedPort, ...] = ()


class AssignedTask(Record, frozen=True):
    cpu: AssignedCpu = AssignedCpu()
    memory: AssignedMemory = AssignedMemory()
    numa: AssignedNuma = AssignedNuma()
    networks: tuple[AssignedNetwork, ...] = ()
    devices: tuple[AllocatedDevices, ...] = ()


class AssignedShared(Record, frozen=True):
    ports: tuple[AssignedPort, ...] = ()


class AssignedResources(Record, frozen=True):
    tasks: Mapping[str, AssignedTask] = {}
    shared: AssignedShared = AssignedShared()

    @property
    def ports(self) -> tuple[AllocatedPort, ...]:
        shared = (AllocatedPort(each.label, each.value, each.to, each.host_ip) for each in self.shared.ports)
        own = (
            AllocatedPort(each.label, each.value, each.to, network.ip, task=name)
            for name, task in self.tasks.items()
            for network in task.networks
            for each in network.reserved_ports + network.dynamic_ports
        )
        return *shared, *own

    @property
    def cpu_mhz(self) -> int:
        return sum(task.cpu.cpu_shares for task in self.tasks.values())

    @property
    def memory_mb(self) -> int:
        return sum(task.memory.memory_mb for task in self.tasks.values())

    @property
    def cores(self) -> frozenset[int]:
        return frozenset(core for task in self.tasks.values() for core in task.cpu.reserved_cores)


class AssignedAlloc(Record, frozen=True):
    id: str
    name: str
    job: Job
    task_group: str
    alloc_modify_index: int
    allocated_resources: AssignedResources = AssignedResources()
    host_file: str = ""  # of its gang
    master_port: int = 0  # likewise
    deployment_id: str = ""
    previous_allocation: str = ""
    is_canary: bool = False  # until it is promoted
    create_time: int = 0  # by the servers' clock
    end_ns: int = 0  # of its time limit, by the node's clock. The node sets it

    def __post_init__(self) -> None:
        if self.job.group(self.task_group) is None:
            raise ValueError(f'its job has no group "{self.task_group}"')

    @property
    def group(self) -> TaskGroup:
        groups = self.job.task_groups  # as a rule, the node keeps no other
        return groups[0] if len(groups) == 1 else cast(TaskGroup, self.job.group(self.task_group))

    def with_end(self, now_ns: int) -> "AssignedAlloc":
        """Returns it with the end of its time limit fixed, unless that is done.

        The limit counts from its placement. But if that does not seem to be just now, the clocks may
        disagree. Then it counts from now, so as never to end it early, and the servers end it on time.
        """
        if self.end_ns or not (limit_ns := self.group.max_run_duration):
            return self
        is_recent = 0 <= now_ns - self.create_time <= _LONGEST_DELIVERY_NS
        return replace(self, end_ns=min((self.create_time if is_recent else now_ns) + limit_ns, 2**63 - 1))

    @property
    def drivers(self) -> set[str]:
        return {task.driver for task in self.group.tasks}

    @property
    def index(self) -> str:
        return self.name.rpartition("[")[2].rstrip("]")

    def task(self, name: str) -> Task:
        return next(task for task in self.group.tasks if task.name == name)

    def resources_of(self, task: str) -> AssignedTask:
        return self.allocated_resources.tasks.get(task, AssignedTask())

    @property
    def is_sole_tenant(self) -> bool:
        return self.job.sole_tenancy == "require"

    def claims(self) -> set[object]:
        """What no two allocations may hold at once: a place in a job, a port, a core, a device."""
        granted = self.allocated_resources
        return {
            ("name", self.job.namespace, self.name),
            *(("port", port.value) for port in granted.ports),
            *(
                ("volume", each.source_at(self.index))
                for each in self.group.volume_requests.values()
                if each.writes
            ),
            *(("core", core) for core in granted.cores),
            *(
                (d.model, each)
                for task in granted.tasks.values()
                for d in task.devices
                for each in d.device_ids
            ),
        }


# Reads one allocation of a list. It raises msgspec.DecodeError.
ReadAlloc = Callable[[], AssignedAlloc]


class _JobPart(Record, frozen=True):
    """A row's job. In a compact list one row has it, and the others of that version only its index."""

    job: msgspec.Raw = msgspec.Raw(b"")
    job_index: int | None = None


def read_list(body: bytes) -> list[tuple[AllocStub, ReadAlloc]]:
    """Reads the stubs of a list, and a job only if needed, and then once. Raises msgspec.DecodeError."""
    rows = msgspec.json.decode(body, type=list[msgspec.Raw])
    parts = [msgspec.json.decode(row, type=_JobPart) for row in rows]
    carriers = {part.job_index: place for place, part in enumerate(parts) if part.job}

    @cache
    def read_job(place: int) -> Job:
        return msgspec.convert(_without_nulls(msgspec.json.decode(parts[place].job)), Job)

    def read(place: int) -> AssignedAlloc:
        job = read_job(place if parts[place].job else carriers.get(parts[place].job_index, place))
        fields = _without_nulls(msgspec.json.decode(rows[place], type=dict[str, Any]))
        # It is stored with each report, so it keeps no other group than its own.
        own = tuple(group for group in job.task_groups if group.name == fields.get("TaskGroup"))
        status = fields.get("DeploymentStatus")
        fields["IsCanary"] = isinstance(status, dict) and status.get("Canary") is True
        return msgspec.convert(fields | {"Job": replace(job, task_groups=own)}, AssignedAlloc)

    return [
        (msgspec.json.decode(row, type=AllocStub), partial(read, place)) for place, row in enumerate(rows)
    ]


def _without_nulls(value: Any) -> Any:
    """Drops the nulls that Nomad writes for an empty list or map."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
