"""What becomes of each kind of record in Nomad's state, and of archives that are malformed."""

import copy
from datetime import UTC, datetime
from random import Random
from unittest.mock import AsyncMock, Mock

import msgpack
import pytest

from corral.fsm.records.job import GroupSummary
from corral.fsm.resources.fit import Usage
from corral.fsm.resources.scalars import MEMORY
from corral.server.archives.container import BadArchive
from corral.server.leader.collector import Retention, collect
from support.nomad_archives import (
    ALLOC,
    EVAL,
    INDEX,
    JOB,
    NAMESPACE,
    NODE,
    NOW_NS,
    NOW_S,
    POOL,
    SECRET,
    VERSION,
    alloc,
    archive_around,
    evaluation,
    go_time,
    imported,
    job,
    next_version,
    node,
    read,
    state_of,
)

WEB = ("default", "web")


def test_all_that_corral_has_a_place_for_is_brought():
    host, first = node(NodePool="gpu"), job(Namespace="team", count=2)
    second = next_version(first, Priority=60)
    allocs = alloc(second, host, 0), alloc(second, host, 1, status="pending")

    state, report = imported(
        (NODE, host),
        (JOB, second),
        (EVAL, evaluation(second, "complete")),
        (ALLOC, *allocs),
        (VERSION, first, second),
        (NAMESPACE, {"Name": "team", "Description": "ours", "Hash": b"\xff\x00", "Quota": ""}),
        (POOL, {"Name": "gpu", "Meta": {"a": "b"}}),
    )

    key = "team", "web"
    assert report == [] and state.index == INDEX and len(state.evals) == 1
    assert state.namespaces["team"].description == "ours" and state.node_pools["gpu"].meta == {"a": "b"}
    assert state.nodes[host["ID"]].secret_id == SECRET
    assert [(each.version, each.priority) for each in state.job_versions[key]] == [(1, 60), (0, 50)]
    assert [each.job is state.job(key) for each in state.allocs_of_job(key)] == [True, True]
    assert state.summaries[key].summary == {"g": GroupSummary(starting=1, running=1)}
    assert state.summaries[key].status == "running"
    task = state.allocs[allocs[0]["ID"]].task_states()["t"]
    assert (task.started_at, task.finished_at) == (datetime.fromtimestamp(NOW_S, UTC), None)


def test_the_rest_is_counted_by_kind():
    core = evaluation(job(), Type="_core")

    state, report = imported((21, {}, {}), (99, [1]), (EVAL, core), (7, {}))

    assert len(state.evals) == 0
    assert report == [
        "Nomad's internal evaluations: 1",
        "records of unknown type 99: 1",
        "service registrations: 2",
    ]


def test_a_topology_is_read_from_strings_of_bytes():
    cores = [{"ID": 0, "NodeID": 0, "BaseSpeed": 1000}, {"ID": 1, "NodeID": 200, "BaseSpeed": 1000}]
    topology = {"Nodes": bytes([0, 200]), "Distances": [bytes([10, 21]), bytes([21, 10])], "Cores": cores}
    host = node(resources={"Processors": {"Topology": topology}})

    state, _ = imported((NODE, host))

    brought = state.nodes[host["ID"]].node_resources.processors.topology
    assert (brought.nodes, brought.distances) == ((0, 200), ((10, 21), (21, 10)))


def test_cores_and_ports_are_held_as_nomad_gave_them_out():
    host, pinned = node(), job(task={"Resources": {"CPU": 0, "Cores": 2, "MemoryMB": 64}})
    own = {"IP": "127.0.0.1", "ReservedPorts": [{"Label": "old", "Value": 81}]}
    holding = {
        "Tasks": {"t": {"Cpu": {"CpuShares": 4000, "ReservedCores": [1, 3]}, "Networks": [own]}},
        "Shared": {
            "Ports": [{"Label": "http", "Value": 80, "HostIP": "127.0.0.1"}],
            "Networks": [{"IP": "127.0.0.1", "DynamicPorts": [{"Label": "http", "Value": 80}]}],
        },
    }

    state, _ = imported((NODE, host), (JOB, pinned), (ALLOC, alloc(pinned, host, AllocatedResources=holding)))

    assert state.usage[host["ID"]] == Usage([1, 4000, 64, 300, 0], {1, 3}, {"127.0.0.1": {80, 81}})
    assert [port.label for port in state.allocs_of_job(WEB)[0].resources.ports] == ["http", "old"]


def test_devices_are_held_as_nomad_gave_them_out():
    host, user = node(), job(task={"Resources": {"CPU": 100, "Devices": [{"Name": "gpu", "Count": 1}]}})
    given = {"Vendor": "nvidia", "Type": "gpu", "Name": "T4", "DeviceIDs": ["GPU-1"]}
    holding = {"Tasks": {"t": {"Devices": [given]}}}

    state, _ = imported((NODE, host), (JOB, user), (ALLOC, alloc(user, host, AllocatedResources=holding)))

    assert state.usage[host["ID"]].devices == {("nvidia/gpu/T4", "GPU-1"): 1000}


def test_states_of_nodes_that_corral_lacks():
    away, draining = node("away", Status="disconnected"), node("draining", DrainStrategy={"Deadline": 1})

    state, report = imported((NODE, away, draining))

    assert state.nodes[away["ID"]].status == "down"
    assert state.nodes[draining["ID"]].scheduling_eligibility == "ineligible"
    assert report == [
        'node "away": was disconnected, and is now down',
        'node "draining": was draining, and is now only ineligible',
    ]


@pytest.mark.parametrize(
    ("node_status", "fields", "expected"),
    [
        ("ready", {"DesiredStatus": "evict"}, ("stop", "running", False)),
        ("ready", {"status": "unknown"}, ("run", "running", False)),
        ("disconnected", {"status": "unknown"}, ("stop", "lost", True)),
        ("down", {}, ("stop", "lost", True)),
        ("ready", {"NodeID": "collected"}, ("stop", "lost", True)),
        ("down", {"status": "failed"}, ("run", "failed", False)),
    ],
)
def test_states_of_allocations(node_status, fields, expected):
    host, web = node(Status=node_status), job()

    state, _ = imported((NODE, host), (JOB, web), (ALLOC, alloc(web, host, **fields)))

    (brought,) = state.allocs_of_job(WEB)
    assert (brought.desired_status, brought.client_status, state.has_open_eval(WEB)) == expected


@pytest.mark.parametrize("now", [[], [next_version(job(), Stop=True)], [job(index=50)]])
def test_nothing_is_live_for_a_job_that_was_purged_or_stopped(now):
    host = node()

    state, _ = imported((NODE, host), (JOB, *now), (ALLOC, alloc(job(), host)))

    assert [each.desired_status for each in state.allocs_of_job(WEB)] == ["stop"]


def test_of_two_allocations_at_one_index_only_the_newer_is_live():
    host, old = node(), job()
    canary = alloc(next_version(old), host)

    state, report = imported((NODE, host), (JOB, canary["Job"]), (ALLOC, canary, alloc(old, host)))

    assert [each.id for each in state.allocs_of_job(WEB) if each.live] == [canary["ID"]]
    assert "share an index" in report[0]


def test_a_system_job_keeps_its_allocations_and_its_evaluation():
    hosts, system = [node("a"), node("b")], job(Type="system")

    state, report = imported(
        (NODE, *hosts), (JOB, system), (EVAL, evaluation(system)), (ALLOC, *(alloc(system, h) for h in hosts))
    )

    assert [state.usage[host["ID"]].amounts[MEMORY] for host in hosts] == [300, 300]
    assert [each.status for each in state.evals_of_job(WEB)] == ["pending"]
    assert report == []


@pytest.mark.parametrize(
    ("task", "status", "schedulable"),
    [
        ({}, "running", True),
        ({"DispatchPayload": {"File": "in"}}, "running", False),
        ({"DispatchPayload": {"File": "in"}}, "dead", True),
    ],
)
def test_a_dispatched_job_is_never_started_without_its_payload(task, status, schedulable):
    fields = {"Dispatched": True, "ParameterizedJob": {}, "Payload": b"\x01\x00\xff", "Status": status}

    state, report = imported((JOB, job(Type="batch", task=task, **fields)))

    assert state.job(WEB).schedulable == schedulable and report[0] == "payloads of dispatched jobs: 1"
    assert any("will not be started again" in line for line in report) != schedulable


def test_jobs_that_one_write_changed_get_an_index_each():
    state, _ = imported((JOB, job("a"), job("b"), job("c", index=INDEX + 1)))

    assert len({versions[0].job_modify_index for versions in state.job_versions.values()}) == 3


def test_a_job_that_would_not_run_as_written_is_brought_stopped():
    host, kept = node(), job(task={"Schedule": {"Cron": "hush"}})

    state, report = imported((NODE, host), (JOB, kept), (ALLOC, alloc(kept, host, 0)), (VERSION, kept))

    assert state.job(WEB).stop and state.job(WEB).task_groups[0].tasks[0].schedule == {"Cron": "hush"}
    assert [(each.live, each.job is state.job(WEB)) for each in state.allocs_of_job(WEB)] == [(False, True)]
    assert report == [
        'job "web" in namespace "default": is stopped, since corral would not run '
        "Job.TaskGroups[0].Tasks[0].Schedule as written. Submit it to see why"
    ]


async def test_a_job_that_the_import_stops_is_not_collected():
    jobs = job(task={"Schedule": {"Cron": "hush"}}), job(ID="over", Stop=True)
    state, _ = imported(*((JOB, each) for each in jobs))
    write = AsyncMock()

    await collect(state, write, 2**62, Retention(), Mock())

    assert [call.args[0].jobs for call in write.call_args_list] == [(("default", "over"),)]


def test_a_job_is_brought_within_what_corral_has():
    state, report = imported((JOB, job(Priority=150, Region="eu", task={"Driver": "qemu"})))

    assert (state.job(WEB).priority, state.job(WEB).region) == (100, "global")
    words = "region", "priority", "Tasks[0].Driver"
    assert all(word in line for word, line in zip(words, report, strict=True))


def test_only_the_constraints_that_nomad_added_are_taken_out():
    consul = {"LTarget": "${attr.consul.version}", "Operand": "semver", "RTarget": ">= 1.8.0"}
    added = job("added", group={"Constraints": [consul], "Services": [{"Name": "s", "Provider": "consul"}]})

    state, _ = imported((JOB, added, job(index=20, group={"Constraints": [consul]})))

    assert [len(versions[0].task_groups[0].constraints) for versions in state.job_versions.values()] == [0, 1]


def test_an_evaluation_keeps_its_time():
    state, _ = imported((JOB, job()), (EVAL, evaluation(job(), WaitUntil=go_time(NOW_S))))

    assert [each.wait_until_ns for each in state.open_evals()] == [NOW_NS]


def test_a_job_that_cannot_be_judged_is_named_and_takes_its_records_with_it():
    rule = {"LTarget": "${meta.a}", "Operand": "regexp", "RTarget": f"({SECRET}"}
    host, bad = node(), job("bad", index=20, Constraints=[rule], task={"Env": {f"A={SECRET}": ""}})

    state, report = imported(
        (NODE, host), (JOB, bad, job()), (EVAL, evaluation(bad)), (ALLOC, alloc(bad, host)), (VERSION, bad)
    )

    assert list(state.job_versions) == [WEB] and len(state.allocs) == len(state.evals) == 0
    assert report == [
        "allocations of jobs that are left out: 1",
        "evaluations of jobs that are left out: 1",
        'job "bad" in namespace "default" is left out: corral refuses Job.Constraints[0], '
        "Job.TaskGroups[0].Tasks[0].Env. Submit the job to see why",
    ]


@pytest.mark.parametrize(
    ("kind", "record", "cause"),
    [
        (NODE, node(ID="x"), "not a UUID"),
        (NODE, node(resources={"Memory": {"MemoryMB": 2**60}}), "MemoryMB"),
        (NODE, node(ReservedResources={"Networks": {"ReservedHostPorts": "x"}}), "reserved ports"),
        (JOB, job(count=-1), "Count"),
        (JOB, job(task={"Config": {"command": msgpack.ExtType(1, b"")}}), "JSON lacks"),
        (ALLOC, alloc(job(), node(), TaskGroup="other"), "group that its job lacks"),
        (ALLOC, alloc(job(), node(), Job=None), "no job"),
        (EVAL, evaluation(job(), WaitUntil="soon"), "time"),
        (NAMESPACE, {"Name": "a\nb"}, "control character"),
    ],
)
def test_a_record_that_corral_cannot_take_is_named(kind, record, cause):
    _, (line,) = imported((kind, record))

    assert "is left out" in line and cause in line


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (b"", "the header is cut short"),
        (b"\x01", "the header is not a map"),
        (state_of((JOB, job()))[:-1], "type 1 at byte 1 is cut short"),
        (state_of((99, "skipped"))[:-1], "type 99 at byte 1 is cut short"),
        (state_of((NODE, [])), "is not a map"),
        (b"\x80\x01\xc1", "is not msgpack"),
        (b"\x80\x01\x81\x90\x00", "is not msgpack"),
        (b"\x80\x01\xdd\xff\xff\xff\xff", "too large"),
        (b"\x80\x01" + b"\x91" * 5000, "too deeply nested"),
        (state_of((JOB, job(index=2**63 - 1))), "out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_state_is_refused_with_the_cause(state, cause):
    with pytest.raises(BadArchive, match=cause):
        read(archive_around(state))


def places(value):
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_no_value_in_any_field_breaks_the_import():
    host = node()
    web = job(group={"Networks": [{"DynamicPorts": [{"Label": "p"}]}], "Consul": {}}, Update={"Canary": 1})
    good = [(NODE, host), (JOB, web), (EVAL, evaluation(web)), (ALLOC, alloc(copy.deepcopy(web), host))]
    odd = [
        None,
        -1,
        0,
        2**64 - 1,
        1.5,
        True,
        "",
        "x",
        b"\xff" * 15,
        [],
        [None],
        [[]],
        {},
        {1: 2},
        {"a": None},
    ]
    random, outcomes = Random(0), []
    for container, key in list(places([record for _, record in good]))[1:]:
        original = container[key]
        for container[key] in random.sample(odd, 5):
            try:
                outcomes.append(len(imported(*good)[0].allocs))
            except BadArchive as error:
                assert "out of range" in str(error)
        container[key] = original
    assert set(outcomes) == {0, 1}


def test_a_periodic_job_goes_on_from_its_last_launch():
    nightly = job(Type="batch", Periodic={"Enabled": True, "Spec": "@daily"})

    state, report = imported(
        (JOB, nightly), (6, {"ID": "web", "Namespace": "default", "Launch": go_time(NOW_S)})
    )

    assert (state.summaries[WEB].last_launch_ns, report) == (NOW_NS, [])


@pytest.mark.parametrize("read_only", [False, True])
def test_a_job_that_writes_to_a_volume_arrives_stopped_with_its_blocks_in_force(read_only):
    volumes = {
        "v": {"Name": "v", "Type": "host", "Source": "data", "ReadOnly": read_only, "MountOptions": None}
    }
    group = {"Volumes": volumes, "Disconnect": {"LostAfter": 5, "Replace": None, "StopOnClientAfter": None}}

    stored = imported((JOB, job(group=group)))[0].job(("default", "web"))

    assert stored.stop is not read_only and stored.task_groups[0].on_disconnect.lost_after == 5
