"""The agent's own HTTP routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from corral.client.agent import Agent
from corral.config.values import Address


@asynccontextmanager
async def serve_http(agent: Agent, address: Address) -> AsyncIterator[None]:
    """Raises OSError if the address cannot be bound."""

    async def health(_: web.Request) -> web.Response:
        ok = agent.connected
        body = {"client": {"ok": ok, "message": "ok" if ok else "not in touch with the servers"}}
        return web.json_response(body, status=200 if ok else 500)

    app = web.Application()
    app.router.add_get("/v1/agent/health", health)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, address.host, address.port).start()
        yield
    finally:
        await runner.cleanup()
