"""Servers that do nothing unless told to, so that a test can choose the order of every event.

Each has a clock of its own, which stands still until the test moves it.
"""

import random
from collections import defaultdict, deque

from corral.server.raft.consensus import Consensus
from corral.server.raft.storage.entries import pack_commands, unpack_commands
from corral.server.raft.storage.journal import Journal
from corral.server.raft.tuning import Tuning
from support.fake_disk import FakeDisk

# One entry to a message, and no waiting for connections, as there are none.
TUNING = Tuning(entry_bytes=1, window_messages=64, hello_wait_s=0)


class Actor:
    """A Consensus, and the clock and links that it sees."""

    def __init__(self, stage, name, disk, *, abstains=False):
        self.stage, self.name, self.disk = stage, name, disk
        self.now = 0.0
        self.owes_snapshot_to = []
        self.journal = Journal(disk, TUNING.segment_bytes)
        if not self.journal.load():
            self.journal.create(stage.names, abstains=abstains)
        self.consensus = Consensus(
            name,
            self.journal,
            self,
            self.owes_snapshot_to.append,
            lambda: 2,
            lambda: None,
            self,
            stage.random,
            TUNING,
        )

    def monotonic(self):
        return self.now

    def is_connected(self, _peer):
        return True

    def send(self, peer, message):
        self.stage.links[self.name, peer].append(message)

    @property
    def leads(self):
        return self.consensus.leader == self.name

    @property
    def stored(self):
        return [command for entry in self.journal.entries for command in unpack_commands(entry.data)]

    @property
    def committed(self):
        entries = [entry for entry in self.journal.entries if entry.position <= self.journal.commit_index]
        return [command for entry in entries for command in unpack_commands(entry.data)]

    def propose(self, *commands):
        self.consensus.tick([pack_commands([command]) for command in commands])
        self.consensus.tick()

    def remove_if_allowed(self, name):
        if self.consensus.replication.may_change_members:
            self.consensus.replication.change_members(sorted(set(self.journal.members) - {name}))
        self.consensus.tick()

    def wait(self, seconds):
        self.now += seconds
        self.consensus.tick()
        self.consensus.tick()


class Stage:
    """Starts with `a` leading, and its first entries committed everywhere."""

    def __init__(self, names):
        self.names = list(names)
        self.random = random.Random(0)
        self.links = defaultdict(deque)
        self.actors = {name: Actor(self, name, FakeDisk()) for name in names}
        self.elect("a", names[1:])
        self.replicate("a", names[1:])

    def __getitem__(self, name):
        return self.actors[name]

    def deliver(self, sender, receiver, count=None):
        link, consensus = self.links[sender, receiver], self[receiver].consensus
        for _ in range(len(link) if count is None else count):
            consensus.receive(sender, link.popleft())
            consensus.tick()
            consensus.tick()

    def round_trip(self, name, peers):
        for peer in peers:
            self.deliver(name, peer)
        for peer in peers:
            self.deliver(peer, name)

    def lose(self, name, peers):
        for peer in peers:
            self.links[name, peer].clear()
            self.links[peer, name].clear()

    def power_cut(self, name):
        self[name].disk.crash()
        self.lose(name, self.names)
        self.actors[name] = Actor(self, name, self[name].disk)

    def wipe(self, name):
        self.lose(name, self.names)
        self.actors[name] = Actor(self, name, FakeDisk(), abstains=True)

    def put_back(self, name, copy):
        self.lose(name, self.names)
        self.actors[name] = Actor(self, name, copy)

    def connect(self, name, peer):
        """Let `name` greet `peer`, and have its answer."""
        self[name].consensus.on_connected(peer)
        self[name].wait(0)
        self.round_trip(name, peer)

    def stand(self, name, backers):
        """Time out and ask for pre-votes. If that succeeds, the requests for votes are left on their way."""
        self.lose(name, backers)
        for backer in backers:
            consensus = self[backer].consensus
            if consensus.leader:
                consensus.on_disconnected(consensus.leader)
        self[name].wait(1)
        self.round_trip(name, backers)

    def elect(self, name, voters):
        self.stand(name, voters)
        self.round_trip(name, voters)
        assert self[name].leads

    def replicate(self, leader, followers):
        self[leader].wait(TUNING.heartbeat_s)
        while any(self.links[leader, follower] for follower in followers):
            self.round_trip(leader, followers)
