"""Small shapes for the web page."""

from collections.abc import Mapping
from operator import itemgetter

from corral.fsm.conditions.allocs import failure_of, is_failing, message_of
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job
from corral.fsm.records.node import SIMULATED, Node
from corral.fsm.records.resources import WHOLE_DEVICE
from corral.fsm.resources.fit import Capacity, Usage
from corral.fsm.resources.scalars import CPU, DISK, MEMORY
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.server.membership import PeerHealth

RESOURCES = ("CPU", "MemoryMB", "DiskMB", "Cores", "Devices")
_SCALARS = itemgetter(CPU, MEMORY, DISK)


def offered(capacity: Capacity) -> tuple[int, ...]:
    """Returns what a node offers, in the order of RESOURCES."""
    devices = sum(len(pool.instances) for pool in capacity.devices.values())
    return *_SCALARS(capacity.amounts), len(capacity.core_mhz), devices


def held(usage: Usage) -> tuple[float, ...]:
    shares = sum(usage.devices.values())
    devices = shares / WHOLE_DEVICE if shares % WHOLE_DEVICE else shares // WHOLE_DEVICE
    return *_SCALARS(usage.amounts), len(usage.cores), devices


def node_condition(node: Node) -> str:
    if node.status != "ready":
        return node.status
    if node.is_overdue:
        return "overdue"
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


def failure(alloc: Allocation, now_ns: int) -> Json:
    name, task, cause = failure_of(alloc, now_ns)
    return {
        "Task": name,
        "State": task.state,
        "Restarts": task.restarts,
        "Event": cause.type,
        "Message": message_of(cause),
        "ExitCode": cause.exit_code if cause.type == "Terminated" else None,
        "Time": cause.time,
    }


def job_alloc_row(nodes: Mapping[str, Node], job: Job | None, alloc: Allocation, now_ns: int) -> Json:
    """Shows an allocation with what its job's view needs for failures and logs. Main tasks come first."""
    tasks = next(group.tasks for group in alloc.job.task_groups if group.name == alloc.group)
    return alloc_row(nodes, alloc) | {
        "Tasks": [task.name for task in sorted(tasks, key=lambda task: task.lifecycle is not None)],
        "Failure": failure(alloc, now_ns) if job and is_failing(job, alloc, now_ns) else None,
        "NoLogs": _why_no_logs(nodes.get(alloc.node_id), alloc),
    }


def _why_no_logs(node: Node | None, alloc: Allocation) -> str:
    if node is None or node.status == "down":
        return "down"
    if not node.http_addr and SIMULATED in node.attributes:
        return "simulated"
    if not alloc.packed_task_states:
        return "unstarted"
    return "" if node.http_addr else "unreachable"


def holding(alloc: Allocation, *, is_named: bool) -> Json:
    """Shows an allocation's part of a NUMA map. Whoever may read the node sees it, if not whose it is."""
    resources = alloc.resources
    return {
        "ID": alloc.id if is_named else "",
        "Name": alloc.name if is_named else "",
        "Cores": resources.cores,
        "MemoryMB": dict(resources.numa_memory_mb),
        "Devices": resources.devices,
        "Fractions": [share / WHOLE_DEVICE for _, share in resources.shares_by_device()],
    }


def server_rows(servers: list[PeerHealth]) -> list[Json]:
    """Shows the servers. Each answers at its own moment, so a lag is right only to a few entries."""
    head = next((each.status.last_index for each in servers if each.peer.leads and each.status), None)
    return [
        {
            "Name": peer.profile.name if peer.profile else "",
            "Address": peer.address,
            "Leader": peer.leads,
            "Healthy": is_healthy,
            "Version": status.version if status else "",
            "LastIndex": status.last_index if status else None,
            "Lag": max(0, head - status.last_index) if status and head is not None else None,
        }
        for peer, status, is_healthy in servers
    ]
