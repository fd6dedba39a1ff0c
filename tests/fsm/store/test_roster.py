"""Rosters follow a job's allocations, so that a report costs the same in a job of any size."""

import sys
from contextlib import contextmanager
from random import Random

import pytest

from corral.fsm.commands import AllocReport, RegisterJob, ReportAllocs
from corral.fsm.records.allocation import DeploymentStatus
from corral.fsm.records.base import SECOND
from corral.server.scheduler.place.placer import finish_now
from corral.server.scheduler.plan.planner import make_plan
from support.builders import SECRET, batch_group, batch_job, make_node
from support.generate import random_change
from support.invariants import stale_rosters
from support.machine import Machine
from support.nodes import rolling_job

ROOMY = {"cpu": 10**6, "memory_mb": 10**7, "disk_mb": 10**8}


@contextmanager
def counting_calls():
    """Counts every call of a function, Python's or C's."""
    calls = []
    sys.setprofile(lambda _frame, event, _arg: calls.append(event))
    try:
        yield calls
    finally:
        sys.setprofile(None)


def report(machine, allocs, status, **fields):
    machine.do(ReportAllocs("a", SECRET, tuple(AllocReport(each.id, status, **fields) for each in allocs)))
    machine.schedule()


def cost_of(machine, alloc, status, **fields):
    placed = len(machine.state.allocs)
    with counting_calls() as calls:
        report(machine, [alloc], status, **fields)
    assert len(machine.state.allocs) == placed + 1
    return len(calls)


@pytest.mark.parametrize("seed", range(8))
def test_a_roster_that_has_followed_equals_a_fresh_one(seed):
    machine, random, kept = Machine(seed=seed), Random(seed), 0
    for _ in range(150):
        machine.do(random_change(random, machine.state))
        machine.now_ns += SECOND
        assert stale_rosters(machine.state) == []
        machine.schedule()
        assert stale_rosters(machine.state) == []
        kept += len(machine.state._rosters)
    assert kept


@pytest.mark.parametrize("is_rerun", [False, True])
def test_a_completion_costs_the_same_however_many_are_done_running_or_left(is_rerun):
    def cost(count, parallelism):
        machine = Machine(make_node("a", **ROOMY))
        if is_rerun:
            machine.run(batch_job(batch_group(count=count)))
            report(machine, machine.live(), "complete")
        machine.run(batch_job(batch_group(count=count, parallelism=parallelism)))
        for _ in range(3):
            report(machine, machine.live(), "complete")
        return cost_of(machine, machine.live()[0], "complete")

    assert cost(1000, 200) <= 1.1 * cost(50, 5)


def test_a_healthy_report_costs_the_same_in_a_rolling_update_of_any_size():
    def cost(count):
        machine, healthy = Machine(make_node("a", **ROOMY)), DeploymentStatus(True)
        machine.run(rolling_job(0, count=count))
        report(machine, machine.live(), "running", deployment_status=healthy)
        machine.run(rolling_job(1, count=count, max_parallel=1))
        return cost_of(machine, machine.live()[0], "running", deployment_status=healthy)

    assert cost(1000) <= 1.1 * cost(10)


def test_an_outdated_index_that_completes_while_the_planner_pauses_runs_the_new_version():
    def job(release):
        return batch_job(*(batch_group(name, count=2) for name in "gh"), meta={"release": release})

    machine = Machine(make_node("a", **ROOMY))
    machine.run(job("old"))
    evaluation = machine.state.evals[machine.do(RegisterJob(job("new"))).eval_id]
    steps = make_plan(machine.state, machine.fleet, evaluation, 0, machine.now_ns, machine.random)

    next(steps)  # between the groups
    machine.report(machine.live()[-1], "complete")
    machine.do(finish_now(steps))
    machine.schedule()

    assert [each.job.meta["release"] for each in machine.live()] == ["new"] * 4


def test_no_roster_is_kept_for_a_job_that_is_at_rest():
    machine = Machine(make_node("a"))
    machine.run(batch_job(batch_group(count=2, parallelism=1), name="sweep"))
    machine.run(rolling_job(0, count=1))
    report(machine, machine.live("sweep"), "complete")
    assert list(machine.state._rosters) == [("default", "sweep")]

    report(machine, machine.live("sweep"), "complete")
    report(machine, machine.live(), "running", deployment_status=DeploymentStatus(True))

    assert machine.state._rosters == {}
