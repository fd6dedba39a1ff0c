"""What TLS and ACLs cost: `.venv/bin/python bench/security.py`

Three of the workloads of workloads.py run with neither, with each, and with both. With ACLs, the jobs are
submitted with a client token, and the audit log is on.
"""

import argparse
import ssl
import statistics
import tempfile
from pathlib import Path

import targets
from rig import Rig, run
from workloads import Mix, bulk, latency, small

from support.commands import corral
from support.processes import Cluster

SETTINGS = {"neither": (False, False), "TLS": (True, False), "ACLs": (False, True), "both": (True, True)}
RULES = 'namespace "default" { policy = "write" }\nnode { policy = "read" }\nagent { policy = "read" }'


def turn_on_tls(cluster):
    folder = cluster.root / "tls"
    corral("tls", "init", "--dir", folder, *(f"--server={server.name}" for server in cluster.servers))
    for server in cluster.servers:
        ca, stem = str(folder / "ca.pem"), folder / server.name
        server.args += ["--tls-ca", ca, "--tls-cert", f"{stem}.pem", "--tls-key", f"{stem}-key.pem"]
        server.url, server.trusts = (
            server.url.replace("http:", "https:"),
            ssl.create_default_context(cafile=ca),
        )


async def sign_in(rig):
    headers = rig.http.headers
    headers["X-Nomad-Token"] = (await rig.call("PUT", "acl/bootstrap"))["SecretID"]
    await rig.call("PUT", "acl/policy/team", {"Name": "team", "Rules": RULES})
    token = await rig.call("PUT", "acl/token", {"Type": "client", "Policies": ["team"]})
    headers.update({"X-Nomad-Token": token["SecretID"], "X-Corral-Join-Key": "key"})


async def measure(workload, has_tls, has_acls):
    with tempfile.TemporaryDirectory() as root:
        env = {"CORRAL_ACL": "true", "CORRAL_JOIN_KEY": "key"} if has_acls else {}
        cluster = Cluster(Path(root), heartbeat_ttl="1h", env=env, print_logs=False)
        if has_tls:
            turn_on_tls(cluster)
        async with Rig.around(cluster) as rig:
            if has_acls:
                await sign_in(rig)
            return await workload(rig, Mix())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    for workload, unit in ((bulk, "/s"), (small, "/s"), (latency, "ms")):
        runs = [[run(measure(workload, *each)) for each in SETTINGS.values()] for _ in rounds]
        plain, *others = map(statistics.median, zip(*runs, strict=True))
        targets.show(f"{workload.__name__}, with neither", plain, unit)
        for name, figure in zip(list(SETTINGS)[1:], others, strict=True):
            targets.show(f"  with {name}", figure / plain, "x")


if __name__ == "__main__":
    main()
