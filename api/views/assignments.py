"""A node's allocations, with only what its agent acts on."""

from collections.abc import Callable, Iterable

from corral.api.views.allocations import allocated_resources, desired_status
from corral.fsm.batch import as_nodes_run_it
from corral.fsm.records.allocation import Allocation
from corral.jobspec.decoding import Json


def assignment_view(allocs: Iterable[Allocation], *, known_through: int) -> Callable[[Allocation], Json]:
    """Returns a view that sends each job version once, in the first allocation to need it.

    One that has ended gets only its statuses, and so does one whose orders the node has seen by the index
    `known_through`.
    """
    carriers: dict[int, str] = {}
    for alloc in allocs:
        if _has_orders(alloc, known_through):
            carriers.setdefault(alloc.job.job_modify_index, alloc.id)

    def view(alloc: Allocation) -> Json:
        fields = _statuses(alloc)
        if _has_orders(alloc, known_through):
            fields |= _orders(alloc)
            if carriers[alloc.job.job_modify_index] == alloc.id:
                fields["Job"] = as_nodes_run_it(alloc.job)
        return fields

    return view


def is_echo(alloc: Allocation, known_through: int) -> bool:
    """Whether the only news of an allocation is what its node has reported."""
    if alloc.client_status in ("unknown", "lost"):  # its node must account for it, or stop it
        return False
    return alloc.alloc_modify_index <= known_through and (alloc.ended or not alloc.no_shutdown_delay)


def _has_orders(alloc: Allocation, known_through: int) -> bool:
    return not alloc.ended and alloc.alloc_modify_index > known_through


def _statuses(alloc: Allocation) -> Json:
    fields: Json = {
        "ID": alloc.id,
        "AllocModifyIndex": alloc.alloc_modify_index,
        "DesiredStatus": desired_status(alloc),
        "ClientStatus": alloc.client_status,
    }
    if alloc.is_held_back:
        fields["HeldBack"] = True
    if alloc.is_disconnected:
        fields["Disconnected"] = True
    if alloc.no_shutdown_delay:
        fields["DesiredTransition"] = {"NoShutdownDelay": True}
    if alloc.deployment_id:
        fields["DeploymentID"] = alloc.deployment_id
    if alloc.is_canary or alloc.healthy is not None:
        fields["DeploymentStatus"] = {"Canary": alloc.is_canary, "Healthy": alloc.healthy}
    return fields


def _orders(alloc: Allocation) -> Json:
    return {
        "Name": alloc.name,
        "TaskGroup": alloc.group,
        "JobIndex": alloc.job.job_modify_index,
        "JobVersion": alloc.job.version,
        "AllocatedResources": allocated_resources(alloc),
        "HostFile": alloc.host_file,
        "MasterPort": alloc.master_port,
        "PreviousAllocation": alloc.previous_allocation,
        "CreateTime": alloc.create_time,
    }
