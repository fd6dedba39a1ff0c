import asyncio
import gc
import tracemalloc
from types import SimpleNamespace

import pytest

from corral.fsm.commands import (
    Collect,
    Cutoffs,
    RegisterJob,
    RegisterNode,
    SetNodeStatus,
    StageRestore,
    StopJob,
    TagVersion,
)
from corral.fsm.handlers import usage
from corral.fsm.records.job import VersionTag
from corral.fsm.store import requests
from corral.server import metrics
from corral.server.leader.collector import Retention
from corral.server.leader.queue import changes
from support.builders import batch_group, batch_job, make_job, make_node, report_of
from support.cluster import Cluster
from support.leading import Leading
from support.machine import Machine
from support.virtual_time import virtual_time

HOUR_S = 3600


def sizes(state):
    return len(state.job_versions), len(state.evals), len(state.allocs), len(state.nodes)


@virtual_time
async def test_each_kind_of_record_is_kept_for_its_time():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job())
        await cluster.settle()
        cluster.do(StopJob("default", "web"))
        await cluster.settle()
        cluster.do(SetNodeStatus("a", "down"))

        seen = {}
        for hours in (0.9, 1.2, 3.9, 4.2, 23.9, 24.2):
            await asyncio.sleep(hours * HOUR_S - cluster.clock.monotonic())
            seen[hours] = sizes(cluster.state)

        assert list(seen.values()) == [(1, 2, 1, 1), *[(1, 0, 0, 1)] * 2, *[(0, 0, 0, 1)] * 2, (0, 0, 0, 0)]


@virtual_time
async def test_a_stopped_job_stays_while_a_version_has_a_tag():
    async with Leading(make_node("a"), retention=Retention(10, 10, 10)) as cluster:
        cluster.submit(make_job())
        cluster.do(TagVersion(("default", "web"), VersionTag("golden"), 0, False))
        cluster.do(StopJob("default", "web"))
        await asyncio.sleep(60)
        assert len(cluster.state.job_versions) == 1

        cluster.do(TagVersion(("default", "web"), VersionTag("golden"), None, True))
        await asyncio.sleep(60)
        assert not cluster.state.job_versions


@virtual_time
async def test_what_is_still_needed_outlasts_any_age():
    async with Leading(make_node("a", memory_mb=1024), retention=Retention(10, 10, 10)) as cluster:
        cluster.submit(
            make_job("batch", type="batch", count=3, group={"reschedule_policy": None}),
            make_job("stopping"),
            make_job("idle", count=0),
            make_job("blocked", memory_mb=9999),
        )
        await cluster.settle()
        done, failed, _ = cluster.live("batch")
        cluster.report(done, "complete")
        cluster.report(failed, "failed")
        cluster.report(cluster.live("stopping")[0], "running")
        cluster.do(StopJob("default", "stopping"))

        await cluster.settle(1000)
        cluster.submit(cluster.state.job(("default", "batch")))
        await cluster.settle()

        assert [a.client_status for a in cluster.allocs("batch")] == ["complete", "failed", "pending"]
        assert len(cluster.state.job_versions) == 4 and len(cluster.allocs("stopping")) == 1
        assert [each.status for each in cluster.evals("blocked")] == ["blocked"]


def test_apply_spares_what_came_back_to_life_after_the_leader_chose_it():
    machine = Machine(make_node("a"))
    machine.run(make_job(stop=True))
    machine.do(SetNodeStatus("a", "down"))
    stale = Collect(Cutoffs(*[2**62] * 3), jobs=(("default", "web"),), node_ids=("a",), alloc_ids=("gone",))

    machine.do(SetNodeStatus("a", "ready"))
    machine.run(make_job())
    machine.do(stale)

    assert sizes(machine.state) == (1, 2, 1, 1)


@virtual_time
async def test_a_collected_nodes_row_serves_the_next_node():
    async with Leading(make_node("old", meta={"rack": "r1"}), retention=Retention(1, 1, 1)) as cluster:
        cluster.do(SetNodeStatus("old", "down"))
        await cluster.settle(5)
        cluster.submit(make_job(node_pool="all"))
        await cluster.settle(0.1)
        assert cluster.evals(status="blocked")[0].failed_groups["g"].nodes_in_pool == 0

        cluster.do(RegisterNode(make_node("new")))
        await cluster.settle()

        assert cluster.count_by_node() == {"new": 1} and len(cluster.leader.fleet.nodes) == 1


@virtual_time
async def test_a_restore_that_was_never_finished_is_dropped():
    async with Leading() as cluster:
        cluster.do(StageRestore(b"r", 0, b"\0"))
        await cluster.settle(0.9 * HOUR_S)
        assert cluster.state.incoming

        await cluster.settle(0.2 * HOUR_S)
        assert cluster.state.incoming is None


@pytest.mark.own_process
@virtual_time
async def test_memory_and_disk_stay_flat_under_endless_churn(monkeypatch):
    monkeypatch.setattr(requests, "REMEMBERED", 100)  # so that all that is bounded is full once warm
    monkeypatch.setattr(usage, "MAX_JOB_RECORDS", 20)
    monkeypatch.setattr(metrics, "MOST_RECENT", 20)
    monkeypatch.setattr(changes, "CHANNEL_SLOTS", 20)

    async def churn(rounds):
        for number in rounds:
            write, name = cluster.leader.write, f"x{number}"
            await write(RegisterNode(make_node(name, meta={"own": name})))
            await write(RegisterJob(make_job(name, type="batch", count=4, dynamic=1)))
            await write(RegisterJob(make_job("service", count=2, meta={"version": name})))
            await asyncio.sleep(0.02)
            await asyncio.gather(*(write(report_of(alloc, "complete")) for alloc in cluster.live(name)))
            await write(SetNodeStatus(name, "down"))
            await asyncio.sleep(0.02)
        await asyncio.sleep(3)
        await asyncio.gather(*(server.raft.snapshot() for server in cluster.servers.values()))
        gc.collect()
        stored = sum(len(disk.contents(name)) for disk in cluster.disks.values() for name in disk.names())
        memory = tracemalloc.get_traced_memory()[0] - stored  # the fake disk is in memory too
        return SimpleNamespace(records=sizes(cluster.state), disk_bytes=stored, memory_bytes=memory)

    tuning = {"segment_bytes": 20_000, "snapshot_after_entries": 100}
    async with Cluster(retention=Retention(1, 1, 1), **tuning) as cluster:
        for server in cluster.servers.values():
            server.history.max_bytes = 100_000
        tracemalloc.start()
        try:
            warm = await churn(range(70))
            later = await churn(range(70, 210))
        finally:
            tracemalloc.stop()

    assert later.records == warm.records == (1, 1, 0, 0)
    assert later.disk_bytes < warm.disk_bytes + 3 * tuning["segment_bytes"]  # each trims whole files
    assert later.memory_bytes < 1.05 * warm.memory_bytes


@virtual_time
async def test_a_batch_job_with_failures_is_kept_longer_with_its_allocations():
    async with Leading(make_node("a"), retention=Retention(10, 40, 1e6, failed_s=200)) as cluster:
        for name, status in (("good", "complete"), ("bad", "failed")):
            cluster.submit(batch_job(batch_group(), name=name))
            await cluster.settle()
            cluster.do(report_of(cluster.live(name)[0], status))

        seen = []
        for wait_s in (30, 150, 40):
            await asyncio.sleep(wait_s)
            seen.append(sorted(alloc.job.id for alloc in cluster.state.allocs.by_id.values()))

        assert seen == [["bad", "good"], ["bad"], []] and not cluster.state.summaries
