"""Allocations, as the API shows them."""

from collections.abc import Mapping

from corral.api.views.fields import wire_fields, without_empty
from corral.fsm.batch import as_nodes_run_it
from corral.fsm.conditions.allocs import alloc_condition
from corral.fsm.records.allocation import AllocatedPort, Allocation, DeploymentStatus, TaskEvent
from corral.fsm.records.job import TaskGroup
from corral.fsm.records.node import Node
from corral.fsm.resources.ports import OF_THE_GROUP, networks_of
from corral.fsm.services import failing_services
from corral.jobspec.decoding import Json

_NO_TRANSITION = dict.fromkeys(("Migrate", "Reschedule", "ForceReschedule", "NoShutdownDelay"))
# By the type of a task's event, the field in which Nomad also gives its cause.
_CAUSE_FIELDS = {
    "Driver": "DriverMessage",
    "Driver Failure": "DriverError",
    "Failed Artifact Download": "DownloadError",
    "Killing": "KillReason",
    "Not Restarting": "RestartReason",
    "Restart Signaled": "RestartReason",
    "Setup Failure": "SetupError",
    "Sibling Task Failed": "FailedSibling",
}


def alloc_stub(
    nodes: Mapping[str, Node],
    alloc: Allocation,
    *,
    resources: bool = False,
    task_states: bool = True,
    now_ns: int = 0,
) -> Json:
    """With `now_ns`, it has the allocation's condition at that time."""
    job, node = alloc.job, nodes.get(alloc.node_id)
    stub = {
        "ID": alloc.id,
        "EvalID": alloc.eval_id,
        "Name": alloc.name,
        "Namespace": job.namespace,
        "NodeID": alloc.node_id,
        "NodeName": node.name if node else "",
        "JobID": job.id,
        "JobType": job.type,
        "JobVersion": job.version,
        "TaskGroup": alloc.group,
        "DesiredStatus": desired_status(alloc),
        "DesiredDescription": alloc.desired_description,
        "DesiredTransition": _transition(alloc)
        if alloc.migrate or alloc.no_shutdown_delay
        else _NO_TRANSITION,
        "ClientStatus": alloc.client_status,
        "ClientDescription": alloc.client_description,
        "TaskStates": _task_states(alloc) if task_states and alloc.packed_task_states else None,
        "DeploymentStatus": _deployment_status(alloc),
        "PreemptedByAllocation": alloc.preempted_by,
        "FollowupEvalID": alloc.followup_eval_id,
        "NextAllocation": alloc.next_allocation,
        "RescheduleTracker": {"Events": alloc.reschedule_events} if alloc.reschedule_events else None,
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
        "CreateTime": alloc.create_time,
        "ModifyTime": alloc.modify_time,
    }
    if failing := failing_services(alloc):
        stub["FailingServices"] = failing
    if now_ns:
        stub["Condition"] = alloc_condition(alloc, now_ns)
    if resources:
        stub["AllocatedResources"] = allocated_resources(alloc)
    return stub


def alloc_view(
    nodes: Mapping[str, Node], alloc: Allocation, *, now_ns: int = 0, omit_job: bool = False
) -> Json:
    view = alloc_stub(nodes, alloc, resources=True, now_ns=now_ns)
    del view["JobType"], view["JobVersion"]
    held = alloc.resources
    shared = {"DiskMB": held.disk_mb, "Networks": view["AllocatedResources"]["Shared"]["Networks"]}
    view |= {
        "Job": as_nodes_run_it(alloc.job),
        "Metrics": alloc.metrics,
        "PreviousAllocation": alloc.previous_allocation,
        "DeploymentID": alloc.deployment_id,
        "NetworkStatus": alloc.network_status,
        "HostFile": alloc.host_file,
        **({"MasterPort": alloc.master_port} if alloc.master_port else {}),
        "HeldBack": alloc.is_held_back,
        "Disconnected": alloc.is_disconnected,
        "AllocModifyIndex": alloc.alloc_modify_index,
        # The same resources in an older form, without which Nomad's CLI crashes.
        "Resources": {"CPU": held.cpu_mhz, "MemoryMB": held.memory_mb, **shared},
        "SharedResources": {"CPU": 0, "MemoryMB": 0, **shared},
        "TaskResources": {
            task.name: {
                "CPU": task.cpu_mhz,
                "Cores": len(task.cores),
                "MemoryMB": task.memory_mb,
                **({"MemoryMaxMB": alloc.memory_max_mb(task.name)} if alloc.is_oversubscribed else {}),
                "DiskMB": 0,
                "Networks": view["AllocatedResources"]["Tasks"][task.name]["Networks"],
            }
            for task in held.tasks
        },
    }
    if omit_job:
        del view["Job"]
    return without_empty(view) | ({"JobVersion": alloc.job.version} if omit_job else {})


def desired_status(alloc: Allocation) -> str:
    # One that is out of time is stored as wanted, so that its failure counts. Its node must stop it.
    return "stop" if alloc.is_out_of_time else alloc.desired_status


def _transition(alloc: Allocation) -> Json:
    return _NO_TRANSITION | {
        "Migrate": alloc.migrate or None,
        "NoShutdownDelay": alloc.no_shutdown_delay or None,
    }


def _event(event: TaskEvent) -> Json:
    if (name := _CAUSE_FIELDS.get(event.type)) is None:
        return wire_fields(event)
    text = event.display_message
    return wire_fields(event) | {
        name: text.partition('"')[2].rpartition('"')[0] if name == "FailedSibling" else text
    }


def _deployment_status(alloc: Allocation) -> Json | None:
    if alloc.deployment_status is None and not alloc.is_canary:
        return None
    status = wire_fields(alloc.deployment_status or DeploymentStatus())
    return status | {"Canary": alloc.is_canary, "ModifyIndex": alloc.modify_index}


def _task_states(alloc: Allocation) -> Json:
    """Returns the task states with every key. The records leave defaults out, and clients expect them."""
    return {
        name: wire_fields(state) | {"Events": list(map(_event, state.events))}
        for name, state in alloc.task_states().items()
    }


def allocated_resources(alloc: Allocation) -> Json:
    held, group = alloc.resources, alloc.job.group(alloc.group) or TaskGroup()
    return {
        "Tasks": {
            task.name: {
                "Cpu": {"CpuShares": task.cpu_mhz, "ReservedCores": task.cores or None},
                "Memory": {"MemoryMB": task.memory_mb, "MemoryMaxMB": alloc.memory_max_mb(task.name)},
                "Networks": _networks(group, held.ports, task.name) if held.ports or held.extended else None,
                "Devices": task.devices or None,
                "NUMA": {"Nodes": task.numa_nodes, "MemoryMB": task.numa_memory_mb}
                if task.numa_nodes
                else None,
            }
            for task in held.tasks
        },
        "TaskLifecycles": {task.name: task.lifecycle for task in group.tasks},
        "Shared": {
            "DiskMB": held.disk_mb,
            "Ports": [port for port in held.ports if not port.owner] or None,
            "Networks": _networks(group, held.ports, OF_THE_GROUP) if group.networks else None,
        },
    }


def _networks(group: TaskGroup, ports: tuple[AllocatedPort, ...], owner: str) -> list[Json] | None:
    """Returns the networks of the group or of a task, with the address and the ports that were given out.

    A task's ports are listed nowhere else, so each of them is under its own address.
    """
    given, views = {port.label: port for port in ports if port.owner == owner}, []
    for network in (each for name, each in networks_of(group) if name == owner):
        labels = [port.label for port in network.ports if port.label in given]
        is_listed = network.is_isolated or network.m_bits
        by_address: dict[str, set[str]] = {"": set()} if is_listed and not labels else {}
        for label in labels:
            by_address.setdefault(given[label if owner else labels[0]].host_ip, set()).add(label)
        views += [
            {
                "Mode": network.mode,
                "IP": address,
                "Hostname": network.hostname,
                "DNS": network.dns,
                "MBits": network.m_bits,
                "ReservedPorts": [port for port in network.reserved_ports if port.label in here],
                "DynamicPorts": [
                    wire_fields(port) | {"Value": given[port.label].value}
                    for port in network.dynamic_ports
                    if port.label in here
                ],
            }
            for address, here in by_address.items()
        ]
    return views or None
