"""The web page tells the truth about what is wrong, to a user with a token."""

import asyncio
import re
from typing import get_args

import pytest
from playwright.async_api import expect

from corral.fsm.commands import RegisterNode, SetNodeStatus
from corral.fsm.conditions.allocs import AllocCondition
from corral.fsm.conditions.jobs import JobCondition
from corral.fsm.records.node import SIMULATED
from support.api import eventually, job_json
from support.browser import needs_chromium, open_tab
from support.guarded import guarded_api
from support.machines import gpus, numa_node
from support.page_site import NO_RESTARTS, ONE_TRY, QUICKLY_HEALTHY, SECOND, YEARLY
from support.processes import Cluster

pytestmark = [needs_chromium, pytest.mark.asyncio(loop_scope="module")]

READ, READ_WITH_LOGS = 'policy = "read"', 'capabilities = ["list-jobs", "read-job", "read-logs"]'
CRASH_LOOP = {"RestartPolicy": {"Attempts": 1, "Delay": 600 * SECOND, "Interval": 3600 * SECOND}}
REFUSALS = ["403", "ERR_INCOMPLETE_CHUNKED_ENCODING"]  # a stream is cut when its token no longer allows it
PHONE = {"width": 375, "height": 700}


async def test_a_rollback_is_told_with_its_cause_and_the_history_has_the_diff(team):
    group = NO_RESTARTS | {"Update": QUICKLY_HEALTHY | {"Canary": 1, "AutoRevert": True}}
    await team.run("web", group=group)
    await team.until("job/web", lambda job: job["Stable"])
    async with team.tab(f"jobs/{team.name}/web", READ) as tab:
        await team.run("web", "exit 42", group=group)

        notice = tab.main.locator(".notice", has_text="Version 1 failed, and was rolled back to version 0.")
        await expect(notice).to_contain_text("Exit Code: 42")
        await team.until("job/web", lambda job: job["Version"] == 2 and job["Stable"])
        await tab.link("See what it changed").click()
        await expect(tab.card("Version 1")).to_contain_text('"exec sleep 600" → "exit 42"')
        await expect(tab.card("Version 1")).to_contain_text("Deployment failed")
        await expect(tab.card("Version 2")).to_contain_text("A copy of version 0")
        await expect(tab.main.get_by_role("button")).to_have_count(0)

        assert (await team.root.call("PUT", "system/gc")).status == 200
        await tab.link("web").click()
        await expect(notice).to_contain_text("Exit Code: 42")
        await expect(tab.status).to_have_text("rolled-back")
        await expect(tab.main).not_to_contain_text("successful")


async def test_a_periodic_job_lists_its_own_launches_newest_first(team, new_team):
    other = await new_team()
    for each, name in (team, "backup"), (team, "db-backup"), (other, "backup"):
        await each.run(name, "true", Type="batch", Periodic=YEARLY)
        await each.put(f"job/{name}/periodic/force")
    await asyncio.sleep(1)  # a launch is named after its second
    await team.put("job/backup/periodic/force")
    older, newer = [job["ID"] for job in await team.get("jobs?prefix=backup/")]

    async with team.tab("jobs", READ, f'namespace "{other.name}" {{ {READ} }}') as tab:
        await expect(tab.rows("Jobs")).to_have_count(3)
        await tab.field("With launches").check()
        await expect(tab.rows("Jobs")).to_have_count(7)
        await tab.go(f"jobs/{team.name}/backup")
        await expect(tab.rows("Launches").get_by_role("link")).to_have_text([newer, older])


async def test_a_periodic_job_shows_its_schedule_and_that_it_fails_or_is_disabled(team):
    await team.run("broken", "exit 9", Type="batch", Periodic=YEARLY, group=ONE_TRY)
    await team.run("off", Type="batch", Periodic=YEARLY | {"Enabled": False})
    await team.put("job/broken/periodic/force")

    async with team.tab("jobs", READ) as tab:
        await expect(tab.rows("Jobs").locator(".badge")).to_have_text(["failing", "disabled"])
        await expect(tab.rows("Jobs").first).to_contain_text("1 of the last 1 failed, next in")
        await tab.link("broken").click()
        await expect(tab.card("Schedule")).to_contain_text(re.compile(r"0 0 1 6 \*.*Next launch(6/1|5/31)/"))
        await expect(tab.rows("Last launches that ended")).to_contain_text(
            [re.compile("failed.*Exit Code: 9")]
        )
        await expect(tab.card("Groups")).to_have_count(0)
        await tab.go(f"jobs/{team.name}/off")
        await expect(tab.card("Schedule")).to_contain_text("Next launchNone")


async def test_the_next_launch_names_the_readers_time_zone_beside_the_schedules(team):
    await team.run("backup", Type="batch", Periodic=YEARLY)
    async with team.tab(f"jobs/{team.name}/backup", READ, timezone_id="Asia/Tokyo") as tab:
        await expect(tab.card("Schedule")).to_contain_text(re.compile(r"zoneUTC.*9:00:00\sAM GMT\+9"))


async def test_each_of_ten_thousand_indexes_shows_its_last_word(new_team, tmp_path):
    doomed, flaky = {3, 4, 5, 700, 4242, 8000, 9999}, {17, 6000}
    twice = {"Attempts": 1, "Interval": 10**13, "Unlimited": False, "Delay": 0}
    async with guarded_api(tmp_path) as root, open_tab(new_team.browser, root.url) as tab:
        state, node = root.server.state, await root.add_node(memory_mb=10**6)

        async def end_all(failing):
            live = [each for each in state.allocs.by_id.values() if each.live]
            ends = [
                {"ID": a.id, "ClientStatus": "failed" if a.index in failing else "complete"} for a in live
            ]
            for start in range(0, len(ends), 1000):
                body = {"SecretID": node["SecretID"], "Allocs": ends[start : start + 1000]}
                await root.put(f"node/{node['ID']}/allocations", body)

        small = {"Resources": {"CPU": 1, "MemoryMB": 10}}
        await root.run_job("sweep", Type="batch", count=10_000, group={"ReschedulePolicy": twice}, task=small)
        await eventually(lambda: len(state.allocs) == 10_000)
        await end_all(doomed | flaky)
        await eventually(lambda: len(state.allocs) == 10_009)
        await end_all(doomed)
        await tab.sign_in(root.secret, "jobs/default/sweep")

        await expect(tab.card("Indexes").get_by_role("listitem")).to_have_text(
            [
                "7 failed for good: 3-5, 700, 4242, 8000, 9999",
                "2 succeeded on a retry: 17, 6000",
                "9,991 succeeded",
            ]
        )
        await expect(tab.card("Failing tasks")).to_contain_text("7 allocations have failed")
        await tab.field("Status of allocations").select_option("failed")
        await expect(tab.rows("Allocations")).to_have_count(7)
        assert await tab.page.locator("*").count() < 1000

        grid = tab.card("Indexes").locator(".grid")
        side = (await grid.bounding_box())["width"] / 200
        await grid.click(position={"x": 17.5 * side, "y": side / 2})
        await expect(tab.rows("Allocations").locator(".badge")).to_have_text(["complete", "failed"])
        await expect(tab.rows("Allocations").first).to_contain_text("sweep.g[17]")


async def test_badges_and_filters_have_the_same_words_and_a_crash_opens_on_its_cause(team):
    nowhere = [{"LTarget": "${attr.kernel.name}", "RTarget": "plan9", "Operand": "="}]
    await team.run("agent", Type="system", Constraints=nowhere)
    await team.run("crashing", "echo no such table >&2; exit 3", group=CRASH_LOOP)
    await team.run("fine", group={"Update": QUICKLY_HEALTHY})

    async with team.tab("jobs", READ_WITH_LOGS) as tab:
        await expect(tab.rows("Jobs").locator(".badge")).to_have_text(["unplaced", "failing", "running"])
        for word, name in ("running", "fine"), ("failing", "crashing"), ("unplaced", "agent"):
            await tab.field("Status of jobs").select_option(word)
            await expect(tab.rows("Jobs").get_by_role("link")).to_have_text([name])
        await tab.link("agent").click()
        await expect(tab.main).to_contain_text("No node that takes work meets its constraints")
        await expect(tab.main.locator(".good")).to_have_count(0)

        await tab.go(f"jobs/{team.name}/crashing?status=restarting")
        await tab.link("crashing.g[0]").click()
        await expect(tab.page.get_by_role("heading", level=1)).to_have_text("crashing.g[0]")
        await expect(tab.main.locator(".badge")).to_have_text(["restarting", "restarting"])
        await expect(tab.card("Log output")).to_have_text("no such table")


async def test_the_filters_offer_every_condition_that_the_servers_have(team):
    await team.run("web", count=0)
    async with team.tab("jobs", READ) as tab:
        for noun, conditions in ("jobs", JobCondition), ("allocations", AllocCondition):
            options = tab.field(f"Status of {noun}").locator("option")
            await expect(options.first).to_have_text("Any status")
            assert sorted((await options.all_text_contents())[1:]) == sorted(get_args(conditions))
            await tab.go(f"jobs/{team.name}/web")


async def test_on_a_phone_the_exit_code_is_on_the_screen(team):
    await team.run("crashing", "exit 3", group=CRASH_LOOP)
    async with team.tab(f"jobs/{team.name}/crashing", READ, viewport=PHONE) as tab:
        for table in "Failing tasks", "Events of t":
            cell = tab.rows(table).locator("td", has_text="Exit Code: 3").first
            await expect(cell).to_be_visible()
            box = await cell.bounding_box()
            assert 0 <= box["x"] <= box["x"] + box["width"] <= PHONE["width"]
            assert await tab.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
            if table == "Failing tasks":
                await tab.link("crashing.g[0]").click()


async def test_an_open_view_loses_what_its_token_loses(team):
    await team.run("web", "echo private; exec sleep 600")
    [alloc] = await team.until("job/web/allocations", bool)
    async with team.tab(f"allocations/{alloc['ID']}", READ_WITH_LOGS, expected_errors=REFUSALS) as tab:
        await expect(tab.card("Log output")).to_have_text("private")

        await team.allow(READ)
        await expect(tab.card("Logs")).to_contain_text("does not allow reading logs")
        await expect(tab.main).not_to_contain_text("private")

        await team.allow('capabilities = ["list-jobs"]')
        await expect(tab.page.get_by_role("alert")).to_contain_text("Your token does not allow this.")
        await expect(tab.main).not_to_contain_text("running")

        await tab.link("Jobs").click()
        await expect(tab.rows("Jobs")).to_contain_text(["web"])
        await team.root.call("DELETE", f"acl/token/{tab.token['AccessorID']}")
        await expect(tab.page.get_by_role("alert")).to_contain_text("do not know this token")
        await expect(tab.page.get_by_role("banner")).not_to_contain_text("Token: ")


async def test_back_returns_to_the_same_page_of_a_list(team):
    await asyncio.gather(*(team.run(f"job-{number:02}", count=0) for number in range(52)))
    async with team.tab("jobs?search=job-", READ) as tab:
        await tab.button("Next").click()
        await tab.link("job-51").click()
        await expect(tab.status).to_have_text("stopped")
        await tab.page.go_back()

        await expect(tab.rows("Jobs").get_by_role("link")).to_have_text(["job-50", "job-51"])
        await tab.button("Previous").click()
        await expect(tab.rows("Jobs")).to_have_count(50)


async def test_no_two_holders_share_a_colour_and_a_down_node_has_nothing_free(new_team, tmp_path):
    async with guarded_api(tmp_path) as root, open_tab(new_team.browser, root.url) as tab:
        node = numa_node(cores=(12, 12), devices=[gpus(0)])
        await root.server.write(RegisterNode(node))
        await root.run_job(count=20, task={"Resources": {"Cores": 1, "MemoryMB": 10}})
        await tab.sign_in(root.secret, f"nodes/{node.id}")
        swatches = tab.rows("Holders").locator(".swatch")
        await expect(swatches).to_have_count(20)
        assert (
            len(set(await swatches.evaluate_all("all => all.map(e => getComputedStyle(e).backgroundColor)")))
            == 20
        )
        await expect(tab.card("NUMA map")).to_contain_text("free")

        await root.server.write(SetNodeStatus(node.id, "down"))

        await expect(tab.status).to_have_text("down")
        await expect(tab.card("NUMA map")).to_contain_text("12 cores, unavailable")
        await expect(tab.card("NUMA map")).to_contain_text("Memory of holders8 GiB, unavailable")
        await expect(tab.main).not_to_contain_text("free")
        await expect(tab.rows("Allocations").first).to_contain_text("lost since its node is down")
        for action, effect in ("Make ineligible", "no more work"), ("Make eligible", "once it is back"):
            await tab.button(action).click()
            await tab.confirm(effect)
        await tab.link("Nodes").click()
        await expect(tab.rows("Nodes").locator("td").last).to_have_text("1, unavailable")


async def test_the_queue_shows_shares_and_the_room_that_runs_and_is_kept(new_team, tmp_path):
    async with guarded_api(tmp_path) as root, open_tab(new_team.browser, root.url) as tab:
        await root.put(
            "namespace", {"Name": "vision", "Share": {"Weight": 2, "Guaranteed": {"MemoryMB": 1024}}}
        )
        node = await root.add_node(memory_mb=4096, Attributes={SIMULATED: "true"})
        for name, megabytes, team in ("short", 2048, "default"), ("large", 4096, "vision"):
            fields = {
                "group": {"MaxRunDuration": 1800 * SECOND},
                "task": {"Resources": {"MemoryMB": megabytes}},
            }
            await root.run_job(name, Type="batch", Namespace=team, **fields)
        [alloc_id] = await root.ids("allocations")
        await root.report(node, alloc_id, "running", TaskStates={"t": {"State": "running"}})
        await tab.sign_in(root.secret, "queue")

        await expect(tab.card("Timeline").get_by_role("listitem")).to_have_text(
            [
                re.compile(r"short holds 100 MHz, 2 GiB, ends within 3\d min"),
                re.compile(r"large has room kept on 1 node, starts within 3\d min"),
            ]
        )
        await expect(tab.rows("Waiting")).to_contain_text(["room to come free"])
        await expect(tab.rows("Shares")).to_contain_text(["2 GiB", "1 GiB guaranteed"])
        await expect(tab.rows("Use")).to_contain_text(["default"])

        reader = await root.holder_of('namespace "vision" { policy = "read" }')
        assert (await reader.get("ui/running?namespace=*"))["Running"] == []


async def test_services_volumes_and_a_tasks_use_have_views(team):
    volume = {"Name": "scratch", "PluginID": "mkdir", "Namespace": team.name}
    modes = [{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]
    await team.put("volume/host/create", {"Volume": volume | {"RequestedCapabilities": modes}})
    check = {"Type": "tcp", "Interval": SECOND, "Timeout": SECOND}
    service = {"Provider": "nomad", "PortLabel": "http"}
    group = {
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [
            service | {"Name": "api", "Tags": ["v1"]},
            service | {"Name": "deaf", "Checks": [check]},
        ],
        "Volumes": {"data": {"Type": "host", "Source": "scratch"}},
    }
    await team.run("web", group=group)

    async with team.tab("services", READ) as tab:
        await expect(tab.rows("Services")).to_contain_text(["passing1 of 1v1", "failing0 of 1"])
        await tab.link("Jobs").click()
        await expect(tab.rows("Jobs")).to_contain_text([re.compile("failing.*1 running")])
        await expect(tab.main.locator(".good")).to_have_count(0)
        await tab.link("Services").click()
        await tab.link("deaf").click()
        await expect(tab.rows("Instances")).to_contain_text([re.compile(r"127.0.0.1:\d+failingweb")])
        await tab.link("Volumes").click()
        await tab.link("scratch").click()
        await expect(tab.status).to_have_text("ready")
        await tab.link("web.g[0]").click()
        memory = tab.page.get_by_role("figure", name="Memory of t")
        await expect(memory).to_contain_text(re.compile(r"[1-9][\d.]* MiB of 32 MiB"))
        await expect(memory.locator(".line")).to_have_attribute("d", re.compile("M.*L"))
        await expect(tab.page.get_by_role("figure", name="CPU of t")).to_contain_text("of 10 MHz")


async def test_it_carries_on_with_another_server_and_takes_no_token_there(new_team, tmp_path):
    cluster = Cluster(tmp_path, servers=3, env={"CORRAL_JOIN_KEY": "key"})
    for server in cluster.servers:
        server.args.append("--acl")
    async with cluster:
        first, *others = cluster.servers
        secret = (await first.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        for server in cluster.servers:
            server.token = secret
        await first.call("PUT", "/v1/acl/policy/anonymous", {"Rules": f'namespace "default" {{ {READ} }}'})
        options = {
            "expected_errors": ["net::ERR_", "503", "CORS"],
            "other_origins": [each.url for each in others],
        }
        async with (
            open_tab(new_team.browser, first.url, **options) as visitor,
            open_tab(new_team.browser, first.url, **options) as holder,
        ):
            sent = []
            holder.page.on("request", lambda request: sent.append((request.url, str(request.headers))))
            async with visitor.page.expect_response("**/ui/siblings*"):
                await visitor.go("jobs?search=late")
            async with holder.page.expect_response("**/ui/siblings*"):
                await holder.sign_in(secret, "token")

            await first.kill()
            await cluster.leader()
            await cluster.call("PUT", "/v1/jobs", {"Job": job_json("later", count=0)})

            await expect(visitor.rows("Jobs")).to_contain_text(["later"])
            assert visitor.page.url in [f"{each.url}/ui/#/jobs?search=late" for each in others]
            await holder.page.get_by_role("link", name="Carry on with").click()
            await expect(holder.link("Sign in")).to_be_visible()
            elsewhere = [url + headers for url, headers in sent if not url.startswith(first.url)]
            assert elsewhere
            assert not any(secret in each for each in elsewhere)


async def test_a_server_that_has_lost_its_quorum_is_not_called_live(new_team, tmp_path):
    async with (
        Cluster(tmp_path, servers=2) as cluster,
        open_tab(new_team.browser, cluster.servers[0].url, expected_errors=["net::ERR_", "50"]) as tab,
    ):
        link = tab.page.get_by_role("banner").get_by_role("status")
        await tab.go("jobs")
        await expect(link).to_have_text("Live")

        await cluster.servers[1].kill()
        await expect(link).to_have_text("No leader")
        await cluster.servers[1].start()
        await expect(link).to_have_text("Live")
