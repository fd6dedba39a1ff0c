"""How a job's allocations follow its changes and their own failures."""

import pytest

from corral.fsm.commands import RegisterJob, RegisterNode, SetNodeEligibility, SetNodeStatus, StopJob
from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.policies import ReschedulePolicy
from corral.fsm.records.rules import Constraint
from corral.server.scheduler.place.placer import Placer
from corral.server.scheduler.plan import planner
from corral.server.scheduler.plan.reconcile import reconcile, reconcile_new
from support.builders import batch_group, batch_job, make_group, make_job, make_node, make_task
from support.counting import count_calls
from support.machine import Machine
from support.nodes import rolling_job


def ids(machine):
    return [alloc.id for alloc in machine.live()]


@pytest.mark.parametrize("most_new", [0, 3, 100])
@pytest.mark.parametrize(
    "job",
    [
        make_job(count=0),
        make_job(count=8),
        rolling_job(count=8, canary=2),
        batch_job(batch_group(count=8), batch_group("h", count=9, parallelism=5)),
        batch_job(batch_group(count=8, parallelism=6), gang=True),
    ],
)
def test_a_job_without_allocations_needs_no_roster(job, most_new, monkeypatch):
    machine = Machine(make_node("a"))
    machine.do(RegisterJob(job))
    state, job = machine.state, machine.state.job(job.key)
    deployment, run = state.deployment_of(job), state.summaries[job.key].run
    by_roster = reconcile(state.roster_of(job.key), run, deployment, state.nodes, 0, most_new)
    rosters = count_calls(monkeypatch, planner, "_roster_of")

    machine.schedule()

    assert reconcile_new(job, deployment, most_new) == by_roster
    assert not rosters


def test_scaling_keeps_the_low_indexes():
    machine = Machine(make_node("a"), make_node("b"))
    machine.run(make_job(count=2))
    first = ids(machine)

    machine.run(make_job(count=4))
    assert [alloc.index for alloc in machine.live()] == [0, 1, 2, 3] and ids(machine)[:2] == first

    machine.run(make_job(count=1))
    assert ids(machine) == first[:1]


@pytest.mark.parametrize("purge", [False, True])
def test_a_stopped_job_frees_its_room(purge):
    machine = Machine(make_node("a"))
    machine.run(make_job(count=3, cores=1, dynamic=1))

    machine.do(StopJob("default", "web", purge))
    machine.schedule()

    assert {alloc.desired_status for alloc in machine.allocs()} == {"stop"}
    assert machine.state.usage["a"] == Machine(make_node("a")).state.usage["a"]


def test_a_new_job_does_not_adopt_the_process_of_a_purged_namesake():
    machine = Machine(make_node("a"))
    machine.run(make_job(type="batch"))
    (old,) = machine.live()
    machine.do(StopJob("default", "web", purge=True))

    machine.run(make_job())

    assert len(machine.live()) == 1 and machine.state.allocs[old.id].desired_status == "stop"


def test_a_removed_group_makes_room_for_a_new_one_in_the_same_plan():
    machine = Machine(make_node("a"))
    machine.run(make_job(task_groups=(make_group("old", memory_mb=4096),)))

    machine.run(make_job(task_groups=(make_group("new", memory_mb=4096),)))

    assert [alloc.group for alloc in machine.live()] == ["new"]


@pytest.mark.parametrize(
    ("change", "in_place"),
    [
        ({"priority": 70}, True),
        ({"constraints": (Constraint("${node.datacenter}", "=", "dc1"),)}, True),
        ({"group": {"tasks": (make_task(kill_timeout=1),)}}, True),
        ({"group": {"tasks": (make_task(env={"V": "2"}),)}}, False),
        ({"group": {"tasks": (make_task(config={"command": "/bin/false"}),)}}, False),
        ({"cpu": 101}, False),
        ({"dynamic": 1}, False),
        ({"meta": {"v": "2"}}, False),
    ],
)
def test_update_in_place_or_replace(change, in_place):
    machine = Machine(make_node("a"))
    machine.run(make_job())
    (old,) = machine.live()

    machine.run(make_job(**change))

    (new,) = machine.live()
    assert new.job.version == 1 and new.alloc_modify_index > old.alloc_modify_index
    assert (
        (new.id, new.previous_allocation) == (old.id, "") if in_place else new.previous_allocation == old.id
    )
    assert machine.state.allocs[old.id].next_allocation == ("" if in_place else new.id)


def test_an_update_in_place_keeps_cores_and_ports_even_on_an_ineligible_node():
    machine = Machine(make_node("a"))
    machine.run(make_job(cores=2, dynamic=1))
    (old,) = machine.live()
    machine.do(SetNodeEligibility("a", "ineligible"))

    machine.run(make_job(cores=2, dynamic=1, priority=70))

    assert [(a.id, a.resources, a.job.version) for a in machine.live()] == [(old.id, old.resources, 1)]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (Constraint("${node.unique.name}", "=", "b"), {"b": 2}),
        (Constraint(operand="distinct_hosts"), {"a": 1, "b": 1}),
    ],
)
def test_a_new_constraint_moves_what_breaks_it(constraint, expected):
    machine = Machine(make_node("a"))
    machine.run(make_job(count=2))
    machine.do(RegisterNode(make_node("b")))

    machine.run(make_job(count=2, constraints=(constraint,)))

    assert machine.count_by_node() == expected


def test_a_replacement_can_take_the_room_and_the_port_of_the_old_one():
    machine = Machine(make_node("a"))
    machine.run(make_job(memory_mb=4000, cores=4, static=[80]))

    machine.run(make_job(memory_mb=4096, cores=4, static=[80]))

    assert [alloc.resources.memory_mb for alloc in machine.live()] == [4096]


def test_the_old_version_runs_on_while_the_new_one_does_not_fit():
    machine = Machine(make_node("a"))
    machine.run(make_job(count=2, memory_mb=1024))

    evaluation = machine.run(make_job(count=2, memory_mb=3000))

    assert [alloc.resources.memory_mb for alloc in machine.live()] == [3000, 1024]
    assert evaluation.queued_allocations == {"g": 1}


@pytest.mark.parametrize(("change", "tries"), [({"memory_mb": 5000}, 2), ({"datacenters": ("typo",)}, 0)])
def test_replacements_that_cannot_fit_are_not_tried_one_by_one(change, tries, monkeypatch):
    machine = Machine(make_node("a"), make_node("b"))
    machine.run(make_job(count=30))
    calls, place = [], Placer.place
    monkeypatch.setattr(Placer, "place", lambda self, *args: calls.append(self) or place(self, *args))

    evaluation = machine.run(make_job(count=30, **change))

    assert (evaluation.queued_allocations, len(calls)) == ({"g": 30}, tries)


@pytest.mark.parametrize("kind", ["service", "batch"])
def test_lost_allocations_are_replaced_at_once(kind):
    machine = Machine(make_node("a"), make_node("b"))
    machine.run(make_job(count=2, type=kind, group={"reschedule_policy": None}))
    lost, kept = machine.live()

    machine.do(SetNodeStatus(lost.node_id, "down"))
    machine.schedule()

    assert [(a.node_id, a.previous_allocation) for a in machine.live()] == [
        (kept.node_id, lost.id),
        (kept.node_id, ""),
    ]


def test_finished_batch_work_runs_again_only_for_a_new_version():
    machine = Machine(make_node("a"))
    machine.run(make_job(type="batch"))
    machine.report(machine.live()[0], "complete")
    assert machine.summary().status == "dead"

    machine.run(make_job(type="batch"))
    assert len(machine.allocs()) == 1

    machine.run(make_job(type="batch", priority=70))
    assert len(machine.live()) == 1


@pytest.mark.parametrize("end", ["failed", "complete"])
def test_a_service_that_ends_is_rescheduled_after_its_delay_and_elsewhere(end):
    machine = Machine(make_node("a", memory_mb=512), make_node("b"))
    machine.run(make_job())
    (failed,) = machine.live()
    machine.report(failed, end)
    machine.run(make_job())  # one more evaluation must not add a second follow-up

    (followup,) = machine.evals(status="pending")
    assert (followup.triggered_by, followup.wait_until_ns) == (
        "alloc-reschedule",
        machine.now_ns + 30 * SECOND,
    )
    assert machine.state.allocs[failed.id].followup_eval_id == followup.id and not machine.live()

    machine.now_ns += 30 * SECOND
    machine.schedule()
    (new,) = machine.live()
    assert (failed.node_id, new.node_id, new.index, new.previous_allocation) == ("a", "b", 0, failed.id)
    assert [(each.prev_alloc_id, each.delay) for each in new.reschedule_events] == [(failed.id, 30 * SECOND)]


def test_a_follow_up_that_runs_early_leaves_another():
    machine = Machine(make_node("a"))
    machine.run(make_job())
    machine.report(machine.live()[0], "failed")
    machine.schedule()
    (early,) = machine.evals(status="pending")

    machine.do(machine.plan(early.id))

    assert [each.wait_until_ns for each in machine.evals(status="pending")] == [early.wait_until_ns]


def delays_of(policy, lifetimes_s):
    """Fail the allocation after each lifetime, and see how many seconds pass until the next."""
    machine = Machine(make_node("a"))
    machine.run(make_job(group={"reschedule_policy": policy}))
    delays = []
    for lifetime_s in lifetimes_s:
        machine.now_ns += lifetime_s * SECOND
        machine.report(machine.live()[0], "failed")
        machine.schedule()
        if not (pending := machine.evals(status="pending")):
            return [*delays, None]
        delays.append((pending[0].wait_until_ns - machine.now_ns) // SECOND)
        machine.now_ns = pending[0].wait_until_ns
        machine.schedule()
    return delays


@pytest.mark.parametrize(
    ("function", "lifetimes_s", "delays_s"),
    [
        ("constant", [0] * 3, [5, 5, 5]),
        ("exponential", [0] * 5, [5, 10, 20, 30, 30]),
        ("fibonacci", [0] * 7, [5, 5, 10, 15, 25, 30, 30]),
        ("exponential", [0, 0, 31, 0], [5, 10, 5, 10]),
        ("fibonacci", [0, 0, 0, 31, 0, 0], [5, 5, 10, 5, 5, 10]),
    ],
)
def test_delays_grow_until_a_long_run_resets_them(function, lifetimes_s, delays_s):
    policy = ReschedulePolicy(delay=5 * SECOND, delay_function=function, max_delay=30 * SECOND)

    assert delays_of(policy, lifetimes_s) == delays_s


@pytest.mark.parametrize(
    ("attempts", "lifetimes_s", "delays_s"),
    [(0, [0], [None]), (2, [0, 0, 0], [5, 5, None]), (1, [0, 3600, 3599], [5, 5, None])],
)
def test_attempts_are_counted_within_the_interval(attempts, lifetimes_s, delays_s):
    policy = ReschedulePolicy(attempts, HOUR, 5 * SECOND, "constant", unlimited=False)

    assert delays_of(policy, lifetimes_s) == delays_s
