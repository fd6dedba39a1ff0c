import re
from collections import Counter


async def run_service(api, node, job_id="web", *, count=1, namespace="default", **service):
    """Gives the ids of the allocations, which are running."""
    group = {
        "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
        "Services": [{"Name": job_id, "Provider": "nomad", "PortLabel": "http", **service}],
    }
    await api.run_job(job_id, count=count, group=group, Namespace=namespace)
    ids = await api.ids(f"job/{job_id}/allocations?namespace={namespace}")
    for alloc_id in ids:
        await api.report(node, alloc_id, "running")
    return ids


async def add_node(api, **fields):
    return await api.add_node(Attributes={"nomad.service_discovery": "true", "os.name": "linux"}, **fields)


async def test_a_registration_lasts_as_long_as_its_allocation_runs(api):
    node = await add_node(api, Datacenter="east")
    came = await api.block("service/web")
    [alloc_id] = await run_service(api, node, Tags=["live"])

    [found] = (await came).json
    alloc = await api.get(f"allocation/{alloc_id}")
    assert found == {
        "ID": f"_nomad-task-{alloc_id}-group-g-web-http",
        "ServiceName": "web",
        "Namespace": "default",
        "JobID": "web",
        "AllocID": alloc_id,
        "NodeID": node["ID"],
        "Datacenter": "east",
        "Address": "127.0.0.1",
        "Port": alloc["AllocatedResources"]["Shared"]["Ports"][0]["Value"],
        "Tags": ["live"],
        "Provider": "nomad",
        "Passing": True,
        "Meta": {},
        "Weight": 1,
        "NodeName": node["Name"],
        "NodeAddress": "127.0.0.1",
        "CreateIndex": alloc["CreateIndex"],
        "ModifyIndex": alloc["AllocModifyIndex"],
    }
    paths = ("service/web", "job/web/services", f"allocation/{alloc_id}/services")
    assert [await api.get(path) for path in paths] == [[found]] * 3

    refused = await api.call("DELETE", f"service/web/{found['ID']}")
    assert (refused.status, "follows its allocation" in refused.text) == (501, True)
    went = [await api.block(path) for path in (*paths, "services")]
    await api.report(node, alloc_id, "failed")
    assert [(await each).json for each in went] == [[]] * 4


async def test_a_name_is_matched_in_any_case_only_if_that_is_asked_for(api):
    node = await add_node(api)
    [lower] = await run_service(api, node, "a", Name="web")
    await api.put("namespace", {"Name": "dev"})
    await run_service(api, node, "elsewhere", namespace="dev", Name="web")
    await run_service(api, node, "longer", Name="web2")
    came = await api.block("service/WEB?any_case=true")
    [mixed] = await run_service(api, node, "b", Name="Web")

    assert {each["AllocID"] for each in (await came).json} == {lower, mixed}
    assert len(await api.get("service/WEB?any_case=true&choose=5|key")) == 2
    assert [each["AllocID"] for each in await api.get("service/Web")] == [mixed]
    assert await api.get("service/WEB") == []

    went = await api.block("service/WEB?any_case=true")
    await api.report(node, lower, "failed")
    assert [each["AllocID"] for each in (await went).json] == [mixed]


async def test_the_node_fills_in_what_the_job_leaves_to_it(api):
    node = await add_node(api, Meta={"rack": "r1"})
    await run_service(api, node, PortLabel="", Tags=["${attr.os.name}-${meta.rack}", "${meta.none}"])

    [found] = await api.get("service/web")
    assert (found["Address"], found["Tags"]) == ("127.0.0.1", ["linux-r1", "${meta.none}"])

    one, listed = await api.block("service/web"), await api.block("services")
    await api.put("nodes", {"Node": node | {"Meta": {"rack": "r2"}}})
    assert (await one).json[0]["Tags"][0] == "linux-r2"
    assert (await listed).json[0]["Services"][0]["Tags"] == ["${meta.none}", "linux-r2"]


async def test_services_are_listed_by_namespace_with_the_tags_of_all_instances(api):
    node = await add_node(api)
    await api.put("namespace", {"Name": "dev"})
    await run_service(api, node, count=2, Tags=["n${NOMAD_ALLOC_INDEX}", "live"])
    await run_service(api, node, "db", namespace="dev")

    web = {"Namespace": "default", "Services": [{"ServiceName": "web", "Tags": ["live", "n0", "n1"]}]}
    db = {"Namespace": "dev", "Services": [{"ServiceName": "db", "Tags": []}]}
    assert await api.get("services") == [web]
    assert await api.get("services?namespace=*") == [web, db]
    assert await api.get("services?namespace=*&prefix=d") == [db]
    assert await api.get("service/db") == []

    first, second = await api.ids("service/web")
    page = await api.call("GET", "service/web?per_page=1")
    assert [row["ID"] for row in page.json] == [first]
    assert await api.ids(f"service/web?next_token={page.headers['X-Nomad-NextToken']}") == [second]
    assert len(await api.get("service/web?filter=n1+in+Tags")) == 1


async def test_a_choice_is_spread_over_instances_and_outlasts_the_loss_of_others(api):
    node = await add_node(api)
    ids = await run_service(api, node, count=4)

    async def choices():
        return [[row["AllocID"] for row in await api.get(f"service/web?choose=2|c{n}")] for n in range(40)]

    before = await choices()
    assert {len(set(chosen)) for chosen in before} == {2}
    assert Counter(each for chosen in before for each in chosen).keys() == set(ids)

    await api.report(node, ids[0], "failed")
    for old, new in zip(before, await choices(), strict=True):
        assert set(old) - {ids[0]} <= set(new)


async def test_mistakes_are_named(api):
    for path, status, text in [
        ("service/web?choose=2", 400, "'<number>|<key>'"),
        ("service/web?choose=two|a", 400, "'<number>|<key>'"),
        ("service/web?choose=1|a&filter=Port==1", 400, "no filter"),
        ("service/web?namespace=*", 400, "one namespace"),
        ("job/web/services", 404, "job not found"),
        ("allocation/1234/services", 404, "allocation not found"),
    ]:
        reply = await api.call("GET", path)
        assert (reply.status, text in reply.text) == (status, True), path


async def test_a_task_that_its_agent_is_about_to_end_is_unlisted(api):
    def service(name, **fields):
        return {"Name": name, "Provider": "nomad", **fields}

    def task(name, **fields):
        return {"Name": name, "Driver": "raw_exec", "Config": {"command": "true"}, **fields}

    node = await add_node(api)
    sidecar = task("side", Lifecycle={"Hook": "prestart", "Sidecar": True})
    group = {
        "Services": [service("of-group"), service("of-side", TaskName="side")],
        "Tasks": [task("main", Services=[service("of-main")]), sidecar],
    }
    await api.run_job("web", group=group)
    [alloc_id] = await api.ids("job/web/allocations")

    async def listed_without(unlisted):
        states = {name: {"State": "running", "Unlisted": name == unlisted} for name in ("main", "side")}
        report = {"ID": alloc_id, "ClientStatus": "running", "TaskStates": states}
        await api.put(f"node/{node['ID']}/allocations", {"SecretID": node["SecretID"], "Allocs": [report]})
        return sorted(each["ServiceName"] for each in await api.get("job/web/services"))

    assert await listed_without("main") == ["of-side"]
    assert await listed_without("side") == ["of-group", "of-main"]
    assert await listed_without(None) == ["of-group", "of-main", "of-side"]


async def run_task_service(api, node, **service):
    task = {
        "Name": "t",
        "Driver": "raw_exec",
        "Config": {"command": "true"},
        "Meta": {"my-team": "t-${NOMAD_DC}"},
        "Env": {"TIER": "gold", "WHERE": "${NOMAD_META_my_team}/${meta.rack}"},
        "Resources": {"MemoryMB": 48},
        "Services": [{"Name": "web", "Provider": "nomad", **service}],
    }
    group = {"Tasks": [task], "Networks": [{"ReservedPorts": [{"Label": "http", "Value": 8080}]}]}
    await api.run_job("web", group=group)
    [alloc_id] = await api.ids("job/web/allocations")
    await api.report(node, alloc_id, "running")


async def test_a_service_sees_the_values_that_its_task_sees(api):
    node = await add_node(api, Datacenter="east", NodeClass="big", Meta={"rack": "r1"})
    tags = {
        "${NOMAD_DC} ${NOMAD_REGION} ${node.region} ${node.class}": "east global global big",
        "${TIER} ${env.TIER} ${WHERE}": "gold gold t-east/r1",
        "${NOMAD_ADDR_http} ${NOMAD_MEMORY_LIMIT}": "127.0.0.1:8080 48",
    }

    await run_task_service(api, node, Name="${JOB}-${TIER}", Tags=list(tags))

    assert (await api.get("service/web-gold"))[0]["Tags"] == list(tags.values())


async def test_a_name_that_nothing_fills_in_draws_a_warning(api):
    tags = ["${TEIR}", "${TIER} ${meta.rack} ${node.class} ${NOMAD_DC} ${TASK}", "${node.clas}"]
    task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}, "Env": {"TIER": "gold"}}
    task["Services"] = [{"Name": "web", "Provider": "nomad", "Tags": tags}]

    answer = await api.put("jobs", {"Job": {"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}})

    assert re.findall(r"\$\{(.*?)\}", answer["Warnings"]) == ["TEIR", "node.clas"]


async def test_a_name_follows_the_properties_of_its_node(api):
    node = await add_node(api, Datacenter="east", NodeClass="big", Meta={"rack": "r1"})
    await run_task_service(api, node, Name="${NOMAD_DC}-${node.class}-${meta.rack}")
    assert len(await api.get("service/east-big-r1")) == 1

    old, new, of_job = [
        await api.block(each) for each in ("service/east-big-r1", "service/east-big-r2", "job/web/services")
    ]
    await api.put("nodes", {"Node": node | {"Meta": {"rack": "r2"}}})

    assert (await old).json == []
    assert [each["ServiceName"] for each in (await new).json + (await of_job).json] == ["east-big-r2"] * 2


async def test_a_name_that_is_filled_in_to_nothing_becomes_the_default(api):
    """No route has an empty name, and Traefik serves nothing while a listed service cannot be read."""
    await run_task_service(api, await add_node(api), Name="${node.class}")

    assert (await api.get("services"))[0]["Services"] == [{"ServiceName": "web-g-t", "Tags": []}]
    assert len(await api.get("service/web-g-t")) == 1
