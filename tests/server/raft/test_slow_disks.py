"""A server goes on while its journal is being synced."""

import asyncio
import threading

import pytest

from corral.server.io.disk import LocalDisk
from corral.server.raft.storage.entries import LogEntry, pack_commands
from corral.server.raft.storage.journal import Journal
from support.fake_disk import FakeDisk
from support.raft.cluster import Cluster
from support.virtual_time import virtual_time


def add(journal, command, term=1):
    journal.append(LogEntry(pack_commands([command]), journal.last_index + 1, term))


def new_journal(disk, segment_bytes=1_000_000):
    journal = Journal(disk, segment_bytes)
    journal.create(["a"])
    return journal


def after_a_power_cut(disk):
    journal = Journal(disk.copy(), 1_000_000)
    journal.read()
    return journal.entries


@pytest.mark.parametrize("names", ["a", "abc"])
@virtual_time
async def test_while_every_disk_stalls_the_leader_stays_and_reads_are_served_but_no_write(names):
    async with Cluster(names) as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        term = leader.raft.term
        for disk in cluster.disks.values():
            disk.stall()

        write = leader.raft.propose(b"x")
        await asyncio.sleep(2)
        async with asyncio.timeout(0.05):
            for server in (leader, *cluster.others(leader)):
                await server.raft.read_barrier()
        assert not write.done()

        for disk in cluster.disks.values():
            disk.catch_up()
        assert await write == 1
        assert (leader.raft.is_leader, leader.raft.term) == (True, term)


@virtual_time
async def test_followers_store_an_entry_during_the_leaders_sync_and_later_proposals_share_the_next():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        await asyncio.sleep(1)
        index, syncs = leader.raft.commit_index, leader.disk.syncs
        leader.disk.stall()

        writes = []
        for _ in range(50):
            writes.append(leader.raft.propose(b"x"))
            await asyncio.sleep(0.002)
        assert [after_a_power_cut(each.disk)[-1].position for each in cluster.others(leader)] == [
            index + 1
        ] * 2
        leader.disk.catch_up()
        await asyncio.gather(*writes)

        assert (leader.raft.commit_index - index, leader.disk.syncs - syncs) == (2, 2)


@virtual_time
async def test_a_follower_that_stalls_delays_no_write():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        cluster.others(leader)[0].disk.stall()

        async with asyncio.timeout(1):
            assert [await leader.raft.propose(b"x") for _ in range(3)] == [1, 2, 3]


@virtual_time
async def test_the_loop_waits_for_a_sync_that_has_hung():
    async with Cluster("a") as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        await asyncio.sleep(1)
        leader.disk.stall()
        began = asyncio.get_running_loop().time()

        await leader.raft.propose(b"x")  # A fake disk is done as soon as it is waited for.

        waited_s = asyncio.get_running_loop().time() - began
        assert waited_s == pytest.approx(cluster.tuning.stalled_sync_s, abs=0.01)


@pytest.mark.parametrize("segment_bytes", [1, 1_000_000])
def test_entries_that_are_replaced_during_their_sync_do_not_count_as_synced(segment_bytes):
    disk = FakeDisk()
    journal = new_journal(disk, segment_bytes)
    add(journal, b"kept")
    kept = journal.last_index
    add(journal, b"replaced")
    disk.stall()
    journal.begin_sync(journal.notice_sync)

    journal.truncate_from(kept + 1)
    add(journal, b"new", term=2)
    disk.catch_up()

    assert (journal.durable_index, journal.is_syncing) == (kept, False)
    journal.sync()
    assert after_a_power_cut(disk) == journal.entries


def test_a_sync_that_has_not_begun_writes_nothing_once_the_journal_is_closed():
    disk = FakeDisk()
    journal = new_journal(disk)
    before = list(journal.entries)
    add(journal, b"x")
    disk.stall()
    journal.begin_sync(lambda: None)

    journal.close()
    disk.catch_up()

    assert after_a_power_cut(disk) == before


def test_a_failed_sync_is_raised_on_the_loop_and_counts_for_nothing():
    disk = FakeDisk()
    journal = new_journal(disk)
    add(journal, b"x")
    disk.stall()
    journal.begin_sync(lambda: None)
    disk.fail_after = 1
    disk.catch_up()

    with pytest.raises(OSError, match="No space"):
        journal.notice_sync()
    assert journal.dirty


def test_a_real_disk_lets_the_loop_go_on_and_calls_back_on_it(tmp_path):
    async def run():
        may_end, ended_on = threading.Event(), asyncio.get_running_loop().create_future()

        LocalDisk(tmp_path).start(may_end.wait, lambda: ended_on.set_result(threading.current_thread()))
        may_end.set()

        return await ended_on

    assert asyncio.run(run()) is threading.current_thread()
