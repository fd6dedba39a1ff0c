"""A sweep on real processes: its logs, waiting for it, and retrying what failed."""

import asyncio
import json
import signal
from functools import partial

from click.testing import CliRunner

from corral.cli.main import main
from support.commands import corral, job_file
from support.processes import Cluster, eventually

COUNT, FAILING = 200, (3, 77, 199)


def commands(cluster):
    address = ",".join(server.url for server in cluster.servers)
    return address, partial(asyncio.to_thread, corral, CORRAL_ADDR=address)


async def test_every_index_has_its_logs_and_only_the_failed_run_again(tmp_path):
    mended, trail = tmp_path / "mended", tmp_path / "trail"
    script = (
        f'i=$NOMAD_ALLOC_INDEX; echo "index $i"; echo $i >> {trail}; '
        f"case $i in {'|'.join(map(str, FAILING))}) test -e {mended};; esac"
    )
    file = job_file(tmp_path, "sweep", script, task={"RestartPolicy": {"Attempts": 0, "Mode": "fail"}})
    job = json.loads(file.read_text())
    job["TaskGroups"][0] |= {"Count": COUNT, "Parallelism": 20, "ReschedulePolicy": {"Attempts": 0}}
    file.write_text(json.dumps(job))

    async with Cluster(tmp_path, servers=1) as cluster:
        agent = await cluster.add_client()
        address, run = commands(cluster)

        def logs_of(allocs):
            ask = partial(CliRunner().invoke, main, env={"CORRAL_ADDR": address})
            return {each["Name"]: ask(["alloc", "logs", each["ID"]]).output for each in allocs}

        assert (await run("job", "run", file)).returncode == 0
        done = await run("job", "wait", "sweep")
        assert done.returncode == 1 and 'Job "sweep" failed. sweep.g[3] failed' in done.stdout

        allocs = await cluster.get("/v1/job/sweep/allocations")
        printed = {f"sweep.g[{index}]": f"index {index}\n" for index in range(COUNT)}
        await eventually(lambda: len(list(agent.data_dir.glob("alloc/*/t"))) == 50)
        assert logs_of(allocs) == printed
        assert len(list(agent.data_dir.glob("ended/*_*_1_*"))) == len(FAILING)
        await agent.kill()
        await agent.start()
        await eventually(lambda: logs_of(allocs[:1]).items() <= printed.items())
        assert logs_of(allocs) == printed

        mended.touch()
        assert (await run("job", "retry", "sweep")).returncode == 2
        assert (await run("job", "retry", "--failed", "sweep")).returncode == 0
        assert (await run("job", "wait", "sweep")).returncode == 0
        assert sorted(map(int, trail.read_text().split())) == sorted([*range(COUNT), *FAILING])
        again = await run("job", "retry", "--failed", "sweep")
        assert again.returncode == 1 and "has succeeded" in again.stderr


async def test_waiting_outlasts_the_leader_and_its_status_tells_the_outcome(tmp_path):
    async with Cluster(tmp_path) as cluster:
        await cluster.add_client()
        _, run = commands(cluster)
        gate = tmp_path / "gate"
        scripts = {"quick": "true", "gated": f"until test -e {gate}; do sleep 0.1; done", "long": "sleep 600"}
        for name, script in scripts.items():
            assert (await run("job", "run", job_file(tmp_path, name, script))).returncode == 0
        await run("job", "run", "--detach", job_file(tmp_path, "web", "sleep 600", "service"))
        leader = await cluster.leader()
        leader_first = ",".join(each.url for each in sorted(cluster.servers, key=lambda s: s is not leader))
        waiting = asyncio.create_task(run("job", "wait", "gated", "quick", CORRAL_ADDR=leader_first))

        late = await run("job", "wait", "--timeout", "2s", "gated", "quick")
        assert late.returncode == 124
        assert late.stdout == 'Job "quick" succeeded.\nJob "gated" has not ended in time.\n'
        await leader.kill(signal.SIGKILL)
        await cluster.leader()
        assert not waiting.done()
        gate.touch()
        assert (await waiting).returncode == 0

        await run("job", "stop", "long")
        for args, status, words in (
            (("long", "quick"), 1, 'Job "long" was stopped'),
            (("web",), 125, "never has an outcome"),
            (("missing",), 125, "no job"),
            (("--timeout", "soon", "quick"), 2, "not a duration"),
        ):
            done = await run("job", "wait", *args)
            assert done.returncode == status and words in done.stdout + done.stderr
