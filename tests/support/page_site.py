"""A real server with ACLs and a real node, which a module's tests share, each in a namespace of its own."""

import uuid
from contextlib import asynccontextmanager

import aiohttp

from support.api import Api, job_json
from support.browser import open_tab, running_browser
from support.guarded import JOIN_KEY, Caller
from support.processes import Cluster, eventually

SECOND = 10**9
NO_RESTARTS = {"RestartPolicy": {"Attempts": 0, "Mode": "fail"}}
ONE_TRY = NO_RESTARTS | {"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}
QUICKLY_HEALTHY = {"MinHealthyTime": SECOND // 2, "HealthCheck": "task_states"}
YEARLY = {"Spec": "0 0 1 6 *"}


def shell(script, **fields):
    """The fields of a small task that runs a script."""
    config = {"command": "/bin/sh", "args": ["-c", script]}
    return {"Config": config, "Resources": {"CPU": 10, "MemoryMB": 32}, **fields}


class Team:
    """A namespace. Its methods act with the management token, and its tabs with a token of their own."""

    def __init__(self, root, browser, name):
        self.root, self.browser, self.name = root, browser, name

    def _in_namespace(self, path):
        return f"{path}{'&' if '?' in path else '?'}namespace={self.name}"

    async def get(self, path):
        return await self.root.get(self._in_namespace(path))

    async def put(self, path, body=None):
        return await self.root.put(self._in_namespace(path), body or {})

    async def run(self, job_id, script="exec sleep 600", *, task=None, **fields):
        await self.put("jobs", {"Job": job_json(job_id, task=shell(script, **task or {}), **fields)})

    async def until(self, path, holds):
        async def check():
            return [answer] if holds(answer := await self.get(path)) else None

        return (await eventually(check, path, every_s=0.1))[0]

    async def condition(self, job_id, name):
        await self.until(f"job/{job_id}/summary", lambda summary: summary["Condition"] == name)

    async def allow(self, rules, more=""):
        """Sets the policy of this team's tokens: `rules` in its namespace, and `more` beside that."""
        await self.root.put(
            f"acl/policy/{self.name}", {"Rules": f'namespace "{self.name}" {{\n{rules}\n}}\n{more}'}
        )

    @asynccontextmanager
    async def tab(self, place, rules='policy = "write"', more="", **options):
        await self.allow(rules, more)
        token = await self.root.put("acl/token", {"Name": "ada", "Policies": [self.name]})
        async with open_tab(self.browser, self.root.url, **options) as tab:
            tab.token = token
            await tab.sign_in(token["SecretID"], place)
            yield tab


@asynccontextmanager
async def running_site(folder):
    """Gives a function that makes a `Team`."""
    cluster = Cluster(folder, servers=1, heartbeat_ttl="1h", env={"CORRAL_JOIN_KEY": JOIN_KEY})
    [server] = cluster.servers
    server.args.append("--acl")
    async with cluster, aiohttp.ClientSession() as session, running_browser() as browser:
        server.token = (await server.call("PUT", "/v1/acl/bootstrap"))["SecretID"]
        await cluster.add_client()
        root = Caller(Api(None, server.url, session), server.token, **{"X-Corral-Join-Key": JOIN_KEY})

        async def new_team(name=None, **fields):
            name = name or f"team-{uuid.uuid4().hex[:6]}"
            await root.put("namespace", {"Name": name, **fields})
            return Team(root, browser, name)

        new_team.browser = browser
        yield new_team
