"""The metrics of work that waits: evaluations, and the teams' shares."""

from collections.abc import Set

from corral.fsm.records.namespace import SHARED_RESOURCES
from corral.fsm.shares import share_of
from corral.fsm.store.state import State
from corral.server.leader.census import in_units
from corral.server.leader.leader import Leader
from corral.web.metrics import LEFT_OUT, Metric, Scrape

MAX_NAMESPACES = MAX_POOLS = 500

READY = Metric("nomad.nomad.broker.total_ready", "Evaluations that wait for the scheduler")
UNACKED = Metric("nomad.nomad.broker.total_unacked", "Evaluations whose plan is being committed")
PENDING = Metric("nomad.nomad.broker.total_pending", "Evaluations that wait behind another of their job")
DELAYED = Metric("nomad.nomad.broker.total_waiting", "Evaluations that wait for their time")
CANCELABLE = Metric("nomad.nomad.broker.total_cancelable", "Evaluations that a newer one has superseded")
PLANS = Metric("nomad.nomad.plan.queue_depth", "Plans that are being committed")
BLOCKED = Metric("nomad.nomad.blocked_evals.total_blocked", "Evaluations that wait for room")
ESCAPED = Metric("nomad.nomad.blocked_evals.total_escaped", "Those that a change on any node may wake")
BLOCKED_IN_POOL = {
    "CPU": Metric("nomad.nomad.blocked_evals.cpu", "The MHz that a pool's jobs wait for"),
    "MemoryMB": Metric("nomad.nomad.blocked_evals.memory", "The MB of memory that a pool's jobs wait for"),
}
WEIGHT = Metric("corral_queue_weight", "The weight of a namespace's share")
USE = Metric("corral_queue_use", "Its use of the cluster over its weight. The lowest goes next")
WAITING_JOBS = Metric("corral_queue_waiting_jobs", "Its jobs that wait for room")
WAITING = Metric("corral_queue_waiting", "What those wait for")
HELD = Metric("corral_queue_held", "What its live allocations hold")
GUARANTEED = Metric("corral_queue_guaranteed", "What its share guarantees")
LIMIT = Metric("corral_queue_limit", "The most that it may hold")


def add_evaluations(scrape: Scrape, leader: Leader) -> None:
    broker, blocked = leader.statistics()
    scrape.add(READY, broker.ready)
    scrape.add(UNACKED, broker.in_flight)
    scrape.add(PENDING, broker.waiting)
    scrape.add(DELAYED, broker.delayed)
    scrape.add(CANCELABLE, broker.superseded)
    scrape.add(PLANS, broker.in_flight)
    scrape.add(BLOCKED, blocked.blocked)
    scrape.add(ESCAPED, blocked.escaped)


def add_pools(scrape: Scrape, state: State, leader: Leader) -> None:
    wanted = leader.census.wanted_by_pool
    pools = sorted(state.node_pools, key=lambda name: -wanted[name, "MemoryMB"])
    for pool in pools[:MAX_POOLS]:
        for resource, metric in BLOCKED_IN_POOL.items():
            scrape.add(metric, wanted[pool, resource], node_pool=pool)
    scrape.add(LEFT_OUT, len(pools[MAX_POOLS:]), kind="node_pools")


async def add_teams(scrape: Scrape, state: State, leader: Leader, namespaces: Set[str]) -> None:
    """Adds the namespaces, beginning with those that wait, and then those that hold the most."""
    census, held_by = leader.census, state.holdings.of_namespace
    names = sorted(
        namespaces, key=lambda name: (census.waiting_jobs[name], held_by(name), name), reverse=True
    )
    for name in names[:MAX_NAMESPACES]:
        share, held, team = share_of(state, name), held_by(name).as_mapping(), {"namespace": name}
        scrape.add(WEIGHT, share.weight, team)
        scrape.add(USE, leader.blocked.teams.standing(name).use, team)
        scrape.add(WAITING_JOBS, census.waiting_jobs[name], team)
        for resource in SHARED_RESOURCES:
            labels = {**team, "resource": resource}
            scrape.add(HELD, held[resource], labels)
            scrape.add(WAITING, in_units(resource, census.wanted_by_team[name, resource]), labels)
            for metric, bounds in ((GUARANTEED, share.guaranteed), (LIMIT, share.limit)):
                if resource in bounds:
                    scrape.add(metric, bounds[resource], labels)
        await scrape.pause()
    scrape.add(LEFT_OUT, len(names[MAX_NAMESPACES:]), kind="namespaces")
