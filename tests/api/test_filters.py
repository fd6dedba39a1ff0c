"""The filter language, and filtered lists."""

import asyncio
import json
import random
from urllib.parse import quote

import pytest

from corral.api import pages
from corral.api.filters import row_filter
from corral.api.filters.row_filter import RowFilter
from corral.api.views.fields import wire_fields
from corral.fsm.commands import Refused
from corral.fsm.records.job import Job, Periodic, TaskGroup
from corral.jobspec.filters.syntax import parse

WEB = Job(
    id="web-1",
    priority=70,
    datacenters=("dc1", "all"),
    meta={"team": "a", "a.b/c": 'say "hi"'},
    task_groups=(TaskGroup(name="app", count=3), TaskGroup(name="db")),
    submit_time=2**60 + 1,
)
CRON = Job(id="cron", stop=True, periodic=Periodic(spec="@daily"), payload=b"hi")


async def matching(source, rows=(WEB, CRON), view=wire_fields, full=None):
    return [row async for row in RowFilter(parse(source), view, full).matching(rows)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('ID == "web-1"', [WEB]),
        ("ID!=web-1", [CRON]),
        ('Priority == "70" and Stop == false', [WEB]),
        (f"SubmitTime == {2**60}", []),
        ("Payload == `aGk=`", [CRON]),
        ("all in Datacenters", [WEB]),
        ("dc not in Datacenters", [WEB, CRON]),
        ('"eb" in ID and Meta contains team', [WEB]),
        ("ID not contains eb", [CRON]),
        (r"ID matches `^w.*\d$`", [WEB]),
        ('ID not matches "b"', [CRON]),
        ("Meta is empty", [CRON]),
        ("TaskGroups is not empty", [WEB]),
        ("Periodic is not nil", [CRON]),
        ('ParentID == "" and ParameterizedJob is nil', [WEB, CRON]),
        ("Periodic.Enabled == true", [CRON]),
        ("TaskGroups.0.Count == 3", [WEB]),
        ('TaskGroups["1"].Name == db', [WEB]),
        (r'Meta["a.b/c"] == "say \"hi\""', [WEB]),
        ('"/Meta/a.b~1c" is not empty', [WEB]),
        pytest.param('Meta.none == "" or Meta.none matches ""', [], id="a missing key is no match"),
        ("Meta.team != a", [CRON]),
        ("ID == cron or ID == web-1 and Priority == 1", [CRON]),
        ("(ID == cron or ID == web-1) and Priority == 70", [WEB]),
        ("not Stop == true and Priority == 70", [WEB]),
        ("any TaskGroups as g { g.Name == db and Priority == 70 }", [WEB]),
        ("all TaskGroups as g { g.Count == 3 }", [CRON]),
        ("any TaskGroups as i, g { i == 1 and g.Name == db } or Stop == true", [WEB, CRON]),
        ("any Meta as key { key == team }", [WEB]),
        ("any Meta as _, value { value == a }", [WEB]),
    ],
)
async def test_the_language(source, expected):
    assert await matching(source) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("Priorty == 1", 'unknown field "Priorty"; did you mean "Priority"?'),
        ("TaskGroups.0.Cont == 1", 'unknown field "Cont" in "TaskGroups.0.Cont"; did you mean "Count"?'),
        ("ID.x == 1", 'unknown field "x"'),
        ("TaskGroups.Name == a", "must be a position"),
        ("Priority == high", 'a comparison with "high" cannot be used on "Priority", which holds a number'),
        ("Datacenters == dc1", "which holds a list"),
        ("Stop matches t", "which holds true or false"),
        ("any ID as c { c == w }", "which holds text"),
        ("Priority > 5", '">" at column 10 is not part of the language'),
        ("Stop", "expected an operator"),
        ("ID == a AND ID == b", 'at column 9, but found "AND"'),
        ("(ID == a", 'expected ")" at column 9, but found the end'),
        ('"a" == ID', "expected a field"),
        ('ID == "a', "is never closed"),
        (r'ID matches "\d"', "bad escape"),
        ("ID matches `(`", "not a regular expression"),
        pytest.param(" or ".join(["ID matches a"] * 17), "more than 16 regular", id="many patterns"),
        pytest.param("(" * 2000, "nested more than", id="deep"),
        pytest.param("ID == " + "a" * 5000, "longer than", id="long"),
        pytest.param("any Meta as k { " * 30 + "k == x" + "}" * 30, "too much work", id="exponential"),
    ],
)
async def test_a_refusal_names_the_fault(source, cause):
    with pytest.raises(Refused) as raised:
        await matching(source)

    assert raised.value.kind == "invalid"
    assert cause in raised.value.message


async def test_a_filter_sees_both_views_but_not_what_they_hide():
    views = {"view": lambda job: {"Periodic": False, "Short": job.id[0]}, "full": lambda job: {"Periodic": 1}}

    assert await matching('Short == w and Periodic == 1 and ParentID == ""', **views) == [WEB]
    with pytest.raises(Refused, match='unknown field "Priority"'):
        await matching("Priority == 70", **views)


def random_filter(dice, depth):
    """Its text, with no more brackets than it needs; a function that means the same; how tightly it binds."""
    word, number = dice.choice("abc"), dice.randrange(3)
    if depth == 0:
        text, means = dice.choice(
            [
                (f"N == {number}", lambda row: row["N"] == number),
                (f"M.{word} != {number}", lambda row: row["M"].get(word) != number),
                (f"{json.dumps(word)} in M", lambda row: word in row["M"]),
                (f"{number} not in L", lambda row: number not in row["L"]),
                (f"L.1 == {number}", lambda row: row["L"][1:2] == [number]),
                ("L is empty", lambda row: not row["L"]),
                (f"all L as x {{ x != {number} }}", lambda row: number not in row["L"]),
                (f"any M as _, v {{ v == {number} }}", lambda row: number in row["M"].values()),
            ]
        )
        return text, means, 2

    def operand(needs):
        text, means, binds = random_filter(dice, dice.randrange(depth))
        return (text if binds >= needs else f"({text})"), means

    (left, first), (right, second) = operand(number), operand(number)
    return [
        (f"{left} or {right}", lambda row: first(row) or second(row), 0),
        (f"{left} and {right}", lambda row: first(row) and second(row), 1),
        (f"not {left}", lambda row: not first(row), 2),
    ][number]


@pytest.mark.parametrize("seed", range(3))
async def test_random_filters_mean_what_python_means(seed):
    dice = random.Random(seed)
    rows = [
        {
            "N": dice.randrange(3),
            "L": dice.choices(range(3), k=dice.randrange(4)),
            "M": {key: dice.randrange(3) for key in dice.sample("abc", dice.randrange(4))},
        }
        for _ in range(20)
    ]

    for _ in range(150):
        source, means, _ = random_filter(dice, 5)
        assert await matching(source, rows, dict) == list(filter(means, rows)), source


@pytest.mark.parametrize("seed", range(3))
async def test_a_damaged_filter_is_answered_or_refused(seed):
    dice, outcomes = random.Random(seed), set()
    scraps = [*'()[]{}",.`\\/-²\0', "", " not ", " in ", " matches ", " is nil", "N", "L", "M", "9" * 30]

    for _ in range(700):
        source = random_filter(dice, 2)[0]
        start = dice.randrange(len(source))
        source = source[:start] + dice.choice(scraps) + source[start + dice.randrange(4) :]
        try:
            await matching(source, [{"N": 1, "L": [0, 2], "M": {"a": 1}}], dict)
            outcomes.add("answered")
        except Refused as refused:
            outcomes.add(refused.message.partition(":")[0])

    assert outcomes == {"answered", "Invalid filter"}


async def test_other_work_runs_during_a_long_scan():
    seen = []
    scan = asyncio.create_task(matching("N == 1", range(2000), lambda row: seen.append(row) or {"N": row}))

    await asyncio.sleep(0)

    assert 0 < len(seen) < 200
    assert await scan == [1]


def query(path, source):
    return f"{path}?filter={quote(source)}"


async def test_filtered_pages_add_up_to_the_filtered_list(api, monkeypatch):
    for name in "abcdefg":
        await api.put("namespace", {"Name": name, "Description": "in" if name in "adeg" else "out"})
    monkeypatch.setattr(pages, "ROWS_PER_SCAN", 2)
    monkeypatch.setattr(row_filter, "STEPS_PER_TURN", 1)

    for options, expected in [
        ("per_page=0", ["adeg"]),
        ("per_page=2", ["ad", "eg"]),
        ("per_page=3&reverse=true", ["ged", "a"]),
    ]:
        got, token = [], ""
        while token is not None:
            path = query("namespaces", "Description == in")
            reply = await api.call("GET", f"{path}&{options}&next_token={token}")
            got.append("".join(row["Name"] for row in reply.json))
            token = reply.headers.get("X-Nomad-NextToken")
        assert got == expected


async def test_lists_with_and_without_pages_and_fields_that_a_view_omits(api):
    first = await api.run_job("a")
    await api.run_job("b")

    assert await api.ids(query("evaluations", 'JobID == a and BlockedEval != ""')) == [first["ID"]]
    assert await api.ids(query("job/a/evaluations", 'BlockedEval == ""')) == [first["BlockedEval"]]
    assert (await api.call("PUT", "namespace/other", {})).status == 200
    assert await api.ids(query("evaluations", "Status == blocked") + "&namespace=other") == []
    assert (await api.call("GET", query("evaluations", "Stat == x"))).status == 400


async def test_a_filtered_query_blocks(api):
    answer = await api.block(query("namespaces", "Name != default"))

    await api.put("namespace", {"Name": "qa"})

    assert [row["Name"] for row in (await answer).json] == ["qa"]


async def test_what_is_no_list_refuses_a_filter_at_once(api):
    await api.put("namespace", {"Name": "qa"})

    for method, path in [("GET", "namespace/qa"), ("GET", "status/leader"), ("DELETE", "namespace/qa")]:
        reply = await api.call(method, query(path, "Name == qa") + "&index=1000")
        assert (reply.status, "only to routes that give a list" in reply.text) == (400, True)
    assert (await api.get("namespace/qa"))["Name"] == "qa"
