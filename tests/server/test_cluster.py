"""Three servers, through elections, crashes and snapshots."""

import asyncio
import contextlib

import pytest

from corral.fsm import commands
from corral.fsm.commands import Refused, RegisterJob, RegisterNode
from corral.fsm.handlers import nodes
from corral.fsm.records.namespace import Namespace
from corral.fsm.records.node import Core, Processors, Topology
from corral.server import replica
from corral.server.errors import Unavailable
from corral.server.forwarding import PATIENCE_S
from corral.server.leader import worker
from support import reference
from support.builders import SECRET, make_job, make_node
from support.cluster import ADDRESSES, TRAILING_ENTRIES, Cluster
from support.counting import count_calls
from support.invariants import digest
from support.virtual_time import virtual_time


@virtual_time
async def test_any_server_takes_a_write_and_any_other_then_reads_it():
    async with Cluster() as cluster:
        for number, writer in enumerate(cluster.servers.values()):
            await writer.write(RegisterJob(make_job(f"job{number}")))
            for reader in cluster.servers.values():
                await reader.read_barrier()
                assert reader.state.job(("default", f"job{number}"))

        with pytest.raises(Refused, match="job already exists"):
            await cluster.followers[0].write(RegisterJob(make_job("job0"), enforce_index=0))


@virtual_time
async def test_a_command_that_could_not_be_read_back_never_reaches_the_log():
    async with Cluster() as cluster:
        for server in cluster.servers.values():
            for job in (make_job(priority=101), make_job(count=2**70), make_job("\ud800")):
                with pytest.raises(Refused, match="cannot be stored"):
                    await server.write(RegisterJob(job))

        assert (await cluster.leader.write(RegisterJob(make_job()))).eval_id


@virtual_time
async def test_the_leader_decodes_a_write_once(monkeypatch):
    async with Cluster() as cluster:
        await asyncio.sleep(1)
        checks = count_calls(monkeypatch, commands, "decode_proposal")
        applies = count_calls(monkeypatch, replica, "decode_proposal")

        await cluster.leader.write(commands.PutNamespace(Namespace("team")))
        await asyncio.sleep(1)

        assert (len(checks), len(applies)) == (1, len(cluster.followers))
        assert all("team" in server.state.namespaces for server in cluster.servers.values())
        assert not cluster.leader._replica.decoded


async def never_judged_again():
    raise AssertionError("the first try took effect")


@virtual_time
async def test_a_write_that_the_leader_has_judged_needs_no_read_barrier(monkeypatch):
    async with Cluster() as cluster:
        await asyncio.sleep(1)
        barriers = count_calls(monkeypatch, cluster.leader.raft, "read_barrier")
        assert [each for each in cluster.servers.values() if each.leads_with_all_applied] == [cluster.leader]

        assert (await cluster.leader.write_as_leader(RegisterJob(make_job()), never_judged_again)).eval_id
        assert not barriers


@virtual_time
async def test_a_write_that_a_deposed_leader_has_judged_is_judged_again_by_the_current_state():
    async with Cluster() as cluster:
        await asyncio.sleep(1)
        old, other = cluster.leader, cluster.followers[0]

        async def judge_again():
            return RegisterJob(make_job("current" if "team" in old.state.namespaces else "stale"))

        cluster.isolate(old.address)
        writing = asyncio.create_task(old.write_as_leader(RegisterJob(make_job("stale")), judge_again))
        await other.write(commands.PutNamespace(Namespace("team")))
        cluster.network.heal()
        await writing

        assert list(cluster.state.job_versions) == [("default", "current")]


@virtual_time
async def test_a_judged_write_that_outlives_its_leader_is_not_judged_again():
    async with Cluster() as cluster:
        await asyncio.sleep(1)
        old, last = cluster.leader, cluster.leader.raft.commit_index
        command = RegisterJob(make_job(), enforce_index=0)
        writing = asyncio.create_task(old.write_as_leader(command, never_judged_again))
        while not all(each.raft._journal.durable_index > last for each in cluster.followers):
            await asyncio.sleep(1e-5)
        assert not writing.done()

        cluster.isolate(old.address)
        await cluster.followers[0].write(commands.PutNamespace(Namespace("team")))
        cluster.network.heal()

        assert (await writing).eval_id


@virtual_time
async def test_without_a_quorum_requests_fail_after_a_wait():
    async with Cluster() as cluster:
        alone = cluster.leader
        cluster.isolate(alone.address)
        started = cluster.clock.monotonic()

        results = await asyncio.gather(
            alone.write(RegisterJob(make_job())), alone.read_barrier(), return_exceptions=True
        )

        assert [type(each) for each in results] == [Unavailable, Unavailable]
        assert cluster.clock.monotonic() - started == pytest.approx(PATIENCE_S)


@pytest.mark.parametrize("delay_us", range(0, 1400, 100))
@virtual_time
async def test_a_compare_and_set_waits_out_an_election_and_happens_once(delay_us):
    async with Cluster() as cluster:
        write = asyncio.create_task(cluster.followers[0].write(RegisterJob(make_job(), enforce_index=0)))
        await asyncio.sleep(delay_us / 1e6)

        await cluster.crash(cluster.leader.address)

        receipt = await write
        await (await cluster.elected()).read_barrier()
        assert [each.id for each in cluster.evals() if each.triggered_by == "job-register"] == [
            receipt.eval_id
        ]


async def store_legacy_only_node(cluster, monkeypatch):
    """As a release without the fix-ups would have: on every server that runs, and in its snapshot."""
    with monkeypatch.context() as patch:
        patch.setattr(nodes, "canonical_node", lambda node: node)
        await cluster.leader.write(RegisterNode(make_node("old", cpu=4000, cores=2)))
        for number in range(2 * TRAILING_ENTRIES):  # more than the log keeps behind a snapshot
            await cluster.leader.write(RegisterJob(make_job(f"filler{number}", count=0)))
        await asyncio.sleep(1)
    for server in cluster.servers.values():
        assert server.state.nodes["old"].node_resources.processors.topology is None
        await server.raft.snapshot()


@virtual_time
async def test_r1_after_a_restart_a_node_without_topology_takes_work(monkeypatch):
    modern = Processors(
        Topology(nodes=(0,), cores=(Core(id=8, base_speed=3000), Core(id=9, base_speed=3000)))
    )
    async with Cluster() as cluster:
        await cluster.leader.write(RegisterNode(make_node("new", resources={"processors": modern})))
        await store_legacy_only_node(cluster, monkeypatch)
        for address in ADDRESSES:
            await cluster.crash(address)
        for address in ADDRESSES:
            await cluster.start(address)

        for job in (
            make_job("pinned", count=2, cores=1, memory_mb=3000),
            make_job("plain", count=2, memory_mb=1000),
        ):
            await cluster.servers["a:1"].write(RegisterJob(job))
        await asyncio.sleep(1)

        assert {(a.node_id, a.resources.cores) for a in cluster.live("pinned")} == {
            ("old", (0,)),
            ("new", (8,)),
        }
        assert cluster.count_by_node("plain") == {"old": 1, "new": 1}
        assert {each.status for each in cluster.state.evals.by_id.values()} == {"complete"}


@virtual_time
async def test_r1_a_snapshot_from_the_leader_is_mended_too(monkeypatch):
    async with Cluster() as cluster:
        behind = cluster.followers[0].address
        await cluster.crash(behind)
        await store_legacy_only_node(cluster, monkeypatch)
        # From here on only a restore can mend it: replaying the registration would not.
        monkeypatch.setattr(nodes, "canonical_node", lambda node: node)

        server = await cluster.start(behind)
        await server.read_barrier()

        assert server.state.capacity["old"].core_mhz == {0: 2000, 1: 2000}


@pytest.mark.parametrize("fault", ["crash", "cut off and back"])
@virtual_time
async def test_r2_an_election_marks_no_healthy_node_down(fault):
    ttl_s = 1

    async def agent(node_id):
        while True:
            server = cluster.random.choice(list(cluster.servers.values()))
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(ttl_s / 3):
                    await server.heartbeat(node_id, SECRET)
                await asyncio.sleep(ttl_s / 3)

    async with Cluster(heartbeat_ttl_s=ttl_s) as cluster:
        names = [f"n{number}" for number in range(100)]
        await asyncio.gather(*(cluster.leader.write(RegisterNode(make_node(name))) for name in names))
        agents = [asyncio.create_task(agent(name)) for name in names]
        await cluster.leader.write(RegisterJob(make_job(count=100, memory_mb=4096)))
        await asyncio.sleep(3 * ttl_s)
        before, old = (cluster.live(), list(cluster.state.nodes.values())), cluster.leader

        if fault == "crash":
            await cluster.crash(old.address)
        else:
            cluster.isolate(old.address)
            await asyncio.sleep(ttl_s)
            cluster.network.heal()
        await asyncio.sleep(5 * ttl_s)

        assert cluster.leader is not old and old.leader is None
        assert len(before[0]) == 100 and (cluster.live(), list(cluster.state.nodes.values())) == before
        for task in agents:
            task.cancel()


@pytest.mark.parametrize("seed", range(4))
@virtual_time
async def test_r3_every_stored_job_is_placed_though_leaders_die_at_random_moments(seed):
    acknowledged = []

    async def submit(client):
        for number in range(40):
            name = f"job-{client}-{number}"
            with contextlib.suppress(Unavailable):
                await cluster.random.choice(list(cluster.servers.values())).write(
                    RegisterJob(make_job(name, count=2))
                )
                acknowledged.append(name)
            await asyncio.sleep(cluster.random.random() / 20)

    async with Cluster(seed=seed) as cluster:
        await cluster.leader.write(RegisterNode(make_node("a", cpu=10**6, memory_mb=10**6, disk_mb=10**6)))
        clients = asyncio.gather(*map(submit, range(4)))
        for _ in range(5):
            await asyncio.sleep(cluster.random.random() / 5)
            victim = (await cluster.elected()).address
            await cluster.crash(victim)
            await cluster.start(victim)
        await clients
        await asyncio.sleep(2)

        stored = [job_id for _, job_id in cluster.state.job_versions]
        assert len(acknowledged) > 100 and set(acknowledged) <= set(stored)
        assert {(len(cluster.evals(job)), len(cluster.allocs(job))) for job in stored} == {(1, 2)}
        reference.check_at_rest(
            cluster.state, cluster.clock.time_ns(), cluster.leader.leader.fleet.reservation
        )
        assert len({digest(server.state) for server in cluster.servers.values()}) == 1


@virtual_time
async def test_a_deposed_leader_schedules_nothing_more_though_work_was_ready(monkeypatch):
    planned = []
    monkeypatch.setattr(worker, "make_plan", lambda *args: planned.append(args))
    async with Cluster() as cluster:
        server = cluster.leader
        broker = server.leader.broker
        enqueue = broker.enqueue
        # In the very turn in which the scheduler is woken, as when a long pause ends.
        monkeypatch.setattr(broker, "enqueue", lambda each: (enqueue(each), server._on_leadership(False)))

        await server.write(RegisterJob(make_job()))
        await asyncio.sleep(0.01)

        assert planned == []
