"""Keeps many simulated nodes up."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

import aiohttp

from corral.client.servers import ServerReply, Servers
from corral.client.simulated.node import BATCH_RUNS_S, SimulatedNode
from corral.fsm.records.node import Node
from corral.web.pacer import RequestPacer

REGISTERING_AT_ONCE = 32
REPORTING_AT_ONCE = 96
# One plan can bring news to thousands of nodes. If all acted on it in one turn, heartbeats would wait.
LISTS_PER_TURN = 8


class _InTurn(Servers):
    """Limits the calls in flight, so that reports do not take all the connections that heartbeats need."""

    def __init__(self, turns: asyncio.Semaphore, *args: Any) -> None:
        super().__init__(*args)
        self._turns = turns

    async def call(self, *args: Any, **options: Any) -> ServerReply:
        async with self._turns:
            return await super().call(*args, **options)


async def run_fleet(
    nodes: Iterable[Node],
    urls: Sequence[str],
    join_key: str | None = None,
    *,
    take_work: bool = True,
    batch_runs_s: float = BATCH_RUNS_S,
) -> None:
    """Runs nodes until cancelled. Each that takes work holds one connection. Raises ExceptionGroup."""
    turns, reporting = asyncio.Semaphore(REGISTERING_AT_ONCE), asyncio.Semaphore(REPORTING_AT_ONCE)
    pacer = RequestPacer(LISTS_PER_TURN)

    async def run(node: SimulatedNode) -> None:
        async with turns:
            await node.register()
        if take_work:
            fleet.create_task(node.work(pacer))
        await node.heartbeat()

    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        ) as http,
        asyncio.TaskGroup() as fleet,
    ):
        for node in nodes:
            servers = Servers(http, urls, join_key, node.secret_id)
            report_to = _InTurn(reporting, http, urls, join_key, node.secret_id)
            fleet.create_task(run(SimulatedNode(node, servers, report_to, batch_runs_s)))
