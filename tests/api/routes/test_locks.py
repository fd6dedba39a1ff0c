import asyncio
import json

import pytest

from support.guarded import guarded_api, variable_rule

ACQUIRE, RENEW, RELEASE = (f"var/leader?lock-{each}" for each in ("acquire", "renew", "release"))


@pytest.fixture
async def root(tmp_path):
    async with guarded_api(tmp_path) as root:
        yield root


@pytest.fixture
async def user(root):
    return await root.holder_of(variable_rule("default", "*", "read", "write", "destroy"))


async def test_of_many_who_try_one_gets_the_lock_and_only_it_can_write(user):
    replies = await asyncio.gather(*(user.call("PUT", ACQUIRE, {"Items": {"by": str(n)}}) for n in range(8)))

    assert sorted(each.status for each in replies) == [200, *[409] * 7]
    [won] = (each.json for each in replies if each.status == 200)
    own, other = {"Lock": {"ID": won["Lock"]["ID"]}}, {"Lock": {"ID": "other"}}
    assert (won["Lock"]["TTL"], won["Lock"]["LockDelay"]) == ("15s", "15s")
    for method, path, body in [
        ("PUT", "var/leader", {"Items": {"a": "b"}}),
        ("PUT", "var/leader", {"Items": {"a": "b"}, **other}),
        ("DELETE", "var/leader", None),
        ("PUT", RENEW, other),
        ("PUT", RELEASE, other),
    ]:
        assert await user.status(method, path, body) == 409, (method, path)
    assert (await user.get("var/leader"))["Items"] == won["Items"]
    assert (await user.put("var/leader", {"Items": {"a": "b"}, **own}))["Lock"] == won["Lock"]

    assert await user.status("PUT", "var/leader", won | {"Lock": won["Lock"] | {"TTL": "1h"}}) == 400

    assert "Lock" not in await user.put(RELEASE, own)

    assert await user.status("PUT", RENEW, own) == 409
    assert await user.status("PUT", "var/leader", {"Items": {"late": "write"}, **own}) == 400
    assert (await user.put(ACQUIRE, {}))["Lock"]["ID"] != won["Lock"]["ID"]
    assert (await user.get("var/leader"))["Items"] == {"a": "b"}


async def test_a_locks_id_is_shown_only_to_its_holder_and_to_management(root, user):
    lock = (await user.put(ACQUIRE, {}))["Lock"]

    seen = [await user.get("var/leader"), await user.get("vars")]
    seen += [
        (await user.call("PUT", path, {"Items": {"a": "b"}})).text for path in (ACQUIRE, "var/leader?cas=1")
    ]
    guess = await user.call("GET", f"vars?filter=Lock.ID%3D%3D%22{lock['ID']}%22")

    assert lock["ID"] not in json.dumps([seen, root.audited()]) and "leader" not in guess.text
    assert (await root.get("var/leader"))["Lock"] == (await root.get("vars"))[0]["Lock"] == lock


async def test_a_renewal_wakes_no_reader_and_is_not_audited_but_a_release_is(root, user):
    held = await user.put(ACQUIRE, {})
    watching = await user.block("var/leader")

    assert await user.put(RENEW, held) == held
    assert await user.status("PUT", ACQUIRE, {}) == 409
    released = await user.put(RELEASE, held)

    assert (await watching).index == released["ModifyIndex"]
    actions = [each["Action"] for line in root.audited() for each in line.get("Objects", ())]
    assert [each for each in actions if "Lock" in each] == ["AcquireLock", "ReleaseLock"]


async def test_a_lock_outlasts_a_restore_from_before_it(root, user):
    async with root.open("GET", "operator/snapshot") as saved:
        archive = await saved.read()
    held = await user.put(ACQUIRE, {})

    assert (await root.call("PUT", "operator/snapshot", data=archive)).status == 200

    assert [await user.status("PUT", ACQUIRE, {}), await user.status("PUT", RENEW, held)] == [409, 200]
