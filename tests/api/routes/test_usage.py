"""`/v1/usage` and `corral usage`."""

import csv
from datetime import UTC, datetime

import pytest

from corral.fsm.records.base import HOUR
from support.in_process import corral

GPUS = {
    "Devices": [{"Vendor": "nvidia", "Type": "gpu", "Name": "a", "Instances": [{"ID": "0", "Healthy": True}]}]
}


class Later:
    """Sets a server's clock forward."""

    def __init__(self, api, monkeypatch):
        self.by_ns, real = 0, api.server.clock.time_ns
        monkeypatch.setattr(api.server.clock, "time_ns", lambda: real() + self.by_ns)


async def finish(api, node, job, code, namespace="default"):
    [alloc] = await api.ids(f"job/{job}/allocations?namespace={namespace}")
    event = {"Type": "Terminated", "ExitCode": code, "Details": {"peak_memory_mb": "1200"}}
    states = {"t": {"State": "dead", "Failed": bool(code), "Events": [event]}}
    reply = await api.report(node, alloc, "failed" if code else "complete", TaskStates=states)
    assert reply.status == 200, reply.text


async def submit(api, name, **fields):
    await api.run_job(name, Type="batch", group={"ReschedulePolicy": {"Attempts": 0}}, **fields)


async def test_hours_are_counted_while_work_runs_and_after_its_job_is_gone(api, monkeypatch):
    node, later = await api.add_node(resources=GPUS), Later(api, monkeypatch)
    await submit(
        api, "train", task={"Resources": {"Cores": 2, "Devices": [{"Name": "gpu", "Fraction": 0.5}]}}
    )

    later.by_ns = HOUR
    [running] = await api.get("usage")
    later.by_ns = 2 * HOUR
    await finish(api, node, "train", 3)
    await api.call("DELETE", "job/train?purge=true")
    await api.call("PUT", "system/gc")
    later.by_ns = 9 * HOUR
    [ended] = await api.get("usage?by=job")

    assert await api.get("allocations") == []
    assert (running["CPUHours"], running["GPUHours"]) == pytest.approx((2, 0.5), abs=0.02)
    assert (ended["CPUHours"], ended["GPUHours"]) == pytest.approx((4, 1), abs=0.02)
    assert (running["Endings"], ended["Endings"]) == ({"running": 1}, {"3": 1})
    assert (ended["JobID"], ended["Allocations"], ended["PeakMemoryMB"]) == ("train", 1, 1200)


async def test_lines_are_grouped_and_narrowed(api):
    node = await api.add_node()
    for name, code in [("a", 0), ("b", 1)]:
        await submit(api, name)
        await finish(api, node, name, code)
    year = datetime.now(UTC).year

    assert [each["Endings"] for each in await api.get("usage")] == [{"0": 1, "1": 1}]
    assert [each["JobID"] for each in await api.get("usage?by=job")] == ["a", "b"]
    assert [each["Endings"] for each in await api.get(f"usage?job=b&since={year - 1}-01-01")] == [{"1": 1}]
    for query in ("user=nobody", f"since={year + 2}-01-01", f"until={year - 2}-01-01"):
        assert await api.get(f"usage?{query}") == []
    assert "1,200 MB exit 0 (1), exit 1 (1)" in await corral(api, "usage")


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("by=node", "takes team, user or job"),
        ("since=yesterday", "takes a date"),
        ("since=2031-02-01&until=2031-01-31", "is before"),
    ],
)
async def test_a_bad_question_is_refused(api, query, cause):
    reply = await api.call("GET", f"usage?{query}")

    assert (reply.status, cause in reply.text) == (400, True)


async def test_a_name_stays_text_in_csv(api):
    await api.add_node()
    await submit(api, '=cmd,"x"')

    [row] = csv.DictReader((await corral(api, "usage", "--by", "job", "--csv")).splitlines())

    assert (row["job"], row["allocations"], row["ended_with"]) == ('\'=cmd,"x"', "1", "running (1)")


async def test_a_token_sees_only_the_namespaces_that_it_may_read(root):
    node = await root.add_node()
    await root.put("namespace/hush", {})
    await submit(root, "ours")
    await submit(root, "ended", Namespace="hush")
    await submit(root, "running", Namespace="hush")
    await finish(root, node, "ended", 0, "hush")
    reader = await root.holder_of('namespace "default" { policy = "read" }')

    assert [each["JobID"] for each in await root.get("usage?namespace=*&by=job")] == [
        "ours",
        "ended",
        "running",
    ]
    assert [each["JobID"] for each in await reader.get("usage?namespace=*&by=job")] == ["ours"]
    assert (await reader.call("GET", "usage?namespace=hush")).status == 403
