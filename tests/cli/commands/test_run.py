"""`corral run`, as a process, against a real server and two real nodes."""

import asyncio
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support import containers
from support.processes import CORRAL, PATIENCE_S, Cluster, clean_environment

podman = containers.podman

needs_sandbox = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("bwrap"), reason="needs root and bubblewrap"
)


@pytest.fixture(scope="module")
def shared():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.fixture(scope="module")
def url(tmp_path_factory, shared):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), servers=1)
    asyncio.run(cluster.__aenter__())
    try:
        for _ in range(2):
            asyncio.run(cluster.add_client("--host-volumes", f"home={shared}"))
        yield cluster.servers[0].url
    finally:
        asyncio.run(cluster.__aexit__())


@pytest.fixture
def start(url, tmp_path):
    def start(*args, cwd=tmp_path):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*CORRAL, *args], cwd=cwd, env=clean_environment(CORRAL_ADDR=url), **pipes)

    return start


@pytest.fixture
def run(start):
    def run(flags, script, *args, **options):
        process = start(
            "run", "--memory", "64M", *flags.split(), "--", "sh", "-c", script, "sh", *args, **options
        )
        out, err = process.communicate(timeout=PATIENCE_S)
        return process.returncode, out, err

    return run


def test_each_index_reads_its_own_input_file(run, tmp_path):
    for index in range(2):
        (tmp_path / f"in-{index}").write_text(f"line {index}\n")

    status, out, _ = run("--array 2 --input in-%a", "cat")

    assert (status, sorted(out.splitlines())) == (0, [b"line 0", b"line 1"])


def test_it_runs_here_once_with_exact_arguments_outputs_and_status(run, tmp_path):
    script = r"""echo ran >> trail; printf '%s|' "$PWD" "$@"; printf '\377\033[0m\r\n' >&2; exit 7"""

    done = run("", script, "${HOME}", "a 'b'", "", "-x")

    assert done == (7, f"{tmp_path}|${{HOME}}|a 'b'||-x|".encode(), b"\xff\x1b[0m\r\n")
    assert (tmp_path / "trail").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("flags", "script", "status", "words"),
    [
        ("", "true", 0, b""),
        ("", "kill -9 $$", 137, b"Signal: 9"),
        ("--time 3s --signal USR1@1", "trap 'echo soon >&2' USR1; while :; do sleep 0.1; done", 124, b"soon"),
        ("--chdir /no/such/place", "true", 125, b"/no/such/place is not on this node"),
        ("--input absent.txt", "true", 125, b"absent.txt"),
        ("--user no-such-user", "true", 125, b'this node has no user "no-such-user"'),
        ("--array 3 -o same.txt", "true", 2, b"put %a in the name"),
        ("-o %x.out", "true", 2, b"%x is not known"),
        ("--array 2 -e %3a.err", "true", 2, b"%3a is not known"),
        ("-i %N.txt", "true", 2, b"%N is not known"),
        ("--time 90", "true", 2, b"give a number and a unit"),
        ("--after nothing", "true", 1, b'has no job "nothing"'),
    ],
)
def test_each_way_to_end_has_its_status(run, flags, script, status, words):
    code, out, err = run(flags, script)

    assert (code, out) == (status, b"") and words in err and bool(err) == bool(words)


def test_an_array_writes_a_file_for_each_index_and_a_dependant_follows_it(run, tmp_path):
    code, job_id, _ = run("-d --array 0-2%2 -o out-%a.txt", "echo out $NOMAD_ALLOC_INDEX; echo err >&2")
    assert code == 0

    code, out, _ = run(f"--after {job_id.decode().strip()}", "cat out-*.txt")

    assert (code, out) == (0, b"out 0\nerr\nout 1\nerr\nout 2\nerr\n")


def test_the_last_lines_of_an_array_do_not_run_together(run):
    _, out, _ = run("--array 2", "printf $NOMAD_ALLOC_INDEX")

    assert sorted(out.splitlines()) == [b"0", b"1"]


def test_an_array_takes_slurms_usual_name_for_its_files(run, tmp_path):
    _, out, _ = run("--array 1 -e %A_%a-5%%x-5%.err", "printf $NOMAD_JOB_ID")

    assert (tmp_path / f"{out.decode()}_0-5%x-5%.err").exists()


@pytest.mark.parametrize(("flags", "is_hopeless"), [("", False), ("--gpus 99", True), ("--nodes 3", True)])
def test_detached_it_says_if_no_node_could_ever_hold_the_job(run, start, flags, is_hopeless):
    code, job_id, err = run(f"--detach {flags}", "true")
    start("job", "stop", "--yes", job_id.strip()).communicate(timeout=PATIENCE_S)

    assert (code, b"cannot start as things are" in err) == (0, is_hopeless)


def test_output_that_is_rotated_away_unread_is_told_of_and_is_no_success(start, tmp_path):
    process = start("run", "--", "sh", "-c", "head -c 200000000 /dev/zero; touch done")
    deadline = time.monotonic() + PATIENCE_S
    while not (tmp_path / "done").exists() and time.monotonic() < deadline:
        time.sleep(0.05)

    _, err = process.communicate(timeout=PATIENCE_S)

    assert (process.returncode, err.count(b"rotated away unread")) == (125, 1)


def test_the_ranks_of_a_gang_are_told_where_to_meet(run):
    code, out, _ = run("--nodes 2", "echo $RANK $WORLD_SIZE $MASTER_ADDR $MASTER_PORT")

    port = int(out.split()[-1])
    assert code == 0 and 20_000 <= port <= 32_000
    assert sorted(out.decode().splitlines()) == [f"{rank} 2 127.0.0.1 {port}" for rank in (0, 1)]


def test_ctrl_c_cancels_the_job(start):
    script = "trap 'echo bye; exit' INT; echo $NOMAD_JOB_ID; while :; do sleep 0.1; done"
    process = start("run", "--memory", "64", "sh", "-c", script)
    job_id = process.stdout.readline().decode().strip()
    process.send_signal(signal.SIGINT)

    assert process.communicate(timeout=PATIENCE_S)[0] == b"bye\n" and process.returncode == 130
    job = json.loads(start("job", "inspect", "--json", job_id).communicate(timeout=PATIENCE_S)[0])
    assert (job["Stop"], job["Submitter"]) == (True, pwd.getpwuid(os.geteuid()).pw_name)


@needs_sandbox
def test_it_takes_the_sandbox_where_a_volume_holds_the_directory_and_says_where_none_does(
    run, shared, tmp_path
):
    script = f"id -un > made; pwd; test -e {tmp_path} || echo sandboxed"

    assert run("--user daemon", script, cwd=shared) == (0, f"{shared}\nsandboxed\n".encode(), b"")
    assert (shared / "made").read_text() == "daemon\n"
    code, _, err = run("--driver exec", "true")
    assert code == 0 and f"{tmp_path} is in no host volume".encode() in err


def test_a_job_file_is_pointed_to_job_run(start):
    _, err = start("run", "web.nomad.hcl").communicate(timeout=PATIENCE_S)

    assert b"Did you mean `corral job run web.nomad.hcl`?" in err


async def test_a_container_runs_in_the_directory_as_the_nodes_user(podman, shared, tmp_path):
    script = "id -u; pwd; grep NoNewPrivs /proc/self/status; echo ${NOMAD_JOB_ID+set} >&2; exit 3"
    async with Cluster(tmp_path, servers=1, env={"CORRAL_DOCKER_SOCKET": str(podman.socket)}) as cluster:
        await cluster.add_client("--host-volumes", f"home={shared}")
        flags = (
            "--image",
            containers.IMAGE,
            "--nodes",
            "1",
            "--user",
            "games",
        )  # a gang is on the node's network
        done = await asyncio.to_thread(
            subprocess.run,
            [*CORRAL, "run", *flags, "--memory", "64", "sh", "-c", script],
            cwd=shared,
            env=clean_environment(CORRAL_ADDR=cluster.servers[0].url),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    assert (done.returncode, done.stderr) == (3, "set\n")
    assert done.stdout.split() == [str(pwd.getpwnam("games").pw_uid), str(shared), "NoNewPrivs:", "1"]


def test_it_loads_nothing_that_only_servers_and_files_need(run, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    status, _, err = run("", "true")

    loaded = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    heavy = {"corral.config.settings", "msgspec", "logging", "dataclasses", "tomllib", "asyncio"}
    assert (status, loaded & {"click", *heavy}) == (0, {"click"})
