"""Keeps many simulated nodes up."""

import asyncio
from collections.abc import Iterable, Sequence

import aiohttp

from corral.client.servers import Servers
from corral.client.simulated.node import BATCH_RUNS_S, SimulatedNode
from corral.fsm.records.node import Node

REGISTERING_AT_ONCE = 32


async def run_fleet(
    nodes: Iterable[Node],
    urls: Sequence[str],
    join_key: str | None = None,
    *,
    take_work: bool = True,
    batch_runs_s: float = BATCH_RUNS_S,
) -> None:
    """Until it is cancelled. Each node that takes work holds one connection. Raises ExceptionGroup."""
    turns = asyncio.Semaphore(REGISTERING_AT_ONCE)

    async def run(node: SimulatedNode) -> None:
        async with turns:
            await node.register()
        if take_work:
            fleet.create_task(node.work())
        await node.heartbeat()

    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        ) as http,
        asyncio.TaskGroup() as fleet,
    ):
        for node in nodes:
            fleet.create_task(
                run(SimulatedNode(node, Servers(http, urls, join_key, node.secret_id), batch_runs_s))
            )
