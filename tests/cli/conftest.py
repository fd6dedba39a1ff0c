"""One cluster with ACLs for each file that asks, and the commands, run in this process."""

import asyncio
import json
import os
import shlex

import pytest
from click.testing import CliRunner

from corral.cli.dev.ports import free_addresses
from corral.cli.main import main
from support.commands import CHECKOUT
from support.processes import Cluster, clean_environment


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    keys = {"CORRAL_JOIN_KEY": "ab" * 32}
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), servers=1, env=keys)
    [server] = cluster.servers
    server.args.append("--acl")
    asyncio.run(cluster.__aenter__())
    try:
        done = CliRunner().invoke(main, ["acl", "bootstrap", "-q", "-address", server.url])
        server.token = done.stdout.strip()
        asyncio.run(cluster.add_client("--sysfs-root", str(CHECKOUT / "examples/numa/two-socket.sysfs.json")))
        # Every command has to get past a dead server.
        yield {"CORRAL_ADDR": f"{free_addresses(1)[0].url},{server.url}", "CORRAL_TOKEN": server.token}
    finally:
        asyncio.run(cluster.__aexit__())


@pytest.fixture
def run(env, monkeypatch, tmp_path):
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)

    def run(line, code=0, stdin=None, **variables):
        done = CliRunner().invoke(main, shlex.split(line), stdin, variables, catch_exceptions=False)
        assert done.exit_code == code, done.output
        assert "\x1b" not in done.output or "--raw" in line
        return json.loads(done.stdout) if "-json" in line and done.exit_code != 2 else done.output

    return run
