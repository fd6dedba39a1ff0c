"""Placement leaves GPUs in a state in which the work that is typical can use them."""

import pytest

from corral.fsm.commands import RegisterJob, RegisterNode, StopJob
from corral.fsm.records.resources import DeviceRequest, Resources
from corral.server.scheduler.fleet import request_mix
from corral.server.scheduler.fleet.fleet import Fleet
from support.builders import make_job, make_node, make_task
from support.counting import count_calls
from support.machine import Machine
from support.machines import gpus


def node(name, count, cpu=8000):
    return make_node(
        name, cpu=cpu, memory_mb=10**5, resources={"devices": (gpus(*[None] * count),) * bool(count)}
    )


def job(name, cpu=100, whole=0, fraction=None, kind="batch", count=1):
    devices = (DeviceRequest("gpu", whole or 1, fraction=fraction),) if whole or fraction else ()
    task = make_task(resources=Resources(cpu, devices=devices))
    return make_job(name, type=kind, count=count, group={"tasks": (task,)})


def having_seen(machine, *jobs):
    for each in jobs:
        machine.do(RegisterJob(each))
        machine.do(StopJob(*each.key, purge=False))
    machine.schedule()
    return machine


def test_work_without_gpus_leaves_the_cpu_that_gpu_work_needs():
    nodes = node("tight", 2), node("roomy", 2, cpu=16_000)
    unaware, aware = Machine(*nodes), having_seen(Machine(*nodes), job("seen", 4000, whole=1))

    for machine in unaware, aware:
        machine.run(job("web", 6000))

    assert (unaware.count_by_node(), aware.count_by_node()) == ({"tight": 1}, {"roomy": 1})


def test_gpu_work_that_is_heavy_on_cpu_goes_where_it_leaves_enough_for_the_other_gpus():
    machine = having_seen(Machine(node("four", 4), node("one", 1, cpu=9000)), job("seen", 2000, whole=1))

    machine.run(job("web", 7000, whole=1))

    assert machine.count_by_node() == {"one": 1}


def test_a_fraction_fills_a_gap_before_it_breaks_into_a_whole_gpu():
    machine = having_seen(Machine(node("a", 1)), job("seen", whole=1))
    machine.run(job("first", fraction=0.6))
    machine.do(RegisterNode(node("small", 1, cpu=200)))

    machine.run(job("web", fraction=0.4))

    assert machine.count_by_node() == {"a": 1}


def test_a_sweep_fills_one_node_and_a_service_stays_apart():
    for kind, expected in ("batch", [4]), ("service", [2, 2]):
        machine = having_seen(Machine(node("a", 4), node("b", 4)), job("seen", whole=4))

        machine.run(job("web", whole=1, kind=kind, count=4))

        assert list(machine.count_by_node().values()) == expected


@pytest.mark.parametrize(
    ("asked", "count", "expected"),
    [
        ({"whole": 1}, 8, [8]),
        ({"whole": 1, "cpu": 1000}, 11, [3, 8]),
        ({"whole": 2}, 4, [4]),
        ({"fraction": 0.3}, 24, [24]),
        ({"fraction": 0.34}, 16, [16]),
        ({"fraction": 0.51}, 8, [8]),
    ],
)
def test_a_sweep_leaves_whole_nodes_free_though_no_job_has_asked_for_one(asked, count, expected):
    machine = Machine(*(node(f"n{number}", 8) for number in range(8)))

    machine.run(job("web", count=count, **asked))

    assert sorted(machine.count_by_node().values()) == expected


def test_a_new_leader_finds_the_same_mix_and_a_purged_job_leaves_it():
    machine = Machine(node("a", 4))
    for each in job("one", whole=1, count=3), job("half", fraction=0.5, count=2), job("none"):
        machine.run(each)
    mix = machine.fleet.typical_requests()

    assert [(request.shares, count) for request, count in mix] == [((1000,), 3), ((500,), 2)]
    assert Fleet(machine.state).typical_requests() == mix

    machine.do(StopJob("default", "one", purge=True))
    assert machine.fleet.typical_requests() == mix[1:]


def test_a_cluster_without_gpus_never_looks_at_the_mix(monkeypatch):
    looks = count_calls(monkeypatch, request_mix, "_requests_of")
    machine = Machine(node("a", 0))

    machine.run(job("waits", whole=1))
    machine.run(job("web"))

    assert machine.live() and not looks
