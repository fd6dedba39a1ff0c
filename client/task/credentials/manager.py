"""All the credentials of one task, from before its first start until it is dead."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from corral.client.allocdir.directory import AllocDir
from corral.client.drivers.driver import Handle
from corral.client.errors import Escape, StartError
from corral.client.servers import Servers
from corral.client.state.assignment import AssignedAlloc
from corral.client.task.credentials.credential import Credential
from corral.client.task.credentials.identity import TaskSigner, WorkloadIdentity
from corral.client.task.credentials.task_api import OpenSocket, TaskSocket
from corral.client.task.credentials.vault_client import VaultClient
from corral.client.task.credentials.vault_secrets import TaskSecrets, VaultSource
from corral.client.task.credentials.vault_token import VaultToken
from corral.client.task.credentials.wallet import Wallet
from corral.jobspec.templates import change_signal


@dataclass(frozen=True)
class Issuers:
    """What the credentials of all the tasks of a node come from."""

    servers: Servers
    node_id: str
    data_dir: Path
    vault: VaultClient
    secrets: VaultSource
    open_socket: OpenSocket


class TokenTarget(Protocol):
    def write_token(self, path: str, token: str) -> None:
        """Writes a file of the task. Raises StartError."""


class CredentialManager:
    def __init__(
        self,
        issuers: Issuers,
        alloc: AssignedAlloc,
        name: str,
        directory: AllocDir,
        target: Callable[[], TokenTarget],
        emit: Callable[[str, str], None],
    ) -> None:
        self._issuers, self._key, self._target, self._emit = issuers, (alloc.id, name), target, emit
        self._directory, self._name = directory, name
        self._socket: TaskSocket | None = None
        self._has_secrets = False
        self._keeping: list[asyncio.Task[None]] = []
        self._news = asyncio.Event()
        self.all: list[Credential] = []
        self._secrets: TaskSecrets | None = None
        exposed = [each for each in alloc.group.identities_of(alloc.task(name)) if each.is_exposed]
        vault = alloc.group.vault_of(alloc.task(name))
        self._wallet = wallet = Wallet(issuers.vault.wallets, *self._key) if exposed or vault else None
        if wallet:
            signer = TaskSigner(issuers.servers, issuers.node_id, *self._key)
            self.all += (WorkloadIdentity(each, signer, wallet, emit) for each in exposed)
            if vault:
                self.all.append(token := VaultToken(vault, issuers.vault, signer, wallet, emit))
                self._secrets = TaskSecrets(issuers.vault, token, self._directory, name)

    @property
    def variables(self) -> dict[str, str]:
        given = (each.variables(each.held) for each in self.all if each.held)
        return {name: value for variables in given for name, value in variables.items()}

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Renews the tokens while the block lasts, also between two runs of the task."""
        if self._secrets:
            self._issuers.secrets.tasks[self._key] = self._secrets
        async with asyncio.TaskGroup() as keeping:
            self._keeping = [keeping.create_task(each.keep(self._take_new)) for each in self.all]
            try:
                yield
            finally:
                self._pause()

    async def prepare(self) -> None:
        """Gives the task valid tokens, their files and its socket. Raises StartError."""
        for each in self.all:
            await each.obtain()
        for each in self.all:
            self._write(each)
        self._listen()

    def resume(self) -> None:
        """Serves a task that an earlier agent started, and finishes what that agent left undone."""
        self._listen()
        for each in self.all:
            if each.held and each.held.is_owed:
                self._take_new(each)

    def settle(self) -> None:
        """Records that the run which is about to start has the latest tokens."""
        for each in self.all:
            each.settle()

    async def follow(self, handle: Handle, restart: Callable[[str], None]) -> None:
        """Tells a run of each new token, as that token's `change_mode` says."""
        while True:
            await self._news.wait()
            self._news.clear()
            for each in self.all:
                if each.held and each.held.is_owed:
                    why = f"The {each.title} is new"
                    if each.block.change_mode == "restart":
                        restart(why)
                    elif each.block.change_mode == "signal":
                        number = change_signal(each.block)
                        self._emit("Signaling", f"Task being sent signal {number.name}: {why}")
                        await handle.send(number)
                    each.settle()

    def release(self) -> None:
        """Gives up all that a dead task had. It is safe to repeat."""
        self._pause()
        if self._wallet:
            self._wallet.end()
        if self._secrets:
            self._issuers.vault.note_ended()

    def _pause(self) -> None:
        for each in self._keeping:
            each.cancel()
        self._issuers.secrets.tasks.pop(self._key, None)
        self._close_socket()

    def _take_new(self, credential: Credential) -> None:
        try:
            if self._has_secrets:  # or else `secrets/` may not be made yet, and the start writes the file
                self._write(credential)
        except StartError as error:
            self._emit(credential.event_type, f"The file of the {credential.title} stays as it was: {error}")
        self._news.set()

    def _write(self, credential: Credential) -> None:
        if credential.path and credential.held:
            self._target().write_token(credential.path, credential.held.token)

    def _listen(self) -> None:
        self._close_socket()
        self._has_secrets = True
        try:
            self._socket = self._issuers.open_socket(
                self._directory.root, self._directory.secrets(self._name)
            )
        except (OSError, Escape) as error:  # most tasks never use it
            self._emit("Task hook failed", f"There is no secrets/api.sock: {error}")

    def _close_socket(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
