"""Turns `meta` keys such as `corral_gang` into corral's own fields, which Nomad's CLI cannot send.

It works on the folded JSON of a submission, so the fields are checked as if they had been written out. The
keys are used up, and a stored job has only the fields.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from corral.config.go_syntax import parse_bool, parse_duration_ns
from corral.config.values import dependency, whole_number
from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.base import MAX_AMOUNT
from corral.fsm.records.resources import DeviceRequest
from corral.jobspec.decoding import Json
from corral.jobspec.findings import Findings

PREFIXES = "corral_", "corral."  # a block of HCL cannot have a dot in a key
MAX_VALUE_CHARS = 2**16


def _flag(text: str) -> bool:
    if (value := parse_bool(text)) is None:
        raise ValueError(f'{quoted(text)} is not "true" or "false"')
    return value


def _number(text: str) -> int:
    if (value := whole_number(text)) is None or value > MAX_AMOUNT:
        raise ValueError(f"{quoted(text)} is not a whole number from 0 to {MAX_AMOUNT}")
    return value


def _duration(text: str) -> int:
    if len(text) > 64 or (value := parse_duration_ns(text)) is None or not 0 <= value < 2**63:
        raise ValueError(f'{quoted(text)} is not a duration, such as "90s" or "2h30m"')
    return value


def _fraction(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f'{quoted(text)} is not a number, such as "0.25"') from None


def _names(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")] if text else []


def _dependencies(text: str) -> list[Json]:
    return [{"Job": job_id, "Outcome": outcome} for job_id, outcome in map(dependency, _names(text))]


def _within(*path: str) -> Callable[[Json], Json]:
    """Returns a function that finds a block in its owner, and adds it if it is missing."""

    def find(block: Json) -> Json:
        for key in path:
            block = block.setdefault(key, {})
        return block

    return find


def _numa(task: Json) -> Json:
    block = _within("Resources", "NUMA")(task)
    if block.get("Affinity") == "none":  # Nomad writes that into any block that has no other
        del block["Affinity"]
    return block


def _device(task: Json) -> Json:
    devices: list[Json] = task.get("Resources", {}).get("Devices", [])
    if len(devices) > 1:
        devices = [each for each in devices if DeviceRequest(each.get("Name", "")).is_gpu]
    if len(devices) != 1:
        raise ValueError("needs the task to have one device block, or one for a GPU among several")
    return devices[0]


class MetaField(NamedTuple):
    owner: str  # whose `meta` may hold it
    key: str  # in JSON
    read: Callable[[str], Any] = str
    block: Callable[[Json], Json] = _within()
    unset: Any = ""  # what a job that is read back has, if it does not set the field


FIELDS = {
    "gang": MetaField("job", "Gang", _flag, unset=False),
    "sole_tenancy": MetaField("job", "SoleTenancy"),
    "deadline": MetaField("job", "Deadline", _duration, unset=0),
    "success_policy": MetaField("job", "Operator", block=_within("SuccessPolicy")),
    "success_groups": MetaField("job", "Groups", _names, _within("SuccessPolicy"), unset=[]),
    "after": MetaField("job", "After", _dependencies, unset=[]),
    "unix_user": MetaField("job", "UnixUser"),
    "colocate": MetaField("job", "Attribute", block=_within("Colocate")),
    "colocate_mode": MetaField("job", "Mode", block=_within("Colocate")),
    "parallelism": MetaField("group", "Parallelism", _number),
    "backoff_limit": MetaField("group", "BackoffLimit", _number),
    "max_run_duration": MetaField("group", "MaxRunDuration", _duration),
    "warn_before": MetaField("group", "WarnBefore", _duration, unset=0),
    "warn_signal": MetaField("group", "WarnSignal"),
    "retry_on_timeout": MetaField("group", "RetryOnTimeout", _flag, unset=False),
    "numa_scope": MetaField("group", "NUMAScope"),
    "numa_policy": MetaField("task", "Policy", block=_numa),
    "full_cores": MetaField("task", "FullCores", _flag, _numa, unset=False),
    "fraction": MetaField("task", "Fraction", _fraction, _device),
}


def move_meta_to_fields(job: Json, errors: Findings) -> None:
    """Changes a job that is folded and has the right types."""
    for kind, path, owner in _owners(job):
        if not (meta := owner.get("Meta")):
            continue
        given = set()
        for key in [each for each in meta if each.startswith(PREFIXES)]:
            name, text = key[len(PREFIXES[0]) :], meta.pop(key)
            with errors.catching(f"{path}.Meta[{quoted(key)}]"):
                if name in given:
                    raise ValueError(f"is given twice, as {' and '.join(each + name for each in PREFIXES)}")
                given.add(name)
                _set(_field(name, kind, with_hint=not errors.full), owner, text)


def _owners(job: Json) -> Iterator[tuple[str, str, Json]]:
    yield "job", "Job", job
    for position, group in enumerate(job.get("TaskGroups", ())):
        yield "group", (path := f"Job.TaskGroups[{position}]"), group
        for number, task in enumerate(group.get("Tasks", ())):
            yield "task", f"{path}.Tasks[{number}]", task


def _field(name: str, kind: str, *, with_hint: bool) -> MetaField:
    if (field := FIELDS.get(name)) is None:
        known = ", ".join(each for each, field in FIELDS.items() if field.owner == kind)
        advice = (with_hint and did_you_mean(name, FIELDS)) or f"; rename the key. A {kind} has {known}"
        raise ValueError(f"has corral's prefix, and names none of its fields{advice}")
    if field.owner != kind:
        raise ValueError(f"belongs in the meta of a {field.owner}, not of a {kind}")
    return field


def _set(field: MetaField, owner: Json, text: str) -> None:
    if len(text) > MAX_VALUE_CHARS:
        raise ValueError(f"is longer than {MAX_VALUE_CHARS} characters")
    value, block = field.read(text.strip()), field.block(owner)
    if block.get(field.key, field.unset) not in (field.unset, value):
        raise ValueError(f"conflicts with {field.key}, which is set too; keep one")
    block[field.key] = value
