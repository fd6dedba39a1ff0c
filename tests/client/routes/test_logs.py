"""A task's output, across its numbered files."""

import os
from base64 import b64decode

import aiohttp
import pytest

from corral.client.routes import logs
from corral.web import streams
from support.fake_agent import FakeAgent, hurry, next_frame

LOGS = "client/fs/logs/ID?task=web&type=stdout"


@pytest.fixture
async def agent(tmp_path, monkeypatch):
    hurry(monkeypatch)
    async with FakeAgent(tmp_path).serving() as agent:
        yield agent


async def test_origin_and_offset_count_across_the_files_that_are_left(agent):
    for number, data in ((9, b"abc"), (10, b"def"), (11, b"gh")):
        agent.log(number, data)
    agent.log(0, b"other", "stderr")

    for query, expected in {
        "": "abcdefgh",
        "offset=3": "defgh",
        "offset=4&origin=start": "efgh",
        "offset=99": "",
        "origin=end": "",
        "origin=end&offset=3": "fgh",
        "origin=end&offset=99": "abcdefgh",
    }.items():
        assert (await agent.call("GET", f"{LOGS}&plain=True&{query}")).text == expected, query


async def test_following_waits_for_the_start_crosses_rotation_and_ends_with_the_task(agent):
    async with agent.open(f"{LOGS}&follow=true&origin=end") as reply:
        assert await next_frame(reply, heartbeats=True) == {}
        agent.log(0, b"one")
        assert await next_frame(reply) == {"Data": "b25l", "File": "alloc/logs/web.stdout.0", "Offset": 3}
        agent.log(0, b"two")
        agent.log(2, b"last")
        agent.workload.dead.add("web")

        assert [b64decode((await next_frame(reply))["Data"]) for _ in range(2)] == [b"two", b"last"]
        assert await next_frame(reply) is None


async def test_following_goes_on_when_its_file_is_emptied_or_removed(agent):
    agent.log(0, b"one")

    async with agent.open(f"{LOGS}&follow=true&plain=true") as reply:
        assert await reply.content.readexactly(3) == b"one"
        os.truncate(agent.directory.logs / "web.stdout.0", 0)
        agent.log(0, b"2")
        assert await reply.content.readexactly(1) == b"2"
        (agent.directory.logs / "web.stdout.0").unlink()
        agent.log(1, b"three")
        agent.workload = None
        assert await reply.content.read() == b"three"


@pytest.mark.parametrize(
    ("frames_read", "deleted", "rest"),
    [
        pytest.param(1, [], "b c d e f", id="nothing"),
        pytest.param(2, [0], "c d e f", id="a file that was read"),
        pytest.param(1, [0], "|c d e f", id="a file that was half read"),
        pytest.param(2, [0, 1], "|e f", id="a file that was not read"),
    ],
)
async def test_a_frame_says_if_what_came_before_was_deleted(agent, monkeypatch, frames_read, deleted, rest):
    monkeypatch.setattr(logs, "CHUNK_BYTES", 1)
    for number, data in enumerate((b"ab", b"cd", b"ef")):
        agent.log(number, data)
    reader = logs._LogReader(agent.directory, "web", "stdout")
    for _ in range(frames_read):
        reader.read()

    for number in deleted:
        (agent.directory.logs / f"web.stdout.{number}").unlink()

    assert ["|" * each.after_gap + each.data.decode() for each in iter(reader.read, None)] == rest.split()


async def test_without_follow_it_ends_where_the_log_did_when_asked(agent, monkeypatch):
    agent.log(0, b"then")
    send = logs.send

    def write_more_then_send(*args, **options):
        agent.log(0, b"later")
        agent.log(1, b"later still")
        return send(*args, **options)

    monkeypatch.setattr(logs, "send", write_more_then_send)

    assert (await agent.call("GET", f"{LOGS}&plain=true")).text == "then"


@pytest.mark.parametrize("ended", [False, True])
async def test_answers(agent, ended):
    agent.log(0, b"out")
    agent.workload = None if ended else agent.workload

    for query, status, text in [
        ("task=web&type=stdout&plain=true", 200, "out"),
        ("task=web&type=stderr", 404, 'task "web" has no stderr log'),
        ("type=stdout", 400, "must provide task name"),
        ("task=db&type=stdout", 400, 'unknown task name "db"'),
        ("task=..&type=stdout", 400, "unknown task name"),
        ("task=alloc&type=stdout", 400, "unknown task name"),
        ("task=web", 400, "Invalid type"),
        ("task=web&type=stdout&origin=middle", 400, "Invalid origin"),
        ("task=web&type=stdout&follow=perhaps", 400, "Invalid follow"),
    ]:
        reply = await agent.call("GET", f"client/fs/logs/ID?{query}")
        assert (reply.status, reply.text[: len(text)]) == (status, text), query


async def test_a_log_that_is_a_link_to_a_secret_is_not_read(agent):
    (agent.root / "web/secrets/key").write_text("hidden")
    agent.log(0, b"one")

    async with agent.open(f"{LOGS}&follow=true&plain=true") as reply:
        assert await reply.content.readexactly(3) == b"one"
        (agent.directory.logs / "web.stdout.1").symlink_to("../../web/secrets/key")
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.content.readany()
    assert (await agent.call("GET", LOGS)).status == 403


async def test_following_ends_with_the_task_and_not_at_the_next_look(agent, monkeypatch):
    monkeypatch.setattr(streams, "POLL_S", 600)
    monkeypatch.setattr(streams, "HEARTBEAT_S", 600)
    (log := agent.root / "alloc/logs/web.stdout.0").write_text("first ")
    async with agent.open(f"{LOGS}&follow=true&plain=true") as reply:
        assert await reply.content.readexactly(6) == b"first "
        log.write_text("first last")
        agent.workload.dead.add("web")
        assert await reply.read() == b"last"
