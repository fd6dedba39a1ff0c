import uuid

import pytest

from corral.fsm.records.secret import digest_of
from corral.fsm.store import snapshot
from support.api import running_api
from support.guarded import Caller

READ = 'namespace "default" { policy = "read" }'


async def test_bootstrap_works_once_and_again_only_with_the_reset_file(root, tmp_path):
    again = await root.call("PUT", "acl/bootstrap")
    assert again.status == 400 and again.text.startswith("ACL bootstrap already done (reset index: ")

    (tmp_path / "data/reset").write_text(again.text.rpartition(" ")[2].rstrip(")") + "\n")
    secret = str(uuid.uuid4())
    assert (await root.put("acl/bootstrap", {"BootstrapSecret": secret}))["Name"] == "Bootstrap Token"

    assert await Caller(root, secret).status("GET", "acl/tokens") == 200
    assert await root.status("PUT", "acl/bootstrap") == 400


async def test_without_acls_their_routes_say_so_and_a_token_is_ignored(tmp_path):
    async with running_api(tmp_path) as api:
        refusal = await api.call("PUT", "acl/bootstrap")

        assert (refusal.status, refusal.text.partition(":")[0]) == (400, "ACL support disabled")
        assert await Caller(api, "anything").get("jobs") == []


async def test_the_anonymous_policy_serves_those_with_no_token_and_no_one_else(root):
    nobody, holder = Caller(root, ""), await root.holder_of('node { policy = "deny" }')
    assert await nobody.status("GET", "jobs") == 403

    await root.put("acl/policy/anonymous", {"Rules": READ})

    assert [await each.status("GET", "jobs") for each in (nobody, holder, Caller(root, "x"))] == [
        200,
        403,
        403,
    ]
    assert await nobody.status("DELETE", "job/web") == 403


async def test_a_bearer_token_counts_and_an_update_keeps_the_secret(root):
    holder = await root.holder_of(READ)
    bearer = Caller(root, "", Authorization=f"Bearer {holder.secret}")
    assert (await bearer.get("acl/token/self"))["AccessorID"] == holder.accessor

    updated = await root.put(f"acl/token/{holder.accessor}", {"Name": "boss", "Type": "management"})

    assert (updated["Name"], updated["SecretID"]) == ("boss", holder.secret)
    assert await bearer.status("GET", "acl/tokens") == 200


async def test_an_expired_token_says_so_and_is_collected(root):
    holder = await root.holder_of(READ, ExpirationTTL=1)
    assert (await holder.call("GET", "jobs")).text == "Permission denied: ACL token expired"

    await root.call("PUT", "system/gc")

    assert await root.status("GET", f"acl/token/{holder.accessor}") == 404


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ({}, "client token missing policies"),
        ({"Type": "management", "Policies": ["a"]}, "management token cannot be associated with policies"),
        ({"Policies": ["a b"]}, "Policies[0]: must be"),
        ({"Policies": ["a"], "ExpirationTTL": "soon"}, "ExpirationTTL:"),
        ({"Policies": ["a"], "ExpirationTime": "2001-01-01T00:00:00Z"}, "must be in the future"),
        ({"Policies": ["a"], "Roles": [{"Name": "r"}]}, 'cannot find role "r"'),
    ],
)
async def test_a_bad_token_is_refused(root, token, message):
    reply = await root.call("PUT", "acl/token", token)

    assert reply.status == 400 and message in reply.text
    assert len(await root.get("acl/tokens")) == 1


async def test_tokens_and_policies_pass_through_a_snapshot(root):
    holder = await root.holder_of(READ)

    acl, before = snapshot.restore(snapshot.capture(root.server.state)), root.server.state

    assert (acl.tokens, acl.policies, acl.bootstrap_index) == (
        before.tokens,
        before.policies,
        before.bootstrap_index,
    )
    assert acl.token_with(digest_of(holder.secret)).accessor_id == holder.accessor


async def test_restoring_an_archive_without_acls_does_not_open_the_doors(root, tmp_path):
    async with running_api(tmp_path / "other") as other:
        await other.run_job()
        async with other.session.get(f"{other.url}/v1/operator/snapshot") as reply:
            archive = await reply.read()

    assert (await root.call("PUT", "operator/snapshot", data=archive)).status == 200

    assert await root.ids("jobs") == ["web"]
    assert await root.status("PUT", "acl/bootstrap") == 400


async def test_a_restore_names_the_tokens_that_it_revives(root):
    holder = await root.holder_of('node { policy = "read" }')
    async with root.open("GET", "operator/snapshot") as reply:
        saved = await reply.read()
    await root.call("DELETE", f"acl/token/{holder.accessor}")

    [line] = (await root.call("PUT", "operator/snapshot", data=saved)).json["Undone"]

    assert line.endswith(f"become valid: {holder.accessor}")
