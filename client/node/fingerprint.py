"""Describes this machine as a node, in Nomad's attributes. It reads local files, and sends nothing."""

import logging
import platform
import re
import shutil
import signal
import socket
from collections.abc import Iterator, Mapping
from ipaddress import ip_address, ip_network
from pathlib import Path

import psutil
from msgspec.structs import replace

from corral import __version__
from corral.client.drivers.driver import DriverHealth
from corral.client.linux.files import read_or_empty
from corral.client.network.networks import NetworkOffer
from corral.client.node.hardware import read_hardware
from corral.client.state.store import NodeIdentity
from corral.config.settings import ClientSettings
from corral.fsm.fixups import canonical_resources
from corral.fsm.levels import FEATURE_LEVEL, LEVEL_ATTRIBUTE
from corral.fsm.records.node import (
    CNI_PLUGIN,
    NO_BRIDGE,
    SIMULATED,
    DriverInfo,
    HostNetwork,
    NetworkAddress,
    Node,
    NodeDisk,
    NodeMemory,
    NodeNetwork,
    NodeResources,
    Processors,
)
from corral.fsm.records.resources import DEFAULT_HOST_NETWORK, HOST_MODE
from corral.fsm.records.volume import MKDIR_ATTRIBUTE
from corral.fsm.resources.scalars import USUAL_LINK_MBITS
from corral.jobspec.drivers.registry import closed_attribute

log = logging.getLogger(__name__)

NOMAD_VERSION = "1.11.3"  # whose API this is, for jobs that constrain ${attr.nomad.version}
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "i386": "386", "i686": "386", "armv7l": "arm"}
_MB = 2**20


def fingerprint(settings: ClientSettings, identity: NodeIdentity) -> Node:
    hardware = read_hardware(settings, read_or_empty(Path("/proc/cpuinfo")))
    disk = shutil.disk_usage(settings.data_dir)
    networks = dict(_named_networks(settings.host_networks))
    named = {
        name: HostNetwork(name, cidr=where) if "/" in where else HostNetwork(name, interface=where)
        for name, where in settings.host_networks.items()
        if name in networks
    }
    if settings.host_ip or DEFAULT_HOST_NETWORK not in networks:
        networks[DEFAULT_HOST_NETWORK] = _default_network(settings.host_ip)
    link, ip = networks[DEFAULT_HOST_NETWORK]
    speeds = {device: each.speed for device, each in psutil.net_if_stats().items()}
    if settings.network_speed:
        speeds[link] = settings.network_speed
    listens_everywhere = settings.http.host in ("0.0.0.0", "::")
    advertised = settings.http._replace(host=ip) if listens_everywhere else settings.http
    system, (os_name, os_version) = platform.uname(), _operating_system()

    attributes = {
        "corral.version": __version__,
        LEVEL_ATTRIBUTE: FEATURE_LEVEL,
        "cpu.arch": _GO_ARCHITECTURES.get(system.machine, system.machine),
        **hardware.attributes,
        "kernel.arch": system.machine,
        "kernel.name": system.system.lower(),
        "kernel.version": system.release,
        "memory.totalbytes": hardware.memory_mb * _MB,
        "nomad.service_discovery": "true",
        "nomad.version": NOMAD_VERSION,
        "os.name": os_name,
        "os.signals": ",".join(sorted(signal.Signals.__members__)),
        "os.version": os_version,
        MKDIR_ATTRIBUTE: __version__,
        "unique.advertise.address": advertised,
        "unique.hostname": system.node,
        "unique.network.ip-address": ip,
        "unique.storage.bytesfree": disk.free,
        "unique.storage.bytestotal": disk.total,
        "unique.storage.volume": _device_of(settings.data_dir),
    }
    resources = NodeResources(
        processors=Processors(hardware.topology),
        memory=NodeMemory(hardware.memory_mb),
        devices=hardware.devices,
        disk=NodeDisk(disk.free // _MB),
        node_networks=tuple(
            NodeNetwork(
                device=device,
                speed=speeds.get(device) or USUAL_LINK_MBITS,
                addresses=(NetworkAddress(f"ipv{ip_address(at).version}", name, at),),
            )
            for name, (device, at) in reversed(networks.items())
        ),
        min_dynamic_port=settings.dynamic_ports.first,
        max_dynamic_port=settings.dynamic_ports.last,
    )
    return Node(
        id=identity.id,
        secret_id=identity.secret_id,
        name=settings.name,
        datacenter=settings.datacenter,
        node_pool=settings.node_pool,
        node_class=settings.node_class,
        http_addr=str(advertised),
        tls_enabled=settings.has_tls,
        attributes={name: str(value) for name, value in attributes.items() if value != ""},
        meta=settings.meta,
        node_resources=canonical_resources(resources),
        named_networks=named,
    )


def with_disk(node: Node, disk_mb: int) -> Node:
    return replace(node, node_resources=replace(node.node_resources, disk=NodeDisk(disk_mb)))


def with_drivers(node: Node, found: Mapping[str, DriverHealth]) -> Node:
    """Replaces what the node says of these drivers."""
    outdated = tuple(f"driver.{name}." for name in found)
    attributes = {
        name: value for name, value in node.attributes.items() if not f"{name}.".startswith(outdated)
    }
    drivers = dict(node.drivers)
    for name, (problem, more, description) in found.items():
        works = not problem
        drivers[name] = DriverInfo(detected=works, healthy=works, health_description=problem or description)
        if works:
            attributes |= {f"driver.{name}": "1", **more}
    return replace(node, attributes=attributes, drivers=drivers)


def with_consul(node: Node, found: Mapping[str, str]) -> Node:
    """Replaces what the node says of its Consul. One that has not reached it yet still gets its work."""
    outdated = ("consul.", "unique.consul.")
    others = {name: value for name, value in node.attributes.items() if not name.startswith(outdated)}
    return replace(node, attributes={**others, **found, "consul.configured": "true"})


def with_networks(node: Node, offer: NetworkOffer) -> Node:
    """Replaces what the node says of its CNI plugins, and of its network modes other than `host`."""
    attributes = {
        name: value for name, value in node.attributes.items() if not name.startswith((CNI_PLUGIN, NO_BRIDGE))
    }
    attributes |= {f"{CNI_PLUGIN}{name}": version for name, version in offer.plugin_versions.items()}
    if offer.bridge_problem:
        attributes[NO_BRIDGE] = offer.bridge_problem
    own = (each for each in node.node_resources.node_networks if each.mode == HOST_MODE)
    resources = replace(node.node_resources, node_networks=(*own, *map(NodeNetwork, offer.modes)))
    return replace(node, attributes=attributes, node_resources=resources)


def disabled_health(driver: str, why: str, *, is_in_use: bool) -> DriverHealth:
    """Describes a driver that the settings leave off.

    It counts as present while it is in use: servers of feature level 1 stop the system jobs of a node
    that has lost their driver.
    """
    if not is_in_use:
        return DriverHealth(why)
    return DriverHealth(
        "", {closed_attribute(driver): "true"}, f"It runs what it has, and takes no more: {why}"
    )


def pinnable_cores(node: Node) -> frozenset[int]:
    """Returns the cores that tasks can be pinned to: none on a node that pretends to be another machine."""
    topology = node.node_resources.processors.topology
    if topology is None or SIMULATED in node.attributes:
        return frozenset()
    return frozenset(core.id for core in topology.cores if not core.disable)


def _operating_system() -> tuple[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return platform.system().lower(), platform.mac_ver()[0]
    # Debian's point release, as in "12.11", is only in a file of its own.
    point = read_or_empty(Path("/etc/debian_version")).strip() if release["ID"] == "debian" else ""
    return release["ID"], point or release.get("VERSION_ID", "")


def _device_of(directory: Path) -> str:
    """Returns what is mounted where a directory is, such as /dev/sda1."""
    devices = {Path(each.mountpoint): each.device for each in psutil.disk_partitions(all=True)}
    real = directory.resolve()
    return next((devices[each] for each in (real, *real.parents) if each in devices), "")


def _named_networks(selectors: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yields each host network that this machine is on, with its interface and address. IPv4 comes first."""
    found = [
        (name.partition(":")[0], ip_address(each.address))
        for family in (socket.AF_INET, socket.AF_INET6)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == family and "%" not in each.address  # which is link-local
    ]
    for name, selector in selectors.items():
        for device, address in found:
            if address in ip_network(selector) if "/" in selector else device == selector:
                yield name, (device, str(address))
                break
        else:
            log.warning(
                "this node takes no ports on the host network %(name)s: it has no address in %(where)s",
                {"name": name, "where": selector},
            )


def _default_network(chosen_ip: str | None) -> tuple[str, str]:
    """Picks the interface and address for ports: the one chosen, or the default route's, or loopback."""
    ips = {
        name: ipv4[0]
        for name, addresses in psutil.net_if_addrs().items()
        if ":" not in name  # as in `eth0:1`, which labels an address and is no interface
        and (ipv4 := [each.address for each in addresses if each.family == socket.AF_INET])
    }
    routed = re.findall(r"^(\S+)\t00000000\t", read_or_empty(Path("/proc/net/route")), re.MULTILINE)
    ip = chosen_ip or next((ips[name] for name in routed if name in ips), "127.0.0.1")
    return next((name for name in ips if ips[name] == ip), ""), ip
