"""`corral.Executor`, against a real server and real nodes."""

import asyncio
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
import traceback
from concurrent.futures import as_completed, wait
from contextlib import contextmanager
from pathlib import Path

import pytest

import corral
from corral.cli.dev.ports import free_addresses
from corral.sdk.executor import dispatcher, outcome, runner
from corral.sdk.transport import HttpTransport
from support import containers
from support.commands import CHECKOUT
from support.commands import corral as run_corral
from support.processes import PATIENCE_S, Cluster, Process, clean_environment, eventually

SMALL = {"memory_mb": 200, "driver": "raw_exec"}
NEVER_FITS = {"gpus": 1, "driver": "raw_exec"}
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("bwrap"), reason="needs root and bubblewrap"
)
SYSTEM_PYTHON = Path(f"/usr/bin/python3.{sys.version_info.minor}")
needs_system_python = pytest.mark.skipif(not SYSTEM_PYTHON.exists(), reason=f"needs {SYSTEM_PYTHON}")
dockerd = containers.dockerd


def until(check):
    return asyncio.run(eventually(check))


@contextmanager
def running(root, **options):
    cluster = Cluster(root, servers=1, **options)
    asyncio.run(cluster.__aenter__())
    try:
        asyncio.run(cluster.add_client())
        yield cluster
    finally:
        asyncio.run(cluster.__aexit__())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster"), heartbeat_ttl="60s") as cluster:
        yield cluster


@pytest.fixture
def client(cluster, tmp_path, monkeypatch):
    """Afterwards it checks that the test's executor has left no job, task, file or thread."""
    monkeypatch.chdir(tmp_path)
    client = corral.Client(cluster.servers[0].url, token="", namespace="default")
    yield client
    assert client.jobs.list() == []
    assert {each["ClientStatus"] for each in client.allocations.list()} <= {"complete", "failed"}
    assert list((cluster.clients[0].data_dir / "alloc").glob("*/*")) == []
    assert [each for each in threading.enumerate() if each.name.startswith("corral-")] == []


def sleeper(started):
    return lambda: (started.touch(), time.sleep(600))


def test_calls_give_their_results_whatever_they_print(client):
    marks = runner.BEGIN + b"AAAA\n" + runner.END

    def noisy(word, *, times):
        print("noise", end="")
        os.write(1, marks + b"\xff\0")
        os.system("echo from a child")
        return word * times

    with corral.Executor(client, env={"WORD": "${HOME}"}, **SMALL) as pool:
        futures = [pool.submit(noisy, "{{a}}", times=2), pool.submit(lambda: os.environ["WORD"])]

        assert {each.result() for each in as_completed(futures, PATIENCE_S)} == {"{{a}}{{a}}", "${HOME}"}
        assert list(pool.map(pow, range(5), [2] * 9)) == [0, 1, 4, 9, 16]
        jobs = list(pool.map(lambda _: os.environ["NOMAD_JOB_ID"], range(5), chunksize=3))
        assert [jobs.count(each) for each in jobs] == [3, 3, 3, 2, 2]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


def test_an_exception_comes_back_with_its_traceback(client):
    class Mine(Exception):
        pass

    def deep_down(error):
        raise error()

    with corral.Executor(client, **SMALL) as pool:
        mine = pool.submit(deep_down, lambda: Mine("oh"))
        left = pool.submit(sys.exit, 3)
        odd = pool.submit(deep_down, lambda: ValueError(threading.Lock()))
        lock = pool.submit(lambda: threading.Lock())

    assert isinstance(mine.exception(), Mine) and mine.exception().args == ("oh",)
    assert "in deep_down" in "".join(traceback.format_exception(mine.exception()))
    assert left.exception().code == 3
    assert isinstance(odd.exception(), corral.CallFailed) and "ValueError: <unlocked" in str(odd.exception())
    assert isinstance(lock.exception(), TypeError) and "cannot pickle" in str(lock.exception())


def test_large_values_pass_up_to_their_limits(client):
    argument = random.Random(1).randbytes(1_000_000)

    with corral.Executor(client, memory_mb=1024, driver="raw_exec") as pool:
        with pytest.raises(ValueError, match="its arguments is 1 MiB"):
            pool.submit(len, argument * 2)
        assert pool.submit(lambda data: data * 66, argument).result() == argument * 66
        with pytest.raises(ValueError, match="a result is 64 MiB"):
            pool.submit(lambda data: data * 68, argument).result()


@pytest.mark.parametrize(
    ("options", "function", "cause"),
    [
        pytest.param({}, lambda: len(b"x" * 2**30), "OOM Killed", marks=needs_root, id="out of memory"),
        pytest.param(
            {"time_limit_s": 2}, lambda: time.sleep(600), "Time Limit|out of time", id="out of time"
        ),
        pytest.param({}, lambda: (print("bye"), os._exit(7)), "Exit Code: 7(?s:.*)bye", id="an exit"),
        pytest.param({}, lambda: os._exit(0), "ended without a result", id="an exit with 0"),
        pytest.param({"python": "/no/python"}, int, "/no/python: not found", id="no python"),
    ],
)
def test_a_task_that_dies_says_why(client, options, function, cause):
    with corral.Executor(client, **SMALL, **options) as pool, pytest.raises(corral.CallFailed, match=cause):
        pool.submit(function).result(PATIENCE_S)


@pytest.mark.parametrize(("purge", "cause"), [(False, "was stopped"), (True, "was purged")])
def test_a_job_that_someone_stops_fails_its_future(client, tmp_path, purge, cause):
    with corral.Executor(client, **SMALL) as pool:
        future = pool.submit(sleeper(tmp_path / "started"))
        until(lambda: future.running() and (tmp_path / "started").exists())
        assert not future.cancel()
        client.jobs.stop(future.job_id, purge=purge)

        assert str(future.exception(PATIENCE_S)) == f'job "{future.job_id}" {cause}'


def test_an_evicted_call_starts_afresh(client, tmp_path):
    def second_time():
        return (
            "again" if (tmp_path / "started").exists() else ((tmp_path / "started").touch(), time.sleep(600))
        )

    with corral.Executor(client, **SMALL) as pool:
        future = pool.submit(second_time)
        until((tmp_path / "started").exists)
        [node] = client.nodes.list()
        client.nodes.drain(node["ID"], deadline_s=0)
        until(lambda: client.jobs.allocations(future.job_id)[0]["ClientStatus"] != "running")
        client.nodes.cancel_drain(node["ID"])

        assert future.result(PATIENCE_S) == "again"


def test_a_lost_node_fails_its_call(tmp_path):
    with running(tmp_path, heartbeat_ttl="3s") as cluster:
        client = corral.Client(cluster.servers[0].url)
        with corral.Executor(client, **SMALL) as pool:
            future = pool.submit(sleeper(tmp_path / "started"))
            until((tmp_path / "started").exists)
            cluster.clients[0].send_signal(signal.SIGSTOP)

            assert "was lost, since node node-0 went down" in str(future.exception(PATIENCE_S))
        assert client.jobs.list() == []
        cluster.clients[0].send_signal(signal.SIGCONT)


def test_calls_outlast_a_restart_of_the_server(client, cluster, tmp_path):
    def gated():
        while not (tmp_path / "gate").exists():
            time.sleep(0.05)
        return "before"

    with corral.Executor(client, **SMALL) as pool:
        before = pool.submit(gated)
        until(before.running)
        asyncio.run(cluster.servers[0].kill())
        during = pool.submit(str, "during")
        asyncio.run(cluster.servers[0].start())
        (tmp_path / "gate").touch()

        assert (before.result(PATIENCE_S), during.result(PATIENCE_S)) == ("before", "during")


def test_a_job_whose_receipt_is_lost_runs_once(client, tmp_path, monkeypatch):
    real, receipts = client.jobs.run.__func__, []

    def forgetful(jobs, job):
        receipts.append(real(jobs, job))
        if len(receipts) == 1:
            jobs.wait(job["ID"], timeout_s=PATIENCE_S)
            raise corral.Unreachable("the answer broke off")
        return receipts[-1]

    monkeypatch.setattr(type(client.jobs), "run", forgetful)
    with corral.Executor(client, **SMALL) as pool:
        assert pool.submit(os.system, "echo ran >> trail").result(PATIENCE_S) == 0

    assert len(receipts) == 2 and (tmp_path / "trail").read_text() == "ran\n"


@pytest.mark.parametrize("when", ["queued", "ended"])
def test_the_result_of_another_job_in_its_place_is_not_unpickled(client, monkeypatch, when):
    writer, unpacked = None, []

    def replace(job_id):
        job = writer.job(job_id, runner.pack((str, ["another's"], {}), "", 1))
        job["TaskGroups"][0]["Tasks"][0]["Resources"].pop("Devices", None)
        if when == "ended":
            client.jobs.stop(job_id, purge=True)  # so that the other is version 0 too
        client.jobs.run(job)

    def late_fetch(client, job):
        replace(job["ID"])
        assert client.jobs.wait(job["ID"], timeout_s=PATIENCE_S)["Outcome"] == "succeeded"
        return outcome.fetch(client, job)

    monkeypatch.setattr(runner, "unpack", unpacked.append)
    monkeypatch.setattr(dispatcher, "fetch", late_fetch)
    with corral.Executor(client, **(NEVER_FITS if when == "queued" else SMALL)) as pool:
        writer = pool._dispatcher._writer
        future = pool.submit(int)
        if when == "queued":
            until(client.jobs.list)
            replace(future.job_id)

    assert "was changed by someone else" in str(future.exception()) and unpacked == []


def test_a_thousand_calls_queue_on_few_threads_and_can_be_cancelled(client, monkeypatch):
    real, watches = HttpTransport.watch, []
    monkeypatch.setattr(HttpTransport, "watch", lambda *a, **k: watches.append(a[1]) or real(*a, **k))
    threads = threading.active_count()

    with corral.Executor(client, max_workers=50, time_limit_s=90, cores=1, **NEVER_FITS) as pool:
        futures = [pool.submit(abs, each) for each in range(1000)]
        until(lambda: len(client.jobs.list()) == 50)
        [group] = client.jobs.get(futures[0].job_id)["TaskGroups"]
        assert threading.active_count() - threads == 5

        assert futures[0].cancel() and wait(futures[:1], 0).done
        queued = {each.job_id for each in futures[1:51]}
        until(lambda: {each["ID"] for each in client.jobs.list()} == queued)
        pool.shutdown(wait=False, cancel_futures=True)

    asked = group["Tasks"][0]["Resources"]
    assert (group["MaxRunDuration"], asked["Cores"], asked["Devices"][0]["Count"]) == (90 * 10**9, 1, 1)
    assert all(each.cancelled() for each in futures) and not wait(futures, 0).not_done
    assert set(watches) == {"/v1/jobs"} and len(watches) < 250  # one for each change, at most


PROGRAM = """
import corral, os, time
def work(seconds):
    open("started", "w").close()
    time.sleep(seconds)
    return __name__
"""


def program(cluster, text):
    env = clean_environment(CORRAL_ADDR=cluster.servers[0].url)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", PROGRAM + text], env=env, text=True, **pipes)


def test_a_program_that_ends_waits_for_its_calls(client, cluster):
    text = "corral.Executor().submit(work, 0).add_done_callback(lambda done: print(done.result()))"

    assert program(cluster, text).communicate(timeout=PATIENCE_S) == ("__main__\n", "")


def test_the_guides_program_prints_what_it_says(client, cluster):
    guide = (CHECKOUT / "docs/guide/python-client.md").read_text()
    text, printed = re.search(r"```python\n(import corral\n.*?)```\s+It prints `(.*?)`", guide, re.S).groups()

    assert program(cluster, text).communicate(timeout=PATIENCE_S) == (f"{printed}\n", "")


@pytest.mark.parametrize("then", [".result()", ""], ids=["in the block", "as it shuts down"])
def test_ctrl_c_stops_the_calls(client, cluster, tmp_path, then):
    process = program(cluster, f"with corral.Executor() as pool: pool.submit(work, 600){then}")
    until((tmp_path / "started").exists)
    process.send_signal(signal.SIGINT)

    assert process.communicate(timeout=PATIENCE_S)[1].endswith("KeyboardInterrupt\n")


@needs_system_python
def test_an_image_needs_only_a_python_of_the_same_version(dockerd, tmp_path):
    library = Path("/usr/lib", SYSTEM_PYTHON.name)
    linked = subprocess.check_output(["ldd", SYSTEM_PYTHON, *library.glob("lib-dynload/*.so")], text=True)
    with tarfile.open(tmp_path / "image.tar", "w", dereference=True) as image:
        image.add(SYSTEM_PYTHON, "usr/bin/python3")
        for each in (library, *set(re.findall(r"(/\S+) \(0x", linked))):
            image.add(each)
    dockerd.run("import", "--change", "ENV PATH=/usr/bin", str(tmp_path / "image.tar"), "localhost/python:1")
    data = random.Random(1).randbytes(500_000)

    with running(tmp_path, env={"CORRAL_DOCKER_SOCKET": str(dockerd.socket)}) as cluster:
        client = corral.Client(cluster.servers[0].url)
        with corral.Executor(client, image="localhost/python:1") as pool:
            future = pool.submit(lambda: (os.path.exists("/bin/sh"), data * 6))

    assert future.result() == (False, data * 6)


@needs_root
@needs_system_python
def test_a_sandbox_needs_only_a_python_of_the_same_version(client, tmp_path):
    def look():
        import importlib.util

        return os.path.exists(tmp_path), importlib.util.find_spec("corral"), os.getuid() == 0

    with corral.Executor(client, driver="exec") as pool:
        assert pool.submit(look).result(PATIENCE_S) == (False, None, False)


def test_another_version_of_python_is_refused(client, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 7, 0)")

    with corral.Executor(client, env={"PYTHONPATH": str(tmp_path)}, **SMALL) as pool:
        assert "is Python 3.7, and the call needs 3." in str(pool.submit(int).exception(PATIENCE_S))


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": 1.5},
        {"cores": 0},
        {"memory_mb": "4G"},
        {"time_limit_s": -1},
        {"max_workers": 0},
        {"driver": "docker"},
    ],
)
def test_a_wrong_option_is_named(client, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        corral.Executor(client, **options)


def test_it_works_over_tls_with_just_the_capabilities_that_the_manual_names(tmp_path):
    folder, cluster = (
        tmp_path / "tls",
        Cluster(tmp_path, servers=1, env={"CORRAL_JOIN_KEY": "open-sesame" * 4}),
    )
    run_corral("tls", "init", "--dir", folder, "--server", "server-0", "--node", "node")
    [server], [http], ca = cluster.servers, free_addresses(1), str(folder / "ca.pem")
    url = server.url.replace("http:", "https:")
    flags = ["--servers", url, "--host-ip", http.host, "--on-exit", "stop", "--raw-exec", "true"]
    cluster.clients.append(node := Process("client", "node", tmp_path, str(http), flags, cluster.env))
    server.args.append("--acl")
    needed = {"submit-job", "list-jobs", "read-job", "read-logs"}

    def call_with(capabilities):
        name = "-".join(sorted(capabilities))
        admin.acl.put_policy(
            name, f'namespace "lab" {{ capabilities = {list(capabilities)} }}'.replace("'", '"')
        )
        token = admin.request("PUT", "/v1/acl/token", {"Policies": [name]})["SecretID"]
        with corral.Executor(corral.Client(url, token=token, ca_cert=ca), namespace="lab", **SMALL) as pool:
            return pool.submit(lambda: os.environ["NOMAD_NAMESPACE"])

    try:
        for each in (server, node):
            stem = folder / each.name
            each.args += ["--tls-ca", ca, "--tls-cert", f"{stem}.pem", "--tls-key", f"{stem}-key.pem"]
            each.spawn()
        until(lambda: "is registered" in node.log)
        secret = corral.Client(url, ca_cert=ca).acl.bootstrap()["SecretID"]
        admin = corral.Client(url, token=secret, ca_cert=ca, namespace="lab")
        admin.request("PUT", "/v1/namespace/lab", {"Name": "lab"})

        assert call_with(needed).result() == "lab"
        for each in needed:
            assert "Permission denied" in str(call_with(needed - {each}).exception()), each
        assert admin.jobs.list() == []
    finally:
        asyncio.run(cluster.__aexit__())
