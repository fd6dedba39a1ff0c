"""Services in a real Consul."""

import json
import signal
import ssl

import aiohttp
import pytest
from aiohttp import web

from corral.cli.dev.ports import free_addresses
from support.agent_bench import MS, forever, last_event, shell
from support.certificates import Authority
from support.processes import eventually
from support.real_consul import RealConsul, needs_consul

pytestmark = needs_consul

WEB = {"Name": "web", "PortLabel": "http"}
UPDATE = {"HealthCheck": "checks", "MinHealthyTime": 50 * MS, "HealthyDeadline": 30_000 * MS}


def place(bench, *services, port=80, script=None, update=UPDATE, level=2, **fields):
    group = {"Services": list(services), "FeatureLevel": level, "Update": update}
    task = shell("t", script or forever(bench.mark("up")))
    return bench.servers.place(
        task, kind="service", ports=[("http", port)], group=group, DeploymentID="d", **fields
    )


async def verdict(servers, alloc):
    return (await eventually(lambda: servers.reports.get(alloc, {}).get("DeploymentStatus")))["Healthy"]


async def until(read, holds):
    async def look():
        return [found] if holds(found := await read()) else None

    return (await eventually(look))[0]


def statuses(checks):
    return {each["Name"]: each["Status"] for each in checks.values()}


@pytest.fixture
async def site(unused_tcp_port):
    """A web server, with the requests that Consul has made of it."""

    async def answer(request):
        is_consul = "Consul" in request.headers["User-Agent"]
        asked.extend([request] * is_consul)
        return web.Response(
            status=500 if is_consul and request.path == "/not-for-consul" else 200, text="body"
        )

    asked, runner = [], web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    yield unused_tcp_port, asked
    await runner.cleanup()


async def test_a_canary_is_registered_checked_and_promoted_in_place(linked, servers, consul, site):
    port, asked = site
    checks = [
        {"Name": "http", "Type": "http", "Path": "/a b?c=d", "Header": {"X-Job": ["${NOMAD_JOB_ID}"]}},
        {"Name": "tcp", "Type": "tcp"},
        {"Name": "script", "Type": "script", "Command": "echo", "Args": ["fine"]},
        {"Name": "too new", "Type": "tcp", "FailuresBeforeWarning": 1},
        {"Name": "grpc", "Type": "grpc", "OnUpdate": "ignore"},
    ]
    service = WEB | {
        "Tags": ["live"],
        "CanaryTags": ["canary-${NOMAD_ALLOC_INDEX}"],
        "Meta": {"rack": "${meta.rack}"},
        "CanaryMeta": {"canary": "yes"},
        "Weights": {"Passing": 7, "Warning": 2},
        "TaggedAddresses": {"wan": "127.0.0.9", "other": "[::1]:9"},
        "Checks": [each | {"Interval": 1000 * MS} for each in checks],
    }
    own = {"Name": "own", "Provider": "nomad"}
    alloc = place(linked, service, own, port=port, DeploymentStatus={"Canary": True})

    assert await verdict(servers, alloc)
    [(service_id, found)] = (await consul.services()).items()
    assert service_id == f"_nomad-task-{alloc}-group-group-web-http"
    assert (found["Address"], found["Port"], found["Tags"]) == ("127.0.0.1", port, ["canary-0"])
    assert found["Meta"] == {
        "canary": "yes",
        "external-source": "nomad",
        "corral-node-id": linked.agent.node.id,
    }
    assert found["Weights"] == {"Passing": 7, "Warning": 2}
    assert found["TaggedAddresses"]["wan"] == {"Address": "127.0.0.9", "Port": port}
    assert found["TaggedAddresses"]["other"] == {"Address": "::1", "Port": 9}
    before = await consul.checks()
    kinds = {each["Name"]: each["Type"] for each in before.values()}
    assert kinds == {"http": "http", "tcp": "tcp", "grpc": "grpc", "script": "ttl", "too new": "ttl"}
    assert statuses(before) == dict.fromkeys(kinds, "passing") | {"grpc": "critical"}
    assert (asked[0].path, asked[0].query["c"], asked[0].headers["X-Job"]) == ("/a b", "d", "job")

    servers.change(alloc, DeploymentStatus={"Canary": False})
    found = await until(consul.services, lambda found: found[service_id]["Tags"] == ["live"])
    assert found[service_id]["Meta"]["rack"] == "r7"
    assert statuses(await consul.checks()) == statuses(before)

    service["Checks"] = service["Checks"][:1]
    servers.change(alloc)
    assert (await until(consul.checks, lambda found: len(found) == 1)).keys() < before.keys()


async def test_what_consul_refuses_or_fails_is_not_healthy_and_says_why(linked, servers, consul, site):
    update = UPDATE | {"HealthyDeadline": 3000 * MS}
    check = {"Type": "http", "Path": "/not-for-consul", "Interval": 1000 * MS}
    failing = place(linked, WEB | {"Checks": [check]}, port=site[0], update=update)
    refused = place(linked, WEB | {"Meta": {"no spaces": "x"}}, update=update)

    for alloc, why in ((failing, "is critical in Consul"), (refused, "is not registered: Consul says")):
        assert not await verdict(servers, alloc)
        said = last_event(servers.state(alloc, "t"), "Alloc Unhealthy")["DisplayMessage"]
        assert why in said
        assert "body" not in said
    assert "no spaces" in last_event(servers.state(refused, "t"), "Consul")["DisplayMessage"]


async def test_a_service_is_gone_when_its_task_is_signalled(linked, servers, consul, tmp_path):
    look = f"curl -s --noproxy '*' {consul.url}/v1/catalog/services > {tmp_path}/seen"
    odd, twin = WEB | {"Name": "a/../b ?%2F#"}, WEB | {"Tags": ["twin"]}
    alloc = place(linked, WEB, twin, odd, script=forever(linked.mark("up"), look))
    await until(consul.services, lambda found: len(found) == 3)
    await linked.marked("up")

    servers.change(alloc, DesiredStatus="stop")

    await servers.reaches(alloc, "complete")
    assert json.loads((tmp_path / "seen").read_text()) == {"consul": []}


async def test_a_frozen_consul_does_not_hold_a_stop_and_is_put_right_later(linked, servers, consul):
    alloc = place(linked, WEB)
    await eventually(consul.services)
    consul.send(signal.SIGSTOP)

    servers.change(alloc, DesiredStatus="stop")
    await servers.reaches(alloc, "complete")

    consul.send(signal.SIGCONT)
    await until(consul.services, lambda found: not found)


async def test_a_consul_that_comes_late_or_forgets_gets_all(idle_bench, servers, tmp_path):
    consul = RealConsul(tmp_path)
    await idle_bench.start(consul_address=consul.url)
    script = {"Name": "s", "Type": "script", "Command": "true", "Interval": 600_000 * MS}
    alloc = place(idle_bench, WEB | {"Checks": [script]})
    await servers.reaches(alloc, "running")
    await eventually(lambda: "cannot be reached" in str(servers.state(alloc, "t")["Events"]))
    assert "consul.version" not in servers.registrations[-1]["Attributes"]

    for _ in range(2):
        async with consul:
            await until(consul.checks, lambda found: statuses(found) == {"s": "passing"})
            assert await verdict(servers, alloc)

    attributes = servers.registrations[-1]["Attributes"]
    assert (attributes["consul.datacenter"], attributes["unique.consul.name"]) == ("dc1", "consul-1")


async def test_a_new_agent_keeps_the_attributes_of_a_consul_that_is_away(idle_bench, servers, tmp_path):
    async def version_after_start(**settings):
        servers.registrations.clear()
        await idle_bench.start(**settings)
        [first, *_] = await eventually(lambda: servers.registrations)
        await idle_bench.stop()
        return first["Attributes"].get("consul.version")

    async with RealConsul(tmp_path) as consul:
        assert (version := await version_after_start(consul_address=consul.url))

    assert await version_after_start(consul_address=consul.url) == version
    assert not await version_after_start()


async def test_an_event_says_plainly_why_consul_cannot_be_reached(idle_bench, servers, tmp_path):
    url = RealConsul(tmp_path).url
    await idle_bench.start(consul_address=url)
    alloc = place(idle_bench, WEB)

    await eventually(lambda: "cannot be reached" in str(servers.reports.get(alloc)))

    said = last_event(servers.state(alloc, "t"), "Consul")["DisplayMessage"]
    assert said.endswith(f"Consul cannot be reached at {url}: Connection refused")


async def test_a_weight_that_a_job_file_leaves_out_is_1(linked, consul):
    place(
        linked,
        WEB | {"Name": "a", "Weights": {"Passing": 5, "Warning": 0}},
        WEB | {"Name": "b", "Weights": {"Passing": 0, "Warning": 3}},
    )

    found = await until(consul.services, lambda found: len(found) == 2)

    assert {each["Service"]: each["Weights"] for each in found.values()} == {
        "a": {"Passing": 5, "Warning": 1},
        "b": {"Passing": 1, "Warning": 3},
    }


async def test_a_new_agent_keeps_what_runs_and_removes_only_its_own_leftovers(idle_bench, servers, consul):
    agent = await idle_bench.start(consul_address=consul.url, on_exit="keep")
    place(idle_bench, WEB)
    place(idle_bench, WEB | {"Name": "stored-by-the-last-release"}, level=1)
    [running] = await eventually(consul.services)
    await servers.settle()
    await idle_bench.stop()
    [before] = await consul.call("GET", "catalog/service/web")
    for name, owner in (("left", agent.node.id), ("second-agent", "another"), ("nomad", None)):
        meta = {"external-source": "nomad"} | ({"corral-node-id": owner} if owner else {})
        await consul.call("PUT", "agent/service/register", {"Name": f"_nomad-task-{name}", "Meta": meta})

    await idle_bench.start(consul_address=consul.url)

    found = await until(consul.services, lambda found: "_nomad-task-left" not in found)
    assert found.keys() == {running, "_nomad-task-second-agent", "_nomad-task-nomad"}
    assert (await consul.call("GET", "catalog/service/web"))[0]["CreateIndex"] == before["CreateIndex"]


async def test_surveys_write_nothing_while_nothing_changes(linked, servers, consul, monkeypatch):
    assert await verdict(servers, place(linked, WEB))
    api, calls = linked.agent._host.consul.api, []
    real = api.call
    monkeypatch.setattr(api, "call", lambda *args, **more: calls.append(args) or real(*args, **more))

    await eventually(lambda: calls.count(("GET", "agent/services")) >= 3)

    assert {method for method, *_ in calls} == {"GET"}


async def test_without_consul_its_services_are_healthy(bench, servers):
    assert await verdict(servers, place(bench, WEB))


async def test_tokens_and_client_certificates(idle_bench, servers, tmp_path, caplog):
    authority, port = Authority(tmp_path / "ca"), free_addresses(1)[0].port
    own, ours = authority.files(), authority.files()
    tls = {f"{name}_file": str(path) for name, path in own.items()}
    consul = RealConsul(
        tmp_path, root_token="root-token", ports={"https": port}, verify_incoming_https=True, **tls
    )
    url = f"https://127.0.0.1:{port}"

    def reading(text):
        template = {"EmbeddedTmpl": text, "DestPath": "local/out"}
        return servers.place(shell("t", "cat local/out; env", Templates=[template]))

    async with consul:
        with pytest.raises(aiohttp.ClientError):
            async with aiohttp.ClientSession() as http:
                await http.get(url, ssl=ssl.create_default_context(cafile=ours["ca"]))
        await consul.call("PUT", "kv/word", "hush")
        settings = {f"consul_{name}": path for name, path in ours.items()}
        settings |= {"consul_address": url, "consul_token": "root-token"}
        await idle_bench.start(**settings, on_exit="keep")
        assert await verdict(servers, place(idle_bench, WEB))
        await servers.reaches(alloc := reading('{{ len (service "web") }} '), "complete")
        assert idle_bench.output(alloc, "t").startswith("1 ")

        alloc = reading('{{ key "word" }}')
        await eventually(lambda: "Missing: Consul" in str(servers.reports.get(alloc)))
        await idle_bench.stop()
        await idle_bench.start(**settings, consul_kv_token="root-token")
        await servers.reaches(alloc, "complete")
        await idle_bench.stop()

    assert idle_bench.output(alloc, "t").startswith("hush")
    assert "root-token" not in idle_bench.output(alloc, "t") + str(servers.reports) + caplog.text


async def test_a_failure_of_tls_names_its_cause_and_the_settings(idle_bench, servers, consul):
    await idle_bench.start(consul_address=consul.url.replace("http", "https"))
    alloc = place(idle_bench, WEB)

    await eventually(lambda: "cannot be reached" in str(servers.reports.get(alloc)))

    said = last_event(servers.state(alloc, "t"), "Consul")["DisplayMessage"]
    assert said.endswith("it does not use TLS; see consul_ca and consul_cert")
    await idle_bench.stop()
