"""Brings a node of any age into the one form that the rest of corral reads.

This runs when a node registers, and again for every node in a snapshot. Heartbeats carry no
fingerprint, so nothing else would mend a node that was stored in an older form.
"""

import hashlib
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from corral.fsm.records.node import Core, LegacyCpu, Node, NodeResources, Processors, Topology
from corral.fsm.records.node_pool import DEFAULT_POOL
from corral.fsm.resources.layout import LOCAL_DISTANCE

MIN_DYNAMIC_PORT = 20_000
MAX_DYNAMIC_PORT = 32_000

_V = TypeVar("_V")


def canonical_node(node: Node) -> Node:
    """Returns a node in today's form. Doing this twice changes nothing."""
    node = replace(
        node,
        node_pool=node.node_pool or DEFAULT_POOL,
        node_resources=canonical_resources(node.node_resources),
    )
    return replace(node, computed_class=computed_class(node))


def canonical_resources(resources: NodeResources) -> NodeResources:
    """Derive whichever CPU fingerprint is missing. Where both are given, the topology wins."""
    cpu, topology = resources.cpu, resources.processors.topology
    if topology is None and cpu.cpu_shares and cpu.total_cpu_cores:
        topology = _topology_from(cpu)
    if topology is not None and topology.cores:
        usable = tuple(sorted(core.id for core in topology.cores if not core.disable))
        cpu = LegacyCpu(topology.total_mhz, len(usable), usable)
    return replace(
        resources,
        cpu=cpu,
        processors=Processors(topology),
        min_dynamic_port=resources.min_dynamic_port or MIN_DYNAMIC_PORT,
        max_dynamic_port=resources.max_dynamic_port or MAX_DYNAMIC_PORT,
    )


@lru_cache(maxsize=64)  # so that like machines share one record
def _topology_from(cpu: LegacyCpu) -> Topology:
    """Returns one NUMA node of equal cores, which is all that the legacy fingerprint can tell."""
    ids = tuple(dict.fromkeys(cpu.reservable_cpu_cores)) or range(cpu.total_cpu_cores)
    mhz = cpu.cpu_shares // len(ids)
    return Topology(
        nodes=(0,),
        distances=((LOCAL_DISTANCE,),),
        cores=tuple(Core(id=core_id, guess_speed=mhz) for core_id in ids),
        override_total_compute=cpu.cpu_shares,
        override_withold_compute=max(0, mhz * cpu.total_cpu_cores - cpu.cpu_shares),
    )


def computed_class(node: Node) -> str:
    """Returns a hash that is equal for nodes that only a `unique.` property tells apart."""
    traits = (
        node.datacenter,
        node.node_class,
        node.node_pool,
        _not_unique(node.attributes),
        _not_unique(node.meta),
        node.usable_drivers(),
        sorted(node.host_networks()),
        [(d.vendor, d.type, d.name, _not_unique(d.attributes)) for d in node.node_resources.devices],
    )
    digest = hashlib.blake2b(msgspec.msgpack.encode(traits, order="sorted"), digest_size=8)
    return sys.intern(f"v1:{int.from_bytes(digest.digest())}")  # a plan compares those of all its nodes


def _not_unique(properties: Mapping[str, _V]) -> dict[str, _V]:
    return {key: value for key, value in properties.items() if not key.startswith("unique.")}
