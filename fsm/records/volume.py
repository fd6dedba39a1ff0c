"""Host volumes: what a job asks for, what a node offers, and those that are made through the API."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import field

from corral.fsm.records.base import Index, Record
from corral.fsm.records.rules import Constraint

READER_ONLY, WRITER = "single-node-reader-only", "single-node-writer"
SINGLE_WRITER, MULTI_WRITER = "single-node-single-writer", "single-node-multi-writer"
ACCESS_MODES = (READER_ONLY, WRITER, SINGLE_WRITER, MULTI_WRITER)
FILE_SYSTEM = "file-system"  # the one attachment mode

MKDIR = "mkdir"  # the one kind of volume that a node can make
MKDIR_ATTRIBUTE = f"plugins.host_volume.{MKDIR}.version"


class VolumeRequest(Record, frozen=True):
    """A group's `volume` block."""

    name: str = ""
    type: str = ""
    source: str = ""
    read_only: bool = False
    sticky: bool = False
    access_mode: str = ""
    attachment_mode: str = ""
    mount_options: Any = None  # only for CSI
    per_alloc: bool = False

    @property
    def mode(self) -> str:
        return self.access_mode or (READER_ONLY if self.read_only else WRITER)

    @property
    def writes(self) -> bool:
        return not self.read_only and self.mode != READER_ONLY

    @property
    def is_single_writer(self) -> bool:
        return self.writes and self.mode == SINGLE_WRITER

    def source_at(self, index: int | str) -> str:
        """Returns the name of the volume that the allocation with this index uses."""
        return f"{self.source}[{index}]" if self.per_alloc else self.source


class VolumeMount(Record, frozen=True):
    """A task's `volume_mount` block."""

    volume: str = ""
    destination: str = ""
    read_only: bool = False
    propagation_mode: str = "private"
    selinux_label: str = field(default="", name="SELinuxLabel")


class NodeVolume(Record, frozen=True):
    """A volume that a node offers. One that was made through the API has the last three fields."""

    name: str = ""
    path: str = ""
    read_only: bool = False
    id: str = ""
    namespace: str = ""
    access_modes: tuple[str, ...] = ()


class VolumeCapability(Record, frozen=True):
    access_mode: str = WRITER
    attachment_mode: str = FILE_SYSTEM


class HostVolume(Record, frozen=True):
    """A directory that a node makes on request. It is `pending` until the node says that it has."""

    id: str = ""
    namespace: str = ""
    name: str = ""
    plugin_id: str = ""
    node_pool: str = ""
    node_id: str = ""
    constraints: tuple[Constraint, ...] = ()
    requested_capacity_min_bytes: Index = 0
    requested_capacity_max_bytes: Index = 0
    requested_capabilities: tuple[VolumeCapability, ...] = ()
    parameters: Mapping[str, str] = {}

    host_path: str = ""  # its node's choice, unless it is registered

    # Set by the state machine.
    state: Literal["", "pending", "ready", "unavailable", "deleting"] = ""
    error: str = ""  # why its node could not make it, or delete it
    create_index: Index = 0
    modify_index: Index = 0
    create_time: Index = 0
    modify_time: Index = 0

    @property
    def key(self) -> tuple[str, str]:
        return self.namespace, self.id

    @property
    def is_registered(self) -> bool:
        """Whether its directory was there before, so that its node neither makes nor deletes it."""
        return bool(self.host_path) and not self.plugin_id

    @property
    def awaits_node(self) -> bool:
        return self.state in ("pending", "deleting") and not self.error

    def as_offered(self) -> NodeVolume:
        modes = tuple(each.access_mode for each in self.requested_capabilities)
        return NodeVolume(self.name, self.host_path, False, self.id, self.namespace, modes)


class VolumeClaim(Record, frozen=True):
    """Holds one index of a group to the node on which it first used a sticky volume."""

    id: str
    namespace: str
    job_id: str
    task_group_name: str
    index: int
    volume_name: str
    volume_id: str
    node_id: str
    alloc_id: str
    create_index: int = 0
    modify_index: int = 0


def read_mkdir(parameters: Mapping[str, str]) -> tuple[int, int, int]:
    """Returns the mode, user and group of a new directory, with -1 for the agent's own. Raises ValueError."""
    for name in sorted(parameters.keys() - {"mode", "uid", "gid"}):
        raise ValueError(f'mkdir takes "mode", "uid" and "gid", and not "{name[:50]}"')
    if not re.fullmatch(r"0?[0-7]{3}", mode := parameters.get("mode", "0700")):
        raise ValueError('the mode must be in octal, such as "0750"')
    for name in ("uid", "gid"):
        if not re.fullmatch(r"[0-9]{1,9}", parameters.get(name, "0")):
            raise ValueError(f"the {name} must be a number")
    return int(mode, 8), int(parameters.get("uid", -1)), int(parameters.get("gid", -1))
