"""An allocation's files, and what must stay out of reach."""

import os
import random

import pytest

from corral.client.linux import confined
from corral.web.streams import CHUNK_BYTES
from support.fake_agent import FakeAgent, hurry, next_frame


@pytest.fixture
async def agent(tmp_path, monkeypatch):
    hurry(monkeypatch)
    async with FakeAgent(tmp_path).serving() as agent:
        (agent.root / "web/local/note").write_text("0123456789")
        yield agent


async def test_a_listing_describes_each_entry(agent):
    local = agent.root / "web/local"
    (local / "note").chmod(0o640)
    os.utime(local / "note", (0, 86400))
    (local / "link").symlink_to("/nowhere")
    (local / os.fsdecode(b"odd\xff")).mkdir()

    link, note, odd = (await agent.call("GET", "client/fs/ls/ID?path=/web/local")).json

    assert note == {
        "Name": "note",
        "IsDir": False,
        "Size": 10,
        "FileMode": "-rw-r-----",
        "ModTime": "1970-01-02T00:00:00Z",
    }
    assert (link["FileMode"][0], odd["Name"], odd["IsDir"]) == ("l", "odd\ufffd", True)
    assert [each["Name"] for each in (await agent.call("GET", "client/fs/ls/ID")).json] == ["alloc", "web"]


async def test_stat_tells_text_from_the_rest(agent):
    (agent.root / "web/blob").write_bytes(b"\xff\xfe")

    note, blob, root = [
        (await agent.call("GET", f"client/fs/stat/ID?path={path}")).json
        for path in ("web/local/note", "web/blob", "/")
    ]

    assert (note["Name"], note["Size"], note["ContentType"]) == ("note", 10, "text/plain; charset=utf-8")
    assert blob["ContentType"] == "application/octet-stream"
    assert (root["Name"], root["IsDir"]) == (agent.id, True)


async def test_answers_also_after_the_allocation_has_ended(agent):
    agent.workload = None
    os.mkfifo(agent.root / "web/pipe")
    (agent.root / "web/link").symlink_to("local/note")
    (agent.root / "web/loop").symlink_to("loop")
    (agent.root / "alloc/secrets").write_text("of no task")

    for path, status, text in [
        ("cat/ID?path=web/local/note", 200, "0123456789"),
        ("cat/ID?path=web/link", 200, "0123456789"),
        ("cat/ID?path=alloc/secrets", 200, "of no task"),
        ("readat/ID?path=web/link&offset=2&limit=3", 200, "234"),
        ("readat/ID?path=web/link&offset=8", 200, "89"),
        ("readat/ID?path=web/link&offset=8&limit=-1", 200, "89"),
        ("readat/ID?path=web/link&offset=999999999999999999&limit=3", 200, ""),
        (
            "readat/ID?path=web/link&offset=-1",
            400,
            'Invalid offset: "-1" is not a whole number from 0 to 18446744073709551615',
        ),
        ("cat/ID?path=web/none", 404, '"web/none": no such file or directory'),
        ("stat/ID?path=web/link/x", 404, '"web/link/x": no such file or directory'),
        ("cat/ID?path=web", 400, '"web" is not a regular file'),
        ("cat/ID?path=web/pipe", 400, '"web/pipe" is not a regular file'),
        ("cat/ID?path=web/loop", 400, '"web/loop" leads through too many links'),
        ("ls/ID?path=web/link", 400, '"web/link" is not a directory'),
        ("ls/..%2Falloc", 400, '"../alloc" is not the full id of an allocation'),
    ]:
        reply = await agent.call("GET", f"client/fs/{path}")
        assert (reply.status, reply.text) == (status, text), path


async def test_no_path_or_link_leads_outside_or_to_secrets(agent, tmp_path):
    (tmp_path / "outside").write_text("hidden")
    (agent.root / "web/secrets/key").write_text("hidden")
    (agent.root / "web/out").symlink_to(tmp_path)
    (agent.root / "alloc/in").symlink_to("../web/secrets")
    (agent.root / "alloc/key").symlink_to("in/key")
    paths = ["..", "../../outside", "web/out", "web/out/outside", "a%00b", "web/secrets", "web/secrets/none"]
    paths += ["//web/./secrets/key", "web/local/../secrets/key", "alloc/in", "alloc/in/key", "alloc/key"]

    for route in ("ls", "stat", "cat", "readat", "stream"):
        for path in paths:
            assert (await agent.call("GET", f"client/fs/{route}/ID?path={path}")).status == 403, (route, path)
    listed = (await agent.call("GET", "client/fs/ls/ID?path=web")).json
    assert [each["Name"] for each in listed] == ["local", "out"]


async def test_a_link_made_after_the_check_is_not_followed(agent, monkeypatch):
    (agent.root / "web/secrets/note").write_text("hidden")
    resolve, local = confined.resolve, agent.root / "web/local"

    def resolve_then_swap(root, path):
        real = resolve(root, path)
        local.rename(agent.root / "web/old")
        local.symlink_to("secrets")
        return real

    monkeypatch.setattr(confined, "resolve", resolve_then_swap)

    assert (await agent.call("GET", "client/fs/cat/ID?path=web/local/note")).status in (400, 404)


async def test_a_large_file_comes_whole(agent):
    data = random.Random(1).randbytes(5 * CHUNK_BYTES + 1)
    (agent.root / "web/big").write_bytes(data)

    async with agent.open("client/fs/cat/ID?path=web/big") as reply:
        assert await reply.read() == data


async def test_a_stream_follows_a_file_until_it_is_deleted(agent):
    note, name = agent.root / "web/local/note", "web/local/note"

    async with agent.open(f"client/fs/stream/ID?path={name}&origin=end&offset=3") as reply:
        assert await next_frame(reply) == {"Data": "Nzg5", "File": name, "Offset": 10}
        os.truncate(note, 3)
        assert await next_frame(reply) == {"File": name, "FileEvent": "file truncated"}
        assert await next_frame(reply) == {"Data": "MDEy", "File": name, "Offset": 3}
        note.unlink()
        assert (await next_frame(reply))["FileEvent"] == "file deleted"
        assert await next_frame(reply) is None


async def test_a_stream_ends_if_told_not_to_follow_or_with_the_allocation(agent):
    path = "client/fs/stream/ID?path=web/local/note&offset=7"

    unfollowed = await agent.call("GET", f"{path}&follow=false")
    agent.workload = None

    assert unfollowed.json["Data"] == "Nzg5"
    assert (await agent.call("GET", path)).json == unfollowed.json
