"""The node's host volumes: those that its settings declare, and those that it makes for the servers.

It deletes a directory only on an order that names it, and never because the servers do not list it.
"""

import asyncio
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from corral.client.errors import AgentError, StartError
from corral.client.linux import kernel, trees
from corral.client.linux.files import read_json, sync_directory, write_private
from corral.client.linux.threads import in_thread
from corral.client.servers import TIMEOUT_S, Servers
from corral.client.state.store import NodeIdentity
from corral.config.directories import PRIVATE
from corral.config.volumes import DeclaredVolume
from corral.fsm.records.volume import HostVolume, NodeVolume, read_mkdir

log = logging.getLogger(__name__)

_WAIT_S = 120
_RETRY_S = 2.0
_UUID = re.compile(r"[0-9a-f-]{36}")


class HostVolumes:
    def __init__(
        self, declared: Mapping[str, DeclaredVolume], data_dir: Path, roots: Sequence[Path] = ()
    ) -> None:
        """Reads which volumes the node has. Raises AgentError or OSError."""
        self.declared = {
            name: NodeVolume(name, str(each.path), each.read_only) for name, each in declared.items()
        }
        for name, each in declared.items():
            if not each.path.exists():
                raise AgentError(f'host_volumes: "{name}" is at {each.path}, which does not exist')
        self._registrable = [each.resolve() for each in roots]
        self._root, self._list = data_dir / "host_volumes", data_dir / "state/volumes.json"
        remedy = "Remove it: the servers know the volumes too."
        self._made = read_json(self._list, dict[str, NodeVolume], remedy) or {}

    def find(self, name: str, namespace: str) -> NodeVolume:
        """Returns a volume that a job of this namespace may use. Raises StartError."""
        volume = self._made.get(name) or self.declared.get(name)
        if volume is None or volume.namespace not in ("", namespace):
            raise StartError(f'this node has no host volume "{name}"', transient=True)
        if volume.id and Path(volume.path).parent != self._root:
            try:
                self._check_registrable(volume.path)  # again, since the settings or the disk may have changed
            except ValueError as error:
                raise StartError(f'host volume "{name}": {error}') from None
        return volume

    def _check_registrable(self, text: str) -> None:
        """Allows only a root's own entries, which no task can swap for links, as none is given the root."""
        path = Path(text)
        if path.parent not in self._registrable or path.name == "..":
            raise ValueError(f"{text} is not right inside one of this node's host_volume_roots")
        if path.is_symlink() or not path.is_dir():
            raise ValueError(f"{text} is not a directory")

    async def follow(self, servers: Servers, identity: NodeIdentity) -> NoReturn:
        """Carries out the servers' orders, and tells them of each."""
        path, seen = f"/v1/node/{identity.id}/volumes", 0
        while True:
            blocking = f"{path}?index={seen}&wait={_WAIT_S}s"
            answer = await servers.call("GET", blocking, retry_path=path, timeout_s=1.1 * _WAIT_S + TIMEOUT_S)
            if answer.status != 200:  # as from an older server
                await asyncio.sleep(_RETRY_S)
                continue
            seen = answer.state_index
            volumes = [
                each
                for each in msgspec.json.decode(answer.body, type=list[HostVolume])
                if _UUID.fullmatch(each.id)
            ]
            reports = [await self._carry_out(each) for each in volumes if each.awaits_node]
            try:
                self._remember(volumes)
            except OSError as error:
                log.error("cannot store the list of volumes: %(error)s", {"error": error})
            for report in reports:
                if (
                    await servers.call("PUT", path, {"SecretID": identity.secret_id, **report})
                ).status != 200:
                    seen = 0
                    await asyncio.sleep(_RETRY_S)

    async def _carry_out(self, volume: HostVolume) -> dict[str, object]:
        folder, error = self._path_of(volume), ""
        try:
            if volume.is_registered:
                if volume.state != "deleting":
                    self._check_registrable(volume.host_path)
            elif volume.state == "deleting":
                await in_thread(lambda: _delete(folder))
            else:
                self._make(folder, volume.parameters)
        except (OSError, ValueError) as failure:
            error = str(failure)
            log.error("volume %(volume)s: %(error)s", {"volume": volume.id, "error": error})
        said = {"Namespace": volume.namespace, "ID": volume.id, "ModifyIndex": volume.modify_index}
        return {**said, "HostPath": str(folder), "Error": error}

    def _path_of(self, volume: HostVolume) -> Path:
        return Path(volume.host_path) if volume.is_registered else self._root / volume.id

    def _make(self, folder: Path, parameters: Mapping[str, str]) -> None:
        mode, uid, gid = read_mkdir(parameters)
        self._root.mkdir(PRIVATE, exist_ok=True)
        folder.mkdir(PRIVATE, exist_ok=True)
        os.chown(folder, uid, gid)
        folder.chmod(mode)
        for each in (self._root, self._root.parent):
            sync_directory(each)

    def _remember(self, volumes: list[HostVolume]) -> None:
        made = {
            each.name: NodeVolume(each.name, str(self._path_of(each)), False, each.id, each.namespace)
            for each in volumes
            if each.state != "deleting"
        }
        if made != self._made:
            self._made = made
            write_private(self._list, msgspec.json.encode(made))


def _delete(folder: Path) -> None:
    """Removes a volume, but never the files of another file system. Raises OSError."""
    for mount in kernel.mounts_in(folder.parent.resolve()):
        if mount.is_relative_to(folder.resolve()):
            raise OSError(f"something is mounted at {mount}; unmount it, and delete the volume again")
    trees.remove(folder)
