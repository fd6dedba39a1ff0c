import pytest

from corral.server.forwarding import PATIENCE_S
from support.api import eventually, job_json
from support.counting import count_calls


async def test_a_job_is_registered_placed_and_read_back(api):
    node = await api.add_node("worker")

    reply = await api.call("POST", "jobs", {"Job": job_json(count=2, Meta={"team": "a"})})
    receipt = reply.json
    await api.settled(receipt["EvalID"])

    assert receipt["Index"] == receipt["EvalCreateIndex"] == receipt["JobModifyIndex"] == reply.index
    assert receipt["Warnings"] == ""
    job = await api.get("job/web")
    assert (job["Status"], job["Version"], job["JobModifyIndex"]) == ("running", 0, reply.index)
    assert job["ModifyIndex"] > job["JobModifyIndex"]
    summary = await api.get("job/web/summary")
    assert summary["Summary"]["g"]["Starting"] == 2
    (stub,) = await api.get("jobs?meta=true")
    assert stub["JobSummary"].items() < summary.items()
    assert (stub["Condition"], summary["Condition"]) == ("deploying", "deploying")
    assert (stub["Periodic"], stub["Meta"]) == (False, {"team": "a"})
    allocs = await api.get("job/web/allocations")
    assert sorted(alloc["Name"] for alloc in allocs) == ["web.g[0]", "web.g[1]"]
    assert {(alloc["NodeID"], alloc["NodeName"]) for alloc in allocs} == {(node["ID"], "worker")}
    assert await api.ids("job/web/evaluations") == [receipt["EvalID"]]
    assert (await api.get("job/web/deployment"))["TaskGroups"]["g"]["PlacedAllocs"] == 2


async def test_only_a_change_makes_a_version(api):
    await api.run_job(task={"Resources": {"IOPS": 1}})
    stored = await api.get("job/web")

    same = await api.put("job/web", {"Job": stored})
    changed = await api.put("job/web", {"Job": stored | {"Priority": 60}})

    assert same["JobModifyIndex"] == stored["JobModifyIndex"]
    assert same["Warnings"].endswith("Resources.IOPS: is stored, but corral does not act on it")
    versions = (await api.get("job/web/versions?diffs=false"))["Versions"]
    assert [(each["Version"], each["Priority"]) for each in versions] == [(1, 60), (0, 50)]
    assert versions[0]["JobModifyIndex"] == changed["JobModifyIndex"]


async def test_enforce_index(api):
    async def register(index):
        return await api.call(
            "PUT", "jobs", {"Job": job_json(), "EnforceIndex": True, "JobModifyIndex": index}
        )

    index = (await register(0)).json["JobModifyIndex"]

    conflict = await register(0)
    assert (conflict.status, conflict.text) == (409, "Enforcing job modify index 0: job already exists")
    assert (await register(index)).status == 200


@pytest.mark.parametrize(
    ("path", "job", "text"),
    [
        ("jobs", job_json(count=-1), "Job.TaskGroups[0].Count"),
        ("job/other", job_json(), "Job ID does not match name"),
        ("jobs?namespace=qa", job_json(), 'nonexistent namespace "qa"'),
    ],
)
async def test_a_refused_job_stores_nothing(api, path, job, text):
    before = api.server.state.index

    reply = await api.call("PUT", path, {"Job": job})

    assert (reply.status, reply.headers["Content-Type"]) == (400, "text/plain; charset=utf-8")
    assert text in reply.text
    assert api.server.state.index == before


async def test_an_id_may_hold_slashes(api):
    await api.run_job("team/web")
    await api.run_job("team/summary")

    assert (await api.get("job/team/web"))["ID"] == "team/web"
    assert (await api.get("job/team/web/summary"))["JobID"] == "team/web"
    assert (await api.get("job/team%2Fsummary"))["ID"] == "team/summary"
    assert (await api.call("GET", "job/team/summary")).status == 404


async def test_stop_keeps_the_job_and_purge_does_not(api):
    await api.add_node()
    await api.run_job()

    stopped = await api.settled(
        (await api.call("DELETE", "job/web?purge=false&eval_priority=70")).json["EvalID"]
    )

    assert (stopped["TriggeredBy"], stopped["Priority"]) == ("job-deregister", 70)
    job = await api.get("job/web")
    assert (job["Stop"], job["Status"], job["Version"]) == (True, "dead", 1)
    assert (await api.call("DELETE", "job/web?purge=True")).status == 200
    gone = await api.call("GET", "job/web")
    assert (gone.status, gone.text) == (404, "job not found")
    assert (await api.call("DELETE", "job/web")).json["EvalID"] == ""


async def test_a_new_job_does_not_list_the_allocations_of_a_purged_namesake(api):
    await api.add_node()
    await api.run_job()
    await api.settled((await api.call("DELETE", "job/web?purge=true")).json["EvalID"])
    left_behind = await api.ids("job/web/allocations")
    waiting = await api.block("job/web/allocations")

    await api.run_job(count=0)

    assert (await waiting).json == []
    assert await api.ids("job/web/allocations?all=true") == left_behind != []


async def test_a_parent_gets_no_evaluation(api):
    receipt = await api.put("jobs", {"Job": job_json(Type="batch", ParameterizedJob={})})

    assert (receipt["EvalID"], receipt["EvalCreateIndex"], receipt["Warnings"]) == ("", 0, "")


async def test_the_namespace_of_the_request_beats_that_of_the_job(api):
    await api.put("namespace/qa", {})

    receipt = await api.put("jobs?namespace=qa", {"Job": job_json(Namespace="default")})

    assert receipt["Warnings"].startswith("Job.Namespace: is overridden")
    assert (await api.get("job/web?namespace=qa"))["Namespace"] == "qa"
    assert (await api.call("GET", "job/web")).status == 404


async def test_the_leader_takes_a_job_without_a_read_barrier_but_refuses_one_only_after_it(api, monkeypatch):
    await eventually(lambda: api.server.leads_with_all_applied)
    barriers = count_calls(monkeypatch, api.server.raft, "read_barrier")
    timers = count_calls(monkeypatch, api.server.clock, "timeout")

    assert (await api.call("PUT", "jobs", {"Job": job_json()})).status == 200
    assert not barriers and (PATIENCE_S,) not in timers

    refusal = await api.call("PUT", "jobs", {"Job": job_json(NodePool="misspelt")})
    assert refusal.status == 400 and "nonexistent node pool" in refusal.text
    assert len(barriers) == 1
