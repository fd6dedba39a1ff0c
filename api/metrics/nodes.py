"""The metrics of nodes, as the leader sees them. So they go on when a node is down."""

from collections import Counter
from typing import get_args

from corral.api.views.nodes import node_status
from corral.fsm.records.namespace import SHARED_RESOURCES
from corral.fsm.records.node import Node, NodeStatus
from corral.fsm.resources.holdings import NOTHING, Holding, is_gpu
from corral.fsm.resources.scalars import CPU, MEMORY
from corral.fsm.store.state import State
from corral.server.leader.leader import Leader
from corral.server.scheduler.place.demand import cluster_size
from corral.web.metrics import LEFT_OUT, Metric, Scrape

MAX_NODES = 5000  # that have a series
_WORK_PER_NODE = 4

NODES = Metric("corral_nodes", "Nodes with this status")
DRAINING = Metric("corral_nodes_draining", "Nodes that are being drained")
STATUS = Metric("corral_node_status", "1 for the status that the node has")
CAPACITY = Metric("corral_cluster_capacity", "What the nodes that take work have")
ALLOCATED = Metric("corral_cluster_allocated", "What is allocated on those nodes")
HEARTBEATS = Metric("nomad.nomad.heartbeat.active", "Nodes whose heartbeats are awaited")


async def add_nodes(scrape: Scrape, state: State, leader: Leader, *, by_name: bool) -> None:
    statuses, draining, allocated = Counter[str](), 0, NOTHING
    working: list[Node] = []
    idle: list[Node] = []
    for node in list(state.nodes.values()):
        statuses[node_status(node)] += 1
        draining += node.draining
        (working if node.accepts_work else idle).append(node)
        if node.accepts_work and (used := state.usage.get(node.id)):
            gpus = sum(share for (model, _), share in used.devices.items() if is_gpu(model))
            allocated = allocated.plus(Holding((used.amounts[CPU], used.amounts[MEMORY], gpus)))
        await scrape.pause(_WORK_PER_NODE)
    for status in (*get_args(NodeStatus), "disconnected"):
        scrape.add(NODES, statuses[status], status=status)
    scrape.add(DRAINING, draining)
    scrape.add(HEARTBEATS, statuses["ready"] + statuses["initializing"])
    for metric, amounts in ((CAPACITY, cluster_size(leader.fleet.nodes)), (ALLOCATED, allocated)):
        for resource in SHARED_RESOURCES:
            scrape.add(metric, amounts.as_mapping()[resource], resource=resource)
    if by_name:
        nodes = idle + working
        for node in nodes[:MAX_NODES]:
            scrape.add(STATUS, 1, _labels(node))
            await scrape.pause()
        scrape.add(LEFT_OUT, len(nodes[MAX_NODES:]), kind="nodes")


def _labels(node: Node) -> dict[str, str]:
    return {
        "node": node.name,
        "node_id": node.id,
        "datacenter": node.datacenter,
        "node_pool": node.node_pool,
        "status": node_status(node),
        "eligibility": node.scheduling_eligibility,
    }
