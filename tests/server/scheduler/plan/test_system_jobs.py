"""One allocation on every node."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from corral.fsm.commands import (
    CancelEvals,
    ConfigureScheduler,
    DispatchJob,
    DrainNode,
    EvaluateJob,
    FailDeployment,
    PromoteDeployment,
    PurgeNode,
    RegisterNode,
    SetNodeEligibility,
    SetNodeStatus,
    StopJob,
)
from corral.fsm.levels import FEATURE_LEVEL
from corral.fsm.records.job import Parameterized
from corral.fsm.records.node import DrainSpec
from corral.fsm.records.rules import Constraint
from corral.fsm.records.scheduler_config import PreemptionConfig, SchedulerConfig
from support.builders import make_job, make_node
from support.leading import Leading
from support.nodes import crash, judge, judge_all_healthy, releases, rolling_job
from support.stateful import agent_node
from support.virtual_time import virtual_time

WEB = "default", "web"


@virtual_time
async def test_it_follows_nodes_as_they_join_change_and_return():
    ssd = {"meta": {"disk": "ssd"}}
    async with Leading(make_node("a", **ssd), make_node("b", **ssd), make_node("c")) as cluster:
        cluster.submit(make_job(type="system", constraints=(Constraint("${meta.disk}", "=", "ssd"),)))
        await cluster.settle()
        assert (cluster.count_by_node(), cluster.evals(status="blocked")) == ({"a": 1, "b": 1}, [])

        for command in (RegisterNode(make_node("a")), RegisterNode(make_node("d", **ssd))):
            cluster.do(command)
        cluster.do(SetNodeStatus("b", "down"))
        await cluster.settle()
        assert cluster.count_by_node() == {"d": 1}

        cluster.do(SetNodeStatus("b", "ready"))
        await cluster.settle()
        assert cluster.count_by_node() == {"b": 1, "d": 1}


@virtual_time
async def test_it_waits_for_room_on_a_full_node():
    async with Leading(make_node("a"), make_node("b")) as cluster:
        cluster.submit(make_job("hog", memory_mb=4096), make_job(type="system"))
        await cluster.settle()
        assert (len(cluster.live()), cluster.summary().summary["g"].queued) == (1, 1)

        cluster.do(StopJob("default", "hog"))
        await cluster.settle()
        assert cluster.count_by_node() == {"a": 1, "b": 1}


@virtual_time
async def test_it_is_rolled_out_a_node_at_a_time():
    async with Leading(*map(make_node, "abc")) as cluster:
        cluster.submit(rolling_job(0, count=1, job={"type": "system"}))
        await judge_all_healthy(cluster)
        cluster.submit(rolling_job(1, count=1, job={"type": "system"}))
        await cluster.settle()

        for done in (1, 2, 3):
            assert sum(releases(cluster.live())) == done
            await judge(cluster, *(alloc for alloc in cluster.live() if alloc.healthy is None))
        assert [each.status for each in cluster.state.deployments.by_id.values()] == ["successful"] * 2


def with_canaries(release, percent, level=FEATURE_LEVEL, **update):
    job = rolling_job(release, count=1, job={"type": "system"}, canary=percent, **update)
    return replace(job, task_groups=(replace(job.task_groups[0], feature_level=level),))


def canaries(cluster):
    return [alloc for alloc in cluster.live() if alloc.is_canary]


@asynccontextmanager
async def awaiting_promotion(percent, **update):
    async with Leading(*map(agent_node, "abcde")) as cluster:
        for release in (0, 1):
            cluster.submit(with_canaries(release, percent, **update))
            await (cluster.settle() if release else judge_all_healthy(cluster))
        yield cluster, cluster.state.active_deployment(WEB).id


@virtual_time
async def test_nodes_do_not_wait_for_an_older_version_once_its_last_allocation_has_gone():
    async with Leading(agent_node("a"), agent_node("b")) as cluster:
        only_a = (Constraint("${node.unique.id}", "=", "a"),)
        cluster.submit(replace(with_canaries(0, 100), constraints=only_a))
        await judge_all_healthy(cluster)

        cluster.submit(with_canaries(1, 100))
        await cluster.settle()

        assert (cluster.count_by_node(), releases(cluster.live())) == ({"a": 1, "b": 1}, [1, 1])


@virtual_time
async def test_a_node_that_joins_gets_the_canary_that_no_other_node_can_take():
    async with Leading(agent_node("a"), agent_node("b")) as cluster:
        cluster.submit(with_canaries(0, 100))
        await judge_all_healthy(cluster)
        cluster.do(SetNodeEligibility("a", "ineligible"))  # so it keeps the older version
        cluster.submit(with_canaries(1, 100))
        await judge_all_healthy(cluster)

        cluster.do(RegisterNode(agent_node("c")))
        await cluster.settle()

        assert sorted(alloc.node_id for alloc in canaries(cluster)) == ["b", "c"]
        assert sorted(releases(cluster.live())) == [0, 1, 1]


@virtual_time
async def test_canaries_take_a_share_of_the_nodes_in_steps_until_they_are_promoted():
    async with awaiting_promotion(50, max_parallel=2) as (cluster, deployment):
        assert releases(canaries(cluster)) == [1, 1]
        with pytest.raises(AssertionError, match="0/3 healthy"):
            cluster.do(PromoteDeployment(deployment))
        await judge_all_healthy(cluster)
        assert sorted(releases(cluster.live())) == [0, 0, 1, 1, 1] and len(canaries(cluster)) == 3

        cluster.do(RegisterNode(agent_node("f")))
        await judge_all_healthy(cluster)
        assert sorted(releases(cluster.live())) == [0, 0, 0, 1, 1, 1]

        cluster.do(PromoteDeployment(deployment))
        await judge_all_healthy(cluster)
        assert (releases(cluster.live()), canaries(cluster)) == ([1] * 6, [])
        assert cluster.state.deployments[deployment].status == "successful"


@virtual_time
async def test_canaries_promote_themselves_and_a_lost_one_is_made_up_for():
    async with awaiting_promotion(1, auto_promote=True) as (cluster, deployment):
        [lost] = canaries(cluster)
        cluster.do(SetNodeStatus(lost.node_id, "down"))
        await cluster.settle()
        assert len(canaries(cluster)) == 1
        await judge_all_healthy(cluster)
        assert (releases(cluster.live()), cluster.state.deployments[deployment].status) == (
            [1] * 4,
            "successful",
        )


@pytest.mark.parametrize("auto_revert", [False, True])
@virtual_time
async def test_the_nodes_of_failed_canaries_get_the_older_version_back(auto_revert):
    async with awaiting_promotion(40, max_parallel=2, auto_revert=auto_revert) as (cluster, deployment):
        await crash(cluster, canaries(cluster)[0], 42)
        await asyncio.sleep(10)
        await judge_all_healthy(cluster)
        assert cluster.state.deployments[deployment].status == "failed"
        assert (releases(cluster.live()), canaries(cluster)) == ([0] * 5, [])
        assert not cluster.state.active_deployment(WEB)


@virtual_time
async def test_a_canary_that_an_older_release_stored_is_still_ignored():
    async with Leading(*map(agent_node, "abc")) as cluster:
        for release in (0, 1):
            cluster.submit(with_canaries(release, 1, level=1))
            await judge_all_healthy(cluster)
        assert releases(cluster.live()) == [1] * 3


@virtual_time
async def test_a_sysbatch_job_runs_once_on_each_node_and_on_those_that_join():
    async with Leading(make_node("a"), make_node("b")) as cluster:
        cluster.submit(job := make_job(type="sysbatch"))
        await cluster.settle()
        for alloc, end in zip(cluster.live(), ("complete", "failed"), strict=True):
            cluster.report(alloc, end)

        cluster.do(RegisterNode(make_node("c")))
        await cluster.settle()
        assert cluster.count_by_node() == {"c": 1}

        cluster.submit(replace(job, meta={"again": "yes"}))
        await cluster.settle()
        assert cluster.count_by_node() == {"a": 1, "b": 1, "c": 1}


@virtual_time
async def test_b3_a_storm_of_evaluations_is_cancelled_in_batches_and_each_node_gets_each_job():
    names = [f"system{number}" for number in range(10)]
    async with Leading() as cluster:
        cluster.do(ConfigureScheduler(SchedulerConfig(pause_eval_broker=True)))
        cluster.submit(*(make_job(name, type="system") for name in names))
        for number in range(500):
            cluster.do(RegisterNode(make_node(f"n{number}")))
        await cluster.settle()
        assert cluster.plans() == []

        cluster.do(ConfigureScheduler(SchedulerConfig()))
        await cluster.settle()

        assert [len(cluster.count_by_node(name)) for name in names] == [500] * 10
        assert (len(cluster.state.allocs), cluster.state.open_evals()) == (5000, [])
        assert len(cluster.plans()) <= 20
        assert sum(isinstance(each, CancelEvals) for each in cluster.proposed) <= 20


def agent(release):
    return rolling_job(release, count=1, job={"type": "system"})


@virtual_time
async def test_a_node_that_joins_does_not_run_the_children_that_have_finished():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(type="sysbatch", parameterized_job=Parameterized()))
        finished, running = (cluster.do(DispatchJob(WEB)).job_id for _ in range(2))
        await cluster.settle()
        cluster.report(*cluster.live(finished), "complete")

        cluster.do(RegisterNode(make_node("b")))
        await cluster.settle()

        assert (cluster.count_by_node(finished), cluster.count_by_node(running)) == ({}, {"a": 1, "b": 1})


@pytest.mark.parametrize("preempts", [False, True])
@pytest.mark.parametrize(
    "leave",
    [
        SetNodeStatus("b", "down"),
        SetNodeEligibility("b", "ineligible"),
        DrainNode("b", DrainSpec()),
        PurgeNode("b"),
    ],
)
@virtual_time
async def test_it_stops_waiting_for_a_full_node_that_leaves(leave, preempts):
    async with Leading(make_node("a", memory_mb=256), make_node("b", memory_mb=100)) as cluster:
        cluster.do(ConfigureScheduler(SchedulerConfig("binpack", PreemptionConfig(*[preempts] * 4))))
        cluster.submit(agent(0))
        await judge_all_healthy(cluster)

        cluster.do(leave)
        await cluster.settle()

        assert cluster.evals(status="blocked") == []
        assert cluster.state.deployments_of_job(WEB)[0].status == "successful"


@virtual_time
async def test_an_updated_node_that_turns_ineligible_does_not_stand_in_for_another():
    async with Leading(*map(make_node, "abc")) as cluster:
        cluster.submit(agent(0))
        await judge_all_healthy(cluster)
        cluster.submit(agent(1))
        for _ in range(2):
            await cluster.settle()
            (new,) = (alloc for alloc in cluster.live() if alloc.healthy is None)
            await judge(cluster, new)
            cluster.do(SetNodeEligibility(new.node_id, "ineligible"))
        await cluster.settle()
        assert cluster.state.active_deployment(WEB)

        await judge_all_healthy(cluster)
        assert cluster.state.deployments_of_job(WEB)[1].status == "successful"


@virtual_time
async def test_a_node_that_returns_does_not_get_a_version_that_has_failed():
    async with Leading(*map(make_node, "ab")) as cluster:
        cluster.submit(agent(0))
        await judge_all_healthy(cluster)
        cluster.submit(agent(1))
        await cluster.settle()
        cluster.do(FailDeployment(cluster.state.active_deployment(WEB).id))
        (old,) = (alloc for alloc in cluster.live() if not alloc.job.version)

        for status in ("down", "ready"):
            cluster.do(SetNodeStatus(old.node_id, status))
            await cluster.settle()

        assert sorted(releases(cluster.live())) == [0, 1]


@pytest.mark.parametrize("end", ["failed", "complete"])
@virtual_time
async def test_an_allocation_that_ends_is_replaced_after_a_delay_that_grows(end):
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(type="system"))
        await cluster.settle()

        for delay_s in (5, 10, 20, 40, 80, 160, 300, 300):
            cluster.report(*cluster.live(), end)
            cluster.do(RegisterNode(make_node("a")))  # an evaluation does not cut the delay short
            await cluster.settle(delay_s - 1)
            assert cluster.live() == []
            await cluster.settle(2)
            assert cluster.count_by_node() == {"a": 1}

        await cluster.settle(400)
        cluster.report(*cluster.live(), end)
        await cluster.settle(6)
        assert cluster.count_by_node() == {"a": 1}


@virtual_time
async def test_a_user_need_not_wait_for_a_failed_allocations_delay():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(type="system"))
        await cluster.settle()
        cluster.report(*cluster.live(), "failed")
        await cluster.settle()

        cluster.do(EvaluateJob(WEB))
        await cluster.settle()

        assert cluster.count_by_node() == {"a": 1}
