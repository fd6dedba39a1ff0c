"""Variable locks: `PUT /v1/var/PATH` with `?lock-acquire`, `?lock-renew` or `?lock-release`."""

import uuid
from typing import Annotated

import msgspec
from aiohttp import web

from corral.api.call import Call
from corral.api.durations import duration_ns
from corral.api.views.fields import stamped
from corral.api.views.variables import lock_view, variable_stub, variable_view
from corral.fsm.commands import AcquireLock, ReleaseLock, RenewLock
from corral.fsm.records.base import HOUR, SECOND, Record
from corral.fsm.records.variable import Lock, Variable, VariableKey
from corral.jobspec.decoding import Json
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

ACQUIRE, RENEW, RELEASE = OPERATIONS = "lock-acquire", "lock-renew", "lock-release"
DEFAULT_TTL_NS = DEFAULT_DELAY_NS = 15 * SECOND
MIN_TTL_NS, MAX_TTL_NS = 10 * SECOND, 24 * HOUR


class LockRequest(Record, frozen=True):
    id: Annotated[str, msgspec.Meta(max_length=128)] = ""
    ttl: int | str = 0
    lock_delay: int | str = 0


def operation_of(call: Call) -> str:
    """Returns the lock operation that a request asks for, or ""."""
    asked = [each for each in OPERATIONS if each in call.query]
    if len(asked) > 1:
        raise invalid("multiple lock operations")
    if asked and "cas" in call.query:
        raise invalid("CAS can't be used with lock operations")
    return asked[0] if asked else ""


async def acquire(call: Call, variable: Variable, asked: LockRequest) -> web.Response:
    ttl_ns = duration_ns("Lock.TTL", asked.ttl) or DEFAULT_TTL_NS
    delay_ns = duration_ns("Lock.LockDelay", asked.lock_delay) or DEFAULT_DELAY_NS
    if not MIN_TTL_NS <= ttl_ns <= MAX_TTL_NS:
        raise invalid("Lock.TTL: TTL must be between 10 seconds and 24 hours")
    if delay_ns > MAX_TTL_NS:
        raise invalid("Lock.LockDelay: the limit is 24 hours")
    lock = Lock(*variable.key, asked.id or str(uuid.uuid4()), ttl_ns, delay_ns)
    receipt = await call.write(AcquireLock(variable, lock, keeps_items=not variable.items))
    view = (variable_view if variable.items else variable_stub)(stamped(variable, receipt))
    return json_reply(view | lock_view(lock), {"X-Nomad-Index": str(receipt.index)})


async def renew(call: Call, variable: Variable, asked: LockRequest) -> web.Response:
    return await _as_holder(call, RenewLock(variable.key, asked.id))


async def release(call: Call, variable: Variable, asked: LockRequest) -> web.Response:
    if variable.items:
        raise invalid("lock release operation doesn't take variable items")
    return await _as_holder(call, ReleaseLock(variable.key, asked.id))


async def _as_holder(call: Call, command: RenewLock | ReleaseLock) -> web.Response:
    if not command.lock_id:
        raise invalid("Lock.ID: is missing. Give the one that acquiring the lock returned")
    receipt = await call.write(command)
    await call.server.read_barrier()
    state = call.server.state
    view = variable_stub(state.variables.get(command.key) or Variable(*command.key))
    return json_reply(
        view | own_lock_view(call, command.key, command.lock_id), {"X-Nomad-Index": str(receipt.index)}
    )


def own_lock_view(call: Call, key: VariableKey, lock_id: str) -> Json:
    """Shows the lock to the caller who has named its id, and nothing if another holds it by now."""
    lock = call.server.state.locks.get(key)
    return lock_view(lock if lock and lock.id == lock_id else None)


HANDLERS = {ACQUIRE: acquire, RENEW: renew, RELEASE: release}
