"""The web page, as a user sees it. One file, so that one browser serves all."""

import asyncio
import re
import time

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import expect

from corral.api.app import serve_http
from corral.fsm.commands import RegisterJob, RegisterNode
from corral.fsm.records.node import SIMULATED
from support.api import LOOPBACK, Api, eventually, job_json, running_api, running_server
from support.browser import needs_chromium, open_tab, running_browser
from support.builders import make_node
from support.guarded import guarded_api
from support.legacy import unchecked_job
from support.machines import gpus, numa_node
from support.processes import Cluster

pytestmark = [needs_chromium, pytest.mark.asyncio(loop_scope="module")]

MARKUP = "<img/src=x/onerror=alert(1)>"  # an id holds no space


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with running_browser() as running:
        yield running


@pytest_asyncio.fixture(loop_scope="module")
async def api(tmp_path):
    async with running_api(tmp_path) as running:
        yield running


async def test_a_blocked_job_says_why_and_then_shows_its_place_on_the_numa_map(browser, api):
    numa = {"Affinity": "require", "Devices": ["gpu"]}
    wants = {"Cores": 6, "MemoryMB": 1024, "Devices": [{"Name": "gpu", "Count": 1}], "NUMA": numa}
    await api.server.write(RegisterNode(numa_node("narrow", (4, 4), devices=[gpus(0)])))
    async with open_tab(browser, api.url) as tab:
        await tab.page.goto(api.url)
        await expect(tab.card("Leader")).to_contain_text("1 of 1 server healthy")
        await api.run_job("train", task={"Resources": wants})
        await expect(tab.card("Evaluations")).to_contain_text("Blocked1")
        await tab.link("1 waiting for room").click()
        await expect(tab.rows("Waiting")).to_contain_text(["a node that has room"])
        await tab.link("train").click()
        await expect(tab.card("Why it waits")).to_contain_text("narrow has 4 + 4 free")
        panels = tab.card("Why it waits").locator(".panel")
        await expect(panels.get_by_role("heading")).to_have_text(
            ["What rules nodes out", "Nodes that come closest"]
        )
        await expect(panels.last).to_have_css("border-left-style", "solid")
        await expect(tab.card("Logs")).to_contain_text("this job has no allocations")

        await api.server.write(RegisterNode(numa_node("wide", (8, 8), smt=2, devices=[gpus(1)])))
        await expect(tab.card("Why it waits")).to_have_count(0)
        await expect(tab.card("Deployment")).to_contain_text("0 of 1")
        await expect(tab.card("Logs")).to_contain_text("has not started")
        await tab.link("wide").click()

        free, taken = (tab.page.get_by_role("group", name=f"NUMA node {each}") for each in (0, 1))
        await expect(free).to_contain_text("8 of 8 cores free")
        await expect(taken.get_by_role("img", name="train.g[0]")).to_have_count(6)
        await expect(taken).to_contain_text("1 GiB of 8 GiB")
        await expect(taken.get_by_role("listitem")).to_have_text(["gpu t4-0train.g[0]"])


async def test_a_stored_job_with_an_ignored_part_says_that_it_needs_a_new_version(browser, api):
    await api.server.write(RegisterJob(unchecked_job(group={"Volumes": 5})))
    async with open_tab(browser, api.url) as tab:
        await tab.page.goto(f"{api.url}/ui/#/jobs/default/web")
        await expect(tab.card("Needs a new version")).to_contain_text("Volumes: the release that stored")

        await api.run_job()
        await expect(tab.card("Needs a new version")).to_have_count(0)


async def test_it_shows_a_broken_link_and_resumes_where_it_was(browser, tmp_path):
    async with (
        running_server(tmp_path) as server,
        serve_http(server, host=LOOPBACK, port=0) as other_port,
        aiohttp.ClientSession() as session,
    ):
        api = Api(server, f"http://{LOOPBACK}:{other_port}", session)
        serving = serve_http(server, host=LOOPBACK, port=0)
        port = await serving.__aenter__()
        async with open_tab(browser, f"http://{LOOPBACK}:{port}", expected_errors=["net::ERR_"]) as tab:
            link = tab.page.get_by_role("banner").get_by_role("status")
            await tab.go("jobs")
            await expect(link).to_have_text("Live")
            seen = (await api.run_job("before"))["ModifyIndex"]
            await expect(tab.link("before")).to_be_visible()

            await serving.__aexit__(None, None, None)
            await expect(link).to_have_text("Reconnecting…")
            missed = (await api.run_job("meanwhile"))["CreateIndex"]
            async with serve_http(server, host=LOOPBACK, port=port):
                await expect(tab.link("meanwhile")).to_be_visible()
                await expect(link).to_have_text("Live")

            assert seen < int(re.search(r"index=(\d+)", tab.asked_for("event/stream")[-1])[1]) <= missed


async def test_it_asks_for_a_token_and_shows_what_that_allows(browser, tmp_path):
    refusals = ["403", "ERR_INCOMPLETE_CHUNKED_ENCODING"]  # a stream is cut when its token is deleted
    async with guarded_api(tmp_path) as root, open_tab(browser, root.url, expected_errors=refusals) as tab:
        page = tab.page
        await root.put("namespace", {"Name": "other"})
        await root.add_node()
        await root.run_job("mine")
        await root.run_job("theirs", Namespace="other")
        reader = await root.holder_of('namespace "default" { policy = "read" }', Name="reader")

        await tab.go("jobs")
        await expect(page.get_by_label("Token's secret")).to_be_focused()
        await page.keyboard.insert_text("wrong")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("do not know this token")
        await page.get_by_label("Token's secret").fill(reader.secret)
        await page.keyboard.press("Enter")
        await expect(tab.rows("Jobs")).to_contain_text(["mine"])
        await expect(tab.link("theirs")).to_have_count(0)

        await page.reload()
        await tab.link("mine").click()
        await expect(tab.rows("Allocations")).to_contain_text(["n1"])
        await expect(tab.card("Logs")).to_contain_text("Your token does not allow reading logs.")
        await tab.go("cluster")
        await expect(tab.card("Jobs")).to_contain_text("1 deploying")
        await expect(tab.card("Capacity in use")).to_have_count(0)
        assert len(tab.errors) == 1, "only the wrong token was refused"
        assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
        assert not any(reader.secret in url for url in tab.requests)

        await root.call("DELETE", f"acl/token/{reader.accessor}")
        await expect(page.get_by_label("Token's secret")).to_be_visible()
        assert await page.evaluate("Object.values(sessionStorage)") == [""]


async def test_the_keyboard_reaches_everything_and_keeps_its_place_through_an_update(browser, api):
    await api.run_job("web")
    async with open_tab(browser, api.url) as tab:
        page, keyboard, focused = tab.page, tab.page.keyboard, tab.page.locator(":focus")
        await tab.go("jobs")
        await expect(tab.link("web")).to_be_visible()
        more = "Services", "Volumes", "Variables"
        for name in ("Skip to content", "Cluster", "Jobs", "Queue", "Nodes", *more, "Dark theme"):
            await keyboard.press("Tab")
            await expect(focused).to_have_accessible_name(name)
            await expect(focused).to_have_css("outline-style", "solid")
        await keyboard.press("Enter")
        await expect(page.locator("body")).to_have_css("background-color", "rgb(14, 18, 22)")

        await keyboard.press("/")
        for name in ("Search jobs", "Status of jobs", "With launches"):
            await expect(focused).to_have_accessible_name(name)
            await keyboard.press("Tab")
        await api.run_job("api")
        await expect(tab.rows("Jobs")).to_contain_text(["api", "web"])
        await expect(focused).to_have_accessible_name("web")
        await keyboard.press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_have_text("web")
        await expect(page.get_by_role("main")).to_be_focused()


async def test_markup_stays_text_in_names_meta_events_and_followed_logs(browser, tmp_path):
    name, go_on = f'<b>{MARKUP}</b>`"\\%?#', tmp_path / "go-on"
    script = f"echo '{MARKUP}'; until [ -e '{go_on}' ]; do sleep 0.05; done; echo '<b>later</b>'"
    job = job_json(name, Type="batch", Meta={MARKUP: MARKUP}, group={"RestartPolicy": {"Attempts": 0}})
    [task] = job["TaskGroups"][0]["Tasks"]
    task["Config"] = {"command": "/bin/sh", "args": ["-c", script]}
    broken = task | {"Name": "broken", "Config": {"command": f"/{MARKUP}"}, "Lifecycle": {"Hook": "poststop"}}
    job["TaskGroups"][0]["Tasks"].append(broken)

    async with Cluster(tmp_path, servers=1) as cluster, open_tab(browser, cluster.servers[0].url) as tab:
        page = tab.page

        async def shows_as_text(element, text):
            await expect(element).to_contain_text(text)
            await expect(page.locator("main img, main b")).to_have_count(0)

        await cluster.add_client()
        await cluster.call("PUT", "/v1/jobs", {"Job": job})
        await cluster.call("PUT", "/v1/jobs", {"Job": job_json("plain", count=0)})
        await tab.go("jobs")
        await page.get_by_label("Search jobs").fill(name.upper())
        await expect(tab.rows("Jobs")).to_have_count(1)
        await shows_as_text(tab.rows("Jobs"), name)
        await tab.link(name).click()
        await page.locator("summary").click()
        await shows_as_text(tab.rows("Meta"), MARKUP * 2)
        await shows_as_text(tab.card("Log output"), MARKUP)
        await tab.link(f"{name}.g[0]").click()
        await shows_as_text(tab.card("Log output"), MARKUP)
        go_on.touch()
        await shows_as_text(tab.card("Log output"), "<b>later</b>")
        await shows_as_text(tab.card("Task broken"), MARKUP)


async def test_tasks_that_crash_show_their_cause_and_their_logs(browser, tmp_path):
    policy = {"Attempts": 1, "Delay": 600 * 10**9, "Interval": 3600 * 10**9}
    job = job_json("crashing", group={"RestartPolicy": policy})
    job["TaskGroups"][0]["Tasks"][0]["Config"] = {"command": "/bin/sh", "args": ["-c", "echo oops; exit 3"]}

    async with Cluster(tmp_path, servers=1) as cluster, open_tab(browser, cluster.servers[0].url) as tab:
        await cluster.add_client()
        await cluster.call("PUT", "/v1/jobs", {"Job": job})
        await tab.go("jobs/default/crashing")
        await expect(tab.page.locator("main")).to_contain_text("Task restarting")
        await expect(tab.card("Log output")).to_contain_text("oops")  # since stderr is empty
        await tab.link("crashing.g[0]").click()

        await expect(tab.card("Log output")).to_contain_text("oops")

        await follow_a_job_that_begins_to_crash(cluster, tab, tmp_path)


async def follow_a_job_that_begins_to_crash(cluster, tab, folder):
    """Index 0 crashes when told to, and index 1 runs on."""
    script = f"""seq 200; echo "out $NOMAD_ALLOC_INDEX"; echo "err $NOMAD_ALLOC_INDEX" >&2
        until [ -e {folder}/crash$NOMAD_ALLOC_INDEX ]; do sleep 0.05; done; echo last; exit 7"""
    policy = {"Attempts": 1, "Delay": 600 * 10**9, "Interval": 3600 * 10**9}
    config = {"command": "/bin/sh", "args": ["-c", script]}
    job = job_json("pair", count=2, group={"RestartPolicy": policy}, task={"Config": config})
    page, log, status = tab.page, tab.card("Log output"), tab.page.locator(".heading .badge")
    allocation, stream = (page.get_by_label(each, exact=True) for each in ("Allocation", "Stream"))
    streams = set()
    page.on("request", lambda request: "fs/logs" in request.url and streams.add(request))
    page.on("requestfailed", lambda request: streams.discard(request))
    page.on("requestfinished", lambda request: streams.discard(request))

    await cluster.call("PUT", "/v1/jobs", {"Job": job})
    await tab.go("jobs/default/pair")
    await expect(allocation.locator("option")).to_contain_text(["running", "running"])
    await expect(log).to_contain_text("out ")
    await expect(status).to_have_text(re.compile("deploying|running"))

    (folder / "crash0").touch()
    await expect(status).to_have_text("failing")
    await expect(tab.rows("Failing tasks")).to_contain_text(["Terminated · Exit Code: 7"])
    await expect(log).to_have_text("err 0")

    await allocation.focus()
    await page.keyboard.press("ArrowUp")
    await expect(log).to_contain_text("out 1")
    for name in ("Task", "Stream", "Log output"):
        await page.keyboard.press("Tab")
        await expect(page.locator(":focus")).to_have_accessible_name(name)
    await log.evaluate("log => log.scrollTop = 100")
    asked = len(tab.asked_for("client/fs/logs"))
    (folder / "crash1").touch()
    await expect(tab.card("Failing tasks")).to_contain_text("2 allocations needed a restart.")
    await expect(log).to_contain_text("last")
    await expect(log).to_be_focused()
    await expect(stream).to_have_value("stdout")
    assert (await log.evaluate("log => log.scrollTop"), len(tab.asked_for("client/fs/logs"))) == (100, asked)

    await stream.press("ArrowDown")
    await expect(log).to_have_text("err 1")
    await eventually(lambda: len(streams) == 1)
    await tab.link("Jobs").click()
    await expect(tab.rows("Jobs").locator(".badge")).to_have_text(["failing", "failing"])
    await eventually(lambda: not streams)


async def test_a_task_that_runs_again_and_a_service_that_has_failed_for_good_both_show(browser, api):
    events = [{"Type": each, "Time": time.time_ns()} for each in ("Terminated", "Restarting", "Started")]
    node = await api.add_node(Attributes={SIMULATED: "true"})
    await api.run_job(group={"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}})
    [alloc_id] = await api.ids("allocations")
    again = {"State": "running", "Restarts": 1, "Events": events}
    await api.report(node, alloc_id, "running", TaskStates={"t": again})
    async with open_tab(browser, api.url) as tab:
        await tab.go("jobs/default/web")
        await expect(tab.rows("Allocations").locator(".badge")).to_have_text("restarting")

        await api.report(node, alloc_id, "failed")

        await expect(tab.card("Failing tasks")).to_contain_text("1 allocation has failed")
        await tab.link("Jobs").click()
        await expect(tab.rows("Jobs").locator(".badge")).to_have_text("failing")


async def test_a_simulated_node_is_not_asked_for_logs(browser, api):
    node = await api.add_node(Attributes={SIMULATED: "true"})
    await api.run_job()
    [alloc_id] = await api.ids("allocations")
    await api.report(node, alloc_id, "running", TaskStates={"t": {"State": "running"}})
    async with open_tab(browser, api.url) as tab:
        await tab.go("jobs/default/web")

        await expect(tab.card("Logs")).to_contain_text("on a simulated node")
        assert tab.asked_for("client/") == []


async def test_rows_and_requests_do_not_grow_with_the_cluster(browser, api):
    async def add_nodes(numbers):
        await asyncio.gather(*(api.server.write(RegisterNode(make_node(f"n{each}"))) for each in numbers))

    await add_nodes(range(500))
    await api.run_job("big", count=2000, task={"Resources": {"CPU": 1, "MemoryMB": 10}})
    async with open_tab(browser, api.url) as tab:
        page = tab.page
        await tab.go("nodes")
        await expect(tab.rows("Nodes")).to_have_count(50)
        await page.get_by_role("button", name="Next").click()
        await expect(tab.rows("Nodes").first).to_contain_text("n50")
        await page.get_by_label("Search nodes").fill("n99")
        await expect(tab.rows("Nodes")).to_have_count(1)
        before = len(tab.asked_for(""))
        await add_nodes(range(500, 1000))
        await expect(tab.rows("Nodes")).to_have_count(11)
        assert len(tab.asked_for("")) - before < 20, "500 events are a few reads"

        await tab.go("jobs/default/big")
        await expect(tab.rows("Allocations")).to_have_count(50)
        assert await page.locator("*").count() < 1500
        sizes = await page.evaluate("performance.getEntriesByType('resource').map(e => e.decodedBodySize)")
        assert max(sizes) < 30_000
        assert len(tab.asked_for("")) < 50
