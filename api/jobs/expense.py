"""Refuses a job whose rules would take long to prepare, which is done without a pause."""

from collections.abc import Iterator
from contextlib import suppress

from corral.api.findings import invalid
from corral.fsm.patterns import MAX_COST, Patterns
from corral.fsm.records.job import Job
from corral.fsm.records.rules import Affinity, Constraint

MAX_DATACENTERS = 1000
MAX_RULE_CHARS = 2**18  # of all that rules compare with, counting repeats once


def check_expense(job: Job) -> None:
    """Raises Refused. It comes before the checks that prepare each rule."""
    if len(job.datacenters) > MAX_DATACENTERS:
        raise invalid(f"Job.Datacenters: there are {len(job.datacenters)}; the limit is {MAX_DATACENTERS}")
    if not (distinct := dict.fromkeys((rule.operand, rule.r_target) for rule in _rules(job))):
        return
    if (size := sum(len(target) for _, target in distinct)) > MAX_RULE_CHARS:
        raise invalid(f"Job: its rules' RTargets have {size} characters; the limit is {MAX_RULE_CHARS}")
    patterns = Patterns()
    for operand, target in distinct:
        if operand == "regexp":
            with suppress(ValueError):  # it is reported later, with its place
                patterns.compile(target)
            if patterns.is_spent:
                raise invalid(f"Job: its regular expressions pass the limit of {MAX_COST} steps to compile")


def _rules(job: Job) -> Iterator[Constraint | Affinity]:
    yield from job.constraints
    yield from job.affinities
    for group in job.task_groups:
        yield from group.constraints
        yield from group.affinities
        for task in group.tasks:
            yield from task.constraints
            yield from task.affinities
            for device in task.resources.devices:
                yield from device.constraints
                yield from device.affinities
