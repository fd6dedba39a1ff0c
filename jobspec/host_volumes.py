"""Checks a request to make or register a host volume, and chooses its node."""

from posixpath import normpath

from msgspec.structs import replace

from corral.config.wording import did_you_mean, quoted
from corral.fsm.commands import Refused
from corral.fsm.records.node import Node
from corral.fsm.records.node_pool import ALL_POOLS, DEFAULT_POOL
from corral.fsm.records.volume import (
    ACCESS_MODES,
    FILE_SYSTEM,
    MKDIR,
    MKDIR_ATTRIBUTE,
    HostVolume,
    read_mkdir,
)
from corral.fsm.store.state import State
from corral.jobspec.constraints.operators import check_rule, holds, resolve
from corral.jobspec.findings import Findings, invalid
from corral.jobspec.validate.volumes import volume_name_fault

MAX_CONSTRAINTS = 100


def accept_volume(volume: HostVolume, state: State, *, registers: bool = False) -> tuple[HostVolume, str]:
    """Returns the volume with its node, and any warning. Raises Refused."""
    _check(volume, registers=registers)
    if registers:
        volume = replace(volume, host_path=normpath(volume.host_path))
    if volume.id:
        if (old := state.host_volumes.get(volume.key)) is None:
            raise Refused("not-found", f"there is no volume {quoted(volume.id)} to change; leave the ID out")
        node_id = volume.node_id or old.node_id
    else:
        node_id = _choose_node(volume, state).id
    has_size = volume.requested_capacity_min_bytes or volume.requested_capacity_max_bytes
    warning = "The capacity has no effect: a mkdir volume shares its node's disk" if has_size else ""
    return replace(volume, node_id=node_id), warning


def _check(volume: HostVolume, *, registers: bool) -> None:
    errors = Findings()
    errors.check("Volume.Name", volume_name_fault(volume.name))
    if registers:
        if not volume.node_id:
            errors.add("Volume.NodeID", "must name the node that has the directory")
        if not volume.host_path.startswith("/") or "\0" in volume.host_path or len(volume.host_path) > 4096:
            errors.add("Volume.HostPath", "must be an absolute path")
        if volume.plugin_id or volume.parameters:
            errors.add("Volume", "a directory that exists takes no PluginID and no Parameters")
    elif volume.plugin_id != MKDIR:
        hint = did_you_mean(volume.plugin_id, [MKDIR])
        errors.add("Volume.PluginID", f'must be "{MKDIR}", as corral runs no volume plugins{hint}')
    if len(volume.constraints) > MAX_CONSTRAINTS or len(volume.requested_capabilities) > len(ACCESS_MODES):
        raise invalid(
            f"Volume: the limits are {MAX_CONSTRAINTS} constraints and {len(ACCESS_MODES)} capabilities"
        )
    for position, rule in enumerate(volume.constraints):
        with errors.catching(f"Volume.Constraints[{position}]"):
            check_rule(rule.l_target, rule.operand, rule.r_target)
    for position, capability in enumerate(volume.requested_capabilities):
        path = f"Volume.RequestedCapabilities[{position}]"
        errors.check_choice(f"{path}.AccessMode", capability.access_mode, ACCESS_MODES)
        errors.check_choice(f"{path}.AttachmentMode", capability.attachment_mode, (FILE_SYSTEM,))
    with errors.catching("Volume.Parameters"):
        read_mkdir(volume.parameters)
    errors.refuse_if_any()


def _choose_node(volume: HostVolume, state: State) -> Node:
    """Returns the named node, or else the suitable one that has the fewest volumes."""
    if volume.node_id:
        if (node := state.nodes.get(volume.node_id)) is None:
            raise invalid(f"Volume.NodeID: there is no node {quoted(volume.node_id)}; give its whole id")
        if lack := _lack(volume, node, state, volume.node_pool or ALL_POOLS):
            raise invalid(f'Volume.NodeID: node "{node.name}" {lack}')
        return node
    pool = volume.node_pool or DEFAULT_POOL
    lacks = {node.id: _lack(volume, node, state, pool) for node in state.nodes.values() if node.accepts_work}
    if suitable := [state.nodes[node_id] for node_id, lack in lacks.items() if lack is None]:
        return min(suitable, key=lambda node: len(state.host_volumes.where("node", node.id)))
    causes = "; ".join(f'"{state.nodes[node_id].name}" {lack}' for node_id, lack in list(lacks.items())[:5])
    raise invalid(f"No node can have volume {quoted(volume.name)}: {causes or 'none is ready and eligible'}")


def _lack(volume: HostVolume, node: Node, state: State, pool: str) -> str | None:
    if node.status == "down":
        return "is down"
    if pool not in (node.node_pool, ALL_POOLS):
        return f"is not in node pool {quoted(pool)}"
    if MKDIR_ATTRIBUTE not in node.attributes:
        return "cannot make volumes, as its agent is too old"
    made = (each.name for each in state.host_volumes.where("node", node.id) if each.state != "deleting")
    if volume.name in (*node.host_volumes, *made):
        return "already has a volume of that name"
    for rule in volume.constraints:
        if not holds(resolve(rule.l_target, node), rule.operand, resolve(rule.r_target, node)):
            return f"is ruled out by {rule}"
    return None
