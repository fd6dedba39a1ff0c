"""A job runs as written, or is refused. One that was stored with an ignored part runs on, and is marked."""

import json
from pathlib import Path

import pytest

from corral.fsm.commands import Refused, RegisterJob
from corral.fsm.levels import LEVEL_ATTRIBUTE
from corral.jobspec.findings import NO_EFFECT
from corral.jobspec.hcl.errors import SourceFile
from corral.jobspec.jobfile.reading import read_job
from corral.jobspec.submission import read_submission
from support.api import job_json
from support.legacy import unchecked_job

GROUP = "Job.TaskGroups[0]"
TASK, NETWORK, SERVICE = f"{GROUP}.Tasks[0]", f"{GROUP}.Networks[0]", f"{GROUP}.Services[0]"
CHECK = f"{SERVICE}.Checks[0]"
VOLUME = {"Volumes": {"data": {"Type": "csi", "Source": "redis"}}}


def warnings(job):
    return read_submission(json.dumps({"Job": job}).encode()).warnings.splitlines()


def group(**fields):
    return job_json(group=fields)


def task(**fields):
    return job_json(task=fields)


def network(**fields):
    return group(Networks=[fields])


def service(**fields):
    networks = [{"DynamicPorts": [{"Label": "http", "To": 8080}]}]
    return group(Networks=networks, Services=[{"Provider": "nomad", "PortLabel": "http", **fields}])


def check(**fields):
    return service(Checks=[{"Type": "http", **fields}])


def template(text="x", **fields):
    return task(Templates=[{"DestPath": "local/a", "EmbeddedTmpl": text, **fields}])


REFUSED = [
    (job_json(Multiregion={"Regions": [{"Name": "eu"}]}), "Job.Multiregion", "one region"),
    (job_json(**{"a\nb": 1}), 'Job["a\\nb"]', "unknown key"),
    (group(Cuont=0), f"{GROUP}.Cuont", 'unknown key; did you mean "Count"'),
    (
        group(**VOLUME),
        f'{GROUP}.Volumes["data"].Type',
        'no CSI; mount the storage on the node, and use type = "host"',
    ),
    (group(Consul={"Partition": "a"}), f"{GROUP}.Consul", "Consul Enterprise"),
    (
        network(DynamicPorts=[{"Label": "a", "Value": 80}]),
        f"{NETWORK}.DynamicPorts[0].Value",
        "ReservedPorts",
    ),
    (service(Provider="etcd"), f"{SERVICE}.Provider", "consul"),
    (service(Connect={}), f"{SERVICE}.Connect", "nomadService"),
    (service(TaggedAddresses={"wan": "a"}), f"{SERVICE}.TaggedAddresses", "Consul"),
    (service(PortLabel="htp"), f"{SERVICE}.PortLabel", 'no port "htp"'),
    (service(OnUpdate="ingore"), f"{SERVICE}.OnUpdate", "is not one of"),
    (check(PortLabel="htp"), CHECK, 'could never pass: the group\'s network has no port "htp"'),
    (check(Protocol="h2"), f"{CHECK}.Protocol", "http, https"),
    (check(TaskName="tt"), f"{CHECK}.TaskName", 'no task "tt"'),
    (task(Secrets=[{"Name": "a"}]), f"{TASK}.Secrets", "nomadVar"),
    (task(Schedule={"Cron": {}}), f"{TASK}.Schedule", "periodic"),
    (task(Config={"command": "a", "oom_score_adj": 5}), f"{TASK}.Config.oom_score_adj", "docker"),
    (task(Artifacts=[{"GetterSource": "hg::https://a.test/b"}]), f"{TASK}.Artifacts[0]", "only http://"),
    (template('{{ caLeaf "a" }}'), f"{TASK}.Templates[0].EmbeddedTmpl", "service mesh"),
    (template("{{ plugin }}"), f"{TASK}.Templates[0].EmbeddedTmpl", '"plugin" is not supported; use'),
    (job_json(Type="batch", Update={"MaxParallel": 1}), f"{GROUP}.Update", "no deployments"),
    (job_json(Update={"MaxParallel": 0, "Canary": 1}), f"{GROUP}.Update.Canary", "raise max_parallel"),
    (group(Update={"MaxParallel": 0, "AutoRevert": True}), f"{GROUP}.Update.AutoRevert", "no deployment"),
    (group(Update={"MaxParallel": 0, "AutoPromote": True}), f"{GROUP}.Update.AutoPromote", "no deployment"),
    (job_json(Type="batch", group={"Migrate": {}}), f"{GROUP}.Migrate", "moves only services"),
    (job_json(Type="system", Update={"Canary": 101}), f"{GROUP}.Update.Canary", "percentage"),
    (job_json(Type="system", Update={"Stagger": 10**12}), f"{GROUP}.Update.Stagger", "healthy_deadline"),
    (job_json(Type="system", Reschedule={"Unlimited": True}), f"{GROUP}.ReschedulePolicy", "restart"),
]


@pytest.mark.parametrize(("job", "path", "advice"), REFUSED, ids=[path for _, path, _ in REFUSED])
def test_a_part_that_would_be_ignored_is_refused_with_advice(job, path, advice):
    with pytest.raises(Refused) as refused:
        warnings(job)

    (line,) = refused.value.message.splitlines()
    assert line.startswith(f"{path}: ") and advice in line


@pytest.mark.parametrize(
    ("job", "path"),
    [
        (job_json(UI={"Description": "a"}), "Job.UI"),
        (network(MBits=10), f"{NETWORK}.MBits"),
        (task(Resources={"IOPS": 1}), f"{TASK}.Resources.IOPS"),
    ],
)
def test_a_hint_draws_a_warning(job, path):
    assert warnings(job) == [f"{path}: {NO_EFFECT}"]


@pytest.mark.parametrize(
    "job",
    [
        job_json(AllAtOnce=True, Futuristic=None, ConsulToken="", VaultToken="a", Multiregion=None),
        group(Volumes={}, PreventRescheduleOnLost=False, MaxClientDisconnect=0),
        group(Consul={"Namespace": "", "Cluster": "default", "Partition": ""}),
        group(Disconnect={"LostAfter": 0, "Replace": True, "Reconcile": "best_score"}),
        network(Mode="host", DNS={"Servers": None}),
        service(AddressMode="auto", Cluster="default", Namespace="default", OnUpdate="require_healthy"),
        check(Type="tcp", PortLabel="8080", AddressMode="host", SuccessBeforePassing=1, TaskName="t"),
        task(Identity={"Name": "default", "Audience": ["nomadproject.io"], "Env": False}, Identities=[]),
        task(Resources={"MemoryMB": 64, "MemoryMaxMB": 64}),
        task(Artifacts=[{"GetterSource": "https://a.test/b", "Chown": True}]),
        template(VaultGrace=0),
        group(Update={"MaxParallel": 0, "Canary": 0, "AutoRevert": False}),
        job_json(Type="system", group={"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}),
    ],
)
def test_what_only_says_what_corral_does_passes_in_silence(job):
    assert warnings(job) == []


async def test_validate_plan_and_run_refuse_alike(api):
    body = {"Job": group(**VOLUME)}

    (line,) = (await api.put("validate/job", body))["ValidationErrors"]
    replies = [await api.call("PUT", path, body) for path in ("job/web/plan", "jobs", "job/web")]

    assert line.startswith(f'{GROUP}.Volumes["data"].Type: is not supported')
    assert [(each.status, each.text) for each in replies] == [(400, line)] * 3
    assert await api.get("jobs") == []


async def test_a_driver_is_refused_until_some_node_has_it(api):
    body, line = {"Job": task(Driver="qemu")}, f'{TASK}.Driver: no node has the driver "qemu"; use docker'
    await api.add_node()

    assert (await api.put("validate/job", body))["Error"].startswith(line)
    assert (await api.call("PUT", "jobs", body)).text.startswith(line)
    await api.add_node("n2", Drivers={"qemu": {"Detected": True, "Healthy": True}})
    assert (await api.call("PUT", "jobs", body)).status == 200


async def test_a_stored_job_runs_on_and_is_marked_until_it_has_a_new_version(api):
    await api.add_node()
    await api.server.write(RegisterJob(unchecked_job(group={"Volumes": 5})))
    await api.run_job("plain")

    await api.settled((await api.put("job/web/scale", {"Target": {"Group": "g"}, "Count": 2}))["EvalID"])
    stored = await api.get("job/web")

    assert len(await api.get("job/web/allocations")) == 2 and stored["TaskGroups"][0]["Volumes"] == 5
    assert [line.partition(":")[0] for line in stored["NeedsNewVersion"]] == [f"{GROUP}.Volumes"]
    assert await api.ids("jobs?filter=NeedsNewVersion+is+not+empty") == ["web"]
    assert (
        await api.call("PUT", "jobs", {"Job": stored})
    ).text == f"{GROUP}.Volumes: Expected `object`, got `int`"

    stored["TaskGroups"][0]["Volumes"] = None
    await api.put("jobs", {"Job": stored})
    reverted = await api.call("PUT", "job/web/revert", {"JobVersion": 0})

    assert (await api.get("job/web"))["NeedsNewVersion"] == []
    assert reverted.status == 400 and f"{GROUP}.Volumes: the release that stored" in reverted.text


async def test_a_stored_parent_still_makes_children(api):
    fields = {"Type": "batch", "task": {"Schedule": {}}}
    await api.server.write(RegisterJob(unchecked_job("asked", ParameterizedJob={}, **fields)))
    await api.server.write(RegisterJob(unchecked_job("timed", Periodic={"Spec": "@yearly"}, **fields)))

    assert (await api.put("job/asked/dispatch", {}))["EvalID"]
    assert (await api.put("job/timed/periodic/force", {}))["EvalID"]


async def test_work_that_needs_a_newer_agent_waits_for_one(api):
    await api.add_node("old", Attributes={"corral.version": "0.1.0"})

    await api.run_job(task={"Resources": {"SecretsMB": 4}})
    stored = await api.get("job/web")
    again = await api.put("jobs", {"Job": stored})

    assert await api.get("job/web/allocations") == [] and stored["NeedsNewVersion"] == []
    assert "an agent below feature level 2" in json.dumps(await api.get("job/web/explain"))
    assert again["JobModifyIndex"] == stored["JobModifyIndex"]
    await api.add_node("new", Attributes={LEVEL_ATTRIBUTE: "2"})
    assert [each["NodeName"] for each in await api.until("job/web/allocations", bool)] == ["new"]


@pytest.mark.parametrize(("secrets_mb", "faults"), [(64, 0), (65, 1)])
async def test_secrets_must_fit_in_the_tasks_memory(api, secrets_mb, faults):
    job = job_json(task={"Resources": {"MemoryMB": 64, "SecretsMB": secrets_mb}})

    answer = await api.put("validate/job", {"Job": job})

    assert len(answer["ValidationErrors"] or ()) == answer["Error"].count("is more than MemoryMB") == faults
    assert answer["Warnings"] == ""


async def test_a_stored_job_is_not_held_to_newer_agents(api):
    await api.add_node("old", Attributes={"corral.version": "0.1.0"})
    receipt = await api.server.write(RegisterJob(unchecked_job(task={"Resources": {"SecretsMB": 4}})))
    await api.settled(receipt.eval_id)

    assert len(await api.get("job/web/allocations")) == 1
    assert (
        "SecretsMB: the release that stored this version ignored it"
        in (await api.get("job/web"))["NeedsNewVersion"][0]
    )


@pytest.mark.parametrize(
    ("path", "body", "fault"),
    [
        ("jobs", {"Job": job_json(), "EnforceIndx": True}, 'did you mean "EnforceIndex"'),
        ("job/web/scale", {"Target": {"Group": "g"}, "Cuont": 3}, 'did you mean "Count"'),
        ("job/web/dispatch", {"Paylod": "aGk="}, 'did you mean "Payload"'),
        ("namespace/a", {"Quota": "small"}, "no quotas"),
        ("namespace/a", {"VaultConfiguration": {"Allowed": ["a"]}}, "one Vault"),
        ("namespace/a", {"Capabilitis": {"DisabledTaskDrivers": ["a"]}}, 'did you mean "Capabilities"'),
        ("node/pool/a", {"SchedulerConfiguration": {"SchedulerAlgorithm": "fast"}}, "SchedulerAlgorithm"),
        ("operator/scheduler/configuration", {"RejectJobRegistraton": True}, "unknown key"),
        ("deployment/pause/a", {"Paused": True}, 'did you mean "Pause"'),
    ],
)
async def test_other_requests_are_refused_for_what_would_be_ignored(api, path, body, fault):
    reply = await api.call("PUT", path, body)

    assert reply.status == 400 and fault in reply.text


def test_the_examples_and_the_starter_file_pass_in_silence():
    root = Path(__file__).parents[2]
    files = [*root.glob("examples/**/*.nomad.hcl"), root / "cli/commands/job/starter.nomad.hcl"]
    files += [each for each in root.glob("examples/**/*.json") if '"TaskGroups"' in each.read_text()]

    assert len(files) > 8
    for file in files:
        assert (
            warnings(read_job(SourceFile(file.name, file.read_text()), folder=file.parent).request["Job"])
            == []
        ), file
