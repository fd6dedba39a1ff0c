import asyncio
import signal

from support.agent_bench import shell
from support.processes import Cluster, eventually, is_running


async def submit(cluster, name, script, kind="batch"):
    group = {"Name": "g", "Tasks": [shell("t", script, Resources={"CPU": 10, "MemoryMB": 16})]}
    await cluster.call("PUT", "/v1/jobs", {"Job": {"ID": name, "Type": kind, "TaskGroups": [group]}})


async def reaches(cluster, job, status):
    async def found():
        return [a for a in await cluster.get(f"/v1/job/{job}/allocations") if a["ClientStatus"] == status]

    return (await eventually(found, f"{job} to be {status}"))[0]


async def test_a_killed_agent_takes_its_tasks_along_and_repeats_none(tmp_path):
    runs, pids = tmp_path / "runs", tmp_path / "pids"
    async with Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "open-sesame"}) as cluster:
        agent = await cluster.add_client()
        await submit(cluster, "once", f'echo ran >> "{runs}"')
        await submit(cluster, "daemon", f'sleep 600 & echo $$ $! >> "{pids}"; wait', "service")
        await reaches(cluster, "once", "complete")
        running = await reaches(cluster, "daemon", "running")
        started = await eventually(lambda: pids.exists() and pids.read_text().split())

        await agent.kill(signal.SIGKILL)
        await eventually(lambda: not any(is_running(int(pid)) for pid in started), "the tasks to die")
        await agent.start()

        assert (await reaches(cluster, "daemon", "failed"))["ID"] == running["ID"]
        await submit(cluster, "later", "true")
        await reaches(cluster, "later", "complete")
        assert (runs.read_text(), pids.read_text().split()) == ("ran\n", started)
        assert len(await cluster.get("/v1/nodes")) == 1

        assert await agent.kill(signal.SIGINT) == 0
        agent.env["CORRAL_JOIN_KEY"] = "wrong"
        agent.spawn()
        assert await agent.wait() == 1
        assert "Error: the servers refuse to register this node: Permission denied" in agent.log
        assert "Traceback" not in agent.log


async def test_a_node_works_on_whichever_server_dies(tmp_path):
    async with Cluster(tmp_path) as cluster:
        agent = await cluster.add_client()
        await submit(cluster, "steady", "exec sleep 600", "service")
        steady = await reaches(cluster, "steady", "running")

        for server in cluster.servers:
            await asyncio.gather(*(each.start() for each in cluster.servers if not each.running))
            await server.kill(signal.SIGKILL)
            await submit(cluster, server.name, "true")
            await reaches(cluster, server.name, "complete")

        [alloc] = await cluster.get("/v1/job/steady/allocations")
        assert (alloc["ID"], alloc["ClientStatus"]) == (steady["ID"], "running")
        assert await agent.kill(signal.SIGTERM) == 0
        failed = await cluster.get(f"/v1/allocation/{steady['ID']}")
        assert (failed["ClientStatus"], failed["TaskStates"]["t"]["Failed"]) == ("failed", True)
