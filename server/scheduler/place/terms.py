"""Score terms: what makes a node better or worse for a group. `scoring.TERMS` lists them.

A term is asked once for each group, and gives None if it has no opinion, or else a function that scores
`NodeColumns`. A node's score must depend on that node alone: after a pick, no other is scored again.
"""

import numpy as np

from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.resources import DeviceRequest
from corral.fsm.resources.scalars import TENANCY
from corral.jobspec.constraints.devices import best_weight
from corral.server.scheduler.fleet.columns import Score, Scores
from corral.server.scheduler.fleet.nodes import NodeTable
from corral.server.scheduler.place.filters import meets

TENANT_PENALTY = 3.0


def fewest_tenants(_table: NodeTable, job: Job, _group: TaskGroup) -> Score | None:
    """Scores a penalty for each other tenant, if the job prefers sole tenancy."""
    if job.sole_tenancy != "prefer":
        return None
    return lambda nodes: -TENANT_PENALTY * (nodes.total[TENANCY] - nodes.free[TENANCY])


def affinities(table: NodeTable, job: Job, group: TaskGroup) -> Score | None:
    """Scores the weights that a node matches as a share of all weights, from -1 to 1."""
    rules = job.affinities + group.affinities
    requests: tuple[DeviceRequest, ...] = ()
    for task in group.tasks:
        rules += task.affinities
        if task.resources.devices:
            requests += tuple(each for each in task.resources.devices if each.affinities)
    if not (rules or requests):
        return None
    total = sum(abs(each.weight) for each in (*rules, *(a for r in requests for a in r.affinities)))

    def build() -> Scores:
        scores = np.zeros(len(table))
        for rule in rules:
            scores += meets(table, rule).passes * rule.weight
        for request in requests:
            by_class = [best_weight(node.node_resources.devices, request) for node in table.classes.samples]
            scores += np.array(by_class)[table.classes.codes]
        return scores / (total or 1)

    scores = table.derived.fetch((rules, requests), build)
    return lambda nodes: scores[nodes.rows]
