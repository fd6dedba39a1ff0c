"""Judges a job by what only the cluster knows: its namespace's rules, its node pools, and its nodes' drivers.

Every way in for a job passes here. The caller sees to it that the state is current.
"""

import asyncio

from msgspec.structs import replace

from corral.config.wording import quoted
from corral.fsm.commands import Refused, RegisterJob
from corral.fsm.records.job import Job
from corral.fsm.store.state import State
from corral.fsm.time_limits import within_time_limit
from corral.jobspec.findings import Findings, Review, invalid
from corral.jobspec.submission import Submitted
from corral.jobspec.validate.drivers import check_drivers_exist
from corral.jobspec.validate.namespace_rules import stored_rules
from corral.jobspec.validate.review import review_job, review_parts
from corral.jobspec.validate.task_files import TemplateParser
from corral.jobspec.validate.time_limits import check_longest_run

# A stored job is reviewed on the event loop, so only this much of its templates is, and the result is kept.
_TEMPLATE_WORDS_ON_READ = 5000
_KEPT_REVIEWS = 256

# By identity, since a job is costly to compare. An entry holds its job, so no other can get that identity.
_reviews: dict[int, tuple[Job, list[str]]] = {}


def accept(submitted: Submitted, state: State) -> RegisterJob:
    """Checks a job against the cluster, and returns its command with the pool filled in. Raises Refused."""
    job = submitted.command.job
    namespace = state.namespaces.get(job.namespace)
    if namespace and namespace.node_pool_configuration is not None and not submitted.names_its_pool:
        job = replace(job, node_pool=stored_rules(namespace).default_pool)
    errors = Findings()
    _check_against_cluster(job, state, errors)
    errors.refuse_if_any()
    return replace(submitted.command, job=within_time_limit(job, namespace))


def warnings_of(submitted: Submitted, state: State) -> str:
    """Returns the submission's warnings, with those that only the cluster knows."""
    job, held = submitted.command.job, Findings()
    for number, group in enumerate(job.task_groups):
        for position, task in enumerate(group.tasks):
            has_max = task.resources.memory_max_mb not in (0, task.resources.memory_mb)
            if has_max and not state.scheduling_of(job).memory_oversubscription_enabled:
                held.add(
                    f"Job.TaskGroups[{number}].Tasks[{position}].Resources.MemoryMaxMB",
                    "Memory oversubscription is not enabled, so the task is held to its MemoryMB; see "
                    "`corral operator scheduler set-config --memory-oversubscription`",
                )
    return "\n".join(filter(None, (submitted.warnings, *held.lines())))


async def check_revert(version: Job, state: State) -> None:
    """Raises Refused if the version would be refused as a submission. One that is stopped runs nothing."""
    if version.stop:
        return
    review = Review()
    await asyncio.to_thread(review_job, version, review)
    _check_against_cluster(version, state, review.errors)
    if faults := str(review.errors):
        raise invalid(
            f"version {version.version} would not run as written; mend it, and submit it:\n{faults}"
        )
    check_node_pool(version, state)


def check_node_pool(job: Job, state: State) -> None:
    """Raises Refused for a misspelt pool, in which the job would wait for ever."""
    if job.node_pool not in state.node_pools:
        raise invalid(f"job {quoted(job.id)} is in nonexistent node pool {quoted(job.node_pool)}")


def check_namespace_allows(job: Job, state: State) -> None:
    """Raises Refused if a stored job may start no more work in its namespace."""
    errors = Findings()
    _check_namespace(job, state, errors)
    errors.refuse_if_any()


def reasons_for_new_version(job: Job, state: State) -> list[str]:
    """Returns a line for each part of a stored job that a submission would be refused for."""
    errors = Findings()
    _check_against_cluster(job, state, errors)
    return [*_unsupported_parts(job), *errors.lines()]


def _unsupported_parts(job: Job) -> list[str]:
    if (kept := _reviews.get(id(job))) is None:
        review = Review()
        review_parts(job, TemplateParser(_TEMPLATE_WORDS_ON_READ), review)
        if len(_reviews) >= _KEPT_REVIEWS:
            del _reviews[next(iter(_reviews))]
        kept = _reviews[id(job)] = job, review.errors.lines()
    return kept[1]


def _check_against_cluster(job: Job, state: State, errors: Findings) -> None:
    _check_namespace(job, state, errors)
    check_drivers_exist(job, state.nodes.values(), errors)


def _check_namespace(job: Job, state: State, errors: Findings) -> None:
    if namespace := state.namespaces.get(job.namespace):  # apply refuses a job in one that is not there
        try:
            if namespace.time_limit:
                check_longest_run(job, namespace, errors)
            if namespace.capabilities is not None or namespace.node_pool_configuration is not None:
                stored_rules(namespace).check(job, errors)
        except Refused as refused:
            errors.add(*refused.message.split(": ", 1))
