"""Finds the way to a node: its tunnel to this server or to another, or else its own address.

A node keeps one tunnel, to any server. Nothing is stored about where, so nothing can be out of date: a
server that lacks it asks the others, and carries its request through the one that has it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from corral.config.tls import Tls
from corral.fsm.levels import TUNNEL_LEVEL
from corral.fsm.records.node import Node
from corral.server.membership import Peer
from corral.server.server import Server
from corral.web import tunnel as tunnel_limits
from corral.web.headers import JOIN_KEY_HEADER
from corral.web.relay import SIGNATURE_HEADER, NodeLink, open_link, signature
from corral.web.replies import HttpError
from corral.web.sockets import connected
from corral.web.tunnel import MAX_MESSAGE_BYTES, Tunnel

IDLE_S = 90.0  # longer than a node's, so that only the node pings
RETURN_S = 3.0  # that a node is given to open a tunnel again, as after its server has died
_LOOK_AGAIN_S = 0.2


class Tunnels:
    def __init__(self, server: Server, tls: Tls | None = None, join_key: str | None = None) -> None:
        self._server, self._tls, self._join_key = server, tls, join_key
        self._held: dict[str, tuple[Node, Tunnel]] = {}  # each with its node as that was at the opening

    async def hold(self, node: Node, tunnel: Tunnel) -> None:
        """Runs a node's tunnel until it ends, or the node opens another."""
        if earlier := self._held.get(node.id):
            earlier[1].close()
        self._held[node.id] = entry = node, tunnel
        try:
            await tunnel.run()
        finally:
            if self._held.get(node.id) is entry:
                del self._held[node.id]

    async def own(self, node: Node) -> Tunnel | None:
        """Returns this server's tunnel to the agent that holds the node now, if that answers."""
        if not (held := self._held.get(node.id)):
            return None
        opener, tunnel = held
        if (opener.digest, opener.run_id) != (node.digest, node.run_id):
            tunnel.close()
        return tunnel if await tunnel.answers() else None

    @asynccontextmanager
    async def link_to(self, node: Node) -> AsyncIterator[NodeLink]:
        """Gives a way to send requests to a node, for as long as the block lasts. Raises HttpError."""
        async with AsyncExitStack() as stack:
            tunnel = await self._find(node, stack) if (node.agent_level or 0) >= TUNNEL_LEVEL else None
            yield await stack.enter_async_context(open_link(self._server.opened(node), self._tls, tunnel))

    async def _find(self, node: Node, stack: AsyncExitStack) -> Tunnel | None:
        now = asyncio.get_running_loop().time
        deadline = now() + RETURN_S
        while True:
            is_last = now() >= deadline
            node = self._server.state.nodes.get(node.id, node)  # its agent may have restarted meanwhile
            if tunnel := await self.own(node):
                return tunnel
            for peer in await self._server.membership.peers():
                if peer.address != self._server.address and (
                    tunnel := await self._through(peer, node, stack)
                ):
                    return tunnel
            if is_last:
                return None
            await asyncio.sleep(_LOOK_AGAIN_S)

    async def _through(self, peer: Peer, node: Node, stack: AsyncExitStack) -> Tunnel | None:
        """Opens a tunnel to another server, which joins it to the node's. Returns None if it has none."""
        if (http := peer.http_address) is None:
            return None
        path = f"/v1/node/{node.id}/relay"
        headers = {SIGNATURE_HEADER: signature(self._server.opened(node), "GET", path, b"")}
        headers |= {JOIN_KEY_HEADER: self._join_key} if self._join_key else {}
        connector = aiohttp.TCPConnector(ssl=self._tls.to_peer if self._tls else True)
        async with AsyncExitStack() as opening:
            session = await opening.enter_async_context(aiohttp.ClientSession(connector=connector))
            try:
                async with asyncio.timeout(tunnel_limits.PATIENCE_S + 1):
                    url = http.url_with(tls=self._tls is not None) + path
                    websocket = await opening.enter_async_context(
                        connected(session, url, headers, max_message_bytes=MAX_MESSAGE_BYTES)
                    )
            except HttpError as refusal:
                if refusal.status == 429:
                    raise
                return None
            except (aiohttp.ClientError, OSError):
                return None
            tunnel = Tunnel(websocket, idle_s=IDLE_S)
            opening.push_async_callback(asyncio.wait, [asyncio.create_task(tunnel.run())])
            opening.callback(tunnel.close)
            stack.push_async_exit(opening.pop_all())
            return tunnel
