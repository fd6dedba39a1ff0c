"""One machine: a disk and a wall clock that last, and a real Server in a process that may not.

This is the only file that reaches inside a Server.
"""

import asyncio
import errno
from itertools import chain, islice
from random import Random

from msgspec.structs import replace

from corral.fsm.commands import decode_proposal
from corral.fsm.levels import FEATURE_LEVEL, FIRST_LEVEL
from corral.server.io.virtual_time import VirtualClock
from corral.server.raft.directory import replay
from corral.server.raft.errors import Diverged
from corral.server.raft.peers.messages import ConsensusMessage
from corral.server.replica import Replica
from corral.server.server import Server
from support.fake_disk import FakeDisk
from support.invariants import digest
from system.simulation.loop import Process


class WallClock(VirtualClock):
    offset_s = 0.0

    def time_ns(self):
        return super().time_ns() + round(self.offset_s * 1e9)


class Disk(FakeDisk):
    """It takes its time, and the power can fail between any two of its operations."""

    def __init__(self, world, on_power_cut):
        super().__init__()
        self.fuse = None  # If set, the number of operations left before the power fails.
        self.stalls = 0  # While there are any, no sync of the journal ends.
        self._world = world
        self._on_power_cut = on_power_cut

    async def run(self, work):
        await self._wait()
        result = work()
        await self._wait()
        return result

    def start(self, work, on_end):
        async def later():
            await asyncio.sleep(self._world.random.uniform(0, self._world.scenario.sync_s))
            while self.stalls:
                await asyncio.sleep(0.05)
            work()
            await asyncio.sleep(0)
            on_end()

        if not self.stalls and self._world.random.random() < 0.3:
            work()
        else:
            Process.current().spawn(later())

    async def _wait(self):
        await asyncio.sleep(self._world.random.uniform(0, self._world.scenario.disk_s / 2))

    def _change(self, name):
        if self.fuse == 0:
            self._world.count("crashes within a disk write")
            self._on_power_cut()
        elif self.fuse is not None:
            self.fuse -= 1
        if Process.current().is_dead:  # What is left of the callback that was running must do nothing.
            raise self._error(errno.EIO, name)


class _Socket:
    """Hands a connection's events to the process that owns it, where they wait if it is paused."""

    def __init__(self, process, make_receiver):
        self._process = process
        self._make_receiver = make_receiver

    def opened(self, stream):
        if Process.current() is self._process:
            self._open(stream)  # `connect` returns with it open
        else:
            self._process.call_soon(self._open, stream)

    def received(self, data):
        self._process.call_soon(lambda: self._receiver.received(data))

    def closed(self):
        self._process.call_soon(lambda: self._receiver.closed())

    def _open(self, stream):
        self._receiver = self._make_receiver()
        self._receiver.opened(stream)


class _Sockets:
    def __init__(self, process, network):
        self._process, self._network = process, network

    async def listen(self, address, accept):
        return await self._network.listen(address, lambda: _Socket(self._process, accept))

    async def connect(self, address, receiver):
        await self._network.connect(address, _Socket(self._process, lambda: receiver))


class Host:
    def __init__(self, world, address):
        self.address = address
        self.clock = WallClock()
        self.disk = Disk(world, self.crash)
        self.process = None  # None while the power is off.
        self.server = None  # None until it has started, too.
        self.journal = None  # Of the last server that started.
        self.lost_journals = []  # Those that went with a disk.
        self.is_old_copy = False  # It has been put back from one.
        self.has_diverged = False  # A server on this disk has said so, and stopped.
        # What its server reports. It runs today's code, and the audit sees to what it is sent.
        self.level = FEATURE_LEVEL if world.scenario.upgrade_s is None else FIRST_LEVEL
        self._world = world
        self._join = ()
        self._receive = None

    def boot(self):
        if self.process is None:
            self.process = Process(self._world.loop)
            self.process.spawn(self._serve_until_diverged())

    def crash(self):
        self.disk.fuse = None
        if self.process is not None:
            self._world.count("crashes")
            self._world.note(f"{self.address} crashes")
            self.process.kill()
            self.process = self.server = None
            self._world.network.kill(self.address)
            self.disk.crash(self._world.random)

    def replace_disk(self, *, join):
        """It must be down. Its next server starts empty: with --join, or as if nothing had happened."""
        self.lost_journals.append(self.journal)
        self.disk = Disk(self._world, self.crash)
        self.has_diverged = False
        self._join = [host.address for host in self._world.hosts if join and host is not self]

    def copy_disk(self):
        return self.disk.copy(Disk(self._world, self.crash)), self._join

    def put_back(self, copy):
        """It must be down."""
        self.lost_journals.append(self.journal)
        self.disk, self._join = copy
        self.is_old_copy = True

    def salvage(self):
        """Return a replica with all that the disk holds. It must be down."""
        replica = Replica()
        restore = replica.restore
        replica.apply = self._with_bugs(replica.apply)
        replica.restore = lambda frames: restore(islice(frames, 1, None))  # without the digest
        replay(self.disk, replica)
        return replica

    def stored(self):
        return b"".join(map(self.disk.contents, self.disk.names()))

    def is_connected(self, other):
        return self.server is not None and self.server.raft._transport.is_connected(other.address)

    def _deliver_late(self, disk, channel, message):
        """To whichever server runs on that disk now, which may not be the one that it was sent to."""
        if self.server is not None and disk is self.disk:
            self.process.call_soon(self._receive, channel, message)

    async def _serve_until_diverged(self):
        try:
            await self._serve()
        except Diverged:
            self._world.audit.diverged(self)
            self.has_diverged, self.server = True, None

    async def _serve(self):
        world, scenario = self._world, self._world.scenario
        server = Server(
            name=self.address,
            address=self.address,
            peers=[host.address for host in world.hosts],
            cluster_key=bytes(32),
            heartbeat_ttl_s=scenario.heartbeat_ttl_s,
            clock=self.clock,
            disk=self.disk,
            network=_Sockets(self.process, world.network.host(self.address)),
            random=Random(world.random.getrandbits(64)),
            gang_wait_s=scenario.gang_wait_s,
            retention=scenario.retention,
            tuning=scenario.tuning,
            join=self._join,
        )
        profile = server._forwarder._profile
        server._forwarder._profile = lambda: replace(profile(), feature_level=self.level)
        self._watch_leadership(server.raft)
        self._watch_commands(server, server._replica)
        self._watch_snapshots(server, server._replica)
        self._intercept_messages(server.raft._transport)
        await server.start()
        world.require(not self.has_diverged, "no silent disagreement", f"{self.address} has started again")
        self.server, self.journal = server, server.raft._journal
        world.note(f"{self.address} has started")
        raise await server.failed()

    def _watch_leadership(self, raft):
        tell_server = raft._on_leadership

        def on_leadership(leading):
            if leading:
                self._world.audit.elected(self.address, raft.term)
            tell_server(leading)

        raft._on_leadership = on_leadership

    def _with_bugs(self, apply):
        def struck(command):
            with self._world.bugs.striking(decode_proposal(command)):
                return apply(command)

        return struck

    def _watch_commands(self, server, replica):
        apply, entry, number = self._with_bugs(replica.apply), 0, 0

        def audited(command):
            nonlocal entry, number
            index = server.raft.applied_index + 1
            entry, number = index, number + 1 if index == entry else 0
            return self._world.audit.applying(self, (entry, number), replica.state, command, apply)

        replica.apply = audited

    def _watch_snapshots(self, server, replica):
        """Each snapshot carries, as one more frame, the digest of the state that it was taken from."""
        capture, restore = replica.snapshot, replica.restore

        def sealed():
            self._world.count("snapshots taken")
            return chain([digest(replica.state).encode()], capture())

        def verified(frames):
            seal = next(frames).decode()
            swap = restore(frames)

            def install():
                swap()
                self._world.count(f"snapshots {'installed' if self.server is server else 'loaded at boot'}")
                self._world.audit.restored(self, replica.state, seal)

            return install

        replica.snapshot, replica.restore = sealed, verified

    def _intercept_messages(self, transport):
        """Above the channel, which would take a lost or repeated frame for an attack, and close."""
        receive = self._receive = transport.on_message

        def on_message(channel, message):
            if not isinstance(message, ConsensusMessage):
                receive(channel, message)
                return
            for delay_s in self._world.faults.delays_of_message():
                if delay_s:
                    self._world.loop.call_outside(delay_s, self._deliver_late, self.disk, channel, message)
                else:
                    receive(channel, message)

        transport.on_message = on_message
