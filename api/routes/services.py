"""Lists the services that allocations offer."""

import hashlib
import heapq
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter

from aiohttp import web
from msgspec.structs import replace

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.pages import Listing, key_of_token, scoped_keys
from corral.api.reads import NotFound, Reading, Rows, newest
from corral.api.views.services import dns_view, registration_view, service_stub
from corral.config.values import whole_number
from corral.config.wording import quoted
from corral.fsm.services import ServiceRegistration, caseless
from corral.fsm.store.state import State
from corral.jobspec.findings import invalid
from corral.server.watchers import Topic
from corral.web.replies import HttpError


def list_services(call: Call, state: State) -> Reading:
    asked = scoped_keys(state, state.services, call.namespace, call.text("prefix"))
    keys = [key for key in asked if call.lists(key[0])]
    by_namespace = [
        {
            "Namespace": namespace,
            "Services": [service_stub(key[1], state.services[key].values()) for key in own],
        }
        for namespace, own in groupby(keys, itemgetter(0))
    ]
    return Reading(by_namespace, state.table_index["services"], ("services",))


def get_service(call: Call, state: State) -> Reading:
    if call.namespace == ALL_NAMESPACES:
        raise invalid('a service is in one namespace, so name it: "*" serves only /v1/services')
    view = partial(registration_view, state.nodes)
    result: object
    if call.text("choose"):
        result = Rows(_choose(call, _given_out(call, _named(call, state).values())), view)
    else:
        result = Listing(partial(_scan, call), lambda each: f"{each.namespace}.{each.id}", view)
    return Reading(result, state.table_index["services"], ("service",), caseless((call.namespace, call.id)))


def list_of_job(call: Call, state: State) -> Reading:
    if state.job(call.job_key) is None:
        return Reading(NotFound("job not found"), state.table_index["jobs"], ("job",), call.job_key)
    allocs = state.allocs_of_job(call.job_key)
    found = [each for alloc in allocs for each in state.services_of(alloc.id)]
    index = max(newest(state, allocs), state.summaries[call.job_key].create_index)
    return _reading(state, _given_out(call, found), index, "job-allocs", call.job_key)


def list_of_alloc(call: Call, state: State) -> Reading:
    if (alloc := state.allocs.get(call.id)) is None:
        return Reading(NotFound("allocation not found"), state.table_index["allocs"], ("alloc",), call.id)
    return _reading(
        state, _given_out(call, state.services_of(alloc.id)), alloc.modify_index, "alloc", alloc.id
    )


def list_for_node(call: Call, state: State) -> Reading:
    """Gives a node what its DNS needs: all instances that pass, or those that changed since its index."""
    seen, index = call.number("index"), state.table_index["services"]
    is_known = max(state.restored_index, 1) <= seen <= state.index
    if (changed := state.service_changes.since(seen) if is_known else None) is None:
        found = [each for instances in state.services.values() for each in instances.values() if each.passing]
    else:
        found = [_latest(state, each) for each in changed]
    return Reading(Rows(found, partial(dns_view, state.nodes), changed is not None), index, ("services",))


def _latest(state: State, changed: ServiceRegistration) -> ServiceRegistration:
    return state.services.get(changed.key, {}).get(changed.id) or replace(changed, passing=False)


async def refuse_delete(_call: Call) -> web.Response:
    raise HttpError(
        501,
        "corral does not delete a service registration: it follows its allocation, so it cannot go stale. "
        "Stop the allocation, or take the service out of the job",
    )


def _reading(
    state: State, found: Collection[ServiceRegistration], index: int, topic: Topic, key: Hashable
) -> Reading:
    rows = Rows(sorted(found, key=attrgetter("id")), partial(registration_view, state.nodes))
    if not found:
        return Reading(rows, index, (topic,), key)
    # These also change with their nodes. One key cannot name both, so the whole table is watched.
    return Reading(rows, max(index, state.table_index["services"]), ("services",))


def _named(call: Call, state: State) -> Mapping[str, ServiceRegistration]:
    """Returns the instances of the service in the path, by id."""
    key = call.namespace, call.id
    if not call.flag("any_case"):
        return state.services.get(key, {})
    wanted, keys = caseless(key), scoped_keys(state, state.services, call.namespace, "")
    spellings = (each for each in keys if caseless(each) == wanted)
    return {found.id: found for each in spellings for found in state.services[each].values()}


def _scan(call: Call, state: State, token: str, reverse: bool) -> Iterator[ServiceRegistration]:
    instances = _named(call, state)
    ids = sorted(instances, reverse=reverse)
    if start := key_of_token(token):
        ids = [each for each in ids if (each <= start[1] if reverse else each >= start[1])]
    return iter(_given_out(call, map(instances.__getitem__, ids)))


def _given_out(call: Call, instances: Iterable[ServiceRegistration]) -> list[ServiceRegistration]:
    wants_all = not call.flag("passing", default=True)
    return [each for each in instances if wants_all or each.passing]


def _choose(call: Call, found: Collection[ServiceRegistration]) -> list[ServiceRegistration]:
    """Picks instances by rendezvous hashing, so that a choice changes only by those that come or go."""
    number, bar, caller = call.text("choose").partition("|")
    if (count := whole_number(number)) is None or not (bar and caller):
        raise invalid(f"Invalid choose: {quoted(call.text('choose'))} must be in form '<number>|<key>'")
    if call.text("filter") or call.number("per_page") or call.text("next_token"):
        raise invalid("Invalid choose: it picks among all instances, so it goes with no filter and no pages")

    def weight(registration: ServiceRegistration) -> bytes:
        return hashlib.blake2b(f"{caller}|{registration.id}".encode(), digest_size=8).digest()

    return heapq.nlargest(count, found, key=weight)
