"""The leader's count of jobs, which follows changes and does not look at every job again."""

from collections import Counter
from random import Random

import pytest

from corral.fsm.commands import DispatchJob, LaunchPeriodic, RegisterJob, StopJob
from corral.fsm.conditions.allocs import FAILING_FOR_NS
from corral.fsm.conditions.jobs import job_condition
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Parameterized, Periodic
from corral.server.leader import census as census_module
from corral.server.leader.census import Census
from support.builders import batch_group, batch_job, make_job, make_node
from support.generate import random_change
from support.machine import Machine


class Counted(Machine):
    def __init__(self, *nodes, seed=0):
        self.census = None
        super().__init__(*nodes, seed=seed)
        self.census = Census(self.state, self)

    def time_ns(self):
        return self.now_ns

    def apply(self, command, **options):
        outcome = super().apply(command, **options)
        if self.census:
            self.census.follow(self.effects)
        return outcome

    async def ranked(self):
        await self.census.refresh()
        return [job_id for _, job_id in self.census.by_rank()]


@pytest.mark.parametrize("seed", range(4))
async def test_it_agrees_with_a_fresh_count_after_any_changes(seed):
    machine, random = Counted(seed=seed), Random(seed)
    kept, state = machine.census, machine.state
    for _ in range(120):
        machine.do(random_change(random, state))
        machine.now_ns += random.choice([SECOND, SECOND, FAILING_FOR_NS])
        if random.random() < 0.7:
            machine.schedule()
        if random.random() < 0.5:
            await kept.refresh()
            await (fresh := Census(state, machine)).refresh()
            for name in ("entries", "statuses", "roots", "waiting_jobs", "wanted_by_team", "_ranks"):
                assert getattr(kept, name) == getattr(fresh, name)
            jobs = map(state.job, state.summaries)
            assert kept.conditions == Counter(
                job_condition(state, each, machine.now_ns).name for each in jobs
            )


async def test_only_what_changed_is_judged_again(monkeypatch):
    machine, judged = Counted(make_node("a")), []
    for number in range(20):
        machine.run(make_job(f"job{number}", memory_mb=10))
    await machine.census.refresh()
    monkeypatch.setattr(
        census_module, "job_condition", lambda *args: judged.append(args[1].id) or job_condition(*args)
    )

    machine.report(machine.live("job7")[0], "running")
    await machine.census.refresh()
    await machine.census.refresh()

    assert judged == ["job7"]
    assert +machine.census.conditions == {"starting": 19, "running": 1}


async def test_jobs_in_trouble_come_first_and_those_that_ended_last():
    machine = Counted(make_node("a"))
    for name in ("done", "broken", "broken-later"):
        machine.run(batch_job(batch_group(), name=name))
        machine.report(machine.live(name)[0], "complete" if name == "done" else "failed")
        await machine.ranked()
    machine.run(make_job("huge", memory_mb=9000))
    machine.run(make_job("fine"))
    machine.run(make_job("partly", count=2, memory_mb=3000))

    assert await machine.ranked() == ["partly", "broken-later", "broken", "fine", "huge", "done"]


async def test_dispatches_and_their_launches_count_under_the_submitted_job_even_once_it_is_gone():
    machine = Counted(make_node("a"))
    machine.do(
        RegisterJob(
            batch_job(batch_group(), parameterized_job=Parameterized(), periodic=Periodic(spec="@yearly"))
        )
    )
    for _ in range(2):
        machine.do(DispatchJob(("default", "web")))
    for key in [each for each in machine.state.summaries if each[1] != "web"]:
        machine.do(LaunchPeriodic(key, None))
    machine.schedule()

    assert await machine.ranked() == ["web"]
    assert machine.census.children["default", "web"].conditions == {"scheduled": 2, "starting": 2}
    for key in list(machine.state.summaries):
        assert await machine.ranked() == ["web"]
        machine.do(StopJob(*key, purge=True))
    assert (await machine.ranked(), machine.census.children) == ([], {})


async def test_it_stops_following_if_nobody_asks_while_jobs_come_and_go():
    machine = Counted()
    await machine.census.refresh()
    for number in range(10):
        machine.do(RegisterJob(make_job(f"job{number}")))
        machine.do(StopJob("default", f"job{number}", purge=True))
    machine.run(make_job("last"))

    assert machine.census._changed is None
    assert await machine.ranked() == ["last"]
