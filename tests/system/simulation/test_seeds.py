"""The simulation on a few dozen seeds, and that a seed is all it takes to repeat a run."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from system.simulation.replay import describe, play

SEEDS = range(30)
TESTS = Path(__file__).parents[2]
ADMINISTRATION = (
    "PutNamespace PutNodePool CreateToken PutPolicy PutVariable PurgeNode ScaleJob MarkOverdue Reseal"
    " AcquireLock ExpireLock"
)

played = cache(play)


def run_runner(*arguments, hash_seed):
    path = os.pathsep.join([str(TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
    return subprocess.run(
        [sys.executable, "-m", "system.simulation", *arguments],
        env={**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_every_check_holds(seed):
    result = played(seed)

    assert result.violation is None, describe(result)


def test_the_seeds_between_them_meet_every_fault_and_kind_of_work():
    """Any change to the product deals every seed a new hand, so it plays on until the rarest has come."""
    unmet = {
        *(f"{name} carried out" for name in ADMINISTRATION.split()),
        "allocations held back",
        "allocations kept after a cut",
        "writers of volumes placed",
        "allocations placed",
        "allocations placed by NUMA",
        "allocations placed with a time limit",
        "allocations reclaimed",
        "plans placed under a limit",
        "allocations with devices placed",
        "colocated allocations placed",
        "fractions placed",
        "commands at the first level",
        "commands failed by a bug",
        "servers upgraded",
        "collections on demand",
        "compare-and-sets won",
        "connection resets",
        "crashes of all servers at once",
        "crashes within a disk write",
        "deployments failed",
        "deployments successful",
        "disks lost",
        "disks stalled",
        "drains completed",
        "evaluations checked as blocked",
        "gangs placed",
        "heartbeats",
        "leadership transfers",
        "messages delayed past others",
        "messages lost",
        "messages repeated",
        "nodes fallen silent",
        "partitions",
        "partitions, one way",
        "pauses",
        "periodic launches",
        "plans refused",
        "plans that were one slice of many",
        "reads",
        "retries answered from memory",
        "servers added",
        "servers removed",
        "snapshots installed",
        "snapshots loaded at boot",
        "torn writes dropped at boot",
    }
    for seed in range(4 * len(SEEDS)):
        if unmet:
            assert played(seed).violation is None, describe(played(seed))
            unmet -= {name for name, count in played(seed).totals.items() if count}

    assert not unmet


@pytest.mark.parametrize(("seed", "hash_seed"), [(3, "1"), (4, "2")])
def test_a_seed_replays_exactly_in_another_process_under_another_hash_seed(seed, hash_seed):
    trace = []
    result = play(seed, trace=trace.append)

    replay = run_runner("--first", str(seed), "--trace", hash_seed=hash_seed)

    assert replay.stdout.splitlines()[: len(trace)] == trace
    assert f"fingerprint {result.fingerprint}" in replay.stdout
    assert result == played(seed)
    assert result.fingerprint != played(seed + 1).fingerprint


def test_a_failure_prints_the_command_that_replays_it():
    results = (play(seed, without="synced_part") for seed in SEEDS)
    report = describe(next(each for each in results if each.violation), "synced_part")

    replay = run_runner(*report.split("-m system.simulation ")[-1].split(), hash_seed="3")

    assert replay.returncode == 1
    assert report in replay.stdout
