import gc
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path
from random import Random

import msgspec
import pytest

from corral.fsm.apply import apply
from corral.fsm.commands import FormatError, RegisterJob, StopJob, decode_proposal
from corral.fsm.levels import FEATURE_LEVEL
from corral.fsm.resources.fit import Capacity
from corral.fsm.store import snapshot
from corral.fsm.store.state import State
from support.builders import make_job, make_node
from support.invariants import contents, digest
from support.machine import Machine, busy_machine


def replay(state, log):
    for entry in log:
        apply(state, decode_proposal(entry))
    return state


@pytest.mark.parametrize("seed", range(8))
def test_a_snapshot_and_the_rest_of_the_log_give_the_same_state(seed, monkeypatch):
    monkeypatch.setattr(snapshot, "RECORDS_PER_FRAME", 7)
    machine = busy_machine(seed)
    cut = Random(seed).randrange(len(machine.log) // 2, len(machine.log))
    at_cut = replay(State(), machine.log[:cut])

    restored = snapshot.restore(snapshot.capture(at_cut))

    assert contents(restored) == contents(at_cut)
    assert contents(replay(restored, machine.log[cut:])) == contents(machine.state)


def test_a_capture_is_not_disturbed_by_later_commands():
    machine = busy_machine(1)
    frames, before = snapshot.capture(machine.state), digest(machine.state)

    for job in list(machine.state.job_versions):
        machine.do(StopJob(*job, purge=True))
    machine.schedule()

    assert digest(snapshot.restore(frames)) == before


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_a_log_gives_the_same_state_under_any_hash_seed(hash_seed):
    machine = busy_machine(3, changes=300)
    program = """if True:
        import sys, msgspec
        from corral.fsm.apply import apply, State
        from corral.fsm.commands import decode_proposal
        from support.invariants import digest
        state = State()
        for entry in msgspec.msgpack.decode(sys.stdin.buffer.read()):
            apply(state, decode_proposal(entry))
        print(digest(state))"""
    env = {**os.environ, "PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[2])}

    done = subprocess.run(
        [sys.executable, "-c", program],
        input=msgspec.msgpack.encode(machine.log),
        env=env,
        capture_output=True,
    )

    assert done.stdout.decode().strip() == digest(machine.state), done.stderr


def test_a_restore_mends_nodes_that_were_stored_with_only_the_legacy_fingerprint():
    state, legacy = State(), make_node("old", cpu=6000, cores=3)
    state.put_node(legacy, Capacity.of(legacy))
    frames = list(snapshot.capture(state))
    (stored,) = (n for frame in frames[2:] for n in msgspec.msgpack.decode(frame).get("Nodes", ()))
    assert stored["NodeResources"]["Processors"]["Topology"] is None and not stored["ComputedClass"]

    restored = snapshot.restore(iter(frames))

    node = restored.nodes["old"]
    assert [core.mhz for core in node.node_resources.processors.topology.cores] == [2000] * 3
    assert node.computed_class.startswith("v1:") and node.node_pool == "default"
    assert restored.capacity["old"].core_mhz == {0: 2000, 1: 2000, 2: 2000}


def test_a_column_that_an_older_release_lacked_takes_its_default():
    machine = Machine(make_node("a"))
    machine.run(make_job(count=2))
    frames = [msgspec.msgpack.decode(frame) for frame in snapshot.capture(machine.state)]
    del frames[-1]["Allocs"]["DeploymentStatus"]

    assert contents(snapshot.restore(map(msgspec.msgpack.encode, frames))) == contents(machine.state)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([FEATURE_LEVEL + 1], f"format version {FEATURE_LEVEL + 1}"),
        ([], "cannot be read"),
        ([FEATURE_LEVEL, "?"], "cannot be read"),
    ],
)
def test_what_cannot_be_read_is_refused(frames, cause):
    with pytest.raises(FormatError, match=cause):
        snapshot.restore(map(msgspec.msgpack.encode, frames))


@pytest.mark.own_process
def test_an_allocation_takes_under_700_bytes_also_after_a_restore():
    def bytes_held_by(build):
        gc.collect()
        tracemalloc.start()
        try:
            kept = build()
            return tracemalloc.get_traced_memory()[0], kept
        finally:
            tracemalloc.stop()

    machine = Machine(*(make_node(f"node-{n:031}", cpu=64_000, memory_mb=10**6) for n in range(400)))
    nodes_only = list(machine.log)
    for number in range(24):
        machine.do(RegisterJob(make_job(f"job-{number}", type="batch", count=500)))
    machine.schedule()
    count = len(machine.state.allocs)
    frames = list(snapshot.capture(machine.state))

    baseline, _ = bytes_held_by(lambda: replay(State(), nodes_only))
    applied, _ = bytes_held_by(lambda: replay(State(), machine.log))
    restored, _ = bytes_held_by(lambda: snapshot.restore(iter(frames)))

    assert count == 12_000
    assert (applied - baseline) / count < 700
    assert (restored - baseline) / count < 700
