"""Services and their health checks, as a job declares them."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from corral.fsm.levels import CATALOGUE_LEVEL, CONSUL_LEVEL, NETWORK_LEVEL
from corral.fsm.records.base import Amount, Nanoseconds, Record
from corral.fsm.records.marks import from_level, read_block, shaped, unsupported

PROVIDER, CONSUL = "nomad", "consul"  # the second is the default

FIRST_CHECK_TYPES = ("http", "tcp")  # those that are run at any feature level
CHECK_TYPES = (*FIRST_CHECK_TYPES, "grpc", "script")
INITIAL_STATUSES = ("passing", "warning", "critical")
OWN_ADDRESS_MODES = ("alloc", "alloc_ipv6", "driver")  # with any other, the address is the node's

NO_CONNECT = unsupported(
    "corral has no service mesh; remove this, and find other services with nomadService in a template"
)
_OF_CONSUL = from_level(CONSUL_LEVEL)
_ONE_CLUSTER = unsupported("a node has one Consul, at its consul_address; remove this", "default")
_NO_LOGIN = unsupported("services are registered with their node's consul_token; remove this")
_ADDRESS_MODE = from_level(NETWORK_LEVEL, "auto", "host")
_OTHER_CHECK = from_level(NETWORK_LEVEL)
_THRESHOLD = from_level(NETWORK_LEVEL, 1)


class CheckRestart(Record, frozen=True):
    limit: Amount = 0
    grace: Nanoseconds = 0
    ignore_warnings: bool = False


class Check(Record, frozen=True):
    name: str = ""
    type: Annotated[str, from_level(NETWORK_LEVEL, *FIRST_CHECK_TYPES)] = ""
    command: Annotated[str, _OTHER_CHECK] = ""
    args: Annotated[tuple[str, ...], _OTHER_CHECK] = ()
    path: str = ""
    protocol: str = ""
    method: str = ""
    header: Mapping[str, tuple[str, ...]] = {}
    body: str = ""
    port_label: str = ""
    expose: Annotated[bool, NO_CONNECT] = False
    address_mode: Annotated[str, _ADDRESS_MODE] = ""
    advertise: Annotated[str, unsupported("set address_mode instead", "auto", "host")] = ""
    interval: Nanoseconds = 0
    timeout: Nanoseconds = 0
    initial_status: Annotated[str, from_level(NETWORK_LEVEL)] = ""
    notes: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False
    grpc_service: Annotated[str, _OTHER_CHECK] = ""
    grpc_use_tls: Annotated[bool, _OTHER_CHECK] = False
    task_name: str = ""
    success_before_passing: Annotated[Amount, _THRESHOLD] = 0
    failures_before_critical: Annotated[Amount, _THRESHOLD] = 0
    failures_before_warning: Annotated[Amount, _THRESHOLD] = 0
    on_update: str = ""
    check_restart: CheckRestart | None = None


class Weights(Record, frozen=True):
    """An instance's share of its service's traffic, by the status of its checks."""

    passing: Annotated[int, Meta(ge=0, le=65535)] = 1
    warning: Annotated[int, Meta(ge=0, le=65535)] = 1


class Service(Record, frozen=True):
    name: str = ""
    provider: str = ""
    port_label: str = ""
    address: str = ""
    address_mode: Annotated[str, _ADDRESS_MODE] = ""
    tags: tuple[str, ...] = ()
    canary_tags: tuple[str, ...] = ()
    enable_tag_override: Annotated[bool, _OF_CONSUL] = False
    meta: Mapping[str, str] = {}
    canary_meta: Mapping[str, str] = {}
    tagged_addresses: Annotated[Mapping[str, str], _OF_CONSUL] = {}
    task_name: str = ""
    on_update: str = ""
    namespace: str = ""  # Nomad fills it in. A service is in its job's namespace
    cluster: Annotated[str, _ONE_CLUSTER] = ""
    kind: Annotated[str, NO_CONNECT] = ""
    checks: tuple[Check, ...] = ()
    check_restart: CheckRestart | None = None
    connect: Annotated[Any, NO_CONNECT] = None
    identity: Annotated[Any, _NO_LOGIN] = None
    weights: Annotated[Any, shaped(Weights), from_level(CATALOGUE_LEVEL, {"Passing": 1, "Warning": 1})] = None

    @property
    def weighting(self) -> Weights:
        """Its weights. One that a job file leaves out arrives as 0, and is 1."""
        given = read_block(self.weights, Weights, Weights())
        return Weights(given.passing or 1, given.warning or 1)
