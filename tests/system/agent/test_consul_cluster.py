"""One job file on a real server and a real agent, with Consul and without."""

import asyncio

from support.commands import corral
from support.processes import Cluster, eventually
from support.real_consul import RealConsul, needs_consul

JOB = """
job "web" {
  group "g" {
    consul {
      namespace = "default"
    }
    network {
      port "http" {}
    }
    service {
      name        = "web"
      port        = "http"
      tags        = ["live"]
      canary_tags = ["canary"]
      weights {
        warning = 3
      }
      meta {
        version = "VERSION"
      }
    }
    update {
      canary           = 1
      min_healthy_time = "100ms"
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["60VERSION"]
      }
      template {
        data        = "{{ range service `live.WEB` }}{{ .Name }} {{ .ServiceMeta.version }}{{ end }}"
        destination = "local/out"
        change_mode = "noop"
      }
    }
  }
}
"""


async def cli(cluster, *words):
    done = await asyncio.to_thread(corral, *words, CORRAL_ADDR=cluster.servers[0].url)
    assert done.returncode == 0, done.stdout + done.stderr


async def run(cluster, version):
    (file := cluster.root / "web.hcl").write_text(JOB.replace("VERSION", version))
    await cli(cluster, "job", "run", "--detach", str(file))


async def rendered(cluster, text):
    await eventually(
        lambda: text in [each.read_text() for each in cluster.root.glob("*/alloc/*/t/local/out")]
    )


async def test_without_consul_a_template_reads_the_catalogue(tmp_path):
    async with Cluster(tmp_path, servers=1) as cluster:
        await cluster.add_client()
        await run(cluster, "1")

        await rendered(cluster, "web 1")


@needs_consul
async def test_consul_follows_a_promotion_and_a_crash(tmp_path):
    async def lists(*expected):
        found = (await consul.services()).values()
        return sorted((each["Meta"]["version"], *each["Tags"]) for each in found) == list(expected)

    async def is_deployed(version):
        found = await cluster.get("/v1/job/web/deployment")
        return found and found["JobVersion"] == version and found["TaskGroups"]["g"]["HealthyAllocs"]

    async with RealConsul(tmp_path) as consul, Cluster(tmp_path, servers=1) as cluster:
        agent = await cluster.add_client("--consul-address", consul.url)
        await run(cluster, "1")
        await rendered(cluster, "web 1")
        await eventually(lambda: is_deployed(0))

        await run(cluster, "2")
        await eventually(lambda: is_deployed(1))
        assert await lists(("1", "live"), ("2", "canary"))
        await cli(cluster, "job", "promote", "--detach", "web")
        await eventually(lambda: lists(("2", "live")))
        await rendered(cluster, "web 2")

        await agent.kill()
        await cli(cluster, "job", "stop", "--detach", "web")
        assert await lists(("2", "live"))
        await agent.start()
        await eventually(lists)
