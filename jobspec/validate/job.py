"""Finds what is malformed in a job. What is well formed and would not be acted on is for `review`."""

import signal
from operator import attrgetter

from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import MAX_ALLOCS_PER_JOB, Job, TaskGroup
from corral.fsm.records.policies import ReschedulePolicy
from corral.fsm.records.resources import Resources
from corral.fsm.records.task import Task
from corral.jobspec.findings import Findings, repeats
from corral.jobspec.names import REGION, folder_fault, id_fault, label_fault
from corral.jobspec.scaling import check_scaling
from corral.jobspec.validate.batch import check_batch
from corral.jobspec.validate.limits import check_limits
from corral.jobspec.validate.networks import check_ports
from corral.jobspec.validate.numa import check_numa
from corral.jobspec.validate.placement_rules import check_colocate, check_placement_rules
from corral.jobspec.validate.schedules import check_parent, check_rollout
from corral.jobspec.validate.task_files import check_task_files
from corral.jobspec.validate.time_limits import check_time_limit
from corral.jobspec.validate.unix_user import check_runs_as, user_fault

MAX_GROUPS = 1000
MAX_TASKS_PER_GROUP = 100
MAX_RULES_PER_GROUP = 100  # the scheduler judges those of one group without a pause
MIN_MEMORY_MB = 10
SHARED_FOLDER = "alloc"

_NAME, _COUNT, _LIFECYCLE, _LEADER = map(attrgetter, ("name", "count", "lifecycle", "leader"))
_HOOKS = ("prestart", "poststart", "poststop")
_RESTART_MODES = ("fail", "delay")
_DELAY_FUNCTIONS = ("constant", "exponential", "fibonacci")


def validate_job(job: Job, errors: Findings) -> None:
    """Adds a line for each fault. Raises Refused for a job that is too large to check."""
    check_limits(job)
    errors.check("Job.ID", "must not hold a space" if " " in job.id else id_fault(job.id))
    if job.name != job.id:
        errors.check("Job.Name", label_fault(job.name))
    errors.check("Job.Namespace", label_fault(job.namespace))
    errors.check("Job.NodePool", label_fault(job.node_pool))
    if job.region != REGION:
        errors.add("Job.Region", f'No path to region {quoted(job.region)}: corral has one region, "{REGION}"')
    for position, datacenter in enumerate(job.datacenters):
        errors.check(f"Job.Datacenters[{position}]", label_fault(datacenter))
    check_placement_rules(job, "Job", errors)
    check_colocate(job, errors)
    check_batch(job, errors)
    check_parent(job, errors)
    if job.unix_user:
        errors.check("Job.UnixUser", user_fault(job.unix_user))
        check_runs_as(job, job.unix_user, errors)

    if not job.task_groups:
        errors.add("Job.TaskGroups", "a job needs at least one group")
    if len(job.task_groups) > MAX_GROUPS:
        errors.add("Job.TaskGroups", f"there are {len(job.task_groups)}; the limit is {MAX_GROUPS} a job")
    if (total := sum(map(_COUNT, job.task_groups))) > MAX_ALLOCS_PER_JOB:
        errors.add("Job.TaskGroups", f"the Counts add up to {total}; the limit is {MAX_ALLOCS_PER_JOB} a job")
    for position, name in repeats(map(_NAME, job.task_groups)):
        errors.add(f"Job.TaskGroups[{position}].Name", f"duplicate group {quoted(name)}")
    for position, group in enumerate(job.task_groups):
        _check_group(group, job, f"Job.TaskGroups[{position}]", errors)


def _check_group(group: TaskGroup, job: Job, path: str, errors: Findings) -> None:
    errors.check(f"{path}.Name", id_fault(group.name))
    check_placement_rules(group, path, errors)
    check_ports(group, path, errors)
    check_numa(group, path, errors)
    check_scaling(group, path, errors)
    check_rollout(job, group, path, errors)
    check_time_limit(job, group, path, errors)
    errors.check_choice(f"{path}.RestartPolicy.Mode", group.restart_policy.mode, _RESTART_MODES)
    if group.reschedule_policy is not None:
        _check_reschedule(group.reschedule_policy, f"{path}.ReschedulePolicy", errors)

    if not group.tasks:
        errors.add(f"{path}.Tasks", "a group needs at least one task")
    elif all(map(_LIFECYCLE, group.tasks)):
        errors.add(f"{path}.Tasks", "a group needs a main task, which is one without a Lifecycle")
    if (tasks := len(group.tasks)) > MAX_TASKS_PER_GROUP:
        errors.add(f"{path}.Tasks", f"there are {tasks}; the limit is {MAX_TASKS_PER_GROUP} a group")
    affinities = len(job.affinities) + len(group.affinities) + sum([len(t.affinities) for t in group.tasks])
    rules = len(job.constraints_on(group)) + affinities + len(job.spreads) + len(group.spreads)
    if rules > MAX_RULES_PER_GROUP:
        errors.add(
            path, f"{rules} constraints, affinities and spreads apply; the limit is {MAX_RULES_PER_GROUP}"
        )
    if sum(map(_LEADER, group.tasks)) > 1:
        errors.add(f"{path}.Tasks", "only one task may be the Leader")
    for position, name in repeats(map(_NAME, group.tasks)):
        errors.add(f"{path}.Tasks[{position}].Name", f"duplicate task {quoted(name)}")
    for position, task in enumerate(group.tasks):
        _check_task(task, group, f"{path}.Tasks[{position}]", errors)


def _check_task(task: Task, group: TaskGroup, path: str, errors: Findings) -> None:
    errors.check(f"{path}.Name", folder_fault(task.name))
    if task.name == SHARED_FOLDER:
        errors.add(f"{path}.Name", f'"{SHARED_FOLDER}" names the folder that the tasks of a group share')
    errors.check(f"{path}.Driver", label_fault(task.driver))
    check_task_files(task, path, errors)
    _check_resources(task.resources, f"{path}.Resources", errors)
    check_placement_rules(task, path, errors)
    if task.restart_policy.mode != group.restart_policy.mode:
        errors.check_choice(f"{path}.RestartPolicy.Mode", task.restart_policy.mode, _RESTART_MODES)
    if task.lifecycle is not None:
        errors.check_choice(f"{path}.Lifecycle.Hook", task.lifecycle.hook, _HOOKS)
    if task.kill_signal and task.kill_signal not in (signals := signal.Signals.__members__):
        hint = "" if errors.full else did_you_mean(task.kill_signal, signals)
        errors.add(f"{path}.KillSignal", f"unknown signal {quoted(task.kill_signal)}{hint}")
    for name, value in task.env.items():
        if not name or "=" in name or "\0" in name or "\0" in value:
            errors.add(f"{path}.Env[{quoted(name)}]", 'needs a name without "=", and may hold no NUL')


def _check_resources(resources: Resources, path: str, errors: Findings) -> None:
    if resources.cpu and resources.cores:
        errors.add(path, "sets both CPU and Cores; a task has either shared MHz or cores of its own")
    if not resources.cpu and not resources.cores:
        errors.add(f"{path}.CPU", "must be at least 1, unless Cores is set")
    if resources.memory_mb < MIN_MEMORY_MB:
        errors.add(f"{path}.MemoryMB", f"must be at least {MIN_MEMORY_MB}, not {resources.memory_mb}")
    if 0 < resources.memory_max_mb < resources.memory_mb:
        errors.add(
            f"{path}.MemoryMaxMB", f"must be at least MemoryMB, {resources.memory_mb}, or -1 for no limit"
        )
    if resources.secrets_mb > resources.memory_mb:
        errors.add(
            f"{path}.SecretsMB",
            f"{resources.secrets_mb} is more than MemoryMB, {resources.memory_mb}, which secrets count "
            "against; lower it, or raise MemoryMB",
        )


def _check_reschedule(policy: ReschedulePolicy, path: str, errors: Findings) -> None:
    if not policy.attempts and not policy.unlimited:
        return  # it is switched off
    errors.check_choice(f"{path}.DelayFunction", policy.delay_function, _DELAY_FUNCTIONS)
    if policy.unlimited and policy.attempts:
        errors.add(
            path, f"Attempts is {policy.attempts} but Unlimited is true; set one of them to 0 or false"
        )
    elif policy.attempts and not policy.interval:
        errors.add(f"{path}.Interval", "is needed, as the time within which Attempts are counted")
    if policy.unlimited and policy.delay < SECOND:
        errors.add(f"{path}.Delay", f"must be at least 1 s ({SECOND} ns) when attempts are Unlimited")
    if policy.delay_function != "constant" and policy.max_delay < policy.delay:
        errors.add(f"{path}.MaxDelay", f"{policy.max_delay} is less than Delay, {policy.delay}")
