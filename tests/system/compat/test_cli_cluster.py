"""The commands of Nomad's CLI for nodes, servers and all that is not a job."""

import asyncio
import json
import re

import pytest

from support.real_nomad import needs_nomad
from system.compat.steps import allocations, deployment
from system.compat.stories import corral_cluster, name_of, play, result_of
from system.compat.terminal import Terminal, block, update

pytestmark = needs_nomad

DATACENTERS = "steady", "drained", "stranded"


def only_in(*datacenters):
    return f"datacenters = {json.dumps(datacenters)}\n"


async def node_in(nomad, datacenter):
    return next(each for each in await nomad.get("nodes") if each["Datacenter"] == datacenter)


async def deploy(nomad, name, kind="service", **parts):
    await nomad(f"job run -detach {nomad.job_file(name, kind, **parts)}")
    await deployment(nomad, name, 0)
    (alloc,) = await allocations(nomad, name, running=1)
    return alloc


async def node_status(nomad):
    alloc = await deploy(nomad, "tenant", job=only_in("steady"))
    short, name = alloc["NodeID"][:8], alloc["NodeName"]
    await nomad("node status", f"{short} default steady {name} <none> false eligible ready")
    shown = "raw_exec\n\nNode Events", "Allocated Resources", "Host Resource Utilization"
    output = await nomad(f"node status {short}", *shown, f"{alloc['ID'][:8]} {short} g 0 run running")
    assert "rror" not in output
    await nomad(f"node status -verbose -stats {short}", "kernel.name = linux", "CPU Stats", "Memory Stats")
    await nomad("node status -self", "Nomad not running in client mode", code=1)  # as on a server of Nomad's
    own_port = (await nomad.get(f"node/{alloc['NodeID']}"))["HTTPAddr"]
    await nomad(f"node status -address http://{own_port} -self", f"Name = {name}", alloc["ID"][:8])


async def node_meta(nomad):
    node = await node_in(nomad, "steady")
    rule = block("constraint", attribute='"${meta.rack}"', value='"r7"')
    await nomad(f"job run -detach {nomad.job_file('racked', job=rule)}")
    await nomad.until("job/racked/summary", lambda found: found["Summary"]["g"]["Queued"] == 1)

    assert await nomad(f"node meta apply -node-id {node['ID'][:8]} rack=r7") == ""
    await allocations(nomad, "racked", running=1)
    await nomad(f"node meta read -node-id {node['ID'][:8]}", re.compile(r"Dynamic Meta\nrack = r7"))


async def drain_and_eligibility(nomad):
    await deploy(nomad, "resident", "system", job=only_in("drained"))
    alloc = await deploy(nomad, "mover", job=only_in("drained"))
    await nomad(f"job run -detach {nomad.job_file('mover', job=only_in('drained', 'steady'))}")
    await deployment(nomad, "mover", 1)
    node_id, short = alloc["NodeID"], alloc["NodeID"][:8]

    steps = f'Node "{node_id}" drain strategy set', f"Drain complete for node {node_id}"
    await nomad(f"node drain -enable -yes -m repair {short}", *steps, "All allocations on node")
    _, moved = await allocations(nomad, "mover", running=1, complete=1)
    assert moved["NodeID"] != node_id
    await nomad(f"node status {short}", "Drain = false", "Eligibility = ineligible", "Node drain complete")

    await nomad(f"node eligibility -enable {short}", "scheduling eligibility set: eligible for scheduling")
    await allocations(nomad, "resident", running=1, complete=1)
    await nomad(f"node eligibility -disable {short}", "scheduling eligibility set: ineligible for scheduling")


async def a_drain_with_nowhere_to_go(nomad):
    alloc = await deploy(nomad, "stuck", job=only_in("stranded"))
    short = alloc["NodeID"][:8]

    await nomad(f"node drain -enable -yes -detach {short}", "drain strategy set")
    await nomad.until(f"node/{alloc['NodeID']}", lambda node: node["LastDrain"]["Meta"])
    trouble = "Allocations have nowhere to go, and run on until the deadline: stuck.g[0]"
    await nomad(f"node status {short}", "Drain = true", trouble, f"{short} g 0 run running")
    await nomad(f"node eligibility -enable {short}", "409 (", "while it is draining", code=1)

    await nomad(f"node drain -disable -yes {short}", "drain strategy unset")
    await nomad(f"node status {short}", "Drain = false", "Eligibility = eligible", f"{short} g 0 run running")


async def node_pools(nomad):
    (nomad.folder / "pool.hcl").write_text(block('node_pool "gpu"', description='"The fast ones"'))
    file = nomad.job_file("trainer", "batch", job='node_pool = "gpu"\n' + block("parameterized"))
    await nomad(f"job run {file}", '400 (job "trainer" is in nonexistent node pool "gpu")', code=1)

    await nomad("node pool apply pool.hcl", 'Successfully applied node pool "gpu"')
    await nomad("node pool list", "\nall ", "\ndefault ", "gpu The fast ones")
    await nomad("node pool info gpu", "Name = gpu", "Description = The fast ones")
    await nomad("node pool nodes default", " steady node-0 ")
    await nomad(f"job run {file}", "Job registration successful")
    await nomad("node pool jobs gpu", "trainer batch/parameterized 50 running")

    await nomad("node pool delete gpu", "409 (", "has non-terminal jobs", code=1)
    await nomad.call("DELETE", "job/trainer")
    await nomad("node pool delete gpu", 'Successfully deleted node pool "gpu"')


async def servers(nomad):
    address = await nomad.get("status/leader")
    await nomad("server members", re.compile(r"server-0\.global 127\.0\.0\.1 \d+ alive true "))
    await nomad("operator raft list-peers", re.compile(f"server-0.* {address} leader true"))
    await nomad("operator autopilot health", "Healthy: true", "FailureTolerance: 0", address)


async def scheduler_configuration(nomad):
    await nomad("operator scheduler get-config", "Algorithm = binpack", "Preemption Batch Scheduler = false")
    await nomad("operator scheduler set-config -preempt-batch-scheduler=true", "configuration updated!")
    await nomad("operator scheduler get-config", "Algorithm = binpack", "Preemption Batch Scheduler = true")
    stale = "operator scheduler set-config -check-index 1 -scheduler-algorithm spread"
    await nomad(stale, "check-index 1 does not match", code=1)


async def namespaces(nomad):
    await nomad("namespace apply -description Ours team", 'Successfully applied namespace "team"')
    await nomad("namespace list", "default Default shared namespace", "team Ours")
    await nomad("namespace status team", "Name = team", "Description = Ours")
    file = nomad.job_file("theirs", "batch", job=block("parameterized"))
    await nomad(f"job run -namespace team {file}", "Job registration successful")
    await nomad("job status -namespace *", "theirs team batch/parameterized")
    await nomad("job status -namespace taem", '404 (Namespace not found: "taem")', code=1)

    await nomad("namespace delete team", "409 (", "non-terminal jobs", code=1)
    await nomad.call("DELETE", "job/theirs?namespace=team")
    await nomad("namespace delete team", 'Successfully deleted namespace "team"')


async def variables(nomad):
    assert json.loads(await nomad("var put -out json app/db user=me"))["Items"] == {"user": "me"}
    await nomad("var put app/db user=you", "Check-and-Set conflict", code=1)
    await nomad("var put -force -out table app/db user=you", "Path = app/db", "user = you")
    assert (await nomad("var get -item user app/db")).strip() == "you"
    await nomad("var list -out table app", "default app/db ")
    await nomad("var purge app/db", 'Successfully purged variable "app/db"')
    await nomad("var get app/db", "Variable not found", code=1)


async def services(nomad):
    port = "network {\n" + block('port "http"') + "}\n"
    service = block("service", name='"shop"', port='"http"', provider='"nomad"', tags='["blue"]')
    alloc = await deploy(nomad, "served", job=only_in("steady"), group=update() + port + service)

    await nomad("service list", "shop [blue]")
    row = rf"served 127\.0\.0\.1:\d+ \[blue\] {alloc['NodeID'][:8]} {alloc['ID'][:8]}"
    await nomad("service info shop", re.compile(row))


async def status_of_anything(nomad):
    alloc = await deploy(nomad, "sought", job=only_in("steady"))
    rollout = await nomad.get("job/sought/deployment")

    await nomad("status sough", "ID = sought", "Type = service")
    await nomad(f"status {alloc['ID'][:8]}", "Name = sought.g[0]")
    await nomad(f"status {alloc['NodeID'][:8]}", "DC = steady")
    await nomad(f"status {alloc['EvalID'][:8]}", "TriggeredBy = job-register")
    await nomad(f"status {rollout['ID'][:8]}", "Status = successful")
    await nomad("status nothing", 'Unable to resolve ID: "nothing"', code=1)


async def what_is_left_out(nomad):
    await nomad("volume status -type csi", "No CSI volumes")
    await nomad("plugin status -type csi", "501 (corral does not have CSI", code=1)
    await nomad("sentinel list", "501 (corral does not have Sentinel", code=1)
    await nomad("quota list", "501 (corral does not have quotas)", code=1)
    await nomad("job status -region mars", "400 (No path to region", code=1)


async def collection(nomad):
    await nomad(f"job run -detach {nomad.job_file('brief', 'batch', job=only_in('steady'), script='true')}")
    await nomad.until("job/brief", lambda job: job["Status"] == "dead")

    assert await nomad("system reconcile summaries") == ""
    await nomad("job status brief", "g 0 0 0 0 1 0 0")
    assert await nomad("system gc") == ""
    await nomad("job status brief", 'No job(s) with prefix or ID "brief" found', code=1)


async def snapshots(nomad):
    await nomad("var put kept a=b")
    await nomad("operator snapshot save state.snap", "State file written to state.snap")
    await nomad("var put later a=b")

    await nomad("operator snapshot restore state.snap", "Snapshot Restored")
    assert (await nomad("var list -out terse")).split() == ["kept"]


TOGETHER = (
    node_status,
    node_meta,
    drain_and_eligibility,
    a_drain_with_nowhere_to_go,
    node_pools,
    servers,
    scheduler_configuration,
    namespaces,
    variables,
    services,
    status_of_anything,
    what_is_left_out,
)
ALONE = collection, snapshots  # they would take away what the others look at


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    async def run(root):
        async with corral_cluster(root, DATACENTERS) as cluster:
            url, found = cluster.servers[0].url, {}
            for stories in (TOGETHER, *zip(ALONE)):
                found |= await play(stories, lambda story: Terminal(url, root / name_of(story)))
            return found

    return asyncio.run(run(tmp_path_factory.mktemp("cli")))


@pytest.mark.parametrize("story", TOGETHER + ALONE, ids=name_of)
def test_the_cli_prints_what_it_should(outcomes, story):
    result_of(outcomes[story])
