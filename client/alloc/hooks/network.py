"""Gives an allocation the network that its group asks for, with its host name and its DNS."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from msgspec.structs import astuple, replace

from corral.client.alloc.hooks.hook import AllocContext, AllocHook
from corral.client.allocdir.directory import TaskMount
from corral.client.drivers.driver import address_of
from corral.client.errors import StartError
from corral.client.network import names
from corral.client.network.cni import Json
from corral.client.network.programs import NetworkError
from corral.client.resolver.wire import PORT as DNS_PORT
from corral.client.resolver.wire import TASKS_ADDRESS
from corral.client.state.assignment import AssignedAlloc
from corral.client.task.environment import Environment
from corral.client.task.inputs import TaskInputs
from corral.config.values import Address
from corral.fsm.interpolation import variable_name
from corral.fsm.levels import NETWORK_LEVEL
from corral.fsm.records.allocation import NetworkStatus
from corral.fsm.records.resources import BRIDGE_MODE, NONE_MODE, Dns
from corral.fsm.records.task import Task
from corral.jobspec.network_values import check_cni_arg, check_dns, check_hostname

_LOCALHOST = ("127.0.0.1", "localhost"), ("::1", "localhost ip6-localhost ip6-loopback")


class Network(AllocHook):
    def __init__(self, context: AllocContext) -> None:
        super().__init__(context)
        self._asked = context.alloc.group.network
        self._sandbox = context.host.networks.sandbox(context.alloc.id)
        self._hostname = ""
        self._mounts: list[TaskMount] = []

    def restore(self) -> None:
        if self._has_resolver and self._sandbox.intact():
            self._add_to_resolver()

    async def prepare(self) -> None:
        asked = self._asked
        self.context.host.resolver.add_allocation(self.context.alloc.id)
        if not asked.is_isolated and asked.dns_settings == Dns():
            return
        expand, files = self._interpolator(), {}
        try:
            dns = Dns(*map(tuple, expand(astuple(asked.dns_settings))))
            check_dns(dns)
            if asked.is_isolated:
                self._hostname = check_hostname(expand(asked.hostname) or self.context.alloc.id[:8])
                address = await self._attach(expand(asked.cni_args))
                own = address or "127.0.0.1", self._hostname
                files[names.HOSTS] = names.hosts_text([*_LOCALHOST, own, self._nodes_name()])
            if self._has_resolver:
                dns = replace(dns, servers=(await self._start_resolver(),))
            dns = names.overlaid(names.nodes_dns(is_isolated=asked.is_isolated), dns)
            files[names.RESOLV_CONF] = names.resolv_conf_text(dns)
            self._mounts = [
                TaskMount(self._sandbox.write(PurePath(target).name, text), target, readonly=True)
                for target, text in files.items()
            ]
        except ValueError as error:
            raise StartError(f"invalid network: {error}") from None
        except (NetworkError, OSError) as error:
            raise StartError(f"cannot set up the network: {error}", transient=True) from None

    def provide(self, inputs: TaskInputs) -> None:
        inputs.mounts += self._mounts
        if self._asked.is_isolated:
            inputs.network_namespace, inputs.hostname = self._sandbox.netns, self._hostname
        if (status := self.context.network_status) and status.address:
            inputs.variables |= _variables(self.context.alloc, status)

    def update(self) -> None:
        """Notes the address of each task that its driver has put on another network."""
        alloc = self.context.alloc
        found: dict[str, str] = {}
        for task in self.context.tasks:
            if address := address_of(task.handle):
                found[task.name] = address
        self.context.host.resolver.set_containers(
            alloc.id, dict.fromkeys(found.values(), alloc.job.namespace)
        )
        if found and alloc.group.feature_level >= NETWORK_LEVEL:
            known = self.context.network_status or NetworkStatus()
            self.context.network_status = replace(known, task_addresses={**known.task_addresses, **found})

    async def clean_up(self) -> None:
        self.context.host.resolver.forget(self.context.alloc.id)
        await self.context.host.networks.remove(self.context.alloc.id)

    @property
    def _has_resolver(self) -> bool:
        """Whether the node is its name server. A job that has its own, or is one, is left alone."""
        asked, ports = self._asked, self.context.alloc.allocated_resources.ports
        has_own = asked.dns_settings.servers or any(port.inside == DNS_PORT for port in ports)
        return (
            self.context.host.resolver.serves_tasks
            and asked.is_isolated
            and asked.mode != NONE_MODE
            and not has_own
        )

    def _add_to_resolver(self) -> None:
        alloc = self.context.alloc
        self.context.host.resolver.add_network(alloc.id, self._sandbox.netns, alloc.job.namespace)

    async def _start_resolver(self) -> str:
        self._add_to_resolver()
        if cause := await self.context.host.resolver.failure_at(str(self._sandbox.netns)):
            raise NetworkError(f"its name server cannot start: {cause}")
        return TASKS_ADDRESS

    async def _attach(self, args: dict[str, str]) -> str:
        """Joins the network, and returns the allocation's address on it."""
        alloc, mode = self.context.alloc, self._asked.mode
        for key, value in args.items():
            check_cni_arg(key, value)
        if mode == BRIDGE_MODE and any(":" in each.host_ip for each in alloc.allocated_resources.ports):
            raise ValueError("the bridge has only IPv4, so it cannot map a port of an IPv6 address")
        attachment = await self.context.host.networks.attach(
            alloc.id, mode, args | _identity(alloc), _port_mappings(alloc)
        )
        if attachment.result:
            known = self.context.network_status or NetworkStatus()
            self.context.network_status = replace(attachment.status, task_addresses=known.task_addresses)
        return attachment.status.address

    def _nodes_name(self) -> tuple[str, str]:
        """Returns the node's own entry. A task that keeps the node's host name may look it up."""
        attributes = self.context.host.node.attributes
        return attributes["unique.network.ip-address"], attributes["unique.hostname"]

    def _interpolator(self) -> Callable[[Any], Any]:
        context, inputs = self.context, TaskInputs(Task(), has_own_filesystem=False)
        return Environment(context.alloc, inputs, context.host.node, context.directory, base={}).expand


def _identity(alloc: AssignedAlloc) -> dict[str, str]:
    """Tells the plugins whose network this is. A value that would break the list is left out."""
    known = {
        "NOMAD_REGION": alloc.job.region,
        "NOMAD_NAMESPACE": alloc.job.namespace,
        "NOMAD_JOB_ID": alloc.job.id,
        "NOMAD_GROUP_NAME": alloc.task_group,
        "NOMAD_ALLOC_ID": alloc.id,
    }
    return {key: value for key, value in known.items() if {";", "="}.isdisjoint(value)}


def _port_mappings(alloc: AssignedAlloc) -> list[Json]:
    return [
        {"hostIP": port.host_ip, "hostPort": port.value, "containerPort": port.inside, "protocol": protocol}
        for port in alloc.allocated_resources.ports
        for protocol in ("tcp", "udp")
    ]


def _variables(alloc: AssignedAlloc, status: NetworkStatus) -> dict[str, str]:
    found = {}
    for port in alloc.allocated_resources.ports:
        label = variable_name(port.label)
        found[f"NOMAD_ALLOC_INTERFACE_{label}"] = status.interface_name
        found[f"NOMAD_ALLOC_IP_{label}"] = status.address
        found[f"NOMAD_ALLOC_ADDR_{label}"] = str(Address(status.address, port.inside))
    return found
