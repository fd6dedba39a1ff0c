"""What allocations have used, summed so that it can be kept long after they are collected."""

from collections import Counter
from collections.abc import Mapping

from corral.fsm.records.base import Record

DAY_S = 86_400


class Held(Record, frozen=True, array_like=True):
    """An amount of one resource, held from within one day to within another.

    Every day between those two is whole, so three numbers give the use of any range of days.
    """

    amount: float = 0.0
    first_day_s: float = 0.0  # the amount times the seconds
    last_day_s: float = 0.0  # nothing, if that is the first day

    def plus(self, other: "Held") -> "Held":
        return Held(
            self.amount + other.amount,
            self.first_day_s + other.first_day_s,
            self.last_day_s + other.last_day_s,
        )

    def within(self, first_day: int, last_day: int, days: range) -> float:
        """Returns the amount times the seconds for which it was held on those `days`."""
        whole_days = len(range(max(first_day + 1, days.start), min(last_day, days.stop)))
        edges_s = self.first_day_s * (first_day in days) + self.last_day_s * (last_day in days)
        return self.amount * DAY_S * whole_days + edges_s


class UsageRecord(Record, frozen=True, omit_defaults=True):
    """The allocations of one job and submitter that were placed on one day, and ended on one day."""

    namespace: str
    job_id: str  # a launch or a dispatch counts for its parent. Empty once jobs are merged
    user: str
    first_day: int  # since 1970, in UTC
    last_day: int
    cores: Held = Held()
    gpus: Held = Held()
    waits: int = 0  # how many of them `waited_s` sums
    waited_s: float = 0.0
    longest_wait_s: float = 0.0
    peak_memory_mb: int = 0
    endings: Mapping[str, int] = {}  # how many ended with each exit code, or in each other way
    create_index: int = 0
    modify_index: int = 0

    @property
    def key(self) -> tuple[str, str]:
        """Puts what ended longest ago first. No job's id has a line break."""
        return f"{self.last_day:06}.{self.first_day:06}.{self.namespace}", f"{self.job_id}\n{self.user}"

    def plus(self, other: "UsageRecord") -> "UsageRecord":
        """Adds the allocations of a record that has the same days."""
        return UsageRecord(
            self.namespace,
            self.job_id,
            self.user,
            self.first_day,
            self.last_day,
            self.cores.plus(other.cores),
            self.gpus.plus(other.gpus),
            self.waits + other.waits,
            self.waited_s + other.waited_s,
            max(self.longest_wait_s, other.longest_wait_s),
            max(self.peak_memory_mb, other.peak_memory_mb),
            dict(Counter(self.endings) + Counter(other.endings)),
        )
