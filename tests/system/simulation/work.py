"""What users and nodes do. Each request runs inside some server's process, as its HTTP handler would."""

import asyncio
import itertools

from msgspec.structs import replace

from corral.fsm.commands import Refused, RegisterJob, RegisterNode
from corral.fsm.store import snapshot
from corral.server.errors import Busy, Unavailable
from support.administer import random_administration
from support.builders import SECRET
from support.generate import random_change, random_job, random_node
from support.operate import random_operation
from support.stateful import random_stateful
from support.teams import random_teamwork

FIRST_NODES = 4
FIRST_JOBS = 3


class Work:
    def __init__(self, world):
        self.silent_nodes = set()
        self._world = world
        self._random, self._scenario, self._audit = world.random, world.scenario, world.audit
        self._requests = {}  # the process of each that is under way, by task
        self._serials = itertools.count()
        self._archive = None

    @property
    def is_done(self):
        return all(process.is_dead for process in self._requests.values())

    def populate(self):
        commands = [RegisterNode(random_node(self._random, f"n{n}")) for n in range(FIRST_NODES)]
        commands += [RegisterJob(random_job(self._random, f"job{n}")) for n in range(FIRST_JOBS)]
        for command in commands:
            self._send(self._write, command)

    async def storm(self, work=None):
        """Requests come in bursts, and do not wait for one another, so that they race."""
        names, weights = zip(*(work or self._scenario.work).items(), strict=True)
        while True:
            burst = self._random.choice([1, 1, 2, 4])
            await asyncio.sleep(self._random.expovariate(self._scenario.work_per_s / burst))
            for name in self._random.choices(names, weights, k=burst):
                self._send(getattr(self, name))

    async def keep_nodes_alive(self):
        async def beat(server, node_id):
            await server.heartbeat(node_id, SECRET)
            self._world.count("heartbeats")

        while True:
            await asyncio.sleep(self._scenario.heartbeat_ttl_s * self._random.uniform(0.6, 0.9))
            states = [host.server.state for host in self._world.hosts if host.server]
            for node_id in sorted({each for state in states for each in state.nodes} - self.silent_nodes):
                self._send(beat, node_id)

    async def change(self, server):
        """Decided on what this server holds, however stale."""
        await self._write(server, random_change(self._random, server.state))

    async def operate(self, server):
        await self._write(server, random_operation(self._random, server.state))

    async def administer(self, server):
        await self._write(server, random_administration(self._random, server.state))

    async def keep_data(self, server):
        await self._write(server, random_stateful(self._random, server.state))

    async def share(self, server):
        await self._write(server, random_teamwork(self._random, server.state))

    async def rotate_key(self, server):
        await server.write(server.keyring.rotation(server.state))
        self._world.count("keys rotated")

    async def read(self, server):
        seen_before = self._audit.newest_seen
        await server.read_barrier()
        self._audit.read(server, seen_before)
        self._world.count("reads")

    async def compare_and_set(self, server):
        await self.read(server)
        name = f"job{self._random.randrange(2)}"
        job = server.state.job(("default", name)) or random_job(self._random, name)
        changed = replace(job, meta={"serial": str(next(self._serials))})
        await self._write(server, RegisterJob(changed, enforce_index=job.job_modify_index))
        self._world.count("compare-and-sets won")

    async def silence_node(self, server):
        """Or let one that is silent be heard again."""
        if server.state.nodes:
            self.silent_nodes ^= {node_id := self._random.choice(list(server.state.nodes))}
            self._world.count("nodes fallen silent", node_id in self.silent_nodes)

    async def collect(self, server):
        await server.collect_garbage()
        self._world.count("collections on demand")

    async def restore(self, server):
        """Go back to the last archive, and save one for next time."""

        async def stream(pieces):
            for piece in pieces:
                yield piece

        await self.read(server)
        saved = list(snapshot.capture(server.state, for_archive=True))
        archive, self._archive = self._archive or saved, saved
        state = snapshot.restore(archive)
        await server.adopt(state)
        await server.restore(
            stream([b"".join(snapshot.as_stream(snapshot.capture(state, for_archive=True)))])
        )
        self._world.count("archives restored")

    async def transfer_leadership(self, server):
        to = self._random.choice([None, *server.raft.members])
        self._world.note(f"{server.address} is asked to pass the lead to {to or 'anyone'}")
        await server.membership.transfer_leadership(to)
        self._world.count("leadership transfers")

    async def change_members(self, server):
        """A server that is removed goes on running, until it is added again."""
        address = self._random.choice(self._world.hosts).address
        if address not in server.raft.members:
            await self._add(server, address)
        else:
            self._world.note(f"{server.address} is asked to remove {address}")
            await server.membership.remove(address)
            self._world.count("servers removed")

    def bring_back_a_server(self):
        """The leader refuses it if another change is under way."""
        if leader := self._world.leader:
            away = [host.address for host in self._world.hosts if host.address not in leader.journal.members]
            if away:
                self._send(self._add, away[0], through=leader)

    async def _add(self, server, address):
        self._world.note(f"{server.address} is asked to add {address}")
        await server.membership.add(address)
        self._world.count("servers added")

    async def _write(self, server, command):
        self._audit.acknowledged(command, await server.write(command))
        self._world.count("writes acknowledged")

    def _send(self, request, *args, through=None):
        async def handle(server):
            try:
                await request(server, *args)
            except Refused:
                self._world.count("requests refused")
            except (Unavailable, Busy):
                self._world.count("requests that found no leader")
            finally:
                del self._requests[task]

        if hosts := [host for host in self._world.hosts if host.server]:
            host = through or self._random.choice(hosts)
            task = host.process.spawn(handle(host.server))
            self._requests[task] = host.process
