"""Seeded work of an operator: namespaces, pools, ACLs, keys, NUMA machines, scaling and compare-and-set.

These commands may be refused.
"""

from msgspec.structs import replace

from corral.fsm import commands as c
from corral.fsm.levels import LOCK_LEVEL
from corral.fsm.records.acl import Grant, Policy, Token
from corral.fsm.records.job import VersionTag
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node_pool import NodePool
from corral.fsm.records.policies import ReschedulePolicy
from corral.fsm.records.scheduler_config import SchedulerConfig
from corral.fsm.records.variable import Lock, Variable
from support.generate import GPU_REQUESTS, random_job
from support.machines import gpus, numa_job, numa_node

CLEAR = "in-clear"  # in every secret, so that a search of a disk can find it


def random_administration(random, state):
    makers, weights = zip(*_MAKERS.items(), strict=True)
    while True:
        if (command := random.choices(makers, weights)[0](random, state)) is not None:
            return command


def _one_of(random, items):
    items = list(items)
    return random.choice(items) if items else None


def _some_job(random, state):
    versions = _one_of(random, state.job_versions.values())
    return versions and versions[0]


def _namespace(random, state):
    name = random.choice(["red", "blue"])
    if name not in state.namespaces:
        return c.PutNamespace(Namespace(name))
    job = replace(random_job(random, f"job{random.randrange(2)}"), namespace=name)
    return random.choice([c.DeleteNamespace(name), c.RegisterJob(job), c.StopJob(name, job.id, purge=True)])


def _pool(random, state):
    name = random.choice(["gpu", "spare"])
    return random.choice([c.PutNodePool(NodePool(name, f"at {state.index}")), c.DeleteNodePool(name)])


def _acl(random, state):
    name, number = f"p{random.randrange(2)}", random.randrange(4)
    token = Token(f"t{number}", f"token-{CLEAR}-{number}", policies=(name,), ttl_ns=random.choice([0, 10**8]))
    return random.choice(
        [
            c.BootstrapAcl(token, random.choice([0, state.bootstrap_index])),
            *[c.CreateToken(token)] * 2,
            c.UpdateToken(token.accessor_id, "renamed", "client", (name,)),
            c.DeleteToken(token.accessor_id),
            c.PutPolicy(Policy(name, grants=(Grant("namespace", ("read-job",)),))),
            c.DeletePolicy(name),
        ]
    )


def _variable(random, state):
    namespace = random.choice(list(state.namespaces))
    variable = Variable(namespace, f"v{random.randrange(2)}", {"at": f"{CLEAR}-{state.index}"})
    stored = state.variables.get(variable.key)
    cas = stored.modify_index if stored else 0
    return random.choice([*[c.PutVariable(variable, cas)] * 3, c.DeleteVariable(variable.key, cas)])


def _lock(random, state):
    if state.feature_level < LOCK_LEVEL:
        return None
    variable, holder = Variable(path="locked", items={"at": f"{CLEAR}-{state.index}"}), random.choice("ab")
    lock = Lock(*variable.key, holder, ttl=10**9, lock_delay=10**8)
    acquire = c.AcquireLock(variable, lock, keeps_items=random.random() < 0.5)
    return random.choice([acquire, acquire, c.RenewLock(lock.key, holder), c.ReleaseLock(lock.key, holder)])


def _configure(random, state):
    config = SchedulerConfig(random.choice(["binpack", "spread"]))
    return c.ConfigureScheduler(config, cas=state.scheduler_config.modify_index)


def _numa_node(random, _state):
    number = random.randrange(2)
    return c.RegisterNode(numa_node(f"numa{number}", smt=number + 1, devices=[gpus(0, 1, 1)]))


def _numa_job(random, _state):
    job = numa_job(
        f"pinned{random.randrange(2)}",
        cores=random.choice([1, 2, 4]),
        wants=random.choice([{}, {"gpu": 2}, *([each] for each in GPU_REQUESTS)]),
        policy=random.choice(["none", "best-effort", "restricted", "single-numa-node", "numeric"]),
    )
    soon = ReschedulePolicy(delay=0, delay_function="constant")
    groups = tuple(replace(g, count=random.randint(1, 3), reschedule_policy=soon) for g in job.task_groups)
    return c.RegisterJob(replace(job, task_groups=groups))


def _node(random, state):
    node = _one_of(random, state.nodes.values())
    return node and random.choice([c.PurgeNode(node.id), c.EvaluateNode(node.id)])


def _scale(random, state):
    job = _some_job(random, state)
    if job is None or job.is_system:
        return None
    group, count = random.choice(job.task_groups).name, random.choice([None, *range(5)])
    return c.ScaleJob(job.key, group, count, enforce_index=random.choice([0, job.job_modify_index]))


def _tend_job(random, state):
    job = _some_job(random, state)
    return job and random.choice(
        [
            c.EvaluateJob(job.key, force_reschedule=random.random() < 0.5),
            c.MarkStable(job.key, job.version, stable=True),
            c.TagVersion(job.key, VersionTag("good"), remove=random.random() < 0.3),
            c.RevertJob(job.key, random.randint(0, job.version), enforce_version=job.version),
        ]
    )


def _judge_by_hand(random, state):
    alloc = _one_of(
        random, (each for each in state.allocs.by_id.values() if each.deployment_id and each.live)
    )
    return alloc and c.SetAllocHealth(alloc.deployment_id, {alloc.id: random.random() < 0.8})


_MAKERS = {
    _namespace: 4,
    _pool: 2,
    _acl: 5,
    _variable: 4,
    _lock: 2,
    _configure: 1,
    _numa_node: 3,
    _numa_job: 4,
    _node: 2,
    _scale: 3,
    _tend_job: 2,
    _judge_by_hand: 1,
}
