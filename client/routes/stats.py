"""What an allocation's tasks use, and what the node does."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from corral.client.allocdir.directory import alloc_root
from corral.client.interfaces import TaskUsage
from corral.client.routes import host
from corral.client.routes.call import AgentCall
from corral.client.routes.context import RouteContext
from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.base import SECOND
from corral.fsm.records.node import Node
from corral.web.replies import json_reply

_PRIMING_S = 1.0


async def of_alloc(call: AgentCall) -> web.Response:
    target, only = call.target(), call.text("task")
    if only:
        target.check_task(only)
    spent: dict[str, TaskUsage] = {}
    devices: dict[str, list[dict[str, Any]]] = {}
    span_s = 1.0
    if runner := target.runner:
        before, after, span_s = await call.agent.alloc_meter.measure(target.id, runner.usage)
        for task, usage in after.items():
            if only in ("", task):
                spent[task] = since(before.get(task, usage), usage)
                devices[task] = await call.agent.devices.latest(runner.alloc.resources_of(task).devices)

    def view(usage: TaskUsage, device_stats: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "ResourceUsage": usage_view(usage, span_s, core_mhz(call.agent.node))
            | {"DeviceStats": device_stats},
            "Timestamp": time.time_ns(),
        }

    total = TaskUsage(*map(sum, zip(*spent.values(), strict=True)))
    tasks = {task: view(usage, devices[task]) for task, usage in spent.items()}
    return json_reply(view(total, [each for own in devices.values() for each in own]) | {"Tasks": tasks})


async def of_node(call: AgentCall) -> web.Response:
    every_device = [
        AllocatedDevices(group.vendor, group.type, group.name, tuple(each.id for each in group.instances))
        for group in call.agent.node.node_resources.devices
    ]
    await _prime_allocs(call.agent)
    (before, after, _span_s), levels, devices = await asyncio.gather(
        call.agent.cpu_meter.measure("", partial(asyncio.to_thread, host.read_cpu_times)),
        asyncio.to_thread(host.read_levels, call.agent.data_dir),
        call.agent.devices.latest(every_device),
    )
    cpus = host.cpu_views(before, after, core_mhz(call.agent.node))
    return json_reply(
        {
            **levels,
            "CPU": cpus,
            "CPUTicksConsumed": sum(cpu["TotalTicks"] for cpu in cpus),
            "DeviceStats": devices,
            "Timestamp": time.time_ns(),
        }
    )


async def _prime_allocs(agent: RouteContext) -> None:
    """Takes a first reading of each, since `nomad node status` asks for them next. They share one wait."""
    with suppress(OSError):  # a timeout too
        async with asyncio.timeout(_PRIMING_S):
            for alloc_id in await asyncio.to_thread(os.listdir, alloc_root(agent.data_dir)):
                if runner := agent.allocations.running(alloc_id):
                    await agent.alloc_meter.prime(alloc_id, runner.usage)
                    await asyncio.sleep(0)


def core_mhz(node: Node) -> float:
    topology = node.node_resources.processors.topology
    return topology.total_mhz / len(topology.cores) if topology and topology.cores else 0.0


def since(before: TaskUsage, after: TaskUsage) -> TaskUsage:
    """The CPU time in between, with the memory of now. After a restart the times begin again."""
    if after.user_ns + after.system_ns < before.user_ns + before.system_ns:
        return after
    return after._replace(
        user_ns=max(0, after.user_ns - before.user_ns), system_ns=max(0, after.system_ns - before.system_ns)
    )


def usage_view(spent: TaskUsage, span_s: float, mhz: float) -> dict[str, Any]:
    """Gives Nomad's shape, where 100 percent is one core. The CLI prints only what `Measured` names."""
    user, system = (100 * each / SECOND / span_s for each in (spent.user_ns, spent.system_ns))
    return {
        "CpuStats": {
            "Measured": ["System Mode", "User Mode", "Percent"],
            "Percent": user + system,
            "SystemMode": system,
            "UserMode": user,
            "TotalTicks": (user + system) / 100 * mhz,
            "ThrottledPeriods": 0,
            "ThrottledTime": 0,
        },
        "MemoryStats": {
            "Measured": ["RSS", "Cache", "Usage"],
            "RSS": spent.rss_bytes,
            "Cache": spent.cache_bytes,
            "Usage": spent.memory_bytes,
            **dict.fromkeys(("Swap", "MappedFile", "MaxUsage", "KernelUsage", "KernelMaxUsage"), 0),
        },
    }
