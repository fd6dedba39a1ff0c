"""The catalogue and DNS, on a real server and a real agent."""

import asyncio
import os
import subprocess
from contextlib import suppress
from functools import partial

import dns.asyncquery
import dns.message
import dns.rcode
import dns.rrset
import psutil
import pytest
from dns.flags import Flag

from support import containers
from support.commands import corral
from support.namespaces import NODE_IP, own_machine, sh
from support.processes import Cluster, eventually
from support.sandboxes import needs_sandboxes

JOB = """
job "NAME" {
  group "g" {
    count = COUNT
    network {
      mode = "MODE"
      port "http" {}
    }
    service {
      name = "NAME"
      port = "http"
      tags = ["i${NOMAD_ALLOC_INDEX}"]
      check {
        type     = "script"
        task     = "t"
        command  = "test"
        args     = ["!", "-e", "local/sick"]
        interval = "100ms"
        timeout  = "5s"
      }
    }
    update {
      min_healthy_time = "100ms"
    }
    task "t" {
      driver = "DRIVER"
      config {
        command = "sleep"
        args    = ["600"]
      }
    }
  }
}
"""


async def cli(cluster, *words):
    done = await asyncio.to_thread(corral, *words, CORRAL_ADDR=cluster.servers[0].url)
    return done.stdout + done.stderr


async def run(cluster, name, count=1, mode="host", driver="raw_exec"):
    text = (
        JOB.replace("NAME", name).replace("COUNT", str(count)).replace("MODE", mode).replace("DRIVER", driver)
    )
    (file := cluster.root / f"{name}.hcl").write_text(text)
    assert "succeeded" in (said := await cli(cluster, "job", "run", str(file))), said
    return sorted(await cluster.get(f"/v1/job/{name}/allocations"), key=lambda each: each["Name"])


async def test_only_what_passes_is_given_out_also_while_the_servers_are_away(tmp_path, unused_tcp_port):
    async def ask(name, kind="SRV", send=dns.asyncquery.udp):
        return await send(dns.message.make_query(name, kind), "127.0.0.1", port=unused_tcp_port, timeout=2)

    async def agree_on(count):
        listed = await cluster.get("/v1/service/web")
        try:
            ports = [each.port for records in (await ask("web.service.corral")).answer for each in records]
        except dns.exception.Timeout:
            return False
        return len(listed) == count and sorted(ports) == sorted(each["Port"] for each in listed)

    async with Cluster(tmp_path, servers=1) as cluster:
        agent = await cluster.add_client("--dns", f"127.0.0.1:{unused_tcp_port}")
        first, _ = await run(cluster, "web", count=2)
        await eventually(lambda: agree_on(2))

        (sick := agent.data_dir / "alloc" / first["ID"] / "t/local/sick").touch()
        await eventually(lambda: agree_on(1))
        assert (await ask("i0.web.service.consul")).rcode() == dns.rcode.NXDOMAIN
        assert len(await cluster.get("/v1/job/web/services")) == 1
        assert sorted(each["Passing"] for each in await cluster.get("/v1/service/web?passing=false")) == [
            False,
            True,
        ]
        assert "not given out as web" in await cli(cluster, "job", "status", "web")
        assert "failing" in await cli(cluster, "service", "info", "web")
        sick.unlink()
        await eventually(lambda: agree_on(2))

        [responder] = [
            each for each in psutil.Process(agent.pid).children() if "responder" in str(each.cmdline())
        ]
        responder.kill()
        await eventually(lambda: agree_on(2))

        await cluster.servers[0].kill()
        by_tcp = await ask("i1.web.service.corral", "A", dns.asyncquery.tcp)
        assert str(by_tcp.answer[0][0]) == "127.0.0.1"
        foreign = await ask("example.com", "A")
        assert (foreign.rcode(), foreign.flags & Flag.RA) == (dns.rcode.REFUSED, 0)


async def test_the_dns_address_outlives_the_agent_while_tasks_run_and_no_longer(tmp_path, unused_tcp_port):
    async def answers():
        query = dns.message.make_query("web.service.corral", "A")
        with suppress(dns.exception.Timeout):
            return (await dns.asyncquery.udp(query, "127.0.0.1", port=unused_tcp_port, timeout=1)).answer

    def responder():
        [found] = [
            each for each in psutil.Process(agent.pid).children() if "responder" in str(each.cmdline())
        ]
        return found

    async def ends(process):
        await eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)

    async def stop_job():
        await cli(cluster, "job", "stop", "web")
        await eventually(lambda: not any(agent.data_dir.glob("alloc/*/t/secrets/api.sock")))

    async def is_silent():
        return await answers() is None

    async with Cluster(tmp_path, servers=1, heartbeat_ttl="60s") as cluster:
        agent = await cluster.add_client("--on-exit", "keep", "--dns", f"127.0.0.1:{unused_tcp_port}")
        await run(cluster, "web")
        await eventually(answers)
        first, with_dns = responder(), agent.args

        await agent.kill()
        await asyncio.sleep(1)
        assert await answers()

        agent.args = [each for each in with_dns if each not in ("--dns", f"127.0.0.1:{unused_tcp_port}")]
        await agent.start()
        await eventually(is_silent)
        await agent.kill()
        await ends(first)

        agent.args = with_dns
        await agent.start()
        await eventually(answers)
        second = responder()
        await stop_job()
        await asyncio.sleep(1)
        await agent.kill()
        await ends(second)


async def test_neither_a_new_agent_nor_an_update_in_place_changes_what_is_given_out(tmp_path):
    async def given_out():
        return {each["AllocID"] for each in await cluster.get("/v1/service/web")}

    async def is_only(*allocs):
        return await given_out() == {each["ID"] for each in allocs}

    async def watch():
        while True:
            seen.append(await given_out())
            await asyncio.sleep(0.02)

    async def is_updated():
        return "new0" in str(await cluster.get("/v1/service/web?passing=false"))

    async with Cluster(tmp_path, servers=1, heartbeat_ttl="60s") as cluster:
        agent, seen = await cluster.add_client("--on-exit", "keep"), []
        ill, well = await run(cluster, "web", count=2)
        (sick := agent.data_dir / "alloc" / ill["ID"] / "t/local/sick").touch()
        await eventually(lambda: is_only(well))
        watching = asyncio.create_task(watch())

        await agent.kill()
        agent.args += ["--on-exit", "stop"]
        agent.spawn()
        file = cluster.root / "web.hcl"
        changed = file.read_text().replace('["i$', '["new$').replace('"5s"', '"6s"')
        file.write_text(changed.replace("update {", "update {\n max_parallel = 2"))
        await cli(cluster, "job", "run", "--detach", str(file))
        await eventually(is_updated)

        async def is_judged():
            return ((await cluster.get(f"/v1/allocation/{well['ID']}")).get("DeploymentStatus") or {}).get(
                "Healthy"
            )

        await eventually(is_judged)
        assert watching.cancel() and set(map(frozenset, seen)) == {frozenset([well["ID"]])}
        sick.unlink()
        await eventually(lambda: is_only(ill, well))


@needs_sandboxes
async def test_a_task_on_the_bridge_finds_services_and_other_names_also_without_its_agent(tmp_path):
    class Upstream(asyncio.DatagramProtocol):
        def connection_made(self, transport):
            self.transport = transport

        def datagram_received(self, data, source):
            reply = dns.message.make_response(query := dns.message.from_wire(data))
            if query.question[0].rdtype == 1:
                reply.answer.append(
                    dns.rrset.from_text(query.question[0].name, 60, "IN", "A", "198.51.100.7")
                )
            self.transport.sendto(reply.to_wire(), source)

    with own_machine():
        (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.9\n")
        subprocess.run(["mount", "--bind", tmp_path / "resolv.conf", "/etc/resolv.conf"], check=True)
        upstream, _ = await asyncio.get_running_loop().create_datagram_endpoint(Upstream, ("127.0.0.9", 53))
        async with Cluster(tmp_path, servers=1) as cluster:
            agent = await cluster.add_client("--host-ip", NODE_IP, "--on-exit", "keep")
            await run(cluster, "web")
            [alloc] = await run(cluster, "app", mode="bridge", driver="exec")
            network = (
                await cli(cluster, "alloc", "exec", alloc["ID"], "readlink", "/proc/self/ns/net")
            ).strip()
            [task] = [each for each in psutil.process_iter() if is_sleep_in(each, network)]

            async def look_up(name):
                argv = (
                    "nsenter",
                    f"--target={task.pid}",
                    "--net",
                    "--mount",
                    "--root",
                    "getent",
                    "ahostsv4",
                    name,
                )
                process = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
                return (await process.communicate())[0].decode().split()[:1]

            for step in (agent.kill, agent.start):
                await step()
                assert await look_up("web.service.corral") == [NODE_IP]
                assert await look_up("none.service.corral.") == []
                assert await look_up("far.example") == ["198.51.100.7"]
            for job in ("web", "app"):
                await cli(cluster, "job", "stop", job)
            await eventually(lambda: not any((agent.data_dir / "state/networks").iterdir()))
        upstream.close()


@pytest.mark.parametrize(
    "start", [containers.running_podman, partial(containers.running_dockerd, in_this_network=True)]
)
async def test_a_container_on_its_engines_bridge_finds_its_own_namespaces_service_at_once(tmp_path, start):
    with own_machine(), start() as engine:
        sh("iptables -P INPUT DROP; iptables -A INPUT -i lo -j ACCEPT")
        async with Cluster(tmp_path, servers=1) as cluster:
            await cluster.add_client("--host-ip", NODE_IP, "--docker-socket", str(engine.socket))
            await run(cluster, "web")
            await cli(cluster, "namespace", "apply", "team")
            config = {
                "image": containers.IMAGE,
                "command": "nslookup",
                "args": ["-type=a", "web.service.corral"],
            }
            task = {
                "Name": "t",
                "Driver": "docker",
                "Config": config,
                "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
            }
            for namespace, expected in (("default", f"Address: {NODE_IP}"), ("team", "NXDOMAIN")):
                job = {
                    "ID": "ask",
                    "Type": "batch",
                    "Namespace": namespace,
                    "TaskGroups": [{"Name": "g", "Tasks": [task]}],
                }
                await cluster.call("PUT", "/v1/jobs", {"Job": job})

                async def ended(namespace=namespace):
                    listed = await cluster.get(f"/v1/job/ask/allocations?namespace={namespace}")
                    return [each["ID"] for each in listed if each["ClientStatus"] in ("complete", "failed")]

                alloc = (await eventually(ended))[0]
                assert expected in await cli(cluster, "alloc", "logs", "--namespace", namespace, alloc)


def is_sleep_in(process, network):
    with suppress(psutil.Error, OSError):
        return process.name() == "sleep" and os.readlink(f"/proc/{process.pid}/ns/net") == network
