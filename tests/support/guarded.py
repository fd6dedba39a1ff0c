"""A server with ACLs, and callers of it."""

import json
from contextlib import asynccontextmanager, closing

import aiohttp

from corral.api.audit.log import AuditLog
from corral.api.call import AccessSettings
from support.api import Api, running_api

JOIN_KEY = "open-sesame"


def variable_rule(namespace, path, *capabilities):
    rule = f'path "{path}" {{ capabilities = {json.dumps(capabilities)} }}'
    return f'namespace "{namespace}" {{\n variables {{\n {rule}\n }}\n}}\n'


class Caller(Api):
    """Sends one token with every request."""

    def __init__(self, api, secret, **headers):
        super().__init__(api.server, api.url, api.session)
        self.secret = secret
        self.headers = {"X-Nomad-Token": secret, **headers}

    async def call(self, method, path, body=None, **options):
        return await super().call(method, path, body, headers=self.headers, **options)

    async def status(self, method, path, body=None):
        """It reads no body, so it also suits a stream."""
        async with self.open(method, path, body) as reply:
            return reply.status

    def open(self, method, path, body=None):
        timeout = aiohttp.ClientTimeout(total=30)
        url = self.url + (path if path.startswith("/") else f"/v1/{path}")
        return self.session.request(method, url, json=body, headers=self.headers, timeout=timeout)

    async def holder_of(self, rules, name="policy", **fields):
        await self.put(f"acl/policy/{name}", {"Rules": rules})
        token = await self.put("acl/token", {"Policies": [name], **fields})
        holder = Caller(self, token["SecretID"])
        holder.accessor = token["AccessorID"]
        return holder


@asynccontextmanager
async def guarded_api(data_dir):
    """Gives the holder of the bootstrap token, who also has the join key."""
    access = AccessSettings(JOIN_KEY, acl=True, bootstrap_reset_file=data_dir / "reset")
    data_dir.mkdir(parents=True, exist_ok=True)
    with closing(AuditLog(data_dir / "audit.log")) as audit, open(data_dir / "audit.log") as lines:
        async with running_api(data_dir, access=access, audit=audit) as api:
            token = await api.put("acl/bootstrap", None)
            root = Caller(api, token["SecretID"], **{"X-Corral-Join-Key": JOIN_KEY})
            root.audited = lambda: list(map(json.loads, lines.readlines()))  # since the last call
            yield root
