"""The metrics of jobs: totals for anyone, and a bounded number of series that name a job."""

from collections.abc import Set
from typing import get_args

from corral.fsm.conditions.jobs import JobCondition
from corral.fsm.records.job import JobKey, JobStatus
from corral.server.leader.census import ALLOC_TROUBLES, COUNTS, Census, Tally
from corral.web.metrics import LEFT_OUT, Labels, Metric, Scrape

MAX_GROUPS = 2000  # that have series

JOBS = Metric("corral_jobs", "Jobs in this condition, launches and dispatches among them")
CONDITION = Metric("corral_job_condition", "1 for the condition that the job is in")
CHILDREN = Metric("corral_job_children", "The job's launches and dispatches in this condition")
TROUBLED = Metric("corral_job_allocations", "The job's allocations that are restarting or unhealthy")
STATUS = {
    each: Metric(f"nomad.nomad.job_status.{each}", f"Jobs that are {each}") for each in get_args(JobStatus)
}
SUMMARY = {
    each: Metric(f"nomad.nomad.job_summary.{each}", f"A group's {each} allocations") for each in COUNTS
}
BLOCKED = {
    "CPU": Metric("nomad.nomad.blocked_evals.job.cpu", "The MHz that a job waits for"),
    "MemoryMB": Metric("nomad.nomad.blocked_evals.job.memory", "The MB of memory that a job waits for"),
}


async def add_jobs(scrape: Scrape, census: Census, namespaces: Set[str]) -> None:
    """Adds the totals, and the jobs of these namespaces."""
    for status, metric in STATUS.items():
        scrape.add(metric, census.statuses[status])
    for condition in get_args(JobCondition):
        scrape.add(JOBS, census.conditions[condition], condition=condition)
    left_out, room = sum(census.roots[each] for each in namespaces), MAX_GROUPS
    for key in census.by_rank():
        if not left_out or room <= 0:
            break
        if key[0] in namespaces:
            room -= _add_job(scrape, census, key, room)
            left_out -= 1
        await scrape.pause()
    scrape.add(LEFT_OUT, left_out, kind="jobs")


def _add_job(scrape: Scrape, census: Census, key: JobKey, room: int) -> int:
    """Adds a job with its children, and returns the number of groups that it counts as."""
    labels, groups = {"namespace": key[0], "job": key[1]}, 0
    children = census.children.get(key)
    if (entry := census.entries.get(key)) and entry.root_id == key[1]:
        (own := Tally()).add(entry, 1)
        scrape.add(CONDITION, 1, labels, condition=entry.condition, type=entry.type)
        groups += _add_tally(scrape, own, labels, room)
    if children:
        for condition, count in children.conditions.items():
            scrape.add(CHILDREN, count, labels, condition=condition)
        groups += _add_tally(scrape, children, labels | {"parent_id": key[1]}, room)
    return max(groups, 1)


def _add_tally(scrape: Scrape, tally: Tally, labels: Labels, room: int) -> int:
    groups = list(tally.groups)[:room]
    for group in groups:
        of_group = {**labels, "task_group": group}
        for kind, metric in SUMMARY.items():
            scrape.add(metric, tally.allocs.get((group, kind), 0), of_group)
    for trouble in ALLOC_TROUBLES:
        if count := tally.troubles.get(trouble):
            scrape.add(TROUBLED, count, labels, condition=trouble)
    if tally.wanted:
        for resource, metric in BLOCKED.items():
            scrape.add(metric, tally.wanted[resource], labels)
    return len(groups)
