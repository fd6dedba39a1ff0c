"""How many NUMA nodes `restricted` and `numeric` let a task span: as many as on the idle machine."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from corral.fsm.records.resources import NUMERIC, RESTRICTED, DeviceRequest
from corral.fsm.resources.ask import Alignment, Ask
from corral.fsm.resources.fit import Capacity, Pin, nodes_used
from corral.fsm.resources.scalars import peak


def least_width(wanted: int, amounts: Sequence[int]) -> int:
    """Returns the fewest nodes that hold what is wanted, or one more than there are if all are too few."""
    totals = accumulate(sorted(amounts, reverse=True))
    return next((width for width, total in enumerate(totals, 1) if total >= wanted), len(amounts) + 1)


def limits_width(ask: Ask) -> bool:
    return any(each.policy in (RESTRICTED, NUMERIC) for each in ask.alignments)


def is_too_wide(ask: Ask, capacity: Capacity, pins: Sequence[Pin]) -> bool:
    """Whether a task spans more NUMA nodes than its policy allows, given pins with no other fault."""
    for alignment in ask.alignments:
        if alignment.policy in (RESTRICTED, NUMERIC):
            held = alignment._replace(devices=()) if alignment.policy == NUMERIC else alignment
            width = len(nodes_used(held, capacity, pins))
            if width > 1 and width > max(_idle_widths(ask, held, capacity, pins)):
                return True
    return False


def _idle_widths(ask: Ask, alignment: Alignment, capacity: Capacity, pins: Sequence[Pin]) -> Iterator[int]:
    """Yields the width that each resource needs on the idle machine."""
    layout, tasks = capacity.layout, [ask.tasks[each] for each in alignment.tasks]
    only_whole = all(task.full_cores for task in tasks if task.cores)
    threads = [
        sum(len(core.threads) for core in cores if core.whole or not only_whole)
        for cores in layout.physical_cores
    ]
    yield least_width(ask.cores_of(alignment), threads)
    if layout.ordinary_memory_mb is not None:
        yield least_width(peak((task.stages, task.memory_mb) for task in tasks), layout.ordinary_memory_mb)

    by_model: dict[str, list[DeviceRequest]] = defaultdict(list)
    for task, number in alignment.devices:
        by_model[pins[task].devices[number].model].append(ask.tasks[task].devices[number])
    for model, requests in by_model.items():
        wanted, homes = sum(each.count for each in requests), [*capacity.devices[model].instances.values()]
        if any(each.constraints for each in requests):
            yield wanted  # only the scheduler knows which instances they leave, and those may be far apart
        elif any(home is not None for home in homes):
            yield least_width(wanted, [homes.count(position) for position in range(len(threads))])
