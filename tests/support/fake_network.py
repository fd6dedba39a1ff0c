"""A Network in memory that behaves like TCP: bytes arrive in order, late, or the connection ends."""

import errno
from collections import deque


class FakeNetwork:
    def __init__(self, clock, latency_s=0.0002):
        self.clock = clock
        self.latency_s = latency_s
        # If set, `tap(sender, receiver, data)` returns the bytes to deliver in place of `data`.
        self.tap = None
        self._hosts = []
        self._listeners = {}
        self._ends = []
        self._cut = set()

    def host(self, address):
        """The Network of one process at this address."""
        self._hosts.append(_Host(self, address))
        return self._hosts[-1]

    def partition(self, a, b, *, one_way=False):
        """Let nothing through, and tell nobody. What is written waits, as TCP would retry it."""
        self._cut.add((a, b))
        if not one_way:
            self._cut.add((b, a))

    def heal(self):
        self.mend(list(self._cut))

    def mend(self, links):
        """Heal only these, each a sender and a receiver."""
        self._cut.difference_update(links)
        for end in list(self._ends):
            end.schedule()

    def disconnect(self, a, b):
        """Reset the connections between two hosts, losing what is on its way."""
        for end in list(self._ends):
            if {end.address, end.remote} == {a, b}:
                end.close()

    def kill(self, address):
        """As when a process dies: peers see its connections close, and it can make no more."""
        self._listeners.pop(address, None)
        for host in self._hosts:
            host.is_dead |= host.address == address
        for end in list(self._ends):
            if end.address == address:
                end.close()

    def backlog_bytes(self, sender, receiver):
        return sum(end.backlog_bytes for end in self._ends if (end.address, end.remote) == (sender, receiver))


class _Host:
    def __init__(self, network, address):
        self._network, self.address = network, address
        self.is_dead = False

    async def listen(self, address, accept):
        listeners = self._network._listeners
        if address in listeners:
            raise OSError(errno.EADDRINUSE, f"cannot listen on {address}: Address already in use")
        self.is_dead = False
        listeners[address] = _Listener(listeners, address, accept)
        return listeners[address]

    async def connect(self, address, receiver):
        network = self._network
        await network.clock.sleep(network.latency_s)
        if self.is_dead or {(self.address, address), (address, self.address)} & network._cut:
            raise OSError(errno.EHOSTUNREACH, f"no route to {address}")
        if address not in network._listeners:
            raise OSError(errno.ECONNREFUSED, f"nothing listens on {address}")
        near = _End(network, self.address, address, receiver)
        far = _End(network, address, self.address, network._listeners[address].accept())
        near.other, far.other = far, near
        network._ends += (near, far)
        far.receiver.opened(far)
        near.receiver.opened(near)


class _Listener:
    def __init__(self, listeners, address, accept):
        self._listeners, self._address, self.accept = listeners, address, accept

    def close(self):
        if self._listeners.get(self._address) is self:
            del self._listeners[self._address]


class _End:
    """A Stream, with the bytes it has written that have not yet arrived."""

    def __init__(self, network, address, remote, receiver):
        self._network, self.address, self.remote, self.receiver = network, address, remote, receiver
        self.other = None
        self.backlog_bytes = 0
        self._on_the_way = deque()  # (arrival time, bytes), where None ends the stream
        self._is_scheduled = self._is_closed = False

    def write(self, data):
        if not self._is_closed:
            if self._network.tap:
                data = self._network.tap(self.address, self.remote, data)
            self.backlog_bytes += len(data)
            self._push(data)

    def close(self):
        if not self._is_closed:
            self._is_closed = True
            self._push(None)
            self._network.clock.call_later(0, self.receiver.closed)

    def schedule(self):
        if self._on_the_way and not self._is_scheduled:
            self._is_scheduled = True
            clock = self._network.clock
            clock.call_later(max(0, self._on_the_way[0][0] - clock.monotonic()), self._deliver)

    def _push(self, data):
        self._on_the_way.append((self._network.clock.monotonic() + self._network.latency_s, data))
        self.schedule()

    def _deliver(self):
        self._is_scheduled = False
        if (self.address, self.remote) in self._network._cut:
            return
        due = max(self._on_the_way[0][0], self._network.clock.monotonic())
        while self._on_the_way and self._on_the_way[0][0] <= due:
            _, data = self._on_the_way.popleft()
            if data is None:
                self._network._ends.remove(self)
                self.other.close()
            else:
                self.backlog_bytes -= len(data)
                if not self.other._is_closed:
                    self.other.receiver.received(data)
        self.schedule()
