"""What the servers give the web page."""

import json
import re
import time
from pathlib import Path
from urllib.parse import urljoin

import aiohttp
import pytest
from yarl import URL

import corral.api
from corral.api.app import serve_http
from corral.api.routes.overviews import paging
from corral.fsm.commands import RegisterNode
from support.api import LOOPBACK, Api, eventually, running_api
from support.cluster import Cluster
from support.guarded import Caller, guarded_api
from support.machines import numa_node


@pytest.fixture
async def api(tmp_path):
    async with running_api(tmp_path) as running:
        yield running


async def test_the_page_is_served_under_a_strict_policy_and_nothing_else_is(api):
    async def get(path, **headers):
        async with api.session.get(URL(api.url + path, encoded=True), headers=headers) as reply:
            return reply

    page = await get("/")
    policy = page.headers["Content-Security-Policy"]

    assert (page.url.path, page.content_type) == ("/ui/", "text/html")
    assert (await get("/ui")).url.path == "/ui/"
    assert (
        await get("/?ott=secret")
    ).url.path_qs == "/ui/?ott=secret"  # as `nomad ui -authenticate` opens it
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert (await get("/ui/", **{"If-None-Match": page.headers["ETag"]})).status == 304
    for path in ("/ui/../app.py", "/ui/%2e%2e/app.py", "/ui/views", "/ui/none.js"):
        assert (await get(path)).status == 404


@pytest.mark.parametrize(
    ("path", "location"),
    [
        ("jobs", "/ui/#/jobs"),
        ("jobs/web@default", "/ui/#/jobs/default/web"),
        ("jobs/web?namespace=team", "/ui/?namespace=team#/jobs/team/web"),
        ("jobs/a@b%2Fperiodic-1@team/versions", "/ui/#/jobs/team/a%40b%2Fperiodic-1"),
        ("jobs/a/dispatch-1@team?ott=secret", "/ui/?ott=secret#/jobs/team/a%2Fdispatch-1"),
        ("clients/1234", "/ui/#/nodes/1234"),
        ("allocations/1234/task", "/ui/#/allocations/1234"),
        ("jobs/%2Fevil.test/%0d%0a", "/ui/#/jobs/default/%2Fevil.test%2F%0D%0A"),
    ],
)
async def test_an_address_of_nomads_page_leads_to_the_same_view(api, path, location):
    url = URL(f"{api.url}/ui/{path}", encoded=True)
    async with api.session.get(url, allow_redirects=False) as reply:
        assert urljoin(str(url), reply.headers["Location"]) == api.url + location


async def test_another_origin_learns_only_that_a_cluster_which_it_can_name_is_alive(api):
    await api.add_node()
    foreign = {"Origin": "http://other.test", "Sec-Fetch-Site": "cross-site"}

    async def ask(path, method="GET"):
        async with api.session.request(method, api.url + path, headers=foreign) as reply:
            return reply.status, reply.headers.get("Access-Control-Allow-Origin")

    assert await ask(f"/ui/alive?cluster={api.server.state.cluster_id}") == (204, "http://other.test")
    assert await ask("/ui/alive?cluster=another") == await ask("/ui/alive") == (503, None)
    assert await ask("/v1/ui/siblings") == await ask("/v1/jobs", "PUT") == (403, None)


async def test_a_token_that_is_tied_to_a_user_may_not_act_as_another(root):
    await root.add_node()
    await root.run_job()
    [alloc_id] = await root.ids("allocations")
    rules = 'namespace "default" { policy = "write"\n capabilities = ["alloc-node-exec"] }'
    free, tied = await root.holder_of(rules), await root.holder_of(rules, UnixUser="ada")

    rows = [await each.get(f"ui/allocation/{alloc_id}") for each in (free, tied)]

    assert [("act-as" in row["May"], row["MayExec"]) for row in rows] == [(True, ["t"]), (False, [])]


async def test_what_the_page_is_told_that_a_token_may_do_is_what_the_routes_allow(root):
    await root.add_node()
    await root.run_job()
    [deployment] = await root.ids("deployments")
    routes = {
        "register-job": "PUT job/none",
        "plan-job": "PUT job/none/plan",
        "parse-job": "PUT jobs/parse",
        "deregister-job": "DELETE job/none",
        "purge-job": "DELETE job/none?purge=true",
        "revert-job": "PUT job/none/revert",
        "scale-job": "PUT job/none/scale",
        "submit-job": "PUT job/none/retry",
        "dispatch-job": "PUT job/none/dispatch",
        "force-periodic-job": "PUT job/none/periodic/force",
        "promote-deployment": f"PUT deployment/promote/{deployment}",
        "fail-deployment": f"PUT deployment/fail/{deployment}",
    }
    for capability in (*routes, "pause-deployment"):
        holder = await root.holder_of(
            f'namespace "default" {{ capabilities = ["read-job", "{capability}"] }}', capability
        )
        allowed = {name for name, route in routes.items() if await holder.status(*route.split(), {}) != 403}

        assert set((await holder.get("ui/job/web/health"))["May"]) - {"act-as", "mount"} == allowed
        may_edit = bool(allowed & {"register-job", "plan-job"})
        assert (await holder.get("ui/access"))["SubmitsJobs"] == may_edit
        assert list(await holder.get("ui/access/submit")) == ["default"] * may_edit


async def test_only_a_version_whose_volumes_the_token_may_mount_can_be_reverted_to(root):
    volumes = {"Volumes": {"data": {"Type": "host", "Source": "secrets"}}}
    for group, priority in (volumes, 10), ({}, 20), (volumes, 30):
        await root.run_job(group=group, Priority=priority)
    writer = await root.holder_of('namespace "default" { policy = "write" }')

    answers = [await each.get("ui/job/web/health") for each in (root, writer)]

    assert [("mount" in each["May"], each["MayRevertTo"]) for each in answers] == [
        (True, [1, 0]),
        (False, [1]),
    ]
    assert await writer.status("PUT", "job/web/revert", {"JobVersion": 0}) == 403


def test_no_script_sets_markup():
    scripts = list(Path(corral.api.__file__).parent.glob("page/**/*.js"))

    assert scripts
    assert [each.name for each in scripts if re.search(r"HTML|document\.write", each.read_text())] == []
    vendored = list(Path(corral.api.__file__).parent.glob("page/**/*.mjs"))
    assert [bool(re.search(r"(inner|outer|Adjacent)HTML", each.read_text())) for each in vendored] == [
        False
    ] * 2


async def test_a_follower_gives_the_leaders_queues_and_names_a_server_that_is_gone():
    async with Cluster() as cluster, aiohttp.ClientSession() as session:
        asked, other = cluster.followers
        async with serve_http(asked, host=LOOPBACK, port=0) as port:
            api = Api(asked, f"http://{LOOPBACK}:{port}", session)
            await api.run_job()
            await cluster.crash(other.address)
            summary = await api.get("ui/cluster")

        lags = {each["Address"]: each["Lag"] for each in summary["Servers"]}
        assert (summary["Leader"], summary["Queues"]["Blocked"]) == (cluster.leader.address, 1)
        assert lags == {cluster.leader.address: 0, asked.address: 0, other.address: None}


async def test_a_follower_that_knows_a_leader_is_alive():
    async with Cluster() as cluster, aiohttp.ClientSession() as session:
        asked = cluster.followers[0]
        async with serve_http(asked, host=LOOPBACK, port=0) as port:
            api = Api(asked, f"http://{LOOPBACK}:{port}", session)
            await api.run_job()

            assert (await api.get("ui/access"))["HasLeader"]
            async with session.get(f"{api.url}/ui/alive?cluster={asked.state.cluster_id}") as reply:
                assert reply.status == 204


async def test_sums_and_pages_hold_across_slices(api, monkeypatch):
    monkeypatch.setattr(paging, "KEYS_PER_SLICE", 2)
    monkeypatch.setattr(paging, "ROWS_PER_PAGE", 3)
    for name in ("b10", "b9", "a100", "b1", "c"):
        await api.add_node(name, memory_mb=1000)
    await api.run_job(count=4, task={"Resources": {"MemoryMB": 100}})

    async def pages(path):
        reply = await api.call("GET", path)
        rest = await api.get(f"{path}?next_token={reply.headers['X-Nomad-NextToken']}")
        return [[row["Name"] for row in page] for page in (reply.json, rest)]

    capacity = (await api.get("ui/cluster"))["Capacity"]
    assert capacity["Nodes"] == {"ready": 5}
    assert (capacity["Used"]["MemoryMB"], capacity["Total"]["MemoryMB"]) == (400, 5000)
    assert await pages("ui/nodes") == [["a100", "b1", "b9"], ["b10", "c"]]
    assert await pages("ui/job/web/allocations") == [["web.g[3]", "web.g[2]", "web.g[1]"], ["web.g[0]"]]
    assert await api.get("ui/job/web/allocations?status=failed") == []
    assert (await api.call("GET", "ui/nodes?next_token=x")).status == 400


async def test_a_token_sees_that_cores_are_held_but_not_by_another_namespaces_job(tmp_path):
    async with guarded_api(tmp_path) as root:
        node = numa_node()
        await root.server.write(RegisterNode(node))
        await root.run_job("secret", task={"Resources": {"Cores": 2}})
        viewer = await root.holder_of('node { policy = "read" }')

        [holding] = (await viewer.get(f"ui/node/{node.id}"))["Holdings"]
        nothing = await Caller(root, "").get("ui/cluster")

        assert (holding["ID"], holding["Name"], len(holding["Cores"])) == ("", "", 2)
        assert await viewer.get(f"ui/node/{node.id}/allocations") == []
        assert (await viewer.get("ui/cluster"))["Jobs"] is None
        assert (nothing["Servers"], nothing["Capacity"], nothing["Jobs"]) == (None, None, None)


def task_state(state, *events, age_s=0):
    """An event is a type, or a type and a message."""
    at = time.time_ns() - age_s * 10**9
    parts = [each.partition(": ") for each in events]
    return {
        "State": state,
        "Restarts": events.count("Restarting"),
        "Events": [{"Type": kind, "DisplayMessage": words, "Time": at} for kind, _, words in parts],
    }


async def test_what_counts_as_failing(api):
    crash = ("Terminated: boom", "Restarting")
    ordered, checked = "Restart Signaled: User requested", "Restart Signaled: healthcheck: down"
    cases = {
        "waits-to-restart": (task_state("pending", *crash, age_s=900), "boom"),
        "up-between-crashes": (task_state("running", *crash, "Started", age_s=240), "boom"),
        "recovered": (task_state("running", *crash, "Started", age_s=301), None),
        "restarted-by-hand": (task_state("running", ordered, *crash, "Started"), None),
        "crashed-after-that": (task_state("pending", ordered, *crash, "Started", *crash), "boom"),
        "fails-its-check": (task_state("pending", checked, *crash), "healthcheck: down"),
        "cannot-start": (task_state("pending", "Driver Failure: no image", "Restarting"), "no image"),
    }
    node = await api.add_node()
    causes = {}
    for name, (state, _) in cases.items():
        await api.run_job(name)
        [alloc_id] = await api.ids(f"job/{name}/allocations")
        await api.report(node, alloc_id, state["State"], TaskStates={"t": state})
        failure = (await api.get(f"ui/job/{name}/health"))["Suggested"]["Failure"]
        causes[name] = failure and failure["Message"]

    assert causes == {name: cause for name, (_, cause) in cases.items()}
    listed = await api.ids("ui/jobs?status=failing")
    assert listed == sorted(name for name, cause in causes.items() if cause)


async def test_a_failure_is_past_a_while_after_it_was_replaced(api, monkeypatch):
    node = await api.add_node()
    at_once = {"Attempts": 1, "Interval": 10**12, "Unlimited": False, "Delay": 0}
    await api.run_job(group={"ReschedulePolicy": at_once})
    await api.run_job("unreplaced", group={"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}})
    for alloc_id in await api.ids("allocations"):
        await api.report(node, alloc_id, "failed")
    await eventually(lambda: len(api.server.state.allocs) == 3)
    assert await api.ids("ui/jobs?status=failing") == ["unreplaced", "web"]

    monkeypatch.setattr("corral.fsm.conditions.allocs.FAILING_FOR_NS", 0)

    assert await api.ids("ui/jobs?status=failing") == ["unreplaced"]


async def test_logs_are_suggested_from_the_newest_failing_then_running_then_any(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "KEYS_PER_SLICE", 1)
    async with guarded_api(tmp_path) as root:
        node = await root.add_node()
        await root.run_job(count=3, group={"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}})
        newest, middle, oldest = await root.ids("ui/job/web/allocations")
        lister = await root.holder_of('namespace "default" { capabilities = ["list-jobs"] }')

        async def health():
            answer = await root.get("ui/job/web/health")
            return answer["Suggested"]["ID"], answer["Failed"]

        assert await health() == (newest, 0)
        await root.report(node, middle, "running")
        assert await health() == (middle, 0)
        await root.report(node, oldest, "failed")
        assert await health() == (oldest, 1)
        [whole], [bare] = await root.get("ui/jobs"), await lister.get("ui/jobs")
        assert (whole["Condition"], bare["Condition"]) == ("failing", "failing")
        assert ("Reason" in whole, "Reason" in bare) == (True, False)

        await root.run_job(count=3, task={"Env": {"FIXED": "yes"}})
        assert (await health())[1] == 0


async def test_an_index_is_judged_by_its_last_attempt_also_once_its_job_is_stopped(api):
    node = await api.add_node(memory_mb=1000)
    later = {"Attempts": 1, "Interval": 10**13, "Unlimited": False, "Delay": 10**12}
    task = {"Resources": {"MemoryMB": 500}}
    await api.run_job(Type="batch", count=5, group={"ReschedulePolicy": later}, task=task)

    async def conditions():
        answer = await api.get("ui/job/web/indexes")
        names = {letter: name for name, letter in answer["Letters"].items()}
        return [names[each] for each in answer["Groups"][0]["Indexes"]]

    assert await conditions() == ["running", "running", "waiting", "waiting", "waiting"]
    second, first = await api.ids("ui/job/web/allocations")
    await api.report(node, first, "complete")
    await api.report(node, second, "failed")
    await eventually(lambda: len(api.server.state.allocs) == 4)
    assert await conditions() == ["succeeded", "retrying", "running", "running", "waiting"]

    await api.settled((await api.call("DELETE", "job/web")).json["EvalID"])
    assert await conditions() == ["succeeded", "failed", "skipped", "skipped", "skipped"]


async def test_of_an_indexs_failed_attempts_only_the_last_counts_and_none_once_it_has_succeeded(api):
    node = await api.add_node()
    at_once = {"Attempts": 2, "Interval": 10**12, "Unlimited": False, "Delay": 0}
    await api.run_job(Type="batch", count=2, group={"ReschedulePolicy": at_once})
    failures = []
    for status, allocs in ("failed", 3), ("failed", 4), ("complete", 4):
        [alloc_id] = await api.ids("ui/job/web/allocations?search=%5B0%5D")
        await api.report(node, alloc_id, status)
        await eventually(lambda allocs=allocs: len(api.server.state.allocs) == allocs)
        failures.append((await api.get("ui/job/web/health"))["Failed"])

    assert failures == [1, 1, 0]
    assert (await api.get("job/web/summary"))["Condition"] != "failing"
    assert len(await api.get("ui/job/web/allocations?all=true")) == 4


async def test_a_brief_stream_names_each_topic_of_a_write_once(api):
    await api.add_node()
    index = (await api.run_job(count=20))["ModifyIndex"]

    async with api.session.get(f"{api.url}/v1/event/stream?brief=true&topic=Allocation&index=1") as reply:
        lines = [json.loads(await reply.content.readline()) for _ in range(2)]

    assert lines == [{}, {"Index": index, "Events": [{"Topic": "Allocation"}]}]
