"""A task's `mbits` is counted against the speed of its node's link."""

from msgspec.structs import replace

from corral.fsm.records.resources import Network
from corral.fsm.records.task import Lifecycle
from corral.fsm.store.view import JobView
from corral.jobspec.group_levels import with_levels
from corral.server.scheduler.explain.explain import explain
from support.builders import make_job, make_node, make_task
from support.machine import Machine


def task(name, mbits, **fields):
    plain = make_task(name, **fields)
    return replace(plain, resources=replace(plain.resources, networks=(Network(m_bits=mbits),)))


def job(*tasks):
    plain = make_job(count=5)
    return replace(plain, task_groups=(replace(plain.task_groups[0], tasks=tasks),))


def test_tasks_that_run_together_add_up_and_explain_says_what_is_left():
    machine = Machine(make_node("a"))

    machine.run(
        with_levels(job(task("a", 300), task("b", 100), task("c", 350, lifecycle=Lifecycle("prestart"))))
    )

    assert len(machine.live()) == 2
    (why,) = explain(JobView(machine.state, machine.state.job(("default", "web")))).values()
    assert why.closest[0].lacks == "needs 400 Mbit/s; a has 200 free"


def test_a_job_that_was_stored_when_mbits_had_no_effect_is_placed_as_before():
    machine = Machine(make_node("a"))

    machine.run(job(task("a", 900)))

    assert len(machine.live()) == 5
