"""What a command changed, which apply returns instead of acting on it."""

from typing import Any, NamedTuple

from msgspec import Struct

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.base import Key
from corral.fsm.records.deployment import Deployment
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import Job, JobKey, JobSummary
from corral.fsm.records.node import Node
from corral.fsm.services import ServiceRegistration


class RowChange(NamedTuple):
    """A record of a declared table, as it was written or as it last was before it was deleted."""

    table: str
    key: Key
    record: Any
    deleted: bool


class Effects(Struct):
    """What one command wrote or deleted. Every server wakes its watchers by it; the leader also acts."""

    rows: list[RowChange] = []
    jobs: list[JobKey] = []  # the job itself, or its summary
    nodes: list[str] = []
    evals: list[Evaluation] = []
    allocs: list[Allocation] = []
    deployments: list[Deployment] = []
    services: list[ServiceRegistration] = []  # those that came, went or changed
    # As they last were, since the state no longer has them. Their keys are in the lists above too.
    deleted_jobs: list[tuple[Job, JobSummary]] = []
    deleted_nodes: list[Node] = []
    scheduler_config: bool = False
    keys: bool = False  # the data keys changed
    freed_nodes: list[str] = []  # where an allocation let go of its resources
    plan_token: int | None = None  # of the plan that was applied
    restored: bool = False  # the whole state was replaced, and a new epoch has begun
