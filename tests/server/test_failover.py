"""A deployment, a drain and a periodic job each carry on when the leader's power is cut."""

import asyncio

from corral.fsm.commands import AllocReport, DrainNode, RegisterJob, RegisterNode, ReportAllocs
from corral.fsm.records.allocation import DeploymentStatus
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Periodic
from corral.fsm.records.node import DrainSpec
from support.builders import SECRET, batch_group, batch_job, make_node
from support.cluster import Cluster
from support.nodes import releases, rolling_job
from support.virtual_time import virtual_time

WEB = "default", "web"


async def write_and_kill_the_leader(cluster, *commands):
    """It dies before it can act on the last command."""
    for command in commands:
        await cluster.leader.write(command)
    address = cluster.leader.address
    await cluster.crash(address)
    await cluster.elected()
    await cluster.start(address)
    await asyncio.sleep(1)


async def report_until_quiet(cluster):
    """As nodes would, with a new leader after each report."""
    while news := [a for a in cluster.allocs() if not a.ended and not (a.live and a.healthy)]:
        alloc = news[0]
        status = "running" if alloc.live else "complete"
        report = AllocReport(alloc.id, status, deployment_status=DeploymentStatus(healthy=True))
        await write_and_kill_the_leader(cluster, ReportAllocs(alloc.node_id, SECRET, (report,)))


@virtual_time
async def test_a_deployment():
    async with Cluster() as cluster:
        await cluster.leader.write(RegisterNode(make_node("a")))
        for release in (0, 1):
            job = rolling_job(release, count=2, canary=1, auto_promote=True)
            await write_and_kill_the_leader(cluster, RegisterJob(job))
            await report_until_quiet(cluster)

        assert (releases(cluster.live()), len(cluster.allocs())) == ([1, 1], 4)
        assert [each.status for each in cluster.state.deployments_of_job(WEB)] == ["successful"] * 2


@virtual_time
async def test_a_drain():
    async with Cluster() as cluster:
        await write_and_kill_the_leader(
            cluster, RegisterNode(make_node("a")), RegisterJob(rolling_job(count=2))
        )
        await report_until_quiet(cluster)

        await write_and_kill_the_leader(cluster, RegisterNode(make_node("b")), DrainNode("a", DrainSpec()))
        await report_until_quiet(cluster)

        assert (cluster.count_by_node(), len(cluster.allocs())) == ({"b": 2}, 4)
        assert cluster.state.nodes["a"].latest_drain.status == "complete"


@virtual_time
async def test_a_periodic_job():
    async with Cluster() as cluster:
        await cluster.leader.write(
            RegisterJob(batch_job(batch_group(), periodic=Periodic(spec="* * * * * * *")))
        )
        for _ in range(3):
            await write_and_kill_the_leader(cluster)

        parent = cluster.state.job(WEB)
        children = [cluster.state.job(("default", each.job_id)) for each in cluster.state.children(parent)]
        seconds = range(parent.submit_time // SECOND + 1, cluster.clock.time_ns() // SECOND + 1)
        assert [(each.id, each.version) for each in children] == [(f"web/periodic-{s}", 0) for s in seconds]
