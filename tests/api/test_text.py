"""Text from users and nodes stays text, in headers and metrics."""

from urllib.parse import quote

from support.api import job_json
from support.scrapes import scrape

HOSTILE = 'a"}\r\nX-Forged: 1\r\n\r\n\x1b[2J\u202e'


async def pages(api, path):
    rows, token = [], ""
    while True:
        reply = await api.call("GET", f"{path}?per_page=1&next_token={quote(token, safe='')}")
        rows += reply.json
        assert "X-Forged" not in reply.headers
        if not (token := reply.headers.get("X-Nomad-NextToken")):
            return rows
        assert token.isascii() and token.isprintable()


async def test_pages_follow_any_id(api):
    ids = ["a", "b%41", "b%0d%0aX-Forged:1", "c+&#", "é", "東京"]
    for job_id in ids:
        await api.put("jobs", {"Job": job_json(job_id)})

    assert [job["ID"] for job in await pages(api, "jobs")] == sorted(ids)


async def test_pages_follow_a_service_whose_task_or_port_is_oddly_named(api):
    node = await api.add_node(Meta={"odd": HOSTILE})
    services = [{"Name": "web", "Provider": "nomad", "PortLabel": "é ", "Tags": ["${meta.odd}"]}]
    await api.run_job(
        count=2, group={"Networks": [{"DynamicPorts": [{"Label": "é "}]}], "Services": services}
    )
    for alloc_id in await api.ids("allocations"):
        await api.report(node, alloc_id, "running", TaskStates={"t": {"State": "running"}})

    assert len(await pages(api, "service/web")) == 2


async def test_a_users_text_is_only_ever_the_value_of_a_label(api):
    name = 'j"},1\\n'
    await api.add_node(name, Datacenter=name)
    await api.run_job(name)

    found = await scrape(api)

    assert found.by("corral_job_condition", "job") == {name: 1}
    assert found.value("corral_node_status", node=name, datacenter=name) == 1
    assert all(each.name.startswith(("corral_", "nomad_")) for each in found.samples)
