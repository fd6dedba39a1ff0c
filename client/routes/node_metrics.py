"""The metrics of the node itself: what it has given out, what the machine uses, and its GPUs."""

import asyncio
from collections import Counter
from functools import partial

from corral.client.routes import host
from corral.client.routes.context import RouteContext
from corral.client.routes.stats import core_mhz
from corral.fsm.records.allocation import AllocatedDevices
from corral.fsm.records.node import Node
from corral.fsm.resources.fit import Capacity
from corral.fsm.resources.scalars import CPU, DISK, MEMORY
from corral.web.metrics import Labels, Metric, Scrape

_MIB = 2**20
_RESOURCES = {CPU: ("cpu", "MHz"), MEMORY: ("memory", "MB of memory"), DISK: ("disk", "MB of disk")}


def _nomads(name: str, meaning: str) -> Metric:
    return Metric(f"nomad.client.{name}", meaning)


ALLOCATED = {at: _nomads(f"allocated.{name}", f"{unit} given out") for at, (name, unit) in _RESOURCES.items()}
UNALLOCATED = {at: _nomads(f"unallocated.{name}", f"{unit} left") for at, (name, unit) in _RESOURCES.items()}
MAX_MEMORY = _nomads("allocated.max_memory", "MB of memory that tasks may grow to")
ALLOCATIONS = {
    each: _nomads(f"allocations.{each}", f"Allocations that are {each}")
    for each in ("blocked", "pending", "running")
}
TASKS = {each: _nomads(f"tasks.{each}", f"Tasks that are {each}") for each in ("pending", "running", "dead")}
UPTIME = _nomads("uptime", "Seconds since the machine started")
HOST_MEMORY = {
    each: _nomads(f"host.memory.{each.lower()}", f"{each} bytes of the machine's memory")
    for each in ("Total", "Available", "Used", "Free")
}
HOST_CPU = {
    _nomads("host.cpu.user", "Percent of a core spent in user mode"): "User",
    _nomads("host.cpu.system", "Percent of a core spent in the kernel"): "System",
    _nomads("host.cpu.idle", "Percent of a core that is idle"): "Idle",
    _nomads("host.cpu.total", "Percent of a core in use"): "TotalPercent",
    _nomads("host.cpu.total_percent", "Percent of a core in use"): "TotalPercent",
    _nomads("host.cpu.total_ticks", "MHz of a core in use"): "TotalTicks",
}
HOST_DISK = {
    "Size": _nomads("host.disk.size", "Bytes of a disk"),
    "Used": _nomads("host.disk.used", "Bytes of a disk in use"),
    "Available": _nomads("host.disk.available", "Bytes of a disk that are free"),
    "UsedPercent": _nomads("host.disk.used_percent", "Percent of a disk in use"),
    "InodesUsedPercent": _nomads("host.disk.inodes_percent", "Percent of a disk's inodes in use"),
}
CONNECTED = Metric("corral_node_connected", "1 while the servers answer this node's heartbeats")
DATA_DISK = Metric("corral_node_data_dir_used_percent", "Percent in use of the disk that allocations share")
DRIVER = Metric("corral_node_driver_healthy", "1 if the node takes tasks of this driver")
GPU_HEALTHY = Metric("corral_gpu_healthy", "1 if the GPU is offered to jobs")
GPU_ALLOCATED = Metric("corral_gpu_allocated", "The part of the GPU that is given out, from 0 to 1")
_USED, _ALL = "IntNumeratorVal", "IntDenominatorVal"
# With where each is in a device's statistics, and the factor to its unit.
GPU_FIGURES = {
    Metric("corral_gpu_utilization_percent", "How much of the time a kernel ran"): (
        "GPU utilization",
        _USED,
        1,
    ),
    Metric("corral_gpu_memory_used_bytes", "The GPU's memory in use"): ("Memory state", _USED, _MIB),
    Metric("corral_gpu_memory_total_bytes", "All the GPU's memory"): ("Memory state", _ALL, _MIB),
    Metric("corral_gpu_temperature_celsius", "The temperature of the chip"): ("Temperature", _USED, 1),
    Metric("corral_gpu_power_watts", "The power that it draws"): ("Power usage", _USED, 1),
}


async def add_node(scrape: Scrape, agent: RouteContext) -> None:
    node, is_connected = agent.latest_node(), agent.connected()
    own = {"node": node.name, "node_id": node.id}
    labels = {
        "node_id": node.id,
        "datacenter": node.datacenter,
        "node_class": node.node_class or "none",
        "node_pool": node.node_pool,
        "node_status": "ready" if is_connected else "disconnected",
    }
    scrape.add(CONNECTED, is_connected, own)
    for name, driver in node.drivers.items():
        scrape.add(DRIVER, driver.healthy, own, driver=name)
    _add_allocations(scrape, agent, node, labels)
    await asyncio.gather(_add_machine(scrape, agent, labels, own), _add_gpus(scrape, agent, node, own))


def _add_allocations(scrape: Scrape, agent: RouteContext, node: Node, labels: Labels) -> None:
    held, allocations, tasks, most_mb = Counter[int](), Counter[str](), Counter[str](), 0
    for runner in agent.allocations.unfinished():
        states, has = [each.state for each in runner.task_states.values()], runner.alloc.allocated_resources
        allocations["blocked" if not runner.begun else "running" if "running" in states else "pending"] += 1
        tasks.update(states)
        if runner.begun:
            disk_mb = runner.alloc.group.ephemeral_disk.size_mb
            held.update({CPU: has.cpu_mhz, MEMORY: has.memory_mb, DISK: disk_mb})
            most_mb += sum(
                max(each.memory.memory_mb, each.memory.memory_max_mb) for each in has.tasks.values()
            )
    offered = Capacity.of(node).amounts
    for resource in _RESOURCES:
        scrape.add(ALLOCATED[resource], held[resource], labels)
        scrape.add(UNALLOCATED[resource], max(0, offered[resource] - held[resource]), labels)
    scrape.add(MAX_MEMORY, most_mb, labels)
    for metrics, counts in ((ALLOCATIONS, allocations), (TASKS, tasks)):
        for status, metric in metrics.items():
            scrape.add(metric, counts[status], labels)


async def _add_machine(scrape: Scrape, agent: RouteContext, labels: Labels, own: Labels) -> None:
    levels = await asyncio.to_thread(host.read_levels, agent.data_dir)
    before, after, _ = await agent.cpu_meter.measure("", partial(asyncio.to_thread, host.read_cpu_times))
    scrape.add(UPTIME, levels["Uptime"], labels)
    scrape.add(DATA_DISK, levels["AllocDirStats"]["UsedPercent"], own)
    for field, metric in HOST_MEMORY.items():
        scrape.add(metric, levels["Memory"][field], labels)
    for disk in levels["DiskStats"]:
        for field, metric in HOST_DISK.items():
            scrape.add(metric, disk[field], labels, disk=disk["Device"])
    for core in host.cpu_views(before, after, core_mhz(agent.node)):
        for metric, field in HOST_CPU.items():
            scrape.add(metric, core[field], labels, cpu=core["CPU"])


async def _add_gpus(scrape: Scrape, agent: RouteContext, node: Node, own: Labels) -> None:
    given: dict[tuple[str, str], float] = {}
    for runner in agent.allocations.unfinished():
        tasks = runner.alloc.allocated_resources.tasks.values() if runner.begun else ()
        for devices in (each for task in tasks for each in task.devices):
            for key in ((devices.model, each) for each in devices.device_ids):
                given[key] = given.get(key, 0) + (devices.fraction or 1)
    for group in (each for each in node.node_resources.devices if each.type == "gpu"):
        ids = tuple(each.id for each in group.instances)
        read = await agent.devices.latest([AllocatedDevices(group.vendor, group.type, group.name, ids)])
        for gpu in group.instances:
            labels = {**own, "model": group.id, "gpu": gpu.id}
            scrape.add(GPU_HEALTHY, gpu.healthy, labels)
            scrape.add(GPU_ALLOCATED, given.get((group.id, gpu.id), 0), labels)
            if read and (stats := read[0]["InstanceStats"].get(gpu.id)):
                for metric, (figure, part, factor) in GPU_FIGURES.items():
                    if (value := stats["Stats"]["Attributes"][figure].get(part)) is not None:
                        scrape.add(metric, value * factor, labels)
