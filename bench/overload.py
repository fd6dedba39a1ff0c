"""Ten times the writes that a cluster can take. Run it alone: `.venv/bin/python bench/overload.py`

Three servers with default settings, and simulated nodes that heartbeat as agents do. Each write registers a
batch job of one task, which the scheduler then places. Writes and nodes are spread over all servers.

sustainable   jobs placed per second, while 96 connections each send a write as soon as the last is answered
overload      writes go out on a schedule at ten times that rate, whatever comes back

Only writes that are acknowledged while the overload lasts count towards its rate.
"""

import argparse
import asyncio
import gc
import itertools
import json
import sys
import tempfile
import time
from collections import Counter, defaultdict, deque
from pathlib import Path

import targets
import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from corral.cli.daemon.lifetime import raise_open_file_limit
from support.api import job_json, node_json
from support.processes import Cluster, eventually

STEADY_CONNECTIONS, STEADY_S = 96, 5
FLOOD_CONNECTIONS = 6000  # once all are busy, a write queues behind another on its connection
HEARTBEAT_S = 5  # half of the default TTL
ACCEPTED, REFUSED = "200", "429 with Retry-After"


def request(path, body):
    data = json.dumps(body).encode()
    return b"PUT %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (path, len(data), data)


SMALL = {"Resources": {"CPU": 1, "MemoryMB": 10}}
JOB = request(b"/v1/jobs", {"Job": job_json("#" * 8, Type="batch", task=SMALL)})


class Connection(asyncio.Protocol):
    """A client that costs little, since it shares the machine with the servers."""

    def __init__(self):
        self.waiting, self._unread = deque(), b""

    @classmethod
    async def to(cls, server):
        host, port = server.url.removeprefix("http://").split(":")
        return (await asyncio.get_running_loop().create_connection(cls, host, int(port)))[1]

    def connection_made(self, transport):
        self.transport = transport

    def send(self, data, on_answer):
        if self.transport.is_closing():
            on_answer("cut off")
        else:
            self.waiting.append(on_answer)
            self.transport.write(data)

    def ask(self, data):
        answer = asyncio.get_running_loop().create_future()
        self.send(data, lambda status: answer.done() or answer.set_result(status))
        return answer

    def data_received(self, data):
        self._unread += data
        while (end := self._unread.find(b"\r\n\r\n")) >= 0:
            head = self._unread[:end]
            end += 4 + int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0])
            if len(self._unread) < end:
                return
            self._unread, status = self._unread[end:], head[9:12].decode()
            self.waiting.popleft()(REFUSED if status == "429" and b"Retry-After: " in head else status)

    def connection_lost(self, _error):
        while self.waiting:
            self.waiting.popleft()("cut off")


async def connect(cluster, count):
    return [
        await Connection.to(server) for server in itertools.islice(itertools.cycle(cluster.servers), count)
    ]


async def keep_beating(connection, node, delay_s, beats):
    beat = request(f"/v1/node/{node['ID']}/heartbeat".encode(), {"SecretID": node["SecretID"]})
    await asyncio.sleep(delay_s)
    while True:
        sent = time.monotonic()
        beats.append((await connection.ask(beat), time.monotonic() - sent))
        await asyncio.sleep(HEARTBEAT_S)


async def add_nodes(cluster, count, beats):
    tasks = []
    for number, connection in enumerate(await connect(cluster, count)):
        node = node_json(f"n{number}")
        assert await connection.ask(request(b"/v1/nodes", {"Node": node})) == ACCEPTED
        tasks.append(asyncio.create_task(keep_beating(connection, node, HEARTBEAT_S * number / count, beats)))
    return tasks


async def gauges(server):
    found = (await server.get("/v1/metrics"))["Gauges"]
    return {each["Name"].removeprefix("corral_"): each["Value"] for each in found}


async def all_placed(leader):
    now = await gauges(leader)
    return now["state_allocs"] >= now["state_jobs"]


async def sustainable_rate(cluster, leader):
    connections, numbers = await connect(cluster, STEADY_CONNECTIONS), itertools.count()
    started = time.monotonic()

    async def keep_writing(connection):
        while time.monotonic() < started + STEADY_S:
            assert await connection.ask(JOB.replace(b"#" * 8, b"s%07d" % next(numbers))) == ACCEPTED

    await asyncio.gather(*map(keep_writing, connections))
    await eventually(lambda: all_placed(leader), "every job to be placed")
    return next(numbers) / (time.monotonic() - started)


async def flood(connections, rate, seconds):
    """Sends the writes, and returns the id and delay of each by its answer, and two rates a second.

    Those are of the writes sent, and of those acknowledged meanwhile.
    """
    answers, idle, busy = defaultdict(dict), deque(connections), itertools.cycle(connections)

    def send(job_id):
        connection, sent = idle.popleft() if idle else next(busy), time.monotonic()

        def on_answer(status):
            answers[status][job_id.decode()] = time.monotonic() - sent
            if not connection.waiting:
                idle.append(connection)

        connection.send(JOB.replace(b"#" * 8, job_id), on_answer)

    started = time.monotonic()
    for number in range(round(rate * seconds)):
        if number % 50 == 0:
            await asyncio.sleep(max(0, started + number / rate - time.monotonic()))
        send(b"f%07d" % number)
    sending_s, acknowledged = time.monotonic() - started, len(answers[ACCEPTED])
    await eventually(lambda: not any(each.waiting for each in connections), "every answer")
    return answers, round(rate * seconds) / sending_s, acknowledged / sending_s


def spread(delays_s):
    ordered = sorted(delays_s)
    return f"median {ordered[len(ordered) // 2] * 1000:.0f} ms, longest {ordered[-1] * 1000:.0f} ms"


async def terms(cluster):
    return [(await gauges(server))["raft_term"] for server in cluster.servers]


async def measure(cluster, options):
    leader, beats = await cluster.leader(), []
    beating = await add_nodes(cluster, options.nodes, beats)
    nodes_before, terms_before = await leader.get("/v1/nodes"), await terms(cluster)
    rate = await sustainable_rate(cluster, leader)
    targets.show("the sustainable rate", rate, "/s")

    connections = await connect(cluster, FLOOD_CONNECTIONS)
    beats.clear()
    answers, offered, acknowledged = await flood(connections, options.times * rate, options.seconds)
    ended = time.monotonic()
    targets.show("offered", offered, "/s")
    targets.at_least("acknowledged, as a share of the sustainable rate", 100 * acknowledged / rate, 85, "%")
    for status, delays in sorted(answers.items()):
        print(f"  {status}: {len(delays):,}, {spread(delays.values())}")
    print(f"heartbeats   {dict(Counter(status for status, _ in beats))}, {spread(s for _, s in beats)}")
    leader = await cluster.leader()
    await eventually(lambda: all_placed(leader), "every job to be placed")
    print(f"all placed   {time.monotonic() - ended:.1f} s after the last answer")

    stored = [{job["ID"] for job in await server.get("/v1/jobs?prefix=f")} for server in cluster.servers]
    nodes = zip(nodes_before, await leader.get("/v1/nodes"), strict=True)
    faults = {
        "acknowledged and missing": sum(len(answers[ACCEPTED].keys() - each) for each in stored),
        "refused and stored": sum(len(answers[REFUSED].keys() & each) for each in stored),
        "other answers": sum(
            len(ids) for status, ids in answers.items() if status not in (ACCEPTED, REFUSED)
        ),
        "failed heartbeats": sum(status != ACCEPTED for status, _ in beats),
        "elections": int(max(await terms(cluster)) - max(terms_before)),
        "nodes marked down": sum(old["ModifyIndex"] != new["ModifyIndex"] for old, new in nodes),
    }
    for task in beating:
        task.cancel()
    for name, count in faults.items():
        targets.at_most(name, count, 0)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--times", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    raise_open_file_limit()
    gc.disable()  # its pauses would be taken for the servers'
    with tempfile.TemporaryDirectory() as root:
        async with Cluster(Path(root), print_logs=False) as cluster:
            await measure(cluster, options)


if __name__ == "__main__":
    uvloop.run(main())
    targets.finish()
