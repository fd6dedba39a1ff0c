"""Puts the real implementation behind each of the agent's interfaces."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from msgspec.structs import replace

from corral.client.allocdir.collector import AllocDirCollector
from corral.client.allocdir.directory import alloc_root
from corral.client.allocdir.disk_exchange import DiskExchange
from corral.client.cgroups.enforcement import enforcement
from corral.client.consul.api import ConsulApi, connections
from corral.client.consul.registrar import AT_ONCE, Registrar
from corral.client.drivers.driver import DriverContext
from corral.client.drivers.registry import DRIVERS
from corral.client.linux import trees
from corral.client.network.networks import Networks
from corral.client.node.devices import Devices
from corral.client.node.fingerprint import fingerprint, pinnable_cores
from corral.client.node.volumes import HostVolumes
from corral.client.resolver.link import Resolver
from corral.client.servers import Servers
from corral.client.state.store import Store
from corral.client.task.artifacts.getter import Getter
from corral.client.task.credentials.manager import Issuers
from corral.client.task.credentials.task_api import serving_tasks
from corral.client.task.credentials.vault_client import VaultClient
from corral.client.task.credentials.vault_secrets import VaultSource
from corral.client.task.environment import inheritable
from corral.client.task.host import Host
from corral.client.task.templates.catalogue import CatalogueSource
from corral.client.task.templates.consul import MAX_CONNECTIONS, ConsulSource
from corral.client.task.templates.reads import ServerSource
from corral.client.task.templates.watches import Source, Watches
from corral.config.settings import ClientSettings


@asynccontextmanager
async def assemble(
    settings: ClientSettings, data_dir: Path, store: Store, servers: Servers
) -> AsyncIterator[Host]:
    """Opens all that tasks run on. Its end disturbs no task. Raises AgentError or OSError."""
    node, state_dir = fingerprint(settings, store.identity), data_dir / "state"
    volumes = HostVolumes(settings.host_volumes, data_dir, settings.host_volume_roots)
    node = replace(node, host_volumes=volumes.declared)
    scratch = state_dir / "scratch"
    with suppress(OSError):
        trees.remove(scratch)  # downloads that a crash cut short

    async with AsyncExitStack() as held:
        root, cores = settings.cgroup_root, pinnable_cores(node)
        partitions, wranglers, cgroup_version = held.enter_context(
            enforcement(root, state_dir, node.id, cores, is_required=settings.require_limits)
        )
        if cgroup_version:
            node = replace(node, attributes={**node.attributes, "os.cgroups.version": str(cgroup_version)})
        environ = inheritable(["PYTHON*"])
        resolver = Resolver(settings, state_dir / "resolver", environ, partitions.hold_keeper)
        held.enter_context(closing(resolver))
        open_gateway = resolver.open_gateway if settings.task_dns else None
        context = DriverContext(settings, node.id, state_dir, partitions, wranglers, environ, open_gateway)
        drivers, disabled = {}, {}
        for config, open_driver in DRIVERS.items():
            drivers[config.driver] = await held.enter_async_context(open_driver(context))
            if config.enabled_by and not getattr(settings, config.enabled_by):
                disabled[config.driver] = config.how_to_enable()
        artifacts = Getter(
            settings.artifact_max_mb * 2**20,
            settings.artifact_max_files,
            scratch,
            allow_local=settings.artifact_local_sources or settings.raw_exec,  # whose tasks reach them anyway
        )
        vault = await held.enter_async_context(VaultClient.open(settings, state_dir))
        node = replace(node, attributes={**node.attributes, **vault.attributes()})
        open_socket = await held.enter_async_context(serving_tasks(servers))
        issuers = Issuers(servers, node.id, data_dir, vault, VaultSource(), open_socket)
        own = ServerSource(servers)
        registrar, consul = await held.enter_async_context(_open_consul(settings, node.id, state_dir, own))
        yield Host(
            node,
            data_dir,
            drivers,
            partitions,
            artifacts,
            Devices(node),
            inheritable(settings.pass_env),
            Watches({"servers": own, "consul": consul, "vault": issuers.secrets}),
            volumes,
            held.enter_context(closing(Networks(settings, state_dir))),
            DiskExchange(
                servers,
                node.id,
                AllocDirCollector(
                    alloc_root(data_dir),
                    settings.keep_allocs,
                    settings.keep_logs_s,
                    settings.keep_failed_logs_s,
                ),
            ),
            resolver,
            issuers,
            registrar,
            store.caught_up,
            store.synced,
            disabled,
        )


@asynccontextmanager
async def _open_consul(
    settings: ClientSettings, node_id: str, state_dir: Path, servers: ServerSource
) -> AsyncIterator[tuple[Registrar | None, Source]]:
    """Gives what registers services, if Consul's address is set, and what answers templates."""
    if not (address := settings.consul_address):
        yield None, CatalogueSource(servers, settings.name)
        return
    async with connections(settings, 2 * AT_ONCE) as own, connections(settings, MAX_CONNECTIONS) as shared:
        api = ConsulApi(own, address, settings.consul_token)
        registrar = Registrar(api, node_id, state_dir / "consul-attributes.json")
        await registrar.read_attributes()  # before any task starts, since one may use them
        source = ConsulSource(
            ConsulApi(shared, address, settings.consul_token),
            ConsulApi(shared, address, settings.consul_kv_token),
            lambda: registrar.attributes.get("unique.consul.name", ""),
        )
        yield registrar, source
