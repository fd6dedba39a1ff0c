"""Logging in with a JWT, and by OpenID Connect."""

import asyncio
import socket
import time

import aiohttp
import jwt
import pytest
from aiohttp import web

from corral.api.app import serve_http
from corral.api.call import AccessSettings
from corral.api.login import providers
from corral.fsm.handlers import acl
from corral.fsm.records.base import MINUTE
from corral.fsm.store import snapshot
from corral.server.sealing import is_all_sealed
from support.api import LOOPBACK, Api, eventually, job_json
from support.certificates import Authority
from support.cluster import Cluster
from support.guarded import Caller
from support.provider import CALLBACK, CLIENT_SECRET, Issuer, running_provider

READ = 'namespace "default" { policy = "read" }'
BEGIN = {"AuthMethodName": "sso", "RedirectURI": CALLBACK, "ClientNonce": "the-clients-nonce"}


@pytest.fixture
async def provider():
    async with running_provider() as running:
        yield running


async def trust(root, method, **rule):
    await root.put("acl/policy/read", {"Rules": READ})
    await root.put("acl/auth-method", method)
    await bind(root, method["Name"], **rule)


async def bind(root, method="ci", **rule):
    return await root.put(
        "acl/binding-rule", {"AuthMethod": method, "BindType": "policy", "BindName": "read"} | rule
    )


async def log_in(root, token, name="ci"):
    return await Caller(root, "").call("POST", "acl/login", {"AuthMethodName": name, "LoginToken": token})


async def complete(api, callback, **changes):
    body = BEGIN | {"State": callback["state"], "Code": callback["code"]} | changes
    return await api.call("POST", "acl/oidc/complete-auth", body)


async def approved(api, provider, **claims):
    return provider.approve((await api.put("acl/oidc/auth-url", BEGIN))["AuthURL"], **claims)


@pytest.mark.parametrize(("name_format", "submitter"), [("", "u-17"), ("${value.email}", "ada@lab")])
async def test_a_job_is_submitted_by_the_user_and_not_by_the_method(root, name_format, submitter):
    issuer = Issuer()
    method = issuer.method(ClaimMappings={"email": "email"}) | {"TokenNameFormat": name_format}
    await trust(root, method, BindType="management", BindName="")
    token = (await log_in(root, issuer.sign(sub="u-17", email="ada@lab"))).json

    await Caller(root, token["SecretID"]).put("jobs", {"Job": job_json()})

    assert (await root.get("job/web"))["Submitter"] == submitter


async def test_a_jwt_gives_a_token_that_works_and_the_audit_log_names_its_user(root):
    issuer = Issuer()
    method = issuer.method(ClaimMappings={"/org/unit": "unit"})
    await trust(root, method | {"Default": True, "TokenNameFormat": "${auth_method_name}:${value.unit}"})
    root.audited()

    token = (await log_in(root, signed := issuer.sign(org={"unit": "x\n"}), name="")).json

    assert (token["Name"], token["Policies"], token["ExpirationTTL"]) == ("ci:x\\n", ["read"], "10m0s")
    assert [await Caller(root, token["SecretID"]).status("GET", each) for each in ("jobs", "nodes")] == [
        200,
        403,
    ]
    login, refusal = lines = root.audited()
    assert (login["Objects"][0]["Subject"], refusal["Caller"]["Subject"]) == ("ada", "ada")
    assert signed not in str(lines) and token["SecretID"] not in str(lines)


async def test_only_a_jwt_that_meets_every_bound_is_taken(root):
    issuer, now = Issuer(), int(time.time())
    await trust(root, issuer.method(BoundIssuer=["issuer"]))
    claims = {"iss": "issuer", "aud": "corral", "exp": now + 600}
    cases = [
        (issuer.sign(aud=["other", "corral"]), ""),
        (issuer.sign(exp=now - 20), ""),
        (issuer.sign(exp=None, iat=now - 100), ""),
        (issuer.sign(exp=now - 100), "expired"),
        (issuer.sign(exp=None, iat=now - 300), "expired"),
        (issuer.sign(exp=None), "no issued at"),
        (issuer.sign(exp="never"), "must be numbers"),
        (issuer.sign(nbf=now + 300), "not yet valid"),
        (issuer.sign(aud="cor"), "audience"),
        (issuer.sign(aud=None), "audience"),
        (issuer.sign(iss="issue"), "issuer"),
        (Issuer().sign(), "signature"),
        (jwt.encode(claims, None, "none"), "SigningAlgs"),
        (jwt.encode(claims, "k" * 32, "HS256"), "SigningAlgs"),
        ("é", "not a JWT"),
    ]
    for token, cause in cases:
        reply = await log_in(root, token)
        assert (reply.status, cause in reply.text) == (401 if cause else 200, True), (cause, reply.text)


async def test_rules_add_up_and_bind_only_what_exists(root):
    issuer = Issuer()
    mappings = {"ClaimMappings": {"team": "team", "n": "n"}, "ListClaimMappings": {"groups": "groups"}}
    await trust(root, issuer.method(**mappings), Selector="dev in list.groups and value.n == 3")
    for name in "team-red", "team-":
        await root.put("acl/role", {"Name": name, "Policies": [{"Name": "read"}]})
    await bind(root, BindType="role", BindName="team-${value.team}")
    await bind(root, BindType="management", BindName="", Selector='"admin" in list.groups')

    async def given(**claims):
        if (reply := await log_in(root, issuer.sign(**claims))).status != 200:
            return reply.text
        return (
            reply.json["Type"],
            reply.json["Policies"],
            [each["Name"] for each in reply.json["Roles"] or ()],
        )

    assert await given(groups=["dev"], n=3, team="red") == ("client", ["read"], ["team-red"])
    assert await given(groups="dev", n=3, team="blue") == ("client", ["read"], [])
    assert await given(groups=["admin"], team="red") == ("management", None, [])
    assert await given(groups="administrators") == "no role or policy bindings matched"
    assert await given(team="${value.n}", n="red") == "no role or policy bindings matched"


@pytest.mark.parametrize("kind", ["policy", "role"])
async def test_a_login_is_refused_if_a_name_without_its_claim_names_something(root, kind):
    issuer = Issuer()
    await trust(root, issuer.method(ClaimMappings={"team": "team"}))
    await bind(root, BindType=kind, BindName="deny${value.team}")
    assert (await log_in(root, issuer.sign())).json["Policies"] == ["read"]

    await root.put("acl/policy/deny", {"Rules": READ.replace("read", "deny")})
    await root.put("acl/role", {"Name": "deny", "Policies": [{"Name": "deny"}]})

    for claims in {}, {"team": ""}:
        reply = await log_in(root, issuer.sign(**claims))
        assert reply.status == 400 and "value.team" in reply.text and f'the {kind} "deny"' in reply.text
    assert (await log_in(root, issuer.sign(team="red"))).json["Policies"] == ["read"]
    await bind(root, BindType=kind, BindName="deny")  # so nothing is in doubt
    assert (await log_in(root, issuer.sign())).status == 200


async def test_a_login_is_refused_if_a_name_needs_a_claim_that_is_not_mapped(root):
    issuer = Issuer()
    await trust(root, issuer.method())
    await bind(root, BindName="deny-${value.team}")

    reply = await log_in(root, issuer.sign(team="red"))

    assert reply.status == 400 and "does not map" in reply.text


async def test_a_login_is_refused_if_a_stored_selector_cannot_be_read(root, monkeypatch):
    issuer = Issuer()
    await trust(root, issuer.method())
    await bind(root, BindName="deny", Selector='value.team not matches "a"')
    monkeypatch.setattr("corral.jobspec.filters.syntax.MAX_PATTERNS", 0)

    reply = await log_in(root, issuer.sign())

    assert reply.status == 400 and "needs a new Selector" in reply.text


async def test_a_login_is_refused_if_a_selector_is_given_up_on(root):
    issuer = Issuer()
    await trust(root, issuer.method(ListClaimMappings={"groups": "groups"}))
    nested = 'any list.groups as a { any list.groups as b { b == "banned" } }'
    await bind(root, BindName="deny", Selector=nested)

    reply = await log_in(root, issuer.sign(groups=[f"g{n}" for n in range(300)]))

    assert reply.status == 400 and "needs a simpler Selector" in reply.text


async def test_one_users_logins_are_bounded_and_cost_no_other_user_a_token(root, monkeypatch):
    monkeypatch.setattr(acl, "MAX_LOGINS_OF_SUBJECT", 2)
    issuer = Issuer()
    await trust(root, issuer.method())

    tokens = [(await log_in(root, issuer.sign(sub=each))).json for each in ("bob", "ada", "ada", "ada")]

    assert [await Caller(root, each["SecretID"]).status("GET", "jobs") for each in tokens] == [
        200,
        403,
        200,
        200,
    ]


async def test_what_corral_would_not_act_on_is_refused(root):
    issuer = Issuer()
    await trust(root, issuer.method() | {"Default": True})
    rule = {"AuthMethod": "ci", "BindType": "role", "BindName": "r"}
    for path, body, message in [
        ("auth-method", issuer.method(VerboseLogging=True), "VerboseLogging"),
        ("auth-method", issuer.method(OIDCClientAssertion={"KeySource": "nomad"}), "OIDCClientAssertion"),
        ("auth-method", issuer.method(BoundAudience=["a"]), "unknown key"),
        ("auth-method", issuer.method(SigningAlgs=["HS256"]), "SigningAlgs"),
        ("auth-method", issuer.method(JWTValidationPubKeys=["x"]), "not a public key"),
        ("auth-method", issuer.method(JWTValidationPubKeys=[]), "exactly one of"),
        ("auth-method", issuer.method(JWKSURL="keys.json"), "must be an https://"),
        ("auth-method", issuer.method(JWKSCACert="x"), "not a certificate"),
        ("auth-method", issuer.method(kind="OIDC"), "OIDC needs"),
        ("auth-method", issuer.method() | {"MaxTokenTTL": "25h"}, "between 1m and 24h"),
        ("auth-method", issuer.method("b") | {"Default": True}, "default method already exists: ci"),
        ("binding-rule", rule | {"AuthMethod": "no"}, "ACL auth method no not found"),
        ("binding-rule", rule | {"BindName": "${lower(value.a)}"}, "may fill in only"),
        ("binding-rule", rule | {"BindType": "management"}, "should be empty"),
        ("binding-rule", rule | {"Selector": "a in lists.groups"}, "unknown field"),
    ]:
        reply = await root.call("PUT", f"acl/{path}", body)
        assert reply.status == 400 and message in reply.text, reply.text


async def test_keys_are_fetched_once_and_again_for_a_new_key_but_not_for_each_stranger(
    root, provider, monkeypatch
):
    await trust(root, provider.method(OIDCDiscoveryURL=provider.url))
    monkeypatch.setattr("corral.api.login.jwts.REFETCH_AFTER_S", 1e6)

    replies = await asyncio.gather(*(log_in(root, each.sign()) for each in [provider, Issuer()] * 10))

    assert [each.status for each in replies] == [200, 401] * 10
    assert provider.asked == {"openid-configuration": 1, "keys": 1}
    provider.rotate()
    monkeypatch.setattr("corral.api.login.jwts.REFETCH_AFTER_S", 0)
    assert (await log_in(root, provider.sign())).status == 200
    assert "issuer" in (await log_in(root, provider.sign(iss="other"))).text
    assert provider.asked["keys"] == 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda: web.Response(body=bytes(providers.MAX_ANSWER_BYTES + 1)), "sent more than"),
        (lambda: web.Response(text="<html>"), "cannot be read"),
        (lambda: web.Response(status=302, headers={"Location": "/elsewhere"}), "answered 302"),
    ],
)
async def test_a_broken_provider_is_named_and_not_asked_again_at_once(
    root, provider, answer, cause, monkeypatch
):
    monkeypatch.setattr(providers, "REFETCH_AFTER_S", 1e6)
    await trust(root, provider.method(JWKSURL=f"{provider.url}/keys"))
    provider.overrides["keys"] = answer

    for _ in range(2):
        reply = await log_in(root, provider.sign())
        assert reply.status == 502 and provider.url in reply.text and cause in reply.text
    assert provider.asked == {"keys": 1}


async def test_a_provider_is_trusted_only_under_the_methods_authority(root, tmp_path):
    own, other = Authority(tmp_path / "own"), Authority(tmp_path / "other")
    async with running_provider(own.tls().https.current) as provider:
        for authorities, status in ([], 502), ([other], 502), ([other, own], 200):
            pems = [each.ca.read_text() for each in authorities]
            await trust(root, provider.method(OIDCDiscoveryURL=provider.url, DiscoveryCaPem=pems))

            reply = await log_in(root, provider.sign())

            assert (reply.status, "certificate verify failed" in reply.text) == (status, status == 502)


async def test_a_silent_provider_is_given_up(root, monkeypatch):
    monkeypatch.setattr(providers, "TIMEOUT_S", 0.05)
    with socket.create_server((LOOPBACK, 0)) as silent:
        issuer = Issuer()
        await trust(root, issuer.method(JWKSURL=f"http://{LOOPBACK}:{silent.getsockname()[1]}"))

        assert "did not answer" in (await log_in(root, issuer.sign())).text


async def test_an_oidc_login_begins_on_one_server_and_ends_on_another(provider):
    access = AccessSettings(acl=True)
    async with (
        Cluster(election_timeout_s=60, connection_timeout_s=120) as cluster,
        serve_http(cluster.followers[0], host=LOOPBACK, port=0, access=access) as one,
        serve_http(cluster.followers[1], host=LOOPBACK, port=0, access=access) as other,
        aiohttp.ClientSession() as session,
    ):
        first, second = (Api(None, f"http://{LOOPBACK}:{port}", session) for port in (one, other))
        root = Caller(first, (await first.put("acl/bootstrap", None))["SecretID"])
        await trust(root, provider.oidc_method(), Selector="ops in list.groups")

        token = (await complete(second, await approved(first, provider, exp=2**33))).json

        assert (token["Name"], token["Policies"]) == ("OIDC-sso", ["read"])


async def test_an_oidc_login_is_bound_to_its_client_its_user_and_its_time(root, provider):
    await trust(root, provider.oidc_method(BoundAudiences=[]))
    callback = await approved(root, provider)
    for changes, cause in [
        ({"ClientNonce": "another"}, "State"),
        ({"RedirectURI": f"{CALLBACK}2"}, "State"),
        ({"State": f"9{callback['state']}"}, "State"),
        ({"Iss": "other"}, "another provider"),
        ({"Code": (await approved(root, provider))["code"]}, "invalid_grant"),  # by PKCE
    ]:
        assert cause in (await complete(root, callback, **changes)).text
    assert (await complete(root, callback)).status == 200
    again = await complete(root, callback)
    assert again.status == 401 and callback["code"] not in again.text + str(root.audited())
    for claims, cause in [
        ({"nonce": "x"}, "nonce"),
        ({"aud": "x"}, "OIDCClientID"),
        ({"sub": "x"}, "another user"),
    ]:
        assert cause in (await complete(root, await approved(root, provider, **claims))).text
    elsewhere = await root.call("PUT", "acl/oidc/auth-url", BEGIN | {"RedirectURI": f"{CALLBACK}2"})
    assert "AllowedRedirectURIs" in elsewhere.text
    assert "of type OIDC" in (await log_in(root, provider.sign(), "sso")).text

    late = await approved(root, provider)
    root.server.clock.step(11 * MINUTE)
    assert "took more than 10 minutes" in (await complete(root, late)).text


async def test_the_client_secret_is_sealed_never_shown_and_outlasts_an_update_and_a_new_key(
    root, provider, tmp_path
):
    await trust(root, provider.oidc_method())
    shown = await root.get("acl/auth-method/sso")
    assert shown["Config"]["OIDCClientSecret"] == "redacted"

    await root.put("acl/auth-method/sso", shown | {"MaxTokenTTL": "1h"})
    await root.server.write(root.server.keyring.rotation(root.server.state))
    await eventually(
        lambda: is_all_sealed(root.server.state) and root.server.scrubber.is_done(root.server.state)
    )

    assert (await complete(root, await approved(root, provider))).json["ExpirationTTL"] == "1h0m0s"
    stored = [each.read_bytes() for each in (tmp_path / "data").rglob("*") if each.is_file()]
    assert CLIENT_SECRET.encode() not in b"".join([*stored, *snapshot.capture(root.server.state)])
    shown["Config"]["OIDCDiscoveryURL"] += "/other"
    assert "give the secret itself" in (await root.call("PUT", "acl/auth-method/sso", shown)).text
