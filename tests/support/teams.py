"""Seeded work of teams that share a cluster, and what their shares promise of every plan.

These commands may be refused. The checks share no code with `fsm.shares`.
"""

from collections import Counter, defaultdict

from msgspec.structs import replace

from corral.fsm import commands as c
from corral.fsm.records.base import SECOND
from corral.fsm.records.namespace import Namespace, Share, TimeLimit
from support.builders import batch_group, batch_job, make_task
from support.generate import GPU_REQUESTS, random_job, with_random_after
from support.reference import device_shares, live_allocs

TEAMS = "default", "red", "blue"
_AMOUNTS = {"CPU": (0, 1000, 3000, 6000), "MemoryMB": (0, 1024, 2048, 4096), "GPUs": (0, 0.5, 1, 2)}


def random_teamwork(random, state):
    team = random.choice(TEAMS)
    if team not in state.namespaces or random.random() < 0.3:
        times = TimeLimit(*random.choice([(0, 0), (0, 0), (SECOND, 0), (0, 20 * SECOND)]))
        return c.PutNamespace(Namespace(team, share=_random_share(random), time_limit=times))
    name = f"job{random.randrange(6)}"
    job = _plain_job(random, f"sweep{name[-1]}") if random.random() < 0.7 else random_job(random, name)
    jobs = [versions[0] for versions in state.job_versions.values()]
    return c.RegisterJob(with_random_after(random, replace(job, namespace=team), jobs))


def _random_share(random):
    guaranteed, limit = {}, {}
    for name, amounts in _AMOUNTS.items():
        for bounds, amount in zip((guaranteed, limit), sorted(random.choices(amounts, k=2)), strict=True):
            if random.random() < 0.3:
                bounds[name] = amount
    return Share(random.choice([0.5, 1, 3]), guaranteed, limit)


def _plain_job(random, name):
    """One that most nodes could run, so that teams compete."""
    task = make_task(cpu=random.choice([500, 1500]), memory_mb=random.choice([256, 768]))
    if random.random() < 0.3:
        task = replace(task, resources=replace(task.resources, devices=(random.choice(GPU_REQUESTS),)))
    run_ns = random.choice([None, None, SECOND, 30 * SECOND])
    group = batch_group(count=random.choice([1, 2, 8]), tasks=(task,), max_run_duration=run_ns)
    fields = {"gang": random.random() < 0.2, "priority": random.choice([20, 50, 80])}
    return batch_job(group, name=name, datacenters=("*",), node_pool="all", **fields)


def held_by_team(state):
    """What each team's live allocations hold. GPUs are in thousandths."""
    held = defaultdict(Counter)
    for alloc in live_allocs(state):
        gpus = sum(n for (model, _), n in device_shares([alloc]).items() if "/gpu/" in model)
        held[alloc.job.namespace].update(
            CPU=alloc.resources.cpu_mhz, MemoryMB=alloc.resources.memory_mb, GPUs=gpus
        )
    return held


def check_shares_after_plan(state, job, held_before):
    """It took no team further past its limit, and no other team below its guarantee."""
    held = held_by_team(state)
    for team, namespace in state.namespaces.items():
        share, now, before = namespace.share or Share(), held[team], held_before[team]
        for name, most in _in_units(share.limit).items():
            assert now[name] <= max(most, before[name]), f"{team} holds {now[name]} {name}, past {most}"
        guaranteed = _in_units(share.guaranteed)
        if job and team != job.namespace and job.type != "system":
            has_lost = any(now[name] < before[name] for name in guaranteed)
            assert not has_lost or any(now[name] >= least for name, least in guaranteed.items()), (
                f"{team} is left with {dict(now)}, of a guarantee of {guaranteed}"
            )


def _in_units(amounts):
    return {name: amount * (1000 if name == "GPUs" else 1) for name, amount in amounts.items()}
