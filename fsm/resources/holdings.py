"""What a team holds, in the resources that its share is measured in."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Self

from corral.fsm.records.allocation import AllocatedResources
from corral.fsm.records.job import Job, JobKey
from corral.fsm.records.namespace import SHARED_RESOURCES, SharedResource
from corral.fsm.records.resources import WHOLE_DEVICE

WHOLE_GPU = WHOLE_DEVICE

_UNITS = 1, 1, WHOLE_GPU


class Holding(tuple[float, ...]):
    """An amount of each of `SHARED_RESOURCES`."""

    __slots__ = ()

    @classmethod
    def of(cls, held: AllocatedResources) -> Self:
        return cls((held.cpu_mhz, held.memory_mb, _gpus_in(held) if held.devices else 0))

    @classmethod
    def of_all(cls, held: Sequence[AllocatedResources]) -> "Holding":
        mhz = memory_mb = gpus = 0
        for each in held:
            mhz += each.cpu_mhz
            memory_mb += each.memory_mb
            if each.devices:
                gpus += _gpus_in(each)
        return cls((mhz, memory_mb, gpus))

    @classmethod
    def bound(cls, amounts: Mapping[SharedResource, float]) -> Self:
        """Reads a guarantee or a limit. What it leaves out is unbounded."""
        pairs = zip(SHARED_RESOURCES, _UNITS, strict=True)
        return cls(round(amounts[name] * unit) if name in amounts else inf for name, unit in pairs)

    @classmethod
    def total(cls, each: Iterable["Holding"]) -> Self:
        return cls(map(sum, zip(NOTHING, *each, strict=True)))

    def plus(self, other: "Holding", times: float = 1) -> "Holding":
        (mhz, mb, gpus), (more_mhz, more_mb, more_gpus) = self, other  # thrice as quick as a `map`
        return Holding((mhz + times * more_mhz, mb + times * more_mb, gpus + times * more_gpus))

    def minus(self, other: "Holding") -> "Holding":
        (mhz, mb, gpus), (less_mhz, less_mb, less_gpus) = self, other
        return Holding((mhz - less_mhz, mb - less_mb, gpus - less_gpus))

    def holds(self, each: "Holding") -> float:
        """Returns how many times the other fits in this, which may be without end."""
        if self is UNBOUNDED:
            return inf
        pairs = zip(self, each, strict=True)
        return min((max(has // needs, 0) for has, needs in pairs if needs > 0 and has < inf), default=inf)

    def as_mapping(self) -> dict[str, float]:
        triples = zip(SHARED_RESOURCES, self, _UNITS, strict=True)
        return {name: amount / unit if amount % unit else amount // unit for name, amount, unit in triples}


NOTHING, UNBOUNDED = Holding((0, 0, 0)), Holding((inf, inf, inf))


def is_gpu(model: str) -> bool:
    return "/gpu/" in model


def _gpus_in(held: AllocatedResources) -> int:
    return sum(share for (model, _), share in held.shares_by_device() if is_gpu(model))


class Holdings:
    """What the live allocations of each job and namespace hold."""

    def __init__(self) -> None:
        self._by_job: dict[JobKey, Holding] = {}
        self._by_namespace: dict[str, Holding] = {}
        self._batch_jobs: set[JobKey] = set()

    @property
    def has_batch_work(self) -> bool:
        return bool(self._batch_jobs)

    def batch_jobs(self) -> list[JobKey]:
        return sorted(self._batch_jobs)

    def of_job(self, key: JobKey) -> Holding:
        return self._by_job.get(key, NOTHING)

    def of_namespace(self, name: str) -> Holding:
        return self._by_namespace.get(name, NOTHING)

    def add(self, job: Job, change: Holding, times: int = 1) -> None:
        key = job.key
        own = self._by_job.get(key, NOTHING).plus(change, times)
        namespace = self._by_namespace.get(key[0], NOTHING).plus(change, times)
        self._by_job[key], self._by_namespace[key[0]] = own, namespace
        if not any(own):
            del self._by_job[key]
            self._batch_jobs.discard(key)
        elif job.type == "batch":
            self._batch_jobs.add(key)
        if not any(namespace):
            del self._by_namespace[key[0]]
