"""The examples for Dask and Ray, with the real programs, in a network that leads nowhere."""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from corral import Client
from support.commands import CHECKOUT
from support.namespaces import NODE_IP, own_machine, sh
from support.processes import CORRAL, Cluster, clean_environment

VENV = Path(os.environ.get("DASK_RAY_VENV", CHECKOUT / ".tools/dask-ray")).resolve()
PATIENCE_S = 150

pytestmark = pytest.mark.skipif(
    not (VENV / "bin/ray").exists(), reason="needs Dask and Ray in .tools/dask-ray"
)


def attempts_to_leave_the_network():
    names, values = Path("/proc/thread-self/net/snmp").read_text().splitlines()[:2]
    return int(dict(zip(names.split(), values.split(), strict=True))["OutNoRoutes"])


async def output_of(name, tmp_path):
    async with Cluster(tmp_path, servers=1, heartbeat_ttl="120s") as cluster:
        paths = {VENV, (VENV / "bin/python").resolve().parents[1]} - {Path("/usr"), Path("/usr/local")}
        await cluster.add_client("--host-ip", NODE_IP, "--exec-host-paths", ",".join(map(str, paths)))
        url, before = cluster.servers[0].url, attempts_to_leave_the_network()

        def corral(*words):
            env = clean_environment(CORRAL_ADDR=url)
            return subprocess.run([*CORRAL, *words], env=env, stdout=subprocess.PIPE, text=True, check=True)

        corral("job", "run", "--detach", "--var", f"python={VENV}/bin/python", f"{name}.nomad.hcl")
        try:
            assert Client(url).jobs.wait(name, timeout_s=PATIENCE_S)["Outcome"] == "succeeded"
        finally:
            for log in tmp_path.glob("node-0/alloc/*/alloc/logs/*.std*"):
                print(f"--- {log}\n{log.read_text()[-3000:]}")
        assert attempts_to_leave_the_network() == before
        return corral("alloc", "logs", "--job", name, "--task", "program").stdout


@pytest.mark.parametrize("name", ["dask", "ray"])
def test_the_program_runs_on_both_workers_and_the_job_then_ends(name, tmp_path, monkeypatch):
    monkeypatch.chdir(CHECKOUT / "examples" / name)
    with own_machine():
        if name == "ray":  # even when told its address, it looks up the route to this one
            sh("ip route add 8.8.8.8/32 dev lan")  # which ends in the test's own network
        output = asyncio.run(output_of(name, tmp_path))

    assert output.splitlines()[-2:] == ["sum 328350", f"workers {name}-worker-0 {name}-worker-1"]
