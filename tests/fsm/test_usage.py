"""What is recorded of allocations that have ended."""

from collections import Counter
from random import Random

import pytest

from corral.fsm.commands import (
    AllocReport,
    Collect,
    Cutoffs,
    DispatchJob,
    LaunchPeriodic,
    PurgeNode,
    RegisterJob,
    ReportAllocs,
    SetNodeStatus,
    StopJob,
)
from corral.fsm.handlers import usage
from corral.fsm.levels import LEVEL_ATTRIBUTE, USAGE_LEVEL
from corral.fsm.records.allocation import OUT_OF_TIME, TaskEvent, TaskState, pack_task_states
from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.job import Parameterized, Periodic
from corral.fsm.records.usage import DAY_S, Held
from corral.fsm.usage import usage_of
from support.builders import SECRET, batch_group, batch_job, make_node
from support.generate import random_change
from support.machine import Machine


def upgraded(*nodes, seed=0):
    machine = Machine(*nodes, seed=seed)
    machine.state.feature_level = USAGE_LEVEL
    return machine


def at_midnight(*nodes):
    machine = upgraded(*nodes)
    machine.now_ns += -machine.now_ns % (DAY_S * SECOND)
    return machine, machine.now_ns // (DAY_S * SECOND)


def end(machine, alloc, status="failed", description="", code=None, **details):
    events = () if code is None else (TaskEvent("Terminated", exit_code=code, details=details),)
    states = pack_task_states({"t": TaskState("dead", failed=status == "failed", events=events)})
    report = AllocReport(alloc.id, status, client_description=description, packed_task_states=states)
    machine.do(ReportAllocs(alloc.node_id, SECRET, (report,)))


@pytest.mark.parametrize(
    ("first", "after_last", "core_hours"),
    [
        pytest.param(0, 9, 30, id="all of it"),
        pytest.param(0, 1, 3, id="the day it began"),
        pytest.param(1, 3, 24, id="the whole days between"),
        pytest.param(2, 4, 15, id="from a middle day on"),
        pytest.param(3, 4, 3, id="the day it ended"),
        pytest.param(4, 9, 0, id="afterwards"),
    ],
)
def test_use_is_split_between_days(first, after_last, core_hours):
    machine, today = at_midnight(make_node("a", cpu=4000, cores=4))
    machine.now_ns += 18 * HOUR
    machine.run(batch_job(batch_group(cpu=500)))
    machine.now_ns += 60 * HOUR
    machine.report(machine.live()[0], "complete")

    [record] = machine.state.job_usage.values()
    days = range(today + first, today + after_last)
    assert record.cores.within(record.first_day, record.last_day, days) == core_hours * 3600


def test_a_sweep_is_one_record_with_its_waits_and_exit_codes():
    machine, _ = at_midnight(make_node("a"))
    machine.run(batch_job(batch_group(count=3, parallelism=1), submitter="ada"))
    for status, code, peak in [("complete", 0, "10"), ("failed", 7, "300"), ("complete", 0, "20")]:
        machine.now_ns += HOUR
        end(machine, machine.live()[0], status, code=code, peak_memory_mb=peak)
        machine.schedule()

    [record] = machine.state.job_usage.values()
    assert (record.user, record.job_id, record.endings) == ("ada", "web", {"0": 2, "7": 1})
    assert (record.waits, record.waited_s, record.longest_wait_s) == (3, 3 * 3600, 2 * 3600)
    assert record.peak_memory_mb == 300


@pytest.mark.parametrize(
    ("report", "ending"),
    [
        ({"code": 137, "oom_killed": "true"}, "out-of-memory"),
        ({"code": 143, "description": OUT_OF_TIME}, "out-of-time"),
        ({}, "failed"),
        ({"code": -1}, "failed"),
        ({"code": 3, "peak_memory_mb": "lots"}, "3"),
    ],
)
def test_how_it_ended(report, ending):
    machine = upgraded(make_node("a"))
    machine.run(batch_job(batch_group()))
    end(machine, machine.live()[0], **report)

    assert [each.endings for each in machine.state.job_usage.values()] == [{ending: 1}]


def test_work_of_a_purged_job_is_recorded_when_its_node_says_that_it_has_stopped():
    machine = upgraded(make_node("a"))
    machine.run(batch_job(batch_group()))
    [alloc] = machine.live()
    machine.report(alloc, "running")
    machine.do(StopJob("default", "web", purge=True))
    machine.schedule()
    assert not machine.state.job_usage

    machine.report(alloc, "complete")
    assert [each.endings for each in machine.state.job_usage.values()] == [{"stopped": 1}]


@pytest.mark.parametrize("is_purged", [True, False], ids=["purged", "collected"])
def test_work_on_a_silent_node_counts_until_it_was_lost_and_is_recorded_once_it_cannot_come_back(is_purged):
    machine, _ = at_midnight(make_node("a", cpu=4000, cores=4, attributes={LEVEL_ATTRIBUTE: "2"}))
    machine.run(batch_job(batch_group(cpu=500)))
    [alloc] = machine.live()
    machine.report(alloc, "running")
    machine.now_ns += 2 * HOUR
    machine.do(SetNodeStatus("a", "down"))
    machine.now_ns += 30 * HOUR
    state, cutoffs = machine.state, Cutoffs(*[machine.now_ns] * 3)
    meanwhile = usage_of(state.allocs[alloc.id], state.capacity["a"], machine.now_ns)
    assert not state.job_usage

    machine.do(PurgeNode("a") if is_purged else Collect(cutoffs, alloc_ids=(alloc.id,), node_ids=("a",)))

    assert not state.nodes
    [record] = state.job_usage.values()
    for each in meanwhile, record:
        assert (each.endings, each.cores) == ({"lost": 1}, Held(0.5, 3600, 0))


def test_the_launches_of_a_dispatch_count_for_the_job_that_was_submitted():
    machine = upgraded(make_node("a"))
    job = batch_job(batch_group(), periodic=Periodic(spec="@daily"), parameterized_job=Parameterized())
    machine.do(RegisterJob(job))
    dispatched = machine.do(DispatchJob(("default", "web"))).job_id
    launched = machine.do(LaunchPeriodic(("default", dispatched), None)).job_id
    machine.schedule()
    machine.report(machine.live(launched)[0], "complete")

    assert [each.job_id for each in machine.state.job_usage.values()] == ["web"]


def test_nothing_is_recorded_while_a_server_of_the_last_release_would_not():
    machine = Machine(make_node("a"))
    machine.run(batch_job(batch_group()))
    machine.report(machine.live()[0], "complete")

    assert not machine.state.job_usage


def test_old_jobs_are_merged_by_user_and_then_dropped(monkeypatch):
    monkeypatch.setattr(usage, "MAX_JOB_RECORDS", 2)
    monkeypatch.setattr(usage, "MAX_TEAM_RECORDS", 2)
    machine, today = at_midnight(make_node("a"))
    for day in range(4):
        for name in (f"x{day}", f"y{day}"):
            machine.run(batch_job(batch_group(), name=name, submitter="ada"))
            machine.report(machine.live(name)[0], "complete")
        machine.now_ns += 24 * HOUR

    assert [each.job_id for each in machine.state.job_usage.values()] == ["x3", "y3"]
    merged = [(r.last_day - today, r.user, r.job_id, r.endings) for r in machine.state.team_usage.values()]
    assert merged == [(1, "ada", "", {"0": 2}), (2, "ada", "", {"0": 2})]


@pytest.mark.parametrize("seed", range(6))
def test_every_allocation_is_recorded_once_whatever_happens(seed):
    machine, random, settled = upgraded(seed=seed), Random(seed), {}
    for _ in range(200):
        machine.do(random_change(random, machine.state))
        settled |= {a.id: a.job.root_id for a in machine.effects.allocs if a.is_settled}
        machine.now_ns += SECOND
        machine.schedule()
        settled |= {a.id: a.job.root_id for a in machine.state.allocs.by_id.values() if a.is_settled}

    recorded = Counter()
    for record in machine.state.job_usage.values():
        recorded[record.job_id] += sum(record.endings.values())
    assert recorded == Counter(settled.values()) != Counter()


def test_what_has_ended_is_not_in_the_way_of_what_runs_on_a_node():
    machine = upgraded(make_node("a"))
    machine.run(batch_job(batch_group(count=3)))
    first, *rest = machine.live()
    machine.report(first, "complete")

    assert machine.state.open_allocs_on_node("a") == rest
    assert len(machine.state.allocs_on_node("a")) == 3
