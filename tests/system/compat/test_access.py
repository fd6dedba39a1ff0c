"""Roles, single sign-on and locks: with Nomad's own CLI, a real OIDC provider, and beside Nomad itself."""

import asyncio
import json
import os
import re
import runpy
from subprocess import PIPE, STDOUT

import aiohttp
import pytest
from yarl import URL

from corral.cli.dev.ports import free_addresses
from support.api import Api
from support.guarded import Caller, guarded_api, variable_rule
from support.nomad_archives import read
from support.outside import SHARED, needs_outside_files
from support.processes import CORRAL, PATIENCE_S, eventually
from support.provider import CLIENT_SECRET, Issuer
from support.real_nomad import NOMAD, needs_nomad
from support.vault import needs_vault, running_vault
from system.compat.terminal import Terminal, end

pytestmark = needs_nomad

READ = 'namespace "default" { policy = "read" }'
NOMAD_PORT = 24400


@pytest.fixture
async def root(tmp_path):
    async with guarded_api(tmp_path / "data") as root:
        await root.put("acl/policy/read", {"Rules": READ})
        yield root


@pytest.fixture
def nobody(root, tmp_path):
    return Terminal(root.url, tmp_path / "cli")


@pytest.fixture
def nomad(root, nobody):
    return nobody.with_token(root.secret)


async def add_method(nomad, kind, config):
    (nomad.folder / "config.json").write_text(json.dumps(config))
    role = json.loads(await nomad("acl role create -json -name ops -policy read"))
    flags = f"-name sso -type {kind} -max-token-ttl 10m -token-locality local -default -config @config.json"
    await nomad(f"acl auth-method create {flags}", "Name = sso", "Max Token TTL = 10m0s")
    flags = "-auth-method sso -bind-type role -bind-name ${value.team} -selector value.team==ops"
    return role, json.loads(await nomad(f"acl binding-rule create -json {flags}"))


async def test_nomads_cli_makes_an_introduction_token(root, nomad):
    made = json.loads(await nomad("node intro create -json -node-name n1 -ttl 10m"))

    await Caller(root, "", **{"X-Corral-Join-Key": made["JWT"]}).add_node("n1")
    assert [each["Name"] for each in await root.get("nodes")] == ["n1"]


async def test_nomads_cli_manages_it_all_and_logs_in_with_a_jwt(root, nomad, nobody):
    issuer = Issuer()
    role, rule = await add_method(nomad, "JWT", issuer.method(ClaimMappings={"team": "team"})["Config"])
    await nomad(f"acl role update -description new {role['ID']}", "Description = new", "Policies = read")
    await nomad("acl role info -by-name ops", role["ID"])
    await nomad("acl token create -role-name ops", f"{role['ID']} ops")
    await nomad("acl auth-method update -max-token-ttl 1h -default sso", "Max Token TTL = 1h0m0s")
    await nomad(f"acl binding-rule update -description new {rule['ID']}", 'Selector = "value.team==ops"')
    await nomad("acl binding-rule list", f"{rule['ID']} new sso")

    token = json.loads(await nobody(f"login -json -login-token {issuer.sign(team='ops')}"))
    await nobody.with_token(token["SecretID"])("job status", "No running jobs")
    await nobody(f"login -login-token {issuer.sign(team='x')}", "no role or policy bindings matched", code=1)

    printed = await nobody.with_token(token["SecretID"])("ui -authenticate -show-url")
    body = {"OneTimeSecretID": URL(printed.split()[-1]).query["ott"]}
    exchanged = await Caller(root, "").put("acl/token/onetime/exchange", body)
    assert exchanged["Token"]["SecretID"] == token["SecretID"]
    for command in f"binding-rule delete {rule['ID']}", "auth-method delete sso", f"role delete {role['ID']}":
        await nomad(f"acl {command}", "successfully deleted")


@needs_vault
async def test_both_clis_log_in_at_vault_by_oidc(root, nomad, nobody, tmp_path):
    port = free_addresses(1)[0].port
    callback = f"http://localhost:{port}/oidc/callback"
    async with running_vault(tmp_path) as vault:
        await vault.put("sys/auth/userpass", type="userpass")
        await vault.put("auth/userpass/users/ada", password="pw")
        user = (await vault.put("auth/userpass/login/ada", password="pw"))["auth"]
        await vault.put(f"identity/entity/id/{user['entity_id']}", metadata={"team": "ops"})
        await vault.put("identity/oidc/scope/team", template='{"team": {{identity.entity.metadata.team}}}')
        await vault.put("identity/oidc/provider/p", allowed_client_ids=["*"], scopes_supported=["team"])
        await vault.put("identity/oidc/client/corral", redirect_uris=[callback], assignments=["allow_all"])
        client = (await vault.call("GET", "identity/oidc/client/corral"))[1]["data"]
        config = {
            "OIDCDiscoveryURL": f"{vault.url}/v1/identity/oidc/provider/p",
            "OIDCClientID": client["client_id"],
            "OIDCClientSecret": client["client_secret"],
            "OIDCEnablePKCE": True,
            "OIDCScopes": ["team"],
            "AllowedRedirectURIs": [callback],
            "ClaimMappings": {"team": "team"},
        }
        await add_method(nomad, "OIDC", config)
        await nomad("acl auth-method update -max-token-ttl 1h -default sso")  # which must keep the secret

        async def as_the_browser(process):
            """Approves the URL that the command prints, and gives the token that it then prints."""
            try:
                async with asyncio.timeout(PATIENCE_S):
                    while not (
                        found := re.search(rb"http\S+authorize\S+", line := await process.stdout.readline())
                    ):
                        assert line, "it printed no URL"
                    path = f"identity/oidc/provider/p/authorize?{found[0].decode().partition('?')[2]}"
                    _, approval = await vault.call("GET", path, user["client_token"])
                    async with root.session.get(callback, params=approval) as page:
                        assert page.status == 200
                    printed = (await process.stdout.read()).decode()
                    assert await process.wait() == 0, printed
            finally:
                await end(process)
            return json.loads(printed[printed.index("{") :])

        own = ["login", "--json", "--no-browser", "--callback-port", str(port), "--address", root.url]
        tokens = [
            await as_the_browser(await nobody.start(f"login -json -oidc-callback-addr localhost:{port}")),
            await as_the_browser(
                await asyncio.create_subprocess_exec(*CORRAL, *own, stdout=PIPE, stderr=STDOUT, env={})
            ),
        ]

    for token in tokens:
        assert [each["Name"] for each in token["Roles"]] == ["ops"]
        assert await Caller(root, token["SecretID"]).status("GET", "jobs") == 200
    assert user["entity_id"] in str(root.audited())


async def test_var_lock_runs_one_command_at_a_time_and_keeps_its_lock_beyond_the_ttl(root, nomad):
    (nomad.folder / "first").write_text("#!/bin/sh\nuntil [ -e go ]; do /bin/sleep 0.1; done\n")
    (nomad.folder / "first").chmod(0o755)
    first = await nomad.start("var lock -shell=false -ttl 10s -delay 1s leader ./first")
    try:
        await eventually(lambda: root.server.state.locks, "the lock")
        held = (await root.get("var/leader"))["Lock"]
        await asyncio.sleep(12)
        assert (await root.get("var/leader"))["Lock"] == held
        second = await nomad("var lock -shell=false -early-return leader /bin/echo second")
        assert "second" not in second
        (nomad.folder / "go").touch()
        assert await asyncio.wait_for(first.wait(), PATIENCE_S) == 0
    finally:
        (nomad.folder / "go").touch()
        await end(first)

    await nomad("var lock -shell=false leader /bin/echo second", "second")
    assert "Lock" not in await root.get("var/leader")


async def story(root, issuer):
    """Gives each answer's status and body, with what differs from run to run masked."""
    answers, anyone = [], Caller(root, "")

    async def send(method, path, body=None, by=root):
        reply = await by.call(method, path, body)
        found = json.loads(reply.text) if reply.text.startswith(("{", "[")) else None
        answers.append((method, re.sub("[0-9a-f-]{36}", "ID", path), reply.status, masked(found)))
        return found

    await root.call(
        "PUT", "acl/policy/p", {"Name": "p", "Rules": variable_rule("default", "*", "read", "write")}
    )
    role = await send("PUT", "acl/role", {"Name": "ops", "Policies": [{"Name": "p"}]})
    await send("PUT", f"acl/role/{role['ID']}", role | {"Description": "d"})
    method = issuer.method(ListClaimMappings={"g": "g"}, OIDCClientSecret=CLIENT_SECRET, ClockSkewLeeway="5s")
    await send("PUT", "acl/auth-method", method | {"Default": True})
    await send("PUT", "acl/auth-method/ci", {"Name": "ci", "MaxTokenTTL": "1h"})
    bound = {"AuthMethod": "ci", "BindType": "role", "BindName": "ops", "Selector": "a in list.g"}
    rule = await send("PUT", "acl/binding-rule", bound)
    await send("PUT", f"acl/binding-rule/{rule['ID']}", rule | {"Description": "d"})
    for each in "roles", "role/name/ops", "role/no", "auth-methods", "auth-method/ci", "binding-rules":
        await send("GET", f"acl/{each}")
    for claims in {"g": ["b"]}, {"aud": "other"}, {"g": ["a"]}:
        token = await send(
            "POST", "acl/login", {"AuthMethodName": "ci", "LoginToken": issuer.sign(iat=1, **claims)}, anyone
        )
    user = Caller(root, token["SecretID"])
    once = (await send("POST", "acl/token/onetime", by=user))["OneTimeToken"]["OneTimeSecretID"]
    for _ in range(2):
        await send("POST", "acl/token/onetime/exchange", {"OneTimeSecretID": once}, anyone)

    asked = {"Items": {"a": "b"}, "Lock": {"TTL": "15s"}}
    own = {"Path": "l", "Lock": (await send("PUT", "var/l?lock-acquire", asked, user))["Lock"]}
    for caller in user, root:
        await send("GET", "var/l", by=caller)
        await send("GET", "vars", by=caller)
        await send("PUT", "var/l?lock-acquire", asked, caller)
        await send("PUT", "var/l", {"Items": {"a": "c"}}, caller)
        await send("DELETE", "var/l", by=caller)
    for lock in own["Lock"], {"ID": own["Lock"]["ID"]}:
        await send("PUT", "var/l", {"Items": {"a": "d"}, "Lock": lock}, user)
    for operation in "renew", "release", "renew":
        await send("PUT", f"var/l?lock-{operation}", own, user)
    for path in "var/l", "var/l", "var/l?cas=5":
        await send("DELETE", path)
    return answers


def masked(value, name=""):
    if isinstance(value, dict):
        return {
            key: masked(each, key)
            for key, each in value.items()
            if key not in ("AuthMethod", "Subject") or "AccessorID" not in value
        }
    if isinstance(value, list):
        return [masked(each) for each in value] or None  # Go's clients take the one for the other
    return (
        (type(value), bool(value)) if name.endswith(("ID", "Index", "Time", "Hash", "ExpiresAt")) else value
    )


@needs_outside_files
async def test_nomad_gives_the_same_answers_and_its_archive_brings_it_all_over(tmp_path):
    peer, issuer = runpy.run_path(os.fspath(SHARED / "tools/peer_nomad.py")), Issuer()
    async with guarded_api(tmp_path) as root, aiohttp.ClientSession() as session:
        with peer["NomadCluster"](1, 0, NOMAD_PORT, acl=True, binary=NOMAD) as cluster:
            api = Api(None, cluster.url(), session)
            theirs = Caller(api, (await api.put("acl/bootstrap", None))["SecretID"])
            expected = await story(theirs, issuer)
            paths = "acl/auth-method/ci", "acl/roles", "acl/binding-rules"
            before = masked([await theirs.get(each) for each in paths])
            async with theirs.open("GET", "operator/snapshot") as saved:
                archive = await saved.read()

        for own, other in zip(await story(root, issuer), expected, strict=True):
            assert own == other, f"{own}\n{other}"

        assert read(archive)[1] == []
        assert (await root.call("PUT", "operator/snapshot", data=archive)).status == 200
        assert masked([await root.get(each) for each in paths]) == before
        assert root.server.opened(root.server.state.auth_methods["ci"]).client_secret == CLIENT_SECRET
        token = await root.put("acl/login", {"AuthMethodName": "ci", "LoginToken": issuer.sign(g=["a"])})
        assert await Caller(root, token["SecretID"]).status("PUT", "var/a", {"Items": {"a": "b"}}) == 200
