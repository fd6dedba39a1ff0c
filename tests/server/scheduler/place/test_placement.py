"""Where allocations go, and what is said when they cannot."""

from collections import Counter

import pytest

from corral.fsm.commands import RegisterJob, RegisterNode
from corral.fsm.records.evaluation import PlacementMetrics
from corral.fsm.records.node import (
    Core,
    DriverInfo,
    Processors,
    ReservedNetworks,
    ReservedResources,
    Topology,
)
from corral.fsm.records.resources import Network, Port
from corral.fsm.records.rules import Affinity, Constraint, Spread, SpreadTarget
from corral.fsm.records.task import Lifecycle
from corral.fsm.resources.scalars import MEMORY
from corral.server.scheduler.place import filters, scoring
from corral.server.scheduler.plan import draft
from support.builders import make_group, make_job, make_node, make_task
from support.machine import Machine

DISTINCT_HOSTS = Constraint(operand="distinct_hosts")


def racks(count, per_rack, **fields):
    return [make_node(f"n{n}", meta={"rack": f"r{n % count}"}, **fields) for n in range(count * per_rack)]


def count_by_rack(machine):
    return Counter(machine.state.nodes[alloc.node_id].meta.get("rack") for alloc in machine.live())


@pytest.mark.parametrize(
    ("memory_mb", "count", "placed", "queued"),
    [
        pytest.param({"a": 512}, 1, {"a": 1}, 0, id="an exact fit is a fit"),
        pytest.param({"a": 511}, 1, {}, 1, id="one MB short blocks"),
        pytest.param({}, 2, {}, 2, id="no nodes"),
        pytest.param({"a": 4096, "b": 600}, 1, {"b": 1}, 0, id="the node that ends up fuller wins"),
        pytest.param({"a": 1024}, 3, {"a": 2}, 1, id="a plan counts its own placements"),
        pytest.param(dict.fromkeys("abc", 2048), 3, dict.fromkeys("abc", 1), 0, id="a job avoids itself"),
    ],
)
def test_bin_packing(memory_mb, count, placed, queued):
    machine = Machine(*(make_node(name, memory_mb=mb) for name, mb in memory_mb.items()))

    evaluation = machine.run(make_job(count=count, memory_mb=512))

    assert machine.count_by_node() == placed
    assert (evaluation.status, evaluation.queued_allocations) == ("complete", {"g": queued})
    assert len(machine.evals(status="blocked")) == bool(queued)


def test_different_jobs_fill_one_node_before_the_next():
    machine = Machine(*racks(1, 3))
    for number in range(5):
        machine.run(make_job(f"job{number}", memory_mb=1024))

    assert sorted(machine.state.usage[node].amounts[MEMORY] for node in machine.state.nodes) == [
        0,
        1024,
        4096,
    ]


@pytest.mark.parametrize(
    ("job", "nodes"),
    [
        ({"datacenters": ("dc*",)}, {"plain", "dc2"}),
        ({"datacenters": ("edge", "dc2")}, {"edge", "dc2"}),
        ({"node_pool": "gpu"}, {"gpu"}),
        ({"node_pool": "all", "datacenters": ("dc1",)}, {"plain", "gpu"}),
        ({"constraints": (Constraint("${node.unique.name}", "=", "edge"),)}, {"edge"}),
    ],
)
def test_only_fitting_nodes_are_used(job, nodes):
    machine = Machine(
        make_node("plain"),
        make_node("dc2", datacenter="dc2"),
        make_node("edge", datacenter="edge"),
        make_node("gpu", node_pool="gpu"),
        make_node("closed", scheduling_eligibility="ineligible"),
        make_node("starting", status="initializing"),
        make_node(
            "sick", drivers={"raw_exec": DriverInfo(detected=True)}, attributes={"driver.raw_exec": "1"}
        ),
    )

    machine.run(make_job(count=100, **job))

    assert set(machine.count_by_node()) == nodes


def test_a_failure_says_what_removed_each_node():
    machine = Machine(
        make_node("wrong-rack", meta={"rack": "r2"}, node_class="x"),
        make_node("no-driver", meta={"rack": "r1"}, drivers={}),
        make_node("little-cpu", meta={"rack": "r1"}, cpu=99, memory_mb=1, datacenter="dc2"),
        make_node("little-memory", meta={"rack": "r1"}, memory_mb=256, node_class="y"),
        make_node("little-disk", meta={"rack": "r1"}, disk_mb=299),
        make_node("closed", scheduling_eligibility="ineligible"),
        make_node("elsewhere", node_pool="gpu"),
    )

    evaluation = machine.run(make_job(count=4, constraints=(Constraint("${meta.rack}", "=", "r1"),)))

    assert evaluation.failed_groups == {
        "g": PlacementMetrics(
            node_pool="default",
            nodes_in_pool=6,
            nodes_available={"dc1": 4, "dc2": 1},
            nodes_evaluated=5,
            nodes_filtered=2,
            class_filtered={"x": 1},
            constraint_filtered={
                "${meta.rack} = r1": 1,
                "missing drivers: raw_exec needs the node setting raw_exec = true": 1,
            },
            nodes_exhausted=3,
            class_exhausted={"y": 1},
            dimension_exhausted={"cpu": 1, "memory": 1, "disk": 1},
            coalesced_failures=2,
        )
    }
    blocked = machine.state.evals[evaluation.blocked_eval]
    eligible = {
        node.id for node in machine.state.nodes.values() if blocked.class_eligibility[node.computed_class]
    }
    assert eligible == {"little-cpu", "little-memory", "little-disk"}
    assert (blocked.previous_eval, blocked.triggered_by) == (evaluation.id, "queued-allocs")
    assert not blocked.escaped_computed_class


def test_a_unique_constraint_escapes_classes():
    machine = Machine(make_node("a"))

    machine.run(make_job(constraints=(Constraint("${node.unique.name}", "=", "b"),)))

    assert machine.evals(status="blocked")[0].escaped_computed_class


@pytest.mark.parametrize(("level", "placed"), [("job", 3), ("group", 4)])
def test_distinct_hosts(level, placed):
    machine = Machine(*racks(1, 3))
    rules = {"job": (), "group": (), level: (DISTINCT_HOSTS,)}
    groups = tuple(make_group(name, count=2, constraints=rules["group"]) for name in "gh")

    evaluation = machine.run(make_job(task_groups=groups, constraints=rules["job"]))

    assert len({(alloc.node_id, level == "job" or alloc.group) for alloc in machine.live()}) == placed
    assert len(machine.live()) == placed
    if level == "job":
        assert evaluation.failed_groups["h"].constraint_filtered == {"distinct_hosts": 3}


@pytest.mark.parametrize(("limit", "per_rack"), [("", 1), ("2", 2)])
def test_distinct_property(limit, per_rack):
    machine = Machine(*racks(3, 3), make_node("no-rack"))

    machine.run(make_job(count=9, constraints=(Constraint("${meta.rack}", "distinct_property", limit),)))

    assert count_by_rack(machine) == dict.fromkeys(["r0", "r1", "r2"], per_rack)


@pytest.mark.parametrize(("weight", "rack"), [(50, "r1"), (-50, "r0")])
def test_an_affinity_outweighs_bin_packing_but_never_blocks(weight, rack):
    machine = Machine(*racks(2, 1))
    machine.run(make_job("filler", memory_mb=2048, constraints=(Constraint("${meta.rack}", "!=", rack),)))
    affinities = (Affinity("${meta.rack}", "=", "r1", weight),)

    machine.run(make_job(memory_mb=1024, affinities=affinities))
    assert count_by_rack(machine) == {rack: 1}

    machine.run(make_job(count=6, memory_mb=1024, affinities=affinities))
    assert len(machine.live()) == 6


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        pytest.param({}, {"r0": 4, "r1": 4, "r2": 4}, id="even"),
        pytest.param({"r0": 75, "r2": 25}, {"r0": 9, "r2": 3}, id="by percent"),
    ],
)
def test_spread(targets, expected):
    machine = Machine(*racks(3, 4), make_node("no-rack", memory_mb=256))
    spread = Spread("${meta.rack}", spread_target=tuple(SpreadTarget(*each) for each in targets.items()))

    machine.run(make_job(count=5, spreads=(spread,)))
    machine.run(make_job(count=12, spreads=(spread,)))

    assert count_by_rack(machine) == expected


def test_values_without_a_target_share_what_is_left():
    machine = Machine(*racks(3, 4))

    machine.run(make_job(count=10, spreads=(Spread("${meta.rack}", 50, (SpreadTarget("r1", 30),)),)))

    assert count_by_rack(machine)["r1"] == 3


def test_p2_a_spread_over_5000_nodes_is_even_and_scores_each_node_once(monkeypatch):
    machine = Machine(*racks(50, 100))
    work = Counter()
    for module, name in ((scoring, "bin_packing"), (filters, "holds")):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=original, n=name: work.update([n]) or f(*a))
    rules = {"constraints": (Constraint("${meta.rack}", "is_set"),), "spreads": (Spread("${meta.rack}"),)}

    machine.run(make_job(count=300, **rules))

    assert set(count_by_rack(machine).values()) == {6}
    assert work == {
        "bin_packing": 3,
        "holds": 50,
    }  # all nodes before and after a pick, and the picks; each class


def test_p4_core_ids_are_not_positions():
    cores = tuple(Core(id=each, base_speed=1000) for each in (1, 2, 3, 5, 6, 7))
    machine = Machine(make_node("a", resources={"processors": Processors(Topology(cores=cores))}))

    seven = machine.run(make_job("seven", cores=7))
    machine.run(make_job("six", cores=6))

    assert seven.failed_groups["g"].dimension_exhausted == {"cores": 1}
    assert machine.live("six")[0].resources.cores == (1, 2, 3, 5, 6, 7)


def test_cores_and_cpu_draw_on_one_budget():
    machine = Machine(make_node("a", cpu=8000, cores=4))
    machine.run(make_job("shared", cpu=5000))

    evaluation = machine.run(make_job(count=2, cores=1))

    assert [(alloc.resources.cores, alloc.resources.cpu_mhz) for alloc in machine.live()] == [((0,), 2000)]
    assert evaluation.failed_groups["g"].dimension_exhausted == {"cpu": 1}


def test_tasks_that_never_run_together_share_memory_but_not_cores():
    tasks = (
        make_task("init", cores=1, memory_mb=900, lifecycle=Lifecycle("prestart")),
        make_task("proxy", cpu=50, memory_mb=10, lifecycle=Lifecycle("prestart", sidecar=True)),
        make_task("main", cores=2, memory_mb=500),
        make_task("warm", cpu=200, memory_mb=300, lifecycle=Lifecycle("poststart")),
        make_task("clean", cpu=300, memory_mb=100, lifecycle=Lifecycle("poststop")),
    )
    machine = Machine(make_node("a"))

    machine.run(make_job(group={"tasks": tasks}))

    resources = machine.live()[0].resources
    assert (resources.cpu_mhz, resources.memory_mb) == (3000 + 50 + 300, 10 + 900)
    assert [task.cores for task in resources.tasks] == [(2,), (), (0, 1), (), ()]


def test_a_static_port_is_given_once_on_each_node_that_does_not_reserve_it():
    reserving = make_node("c", reserved_resources=ReservedResources(networks=ReservedNetworks("22,70-90")))
    machine = Machine(make_node("a"), make_node("b"), reserving)

    evaluation = machine.run(make_job(count=3, static=[80]))

    assert machine.count_by_node() == {"a": 1, "b": 1}
    assert evaluation.failed_groups["g"].dimension_exhausted == {"network: port collision": 3}


def test_dynamic_ports_run_out_exactly():
    node = make_node(
        "a",
        resources={"min_dynamic_port": 20_000, "max_dynamic_port": 20_005},
        reserved_resources=ReservedResources(networks=ReservedNetworks("20001")),
    )
    machine = Machine(node)
    machine.run(make_job("static", static=[20_003]))

    evaluation = machine.run(make_job(count=3, dynamic=2))

    ports = sorted(port.value for alloc in machine.live() for port in alloc.resources.ports)
    assert ports == [20_000, 20_002, 20_004, 20_005]
    assert evaluation.failed_groups["g"].dimension_exhausted == {"network: dynamic port selection failed": 1}


def test_a_port_needs_its_host_network():
    network = Network(dynamic_ports=(Port("http", host_network="public"),))

    evaluation = Machine(make_node("a")).run(make_job(group={"networks": (network,)}))

    assert evaluation.failed_groups["g"].constraint_filtered == {'missing host network "public"': 1}


def test_a_changed_node_is_judged_again():
    machine = Machine(make_node("a", meta={"rack": "r0"}))
    rules = (Constraint("${meta.rack}", "=", "r9"),)
    for number in range(1, 10):
        machine.run(make_job(f"job{number}", constraints=rules))
        machine.do(RegisterNode(make_node("a", meta={"rack": f"r{number}"})))
    assert not machine.state.allocs

    machine.run(make_job(constraints=rules))

    assert machine.count_by_node() == {"a": 1}


def test_a_large_change_goes_in_slices(monkeypatch):
    monkeypatch.setattr(draft, "MAX_CHANGES", 4)
    machine = Machine(make_node("a", memory_mb=10 * 256))
    eval_id = machine.do(RegisterJob(make_job(count=12))).eval_id

    progress = []
    while machine.state.evals[eval_id].open:
        machine.do(machine.plan(eval_id))
        progress.append((len(machine.live()), machine.summary().summary["g"].queued))

    assert progress == [(4, 8), (8, 4), (10, 2)]
    assert len(machine.evals(status="blocked")) == 1
