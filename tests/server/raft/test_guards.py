"""For each guard, an order of events that does harm without it and none with it.

A schedule returns whether the harm was done.
"""

import inspect
import random
from contextlib import suppress

import pytest

from corral.server.raft import guards
from corral.server.raft.errors import HistoryDiffers, PeerUnreachable
from corral.server.raft.peers.messages import AppendEntries, Malformed
from corral.server.raft.storage.chain import new_opening
from corral.server.raft.storage.entries import LogEntry
from corral.server.raft.storage.snapshot_file import SnapshotHeader
from support.raft.stage import TUNING, Stage
from support.raft.storage import Storage
from support.virtual_time import virtual_time

SCHEDULES = []


def without(guard, stand_in, names="abc"):
    def register(schedule):
        SCHEDULES.append(pytest.param(schedule, names, guard.__name__, stand_in, id=schedule.__name__))
        return schedule

    return register


def numbered(prefix, count):
    return [b"%s%d" % (prefix, number) for number in range(count)]


def entries_on_their_way(stage, sender, receiver):
    return sum(len(message.entries) for message in stage.links[sender, receiver])


@without(guards.synced_part, lambda index, _journal: index)
async def a_power_cut_loses_an_acknowledged_write(stage):
    stage["b"].disk.stall()
    stage["a"].propose(b"x")
    stage.replicate("a", "b")
    stage.power_cut("b")
    stage.elect("b", "c")
    return stage["a"].committed != stage["b"].stored


@without(guards.synced_part, lambda index, _journal: index)
async def a_power_cut_of_the_leader_loses_a_committed_write(stage):
    stage["a"].disk.stall()
    stage["a"].propose(b"x")
    stage.replicate("a", "b")
    committed = stage["a"].committed
    stage.power_cut("a")
    stage.elect("a", "c")
    return stage["a"].stored != committed


@without(guards.sync_vote, lambda journal: setattr(journal, "has_unsynced_vote", False))
async def a_power_cut_lets_a_server_vote_twice(stage):
    stage.power_cut("a")
    stage.stand("b", "a")
    stage.stand("c", "a")
    assert stage["b"].journal.term == stage["c"].journal.term
    stage.round_trip("b", "a")
    stage.power_cut("a")
    stage["c"].send("a", stage.links["c", "b"][-1])  # Its request for a vote.
    stage.round_trip("c", "a")
    assert stage["b"].leads
    return stage["c"].leads


@without(guards.is_from_this_term, lambda *_: True, "abcde")
async def an_old_acknowledgement_commits_other_entries(stage):
    stage["a"].propose(b"p", b"q", b"r")
    stage.deliver("a", "b")  # The acknowledgements are delayed for two terms.
    stage.elect("c", "de")
    stage.deliver("c", "a")
    assert stage["a"].stored == []
    stage.elect("a", "de")
    stage["a"].propose(b"x")
    stage.replicate("a", "d")
    stage.deliver("b", "a")
    return b"x" in stage["a"].committed  # Only a and d have it.


@without(guards.is_first_vote, lambda *_: True, "abcde")
async def one_vote_counts_twice(stage):
    stage.stand("b", "cd")
    stage.deliver("b", "c")
    stage.links["c", "b"] *= 2
    stage.deliver("c", "b")
    return stage["b"].leads


@without(guards.is_from_deposed_leader, lambda *_: False)
async def a_deposed_leader_is_not_told(stage):
    stage.elect("b", "c")
    stage.replicate("a", "c")
    return stage["a"].leads


@without(guards.would_vote_for, lambda *_, **__: True)
async def a_returning_server_deposes_a_healthy_leader(stage):
    stage["c"].wait(10)
    stage.round_trip("c", "ab")
    stage.round_trip("c", "ab")
    return not stage["a"].leads


@without(guards.holds_no_pickle, lambda _append: True)
async def an_entry_that_would_be_unpickled_is_stored(stage):
    _, index, term, hash = stage["b"].journal.entries[-1]
    with suppress(Malformed):
        stage["b"].consensus.receive("a", AppendEntries(term, 0, index, term, [(1, b"\x00N.")], index, hash))
    return stage["b"].journal.last_index > index


@without(guards.without_stored_entries, lambda append, _journal: append)
async def a_repeated_append_erases_an_acknowledged_write(stage):
    stage["a"].propose(b"x", b"y")
    repeated = stage.links["a", "b"][0]
    stage.round_trip("a", "b")
    assert stage["a"].committed == [b"x", b"y"]
    stage["b"].consensus.receive("a", repeated)
    return stage["b"].stored != [b"x", b"y"]


@without(guards.commit_only_what_matches, lambda leader_commit_index, _matched: leader_commit_index)
async def a_deposed_leader_commits_its_leftovers(stage):
    stage["a"].propose(b"shared")
    stage.deliver("a", "b")
    stage["a"].propose(b"leftover")
    stage.elect("b", "c")
    stage.replicate("b", "c")
    stage.lose("b", "a")
    stage["b"].wait(TUNING.heartbeat_s)
    stage.round_trip("b", "a")
    stage.deliver("b", "a", count=1)  # The shared entry, with a commit index beyond it.
    assert b"shared" in stage["a"].committed
    return b"leftover" in stage["a"].committed


@without(guards.resume_point, lambda append, _journal: append.prev_index)
async def a_diverged_follower_is_mended_an_entry_at_a_time(stage):
    stage["a"].propose(*numbered(b"old", 20))
    stage.elect("b", "c")
    stage["b"].propose(*numbered(b"new", 20))
    stage.replicate("b", "c")
    stage.lose("b", "a")
    stage["b"].wait(TUNING.heartbeat_s)
    for _ in ("its log is too short", "its last entry conflicts", "it takes the rest"):
        stage.round_trip("b", "a")
    return stage["a"].committed != numbered(b"new", 20)


@without(guards.answers_latest_attempt, lambda *_: True)
async def one_lost_append_is_made_up_for_many_times(stage):
    stage["a"].propose(*numbered(b"x", 10))
    stage.links["a", "b"].popleft()
    stage.round_trip("a", "b")
    return entries_on_their_way(stage, "a", "b") != 10


@without(guards.cursor_after_ack, lambda _cursor, acknowledged_index: acknowledged_index + 1)
async def an_acknowledgement_makes_the_leader_repeat_itself(stage):
    stage["a"].propose(*numbered(b"x", 10))
    stage.deliver("a", "b", count=1)
    stage.deliver("b", "a")
    return entries_on_their_way(stage, "a", "b") != 9


@without(guards.window_has_room, lambda *_: True)
async def a_slow_follower_is_sent_the_whole_log(stage):
    stage["a"].propose(*numbered(b"x", 100))
    return entries_on_their_way(stage, "a", "b") != TUNING.window_messages


@without(guards.needs_snapshot, lambda *_: False)
async def a_follower_behind_the_trimmed_log_gets_no_snapshot(stage):
    stage["a"].propose(b"p", b"q")
    stage.replicate("a", "c")
    stage["a"].journal.trim(stage["a"].journal.commit_index)
    stage.lose("a", "b")
    with suppress(KeyError):  # The library sends an empty chunk of its own, which has no entries.
        stage.replicate("a", "b")
        stage.replicate("a", "b")
    return stage["a"].owes_snapshot_to != ["b"]


@without(guards.snapshot_is_news, lambda *_: True)
async def a_late_snapshot_erases_an_acknowledged_write(_stage):
    leader, follower = await Storage.open(), await Storage.open()
    leader.store([b"p"])
    leader.commit_all()
    await leader.snapshot()
    follower.store([b"p", b"x"])
    await leader.send_snapshot(follower)
    return follower.commit_all() != [b"p", b"x"]


@without(guards.may_change_members, lambda *_: True)
async def a_leader_cut_off_shrinks_the_cluster_to_itself(stage):
    stage["a"].remove_if_allowed("b")
    stage["a"].remove_if_allowed("c")
    stage["a"].propose(b"x")
    stage.elect("b", "c")
    return b"x" in stage["a"].committed


@without(
    guards.may_change_members,
    lambda journal, _: journal.members_at(journal.commit_index) == journal.members,
    "abcd",
)
async def changes_by_two_leaders_make_majorities_that_do_not_meet(stage):
    stage["a"].remove_if_allowed("d")  # Nobody else hears of it.
    stage.elect("b", "cd")
    stage["b"].remove_if_allowed("a")
    stage["b"].propose(b"x")
    stage.replicate("b", "d")
    stage.power_cut("a")
    stage.stand("a", "c")  # It learns the term.
    stage.elect("a", "c")
    assert stage["a"].stored == []
    return b"x" in stage["b"].committed


@without(guards.may_have_forgotten, lambda _abstains: False)
async def an_emptied_server_elects_a_leader_that_lacks_a_write(stage):
    stage["a"].propose(b"x")
    stage.round_trip("a", "b")
    assert stage["a"].committed == [b"x"]
    stage.wipe("b")
    stage.stand("c", "b")
    stage.round_trip("c", "b")
    return stage["c"].leads


@without(guards.may_have_forgotten, lambda _abstains: False)
async def an_emptied_server_helps_the_leader_that_it_voted_out(stage):
    stage.elect("b", "c")
    stage["b"].propose(b"kept")
    stage.replicate("b", "c")
    assert stage["b"].committed == [b"kept"]
    stage.wipe("c")
    stage["a"].propose(b"x")
    stage.replicate("a", "c")
    assert stage["c"].stored == [b"x"]
    return b"x" in stage["a"].committed


def two_leaders_of_one_term(stage, first_writes, second_writes):
    """a and then c win term 2 with the vote of b, which is put back from a copy in between."""
    copy = stage["b"].disk.copy()
    stage.power_cut("a")
    stage.elect("a", "b")
    first_writes()
    stage.put_back("b", copy)
    stage.elect("c", "b")
    stage["c"].propose(*second_writes)
    stage.replicate("c", "b")
    assert stage["a"].journal.term == stage["c"].journal.term
    stage["a"].journal.save_notes()
    stage.power_cut("a")


def mismatch_of_terms(append, journal):
    index = append.prev_index
    is_held = index <= journal.last_index and journal.entry(index).term == append.prev_term
    return None if index <= journal.commit_index or is_held else index


@without(guards.mismatch, mismatch_of_terms)
async def an_entry_of_another_leader_of_the_same_term_is_committed(stage):
    two_leaders_of_one_term(stage, lambda: stage["a"].propose(b"leftover"), [b"x"])
    with suppress(HistoryDiffers):  # Another guard finds it, too late.
        stage.replicate("c", "a")
    return stage["a"].committed != [b"x"]


@without(guards.holds_committed, lambda *_: True)
async def a_server_with_another_history_outvotes_the_majority(stage):
    def commit_three():
        stage["a"].propose(b"p", b"q", b"r")
        stage.replicate("a", "b")

    two_leaders_of_one_term(stage, commit_three, [b"x"])
    stage.replicate("c", "b")
    stage.stand("a", "b")
    stage.round_trip("a", "b")
    return stage["a"].leads


@without(guards.holds_committed, lambda *_: True)
async def a_server_goes_on_with_a_history_that_the_leader_has_compacted_away(stage):
    def commit_one():
        stage["a"].propose(b"p")
        stage.replicate("a", "b")

    two_leaders_of_one_term(stage, commit_one, [b"x", b"y", b"z"])
    stage["c"].journal.trim(stage["c"].journal.commit_index)
    with suppress(HistoryDiffers):
        stage.replicate("c", "a")
        return True
    return False


@without(guards.snapshot_continues, lambda *_: True)
async def a_snapshot_erases_another_history(_stage):
    leader, follower = await Storage.open(), await Storage.open()
    for seed, (storage, commands) in enumerate([(leader, [b"x", b"y"]), (follower, [b"p"])]):
        storage.journal.append(LogEntry(new_opening(random.Random(seed)), 2, 1))
        storage.store(commands)
        storage.commit_all()
    await leader.snapshot()
    with suppress(PeerUnreachable):
        await leader.send_snapshot(follower)
    return follower.commit_all() != [b"p"]


@without(guards.has_forgotten, lambda *_: False)
async def an_old_copy_elects_a_leader_that_lacks_a_write(stage):
    copy = stage["b"].disk.copy()
    stage["a"].propose(b"x")
    stage.round_trip("a", "b")
    assert stage["a"].committed == [b"x"]
    stage.put_back("b", copy)
    stage.connect("b", "a")
    stage.stand("c", "b")
    stage.round_trip("c", "b")
    return stage["c"].leads


@without(guards.has_forgotten, lambda *_: False)
async def an_old_copy_votes_twice_in_one_term(stage):
    copy = stage["b"].disk.copy()
    stage.power_cut("a")
    stage.elect("a", "b")
    stage.put_back("b", copy)
    stage.lose("a", "b")
    stage.connect("b", "a")
    stage.stand("c", "b")
    stage.round_trip("c", "b")
    return stage["c"].leads


@pytest.mark.parametrize("guarded", [pytest.param(True, id="guarded"), pytest.param(False, id="unguarded")])
@pytest.mark.parametrize(("schedule", "names", "guard", "stand_in"), SCHEDULES)
@virtual_time
async def test_harm_is_done_only_without_the_guard(schedule, names, guard, stand_in, guarded, monkeypatch):
    stage = Stage(names)
    if not guarded:
        monkeypatch.setattr(guards, guard, stand_in)

    assert await schedule(stage) is not guarded


def test_every_guard_has_a_schedule():
    defined = {name for name, _ in inspect.getmembers(guards, inspect.isfunction)}

    assert {case.values[2] for case in SCHEDULES} == defined


def test_a_server_with_the_longest_log_and_an_old_term_can_still_win():
    stage = Stage("abc")
    stage["a"].propose(b"x")
    stage.stand("b", "c")  # b moves to term 2, and then c dies.
    stage.power_cut("a")

    stage.stand("a", "b")
    stage.elect("a", "b")

    assert stage["a"].stored == [b"x"]


def test_a_leader_elected_straight_after_installing_a_snapshot_commits():
    stage = Stage("abc")
    stage["a"].propose(b"p", b"q")
    stage.replicate("a", "c")
    journal = stage["a"].journal
    index, term, hash, _ = journal.committed
    stage["b"].journal.restart_at(
        SnapshotHeader(index, term, journal.members, hash, journal.openings_up_to(index))
    )

    stage.elect("b", "c")
    stage["b"].propose(b"x")
    stage.replicate("b", "c")
    assert stage["b"].journal.commit_index == stage["b"].journal.last_index
    stage.replicate("b", "c")

    assert stage["c"].committed == [b"p", b"q", b"x"]


def test_a_leader_that_meets_another_of_its_own_term_steps_down():
    stage = Stage("abc")
    copy = stage["b"].disk.copy()
    stage.power_cut("a")
    stage.elect("a", "b")
    stage.put_back("b", copy)
    stage.elect("c", "b")

    stage.deliver("c", "a")

    assert not stage["a"].leads
