"""All that a seed decides before the run begins."""

from dataclasses import dataclass

from corral.server.leader.collector import Retention
from corral.server.raft.tuning import Tuning

# How often each happens, relative to the others. The names are methods of `Faults` and of `Work`.
FAULTS = {
    "crash": 3,
    "crash_in_a_write": 3,
    "crash_several": 1,
    "crash_all": 1,
    "lose_disk": 2,
    "pause": 3,
    "stall_disk": 2,
    "isolate": 2,
    "split": 2,
    "cut_one_way": 2,
    "cut_one_link": 1,
    "reset_connection": 2,
    "slow_network": 1,
    "step_clock": 1,
    "snapshot": 3,
    "compact": 1,
    "copy_disk": 2,
}
WORK = {"change": 60, "read": 15, "compare_and_set": 8, "silence_node": 3, "collect": 1}
OPERATIONS = {
    "restore": 1,
    "transfer_leadership": 3,
    "change_members": 5,
    "rotate_key": 2,
}  # each in some seeds only

# Limits that a small, short run reaches only if they are shrunk.
SHRUNK = {
    "leader.worker.PLAN_TIMEOUT_S": 0.02,  # plans are given up as late, and then applied after all
    "leader.worker.WORK_IN_FLIGHT": 60,
    "scheduler.plan.draft.MAX_CHANGES": 2,  # one evaluation takes several plans
    "scheduler.plan.draft.MAX_CLASSES": 2,
    "leader.queue.blocked.CHANNEL_SLOTS": 2,
    "leader.queue.rounds.TURN_S": 0,
    "leader.queue.demand_queues.QUEUES_PER_BUCKET": 2,
    "leader.collector.DELETES_PER_WRITE": 5,
}


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A run is some rounds, each a storm of work and faults, then healing, then the checks at rest."""

    servers: int
    rounds: int
    calm_s: float  # before the first storm: too short, in some seeds, for the first election
    storm_s: float
    faults: dict[str, int]
    faults_per_s: float
    fault_s: float  # how long one lasts, on average
    work: dict[str, int]
    work_per_s: float
    old_copies: str | None  # a last round, "witnessed" or "unwitnessed": see old_copies.py
    upgrade_s: (
        float | None
    )  # if set, all servers start at the first level, and each is upgraded within this time
    bugs: float  # the chance that a command in a storm fails halfway

    latency_s: float
    disk_s: float  # the longest that work off the loop takes
    sync_s: float  # and a sync of the journal
    # The chance of each, for every consensus message in a storm.
    loss: float
    repeat: float
    delay: float
    longest_delay_s: float

    tuning: Tuning
    retention: Retention
    heartbeat_ttl_s: float
    gang_wait_s: float
    constants: dict[str, float]  # the product's own, by name within corral.server


def choose(random):
    """Each seed leaves some faults out altogether, so that the rest come often enough to meet."""
    pick = random.choice
    rounds = pick([1, 1, 2])
    return Scenario(
        servers=pick([3, 3, 3, 5]),
        rounds=rounds,
        calm_s=pick([0.2, 0.6, 0.6]),
        storm_s=3 / rounds,
        faults={name: FAULTS[name] for name in random.sample(list(FAULTS), random.randint(3, len(FAULTS)))},
        faults_per_s=pick([1.5, 2.5, 4]),
        fault_s=pick([0.2, 0.6, 1.2]),
        work=WORK
        | {name: pick([0, 0, weight]) for name, weight in OPERATIONS.items()}
        | {"operate": pick([0, 60, 200]), "administer": pick([0, 60, 200])}
        | {"keep_data": pick([0, 0, 400]), "share": pick([0, 100, 400])},
        work_per_s=pick([10, 15, 25]),
        old_copies=pick([None] * 8 + ["witnessed", "unwitnessed"]),
        upgrade_s=pick([None] * 5 + [1, 3, 100]),
        bugs=pick([0, 0, 0.02, 0.1]),
        latency_s=pick([0.0002, 0.002, 0.01]),
        disk_s=pick([0.001, 0.02, 0.1]),
        sync_s=pick([0.0005, 0.005, 0.03]),
        loss=pick([0, 0.02, 0.15]),
        repeat=pick([0, 0.02, 0.15]),
        delay=pick([0, 0.02, 0.15]),
        longest_delay_s=pick([0.05, 0.5, 3]),
        tuning=Tuning(
            heartbeat_s=pick([0.05, 0.1, 0.1]),
            election_timeout_s=pick([0.2, 0.4]),
            stalled_sync_s=pick([0.3, 3]),
            entry_bytes=pick([64, 4000, 500_000]),
            window_messages=pick([2, 8, 128]),
            apply_slice_commands=pick([1, 3, 1024]),
            segment_bytes=pick([2000, 30_000, 8_000_000]),
            snapshot_after_entries=pick([15, 50, 16_384]),
            snapshot_after_share=pick([0, 0.5]),
            snapshot_chunk_bytes=pick([8000, 1_000_000]),
            trailing_entries=pick([0, 4, 30]),
        ),
        retention=pick([Retention(), Retention(1, 2, 3)]),
        heartbeat_ttl_s=pick([0.7, 1.0]),
        gang_wait_s=pick([0.3, 30]),
        constants={name: value for name, value in SHRUNK.items() if random.random() < 0.4},
    )
