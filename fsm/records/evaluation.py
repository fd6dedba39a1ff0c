"""An evaluation, and what the scheduler saw when it planned one."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from msgspec import field

from corral.fsm.records.base import Record, key_property
from corral.fsm.records.job import JobKey, JobType

EvalStatus = Literal["pending", "blocked", "complete", "failed", "canceled"]


class PlacementMetrics(Record, frozen=True):
    """What the scheduler saw when it placed a group, or failed to."""

    node_pool: str = ""
    nodes_in_pool: int = 0
    nodes_available: Mapping[str, int] = {}  # by datacenter
    nodes_evaluated: int = 0
    nodes_filtered: int = 0
    class_filtered: Mapping[str, int] = {}
    constraint_filtered: Mapping[str, int] = {}
    nodes_exhausted: int = 0
    class_exhausted: Mapping[str, int] = {}
    dimension_exhausted: Mapping[str, int] = {}
    coalesced_failures: int = 0  # failures after the first


class Evaluation(Record, frozen=True):
    """A request to bring one job's allocations in line with the job."""

    id: str
    namespace: str
    job_id: str
    type: JobType
    priority: int
    triggered_by: str
    job_modify_index: int = 0
    node_id: str = ""
    status: EvalStatus = "pending"
    status_description: str = ""
    wait_until_ns: int = 0
    previous_eval: str = ""
    next_eval: str = ""
    blocked_eval: str = ""
    failed_groups: Mapping[str, PlacementMetrics] | None = field(default=None, name="FailedTGAllocs")
    queued_allocations: Mapping[str, int] | None = None
    # Which changes may unblock it: by computed node class, or on any node if it escaped classes.
    class_eligibility: Mapping[str, bool] | None = None
    escaped_computed_class: bool = False
    snapshot_index: int = 0  # the state that the scheduler saw
    create_index: int = 0
    modify_index: int = 0
    create_time: int = 0
    modify_time: int = 0
    deployment_id: str = ""
    waiting_since: int = 0  # if it is blocked: when this version of its job first found no room

    job_key: ClassVar[JobKey] = key_property("namespace", "job_id")

    @property
    def open(self) -> bool:
        return self.status in ("pending", "blocked")
