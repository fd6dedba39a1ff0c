"""The job, deployment, eval and alloc commands of Nomad's CLI, on a real server and real agents."""

import asyncio
import json
import re

import pytest

from corral.jobspec.meta_fields import FIELDS
from support.processes import PATIENCE_S
from support.real_nomad import needs_nomad
from system.compat.steps import allocations, canary_is_healthy, deployment
from system.compat.stories import corral_cluster, name_of, play, result_of
from system.compat.terminal import Terminal, block, end, update

pytestmark = needs_nomad

FINISHED = 'finished with status "complete"'
SUCCESSFUL = "Deployment completed successfully"
CHANGED = block("env", A='"b"')


async def a_service_from_plan_to_purge(nomad):
    file = nomad.job_file("web", group="count = 2\n" + update())
    await nomad(f"job validate {file}", "Job validation successful")
    plan = '+ Job: "web"', '+ Task Group: "g" (2 create)', "All tasks successfully allocated"
    await nomad(f"job plan {file}", *plan, "Job Modify Index: 0", code=1)
    ran = await nomad(f"job run -check-index 0 {file}", FINISHED, SUCCESSFUL, "g 2 2 2 0 ")
    assert "Warning" not in ran
    await nomad(f"job run -check-index 0 {file}", "job already exists", "Job not updated", code=1)
    await nomad(f"job plan {file}", 'Task Group: "g" (2 ignore)')

    await nomad("job status", "web service 50 running")
    await nomad("job status web", "Status = running", "g 0 0 2 0 0 0 0", SUCCESSFUL, " g 0 run running")
    assert json.loads(await nomad("job inspect web"))["Job"]["TaskGroups"][0]["Count"] == 2
    await nomad("job inspect -hcl web", 'job "web" {', "count = 2")
    assert (await nomad("job allocs web")).count(" g 0 run running") == 2
    await nomad("job deployments web", f"web 0 successful {SUCCESSFUL}")
    await nomad("job eval web", 'Evaluation triggered by job "web"', FINISHED)

    await nomad("job stop web", FINISHED)
    await nomad("job status web", "Status = dead (stopped)")
    await nomad("job start web", FINISHED, SUCCESSFUL)
    await allocations(nomad, "web", running=2, complete=2)
    await nomad("job stop -purge web", FINISHED)
    await nomad("job status web", 'No job(s) with prefix or ID "web" found', code=1)


async def versions_of_a_job(nomad):
    await nomad(f"job run -detach {nomad.job_file('shop')}", "Job registration successful", "Evaluation ID: ")
    await deployment(nomad, "shop", 0)
    await nomad("job tag apply -name first -description works shop", 'Job version 0 tagged with name "first"')

    file = nomad.job_file("shop", task=CHANGED)
    replaced = (
        '+/- Task Group: "g" (1 create/destroy update)',
        '+ Env[A]: "b"',
        "forces create/destroy update",
    )
    await nomad(f"job plan {file}", *replaced, code=1)
    await nomad(f"job run {file}", SUCCESSFUL)
    await nomad("job history -p shop", "Version = 1\nStable = true", '+ Env[A]: "b"', "Tag Name = first")

    await nomad("job revert shop 1", "can't revert to current version", code=1)
    await nomad("job revert shop first", FINISHED, "Job Version = 2", SUCCESSFUL)
    await nomad("job tag unset -name first shop", 'removed from job "shop"')
    assert "Tag Name" not in await nomad("job history shop", "Version = 2")


async def scaling(nomad):
    file = nomad.job_file("pool", group=update() + block("scaling", min=1, max=3))
    await nomad(f"job run -detach {file}")
    await deployment(nomad, "pool", 0)

    assert "Warning" not in await nomad("job scale pool 2", FINISHED, SUCCESSFUL, "g 2 2 2 0 ")
    await nomad(
        "job scale pool 4", "400 (group count was greater than scaling policy maximum: 4 > 3)", code=1
    )
    await nomad("job scaling-events -verbose pool", "g 2 1 false submitted using the Nomad CLI")


async def canary_waits(nomad, name):
    await nomad(f"job run -detach {nomad.job_file(name, group=update(canary=1))}")
    await deployment(nomad, name, 0)
    await nomad(f"job run -detach {nomad.job_file(name, group=update(canary=1), task=CHANGED)}")
    return (await canary_is_healthy(nomad, name))["ID"][:8]


async def a_deployment_is_paused_and_promoted(nomad):
    short = await canary_waits(nomad, "front")
    waiting = "Deployment is running but requires manual promotion"
    await nomad("deployment list", f"{short} front 1 running {waiting}")
    await nomad(f"deployment status {short}", f"Description = {waiting}", "g false 1 1 1 1 0 ")

    await nomad(f"deployment pause {short}", re.compile(f'Deployment "{short}.*" paused'))
    await nomad(f"deployment status {short}", "Status = paused")
    await nomad(f"deployment resume -detach {short}", re.compile(f'Deployment "{short}.*" resumed'))
    await nomad(f"deployment promote {short}", FINISHED, SUCCESSFUL, "g true 1 1 1 1 0 ")
    await nomad(f"deployment promote {short}", "can't promote terminal deployment", code=1)


async def a_job_is_promoted(nomad):
    await canary_waits(nomad, "back")
    await nomad("job promote back", FINISHED, "Job Version = 1", SUCCESSFUL)
    await allocations(nomad, "back", running=1, complete=1)


async def a_deployment_is_failed(nomad):
    short = await canary_waits(nomad, "doubted")
    await nomad(f"deployment fail -detach {short}", re.compile(f'Deployment "{short}.*" failed'))
    await nomad(f"deployment status {short}", "Status = failed", "Deployment marked as failed")
    old, _ = await allocations(nomad, "doubted", running=1, complete=1)
    assert old["ClientStatus"] == "running"


async def a_canary_that_crashes_is_rolled_back_at_once(nomad):
    once = block("restart", attempts=0)
    await nomad(f"job run -detach {nomad.job_file('risky', group=update(auto_revert='true') + once)}")
    await deployment(nomad, "risky", 0)

    slow = update(canary=1, auto_revert="true", min_healthy_time='"100s"')
    file = nomad.job_file("risky", group=slow + once, script="exit 3")
    failure = re.compile(r"canary risky\.g\[0\] failed .*Exit Code: 3.* rolling back to job version 0")
    await nomad(f"job run {file}", failure, "Job Version = 2", SUCCESSFUL, code=1)


async def a_system_job(nomad):
    await nomad(f"job run {nomad.job_file('agent', 'system')}", SUCCESSFUL, "g 2 2 2 0 ")
    await nomad("job scale agent 2", "400 (", "can only be scaled between 0 and 1", code=1)


async def dispatching(nomad):
    file = nomad.job_file(
        "encode",
        "batch",
        job=block("parameterized", meta_required='["who"]'),
        task=block("dispatch_payload", file='"input"'),
        script="echo $NOMAD_META_who; cat $NOMAD_TASK_DIR/input",
    )
    await nomad(f"job run {file}", "Job registration successful")
    (nomad.folder / "payload").write_text("a film")

    command = "job dispatch -meta who=me -idempotency-token once encode payload"
    child = re.search(r"Dispatched Job ID = (encode/dispatch-\S+)", await nomad(command, FINISHED))[1]
    (alloc,) = await allocations(nomad, child, complete=1)
    await nomad(f"alloc logs {alloc['ID']}", "me\na film")
    await nomad(command, child)
    await nomad("job status encode", "Parameterized = true", "Dead\n0 0 1", f"{child} dead")
    await nomad("job dispatch encode", "400 (Dispatch did not provide required meta keys: [who])", code=1)


async def a_periodic_job(nomad):
    file = nomad.job_file("report", "batch", job=block("periodic", crons='["0 0 1 1 * 2099"]'), script="true")
    await nomad(f"job plan {file}", "(1 create)", "next periodic launch would be at 2099-01-01", code=1)
    await nomad(f"job run {file}", "Job registration successful", "Approximate next launch time: 2099-01-01")
    await nomad("job periodic force report", 'Evaluation triggered by job "report/periodic-', FINISHED)
    await nomad.until("job/report/summary", lambda found: found["Children"]["Dead"] == 1)
    await nomad("job status report", "Next Periodic Launch = 2099", re.compile(r"report/periodic-\d+ dead"))


async def a_job_that_does_not_fit(nomad):
    file = nomad.job_file("huge", "batch", memory=10**8)
    exhausted = 'Dimension "memory" exhausted on 2 nodes'
    await nomad(f"job run {file}", exhausted, "waiting for additional capacity", code=2)
    await nomad(f"job plan {file}", exhausted, re.compile(r"waits for 1 of 1: .*\d+ MB.* would hold 0"))

    first, blocked = sorted(await nomad.get("job/huge/evaluations"), key=lambda each: "PreviousEval" in each)
    await nomad("eval list -job huge", f"{blocked['ID'][:8]} 50 queued-allocs huge default <none> blocked")
    await nomad(f"eval status {first['ID'][:8]}", "Status = complete", exhausted, blocked["ID"][:8])


async def mistakes_in_a_job(nomad):
    file = nomad.folder / nomad.job_file("typo")
    file.write_text(file.read_text().replace("command", "comand"))
    await nomad(
        "job validate typo.hcl", "Job validation errors", re.compile("comand.*did you mean.*command"), code=1
    )
    await nomad("job run typo.hcl", "400 (", "comand", code=1)
    await nomad("job plan typo.hcl", "400 (", "comand", code=255)


async def looking_into_an_allocation(nomad):
    port = "network {\n" + block('port "http"') + "}\n"
    script = "echo out; echo err >&2; echo kept > $NOMAD_TASK_DIR/note; exec sleep 150"
    await nomad(f"job run -detach {nomad.job_file('seen', group=update() + port, script=script)}")
    await deployment(nomad, "seen", 0)
    (alloc,) = await allocations(nomad, "seen", running=1)
    short = alloc["ID"][:8]
    await nomad.until(f"client/fs/cat/{alloc['ID']}?path=t/local/note", bool)

    shown = "Client Status = running", "Deployment Health = healthy", "*http yes 127.0.0.1:", "Task started"
    await nomad(f"alloc status {short}", *shown, re.compile(r"\d+/10 MHz .*/16 MiB 300 MiB"))
    await nomad(f"alloc status -verbose -stats {short}", "Evaluated Nodes = 2", "Memory Stats", "CPU Stats")
    await nomad(f"eval status {alloc['EvalID'][:8]}", "TriggeredBy = job-register", short)
    assert await nomad(f"alloc logs {short}") == "out\n"
    assert await nomad(f"alloc logs -stderr {short} t") == "err\n"
    await nomad(f"alloc fs {short}", " alloc/\n", " t/\n")
    await nomad(f"alloc fs -stat {short} t/local/note", "5 B")
    assert await nomad(f"alloc fs {short} t/local/note") == "kept\n"
    await nomad(f"alloc fs {short} t/local/none", "404 (", code=1)
    assert await nomad(f"alloc exec -i=false {short} cat local/note") == "kept\n"


async def following_both_logs(nomad):
    """The CLI starts at their ends, so the task keeps writing."""
    file = nomad.job_file("talker", script="while sleep 0.2; do echo out; echo err >&2; done")
    await nomad(f"job run -detach {file}")
    (alloc,) = await allocations(nomad, "talker", running=1)

    following = await nomad.start(f"alloc logs -f {alloc['ID'][:8]}")
    try:
        async with asyncio.timeout(PATIENCE_S):
            lines = set()
            while not lines >= {b"out\n", b"err\n"}:
                lines.add(line := await following.stdout.readline())
                assert line, lines
    finally:
        await end(following)
    await nomad.call("DELETE", "job/talker")


async def acting_on_an_allocation(nomad):
    script = "trap 'echo caught' USR1; echo up; while true; do sleep 150 & wait; done"
    await nomad(f"job run -detach {nomad.job_file('poked', script=script)}")
    await deployment(nomad, "poked", 0)
    (alloc,) = await allocations(nomad, "poked", running=1)
    short = alloc["ID"][:8]

    async def has_printed(text):
        log = f"client/fs/cat/{alloc['ID']}?path=alloc/logs/t.stdout.0"
        await nomad.until(log, lambda found: found == text)

    await has_printed("up\n")
    assert await nomad(f"alloc signal -s USR1 {short}") == ""
    await has_printed("up\ncaught\n")
    await nomad(f"alloc signal -s SIGWHAT {short}", "400 (", "SIGWHAT", code=1)
    assert await nomad(f"alloc restart {short}") == ""
    await has_printed("up\ncaught\nup\n")
    await nomad("job restart -yes poked", "Restarting 1 allocation", "Job restarted successfully")
    await has_printed("up\ncaught\nup\nup\n")

    await nomad(f"alloc stop {short}", FINISHED, "created: node")
    await allocations(nomad, "poked", running=1, complete=1)
    await nomad("job restart -yes -reschedule poked", "Rescheduling allocation", "Job restarted successfully")
    await allocations(nomad, "poked", running=1, complete=2)


async def corrals_own_fields_as_meta_keys(nomad):
    job = 'meta = { "corral.gang" = true, "corral.colocate" = "${node.datacenter}", team = "red" }'
    group = "count = 3\n" + block("meta", corral_parallelism=2, corral_max_run_duration='"1h"')
    file = nomad.job_file("keys", "batch", job=job, group=group)
    await nomad(f"job run {file}", FINISHED)
    await allocations(nomad, "keys", running=2)
    stored = await nomad.get("job/keys")
    assert (stored["Gang"], stored["Meta"]) == (True, {"team": "red"})
    assert stored["Colocate"] == {"Attribute": "${node.datacenter}", "Mode": "require"}
    assert stored["TaskGroups"][0]["MaxRunDuration"] == 3600 * 10**9
    await nomad(f"job plan {file}", 'Task Group: "g" (2 ignore)')
    await nomad("job stop -purge keys")

    typo = nomad.job_file("keys", "batch", task=block("meta", corral_fractoin=0.5))
    await nomad(f"job validate {typo}", "corral_fractoin", '"fraction"', code=1)


EVERY_KEY = """
job "every" {
  type = "batch"
  meta {
    corral_after          = "first, second:any"
    corral_gang           = true
    corral_sole_tenancy   = "prefer"
    corral_deadline       = "2h"
    corral_success_policy = "any"
    corral_success_groups = "g"
    corral_unix_user      = "nobody"
    corral_colocate       = "${meta.rack}"
    corral_colocate_mode  = "prefer"
  }
  group "g" {
    count = 3
    meta {
      corral_parallelism      = 2
      corral_backoff_limit    = 4
      corral_max_run_duration = "1h"
      corral_warn_before      = "1m"
      corral_warn_signal      = "SIGUSR1"
      corral_retry_on_timeout = true
      corral_numa_scope       = "group"
    }
    task "t" {
      driver = "raw_exec"
      config { command = "true" }
      meta {
        corral_numa_policy = "restricted"
        corral_full_cores  = true
        corral_fraction    = 0.25
      }
      resources {
        cores = 2
        device "gpu" {}
      }
    }
  }
}
"""


async def every_meta_key(nomad):
    assert {*re.findall(r"corral_(\w+)", EVERY_KEY)} == FIELDS.keys()
    (nomad.folder / "every.hcl").write_text(EVERY_KEY)
    await nomad("job run every.hcl", 'has no job "first"', code=1)
    for name in ("first", "second"):
        await nomad(f"job run {nomad.job_file(name, 'batch')}", FINISHED)

    await nomad("job run every.hcl")

    job = await nomad.get("job/every")
    (group,), minute = job["TaskGroups"], 60 * 10**9
    after = [{"Job": "first", "Outcome": "succeeded"}, {"Job": "second", "Outcome": "any"}]
    assert (job["After"], job["Awaited"], job["Status"]) == (after, after, "pending")
    assert (job["Gang"], job["SoleTenancy"], job["Deadline"]) == (True, "prefer", 120 * minute)
    assert (job["SuccessPolicy"], job["UnixUser"]) == ({"Operator": "any", "Groups": ["g"]}, "nobody")
    assert job["Colocate"] == {"Attribute": "${meta.rack}", "Mode": "prefer"}
    assert (group["Parallelism"], group["BackoffLimit"], group["NUMAScope"]) == (2, 4, "group")
    assert (group["MaxRunDuration"], group["RetryOnTimeout"]) == (60 * minute, True)
    assert (group["WarnBefore"], group["WarnSignal"]) == (minute, "SIGUSR1")
    resources = group["Tasks"][0]["Resources"]
    assert (resources["NUMA"]["Policy"], resources["NUMA"]["FullCores"]) == ("restricted", True)
    assert resources["Devices"][0]["Fraction"] == 0.25
    await nomad("job status every", "Status = pending")
    await nomad("job stop -purge every first second")


STORIES = (
    corrals_own_fields_as_meta_keys,
    every_meta_key,
    a_service_from_plan_to_purge,
    versions_of_a_job,
    scaling,
    a_deployment_is_paused_and_promoted,
    a_job_is_promoted,
    a_deployment_is_failed,
    a_canary_that_crashes_is_rolled_back_at_once,
    a_system_job,
    dispatching,
    a_periodic_job,
    a_job_that_does_not_fit,
    mistakes_in_a_job,
    looking_into_an_allocation,
    following_both_logs,
    acting_on_an_allocation,
)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    async def run(root):
        async with corral_cluster(root, ("dc1", "dc1")) as cluster:
            return await play(STORIES, lambda story: Terminal(cluster.servers[0].url, root / name_of(story)))

    return asyncio.run(run(tmp_path_factory.mktemp("cli")))


@pytest.mark.parametrize("story", STORIES, ids=name_of)
def test_the_cli_prints_what_it_should(outcomes, story):
    result_of(outcomes[story])
