"""Every setting, declared once. Its TOML key, variable, flag and row in the manual derive from the field."""

import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated

from msgspec import Struct, field

from corral.config import logs, networks, values
from corral.config.capabilities import read_capabilities
from corral.config.devices import Device, read_devices, read_pci_types
from corral.config.errors import SettingsError as SettingsError
from corral.config.values import Address
from corral.config.volumes import DeclaredVolume, read_host_volumes

DEFAULT_HTTP = values.DEFAULT_HTTP
DEFAULT_RAFT = Address("127.0.0.1", 4647)
DEFAULT_GANG_WAIT_S = 30.0
DEFAULT_KEEP_LOGS_S = 24 * 3600.0
DEFAULT_KEEP_FAILED_S = 72 * 3600.0  # on servers and on nodes, since logs are found through the servers
DEFAULT_VAULT_AUDIENCE = ("vault.io",)
DEFAULT_SYSFS = Path("/sys")
DEFAULT_CGROUPS = Path("/sys/fs/cgroup")
DEFAULT_DOCKER = Path("/var/run/docker.sock")
DEFAULT_CNI_PATH = Path("/opt/cni/bin"), Path("/usr/lib/cni"), Path("/usr/libexec/cni")
DEFAULT_CNI_CONFIG = Path("/opt/cni/config")
DEFAULT_BRIDGE_SUBNET = IPv4Network("172.26.64.0/20")
DEFAULT_DYNAMIC_PORTS = networks.PortRange(20_000, 32_000)


@dataclass(frozen=True)
class Setting:
    read: Callable[[object], object]
    metavar: str
    help: str
    default: str = ""  # in words, where it is worked out and so is not the field's own
    secret: bool = False  # so it gets no flag, which any user could read in `ps`


class Settings(Struct, frozen=True, kw_only=True):
    """What servers and node agents share."""

    name: Annotated[
        str, Setting(values.word, "NAME", "The name shown in logs and lists.", default="the host name")
    ] = field(default_factory=socket.gethostname)
    data_dir: Annotated[
        Path, Setting(values.path, "DIR", "Where state is kept. One process at a time can use it.")
    ]
    http: Annotated[
        Address,
        Setting(values.address, "HOST:PORT", "Where to serve a server's API, or a node's logs and files."),
    ] = DEFAULT_HTTP
    log_level: Annotated[
        str, Setting(values.one_of(*logs.LEVELS), "LEVEL", "One of debug, info, warning and error.")
    ] = "info"
    log_format: Annotated[str, Setting(values.one_of(*logs.FORMATS), "FORMAT", "Either text or json.")] = (
        "text"
    )
    join_key: Annotated[
        str | None,
        Setting(
            values.header_secret,
            "KEY",
            "What a node needs to register and report, if the servers have one. A node may have an "
            "introduction token here instead.",
            secret=True,
        ),
    ] = None
    tls_ca: Annotated[Path | None, Setting(values.path, "FILE", "The CA's certificate, in PEM.")] = None
    tls_cert: Annotated[Path | None, Setting(values.path, "FILE", "This process's certificate.")] = None
    tls_key: Annotated[Path | None, Setting(values.path, "FILE", "That certificate's private key.")] = None
    insecure: Annotated[
        bool, Setting(values.boolean, "BOOL", "Listen beyond loopback even without ACLs and TLS.")
    ] = False

    def __post_init__(self) -> None:
        files = {"tls_ca": self.tls_ca, "tls_cert": self.tls_cert, "tls_key": self.tls_key}
        if any(files.values()) and (missing := [key for key, path in files.items() if not path]):
            raise SettingsError(
                f"TLS needs tls_ca, tls_cert and tls_key together: set {' and '.join(missing)}"
            )

    @property
    def has_tls(self) -> bool:
        return self.tls_cert is not None


class ServerSettings(Settings, frozen=True, kw_only=True):
    raft: Annotated[
        Address,
        Setting(values.address, "HOST:PORT", "Where other servers reach this one. It is also its identity."),
    ] = DEFAULT_RAFT
    peers: Annotated[
        tuple[Address, ...],
        Setting(
            values.addresses,
            "RAFT,...",
            "A new cluster's servers, this one included.",
            default="this one alone",
        ),
    ] = ()
    join: Annotated[
        tuple[Address, ...],
        Setting(values.addresses, "RAFT,...", "Servers of a running cluster to join, instead of peers."),
    ] = ()
    heartbeat_ttl_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "The period in which a node sends three heartbeats.")
    ] = field(default=10.0, name="heartbeat_ttl")
    gang_wait_s: Annotated[
        float,
        Setting(
            values.duration_s,
            "DURATION",
            "How long smaller work may overtake work without a time limit, and the longest that a "
            "reservation stands whose start is a guess.",
        ),
    ] = field(default=DEFAULT_GANG_WAIT_S, name="gang_wait")
    keep_history_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long ended evaluations and allocations are kept.")
    ] = field(default=3600.0, name="keep_history")
    keep_jobs_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long stopped and finished jobs are kept.")
    ] = field(default=4 * 3600.0, name="keep_jobs")
    keep_failed_s: Annotated[
        float,
        Setting(
            values.duration_s, "DURATION", "How long a batch job with failures and its allocations are kept."
        ),
    ] = field(default=DEFAULT_KEEP_FAILED_S, name="keep_failed")
    keep_nodes_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long nodes that are down are kept.")
    ] = field(default=24 * 3600.0, name="keep_nodes")
    snapshot_dir: Annotated[
        Path | None,
        Setting(values.path, "DIR", "Where to save snapshots on a schedule. Unset, none are saved."),
    ] = None
    snapshot_interval_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How often this server saves one.")
    ] = field(default=3600.0, name="snapshot_interval")
    snapshot_keep: Annotated[int, Setting(values.count, "N", "How many of its own it keeps.")] = 24
    cluster_key: Annotated[
        bytes | None,
        Setting(
            values.cluster_key,
            "HEX",
            "64 hex digits that authenticate servers, and seal secrets.",
            secret=True,
        ),
    ] = None
    previous_cluster_key: Annotated[
        bytes | None,
        Setting(values.cluster_key, "HEX", "An earlier cluster key, to open what it sealed.", secret=True),
    ] = None
    acl: Annotated[
        bool | None,
        Setting(
            values.boolean,
            "BOOL",
            "Judge each request by its token.",
            default="true once ACLs are bootstrapped",
        ),
    ] = None
    audit: Annotated[
        bool | None,
        Setting(values.boolean, "BOOL", "Keep a log of who did what.", default="true with ACLs"),
    ] = None
    audit_log: Annotated[
        Path | None, Setting(values.path, "FILE", "Where that log is.", default="audit.log in data_dir")
    ] = None
    allowed_hosts: Annotated[
        tuple[str, ...],
        Setting(values.words, "NAME,...", "More host names by which a plain loopback port is reached."),
    ] = ()
    oidc_issuer: Annotated[
        str | None,
        Setting(
            values.url, "URL", "The issuer of workload identities: where their verifiers reach the servers."
        ),
    ] = None
    vault_audience: Annotated[
        tuple[str, ...],
        Setting(values.words, "NAME,...", "The audience of the identity that logs in to Vault."),
    ] = DEFAULT_VAULT_AUDIENCE
    vault_claims: Annotated[
        Mapping[str, str], Setting(values.pairs, "KEY=VALUE,...", "The extra_claims of that identity.")
    ] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.acl and self.join_key is None:
            raise SettingsError(
                "acl needs a join key, or anyone could pose as a node: set CORRAL_JOIN_KEY everywhere"
            )
        if self.snapshot_keep < 1 or self.snapshot_interval_s < 1:
            raise SettingsError(
                "snapshot_keep must be at least 1, and snapshot_interval at least 1s. "
                "To save no snapshots, leave snapshot_dir out"
            )
        if self.join:
            if set(self.join) == {self.raft}:
                raise SettingsError(f"join must name another server than this one, {self.raft}")
            self.check_key_for(len({self.raft, *self.join}))
            return
        if self.raft not in self.first_members:
            raise SettingsError(
                f"peers ({', '.join(map(str, self.peers))}) must include this server's own raft address, "
                f"{self.raft}, spelt the same"
            )
        self.check_key_for(len(self.first_members))

    @property
    def first_members(self) -> tuple[Address, ...]:
        return self.peers or (self.raft,)

    def check_key_for(self, members: int) -> None:
        if members > 1 and self.cluster_key is None:
            raise SettingsError(
                f"a cluster of {members} servers needs a key: set CORRAL_CLUSTER_KEY to 64 hex digits. "
                f"{values.MAKE_A_KEY}"
            )


class ClientSettings(Settings, frozen=True, kw_only=True):
    servers: Annotated[tuple[str, ...], Setting(values.urls, "URL,...", "The servers' HTTP URLs.")]
    datacenter: Annotated[str, Setting(values.word, "NAME", "The datacenter, which a job names.")] = "dc1"
    node_class: Annotated[str, Setting(values.text, "NAME", "What jobs see as ${node.class}.")] = ""
    node_pool: Annotated[str, Setting(values.word, "NAME", "The node pool, which a job names.")] = "default"
    meta: Annotated[
        Mapping[str, str], Setting(values.pairs, "KEY=VALUE,...", "What jobs see as ${meta.KEY}.")
    ] = {}
    host_ip: Annotated[
        str | None,
        Setting(
            values.ip,
            "IP",
            "Where tasks get their ports.",
            default="the default route's address, else 127.0.0.1",
        ),
    ] = None
    host_networks: Annotated[
        Mapping[str, str],
        Setting(
            networks.read_host_networks,
            "NAME=CIDR,NAME=INTERFACE,...",
            "More addresses for ports, which a job names as host_network.",
        ),
    ] = {}
    network_speed: Annotated[
        int | None,
        Setting(
            values.count,
            "MBITS",
            "The bandwidth that tasks' mbits are counted against.",
            default="the speed of host_ip's interface, else 1000",
        ),
    ] = None
    dynamic_ports: Annotated[
        networks.PortRange, Setting(networks.read_port_range, "FIRST-LAST", "The ports to give out.")
    ] = DEFAULT_DYNAMIC_PORTS
    cni_path: Annotated[tuple[Path, ...], Setting(values.paths, "DIR,...", "Where the CNI plugins are.")] = (
        DEFAULT_CNI_PATH
    )
    cni_config_dir: Annotated[
        Path, Setting(values.path, "DIR", "Where the networks that jobs name as cni/NAME are described.")
    ] = DEFAULT_CNI_CONFIG
    bridge_name: Annotated[str, Setting(networks.read_interface, "NAME", "The bridge of bridge mode.")] = (
        "corral"
    )
    bridge_subnet: Annotated[
        IPv4Network, Setting(networks.read_subnet, "CIDR", "The addresses of allocations on that bridge.")
    ] = DEFAULT_BRIDGE_SUBNET
    dns: Annotated[
        Address | None,
        Setting(values.address, "HOST:PORT", "Where to answer DNS for services, besides inside tasks."),
    ] = None
    task_dns: Annotated[
        bool, Setting(values.boolean, "BOOL", "Be the name server of tasks that have their own network.")
    ] = True
    consul_address: Annotated[str, Setting(values.url, "URL", "The Consul agent of this node.")] = ""
    consul_token: Annotated[
        str | None,
        Setting(
            values.header_secret, "TOKEN", "Registers services, and reads Consul's catalogue.", secret=True
        ),
    ] = None
    consul_kv_token: Annotated[
        str | None,
        Setting(values.header_secret, "TOKEN", "Reads Consul's keys for any job's templates.", secret=True),
    ] = None
    consul_ca: Annotated[
        Path | None, Setting(values.path, "FILE", "The CA of Consul's certificate.", default="the system's")
    ] = None
    consul_cert: Annotated[Path | None, Setting(values.path, "FILE", "A client certificate for Consul.")] = (
        None
    )
    consul_key: Annotated[Path | None, Setting(values.path, "FILE", "That certificate's private key.")] = None
    host_volumes: Annotated[
        Mapping[str, DeclaredVolume],
        Setting(read_host_volumes, "NAME=PATH[:ro],...", "The paths that jobs may mount as volumes."),
    ] = {}
    host_volume_roots: Annotated[
        tuple[Path, ...],
        Setting(
            values.paths,
            "DIR,...",
            "Where `volume register` may name a directory: right inside one of these.",
        ),
    ] = ()
    vault_address: Annotated[
        str | None, Setting(values.url, "URL", "The Vault that tasks with a vault block log in to.")
    ] = None
    vault_auth_path: Annotated[str, Setting(values.word, "PATH", "Where its JWT auth is mounted.")] = (
        "jwt-nomad"
    )
    vault_role: Annotated[
        str, Setting(values.text, "NAME", "The role of a job that names none.", default="the mount's own")
    ] = ""
    vault_namespace: Annotated[
        str, Setting(values.text, "NAME", "The Vault namespace of a job that names none.")
    ] = ""
    vault_refresh_s: Annotated[
        float,
        Setting(values.duration_s, "DURATION", "How often templates read again a secret with no lease."),
    ] = field(default=30.0, name="vault_refresh")
    vault_ca: Annotated[
        Path | None, Setting(values.path, "FILE", "The CA of Vault's certificate.", default="the system's")
    ] = None
    vault_cert: Annotated[Path | None, Setting(values.path, "FILE", "A client certificate for Vault.")] = None
    vault_key: Annotated[Path | None, Setting(values.path, "FILE", "The private key of vault_cert.")] = None
    sysfs_root: Annotated[Path, Setting(values.path, "PATH", "Where to read the machine's layout.")] = (
        DEFAULT_SYSFS
    )
    reserved_cores: Annotated[str, Setting(values.text, "IDS", "Cores that no task gets, as in 0-3,8.")] = ""
    pci_types: Annotated[
        tuple[str, ...],
        Setting(read_pci_types, "TYPE,...", "Which PCI devices to offer: gpu, nic, nvme, accelerator."),
    ] = ("gpu",)
    devices: Annotated[tuple[Device, ...], Setting(read_devices, "JSON", "More devices to offer.")] = ()
    on_exit: Annotated[
        str,
        Setting(values.one_of("keep", "stop"), "WORD", "Whether to keep or stop tasks when the agent exits."),
    ] = "keep"
    exec: Annotated[
        bool, Setting(values.boolean, "BOOL", "Offer the exec and java drivers, where they can work.")
    ] = True
    exec_host_paths: Annotated[
        tuple[Path, ...], Setting(values.paths, "DIR,...", "More directories that exec tasks see, read-only.")
    ] = ()
    exec_hidden_paths: Annotated[
        tuple[Path, ...], Setting(values.paths, "PATH,...", "What to hide of the directories that they see.")
    ] = ()
    exec_root: Annotated[bool, Setting(values.boolean, "BOOL", "Let exec tasks run as root.")] = False
    exec_caps: Annotated[
        tuple[str, ...], Setting(read_capabilities, "NAME,...", "The capabilities that exec tasks may have.")
    ] = ("net_bind_service",)
    raw_exec: Annotated[
        bool,
        Setting(values.boolean, "BOOL", "Let jobs run commands on the machine, with the agent's rights."),
    ] = False
    remote_exec: Annotated[
        bool, Setting(values.boolean, "BOOL", "Let users run commands and actions beside tasks.")
    ] = True
    pass_env: Annotated[
        tuple[str, ...],
        Setting(values.words, "NAME,...", "More variables for exec and raw_exec tasks. * matches any text."),
    ] = ()
    cgroup_root: Annotated[
        Path, Setting(values.path, "DIR", "Where cgroups are mounted, or a delegated v2 subtree.")
    ] = DEFAULT_CGROUPS
    require_limits: Annotated[
        bool | None,
        Setting(values.boolean, "BOOL", "Refuse to start without cgroups.", default="true for root"),
    ] = None
    keep_allocs: Annotated[
        int, Setting(values.count, "N", "How many ended allocations keep all their files.")
    ] = 50
    keep_logs_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long older ones keep their logs, from their end.")
    ] = field(default=DEFAULT_KEEP_LOGS_S, name="keep_logs")
    keep_failed_logs_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long those that failed do, if that is longer.")
    ] = field(default=DEFAULT_KEEP_FAILED_S, name="keep_failed_logs")
    artifact_max_mb: Annotated[
        int, Setting(values.count, "MB", "The largest artifact, packed or unpacked.")
    ] = 102_400
    artifact_max_files: Annotated[
        int, Setting(values.count, "N", "The most entries in a packed artifact.")
    ] = 100_000
    artifact_local_sources: Annotated[
        bool,
        Setting(
            values.boolean,
            "BOOL",
            "Allow artifacts from loopback and link-local addresses, as raw_exec does.",
        ),
    ] = False
    docker_socket: Annotated[Path, Setting(values.path, "PATH", "The container engine's socket.")] = (
        DEFAULT_DOCKER
    )
    docker_privileged: Annotated[bool, Setting(values.boolean, "BOOL", "Let containers be privileged.")] = (
        False
    )
    docker_host_paths: Annotated[
        tuple[Path, ...], Setting(values.paths, "DIR,...", "The directories that containers may mount.")
    ] = ()
    docker_shared_volumes: Annotated[
        tuple[str, ...],
        Setting(values.words, "NAME,...", "Named volumes that all namespaces share. * matches any text."),
    ] = ()
    docker_runtimes: Annotated[
        tuple[str, ...],
        Setting(
            values.words, "NAME,...", "The runtimes that a job may ask for, beside the engine's default."
        ),
    ] = ()
    docker_log_drivers: Annotated[
        tuple[str, ...], Setting(values.words, "NAME,...", "The log drivers that a job may ask for.")
    ] = ("json-file", "local", "journald", "none")
    docker_selinux_relabel: Annotated[
        bool, Setting(values.boolean, "BOOL", "Give a container's own directories the SELinux label z.")
    ] = False
    docker_auth_config: Annotated[
        Path | None,
        Setting(values.path, "FILE", "A Docker config.json with registry credentials for all jobs."),
    ] = None
    docker_image_gc: Annotated[
        bool,
        Setting(values.boolean, "BOOL", "Remove the images that the agent pulled, once they are unused."),
    ] = True
    docker_image_delay_s: Annotated[
        float, Setting(values.duration_s, "DURATION", "How long such an image stays unused before it goes.")
    ] = 3600.0
    podman_socket: Annotated[
        Path | None,
        Setting(
            values.path,
            "PATH",
            "The socket for the podman driver.",
            default="docker_socket if that is changed, or else podman's usual one",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.consul_ca or self.consul_cert) and not self.consul_address.startswith("https://"):
            raise SettingsError("consul_address: with consul_ca or consul_cert it must begin with https://")
        if self.consul_key and not self.consul_cert:
            raise SettingsError("consul_key: it needs a consul_cert")
        for url in self.servers:
            if self.has_tls and not url.startswith("https://"):
                raise SettingsError(f"servers: with TLS each must begin with https://, and {url} does not")
