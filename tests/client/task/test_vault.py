import asyncio
import signal
import stat
from datetime import UTC, datetime

import pytest
from cryptography import x509
from msgspec.structs import replace

from corral.client.task.credentials.credential import Away
from corral.client.task.credentials.vault_client import VaultClient
from corral.config.settings import ClientSettings
from support.agent_bench import MS, forever, shell
from support.processes import eventually
from support.site import Site
from support.vault import needs_vault, running_vault

pytestmark = needs_vault

HOUR = 3600_000 * MS


@pytest.fixture
async def vault(tmp_path, api, request):
    async with running_vault(tmp_path, *getattr(request, "param", ())) as vault:
        await vault.trust(api.url)
        yield vault


@pytest.fixture
async def site(tmp_path, api, vault):
    site = Site(tmp_path, api, vault_address=vault.url, vault_refresh_s=0.5)
    await site.start()
    yield site
    await site.restart()  # which stops what an agent that keeps its tasks has left
    await site.stop()


def task(text="", *, script='echo "$VAULT_TOKEN" > local/env', change_mode="noop", **vault):
    template = {"DestPath": "secrets/out", "EmbeddedTmpl": text, "ChangeMode": change_mode, "Splay": MS}
    return shell("t", forever(script), Vault=vault, Templates=[template] if text else [])


async def is_revoked(vault, token):
    async def is_gone():
        return not await vault.takes(token)

    return await eventually(is_gone, "the token to be revoked")


async def test_a_job_waits_for_a_node_with_vault_and_says_which_setting_is_missing(site, api):
    await site.restart(vault_address=None)
    await api.run_job(task=task())
    assert "missing Vault: set vault_address on a node" in str(await api.get("job/web/explain"))

    await site.restart()
    await api.until("job/web/allocations", bool)
    node = await api.until(f"node/{site.agent.node.id}", lambda each: "vault.version" in each["Attributes"])
    assert node["Attributes"]["vault.accessible"] == "true"
    assert {"vault.cluster_id", "vault.cluster_name"} < node["Attributes"].keys()


async def test_a_token_is_renewed_across_agents_and_revoked_at_the_end(site, vault, api):
    await site.restart(on_exit="keep")
    await vault.add_role("brief", token_period="4s", bound_claims={"vault_role": "brief", "nomad_task": "t"})
    alloc = await site.run(task(Role="brief", Policies=["tasks", "other"]))
    token = await site.read(alloc, "secrets/vault_token")
    assert await site.read(alloc, "local/env") == f"{token}\n"
    await site.says(alloc, "The role does not grant these policies: other")

    await site.restart()
    await asyncio.sleep(5)
    assert await vault.takes(token) and await site.read(alloc, "secrets/vault_token") == token
    assert (await site.state(alloc))["Restarts"] == 0

    lasting = await site.run(task(DisableFile=True), "lasting")
    token = (await site.read(lasting, "local/env")).strip()
    assert not site.path(lasting, "secrets/vault_token").exists()
    await api.call("DELETE", "job/lasting")
    await is_revoked(vault, token)
    [kept] = await eventually(
        lambda: (found := [*site.data_dir.glob("state/credentials/*")])[1:] == [] and found
    )
    assert kept.name.startswith(alloc) and stat.S_IMODE(kept.stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", ["restart", "signal"])
async def test_a_token_is_replaced_before_its_maximum_life_is_over(site, vault, mode):
    await vault.add_role("short", token_ttl="6s", token_max_ttl="6s")
    script = f"trap '{site.mark('signal')}' USR1; {site.mark('start')}"
    alloc = await site.run(
        task(script=script, Role="short", ChangeMode=mode, ChangeSignal="SIGUSR1", Env=False)
    )
    first = await site.read(alloc, "secrets/vault_token")
    second = await site.read(alloc, "secrets/vault_token", unlike=first)
    assert await vault.takes(first) and await vault.takes(second)
    await eventually(lambda: len(site.trail) > 1)
    assert site.trail[:2] == ["start", "start" if mode == "restart" else "signal"]


async def test_the_block_of_a_job_or_a_group_serves_each_task_that_has_none_nearer(api):
    one = 'task "%s" {\n driver = "raw_exec"\n config { command = "true" }\n %s\n}\n'
    tasks = one % ("a", 'vault { role = "task" }') + one % ("b", "")
    groups = f'group "g" {{\n vault {{ role = "group" }}\n {tasks}}}\n group "h" {{\n {one % ("c", "")}}}\n'
    job = await api.put("jobs/parse", {"JobHCL": f'job "web" {{\n vault {{}}\n {groups}}}'})
    await api.put("jobs", {"Job": job | {"VaultNamespace": "team"}})
    blocks = [task["Vault"] for group in (await api.get("job/web"))["TaskGroups"] for task in group["Tasks"]]
    assert [each["Role"] for each in blocks] == ["task", "group", ""]
    assert {(each["Namespace"], each["Env"], each["ChangeMode"]) for each in blocks} == {
        ("team", True, "restart")
    }


async def test_a_refused_login_fails_the_start_with_vaults_reason(site):
    alloc = await site.run(task(Role="nobody"))
    await site.says(alloc, 'Vault refuses it with HTTP 400: role "nobody" could not be found')
    await site.says(alloc, "Exceeded allowed attempts")


async def test_templates_read_list_and_write(site, vault):
    await vault.put("sys/mounts/old", type="kv")
    await vault.put("sys/mounts/transit", type="transit")
    await vault.put("transit/keys/k", type="aes256-gcm96")
    await vault.put("old/a b", word="one")
    for word in ("first", "second"):
        await vault.put("secret/data/app/db", data={"word": word, "port": 5432})
    text = """\
{{ with secret "old/a b" }}{{ .Data.word }}{{ end }}
{{ with secret "secret/data/app/db" }}{{ .Data.data.word }} {{ .Data.data.port }}{{ end }}
{{ with secret "secret/app/db?version=1" }}{{ .Data.data.word }} {{ .Data.metadata.version }}{{ end }}
{{ secrets "secret/app/" }} {{ secrets "old" }} {{ secrets "old/none" }}
{{ with secret "secret/made" "by=task" }}{{ .Data.version }}{{ end }}
{{ with secret "transit/encrypt/k" "plaintext=aGk=" }}\
{{ with secret "transit/decrypt/k" (print "ciphertext=" .Data.ciphertext) }}\
{{ .Data.plaintext }}{{ end }}{{ end }}
"""
    alloc = await site.run(task(text))
    first = await site.read(alloc, "secrets/out")
    assert first.splitlines() == ["one", "second 5432", "first 1", "[db] [a b] []", "1", "aGk="]
    assert (await vault.call("GET", "secret/data/made"))[1]["data"]["data"] == {"by": "task"}

    await vault.put("secret/data/app/db", data={"word": "third", "port": 1})
    assert await site.read(alloc, "secrets/out", unlike=first) == first.replace("second 5432", "third 1")


@pytest.mark.parametrize(
    ("path", "fields", "why"),
    [
        ("secret/absent", {}, "Vault has nothing there"),
        ("secret/forbidden", {}, "Vault refuses it with HTTP 403"),
        ("secret/absent", {"Vault": None}, "the task has no vault block"),
    ],
)
async def test_a_template_says_what_it_waits_for(site, path, fields, why):
    alloc = await site.run(task(f'{{{{ with secret "{path}" }}}}x{{{{ end }}}}') | fields)
    await site.says(alloc, f'Missing: secret "{path}" ({why})')


async def test_nothing_is_written_until_what_comes_before_it_is_known(site, vault):
    text = '{{ $a := secret "secret/a" }}{{ (secret "secret/b" (print "w=" $a.Data.data.w)).Data.version }}'
    alloc = await site.run(task(text))
    await site.says(alloc, 'Missing: secret "secret/a"')
    await vault.put("secret/data/a", data={"w": "known"})
    assert await site.read(alloc, "secrets/out") == "1"
    assert (await vault.call("GET", "secret/data/b"))[1]["data"]["data"] == {"w": "known"}


async def certificate_role(vault, **fields):
    await vault.put("sys/mounts/pki", type="pki")
    await vault.put("pki/root/generate/internal", common_name="root", key_type="ec")
    await vault.put("pki/roles/web", allow_any_name=True, key_type="ec", **fields)


@pytest.mark.parametrize(
    ("text", "role"),
    [
        ('pkiCert "pki/issue/web" "common_name=web" "ttl=6s" }}{{ .Cert }}{{ .Key }}{{ .CA }}', {}),
        (
            'secret "pki/issue/web" "common_name=web" "ttl=6s" }}{{ .Data.certificate }}',
            {"generate_lease": True},
        ),
    ],
)
async def test_a_certificate_is_issued_again_before_it_expires(site, vault, text, role):
    await certificate_role(vault, **role)
    alloc = await site.run(task("{{ with " + text + "{{ end }}"))
    first = await site.read(alloc, "secrets/out")
    await site.read(alloc, "secrets/out", unlike=first)
    assert x509.load_pem_x509_certificate(first.encode()).not_valid_after_utc > datetime.now(UTC)


@pytest.mark.parametrize(
    "delay", [{"Splay": HOUR}, {"Wait": {"Min": HOUR, "Max": HOUR}}], ids=["splay", "wait"]
)
async def test_no_delay_of_a_template_outlasts_its_lease(site, vault, delay):
    await certificate_role(vault)
    spec = task('{{ with pkiCert "pki/issue/web" "common_name=web" "ttl=9s" }}{{ .Cert }}{{ end }}')
    spec["Templates"][0] |= {"ChangeMode": "signal", "ChangeSignal": "SIGCONT", **delay}
    alloc = await site.run(spec)
    first = await site.read(alloc, "secrets/out")
    await site.read(alloc, "secrets/out", unlike=first)
    assert x509.load_pem_x509_certificate(first.encode()).not_valid_after_utc > datetime.now(UTC)


async def test_a_later_agent_renews_the_same_leases_and_disturbs_nothing(site, vault, api):
    await site.restart(on_exit="keep")
    await certificate_role(vault)
    text = """{{ with secret "auth/token/create" "ttl=4s" }}{{ .Auth.ClientToken }}{{ end }}
{{ with pkiCert "pki/issue/web" "common_name=web" "ttl=1h" }}{{ .Data.Cert }}{{ end }}"""
    alloc = await site.run(task(text, change_mode="restart"))
    await site.says(alloc, "Task started")
    first = await site.read(alloc, "secrets/out")

    await site.restart()
    await asyncio.sleep(5)
    assert await site.read(alloc, "secrets/out") == first and await vault.takes(first.split()[0])
    assert (await site.state(alloc))["Restarts"] == 0


@pytest.mark.parametrize("vault", [["-dev-leased-kv"]], indirect=True)
async def test_a_lease_is_renewed_then_replaced_in_time(site, vault):
    await vault.put(
        "sys/mounts/leased", type="kv", config={"default_lease_ttl": "4s", "max_lease_ttl": "10s"}
    )
    await vault.put("leased/db", word="a", ttl="4s")
    alloc = await site.run(task('{{ with secret "leased/db" }}{{ .LeaseID }}{{ end }}'))
    first = await site.read(alloc, "secrets/out")
    await site.read(alloc, "secrets/out", unlike=first)
    assert (await vault.put("sys/leases/lookup", lease_id=first))["data"]["last_renewal"]


async def test_while_vault_is_sealed_tasks_run_on_new_ones_wait_and_revoking_is_owed(
    site, vault, api, caplog
):
    await site.restart(on_exit="keep")
    await vault.put("secret/data/db", data={"word": "hush-hush"})
    reader = task('{{ with secret "secret/db" }}{{ .Data.data.word }}{{ end }}', change_mode="restart")
    old, doomed = await site.run(reader, "old"), await site.run(task(), "doomed")
    await site.says(old, "Task started")
    token = await site.read(doomed, "secrets/vault_token")

    await vault.put("sys/seal")
    await api.call("DELETE", "job/doomed")
    new = await site.run(reader, "new")
    await site.says(new, "Waiting for the Vault token: Vault is sealed")
    await site.restart()
    assert await site.read(old, "secrets/out") == "hush-hush"

    await vault.unseal()
    assert await site.read(new, "secrets/out") == "hush-hush"
    await is_revoked(vault, token)
    assert (await site.state(old))["Restarts"] == 0
    said = str([await site.messages(each) for each in (old, new, doomed)]) + caplog.text
    assert not any(secret in said for secret in ("hush-hush", "hvs.", "eyJ"))


async def test_a_vault_that_is_slow_or_down_is_waited_for(site, vault, monkeypatch):
    monkeypatch.setitem(type(site.agent._host.issuers.vault).call.__kwdefaults__, "timeout_s", 0.5)
    vault.process.send_signal(signal.SIGSTOP)
    alloc = await site.run(task())
    await site.says(alloc, "Waiting for the Vault token: Vault does not answer within 0.5s")
    vault.process.send_signal(signal.SIGCONT)
    await site.says(alloc, "Task started")

    vault.process.send_signal(signal.SIGKILL)
    await site.says(await site.run(task(), "late"), "Vault cannot be reached: Connection refused")


async def test_vaults_certificate_must_be_of_the_nodes_ca(tmp_path):
    async with running_vault(tmp_path, "-dev-tls", f"-dev-tls-cert-dir={tmp_path}") as vault:
        address = vault.url.replace("http:", "https:")
        settings = ClientSettings(data_dir=tmp_path, servers=(), vault_address=address)
        async with VaultClient.open(settings, tmp_path) as client:
            with pytest.raises(Away, match=r"TLS failed .*see vault_ca"):
                await client.call("GET", "sys/seal-status")
        async with VaultClient.open(
            replace(settings, vault_ca=tmp_path / "vault-ca.pem"), tmp_path
        ) as client:
            assert (await client.call("GET", "sys/seal-status")).version
