"""What goes wrong. Faults overlap, and each mends itself after a while, or when the storm ends."""

import asyncio
from contextlib import suppress

from corral.fsm.levels import FEATURE_LEVEL
from corral.server.raft.errors import RaftError
from corral.server.raft.node import Raft

FARTHEST_CLOCK_S = 2.0


class Faults:
    def __init__(self, world):
        self.copies = {}  # of some hosts' disks, for old_copies.py
        self._world = world
        self._random, self._scenario, self._network = world.random, world.scenario, world.network
        self.is_storm = False
        self._mends = {}  # by their timers

    async def storm(self):
        """Until it is cancelled. Then all is mended, except that the wall clocks still differ."""
        names, weights = zip(*self._scenario.faults.items(), strict=True)
        self.is_storm = True
        try:
            while True:
                await asyncio.sleep(self._random.expovariate(self._scenario.faults_per_s))
                (name,), victim = self._random.choices(names, weights), self._victim()
                self._world.note(f"fault: {name}, at {victim.address}")
                getattr(self, name)(victim)
        finally:
            self.is_storm = False
            for timer, mend in self._mends.items():
                timer.cancel()
                mend()
            self._mends.clear()

    def delays_of_message(self):
        """When a consensus message that has just come off the wire is to arrive: never, once or twice."""
        if not self.is_storm:
            return (0,)
        scenario, chance = self._scenario, self._random.random
        if chance() < scenario.loss:
            self._world.count("messages lost")
            return ()
        if chance() < scenario.repeat:
            self._world.count("messages repeated")
            return 0, chance() ** 3 * scenario.longest_delay_s
        if chance() < scenario.delay:
            self._world.count("messages delayed past others")
            return (chance() * scenario.longest_delay_s,)
        return (0,)

    def crash(self, host):
        host.crash()
        self._later(host.boot)

    async def upgrade(self, host):
        """Not before something is stored, since a cluster that holds nothing waits for no absent member."""
        while not self._world.audit.has_stored:
            await asyncio.sleep(0.05)
        await asyncio.sleep(self._random.uniform(0, self._scenario.upgrade_s))
        while not self.is_storm:
            await asyncio.sleep(0.05)
        self._world.count("servers upgraded")
        host.level = FEATURE_LEVEL
        self.crash(host)

    def crash_in_a_write(self, host):
        def mend():
            host.disk.fuse = None
            host.boot()

        host.disk.fuse = self._random.randrange(12)
        host.boot()  # if it is down, so that the power also fails during recovery
        self._later(mend)

    def crash_several(self, host):
        for each in self._side_of(host):
            self.crash(each)

    def crash_all(self, _host):
        self._world.count("crashes of all servers at once")
        for each in self._world.hosts:
            self.crash(each)

    def lose_disk(self, host):
        """Only while the rest can make up for it: they all vote, durably, and none may be removed."""
        is_whole = all(
            each.server and not each.journal.abstains and not each.journal.has_unsynced_vote
            for each in self._world.hosts
        )
        is_forked = bool(self._world.audit.on_lost_history)
        if is_whole and not is_forked and not self._scenario.work.get("change_members"):
            self._world.count("disks lost")
            self.crash(host)
            host.replace_disk(join=self._random.random() < 0.5)

    def copy_disk(self, host):
        """Not if the members change: a copy that is alone on its list has nobody to remind it."""
        if not self._scenario.work.get("change_members"):
            self.copies[host] = host.copy_disk()

    def pause(self, host):
        if host.process is not None:
            self._world.count("pauses")
            host.process.pause()
            self._later(host.process.resume)

    def stall_disk(self, host):
        disk = host.disk
        self._world.count("disks stalled")
        disk.stalls += 1
        self._later(lambda: setattr(disk, "stalls", disk.stalls - 1))

    def isolate(self, host):
        self._cut([host], both_ways=True)

    def split(self, host):
        self._cut(self._side_of(host), both_ways=True)

    def cut_one_way(self, host):
        self._cut(self._random.choice([[host], self._others(host)]), both_ways=False)

    def cut_one_link(self, host):
        """The others still reach both ends."""
        self._cut([host], both_ways=True, far=[self._random.choice(self._others(host))])

    def reset_connection(self, host):
        self._world.count("connection resets")
        self._network.disconnect(host.address, self._random.choice(self._others(host)).address)

    def slow_network(self, _host):
        self._world.count("spells of slow network")
        self._network.latency_s = self._random.uniform(0.02, 0.15)
        self._later(lambda: setattr(self._network, "latency_s", self._scenario.latency_s))

    def step_clock(self, host):
        self._world.count("wall clocks set")
        host.clock.offset_s = self._random.uniform(-FARTHEST_CLOCK_S, FARTHEST_CLOCK_S)

    def snapshot(self, host):
        self._ask(host, Raft.snapshot)

    def compact(self, host):
        self._ask(host, Raft.compact)

    def _ask(self, host, method):
        async def call(raft):
            with suppress(RaftError):
                await method(raft)

        if host.server is not None:
            host.process.spawn(call(host.server.raft))

    def _victim(self):
        leader = self._world.leader
        return leader if leader and self._random.random() < 0.5 else self._random.choice(self._world.hosts)

    def _others(self, host):
        return [each for each in self._world.hosts if each is not host]

    def _side_of(self, host):
        others = self._others(host)
        return [host, *self._random.sample(others, self._random.randrange(1, len(others)))]

    def _cut(self, near, *, both_ways, far=None):
        self._world.count("partitions" if both_ways else "partitions, one way")
        far = far or [each for each in self._world.hosts if each not in near]
        links = [(a.address, b.address) for a in near for b in far]
        if both_ways:
            links += [(b, a) for a, b in links]
        for link in links:
            self._network.partition(*link, one_way=True)
        self._later(lambda: self._network.mend(links))

    def _later(self, mend):
        def run():
            del self._mends[timer]
            mend()

        timer = self._world.loop.call_outside(self._random.expovariate(1 / self._scenario.fault_s), run)
        self._mends[timer] = mend
