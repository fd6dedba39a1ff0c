"""What a server asks the leader about the queue, and is told."""

from typing import Literal

from corral.fsm.records.base import Record
from corral.fsm.records.job import JobKey
from corral.fsm.records.namespace import Share

# The head waits for "resources", and the rest for their "turn". With "no-room", batch work is not the cause.
WaitReason = Literal["resources", "turn", "limit", "no-room"]


class AskQueue(Record, frozen=True, tag=True):
    """Asks the leader for one job's entry, or else for the first of some namespaces."""

    namespaces: tuple[str, ...]
    job: JobKey | None = None


class Holder(Record, frozen=True):
    namespace: str
    job_id: str
    allocations: int


class QueueEntry(Record, frozen=True):
    place: int
    namespace: str
    job_id: str
    priority: int
    queued: int
    asks: dict[str, float]  # for its next allocation, or for all its gang
    max_run_duration: int
    waiting_since: int
    reason: WaitReason
    estimated_start: int  # 0 if there is no telling
    is_start_firm: bool  # whether time limits promise it, unless other work comes to go first
    holders: list[Holder]  # of the room that it needs
    reserved_nodes: int = 0  # on which room is kept for it


class TeamEntry(Record, frozen=True):
    namespace: str
    share: Share
    held: dict[str, float]
    use: float  # by which the teams are ordered
    waiting_jobs: int


class QueueReport(Record, frozen=True, tag=True):
    waiting_jobs: int
    entries: list[QueueEntry]
    teams: list[TeamEntry]
