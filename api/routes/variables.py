"""Lists, shows, writes and deletes variables."""

import re
from collections.abc import Iterator, Mapping

from aiohttp import web

from corral.api.access.identity import denied
from corral.api.call import ALL_NAMESPACES, Call, Permission
from corral.api.openapi.bodies import takes
from corral.api.pages import Listing, key_of_token, scoped_keys
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes import locks
from corral.api.views.fields import stamped
from corral.api.views.variables import lock_view, variable_stub, variable_view
from corral.config.wording import quoted
from corral.fsm.commands import DeleteVariable, PutVariable, Refused
from corral.fsm.handlers.variables import LOCKED, NOT_LOCKED
from corral.fsm.records.base import Record
from corral.fsm.records.variable import Variable, VariableKey
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder, Json
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

MAX_ITEMS_BYTES = 64 * 2**10  # of keys and values together

_PATH = re.compile(r"[a-zA-Z0-9_~/-]{1,128}")
_OPEN_UNDER_NOMAD = re.compile(r"nomad/(jobs(/.*)?|job-templates/[^/]+)")


class _VariableBody(Record, frozen=True):
    namespace: str = ""
    items: Mapping[str, str] = {}
    lock: locks.LockRequest | None = None


_BODY = Decoder(_VariableBody, ignored=("Path",))


def list_variables(call: Call, state: State) -> Reading:
    namespace, prefix = call.namespace, call.text("prefix")

    def scan(state: State, token: str, reverse: bool) -> Iterator[Variable]:
        keys = scoped_keys(state, state.variables, namespace, prefix, key_of_token(token), reverse)
        return map(state.variables.__getitem__, keys)

    # With no `full` view, ?filter= cannot be used to guess at the items.
    listing = Listing(
        scan, lambda each: ".".join(each.key), lambda each: variable_stub(each) | _lock(call, each.key)
    )
    listing.keep = lambda each: call.rights.allows_variable(each.key, "list")
    return whole_table(state, "variables", listing)


def get_variable(call: Call, state: State) -> Reading:
    key = _key(call)
    if (variable := state.variables.get(key)) is None:
        return Reading(NotFound("variable not found"), state.table_index["variables"], ("variables",), key)
    view = variable_view(call.server.opened(variable)) | _lock(call, key)
    return Reading(view, variable.modify_index, ("variables",), key)


def _lock(call: Call, key: VariableKey) -> Json:
    return lock_view(call.server.state.locks.get(key) if call.rights.is_management else None)


@takes(_VariableBody)
async def put(call: Call) -> web.Response:
    operation, body = locks.operation_of(call), await call.body(_read_body)
    if not (body.items or operation):
        raise invalid("variable missing required Items object: give it one item at least")
    _check_path(call.id)
    variable = Variable(*_key(call, body.namespace), body.items)
    if not call.rights.allows_variable(variable.key, "write"):
        raise denied()
    try:
        if operation:
            return await locks.HANDLERS[operation](call, variable, body.lock or locks.LockRequest())
        return await _write(call, variable, body.lock)
    except Refused as refused:
        if operation == locks.RENEW or refused.message == NOT_LOCKED:
            raise
        return await _conflict(call, variable.key, refused)


async def _write(call: Call, variable: Variable, lock: locks.LockRequest | None) -> web.Response:
    if lock and (lock.ttl or lock.lock_delay or not lock.id):
        raise invalid(
            "variable should not contain lock definition: give only a held lock's ID, or use ?lock-acquire"
        )
    receipt = await call.write(PutVariable(variable, _cas(call), lock.id if lock else ""))
    view = variable_view(stamped(variable, receipt))
    if lock:
        view |= locks.own_lock_view(call, variable.key, lock.id)
    return json_reply(view, {"X-Nomad-Index": str(receipt.index)})


async def delete(call: Call) -> web.Response:
    key = _key(call)
    try:
        index = (await call.write(DeleteVariable(key, _cas(call)))).index
    except Refused as refused:
        if refused.kind != "not-found":
            return await _conflict(call, key, refused)
        await call.server.read_barrier()
        index = call.server.state.index
    return web.Response(status=204, headers={"X-Nomad-Index": str(index)})


async def refuse_empty_path(_call: Call) -> web.Response:
    raise invalid("missing variable path")


async def _conflict(call: Call, key: VariableKey, refused: Refused) -> web.Response:
    """Shows the variable as it is now, so that the caller can try again. Other refusals are raised."""
    if refused.kind != "conflict":
        raise refused
    await call.server.read_barrier()  # it was the leader that refused, and this server may be behind it
    current = None if refused.message == LOCKED else call.server.state.variables.get(key)
    if current and call.rights.allows_variable(key, "read"):
        view = variable_view(call.server.opened(current)) | _lock(call, key)
    else:
        view = variable_stub(current or Variable(*key))
    reply = json_reply(view, {"X-Nomad-Index": str(current.modify_index if current else 0)})
    reply.set_status(409)
    return reply


def _key(call: Call, namespace_in_body: str = "") -> VariableKey:
    namespace = call.text("namespace") or namespace_in_body or call.namespace
    if namespace == ALL_NAMESPACES:
        raise invalid('can not target wildcard ("*") namespace: a variable is in one namespace')
    return namespace, call.id


def _cas(call: Call) -> int | None:
    return call.number("cas", 2**63 - 1) if call.text("cas") else None


def _read_body(data: bytes) -> _VariableBody:
    body = _BODY.decode(data)
    size = sum(len(key.encode()) + len(value.encode()) for key, value in body.items.items())
    if size > MAX_ITEMS_BYTES:
        raise invalid(f"variables are limited to 64KiB in total size: these Items take {size} bytes")
    return body


def _check_path(path: str) -> None:
    if not _PATH.fullmatch(path):
        raise invalid(f'invalid path {quoted(path)}: it must be 1 to 128 letters, digits and "-_~/"')
    if path.partition("/")[0] == "nomad" and not _OPEN_UNDER_NOMAD.fullmatch(path):
        raise invalid(
            f'invalid path {quoted(path)}: "nomad" is reserved, but for "nomad/jobs", '
            'what is below that, and "nomad/job-templates/NAME"'
        )


# The body may name the namespace, so `put` has the last word.
WRITES_SOME = Permission(lambda call: call.rights.allows_somewhere("variables", "write"))
