"""Three servers with ACLs, and a state that has something for each route to act on.

Only the HTTP port is real. Raft's network is in memory and nothing is relayed, so no address is dialled.
"""

import asyncio
import io
import json
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, patch

import aiohttp
from aiohttp import web

from corral.api.app import serve_http
from corral.api.call import AccessSettings
from corral.fsm.store import snapshot
from corral.server.archives.archive import write_archive
from corral.server.sealing import is_all_sealed
from support.api import LOOPBACK, Api, job_json
from support.cluster import Cluster
from system.fuzz import samples
from system.fuzz.mutations import escaped

ROOT_TOKEN = "99999999-0000-4000-8000-000000000000"


@asynccontextmanager
async def staged():
    relay = AsyncMock(side_effect=lambda *_, **__: web.Response())
    async with (
        # So that a busy test machine causes no election.
        Cluster(election_timeout_s=60, connection_timeout_s=120) as cluster,
        serve_http(cluster.followers[0], host=LOOPBACK, port=0, access=AccessSettings(acl=True)) as port,
        aiohttp.ClientSession(headers={"X-Nomad-Token": ROOT_TOKEN}) as session,
    ):
        cluster.network.latency_s = 0
        stage = Stage(cluster, Api(cluster.followers[0], f"http://{LOOPBACK}:{port}", session))
        with (
            patch("corral.api.routes.client.relay", relay),
            patch("corral.api.routes.volumes.NODE_WAIT_S", 0),
        ):
            await stage.fill()
            yield stage


class Stage:
    def __init__(self, cluster, api):
        self.cluster, self.api = cluster, api
        self.leader = cluster.leader

    async def fill(self):
        api = self.api
        await api.put("acl/bootstrap", {"BootstrapSecret": ROOT_TOKEN})
        await api.put("acl/policy/ops", {"Rules": '{"node": {"policy": "read"}}'})
        token = await api.put("acl/token", {"Policies": ["ops"]})
        role = await api.put("acl/role", samples.ROLE)
        await api.put("acl/auth-method", samples.AUTH_METHOD)
        rule = await api.put("acl/binding-rule", samples.BINDING_RULE)
        await api.put("nodes", {"Node": samples.node(samples.NODE_ID)})
        await api.put("namespace/spare", {})
        await api.put("node/pool/spare", {})
        await api.put("var/a/old", {"Items": {"k": "v"}})
        made = await api.put("volume/host/create", {"Volume": samples.volume("old")})
        await api.put("jobs", {"Job": job_json("failed", Type="batch", group={"BackoffLimit": 0})})
        await self.settle()
        await self.report("failed")
        others = (
            samples.stateful("stateful"),
            job_json("plain", Type="batch"),
            samples.periodic("periodic"),
            samples.parameterized("parameterized"),
        )
        for job in (*others, samples.service("web"), samples.service("web", task={"Env": {"NEW": "1"}})):
            await api.put("jobs", {"Job": job})
            await self.settle()
            await self.report("running", DeploymentStatus={"Healthy": True})
        await api.put("job/web/versions/old/tag", {"Version": 0})

        state = self.leader.state
        first, *_, canary = sorted(state.allocs_of_job(("default", "web")), key=lambda a: a.create_index)
        self.ids = {
            "@alloc": first.id,
            "@canary": canary.id,
            "@deployment": canary.deployment_id,
            "@token": token["AccessorID"],
            "@role": role["ID"],
            "@rule": rule["ID"],
            "@volume": made["Volume"]["ID"],
            "@claim": next(iter(state.volume_claims.values())).id,
            "@leader": self.leader.address,
        }
        self._frames, self._index, self._archive = self.frames(), state.index, io.BytesIO()
        write_archive(self._archive, self._frames, index=state.index, term=1)

    def frames(self, server=None):
        return list(snapshot.capture((server or self.leader).state, for_archive=True))

    async def reset(self):
        async def stream():
            state = snapshot.restore(self._frames)
            await self.leader.adopt(state)
            yield b"".join(snapshot.as_stream(snapshot.capture(state, for_archive=True)))

        if self.leader.state.index != self._index:
            await self.leader.restore(stream())
            await self.settle()
            self._index = self.leader.state.index

    async def send(self, route, request):
        """Gives the answer's status and text."""
        record_id = escaped(self._filled(request.id))
        path = route.path.removeprefix("/v1/").replace("{id...}", "{id}").replace("{id}", record_id)
        query = "&".join(f"{name}={escaped(self._filled(text))}" for name, text in request.query.items())
        data = self._archive.getvalue() if request.body == "@archive" else request.body
        if data is not None and not isinstance(data, bytes):
            data = self._filled(json.dumps(data)).encode()
        return await self.api.call(route.method.replace("*", "PUT"), f"{path}?{query}", data=data)

    async def report(self, status, **fields):
        """As the agents would, for allocations that have yet to start."""
        state = self.leader.state
        for node in list(state.nodes.values()):
            pending = [each for each in state.allocs_on_node(node.id) if each.client_status == "pending"]
            if allocs := [{"ID": each.id, "ClientStatus": status, **fields} for each in pending[:5]]:
                await self.api.put(
                    f"node/{node.id}/allocations",
                    {"SecretID": self.leader.opened(node).secret_id, "Allocs": allocs},
                )
                await self.settle()

    async def settle(self):
        """Until the scheduler has nothing to do now, and every server has all that it did."""
        servers, calm_turns = self.cluster.servers.values(), 0
        async with asyncio.timeout(60):
            while calm_turns < 3:
                for server in servers:
                    if server._failure:
                        raise server._failure
                for server in servers:
                    if server.state.index != self.leader.state.index:
                        await server.read_barrier()
                calm_turns = calm_turns + 1 if self._is_calm() else 0
                await asyncio.sleep(0)

    def _is_calm(self):
        server = self.leader
        if server.leader is None or server.raft.status.last_index != server.raft.applied_index:
            return False
        if not is_all_sealed(server.state):  # which takes a write after each restore
            return False
        broker = server.leader.broker.statistics()
        return not broker.in_flight and (not broker.ready or server.state.scheduler_config.pause_eval_broker)

    def _filled(self, text):
        for name, value in self.ids.items():
            text = text.replace(name, value)
        return text
