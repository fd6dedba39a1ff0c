"""Chooses how a command runs: with which driver, as whom, and whether it can see the caller's directory."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from corral.sdk.client import Client
from corral.sdk.transport import ApiError, login_name


class SharedVolume(NamedTuple):
    """A host volume that holds the directory. It is mounted where the nodes have it."""

    name: str
    path: str
    read_only: bool


class Site(NamedTuple):
    driver: str
    volume: SharedVolume | None = None

    @property
    def may_see_directory(self) -> bool:
        return self.driver == "raw_exec" or self.volume is not None


def choose_site(api: Client, directory: str, pool: str, driver: str, *, has_image: bool) -> Site:
    """Prefers a sandbox or a container, unless only `raw_exec` could see the directory."""
    nodes = [n for n in visible_nodes(api) if n["Status"] == "ready" and pool in ("", "all", n["NodePool"])]

    def offering(name: str) -> list[Any]:
        return [each for each in nodes if ((each.get("Drivers") or {}).get(name) or {}).get("Healthy")]

    names = [driver] if driver else ["docker", "podman"] if has_image else ["exec", "raw_exec"]
    sites = [
        Site(name, None if name == "raw_exec" else _volume_with(directory, offering(name)))
        for name in names
        if offering(name)
    ]
    return max(sites, key=lambda each: each.may_see_directory, default=Site(names[0]))


def own_account(api: Client) -> str:
    """Returns the caller's account, or "" for root's, and where the servers go by a token's."""
    if os.geteuid() == 0:
        return ""
    with suppress(ApiError):  # as without ACLs
        if (api.request("GET", "/v1/acl/token/self") or {}).get("UnixUser"):
            return ""
    return login_name()


def visible_nodes(api: Client) -> list[Any]:
    """Lists the nodes, or none if the token may not see them."""
    try:
        return list(api.nodes.list())
    except ApiError as error:
        if error.status != 403:
            raise
        return []


def _volume_with(directory: str, nodes: list[Any]) -> SharedVolume | None:
    """Returns the volume that most nodes declare, of those that hold the directory."""
    offers = Counter(
        SharedVolume(name, volume["Path"], volume["ReadOnly"])
        for node in nodes
        for name, volume in (node.get("HostVolumes") or {}).items()
        if not volume.get("ID")
        and volume["Path"] != "/"
        and PurePosixPath(directory).is_relative_to(volume["Path"])
    )
    return max(offers, key=lambda each: (not each.read_only, offers[each], len(each.path)), default=None)
