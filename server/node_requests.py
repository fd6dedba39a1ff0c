"""Reads and checks what node agents send."""

import re

from msgspec.structs import replace

from corral.config.wording import quoted
from corral.fsm.commands import AllocReport, ReportAllocs
from corral.fsm.fixups import MAX_DYNAMIC_PORT, MIN_DYNAMIC_PORT
from corral.fsm.records.allocation import (
    ClientStatus,
    DeploymentStatus,
    NetworkStatus,
    TaskState,
    pack_task_states,
)
from corral.fsm.records.base import Record
from corral.fsm.records.node import DeviceGroup, Node, RunId, Topology
from corral.fsm.records.node_pool import DEFAULT_POOL
from corral.fsm.records.volume import NodeVolume
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import Findings, invalid, repeats
from corral.jobspec.names import label_fault
from corral.jobspec.validate.volumes import volume_name_fault

MAX_NUMA_NODES = 64
MAX_CORES = 8192  # as many as Linux can have
MAX_DEVICES = 8192

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# A node proves itself by its secret alone.
_STORED_ONLY = ("SecretDigest", "Sealed", "IsOverdue", "TraitsIndex", "IsDisconnected")


class RegisterNodeBody(Record, frozen=True):
    node: Node


class HeartbeatBody(Record, frozen=True):
    secret_id: str = ""
    run_id: RunId = ""
    ended_run_id: RunId = ""


class _AllocUpdate(Record, frozen=True):
    id: str
    client_status: ClientStatus
    client_description: str = ""
    task_states: dict[str, TaskState] = {}
    deployment_status: DeploymentStatus | None = None
    deployment_id: str | None = None
    network_status: NetworkStatus | None = None
    passing_services: tuple[str, ...] | None = None


class AllocUpdates(Record, frozen=True):
    secret_id: str = ""
    allocs: tuple[_AllocUpdate, ...] = ()
    run_id: RunId = ""


_REGISTRATION = Decoder(RegisterNodeBody)
_HEARTBEAT = Decoder(HeartbeatBody)
_ALLOC_UPDATES = Decoder(AllocUpdates)


def read_node(body: bytes) -> Node:
    folded = _REGISTRATION.fold(body)
    if isinstance(fields := folded.get("Node"), dict):
        # Go writes an unset string as "".
        folded["Node"] = {
            name: value for name, value in fields.items() if value != "" and name not in _STORED_ONLY
        }
    node = _REGISTRATION.convert(folded).node

    errors = Findings()
    if not _UUID.fullmatch(node.id):
        errors.add("Node.ID", f"{quoted(node.id)} is not a UUID in lower case")
    if not node.secret_id:
        errors.add("Node.SecretID", "is missing")
    errors.check("Node.Name", label_fault(node.name))
    errors.check("Node.Datacenter", label_fault(node.datacenter))
    errors.check("Node.NodePool", label_fault(node.node_pool or DEFAULT_POOL))
    resources = node.node_resources
    low, high = resources.min_dynamic_port or MIN_DYNAMIC_PORT, resources.max_dynamic_port or MAX_DYNAMIC_PORT
    if low > high:
        errors.add("Node.NodeResources.MinDynamicPort", f"{low} is above MaxDynamicPort, {high}")
    topology, cpu = resources.processors.topology, resources.cpu
    cores = max(cpu.total_cpu_cores, len(cpu.reservable_cpu_cores), len(topology.cores) if topology else 0)
    if cores > MAX_CORES:
        errors.add("Node.NodeResources", f"it has {cores} cores; the limit is {MAX_CORES}")
    if (devices := sum(len(group.instances) or 1 for group in resources.devices)) > MAX_DEVICES:
        errors.add("Node.NodeResources.Devices", f"there are {devices}; the limit is {MAX_DEVICES}")
    if topology is not None:
        _check_topology(topology, "Node.NodeResources.Processors.Topology", errors)
    _check_devices(resources.devices, topology, "Node.NodeResources.Devices", errors)
    for name in node.host_volumes:
        errors.check("Node.HostVolumes", volume_name_fault(name))
    errors.refuse_if_any()
    declared = {name: NodeVolume(name, each.path, each.read_only) for name, each in node.host_volumes.items()}
    return replace(node, host_volumes=declared)


def read_heartbeat(body: bytes) -> HeartbeatBody:
    return _HEARTBEAT.decode(body)


def read_reports(node_id: str, body: bytes) -> ReportAllocs:
    updates = _ALLOC_UPDATES.decode(body)
    reports = tuple(_report(update, position) for position, update in enumerate(updates.allocs))
    return ReportAllocs(node_id, updates.secret_id, reports, run_id=updates.run_id)


def _report(update: _AllocUpdate, position: int) -> AllocReport:
    try:
        packed = pack_task_states(update.task_states)
    except OverflowError:
        raise invalid(f"Allocs[{position}].TaskStates: a time is outside the years 1 to 9999") from None
    return AllocReport(
        update.id,
        update.client_status,
        update.client_description,
        packed,
        update.deployment_status,
        update.deployment_id,
        update.network_status,
        update.passing_services,
    )


def _check_topology(topology: Topology, path: str, errors: Findings) -> None:
    for position, node_id in repeats(topology.nodes):
        errors.add(f"{path}.Nodes[{position}]", f"duplicate NUMA node {node_id}")
    for position, core_id in repeats(core.id for core in topology.cores):
        errors.add(f"{path}.Cores[{position}].ID", f"duplicate core {core_id}")
    node_of: dict[tuple[int, int], int] = {}
    for position, core in enumerate(topology.cores):
        if core.physical_core_id is None:
            continue
        if node_of.setdefault((core.socket_id, core.physical_core_id), core.node_id) != core.node_id:
            errors.add(f"{path}.Cores[{position}].PhysicalCoreID", "its siblings are on another NUMA node")
    if len({*topology.nodes, *(core.node_id for core in topology.cores)}) > MAX_NUMA_NODES:
        errors.add(f"{path}.Nodes", f"a machine has at most {MAX_NUMA_NODES} NUMA nodes")
    if list(topology.nodes) != sorted(topology.nodes):
        errors.add(f"{path}.Nodes", "must ascend; order Distances and NodeMemoryMB to match")
    if topology.node_memory_mb and not topology.nodes:
        errors.add(f"{path}.NodeMemoryMB", "needs Nodes, which says whose memory each entry is")
    if not topology.nodes:
        return  # Nomad once left the list out, and named the NUMA nodes only in the cores
    known, count = set(topology.nodes), len(topology.nodes)
    for position, core in enumerate(topology.cores):
        if core.node_id not in known:
            errors.add(f"{path}.Cores[{position}].NodeID", f"NUMA node {core.node_id} is not in Nodes")
    if topology.distances and [len(row) for row in topology.distances] != [count] * count:
        errors.add(f"{path}.Distances", f"must be {count} by {count}, to match Nodes")
    if topology.node_memory_mb is not None and len(topology.node_memory_mb) != count:
        errors.add(f"{path}.NodeMemoryMB", f"must have {count} entries, to match Nodes")


def _check_devices(
    groups: tuple[DeviceGroup, ...], topology: Topology | None, path: str, errors: Findings
) -> None:
    known = {*topology.nodes, *(core.node_id for core in topology.cores)} if topology else {0}
    for position, model in repeats(group.id for group in groups):
        errors.add(f"{path}[{position}]", f"duplicate model {quoted(model)}; list its instances together")
    for number, group in enumerate(groups):
        where = f"{path}[{number}].Instances"
        for position, instance_id in repeats(each.id for each in group.instances):
            errors.add(f"{where}[{position}].ID", f"duplicate device {quoted(instance_id)}")
        for position, instance in enumerate(group.instances):
            if instance.locality and (numa_node := instance.locality.numa_node) not in (None, *known):
                cause = f"NUMA node {numa_node} is not in the topology"
                errors.add(f"{where}[{position}].Locality.NUMANode", cause)
