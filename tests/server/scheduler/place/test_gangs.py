"""All of a gang is placed, or none of it."""

from random import Random

import pytest
from msgspec.structs import replace

from corral.api.views.allocations import alloc_view
from corral.client.state.restarts import RestartBudget
from corral.fsm.commands import AllocReport, RegisterJob, RegisterNode, ReportAllocs, SetNodeStatus, StopJob
from corral.fsm.records.base import HOUR, SECOND
from corral.fsm.records.job import GroupSummary, SuccessPolicy
from corral.fsm.records.node import NetworkAddress, NodeNetwork
from corral.fsm.records.policies import RestartPolicy
from corral.fsm.records.task import Lifecycle
from corral.fsm.store.view import JobView
from corral.server.scheduler.explain.explain import explain
from support.builders import SECRET, batch_group, batch_job, make_job, make_node, make_task
from support.invariants import partial_gangs
from support.leading import Leading
from support.machine import Machine
from support.machines import gpus, numa_node, numa_task
from support.virtual_time import virtual_time

NODE_MB = 4096


def gang(*groups, **fields):
    return batch_job(*groups, gang=True, **fields)


def whole_nodes(count, name="web", **fields):
    return gang(batch_group(count=count, memory_mb=NODE_MB), name=name, **fields)


def long_job():
    return batch_job(batch_group(memory_mb=NODE_MB, max_run_duration=HOUR), name="long")


def node_at(name, ip):
    return make_node(
        name, resources={"node_networks": (NodeNetwork(addresses=(NetworkAddress(address=ip),)),)}
    )


def never_partial(cluster):
    def check():
        assert not partial_gangs(cluster.state)

    cluster.after_apply = check


@virtual_time
async def test_it_waits_holding_nothing_and_is_placed_in_one_plan():
    async with Leading(node_at("a", "10.0.0.1"), node_at("b", "10.0.0.2")) as cluster:
        never_partial(cluster)
        cluster.submit(gang(batch_group("l", memory_mb=4000), batch_group("w 1", count=2, memory_mb=4000)))
        await cluster.settle()
        assert (cluster.allocs(), len(cluster.evals(status="blocked"))) == ([], 1)
        assert [each.queued for each in cluster.summary().summary.values()] == [1, 2]

        cluster.submit(batch_job(batch_group(count=2, memory_mb=NODE_MB), name="small"))
        cluster.do(RegisterNode(node_at("c", "10.0.0.3")))
        await cluster.settle()
        for alloc in cluster.live("small"):
            cluster.report(alloc, "complete")
        await cluster.settle()

        live = cluster.live()
        assert len(live) == 3 and len({alloc.create_index for alloc in live}) == 1
        ips = [f"10.0.0.{'abc'.index(alloc.node_id) + 1}" for alloc in live]
        assert {a.host_file for a in live} == {"{} web-l-0\n{} web-w-1-0\n{} web-w-1-1\n".format(*ips)}


def test_a_group_that_took_anothers_room_gives_way():
    machine = Machine(
        make_node("fast", cpu=9000, memory_mb=1000), make_node("slow", cpu=1000, memory_mb=2000)
    )
    # Bin-packing sends the first to the only node that would do for the second.
    job = gang(batch_group("large", cpu=1, memory_mb=1000), batch_group("busy", cpu=9000, memory_mb=100))

    machine.run(job)

    assert [(a.group, a.node_id) for a in machine.live()] == [("busy", "fast"), ("large", "slow")]
    explained = explain(JobView(machine.state, machine.state.job(job.key)))
    assert all(group.could_ever_fit for group in explained.values())


def test_apply_refuses_part_of_a_gang():
    machine = Machine(make_node("a"))
    plan = machine.plan(machine.do(RegisterJob(gang(batch_group("l"), batch_group("w", count=2)))).eval_id)

    for kept in plan.placements:
        assert "of the gang incomplete" in machine.apply(replace(plan, placements=(kept,))).message
    machine.do(plan)


@virtual_time
async def test_a_lost_member_stops_the_gang_at_once_and_it_returns_whole():
    async with Leading(*map(make_node, "abc")) as cluster:
        never_partial(cluster)
        cluster.submit(whole_nodes(3))
        await cluster.settle()
        old = cluster.live()

        cluster.do(SetNodeStatus("a", "down"))
        assert cluster.live() == []
        await cluster.settle()
        assert cluster.live() == []
        cluster.do(RegisterNode(make_node("d")))
        await cluster.settle()

        assert [(a.index, a.previous_allocation) for a in cluster.live()] == [(a.index, a.id) for a in old]


@virtual_time
async def test_members_that_fail_together_cost_one_failure_and_all_wait_out_its_delay():
    async with Leading(make_node("a")) as cluster:
        never_partial(cluster)
        cluster.submit(gang(batch_group(count=4, backoff_limit=1)))
        await cluster.settle()
        done, *rest = cluster.live()
        cluster.report(done, "complete")

        cluster.do(ReportAllocs("a", SECRET, tuple(AllocReport(each.id, "failed") for each in rest[:2])))
        await cluster.elect()
        await cluster.settle(9)
        assert (cluster.live(), cluster.summary().run.failures) == ([], {"g": 1})
        await cluster.settle(2)
        assert [alloc.index for alloc in cluster.live()] == [1, 2, 3]

        cluster.report(cluster.live()[2], "failed")
        await cluster.settle(1000)
        assert (cluster.live(), cluster.summary().run.outcome) == ([], "failed")


def test_a_member_with_no_attempts_left_fails_the_gang():
    machine = Machine(make_node("a"))
    machine.run(
        gang(batch_group("l"), batch_group("w", count=2), success_policy=SuccessPolicy("all", ("l",)))
    )

    machine.report(machine.live()[2], "failed")

    assert (machine.live(), machine.summary().status) == ([], "dead")
    assert machine.summary().run.reason == "web.w[1] failed, and has no attempts left"


def test_with_parallelism_a_newcomer_is_told_of_those_that_run():
    machine = Machine(make_node("a"))
    machine.run(gang(batch_group(count=3, parallelism=2)))

    machine.report(machine.live()[0], "complete")
    machine.schedule()

    assert machine.live()[1].host_file == "127.0.0.1 web-g-1\n127.0.0.1 web-g-2\n"


@pytest.mark.parametrize(
    ("changes", "count", "stays"),
    [({"deadline": 10**12}, 2, True), ({"meta": {"a": "b"}}, 2, False), ({}, 1, False)],
)
@virtual_time
async def test_a_new_version_moves_the_gang_as_a_whole(changes, count, stays):
    async with Leading(*map(make_node, "ab")) as cluster:
        never_partial(cluster)
        cluster.submit(whole_nodes(2))
        await cluster.settle()
        old = {alloc.id for alloc in cluster.live()}

        cluster.submit(whole_nodes(count, **changes))
        await cluster.settle()

        assert [(alloc.job.version, alloc.id in old) for alloc in cluster.live()] == [(1, stays)] * count


def gpu_gang(name, members, each=1, cores=1):
    task = numa_task("t", cores, 100, wants={"gpu": each}, affinity="require", devices=("gpu",))
    return gang(batch_group(count=members, tasks=(task,)), name=name)


def gpu_node(name):
    return numa_node(name, cores=(8, 8), devices=[gpus(*[0, 1] * 4)])


@virtual_time
async def test_n3_a_stream_of_gangs_is_never_partly_placed_and_all_finish():
    random = Random(3)
    async with Leading(gpu_node("a"), gpu_node("b")) as cluster:
        never_partial(cluster)
        names = [f"gang-{number}" for number in range(60)]
        cluster.submit(*(gpu_gang(name, random.randint(1, 8)) for name in names))

        for _ in range(400):
            await cluster.settle()
            running = [alloc for name in names for alloc in cluster.live(name)]
            held = [(alloc.node_id, device) for alloc in running for device in alloc.resources.devices]
            assert len(held) == len(set(held)) == len(running)
            for alloc in running:
                if random.random() < 0.5:
                    cluster.report(alloc, "complete")

        assert {cluster.summary(name).run.outcome for name in names} == {"succeeded"}
        assert {alloc.client_status for name in names for alloc in cluster.allocs(name)} == {"complete"}


async def small_jobs_keep_coming(cluster, seconds, small=None, job_s=7):
    """Enough to keep every node busy. Gives the second at which the gang started, if it did."""
    small = small or (lambda name: batch_job(batch_group(memory_mb=NODE_MB // 4), name=name))
    for second in range(seconds):
        cluster.submit(*(small(f"small-{cluster.state.index}-{n}") for n in range(2)))
        await cluster.settle()
        if cluster.live():
            return second
        for alloc in list(cluster.state.allocs.by_id.values()):
            is_due = cluster.clock.time_ns() - alloc.create_time > job_s * SECOND
            if alloc.live and alloc.job.id.startswith("small") and is_due:
                cluster.report(alloc, "complete")
    return None


@pytest.mark.parametrize("election", [False, True])
@virtual_time
async def test_n4_a_large_gang_starts_within_its_wait_and_the_life_of_what_runs(election):
    async with Leading(make_node("a"), make_node("b"), gang_wait_s=30) as cluster:
        await small_jobs_keep_coming(cluster, 3)
        cluster.submit(whole_nodes(3, "hopeless"), whole_nodes(2), whole_nodes(2, "younger"))

        assert await small_jobs_keep_coming(cluster, 25) is None
        if election:
            await cluster.elect()
        assert 5 <= await small_jobs_keep_coming(cluster, 100) <= 5 + 7 + 2

        for name in ("web", "younger"):
            assert len(cluster.live(name)) == 2
            for alloc in cluster.live(name):
                cluster.report(alloc, "complete")
            await cluster.settle()
        assert sum(alloc.live for alloc in cluster.state.allocs.by_id.values()) == 8


@virtual_time
async def test_a_reservation_goes_down_to_cores_and_gpus_on_one_numa_node():
    async with Leading(gpu_node("a"), gang_wait_s=10) as cluster:
        await small_jobs_keep_coming(cluster, 6, lambda name: gpu_gang(name, 1))
        cluster.submit(gpu_gang("web", 2, each=4, cores=6))

        assert await small_jobs_keep_coming(cluster, 100, lambda name: gpu_gang(name, 1)) <= 10 + 7 + 2


@virtual_time
async def test_only_what_the_gang_needs_is_reserved_and_not_from_a_higher_priority():
    def quarter(name, **fields):
        return batch_job(batch_group(memory_mb=NODE_MB // 4), name=name, **fields)

    async with Leading(make_node("a"), gang_wait_s=5) as cluster:
        cluster.submit(batch_job(batch_group(memory_mb=NODE_MB // 4 + 1), name="long"))
        cluster.submit(gang(batch_group(count=3, memory_mb=NODE_MB // 4)))
        await cluster.settle(6)

        cluster.submit(quarter("equal"), quarter("urgent", priority=51))
        await cluster.settle()
        assert (len(cluster.live("equal")), len(cluster.live("urgent"))) == (0, 1)
        tries = len(cluster.plans())
        await cluster.settle(60)
        assert len(cluster.plans()) == tries

        cluster.do(StopJob("default", "web"))
        await cluster.settle()
        assert len(cluster.live("equal")) == 1


@virtual_time
async def test_nothing_is_reserved_for_a_gang_that_services_leave_no_room_for():
    async with Leading(make_node("a"), make_node("b"), gang_wait_s=5) as cluster:
        cluster.submit(make_job("service"), whole_nodes(2))
        await cluster.settle(20)

        cluster.submit(batch_job(batch_group(count=7, memory_mb=NODE_MB // 4), name="small"))
        await cluster.settle()

        assert len(cluster.live("small")) == 7


@virtual_time
async def test_a_waiting_gang_is_not_tried_again_until_all_of_it_could_fit():
    async with Leading(*map(make_node, "abcd"), gang_wait_s=1000) as cluster:
        cluster.submit(batch_job(batch_group(count=4, memory_mb=NODE_MB), name="before"), whole_nodes(4))
        await cluster.settle()
        tries = len(cluster.plans())

        for alloc in cluster.live("before"):
            cluster.report(alloc, "complete")
            await cluster.settle()

        assert (len(cluster.live()), len(cluster.plans())) == (4, tries + 1)


@virtual_time
async def test_an_election_does_not_give_the_reservation_away():
    async with Leading(make_node("a"), make_node("b"), gang_wait_s=5) as cluster:
        cluster.submit(long_job(), whole_nodes(2))
        await cluster.settle(6)
        await cluster.depose()
        cluster.submit(batch_job(batch_group(), name="small"))

        await cluster.elect()
        await cluster.settle()

        assert cluster.live("small") == []


@virtual_time
async def test_a_job_that_occupies_the_reservation_may_finish():
    """Its server runs until its clients have succeeded, and they need the room."""
    groups = batch_group("server"), batch_group("client", count=2, parallelism=1)
    async with Leading(make_node("a"), gang_wait_s=5) as cluster:
        cluster.submit(batch_job(*groups, name="sitter", success_policy=SuccessPolicy("all", ("client",))))
        cluster.submit(whole_nodes(1))
        await cluster.settle(6)

        for _ in range(2):
            cluster.report(cluster.live("sitter")[0], "complete")
            await cluster.settle()

        assert (cluster.summary("sitter").run.outcome, len(cluster.live())) == ("succeeded", 1)


@virtual_time
async def test_sending_a_waiting_gang_again_does_not_restart_its_wait():
    async with Leading(make_node("a"), make_node("b"), gang_wait_s=10) as cluster:
        cluster.submit(long_job())
        for _ in range(3):
            cluster.submit(whole_nodes(2))
            await cluster.settle(4)

        cluster.submit(batch_job(batch_group(), name="small"))
        await cluster.settle()

        assert cluster.live("small") == []


@virtual_time
async def test_a_new_version_of_a_waiting_gang_gives_up_the_reservation_of_the_old_one():
    async with Leading(make_node("a"), make_node("b"), gang_wait_s=10) as cluster:
        cluster.submit(long_job(), whole_nodes(2))
        await cluster.settle(11)
        cluster.submit(batch_job(batch_group(), name="small"))
        await cluster.settle()
        assert cluster.live("small") == []

        cluster.submit(whole_nodes(3))
        await cluster.settle()

        assert len(cluster.live("small")) == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_success_counts_when_it_is_reported_with_a_failure(order):
    machine = Machine(make_node("a"))
    machine.run(gang(batch_group("l"), batch_group("w"), success_policy=SuccessPolicy("all", ("l",))))
    launcher, worker = machine.live()
    reports = AllocReport(launcher.id, "complete"), AllocReport(worker.id, "failed")

    machine.do(ReportAllocs("a", SECRET, reports[::order]))

    assert machine.summary().run.outcome == "succeeded"


def test_a_group_of_none_is_no_success():
    machine = Machine(make_node("a"))
    machine.run(gang(batch_group("none", count=0), batch_group(count=2), success_policy=SuccessPolicy("any")))

    machine.report(machine.live()[0], "failed")

    assert machine.summary().run.outcome == "failed"


def test_nodes_are_told_not_to_restart_a_members_main_task_alone():
    policy = RestartPolicy(attempts=3, mode="delay")
    sidecar = make_task("log", restart_policy=policy, lifecycle=Lifecycle("prestart", sidecar=True))
    group = batch_group(tasks=(make_task(restart_policy=policy), sidecar))
    machine = Machine(make_node("a"))
    machine.run(gang(group))
    machine.run(batch_job(group, name="plain"))

    def restart_delays(job):
        tasks = alloc_view(machine.state.nodes, *machine.live(job))["Job"].task_groups[0].tasks
        return [RestartBudget(0).spend(task.restart_policy, 0, 0) for task in tasks]

    assert (restart_delays("web"), restart_delays("plain")) == ([None, 15], [15, 15])


@pytest.mark.parametrize("backoff_limit", [0, 1])
def test_a_member_that_is_stopped_for_a_peers_failure_is_not_counted_as_complete(backoff_limit):
    machine = Machine(make_node("a"))
    machine.run(gang(batch_group(count=3, backoff_limit=backoff_limit)))
    done, failed, stopped = machine.live()

    for alloc, end in ((done, "complete"), (failed, "failed"), (stopped, "complete"), (stopped, "complete")):
        machine.report(alloc, end)

    assert machine.summary().summary["g"] == GroupSummary(complete=1, failed=1)
    assert machine.state.allocs[stopped.id].client_description.startswith("Stopped with its gang")


def test_a_gang_meets_at_a_port_that_nothing_else_on_its_first_node_has():
    machine = Machine(make_node("a", resources={"min_dynamic_port": 20_000, "max_dynamic_port": 20_003}))
    machine.state.feature_level = 2
    machine.run(make_job("service", static=(20_001,)))
    machine.run(batch_job(batch_group(count=2), name="one", gang=True))
    machine.run(batch_job(batch_group(dynamic=1), name="two", gang=True))

    first, second = machine.live("one")
    assert first.master_port == second.master_port == first.resources.ports[0].value
    assert not second.resources.ports
    assert sorted(*machine.state.usage["a"].ports.values()) == [20_000, 20_001, 20_002, 20_003]
