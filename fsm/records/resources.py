"""What a task or a group asks for."""

from typing import Annotated

from msgspec import Meta, field

from corral.fsm.records.base import INERT, MAX_AMOUNT, Amount, Opaque, PortNumber, Record
from corral.fsm.records.rules import Affinity, Constraint

DEFAULT_HOST_NETWORK = "default"

AFFINITIES = ("none", "prefer", "require")
POLICIES = ("none", "best-effort", "restricted", "single-numa-node", "numeric")
NO_POLICY, BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE, NUMERIC = POLICIES


class Port(Record, frozen=True):
    label: str = ""
    value: PortNumber = 0
    to: Annotated[int, Meta(ge=-1, le=65535)] = 0
    host_network: str = DEFAULT_HOST_NETWORK
    ignore_collision: bool = False


class Network(Record, frozen=True):
    mode: str = ""
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()
    device: Annotated[str, INERT] = ""
    cidr: Annotated[str, INERT] = ""
    ip: Annotated[str, INERT] = ""
    hostname: Annotated[str, INERT] = ""
    m_bits: Annotated[Amount, INERT] = 0
    dns: Opaque = None
    cni: Opaque = None


class DeviceRequest(Record, frozen=True):
    name: str = ""
    count: Amount = 1
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()


class NumaRequest(Record, frozen=True):
    affinity: str = ""
    devices: tuple[str, ...] = ()
    policy: str = ""
    full_cores: bool = False


class Resources(Record, frozen=True):
    """`cpu` is MHz on shared cores; `cores` is a number of exclusive ones. A task sets one of them."""

    cpu: Amount = field(default=0, name="CPU")  # everywhere else, Nomad writes "Cpu"
    cores: Amount = 0
    memory_mb: Amount = 300
    memory_max_mb: Annotated[int, Meta(ge=-1, le=MAX_AMOUNT), INERT] = 0
    disk_mb: Annotated[Amount, INERT] = 0
    secrets_mb: Annotated[Amount, INERT] = 0
    iops: Annotated[Amount, INERT] = 0
    networks: Annotated[tuple[Network, ...], INERT] = ()
    devices: tuple[DeviceRequest, ...] = ()
    numa: NumaRequest | None = None


class EphemeralDisk(Record, frozen=True):
    size_mb: Amount = 300
    sticky: Annotated[bool, INERT] = False
    migrate: Annotated[bool, INERT] = False
