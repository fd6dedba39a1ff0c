"""Roles, and one-time tokens."""

import asyncio
import json

import pytest

from corral.fsm.records.base import MINUTE
from support.guarded import Caller

READ, NODES = 'namespace "default" { policy = "read" }', 'node { policy = "read" }'


def role(*policies, name="dev"):
    return {"Name": name, "Policies": [{"Name": each} for each in policies]}


@pytest.fixture
async def member(root):
    await root.put("acl/policy/jobs", {"Rules": READ})
    await root.put("acl/policy/nodes", {"Rules": NODES})
    made = await root.put("acl/role", role("jobs"))
    token = await root.put("acl/token", {"Roles": [{"Name": "dev"}]})
    assert token["Roles"] == [{"ID": made["ID"], "Name": "dev"}]
    caller = Caller(root, token["SecretID"])
    caller.role_path = f"acl/role/{made['ID']}"
    return caller


async def test_a_change_of_a_role_takes_effect_at_once_also_on_what_is_open(root, member):
    assert [await member.status("GET", each) for each in ("jobs", "nodes")] == [200, 403]
    waiting = await member.block("jobs")

    async with member.open("GET", "event/stream") as stream:
        assert stream.status == 200

        await root.put(member.role_path, role("nodes", name="renamed"))

        await root.run_job()
        await root.add_node()
        while not (events := json.loads(await stream.content.readline()).get("Events")):
            pass
        assert {each["Topic"] for each in events} == {"Node"}
    assert (await waiting).status == 403
    assert [await member.status("GET", each) for each in ("jobs", "nodes")] == [403, 200]
    assert (await member.get("acl/token/self"))["Roles"][0]["Name"] == "renamed"


async def test_a_new_role_with_a_deleted_ones_name_gives_its_tokens_nothing(root, member):
    await root.call("DELETE", member.role_path)
    await root.put("acl/role", role("jobs"))

    assert await member.status("GET", "jobs") == 403
    assert (await member.get("acl/token/self"))["Roles"] == []


async def test_a_client_token_reads_only_its_own_roles_and_their_policies(root, member):
    await root.put("acl/role", role("nodes", name="other"))

    assert [each["Name"] for each in await member.get("acl/roles")] == ["dev"]
    assert [each["Name"] for each in await member.get("acl/policies")] == ["jobs"]
    paths = member.role_path, "acl/role/name/dev", "acl/policy/jobs", "acl/role/name/other"
    assert [await member.status("GET", each) for each in paths] == [200, 200, 200, 403]


async def test_bad_roles_are_refused(root, member):
    for path, body, message in [
        ("acl/role", role("jobs"), "role with name dev already exists"),
        ("acl/role", role("no", name="b"), "cannot find policy no"),
        ("acl/role", role(name="b"), "at least one policy"),
        ("acl/role/no", role("jobs", name="b"), "cannot find role no"),
        ("acl/token", {"Type": "management", "Roles": [{"Name": "dev"}]}, "policies or roles"),
    ]:
        reply = await root.call("PUT", path, body)
        assert reply.status == 400 and message in reply.text, reply.text


async def one_time(holder):
    made = (await holder.put("acl/token/onetime", None))["OneTimeToken"]
    return {"OneTimeSecretID": made["OneTimeSecretID"]}


async def test_a_one_time_token_is_exchanged_once_and_never_audited(root):
    holder, nobody = await root.holder_of(READ), Caller(root, "")
    body = await one_time(holder)

    replies = await asyncio.gather(
        *(nobody.call("POST", "acl/token/onetime/exchange", body) for _ in range(5))
    )

    assert sorted(each.status for each in replies) == [200, 403, 403, 403, 403]
    assert [each.json["Token"]["SecretID"] for each in replies if each.status == 200] == [holder.secret]
    lines = root.audited()
    assert [{"Action": "SpendOneTimeToken", "AccessorID": holder.accessor}] in [
        e.get("Objects") for e in lines
    ]
    assert body["OneTimeSecretID"] not in str(lines) and holder.secret not in str(lines)


@pytest.mark.parametrize("end", ["replaced", "expired", "deleted"])
async def test_a_one_time_token_ends(root, end):
    holder = await root.holder_of(READ)
    body = await one_time(holder)
    if end == "replaced":
        await one_time(holder)
    elif end == "expired":
        root.server.clock.step(10 * MINUTE)
    else:
        await root.call("DELETE", f"acl/token/{holder.accessor}")

    assert await Caller(root, "").status("POST", "acl/token/onetime/exchange", body) == 403
