"""examples/monitoring, with a real Prometheus and a real cluster that has ACLs, in which all goes wrong."""

import asyncio
import json
import math
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import yaml

from corral.cli.dev.ports import free_addresses
from support.agent_bench import needs_cgroups
from support.api import job_json
from support.commands import CHECKOUT
from support.processes import Cluster, eventually

EXAMPLES, TOOLS = CHECKOUT / "examples/monitoring", CHECKOUT / ".tools/prometheus/bin"
RIGGED = sys.executable, str(Path(__file__).with_name("rigged.py"))
GPU = json.dumps([{"vendor": "nvidia", "type": "gpu", "model": "T4", "id": "GPU-a"}])
VARIABLES = {"$namespace": ".*", "$resource": "MemoryMB", "$__rate_interval": "1m"}
FOR_GOOD = {
    "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
    "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
}
QUICK = {"MinHealthyTime": 10**7, "AutoRevert": True}
HOG = "import time; held = b'x' * (MB << 20); time.sleep(600)"

pytestmark = pytest.mark.skipif(not (TOOLS / "promtool").exists(), reason="needs Prometheus: see .ci/run")


def rules():
    return yaml.safe_load((EXAMPLES / "alerts.yml").read_text())


def job(name, script, *, memory_mb=16, devices=(), **fields):
    task = {
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": 10, "MemoryMB": memory_mb, "Devices": devices},
        "Constraints": [{"LTarget": "${node.unique.name}", "RTarget": "node-0", "Operand": "="}],
    }
    return {"Job": job_json(name, task=task, **fields)}


def hog(megabytes):
    return f'exec {sys.executable} -S -c "{HOG.replace("MB", str(megabytes))}"'


class Prometheus:
    def __init__(self, url):
        self.url = url

    async def query(self, expression):
        async with aiohttp.request("GET", f"{self.url}/api/v1/query", params={"query": expression}) as reply:
            assert reply.status != 400, await reply.text()
            return (await reply.json())["data"]["result"]

    async def firing(self):
        """Returns each alert's name, with the job or the node that it is about."""
        alerts = (each["metric"] for each in await self.query('ALERTS{alertstate="firing"}'))
        return {(each["alertname"], each.get("exported_job") or each.get("node", "")) for each in alerts}

    async def fires(self, *expected):
        async def all_fire():
            self.missing = set(expected) - await self.firing()
            return not self.missing

        try:
            await eventually(all_fire, "the alerts", 0.25)
        except AssertionError as error:
            raise AssertionError(f"{error}; these did not fire: {self.missing}") from None
        return {name for name, _ in expected}


@asynccontextmanager
async def running_prometheus(folder, cluster, token):
    """Runs the sample's settings and rules, but with plain HTTP, and with no rule waiting before it fires."""
    settings, alerts = yaml.safe_load((EXAMPLES / "prometheus.yml").read_text()), rules()
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    [scraping] = settings["scrape_configs"]
    del scraping["scheme"], scraping["tls_config"]
    for targets, processes in zip(
        scraping["static_configs"], (cluster.servers, cluster.clients), strict=True
    ):
        targets["targets"] = [each.url.removeprefix("http://") for each in processes]
    for group in alerts["groups"]:
        for rule in group["rules"]:
            rule.pop("for", None)
    folder.mkdir()
    (folder / "corral.token").write_text(token)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    (folder / "alerts.yml").write_text(yaml.safe_dump(alerts))
    [address] = free_addresses(1)
    command = TOOLS / "prometheus", f"--web.listen-address={address}", "--log.level=warn"
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield Prometheus(address.url)
        finally:
            process.kill()


@pytest.fixture
def small_disk(tmp_path):
    """The data directory of the second node."""
    (folder := tmp_path / "node-1").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], capture_output=True)


def test_promtool_accepts_the_settings_and_the_rules(tmp_path, ours):
    folder = shutil.copytree(EXAMPLES, tmp_path / "etc")
    shutil.copy(ours.ca, folder / "ca.pem")
    (folder / "corral.token").write_text("secret")

    done = subprocess.run(
        [TOOLS / "promtool", "check", "config", folder / "prometheus.yml"], capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{sum(len(each['rules']) for each in rules()['groups'])} rules found" in done.stdout


@needs_cgroups
@pytest.mark.timeout(300)
async def test_each_rule_fires_and_each_panel_has_data(tmp_path, small_disk):
    cluster = Cluster(tmp_path, heartbeat_ttl="3s", env={"CORRAL_JOIN_KEY": "ab" * 32})
    for server in cluster.servers:
        server.launcher = RIGGED
        server.args += [
            "--acl",
            "--snapshot-interval",
            "3s",
            "--snapshot-dir",
            f"{server.data_dir}-snapshots",
        ]
    async with cluster:
        root = (await cluster.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        for server in cluster.servers:
            server.token = root
        await cluster.add_client("--devices", GPU, corral=RIGGED)
        doomed = await cluster.add_client()
        await cluster.call("PUT", "/v1/acl/policy/metrics", {"Rules": (EXAMPLES / "policy.hcl").read_text()})
        token = await cluster.call("PUT", "/v1/acl/token", {"Policies": ["metrics"]})
        await cluster.call("PUT", "/v1/namespace/default", {"Share": {"Guaranteed": {"MemoryMB": 100}}})
        await cluster.call("PUT", "/v1/jobs", job("web", "exec sleep 600", Update=QUICK))
        await cluster.call("PUT", "/v1/jobs", job("train", "exec sleep 600", devices=[{"Name": "gpu"}]))

        async with running_prometheus(tmp_path / "prometheus", cluster, token["SecretID"]) as prometheus:
            await all_is_quiet(prometheus)
            fired = await work_goes_wrong(cluster, prometheus)
            await panels_have_data(prometheus)
            fired |= await machines_go_wrong(cluster, prometheus, doomed, small_disk)
            await cluster.call("DELETE", f"/v1/acl/token/{token['AccessorID']}")
            fired |= await prometheus.fires(("CorralMetricsWithheld", ""))
            fired |= await servers_die(cluster, prometheus)

    assert fired == {rule["alert"] for group in rules()["groups"] for rule in group["rules"]}


async def all_is_quiet(prometheus):
    async def is_quiet():
        seen = 'sum(up) == 5 and on () count(corral_job_condition{condition="running"}) == 2'
        # The machine's own disk is not the test's to vouch for.
        return await prometheus.query(seen) and await prometheus.firing() <= {
            ("CorralNodeDiskFilling", "node-0")
        }

    await eventually(is_quiet, "a healthy cluster that raises no alert", 0.25)


async def work_goes_wrong(cluster, prometheus):
    restarts = {"RestartPolicy": {"Attempts": 100, "Delay": 10**9, "Interval": 10**12}}
    for each in (
        job("web", "exit 42", Update={"AutoRevert": True, "ProgressDeadline": 0}, group=FOR_GOOD),
        job("crash", "exit 1", group=restarts),
        job("huge", "true", memory_mb=10**7, Type="batch"),
        job("homeless", "true", memory_mb=10**7),
        job("greedy", hog(200), memory_mb=32, Type="batch", group=FOR_GOOD),
        job("tight", hog(186), memory_mb=200),
        job("template", "exit 3", Type="batch", group=FOR_GOOD, ParameterizedJob={}),
    ):
        await cluster.call("PUT", "/v1/jobs", each)
    await cluster.call("PUT", "/v1/job/template/dispatch", {})
    fired = await prometheus.fires(
        ("CorralJobRolledBack", "web"),
        ("CorralJobUnhealthy", "homeless"),
        ("CorralJobUnhealthy", "crash"),
        ("CorralJobQueuedLong", "huge"),
        ("CorralTaskOutOfMemory", "greedy"),
        ("CorralBatchJobFailed", "greedy"),
        ("CorralBatchJobFailed", "template"),
        ("CorralTaskNearMemoryLimit", "tight"),
    )
    assert ("CorralJobUnhealthy", "huge") not in await prometheus.firing()
    return fired


async def panels_have_data(prometheus):
    panels = json.loads((EXAMPLES / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for each in panels if each["type"] != "row" for target in each["targets"]]
    assert len(queries) > 30
    for query in queries:
        for name, value in VARIABLES.items():
            query = query.replace(name, value)

        async def has_data(query=query):
            return any(math.isfinite(float(each["value"][1])) for each in await prometheus.query(query))

        await eventually(has_data, query, 0.25)


async def machines_go_wrong(cluster, prometheus, doomed, small_disk):
    leader = await cluster.leader()
    first, second = (each for each in cluster.servers if each is not leader)
    first.send_signal(signal.SIGUSR1)
    (snapshots := Path(f"{second.data_dir}-snapshots")).rename(cluster.root / "moved")
    snapshots.symlink_to("/proc/no-such-disk")
    disk = shutil.disk_usage(small_disk)
    (small_disk / "filler").write_bytes(bytes(disk.free - disk.total * 8 // 100))
    await cluster.call("PUT", "/v1/operator/scheduler/configuration", {"PauseEvalBroker": True})
    await asyncio.gather(
        *(leader.call("PUT", "/v1/jobs", job(f"more-{each}", "true")) for each in range(101))
    )
    alerts = "CorralClockSkew", "CorralFault", "CorralSnapshotTooOld", "CorralSchedulerBehind"
    fired = await prometheus.fires(("CorralNodeDiskFilling", "node-1"), *((each, "") for each in alerts))
    await doomed.kill(signal.SIGTERM)
    return fired | await prometheus.fires(("CorralNodeDown", "node-1"), ("CorralUnreachable", ""))


async def servers_die(cluster, prometheus):
    leader = await cluster.leader()
    await next(each for each in cluster.servers if each is not leader).kill()
    fired = await prometheus.fires(("CorralServerUnhealthy", ""))
    await leader.kill()
    return fired | await prometheus.fires(("CorralNoLeader", ""))
