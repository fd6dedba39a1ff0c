"""The agent's HTTP application: its routes, and how a request reaches its handler."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import Enum, auto
from functools import partial

from aiohttp import web

from corral.client.errors import NotRunning
from corral.client.routes import control, disks, files, logs, metadata, metrics, sessions, stats
from corral.client.routes.call import AgentCall
from corral.client.routes.cluster import is_for_the_cluster, to_servers
from corral.client.routes.context import RouteContext
from corral.config.tls import Tls
from corral.config.values import Address
from corral.fsm.commands import Refused
from corral.web.bodies import read_body
from corral.web.monitor import stream_own_log
from corral.web.origins import check_origin
from corral.web.relay import MAX_RELAYED_BODY_BYTES, NODE_HEADER, describe_node
from corral.web.replies import HttpError, error_reply, text_reply
from corral.web.router import Route, Router
from corral.web.serving import Application, serving


class AgentPermission(Enum):
    OPEN = auto()
    DELEGATED = auto()  # whatever the servers ask of a caller of the same route
    BY_HANDLER = auto()


OPEN, DELEGATED, BY_HANDLER = AgentPermission

ROUTES: tuple[Route[AgentCall, AgentPermission], ...] = (
    Route("GET", "/v1/agent/health", control.health, OPEN),
    Route("GET", "/v1/agent/self", control.describe_agent, DELEGATED),
    Route("GET", "/v1/agent/monitor", stream_own_log, DELEGATED),
    Route("GET", "/v1/metrics", metrics.metrics, OPEN),
    Route("GET", "/v1/client/fs/logs/{id}", logs.read_logs, DELEGATED),
    Route("GET", "/v1/client/fs/ls/{id}", files.list_directory, DELEGATED),
    Route("GET", "/v1/client/fs/stat/{id}", files.describe, DELEGATED),
    Route("GET", "/v1/client/fs/cat/{id}", files.read_whole, DELEGATED),
    Route("GET", "/v1/client/fs/readat/{id}", files.read_part, DELEGATED),
    Route("GET", "/v1/client/fs/stream/{id}", files.stream, DELEGATED),
    Route("GET", "/v1/client/allocation/{id}/stats", stats.of_alloc, DELEGATED),
    Route("GET", "/v1/client/allocation/{id}/checks", control.checks, DELEGATED),
    Route("PUT", "/v1/client/allocation/{id}/restart", control.restart, DELEGATED),
    Route("PUT", "/v1/client/allocation/{id}/signal", control.send_signal, DELEGATED),
    Route("GET", "/v1/client/allocation/{id}/gc", control.collect_one, DELEGATED),
    Route("PUT", "/v1/client/allocation/{id}/gc", control.collect_one, DELEGATED),
    Route("GET", "/v1/client/allocation/{id}/exec", sessions.run_command, BY_HANDLER),
    Route("GET", "/v1/client/allocation/{id}/disk", disks.give, BY_HANDLER),
    Route("GET", "/v1/client/metadata", metadata.read, DELEGATED),
    Route("PUT", "/v1/client/metadata", metadata.apply, DELEGATED),
    Route("GET", "/v1/client/stats", stats.of_node, DELEGATED),
    Route("GET", "/v1/client/gc", control.collect_all, DELEGATED),
    Route("PUT", "/v1/client/gc", control.collect_all, DELEGATED),
)
ROUTER = Router(ROUTES)


@asynccontextmanager
async def serve_http(agent: RouteContext, address: Address, tls: Tls | None = None) -> AsyncIterator[None]:
    """Serves the agent's routes while the block lasts. Raises OSError if it cannot bind."""
    https, own_id = tls.https if tls else None, {NODE_HEADER: agent.node.id}
    async with serving(application(agent), address.host, address.port, https, own_id):
        yield


def application(agent: RouteContext) -> Application:
    return partial(_answer, agent)


async def _answer(agent: RouteContext, request: web.BaseRequest) -> web.StreamResponse:
    try:
        check_origin(request)
        if agent.servers and is_for_the_cluster(agent, request, ROUTER):
            return await to_servers(agent, agent.servers, request)
        route, path_id = ROUTER.find(request.method, request.rel_url.raw_path)
        call = AgentCall(agent, request, path_id, await read_body(request, MAX_RELAYED_BODY_BYTES))
        call.check_addressee(request.headers.get(NODE_HEADER) or call.text("node_id"))
        if route.permission is not DELEGATED:
            return await route.handler(call)
        async with agent.authorizer.guarding(request, call.body, query=call.audited_query()):
            return await route.handler(call)
    except (HttpError, Refused) as error:
        return error_reply(request, error)
    except NotRunning as error:
        return text_reply(409, str(error))
    except OSError as error:
        return text_reply(500, f"{describe_node(agent.node)}: {error.strerror or error}")
