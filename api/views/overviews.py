"""Small shapes for the web page."""

from operator import itemgetter

from corral.api.views.jobs import condition_view
from corral.fsm.conditions.allocs import alloc_condition, failure_of, is_restarting, message_of
from corral.fsm.conditions.indexes import IndexCondition
from corral.fsm.conditions.jobs import is_at_fault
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
INDEX_LETTERS: dict[IndexCondition, str] = {
    "failed": "F", "retrying": "a", "running": "r", "recovered": "S", "succeeded": "s",
    "waiting": "w", "skipped": "-",
}  # fmt: skip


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


def job_row(state: State, job: Job, now_ns: int, *, with_details: bool) -> Json:
    """Shows a job in a list. The details are what only `read-job` shows."""
    condition = condition_view(state, job, now_ns)
    is_template = job.parameterized_job is not None and not job.dispatched
    row = {
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "Type": "parameterized" if is_template else "periodic" if job.periodic else job.type,
        "Priority": job.priority,
        "SubmitTime": job.submit_time,
        "Condition": condition["Condition"],
        "Summary": state.summaries[job.key].summary if job.schedulable else None,
    }
    if not with_details:
        return row
    outcomes = [each.outcome for each in condition["Launches"]]
    return row | {"Reason": condition["Reason"], "NextLaunch": condition["NextLaunch"], "Outcomes": outcomes}


def alloc_row(state: State, alloc: Allocation, now_ns: int) -> Json:
    node = state.nodes.get(alloc.node_id)
    return {
        "ID": alloc.id,
        "Name": alloc.name,
        "Namespace": alloc.job.namespace,
        "JobID": alloc.job.id,
        "JobVersion": alloc.job.version,
        "NodeID": alloc.node_id,
        "NodeName": node.name if node else "",
        "ClientStatus": alloc.client_status,
        "Condition": alloc_condition(alloc, now_ns),
        "Canary": alloc.is_canary,
        "LastEvent": _last_event(alloc),
        "ModifyTime": alloc.modify_time,
    }


def _last_event(alloc: Allocation) -> str:
    if alloc.client_status in ("lost", "unknown"):  # which the servers say, after all that its node did
        return alloc.desired_description if alloc.ended else alloc.client_description
    events = (event for task in alloc.task_states().values() for event in task.events)
    latest = max(events, key=lambda event: event.time, default=None)
    return (latest.display_message or latest.type) if latest else alloc.client_description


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


def job_alloc_row(state: State, alloc: Allocation, now_ns: int, *, even_if_past: bool = False) -> Json:
    """Shows an allocation with what is needed for its failure and its logs. Main tasks come first."""
    if even_if_past:
        is_failing = alloc.client_status == "failed" or is_restarting(alloc, now_ns)
    else:
        is_failing = (job := state.job(alloc.job.key)) is not None and is_at_fault(state, job, alloc, now_ns)
    tasks = next(group.tasks for group in alloc.job.task_groups if group.name == alloc.group)
    return alloc_row(state, alloc, now_ns) | {
        "Tasks": [task.name for task in sorted(tasks, key=lambda task: task.lifecycle is not None)],
        "Failure": failure(alloc, now_ns) if is_failing else None,
        "NoLogs": _why_no_logs(state.nodes.get(alloc.node_id), alloc),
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
