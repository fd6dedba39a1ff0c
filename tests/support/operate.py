"""Seeded day-two work: rolling updates, system and periodic jobs, drains and preemption.

Unlike those of `generate`, these commands may be refused.
"""

from msgspec.structs import replace

from corral.fsm import commands as c
from corral.fsm.records.allocation import DeploymentStatus
from corral.fsm.records.base import SECOND
from corral.fsm.records.job import Parameterized, Periodic
from corral.fsm.records.node import DrainSpec
from corral.fsm.records.policies import MigrateStrategy, UpdateStrategy
from corral.fsm.records.scheduler_config import PreemptionConfig, SchedulerConfig
from corral.fsm.records.service import Service
from corral.fsm.records.variable import Variable
from support.builders import SECRET, batch_group, batch_job
from support.generate import random_job


def random_rolling_job(random, name, kind="service"):
    def rolling(group):
        canary = random.choice([0, 0, 1, 2])
        update = UpdateStrategy(
            max_parallel=random.choice([1, 2]),
            progress_deadline=random.choice([0, 2, 600]) * SECOND,
            canary=canary,
            auto_promote=bool(canary) and random.random() < 0.5,
            auto_revert=random.random() < 0.5,
        )
        count = group.count if kind == "service" else min(group.count, 1)
        services = (Service(name=name, provider="nomad"),)
        return replace(group, count=count, update=update, migrate=MigrateStrategy(), services=services)

    job = random_job(random, "job0")
    job = replace(job, colocate=job.colocate if kind == "service" else None)
    return replace(job, id=name, name=name, type=kind, task_groups=tuple(map(rolling, job.task_groups)))


def random_operation(random, state):
    makers, weights = zip(*_MAKERS.items(), strict=True)
    while True:
        if (command := random.choices(makers, weights)[0](random, state)) is not None:
            return command


def _one_of(random, items):
    items = list(items)
    return random.choice(items) if items else None


def _register(random, _state):
    kind = random.choice(["service"] * 3 + ["system", "system", "sysbatch"])
    return c.RegisterJob(random_rolling_job(random, f"{kind}{random.randrange(2)}", kind))


def _edit(random, state):
    """A change that needs new allocations, or one that is made in place."""
    rolling = (job for job, *_ in state.job_versions.values() if job.task_groups[0].update)
    if job := _one_of(random, rolling):
        edit = {"env": {"v": str(random.random())}} if random.random() < 0.7 else {}
        groups = (replace(g, tasks=tuple(replace(t, **edit) for t in g.tasks)) for g in job.task_groups)
        return c.RegisterJob(replace(job, task_groups=tuple(groups), priority=random.choice([20, 50, 80])))
    return None


def _judge(random, state):
    """A node's verdict on all its allocations that have none, mostly good."""
    waiting = [a for a in state.allocs.by_id.values() if a.live and a.healthy is None]
    if first := _one_of(random, waiting):
        reports = tuple(
            c.AllocReport(a.id, "running", deployment_status=DeploymentStatus(random.random() < 0.9))
            for a in waiting
            if a.node_id == first.node_id
        )
        return c.ReportAllocs(first.node_id, SECRET, reports)
    return None


def _confirm_stops(random, state):
    stopping = [a for a in state.allocs.by_id.values() if not a.live and not a.ended]
    if first := _one_of(random, stopping):
        reports = tuple(c.AllocReport(a.id, "complete") for a in stopping if a.node_id == first.node_id)
        return c.ReportAllocs(first.node_id, SECRET, reports)
    return None


def _steer(random, state):
    if deployment := _one_of(random, (each for each in state.deployments.by_id.values() if each.active)):
        pause = c.PauseDeployment(deployment.id, pause=deployment.status == "running")
        return random.choice(
            [*[c.PromoteDeployment(deployment.id)] * 3, pause, c.FailDeployment(deployment.id)]
        )
    return None


def _revert(random, state):
    versions = _one_of(random, state.job_versions.values())
    return versions and c.RevertJob(versions[0].key, random.choice(versions).version)


def _drain(random, state):
    if node := _one_of(random, state.nodes.values()):
        if node.latest_drain and not node.accepts_work:
            return c.DrainNode(node.id, None, mark_eligible=True)
        spec = DrainSpec(random.choice([0, -1, SECOND]), ignore_system_jobs=random.random() < 0.3)
        return c.DrainNode(node.id, spec)
    return None


def _stop_alloc(random, state):
    alloc = _one_of(random, state.allocs.by_id.values())
    return alloc and c.StopAlloc(alloc.id)


def _retry(random, state):
    failing = (key for key, each in state.summaries.items() if any(g.failed for g in each.summary.values()))
    key = _one_of(random, (key for key in failing if state.job(key).type == "batch"))
    return key and c.RetryJob(key)


def _configure(random, _state):
    preemption = PreemptionConfig(*(random.random() < 0.7 for _ in range(4)))
    return c.ConfigureScheduler(SchedulerConfig(random.choice(["binpack", "spread"]), preemption))


def _make_children(random, state):
    if state.job(("default", "param")) and random.random() < 0.6:
        return c.DispatchJob(("default", "param"), idempotency_token=random.choice(["", "a", "b"]))
    periodic = Periodic(spec="*/2 * * * * * *", prohibit_overlap=random.random() < 0.5)
    name, block = random.choice(
        [("cron", {"periodic": periodic}), ("param", {"parameterized_job": Parameterized()})]
    )
    return c.RegisterJob(batch_job(batch_group(), name=name, **block))


def _set_variable(random, state):
    variable = Variable(path=f"v{random.randrange(3)}", items={"at": str(state.index)})
    return random.choice([c.PutVariable(variable), c.DeleteVariable(variable.key)])


_MAKERS = {
    _register: 4,
    _edit: 4,
    _judge: 12,
    _confirm_stops: 4,
    _steer: 4,
    _revert: 1,
    _drain: 3,
    _stop_alloc: 1,
    _retry: 2,
    _configure: 1,
    _make_children: 1,
    _set_variable: 1,
}
