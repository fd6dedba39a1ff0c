"""Finds each part of a job that would not run as it is written.

A job that is submitted with one is refused. One that is stored with one runs on, and needs a new version.
"""

from msgspec.structs import replace

from corral.fsm.levels import FIRST_LEVEL
from corral.fsm.records.job import Job, TaskGroup
from corral.fsm.records.marks import FromLevel
from corral.fsm.services import services_of
from corral.jobspec.drivers.registry import DRIVER_CONFIGS
from corral.jobspec.findings import Review
from corral.jobspec.marks import IGNORED_WHEN_STORED, marked_fields
from corral.jobspec.validate.actions import check_actions
from corral.jobspec.validate.identities import review_identities
from corral.jobspec.validate.networks import review_networks
from corral.jobspec.validate.schedules import review_rollout
from corral.jobspec.validate.services import review_services, warn_of_unknown_names
from corral.jobspec.validate.task_files import TemplateParser, review_task_files
from corral.jobspec.validate.volumes import review_disconnect, review_volumes

MAX_TEMPLATE_WORDS = 150_000  # of one job, which take about a second to parse


def review_job(job: Job, review: Review) -> None:
    """Adds to the review all that a submission is refused for, or warned of."""
    parser = TemplateParser(MAX_TEMPLATE_WORDS)
    review_parts(job, parser, review)
    if parser.is_spent:
        review.errors.add(
            "Job",
            f"its templates have more than {MAX_TEMPLATE_WORDS} actions and words in them, which is too many "
            "to check; fetch some as artifacts, and name them as a template's `source`",
        )


def review_parts(job: Job, parser: TemplateParser, review: Review) -> None:
    """Reviews each part of a job, but passes over templates that the parser has no words left for."""
    for field in marked_fields(replace(job, task_groups=()), "Job"):
        field.report(review)
    for number, group in enumerate(job.task_groups):
        path = f"Job.TaskGroups[{number}]"
        _review_marks(group, path, review)
        review_networks(group, path, review)
        review_rollout(job, group, path, review)
        if has_services := any(services_of(group)):
            review_services(group, path, review)
        if group.feature_level > FIRST_LEVEL:  # or it has none of these blocks
            review_volumes(job, group, path, review)
            review_identities(group, path, review)
            check_actions(group, path, review.errors)
            review_disconnect(job, group, path, review)
        if has_services:
            warn_of_unknown_names(job, group, path, review)
        for position, task in enumerate(group.tasks):
            if config := DRIVER_CONFIGS.get(task.driver):
                config.review(task, f"{path}.Tasks[{position}].Config", review, group.feature_level)
            review_task_files(task, f"{path}.Tasks[{position}]", parser, review)


def _review_marks(group: TaskGroup, path: str, review: Review) -> None:
    for field in marked_fields(group, path):
        field.report(review)
        if isinstance(field.mark, FromLevel) and group.feature_level < field.mark.level:
            review.errors.add(field.path, IGNORED_WHEN_STORED)
