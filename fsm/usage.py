"""What one allocation has used, and how it ended."""

from collections.abc import Collection

from corral.config.values import whole_number
from corral.fsm.records.allocation import PEAK_MEMORY_DETAIL, Allocation, TaskEvent, TaskState
from corral.fsm.records.base import MAX_AMOUNT, SECOND
from corral.fsm.records.usage import DAY_S, Held, UsageRecord
from corral.fsm.resources.fit import Capacity
from corral.fsm.resources.holdings import WHOLE_GPU, Holding

RUNNING = "running"  # in place of an ending

_EXIT_CODES = range(256)


def usage_of(alloc: Allocation, node: Capacity | None, now_ns: int) -> UsageRecord:
    """Counts what an allocation has held, from its placement to its end or to now, by the servers' clock.

    One that is lost counts until it was lost, even while its node may yet return with it.
    """
    start_s = alloc.create_time / SECOND
    end_s = max(start_s, (alloc.end_time if alloc.ended and alloc.end_time else now_ns) / SECOND)
    first_day, last_day = int(start_s // DAY_S), int(end_s // DAY_S)
    first_s = min(end_s, (first_day + 1) * DAY_S) - start_s
    last_s = end_s - last_day * DAY_S if last_day > first_day else 0.0
    cores, gpus = _cores(alloc, node), Holding.of(alloc.resources)[-1] / WHOLE_GPU
    job, tasks = alloc.job, alloc.task_states().values() if alloc.ended else ()
    # A later try has also waited out its delay, and an update in place brings a later submission.
    has_waited = (
        job.type == "batch" and not alloc.previous_allocation and job.submit_time <= alloc.create_time
    )
    waited_s = (alloc.create_time - job.submit_time) / SECOND if has_waited else 0.0
    return UsageRecord(
        job.namespace,
        job.root_id,
        job.submitter,
        first_day,
        last_day,
        Held(cores, cores * first_s, cores * last_s),
        Held(gpus, gpus * first_s, gpus * last_s),
        waits=int(has_waited),
        waited_s=waited_s,
        longest_wait_s=waited_s,
        peak_memory_mb=min(sum(map(_peak_memory_mb, tasks)), MAX_AMOUNT),
        endings={_ending(alloc, tasks): 1},
    )


def _cores(alloc: Allocation, node: Capacity | None) -> float:
    """Returns its own cores, and its share of the others at the speed of its node's first."""
    held, speeds = alloc.resources, node.core_mhz if node else {}
    shared_mhz = held.cpu_mhz - sum(speeds.get(each, 0) for each in held.cores)
    core_mhz = next(iter(speeds.values()), 0)
    return len(held.cores) + (max(shared_mhz, 0) / core_mhz if core_mhz else 0.0)


def _exits(task: TaskState) -> list[TaskEvent]:
    return [each for each in task.events if each.type == "Terminated"]


def _peak_memory_mb(task: TaskState) -> int:
    peaks = (whole_number(each.details.get(PEAK_MEMORY_DETAIL, "")) or 0 for each in _exits(task))
    return max(peaks, default=0)


def _ending(alloc: Allocation, tasks: Collection[TaskState]) -> str:
    if not alloc.ended:
        return RUNNING
    if alloc.is_out_of_time:
        return "out-of-time"
    if alloc.client_status == "lost":
        return "lost"
    if alloc.desired_status != "run":
        return "evicted" if alloc.desired_status == "evict" else "stopped"
    if alloc.client_status == "complete":
        return "0"
    for last in (exits[-1] for task in tasks if task.failed and (exits := _exits(task))):
        if last.details.get("oom_killed") == "true":
            return "out-of-memory"
        if last.exit_code and last.exit_code in _EXIT_CODES:
            return str(last.exit_code)
    return "failed"
