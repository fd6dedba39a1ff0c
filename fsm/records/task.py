from collections.abc import Mapping
from typing import Annotated, Any

from corral.fsm.records.base import INERT, SECOND, Amount, Nanoseconds, Opaque, Record
from corral.fsm.records.policies import RestartPolicy
from corral.fsm.records.resources import Resources
from corral.fsm.records.rules import Affinity, Constraint
from corral.fsm.records.service import Service


class Lifecycle(Record, frozen=True):
    """`hook` is prestart, poststart or poststop. A sidecar lives as long as the main tasks."""

    hook: str = ""
    sidecar: bool = False


class LogConfig(Record, frozen=True):
    max_files: Amount = 10
    max_file_size_mb: Amount = 10
    disabled: bool = False
    enabled: bool | None = None


class Artifact(Record, frozen=True):
    getter_source: str = ""
    getter_options: Mapping[str, str] = {}
    getter_headers: Mapping[str, str] = {}
    getter_mode: str = "any"
    getter_insecure: bool = False
    relative_dest: str = ""
    chown: Annotated[bool, INERT] = False


class Template(Record, frozen=True):
    source_path: str = ""
    dest_path: str = ""
    embedded_tmpl: str = ""
    change_mode: str = "restart"
    change_signal: str = ""
    change_script: Any = None
    once: bool = False
    splay: Nanoseconds = 5 * SECOND
    perms: str = "0644"
    uid: Amount | None = None
    gid: Amount | None = None
    left_delim: str = "{{"
    right_delim: str = "}}"
    envvars: bool = False
    err_missing_key: bool = False
    vault_grace: Opaque = None
    wait: Opaque = None


class DispatchPayload(Record, frozen=True):
    file: str = ""


class Task(Record, frozen=True):
    name: str = ""
    driver: str = ""
    user: str = ""
    config: Mapping[str, Any] = {}
    env: Mapping[str, str] = {}
    meta: Mapping[str, str] = {}
    resources: Resources = Resources()
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    restart_policy: RestartPolicy = RestartPolicy()
    lifecycle: Lifecycle | None = None
    leader: bool = False
    kill_signal: str = ""
    kill_timeout: Nanoseconds = 5 * SECOND
    shutdown_delay: Nanoseconds = 0
    log_config: LogConfig = LogConfig()
    services: tuple[Service, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    templates: tuple[Template, ...] = ()
    dispatch_payload: DispatchPayload | None = None
    kind: Annotated[str, INERT] = ""
    actions: Opaque = None
    consul: Opaque = None
    csi_plugin_config: Opaque = None
    identity: Opaque = None
    identities: Opaque = None
    scaling_policies: Opaque = None
    schedule: Opaque = None
    secrets: Opaque = None
    vault: Opaque = None
    volume_mounts: Opaque = None
