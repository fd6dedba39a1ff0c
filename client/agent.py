"""The node agent: register, heartbeat, follow the node's allocations, and run them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Self

import aiohttp
import msgspec

from corral.client.alloc_dir import alloc_root
from corral.client.allocations import Allocations
from corral.client.assignment import read_list
from corral.client.drivers.raw_exec import RawExec
from corral.client.errors import AgentError
from corral.client.fingerprint import fingerprint
from corral.client.reporter import Reporter
from corral.client.servers import TIMEOUT_S, Answer, Servers
from corral.client.store import Store
from corral.client.task_runner import Host
from corral.config.settings import ClientSettings
from corral.fsm.records.base import SECOND, Record

log = logging.getLogger(__name__)

_WAIT_S = 30  # of a blocking query
_PAUSE_S = 0.1  # after a list with no news, in case the server did not wait
_RETRY_S = 1.0
_FAREWELL_S = 3.0  # for the last reports; any that miss it go out at the next start


class _Lease(Record, frozen=True):
    heartbeat_ttl: int


class Agent:
    def __init__(self, host: Host, store: Store, servers: Servers) -> None:
        self.node = host.node
        self._servers = servers
        self._work = asyncio.TaskGroup()
        self._reporter = Reporter(servers, store.identity)
        self._allocations = Allocations(host, store, send=self._reporter.send, spawn=self._work.create_task)
        self._ttl_s = 0.0
        self._lease_ends = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: ClientSettings) -> AsyncIterator[Self]:
        """Claims the data directory. Raises AgentError or OSError."""
        data_dir = settings.data_dir.resolve()  # strays are known by this path, however it was spelt before
        with Store.open(data_dir) as store, closing(RawExec(alloc_root(data_dir))) as raw_exec:
            drivers = {"raw_exec": raw_exec}
            host = Host(fingerprint(settings, store.identity, list(drivers)), data_dir, drivers)
            async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as http:
                yield cls(host, store, Servers(http, settings.servers, settings.join_key))

    @property
    def connected(self) -> bool:
        """Whether the servers still count on this node."""
        return asyncio.get_running_loop().time() < self._lease_ends

    async def run(self, until: asyncio.Event) -> None:
        """Ends every task before it returns. Raises AgentError if the servers refuse the node."""
        await self._allocations.recover()
        try:
            async with self._work:
                loops = [self._work.create_task(each) for each in (self._take_part(), self._reporter.run())]
                await until.wait()
                log.info("%s is stopping, and so are its tasks", self.node.name)
                # Heartbeats go on meanwhile, or the tasks would be replaced while they still run.
                await self._allocations.close()
                try:
                    await asyncio.wait_for(self._reporter.flushed(), _FAREWELL_S)
                except TimeoutError:
                    log.warning("no server took the last reports, so they wait for the next start")
                for each in loops:
                    each.cancel()
        except ExceptionGroup as group:
            raise _first(group) from None

    async def _take_part(self) -> None:
        while True:
            await self._register()
            async with asyncio.TaskGroup() as session:
                following = session.create_task(self._follow())
                await self._heartbeat()
                following.cancel()  # servers that do not know the node may count their indexes afresh
            log.warning("the servers no longer know this node")

    async def _register(self) -> None:
        answer = await self._servers.call("PUT", "/v1/nodes", {"Node": self.node})
        if answer.status != 200:
            raise AgentError(f"the servers refuse to register this node: {answer.text}")
        self._renew(answer)
        log.info("%s is registered as node %s", self.node.name, self.node.id)

    async def _heartbeat(self) -> None:
        """Returns if the node must register again."""
        path, body = f"/v1/node/{self.node.id}/heartbeat", {"SecretID": self.node.secret_id}
        while True:
            await asyncio.sleep(self._ttl_s / 3)
            # Short enough to leave a frozen server and reach another within the lease.
            answer = await self._servers.call("PUT", path, body, timeout_s=min(self._ttl_s / 3, TIMEOUT_S))
            if answer.status == 404:
                return
            if answer.status == 200:
                self._renew(answer)
            else:
                log.error("the servers refuse this node's heartbeat: %s", answer.text)

    def _renew(self, answer: Answer) -> None:
        try:
            self._ttl_s = msgspec.json.decode(answer.body, type=_Lease).heartbeat_ttl / SECOND
        except msgspec.DecodeError as error:
            raise AgentError(f"an address in `servers` does not answer as a corral server: {error}") from None
        self._lease_ends = asyncio.get_running_loop().time() + self._ttl_s

    async def _follow(self) -> None:
        """These reads are linearizable, so a lower index means that the cluster's history was reset."""
        path, seen = f"/v1/node/{self.node.id}/allocations?namespace=*", 0
        while True:
            blocking = f"{path}&index={seen}&wait={_WAIT_S}s"
            # The next server may be a recovered one, which would sit on an index that it has never reached.
            answer = await self._servers.call("GET", blocking, retry_path=path, timeout_s=_WAIT_S + TIMEOUT_S)
            if answer.status != 200:
                log.error("cannot list this node's allocations: %s", answer.text)
            else:
                try:
                    listed = read_list(answer.body)
                except msgspec.DecodeError as error:
                    log.error("cannot read this node's allocations: %s", error)
                else:
                    self._allocations.reconcile(listed)
                    if answer.state_index != seen:
                        seen = answer.state_index
                        continue
            await asyncio.sleep(_PAUSE_S if answer.status == 200 else _RETRY_S)


def _first(error: BaseException) -> BaseException:
    """The failure that brought the others down."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
