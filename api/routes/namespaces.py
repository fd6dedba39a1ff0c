"""Lists, shows, writes and deletes namespaces."""

import re
from functools import partial

from aiohttp import web
from msgspec.structs import replace

from corral.api.call import ALL_NAMESPACES, Call
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, whole_table
from corral.config.wording import quoted
from corral.fsm.commands import DeleteNamespace, PutNamespace
from corral.fsm.records.namespace import Namespace
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import invalid
from corral.jobspec.marks import refuse_unsupported
from corral.jobspec.validate.namespace_rules import read_namespace_rules
from corral.jobspec.validate.shares import check_entitlements, check_resource_names, overpromises
from corral.web.replies import write_reply

_NAME = re.compile(r"[a-zA-Z0-9-]{1,128}")
_NAMESPACE = Decoder(Namespace, ignored=())


@takes(Namespace)
async def put(call: Call) -> web.Response:
    namespace = await call.body(partial(_read_namespace, call.id))
    receipt = await call.write(PutNamespace(namespace))
    return write_reply(receipt, Warnings="\n".join(overpromises(call.server.state, namespace)))


def _read_namespace(name_in_path: str, body: bytes) -> Namespace:
    folded = _NAMESPACE.fold(body)
    check_resource_names(folded.get("Share"))
    namespace = _NAMESPACE.convert(folded)
    name = namespace.name or name_in_path
    if name_in_path not in ("", name):
        raise invalid(f"Name: {quoted(name)} is not the namespace in the path")
    if not _NAME.fullmatch(name):
        raise invalid(f"Name: {quoted(name)} must be 1 to 128 letters, digits and dashes")
    refuse_unsupported(namespace, "Namespace")
    read_namespace_rules(namespace)
    check_entitlements(namespace)
    return replace(namespace, name=name)


async def delete(call: Call) -> web.Response:
    return write_reply(await call.write(DeleteNamespace(call.id)))


def missing_namespace(call: Call, state: State) -> NotFound | None:
    """Returns a 404 if the request's namespace does not exist: an empty list would hide a misspelling."""
    if call.namespace == ALL_NAMESPACES or call.namespace in state.namespaces:
        return None
    return NotFound(f"Namespace not found: {quoted(call.namespace)}")


def if_namespace_exists(call: Call, state: State, listed: Reading) -> Reading:
    missing = missing_namespace(call, state)
    return Reading(missing, listed.index, listed.topics) if missing else listed


def list_namespaces(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda state: state.namespaces, call.text("prefix"), lambda each: each.name)
    listing.keep = lambda each: call.rights.knows_namespace(each.name)
    return whole_table(state, "namespaces", listing)


def get_namespace(call: Call, state: State) -> Reading:
    if (namespace := state.namespaces.get(call.id)) is None:
        return whole_table(state, "namespaces", NotFound("Namespace not found"))
    return Reading(namespace, namespace.modify_index, ("namespaces",))
