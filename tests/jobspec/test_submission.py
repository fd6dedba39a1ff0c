"""Defaults and validation, without a server."""

import json
import re

import msgspec
import pytest

from corral.fsm.commands import Refused
from corral.fsm.records.base import HOUR, MINUTE, SECOND
from corral.fsm.records.policies import MigrateStrategy, ReschedulePolicy, RestartPolicy, UpdateStrategy
from corral.jobspec.decoding import MAX_NESTING, MAX_OBJECTS
from corral.jobspec.findings import MAX_LISTED
from corral.jobspec.submission import read_submission
from support.api import group_json, job_json, task_json

GROUP = "Job.TaskGroups[0]"
TASK = f"{GROUP}.Tasks[0]"


def submit(job, **request):
    command, warnings, *_ = read_submission(json.dumps({"Job": job, **request}).encode())
    return command.job, warnings.splitlines()


def refusal(body):
    with pytest.raises(Refused) as refused:
        read_submission(body if isinstance(body, bytes) else json.dumps(body).encode())
    assert refused.value.kind == "invalid"
    return refused.value.message


def with_ports(static=(), dynamic=(), **network):
    ports = {
        "ReservedPorts": [{"Label": label, "Value": value} for label, value in static],
        "DynamicPorts": [{"Label": label} for label in dynamic],
    }
    return job_json(group={"Networks": [ports | network]})


def constrained(operand, left="${meta.rack}", right=""):
    return job_json(Constraints=[{"LTarget": left, "Operand": operand, "RTarget": right}])


def nested(depth):
    return [nested(depth - 1)] if depth else 1


def test_keys_match_in_any_case_but_a_users_own_keys_keep_theirs():
    task = {"name": "t", "DRIVER": "raw_exec", "config": {"command": "x"}, "env": {"Path": "a", "PATH": "b"}}
    job, warnings = submit({"id": "web", "taskgroups": [{"name": "g", "tasks": [task]}]})

    assert job.task_groups[0].tasks[0].env == {"Path": "a", "PATH": "b"}
    assert warnings == []


def test_null_and_blank_mean_the_default_but_a_count_of_zero_is_kept():
    job, _ = submit(
        job_json(count=0, Priority=0, Name=None, Type="", Datacenters=[], NodePool="", Meta={"a": None})
    )

    assert (job.name, job.priority, job.type, job.node_pool) == ("web", 50, "service", "default")
    assert (job.datacenters, job.meta, job.task_groups[0].count) == (("*",), {}, 0)


@pytest.mark.parametrize(
    ("kind", "restart", "reschedule", "update", "migrate"),
    [
        ("service", (2, 30 * MINUTE), (0, 0, 30 * SECOND, "exponential", HOUR, True), True, True),
        ("system", (2, 30 * MINUTE), None, True, False),
        ("batch", (3, 24 * HOUR), (1, 24 * HOUR, 5 * SECOND, "constant", 0, False), False, False),
        ("sysbatch", (3, 24 * HOUR), None, False, False),
    ],
)
def test_defaults_by_type(kind, restart, reschedule, update, migrate):
    (group,) = submit(job_json(Type=kind))[0].task_groups

    assert (
        group.restart_policy == group.tasks[0].restart_policy == RestartPolicy(*restart, 15 * SECOND, "fail")
    )
    assert group.reschedule_policy == (ReschedulePolicy(*reschedule) if reschedule else None)
    assert group.update == (UpdateStrategy() if update else None)
    assert group.migrate == (MigrateStrategy() if migrate else None)


def test_policies_are_inherited_field_by_field():
    job, _ = submit(
        job_json(
            Update={"Canary": 2, "MaxParallel": 3},
            Reschedule={"Delay": 7 * SECOND, "DelayFunction": "fibonacci"},
            Migrate={"MaxParallel": 4},
            group={
                "Update": {"Canary": 0, "AutoRevert": True},
                "ReschedulePolicy": {"Delay": 9 * SECOND},
                "RestartPolicy": {"Attempts": 5, "Mode": "delay"},
            },
            task={"RestartPolicy": {"Attempts": 1}},
        )
    )

    (group,) = job.task_groups
    assert group.update == UpdateStrategy(max_parallel=3, canary=0, auto_revert=True)
    assert group.reschedule_policy == ReschedulePolicy(delay=9 * SECOND, delay_function="fibonacci")
    assert group.migrate == MigrateStrategy(max_parallel=4)
    assert group.tasks[0].restart_policy == RestartPolicy(attempts=1, mode="delay")
    assert (job.update.max_parallel, job.update.stagger, job.update.canary) == (3, 30 * SECOND, 0)


@pytest.mark.parametrize(
    ("resources", "cpu", "cores"),
    [(None, 100, 0), ({"Cores": 0}, 100, 0), ({"Cores": 2}, 0, 2), ({"CPU": 1}, 1, 0)],
)
def test_cpu_is_filled_in_unless_cores_are_asked_for(resources, cpu, cores):
    asked = submit(job_json(task={"Resources": resources}))[0].task_groups[0].tasks[0].resources

    assert (asked.cpu, asked.cores, asked.memory_mb) == (cpu, cores, 300)


def test_a_blank_host_network_is_the_default_one():
    job, _ = submit(with_ports(DynamicPorts=[{"Label": "http", "HostNetwork": ""}]))

    assert job.task_groups[0].networks[0].dynamic_ports[0].host_network == "default"


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        *((kind, {}) for kind in ("service", "batch", "system", "sysbatch")),
        ("service", {"Update": {"Canary": 1}, "Migrate": {"MaxParallel": 2}}),
        ("system", {"Update": {"MaxParallel": 2}}),
    ],
)
def test_a_stored_job_submits_as_itself(kind, fields):
    job, warnings = submit(job_json(Type=kind, Payload="aGk=", **fields))
    stamps = {"Status": "running", "Stable": True, "Version": 7, "ModifyIndex": 9, "JobModifyIndex": 8}

    assert submit(json.loads(msgspec.json.encode(job)) | stamps) == (job, warnings)


@pytest.mark.parametrize(
    ("job", "path", "cause"),
    [
        (job_json(""), "Job.ID", "is missing"),
        (job_json("a\nb"), "Job.ID", '"a\\nb" holds a control character'),
        (job_json("a b"), "Job.ID", "space"),
        (job_json("a/../b"), "Job.ID", "could leave a folder"),
        (job_json("/etc"), "Job.ID", "could leave a folder"),
        (job_json("x" * 256), "Job.ID", "longer than 255"),
        (job_json(Name="\x1b[2J"), "Job.Name", "control character"),
        (job_json(Type="cron"), "Job.Type", "cron"),
        (job_json(Type=["batch"]), "Job.Type", "got `array`"),
        (job_json(Priority=101), "Job.Priority", "<= 100"),
        (job_json(Region="mars"), "Job.Region", "No path to region"),
        (job_json(Datacenters=[""]), "Job.Datacenters[0]", "is missing"),
        (job_json(Reschedule={"Delay": "5s"}), "Job.Reschedule.Delay", "got `str`"),
        (job_json(TaskGroups=[]), "Job.TaskGroups", "at least one group"),
        (job_json(TaskGroups=[None]), GROUP, "got `null`"),
        (job_json(TaskGroups=[group_json(), group_json()]), "Job.TaskGroups[1].Name", "duplicate"),
        (job_json(count=100_001), "Job.TaskGroups", "the limit is 100000"),
        (job_json(count=-1), f"{GROUP}.Count", ">= 0"),
        (job_json(group={"Name": ".."}), f"{GROUP}.Name", "could leave a folder"),
        (job_json(group={"Tasks": []}), f"{GROUP}.Tasks", "at least one task"),
        (job_json(group={"Tasks": [task_json()] * 2}), f"{GROUP}.Tasks[1].Name", "duplicate"),
        (job_json(group={"Tasks": [task_json(n, Leader=True) for n in "ab"]}), f"{GROUP}.Tasks", "Leader"),
        (job_json(task={"Lifecycle": {"Hook": "prestart"}}), f"{GROUP}.Tasks", "main task"),
        (
            job_json(group={"Tasks": [task_json(Lifecycle={"Hook": "before"}), task_json("main")]}),
            f"{TASK}.Lifecycle.Hook",
            "not one of prestart",
        ),
        (job_json(group={"RestartPolicy": {"Mode": "always"}}), f"{GROUP}.RestartPolicy.Mode", "fail, delay"),
        (job_json(task={"RestartPolicy": {"Mode": "always"}}), f"{TASK}.RestartPolicy.Mode", "fail, delay"),
        (job_json(Reschedule={"Attempts": 3}), f"{GROUP}.ReschedulePolicy", "Unlimited is true"),
        (job_json(Reschedule={"Delay": 0}), f"{GROUP}.ReschedulePolicy.Delay", "at least 1 s"),
        (job_json(Reschedule={"MaxDelay": 1}), f"{GROUP}.ReschedulePolicy.MaxDelay", "less than Delay"),
        (job_json(Reschedule={"DelayFunction": "x"}), f"{GROUP}.ReschedulePolicy.DelayFunction", "constant"),
        (job_json(Type="batch", Reschedule={"Interval": 0}), f"{GROUP}.ReschedulePolicy.Interval", "needed"),
        (with_ports(dynamic=[""]), f"{GROUP}.Networks[0].DynamicPorts[0].Label", "is missing"),
        (with_ports([("a", 80)], ["a"]), f"{GROUP}.Networks[0].DynamicPorts[0].Label", "duplicate"),
        (with_ports([("a", 80), ("b", 80)]), f"{GROUP}.Networks[0].ReservedPorts[1].Value", "duplicate"),
        (with_ports([("a", 0)]), f"{GROUP}.Networks[0].ReservedPorts[0].Value", "from 1"),
        (with_ports([("a", 65536)]), f"{GROUP}.Networks[0].ReservedPorts[0].Value", "<= 65535"),
        (job_json(task={"Name": "a/b"}), f"{TASK}.Name", "could leave a folder"),
        (job_json(task={"Name": "alloc"}), f"{TASK}.Name", "share"),
        (job_json(task={"Driver": None}), f"{TASK}.Driver", "is missing"),
        (job_json(task={"KillSignal": "USR1"}), f"{TASK}.KillSignal", 'did you mean "SIGUSR1"'),
        (job_json(task={"Env": {"A=B": "c"}}), f'{TASK}.Env["A=B"]', "without"),
        (job_json(task={"Resources": {"CPU": 1, "Cores": 1}}), f"{TASK}.Resources", "both CPU and Cores"),
        (job_json(task={"Resources": {"CPU": 0}}), f"{TASK}.Resources.CPU", "at least 1"),
        (job_json(task={"Resources": {"MemoryMB": 9}}), f"{TASK}.Resources.MemoryMB", "at least 10"),
        (job_json(task={"Config": {}}), f"{TASK}.Config.command", "is missing"),
        (job_json(task={"Config": {"command": "x", "arg": []}}), f'{TASK}.Config["arg"]', 'mean "args"'),
        (job_json(task={"Config": {"command": ["x"]}}), f"{TASK}.Config.command", "string"),
        (job_json(TaskGroups=[group_json(f"g{n}") for n in range(1001)]), "Job.TaskGroups", "limit is 1000"),
        (
            job_json(group={"Tasks": [task_json(f"t{n}") for n in range(101)]}),
            f"{GROUP}.Tasks",
            "limit is 100",
        ),
        (job_json(Spreads=[{"Attribute": "${meta.a}"}] * 101), GROUP, "limit is 100"),
        (job_json(task={"Config": {"command": "x", "args": "-v"}}), f"{TASK}.Config.args", "list of strings"),
        (
            job_json(task={"Config": {"command": "x", "args": [[1]]}}),
            f"{TASK}.Config.args",
            "list of strings",
        ),
        (job_json(task={"Schedule": {"n": 2**64}}), f"{TASK}.Schedule.n", "64 bits"),
        (job_json(UI=nested(MAX_NESTING + 1)), "Job.UI" + "[0]" * MAX_NESTING, "nested"),
        (constrained("~"), "Job.Constraints[0]", "unknown operator"),
        (constrained("regexp", right="("), "Job.Constraints[0]", "not a regular expression"),
        (constrained("distinct_hosts", right="yes"), "Job.Constraints[0]", "RTarget"),
        (constrained("distinct_property", right="0"), "Job.Constraints[0]", "1 or more"),
        (constrained("distinct_property", left=""), "Job.Constraints[0]", "LTarget"),
        (job_json(task={"Constraints": [{"Operand": "distinct_hosts"}]}), f"{TASK}.Constraints[0]", "group"),
        (job_json(Affinities=[{"LTarget": "${node.clas}"}]), "Job.Affinities[0]", "not a property"),
        (job_json(Affinities=[{"LTarget": "${node.class}", "Weight": 0}]), "Job.Affinities[0]", "Weight"),
        (job_json(Spreads=[{}]), "Job.Spreads[0]", "Attribute"),
        (
            job_json(Spreads=[{"Attribute": "${meta.a}", "SpreadTarget": [{"Value": "a"}] * 2}]),
            "Job.Spreads[0]",
            "duplicate",
        ),
        (
            job_json(
                Spreads=[
                    {"Attribute": "${meta.a}", "SpreadTarget": [{"Value": v, "Percent": 51} for v in "ab"]}
                ]
            ),
            "Job.Spreads[0]",
            "102 percent",
        ),
    ],
)
def test_a_fault_is_named_by_path_and_cause(job, path, cause):
    (line,) = refusal({"Job": job}).splitlines()

    assert line.startswith(f"{path}: ")
    assert cause in line


@pytest.mark.parametrize(
    "job",
    [
        job_json("parent/child-1"),
        job_json("gr\u00fc\u00dfe"),
        job_json(count=100_000),
        job_json(task={"Resources": {"MemoryMB": 10}, "KillSignal": "sigusr1"}),
        job_json(Reschedule={"Unlimited": False, "Delay": 0}),
        constrained("distinct_hosts", left=""),
        constrained("distinct_hosts", left="", right="false"),
        constrained("distinct_property"),
        constrained("distinct_property", right="2"),
        with_ports([("a", 80), ("b", 65535)], ["c"], Mode="host"),
    ],
)
def test_what_is_just_within_the_rules_passes_in_silence(job):
    assert submit(job)[1] == []


@pytest.mark.parametrize(
    ("body", "text"),
    [
        pytest.param(b"", "Request body is empty", id="empty"),
        pytest.param(b"{", "cannot be read", id="cut short"),
        pytest.param(b'{"Job": {"ID": "\xff"}}', "cannot be read", id="not UTF-8"),
        pytest.param(b'{"Job": {"ID": "\\ud800"}}', "cannot be read", id="half a surrogate pair"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"[]", "must be a JSON object", id="a list"),
        pytest.param({"Job": None}, "Job must be specified", id="no job"),
        pytest.param({"Job": 1}, "Job: Expected `object", id="a number for a job"),
        pytest.param({"Job": {"TaskGroups": [{}] * MAX_OBJECTS}}, "more than 100000 objects", id="many"),
        pytest.param({"Job": job_json(), "Region": "mars"}, "No path to region", id="region"),
    ],
)
def test_malformed_bodies(body, text):
    assert text in refusal(body)


def test_all_faults_come_at_once_up_to_a_limit():
    lines = refusal({"Job": job_json(Datacenters=[""] * (MAX_LISTED + 5))}).splitlines()

    assert lines[MAX_LISTED - 1].startswith(f"Job.Datacenters[{MAX_LISTED - 1}]")
    assert lines[MAX_LISTED:] == ["and 5 more"]


@pytest.mark.parametrize(
    ("job", "error"),
    [
        (job_json(Gang=True), 'Job.Gang: is only for jobs of Type "batch"'),
        (job_json(group={"BackoffLimit": 0}), f'{GROUP}.BackoffLimit: is only for jobs of Type "batch"'),
        (job_json(Type="batch", group={"Parallelism": 0}), f"{GROUP}.Parallelism: must be at least 1"),
        (job_json(Type="batch", SoleTenancy="yes"), 'Job.SoleTenancy: "yes" is not one of prefer, require'),
        (job_json(Type="batch", SuccessPolicy={"Operator": "most"}), '"most" is not one of all, any'),
        (job_json(Type="batch", SuccessPolicy={"Groups": ["gg"]}), 'no group "gg"; did you mean "g"?'),
        (job_json(Type="batch", Gang=True, count=2001), "2001 members would run at once; the limit is 2000"),
    ],
)
def test_a_batch_field_that_cannot_hold_is_refused(job, error):
    with pytest.raises(Refused, match=re.escape(error)):
        submit(job)
