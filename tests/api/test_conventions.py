"""What holds for every route, and the routes about the cluster itself."""

import asyncio
import gzip
import io

import pytest
from yarl import URL

from corral.api.app import serve_http
from corral.server import forwarding
from corral.web.bodies import MAX_BODY_BYTES, MAX_BYTES_PARSED_ON_LOOP
from support.api import LOOPBACK, free_address, job_json, running_api


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("GET", "nothing", 404, "corral has no route /v1/nothing"),
        ("GET", "job/", 404, "no route"),
        ("PUT", "job/web/plan", 400, "Request body is empty"),
        ("PUT", "node/x/drian", 404, "no route"),
        ("DELETE", "jobs", 405, "Invalid method"),
        ("PUT", "jobs", 400, "Request body is empty"),
        ("GET", "job/x/versions", 404, "job versions not found"),
        ("GET", "job/%ff%00", 404, "job not found"),
        ("GET", "node/x", 404, "node not found"),
        ("GET", "evaluation/x", 404, "eval not found"),
        ("GET", "allocation/x", 404, "alloc not found"),
        ("GET", "namespace/x", 404, "Namespace not found"),
        ("GET", "job/x/allocations", 200, "[]"),
        ("GET", "node/x/allocations", 200, "[]"),
        ("GET", "evaluation/x/allocations", 200, "[]"),
        ("GET", "jobs?region=global&filter=&stale=", 200, "[]"),
        ("GET", "jobs?region=mars", 400, "No path to region"),
        ("GET", "jobs?filter=Stop", 400, "Invalid filter"),
        ("GET", "jobs?index=-1", 400, "Invalid index"),
        ("GET", "jobs?index=%C2%B2", 400, "Invalid index"),
        ("GET", "jobs?wait=5", 400, "Invalid wait time"),
        ("GET", "jobs?wait=0s", 200, "[]"),
        ("GET", "jobs?per_page=x", 400, "Invalid per_page"),
        ("GET", "jobs?reverse=perhaps", 400, "Invalid reverse"),
        ("GET", "jobs?next_token=x", 400, "Invalid next_token"),
        ("GET", "allocations?next_token=x.y", 400, "Invalid next_token"),
        ("GET", "evaluations?status=cancelled", 400, "Invalid status"),
        ("DELETE", "job/x?eval_priority=101", 400, "Invalid eval_priority"),
        ("DELETE", "job/x?namespce=prod", 400, 'no parameter "namespce"; did you mean "namespace"?'),
        ("DELETE", "job/x?dry_run=true", 400, 'no parameter "dry_run"'),
        ("DELETE", "job/x?purge", 400, '"purge" has no value'),
        ("DELETE", "job/x?cas=7", 400, "does not compare ?cas="),
        ("DELETE", "var/x?cas=", 400, '"cas" has no value'),
        ("GET", "jobs?namespaces=prod", 400, 'did you mean "namespace"?'),
        ("GET", "jobs?_=1700000000", 200, "[]"),
        ("GET", "metrics?format=xml", 400, "Invalid format"),
    ],
)
async def test_answers(api, method, path, status, text):
    reply = await api.call(method, path)

    assert reply.status == status
    assert text in reply.text


async def test_a_large_body_is_taken_and_a_huge_one_is_not(api):
    large = {"Job": job_json(Meta={"pad": "x" * MAX_BYTES_PARSED_ON_LOOP})}
    huge = b" " * (MAX_BODY_BYTES + 1)
    zipped = {"Content-Encoding": "gzip"}

    assert (await api.call("PUT", "jobs", large, expect100=True)).status == 200
    assert (await api.call("PUT", "job/other", large)).status == 400
    assert (await api.call("PUT", "jobs", data=io.BytesIO(huge))).status == 413
    assert (await api.call("PUT", "jobs", data=gzip.compress(huge), headers=zipped)).status == 413
    assert (await api.call("PUT", "jobs", data=b"not gzip", headers=zipped)).status == 400


async def test_namespaces(api):
    await api.put("namespace", {"name": "qa", "Description": "tests", "Quota": ""})
    await api.run_job(Namespace="qa")

    assert (await api.get("namespace/qa"))["Description"] == "tests"
    assert (await api.call("PUT", "namespace", {"Name": "a.b"})).status == 400
    assert (await api.call("PUT", "namespace/one", {"Name": "two"})).status == 400
    assert (await api.call("DELETE", "namespace/qa")).status == 409
    await api.call("DELETE", "job/web?namespace=qa")
    assert (await api.call("DELETE", "namespace/qa")).status == 200
    assert [each["Name"] for each in await api.get("namespaces")] == ["default"]


async def test_status(api):
    assert await api.get("status/leader") == api.server.address
    assert await api.get("status/peers") == [api.server.address]
    assert await api.get("regions") == ["global"]
    assert (await api.get("agent/self"))["stats"]["nomad"]["leader"] == "true"


async def test_metrics_in_both_formats(api):
    await api.run_job()

    summary, text = await api.get("metrics"), (await api.call("GET", "metrics?format=prometheus")).text

    assert {"Name": "corral_state_jobs", "Labels": {}, "Value": 1} in summary["Gauges"]
    assert {each["Name"]: each["Count"] for each in summary["Samples"]}["corral_raft_commit_seconds"] >= 2
    assert "\ncorral_state_jobs 1.0\n" in text


async def test_without_a_leader_only_stale_reads_and_status_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "PATIENCE_S", 0.01)

    async with running_api(tmp_path / "data", absent_peers=[free_address()]) as api:
        for reply in (await api.call("GET", "jobs"), await api.call("PUT", "jobs", {"Job": job_json()})):
            assert reply.status == 503
            assert "No cluster leader" in reply.text
        stale = await api.call("GET", "jobs?stale")
        assert (stale.json, stale.index, stale.headers["X-Nomad-KnownLeader"]) == ([], 1, "false")
        await asyncio.sleep(0.01)
        later = await api.call("GET", "jobs?stale")
        assert int(later.headers["X-Nomad-LastContact"]) > int(stale.headers["X-Nomad-LastContact"]) > 0
        assert await api.get("status/leader") == ""
        assert (await api.call("GET", "metrics")).status == 200


async def test_a_port_in_use_raises(api):
    with pytest.raises(OSError, match="in use"):
        async with serve_http(api.server, host=LOOPBACK, port=URL(api.url).port):
            pass
