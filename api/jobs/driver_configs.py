"""Each driver's Config, declared once for the server that accepts it and the node that runs it.

Every key that Nomad documents is here. Those marked INERT are accepted with a warning.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from corral.api.jobs.config_reader import Block, Check, read_config
from corral.api.jobs.docker_values import PROPAGATIONS, absolute, one_of, read_image, read_ulimit, read_volume
from corral.config.values import duration_s
from corral.fsm.records.base import INERT

RAW_EXEC, DOCKER = "raw_exec", "docker"

Words = tuple[str, ...]
Pairs = Mapping[str, str]


class RawExecConfig(Block, frozen=True, kw_only=True):
    command: str
    args: Words = ()
    work_dir: str = ""

    cgroup_v1_override: Annotated[Pairs, INERT] = {}
    cgroup_v2_override: Annotated[str, INERT] = ""
    denied_envvars: Annotated[Words, INERT] = ()
    oom_score_adj: Annotated[int, INERT] = 0

    @property
    def argv(self) -> list[str]:
        return [self.command, *self.args]


class Auth(Block, frozen=True):
    username: str = ""
    password: str = ""
    email: str = ""
    server_address: str = ""


class BindOptions(Block, frozen=True):
    propagation: Annotated[str, Check(one_of(*PROPAGATIONS))] = ""


class TmpfsOptions(Block, frozen=True):
    size: int = 0
    mode: int = 0


class VolumeDriver(Block, frozen=True):
    name: str = ""
    options: Pairs = {}


class VolumeOptions(Block, frozen=True):
    no_copy: bool = False
    labels: Pairs = {}
    driver_config: VolumeDriver = VolumeDriver()


class Mount(Block, frozen=True, kw_only=True):
    type: Annotated[str, Check(one_of("bind", "tmpfs", "volume"))] = "volume"
    target: Annotated[str, Check(absolute)]
    source: str = ""
    readonly: bool = False
    bind_options: BindOptions = BindOptions()
    tmpfs_options: TmpfsOptions = TmpfsOptions()

    selinux_label: Annotated[str, INERT] = ""
    volume_options: Annotated[VolumeOptions, INERT] = VolumeOptions()


class HostDevice(Block, frozen=True):
    host_path: Annotated[str, Check(absolute)]
    container_path: str = ""
    cgroup_permissions: str = "rwm"


class Healthchecks(Block, frozen=True):
    disable: bool = False


class Logging(Block, frozen=True):
    type: str = ""
    driver: str = ""
    config: Pairs = {}


class DockerConfig(Block, frozen=True, kw_only=True):
    image: Annotated[str, Check(read_image)] = ""
    image_pull_timeout: Annotated[str, Check(duration_s)] = "5m"
    force_pull: bool = False
    auth: Auth = Auth()
    auth_soft_fail: bool = False

    command: str = ""
    args: Words = ()
    entrypoint: Words = ()
    work_dir: str = ""
    group_add: Words = ()
    init: bool = False
    interactive: bool = False
    labels: Pairs = {}
    healthchecks: Healthchecks = Healthchecks()

    network_mode: str = ""
    ports: Words = ()
    hostname: str = ""
    extra_hosts: Words = ()
    dns_servers: Words = ()
    dns_search_domains: Words = ()
    dns_options: Words = ()

    volumes: tuple[Annotated[str, Check(read_volume)], ...] = ()
    mount: tuple[Mount, ...] = ()
    mounts: tuple[Mount, ...] = ()
    readonly_rootfs: bool = False
    shm_size: int = 0

    ulimit: Mapping[str, Annotated[str, Check(read_ulimit)]] = {}
    sysctl: Pairs = {}
    pids_limit: int = 0
    oom_score_adj: int = 0

    privileged: bool = False
    cap_add: Words = ()
    cap_drop: Words = ()
    devices: tuple[HostDevice, ...] = ()
    security_opt: Words = ()
    ipc_mode: str = ""
    pid_mode: str = ""
    userns_mode: str = ""
    uts_mode: str = ""

    advertise_ipv6_address: Annotated[bool, INERT] = False
    cgroupns: Annotated[str, INERT] = ""
    container_exists_attempts: Annotated[int, INERT] = 0
    cpu_cfs_period: Annotated[int, INERT] = 0
    cpu_hard_limit: Annotated[bool, INERT] = False
    cpuset_cpus: Annotated[str, INERT] = ""
    ipv4_address: Annotated[str, INERT] = ""
    ipv6_address: Annotated[str, INERT] = ""
    isolation: Annotated[str, INERT] = ""
    load: Annotated[str, INERT] = ""
    logging: Annotated[Logging, INERT] = Logging()
    mac_address: Annotated[str, INERT] = ""
    memory_hard_limit: Annotated[int, INERT] = 0
    network_aliases: Annotated[Words, INERT] = ()
    port_map: Annotated[Mapping[str, int], INERT] = {}
    runtime: Annotated[str, INERT] = ""
    storage_opt: Annotated[Pairs, INERT] = {}
    tty: Annotated[bool, INERT] = False
    volume_driver: Annotated[str, INERT] = ""

    @property
    def all_mounts(self) -> tuple[Mount, ...]:
        return self.mount + self.mounts

    def obstacles(self) -> dict[str, str]:
        """By key, what stops the task on any node. Nomad accepts such a job, so submission only warns."""
        found = {}
        if not self.image:
            found["image"] = "is missing"
        # To put the data in the allocation's directory instead would lose it with the allocation.
        if self.volumes and self.volume_driver:
            found["volumes"] = "names volumes of a volume_driver, and corral mounts only paths"
        if any(mount.type == "volume" for mount in self.all_mounts):
            found["mount"] = 'has the type "volume", which is the default, and corral has only bind and tmpfs'
        return found


def read_raw_exec(config: Mapping[str, Any]) -> RawExecConfig:
    """Raises ValueError."""
    return read_config(RawExecConfig, config)


def read_docker(config: Mapping[str, Any]) -> DockerConfig:
    """Raises ValueError."""
    read = read_config(DockerConfig, config)
    if obstacles := read.obstacles():
        raise ValueError("; ".join(f"Config.{key}: {cause}" for key, cause in obstacles.items()))
    return read
