"""Vault as a source for templates: reads, lists, writes and certificates, and the leases that they come with.

What would be issued anew by asking again is kept in the task's `secrets/`, which is in memory, and holds
nothing there that the task may not read. So a later agent renews the same leases, and renders the same files.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import suppress
from io import BytesIO
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from msgspec.structs import replace

from corral.client.allocdir.directory import AllocDir
from corral.client.errors import Escape
from corral.client.linux import confined
from corral.client.task.credentials.credential import Away, Backoff, Denied, sleep_until
from corral.client.task.credentials.vault_client import VaultClient, VaultReply
from corral.client.task.credentials.vault_token import LEAST_RENEWAL, RENEW_AFTER, REPLACE_AFTER, VaultToken
from corral.client.task.credentials.wallet import Held
from corral.client.task.templates.watches import Perishable, Reader, ReadFailure, Unavailable
from corral.jobspec.gotemplate.functions.vault import CERTIFICATE, LISTING
from corral.jobspec.gotemplate.sources import ExternalQuery
from corral.jobspec.gotemplate.values import Struct

ISSUE_TIMEOUT_S = 60.0  # Vault may have to make a key, or a database's user
REWRITE_S = 300.0  # of a write whose answer does not say how long it holds
_LEAST_PAUSE_S = 0.5
_LEASES_FILE, _MAX_LEASES_BYTES = ".vault-leases", 16 * 2**20


class _Lease(msgspec.Struct, frozen=True):
    """An answer of Vault, with the Unix time at which to renew it or ask again."""

    reply: VaultReply
    due_s: float
    expiry_s: float = 0  # 0 for a plain read, which is not kept
    parent: str = ""  # the digest of the token with which it ends, if it does
    life_s: float = 0  # as first issued, if it is known to stop working


class TaskSecrets:
    """Asks Vault on behalf of one task."""

    def __init__(self, client: VaultClient, token: VaultToken, directory: AllocDir, task: str) -> None:
        self._client, self._token = client, token
        self._root, self._path = directory.root, directory.secrets(task) / _LEASES_FILE
        self._leases: dict[str, _Lease] | None = None

    async def follow(self, query: ExternalQuery) -> AsyncGenerator[object, None]:
        key, backoff = _digest(repr(tuple(query))), Backoff()
        while True:
            replaced = self._token.replaced
            try:
                lease = await self._current(query, key)
            except Away as error:
                yield Unavailable(str(error))
                continue
            except Denied as error:
                yield ReadFailure("Vault has nothing there" if error.status == 404 else str(error))
                await backoff.pause()
                continue
            backoff = Backoff()
            value = _value(query, lease.reply)
            yield Perishable(value, lease.life_s) if lease.life_s else value
            await asyncio.sleep(_LEAST_PAUSE_S)
            waits = asyncio.create_task(sleep_until(lease.due_s)), asyncio.create_task(replaced.wait())
            try:
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for each in waits:
                    each.cancel()

    async def _current(self, query: ExternalQuery, key: str) -> _Lease:
        if not ((held := self._token.held) and held.is_valid):
            raise Away("the task's Vault token has expired")
        lease = self._kept().get(key)
        if lease and (lease.parent not in ("", _digest(held.token)) or lease.expiry_s <= time.time()):
            lease = None
        if lease and lease.due_s > time.time():
            return lease
        lease = (lease and await self._renewed(lease, held)) or await self._ask(query, held)
        if lease.expiry_s:
            self._keep(key, lease)
        return lease

    async def _renewed(self, lease: _Lease, held: Held) -> _Lease | None:
        """Returns the lease renewed, unless that is refused or gives it little more time."""
        reply, now_s = lease.reply, time.time()
        first = reply.auth or reply
        if not first.renewable:
            return None
        try:
            if reply.auth:
                own = Held(reply.auth.client_token, namespace=held.namespace)
                answer = await self._client.call("POST", "auth/token/renew-self", own)
            else:
                body = {"lease_id": reply.lease_id, "increment": reply.lease_duration}
                answer = await self._client.call("POST", "sys/leases/renew", held, body)
        except Denied:
            return None
        if (left_s := (answer.auth or answer).lease_duration) <= first.lease_duration * LEAST_RENEWAL:
            return None
        return replace(lease, due_s=now_s + left_s * RENEW_AFTER, expiry_s=now_s + left_s)

    async def _ask(self, query: ExternalQuery, held: Held) -> _Lease:
        path, _, parameters = query.name.partition("?")
        is_write = bool(query.options) or query.kind == CERTIFICATE
        body: dict[str, Any] | None = dict(query.options) if is_write else None
        if query.kind != CERTIFICATE and (mount := await self._kv2_mount(path, held)):
            rest, section = f"{path}/".removeprefix(mount), "metadata/" if query.kind == LISTING else "data/"
            if not rest.startswith((section, "metadata/", "subkeys/")):
                rest = section + rest
            path, body = f"{mount}{rest}".rstrip("/"), body and {"data": body}
        asked = {"list": "true"} if query.kind == LISTING else dict(parse_qsl(parameters))
        method, now_s = "POST" if is_write else "GET", time.time()
        try:
            reply = await self._client.call(method, path, held, body, query=asked, timeout_s=ISSUE_TIMEOUT_S)
        except Denied as error:
            if (query.kind, error.status) != (LISTING, 404):
                raise
            reply = VaultReply()
        return self._scheduled(reply, held, now_s, is_write=is_write)

    async def _kv2_mount(self, path: str, held: Held) -> str:
        """Returns the mount that a path is under, if that is of version 2 of the KV engine."""
        with suppress(Denied):
            match (await self._client.call("GET", f"sys/internal/ui/mounts/{path}", held)).data:
                case {"path": str(mount), "type": "kv", "options": {"version": "2"}}:
                    return mount if f"{path}/".startswith(mount) else ""
        return ""

    def _scheduled(self, reply: VaultReply, held: Held, now_s: float, *, is_write: bool) -> _Lease:
        data, leased = reply.data or {}, reply.auth or reply
        if (reply.lease_id or reply.auth) and (life_s := leased.lease_duration):
            due_s = now_s + life_s * (RENEW_AFTER if leased.renewable else REPLACE_AFTER)
            return _Lease(reply, due_s, now_s + life_s, _digest(held.token), life_s)
        if is_write:
            end = data.get("expiration") if "certificate" in data else None
            life_s = int(end - now_s) if isinstance(end, int) and end > now_s else 0
            left_s = life_s or REWRITE_S / REPLACE_AFTER
            return _Lease(reply, now_s + left_s * REPLACE_AFTER, now_s + left_s, life_s=life_s)
        pause_s = self._client.settings.vault_refresh_s
        if "last_vault_rotation" in data and isinstance(rotation_s := data.get("ttl"), int):  # a static role
            pause_s = min(pause_s, rotation_s + 1)
        elif reply.lease_duration:  # in KV 1, what the secret's `ttl` says
            pause_s = min(pause_s, reply.lease_duration * REPLACE_AFTER)
        return _Lease(reply, now_s + pause_s)

    def _kept(self) -> dict[str, _Lease]:
        if self._leases is None:
            try:
                with confined.open_to_read(self._root, self._path) as file:
                    self._leases = msgspec.json.decode(file.read(_MAX_LEASES_BYTES), type=dict[str, _Lease])
            except (OSError, ValueError, RecursionError):
                self._leases = {}
        return self._leases

    def _keep(self, key: str, lease: _Lease) -> None:
        self._leases = {at: each for at, each in self._kept().items() if each.expiry_s > time.time()}
        self._leases[key] = lease
        if self._path.parent.is_dir():  # which is removed when the task is dead, or its secrets are lost
            with suppress(OSError, Escape):  # a later agent then only asks again
                contents = BytesIO(msgspec.json.encode(self._leases))
                confined.write(self._root, self._path, contents, 0o600, sync=False)


class VaultSource:
    """Hands each query to its task. No answer is shared, since each task has a token of its own."""

    def __init__(self) -> None:
        self.tasks: dict[Hashable, TaskSecrets] = {}  # by allocation and task

    def audience(self, query: object, reader: Reader) -> Hashable:
        return reader.alloc.id, reader.task

    async def follow(
        self, query: ExternalQuery, reader: Callable[[], Reader]
    ) -> AsyncGenerator[object, None]:
        if (secrets := self.tasks.get(self.audience(query, reader()))) is None:
            yield ReadFailure("the task has no vault block")
            return
        async for value in secrets.follow(query):
            yield value


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _value(query: ExternalQuery, reply: VaultReply) -> object:
    data = reply.data or {}
    if query.kind == LISTING:
        return sorted(map(str, keys)) if isinstance(keys := data.get("keys"), list) else []
    if query.kind == CERTIFICATE:
        names = {"Cert": "certificate", "Key": "private_key", "CA": "issuing_ca"}
        pems: dict[str, object] = {
            name: f"{data[at]}\n" if data.get(at) else "" for name, at in names.items()
        }
        pems["CAChain"] = [f"{each}\n" for each in data.get("ca_chain") or ()]
        return Struct("a certificate", {**pems, "Data": Struct("a certificate", pems)})
    auth = reply.auth and {
        "ClientToken": reply.auth.client_token,
        "Accessor": reply.auth.accessor,
        "Policies": reply.auth.policies or [],
        "Metadata": reply.auth.metadata or {},
        "LeaseDuration": reply.auth.lease_duration,
        "Renewable": reply.auth.renewable,
    }
    fields = {
        "LeaseID": reply.lease_id,
        "LeaseDuration": reply.lease_duration,
        "Renewable": reply.renewable,
        "Data": data,
        "Warnings": reply.warnings or [],
        "Auth": auth or {},
    }
    return Struct("a secret", fields)
