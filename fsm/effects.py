from dataclasses import dataclass, field

from corral.fsm.records.allocation import Allocation
from corral.fsm.records.evaluation import Evaluation
from corral.fsm.records.job import JobKey


@dataclass(slots=True)
class Effects:
    """What one command wrote or deleted. Every server wakes its watchers by it; the leader also acts."""

    namespaces: list[str] = field(default_factory=list)
    node_pools: list[str] = field(default_factory=list)
    jobs: list[JobKey] = field(default_factory=list)  # the job itself, or its summary
    nodes: list[str] = field(default_factory=list)
    evals: list[Evaluation] = field(default_factory=list)
    allocs: list[Allocation] = field(default_factory=list)
    freed_nodes: list[str] = field(default_factory=list)  # where an allocation let go of its resources
    plan_token: int | None = None  # of the plan that was applied
    restored: bool = False  # the whole state was replaced, and a new epoch has begun
