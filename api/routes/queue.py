"""`/v1/queue`"""

from aiohttp import web
from msgspec.structs import replace

from corral.api.call import Call
from corral.api.routes.namespaces import missing_namespace
from corral.fsm.commands import Refused
from corral.fsm.records.job import JobKey
from corral.server.queue_messages import AskQueue, Holder, QueueEntry
from corral.web.replies import json_reply


async def get_queue(call: Call) -> web.Response:
    await call.catch_up()
    if missing := missing_namespace(call, call.server.state):
        raise Refused("not-found", missing.message)
    index, names = call.server.state.index, tuple(filter(call.lists, call.server.state.namespaces))
    report = await call.server.ask_queue(AskQueue(names))
    answer = {"WaitingJobs": report.waiting_jobs, "Teams": report.teams}
    answer["Entries"] = [_as_seen_by(call, each) for each in report.entries]
    return json_reply(answer, {"X-Nomad-Index": str(index)})


async def entry_of(call: Call, key: JobKey) -> QueueEntry | None:
    """Returns a job's entry, if it waits in the queue."""
    report = await call.server.ask_queue(AskQueue((key[0],), key))
    return _as_seen_by(call, report.entries[0]) if report.entries else None


def _as_seen_by(call: Call, entry: QueueEntry) -> QueueEntry:
    """Merges the holders that the caller may not know of into one without a name."""
    known = [each for each in entry.holders if call.may_use(each.namespace)]
    hidden = sum(each.allocations for each in entry.holders if each not in known)
    return replace(entry, holders=[*known, *([Holder("", "", hidden)] if hidden else ())])
