"""What comes into a task's directory, what it prints, and when it all goes."""

import asyncio
import base64
import errno
import os
import subprocess
import tempfile
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiohttp import web

from corral.cli.dev.ports import free_addresses
from corral.client.allocdir.directory import AllocDir
from corral.client.allocdir.logs import LogSpec, RotatingLog, log_numbers
from corral.client.linux.confined import FileOwner
from support.agent_bench import MS, NEVER_RESTART, SLEEPER, events, shell
from support.processes import eventually


@pytest.fixture
async def origin():
    [address] = free_addresses(1)
    origin = SimpleNamespace(url=address.url, asked=0)

    async def answer(request):
        origin.asked += 1
        if request.path == "/stalls":
            await asyncio.Event().wait()
        return web.Response(text="#!/bin/sh\necho $GREETING; cat local/in/payload local/who; exit 1\n")

    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, *address).start()
    yield origin
    await runner.cleanup()


async def test_a_task_has_its_artifact_templates_and_payload_and_they_are_fetched_once(
    bench, servers, origin
):
    task = shell(
        "t",
        "",
        Config={"command": "tool"},
        Artifacts=[{"GetterSource": f"{origin.url}/tool"}],
        DispatchPayload={"File": "in/payload"},
        Templates=[
            {
                "EmbeddedTmpl": 'GREETING="hello {{ env "meta.rack" }}"',
                "DestPath": "secrets/env",
                "Envvars": True,
            },
            {"EmbeddedTmpl": '{{ env "NOMAD_TASK_NAME" }}\n', "DestPath": "${NOMAD_TASK_DIR}/who"},
        ],
        RestartPolicy=NEVER_RESTART | {"Attempts": 1, "Delay": MS},
    )
    alloc = servers.place(task, job={"Payload": base64.b64encode(b"for ").decode()})

    await servers.reaches(alloc, "failed")

    assert (bench.output(alloc, "t"), origin.asked) == ("hello r7\nfor t\n" * 2, 1)


async def test_a_stop_does_not_wait_for_a_download(bench, servers, origin):
    alloc = servers.place(shell("t", "true", Artifacts=[{"GetterSource": f"{origin.url}/stalls"}]))
    await eventually(lambda: origin.asked)

    servers.change(alloc, DesiredStatus="stop")

    assert events((await servers.reaches(alloc, "complete"))["t"])[-2:] == [
        "Downloading Artifacts",
        "Killing",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"Templates": [{"EmbeddedTmpl": '{{ absent "a" }}', "DestPath": "local/x"}]}, '"absent"'),
        ({"Templates": [{"EmbeddedTmpl": "x", "DestPath": "../../x"}]}, "leads out of"),
        ({"Templates": [{"EmbeddedTmpl": "x", "DestPath": "${NOMAD_ALLOC_DIR}/data/out/x"}]}, "leads out of"),
        ({"Templates": [{"EmbeddedTmpl": "x", "DestPath": "/alloc/../../x"}]}, "leads out of"),
        ({"DispatchPayload": {"File": "../../../x"}}, "leads out of"),
    ],
)
async def test_a_file_that_cannot_be_made_fails_the_task(bench, servers, tmp_path, fields, message):
    link = shell("link", f'ln -s "{tmp_path}" "$NOMAD_ALLOC_DIR/data/out"', "prestart")
    alloc = servers.place(link, shell("t", "true", **fields), job={"Payload": "eA=="})

    state = (await servers.reaches(alloc, "failed"))["t"]

    assert message in state["Events"][-2]["DisplayMessage"]
    assert not list(tmp_path.rglob("x"))


async def test_logs_rotate_and_the_newest_are_kept(bench, servers):
    limits = {"MaxFiles": 2, "MaxFileSizeMB": 1}
    alloc = servers.place(shell("t", "seq 500000; echo end > /dev/stdout", LogConfig=limits))

    await servers.reaches(alloc, "complete")

    printed = "".join(f"{n + 1}\n" for n in range(500_000)) + "end\n"
    kept = sorted((bench.data_dir / "alloc" / alloc).glob("alloc/logs/t.stdout.*"))
    assert [path.suffix for path in kept] == [".2", ".3"]
    text = "".join(path.read_text() for path in kept)
    assert printed.endswith(f"\n{text}")
    assert 2 * (2**20 - 2**16) <= len(printed) - len(text) <= 2 * 2**20  # a file ends at the end of a line


def test_a_log_goes_on_where_the_last_writer_stopped(tmp_path):
    for piece in (b"abc", b"de", b"fghijklmnopqrstuvwxy", b"z"):
        RotatingLog(LogSpec(str(tmp_path), "a.b", max_files=3, max_bytes=2), "stdout").write(piece)

    numbers = log_numbers(tmp_path, "a.b", "stdout")
    assert [(tmp_path / f"a.b.stdout.{n}").read_text() for n in numbers] == ["uv", "wx", "yz"]
    assert numbers == [10, 11, 12]


@pytest.mark.parametrize("piece", [1, 7, 100, 10_000])
def test_a_log_rotates_between_lines(tmp_path, piece):
    text = b"".join(b"x" * (number % 40) + b"\n" for number in range(100))
    log = RotatingLog(LogSpec(str(tmp_path), "t", max_files=99, max_bytes=200), "stdout")

    for start in range(0, len(text), piece):
        log.write(text[start : start + piece])

    files = [(tmp_path / f"t.stdout.{n}").read_bytes() for n in log_numbers(tmp_path, "t", "stdout")]
    assert b"".join(files) == text
    assert all(each.endswith(b"\n") and 150 - 40 <= len(each) <= 200 for each in files[:-1])


async def test_disabled_logs_are_not_kept(bench, servers):
    alloc = servers.place(shell("t", "seq 100000", LogConfig={"Disabled": True}))

    await servers.reaches(alloc, "complete")

    assert not list((bench.data_dir / "alloc" / alloc).glob("alloc/logs/*"))


async def test_only_the_newest_ended_allocations_keep_their_directories(idle_bench, servers, tmp_path):
    await (bench := idle_bench).start(keep_allocs=2, keep_logs_s=0.01, on_exit="keep")
    await servers.reaches(live := servers.place(shell("t", SLEEPER)), "running")
    script = f'ln -s "{tmp_path}" out; mkdir -p locked/in; chmod 500 locked'
    ended = []
    for _ in range(4):
        ended.append(servers.place(shell("t", script)))
        await servers.reaches(ended[-1], "complete")

    def present():
        return set(os.listdir(bench.data_dir / "alloc"))

    await eventually(lambda: present() == {live, *ended[2:]})
    await bench.stop()
    agent = await bench.start(keep_allocs=1, keep_logs_s=0.01)
    await eventually(lambda: present() == {live, ended[3]})
    await agent.route_context.allocations.collect()
    assert present() == {live} and bench.trail_path.exists()


async def test_a_name_that_is_not_text_can_be_reported(bench, servers):
    script = "d=$(printf 'caf\\351'); cd $NOMAD_ALLOC_DIR/data; mkdir $d; ln -s $d conf"
    template = {"SourcePath": "../alloc/data/conf", "DestPath": "local/x"}
    alloc = servers.place(shell("link", script, "prestart"), shell("t", "true", Templates=[template]))

    assert "caf\\udce9" in (await servers.reaches(alloc, "failed"))["t"]["Events"][-2]["DisplayMessage"]


async def test_a_member_of_a_gang_has_its_name_and_its_host_file(bench, servers):
    hosts = "10.0.0.1 job-group-0\n10.0.0.2 job-group-1\n"
    alloc = servers.place(
        shell("t", 'echo $CORRAL_HOSTNAME; cat "$CORRAL_HOSTFILE"', "prestart"),
        shell("m", "true"),
        HostFile=hosts,
    )

    await servers.reaches(alloc, "complete")

    assert bench.output(alloc, "t") == f"job-group-0\n{hosts}"


def test_a_log_marks_what_it_could_not_keep(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    log = RotatingLog(LogSpec(str(logs), "t", max_files=1, max_bytes=1000), "stdout")
    log.write(b"before")
    logs.rename(tmp_path / "away")
    log.write(b"gone")
    log.write(b"too")
    (tmp_path / "away").rename(logs)
    log.write(b"after")
    log.write(b"wards")

    assert (logs / "t.stdout.0").read_text().splitlines() == [
        "before",
        "[corral: up to 7 bytes are missing here: No such file or directory]",
        "afterwards",
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("has_acls", [True, False])
def test_only_the_users_of_its_tasks_can_enter_an_allocation(monkeypatch, has_acls):
    def readers():
        def reads(uid):
            asked = ["test", "-r", alloc.logs, "-a", "-w", alloc.shared / "data"]
            return not subprocess.run(asked, user=uid, group=uid, extra_groups=[], check=False).returncode

        return list(filter(reads, (7001, 7002, 7003)))

    if not has_acls:
        monkeypatch.setattr(os, "setxattr", Mock(side_effect=OSError(errno.ENOTSUP, "")))
    with tempfile.TemporaryDirectory() as root:  # pytest's own is closed to other users
        os.chmod(root, 0o755)
        alloc = AllocDir(Path(root), "a")

        alloc.prepare("as-the-agent", None, mounted=False)
        assert readers() == []
        alloc.prepare("first", FileOwner(7001, 7001), mounted=False)
        alloc.prepare("container", None, mounted=True)
        assert readers() == [7001]
        with nullcontext() if has_acls else pytest.raises(OSError, match="has no ACLs"):
            alloc.prepare("second", FileOwner(7002, 7002), mounted=False)
        assert readers() == [7001, 7002][: 1 + has_acls]
        alloc.close()
        assert readers() == []
