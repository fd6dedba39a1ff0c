"""Taking, sending and installing snapshots, with crashes and damage along the way."""

import asyncio
import itertools
import random
import tracemalloc
from contextlib import suppress

import pytest

from corral.server.io.disk import LocalDisk
from corral.server.raft.errors import OutcomeUnknown, PeerUnreachable, RaftError, StorageError
from corral.server.raft.tuning import MB, Tuning
from support.raft.cluster import Cluster, until, write
from support.raft.storage import Storage
from support.virtual_time import virtual_time

COMMANDS = [b"command %d" % number for number in range(12)]


async def with_snapshot(commands=COMMANDS):
    storage = await Storage.open()
    storage.store(commands)
    storage.commit_all()
    await storage.snapshot()
    return storage


def files(disk, prefix):
    return [name for name in disk.names() if name.startswith(prefix)]


@virtual_time
async def test_a_restart_restores_the_snapshot_and_replays_the_rest():
    async with Cluster("a", segment_bytes=200, trailing_entries=0) as cluster:
        server = await cluster.leader()
        for _ in range(2):
            await write(server, 20)
            await server.raft.snapshot()
        assert len(files(server.disk, "journal")) == len(files(server.disk, "snapshot")) == 1
        await write(server, 3)

        await cluster.crash("a")
        restarted = await cluster.start("a")

        assert len(restarted.commands) == 40
        assert await cluster.converged() == server.commands


@pytest.mark.parametrize(
    ("trailing_entries", "restores"),
    [pytest.param(0, 1, id="by snapshot"), pytest.param(50, 0, id="from the trailing log")],
)
@virtual_time
async def test_a_follower_that_was_away_catches_up(trailing_entries, restores):
    async with Cluster(trailing_entries=trailing_entries, snapshot_chunk_bytes=100) as cluster:
        leader = await cluster.leader()
        away = cluster.others(leader)[0].address
        await cluster.crash(away)
        await write(leader, 30)
        await leader.raft.snapshot()

        follower = await cluster.start(away)
        await write(leader, 30)

        assert len(await cluster.converged()) == 60
        assert follower.history.restores == restores


@virtual_time
async def test_a_transfer_longer_than_an_election_timeout_keeps_the_leader_and_survives_a_break():
    async with Cluster(trailing_entries=0, snapshot_chunk_bytes=20) as cluster:
        leader = await cluster.leader()
        away, other = (server.address for server in cluster.others(leader))
        await cluster.crash(away)
        await write(leader, 100)
        await leader.raft.snapshot()
        term, cluster.network.latency_s = leader.raft.term, 0.01

        follower = await cluster.start(away)
        await asyncio.sleep(0.5)
        cluster.network.disconnect(leader.address, away)
        await asyncio.sleep(0.3)
        await cluster.crash(other)  # From here the follower alone keeps the leader in office.
        await asyncio.sleep(1)
        assert follower.commands == []

        assert len(await cluster.converged()) == 100
        assert leader.raft.term == term


@pytest.mark.parametrize(
    ("tuning", "size", "snapshots"),
    [
        pytest.param({"snapshot_after_entries": 10}, 8, 10, id="by entries"),
        pytest.param({"snapshot_after_bytes": 20_000}, 1000, 5, id="by bytes"),
        # The state grows as the log does, so each snapshot waits until it has doubled: 10, 20, 40, 80.
        pytest.param({"snapshot_after_entries": 10, "snapshot_after_share": 1}, 10_000, 4, id="amortised"),
    ],
)
@virtual_time
async def test_a_long_log_brings_a_snapshot(tuning, size, snapshots):
    async with Cluster("a", **{"snapshot_after_share": 0, **tuning}) as cluster:
        server = await cluster.leader()

        await write(server, 100, size)

        assert server.history.snapshots == snapshots


@virtual_time
async def test_a_snapshot_waits_for_the_end_of_a_half_applied_entry():
    async with Cluster("a", apply_slice_commands=2) as cluster:
        server = await cluster.leader()
        results = [server.raft.propose(command) for command in COMMANDS]
        await results[0]

        await server.raft.snapshot()
        await cluster.crash("a")
        await cluster.start("a")

        assert await cluster.converged() == COMMANDS


@virtual_time
async def test_a_power_cut_at_any_step_of_taking_a_snapshot_loses_nothing():
    for steps in itertools.count():
        storage = await with_snapshot(COMMANDS[:4])
        storage.store(COMMANDS[4:10])
        storage.commit_all()
        storage.store(COMMANDS[10:])
        storage.disk.fail_after = steps
        (failure,) = await asyncio.gather(storage.snapshot(), return_exceptions=True)
        storage.disk.crash(random.Random(steps))

        assert (await Storage.open(storage.disk)).commit_all() == COMMANDS
        assert len(files(storage.disk, "snapshot")) == 1
        if not isinstance(failure, OSError):
            assert failure is None and steps > 5
            break


@virtual_time
async def test_a_power_cut_at_any_step_of_an_install_leaves_the_old_state_or_the_new():
    leader, outcomes = await with_snapshot(), []
    for steps in itertools.count():
        follower = await with_snapshot(COMMANDS[:2])
        follower.store(COMMANDS[2:5])
        follower.disk.fail_after = steps
        (failure,) = await asyncio.gather(leader.send_snapshot(follower), return_exceptions=True)
        follower.disk.crash(random.Random(steps))

        follower = await Storage.open(follower.disk)
        outcomes.append(follower.commit_all())
        assert (follower.journal.term, follower.journal.voted_for) == (1, "a")
        if not isinstance(failure, OSError):
            assert failure is None
            break

    assert [state for state, _ in itertools.groupby(outcomes)] == [COMMANDS[:5], COMMANDS]


@virtual_time
async def test_a_snapshot_with_any_byte_changed_or_missing_is_refused_at_boot():
    storage = await with_snapshot(COMMANDS[:2])
    name = storage.snapshots.latest.name
    whole = storage.disk.contents(name)

    for position in range(len(whole)):
        flipped = whole[:position] + bytes([whole[position] ^ 0x04]) + whole[position + 1 :]
        for data in (flipped, whole[:position]):
            storage.disk.overwrite(name, data)
            with pytest.raises(StorageError, match=f"/data/{name}"):
                await Storage.open(storage.disk)


@pytest.mark.parametrize(
    ("lost", "problem"), [("snapshot", "snapshot .* is missing"), ("journal", "no journal")]
)
@virtual_time
async def test_half_a_data_directory_is_refused_at_boot(lost, problem):
    disk = (await with_snapshot()).disk
    for name in files(disk, lost):
        disk.remove(name)

    with pytest.raises(StorageError, match=f"/data is damaged: .*{problem}"):
        await Storage.open(disk)


@virtual_time
async def test_a_snapshot_damaged_on_its_way_changes_nothing_and_can_be_sent_again():
    leader, follower = await with_snapshot(), await with_snapshot(COMMANDS[:2])

    with pytest.raises(PeerUnreachable, match="damaged"):
        await leader.send_snapshot(follower, through=lambda chunk: chunk.replace(b"command", b"commanD"))
    assert follower.commit_all() == COMMANDS[:2]
    await leader.send_snapshot(follower)

    assert follower.commit_all() == COMMANDS


@virtual_time
async def test_a_leader_finds_out_that_its_own_snapshot_is_damaged():
    leader = await with_snapshot()
    name = leader.snapshots.latest.name
    leader.disk.overwrite(name, leader.disk.contents(name).replace(b"command", b"commanD"))

    with pytest.raises(StorageError, match=f"/data/{name} is damaged"):
        await leader.send_snapshot(await Storage.open())


@virtual_time
async def test_a_snapshot_from_a_term_not_yet_heard_of_is_refused():
    leader, follower = await with_snapshot(), await Storage.open()

    with pytest.raises(PeerUnreachable, match="term"):
        await leader.send_snapshot(follower, term=2)

    assert follower.commit_all() == []


@pytest.mark.own_process
async def test_a_large_snapshot_is_written_sent_and_installed_in_bounded_memory(tmp_path):
    disks = [LocalDisk(tmp_path / name) for name in ("leader", "follower")]
    for disk in disks:
        disk.lock().close()
    leader, follower = [await Storage.open(disk, Tuning()) for disk in disks]
    leader.store([b"x"])
    leader.commit_all()
    sizes = []
    leader.history.snapshot = lambda: (bytes(MB // 4) for _ in range(4 * 48))
    follower.history.restore = lambda frames: sizes.extend(map(len, frames)) or (lambda: None)

    tracemalloc.start()
    try:
        await leader.snapshot()
        await leader.send_snapshot(follower)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        leader.journal.close()
        follower.journal.close()

    assert sum(sizes) == 48 * MB
    assert peak < 12 * MB


@virtual_time
async def test_a_follower_that_needs_a_snapshot_while_one_is_being_written_gets_the_last():
    async with Cluster(trailing_entries=0) as cluster:
        leader = await cluster.leader()
        away = cluster.others(leader)[0].address
        await cluster.crash(away)
        await write(leader, 5)
        await leader.raft.snapshot()
        await write(leader, 5)
        run, disk_is_free = leader.disk.run, asyncio.Event()

        async def stall_once(work):
            leader.disk.run = run
            await disk_is_free.wait()
            return await run(work)

        leader.disk.run = stall_once
        writing = asyncio.create_task(leader.raft.snapshot())
        follower = await cluster.start(away)

        assert len(await cluster.converged()) == 10
        assert (follower.history.restores, writing.done()) == (1, False)
        disk_is_free.set()
        await writing


@virtual_time
async def test_a_deposed_leader_mended_by_snapshot_neither_applies_nor_acknowledges_its_leftovers():
    async with Cluster(trailing_entries=0, snapshot_chunk_bytes=20) as cluster:
        old = await cluster.leader()
        await cluster.converged()
        cluster.isolate(old.address)
        leftover, applied = old.raft.propose(b"leftover"), old.commands
        new = await cluster.leader(cluster.others(old))
        await asyncio.sleep(5)  # The connections close, and what waited in them is lost.
        await write(new, 20)
        await new.raft.snapshot()

        cluster.network.latency_s = 0.02
        cluster.network.heal()

        assert len(await cluster.converged()) == 20
        assert (old.history.restores, applied) == (1, [])
        assert isinstance(leftover.exception(), OutcomeUnknown)


@virtual_time
async def test_a_snapshot_that_the_log_overtakes_is_not_installed():
    leader, follower = await with_snapshot(), await Storage.open()
    restore = follower.history.restore

    def restore_while_entries_arrive(frames):
        follower.store([*COMMANDS, b"later"])
        return restore(frames)

    follower.history.restore = restore_while_entries_arrive
    await leader.send_snapshot(follower)

    assert follower.commit_all() == [*COMMANDS, b"later"]


@virtual_time
async def test_compacting_leaves_no_applied_command_on_disk_and_keeps_later_ones():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        away, other = (server.address for server in cluster.others(leader))
        await cluster.crash(away)
        await leader.raft.propose(b"secret")
        await leader.raft.snapshot()
        await leader.raft.propose(b"secret too")
        leader.commands[:] = [b"sealed", b"sealed"]
        leader.disk.overwrite("snapshot.part", b"secret")
        cluster.network.partition(leader.address, other)
        unapplied = leader.raft.propose(b"later")
        await asyncio.sleep(0.01)

        await leader.raft.compact()

        await cluster.crash(leader.address)
        assert isinstance(unapplied.exception(), OutcomeUnknown)
        assert not any(b"secret" in leader.disk.contents(name) for name in leader.disk.names())
        await cluster.crash(other)
        await cluster.start(leader.address)
        await cluster.start(away)
        assert await cluster.converged() == [b"sealed", b"sealed", b"later"]


@virtual_time
async def test_a_power_cut_at_any_step_of_compacting_loses_nothing():
    for steps in itertools.count():
        async with Cluster("a", segment_bytes=200) as cluster:
            server = await cluster.leader()
            await write(server, 10)
            server.disk.fail_after = steps
            with suppress(RaftError):
                await server.raft.compact()
                break
            assert isinstance(server.fatal.pop(), StorageError)
            await cluster.crash("a", random.Random(steps))
            await cluster.start("a")
            assert await cluster.converged() == server.commands
    assert steps > 12


@virtual_time
async def test_a_follower_catches_up_though_snapshots_come_faster_than_one_can_be_sent():
    tuning = {"snapshot_after_entries": 10, "snapshot_after_share": 0, "trailing_entries": 0}
    async with Cluster(snapshot_chunk_bytes=20, **tuning) as cluster:
        leader = await cluster.leader()
        away = cluster.others(leader)[0].address
        await cluster.crash(away)
        await write(leader, 30)
        follower = await cluster.start(away)
        await until(lambda: follower.raft.leader)

        await write(leader, 200)

        assert follower.history.restores == 1 and len(follower.commands) > 220
