"""The conditions of jobs and allocations, on the real leader."""

import pytest

from corral.fsm.commands import (
    AllocReport,
    Collect,
    Cutoffs,
    DispatchJob,
    LaunchPeriodic,
    PurgeNode,
    ReportAllocs,
    SetNodeEligibility,
    SetNodeStatus,
    StopJob,
)
from corral.fsm.conditions.allocs import alloc_condition
from corral.fsm.conditions.jobs import job_condition
from corral.fsm.records.allocation import TaskEvent, TaskState, pack_task_states
from corral.fsm.records.job import Dependency, Parameterized, Periodic
from corral.fsm.records.rules import Constraint
from support.builders import SECRET, batch_group, batch_job, make_job, make_node
from support.leading import Leading
from support.nodes import crash, judge_all_healthy, rolling_job
from support.virtual_time import virtual_time

WEB = "default", "web"
NOWHERE = (Constraint("${attr.kernel.name}", "plan9", "="),)
YEARLY = "0 0 0 1 6 * *"


def condition(cluster):
    return job_condition(cluster.state, cluster.state.job(WEB), cluster.clock.time_ns())


def collect_all(cluster):
    state, soon_ns = cluster.state, cluster.clock.time_ns() + 1
    ids = {"alloc_ids": tuple(state.allocs.by_id), "deployment_ids": tuple(state.deployments.by_id)}
    cluster.do(Collect(Cutoffs(soon_ns, soon_ns, 0), jobs=tuple(state.summaries), **ids))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        pytest.param(make_job(), "starting", id="placed"),
        pytest.param(make_job(stop=True), "stopped", id="stopped"),
        pytest.param(make_job(count=0), "stopped", id="scaled to nothing"),
        pytest.param(make_job(memory_mb=9000), "queued", id="no room"),
        pytest.param(make_job(count=3, memory_mb=2000), "degraded", id="room for part of a service"),
        pytest.param(
            batch_job(batch_group(count=3, memory_mb=2000)), "starting", id="and for part of a sweep"
        ),
        pytest.param(make_job(type="system", constraints=NOWHERE), "unplaced", id="a system job for no node"),
        pytest.param(make_job(type="sysbatch", constraints=NOWHERE), "unplaced", id="and a sysbatch job"),
        pytest.param(rolling_job(), "deploying", id="being rolled out"),
        pytest.param(batch_job(batch_group(), after=(Dependency("first"),)), "held", id="after another"),
        pytest.param(batch_job(batch_group(), periodic=Periodic(spec=YEARLY)), "scheduled", id="periodic"),
        pytest.param(batch_job(batch_group(), periodic=Periodic(False, YEARLY)), "disabled", id="disabled"),
        pytest.param(
            batch_job(batch_group(), parameterized_job=Parameterized()), "parameterized", id="template"
        ),
    ],
)
@virtual_time
async def test_a_new_job(job, expected):
    async with Leading(make_node("a")) as cluster:
        cluster.submit(batch_job(batch_group(memory_mb=10), name="first"), job)
        await cluster.settle()

        assert condition(cluster).name == expected


@pytest.mark.parametrize(("status", "expected"), [("complete", "succeeded"), ("failed", "failed")])
@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
@virtual_time
async def test_work_that_has_ended(kind, status, expected):
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(type=kind, task_groups=(batch_group(),)))
        await cluster.settle()
        cluster.report(*cluster.live(), status)
        await cluster.settle()

        assert condition(cluster).name == expected


@virtual_time
async def test_a_crash_loop_shows_until_the_task_has_run_for_five_minutes():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job())
        await cluster.settle()
        [alloc] = cluster.live()
        events = TaskEvent("Terminated", cluster.clock.time_ns(), "Exit Code: 3"), TaskEvent("Restarting")
        for status in ("pending", "running"):
            states = pack_task_states({"t": TaskState(status, restarts=1, events=events)})
            cluster.do(ReportAllocs("a", SECRET, (AllocReport(alloc.id, status, "", states),)))

            assert alloc_condition(*cluster.live(), cluster.clock.time_ns()) == "restarting"
            assert condition(cluster) == ("failing", 'web.g[0] keeps restarting (task "t": Exit Code: 3)')

        await cluster.settle(301)
        assert (
            alloc_condition(*cluster.live(), cluster.clock.time_ns()) == condition(cluster).name == "running"
        )


@pytest.mark.parametrize(
    "retire", [PurgeNode("a"), SetNodeStatus("a", "down"), SetNodeEligibility("a", "ineligible")]
)
@virtual_time
async def test_a_system_job_is_well_again_once_the_node_that_it_failed_on_is_retired(retire):
    async with Leading(make_node("a"), make_node("b")) as cluster:
        cluster.submit(make_job(type="system"))
        await cluster.settle()
        for alloc in cluster.live():
            cluster.report(alloc, "failed" if alloc.node_id == "a" else "running")
        assert condition(cluster).name == "failing"

        cluster.do(retire)
        await cluster.settle()

        assert condition(cluster).name == "running"


@virtual_time
async def test_a_rollback_and_its_cause_outlast_the_deployment_until_the_next_version():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(rolling_job(0, canary=1, auto_revert=True))
        await judge_all_healthy(cluster)
        cluster.submit(rolling_job(1, canary=1, auto_revert=True))
        await cluster.settle()
        await crash(cluster, next(each for each in cluster.live() if each.is_canary), exit_code=42)
        await judge_all_healthy(cluster)
        collect_all(cluster)

        assert [each.status for each in cluster.state.deployments_of_job(WEB)] == ["successful"]
        assert condition(cluster) == (
            "rolled-back",
            "Version 1 was rolled back to 0. "
            'Failed due to unhealthy allocations: canary web.g[0] failed (task "t": Exit Code: 42)',
        )
        cluster.submit(rolling_job(2))
        await judge_all_healthy(cluster)
        assert condition(cluster).name == "running"


@virtual_time
async def test_a_parameterized_job_fails_while_none_of_its_last_ten_dispatches_has_succeeded():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(batch_job(batch_group(), parameterized_job=Parameterized()))
        seen = []
        for prefix, status in zip("zyxwvutsrqpo", ["failed", "complete", *["failed"] * 10], strict=True):
            child = cluster.do(DispatchJob(WEB, id_prefix=prefix)).job_id
            await cluster.settle()
            cluster.report(*cluster.live(child), status)
            await cluster.settle()
            seen.append(condition(cluster).name)

        assert seen == ["failing", *["parameterized"] * 10, "failing"]
        assert child in condition(cluster).reason


@virtual_time
async def test_a_periodic_job_remembers_its_last_ten_launches_and_fails_with_the_last():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(batch_job(batch_group(), periodic=Periodic(spec=YEARLY)))
        launched = []
        for status in ["failed", *["complete"] * 10, "failed"]:
            launched.append(cluster.do(LaunchPeriodic(WEB, None)).job_id)
            await cluster.settle()
            cluster.report(*cluster.live(launched[-1]), status)
            await cluster.settle()
            assert condition(cluster).name == ("failing" if status == "failed" else "scheduled")
        cluster.do(StopJob("default", launched[-1]))
        await cluster.settle()
        collect_all(cluster)

        assert list(cluster.state.summaries) == [WEB]
        assert [each.job_id for each in cluster.summary().launches] == launched[:1:-1]
        assert condition(cluster).name == "failing"
        assert "has no attempts left" in condition(cluster).reason
