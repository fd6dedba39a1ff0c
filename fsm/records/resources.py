"""What a task or a group asks for."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, field

from corral.fsm.levels import BANDWIDTH_LEVEL, NETWORK_LEVEL, since
from corral.fsm.records.base import MAX_AMOUNT, Amount, PortNumber, Record
from corral.fsm.records.marks import HINT, from_level, read_block, shaped, unsupported
from corral.fsm.records.rules import Affinity, Constraint

WHOLE_DEVICE = 1000  # devices are counted in thousandths

DEFAULT_HOST_NETWORK = "default"
HOST_MODE, BRIDGE_MODE, NONE_MODE, CNI_PREFIX = "host", "bridge", "none", "cni/"

AFFINITIES = ("none", "prefer", "require")
POLICIES = ("none", "best-effort", "restricted", "single-numa-node", "numeric")
NO_POLICY, BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE, NUMERIC = POLICIES

_PICKED_BY_NODE = unsupported("a port's address is its `host_network`'s; remove this")
_ABOVE_MEMORY = from_level(2, unless=lambda resources: resources.memory_max_mb == resources.memory_mb)
_OWN_NETWORK = from_level(
    max(NETWORK_LEVEL, BANDWIDTH_LEVEL),
    unless=lambda resources: not any(each.ports or each.m_bits for each in resources.networks),
)


class Port(Record, frozen=True):
    label: str = ""
    value: PortNumber = 0
    to: Annotated[int, Meta(ge=-1, le=65535)] = 0
    host_network: str = DEFAULT_HOST_NETWORK
    ignore_collision: bool = False


class Dns(Record, frozen=True):
    servers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class CniOptions(Record, frozen=True):
    args: Mapping[str, str] = {}


class Network(Record, frozen=True):
    mode: Annotated[str, from_level(NETWORK_LEVEL, HOST_MODE)] = ""
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()
    device: Annotated[str, _PICKED_BY_NODE] = ""
    cidr: Annotated[str, _PICKED_BY_NODE] = ""
    ip: Annotated[str, _PICKED_BY_NODE] = ""
    hostname: Annotated[str, from_level(NETWORK_LEVEL)] = ""
    m_bits: Amount = 0  # as in Nomad, a task's is counted, and a group's is a mere hint
    dns: Annotated[Any, shaped(Dns), from_level(NETWORK_LEVEL, {})] = None
    cni: Annotated[Any, shaped(CniOptions), from_level(NETWORK_LEVEL, {})] = None

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.reserved_ports + self.dynamic_ports

    @property
    def is_isolated(self) -> bool:
        """Whether it is a network namespace of its own, and not the node's."""
        return self.mode not in ("", HOST_MODE)

    @property
    def dns_settings(self) -> Dns:
        return read_block(self.dns, Dns, Dns())

    @property
    def cni_args(self) -> Mapping[str, str]:
        return read_block(self.cni, CniOptions, CniOptions()).args


class DeviceRequest(Record, frozen=True):
    name: str = ""
    count: Amount = 1
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    fraction: Annotated[float | None, since(2), from_level(2)] = None  # of one device

    @property
    def is_gpu(self) -> bool:
        return self.name.split("/")[:2][-1] == "gpu"

    @property
    def share(self) -> int:
        """The thousandths that it takes of each device: rounded down, so that six sixths fit in one."""
        return int(self.fraction * WHOLE_DEVICE + 1e-6) if self.fraction else WHOLE_DEVICE


class NumaRequest(Record, frozen=True):
    affinity: str = ""
    devices: tuple[str, ...] = ()
    policy: str = ""
    full_cores: bool = False


class Resources(Record, frozen=True):
    """What a task asks for.

    It sets either `cpu`, in MHz on shared cores, or a number of exclusive `cores`.
    """

    cpu: Amount = field(default=0, name="CPU")  # everywhere else, Nomad writes "Cpu"
    cores: Amount = 0
    memory_mb: Amount = 300
    memory_max_mb: Annotated[int, Meta(ge=-1, le=MAX_AMOUNT), _ABOVE_MEMORY] = 0  # -1 is no limit
    disk_mb: Annotated[Amount, unsupported("set `size` in the group's ephemeral_disk")] = 0
    secrets_mb: Annotated[Amount, from_level(2)] = 0
    iops: Annotated[Amount, HINT] = 0
    networks: Annotated[tuple[Network, ...], _OWN_NETWORK] = ()
    devices: tuple[DeviceRequest, ...] = ()
    numa: NumaRequest | None = None


class EphemeralDisk(Record, frozen=True):
    size_mb: Amount = 300
    sticky: Annotated[bool, from_level(2)] = False
    migrate: Annotated[bool, from_level(2)] = False
