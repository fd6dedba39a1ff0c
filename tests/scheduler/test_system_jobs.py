"""One allocation on every node."""

from msgspec.structs import replace

from corral.fsm.commands import CancelEvals, ConfigureScheduler, RegisterNode, SetNodeStatus, StopJob
from corral.fsm.records.rules import Constraint
from corral.fsm.records.scheduler_config import SchedulerConfig
from support.builders import make_job, make_node
from support.leading import Leading
from support.nodes import judge, judge_all_healthy, releases, rolling_job
from support.virtual_time import virtual_time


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
