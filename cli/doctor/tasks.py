"""Checks what a node needs to run tasks: cgroups, CNI plugins, a container engine and bubblewrap."""

import os
from contextlib import closing
from pathlib import Path

from corral.cli.doctor.findings import Finding
from corral.client.cgroups import v1, v2
from corral.client.drivers.docker.engine import Engine, EngineError
from corral.client.drivers.docker.podman import podman_socket
from corral.client.drivers.exec.bubblewrap import Bubblewrap
from corral.client.drivers.exec.driver import sandbox_problem
from corral.client.network import namespace
from corral.client.network.bridge import Bridge
from corral.client.network.cni import Plugins
from corral.config.settings import DEFAULT_DOCKER, ClientSettings

_ENGINE_PATIENCE_S = 5.0


def check_cgroups(settings: ClientSettings) -> Finding:
    root = settings.cgroup_root
    is_v2 = (root / "cgroup.controllers").exists()
    try:
        if is_v2:
            v2.offered_controllers(root)
        parents: list[Path] = [root] if is_v2 else list(v1.parents(root).values())
        if closed := [each for each in parents if not os.access(each, os.W_OK)]:
            raise OSError(f"this user may not write to {closed[0]}")
    except OSError as error:
        is_required = os.geteuid() == 0 if settings.require_limits is None else settings.require_limits
        effect = "The agent will not start" if is_required else "Tasks will not be held to their limits"
        remedy = (
            "Run the agent as root, or set cgroup_root to a subtree that is delegated to its user, with the "
            "controllers cpuset, cpu and memory."
        )
        return Finding("cgroups", "failed" if is_required else "warning", f"{effect}: {error}", remedy)
    return Finding("cgroups", "ok", f"Version {1 + is_v2} at {root}, with the controllers that tasks need")


def check_cni(settings: ClientSettings) -> Finding:
    if not namespace.may_create():
        return Finding("CNI", "skipped", "Bridge mode needs root", "Run the agent as root if jobs use it.")
    bridge = Bridge(settings.bridge_name, settings.bridge_subnet, settings.data_dir)
    if problem := bridge.problem(Plugins(settings.cni_path).find()):
        remedy = "Install containernetworking-plugins and iptables, and check cni_path and bridge_subnet."
        return Finding("CNI", "warning", f"This node takes no groups in bridge mode: {problem}", remedy)
    return Finding("CNI", "ok", "The plugins of bridge mode and iptables are there")


async def check_engine(settings: ClientSettings) -> Finding:
    """Asks Docker and podman. To have neither is no fault, unless the settings name a socket."""
    named = [settings.docker_socket] if settings.docker_socket != DEFAULT_DOCKER else []
    named += [settings.podman_socket] if settings.podman_socket else []
    usual = [each for each in (settings.docker_socket, podman_socket(settings)) if os.path.exists(each)]
    remedy = "Start Docker or podman, let this user use its socket, and name that in docker_socket."
    if not (sockets := list(dict.fromkeys(named + usual))):
        return Finding("container engine", "skipped", "There is none, so no containers run here", remedy)
    found = []
    for socket in sockets:
        engine = Engine(socket)
        try:
            version = await engine.negotiate(_ENGINE_PATIENCE_S)
        except EngineError as error:
            return Finding("container engine", "failed" if socket in named else "warning", str(error), remedy)
        finally:
            await engine.close()
        found.append(f"{'podman' if version.is_podman else 'Docker'} {version.release} answers at {socket}")
    return Finding("container engine", "ok", ", and ".join(found))


async def check_sandbox(settings: ClientSettings) -> Finding:
    if not settings.exec:
        return Finding("bubblewrap", "skipped", "The exec driver is off")
    with closing(Bubblewrap()) as bubblewrap:
        problem = await sandbox_problem(settings, bubblewrap)
    if problem:
        remedy = "Install bubblewrap and allow user namespaces, or set exec = false."
        return Finding("bubblewrap", "warning", f"This node takes no exec or java tasks: {problem}", remedy)
    return Finding("bubblewrap", "ok", "It can build a sandbox")
