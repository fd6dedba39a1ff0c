"""The queue, as `/v1/queue`, explain and `corral queue` show it."""

import asyncio
import json
import re

import pytest

from corral.fsm.records.base import HOUR, MINUTE
from support.in_process import corral

READ_OURS = 'namespace "ours" { policy = "read" }'


async def submit(api, name, memory_mb, namespace="default", limit=HOUR, **fields):
    group, task = {"MaxRunDuration": limit}, {"Resources": {"CPU": 100, "MemoryMB": memory_mb}}
    await api.run_job(name, Type="batch", Namespace=namespace, group=group, task=task, **fields)


async def queue_of(api, waiting, query="namespace=*"):
    """A job is out of the queue for a moment whenever it is tried again."""
    async with asyncio.timeout(10):
        while len((found := await api.get(f"queue?{query}"))["Entries"]) != waiting:
            await asyncio.sleep(0.01)
    return found


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


async def two_behind_one(api):
    """Returns the node, and the allocation that fills it for an hour."""
    node = await api.add_node(memory_mb=1000)
    await submit(api, "running", 1000)
    await submit(api, "first", 1000, limit=30 * MINUTE, Priority=60)
    await submit(api, "second", 600, count=2)
    await queue_of(api, 2)
    [alloc] = await api.get("allocations")
    return node, alloc


async def two_tenants(root):
    """Returns a reader of "ours". All that belongs to the other tenant has "hush" in its name."""
    await root.add_node(memory_mb=1000)
    for namespace in ("ours", "hush"):
        await root.put(f"namespace/{namespace}", {})
    await submit(root, "hush-a", 400, "hush")
    await submit(root, "hush-b", 400, "hush")
    await submit(root, "small", 200, "ours")
    await submit(root, "whole", 1000, "ours")
    await submit(root, "hush-c", 1000, "hush")
    await queue_of(root, 2)
    return await root.holder_of(READ_OURS)


async def test_an_empty_queue_still_lists_the_teams(api):
    found = await api.get("queue")

    assert (found["WaitingJobs"], found["Entries"]) == (0, [])
    assert columns(found["Teams"], "Namespace", "Use", "WaitingJobs") == [("default", 0, 0)]
    assert "Nothing waits." in await corral(api, "queue")


async def test_entries_come_in_order_with_their_reasons_and_starts(api):
    _, alloc = await two_behind_one(api)

    found = await api.get("queue")

    first, second = found["Entries"]
    assert columns([first, second], "Place", "JobID", "Priority", "Queued", "Reason", "IsStartFirm") == [
        (1, "first", 60, 1, "resources", True),
        (2, "second", 50, 2, "turn", False),
    ]
    assert (second["Asks"], second["MaxRunDuration"]) == ({"CPU": 100, "MemoryMB": 600, "GPUs": 0}, HOUR)
    assert first["Holders"] == [{"Namespace": "default", "JobID": "running", "Allocations": 1}]
    assert alloc["CreateTime"] <= first["WaitingSince"] <= second["WaitingSince"]
    assert first["EstimatedStart"] - alloc["CreateTime"] == pytest.approx(HOUR, abs=MINUTE)
    assert second["EstimatedStart"] - first["EstimatedStart"] == 30 * MINUTE
    [team] = found["Teams"]
    assert (found["WaitingJobs"], team["WaitingJobs"], team["Held"]["MemoryMB"]) == (2, 2, 1000)


async def test_a_job_leaves_the_queue_when_it_starts_or_is_stopped(api):
    node, alloc = await two_behind_one(api)

    await api.report(node, alloc["ID"], "complete")
    await api.until("job/first/allocations", bool)
    [entry] = (await queue_of(api, 1))["Entries"]
    assert columns([entry], "Place", "JobID", "Reason") == [(1, "second", "resources")]
    assert columns(entry["Holders"], "JobID") == [("first",)]

    await api.call("DELETE", "job/second")
    assert (await queue_of(api, 0))["WaitingJobs"] == 0


async def test_a_start_behind_work_without_a_time_limit_is_not_promised(api):
    await api.add_node(memory_mb=1000)
    await submit(api, "running", 1000, limit=None)
    await submit(api, "next", 1000)

    [entry] = (await queue_of(api, 1))["Entries"]

    assert not entry["IsStartFirm"]
    assert "should start" not in (await api.get("job/next/explain"))["Reason"]


async def test_a_team_at_its_limit_is_told_so(api):
    await api.add_node(memory_mb=1000)
    await api.put("namespace/default", {"Share": {"Limit": {"MemoryMB": 500}}})
    await submit(api, "sweep", 200, count=5)

    entries = (await queue_of(api, 1))["Entries"]

    assert columns(entries, "Reason", "Queued", "EstimatedStart") == [("limit", 3, 0)]
    assert 'Namespace "default" is at its limit' in (await api.get("job/sweep/explain"))["Reason"]
    assert "its team's limit" in await corral(api, "queue")


@pytest.mark.parametrize("priority", [10, 55, 90], ids=["last", "between", "first"])
async def test_a_job_that_no_node_could_hold_gets_no_start_and_spoils_no_other(api, priority):
    await two_behind_one(api)
    await submit(api, "huge", 2000, Priority=priority)

    entries = {each["JobID"]: each for each in (await queue_of(api, 3))["Entries"]}
    explained = (await api.get("job/huge/explain"))["Queue"]

    assert columns([entries["huge"], explained], "Reason", "EstimatedStart") == [("no-room", 0)] * 2
    assert entries["second"]["EstimatedStart"] - entries["first"]["EstimatedStart"] == 30 * MINUTE


async def test_a_job_that_fits_the_sum_of_the_nodes_and_none_of_them_has_no_room(api):
    await two_behind_one(api)
    await api.add_node(memory_mb=500)
    await submit(api, "wide", 1200, Priority=10)

    entries = (await queue_of(api, 3))["Entries"]

    assert columns(entries, "JobID", "Reason", "EstimatedStart")[-1] == ("wide", "no-room", 0)


async def test_amounts_are_shown_without_needless_decimals(api):
    await two_behind_one(api)

    assert " 100 MHz, 1,000 MB " in await corral(api, "queue")


async def test_a_misspelt_namespace_is_no_empty_queue(api):
    reply = await api.call("GET", "queue?namespace=defualt")

    assert (reply.status, "defualt" in reply.text) == (404, True)


async def test_explain_gives_the_place_the_holders_and_the_start(api):
    await two_behind_one(api)

    running, first, second = [await api.get(f"job/{each}/explain") for each in ("running", "first", "second")]

    assert running["Queue"] is None
    assert first["Queue"] == (await api.get("queue"))["Entries"][0]
    assert "It is next in the queue" in first["Reason"] and "It should start within" in first["Reason"]
    assert columns([second["Queue"]], "Place", "Reason") == [(2, "turn")]
    for words in ("It is number 2 in the queue", 'held by "running"', "It may start in about 1:"):
        assert words in second["Reason"]


async def test_a_long_queue_is_cut_short_but_counted(api, monkeypatch):
    await two_behind_one(api)
    monkeypatch.setattr("corral.server.leader.queue.report.MAX_ENTRIES", 1)

    assert "and 1 more behind those" in await corral(api, "queue")
    assert (await api.get("job/second/explain"))["Queue"]["Place"] == 2


async def test_the_command_shows_the_entries_the_holders_and_the_teams(api):
    await two_behind_one(api)

    shown = await corral(api, "queue")

    assert re.search(
        r"1 default first 60 1 100 MHz, 1,000 MB 0:30:00 .* next, when room is free in \d", shown
    )
    assert re.search(r"2 default second 50 2 100 MHz, 600 MB 1:00:00 .* its turn perhaps in 1h", shown)
    assert 'Room is kept for "first". It waits for 1 allocation of "running" in default.' in shown
    assert "default 1 100 MHz, 1,000 MB" in shown
    assert json.loads(await corral(api, "queue", "--json"))["Entries"] == (await api.get("queue"))["Entries"]


async def test_one_namespaces_entries_keep_their_places_among_all(root):
    await two_tenants(root)

    everyones, theirs = await root.get("queue?namespace=*"), await root.get("queue?namespace=hush")

    assert columns(everyones["Entries"], "Place", "JobID") == [(1, "whole"), (2, "hush-c")]
    assert {each["JobID"] for each in everyones["Entries"][0]["Holders"]} == {"hush-a", "hush-b", "small"}
    assert columns(theirs["Entries"], "Place", "JobID") == [(2, "hush-c")]
    assert (theirs["WaitingJobs"], columns(theirs["Teams"], "Namespace")) == (1, [("hush",)])


async def test_a_token_learns_no_name_from_a_namespace_that_it_may_not_read(root):
    reader = await two_tenants(root)

    found, explained = (
        await reader.get("queue?namespace=*"),
        await reader.get("job/whole/explain?namespace=ours"),
    )
    shown = await corral(reader, "queue", "--namespace", "*")

    assert "hush" not in json.dumps([found, explained, shown])
    assert (found["WaitingJobs"], columns(found["Teams"], "Namespace")) == (1, [("ours",)])
    for entry in (found["Entries"][0], explained["Queue"]):
        assert columns(entry["Holders"], "Namespace", "JobID", "Allocations") == [
            ("ours", "small", 1),
            ("", "", 2),
        ]
    assert 'held by "small", work of other namespaces' in explained["Reason"]
    assert "2 allocations of other namespaces" in shown
    for path in ("queue?namespace=hush", "job/hush-c/explain?namespace=hush"):
        assert await reader.status("GET", path) == 403
