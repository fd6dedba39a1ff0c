"""Services and their health checks, as a job declares them."""

from collections.abc import Mapping
from typing import Annotated

from corral.fsm.records.base import INERT, Amount, Nanoseconds, Opaque, Record

CHECK_TYPES = ("http", "tcp")  # those that the agent runs


class CheckRestart(Record, frozen=True):
    limit: Amount = 0
    grace: Nanoseconds = 0
    ignore_warnings: bool = False


class Check(Record, frozen=True):
    name: str = ""
    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    path: str = ""
    protocol: str = ""
    method: str = ""
    header: Mapping[str, tuple[str, ...]] = {}
    body: str = ""
    port_label: str = ""
    expose: bool = False
    address_mode: str = ""
    advertise: str = ""
    interval: Nanoseconds = 0
    timeout: Nanoseconds = 0
    initial_status: Annotated[str, INERT] = ""
    notes: str = ""
    tls_server_name: str = ""
    tls_skip_verify: bool = False
    grpc_service: str = ""
    grpc_use_tls: bool = False
    task_name: str = ""
    success_before_passing: Annotated[Amount, INERT] = 0
    failures_before_critical: Annotated[Amount, INERT] = 0
    failures_before_warning: Annotated[Amount, INERT] = 0
    on_update: str = ""
    check_restart: CheckRestart | None = None


class Service(Record, frozen=True):
    name: str = ""
    provider: str = ""
    port_label: str = ""
    address: str = ""
    address_mode: str = ""
    tags: tuple[str, ...] = ()
    canary_tags: tuple[str, ...] = ()
    enable_tag_override: bool = False
    meta: Mapping[str, str] = {}
    canary_meta: Mapping[str, str] = {}
    tagged_addresses: Mapping[str, str] = {}
    task_name: str = ""
    on_update: str = ""
    namespace: str = ""
    cluster: str = ""
    kind: str = ""
    checks: tuple[Check, ...] = ()
    check_restart: CheckRestart | None = None
    connect: Opaque = None
    identity: Opaque = None
    weights: Opaque = None
