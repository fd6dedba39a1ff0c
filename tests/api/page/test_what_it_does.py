"""The web page acts within its token's rights, and only once the effect has been named and agreed to."""

import base64
import re
from urllib.parse import quote, urlencode

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from support.api import job_json
from support.browser import needs_chromium, open_tab
from support.page_site import ONE_TRY, QUICKLY_HEALTHY, YEARLY, shell
from support.provider import running_provider

pytestmark = [needs_chromium, pytest.mark.asyncio(loop_scope="module")]

MARKUP = "<img/src=x/onerror=alert(1)>"
JOB_FILE = """
variable "word" {}
job "web" {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo ${var.word}; exec sleep 600"]
      }
    }
  }
}
"""


def variable_rules(*capabilities):
    return f'variables {{\n path "app/*" {{ capabilities = {list(capabilities)} }}\n}}'.replace("'", '"')


async def running_alloc(team, job_id="web"):
    allocs = await team.until(f"job/{job_id}/allocations", lambda all: any(map(is_running, all)))
    return next(each["ID"] for each in allocs if is_running(each))


def is_running(alloc):
    return alloc["Condition"] == "running"


async def test_only_what_the_token_allows_is_offered(team):
    await team.run("web")
    alloc_id, [node] = await running_alloc(team), await team.get("nodes")
    offers = {
        '"read-job"': (["History"], []),
        '"read-job", "scale-job", "read-fs"': (["Scale", "History"], ["Files"]),
        '"read-job", "alloc-lifecycle", "alloc-exec"': (["Restart", "History"], ["Restart", "Stop"]),
        '"read-job", "submit-job", "alloc-exec", "alloc-node-exec"': (
            ["Scale", "Edit", "History", "Stop"],
            ["Terminal"],
        ),
    }
    for capabilities, (on_job, on_alloc) in offers.items():
        async with team.tab(
            f"jobs/{team.name}/web", f"capabilities = [{capabilities}]", 'node { policy = "read" }'
        ) as tab:
            await expect(tab.actions).to_have_text(on_job)
            for place, title, offered in (
                (f"allocations/{alloc_id}", "web.g[0]", on_alloc),
                (f"nodes/{node['ID']}", "node-0", []),
            ):
                await tab.go(place)
                await expect(tab.page.get_by_role("heading", level=1)).to_have_text(title)
                await expect(tab.actions).to_have_text(offered)


async def test_each_part_of_submit_job_brings_its_own_buttons(team):
    group = {"Update": QUICKLY_HEALTHY | {"Canary": 1}}
    await team.run("web", group=group)
    await team.condition("web", "running")
    await team.run("web", "exec sleep 601", group=group)
    await team.run("backup", Type="batch", Periodic=YEARLY)
    await team.run("off", count=0, Stop=True)
    offers = {
        "register-job": {"web": ["Edit", "History"], "off": ["Start", "Edit", "History"]},
        "plan-job": {"web": ["Edit", "History"], "off": ["Edit", "History"]},
        "deregister-job": {"web": ["History", "Stop"], "off": ["History"]},
        "purge-job": {"web": ["History", "Stop"], "off": ["History", "Purge"]},
        "revert-job": {"web": ["History"], "web/history": ["Revert to version 0"]},
        "promote-deployment": {"web": ["History", "Promote"]},
        "fail-deployment": {"web": ["History", "Fail"]},
        "force-periodic-job": {"web": ["History"], "backup": ["Launch now", "History"]},
    }
    for capability, by_place in offers.items():
        async with team.tab("token", f'capabilities = ["read-job", "{capability}"]') as tab:
            for place, offered in by_place.items():
                await tab.go(f"jobs/{team.name}/{place}")
                await expect(tab.main.locator(".button, button")).to_have_text(offered)


async def test_a_token_that_may_stop_a_job_is_not_offered_to_purge_it(team):
    await team.run("web")
    async with team.tab(f"jobs/{team.name}/web", 'capabilities = ["read-job", "deregister-job"]') as tab:
        await tab.button("Stop").click()
        await expect(tab.dialog).to_be_visible()
        await expect(tab.dialog.get_by_role("checkbox")).to_have_count(0)
        await tab.confirm("The job can be started again.")
        await expect(tab.status).to_have_text("stopped")


async def test_the_editor_offers_those_of_its_steps_that_the_token_allows(team):
    job = (await team.put("jobs/parse", {"JobHCL": JOB_FILE, "Variables": 'word = "one"'})) | {"Priority": 11}
    await team.put("jobs", {"Job": job, "Submission": {"Source": JOB_FILE, "Format": "hcl2"}})
    place = f"jobs/{team.name}/web/edit"

    async def raise_priority(tab):
        text = await tab.field("Job file").input_value()  # JSON, since neither token may have HCL parsed
        await tab.field("Job file").fill(text.replace('"Priority": 11', '"Priority": 12'))

    async with team.tab(place, 'capabilities = ["read-job", "plan-job"]') as tab:
        await raise_priority(tab)
        await tab.button("Plan").click()
        await expect(tab.card("Plan")).to_contain_text('Priority: "11" → "12"')
        await expect(tab.button("Run")).to_have_count(0)
    async with team.tab(place, 'capabilities = ["read-job", "register-job"]') as tab:
        await raise_priority(tab)
        await tab.button("Go on").click()
        await tab.button("Run").click()
        await tab.confirm("what that starts and stops is not known")
    assert (await team.get("job/web"))["Priority"] == 12

    async with team.tab(place, 'policy = "read"', 'namespace "default" { policy = "write" }') as tab:
        await expect(tab.main.get_by_role("alert")).to_contain_text("Your token does not allow this.")


async def test_the_editor_says_when_the_file_is_of_another_job_or_namespace(team):
    await team.run("web", count=0)
    async with team.tab(f"jobs/{team.name}/web/edit", expected_errors=["404"]) as tab:
        text = await tab.field("Job file").input_value()
        await tab.field("Job file").fill(text.replace(team.name, "default").replace('"web"', '"api"'))
        await tab.button("Plan").click()

        await expect(tab.main.locator(".notice")).to_have_text(
            [
                f"The file names the namespace default, but this edits the job in {team.name}.",
                "The file is of another job, api. web stays as it is.",
            ]
        )


async def test_an_edit_of_a_job_outlives_a_change_of_view_of_rights_and_of_token(team):
    await team.run("web", count=0)
    async with team.tab(f"jobs/{team.name}/web/edit", expected_errors=["403", "404", "ERR_"]) as tab:
        text, stored = tab.field("Job file"), await tab.field("Job file").input_value()
        await text.fill("mine")
        await tab.link("web").click()
        await expect(tab.status).to_have_text("stopped")
        await tab.page.go_back()
        await expect(text).to_have_value("mine")

        await team.allow('policy = "read"')
        await expect(tab.main.get_by_role("alert")).to_contain_text("Your token does not allow this.")
        await team.allow('policy = "write"')
        await expect(text).to_have_value("mine")

        await team.root.call("DELETE", f"acl/token/{tab.token['AccessorID']}")
        await tab.field("Token's secret").fill(team.root.secret)
        await tab.page.keyboard.press("Enter")
        await expect(text).to_have_value("mine")

        async with tab.page.expect_event("dialog") as asked:
            await tab.page.evaluate("setTimeout(() => location.reload())")
        assert (await asked.value).type == "beforeunload"
        await (await asked.value).dismiss()
        await tab.button("Discard it").click()
        await expect(text).to_have_value(stored)


async def test_an_edit_of_a_variable_outlives_a_change_of_view_but_not_signing_out(team):
    await team.put("var/app/db", {"Items": {"a\nb": "kept", "old": "1"}})
    rules = variable_rules("read", "write")
    async with team.tab(f"variables/{team.name}/app%2Fdb", rules) as tab:
        await tab.button("Show and edit").click()
        await tab.button("Remove").last.click()
        await tab.button("Add an item").click()
        await tab.field("Key").last.fill(MARKUP)
        await tab.go("variables")
        await tab.link("app/db").click()
        await tab.button("Save").click()
        await tab.confirm(f"This adds {MARKUP}; removes old.")
        assert (await team.get("var/app/db"))["Items"] == {"a\nb": "kept", MARKUP: ""}
        await expect(tab.button("Show and edit")).to_be_visible()

        await tab.go("variables/new")
        await tab.field("Path").fill("app/new")
        await tab.link("Token: ada").click()
        await tab.page.go_back()
        await expect(tab.field("Path")).to_have_value("app/new")
        await tab.link("Token: ada").click()
        await tab.button("Sign out").click()
        await tab.sign_in(tab.token["SecretID"], "variables/new")
        await expect(tab.field("Path")).to_have_value("")


@pytest.mark.parametrize(
    ("action", "fields"),
    [
        ("Purge", {"Stop": True}),
        ("Stop", {}),
        ("Restart", {}),
        ("Retry failed", {"Type": "batch", "script": "exit 1", "group": ONE_TRY}),
        ("Launch now", {"Type": "batch", "Periodic": YEARLY}),
    ],
)
async def test_nothing_is_done_to_a_job_that_changed_while_the_dialog_was_open(team, action, fields):
    await team.run("web", **fields)
    async with team.tab(f"jobs/{team.name}/web") as tab:
        await tab.button(action).click()
        await team.run("web", **fields | {"Stop": False, "Priority": 70})
        writes = []
        tab.page.on("request", lambda request: request.method != "GET" and writes.append(request.url))
        await tab.dialog.locator("button.primary").click()

        await expect(tab.dialog.get_by_role("alert")).to_contain_text("Somebody has changed the job")
        assert writes == []


async def test_a_job_with_an_odd_id_is_acted_on_and_its_namesake_elsewhere_is_not(team, new_team):
    job_id, other = "<b>é/%2F?a=1&b#\"'+/plan", await new_team()
    for each in team, other:
        await each.run(job_id, count=0)
    path = f"job/{quote(job_id, safe='')}"
    async with team.tab("jobs", expected_errors=["404"]) as tab:
        await tab.link(job_id).click()
        await tab.button("Scale").click()
        await tab.field("Count").fill("1")
        await tab.confirm(f"Scale {job_id} in {team.name}?")
        await tab.link("Edit").click()
        await tab.button("Plan").click()
        await tab.button("Run").click()
        await tab.confirm(f"This leaves {job_id} as it is.")
        await tab.button("Stop").click()
        await tab.confirm(f"Stop {job_id} in {team.name}?")
        await tab.link("History").click()
        await tab.button("Revert to version 0").click()
        await tab.confirm("That starts the job again.")
        await expect(tab.page.locator("b")).to_have_count(0)

    assert [(await each.get(path))["Version"] for each in (team, other)] == [3, 0]


async def test_a_job_is_written_planned_run_and_edited(team):
    only_read = 'namespace "default" { policy = "read" }'
    async with team.tab("jobs", more=only_read, expected_errors=["400", "409"]) as tab:
        await tab.link("Run a job").click()
        await expect(tab.main.get_by_role("option")).to_have_text([team.name])
        await tab.field("Job file").fill(JOB_FILE)
        await tab.button("Plan").click()
        await expect(tab.main.locator(".notice.bad")).to_contain_text("word")
        await tab.field("Values of its variables").fill('word = "one"')
        await tab.button("Plan").click()
        await tab.button("Run").click()
        assert await team.get("jobs") == []
        await tab.confirm("This makes a new job. To begin with, it starts 1 allocation.")
        await expect(tab.card("Log output")).to_have_text("one")

        await tab.link("Edit").click()
        await expect(tab.field("Job file")).to_have_value(JOB_FILE)
        await tab.button("Plan").click()
        await expect(tab.card("Plan")).to_contain_text("This leaves web as it is.")
        await tab.field("Values of its variables").fill('word = "two"')
        await expect(tab.card("Plan")).to_have_count(0)
        await tab.button("Plan").click()
        await expect(tab.card("Plan")).to_contain_text(
            '"echo one; exec sleep 600" → "echo two; exec sleep 600"'
        )

        await team.run("web", Priority=70)  # somebody else's change, after the plan
        await tab.button("Run").click()
        await tab.dialog.get_by_role("button", name="Run").click()
        await expect(tab.dialog.get_by_role("alert")).to_contain_text(re.compile("index", re.I))
        await tab.page.keyboard.press("Escape")
        await tab.button("Plan").click()
        await expect(tab.main).to_contain_text("The job has changed since you opened it here.")
        await tab.button("Run").click()
        await tab.confirm("replaces 1 allocation")
        await expect(tab.card("Log output")).to_have_text("two")


async def test_a_plan_names_what_a_rollout_replaces_after_its_first_step(team):
    await team.run("web", count=2, group={"Update": QUICKLY_HEALTHY | {"Canary": 1}})
    await team.condition("web", "running")
    async with team.tab(f"jobs/{team.name}/web/edit", expected_errors=["404"]) as tab:
        text, first = (
            await tab.field("Job file").input_value(),
            "This makes a new version of web. To begin with,",
        )
        later = "As the rollout goes on, it replaces every older allocation of g."
        for change, effect in (
            (
                ('"Count": 2', '"Count": 3'),
                f"{first} it starts 1 allocation and updates in place 2 allocations.",
            ),
            (('"SizeMB": 300', '"SizeMB": 301'), f"{first} it tries out 1 canary. {later}"),
            (("sleep 600", "sleep 601"), f"{first} it tries out 1 canary. {later}"),
        ):
            await tab.field("Job file").fill(text.replace(*change))
            await tab.button("Plan").click()
            await expect(tab.card("Plan").locator(".reason")).to_have_text(effect)


async def test_a_job_that_has_no_file_is_edited_as_json(team):
    await team.run("web", count=0, Meta={"owner": "ada"})
    async with team.tab(f"jobs/{team.name}/web/edit", expected_errors=["404"]) as tab:
        text = await tab.field("Job file").input_value()
        await tab.field("Job file").fill(text.replace('"owner"', '"owner": "}\\":",\n"owner"'))
        await tab.button("Plan").click()
        await expect(tab.main).to_contain_text(re.compile(r'The key "owner" is given again on line \d+'))

        await tab.field("Job file").fill(text.replace('"ada"', f'"{MARKUP}"'))
        await tab.button("Plan").click()

        await expect(tab.page.get_by_role("group", name="Changes")).to_have_text(
            f'~ Meta[owner]: "ada" → "{MARKUP}"'
        )
        await tab.button("Run").click()
        await tab.confirm("This makes a new version of web.")
    assert (await team.get("job/web"))["Meta"] == {"owner": MARKUP}


async def test_a_job_is_scaled_restarted_stopped_started_and_purged(team):
    def restarts(allocs):
        return [each["TaskStates"]["t"]["Restarts"] for each in allocs if is_running(each)]

    await team.run("web", group={"Update": QUICKLY_HEALTHY})
    async with team.tab(f"jobs/{team.name}/web", expected_errors=["404"]) as tab:
        await tab.button("Scale").click()
        await tab.field("Count").fill("2")
        await tab.confirm("The group g goes from 1 to 2. This starts 1 allocation.")
        await expect(tab.rows("Groups").locator("td").nth(2)).to_have_text("2")

        await tab.button("Restart").click()
        await tab.confirm("restarts the tasks of its 2 running allocations")
        await team.until("job/web/allocations", lambda allocs: restarts(allocs) == [1, 1])

        await tab.button("Stop").press("Enter")
        await tab.page.keyboard.press("Escape")
        await expect(tab.button("Stop")).to_be_focused()
        assert not (await team.get("job/web"))["Stop"]
        await tab.button("Stop").click()
        await tab.confirm("This stops its 2 live allocations. The job can be started again.")
        await expect(tab.status).to_have_text("stopped")

        await tab.button("Start").click()
        await tab.confirm("as version 3")
        await expect(tab.status).to_have_text("running")

        await tab.button("Stop").click()
        await tab.field("Also purge it").check()
        await tab.confirm("all its versions are deleted")
        await expect(tab.main).to_contain_text("No jobs yet")


async def test_a_canary_is_promoted_the_job_reverted_and_a_deployment_failed(team):
    group = {"Update": QUICKLY_HEALTHY | {"Canary": 1}}
    await team.run("web", group=group)
    await team.condition("web", "running")
    await team.run("web", "exec sleep 601", group=group)
    async with team.tab(f"jobs/{team.name}/web") as tab:
        await team.until(
            "job/web/deployment", lambda each: each["JobVersion"] and each["TaskGroups"]["g"]["HealthyAllocs"]
        )
        await tab.button("Promote").click()
        await tab.confirm("This accepts its 1 canary")
        await expect(tab.status).to_have_text("running")

        await tab.link("History").click()
        await tab.button("Revert to version 0").click()
        await tab.confirm("a copy of version 0 in place of version 1, as version 2")
        await expect(tab.card("Version 2")).to_contain_text('"exec sleep 601" → "exec sleep 600"')

        await tab.link("web").click()
        await tab.button("Fail").click()
        await tab.confirm("This ends the rollout of version 2. The job is not reverted.")
        await expect(tab.status).to_have_text("failing")


async def test_a_job_is_dispatched_and_a_periodic_one_launched(team):
    asks = {"MetaRequired": ["input"], "MetaOptional": ["quality"]}
    await team.run("encode", "true", Type="batch", ParameterizedJob=asks)
    await team.run("backup", "true", Type="batch", Periodic=YEARLY)
    async with team.tab(f"jobs/{team.name}/encode", 'capabilities = ["read-job", "dispatch-job"]') as tab:
        await tab.button("Dispatch").click()
        await tab.field("input").fill(MARKUP)
        await tab.field("Payload").fill("naïve")
        await tab.confirm("makes one new job")
        await expect(tab.rows("Launches")).to_contain_text(["succeeded"])

        await tab.go(f"jobs/{team.name}/backup")
        await tab.button("Launch now").click()
        await tab.confirm("runs it once")
        await expect(tab.rows("Last launches that ended")).to_contain_text(["succeeded"])

    [stub] = await team.get("jobs?prefix=encode/")
    child = await team.get(f"job/{stub['ID']}")
    assert (child["Meta"], base64.b64decode(child["Payload"]).decode()) == ({"input": MARKUP}, "naïve")


async def test_a_dispatch_whose_answer_was_lost_makes_another_job_only_for_other_values(team):
    async def lose_answer(route):
        await route.fetch()
        await route.abort()

    await team.run("encode", "true", Type="batch", ParameterizedJob={"MetaRequired": ["input"]})
    async with team.tab(f"jobs/{team.name}/encode", expected_errors=["ERR_FAILED"]) as tab:
        await tab.page.route("**/dispatch?*", lose_answer)
        await tab.button("Dispatch").click()
        for value, launches in ("a", 1), ("a", 1), ("b", 2):
            await tab.field("input").fill(value)
            async with tab.page.expect_event("requestfailed", lambda request: "/dispatch?" in request.url):
                await tab.dialog.locator("button.primary").click()
            await expect(tab.dialog.get_by_role("alert")).to_contain_text("It may still have happened")
            assert len(await team.get("jobs?prefix=encode/")) == launches


async def test_failed_indexes_are_retried(team, tmp_path):
    script = f"[ $NOMAD_ALLOC_INDEX = 0 -o -e {tmp_path}/mended ]"
    await team.run("sweep", script, Type="batch", count=3, group=ONE_TRY)
    async with team.tab(f"jobs/{team.name}/sweep") as tab:
        legend = tab.card("Indexes").get_by_role("listitem")
        await expect(legend).to_have_text(["2 failed for good: 1-2", "1 succeeded"])
        (tmp_path / "mended").touch()
        await tab.button("Retry failed").click()
        await tab.confirm("This runs 2 failed indexes again")

        await expect(legend).to_have_text(["2 succeeded on a retry: 1-2", "1 succeeded"])
        await expect(tab.button("Retry failed")).to_have_count(0)


async def test_an_allocation_is_restarted_and_stopped(team):
    await team.run("web")
    async with team.tab(f"allocations/{await running_alloc(team)}") as tab:
        await tab.button("Restart").click()
        await expect(tab.dialog).to_have_accessible_name(f"Restart web.g[0] in {team.name}?")
        await tab.confirm("to start again in place on node-0")
        await expect(tab.card("Task t")).to_contain_text("runningRestarts1")

        await tab.button("Stop").click()
        await tab.confirm("A new allocation takes its place")
        await expect(tab.status).to_have_text("stopped")


async def test_only_the_task_that_is_chosen_is_restarted(team):
    job = job_json(task=shell("exec sleep 600"))
    tasks = job["TaskGroups"][0]["Tasks"]
    tasks.append(tasks[0] | {"Name": "u"})
    await team.put("jobs", {"Job": job})
    async with team.tab(f"allocations/{await running_alloc(team)}") as tab:
        await expect(tab.card("Task u")).to_contain_text("runningRestarts0")
        await tab.button("Restart").click()
        await tab.dialog.get_by_label("Task").select_option("u")
        await tab.confirm("This stops the task u")

        await expect(tab.card("Task u")).to_contain_text("runningRestarts1")
        await expect(tab.card("Task t")).to_contain_text("runningRestarts0")


@pytest.mark.parametrize(
    ("fields", "effect", "stopped"),
    [
        ({"Type": "batch", "Gang": True, "count": 2}, "The rest of its gang is stopped too", 2),
        ({"Type": "system"}, "takes its place, on the same node", 1),
    ],
)
async def test_to_stop_an_allocation_names_what_follows_for_its_kind_of_job(team, fields, effect, stopped):
    await team.run("web", **fields)
    async with team.tab(f"allocations/{await running_alloc(team)}", expected_errors=["404", "400"]) as tab:
        await tab.button("Stop").click()
        await tab.confirm(effect)

    allocs = await team.until("job/web/allocations", lambda all: len(all) == 2 * stopped)
    assert [each["DesiredStatus"] for each in allocs].count("stop") == stopped
    await team.root.call("DELETE", f"job/web?namespace={team.name}")


async def test_files_are_browsed_and_downloaded(team):
    await team.run("web", f"cd $NOMAD_TASK_DIR; echo '{MARKUP}' > '<b>#?.html'; exec sleep 600")
    alloc_id = await running_alloc(team)
    await team.until(f"client/fs/ls/{alloc_id}?path=t/local", bool)
    async with team.tab(f"allocations/{alloc_id}") as tab:
        for name in "Files", "t/", "local/", "<b>#?.html":
            await tab.link(name).click()

        await expect(tab.card("Content")).to_have_text(MARKUP)
        await expect(tab.page.locator("main img, main b")).to_have_count(0)
        async with tab.page.expect_download() as download:
            await tab.button("Download").click()
        assert (await (await download.value).path()).read_text() == f"{MARKUP}\n"


async def test_a_terminal_runs_a_shell_beside_a_task_under_the_strict_policy(team):
    await team.run("web", task={"Env": {"WORD": "inside"}})
    rules = 'capabilities = ["read-job", "alloc-exec", "alloc-node-exec"]'
    async with team.tab(f"allocations/{await running_alloc(team)}", rules) as tab:
        keyboard, sockets, screen = tab.page.keyboard, [], tab.card("Terminal")
        tab.page.on("websocket", lambda socket: sockets.append(socket.url))
        await tab.link("Terminal").click()
        await tab.button("Connect").click()
        assert not any("xterm" in url for url in tab.requests)
        await tab.confirm("This runs /bin/sh beside the task t on node-0")
        await expect(screen.locator("textarea")).to_be_focused()

        await keyboard.type("printf '\\033[38;2;1;200;3m%s\\033[m\\n' \"<b>$WORD\"; echo rows $(stty size)\n")
        await expect(screen.get_by_text("<b>inside")).to_have_css("color", "rgb(1, 200, 3)")
        await expect(screen.locator(".xterm-rows")).to_have_css("font-size", "13px")
        await expect(screen).to_contain_text(f"rows {await screen.locator('.xterm-rows > div').count()} ")
        await keyboard.type("exit 5\n")
        await expect(tab.main.get_by_role("status")).to_have_text("The command exited with 5.")
        await keyboard.press("Shift+Tab")
        await expect(tab.button("Connect")).to_be_focused()
        assert [tab.token["SecretID"] in url for url in sockets] == [False]


async def test_a_terminals_command_keeps_its_quotes_and_says_that_it_ends_the_last(team):
    await team.run("web")
    rules = 'capabilities = ["read-job", "alloc-exec", "alloc-node-exec"]'
    async with team.tab(f"allocations/{await running_alloc(team)}/terminal", rules) as tab:
        await tab.field("Command").fill("""sh -c 'echo "$0|$1"; exec sleep 600' "a b" c""")
        await tab.button("Connect").click()
        await tab.confirm("with the task's files, secrets and user.")
        await expect(tab.card("Terminal")).to_contain_text("a b|c")

        await tab.button("Connect").click()
        await expect(tab.dialog).to_contain_text("The command that runs here now is ended.")
        await tab.page.keyboard.press("Escape")
        await team.allow('capabilities = ["read-job"]')
        await expect(tab.main.get_by_role("alert")).to_contain_text("Your token does not allow this.")
        await expect(tab.main).not_to_contain_text("a b|c")


async def test_a_variable_is_made_edited_and_deleted_and_overwrites_nobody(team):
    rules = variable_rules("read", "write", "destroy")
    async with team.tab("variables", rules, expected_errors=["409"]) as tab:
        await tab.link("New variable").click()
        for label, text in ("Path", "app/db"), ("Key", "password"), ("Value", "hunter2"):
            await tab.field(label).fill(text)
        await tab.button("Save").click()
        await tab.confirm("This adds password.")
        await tab.button("Show and edit").click()
        await expect(tab.field("Value")).to_have_value("hunter2")

        theirs = {"certificate": "a\r\nb", "password": "theirs"}
        await team.put("var/app/db", {"Items": theirs})
        await tab.field("Value").fill("mine")
        await tab.button("Save").click()
        await tab.dialog.get_by_role("button", name="Save").click()
        await expect(tab.dialog).to_contain_text("somebody has changed it")
        await expect(tab.dialog).not_to_contain_text("theirs")

        await tab.page.reload()
        await tab.button("Show and edit").click()
        await tab.field("Value").nth(1).fill("mine")
        await tab.button("Save").click()
        await tab.confirm("This changes password.")
        assert (await team.get("var/app/db"))["Items"] == theirs | {"password": "mine"}

        await tab.button("Delete").click()
        await tab.confirm("deletes all its items")
        await expect(tab.main).to_contain_text("No variables.")


async def test_a_variable_is_only_shown_to_a_token_that_may_only_read_it(team):
    await team.put("var/app/db", {"Items": {"password": MARKUP}})
    async with team.tab("variables", variable_rules("read")) as tab:
        await expect(tab.rows("Variables")).to_have_count(1)
        await expect(tab.actions).to_have_count(0)
        await tab.link("app/db").click()
        await expect(tab.main.get_by_role("button")).to_have_text(["Show the values"])
        assert tab.asked_for("var/") == []
        await tab.button("Show the values").click()
        await expect(tab.rows("Items")).to_have_text([f"password{MARKUP}"])


async def test_a_node_is_drained_and_put_back(team):
    node = await team.root.add_node("spare", Datacenter="spare")
    await team.run("long", Type="batch", Datacenters=["spare"])
    [alloc] = await team.until("job/long/allocations", bool)
    await team.root.report(node, alloc["ID"], "running")
    try:
        async with team.tab(f"nodes/{node['ID']}", more='node { policy = "write" }') as tab:
            await tab.button("Drain").click()
            await tab.field("Deadline").select_option(label="10 min")
            await tab.confirm("Whatever still runs after 10 min is stopped")
            await expect(tab.status).to_have_text("draining")
            assert (await team.get(f"node/{node['ID']}"))["DrainStrategy"]["Deadline"] == 600 * 10**9

            steps = ("End the drain", "ready"), ("Make ineligible", "ineligible"), ("Make eligible", "ready")
            for action, status in steps:
                await tab.button(action).click()
                await tab.confirm("It takes")
                await expect(tab.status).to_have_text(status)
    finally:
        await team.root.put(f"node/{node['ID']}/purge", None)


async def test_a_drain_at_once_stops_batch_work_and_may_leave_system_jobs(team):
    node = await team.root.add_node("hurried", Datacenter="hurried")
    for kind in "batch", "system":
        await team.run(kind, Type=kind, Datacenters=["hurried"])
    await team.until("allocations", lambda all: len(all) == 2)
    try:
        async with team.tab(f"nodes/{node['ID']}", more='node { policy = "write" }') as tab:
            await tab.button("Drain").click()
            await tab.field("Deadline").select_option(label="At once")
            await tab.field("Leave system jobs running").check()
            await tab.confirm(re.compile("stopped at once, batch work too.*System jobs stay."))

        allocs = await team.until("allocations", lambda all: any(a["DesiredStatus"] == "stop" for a in all))
        assert {each["JobID"]: each["DesiredStatus"] for each in allocs} == {"batch": "stop", "system": "run"}
    finally:
        await team.root.put(f"node/{node['ID']}/purge", None)


async def test_a_page_of_another_origin_causes_no_write_even_with_a_token(team):
    await team.run("web")
    alloc_id, url, secret = await running_alloc(team), team.root.url, team.root.secret

    async def blank(_request):
        return web.Response(text="<link rel=icon href=data:,>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/", blank)
    async with TestServer(app) as other:
        origin = str(other.make_url("")).rstrip("/")
        async with open_tab(
            team.browser, origin, other_origins=[url], expected_errors=["CORS", "ERR_", "403"]
        ) as tab:
            await tab.page.goto(origin)
            outcomes = await tab.page.evaluate(
                """([url, secret]) => Promise.all([
                  fetch(`${url}/stop`.replace("client/", ""),
                    { method: "POST", headers: { "X-Nomad-Token": secret } })
                    .then(() => "sent", () => "refused"),
                  new Promise((resolve) => Object.assign(
                    new WebSocket(`${url}/exec?ws_handshake=true&task=t`.replace("http", "ws")),
                    { onopen: () => resolve("opened"), onerror: () => resolve("refused") })),
                ])""",
                [f"{url}/v1/client/allocation/{alloc_id}", secret],
            )

    assert outcomes == ["refused", "refused"]
    assert await running_alloc(team) == alloc_id


async def test_a_one_time_token_signs_in_once_and_leaves_the_address(team):
    await team.run("web", count=0)
    ott = (await team.root.put("acl/token/onetime", None))["OneTimeToken"]["OneTimeSecretID"]
    link = f"{team.root.url}/ui/jobs/web@{team.name}?ott={ott}"
    async with open_tab(team.browser, team.root.url) as tab:
        await tab.page.goto(link)
        await expect(tab.status).to_have_text("stopped")
        assert tab.page.url == f"{team.root.url}/ui/#/jobs/{team.name}/web"

    async with open_tab(team.browser, team.root.url, expected_errors=["403"]) as tab:
        await tab.page.goto(link)
        await expect(tab.page.get_by_role("alert")).to_contain_text("one-time token has been used")


async def test_single_sign_on_returns_to_the_view_but_only_in_the_tab_that_began_it(team):
    await team.run("web", count=0)
    await team.allow('policy = "read"')
    root, callback = team.root, f"{team.root.url}/ui/settings/tokens"
    async with (
        running_provider() as provider,
        open_tab(team.browser, root.url, other_origins=[provider.url]) as tab,
    ):
        await root.put("acl/auth-method", provider.oidc_method(AllowedRedirectURIs=[callback]))
        await root.put("acl/binding-rule", {"AuthMethod": "sso", "BindType": "policy", "BindName": team.name})
        provider.overrides["authorization"] = lambda: web.Response(text="Who are you?")
        await tab.go(f"jobs/{team.name}/web")
        await tab.button("Sign in with sso").click()
        await tab.page.wait_for_url(lambda url: url.startswith(f"{provider.url}/authorization?"))
        approved = f"{callback}?{urlencode(provider.approve(tab.page.url))}"

        async with open_tab(team.browser, root.url) as stranger:
            await stranger.page.goto(approved)
            await expect(stranger.field("Token's secret")).to_be_visible()
            assert stranger.asked_for("acl/oidc") == []

        await tab.page.goto(approved)
        await expect(tab.status).to_have_text("stopped")
        assert tab.page.url == f"{root.url}/ui/#/jobs/{team.name}/web"
