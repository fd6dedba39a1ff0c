"""Keeps a node agent up until it is told to stop."""

import asyncio
import gc
from contextlib import AsyncExitStack

import click

from corral.cli.daemon.lifetime import raise_open_file_limit, stop_requested
from corral.cli.daemon.listeners import secure_listeners
from corral.cli.terminal import describe, reporting
from corral.client.agent import Agent
from corral.client.errors import AgentError
from corral.client.routes.app import serve_http
from corral.config.logs import start_logging
from corral.config.settings import ClientSettings, SettingsError
from corral.config.tls import NODE_ROLE


def run_client(settings: ClientSettings) -> None:
    start_logging(settings.log_level, settings.log_format)
    raise_open_file_limit()
    with reporting(AgentError, SettingsError):
        asyncio.run(_serve(settings))


async def _serve(settings: ClientSettings) -> None:
    stop = stop_requested()
    tls = secure_listeners(settings, NODE_ROLE)
    async with AsyncExitStack() as running:
        agent = await running.enter_async_context(Agent.open(settings, tls))
        try:
            await running.enter_async_context(serve_http(agent.route_context, settings.http, tls))
        except OSError as error:
            raise click.ClickException(f"cannot listen on {settings.http}: {describe(error)}") from None
        gc.freeze()  # what is loaded by now stays, so no scan for cycles need look at it
        gc.set_threshold(10_000)  # what a short task makes is mostly gone by the next scan
        await agent.run(until=stop)
