"""The scheduler's settings, of which a node pool can override some."""

from typing import Literal

from corral.fsm.levels import MEMORY_MAX_LEVEL
from corral.fsm.records.base import Index, Record
from corral.fsm.records.job import Job, TaskGroup

PREEMPTION_GAP = 10  # a job may evict the allocations of those whose priority is at least this much lower


class PreemptionConfig(Record, frozen=True):
    service_scheduler_enabled: bool = False
    batch_scheduler_enabled: bool = False
    system_scheduler_enabled: bool = True
    sys_batch_scheduler_enabled: bool = False


class SchedulerConfig(Record, frozen=True):
    scheduler_algorithm: Literal["binpack", "spread"] = "binpack"
    preemption_config: PreemptionConfig = PreemptionConfig()
    pause_eval_broker: bool = False
    reject_job_registration: bool = False
    memory_oversubscription_enabled: bool = False
    create_index: Index = 1
    modify_index: Index = 1

    def oversubscribes(self, group: TaskGroup | None) -> bool:
        """Whether an allocation that is placed now has tasks that may use more memory than they reserve."""
        if not self.memory_oversubscription_enabled or not group or group.feature_level < MEMORY_MAX_LEVEL:
            return False
        return any(task.resources.memory_max_mb for task in group.tasks)

    def lets_preempt(self, job: Job) -> bool:
        allowed = self.preemption_config
        return {
            "service": allowed.service_scheduler_enabled,
            "batch": allowed.batch_scheduler_enabled,
            "system": allowed.system_scheduler_enabled,
            "sysbatch": allowed.sys_batch_scheduler_enabled,
        }[job.type]
