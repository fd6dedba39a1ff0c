"""The six workloads on corral and on Nomad: `.venv/bin/python bench/versus.py [--scale 0.1] [NAME ...]`

Each run has three fresh servers, and counts only if its placements pass a check. The rivals are two releases
of Nomad, each as it comes and with all scheduling on its leader. All take part in the first round, and those
that come near the best in the others. A ratio is of medians, and above 1 corral is ahead.
"""

import argparse
import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import targets
import workloads
from nomad_rig import NEW, OLD, NotInstalled, install, running_nomad
from rig import count_of, run, running_rig

CORRAL = "corral"
NEAR = 1.25  # a rival that is this many times worse than the best is out


class Figure(NamedTuple):
    name: str
    unit: str
    target: float  # for how many times better than the best Nomad

    def advantage(self, own, other):
        return own / other if self.unit == "/s" else other / own


FIGURES = {
    "bulk": (Figure("placements", "/s", 45), Figure("the leader's memory", "MB", 5)),
    "small": (Figure("jobs", "/s", 10),),
    "spread": (Figure("placements", "/s", 80),),
    "unblock": (Figure("jobs", "/s", 16),),
    "latency": (Figure("p50", "ms", 2), Figure("p99", "ms", 2.5)),
    "failover": (Figure("until a job is placed", "ms", 25),),
}


async def measure(name, start, mix):
    """Returns the workload's figures from one run."""
    async with start() as rig:
        if name == "latency":
            times = await workloads.latencies(rig, mix)
            figures = [statistics.median(times), statistics.quantiles(times, n=100)[98]]
        else:
            figures = [await workloads.WORKLOADS[name](rig, mix)]
        if name == "bulk":
            figures.append(rig.memory_mb())
        await workloads.check_placements(rig, mix)
        return figures


def rivals_in(name, versions):
    """Returns how to start each, with the likely best first. Only the leader of the moment can be tuned."""
    return {
        f"Nomad {version}{', on the leader' * is_tuned}": partial(
            running_nomad, version, schedules_on_leader=is_tuned
        )
        for is_tuned in ([False] if name == "failover" else [True, False])
        for version in versions
    }


def compare(name, versions, rounds, scale):
    """Returns the figures of each run, by system. They take turns, since a machine's speed drifts."""
    figures, rivals, runs = FIGURES[name], rivals_in(name, versions), defaultdict(list)
    is_race = [each.unit for each in figures] == ["/s"]  # so that a run which is out need not be finished

    def is_near(rival):
        return rival in runs and any(
            all(
                each.advantage(runs[other][0][at], runs[rival][0][at]) < NEAR
                for other in runs.keys() - {CORRAL}
            )
            for at, each in enumerate(figures)
        )

    for _ in range(rounds):
        runs[CORRAL].append(run(measure(name, partial(running_rig, "1h"), workloads.Mix(scale))))
        cut_off = {}
        for rival, start in rivals.items():
            mix = workloads.Mix(scale, **cut_off)
            try:
                result = run(measure(name, start, mix))
            except TimeoutError:
                if not cut_off:
                    raise
                targets.show(f"{name}: {rival}, given up after", mix.patience_s, "s")
                continue
            runs[rival].append(result)
            if is_race and len(runs[CORRAL]) == 1:
                seconds = sum(map(count_of, mix.made_jobs)) / result[0]
                cut_off = {"patience_s": min(NEAR * seconds, mix.patience_s)}
        rivals = {rival: start for rival, start in rivals.items() if is_near(rival)}
    return runs


def judge(name, runs):
    for at, figure in enumerate(FIGURES[name]):
        medians = {
            system: statistics.median(each[at] for each in results) for system, results in runs.items()
        }
        for system, median in medians.items():
            targets.show(f"{name}, {figure.name}: {system}", median, figure.unit)
        own, what = medians.pop(CORRAL), f"  {name}, {figure.name}, against the best Nomad"
        if medians:
            targets.at_least(
                what, min(figure.advantage(own, each) for each in medians.values()), figure.target, "x"
            )
        else:
            targets.skip(what, "no Nomad is installed")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(FIGURES), help=", ".join(FIGURES))
    parser.add_argument("--scale", type=float, default=1, help="of the nodes and jobs; the targets are for 1")
    parser.add_argument("--rounds", type=int, default=3)
    args, versions = parser.parse_args(), []
    if unknown := set(args.names) - FIGURES.keys():
        parser.error(f"there is no workload {', '.join(sorted(unknown))}; use {', '.join(FIGURES)}")
    for version in (OLD, NEW):
        try:
            install(version)
            versions.append(version)
        except NotInstalled as error:
            targets.skip(f"Nomad {version}", str(error))
    for name in args.names:
        judge(name, compare(name, versions, args.rounds, args.scale))
    targets.finish()


if __name__ == "__main__":
    main()
