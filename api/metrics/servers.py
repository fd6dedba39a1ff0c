"""The metrics of a server itself, of Raft, and of the other servers as it sees them."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from corral.api.views.servers import health_view
from corral.fsm.records.base import SECOND
from corral.server.membership import PeerHealth
from corral.server.metrics import Timings
from corral.server.server import Server
from corral.web.metrics import Distribution, Metric, Scrape

QUANTILES = 0.5, 0.9, 0.99

HAS_LEADER = Metric("corral_raft_has_leader", "1 while this server knows of a leader")
PEER_HEALTHY = Metric("corral_peer_healthy", "1 if that server votes, and keeps up with the same leader")
PEER_CLOCK = Metric("corral_peer_clock_offset_seconds", "How far that server's clock is ahead of this one's")
PEER_LEVEL = Metric("corral_peer_feature_level", "The highest feature level that that server knows")
PEERS = Metric("nomad.raft.peers", "The number of servers")
APPLIED_INDEX = Metric("nomad.raft.appliedIndex", "The last Raft entry applied here")
LAST_INDEX = Metric("nomad.raft.lastIndex", "The last Raft entry stored here")
COMMIT_TIME = Metric("nomad.raft.commitTime", "Milliseconds from a proposal until it is applied", "summary")
PLAN_SUBMIT = Metric("nomad.nomad.plan.submit", "Milliseconds from a plan until it is applied", "summary")
HEALTHY = Metric("nomad.nomad.autopilot.healthy", "1 if every server is healthy")
TOLERANCE = Metric("nomad.nomad.autopilot.failure_tolerance", "How many more servers may fail")


def add_own(scrape: Scrape, server: Server) -> None:
    raft, metrics, now_s = server.raft, server.metrics, server.clock.monotonic()
    _add_registry(scrape, metrics.registry)
    scrape.add(HAS_LEADER, raft.leader is not None)
    scrape.add(PEERS, len(raft.members))
    scrape.add(APPLIED_INDEX, raft.applied_index)
    scrape.add(LAST_INDEX, raft.status.last_index)
    scrape.add(COMMIT_TIME, _summary(metrics.commits, now_s))
    scrape.add(PLAN_SUBMIT, _summary(metrics.plans, now_s))
    for kind, timings in metrics.scheduling.items():
        name = f"nomad.nomad.worker.invoke_scheduler.{kind}"
        scrape.add(Metric(name, f"Milliseconds to plan a {kind} job", "summary"), _summary(timings, now_s))


def add_peers(scrape: Scrape, peers: Sequence[PeerHealth], asked_at_ns: int, *, is_leader: bool) -> None:
    """`asked_at_ns` is by the machine's clock, so an offset includes the way to the peer."""
    for (address, _, profile), _, is_healthy in peers:
        scrape.add(PEER_HEALTHY, is_healthy, peer=address)
        if profile:
            scrape.add(PEER_LEVEL, profile.feature_level, peer=address)
        if profile and profile.wall_ns:
            scrape.add(PEER_CLOCK, (profile.wall_ns - asked_at_ns) / SECOND, peer=address)
    if is_leader:
        view = health_view(list(peers))
        scrape.add(HEALTHY, view["Healthy"])
        scrape.add(TOLERANCE, view["FailureTolerance"])


def _summary(timings: Timings, now_s: float) -> Distribution:
    quantiles = timings.quantiles(QUANTILES, now_s)
    return Distribution(
        timings.count, timings.total_ms, dict(zip(map(str, QUANTILES), quantiles, strict=True))
    )


def _add_registry(scrape: Scrape, registry: CollectorRegistry) -> None:
    for family in registry.collect():
        name, meaning, samples = family.name, family.documentation, family.samples
        if family.type == "histogram":
            values = {each.name.removeprefix(name): each.value for each in samples}
            buckets = {each.labels["le"]: each.value for each in samples if "le" in each.labels}
            value = Distribution(int(values["_count"]), values["_sum"], buckets)
            scrape.add(Metric(name, meaning, "histogram"), value)
            continue
        is_counter = family.type == "counter"
        metric = Metric(name, meaning, "counter", "_total") if is_counter else Metric(name, meaning)
        for each in samples:
            if each.name == name + metric.suffix:
                scrape.add(metric, each.value, each.labels)
