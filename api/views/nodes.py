"""Nodes, as the API shows them."""

from collections.abc import Iterator

from corral.api.views.fields import moment, wire_fields
from corral.fsm.records.node import Drain, Node
from corral.jobspec.decoding import Json


def node_view(node: Node) -> Json:
    view, drain = wire_fields(node), node.latest_drain
    del view["LatestDrain"], view["SecretDigest"], view["Sealed"], view["RunID"], view["IsOverdue"]
    del view["TraitsIndex"], view["IsDisconnected"]
    return view | {
        "SecretID": "",
        "Drain": node.draining,
        "DrainStrategy": _strategy(drain) if drain and node.draining else None,
        "LastDrain": _last_drain(drain),
        "Events": list(_events(drain)) if drain else None,
        "Status": node_status(node),
        "HostVolumes": node.host_volumes or None,
        "HostNetworks": node.named_networks or None,
    }


def node_stub(node: Node, *, resources: bool = False, os: bool = False) -> Json:
    stub: Json = {
        "ID": node.id,
        "Name": node.name,
        "Address": node.http_addr.rpartition(":")[0].strip("[]"),
        "Datacenter": node.datacenter,
        "NodePool": node.node_pool,
        "NodeClass": node.node_class,
        "Version": node.attributes.get("nomad.version", ""),
        "Drain": node.draining,
        "LastDrain": _last_drain(node.latest_drain),
        "SchedulingEligibility": node.scheduling_eligibility,
        "Status": node_status(node),
        "StatusDescription": node.status_description,
        "Drivers": node.drivers,
        "HostVolumes": node.host_volumes or None,
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
    }
    if resources:
        stub |= {"NodeResources": node.node_resources, "ReservedResources": node.reserved_resources}
    if os:
        stub["Attributes"] = {"os.name": node.attributes.get("os.name", "")}
    return stub


def node_status(node: Node) -> str:
    return "disconnected" if node.is_disconnected else node.status


def _strategy(drain: Drain) -> Json:
    times = {"ForceDeadline": moment(drain.force_ns), "StartedAt": moment(drain.started_ns)}
    return wire_fields(drain.spec) | times


def _last_drain(drain: Drain | None) -> Json | None:
    if drain is None:
        return None
    return {
        "Status": drain.status,
        "StartedAt": moment(drain.started_ns),
        "UpdatedAt": moment(drain.updated_ns),
        "AccessorID": "",
        "Meta": {**drain.meta, **({"trouble": drain.trouble} if drain.trouble else {})} or None,
    }


def _events(drain: Drain) -> Iterator[Json]:
    ends = {"complete": "Node drain complete", "canceled": "Node drain disabled"}
    happened = [("Node drain strategy set", drain.started_ns)]
    for message in filter(None, (drain.trouble, ends.get(drain.status))):
        happened.append((message, drain.updated_ns))
    for message, time_ns in happened:
        yield {"Message": message, "Subsystem": "Drain", "Timestamp": moment(time_ns), "Details": None}
