"""The usual case, in a tenth of the time: one task, which needs no device and fits on one NUMA node.

Every policy then admits the first node that the search would propose, so there is nothing to merge.
"""

from corral.fsm.records.resources import NO_POLICY, NUMERIC
from corral.fsm.resources.ask import Ask
from corral.fsm.resources.fit import Capacity, Pin, Usage
from corral.server.scheduler.numa.providers import take_any_cores


def on_one_numa_node(ask: Ask, capacity: Capacity, usage: Usage) -> tuple[Pin] | None:
    """Returns the pins that `Allocator` would, or None if that is for it to say."""
    if len(ask.tasks) != 1 or ask.device_count or not ask.core_count or ask.tasks[0].full_cores:
        return None
    [task], [alignment], layout = ask.tasks, ask.alignments, capacity.layout
    packs = alignment.policy != NUMERIC and (alignment.by_affinity or alignment.policy == NO_POLICY)
    memory_mb, holders = layout.ordinary_memory_mb, []
    for position, node_id in enumerate(layout.node_ids):
        free_cores = len(layout.core_ids[position] - usage.cores)
        if free_cores >= task.cores and (
            memory_mb is None or memory_mb[position] - usage.numa_memory_mb.get(node_id, 0) >= task.memory_mb
        ):
            holders.append((free_cores if packs else 0, layout.distances[position][position], position))
    if not (holders and task.memory_mb):
        return None
    position, cores = min(holders)[-1], list[int]()
    take_any_cores(cores, layout.physical_cores[position], usage.cores, task.cores)
    return (Pin(tuple(sorted(cores)), (layout.node_ids[position],), (task.memory_mb,)),)
