"""Small shapes for the web page."""

from collections.abc import Mapping

from corral.api.decoding import Json
from corral.fsm.fit import Capacity, Usage
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.node import Node
from corral.fsm.state import State
from corral.server.membership import PeerHealth

RESOURCES = ("CPU", "MemoryMB", "DiskMB", "Cores", "Devices")


def offered(capacity: Capacity) -> tuple[int, ...]:
    """In the order of RESOURCES."""
    devices = sum(len(pool.instances) for pool in capacity.devices.values())
    return capacity.cpu_mhz, capacity.memory_mb, capacity.disk_mb, len(capacity.core_mhz), devices


def held(usage: Usage) -> tuple[int, ...]:
    return usage.cpu_mhz, usage.memory_mb, usage.disk_mb, len(usage.cores), len(usage.devices)


def node_condition(node: Node) -> str:
    if node.status != "ready":
        return node.status
    return "draining" if node.draining else "ready" if node.accepts_work else "ineligible"


def node_row(state: State, node: Node) -> Json:
    capacity = state.capacity[node.id]
    return {
        "ID": node.id,
        "Name": node.name,
        "Condition": node_condition(node),
        "Datacenter": node.datacenter,
        "NodePool": node.node_pool,
        "NodeClass": node.node_class,
        "NUMANodes": len(capacity.layout.node_ids),
        "Total": dict(zip(RESOURCES, offered(capacity), strict=True)),
        "Used": dict(zip(RESOURCES, held(state.usage[node.id]), strict=True)),
    }


def alloc_row(nodes: Mapping[str, Node], alloc: Allocation) -> Json:
    node = nodes.get(alloc.node_id)
    events = (event for task in alloc.task_states().values() for event in task.events)
    latest = max(events, key=lambda event: event.time, default=None)
    return {
        "ID": alloc.id,
        "Name": alloc.name,
        "Namespace": alloc.job.namespace,
        "JobID": alloc.job.id,
        "JobVersion": alloc.job.version,
        "NodeID": alloc.node_id,
        "NodeName": node.name if node else "",
        "ClientStatus": alloc.client_status,
        "DesiredStatus": alloc.desired_status,
        "Canary": alloc.is_canary,
        "LastEvent": (latest.display_message or latest.type) if latest else alloc.client_description,
        "ModifyTime": alloc.modify_time,
    }


def holding(alloc: Allocation, *, is_named: bool) -> Json:
    """Its part of a node's NUMA map. Whoever may read the node sees what is taken, if not by whom."""
    resources = alloc.resources
    return {
        "ID": alloc.id if is_named else "",
        "Name": alloc.name if is_named else "",
        "Cores": resources.cores,
        "MemoryMB": dict(resources.numa_memory_mb),
        "Devices": resources.devices,
    }


def server_rows(servers: list[PeerHealth]) -> list[Json]:
    """Each answers at its own moment, so while writes go on, a lag is right only to a few entries."""
    head = next((each.standing.last_index for each in servers if each.peer.leads and each.standing), None)
    return [
        {
            "Name": peer.profile.name if peer.profile else "",
            "Address": peer.address,
            "Leader": peer.leads,
            "Healthy": is_healthy,
            "Version": standing.version if standing else "",
            "LastIndex": standing.last_index if standing else None,
            "Lag": max(0, head - standing.last_index) if standing and head is not None else None,
        }
        for peer, standing, is_healthy in servers
    ]
