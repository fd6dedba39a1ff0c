import json

import pytest

ITEMS = {"Items": {"user": "ann"}}


async def paths(api, query=""):
    return [f"{row['Namespace']}:{row['Path']}" for row in await api.get(f"vars?{query}")]


async def test_a_variable_from_creation_to_deletion(api):
    first = await api.put("var/app/db", ITEMS)
    assert first == await api.get("var/app/db")
    assert (first["Namespace"], first["Path"], first["Items"]) == ("default", "app/db", {"user": "ann"})

    second = await api.put("var/app/db", {"items": {"Pass": "x"}, "ModifyIndex": 99, "Path": "other"})
    assert second == await api.get("var/app%2Fdb")
    assert second["Items"] == {"Pass": "x"}
    assert (second["CreateIndex"], second["CreateTime"]) == (first["CreateIndex"], first["CreateTime"])

    gone = await api.call("DELETE", "var/app/db")
    assert (gone.status, gone.text, gone.index) == (204, "", second["ModifyIndex"] + 1)
    reply = await api.call("GET", "var/app/db")
    assert (reply.status, reply.text) == (404, "variable not found")
    again = await api.call("DELETE", "var/app/db")
    assert (again.status, again.index) == (204, gone.index)


async def test_a_failed_compare_and_set_shows_the_current_variable(api):
    stored = await api.put("var/a?cas=0", ITEMS)
    index = stored["ModifyIndex"]

    for method, cas in [("PUT", 0), ("PUT", index + 1), ("DELETE", index - 1)]:
        reply = await api.call(method, f"var/a?cas={cas}", {"Items": {"user": "bob"}})
        assert (reply.status, json.loads(reply.text)) == (409, stored)
    absent = await api.call("PUT", "var/b?cas=5", ITEMS)
    assert (absent.status, json.loads(absent.text)["ModifyIndex"]) == (409, 0)

    index = (await api.put(f"var/a?cas={index}", ITEMS))["ModifyIndex"]
    assert (await api.call("DELETE", f"var/a?cas={index}")).status == 204
    assert (await api.call("DELETE", f"var/a?cas={index}")).status == 409


async def test_what_may_be_written(api):
    for path, body, status, text in [
        ("x" * 128, ITEMS, 200, "ann"),
        ("x" * 129, ITEMS, 400, "1 to 128"),
        ("a.b", ITEMS, 400, 'invalid path "a.b"'),
        ("a%0A", ITEMS, 400, r'invalid path "a\n"'),
        ("", ITEMS, 400, "missing variable path"),
        ("nomad", ITEMS, 400, "reserved"),
        ("nomad/jobsite", ITEMS, 400, "reserved"),
        ("nomad/job-templates/a/b", ITEMS, 400, "reserved"),
        ("nomad/job-templates/a", ITEMS, 200, "ann"),
        ("nomad/jobs/web/g", ITEMS, 200, "ann"),
        ("nomadic", ITEMS, 200, "ann"),
        ("a", {"Items": {"k": "x" * 65535}}, 200, "xxx"),
        ("a", {"Items": {"k": "é" * 32768}}, 400, "65537 bytes"),
        ("a", {"Items": {}}, 400, "missing required Items"),
        ("a", {"Items": {"port": 80}}, 400, "Expected `str`"),
        ("a?cas=-1", ITEMS, 400, "Invalid cas"),
        ("a?namespace=*", ITEMS, 400, "wildcard"),
        ("a?namespace=nowhere", ITEMS, 400, "nonexistent namespace"),
        ("a?lock-acquire", {"Lock": {"TTL": "1s"}}, 400, "between 10 seconds and 24 hours"),
        ("a?lock-acquire&cas=0", ITEMS, 400, "CAS can't be used"),
        ("a?lock-acquire&lock-renew", ITEMS, 400, "multiple lock operations"),
        ("a?lock-renew", {}, 400, "Lock.ID"),
        ("a", {**ITEMS, "Lock": {"TTL": "15s"}}, 400, "should not contain lock"),
    ]:
        reply = await api.call("PUT", f"var/{path}", body)
        assert (reply.status, text in reply.text) == (status, True), (path, reply.text[:200])


async def test_lists_have_prefixes_namespaces_pages_and_filters(api):
    await api.put("namespace", {"Name": "dev"})
    for path in ("app/b", "app/a", "web"):
        await api.put(f"var/{path}", ITEMS)
    await api.put("var/app/c", {**ITEMS, "Namespace": "dev"})

    assert await paths(api) == ["default:app/a", "default:app/b", "default:web"]
    assert await paths(api, "namespace=*&prefix=app&reverse=true") == [
        "dev:app/c",
        "default:app/b",
        "default:app/a",
    ]
    assert await paths(api, "filter=Path+matches+%22b$%22") == ["default:app/b", "default:web"]
    page = await api.call("GET", "vars?namespace=*&per_page=2")
    token = page.headers["X-Nomad-NextToken"]
    assert await paths(api, f"namespace=*&next_token={token}") == ["default:web", "dev:app/c"]


async def test_a_list_gives_no_items_away(api):
    await api.put("var/a", ITEMS)

    assert "Items" not in (await api.get("vars"))[0]
    assert (await api.call("GET", "vars?filter=Items.user==ann")).status == 400


@pytest.mark.parametrize("path", ["var/a", "vars"])
async def test_a_reader_hears_of_creation_and_deletion(api, path):
    created = await api.block(path)
    await api.put("var/a", ITEMS)
    assert '"Path":"a"' in (await created).text

    deleted = await api.block(path)
    await api.call("DELETE", "var/a")
    assert (await deleted).text in ("[]", "variable not found")
