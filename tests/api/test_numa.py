import msgspec
import pytest

from corral.cli.show.numa_map import devices_held
from support.api import group_json, job_json, node_json, task_json
from support.machines import gpus, numa_node

GPU = [{"Name": "gpu"}]


def hardware(**fields):
    return msgspec.json.decode(msgspec.json.encode(numa_node(**fields).node_resources))


def asking(**resources):
    return {"task": {"Resources": {"MemoryMB": 1024, **resources}}}


async def test_an_allocation_shows_its_cores_memory_and_devices(api):
    await api.add_node(resources=hardware(devices=[gpus(1)]))
    numa = {"Affinity": "require", "Devices": ["gpu"]}

    receipt = await api.put("jobs", {"Job": job_json(**asking(Cores=2, Devices=GPU, NUMA=numa))})

    await api.settled(receipt["EvalID"])
    (alloc,) = await api.get("allocations?resources=true")
    task = alloc["AllocatedResources"]["Tasks"]["t"]
    assert (task["Cpu"]["ReservedCores"], task["NUMA"]) == ([8, 9], {"Nodes": [1], "MemoryMB": [1024]})
    assert task["Devices"] == [{"Vendor": "nvidia", "Type": "gpu", "Name": "t4", "DeviceIDs": ["t4-0"]}]
    assert receipt["Warnings"] == ""


async def test_the_shares_of_a_gpu_show_in_its_allocations_and_on_its_node(api):
    await api.add_node(resources=hardware(devices=[gpus(0, 1)]))
    job = job_json(count=2, **asking(Devices=[{"Name": "gpu", "Fraction": 0.3}]))

    await api.settled((await api.put("jobs", {"Job": job}))["EvalID"])

    allocs = sorted(await api.get("allocations?resources=true"), key=lambda each: each["Name"])
    node, page = [await api.get(f"{path}/{allocs[0]['NodeID']}") for path in ("node", "ui/node")]
    assert allocs[0]["AllocatedResources"]["Tasks"]["t"]["Devices"][0]["Fraction"] == 0.3
    assert (page["Used"]["Devices"], [each["Fractions"] for each in page["Holdings"]]) == (0.6, [[0.3]] * 2)
    assert [(each["Given"], each["Holders"]) for each in devices_held(node, allocs)] == [
        ("0.6 of 1", ["web.g[0] (0.3)", "web.g[1] (0.3)"]),
        ("0 of 1", []),
    ]


def group_of(*blocks, **fields):
    tasks = [task_json(f"t{n}", Resources={"Cores": 1, "NUMA": block}) for n, block in enumerate(blocks)]
    return {"TaskGroups": [group_json(Tasks=tasks, **fields)]}


@pytest.mark.parametrize(
    ("job", "field", "advice"),
    [
        (asking(NUMA={"Affinity": "require"}), "NUMA", "set Cores in place of CPU"),
        (asking(Cores=1, NUMA={"Policy": "restrict"}), "NUMA.Policy", 'did you mean "restricted"'),
        (asking(Cores=1, NUMA={"Affinity": "must"}), "NUMA.Affinity", "none, prefer, require"),
        (asking(Cores=1, NUMA={"Affinity": "prefer", "Policy": "none"}), "NUMA", "keep one"),
        (
            asking(Cores=1, NUMA={"Affinity": "require", "Devices": ["gpu"]}),
            "Devices[0]",
            "add a device request",
        ),
        (
            asking(Cores=1, Devices=GPU, NUMA={"Affinity": "prefer", "Devices": ["gpu"]}),
            "Devices",
            '"require"',
        ),
        (asking(Devices=[{"Name": "nvidia/"}]), "Devices[0].Name", "vendor/type"),
        (asking(Devices=[{"Name": "gpu", "Count": 0}]), "Devices[0].Count", "at least 1"),
        (
            asking(Devices=[{"Name": "gpu", "Constraints": [{"LTarget": "${meta.a}"}]}]),
            "Constraints[0]",
            "${device",
        ),
        ({"group": {"NUMAScope": "pod"}}, "NUMAScope", "task, group"),
        ({"group": {"NUMAScope": "group"}}, "NUMAScope", "needs a task with Cores"),
        (
            group_of({"Affinity": "require"}, {"Policy": "numeric"}, NUMAScope="group"),
            "NUMAScope",
            "on one only",
        ),
    ],
)
async def test_a_bad_request_is_refused_with_its_fix(api, job, field, advice):
    reply = await api.call("PUT", "jobs", {"Job": job_json(**job)})

    assert reply.status == 400 and reply.text.partition(": ")[0].endswith(field) and advice in reply.text
    assert await api.get("jobs") == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r, t: t.update(Nodes=[1, 0]), "must ascend"),
        (lambda r, t: t.update(NodeMemoryMB=[1]), "must have 2 entries"),
        (
            lambda r, t: t["Cores"][-1].update(SocketID=0, PhysicalCoreID=0),
            "siblings are on another NUMA node",
        ),
        (
            lambda r, t: r["Devices"][0]["Instances"][0]["Locality"].update(NUMANode=5),
            "5 is not in the topology",
        ),
        (lambda r, t: r["Devices"][0]["Instances"][0].update(ID="t4-1"), 'duplicate device "t4-1"'),
        (lambda r, t: r["Devices"].append(r["Devices"][0]), "duplicate model"),
    ],
)
async def test_an_inconsistent_topology_is_refused(api, spoil, cause):
    resources = hardware(devices=[gpus(0, 1)])
    spoil(resources, resources["Processors"]["Topology"])

    reply = await api.call("PUT", "nodes", {"Node": node_json(resources=resources)})

    assert reply.status == 400 and cause in reply.text


async def test_explain_counts_each_rule_and_names_the_closest_nodes(api):
    rack = {"Meta": {"rack": "r1"}}
    await api.add_node("node-3", resources=hardware(), **rack)
    await api.add_node("small", resources=hardware(cores=(2, 2)), **rack)
    await api.add_node("wrong-rack", resources=hardware(cores=(16, 16)), Meta={"rack": "r2"})
    await api.add_node("elsewhere", NodePool="gpu")
    rule = {"LTarget": "${meta.rack}", "RTarget": "r1"}
    await api.run_job(count=2, Constraints=[rule], **asking(Cores=12, NUMA={"Affinity": "require"}))

    answer = await api.get("job/web/explain")

    group = answer["Groups"]["g"]
    removed = {each["Rule"]: each["Nodes"] for each in group["Removed"]}
    assert removed == {'node pool "default"': 1, "${meta.rack} = r1": 1, "numa-cores": 1, "cores": 1}
    assert [each["Lacks"] for each in group["Closest"]] == [
        "needs 12 cores on one NUMA node; node-3 has 8 + 8 free",
        "needs 12 cores; small has 4 free",
        "needs ${meta.rack} = r1; wrong-rack has 'r2'",
    ]
    assert (group["Queued"], group["NodesWithRoom"], group["CouldEverFit"]) == (2, 0, False)
    assert group["Closest"][0]["Lacks"] in answer["Reason"]


@pytest.mark.parametrize(
    ("job", "lacks"),
    [
        (asking(MemoryMB=9000), "needs 9000 MB of memory; a has 7384 free"),
        (asking(CPU=9000), "needs 9000 MHz; a has 7000 free"),
        (asking(Devices=GPU), 'needs 1 of device "gpu"; a has 0 free'),
        (
            {"group": {"Networks": [{"ReservedPorts": [{"Label": "p", "Value": 80}]}]}},
            "needs port 80; on a it is",
        ),
        (
            asking(Cores=1, MemoryMB=5000, NUMA={"Affinity": "require"}),
            "needs 1 cores and 5000 MB of memory on one NUMA node; a has 3 + 4 cores, and 3192 + 4192 MB",
        ),
    ],
)
async def test_explain_serves_any_job_and_knows_that_it_would_fit_an_empty_cluster(api, job, lacks):
    await api.add_node("a", resources=hardware(devices=[gpus(0)]))
    tasks = [
        task_json("a", Resources={"Cores": 5, "MemoryMB": 5000, "Devices": GPU}),
        task_json("b", Resources={"Cores": 4, "MemoryMB": 4000}),
    ]
    await api.run_job(
        "other", group={"Tasks": tasks, "Networks": [{"ReservedPorts": [{"Label": "p", "Value": 80}]}]}
    )
    await api.run_job(**job)

    group = (await api.get("job/web/explain"))["Groups"]["g"]

    assert group["Closest"][0]["Lacks"].startswith(lacks) and group["CouldEverFit"]
    assert (await api.get("job/other/explain"))["Reason"] == "Nothing waits for room."
    assert (await api.call("GET", "job/nope/explain")).status == 404


async def test_with_no_nodes_nothing_is_said_of_an_empty_cluster(api):
    await api.run_job()

    answer = await api.get("job/web/explain")

    assert answer["Reason"].endswith(": there are no nodes.")
    assert answer["Groups"]["g"]["CouldEverFit"] is False


async def test_explain_says_that_a_job_has_yet_to_be_evaluated(api):
    await api.put("operator/scheduler/configuration", {"PauseEvalBroker": True})
    await api.put("jobs", {"Job": job_json()})

    assert (await api.get("job/web/explain"))["Reason"] == "It waits for the scheduler to evaluate it."
