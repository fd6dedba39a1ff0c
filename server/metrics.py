"""What a server tells about itself, as a Prometheus registry and some timings. `api/metrics/` serves them."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NoReturn, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from corral.fsm.records.job import JobType
from corral.server.io.clock import Clock

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, math.inf)
LAG_PROBE_S = 0.01  # a stall reads as up to this much shorter than it was
RECENT_S, MOST_RECENT = 60.0, 1024


class Histogram(Collector):
    """Counts durations by bucket. The library's own takes two locks for each, and every write has one."""

    def __init__(self, name: str, meaning: str) -> None:
        self._name, self._meaning = name, meaning
        self._counts, self._total_s = [0] * len(_SECONDS), 0.0

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(_SECONDS, seconds)] += 1
        self._total_s += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        buckets = list(zip(map(floatToGoString, _SECONDS), accumulate(self._counts), strict=True))
        yield HistogramMetricFamily(self._name, self._meaning, buckets, self._total_s)


class Timings:
    """The count and the sum of some durations, and the quantiles of the recent ones, as Nomad gives them."""

    def __init__(self) -> None:
        self.count, self.total_ms = 0, 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=MOST_RECENT)

    def observe(self, seconds: float, now_s: float) -> None:
        self.count += 1
        self.total_ms += 1000 * seconds
        self._recent.append((now_s, 1000 * seconds))

    def quantiles(self, wanted: Sequence[float], now_s: float) -> list[float]:
        recent = sorted(ms for at_s, ms in self._recent if now_s - at_s < RECENT_S)
        return [recent[math.ceil(each * len(recent)) - 1] if recent else math.nan for each in wanted]


class Metrics:
    def __init__(self) -> None:
        self.commits, self.plans = Timings(), Timings()
        self.scheduling = {kind: Timings() for kind in get_args(JobType)}
        self.registry = CollectorRegistry()
        self.commit_seconds = self._histogram("raft_commit", "From proposing a command until it is applied")
        self.schedule_seconds = self._histogram("scheduler_plan", "Time to turn an evaluation into a plan")
        self.loop_lag_seconds = self._histogram("loop_lag", "How late the event loop runs a timer")
        self._longest_lag_s = 0.0
        self.gauge("loop_lag_longest_seconds", "The longest loop lag so far", lambda: self._longest_lag_s)
        self.plans_failed = Counter(
            "corral_scheduler_plans_failed", "Plans that were refused or timed out", registry=self.registry
        )
        self.faults = Counter(
            "corral_faults", "Steps that failed because of a bug", ["part"], registry=self.registry
        )

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"corral_{name}", meaning, registry=self.registry).set_function(read)

    async def probe_loop_lag(self, clock: Clock) -> NoReturn:
        while True:
            due = clock.monotonic() + LAG_PROBE_S
            await clock.sleep(LAG_PROBE_S)
            lag_s = max(0.0, clock.monotonic() - due)
            self.loop_lag_seconds.observe(lag_s)
            self._longest_lag_s = max(self._longest_lag_s, lag_s)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        self.registry.register(histogram := Histogram(f"corral_{name}_seconds", meaning))
        return histogram
