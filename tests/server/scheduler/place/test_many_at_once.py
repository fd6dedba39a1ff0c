"""The quick ways to a placement give what the plain one does, and cost what they should."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from corral.fsm.handlers import plan_checks
from corral.fsm.records.node import ReservedNetworks, ReservedResources
from corral.fsm.records.resources import DeviceRequest, Resources
from corral.fsm.records.rules import Affinity, Constraint, Spread, SpreadTarget
from corral.fsm.resources import fit
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Usage
from corral.server.scheduler.fleet.fleet import Fleet
from corral.server.scheduler.fleet.usage import UsageTable
from corral.server.scheduler.numa.allocator import Allocator
from corral.server.scheduler.place import assign, placer, scoring
from corral.server.scheduler.place.greedy import greedy_picks
from corral.server.scheduler.plan import filling
from support.builders import make_job, make_node, make_task
from support.counting import count_calls
from support.machine import Machine
from support.machines import gpus, numa_job, numa_node

BY_TARGET = (Spread("${meta.odd}", 50, (SpreadTarget("1", 70),)),)
FEW_A_NODE = (Constraint("${node.unique.id}", "20", "distinct_property"),)


@pytest.mark.parametrize("seed", range(100))
def test_picks_found_at_once_are_those_found_one_by_one(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 60))
    table = random.integers(0, 5, (random.integers(1, 12), 2 * count)).astype(float)  # with many ties
    table[random.random(table.shape) < 0.08] = -np.inf
    picks, expected = np.zeros(len(table), dtype=int), []
    while len(expected) < count and (scores := table[range(len(table)), picks]).max() > -np.inf:
        expected.append(scores.argmax())
        picks[expected[-1]] += 1

    assert greedy_picks(table[:, 0], lambda rows, depth: table[rows, depth], count).tolist() == expected


def placements(seed, with_gpus):
    """No two nodes are alike, since rounding may settle a tie either way."""
    random = Random(seed)
    sizes = [
        (random.randint(2000, 60_000), random.randint(2048, 100_000)) for _ in range(random.randint(1, 30))
    ]

    def devices(number):
        return {"devices": (gpus(*[None] * (1 + number % 4)),)} if with_gpus and number % 5 != 4 else {}

    machine = Machine(
        *(
            make_node(f"n{n}", cpu=cpu, memory_mb=mb, meta={"odd": str(n % 2)}, resources=devices(n))
            for n, (cpu, mb) in enumerate(sizes)
        )
    )
    for number in range(8):
        if with_gpus:
            request = DeviceRequest("gpu", fraction=random.choice([None, 0.3, 0.6]))
            wants = Resources(random.choice((900, 4000)), memory_mb=2000, devices=(request,))
            machine.run(make_job(f"gpu{number}", count=2, group={"tasks": (make_task(resources=wants),)}))
        wishes = random.choice([{}, {"affinities": (Affinity("${meta.odd}", "1", "=", 30),)}])
        wishes |= random.choice(
            [
                {},
                {},
                {"spreads": (Spread("${meta.odd}", 50),)},
                {"spreads": BY_TARGET, "constraints": FEW_A_NODE},
            ]
        )
        kind = random.choice(
            [{}, {"dynamic": 1}, {"static": (80,)}, {"type": "batch", "sole_tenancy": "prefer"}]
        )
        size = {"cpu": random.choice((100, 700)), "memory_mb": random.choice((64, 900))}
        for count in sorted(random.sample(range(1, 150), 2)):
            machine.run(make_job(f"job{number}", count=count, **size, **kind, **wishes))
    return Counter(
        (alloc.job.id, alloc.node_id) for alloc in machine.state.allocs.by_id.values() if alloc.live
    )


@pytest.mark.parametrize("with_gpus", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_a_job_lands_where_it_would_if_each_pick_were_made_and_scored_afresh(seed, with_gpus, monkeypatch):
    quick = placements(seed, with_gpus)

    monkeypatch.setattr(filling, "MANY", 10**9)
    monkeypatch.setattr(UsageTable, "written_since", lambda *_: None)
    monkeypatch.setattr(UsageTable, "rows_written_since", lambda table, _: np.arange(len(table.by_row)))

    assert quick and quick == placements(seed, with_gpus)


def pinned_placements(seed):
    random = Random(seed)
    machine = Machine(
        *(
            numa_node(
                f"n{n}",
                cores=(8 + 2 * n, random.choice((4, 16))),
                memory_mb=random.randint(9000, 40_000),
                smt=2,
            )
            for n in range(random.randint(2, 20))
        )
    )
    for number in range(6):
        size = {"cores": random.choice((1, 2, 3, 6)), "memory_mb": random.choice((64, 900, 5000))}
        affinity = random.choice(("none", "prefer", "require"))
        machine.run(numa_job(f"job{number}", count=random.randint(24, 40), affinity=affinity, **size))
    return Counter((a.job.id, a.node_id, a.resources) for a in machine.state.allocs.by_id.values())


@pytest.mark.parametrize("seed", range(12))
def test_a_job_with_cores_gets_those_that_a_search_for_each_pick_would_give(seed, monkeypatch):
    quick = pinned_placements(seed)

    monkeypatch.setattr(filling, "MANY", 10**9)
    monkeypatch.setattr(assign, "on_one_numa_node", lambda *_: None)

    assert quick and quick == pinned_placements(seed)


def test_a_large_job_with_cores_is_placed_without_a_search_of_nodes_or_of_cores(monkeypatch):
    machine = Machine(*(numa_node(f"n{number}", cores=(8, 8)) for number in range(100)))
    searches = count_calls(monkeypatch, placer.Placer, "place")
    allocations = count_calls(monkeypatch, Allocator, "allocate")

    machine.run(numa_job("web", count=400, cores=2, affinity="require"))

    assert len(machine.live()) == 400
    assert not searches and not allocations


def test_a_large_job_with_a_spread_is_not_scored_or_assigned_one_by_one(monkeypatch):
    machine = Machine(*(make_node(f"n{number}", meta={"rack": str(number % 10)}) for number in range(100)))
    scorings = count_calls(monkeypatch, scoring, "bin_packing")
    assigned = count_calls(monkeypatch, assign.Assigner, "assign")

    machine.run(make_job(count=300, spreads=(Spread("${meta.rack}", 50),)))

    assert set(Counter(machine.state.nodes[a.node_id].meta["rack"] for a in machine.live()).values()) == {30}
    assert not assigned and len(scorings) < 300 / 10


def test_a_large_job_with_ports_is_not_assigned_one_by_one(monkeypatch):
    machine = Machine(*(make_node(f"n{number}") for number in range(100)))
    assigned = count_calls(monkeypatch, assign.Assigner, "assign")

    machine.run(make_job(count=400, dynamic=2))

    assert len({(a.node_id, port.value) for a in machine.live() for port in a.resources.ports}) == 800
    assert not assigned


@pytest.mark.parametrize("ports", [{"dynamic": 2}, {"static": (80, 443)}, {"static": (80,), "dynamic": 1}])
def test_apply_gives_many_their_ports_at_once_as_it_would_give_each(ports, monkeypatch):
    machine = Machine(*(make_node(f"n{number}") for number in range(5)))
    one_by_one = count_calls(monkeypatch, plan_checks, "with_ports")

    machine.run(make_job(count=5, **ports))

    assert len(machine.live()) == 5 and not one_by_one
    for alloc in machine.live():
        ask, has = Ask.of(alloc.job, alloc.task_group), machine.state.capacity[alloc.node_id]
        dynamic = [port.value for port in alloc.resources.ports[len(ask.static_ports) :]]
        assert alloc.resources == fit.grant(ask, has, (), dynamic)


def test_a_large_job_takes_the_last_dynamic_ports_and_none_that_is_reserved():
    few = {"min_dynamic_port": 20_000, "max_dynamic_port": 20_020}
    reserved = ReservedResources(networks=ReservedNetworks("20003-20005"))
    machine = Machine(*(make_node(name, resources=few, reserved_resources=reserved) for name in "abc"))

    machine.run(make_job(count=40, dynamic=2, cpu=10, memory_mb=10))

    given = Counter(port.value for alloc in machine.live() for port in alloc.resources.ports)
    assert given == dict.fromkeys({*range(20_000, 20_021)} - {20_003, 20_004, 20_005}, 3)


def test_ports_that_a_plan_has_claimed_still_count_when_their_node_is_counted_afresh():
    machine = Machine(make_node("a"))
    job = make_job(dynamic=2)
    fleet, ask = Fleet(machine.state), Ask.of(job, job.task_groups[0])
    fleet.claim_alike(7, [0, 0], ask, [(20_001, 20_002), (20_003, 20_004)])

    assert list(fleet.usage_of(0, with_kept_room=False).ports.values()) == [{20_001, 20_002, 20_003, 20_004}]
    fleet.release(7)
    assert fleet.usage_of(0, with_kept_room=False) == Usage()


def test_a_large_job_is_placed_without_a_search_or_a_copy_for_each_allocation(monkeypatch):
    machine = Machine(*(make_node(f"n{number}") for number in range(300)))
    machine.run(make_job("first"))
    searches = count_calls(monkeypatch, placer.Placer, "place")
    scorings, copies = (
        count_calls(monkeypatch, scoring, "bin_packing"),
        count_calls(monkeypatch, fit.Usage, "copy"),
    )

    machine.run(make_job(count=1000))

    assert len(machine.live()) == 1000
    assert not searches and len(copies) + len(scorings) < 10


@pytest.mark.parametrize("nodes", [20, 2000])
def test_a_job_like_the_last_scores_only_the_nodes_that_have_changed(nodes, monkeypatch):
    machine = Machine(*(make_node(f"n{number}") for number in range(nodes)))
    machine.run(make_job("first"))
    scorings = count_calls(monkeypatch, scoring, "bin_packing")

    for number in range(10):
        machine.run(make_job(f"job{number}"))

    assert sum(np.size(cpu_left) for cpu_left, _ in scorings) == 10  # the last job's node


def test_work_goes_to_the_node_whose_shape_it_has():
    machine = Machine(
        make_node("fast", cpu=16_000, memory_mb=16_384), make_node("roomy", cpu=8000, memory_mb=65_536)
    )

    machine.run(make_job(cpu=100, memory_mb=820))  # which would fill more of the other

    assert machine.count_by_node() == {"roomy": 1}


def test_the_shape_of_a_node_does_not_draw_both_of_a_pair_to_it():
    machine = Machine(*(make_node(name, cpu=16_000, memory_mb=16_384) for name in "ab"))
    machine.run(make_job("other", cpu=10_000, memory_mb=2048))

    machine.run(make_job(count=2, cpu=100, memory_mb=2048))

    assert machine.count_by_node() == {"a": 1, "b": 1}
