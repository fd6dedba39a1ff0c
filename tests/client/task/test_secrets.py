"""A task's secrets are in memory while it lives, and nowhere once it is dead."""

import io
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Website

from corral.client.linux import kernel
from support.agent_bench import MS, NEVER_RESTART, SLEEPER, last_event, shell
from support.disks import MB, forbid_mounts, needs_mounts
from support.processes import eventually

SECRET = "hunter2-" * 4
KEY = {"EmbeddedTmpl": '{{ with nomadVar "db" }}{{ .password }}{{ end }}', "DestPath": "secrets/key"}
AGAIN = NEVER_RESTART | {"Attempts": 1, "Delay": MS}


@pytest.fixture(autouse=True)
def _password(servers):
    servers.set_variable("db", password=SECRET)


async def holder(bench, *siblings, **fields):
    """A running task with a secret, and its `secrets` directory."""
    task = shell("t", SLEEPER, **{"Templates": [KEY], **fields})
    alloc = bench.servers.place(task, *siblings, kind="service")
    await bench.pids(alloc, "t")
    await bench.servers.reaches(alloc, "running")
    return alloc, bench.data_dir / "alloc" / alloc / "t/secrets"


def files_with_the_secret(bench):
    files = (each for each in bench.data_dir.rglob("*") if each.is_file() and each.name != "reserve")
    return [each for each in files if SECRET.encode() in each.read_bytes()]


@needs_mounts
@pytest.mark.parametrize(("resources", "size_mb"), [({}, 64), ({"SecretsMB": 3}, 3)])
async def test_they_are_in_private_memory_of_the_size_asked_for(bench, resources, size_mb):
    _, secrets = await holder(bench, Resources=resources)

    memory, flags = os.statvfs(secrets), os.ST_NOEXEC | os.ST_NOSUID | os.ST_NODEV
    assert (secrets / "key").read_text() == SECRET
    assert kernel.mounts_in(bench.data_dir) == [secrets]
    assert (memory.f_blocks * memory.f_frsize, memory.f_flag & flags) == (size_mb * MB, flags)
    assert secrets.stat().st_mode & 0o7777 == 0o700


@pytest.mark.parametrize("may_mount", [pytest.param(True, marks=needs_mounts), False])
@pytest.mark.parametrize("ending", ["crash", "stop", "purge", "end of the agent"])
async def test_nothing_of_them_outlasts_the_task(bench, servers, monkeypatch, ending, may_mount):
    if not may_mount:
        forbid_mounts(monkeypatch)
    alloc, secrets = await holder(bench, Env={"ALSO": SECRET})
    assert secrets / "key" in files_with_the_secret(bench)

    if ending == "crash":
        os.kill(*await bench.pids(alloc, "t"), signal.SIGKILL)
    elif ending == "stop":
        servers.change(alloc, DesiredStatus="stop")
    elif ending == "purge":
        del servers.allocs[alloc]
        servers.index += 1
    else:
        await bench.stop()

    await eventually(lambda: not secrets.exists())
    await eventually(lambda: not files_with_the_secret(bench))
    assert kernel.mounts_in(bench.data_dir) == []


@needs_mounts
async def test_they_outlast_the_agent_and_are_made_again_after_a_reboot(idle_bench, servers):
    bench, notes = idle_bench, {"EmbeddedTmpl": "first", "DestPath": "local/notes"}
    await bench.start(on_exit="keep")
    templates = [KEY, KEY | {"DestPath": "secrets/once", "Once": True}, notes]
    alloc, secrets = await holder(bench, Templates=templates, RestartPolicy=AGAIN)
    (secrets / "own").touch()
    (secrets.parent / "local/notes").write_text("the task's own")
    await bench.stop()
    await bench.start(on_exit="keep")
    await servers.settle()
    assert sorted(os.listdir(secrets)) == ["api.sock", "key", "once", "own"]
    await bench.stop()

    os.kill(*await bench.pids(alloc, "t"), signal.SIGKILL)
    kernel.unmount(secrets)
    await bench.start()

    await eventually(lambda: len(bench.output(alloc, "t").split()) == 2, "the restart")
    files = filter(Path.is_file, secrets.iterdir())
    assert {each.name: each.read_text() for each in files} == {"key": SECRET, "once": SECRET}
    assert os.path.ismount(secrets)
    assert (secrets.parent / "local/notes").read_text() == "the task's own"


async def test_a_dead_task_that_runs_again_gets_its_templates_and_artifacts_back(bench, servers):
    servers.publish("var/file", "fetched")
    source = f"{servers.addresses[0].url}/v1/var/file"
    artifacts = [{"GetterSource": source, "RelativeDest": each} for each in ("secrets/", "local/")]
    script = "cat secrets/key secrets/file local/file; echo; echo kept > local/file"
    first = shell("first", script, "prestart", Templates=[KEY], Artifacts=artifacts)
    alloc, secrets = await holder(bench, first)
    assert not (secrets.parent.parent / "first/secrets").exists()

    bench.agent.route_context.allocations.running(alloc).restart("", all_tasks=True)

    await eventually(lambda: len(bench.output(alloc, "t").split()) == 2, "the restart")
    assert bench.output(alloc, "first").split() == [f'{SECRET}"fetched""fetched"', f'{SECRET}"fetched"kept']


@pytest.mark.parametrize(("names", "downloads"), [(["data"], 1), (["data", "secrets/deep/key"], 2)])
async def test_an_artifact_above_them_gives_back_only_its_part_in_them(bench, names, downloads):
    packed, asked = io.BytesIO(), []
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in names:
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = 5, 0o644
            archive.addfile(entry, io.BytesIO(b"seed\n"))

    async def serve(request):
        asked.append(request.path)
        return web.Response(body=packed.getvalue() if request.path == "/a.tar" else b"seed\n")

    (app := web.Application()).router.add_get("/{name}", serve)
    script = f"cat lone {' '.join(names)}; echo own > data; echo own > lone"
    async with Website(app) as site:
        artifacts = [
            {"GetterSource": str(site.make_url(each)), "RelativeDest": "."} for each in ("/a.tar", "/lone")
        ]
        alloc, _ = await holder(bench, shell("first", script, "prestart", Artifacts=artifacts))

        bench.agent.route_context.allocations.running(alloc).restart("", all_tasks=True)

        await eventually(lambda: len(bench.output(alloc, "t").split()) == 2, "the restart")
    assert bench.output(alloc, "first").split()[1 + len(names) :] == ["own", "own", "seed"][: 1 + len(names)]
    assert (asked.count("/a.tar"), asked.count("/lone")) == (downloads, 1)


@needs_mounts
async def test_a_task_that_began_with_them_on_the_disk_keeps_them(idle_bench, servers, monkeypatch):
    bench = idle_bench
    with monkeypatch.context() as earlier:
        forbid_mounts(earlier)
        await bench.start(on_exit="keep")
        alloc, secrets = await holder(bench, RestartPolicy=AGAIN)
        await bench.stop()
    (secrets / "own").touch()
    await bench.start()

    os.kill(*await bench.pids(alloc, "t"), signal.SIGKILL)

    await eventually(lambda: len(bench.output(alloc, "t").split()) == 2, "the restart")
    assert sorted(os.listdir(secrets)) == ["api.sock", "key", "own"]


@needs_mounts
async def test_what_an_earlier_agent_left_is_removed_and_no_link_is_followed(idle_bench, tmp_path):
    old = idle_bench.data_dir / "alloc/old"
    for name in ("disk/secrets", "memory/secrets", "link", "alloc/secrets"):
        (old / name).mkdir(parents=True)
    kernel.mount_tmpfs(old / "memory/secrets", "size=1m")
    (old / "link/secrets").symlink_to(old / "alloc/secrets")
    for name in ("disk", "memory", "alloc"):
        (old / name / "secrets/key").write_text(SECRET)

    await idle_bench.start()
    await idle_bench.servers.settle()

    assert list(old.glob("*/secrets")) == [old / "alloc/secrets"]  # the shared directory is no task's
    assert files_with_the_secret(idle_bench) == [old / "alloc/secrets/key"]


@needs_mounts
async def test_collection_leaves_no_mount_and_empties_none(bench, servers, tmp_path):
    (tmp_path / "precious").mkdir()
    (tmp_path / "precious/file").touch()
    alloc = servers.place(shell("t", f"mkdir 'a b' && mount --bind {tmp_path}/precious 'a b'"))
    await servers.reaches(alloc, "complete")
    await eventually(lambda: not bench.agent.route_context.allocations.running(alloc))

    await bench.agent.route_context.allocations.collect(alloc)

    assert os.listdir(bench.data_dir / "alloc") == kernel.mounts_in(bench.data_dir) == []
    assert (tmp_path / "precious/file").exists()


@needs_mounts
async def test_a_template_that_does_not_fit_fails_the_task(bench, servers):
    large = {"EmbeddedTmpl": "x" * 600_000}
    templates = [large | {"DestPath": f"secrets/{name}"} for name in "ab"]
    alloc = servers.place(shell("t", "true", Templates=templates, Resources={"SecretsMB": 1}))

    states = await servers.reaches(alloc, "failed")

    assert "No space left" in last_event(states["t"], "Setup Failure")["DisplayMessage"]


async def test_secrets_on_disk_come_back_if_a_power_cut_kept_their_removal_but_not_the_tasks_end(
    idle_bench, servers, monkeypatch
):
    forbid_mounts(monkeypatch)
    await idle_bench.start(on_exit="keep")
    alloc, secrets = await holder(idle_bench, RestartPolicy=AGAIN)
    [pid] = await idle_bench.pids(alloc, "t")
    await idle_bench.stop()
    os.kill(pid, signal.SIGKILL)
    shutil.rmtree(secrets)

    await idle_bench.start()

    def runs_again():
        state = servers.reports[alloc]["TaskStates"]["t"]
        return state.get("Restarts") and state.get("State") == "running"

    await eventually(runs_again)
    assert (secrets / "key").read_text() == SECRET
