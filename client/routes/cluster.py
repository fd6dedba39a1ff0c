"""Lets a node's own port stand in for a server's, since tasks and tools call the API on their own machine."""

from typing import Any

from aiohttp import web

from corral.client.allocdir.directory import AllocDir
from corral.client.passing_on import pass_on
from corral.client.routes.call import ALLOC_ID
from corral.client.routes.context import RouteContext
from corral.client.servers import Servers
from corral.web.headers import FORWARDED_HEADER, USER_HEADER
from corral.web.relay import NODE_HEADER
from corral.web.replies import HttpError
from corral.web.router import Router


def is_for_the_cluster(agent: RouteContext, request: web.BaseRequest, own: Router[Any, Any]) -> bool:
    """Whether a request is for a route that only servers have, a server, another node, or its allocation."""
    path = request.rel_url.raw_path
    if NODE_HEADER in request.headers or not path.startswith(("/v1/", "/.well-known/")):
        return False  # the first is from a server, which would only send it back
    try:
        _, alloc_id = own.find(request.method, path)
    except HttpError as error:
        return error.status == 404
    if ALLOC_ID.fullmatch(alloc_id) and "Upgrade" not in request.headers:
        return not (agent.allocations.running(alloc_id) or AllocDir(agent.data_dir, alloc_id).root.is_dir())
    return bool(request.query.get("server_id")) or request.query.get("node_id", "") not in ("", agent.node.id)


async def to_servers(agent: RouteContext, servers: Servers, request: web.BaseRequest) -> web.StreamResponse:
    if agent.is_exposed and not agent.authorizer.acl_enabled:
        raise HttpError(
            403,
            "Permission denied: without ACLs, a node beyond loopback passes the API on only if `insecure`",
        )
    user = request.headers.get(USER_HEADER, "")
    said = {USER_HEADER: user} if user and user.isascii() and user.isprintable() else {}
    return await pass_on(servers, request, {FORWARDED_HEADER: request.remote or "", **said})
