"""ACLs on real servers and a real agent, through Nomad's own clients."""

import asyncio
import json
import re

import aiohttp
import pytest
from nomad import Nomad
from nomad.api.exceptions import URLNotAuthorizedNomadException

from support.processes import Cluster, eventually
from support.real_nomad import needs_nomad
from system.compat.terminal import Terminal, block

TEMPLATE = block(
    "template",
    destination='"local/word"',
    data=json.dumps('{{ with nomadVar "nomad/jobs/web" }}{{ .word }}{{ end }}'),
)


def field(name, output):
    return re.search(f"{name} = (.*)", output)[1]


def use_python_nomad(url, secret):
    host, port = url.removeprefix("http://").split(":")
    boss = Nomad(host, port=port, token=secret)
    boss.acl.create_policy("nodes", {"Name": "nodes", "Rules": 'node { policy = "read" }'})
    token = boss.acl.create_token({"Name": "script", "Type": "client", "Policies": ["nodes"]})
    script = Nomad(host, port=port, token=token["SecretID"])

    assert script.acl.get_self_token()["Name"] == "script"
    assert len(script.nodes.get_nodes()) == 1
    with pytest.raises(URLNotAuthorizedNomadException):
        script.jobs.get_jobs()
    assert boss.acl.delete_token(token["AccessorID"])


async def check_the_agents_port(url, alloc, boss, holder_secret, holder_accessor):
    logs = f"{url}/v1/client/fs/logs/{alloc}?task=t&type=stdout&plain=true"

    async def status(method, path, **headers):
        async with aiohttp.request(method, path, headers=headers) as reply:
            return reply.status

    token = {"X-Nomad-Token": holder_secret}
    assert await status("GET", logs) == 403
    assert await status("GET", logs, **{"X-Corral-Signature": "0" * 64}) == 403
    assert await status("GET", logs, **token, Origin="https://other.test") == 403
    assert await status("GET", f"{url}/v1/client/fs/ls/{alloc}", **token) == 403
    assert await status("PUT", f"{url}/v1/client/allocation/{alloc}/signal", **token) == 403
    assert await status("GET", f"{url}/v1/client/stats", **token) == 403
    async with aiohttp.request("GET", f"{logs}&follow=true", headers=token) as followed:
        assert await followed.content.readline() == b"hello\n"
        await boss(f"acl token delete {holder_accessor}", "successfully deleted")
        with pytest.raises(aiohttp.ClientPayloadError):
            await asyncio.wait_for(followed.read(), 30)


@needs_nomad
async def test_a_cluster_with_acls_serves_nomads_clients(tmp_path):
    async with Cluster(tmp_path, env={"CORRAL_ACL": "true", "CORRAL_JOIN_KEY": "key"}) as cluster:
        first, second, third = (Terminal(each.url, tmp_path / "shell") for each in cluster.servers)
        await first("job status", "403 (Permission denied)", code=1)
        secret = field(
            "Secret ID", await first("acl bootstrap", "Name = Bootstrap Token", "Type = management")
        )
        await second("acl bootstrap", "ACL bootstrap already done", code=1)
        boss = second.with_token(secret)
        for server in cluster.servers:
            server.token = secret
        agent = await cluster.add_client()

        rules = 'namespace "default" {\n policy = "read"\n capabilities = ["read-logs"]\n}'
        (boss.folder / "logs.hcl").write_text(rules)
        await boss("acl policy apply -description Readers logs logs.hcl", "Successfully wrote")
        await boss("acl policy list", "logs Readers")
        await boss("acl policy info logs", "read-logs")
        made = await boss("acl token create -name ci -policy logs -ttl 1h", "Policies = [logs]")
        holder, accessor = third.with_token(field("Secret ID", made)), field("Accessor ID", made)
        await holder("acl token self", "Name = ci")
        await holder("acl policy self", "logs")
        await boss(f"acl token update -name builds {accessor}", "Name = builds")
        await boss(f"acl token info {accessor}", "Name = builds")
        await boss("acl token list", "builds client false", "Bootstrap Token management true")

        await boss("var put nomad/jobs/web word=hello")
        job = boss.job_file("web", script="cat local/word; echo; exec sleep 150", task=TEMPLATE)
        await holder(f"job run -detach {job}", "Permission denied", code=1)
        await boss(f"job run -detach {job}")
        [alloc] = await eventually(lambda: cluster.get("/v1/allocations?filter=ClientStatus==running"))
        await holder("job status web", "Status = running")
        await holder(f"alloc logs {alloc['ID']}", "hello")
        await holder(f"alloc signal -s USR1 {alloc['ID']}", "Permission denied", code=1)
        assert (await cluster.get(f"/v1/client/allocation/{alloc['ID']}/stats"))["Tasks"]

        await check_the_agents_port(agent.url, alloc["ID"], boss, field("Secret ID", made), accessor)
        await holder("job status", "Permission denied", code=1)
        await boss("acl policy delete logs", "Successfully deleted")
        await boss("acl role list", "No ACL roles found")
        await asyncio.to_thread(use_python_nomad, cluster.servers[0].url, secret)
        assert not any(secret in each.log for each in (*cluster.servers, agent))
