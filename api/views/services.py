"""A registration is stored without what it takes from its node, and gets that here."""

import re
from collections.abc import Collection, Mapping

from corral.api.decoding import Json
from corral.api.views.fields import wire_fields
from corral.fsm.records.node import Node
from corral.fsm.services import Registration, fill_in
from corral.server.scheduler.operators import resolve

_NODE_REFERENCE = re.compile(r"\$\{((?:attr|meta|node)\.[^${}]+)\}")


def registration_view(nodes: Mapping[str, Node], registration: Registration) -> Json:
    node = nodes.get(registration.node_id)
    return wire_fields(registration) | {
        "Datacenter": node.datacenter if node else "",
        "Address": _on_node(registration.address, node) or (_address_of(node) if node else ""),
        "Tags": [_on_node(tag, node) for tag in registration.tags],
    }


def service_stub(nodes: Mapping[str, Node], name: str, instances: Collection[Registration]) -> Json:
    """It has the tags of all its instances."""
    tags = {tag for each in {each.tags for each in instances} for tag in each}
    if varying := set(filter(_NODE_REFERENCE.search, tags)):
        uses = {(tag, each.node_id) for each in instances for tag in each.tags if tag in varying}
        tags = tags - varying | {_on_node(tag, nodes.get(node_id)) for tag, node_id in uses}
    return {"ServiceName": name, "Tags": sorted(tags)}


def names_node_properties(instances: Collection[Registration]) -> bool:
    texts = {each.tags for each in instances} | {tuple({each.address for each in instances})}
    return any("${" in text and _NODE_REFERENCE.search(text) for each in texts for text in each)


def _on_node(text: str, node: Node | None) -> str:
    if node is None or "${" not in text:
        return text
    values = {name: resolve(f"${{{name}}}", node) for name in _NODE_REFERENCE.findall(text)}
    return fill_in(text, {name: value for name, value in values.items() if value is not None})


def _address_of(node: Node) -> str:
    addresses = (each for network in node.node_resources.node_networks for each in network.addresses)
    default = next((each.address for each in addresses if each.alias == "default"), "")
    return default or node.http_addr.rpartition(":")[0].strip("[]")
