"""A node's `/v1/metrics`, with a real agent and real tasks."""

from contextlib import asynccontextmanager

import aiohttp
import pynvml

from corral.cli.dev.ports import free_addresses
from corral.client.routes import authorizer, task_metrics
from corral.client.routes.app import serve_http
from corral.client.servers import ServerReply
from corral.client.task import counts
from corral.client.task.counts import TaskCounts, TaskName
from corral.config.devices import Device
from support import nvml
from support.agent_bench import MS, SLEEPER, shell
from support.api import Api
from support.guarded import Caller
from support.scrapes import scrape

ONE_RESTART = {"Attempts": 1, "Interval": 10**12, "Delay": MS, "Mode": "fail"}


@asynccontextmanager
async def port_of(bench):
    [address] = free_addresses(1)
    async with serve_http(bench.agent.route_context, address), aiohttp.ClientSession() as session:
        yield Api(None, address.url, session)


async def test_a_node_tells_what_it_has_given_out_and_what_its_tasks_use(idle_bench, servers, monkeypatch):
    nvml.install(monkeypatch, nvml.gpu("GPU-a", UtilizationRates=pynvml.c_nvmlUtilization_t(gpu=40)))
    gpus = tuple(Device(vendor="nvidia", type="gpu", model="T4", id=each) for each in ("GPU-a", "GPU-b"))
    agent = await idle_bench.start(devices=gpus)
    alloc_id = servers.place(shell("web", SLEEPER), memory_mb=64)
    half = {"Vendor": "nvidia", "Type": "gpu", "Name": "T4", "DeviceIDs": ["GPU-a"], "Fraction": 0.5}
    servers.allocs[alloc_id]["AllocatedResources"]["Tasks"]["web"]["Devices"] = [half]
    await idle_bench.pids(alloc_id, "web")
    await servers.reaches(alloc_id, "running")

    async with port_of(idle_bench) as api:
        found = await scrape(api)

    [usage] = found.where("nomad_client_allocs_memory_usage")
    task = {"host": "node-1", "namespace": "default", "job": "job", "task_group": "group", "task": "web"}
    assert usage.labels == task | {"alloc_id": alloc_id} and 0 < usage.value < 64 * 2**20
    assert found.value("nomad_client_allocs_memory_allocated") == 64 * 2**20
    assert found.value("nomad_client_allocated_memory", node_id=agent.node.id, node_status="ready") == 64
    assert found.value("nomad_client_unallocated_memory") == agent.node.node_resources.memory.memory_mb - 64
    assert found.value("nomad_client_unallocated_disk") > 0
    assert found.value("nomad_client_allocations_running") == 1
    assert found.value("nomad_client_allocs_oom_killed") == 0  # so that the first is seen as a rise
    assert found.by("corral_gpu_allocated", "gpu") == {"GPU-a": 0.5, "GPU-b": 0}
    assert found.by("corral_gpu_utilization_percent", "gpu") == {"GPU-a": 40}
    assert found.value("corral_gpu_memory_used_bytes") == 100 * 2**20
    assert found.undocumented() == []


async def test_counters_outlast_their_tasks_and_sum_a_jobs_dispatches(bench, servers):
    for number, (script, status) in enumerate([("true", "complete"), ("false", "failed")]):
        child = {"ID": f"job/dispatch-{number}", "ParentID": "job"}
        await servers.reaches(servers.place(shell("t", script, RestartPolicy=ONE_RESTART), job=child), status)

    async with port_of(bench) as api:
        found = await scrape(api)

    expected = {"running": 3, "restart": 1, "complete": 1, "failed": 1, "oom_killed": 0}
    assert {
        each: found.value(f"nomad_client_allocs_{each}", parent_id="job") for each in expected
    } == expected
    assert "dispatch-" not in found.text and not found.where("nomad_client_allocs_memory_usage")


async def test_with_acls_only_a_token_gets_the_tasks_of_its_namespaces(bench, servers, monkeypatch):
    for name in ("ours", "secret"):
        placed = servers.place(shell(f"{name}-task", SLEEPER), job={"ID": f"{name}-job", "Namespace": name})
        await servers.reaches(placed, "running")
    asked = []

    class Judge:
        async def call(self, _method, target, *, headers):
            asked.append(target)
            is_allowed = headers["X-Nomad-Token"] == "good" and "namespace=ours&" in target
            return ServerReply(204 if is_allowed else 403, b"", 0, False)

    guard = bench.agent.route_context.authorizer
    monkeypatch.setattr(guard, "_servers", Judge())
    guard.acl_enabled = True

    async with port_of(bench) as api:
        for token, tasks, questions in (("", [], 0), ("bad", [], 2), *[("good", ["ours-task"], 4)] * 2):
            found = await scrape(Caller(api, token))
            assert list(found.by("nomad_client_allocs_memory_rss", "task")) == tasks
            assert "secret" not in found.text and len(asked) == questions
            assert (found.value("corral_metrics_withheld"), found.value("nomad_client_tasks_running")) == (
                1,
                2,
            )
        monkeypatch.setattr(authorizer, "REMEMBER_S", 0)
        monkeypatch.setattr(task_metrics, "MAX_ALLOCS", 0)
        found = await scrape(Caller(api, "good"))

    assert len(asked) == 6
    assert found.value("corral_metrics_left_out") == 1 and not found.where("nomad_client_allocs_memory_rss")


def test_counts_are_forgotten_by_age_and_by_number(monkeypatch):
    monkeypatch.setattr(counts, "MAX_TASKS", 2)
    kept, (a, b, c) = TaskCounts(), (TaskName("default", each, False, "g", "t") for each in "abc")
    for each in (a, b, a, c):
        kept.of(each)["restart"] += 1

    assert kept.recent() == {a: {"restart": 2}, c: {"restart": 1}}
    monkeypatch.setattr(counts, "KEEP_S", 0)
    assert kept.recent() == {}
