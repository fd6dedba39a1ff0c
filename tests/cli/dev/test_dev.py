import os
import signal
import socket
import subprocess
from collections import Counter

import aiohttp
import pytest

from corral.client.linux import kernel
from corral.sdk.transport import HttpTransport
from support.commands import CHECKOUT, corral, job_file, running_dev
from support.disks import needs_mounts
from support.processes import CORRAL, clean_environment, eventually, is_running

# What shows that each example did its work.
EXAMPLES = {
    "gang.json": [r"launch \| 127.0.0.1 gang-worker-1", r"gang.worker\[1\] \(\w+\) is complete"],
    "hello.json": [r"greet \| Hello from process \d+ on node-1", r"hello.greeter\[0\] \(\w+\) is complete"],
    "pipeline.json": [r"add \| The sum is 500500", r"pipeline.sum\[0\] \(\w+\) is complete"],
    "web.json": [r"web.site\[0\] serve \| Serving HTTP", r"web.site\[1\] \(\w+\) is running"],
}


def descendants(pid):
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


async def test_every_example_runs_and_ctrl_c_leaves_nothing(tmp_path):
    files = sorted((CHECKOUT / "examples").glob("*.json"))
    assert [file.name for file in files] == list(EXAMPLES)
    (tmp_path / "click.py").write_text("raise SystemExit('imported from the working directory')")

    async with running_dev(tmp_path, *files) as dev:
        for patterns in EXAMPLES.values():
            for pattern in patterns:
                await dev.shows(pattern)
        async with aiohttp.request("GET", (await dev.shows(r"Serving HTTP .* \((http.*)\)"))[1]) as page:
            assert page.status == 200
        family = descendants(dev.process.pid)
        assert len(family) >= 6  # three servers, the agent and two web servers

        os.killpg(dev.process.pid, signal.SIGINT)

        assert await dev.wait() == 0
        assert not any(map(is_running, family))
        assert list(dev.scratch.iterdir()) == []
        assert "Traceback" not in dev.output


async def test_the_examples_run_on_a_machine_that_lacks_bubblewrap(tmp_path):
    without = ("env", f"PATH={tmp_path}", *CORRAL)

    async with running_dev(tmp_path, CHECKOUT / "examples/hello.json", command=without) as dev:
        await dev.shows("does not offer the exec driver: .* install bubblewrap")
        await dev.shows(r"greet \| Hello from process")


async def test_the_numa_examples_run_on_a_simulated_two_socket_node(tmp_path):
    _, too_wide, train, machine = sorted((CHECKOUT / "examples" / "numa").iterdir())

    async with running_dev(tmp_path, "--sysfs-root", machine, train, too_wide) as dev:
        await dev.shows("trainer has cores 4-5,12-13")
        await dev.shows("loader has cores 0-1,8-9")
        await dev.shows("numa-cores")
        env = clean_environment(CORRAL_ADDR=(await dev.shows(r"NOMAD_ADDR=(\S+)"))[1])
        explained = subprocess.check_output([*CORRAL, "job", "explain", "too-wide"], env=env, text=True)

    assert "needs 6 cores on one NUMA node; node-1 has 4 + 4 free" in explained


async def test_simulated_nodes_take_a_job_and_bring_its_deployment_to_an_end(tmp_path):
    async with running_dev(tmp_path, "--simulate", "100", CHECKOUT / "examples/numa/fleet.nomad.hcl") as dev:
        await dev.shows("fleet")
        api = HttpTransport([dev.http.url])
        await eventually(lambda: (api.get("/v1/job/fleet/deployment") or {}).get("Status") == "successful")

        classes = {node["ID"]: node["NodeClass"] for node in api.get("/v1/nodes")}
        assert Counter(classes.values()) == {"": 1, "small": 25, "two-socket": 25, "chiplet": 25, "gpu": 25}
        allocs = api.get("/v1/allocations")
        assert [(classes[each["NodeID"]], each["ClientStatus"]) for each in allocs] == [
            ("gpu", "running")
        ] * 40

        api.act("DELETE", "/v1/job/fleet")
        await eventually(
            lambda: {each["ClientStatus"] for each in api.get("/v1/allocations")} == {"complete"}
        )


def test_a_test_runs_every_example():
    examples = CHECKOUT / "examples"
    assert {str(file.relative_to(examples)) for file in examples.rglob("*") if file.is_file()} == {
        *EXAMPLES,
        *("hcl/greet.nomad.hcl", "hcl/sums.nomad.hcl"),
        *("numa/fleet.nomad.hcl", "numa/too-wide.json", "numa/train.json", "numa/two-socket.sysfs.json"),
        *("metricsets/nodes.toml", "metricsets/watched.toml"),  # in metricset/test_end_to_end.py
        *("dask/dask.nomad.hcl", "dask/program.py", "ray/ray.nomad.hcl", "ray/program.py"),  # system/dask_ray
        *("monitoring/alerts.yml", "monitoring/dashboard.json"),  # these and the next: system/monitoring
        *("monitoring/policy.hcl", "monitoring/prometheus.yml"),
        "torch/train.py",  # in system/torch
        *("stack/app.py", "stack/app.nomad.hcl"),  # these and the next are in system/stack
        *("stack/db.nomad.hcl", "stack/traefik.nomad.hcl"),
        *("systemd/corral-client.service", "systemd/corral-server.service"),  # in test_systemd.py
    }


async def test_the_hcl_examples_run_with_their_variables(tmp_path):
    greet, sums = sorted((CHECKOUT / "examples" / "hcl").iterdir())

    async with running_dev(tmp_path, "--var", 'names=["ada", "grace"]', greet) as dev:
        await dev.shows(r"say \| Hello, Grace, from node-1")
        assert corral("job", "run", "--var", "slices=3", sums, CORRAL_ADDR=dev.http.url).returncode == 0
        for number, total in enumerate((5050, 15050, 25050)):
            await dev.shows(rf"sums.slice-{number}\[0\] add \| The sum is {total}")


async def test_sigkill_leaves_no_process_either(tmp_path):
    job = job_file(tmp_path, "job", "sleep 600 & echo task $!; wait", "service")
    async with running_dev(tmp_path, job) as dev:
        task = int((await dev.shows(r"task (\d+)\n"))[1])
        family = descendants(dev.process.pid)
        assert task in family

        dev.process.kill()

        await eventually(lambda: not any(map(is_running, family)), "every process to end")


@needs_mounts
async def test_an_agent_that_is_killed_leaves_no_mount(tmp_path):
    job = job_file(tmp_path, "job", "echo up; sleep 600", "service")
    async with running_dev(tmp_path, job) as dev:
        await dev.shows(r"\| up")
        assert kernel.mounts_in(dev.scratch)

        os.kill(int((await dev.shows(r"node-1 .* pid (\d+)"))[1]), signal.SIGKILL)

        assert await dev.wait() == 1
        assert kernel.mounts_in(dev.scratch) == list(dev.scratch.iterdir()) == []


async def test_a_data_directory_resumes_the_cluster_which_outlives_one_server(tmp_path):
    first, second = (
        job_file(tmp_path, name, f"echo {name} on ${{node.unique.id}}") for name in ("one", "two")
    )
    async with running_dev(tmp_path, "--data-dir", "my data", first) as dev:
        node = (await dev.shows(r"one on (\S+)\n"))[1]
        await dev.shows("is complete")
    assert dev.process.returncode == 0

    async with running_dev(tmp_path, "--data-dir", "my data", first) as dev:
        await dev.shows('Job "one" needs no new allocation')
        os.kill(dev.child_pids[1], signal.SIGKILL)
        await dev.shows("server-2 was killed by signal 9. The other two carry on")
        assert corral("job", "run", second, CORRAL_ADDR=dev.http.url).returncode == 0
        await dev.shows(f"two on {node}")
        assert "one on" not in dev.output

        os.kill(dev.child_pids[2], signal.SIGKILL)
        assert await dev.wait() == 1
        assert not any(map(is_running, dev.child_pids))


async def test_a_job_that_is_refused_ends_it_with_the_reason(tmp_path):
    async with running_dev(tmp_path, job_file(tmp_path, "bad", Priority=900)) as dev:
        assert await dev.wait() == 1
        await dev.shows(r"Error: .*bad.json: (?s:.*)Priority")
        assert not any(map(is_running, dev.child_pids))
        assert list(dev.scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Address already in use. Choose another address with --http"),
        (["no.json"], "no.json: No such file"),
    ],
)
def test_mistakes_are_found_before_anything_starts(args, message):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = corral("dev", "--http", f"127.0.0.1:{busy.getsockname()[1]}", *args)

    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
