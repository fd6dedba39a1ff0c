"""Stamps each group with the feature level that it needs.

An older release stored some fields and ignored them, and such a job must run on as it did. So those
fields are acted on only in a group that has their level. The stamp also keeps the job from older servers,
and the group off older agents.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from corral.fsm.levels import (
    CATALOGUE_LEVEL,
    CONSUL_LEVEL,
    FIRST_LEVEL,
    GIT_LEVEL,
    SHARE_LEVEL,
    STAGGER_LEVEL,
    SYSTEM_CANARY_LEVEL,
)
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.marks import FromLevel
from corral.fsm.records.service import PROVIDER
from corral.fsm.services import services_of
from corral.fsm.updates import without_late_parts
from corral.jobspec.drivers.registry import DRIVER_CONFIGS
from corral.jobspec.git_sources import is_git
from corral.jobspec.gotemplate.calls import calls_any
from corral.jobspec.gotemplate.functions import consul
from corral.jobspec.marks import marked_fields


def with_levels(job: Job) -> Job:
    return replace(job, task_groups=tuple([_stamped(job, group) for group in job.task_groups]))


def _stamped(job: Job, group: TaskGroup) -> TaskGroup:
    level = max(_levels_needed(job, group))
    to_start = level if level == FIRST_LEVEL else max(_levels_needed(job, without_late_parts(group)))
    return replace(group, feature_level=level, start_level=to_start if to_start < level else 0)


def _levels_needed(job: Job, group: TaskGroup) -> Iterator[int]:
    yield FIRST_LEVEL
    for field in marked_fields(group, ""):
        if isinstance(field.mark, FromLevel):
            yield field.mark.level
    if group.update and job.is_system:
        if group.update.canary:
            yield SYSTEM_CANARY_LEVEL
        if group.update.is_staggered:
            yield STAGGER_LEVEL
    for _, service in services_of(group):
        if service.provider != PROVIDER:
            yield CATALOGUE_LEVEL
    if job.unix_user:
        yield SHARE_LEVEL
    if calls_any(group, consul.FUNCTIONS):
        yield CONSUL_LEVEL
    for task in group.tasks:
        for artifact in task.artifacts:
            if is_git(artifact.getter_source):
                yield GIT_LEVEL
        if config := DRIVER_CONFIGS.get(task.driver):
            yield config.level_needed(task.config)
