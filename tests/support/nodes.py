"""What nodes would report to a `Leading` cluster, and jobs that are rolled out."""

from msgspec.structs import replace

from corral.fsm.commands import AllocReport, ReportAllocs
from corral.fsm.records.allocation import DeploymentStatus, TaskEvent, TaskState, pack_task_states
from corral.fsm.records.policies import MigrateStrategy, UpdateStrategy
from support.builders import SECRET, make_job


def rolling_job(release=0, *, name="web", count=3, memory_mb=256, job=None, **update):
    """Each `release` needs new allocations."""
    made = make_job(name, count=count, memory_mb=memory_mb, meta={"release": str(release)}, **(job or {}))
    policies = {"update": UpdateStrategy(**update), "migrate": MigrateStrategy()}
    return replace(made, task_groups=(replace(made.task_groups[0], **policies),))


def releases(allocs):
    return [int(alloc.job.meta["release"]) for alloc in allocs]


async def judge(cluster, *allocs, healthy=True):
    for alloc in allocs:
        report = AllocReport(alloc.id, "running", deployment_status=DeploymentStatus(healthy))
        cluster.do(ReportAllocs(alloc.node_id, SECRET, (report,)))
    await cluster.settle()


async def judge_all_healthy(cluster, name="web"):
    """Round after round, as long as there are new ones."""
    await cluster.settle()
    while unjudged := [alloc for alloc in cluster.live(name) if alloc.healthy is None]:
        await judge(cluster, *unjudged)


async def crash(cluster, alloc, exit_code):
    """It has used up its restarts."""
    ended = TaskEvent(type="Terminated", display_message=f"Exit Code: {exit_code}")
    states = pack_task_states({"t": TaskState("dead", failed=True, events=(ended,))})
    cluster.do(ReportAllocs(alloc.node_id, SECRET, (AllocReport(alloc.id, "failed", "", states),)))
    await cluster.settle()


async def confirm_stops(cluster):
    for alloc in list(cluster.state.allocs.by_id.values()):
        if not alloc.live and not alloc.ended:
            cluster.report(alloc, "complete")
    await cluster.settle()
