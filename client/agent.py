"""The node agent: register, heartbeat, follow the node's allocations, and run them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Self

import aiohttp
import msgspec
from msgspec.structs import replace

from corral.client.alloc.disk import DiskGuard
from corral.client.alloc.manager import AllocManager
from corral.client.assembly import assemble
from corral.client.drivers.driver import DriverHealth
from corral.client.errors import Superseded
from corral.client.node.fingerprint import (
    disabled_health,
    with_consul,
    with_disk,
    with_drivers,
    with_networks,
)
from corral.client.node.lease import Lease, own_work_path
from corral.client.node.membership import NodeMembership
from corral.client.node.metadata import Metadata
from corral.client.routes.authorizer import Authorizer
from corral.client.routes.context import RouteContext
from corral.client.routes.tunnel import keep_tunnel
from corral.client.servers import TIMEOUT_S, Servers
from corral.client.state.assignment import read_list
from corral.client.state.handler import StateHandler
from corral.client.state.reporter import Reporter
from corral.client.state.store import Store
from corral.client.task.host import Host
from corral.config.exposure import is_loopback
from corral.config.settings import ClientSettings
from corral.config.tls import Tls
from corral.fsm.records.node import Node

log = logging.getLogger(__name__)

_WAIT_S = 30  # of a blocking query
_PAUSE_S = 0.1  # after a list with no news, in case the server did not wait
_RETRY_S = 1.0
_PROBE_S = 10.0  # between looks at the drivers
_LEASE_CHECK_S = 0.25
_ANNOUNCE_S = 2.0  # that a change of metadata waits for the servers; they hear of it later all the same
_LAST_REPORTS_S = 3.0  # for the last reports; any that miss it go out at the next start
_FIND_SERVER_S, _CLAIM_S = 1.0, 30.0  # that tasks wait for the servers after a reboot


class Agent:
    def __init__(
        self, settings: ClientSettings, host: Host, store: Store, servers: Servers, membership: NodeMembership
    ) -> None:
        self._host = host
        self._store = store
        self._membership = membership
        self._servers = servers
        self._stops_tasks = settings.on_exit == "stop"
        self._allows_exec = settings.remote_exec
        self._is_exposed = not (settings.insecure or is_loopback(settings.http.host))
        self._work = asyncio.TaskGroup()
        self._reporter = Reporter(servers, store.identity, lambda: membership.run_id, store.synced)
        self._collector = host.disks.collector
        state = StateHandler(store, self._reporter)
        self._allocations = AllocManager(host, state, self._collector, spawn=self._work.create_task)
        self._disk = DiskGuard(host.data_dir, store, self._allocations.begun, self._collector)
        self._authorizer = Authorizer(host.node, servers, acl_enabled=settings.join_key is not None)
        self._lease = Lease(
            servers,
            membership,
            node=lambda: self.node,
            has_work=self._has_work,
            on_acl_state=self._note_acl_state,
        )
        self._superseded: BaseException | None = None
        self._metadata = Metadata(host.data_dir / "state/metadata.json", settings.meta, self._announce)
        host.node = replace(host.node, meta=self._metadata.effective)
        if host.consul:
            host.node = with_consul(host.node, host.consul.attributes)
        self._node_changed, self._servers_told = asyncio.Event(), asyncio.Event()

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: ClientSettings, tls: Tls | None = None) -> AsyncIterator[Self]:
        """Claims the data directory. Raises AgentError or OSError."""
        data_dir = settings.data_dir.resolve()  # no path of a task may lead out of it, so it holds no link
        with Store.open(data_dir) as store:
            # With a limit on connections, the blocking queries of templates could keep a heartbeat waiting.
            connector = aiohttp.TCPConnector(limit=0, ssl=tls.to_server if tls else True)
            async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as http:
                membership = NodeMembership(data_dir)
                servers = Servers(
                    http,
                    settings.servers,
                    settings.join_key,
                    store.identity.secret_id,
                    lambda: membership.cluster_id,
                )
                async with assemble(settings, data_dir, store, servers) as host:
                    agent = cls(settings, host, store, servers, membership)
                    await agent._probe_drivers()
                    yield agent

    @property
    def node(self) -> Node:
        return self._host.node

    @cached_property
    def route_context(self) -> RouteContext:
        host = self._host
        return RouteContext(
            host.node,
            host.data_dir,
            self._allocations,
            host.devices,
            lambda: self._lease.is_valid,
            self._metadata,
            self._authorizer,
            lambda: self.node,
            host.counts,
            self._allows_exec,
            self._servers,
            self._is_exposed,
        )

    async def run(self, until: asyncio.Event) -> None:
        """Runs the node until the event is set. Raises AgentError if the servers refuse the node."""
        try:
            async with self._work:
                asking = self._work.create_task(self._make_sure_it_is_no_copy())
                stopping = self._work.create_task(until.wait())
                await asyncio.wait([asking, stopping], return_when=asyncio.FIRST_COMPLETED)
                if asking.cancel():
                    return
                await self._allocations.recover()
                disk_mb = await self._disk.capacity_mb()
                self._host.node = with_disk(with_drivers(self.node, self._disabled_drivers()), disk_mb)
                work = (
                    self._until_superseded(self._stay_registered(), until),
                    self._until_superseded(self._register_changes(), until),
                    self._reporter.run(),
                    self._watch_drivers(),
                    *([self._host.consul.run(self._note_consul)] if self._host.consul else []),
                    self._stop_what_must_not_run_alone(),
                    self._host.resolver.run(self._servers, self.node.id),
                    self._collector.run(),
                    self._host.disks.release_what_is_not_awaited(),
                    self._disk.run(),
                    self._host.issuers.vault.watch(self._add_attributes),
                    self._host.issuers.vault.revoke_ended(),
                )
                loops = list(map(self._work.create_task, work))
                await stopping
                stops_tasks = self._stops_tasks or self._superseded is not None  # or they would run twice
                fate = "so are its tasks" if stops_tasks else "its tasks run on"
                log.info("%(name)s is stopping, and %(fate)s", {"name": self.node.name, "fate": fate})
                # Heartbeats go on meanwhile, or the tasks would be replaced while they still run.
                await self._allocations.close(stop_tasks=stops_tasks)
                try:
                    await asyncio.wait_for(self._reporter.delivered(), _LAST_REPORTS_S)
                except TimeoutError:
                    log.warning("no server took the last reports, so they wait for the next start")
                with suppress(TimeoutError):  # or the next start does it
                    await asyncio.wait_for(self._host.issuers.vault.all_revoked.wait(), _LAST_REPORTS_S)
                for each in loops:
                    each.cancel()
        except ExceptionGroup as group:
            raise _first(group) from None
        if self._superseded:
            raise self._superseded

    async def _probe_drivers(self) -> None:
        found = {name: await driver.probe() for name, driver in self._host.drivers.items()}
        offer = await self._host.networks.probe()
        self._host.node = with_networks(with_drivers(self.node, found | self._disabled_drivers()), offer)

    def _disabled_drivers(self) -> dict[str, DriverHealth]:
        return {
            name: disabled_health(name, why, is_in_use=self._allocations.uses(name))
            for name, why in self._host.disabled_drivers.items()
        }

    async def _watch_drivers(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_S)
            before = self.node
            await self._probe_drivers()
            if self.node != before:
                self._node_changed.set()

    def _add_attributes(self, attributes: dict[str, str]) -> None:
        self._host.node = replace(self.node, attributes={**self.node.attributes, **attributes})
        self._node_changed.set()

    def _note_consul(self, attributes: Mapping[str, str]) -> None:
        self._host.node = with_consul(self.node, attributes)
        self._node_changed.set()

    async def _stop_what_must_not_run_alone(self) -> None:
        while True:
            await asyncio.sleep(_LEASE_CHECK_S)
            if lapsed_s := self._lease.lapsed_s:
                self._allocations.cut_off(lapsed_s)

    async def _announce(self) -> None:
        self._host.node = replace(self.node, meta=self._metadata.effective)
        self._servers_told.clear()
        self._node_changed.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._servers_told.wait(), _ANNOUNCE_S)

    async def _register_changes(self) -> None:
        while True:
            await self._node_changed.wait()
            self._node_changed.clear()
            await self._lease.register()
            if not self._node_changed.is_set():
                self._servers_told.set()

    async def _make_sure_it_is_no_copy(self) -> None:
        """Asks the servers before a task is touched, unless this is certainly a restart."""
        start_kind = self._membership.start_kind
        if start_kind == "copy":
            log.warning("the data directory was copied or moved, so its tasks wait for the servers' word")
            await self._lease.claim()
        elif start_kind == "reboot" or (start_kind == "first" and self._has_work()):
            with suppress(TimeoutError):  # a node must come up with no server there, too
                asking = self._servers.call("GET", "/v1/status/leader", from_any_cluster=True)
                await asyncio.wait_for(asking, _FIND_SERVER_S)
                await asyncio.wait_for(self._lease.claim(), _CLAIM_S)

    def _has_work(self) -> bool:
        return any(stored.alloc for stored in self._store.load())

    def _note_acl_state(self, has_acls: bool) -> None:
        self._authorizer.acl_enabled = has_acls
        self._host.resolver.note_acl_state(has_acls)

    async def _stay_registered(self) -> None:
        while True:
            await self._lease.register()
            async with asyncio.TaskGroup() as session:
                watches = (
                    self._follow(),
                    self._host.volumes.follow(self._servers, self._store.identity),
                    keep_tunnel(self.route_context, self._servers, self._membership.run_id),
                )
                following = list(map(session.create_task, watches))
                await self._lease.keep()
                for each in following:  # servers that do not know the node may count their indexes afresh
                    each.cancel()

    async def _until_superseded(self, loop: Awaitable[None], stop: asyncio.Event) -> None:
        try:
            await loop
        except* Superseded as group:
            self._superseded = _first(group)
            stop.set()

    async def _follow(self) -> None:
        """Follows the node's allocations. Reads are linearizable, so a lower index means a reset history."""
        path, seen = own_work_path(self.node.id), 0
        while True:
            blocking = f"{path}&index={seen}&wait={_WAIT_S}s&changes=true"
            # The next server may be a recovered one, which would sit on an index that it has never reached.
            answer = await self._servers.call("GET", blocking, retry_path=path, timeout_s=_WAIT_S + TIMEOUT_S)
            if answer.status == 404:
                pass  # the next heartbeat finds out why
            elif answer.status != 200:
                log.error("cannot list this node's allocations: %(error)s", {"error": answer.text})
            else:
                try:
                    listed = read_list(answer.body)
                except msgspec.DecodeError as error:
                    log.error("cannot read this node's allocations: %(error)s", {"error": error})
                else:
                    self._allocations.reconcile(listed, is_partial=answer.is_partial)
                    if answer.state_index != seen:
                        seen = answer.state_index
                        continue
            await asyncio.sleep(_PAUSE_S if answer.status == 200 else _RETRY_S)


def _first(error: BaseException) -> BaseException:
    """The failure that brought the others down."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
