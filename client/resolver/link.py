"""The agent's side of DNS: it tells the responder where to listen, and what the catalogue holds.

A node on which nobody could ask starts no responder, and does not follow the catalogue.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from corral.client.errors import AgentError
from corral.client.keeper.link import KeeperLink
from corral.client.linux.files import read_or_empty
from corral.client.resolver.wire import TASKS_ADDRESS, Configure, Instance, Learn, Listener, Outlive
from corral.client.servers import TIMEOUT_S, Servers
from corral.config.settings import ClientSettings

log = logging.getLogger(__name__)

_WAIT_S = 60
_PAUSE_S, _RETRY_S = 0.05, 5.0
_BYTES_PER_S = 500_000  # of the catalogue, so that many nodes do not swamp the servers while it churns
_FIRST_LIST_S = 2.0  # that a task waits for it

_INSTANCES = msgspec.json.Decoder(list[Instance])


class Resolver:
    def __init__(
        self, settings: ClientSettings, folder: Path, environ: Mapping[str, str], hold: Callable[[int], None]
    ) -> None:
        """`hold` gets the pid of each responder."""
        self.serves_tasks = settings.task_dns
        self.keeps_tasks_apart = settings.join_key is not None  # until the servers say if they have ACLs
        self._hold, self._gateways_file = hold, folder / "gateways"
        self._link = KeeperLink(
            folder,
            environ,
            tasks_end_with_agent=settings.on_exit == "stop",
            on_attach=self._note_responder,
            module="corral.client.resolver.responder",
        )
        self._domains = ("corral",) if settings.consul_address else ("corral", "consul")
        self._public = [Listener(*settings.dns)] if settings.dns else []
        self._gateways = set(read_or_empty(self._gateways_file).split())  # which running containers may use
        self._networks: dict[str, Listener] = {}  # by allocation
        self._containers: dict[str, dict[str, str]] = {}  # by allocation, and then as in `Configure`
        self._public_mark = folder / "public"
        self._public_users: set[str] = set()  # the allocations, if there is a public listener
        self._changed, self._is_needed = asyncio.Event(), asyncio.Event()
        self._is_loaded, self._is_new = asyncio.Event(), asyncio.Event()
        self._configuring = asyncio.Lock()

    def close(self) -> None:
        self._link.close()

    async def run(self, servers: Servers, node_id: str) -> None:
        """Keeps a responder informed, once every running allocation is known. Raises AgentError."""
        if self._public and (cause := (await self._configure()).get(self._public[0].host)):
            raise AgentError(f"cannot answer DNS on {self._public[0].host}:{self._public[0].port}: {cause}")
        if self._public:
            with suppress(OSError):
                self._public_mark.touch()
        elif self._public_mark.exists():  # so a responder may still listen at an earlier agent's address
            with suppress(AgentError, OSError):
                await self._configure()
                self._public_mark.unlink()
        await self._is_needed.wait()
        while True:
            try:
                await self._inform(servers, node_id)
            except* AgentError as failed:
                log.error("cannot answer DNS: %(error)s", {"error": failed.exceptions[0]})
            await asyncio.sleep(_RETRY_S)

    async def _inform(self, servers: Servers, node_id: str) -> None:
        async with asyncio.TaskGroup() as running:
            running.create_task(self._link.ask(Outlive()))
            running.create_task(self._follow_changes())
            while True:
                self._is_new.clear()
                following = running.create_task(self._follow_catalogue(servers, node_id))
                await self._is_new.wait()
                following.cancel()

    def add_allocation(self, alloc_id: str) -> None:
        """Keeps the node's `dns` address served for the allocation, also without the agent."""
        if self._public:
            if not self._public_users:
                self._note_change()
            self._public_users.add(alloc_id)

    def add_network(self, alloc_id: str, path: Path, namespace: str) -> None:
        self._networks[alloc_id] = Listener(TASKS_ADDRESS, network_namespace=str(path), namespace=namespace)
        self._note_change()

    def set_containers(self, alloc_id: str, addresses: dict[str, str]) -> None:
        if self._gateways and addresses != self._containers.get(alloc_id, {}):
            self._containers.pop(alloc_id, None)  # the last to claim an address has it
            self._containers[alloc_id] = addresses
            self._note_change()

    def forget(self, alloc_id: str) -> None:
        if self._public_users == {alloc_id}:
            self._note_change()
        self._public_users.discard(alloc_id)
        if any((self._networks.pop(alloc_id, None), self._containers.pop(alloc_id, None))):
            self._note_change()

    async def open_gateway(self, address: str) -> bool:
        """Whether containers on the engine's bridge with that gateway can ask there."""
        if address not in self._gateways:
            self._gateways.add(address)
            self._gateways_file.write_text("\n".join(self._gateways))
        return not await self.failure_at(address)

    async def failure_at(self, place: str) -> str:
        """Waits until it can answer, and says why it cannot listen at that host or network namespace."""
        try:
            cause = (await self._configure()).get(place, "")
        except AgentError as error:
            return str(error)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_loaded.wait(), _FIRST_LIST_S)
        return cause

    def note_acl_state(self, has_acls: bool) -> None:
        if has_acls != self.keeps_tasks_apart:
            self.keeps_tasks_apart = has_acls
            self._changed.set()

    def _note_change(self) -> None:
        self._changed.set()
        self._is_needed.set()

    def _note_responder(self, pid: int) -> None:
        self._hold(pid)
        self._is_new.set()
        self._note_change()

    async def _follow_changes(self) -> None:
        while True:
            await self._changed.wait()
            await self._configure()

    async def _configure(self) -> Mapping[str, str]:
        async with self._configuring:
            self._changed.clear()
            gateways = [Listener(each, is_gateway=True) for each in self._gateways]
            containers = {at: owner for each in self._containers.values() for at, owner in each.items()}
            listeners = [*self._public, *gateways, *self._networks.values()]
            request = Configure(
                listeners, containers, self._domains, self.keeps_tasks_apart, bool(self._public_users)
            )
            return (await self._link.ask(request)).failures

    async def _follow_catalogue(self, servers: Servers, node_id: str) -> None:
        path, seen = f"/v1/node/{node_id}/catalogue", 0
        while True:
            blocking = f"{path}?index={seen}&wait={_WAIT_S}s"
            answer = await servers.call("GET", blocking, retry_path=path, timeout_s=1.1 * _WAIT_S + TIMEOUT_S)
            if answer.status != 200:  # as before the node has registered
                await asyncio.sleep(_RETRY_S if self._is_loaded.is_set() else _FIRST_LIST_S / 4)
                continue
            await self._link.ask(Learn(_INSTANCES.decode(answer.body), answer.is_partial))
            seen = answer.state_index
            self._is_loaded.set()
            await asyncio.sleep(_PAUSE_S + len(answer.body) / _BYTES_PER_S)
