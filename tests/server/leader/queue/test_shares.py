"""Teams share the cluster by their weights, guarantees and limits."""

from random import Random

import pytest
from msgspec.structs import replace

from corral.fsm.commands import ConfigureScheduler, StopJob
from corral.fsm.records.base import SECOND
from corral.fsm.records.scheduler_config import PreemptionConfig, SchedulerConfig
from corral.server.leader.queue import rounds, teams
from corral.server.scheduler.place.free_capacity import FreeCapacity
from corral.server.scheduler.plan import reconcile
from support.builders import batch_group, batch_job, make_task
from support.counting import count_calls
from support.lab import Lab, gpu_job
from support.reference import check_at_rest
from support.virtual_time import virtual_time

PREEMPTS = ConfigureScheduler(
    SchedulerConfig(preemption_config=PreemptionConfig(batch_scheduler_enabled=True))
)


def sweep(team, count, *, as_jobs=False, **fields):
    if as_jobs:
        return [gpu_job(f"{team}{number}", team, **fields) for number in range(count)]
    return [gpu_job(team, team, count=count, **fields)]


def cpu_sweep(team):
    """It asks for no GPU, and four of its allocations take all of a node's CPU."""
    return batch_job(batch_group(count=100, tasks=(make_task(cpu=1000),)), name=team, namespace=team)


@pytest.mark.parametrize("shape", [{}, {"as_jobs": True}, {"priority": 100}])
@virtual_time
async def test_the_next_free_gpu_goes_to_the_team_that_has_none(shape):
    async with Lab(2) as lab:
        lab.team("big"), lab.team("small")
        lab.submit(*sweep("big", 100, **shape))
        await lab.settle()
        lab.submit(gpu_job("one", "small"))
        await lab.settle()

        await lab.finish(lab.running()[0])

        assert lab.gpus() == {"big": 15, "small": 1}


@virtual_time
async def test_room_that_comes_at_once_is_split_by_weight():
    async with Lab(4) as lab:
        lab.submit(gpu_job("filler", each=8, count=4))
        await lab.settle()
        for name, weight in (("a", 1), ("b", 3)):
            lab.team(name, weight)
            lab.submit(*sweep(name, 100))
        await lab.settle()

        for alloc in lab.running():
            lab.report(alloc, "complete")
        await lab.settle()

        assert lab.gpus() == {"a": 8, "b": 24}


@pytest.mark.parametrize("seed", range(4))
@virtual_time
async def test_two_busy_teams_converge_on_their_weights(seed):
    random = Random(seed)
    weights = {"a": random.randint(1, 4), "b": random.randint(1, 4)}
    async with Lab(3, seed=seed) as lab:
        for name, weight in weights.items():
            lab.team(name, weight)
            lab.submit(*sweep(name, 140, as_jobs=random.random() < 0.5))
            await lab.settle()
        for step in range(80):
            for alloc in random.sample(lab.running(), random.randint(1, 2)):
                lab.report(alloc, "complete")
            await lab.settle(random.choice([0.0005, 0.1]))
            if step == 40:
                await lab.elect()
        await lab.settle()

        assert lab.gpus().total() == 24
        assert abs(lab.gpus()["a"] - 24 * weights["a"] / sum(weights.values())) <= 1


@pytest.mark.parametrize("election", [False, True])
@virtual_time
async def test_of_two_that_hold_nothing_the_one_that_has_used_less_of_late_is_first(election):
    async with Lab(1) as lab:
        lab.team("a"), lab.team("b")
        lab.submit(gpu_job("earlier", "a", each=8, runs_s=600), gpu_job("filler", each=8))
        await lab.settle(601)
        lab.submit(gpu_job("again", "a", each=8), gpu_job("first", "b", each=8))
        await lab.settle()
        if election:
            await lab.elect()

        await lab.finish(*lab.running())

        assert lab.gpus() == {"b": 8}


@pytest.mark.parametrize("work", [cpu_sweep("owner"), gpu_job("owner", "owner", each=8, count=100)])
@virtual_time
async def test_a_guarantee_puts_no_work_first_that_it_does_not_cover(work):
    async with Lab(1) as lab:
        lab.team("owner", guaranteed=2), lab.team("other")
        lab.submit(work)
        await lab.settle()
        lab.submit(gpu_job("one", "other"))
        await lab.settle(600)
        assert [each.job_id for each in (await lab.queue()).entries] == ["one", "owner"]

        await lab.finish(lab.running()[0])

        assert lab.gpus() == {"other": 1}


@virtual_time
async def test_work_that_uses_nothing_of_its_teams_guarantee_is_borrowed():
    async with Lab(1) as lab:
        lab.team("a", guaranteed=4), lab.team("b", guaranteed=4)
        lab.submit(cpu_sweep("a"))
        await lab.settle()

        lab.submit(*sweep("b", 4))
        await lab.settle(100)

        assert lab.gpus() == {"b": 4} and len(lab.evicted()) == 1


@pytest.mark.parametrize("election", [False, True])
@virtual_time
async def test_a_team_that_holds_most_is_served_in_the_end(monkeypatch, election):
    monkeypatch.setattr(teams, "LONGEST_UNSERVED_NS", 100 * SECOND)
    async with Lab(1) as lab:
        lab.team("a"), lab.team("b")
        lab.submit(gpu_job("lasting", "a", each=6), *sweep("b", 100, runs_s=10))
        await lab.settle()
        lab.submit(gpu_job("more", "a"))
        await lab.settle(65)
        if election:
            await lab.elect()
        await lab.settle(55)

        assert 100 <= lab.started_s("more") <= 110


@virtual_time
async def test_a_limit_holds_work_back_while_room_is_free_until_it_is_raised():
    async with Lab(2) as lab:
        lab.team("a", limit=5)
        lab.submit(gpu_job("wide", "a", count=6, gang=True), *sweep("a", 20))
        await lab.settle()
        assert (lab.gpus(), {each.reason for each in (await lab.queue()).entries}) == ({"a": 5}, {"limit"})
        tries = len(lab.plans())
        await lab.settle(100)
        assert len(lab.plans()) == tries

        await lab.finish(lab.running()[0])
        assert lab.gpus() == {"a": 5}
        lab.team("a", limit=11)
        await lab.settle()
        assert (lab.gpus(), len(lab.running("wide"))) == ({"a": 11}, 6)


async def fill_the_limit(lab, **times):
    """Team "a" may hold 8 GPUs, and does. They come free one by one, in 2 to 9 s."""
    lab.team("a", limit=8)
    for number in range(8):
        lab.submit(gpu_job(f"small{number}", "a", runs_s=10, **times))
        await lab.settle(1)


@pytest.mark.parametrize("election", [False, True])
@pytest.mark.parametrize("is_one_sweep", [False, True])
@pytest.mark.parametrize(("limit_s", "within_s"), [(11, 10), (0, 30)])
@virtual_time
async def test_small_work_does_not_keep_a_large_job_at_its_teams_limit(
    limit_s, within_s, is_one_sweep, election
):
    async with Lab(2) as lab:
        await fill_the_limit(lab, limit_s=limit_s)
        lab.submit(gpu_job("whole", "a", each=8, priority=90, limit_s=60))
        for step in range(70):
            if not (is_one_sweep and step):
                count = 500 if is_one_sweep else 1
                lab.submit(gpu_job(f"later{step}", "a", count=count, runs_s=10, limit_s=limit_s))
            if election and step == 7:
                await lab.elect()
            await lab.settle(0.5)

        assert lab.started_s("whole") <= within_s


@virtual_time
async def test_room_that_is_kept_under_a_limit_is_backfilled_and_is_freed_with_its_job():
    async with Lab(2) as lab:
        lab.team("a", limit=10)
        lab.submit(gpu_job("running", "a", each=4, limit_s=1000))
        await lab.settle()
        lab.submit(gpu_job("whole", "a", each=8, priority=90))
        await lab.settle()

        lab.submit(gpu_job("long", "a", count=9, limit_s=2000), gpu_job("short", "a", count=2, limit_s=500))
        await lab.settle()
        assert (len(lab.running("long")), len(lab.running("short"))) == (2, 2)
        assert [each.reason for each in (await lab.queue()).entries] == ["limit", "limit"]
        tries = len(lab.plans())
        await lab.settle(100)
        assert len(lab.plans()) == tries

        lab.do(StopJob("a", "whole"))
        await lab.settle()
        assert len(lab.running("long")) == 4


@pytest.mark.parametrize("size", [{"each": 9}, {"each": 6, "count": 2, "gang": True}], ids=["node", "limit"])
@virtual_time
async def test_nothing_is_kept_under_a_limit_for_a_job_that_can_never_start(size):
    async with Lab(2) as lab:
        lab.team("a", limit=10)
        lab.submit(gpu_job("running", "a", each=4, limit_s=1000))
        await lab.settle()

        lab.submit(gpu_job("never", "a", priority=90, **size), *sweep("a", 20))
        await lab.settle()

        assert lab.gpus() == {"a": 10}


@virtual_time
async def test_one_long_job_does_not_keep_its_team_idle_under_the_limit():
    async with Lab(2) as lab:
        lab.team("a", limit=8)
        lab.submit(gpu_job("earlier", "a", runs_s=100))
        await lab.settle()
        lab.submit(gpu_job("whole", "a", each=8, priority=90))
        await lab.settle(50)
        lab.submit(gpu_job("endless", "a"))
        await lab.settle(1)
        await lab.finish(*lab.running("earlier"))

        lab.submit(*sweep("a", 20))
        await lab.settle(40)
        assert lab.gpus() == {"a": 1}
        await lab.settle(20)
        assert lab.gpus() == {"a": 8}


@virtual_time
async def test_a_head_keeps_its_place_under_the_limit_while_it_waits_for_a_node():
    async with Lab(2) as lab:
        lab.team("a", limit=8)
        lab.submit(gpu_job("others", each=5, count=2, limit_s=100, runs_s=99))
        await lab.settle()

        lab.submit(gpu_job("whole", "a", each=8, priority=90))
        await lab.settle()
        lab.submit(*sweep("a", 20))
        await lab.settle(110)

        assert lab.started_s("whole") <= 100


@virtual_time
async def test_apply_refuses_a_plan_that_a_new_limit_has_overtaken():
    async with Lab(1) as lab:
        lab.team("a")
        lab.hold_plans = True
        lab.submit(*sweep("a", 8))
        await lab.settle()
        lab.team("a", limit=2)

        lab.release_plans()
        await lab.settle()

        assert lab.gpus() == {"a": 2} and len(lab.state.allocs) == 2


@virtual_time
async def test_an_owner_takes_back_the_newest_borrowed_work_and_no_more_than_its_guarantee():
    async with Lab(2) as lab:
        lab.team("owner", guaranteed=4), lab.team("guest")
        for number in range(16):
            lab.submit(gpu_job(f"guest{number}", "guest", priority=100))
            await lab.settle()

        lab.submit(*sweep("owner", 10, priority=1))
        await lab.settle(100)

        assert lab.gpus() == {"owner": 4, "guest": 12}
        assert {each.job.id for each in lab.evicted()} == {f"guest{number}" for number in range(12, 16)}


@virtual_time
async def test_an_owner_takes_back_borrowed_work_whose_plan_was_not_yet_applied():
    async with Lab(1) as lab:
        lab.team("owner", guaranteed=4), lab.team("guest")
        lab.hold_plans = True
        lab.submit(*sweep("guest", 8))
        await lab.settle()
        lab.submit(*sweep("owner", 4))
        await lab.settle()

        lab.release_plans()
        await lab.settle(100)

        assert lab.gpus() == {"owner": 4, "guest": 4}


@virtual_time
async def test_no_service_and_no_guaranteed_work_is_evicted_whatever_the_priority():
    async with Lab(1) as lab:
        lab.do(PREEMPTS)
        lab.team("a", guaranteed=4), lab.team("b", guaranteed=8)
        lab.submit(*sweep("a", 5), replace(gpu_job("service", count=3, priority=95), type="service"))
        await lab.settle()

        lab.submit(*sweep("b", 8, priority=100))
        await lab.settle(100)

        assert lab.gpus() == {"a": 4, "b": 1, "default": 3} and len(lab.evicted()) == 1


@pytest.mark.parametrize("by", ["priority", "guarantee"])
@virtual_time
async def test_a_gang_evicts_for_all_its_members_or_for_none(by):
    async with Lab(3) as lab:
        lab.team("urgent", guaranteed=24 if by == "guarantee" else None)
        if by == "priority":
            lab.do(PREEMPTS)
        lab.submit(replace(gpu_job("service", each=8, priority=95), type="service"), *sweep("default", 16))
        await lab.settle()

        lab.submit(gpu_job("too-wide", "urgent", each=8, count=3, gang=True, priority=90))
        await lab.settle()
        assert lab.evicted() == []
        lab.submit(gpu_job("fits", "urgent", each=8, count=2, gang=True, priority=90))
        await lab.settle()
        assert (len(lab.running("fits")), len(lab.evicted())) == (2, 16)


@pytest.mark.parametrize("seed", range(12))
@virtual_time
async def test_no_limit_is_passed_no_guarantee_goes_unmet_and_nothing_loops(seed):
    random = Random(seed)
    owed = dict(zip("abc", random.sample([0, 2, 4, 8], 3), strict=True))
    limits = {name: random.choice([None, owed[name] + random.randint(1, 6)]) for name in owed}

    def check():
        held = lab.gpus()
        assert all(most is None or held[name] <= most for name, most in limits.items())

    async with Lab(2, seed=seed) as lab:
        for name in owed:
            lab.team(name, random.randint(1, 3), owed[name] or None, limits[name])
        if seed % 2:
            lab.do(PREEMPTS)
        lab.check = check
        for step in range(15):
            size = {"count": random.randint(1, 9), "priority": random.choice([20, 50, 80])}
            lab.submit(gpu_job(f"job{step}", random.choice("abc"), **size))
            for alloc in random.sample(lab.running(), min(random.randint(0, 4), len(lab.running()))):
                lab.report(alloc, "complete")
            if random.random() < 0.15:
                await lab.elect()
            await lab.settle(2)

            index, held = lab.state.index, lab.gpus()
            await lab.settle(40)
            assert lab.state.index == index
            check_at_rest(lab.state, lab.clock.time_ns(), lab.leader.fleet.reservation)
            for team in {each.namespace for each in (await lab.queue()).entries}:
                assert held[team] >= owed[team], (team, held)


@pytest.mark.parametrize("seed", range(10))
@virtual_time
async def test_work_of_many_sizes_all_runs_under_a_limit(seed):
    random, limits = Random(seed), {"a": 8, "b": 11}
    async with Lab(2, seed=seed) as lab:
        for name, most in limits.items():
            lab.team(name, limit=most)
        for step in range(25):
            each, runs_s = random.choice([1, 1, 2, 4, 8]), random.randint(1, 20)
            size = {"each": each, "count": random.randint(1, 8 // each), "gang": random.random() < 0.3}
            times = {"runs_s": runs_s, "limit_s": random.choice([0, runs_s + 1, 100])}
            lab.submit(
                gpu_job(f"job{step}", random.choice("ab"), priority=random.choice([20, 80]), **size, **times)
            )
            if random.random() < 0.1:
                await lab.elect()
            await lab.settle(random.choice([0.001, 1, 5]))

        await lab.settle(25 * 21)  # they would all have run by then, one at a time

        assert {each.run.outcome for each in lab.state.summaries.values()} == {"succeeded"}
        assert len(lab.plans()) < 3 * len(lab.state.allocs)


@virtual_time
async def test_a_completion_costs_the_same_however_much_waits(monkeypatch):
    async def cost(jobs_each, count):
        async with Lab(1) as lab:
            for team in map(str, range(10)):
                lab.team(team)
                lab.submit(*(gpu_job(f"job{n}", team, count=count) for n in range(jobs_each)))
            await lab.settle(60)
            await lab.finish(*lab.running())
            with monkeypatch.context() as patch:
                counted = [
                    (rounds.Round, "_within_limit"),
                    (FreeCapacity, "_rows_for"),
                    (reconcile.Vacancy, "__new__"),
                ]
                calls = [count_calls(patch, *each) for each in counted]
                await lab.finish(*lab.running())
            return sum(map(len, calls))

    few = await cost(2, 10)
    assert await cost(60, 10) <= 1.2 * few and await cost(2, 2000) <= 1.2 * few
