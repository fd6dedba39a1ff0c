"""One task: what it is given, and how it ends."""

import asyncio
import os
import pwd
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from corral.client.drivers.raw_exec import RawExec
from support.agent_bench import MS, NEVER_RESTART, Bench, events, forever, shell
from support.processes import eventually, is_running


async def test_a_batch_task_runs_in_its_directory_and_is_logged(bench, servers):
    alloc = servers.place(shell("t", "pwd -P; ls; echo oops >&2"))

    state = (await servers.reaches(alloc, "complete"))["t"]

    directory = bench.data_dir.resolve() / "alloc" / alloc / "t"
    assert bench.output(alloc, "t").splitlines() == [str(directory), "local", "secrets", "tmp"]
    assert bench.output(alloc, "t", "stderr") == "oops\n"
    assert events(state) == ["Received", "Task Setup", "Started", "Terminated"]
    assert state["State"] == "dead" and not state.get("Failed")
    assert state["StartedAt"] <= state["FinishedAt"]


async def test_a_task_gets_nomads_variables_and_none_of_the_agents_secrets(idle_bench, servers, monkeypatch):
    for name in ("CORRAL_JOIN_KEY", "CORRAL_CLUSTER_KEY", "NOMAD_TOKEN", "VAULT_TOKEN", "DB_PASSWORD"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("ORDINARY", "kept")
    await (bench := idle_bench).start(pass_env=("ORDIN*", "CORRAL_*"))
    env = {
        "WHERE": "${node.unique.name} ${node.datacenter} ${meta.rack} ${attr.driver.raw_exec}",
        "URL": "http://${NOMAD_ADDR_web-ui}${NOMAD_ADDR_web_ui}/${env.ORDINARY}",
        "PRYING": "${CORRAL_JOIN_KEY}",
    }
    config = {"command": "env", "args": ["FROM_ARGS=${WHERE} ${NOMAD_ALLOC_INDEX}"]}
    task = shell("t", "", Env=env, Config=config, Meta={"tier": "task"})
    alloc = servers.place(task, ports=[("web-ui", 20001)], job={"Meta": {"tier": "job", "own-er": "me"}})

    await servers.reaches(alloc, "complete")

    seen = dict(line.partition("=")[::2] for line in bench.output(alloc, "t").splitlines())
    expected = {
        "ORDINARY": "kept",
        "PATH": os.environ["PATH"],
        "WHERE": "node-1 dc1 r7 1",
        "URL": "http://${NOMAD_ADDR_web-ui}127.0.0.1:20001/kept",
        "PRYING": "${CORRAL_JOIN_KEY}",
        "FROM_ARGS": "node-1 dc1 r7 1 0",
        "NOMAD_ALLOC_ID": alloc,
        "NOMAD_ALLOC_NAME": "job.group[0]",
        "NOMAD_TASK_NAME": "t",
        "NOMAD_PORT_web_ui": "20001",
        "NOMAD_IP_web_ui": "127.0.0.1",
        "NOMAD_MEMORY_LIMIT": "64",
        "NOMAD_META_tier": "task",
        "NOMAD_META_OWN_ER": "me",
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert Path(seen["NOMAD_ALLOC_DIR"], "data").is_dir()
    assert "hunter2" not in bench.output(alloc, "t")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")
async def test_a_task_is_pinned_to_its_cores_and_the_agent_is_not(bench, servers):
    allowed = os.sched_getaffinity(0)
    script = "echo $NOMAD_CPU_CORES; grep Cpus_allowed_list /proc/self/status"
    alloc = servers.place(shell("t", script), cores=[max(allowed)])

    await servers.reaches(alloc, "complete")

    assert bench.output(alloc, "t").split() == [str(max(allowed)), "Cpus_allowed_list:", str(max(allowed))]
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("umask", [0, 0o077], ids=oct)
async def test_a_task_runs_as_its_user_and_cannot_read_the_nodes_secret(servers, umask, request):
    request.addfinalizer(partial(os.umask, os.umask(umask)))
    with tempfile.TemporaryDirectory() as root:  # pytest's own is closed to other users
        os.chmod(root, 0o755)
        bench = Bench(Path(root), servers)
        script = (
            'id -u; id -G; touch "$NOMAD_TASK_DIR/a" "$NOMAD_ALLOC_DIR/data/b" && '
            f'! cat "{bench.data_dir}/state/identity.json" && cd "$NOMAD_ALLOC_DIR" && ! mv logs x'
        )
        alloc = servers.place(shell("t", script, User="nobody"))
        await bench.start()
        try:
            await servers.reaches(alloc, "complete")
        finally:
            await bench.stop()

        uid, *groups = map(int, bench.output(alloc, "t").split())
        assert uid == pwd.getpwnam("nobody").pw_uid
        assert 0 not in groups


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"Config": {"command": "/no/such/program"}}, 'cannot run "/no/such/program"'),
        ({"Config": {"comand": "true"}}, 'did you mean "command"'),
        ({"Env": {"A=B": "c"}}, "illegal environment variable name"),
        ({"User": "no-such-user"}, 'this node has no user "no-such-user"'),
        ({"KillSignal": "SIGNOPE"}, 'this node has no signal "SIGNOPE"'),
        ({"Meta": {"a": "x" * 70_000}, "Env": {"B": "${NOMAD_META_a}" * 1000}}, "takes the task past"),
        ({"Driver": "qemu"}, 'this node has no driver "qemu"'),
        ({"Name": "../out"}, "cannot be the name of a task's directory"),
    ],
)
async def test_a_task_that_cannot_start_fails_at_once_and_says_why(bench, servers, fields, message):
    alloc = servers.place(shell("t", "true", RestartPolicy={"Attempts": 3}) | fields)

    [state] = (await servers.reaches(alloc, "failed")).values()

    assert events(state)[-2:] == ["Setup Failure" if "Meta" in fields else "Driver Failure", "Not Restarting"]
    assert message in state["Events"][-2]["DisplayMessage"]


@pytest.mark.parametrize(
    ("kind", "exit_code", "runs", "status"),
    [
        pytest.param("batch", 0, 1, "complete", id="a batch task that succeeds is done"),
        pytest.param("batch", 3, 3, "failed", id="one that fails uses up its attempts"),
        pytest.param("service", 0, 3, "failed", id="a service must not exit, even with 0"),
    ],
)
async def test_restart_policy(bench, servers, kind, exit_code, runs, status):
    policy = NEVER_RESTART | {"Attempts": 2, "Delay": MS}
    alloc = servers.place(shell("t", f"echo run; exit {exit_code}", RestartPolicy=policy), kind=kind)

    state = (await servers.reaches(alloc, status))["t"]

    assert bench.output(alloc, "t") == "run\n" * runs
    assert state.get("Restarts", 0) == runs - 1
    assert len(state["Events"]) <= 10
    [*_, terminated] = (event for event in state["Events"] if event["Type"] == "Terminated")
    assert terminated.get("ExitCode", 0) == exit_code


async def test_a_stop_does_not_wait_for_the_next_restart(bench, servers):
    policy = NEVER_RESTART | {"Attempts": 1, "Delay": 10**12}
    alloc = servers.place(shell("t", "echo run; exit 1", RestartPolicy=policy))
    await eventually(
        lambda: alloc in servers.reports and servers.reports[alloc]["TaskStates"]["t"].get("Restarts")
    )

    servers.change(alloc, DesiredStatus="stop")

    assert events((await servers.reaches(alloc, "complete"))["t"])[-2:] == ["Restarting", "Killing"]
    assert bench.output(alloc, "t") == "run\n"


async def test_a_stopped_task_gets_its_kill_signal(bench, servers):
    script = f"trap 'echo bye; exit 0' USR1; {forever(bench.mark('up'))}"
    alloc = servers.place(shell("t", script, KillSignal="SIGUSR1", KillTimeout=10**12), kind="service")
    await bench.marked("up")
    await servers.reaches(alloc, "running")  # a task can act before the agent has noted its start

    servers.change(alloc, DesiredStatus="stop")

    assert events((await servers.reaches(alloc, "complete"))["t"])[-3:] == ["Killing", "Terminated", "Killed"]
    assert bench.output(alloc, "t") == "bye\n"


async def test_a_signal_that_the_agent_was_started_ignoring_still_reaches_a_task(idle_bench, servers):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as under nohup
    try:
        await idle_bench.start()
        alloc = servers.place(shell("t", "exec sleep 600", KillSignal="SIGHUP"))
        await servers.reaches(alloc, "running")

        servers.change(alloc, DesiredStatus="stop")

        assert (await servers.reaches(alloc, "complete"))["t"]["Events"][-2]["Signal"] == signal.SIGHUP
    finally:
        signal.signal(signal.SIGHUP, before)


async def test_a_task_that_is_stopped_just_as_it_starts_still_gets_its_signal(bench, servers, monkeypatch):
    async def start_and_never_return(driver, launch, start=RawExec.start):
        await start(driver, launch)
        await asyncio.Event().wait()

    monkeypatch.setattr(RawExec, "start", start_and_never_return)
    alloc = servers.place(shell("t", forever(bench.mark("up"), bench.mark("signalled"))))
    await bench.marked("up")

    servers.change(alloc, DesiredStatus="stop")

    state = (await servers.reaches(alloc, "complete"))["t"]
    assert bench.trail == ["up", "signalled"]
    assert events(state)[-2:] == ["Terminated", "Killed"]


async def test_a_task_that_ignores_the_signal_is_killed_with_its_children(bench, servers):
    alloc = servers.place(shell("t", "trap '' INT; sleep 600 & echo $$ $!; wait", KillTimeout=50 * MS))
    pids = await bench.pids(alloc, "t")

    servers.change(alloc, DesiredStatus="stop")

    terminated = (await servers.reaches(alloc, "complete"))["t"]["Events"][-2]
    assert (terminated["ExitCode"], terminated["Signal"]) == (137, signal.SIGKILL)
    assert not any(map(is_running, pids))


async def test_what_a_task_leaves_in_the_background_ends_with_it(bench, servers):
    alloc = servers.place(shell("t", "sleep 600 & echo $!"))

    await servers.reaches(alloc, "complete")

    assert not is_running(*await bench.pids(alloc, "t"))


async def test_an_update_in_place_takes_effect_without_a_restart(bench, servers):
    task = shell("t", f"trap 'echo new-signal; exit 0' USR1; {forever(bench.mark('up'))}")
    alloc = servers.place(task, kind="service")
    await bench.marked("up")

    task["KillSignal"] = "SIGUSR1"
    servers.change(alloc)
    await servers.reaches(servers.place(shell("later", "true")), "complete")
    assert servers.reports[alloc]["ClientStatus"] == "running"
    servers.change(alloc, DesiredStatus="stop")

    await servers.reaches(alloc, "complete")
    assert (bench.trail, bench.output(alloc, "t")) == (["up"], "new-signal\n")
