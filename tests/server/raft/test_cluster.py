"""Electing, committing and failing over, through the public interface."""

import asyncio
import gc
import itertools

import pytest

from corral.server.raft.consensus import Consensus
from corral.server.raft.errors import NotLeader, OutcomeUnknown, Overloaded, StorageError
from corral.server.raft.tuning import MAX_PAYLOAD_BYTES
from support.counting import count_calls
from support.raft.cluster import POISON, Cluster, until, write
from support.virtual_time import virtual_time


@pytest.mark.parametrize("names", ["a", "ab", "abc", "abcde"])
@virtual_time
async def test_commands_are_applied_everywhere_in_the_order_proposed(names):
    async with Cluster(names) as cluster:
        leader = await cluster.leader()

        results = await asyncio.gather(*(leader.raft.propose(command) for command in (b"x", b"", b"z")))

        assert results == [1, 2, 3]
        assert await cluster.converged() == [b"x", b"", b"z"]


@pytest.mark.parametrize("names", ["a", "abc"])
@virtual_time
async def test_an_acknowledged_write_survives_a_power_cut_of_every_server(names):
    async with Cluster(names) as cluster:
        await (await cluster.leader()).raft.propose(b"x")

        for name in names:
            cluster.disks[name].crash()
        for name in names:
            await cluster.crash(name)
        for name in names:
            await cluster.start(name)

        assert await cluster.converged() == [b"x"]


@pytest.mark.parametrize(("entry_bytes", "entries"), [(1000, 1), (999, 2), (1, 100)])
@virtual_time
async def test_one_turn_of_proposals_shares_a_sync_and_as_few_entries_as_fit(entry_bytes, entries):
    async with Cluster(entry_bytes=entry_bytes) as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        index, syncs = leader.raft.commit_index, leader.disk.syncs

        await asyncio.gather(*(leader.raft.propose(b"0123456789") for _ in range(100)))

        assert (leader.raft.commit_index - index, leader.disk.syncs - syncs) == (entries, 1)


@virtual_time
async def test_followers_learn_of_a_commit_without_waiting_for_a_heartbeat():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        await leader.raft.propose(b"x")

        await asyncio.sleep(cluster.tuning.commit_notice_s + 2 * cluster.network.latency_s)

        assert [follower.commands for follower in cluster.others(leader)] == [[b"x"], [b"x"]]


@virtual_time
async def test_news_of_a_commit_travels_with_the_next_entry_but_a_read_does_not_wait_for_that(monkeypatch):
    async with Cluster(commit_notice_s=0.02) as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        follower = cluster.others(leader)[0]
        appends = count_calls(monkeypatch, Consensus, "_store")

        for _ in range(20):
            await leader.raft.propose(b"x")
        assert 2 * 20 <= len(appends) <= 2 * 21  # with a heartbeat, perhaps

        async with asyncio.timeout(8 * cluster.network.latency_s):
            await follower.raft.read_barrier()
        assert len(follower.commands) == 20


@virtual_time
async def test_news_of_a_large_commit_does_not_wait():
    async with Cluster(commit_notice_s=0.02) as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        for _ in range(5):  # so that a heartbeat cannot bring it each time
            await leader.raft.propose(bytes(cluster.tuning.commit_notice_bytes))

            await asyncio.sleep(3 * cluster.network.latency_s)

            assert [each.commands for each in cluster.others(leader)] == [leader.commands] * 2


@virtual_time
async def test_a_proposal_shares_its_sync_with_one_that_is_a_few_turns_behind():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        syncs, first = leader.disk.syncs, leader.raft.propose(b"x")
        for _ in range(2):
            await asyncio.sleep(0)

        await asyncio.gather(first, leader.raft.propose(b"y"))

        assert leader.disk.syncs - syncs == 1


@virtual_time
async def test_a_command_far_larger_than_an_entry_commits_without_an_election():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        term, command = leader.raft.term, bytes(range(256)) * 20_000

        await leader.raft.propose(command)

        assert await cluster.converged() == [command]
        assert leader.raft.term == term


@virtual_time
async def test_a_follower_refuses_proposals():
    async with Cluster() as cluster:
        follower = cluster.others(await cluster.leader())[0]

        with pytest.raises(NotLeader):
            follower.raft.propose(b"x")


@pytest.mark.parametrize("limit", [{"max_pending_commands": 2}, {"max_pending_bytes": 8}])
@virtual_time
async def test_proposals_beyond_the_limit_are_refused_until_there_is_room(limit):
    async with Cluster(**limit) as cluster:
        leader = await cluster.leader()
        pending = [leader.raft.propose(b"1234"), leader.raft.propose(b"5678")]

        with pytest.raises(Overloaded):
            leader.raft.propose(b"x")
        await asyncio.gather(*pending)

        assert await leader.raft.propose(b"x") == 3


@virtual_time
async def test_a_command_too_large_to_send_is_refused():
    async with Cluster("a") as cluster:
        with pytest.raises(Overloaded, match="over the limit"):
            (await cluster.leader()).raft.propose(bytes(MAX_PAYLOAD_BYTES + 1))


@virtual_time
async def test_a_cancelled_proposal_still_commits_and_later_results_stay_matched():
    async with Cluster() as cluster:
        leader = await cluster.leader()

        leader.raft.propose(b"x").cancel()

        assert await leader.raft.propose(b"y") == 2


@pytest.mark.parametrize("names", ["abc", "abcde"])
@pytest.mark.parametrize("seed", range(5))
@virtual_time
async def test_a_killed_leader_is_replaced_by_the_first_in_turn_in_one_term(names, seed):
    async with Cluster(names, seed=seed) as cluster:
        old = await cluster.leader()
        await old.raft.propose(b"x")
        await cluster.converged()
        term, first = old.raft.term, cluster.others(old)[0]

        await cluster.crash(old.address)
        await asyncio.sleep(cluster.tuning.pre_vote_turn_s / 2)

        assert first.leadership[-1] == (term + 1, True)
        assert await first.raft.propose(b"y") == 2


@virtual_time
async def test_the_second_in_turn_replaces_a_killed_leader_if_the_first_is_behind():
    async with Cluster(window_messages=1) as cluster:
        old = await cluster.leader()
        await cluster.converged()
        first, second = cluster.others(old)
        cluster.network.partition(old.address, first.address)
        for _ in range(3):
            await old.raft.propose(b"x")

        await cluster.crash(old.address)
        cluster.network.heal()
        await asyncio.sleep(1.5 * cluster.tuning.pre_vote_turn_s)

        assert await second.raft.propose(b"y") == 4


@virtual_time
async def test_a_leader_cut_off_steps_down_and_its_write_is_replaced():
    async with Cluster() as cluster:
        old = await cluster.leader()
        cluster.isolate(old.address)
        old.raft.propose(b"abandoned")  # Nobody looks at this one, which must log nothing.

        with pytest.raises(OutcomeUnknown):
            await old.raft.propose(b"lost")
        gc.collect()
        await (await cluster.leader(cluster.others(old))).raft.propose(b"kept")
        cluster.network.heal()

        assert await cluster.converged() == [b"kept"]
        assert [gained for _, gained in old.leadership] == [True, False]


@virtual_time
async def test_a_leader_with_nothing_to_commit_notices_in_time_that_it_is_cut_off():
    async with Cluster() as cluster:
        old, tuning = await cluster.leader(), cluster.tuning
        await cluster.converged()
        cluster.isolate(old.address)

        await asyncio.sleep(2 * tuning.election_timeout_s - 2 * tuning.heartbeat_s)
        assert old.raft.is_leader
        await asyncio.sleep(4 * tuning.heartbeat_s)
        assert not old.raft.is_leader


@pytest.mark.parametrize("from_everyone", [True, False])
@virtual_time
async def test_a_follower_that_was_cut_off_does_not_depose_the_leader(from_everyone):
    async with Cluster() as cluster:
        leader = await cluster.leader()
        term, follower = leader.raft.term, cluster.others(leader)[0]

        cluster.network.partition(follower.address, leader.address)
        if from_everyone:
            cluster.isolate(follower.address)
        await asyncio.sleep(10)
        assert follower.raft.leader is None
        cluster.network.heal()

        assert await cluster.leader() is leader
        assert leader.raft.term == term


@virtual_time
async def test_a_leader_silent_for_a_quarter_of_a_second_keeps_its_followers():
    async with Cluster() as cluster:
        leader = await cluster.leader()
        changes = [asyncio.create_task(server.raft.leader_changed()) for server in cluster.running.values()]

        for _ in range(20):
            cluster.isolate(leader.address)
            await asyncio.sleep(0.25)
            cluster.network.heal()
            await asyncio.sleep(0.013)

        assert not any(change.done() for change in changes)
        await cluster.crash(leader.address)
        await asyncio.gather(*changes)


@virtual_time
async def test_a_follower_that_takes_nothing_is_sent_one_window():
    async with Cluster(window_bytes=10_000) as cluster:
        leader = await cluster.leader()
        slow = cluster.others(leader)[0]
        cluster.network.partition(leader.address, slow.address)

        await write(leader, 200, size=1000)

        assert 10_000 < cluster.network.backlog_bytes(leader.address, slow.address) < 13_000
        cluster.network.heal()
        assert len(await cluster.converged()) == 200


@virtual_time
async def test_replay_at_boot_lets_the_loop_turn():
    async with Cluster("a", apply_slice_commands=10) as cluster:
        leader = await cluster.leader()
        await asyncio.gather(*(leader.raft.propose(b"x") for _ in range(95)))
        await cluster.crash("a")

        server, seen = await cluster.start("a"), [0]
        while seen[-1] < 95:
            await asyncio.sleep(0)
            seen.append(len(server.commands))

        assert max(after - before for before, after in itertools.pairwise(seen)) == 10


@virtual_time
async def test_an_exception_from_apply_stops_the_server():
    async with Cluster("a") as cluster:
        server = await cluster.leader()

        results = await asyncio.gather(
            server.raft.propose(POISON), server.raft.propose(b"x"), return_exceptions=True
        )

        assert [type(result) for result in results] == [OutcomeUnknown, OutcomeUnknown]
        assert isinstance(server.fatal.pop(), ValueError)
        assert (server.commands, server.raft.is_leader) == ([], False)


@pytest.mark.parametrize("fail_after", [pytest.param(0, id="write"), pytest.param(1, id="sync")])
@pytest.mark.parametrize("failing", ["leader", "follower"])
@virtual_time
async def test_what_the_disk_refused_is_never_acknowledged(failing, fail_after):
    async with Cluster("ab") as cluster:
        leader = await cluster.leader()
        await cluster.converged()
        server = leader if failing == "leader" else cluster.others(leader)[0]
        server.disk.fail_after = fail_after

        with pytest.raises(OutcomeUnknown):
            await leader.raft.propose(b"x")

        error = server.fatal.pop()
        assert isinstance(error, StorageError)
        assert str(error) == f"/data/{server.disk.names()[-1]}: No space left on device"


@virtual_time
async def test_the_stored_members_rule_after_the_first_start():
    async with Cluster() as cluster:
        await cluster.crash("a")
        cluster.isolate("a")

        server = await cluster.start("a", peers=["a"])
        await asyncio.sleep(5)

        assert server.raft.members == ("a", "b", "c")
        assert server.leadership == []


@virtual_time
async def test_a_data_directory_is_refused_under_a_strangers_address():
    async with Cluster() as cluster:
        await cluster.crash("a")
        cluster.disks["z"] = cluster.disks["a"]

        with pytest.raises(StorageError, match="/data belongs to a cluster of a, b, c"):
            await cluster.start("z", peers=["z"])

        server = await cluster.start("a")
        await until(lambda: server.raft.leader)


@virtual_time
async def test_servers_that_were_all_emptied_in_turn_say_how_to_go_on(caplog):
    async with Cluster() as cluster:
        await cluster.leader()
        for names in ("ab", "c"):
            for name in names:
                await cluster.wipe(name)
            for name in names:
                await cluster.start(name)
            await asyncio.sleep(40)
        assert "stop all servers, empty all their directories" in caplog.text
        assert not any(server.raft.leader for server in cluster.running.values())

        for step in (cluster.wipe, cluster.start):
            for name in "abc":
                await step(name)

        assert await cluster.leader()
