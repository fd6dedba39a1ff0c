import asyncio
import contextlib
from collections import Counter
from itertools import count

import aiohttp

from support.processes import Cluster, HttpError, eventually
from support.wire import job_json, node_json


async def test_killing_the_leader_under_load_loses_nothing_and_doubles_nothing(tmp_path):
    acknowledged = []
    numbers = count()

    async def submit_to(server):
        while True:
            name = f"job-{next(numbers)}"
            with contextlib.suppress(aiohttp.ClientError, HttpError):
                await server.call("PUT", "/v1/jobs", {"Job": job_json(name, count=3)})
                acknowledged.append(name)
            await asyncio.sleep(0.001)

    async def all_scheduled():
        return not await cluster.get("/v1/evaluations?status=pending")

    async with Cluster(tmp_path, heartbeat_ttl="1h") as cluster:
        for number in range(20):
            await cluster.call("PUT", "/v1/nodes", {"Node": node_json(f"node-{number}")})
        await cluster.call("PUT", "/v1/jobs", {"Job": job_json("waiting", Datacenters=["late"])})
        await eventually(lambda: cluster.get("/v1/evaluations?status=blocked"))

        load = [asyncio.create_task(submit_to(server)) for server in cluster.servers * 4]
        await eventually(lambda: len(acknowledged) >= 200)
        await (await cluster.leader()).kill()
        before = len(acknowledged)
        await eventually(lambda: len(acknowledged) >= before + 200)
        for task in load:
            task.cancel()
        await eventually(all_scheduled)

        placed = Counter(alloc["Name"] for alloc in await cluster.get("/v1/allocations"))
        assert {f"{name}.g[{index}]" for name in acknowledged for index in range(3)} <= set(placed)
        assert set(placed.values()) == {1} and "waiting.g[0]" not in placed

        await cluster.call("PUT", "/v1/nodes", {"Node": node_json("late", Datacenter="late")})
        (alloc,) = await eventually(lambda: cluster.get("/v1/job/waiting/allocations"))
        assert alloc["NodeName"] == "late"
