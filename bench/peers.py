"""HyperQueue and Slurm, installed into .tools/ and run for a comparison.

Both listen on every address, so run them only after `enter_own_network`.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
HYPERQUEUE = "hyperqueue==0.27.0"
SLURM_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "libhwloc15", "libmunge2")
PATIENCE_S = 60

_CLONE_NEWUTS, _CLONE_NEWNET = 0x04000000, 0x40000000

_HYPERQUEUE_RUN = """
import os, sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

def run(count):
    job = Job(default_workdir=".")
    for _ in range(count):
        job.program(["/bin/true"])
    began = time.perf_counter()
    client.wait_for_jobs([client.submit(job)])
    return time.perf_counter() - began

tasks, at_once = map(int, sys.argv[1:])
with LocalCluster(os.getcwd()) as cluster:
    time.sleep(1)  # nothing says when the server is up
    cluster.start_worker(WorkerConfig(cores=at_once))
    client = cluster.client()
    run(at_once)
    before = sum(os.times()[:4])
    print(run(tasks), sum(os.times()[:4]) - before)
"""

_SLURM_CONF = """
ClusterName=bench
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
PluginDir={plugins}
PlugStackConfig={root}/plugstack.conf
StateSaveLocation={root}
SlurmdSpoolDir={root}
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost CPUs={cores}
PartitionName=all Nodes=ALL Default=YES
"""


class Unavailable(Exception):
    """A peer cannot run here. The message says why."""


def enter_own_network():
    """Moves this process to a network that has only loopback, on a host named localhost."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET | _CLONE_NEWUTS):
        raise Unavailable(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    socket.sethostname("localhost")
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # with only 127.0.0.1, Slurm resolves no name


def install_hyperqueue():
    home = TOOLS / "hyperqueue"
    if not list(home.glob(f"lib/*/site-packages/{HYPERQUEUE.replace('==', '-')}.dist-info")):
        _run(sys.executable, "-m", "venv", home)
        _run(home / "bin/pip", "install", "-q", HYPERQUEUE)


def install_slurm():
    """Only unpacks it: installed, it would start services."""
    home, partial = TOOLS / "slurm", TOOLS / "slurm.partial"
    if not home.exists():
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        _run("apt-get", "update", "-qq")
        _run("apt-get", "download", "-qq", *SLURM_PACKAGES, cwd=partial)
        for package in list(partial.glob("*.deb")):
            _run("dpkg", "-x", package, partial)
            package.unlink()
        partial.rename(home)


def hyperqueue_s(root, tasks, at_once):
    """Returns the time and the CPU time that a fresh server and worker take to run /bin/true so often."""
    root.mkdir()
    python = TOOLS / "hyperqueue/bin/python"
    printed = _run(python, "-c", _HYPERQUEUE_RUN, str(tasks), str(at_once), cwd=root)
    return tuple(map(float, printed.split()[-2:]))


@contextmanager
def running_slurm(root):
    """Runs a controller and one node. Gives the path of `srun`, and the environment that it needs."""
    usr = TOOLS / "slurm/usr"
    [plugins] = usr.glob("lib/*/slurm-wlm")
    root.mkdir()
    (conf := root / "slurm.conf").write_text(
        _SLURM_CONF.format(root=root, plugins=plugins, cores=os.cpu_count())
    )
    env = {**os.environ, "SLURM_CONF": str(conf), "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}"}
    daemons = [usr / "sbin/slurmctld-wlm"], [usr / "sbin/slurmd-wlm", "-d", usr / "sbin/slurmstepd-wlm"]
    with ExitStack() as running, (log := root / "log").open("wb") as output:
        for argv in daemons:
            daemon = running.enter_context(
                subprocess.Popen([*argv, "-D"], env=env, stdout=output, stderr=output)
            )
            running.callback(daemon.terminate)
        deadline = time.monotonic() + PATIENCE_S
        while _run(usr / "bin/sinfo", "-h", "-o", "%t", env=env).strip() != "idle":
            if time.monotonic() > deadline:
                raise Unavailable(f"Slurm's node does not come up: {log.read_text()[-500:]}")
            time.sleep(0.2)
        yield usr / "bin/srun", env


def _run(*argv, **options):
    try:
        return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout
    except OSError as error:
        raise Unavailable(f"cannot run {argv[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{Path(argv[0]).name} failed: {error.stderr.strip()[:1000]}") from None
