"""What corral says to each job file that other people wrote. One that is not named here has no remark."""

import json

import pytest
from click.testing import CliRunner

from corral.cli.main import main
from support.outside import SAMPLES, needs_outside_files

pytestmark = needs_outside_files

FILES = {
    file.name.partition(".")[0]: str(file)
    for folder in ("needs", "more-jobs", "jobs")
    for file in sorted((SAMPLES / folder).glob("*.nomad.*"))
}
VARIABLES = {"region": "global", "tld": "test", "shared_dir": "/a", "media_dir": "/b", "downloads_dir": "/c"}

# By some words of the cause.
REFUSED = {
    "CSI": "csi-distinct-hosts csi-iscsi-node csi-monolith influxdb-csi qdrant rnaseq-csi",
    ".Connect: ": """cockroach-three-groups countdash-connect ingress-gateway-locals loki-yamlencode
        promtail-system traefik-dynamic whoami-negative-affinity""",
    "no node has the driver": """containerd-dns containerd-mosquitto containerd-volumes exec2-identity
        exec2-java-prestart exec2-resources firecracker iis-aspnet iis-windows nix-batch nspawn-consul
        pledge-resources""",
    "needs a SourcePath or an EmbeddedTmpl": "otel-collector",  # Nomad refuses it too
}
WARNED = {
    ".network_mode: ": "nginx",
    ".Vault.Policies: ": "acme-init diun-vault miniflux",  # only a role grants them
    "is a path, which no node fetches": "timer",
}


@pytest.fixture(scope="module")
def verdicts():
    env = {f"NOMAD_VAR_{name}": value for name, value in VARIABLES.items()}
    done = CliRunner().invoke(main, ["job", "validate", "--json", *FILES.values()], env=env)
    return dict(zip(FILES, json.loads(done.stdout)["Files"], strict=True))


def expected(table, name):
    return next((words for words, names in table.items() if name in names.split()), None)


def test_every_sample_is_found():
    assert len(FILES) >= 75
    assert {name for names in (REFUSED | WARNED).values() for name in names.split()} <= FILES.keys()


@pytest.mark.parametrize("name", FILES)
def test_a_sample_is_accepted_whole_or_refused_for_its_known_cause(verdicts, name):
    verdict = verdicts[name]

    assert not verdict["Skipped"]
    if cause := expected(REFUSED, name):
        assert any(cause in line for line in verdict["Errors"])
        return
    assert verdict["Errors"] == []
    if warning := expected(WARNED, name):
        assert verdict["Warnings"] and all(warning in line for line in verdict["Warnings"])
    else:
        assert verdict["Warnings"] == []
