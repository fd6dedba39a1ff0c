"""The metrics of the tasks on a node, under Nomad's names."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from corral.client.alloc.runner import AllocRunner
from corral.client.interfaces import TaskUsage
from corral.client.routes.context import RouteContext
from corral.client.routes.stats import core_mhz, since, usage_view
from corral.client.task.counts import Happening, TaskName
from corral.fsm.records.base import SECOND
from corral.web.metrics import LEFT_OUT, Metric, Scrape

MAX_ALLOCS = 1000  # that have series
READ_AT_ONCE = 8
PATIENCE_S = 4.0  # a container engine may not answer
_MIB = 2**20
_PREFIX = "nomad.client.allocs"

CPU_ALLOCATED = Metric(f"{_PREFIX}.cpu.allocated", "The MHz that a task was given")
MEMORY_ALLOCATED = Metric(f"{_PREFIX}.memory.allocated", "The bytes of memory that a task was given")
MAX_ALLOCATED = Metric(f"{_PREFIX}.memory.max_allocated", "The bytes that a task with memory_max may grow to")
TICKS = Metric(f"{_PREFIX}.cpu.total_ticks_count", "A task's CPU time, in seconds times MHz", "counter")
USAGE = {
    ("CpuStats", "Percent"): Metric(f"{_PREFIX}.cpu.total_percent", "A task's use, in percent of a core"),
    ("CpuStats", "UserMode"): Metric(f"{_PREFIX}.cpu.user", "The part of that in user mode"),
    ("CpuStats", "SystemMode"): Metric(f"{_PREFIX}.cpu.system", "The part of that in the kernel"),
    ("CpuStats", "TotalTicks"): Metric(f"{_PREFIX}.cpu.total_ticks", "A task's use, in MHz"),
    ("MemoryStats", "Usage"): Metric(f"{_PREFIX}.memory.usage", "The bytes that count against its limit"),
    ("MemoryStats", "RSS"): Metric(f"{_PREFIX}.memory.rss", "Its resident bytes"),
    ("MemoryStats", "Cache"): Metric(f"{_PREFIX}.memory.cache", "Its bytes of cached files"),
}
_MEANINGS: Mapping[Happening, str] = {
    "running": "Times that a task started",
    "restart": "Times that a task was restarted",
    "oom_killed": "Times that a task was killed for its memory",
    "complete": "Times that a task ended, and had not failed",
    "failed": "Times that a task failed for good",
}
COUNTERS = {name: Metric(f"{_PREFIX}.{name}", meaning, "counter") for name, meaning in _MEANINGS.items()}


def namespaces_on(agent: RouteContext) -> set[str]:
    running = {runner.alloc.job.namespace for runner in agent.allocations.unfinished()}
    return running | {name.namespace for name in agent.task_counts.recent()}


async def add_tasks(scrape: Scrape, agent: RouteContext, namespaces: Set[str]) -> None:
    """Adds the tasks of these namespaces. Past the cap, the allocations that have restarted go first."""
    runners = [each for each in agent.allocations.unfinished() if each.alloc.job.namespace in namespaces]
    runners.sort(key=lambda runner: not any(each.restarts for each in runner.task_states.values()))
    scrape.add(LEFT_OUT, len(runners[MAX_ALLOCS:]), kind="allocations")
    await _add_usage(scrape, agent, runners[:MAX_ALLOCS])
    for runner in runners[:MAX_ALLOCS]:
        for task in runner.task_states:
            agent.task_counts.of(TaskName.of(runner.alloc, task))
    for name, counts in agent.task_counts.recent().items():
        if name.namespace in namespaces:
            labels = _labels(name)
            for happening, metric in COUNTERS.items():
                scrape.add(metric, counts[happening], labels)
            await scrape.pause()


async def _add_usage(scrape: Scrape, agent: RouteContext, runners: Sequence[AllocRunner]) -> None:
    turns, mhz = asyncio.Semaphore(READ_AT_ONCE), core_mhz(agent.node)

    async def add(runner: AllocRunner) -> None:
        async def read() -> Mapping[str, TaskUsage]:
            async with turns:
                await asyncio.sleep(0)  # to read a cgroup waits for nothing
                return await runner.usage()

        with suppress(OSError):  # as when its cgroup is being removed
            before, after, span_s = await agent.alloc_meter.measure(runner.alloc.id, read)
            for task, usage in after.items():
                labels = {**_labels(TaskName.of(runner.alloc, task)), "alloc_id": runner.alloc.id}
                given = runner.alloc.resources_of(task)
                scrape.add(CPU_ALLOCATED, given.cpu.cpu_shares, labels)
                scrape.add(MEMORY_ALLOCATED, given.memory.memory_mb * _MIB, labels)
                if given.memory.memory_max_mb:
                    most_mb = given.memory.memory_max_mb
                    all_mb = agent.node.node_resources.memory.memory_mb
                    scrape.add(MAX_ALLOCATED, (all_mb if most_mb < 0 else most_mb) * _MIB, labels)
                scrape.add(TICKS, (usage.user_ns + usage.system_ns) / SECOND * mhz, labels)
                view = usage_view(since(before.get(task, usage), usage), span_s, mhz)
                for (part, field), metric in USAGE.items():
                    scrape.add(metric, view[part][field], labels)

    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_S):
            await asyncio.gather(*map(add, runners))


def _labels(name: TaskName) -> dict[str, str]:
    labels = {"namespace": name.namespace, "job": name.job, "task_group": name.group, "task": name.task}
    return labels | {"parent_id": name.job} if name.is_of_child else labels
