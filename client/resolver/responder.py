"""The process that answers DNS on a node. It outlives the agent, since tasks have no other name server.

A task's other names are passed on to the node's own servers. Nobody else's are.
"""

import asyncio
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

import dns.exception
import dns.message
import dns.opcode
import dns.rcode
from dns.flags import Flag
from dns.rdataclass import RdataClass

from corral.client.keeper.service import DetachedService, run_detached
from corral.client.keeper.wire import KeeperReply, Stay
from corral.client.network.names import RESOLV_CONF, read_resolv_conf
from corral.client.resolver.transport import MAX_MESSAGE_BYTES, Served, pass_on
from corral.client.resolver.wire import Configure, Learn, Listener, Outlive, ResolverRequest
from corral.client.resolver.zone import Asker, Zone

UPSTREAM_TIMEOUT_S = 2.0  # for each of the node's servers
NEWCOMER_S = 2.0  # a container can ask before the agent has heard its address

_DATAGRAM_BYTES = 512, 1232  # the least and the most that a reply may take
_OTHERS_DOMAIN = "consul"  # which the node's own servers may know too


class Responder(DetachedService[ResolverRequest]):
    def __init__(self) -> None:
        super().__init__(ResolverRequest)
        self._zone = Zone()
        self._config = Configure([], {}, (), keeps_tasks_apart=True)
        self._served: dict[Listener, Served] = {}
        self._reconfigured = asyncio.Event()
        self._upstream = ""  # the last that answered
        self._ends_with_agent = False

    @property
    def is_busy(self) -> bool:
        has_tasks = self._config.containers or any(
            os.path.exists(each.network_namespace) for each in self._served
        )
        return bool(has_tasks or self._config.has_public_users) and not self._ends_with_agent

    def caller_left(self, request: ResolverRequest) -> None:
        if isinstance(request, Stay):
            self._ends_with_agent = request.then_kill_all
        super().caller_left(request)

    async def act(self, request: ResolverRequest) -> KeeperReply:
        match request:
            case Learn():
                self._zone.learn(request.instances, is_partial=request.is_partial)
            case Configure():
                return self._configure(request)
            case Outlive():
                await asyncio.Future()
        return KeeperReply()

    def _configure(self, config: Configure) -> KeeperReply:
        self._config, failures = config, {}
        self._reconfigured.set()
        self._reconfigured = asyncio.Event()
        for listener in self._served.keys() - config.listeners:
            self._served.pop(listener).close()
        for listener in set(config.listeners) - self._served.keys():
            try:
                self._served[listener] = Served(listener, partial(self._resolve, listener))
            except OSError as error:
                failures[listener.network_namespace or listener.host] = error.strerror or str(error)
        return KeeperReply(failures=failures)

    async def _resolve(self, listener: Listener, question: bytes, source: str, by_tcp: bool) -> bytes | None:
        try:
            query = dns.message.from_wire(question, question_only=False, keyring=False)
            reply = dns.message.make_response(query, our_payload=_DATAGRAM_BYTES[1])
        except (dns.exception.DNSException, ValueError):
            return None
        asker, is_task = await self._asker(listener, source)
        labels = query.question[0].name.labels if len(query.question) == 1 else ()
        domain = labels[-2].decode(errors="replace").lower() if labels[1:] else ""
        is_ours = domain in self._config.domains and query.question[0].rdclass == RdataClass.IN
        if asker is None or query.opcode() != dns.opcode.QUERY or not (is_ours or is_task):
            reply.set_rcode(dns.rcode.REFUSED)
        elif is_ours:
            reply.flags |= Flag.AA
            self._zone.answer(reply, asker)
        else:
            reply.set_rcode(dns.rcode.SERVFAIL)
        if is_task:
            reply.flags |= Flag.RA
            is_unknown = not is_ours or (domain == _OTHERS_DOMAIN and reply.rcode() != dns.rcode.NOERROR)
            if (
                is_unknown
                and reply.rcode() != dns.rcode.REFUSED
                and (passed := await self._pass_on(question, by_tcp))
            ):
                return passed
        least, most = _DATAGRAM_BYTES
        size = MAX_MESSAGE_BYTES if by_tcp else min(max(query.payload, least), most)
        return reply.to_wire(max_size=size, prefer_truncation=True)

    async def _asker(self, listener: Listener, source: str) -> tuple[Asker | None, bool]:
        """Returns who asks, unless that is a stranger on an engine's bridge, and whether it is a task."""
        namespace = listener.namespace
        if listener.is_gateway:
            with suppress(TimeoutError):
                async with asyncio.timeout(NEWCOMER_S):
                    while not (namespace := self._config.containers.get(source, "")):
                        await self._reconfigured.wait()
        if namespace:
            return Asker(namespace, self._config.keeps_tasks_apart), True
        return None if listener.is_gateway else Asker(), False

    async def _pass_on(self, question: bytes, by_tcp: bool) -> bytes | None:
        servers = read_resolv_conf(Path(RESOLV_CONF)).servers or ("127.0.0.1",)
        for server in sorted(servers, key=self._upstream.__ne__):
            with suppress(OSError, EOFError):
                async with asyncio.timeout(UPSTREAM_TIMEOUT_S):
                    reply = await pass_on(question, server, by_tcp=by_tcp)
                if reply[3:] and reply[3] & 0xF not in (dns.rcode.REFUSED, dns.rcode.SERVFAIL):
                    self._upstream = server
                    return reply
        return None


if __name__ == "__main__":
    run_detached(Responder)
