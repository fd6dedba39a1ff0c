"""A token that is tied to a Unix user, on each route that makes something run, and who submitted a job."""

import pytest

from support.api import job_json
from support.guarded import JOIN_KEY, Caller, guarded_api

RULES = 'namespace "default" { policy = "write"\n capabilities = ["alloc-node-exec"] }'
PARENTS = {"ParameterizedJob": {"Payload": "optional"}}, {"Periodic": {"Spec": "@yearly"}}


@pytest.fixture
async def admin(tmp_path):
    async with guarded_api(tmp_path) as admin:
        yield admin


@pytest.fixture
async def alice(admin):
    return await admin.holder_of(RULES, UnixUser="alice")


async def test_its_job_runs_as_the_user_and_records_who_sent_it(admin, alice):
    await alice.put("jobs", {"Job": job_json(Submitter="bob")})
    job = await alice.get("job/web")
    assert (job["UnixUser"], job["Submitter"], job["TaskGroups"][0]["Tasks"][0]["User"]) == ("alice",) * 3

    await admin.put("jobs", {"Job": job})
    again = await alice.get("job/web")
    assert (again["Version"], again["Submitter"]) == (0, "alice")


def docker(**config):
    return {"task": {"Driver": "docker", "Config": {"image": "a", **config}}}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"task": {"User": "root"}}, "Tasks[0].User"),
        ({"UnixUser": "root"}, "Job.UnixUser"),
        (docker(cap_add=["setuid"]), "Config.cap_add"),
        (docker(group_add=["0"]), "Config.group_add"),
        (docker(privileged=True), "Config.privileged"),
        ({"task": {"Templates": [{"EmbeddedTmpl": "x", "DestPath": "local/x", "Uid": 0}]}}, "names an owner"),
    ],
)
async def test_a_job_that_would_be_another_user_is_refused(alice, fields, cause):
    answer = await alice.call("PUT", "jobs", {"Job": job_json(**fields)})

    assert answer.status == 403 and cause in answer.text


@pytest.mark.parametrize("is_own", [True, False])
async def test_only_its_own_jobs_may_be_changed_or_entered(admin, alice, is_own):
    owner = alice if is_own else admin
    await admin.add_node()
    await owner.run_job(count=1)
    await owner.put("jobs", {"Job": job_json(count=2)})
    for name, parent in zip(("asked", "timed"), PARENTS, strict=True):
        await owner.put("jobs", {"Job": job_json(name, Type="batch", **parent)})
    alloc = (await admin.get("job/web/allocations"))[0]

    statuses = [
        await alice.status("PUT", "job/web/scale", {"Target": {"Group": "g"}, "Count": 3}),
        await alice.status("PUT", "job/web/revert", {"JobVersion": 0}),
        await alice.status("PUT", "job/web/evaluate", {}),
        await alice.status("PUT", "job/asked/dispatch", {}),
        await alice.status("PUT", "job/timed/periodic/force", {}),
    ]
    assert await alice.status("PUT", "job/web/retry", {"Failed": True}) == (
        400 if is_own else 403
    )  # no batch job
    alice.headers["X-Corral-Rehearsal"] = "true"  # as a node asks for its own callers
    may_enter = await alice.status("GET", f"client/allocation/{alloc['ID']}/exec?task=t")

    assert (statuses, may_enter) == (([200] * 5, 204) if is_own else ([403] * 5, 403))


async def test_the_tie_cannot_be_changed_or_escaped(admin, alice):
    path, same = f"acl/token/{alice.accessor}", {"Policies": ["policy"]}

    assert (await admin.put(path, same))["UnixUser"] == "alice"  # Nomad's command drops the field
    assert await admin.status("PUT", path, same | {"UnixUser": "bob"}) == 400
    assert await admin.status("PUT", path, {"Type": "management"}) == 400
    assert await admin.status("PUT", "acl/token", {"Type": "management", "UnixUser": "bob"}) == 400


async def test_the_identity_of_its_task_is_tied_too(admin, alice):
    await admin.put("acl/policy/tasks", {"Rules": RULES, "JobACL": {"Namespace": "default"}})
    node = await admin.add_node()
    await alice.run_job(task={"Identity": {"Env": True}})
    [alloc] = await admin.ids("allocations")
    agent = Caller(admin, node["SecretID"], **{"X-Corral-Join-Key": JOIN_KEY})
    task = Caller(
        admin, (await agent.get(f"node/{node['ID']}/identity?for={alloc}&task=t&name=default"))["JWT"]
    )

    assert await task.status("PUT", "jobs", {"Job": job_json("next", task={"User": "root"})}) == 403
    await task.put("jobs", {"Job": job_json("next")})
    assert (await admin.get("job/next"))["UnixUser"] == "alice"
