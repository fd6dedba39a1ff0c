from corral.api.decoding import Json
from corral.api.views.fields import wire_fields
from corral.fsm.records.node import Node


def node_view(node: Node) -> Json:
    return wire_fields(node) | {
        "SecretID": "",
        "Drain": False,
        "DrainStrategy": None,
        "LastDrain": None,
        "Events": None,
        "HostVolumes": None,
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
        "Drain": False,
        "LastDrain": None,
        "SchedulingEligibility": node.scheduling_eligibility,
        "Status": node.status,
        "StatusDescription": node.status_description,
        "Drivers": node.drivers,
        "HostVolumes": None,
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
    }
    if resources:
        stub |= {"NodeResources": node.node_resources, "ReservedResources": node.reserved_resources}
    if os:
        stub["Attributes"] = {"os.name": node.attributes.get("os.name", "")}
    return stub
