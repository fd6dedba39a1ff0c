"""Guards that can be taken out, to show that the simulation notices.

Each comes with the checks that must notice, and a mix of faults and work that is aimed at it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from msgspec.structs import replace

from corral.fsm.apply import apply
from corral.fsm.commands import ApplyPlan
from corral.fsm.handlers import batch, jobs, plan_checks, plans
from corral.fsm.store import snapshot
from corral.fsm.store.requests import RecentRequests
from corral.fsm.store.undo import UndoLog
from corral.server import replica, upgrades
from corral.server.io.virtual_time import VirtualClock
from corral.server.leader.queue.blocked import BlockedEvals
from corral.server.raft import guards
from corral.server.raft.node import Raft
from corral.server.raft.replication import Replication
from corral.server.raft.tuning import Tuning
from support import fake_disk

LOSS = {"commits have a majority", "nothing committed is lost"}


class Sabotage(NamedTuple):
    take_out: Callable[[], AbstractContextManager]
    noticed_by: set[str]
    aim: dict  # fields of a Scenario


def swap(owner, name, stand_in):
    return partial(patch.object, owner, name, stand_in)


def aim(*faults, **fields):
    """Only these faults, and no others unless the fields ask for them."""
    quiet = {
        "servers": 3,
        "rounds": 1,
        "calm_s": 0.6,
        "storm_s": 6,
        "loss": 0,
        "repeat": 0,
        "delay": 0,
        "constants": {},
        "old_copies": None,
        "upgrade_s": None,
        "bugs": 0,
    }
    return quiet | {"faults": dict.fromkeys(faults, 1), "faults_per_s": 3, "fault_s": 0.3} | fields


def apply_in_any_epoch(state, proposal):
    return apply(state, proposal if proposal.epoch is None else replace(proposal, epoch=state.epoch))


def apply_by_own_clock(state, proposal):
    return apply(state, replace(proposal, now_ns=VirtualClock().time_ns()))


def capture_without_request_ids(state, capture=snapshot.capture, **_options):
    return capture(state, for_archive=True)


@contextmanager
def without_index_checks():
    """Both of them. While a plan must follow the last of its job, none gets as far as a filled index."""

    def apply_in_any_order(state, proposal):
        if isinstance(plan := proposal.command, ApplyPlan):
            proposal = replace(proposal, command=replace(plan, snapshot_index=state.index))
        return apply(state, proposal)

    with (
        patch.object(replica, "apply", apply_in_any_order),
        patch.object(plan_checks, "_check_indexes", lambda *_: None),
    ):
        yield


def block_as_if_all_were_seen(tracker, evaluation, block=BlockedEvals.block):
    seen = max([evaluation.snapshot_index, tracker._changes._latest, *tracker._in_channel.values()])
    block(tracker, replace(evaluation, snapshot_index=seen))


def mismatch_of_terms(append, journal):
    index = append.prev_index
    is_held = (
        journal.commit_index < index <= journal.last_index and journal.entry(index).term == append.prev_term
    )
    return None if index <= journal.commit_index or is_held else index


def without_history_checks():
    """All three, since each covers for the others."""
    return patch.multiple(
        guards,
        mismatch=mismatch_of_terms,
        holds_committed=lambda *_: True,
        snapshot_continues=lambda *_: True,
    )


HASTY = Tuning(election_timeout_s=0.15, leaderless_pre_vote_s=0.08, entry_bytes=64)
LATE_PLANS = aim(
    "slow_network",
    latency_s=0.04,
    constants={"leader.worker.PLAN_TIMEOUT_S": 0.02, "scheduler.plan.draft.MAX_CHANGES": 2},
    work={"change": 1},
    work_per_s=30,
    tuning=Tuning(heartbeat_s=0.1),
)

SABOTAGE = {
    "synced_part": Sabotage(
        swap(guards, "synced_part", lambda index, _journal: index), LOSS, aim("crash_all", sync_s=0.03)
    ),
    "is_first_vote": Sabotage(
        swap(guards, "is_first_vote", lambda *_: True),
        {"one leader per term"},
        aim(
            "crash",
            servers=5,
            faults_per_s=8,
            fault_s=0.01,
            loss=0.4,
            repeat=1,
            longest_delay_s=0.001,
            latency_s=0.02,
            work_per_s=1,
            tuning=HASTY,
        ),
    ),
    "without_stored_entries": Sabotage(
        swap(guards, "without_stored_entries", lambda append, _journal: append),
        LOSS,
        aim("isolate", repeat=0.5, longest_delay_s=0.1, tuning=Tuning(entry_bytes=64)),
    ),
    "commit_only_what_matches": Sabotage(
        swap(guards, "commit_only_what_matches", lambda leader_commit_index, _matched: leader_commit_index),
        LOSS | {"no false alarms"},  # the server may be first to find that its leftovers differ, and stop
        # Connections time out, or the new leader's first append would wait in one, and mend the log.
        aim(
            "isolate",
            faults_per_s=2.5,
            fault_s=0.5,
            latency_s=0.015,
            work={"change": 1},
            work_per_s=40,
            tuning=Tuning(election_timeout_s=0.15, connection_timeout_s=0.15, redial_s=0.02, entry_bytes=64),
        ),
    ),
    "needs_snapshot": Sabotage(
        swap(guards, "needs_snapshot", lambda *_: False),
        {"no errors", "comes to rest"},
        aim("crash", "snapshot", tuning=Tuning(trailing_entries=0)),
    ),
    "history_checks": Sabotage(
        without_history_checks,
        {"no silent disagreement"},
        aim("snapshot", storm_s=0.5, old_copies="unwitnessed"),
    ),
    "has_forgotten": Sabotage(
        swap(guards, "has_forgotten", lambda *_: False),
        LOSS | {"one leader per term"},
        aim("snapshot", storm_s=0.5, old_copies="witnessed"),
    ),
    "directory_sync": Sabotage(
        swap(fake_disk.FakeDisk, "sync_directory", lambda _disk: None),
        LOSS | {"one leader per term"},
        aim("crash_all", tuning=Tuning(segment_bytes=2000)),
    ),
    "request_ids_in_snapshots": Sabotage(
        swap(snapshot, "capture", capture_without_request_ids), {"equal state"}, aim("snapshot", "crash")
    ),
    "time_from_the_proposal": Sabotage(
        swap(replica, "apply", apply_by_own_clock), {"equal state"}, aim("step_clock")
    ),
    "enforce_index": Sabotage(
        swap(jobs, "_check_index", lambda *_: None),
        {"compare and set"},
        aim("slow_network", work={"compare_and_set": 1}),
    ),
    "read_confirmation": Sabotage(
        swap(Replication, "is_confirmed", True),
        {"reads are fresh"},
        aim("isolate", "pause", fault_s=1, faults_per_s=1, work={"change": 1, "read": 2}, work_per_s=40),
    ),
    "request_ids": Sabotage(
        swap(RecentRequests, "outcome", lambda *_: None),
        {"at most once"},
        aim("reset_connection", latency_s=0.01),
    ),
    "epoch_check": Sabotage(
        swap(replica, "apply", apply_in_any_epoch),
        {"old epochs decide nothing"},
        aim("slow_network", latency_s=0.01, work={"change": 10, "restore": 1}, work_per_s=40),
    ),
    "fit_check": Sabotage(
        swap(plan_checks, "shortfall", lambda *_: None), {"placements are safe"}, LATE_PLANS
    ),
    "limit_check": Sabotage(
        swap(plan_checks, "_check_limit", lambda *_: None),
        {"shares are kept"},
        LATE_PLANS | {"work": {"share": 1}},
    ),
    "gang_stops_whole": Sabotage(
        swap(batch, "_stop_gang", lambda *_: None),
        {"placements are safe"},
        aim("crash", work={"change": 1}, work_per_s=60),
    ),
    "handover": Sabotage(
        swap(plans, "hold_back", lambda *_: None),
        {"one writer, one copy"},
        aim("crash", work={"keep_data": 1}, work_per_s=40),
    ),
    "rollback": Sabotage(
        swap(UndoLog, "play", lambda _log: None), {"failures leave no trace"}, aim("snapshot", bugs=0.3)
    ),
    "level_of_every_member": Sabotage(
        swap(upgrades, "_lagging", lambda *_: []),
        {"old servers understand all"},
        aim("snapshot", upgrade_s=100),
    ),
    "dropping_old_files": Sabotage(
        swap(Raft, "compact", Raft.snapshot),
        {"secrets are sealed"},
        aim("slow_network", upgrade_s=3, work={"administer": 1}, tuning=Tuning()),
    ),
    "index_checks": Sabotage(without_index_checks, {"placements are safe"}, LATE_PLANS),
    "blocked_index_comparison": Sabotage(
        swap(BlockedEvals, "block", block_as_if_all_were_seen),
        {"nothing waits in vain"},
        aim(
            "slow_network",
            rounds=12,
            storm_s=0.3,
            latency_s=0.02,
            work={"change": 1},
            work_per_s=50,
            tuning=Tuning(heartbeat_s=0.1),
        ),
    ),
}
