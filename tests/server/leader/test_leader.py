"""Broker, blocked evaluations, scheduler and heartbeats together, over a log that the test controls."""

import asyncio
from random import Random

import pytest

from corral.fsm.commands import (
    BeginEpoch,
    CancelEvals,
    MarkOverdue,
    RegisterNode,
    SetNodeEligibility,
    SetNodeStatus,
    StopJob,
)
from corral.fsm.records.rules import Constraint
from corral.server.forwarding import Heartbeat
from corral.server.leader import worker
from corral.server.leader.broker import DELIVERY_LIMIT
from corral.server.leader.worker import PLAN_TIMEOUT_S
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.plan import draft, planner
from support import leading, reference
from support.builders import SECRET, make_group, make_job, make_node
from support.generate import random_change
from support.leading import Leading
from support.virtual_time import virtual_time


def whole_node(name, **fields):
    return make_job(name, **{"type": "batch", "memory_mb": 4096, **fields})


@virtual_time
async def test_b1_room_that_appears_while_the_scheduler_decides_is_not_missed():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(whole_node("first"))
        await cluster.settle()
        cluster.hold_plans = True
        cluster.submit(whole_node("second"))
        await cluster.settle()
        assert cluster.plans()[-1].shortage

        cluster.report(cluster.live("first")[0], "complete")
        await cluster.settle()
        cluster.release_plans()
        await cluster.settle()

        assert cluster.count_by_node("second") == {"a": 1}


@virtual_time
async def test_an_evaluation_that_has_ended_while_it_waited_supersedes_no_other():
    async with Leading(make_node("a")) as cluster:
        cluster.hold_plans = True
        cluster.submit(make_job())
        await cluster.settle()
        cluster.submit(make_job(priority=90))
        cluster.do(CancelEvals(tuple(each.id for each in cluster.evals()), "as when the job has succeeded"))

        cluster.submit(make_job(priority=10))
        cluster.release_plans()
        await cluster.settle()

        assert cluster.count_by_node() == {"a": 1}


@virtual_time
async def test_b1_repeated_failures_reuse_one_blocked_evaluation():
    async with Leading() as cluster:
        cluster.submit(whole_node("web", count=4))
        await cluster.settle()
        (blocked,) = cluster.evals(status="blocked")

        for number in range(4):
            assert [each.id for each in cluster.evals(status="blocked")] == [blocked.id]
            cluster.do(RegisterNode(make_node(f"n{number}")))
            await cluster.settle()

        assert [each.status for each in cluster.evals()] == ["complete", "complete"]
        assert len(cluster.live()) == 4


@virtual_time
async def test_b2_an_evaluation_that_blocks_again_is_always_somewhere():
    def check_somewhere():
        broker, blocked = cluster.leader.statistics()
        held = broker.ready + broker.in_flight + broker.waiting + broker.delayed + blocked.blocked
        assert held == len(cluster.state.open_evals())

    async with Leading(make_node("a"), make_node("b")) as cluster:
        cluster.after_apply = check_somewhere
        cluster.submit(whole_node("first", count=2), whole_node("web", count=2))
        await cluster.settle()
        one, other = cluster.live("first")
        cluster.hold_plans = True
        cluster.report(one, "complete")
        await cluster.settle()
        assert cluster.plans()[-1].shortage and cluster.leader.statistics().broker.in_flight == 1

        cluster.report(other, "complete")
        await cluster.settle()
        cluster.release_plans()
        await cluster.settle()

        assert cluster.count_by_node() == {"a": 1, "b": 1}


@pytest.mark.parametrize("unlike", [False, True], ids=["like jobs", "unlike jobs"])
@virtual_time
async def test_b4_five_thousand_blocked_jobs_do_not_stampede(unlike):
    nodes = [make_node(f"n{number}", cpu=10**4) for number in range(10)]
    async with Leading(*nodes, heartbeat_ttl_s=1) as cluster:
        cluster.submit(*(whole_node(f"job{n}", cpu=100 + n * unlike) for n in range(5010)))
        await cluster.settle(0.5)
        assert cluster.leader.statistics().blocked_evals.blocked == 5000
        plans_before = len(cluster.plans())

        for number in range(20):
            cluster.report(cluster.live(f"job{number}")[0], "complete")
            assert cluster.leader.statistics().broker.ready == 0  # apply itself wakes nothing
            for node in nodes:
                await cluster.leader.heartbeats.receive(Heartbeat(node.id, SECRET))
            await cluster.settle(0.5)
            assert len(cluster.live(f"job{number + 10}")) == 1

        assert len(cluster.plans()) - plans_before == 20
        assert {node.status for node in cluster.state.nodes.values()} == {"ready"}


@pytest.mark.parametrize("fate", ["lost", "late"])
@virtual_time
async def test_b5_a_plan_whose_commit_times_out_is_tried_again(fate):
    async with Leading(make_node("a")) as cluster:
        cluster.hold_plans = True
        cluster.submit(make_job(count=2))
        await cluster.settle(PLAN_TIMEOUT_S + 1)
        assert len(cluster.held) == 2 and not cluster.allocs()

        if fate == "lost":
            del cluster.held[0]
        cluster.release_plans()
        cluster.submit(make_job("later", memory_mb=4096 - 2 * 256))
        await cluster.settle(10)

        assert (len(cluster.allocs()), len(cluster.allocs("later"))) == (2, 1)
        reference.check_at_rest(cluster.state, cluster.clock.time_ns(), cluster.leader.fleet.reservation)


@virtual_time
async def test_no_evaluation_fails_though_every_commit_outlasts_the_timeout(monkeypatch):
    async with Leading(make_node("a")) as cluster:
        cluster.submit(whole_node("first"), make_job("wide", count=4, memory_mb=2048))
        await cluster.settle()
        monkeypatch.setattr(leading, "COMMIT_S", 2.5 * PLAN_TIMEOUT_S)

        cluster.do(StopJob("default", "first"))
        cluster.do(RegisterNode(make_node("b", memory_mb=2048)))
        await cluster.settle(100 * PLAN_TIMEOUT_S)

        assert len(cluster.live("wide")) == 3
        assert "failed" not in {each.status for each in cluster.state.evals.frozen()}


@virtual_time
async def test_a_waiting_batch_job_may_drop_the_group_that_waits(caplog):
    fits, waits = make_group("fits"), make_group("waits", memory_mb=10**6)
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(type="batch", task_groups=(fits, waits)))
        await cluster.settle()

        cluster.submit(make_job(type="batch", task_groups=(fits,)))
        await cluster.elect()  # which takes up the blocked evaluation before the job is planned again
        await cluster.settle()

        assert len(cluster.live()) == 1 and not cluster.state.open_evals()
        assert not [each for each in caplog.records if each.exc_info]


@virtual_time
async def test_uncommitted_plans_count_and_are_taken_back_if_they_fail():
    async with Leading(make_node("a")) as cluster:
        cluster.hold_plans = True
        cluster.submit(whole_node("first"), whole_node("second"))
        await cluster.settle()
        assert [bool(plan.placements) for plan in cluster.plans()] == [True, False]

        cluster.do(StopJob("default", "first"))
        cluster.release_plans()
        await cluster.settle()

        assert (cluster.count_by_node("first"), cluster.count_by_node("second")) == ({}, {"a": 1})


@pytest.mark.parametrize(
    ("before", "change"),
    [
        pytest.param([], RegisterNode(make_node("b", meta={"ok": "1"})), id="a node registers"),
        pytest.param([SetNodeStatus("a", "down")], SetNodeStatus("a", "ready"), id="returns"),
        pytest.param(
            [SetNodeEligibility("a", "ineligible")], SetNodeEligibility("a", "eligible"), id="opens"
        ),
        pytest.param(
            [RegisterNode(make_node("a", memory_mb=1, meta={"ok": "1"}))],
            RegisterNode(make_node("a", meta={"ok": "1"})),
            id="grows",
        ),
        pytest.param(
            [RegisterNode(make_node("a"))], RegisterNode(make_node("a", meta={"ok": "1"})), id="changes"
        ),
    ],
)
@virtual_time
async def test_changes_of_capacity_wake_a_blocked_job(before, change):
    async with Leading(*([make_node("a", meta={"ok": "1"})] if before else [])) as cluster:
        for command in before:
            cluster.do(command)
        cluster.submit(make_job(constraints=(Constraint("${meta.ok}", "is_set"),)))
        await cluster.settle()
        assert not cluster.live()

        cluster.do(change)
        await cluster.settle()

        assert len(cluster.live()) == 1 and not cluster.state.open_evals()


@virtual_time
async def test_a_freed_static_port_wakes_one_of_those_that_want_it():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(*(make_job(f"job{number}", static=[80], type="batch") for number in range(9)))
        await cluster.settle()

        cluster.report(cluster.live("job0")[0], "complete")
        await cluster.settle()

        assert len(cluster.plans()) == 9 + 1 and cluster.live("job1")


@pytest.mark.parametrize(
    "job",
    [
        {"count": 3, "constraints": (Constraint(operand="distinct_hosts"),)},
        {"count": 2, "constraints": (Constraint("${node.datacenter}", "distinct_property"),)},
        {"dynamic": 3},
    ],
    ids=["distinct_hosts", "distinct_property", "dynamic ports"],
)
@virtual_time
async def test_room_that_a_job_cannot_use_does_not_wake_it(job):
    two_ports = {"min_dynamic_port": 1, "max_dynamic_port": 2}
    async with Leading(*(make_node(name, resources=two_ports) for name in "ab")) as cluster:
        cluster.submit(make_job("other", type="batch"), make_job(**job))
        await cluster.settle()

        cluster.report(cluster.live("other")[0], "complete")
        await cluster.settle()

        assert len(cluster.plans()) == 2 and cluster.evals(status="blocked")


@virtual_time
async def test_a_service_that_must_leave_its_node_is_woken_by_room_in_the_same_rack():
    one_to_a_rack, rack = Constraint("${meta.rack}", "distinct_property"), {"rack": "r1"}
    async with Leading(make_node("a", meta=rack)) as cluster:
        cluster.submit(make_job(datacenters=("dc1",), constraints=(one_to_a_rack,)))
        await cluster.settle()
        cluster.do(RegisterNode(make_node("a", meta=rack, datacenter="edge")))
        await cluster.settle()
        assert cluster.evals(status="blocked")

        cluster.do(RegisterNode(make_node("b", meta=rack)))
        await cluster.settle()

        assert [alloc.node_id for alloc in cluster.live()] == ["b"]


@virtual_time
async def test_a_job_of_many_groups_is_planned_a_group_to_a_turn(monkeypatch):
    placers = []
    monkeypatch.setattr(draft, "Placer", lambda *args: placers.append(args) or Placer(*args))
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(task_groups=tuple(make_group(f"g{n}") for n in range(30))))
        while (before := len(placers)) < 30:
            await asyncio.sleep(0)
            assert len(placers) - before <= 1
            cluster.do(RegisterNode(make_node(f"n{before}")))
        await cluster.settle()

        assert len(cluster.live()) == 30


@virtual_time
async def test_superseded_and_duplicate_evaluations_are_cancelled_in_batches():
    async with Leading() as cluster:
        cluster.submit(*[make_job()] * 50)
        await cluster.settle()

        cancels = [len(each.eval_ids) for each in cluster.proposed if isinstance(each, CancelEvals)]
        assert (len(cluster.plans()), cancels) == (2, [48, 1])
        assert [each.status for each in cluster.state.open_evals()] == ["blocked"]

        cluster.do(StopJob("default", "web"))
        await cluster.settle()
        assert not cluster.state.open_evals()


@virtual_time
async def test_an_evaluation_that_keeps_failing_gets_a_follow_up_and_harms_no_other(monkeypatch):
    attempts = []

    def faulty(state, fleet, evaluation, *rest):
        plan = yield from planner.make_plan(state, fleet, evaluation, *rest)
        if evaluation.job_id == "web" and evaluation.triggered_by == "job-register":
            attempts.append(plan)
            raise RuntimeError("a bug")
        return plan

    monkeypatch.setattr(worker, "make_plan", faulty)
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job(memory_mb=2048), make_job("other", memory_mb=2048))
        await cluster.settle(10)

        failed, followup = cluster.evals()
        assert (failed.status, failed.next_eval, len(attempts)) == ("failed", followup.id, DELIVERY_LIMIT)
        assert followup.triggered_by == "failed-follow-up" and cluster.live("other") and not cluster.live()
        await cluster.settle(30)
        assert len(cluster.live()) == 1


@virtual_time
async def test_a_new_leader_picks_up_pending_delayed_and_blocked_work():
    async with Leading(make_node("a")) as cluster:
        cluster.submit(make_job("delayed"), make_job("blocked", memory_mb=5000))
        await cluster.settle()
        cluster.report(cluster.live("delayed")[0], "failed")
        await cluster.settle()
        await cluster.depose()
        cluster.submit(make_job("pending"))
        cluster.do(RegisterNode(make_node("b", memory_mb=9000)))

        await cluster.elect()
        await cluster.settle()
        assert [len(cluster.live(job)) for job in ("pending", "blocked", "delayed")] == [1, 1, 0]
        await cluster.settle(30)
        assert len(cluster.live("delayed")) == 1


@virtual_time
async def test_a_silent_node_goes_down_its_work_moves_and_it_can_return():
    async with Leading(make_node("a"), make_node("b"), heartbeat_ttl_s=10) as cluster:

        async def beat(node_ids, seconds):
            for _ in range(seconds):
                for node_id in node_ids:
                    await cluster.leader.heartbeats.receive(Heartbeat(node_id, SECRET))
                await asyncio.sleep(1)
            return [node.status for node in cluster.state.nodes.values()]

        cluster.submit(make_job(count=2))
        assert await beat("ab", 30) == ["ready", "ready"]
        assert await beat("b", 13) == ["ready", "ready"]
        assert await beat("b", 3) == ["down", "ready"]
        assert cluster.count_by_node() == {"b": 2}
        assert await beat("ab", 1) == ["ready", "ready"]


@virtual_time
async def test_r2_after_an_election_nodes_get_time_to_find_the_leader():
    async with Leading(make_node("a"), heartbeat_ttl_s=10) as cluster:
        await asyncio.sleep(14)
        await cluster.elect()

        await asyncio.sleep(19)
        assert cluster.state.nodes["a"].status == "ready"
        await asyncio.sleep(3)
        assert cluster.state.nodes["a"].status == "down"


@virtual_time
async def test_r2_a_former_leaders_timers_change_nothing():
    async with Leading(make_node("a"), heartbeat_ttl_s=10) as cluster:
        cluster.do(BeginEpoch())  # another has taken over, and hears the heartbeats

        await asyncio.sleep(60)

        assert MarkOverdue(("a",)) in cluster.proposed and cluster.state.nodes["a"].accepts_work


@virtual_time
async def test_a_leader_that_was_held_up_does_not_blame_the_nodes():
    async with Leading(make_node("a"), heartbeat_ttl_s=1) as cluster:
        for _ in range(10):
            await cluster.leader.heartbeats.receive(Heartbeat("a", SECRET))
            await asyncio.sleep(0.5)

        asyncio.get_running_loop().skip(60)
        await asyncio.sleep(1)
        assert cluster.state.nodes["a"].status == "ready"
        await asyncio.sleep(2)
        assert cluster.state.nodes["a"].status == "down"


@pytest.mark.parametrize("seed", range(40))
@virtual_time
async def test_at_rest_no_blocked_evaluation_would_fit(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(draft, "MAX_CHANGES", random.choice([3, 2000]))
    async with Leading(seed=seed) as cluster:
        for _ in range(12):
            for _ in range(random.choice([1, 5, 25])):
                cluster.do(random_change(random, cluster.state))
                await asyncio.sleep(random.choice([0, 0, 0.0005, 0.002]))
                if random.random() < 0.03:
                    await cluster.elect()
                if random.random() < 0.05:
                    cluster.hold_plans = True
                    await asyncio.sleep(random.choice([0.01, PLAN_TIMEOUT_S + 1]))
                elif random.random() < 0.5:
                    cluster.release_plans()
            cluster.release_plans()
            await cluster.settle(100)
            reference.check_at_rest(cluster.state, cluster.clock.time_ns(), cluster.leader.fleet.reservation)
