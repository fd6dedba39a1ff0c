import asyncio
import bz2
import gzip
import hashlib
import io
import lzma
import os
import socket
import ssl
import stat
import subprocess
import tarfile
import threading
import tracemalloc
import zipfile
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from corral.client.errors import StartError
from corral.client.linux import confined
from corral.client.linux.confined import FileOwner
from corral.client.task.artifacts import addresses, archives, download
from corral.client.task.artifacts.getter import Getter
from corral.fsm.records.task import Artifact
from support.fake_env import FakeEnv

MAX_BYTES, MAX_FILES = 200_000, 120


class Site:
    """Gives its answers in turn, and the last one from then on."""

    def __init__(self, answers):
        self.answers, self.requests, self.url = list(answers), [], ""

    async def handle(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, bytes):
            return web.Response(body=answer)
        if isinstance(answer, int):
            return web.Response(status=answer)
        if isinstance(answer, str):
            return web.Response(status=302, headers={"Location": answer})
        return await answer(request)


def raw(data, *, hang=False):
    async def answer(request):
        request.transport.write(data)
        if not hang:
            request.transport.close()
        await asyncio.Event().wait()

    return answer


HALF = b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n0123456789"


@pytest.fixture
async def serve():
    async def start(*answers, tls=None):
        site = Site(answers)
        runner = web.ServerRunner(web.Server(site.handle, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        site.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        return site

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
def env(tmp_path):
    return FakeEnv(tmp_path / "alloc", NAME="tool", TOKEN="hush")


@pytest.fixture
def get(env, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_S", (0, 0, 0))
    getter = Getter(MAX_BYTES, MAX_FILES, tmp_path / "scratch", allow_local=True)

    async def get(source, owner=None, **fields):
        await getter.get(Artifact(getter_source=source, **fields), env, owner)
        return files(env.task)

    yield get
    assert set(tmp_path.glob("*")) <= {env.root, tmp_path / "scratch"}
    assert not list(tmp_path.glob("scratch/*"))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    return folder / "cert", context


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def refusal(attempt):
    with pytest.raises(StartError) as caught:
        await attempt
    assert "hush" not in str(caught.value)
    return caught.value


def member(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(info, field, value)
    return info, data


def link(name, target, kind=tarfile.SYMTYPE):
    return member(name, type=kind, linkname=target)


def tar(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def tgz(*members):
    return gzip.compress(tar(*members))


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data, mode in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = mode << 16
            archive.writestr(info, data, method)
    return packed.getvalue()


ONE = tar(member("d/f", b"hi"))
BODIES = {
    "plain": b"hi",
    "tar": ONE,
    "tgz": gzip.compress(ONE),
    "tbz2": bz2.compress(ONE),
    "txz": lzma.compress(ONE),
    "zip": zipped(("d/", b"", 0), ("d/f", b"hi", 0)),
    "gz": gzip.compress(b"hi"),
    "bz2": bz2.compress(b"hi"),
    "xz": lzma.compress(b"hi"),
}


@pytest.mark.parametrize(
    ("body", "path", "fields", "written"),
    [
        ("plain", "a/${NAME}", {}, "local/tool"),
        ("plain", "a%20b c", {"relative_dest": "${NAME}"}, "tool/a b c"),
        ("plain", "a", {"getter_mode": "file", "relative_dest": "local/x/b"}, "local/x/b"),
        ("plain", "a", {"getter_mode": "file"}, "local/a"),
        ("plain", "?filename=b", {}, "local/b"),
        ("plain", "a.zip?archive=false", {}, "local/a.zip"),
        ("tar", "a.tar", {"relative_dest": "."}, "d/f"),
        ("tgz", "a.tar.gz", {"getter_mode": "dir"}, "local/d/f"),
        ("tgz", "a", {"getter_options": {"archive": "tgz"}}, "local/d/f"),
        ("tbz2", "a.tar.bz2", {}, "local/d/f"),
        ("txz", "a.txz", {}, "local/d/f"),
        ("zip", "a.zip", {}, "local/d/f"),
        ("zip", "a.zip", {"getter_mode": "file", "relative_dest": "one"}, "one"),
        ("gz", "a.txt.gz", {}, "local/a.txt"),
        ("bz2", "a.bz2", {"getter_mode": "file", "relative_dest": "one"}, "one"),
        ("xz", "a.xz", {}, "local/a"),
    ],
)
async def test_where_it_lands(serve, get, body, path, fields, written):
    site = await serve(BODIES[body])
    assert await get(f"{site.url}/{path}", **fields) == {written: b"hi"}


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512"])
async def test_nothing_lands_until_the_checksum_holds(serve, get, env, algorithm):
    site = await serve(tar(member("other", b"x")), ONE)
    source = f"{site.url}/a.tar?checksum={algorithm}:{hashlib.new(algorithm, ONE).hexdigest()}"

    error = await refusal(get(source, relative_dest="local/new"))
    assert f"{algorithm} checksum is" in str(error) and not os.listdir(env.local)
    assert await get(source) == {"local/d/f": b"hi"}


async def test_what_the_server_is_sent(serve, get):
    site = await serve(b"hi")
    await get(
        f"{site.url.replace('//', '//me:p%40ss@')}/a%2Bb?sig=x%2Fy%3D&archive=false&v=1",
        getter_options={"checksum": "md5:" + hashlib.md5(b"hi").hexdigest(), "v": "${NAME} 2"},
        getter_headers={"X-Token": "${TOKEN}"},
    )
    (request,) = site.requests
    assert request.raw_path == "/a%2Bb?sig=x%2Fy%3D&v=tool+2"
    assert (request.headers["X-Token"], request.headers["Authorization"]) == ("hush", "Basic bWU6cEBzcw==")


async def test_headers_stay_with_their_origin(serve, get):
    other = await serve(b"hi")
    site = await serve("b?x=%2F", f"{other.url}/c?sig=%2F")
    source = f"{site.url.replace('//', '//me:hush@')}/d/a"

    assert await get(source, getter_headers={"X-Token": "hush"}) == {"local/a": b"hi"}
    seen = [
        (each.raw_path, "X-Token" in each.headers, "Authorization" in each.headers)
        for each in site.requests + other.requests
    ]
    assert seen == [("/d/a", True, True), ("/d/b?x=%2F", True, True), ("/c?sig=%2F", False, False)]


async def test_an_archive_that_is_called_encoded_is_kept_as_it_is(serve, get):
    async def encoded(request):
        return web.Response(body=BODIES["tgz"], headers={"Content-Encoding": "gzip"})

    assert await get(f"{(await serve(encoded)).url}/a.tgz") == {"local/d/f": b"hi"}


async def test_passing_faults_are_retried(serve, get):
    site = await serve(503, 429, raw(HALF), b"hi")
    checksum = {"checksum": "sha1:" + hashlib.sha1(b"hi").hexdigest()}
    assert await get(f"{site.url}/a", getter_options=checksum) == {"local/a": b"hi"}


@pytest.mark.parametrize(
    ("answer", "cause", "transient", "requests"),
    [
        (404, "answered 404", False, 1),
        (500, "answered 500", True, 4),
        (raw(HALF), "cut off", True, 4),
        (raw(b"hello\r\n\r\n"), "not HTTP", True, 4),
        ("/again?key=hush", "more than 10 times", False, 11),
        ("ftp://127.0.0.1/hush", "not an HTTP or HTTPS URL", False, 1),
        (raw(b"HTTP/1.1 200 OK\r\nContent-Length: 200001\r\n\r\n"), "artifact_max_mb", False, 1),
        (raw(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(MAX_BYTES + 1)), "artifact_max_mb", False, 1),
    ],
)
async def test_failed_downloads(serve, get, env, answer, cause, transient, requests):
    site = await serve(answer)
    error = await refusal(get(f"{site.url.replace('//', '//me:hush@')}/a?key=hush"))

    assert str(error).startswith(f"artifact {site.url}/a: ") and cause in str(error)
    assert (error.transient, len(site.requests), files(env.root)) == (transient, requests, {})


@pytest.mark.parametrize("sent", [b"", HALF])
async def test_a_stalled_server_is_given_up(serve, get, monkeypatch, sent):
    monkeypatch.setattr(download, "STALL_S", 0.02)
    error = await refusal(get(f"{(await serve(raw(sent, hang=True))).url}/a?key=hush"))
    assert "stalled" in str(error) and error.transient


async def test_a_closed_port(get):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        error = await refusal(get(f"http://127.0.0.1:{unheard.getsockname()[1]}/a?key=hush"))
    assert "Connection refused" in str(error) and error.transient


@pytest.mark.parametrize(
    ("source", "fields", "cause"),
    [
        ("hg::URL/a?key=hush", {}, 'the scheme "hg"'),
        ("http://me:hush/@127.0.0.1/a", {}, "not a valid URL"),
        ("http:///a?key=hush", {}, "not a valid URL"),
        ("URL/", {}, "names no file"),
        ("URL/..%2F..%2Fa", {}, "names no file"),
        ("URL/a", {"getter_mode": "dir"}, "needs a tar or zip"),
        ("URL/a", {"getter_headers": {"A": "hush\r\nB: c"}}, 'the header "A"'),
        ("URL/a", {"relative_dest": "../.."}, "leads out"),
        ("URL/a", {"relative_dest": "local/out"}, "leads out"),
    ],
)
async def test_refused_before_any_request(serve, get, env, tmp_path, source, fields, cause):
    site = await serve(b"hi")
    (env.local / "out").symlink_to(tmp_path)
    error = await refusal(get(source.replace("URL", site.url), **fields))
    assert cause in str(error) and not error.transient and not site.requests


async def test_an_unknown_certificate_needs_insecure(serve, get, certificate):
    site = await serve(b"hi", tls=certificate[1])
    assert "is not trusted" in str(await refusal(get(f"{site.url}/a?key=hush")))
    assert await get(f"{site.url}/a", getter_insecure=True) == {"local/a": b"hi"}


async def test_trusted_https_falls_to_http_only_with_a_checksum(serve, get, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    site = await serve((await serve(b"hi")).url, tls=certificate[1])
    assert "from HTTPS to HTTP" in str(await refusal(get(f"{site.url}/a")))
    assert await get(f"{site.url}/a?checksum={hashlib.md5(b'hi').hexdigest()}") == {"local/a": b"hi"}


async def test_a_tar_keeps_links_times_and_exec_bits_also_the_second_time(serve, get, env):
    site = await serve(
        tgz(
            member(".", type=tarfile.DIRTYPE),
            member("./bin/run", b"x", mode=0o6777, mtime=1000),
            member("/data", b"y", mode=0o640),
            link("lib/run", "../bin/run"),
            link("same", "./bin/run", tarfile.LNKTYPE),
        )
    )
    for _ in range(2):
        found = await get(f"{site.url}/a.tgz")

    assert found == {"local/bin/run": b"x", "local/data": b"y", "local/lib/run": b"x", "local/same": b"x"}
    run, data = (env.local / "bin/run").stat(), (env.local / "data").stat()
    assert (run.st_mode & 0o7777, run.st_mtime, run.st_nlink) == (0o755, 1000, 2)
    assert data.st_mode & 0o7777 == 0o640 and (env.local / "lib/run").is_symlink()


async def test_a_zip_keeps_links_and_exec_bits(serve, get, env):
    site = await serve(zipped(("run", b"x", 0o4755), ("link", b"run", stat.S_IFLNK | 0o777)))
    await get(f"{site.url}/a.zip")
    assert ((env.local / "run").stat().st_mode & 0o7777, os.readlink(env.local / "link")) == (0o755, "run")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
async def test_all_belongs_to_the_owner(serve, get, env):
    site = await serve(tgz(member("d/f", uid=7), link("l", "d/f")))
    await get(f"{site.url}/a.tgz", FileOwner(1001, 1002), relative_dest="local/new")
    assert [(path.lstat().st_uid, path.lstat().st_gid) for path in env.local.rglob("*")] == [(1001, 1002)] * 4


TWO = tar(member("a", b"x"), member("b", b"y"))
BAD_ARCHIVES = {
    "a name climbs": ("tgz", tgz(member("../../../new")), 'the entry "../../../new"'),
    "a zip name climbs": ("zip", zipped(("../../../new", b"", 0)), "lead out"),
    "a link climbs": ("tgz", tgz(link("l", "../../.."), member("l/new")), "leads out"),
    "a link is absolute": ("zip", zipped(("l", b"/", stat.S_IFLNK)), "leads out"),
    "links climb in turn": (
        "tgz",
        tgz(link("l", "../.."), link("l/m", ".."), member("l/m/new")),
        "leads out",
    ),
    "a task left a link": ("tgz", tgz(member("out/new")), "leads out"),
    "a hard link uses it": ("tgz", tgz(link("l", "out/x", tarfile.LNKTYPE)), "leads out"),
    "a link is the destination": ("tgz", tgz(link(".", "tmp")), "replace the destination"),
    "a pipe": ("tgz", tgz(member("p", type=tarfile.FIFOTYPE)), "a device or a pipe"),
    "bytes add up": ("tgz", tgz(member("a", bytes(MAX_BYTES)), member("b", b"x")), "artifact_max_mb"),
    "a zip is too large": ("zip", zipped(("a", bytes(MAX_BYTES + 1), 0)), "artifact_max_mb"),
    "one file is too large": ("gz", gzip.compress(bytes(MAX_BYTES + 1)), "artifact_max_mb"),
    "too many entries": ("tgz", tgz(*[member("a")] * (MAX_FILES + 1)), "artifact_max_files"),
    "implied directories": ("tgz", tgz(member("a/" * 70 + "f"), member("b/" * 70 + "f")), "max_files"),
    "too deep": ("tgz", tgz(member("a/" * 100 + "f")), "directories deep"),
    "a huge header": ("tgz", tgz(member("a" * 100_000)), "headers are too large"),
    "a web page": ("tgz", b"<html>", "not a valid tar.gz file"),
    "not a zip": ("zip", b"<html>", "not a valid zip file"),
    "not xz": ("xz", b"<html>" * 9, "not a valid xz file"),
    "a wrong CRC": ("tgz", gzip.compress(TWO)[:-8] + bytes(8), "CRC check failed"),
    "cut short": ("tgz", gzip.compress(TWO)[:-20], "not a valid tar.gz file"),
    "a damaged second header": ("tar", TWO[:1024] + b"?" + TWO[1025:], "not a valid tar file"),
    "a blank second header": ("tar", TWO[:1024] + bytes(512) + TWO[1536:], "not a valid tar file"),
    "cut in the second header": ("tar", TWO[:1100], "not a valid tar file"),
    "cut before the second header": ("tar", TWO[:1024], "not a valid tar file"),
    "a rare method": ("zip", zipped(("a", b"", 0), method=zipfile.ZIP_BZIP2), "not with deflate"),
}


@pytest.mark.parametrize("case", BAD_ARCHIVES)
async def test_bad_archives(serve, get, env, tmp_path, case):
    ending, body, cause = BAD_ARCHIVES[case]
    (env.local / "out").symlink_to(tmp_path)
    error = await refusal(get(f"{(await serve(body)).url}/a.{ending}"))
    assert cause in str(error) and not error.transient


@pytest.mark.own_process
def test_a_tar_of_large_headers_takes_little_memory_however_tarfile_keeps_them(monkeypatch):
    large = "x" * 10_000
    headers = {"uname": large, "gname": large, "linkname": large, "pax_headers": {"comment": large}}
    packed = io.BytesIO(tar(*(member(f"{n}{large}", **headers) for n in range(100))))
    kept = property(lambda self: self.renamed, lambda self, value: setattr(self, "renamed", value))
    monkeypatch.setattr(tarfile.TarFile, "members", kept, raising=False)

    tracemalloc.start()
    try:
        count = sum(1 for _ in archives.tar_entries(archives.Guarded(packed, threading.Event())))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert count == 100 and peak_bytes < 600_000  # one field of each would be 1,000,000


async def test_the_limits_themselves_are_allowed(serve, get):
    site = await serve(tgz(member("large", bytes(MAX_BYTES)), *(member(str(n)) for n in range(1, MAX_FILES))))
    assert len(await get(f"{site.url}/a.tgz")) == MAX_FILES


async def test_file_mode_takes_an_archive_of_one_file(serve, get):
    error = await refusal(get(f"{(await serve(TWO)).url}/a.tar", getter_mode="file", relative_dest="one"))
    assert "exactly one file" in str(error)


async def test_cancelling_a_download(serve, get, env):
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await raw(HALF, hang=True)(request)

    getting = asyncio.create_task(get(f"{(await serve(hang)).url}/a"))
    await asked.wait()
    getting.cancel()
    await asyncio.wait([getting])
    assert getting.cancelled() and files(env.root) == {}


async def test_cancelling_stops_the_unpacking_and_waits_for_it(serve, get, env, monkeypatch):
    writing, go_on, write = threading.Event(), threading.Event(), confined.write

    def slow_write(*arguments, **keywords):
        writing.set()
        go_on.wait()
        write(*arguments, **keywords)

    monkeypatch.setattr(confined, "write", slow_write)
    getting = asyncio.create_task(get(f"{(await serve(TWO)).url}/a.tar"))
    await asyncio.to_thread(writing.wait, 60)
    getting.cancel()
    _, still_waiting = await asyncio.wait([getting], timeout=0.01)
    go_on.set()
    await asyncio.wait([getting])
    assert still_waiting and getting.cancelled() and not os.listdir(env.local)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
@pytest.mark.parametrize("by_redirect", [False, True])
async def test_a_download_does_not_reach_the_nodes_loopback(
    serve, env, tmp_path, monkeypatch, host, by_redirect
):
    private = await serve(b"for the node alone")
    source = f"{private.url.replace('127.0.0.1', host)}/file"
    if by_redirect:  # the first connection stands for one to another machine
        outside, verdicts, is_local = await serve(source), [False], addresses.is_local
        monkeypatch.setattr(
            addresses, "is_local", lambda each: verdicts.pop() if verdicts else is_local(each)
        )
        source = f"{outside.url}/file"
    getter = Getter(MAX_BYTES, MAX_FILES, tmp_path / "scratch", allow_local=False)

    with pytest.raises(StartError, match="artifact_local_sources is off") as refusal:
        await getter.get(Artifact(getter_source=source), env, None)

    assert not refusal.value.transient and not private.requests


def test_which_addresses_are_local():
    local = ["127.9.9.9", "127.1", "2130706433", "0.0.0.0", "::1", "::", "169.254.7.7", "fe80::7"]
    assert list(filter(addresses.is_local, [*local, "10.0.0.7", "192.0.2.7", "2001:db8::7"])) == local
