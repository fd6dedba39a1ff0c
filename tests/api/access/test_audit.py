"""The audit log."""

import json
import stat
from contextlib import closing

from corral.api.audit import log
from corral.web.headers import REHEARSAL_HEADER
from support.api import job_json
from support.guarded import Caller
from support.processes import Cluster

AS_ROOT = {"Driver": "raw_exec", "User": "root", "Env": {"PASSWORD": "hunter2"}}


async def test_a_job_is_audited_with_who_sent_it_and_as_whom_it_runs(root):
    ada = await root.holder_of('namespace "default" { policy = "write" }', Name="ada")
    root.audited()

    await ada.put("jobs", {"Job": job_json("backup", task=AS_ROOT)})
    await ada.call("DELETE", "job/backup?purge=true")

    registered, stopped = root.audited()
    assert registered["Caller"] == {"AccessorID": ada.accessor, "Name": "ada"}
    assert (registered["From"], registered["Path"], registered["Status"]) == ("127.0.0.1", "/v1/jobs", 200)
    runs = [{"Driver": "raw_exec", "User": "root"}]
    names = {"Namespace": "default", "JobID": "backup"}
    assert registered["Objects"] == [{"Action": "RegisterJob", **names, "Runs": runs}]
    assert stopped["Objects"] == [{"Action": "StopJob", **names, "Purge": True}]


async def test_each_refusal_is_audited(root):
    writer = await root.holder_of('namespace "ours" { policy = "write" }')
    root.audited()

    await writer.call("GET", "nodes")
    await writer.call("PUT", "jobs", {"Job": job_json("theirs")})
    await Caller(root, "no-such-token").call("GET", "jobs")
    await Caller(root, "").call("PUT", "nodes", {})
    await Caller(root, root.secret, Origin="https://elsewhere.example").call("PUT", "system/gc")

    lines = root.audited()
    assert [each["Status"] for each in lines] == [403] * 5
    assert ["Caller" in each for each in lines] == [True, True, False, False, False]
    assert lines[1]["Objects"][0]["JobID"] == "theirs"


async def test_plain_reads_and_the_routine_of_nodes_are_left_out(root):
    node = await root.add_node()
    assert [each["Path"] for each in root.audited()] == ["/v1/acl/bootstrap", "/v1/nodes"]

    await root.get("jobs")
    await root.put(f"node/{node['ID']}/heartbeat", {"SecretID": node["SecretID"]})
    await root.put("job/web/plan", {"Job": job_json()})
    await root.put("search", {"Prefix": "w", "Context": "jobs"})

    assert root.audited() == []


async def test_no_secret_is_written(root):
    node = await root.add_node()
    token = await root.put("acl/token", {"Type": "management", "Name": "second"})
    await root.put("var/db", {"Items": {"password": "hunter2"}})
    await root.get("var/db")
    await root.put("jobs", {"Job": job_json(task=AS_ROOT, Meta={"key": "hunter2"})})
    await root.call("GET", f"acl/token/{token['SecretID']}")
    await root.call("DELETE", f"job/web?token={root.secret}")
    await Caller(root, "hunter2").call("GET", "jobs")

    text = json.dumps(lines := root.audited())
    assert len(lines) == 9
    assert token["AccessorID"] in text and '"Path": "db"' in text
    for secret in ("hunter2", root.secret, token["SecretID"], node["SecretID"]):
        assert secret not in text


async def test_a_secret_that_is_pasted_in_place_of_an_id_is_hidden(root):
    secret = (await root.put("acl/token", {"Type": "management"}))["SecretID"]
    root.audited()

    await root.call("DELETE", f"acl/token/{secret}")
    await root.call("PUT", "acl/token", {"AccessorID": secret, "Type": "management"})
    await root.call("PUT", "acl/token", {"Name": f"like {secret}", "Policies": [secret]})
    await root.call("DELETE", f"var/tokens/{secret}?namespace={secret}")

    lines = root.audited()
    assert len(lines) == 4 and secret not in json.dumps(lines)
    assert lines[0]["Objects"] == [{"Action": "DeleteToken", "AccessorID": "(a secret)"}]


async def test_a_stranger_gets_no_line_by_only_asking_whether_an_open_route_is_open(root):
    root.audited()

    assert await Caller(root, "", **{REHEARSAL_HEADER: "true"}).status("PUT", "acl/login") == 204
    assert root.audited() == []


def test_strangers_cannot_flood_it_and_its_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "FILE_BYTES", 1000)
    monkeypatch.setattr(log, "OLDER_FILES", 2)
    with closing(log.AuditLog(path := tmp_path / "audit.log")) as audit:
        for _ in range(log.STRANGERS_PER_MINUTE + 7):
            audit.write({"Path": "/v1/%s/\n" + "x" * 30}, 0, is_stranger=True)
        audit.write({"Path": "known"}, 1, is_stranger=False)
        audit.write({"Path": "next minute"}, 60, is_stranger=True)

    files = sorted(tmp_path.iterdir())
    assert [each.name for each in files] == ["audit.log", "audit.log.1", "audit.log.2"]
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o600}
    lines = [json.loads(line) for each in (files[1], path) for line in each.read_text().splitlines()]
    assert lines[-2:] == [{"Path": "known", "LinesOmitted": 7}, {"Path": "next minute"}]


def test_a_full_disk_fails_no_request(caplog):
    audit = log.AuditLog("/dev/full")

    audit.write({"Path": "one"}, 0, is_stranger=False)
    audit.write({"Path": "two"}, 0, is_stranger=False)

    assert [each.getMessage() for each in caplog.records] == [
        "cannot write the audit log: [Errno 28] No space left on device"
    ]
    audit.close()


async def test_a_server_with_acls_keeps_it_in_its_data_directory(tmp_path):
    cluster = Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "ab" * 32})
    cluster.servers[0].args.append("--acl")
    async with cluster:
        await cluster.call("PUT", "/v1/acl/bootstrap")

    [path] = tmp_path.rglob("audit.log")
    assert "BootstrapAcl" in path.read_text()
