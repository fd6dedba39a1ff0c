"""Refuses a job that would take long to prepare or to place, in steps that have no pause."""

from collections.abc import Iterator
from contextlib import suppress

from corral.config.wording import quoted
from corral.fsm.patterns import MAX_COST, Patterns
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.resources import DeviceRequest
from corral.fsm.records.task import Task
from corral.fsm.resources.ports import networks_of
from corral.fsm.services import services_of
from corral.jobspec.findings import invalid

MAX_DATACENTERS = 1000
MAX_TASKS = 10_000
MAX_PORTS_PER_GROUP = 5000
MAX_SERVICES_PER_GROUP = 1000
MAX_RULE_CHARS = 2**18  # of all that rules compare with, counting repeats once


def check_limits(job: Job) -> None:
    """Raises Refused for a job beyond the limits. It comes before the checks that prepare each rule."""
    _at_most(MAX_DATACENTERS, len(job.datacenters), "datacenters")
    _at_most(MAX_TASKS, sum([len(group.tasks) for group in job.task_groups]), "tasks")
    for group in job.task_groups:
        _at_most(
            MAX_PORTS_PER_GROUP, sum([len(each.ports) for _, each in networks_of(group)]), "ports", group
        )
        _at_most(MAX_SERVICES_PER_GROUP, len(list(services_of(group))), "services", group)
    _check_rules(job)


def _at_most(limit: int, count: int, what: str, group: TaskGroup | None = None) -> None:
    if count > limit:
        owner = f"group {quoted(group.name)}" if group else "it"
        raise invalid(f"Job: {owner} has {count} {what}; the limit is {limit}")


def _check_rules(job: Job) -> None:
    if not (rules := [rule for owner in _rule_owners(job) for rule in owner.constraints + owner.affinities]):
        return
    distinct = dict.fromkeys((rule.operand, rule.r_target) for rule in rules)
    _at_most(MAX_RULE_CHARS, sum(len(target) for _, target in distinct), "characters in RTargets")
    patterns = Patterns()
    for operand, target in distinct:
        if operand == "regexp":
            with suppress(ValueError):  # it is reported later, with its place
                patterns.compile(target)
            if patterns.is_spent:
                raise invalid(f"Job: its regular expressions pass the limit of {MAX_COST} steps to compile")


def _rule_owners(job: Job) -> Iterator[Job | TaskGroup | Task | DeviceRequest]:
    yield job
    for group in job.task_groups:
        yield group
        for task in group.tasks:
            yield task
            yield from task.resources.devices
