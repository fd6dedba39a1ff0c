"""`/v1/usage`"""

import asyncio
from collections.abc import Callable, Iterable
from datetime import date
from itertools import chain

from aiohttp import web

from corral.api.call import Call
from corral.api.views.usage import UsageTotal
from corral.config.wording import quoted
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.usage import UsageRecord
from corral.fsm.usage import usage_of
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

RECORDS_PER_SLICE = 500

_GROUPINGS: dict[str, Callable[[UsageRecord], tuple[str, str, str]]] = {
    "team": lambda each: (each.namespace, "", ""),
    "user": lambda each: (each.namespace, each.user, ""),
    "job": lambda each: (each.namespace, each.user, each.job_id),
}
_FIRST_DAY = date(1970, 1, 1)


async def get_usage(call: Call) -> web.Response:
    by, user, job = call.text("by") or "team", call.text("user"), call.text("job")
    if by not in _GROUPINGS:
        raise invalid(f"?by= takes team, user or job, not {quoted(by)}")
    days = range(_day(call, "since", _FIRST_DAY), _day(call, "until", date.max) + 1)
    if not days:
        raise invalid("?until= is before ?since=")
    await call.catch_up()

    # All is taken at once, so that an allocation which ends meanwhile counts once.
    state, now_ns = call.server.state, call.server.clock.time_ns()
    index, nodes = state.index, dict(state.capacity)
    records = *state.team_usage.values(), *state.job_usage.values()
    rows: Iterable[UsageRecord | Allocation] = chain(records, state.allocs.frozen())
    totals: dict[tuple[str, str, str], UsageTotal] = {}
    for seen, row in enumerate(rows, 1):
        if seen % RECORDS_PER_SLICE == 0:
            await asyncio.sleep(0)
        if isinstance(row, UsageRecord):
            record = row
        elif _is_running(row) and call.lists(row.job.namespace):
            record = usage_of(row, nodes.get(row.node_id), now_ns)
        else:
            continue
        is_in_period = record.first_day < days.stop and record.last_day >= days.start
        is_asked_for = user in ("", record.user) and job in ("", record.job_id)
        if is_in_period and is_asked_for and call.lists(record.namespace):
            key = _GROUPINGS[by](record)
            (totals.get(key) or totals.setdefault(key, UsageTotal(*key))).add(record, days)
    return json_reply([totals[key] for key in sorted(totals)], {"X-Nomad-Index": str(index)})


def _is_running(alloc: Allocation) -> bool:
    """Whether it has begun to count, and is not on record yet."""
    return alloc.holds_room or alloc.client_status in ("running", "unknown")


def _day(call: Call, name: str, default: date) -> int:
    text = call.text(name)
    try:
        return ((date.fromisoformat(text) if text else default) - _FIRST_DAY).days
    except ValueError:
        raise invalid(f"?{name}= takes a date such as 2031-12-24, not {quoted(text)}") from None
