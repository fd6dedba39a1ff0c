"""In CI a skipped test fails: CI installs all that the tests need, so a skip there is a hole nobody sees."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from corral.cli.dev import ports
from corral.client.linux import kernel
from support.api import running_api
from support.certificates import Authority
from support.guarded import guarded_api
from support.outside import ABSENT

# Each worker has its own ports, so that none takes the port of a server that another has stopped for a while.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    ports._PORTS = ports._PORTS[
        int(worker.removeprefix("gw")) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    ]

# The tests start hundreds of processes, each of which would otherwise compile the whole source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that slow.txt names."""
    here = Path(__file__).parent
    slow = {here / line for line in (here / "slow.txt").read_text().splitlines() if not line.startswith("#")}
    for item in items:
        if item.path in slow or item.path.parent in slow:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """As in a server: scanning all that is loaded, again and again, frees nothing."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is marked `own_process` in a new pytest, by itself."""
    if not pyfuncitem.get_closest_marker("own_process") or os.environ.get("OWN_PROCESS"):
        return None
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    if subprocess.call(command, cwd=pyfuncitem.config.rootpath, env=os.environ | {"OWN_PROCESS": "1"}):
        pytest.fail("it failed in its own process, as the output shows", pytrace=False)
    return True


@pytest.fixture(scope="session", autouse=True)
def _no_mount_outlasts_the_tests(tmp_path_factory):
    """A test may kill an agent, or leave its tasks for a next one that never comes."""
    yield
    kernel.unmount_all(tmp_path_factory.getbasetemp())


@pytest.fixture
async def api(tmp_path):
    """One server's API, in this process."""
    async with running_api(tmp_path / "data") as running:
        yield running


@pytest.fixture
async def root(tmp_path):
    """The same with ACLs, and a caller who holds a management token."""
    async with guarded_api(tmp_path / "data") as caller:
        yield caller


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority(tmp_path / "theirs")


def _forbid_skip(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if ABSENT not in reason:  # the one thing that CI cannot install
            report.outcome, report.longrepr = "failed", f"no test may be skipped in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
