"""`/v1/search`, by prefix, and `/v1/search/fuzzy`, by name."""

from collections.abc import Mapping

from aiohttp import web

from corral.api.call import Call
from corral.api.openapi.bodies import takes
from corral.api.reads import read_headers
from corral.api.search import by_name, by_prefix
from corral.api.search.hits import Hit, gather
from corral.config.wording import did_you_mean, quoted
from corral.fsm.records.base import Record
from corral.jobspec.decoding import Decoder, Json
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

MAX_PREFIX_MATCHES = 20  # in each context
MAX_FUZZY_MATCHES = 100  # of each kind
MAX_FUZZY_RANKED = 2000  # in each context
MIN_FUZZY_CHARACTERS = 2
MAX_CHARACTERS = 1024

_CSI = ("plugins", "volumes")  # Nomad's command line looks there before it looks for a host volume


class _SearchRequest(Record, frozen=True):
    prefix: str = ""
    text: str = ""
    context: str = ""


_QUERY = Decoder(_SearchRequest)


@takes(_SearchRequest)
async def search(call: Call) -> web.Response:
    query, contexts = await _begin(call)
    matches: dict[str, list[str] | None] = {}
    truncations = {}
    for context in contexts:
        hits = by_prefix.SOURCES[context](call.server.state, call.namespace, query.prefix)
        found, truncations[context] = await gather(call, hits, MAX_PREFIX_MATCHES)
        matches[context] = [each.text for each in found] or None
    return _reply(call, matches, truncations)


@takes(_SearchRequest)
async def fuzzy_search(call: Call) -> web.Response:
    query, contexts = await _begin(call)
    if len(text := query.text.lower()) < MIN_FUZZY_CHARACTERS:
        raise invalid(
            f"fuzzy search query must be at least {MIN_FUZZY_CHARACTERS} characters, got {len(text)}"
        )
    matches: dict[str, list[Json]] = {}
    truncations = {}
    for context in contexts:
        if (source := by_name.SOURCES.get(context)) is None:
            source, matches[context] = by_prefix.SOURCES[context], []
        hits = source(call.server.state, call.namespace, text)
        found, truncations[context] = await gather(call, hits, MAX_FUZZY_RANKED)
        for hit in sorted(found, key=lambda hit: _rank(hit, text)):
            if len(listed := matches.setdefault(hit.kind, [])) == MAX_FUZZY_MATCHES:
                truncations[context] = True
            else:
                listed.append({"ID": hit.text, "Scope": hit.scope} if hit.scope else {"ID": hit.text})
    return _reply(call, matches, truncations)


def _rank(hit: Hit, text: str) -> tuple[int, int, str]:
    """Orders hits: the earlier the text comes in a name the better, and then the shorter the name."""
    position = hit.text.lower().find(text)
    return position if position >= 0 else MAX_CHARACTERS, len(hit.text), hit.text


async def _begin(call: Call) -> tuple[_SearchRequest, list[str]]:
    query, known = await call.body(_QUERY.decode), list(by_prefix.SOURCES)
    if query.context in _CSI:
        return query, []
    if query.context not in (*known, "all"):
        raise invalid(
            f"context must be one of [{' '.join(known)}] or 'all' for all contexts; "
            f"got {quoted(query.context)}{did_you_mean(query.context, known)}"
        )
    if max(len(query.prefix), len(query.text)) > MAX_CHARACTERS:
        raise invalid(f"a search is for at most {MAX_CHARACTERS} characters")
    await call.catch_up()
    return query, known if query.context == "all" else [query.context]


def _reply(call: Call, matches: Mapping[str, object], truncations: Mapping[str, bool]) -> web.Response:
    index, has_leader = call.server.state.index, bool(call.server.raft.leader)
    answer = {"Matches": matches, "Truncations": truncations, "Index": index, "KnownLeader": has_leader}
    return json_reply(answer, read_headers(call, index))
