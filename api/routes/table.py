"""Every route of the API."""

from corral.api.reads import read
from corral.api.router import Route, Router
from corral.api.routes import (
    allocations,
    cluster,
    evaluations,
    explain,
    jobs,
    metrics,
    namespaces,
    node_pools,
    nodes,
    raft,
    snapshots,
)

ROUTES = (
    Route("GET", "/v1/jobs", read(jobs.list_jobs)),
    Route("PUT", "/v1/jobs", jobs.register),
    Route("GET", "/v1/job/{id...}", read(jobs.get_job)),
    Route("PUT", "/v1/job/{id...}", jobs.register),
    Route("DELETE", "/v1/job/{id...}", jobs.stop),
    Route("GET", "/v1/job/{id...}/versions", read(jobs.get_versions)),
    Route("GET", "/v1/job/{id...}/summary", read(jobs.get_summary)),
    Route("GET", "/v1/job/{id...}/allocations", read(jobs.list_allocs)),
    Route("GET", "/v1/job/{id...}/evaluations", read(jobs.list_evals)),
    Route("GET", "/v1/job/{id...}/deployment", read(jobs.get_deployment)),
    Route("GET", "/v1/job/{id...}/explain", explain.explain_job),
    Route("GET", "/v1/nodes", read(nodes.list_nodes)),
    Route("PUT", "/v1/nodes", nodes.register, guard=nodes.has_join_key),
    Route("GET", "/v1/node/{id}", read(nodes.get_node)),
    Route("PUT", "/v1/node/{id}/heartbeat", nodes.heartbeat, guard=nodes.has_join_key),
    Route("GET", "/v1/node/{id}/allocations", read(nodes.list_allocs)),
    Route("PUT", "/v1/node/{id}/allocations", nodes.report_allocs, guard=nodes.has_join_key),
    Route("PUT", "/v1/node/{id}/eligibility", nodes.set_eligibility),
    Route("GET", "/v1/node/pools", read(node_pools.list_pools)),
    Route("GET", "/v1/node/pool/{id}", read(node_pools.get_pool)),
    Route("GET", "/v1/evaluations", read(evaluations.list_evals)),
    Route("GET", "/v1/evaluation/{id}", read(evaluations.get_eval)),
    Route("GET", "/v1/evaluation/{id}/allocations", read(evaluations.list_allocs)),
    Route("GET", "/v1/allocations", read(allocations.list_allocs)),
    Route("GET", "/v1/allocation/{id}", read(allocations.get_alloc)),
    Route("GET", "/v1/namespaces", read(namespaces.list_namespaces)),
    Route("PUT", "/v1/namespace", namespaces.put),
    Route("GET", "/v1/namespace/{id}", read(namespaces.get_namespace)),
    Route("PUT", "/v1/namespace/{id}", namespaces.put),
    Route("DELETE", "/v1/namespace/{id}", namespaces.delete),
    Route("GET", "/v1/status/leader", cluster.leader),
    Route("GET", "/v1/status/peers", cluster.peers),
    Route("GET", "/v1/regions", cluster.regions),
    Route("GET", "/v1/agent/self", cluster.agent_self),
    Route("GET", "/v1/metrics", metrics.metrics),
    Route("GET", "/v1/operator/raft/configuration", raft.configuration),
    Route("PUT", "/v1/operator/raft/peer", raft.add_peer),
    Route("DELETE", "/v1/operator/raft/peer", raft.remove_peer),
    Route("PUT", "/v1/operator/raft/transfer-leadership", raft.transfer_leadership),
    Route("GET", "/v1/operator/snapshot", snapshots.save),
    Route("PUT", "/v1/operator/snapshot", snapshots.restore),
    Route("PUT", "/v1/system/gc", cluster.collect_garbage),
)

# Nomad's other routes under a job. Unlisted, `job/web/plan` would be taken for a job named "web/plan".
_ABSENT_JOB_ROUTES = (
    "action", "actions", "deployments", "dispatch", "evaluate", "force", "plan", "revert", "scale",
    "services", "stable", "submission", "tag",
)  # fmt: skip

ROUTER = Router(ROUTES, reserved=[f"/v1/job/{{id...}}/{name}" for name in _ABSENT_JOB_ROUTES])
