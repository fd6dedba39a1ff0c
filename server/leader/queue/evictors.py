"""The jobs that may still be after victims. To them allocations are capacity, but only once they exist."""

from collections.abc import Sequence

from corral.fsm import shares
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.job import Job, JobKey
from corral.fsm.records.scheduler_config import PREEMPTION_GAP
from corral.fsm.store.state import State


class Evictors:
    def __init__(self, state: State) -> None:
        self._state = state
        self._preemptors: dict[JobKey, int] = {}  # with their priorities
        self._reclaimers: dict[str, set[JobKey]] = {}  # by team

    def add(self, job: Job) -> None:
        """Notes a job that is about to be planned, if it could evict."""
        if self._state.scheduler_config.lets_preempt(job):
            self._preemptors[job.key] = job.priority
        if shares.share_of(self._state, job.namespace).guaranteed:
            self._reclaimers.setdefault(job.namespace, set()).add(job.key)

    def discard(self, key: JobKey) -> None:
        self._preemptors.pop(key, None)
        if jobs := self._reclaimers.get(key[0]):
            jobs.discard(key)
            if not jobs:
                del self._reclaimers[key[0]]

    def gain_from(self, written: Sequence[Allocation]) -> bool:
        """Whether what a plan has written may give one of them victims."""
        if not (written and (self._preemptors or self._reclaimers)):
            return False
        jobs = {alloc.job.job_modify_index: alloc.job for alloc in written if alloc.live}.values()
        return any(self._may_be_preempted(job) or self._may_be_reclaimed(job) for job in jobs)

    def _may_be_preempted(self, job: Job) -> bool:
        return bool(self._preemptors) and job.priority <= max(self._preemptors.values()) - PREEMPTION_GAP

    def _may_be_reclaimed(self, job: Job) -> bool:
        """Any work counts, since a service that takes its team past the guarantee exposes its batch work."""
        others = (team for team in self._reclaimers if team != job.namespace)
        is_owed = any(shares.owed(self._state, team) for team in others)
        return is_owed and shares.Borrowed(self._state).has_any(job.namespace)
