"""A node's standing with the servers: it claims its place, registers, and keeps it by heartbeats."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from corral.client.errors import AgentError, Forgotten
from corral.client.node.membership import NodeMembership
from corral.client.servers import TIMEOUT_S, ServerReply, Servers
from corral.fsm.records.base import SECOND, Record
from corral.fsm.records.node import Node

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_COMPLAIN_EVERY_S = 30.0
UNKNOWN_NODE = (403, 404)  # the answers at `own_work_path`, with ACLs and without


class _LeaseReply(Record, frozen=True):
    heartbeat_ttl: int
    acl_enabled: bool = msgspec.field(default=False, name="ACLEnabled")


class Lease:
    """Keeps a node registered, however long that takes. Raises AgentError if its own servers refuse it."""

    def __init__(
        self,
        servers: Servers,
        membership: NodeMembership,
        *,
        node: Callable[[], Node],
        has_work: Callable[[], bool],
        on_acl_state: Callable[[bool], None],
    ) -> None:
        """`on_acl_state` is told whether the servers have ACLs."""
        self._servers = servers
        self._membership = membership
        self._node = node
        self._has_work = has_work
        self._on_acl_state = on_acl_state
        self._ttl_s, self._ends_at = 0.0, asyncio.get_running_loop().time()
        self._quiet_until = 0.0
        self._registering = asyncio.Lock()  # or an older description could land after a newer

    @property
    def is_valid(self) -> bool:
        """Whether the servers still count on this node."""
        return asyncio.get_running_loop().time() < self._ends_at

    @property
    def lapsed_s(self) -> float:
        """For how long it has not been valid. Before the first answer, that counts from the agent's start."""
        return max(0.0, asyncio.get_running_loop().time() - self._ends_at)

    async def claim(self) -> ServerReply:
        """Returns once servers of the node's own cluster have no objection to this run of the agent."""
        while not self._is_own_cluster(answer := await self._beat(TIMEOUT_S)):
            await asyncio.sleep(_RETRY_S)
        return answer

    async def register(self) -> None:
        async with self._registering:
            while True:
                beat = await self.claim()
                node = replace(self._node(), run_id=self._membership.run_id)
                answer = await self._servers.call("PUT", "/v1/nodes", {"Node": node}, from_any_cluster=True)
                if answer.cluster_id == self._membership.cluster_id:
                    break
                await asyncio.sleep(_RETRY_S)
        if answer.status == 409:
            raise self._membership.note_refusal()
        if (beat.status, answer.status) == (404, 403) and self._has_work() and await self._is_unknown():
            raise Forgotten(f"{_refused(answer)}. They no longer know it, so its tasks are stopped")
        if answer.status != 200:
            raise _refused(answer)
        self._renew(answer)
        log.info("%(name)s is registered as node %(node)s", {"name": node.name, "node": node.id})

    async def keep(self) -> None:
        """Sends heartbeats, and returns if the node must register again."""
        registered_with = self._membership.cluster_id
        while self._membership.cluster_id == registered_with:
            await asyncio.sleep(self._ttl_s / 3)
            # Short enough to leave a frozen server and reach another within the lease.
            while not self._is_own_cluster(answer := await self._beat(min(self._ttl_s / 3, TIMEOUT_S))):
                await asyncio.sleep(_RETRY_S)
            if answer.status == 404:
                log.warning("the servers do not know this node, or this run of its agent")
                return
            if answer.status == 200:
                self._renew(answer)
            else:
                log.error("the servers refuse this node's heartbeat: %(error)s", {"error": answer.text})

    async def _beat(self, timeout_s: float) -> ServerReply:
        node, membership = self._node(), self._membership
        body = {"SecretID": node.secret_id, "RunID": membership.run_id, "EndedRunID": membership.ended_run_id}
        path = f"/v1/node/{node.id}/heartbeat"
        answer = await self._servers.call("PUT", path, body, timeout_s=timeout_s, from_any_cluster=True)
        if answer.status == 409:
            raise self._membership.note_refusal()
        return answer

    async def _is_unknown(self) -> bool:
        """Whether the servers lack the node. A heartbeat also gets 404 if only this run is new to them."""
        path = own_work_path(self._node().id)
        return (await self._servers.call("GET", path, headers=self._servers.proof)).status in UNKNOWN_NODE

    def _is_own_cluster(self, answer: ServerReply) -> bool:
        """Whether a heartbeat was answered by the node's own cluster. If not, the next goes elsewhere."""
        membership, theirs = self._membership, answer.cluster_id
        if theirs != membership.cluster_id:
            membership.follow_operator()
        if theirs == membership.cluster_id:
            return True
        # Servers that know the node as it is hold its history, as after an upgrade or from an older archive.
        is_free = not (membership.cluster_id or self._has_work())
        if theirs and (answer.status == 200 or (answer.status == 404 and is_free)):
            log.info("this node belongs to cluster %(cluster)s", {"cluster": theirs})
            membership.cluster_id = theirs
            membership.save()
            return True
        if is_free:
            raise _refused(answer)
        self._complain(answer)
        self._servers.avoid(answer.url)
        return False

    def _complain(self, answer: ServerReply) -> None:
        if (now := asyncio.get_running_loop().time()) < self._quiet_until:
            return
        self._quiet_until = now + _COMPLAIN_EVERY_S
        own, theirs = self._membership.cluster_id, answer.cluster_id
        if not own:
            cause = "does not know this node, which was purged or long away, or else is of another cluster"
        elif theirs:
            cause = f"is of cluster {theirs}, and this node belongs to cluster {own}"
        else:
            cause = f"has no cluster id, and this node belongs to cluster {own}"
        join = f"corral node join --data-dir {self._membership.data_dir} {theirs}"
        log.error(
            "%(url)s %(cause)s. It keeps its tasks, and takes no orders from there. If those are the wrong "
            "servers, correct `servers`; if they were emptied, restore their archive%(or_join)s",
            {
                "url": answer.url,
                "cause": cause,
                "or_join": theirs and f". To join them, which ends its tasks: {join}",
            },
        )

    def _renew(self, answer: ServerReply) -> None:
        try:
            reply = msgspec.json.decode(answer.body, type=_LeaseReply)
        except msgspec.DecodeError as error:
            raise AgentError(f"an address in `servers` does not answer as a corral server: {error}") from None
        self._ttl_s = reply.heartbeat_ttl / SECOND
        self._ends_at = asyncio.get_running_loop().time() + self._ttl_s
        self._membership.save()
        self._on_acl_state(reply.acl_enabled)


def own_work_path(node_id: str) -> str:
    """Where a node lists its allocations, which takes only its own secret."""
    return f"/v1/node/{node_id}/allocations?namespace=*&compact=true"


def _refused(answer: ServerReply) -> AgentError:
    return AgentError(f"the servers refuse to register this node: {answer.text}")
