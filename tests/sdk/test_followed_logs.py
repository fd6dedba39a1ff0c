"""A followed log on servers that fail. Each is scripted, and serves numbered files as a node does."""

import base64
import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from corral import ApiError, Client, Unreachable
from corral.cli.dev.ports import free_addresses

ENDS, DIES, DIES_IN_A_FRAME = [b""], [], [b'{"Data":"QU']


def frames(files, query):
    """Of three bytes each, and then a heartbeat."""
    size = sum(map(len, files.values()))
    skipped = max(0, size - int(query["offset"])) if query.get("origin") == "end" else 0
    for number, text in files.items():
        for start in range(skipped, len(text), 3):
            data = text[start : start + 3].encode()
            place = {"File": f"alloc/logs/é}}.stdout.{number}", "Offset": start + len(data)}
            yield json.dumps({"Data": base64.b64encode(data).decode(), **place}, ensure_ascii=False).encode()
        skipped = max(0, skipped - len(text))
    yield b"{}"


@pytest.fixture
def serve(monkeypatch):
    """Starts a server, and gives its URL. Once it has died, it hangs up on every request."""
    monkeypatch.setattr("corral.sdk.logs.RETRY_S", 0)
    monkeypatch.setattr("corral.sdk.logs.LOOK_BACK_BYTES", 5)

    def serve(files, end=ENDS, status=200, status_unless_followed=200):
        class Handler(BaseHTTPRequestHandler):
            is_dead = False

            def do_GET(self):
                if Handler.is_dead:
                    return
                query = dict(parse_qsl(urlsplit(self.path).query))
                last, code = (end, status) if "follow" in query else (ENDS, status_unless_followed)
                Handler.is_dead = last is not ENDS
                halves = [half for frame in frames(files, query) for half in (frame[:1], frame[1:])]
                chunks = b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in halves + last)
                self.wfile.write(b"HTTP/1.1 %d -\r\nTransfer-Encoding: chunked\r\n\r\n%s" % (code, chunks))

        server = running.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        running.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as running:
        yield serve


def followed(*urls, last_bytes=None):
    return b"".join(Client(urls).allocations.logs("a", "t", follow=True, last_bytes=last_bytes)).decode()


@pytest.mark.parametrize(
    ("before", "after", "last_bytes", "given"),
    [
        pytest.param({0: "abcd"}, {0: "abcd"}, None, "abcd", id="nothing is new"),
        pytest.param({0: "abcd"}, {0: "abcdefg"}, None, "abcdefg", id="a little is new"),
        pytest.param({0: "abcd"}, {0: "abcdefghij"}, None, "abcdefghij", id="more than the look back"),
        pytest.param({0: "ab", 1: "cd"}, {1: "cde", 2: "fghijk"}, None, "abcdefghijk", id="a file is gone"),
        pytest.param({9: "ab"}, {9: "abc", 10: "d"}, None, "abcd", id="file 10 follows file 9"),
        pytest.param({0: "ab"}, {2: "xyz"}, None, "abxyz", id="what the node deleted is skipped"),
        pytest.param({0: "abcd"}, {0: "abcdefghij"}, 2, "cdefghij", id="from near the end"),
        pytest.param({0: "abcd"}, {0: "abcdef"}, 0, "ef", id="from the very end"),
        pytest.param({0: ""}, {0: "abcdefg"}, 2, "abcdefg", id="from the end of an empty log"),
    ],
)
def test_it_resumes_with_nothing_repeated_or_lost(serve, before, after, last_bytes, given):
    assert followed(serve(before, DIES), serve(after), last_bytes=last_bytes) == given


@pytest.mark.parametrize(
    ("before", "after", "last_bytes", "given"),
    [
        pytest.param({0: "ab", 1: "c"}, {1: "cdefghijk"}, None, "abcdefghijk", id="what is gone was read"),
        pytest.param({0: "ab"}, {1: "xyz"}, None, "ab|xyz", id="the end of a file is gone"),
        pytest.param({3: "ab"}, {3: "abc"}, None, "|abc", id="the beginning is gone"),
        pytest.param({3: "ab"}, {3: "abc"}, 1, "bc", id="the beginning is not wanted"),
    ],
)
def test_it_tells_of_each_gap(serve, before, after, last_bytes, given):
    seen, allocations = [], Client([serve(before, DIES), serve(after)]).allocations

    seen.extend(
        allocations.logs("a", "t", follow=True, last_bytes=last_bytes, on_gap=lambda: seen.append(b"|"))
    )

    assert b"".join(seen).decode() == given


def test_it_outlasts_half_a_frame_and_a_server_that_cannot_reach_the_node(serve):
    urls = (
        serve({0: "ab"}, DIES_IN_A_FRAME),
        serve({}, status=502),
        serve({0: "abcd"}, DIES),
        serve({0: "abcde"}),
    )

    assert followed(*urls) == "abcde"


def test_from_the_very_end_it_waits_for_a_task_that_has_not_started(serve):
    assert followed(serve({0: "abcd"}, status_unless_followed=404), last_bytes=0) == "abcd"


def test_a_refusal_ends_it(serve):
    with pytest.raises(ApiError, match="403"):
        followed(serve({0: "ab"}, DIES), serve({}, status=403))


def test_it_gives_up_when_no_server_comes_back(serve, monkeypatch):
    monkeypatch.setattr("corral.sdk.logs.PATIENCE_S", 0.01)

    with pytest.raises(Unreachable):
        followed(serve({0: "ab"}, DIES))


def test_a_wrong_address_is_not_tried_again(monkeypatch):
    monkeypatch.setattr("corral.sdk.logs.time", None)

    with pytest.raises(Unreachable, match="refused"):
        followed(free_addresses(1)[0].url)
