"""A server's `/v1/metrics`."""

from corral.api.metrics import jobs, nodes
from corral.server.metrics import Timings
from support.api import free_address, job_json, running_api
from support.commands import CHECKOUT
from support.guarded import Caller
from support.scrapes import scrape

FOR_GOOD = {"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
T4 = {"Vendor": "nvidia", "Type": "gpu", "Name": "T4", "Instances": [{"ID": "a", "Healthy": True}]}


def asking(**resources):
    return {"Resources": {"CPU": 100, "MemoryMB": 300, **resources}}


async def test_jobs_have_nomads_names_and_labels_and_their_condition(api):
    node = await api.add_node()
    await api.run_job("bad", Type="batch", group=FOR_GOOD)
    await api.report(node, (await api.ids("allocations"))[0], "failed")
    await api.run_job("huge", count=2, task=asking(MemoryMB=100_000))

    found = await scrape(api)

    [failed] = found.where("nomad_nomad_job_summary_failed", job="bad")
    assert failed.labels == {"host": "one", "job": "bad", "namespace": "default", "task_group": "g"}
    assert failed.value == 1
    assert found.by("nomad_nomad_job_summary_queued", "job") == {"bad": 0, "huge": 2}
    statuses = [found.value(f"nomad_nomad_job_status_{each}") for each in ("pending", "running", "dead")]
    assert statuses == [1, 0, 1]
    assert found.value("nomad_nomad_blocked_evals_total_blocked") == 1
    assert found.value("nomad_nomad_blocked_evals_job_memory", job="huge") == 200_000
    assert found.value("nomad_nomad_blocked_evals_cpu", node_pool="default") == 200
    assert found.value("nomad_nomad_autopilot_healthy") == 1
    assert found.value("nomad_nomad_worker_invoke_scheduler_service_count") >= 1
    assert {each.labels["job"]: each.labels["condition"] for each in found.where("corral_job_condition")} == {
        each["ID"]: each["Condition"] for each in await api.get("jobs")
    }
    row = {"Name": "nomad.nomad.job_summary.failed", "Labels": failed.labels, "Value": 1}
    assert row in (await api.get("metrics"))["Gauges"]


async def test_teams_nodes_and_gpus(api):
    await api.add_node("gpu", memory_mb=1000, resources={"Devices": [T4]})
    closed = await api.add_node("closed")
    await api.put(f"node/{closed['ID']}/eligibility", {"Eligibility": "ineligible"})
    await api.put("namespace/default", {"Share": {"Weight": 3, "Guaranteed": {"GPUs": 1}}})
    await api.run_job(count=3, Type="batch", task=asking(Devices=[{"Name": "gpu", "Fraction": 0.4}]))

    found = await scrape(api)

    assert found.by("corral_queue_held", "resource") == {"CPU": 200, "MemoryMB": 600, "GPUs": 0.8}
    assert found.by("corral_queue_waiting", "resource") == {"CPU": 100, "MemoryMB": 300, "GPUs": 0.4}
    assert found.by("corral_queue_guaranteed", "resource") == {"GPUs": 1}
    assert (found.value("corral_queue_weight"), found.value("corral_queue_waiting_jobs")) == (3, 1)
    assert found.by("corral_cluster_capacity", "resource") == {"CPU": 400_000, "MemoryMB": 1000, "GPUs": 1}
    assert found.by("corral_cluster_allocated", "resource") == found.by("corral_queue_held", "resource")
    assert found.value("corral_nodes", status="ready") == 2
    assert found.value("corral_node_status", node="closed", status="ready", eligibility="ineligible") == 1


async def test_dispatches_make_no_more_series(api):
    await api.add_node()
    await api.put("jobs", {"Job": job_json(Type="batch", ParameterizedJob={})})
    sizes = []
    for _ in range(3):
        await api.settled((await api.put("job/web/dispatch", {}))["EvalID"])
        sizes.append(len((found := await scrape(api)).samples))

    assert len(set(sizes)) == 1 and "dispatch-" not in found.text
    assert found.value("nomad_nomad_job_summary_starting", job="web", parent_id="web") == 3
    assert found.by("corral_job_children", "condition", job="web") == {"starting": 3}


async def test_past_the_caps_those_in_trouble_are_kept_and_the_rest_are_counted(api, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_GROUPS", 2)
    monkeypatch.setattr(nodes, "MAX_NODES", 1)
    await api.add_node(memory_mb=2000)
    closed = await api.add_node("closed")
    await api.put(f"node/{closed['ID']}/eligibility", {"Eligibility": "ineligible"})
    for name in "abc":
        await api.run_job(name, task=asking())
    await api.run_job("short", count=9, task=asking())

    found = await scrape(api)

    assert list(found.by("corral_job_condition", "job")) == ["short", "a"]
    assert list(found.by("corral_node_status", "node")) == ["closed"]
    assert found.by("corral_metrics_left_out", "kind") == {
        "jobs": 2,
        "nodes": 1,
        "namespaces": 0,
        "node_pools": 0,
    }
    assert sum(found.by("corral_jobs", "condition").values()) == 4


async def test_with_acls_a_caller_gets_only_the_names_that_it_may_list(root):
    await root.add_node("secret-node")
    for name in ("secret-team", "ours"):
        await root.put(f"namespace/{name}", {})
        await root.run_job(f"{name}-job", Namespace=name)
    await root.put("acl/policy/anonymous", {"Rules": 'namespace "ours" { policy = "read" }'})
    ours = await root.holder_of('namespace "ours" { capabilities = ["list-jobs"] }')
    prometheus = await root.holder_of((CHECKOUT / "examples/monitoring/policy.hcl").read_text(), "metrics")

    for caller, jobs_seen in ((Caller(root, ""), []), (Caller(root, "wrong"), []), (ours, ["ours-job"])):
        found = await scrape(caller)
        assert "secret-" not in found.text + (await caller.call("GET", "metrics")).text
        assert list(found.by("corral_job_condition", "job")) == jobs_seen
        assert (found.value("corral_metrics_withheld"), found.value("nomad_nomad_job_status_running")) == (
            1,
            2,
        )
    found = await scrape(prometheus)
    assert found.value("corral_metrics_withheld") == 0
    assert len(found.where("corral_job_condition")) == 2 and found.where("corral_node_status")


async def test_a_server_with_no_leader_tells_of_itself(tmp_path):
    async with running_api(tmp_path / "data", absent_peers=[absent := free_address()]) as api:
        found = await scrape(api)

    assert (found.value("corral_raft_has_leader"), found.value("corral_peer_healthy", peer=absent)) == (0, 0)
    assert not found.where("nomad_nomad_job_status_running")


async def test_the_manual_names_every_metric(api):
    await api.add_node()
    await api.run_job(task=asking(MemoryMB=100_000))

    assert [each for each in (await scrape(api)).undocumented() if not each.startswith("corral_state_")] == []


def test_quantiles_are_of_the_last_minute():
    timings = Timings()
    timings.observe(9, now_s=0)
    for ms in range(1, 11):
        timings.observe(ms / 1000, now_s=100)

    assert timings.quantiles([0.5, 0.9, 0.99], now_s=100) == [5, 9, 10]
    assert (timings.count, timings.total_ms) == (11, 9055)
