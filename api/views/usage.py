"""A line of `/v1/usage`."""

import msgspec

from corral.fsm.records.base import wire_name
from corral.fsm.records.usage import UsageRecord

_HOUR_S = 3600


class UsageTotal(msgspec.Struct, rename=wire_name):
    namespace: str
    user: str
    job_id: str
    allocations: int = 0
    cpu_hours: float = msgspec.field(default=0.0, name="CPUHours")
    gpu_hours: float = msgspec.field(default=0.0, name="GPUHours")
    waits: int = 0
    waited_seconds: float = 0.0
    longest_wait_seconds: float = 0.0
    peak_memory_mb: int = 0
    endings: dict[str, int] = {}

    def add(self, record: UsageRecord, days: range) -> None:
        """Adds what falls on those days. A wait counts on the day of the placement."""
        self.allocations += sum(record.endings.values())
        self.cpu_hours += record.cores.within(record.first_day, record.last_day, days) / _HOUR_S
        self.gpu_hours += record.gpus.within(record.first_day, record.last_day, days) / _HOUR_S
        self.peak_memory_mb = max(self.peak_memory_mb, record.peak_memory_mb)
        if record.first_day in days:
            self.waits += record.waits
            self.waited_seconds += record.waited_s
            self.longest_wait_seconds = max(self.longest_wait_seconds, record.longest_wait_s)
        if record.last_day in days:
            for ending, count in record.endings.items():
                self.endings[ending] = self.endings.get(ending, 0) + count
