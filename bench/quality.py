"""How full a cluster gets before a job first blocks: `.venv/bin/python bench/quality.py`

Seeded services of mixed sizes and counts go, one after another, to 60 nodes of mixed sizes. The figure is
the share of the cluster's CPU and memory held by the jobs that were placed whole. Nomad gets
the same nodes and jobs.
"""

import argparse
import statistics
from itertools import count
from random import Random

import targets
from nomad_rig import NEW, NotInstalled, complete_node, install, running_nomad
from rig import run, running_rig

from support.api import job_json, node_json

NODES = 60


def nodes_of(seed):
    random = Random(seed)
    for number in range(NODES):
        cores = random.choice((8, 16, 32, 64))
        has = {"Cpu": {"CpuShares": 2000 * cores, "TotalCpuCores": cores}}
        memory_mb = cores * random.choice((2048, 4096, 8192))
        yield complete_node(node_json(f"n{number}", memory_mb=memory_mb, resources=has))


def jobs_of(seed):
    random = Random(seed)
    for number in count():
        cpu = random.choice((250, 500, 1000, 2000, 4000, 8000))
        size = {"CPU": cpu, "MemoryMB": cpu * random.choice((1, 2, 4))}
        yield job_json(f"job-{number}", count=random.choice((1, 1, 2, 3, 5, 10)), task={"Resources": size})


async def fill(call, nodes, seed):
    cpu = memory = 0
    for job in jobs_of(seed):
        path, index = f"evaluation/{(await call('PUT', 'jobs', {'Job': job}))['EvalID']}", 0
        while (evaluation := await call("GET", f"{path}?index={index}"))["Status"] == "pending":
            index = evaluation["ModifyIndex"]
        assert evaluation["Status"] == "complete", evaluation
        if evaluation.get("FailedTGAllocs"):
            assert cpu, evaluation
            break
        [group] = job["TaskGroups"]
        cpu += group["Count"] * group["Tasks"][0]["Resources"]["CPU"]
        memory += group["Count"] * group["Tasks"][0]["Resources"]["MemoryMB"]
    has = [node["NodeResources"] for node in nodes]
    return cpu / sum(each["Cpu"]["CpuShares"] for each in has), memory / sum(
        each["Memory"]["MemoryMB"] for each in has
    )


async def shares_on(cluster, seed):
    async with cluster as rig:
        await rig.register(nodes := list(nodes_of(seed)), connections=1)
        return await fill(rig.call, nodes, seed)


def mean_percents(start, seeds):
    by_seed = [run(shares_on(start(), seed)) for seed in range(seeds)]
    return [100 * statistics.mean(each) for each in zip(*by_seed, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8)
    seeds = parser.parse_args().seeds
    own = dict(zip(("CPU", "memory"), mean_percents(lambda: running_rig("1h"), seeds), strict=True))
    try:
        install(NEW)
    except NotInstalled as error:
        for resource, percent in own.items():
            targets.show(f"{resource} in use when the first job blocks", percent, "%")
        targets.skip("  against Nomad's", str(error))
    else:
        theirs = mean_percents(lambda: running_nomad(NEW, servers=1), seeds)
        for (resource, percent), other in zip(own.items(), theirs, strict=True):
            targets.at_least(
                f"{resource} in use when the first job blocks, against Nomad's", percent, other, "%"
            )
    targets.finish()


if __name__ == "__main__":
    main()
