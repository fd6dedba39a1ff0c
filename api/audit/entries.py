"""Which requests get a line in the audit log, and what it says.

A line is made only of parts that are named here. So no token, body, variable's value or command's argument
can reach it, whatever a later route is sent.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from corral.api.call import Call
from corral.api.views.fields import without_empty
from corral.fsm.commands import AcquireLock, RenewLock
from corral.fsm.records.base import SECOND, Record, wire_name
from corral.fsm.records.job import Job
from corral.fsm.records.secret import digest_of
from corral.fsm.records.variable import Lock
from corral.fsm.store.state import State
from corral.jobspec.decoding import Json
from corral.web.headers import FORWARDED_HEADER, REHEARSAL_HEADER, REPEATED_REHEARSAL

FORBIDDEN, UNANSWERED = 403, 499
MAX_TEXT_CHARS = 500

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PUTS_THAT_READ = ("/v1/search", "/v1/jobs/parse", "/v1/validate/job", "/v1/acl/oidc/auth-url")
_PRIVATE_READS = ("/v1/var/", "/v1/operator/snapshot", "/v1/acl/token/", "/v1/client/fs/")
_GETS_THAT_ACT = ("/exec", "/action", "/gc")
# A holder renews, and its rivals try to acquire, every few seconds for as long as they run.
_ROUTINE_OF_LOCKS = {(RenewLock, 200), (AcquireLock, 409)}
_PARAMETERS = (
    "namespace",
    "purge",
    "task",
    "path",
    "node_id",
    "allocID",
    "action",
    "program",
    "id",
    "address",
)
# The fields of commands, and of the records in them, that say which object is meant and what becomes of it.
_NAMING = frozenset(
    [
        *("namespace", "id", "name", "path", "key", "job_id", "node_id", "accessor_id", "group", "version"),
        *("type", "policies", "roles", "purge", "count", "pause", "eligibility", "program", "unix_user"),
        *("auth_method", "subject", "bind_type", "bind_name", "node_name", "node_pool"),
    ]
)


def is_audited(call: Call, route_path: str, status: int) -> bool:
    """Whether a request is a refusal, may change something, or reads what is private."""
    if status == FORBIDDEN:
        return True
    if call.request.headers.get(REHEARSAL_HEADER) == REPEATED_REHEARSAL:
        return False
    if call.is_rehearsal and not call.permission.takes_token:  # which anyone can send, and no node acts on
        return False
    if call.request.method != "GET":
        if any((type(each), status) in _ROUTINE_OF_LOCKS for each in call.subjects):
            return False
        is_a_nodes_routine = route_path.startswith("/v1/node/{id}/") and not call.permission.takes_token
        return not (
            is_a_nodes_routine or route_path.startswith(_PUTS_THAT_READ) or route_path.endswith("/plan")
        )
    is_private = route_path.startswith(_PRIVATE_READS) and route_path != "/v1/acl/token/self"
    is_a_template = bool(call.rights.own_namespace) and call.rights.workload is None
    return route_path.endswith(_GETS_THAT_ACT) or (is_private and not is_a_template)


def entry_of(state: State, request: web.BaseRequest, call: Call | None, status: int, now_ns: int) -> Json:
    """Describes a request. It has no `call` if it was refused before its route was known."""
    entry = {
        "Time": datetime.fromtimestamp(now_ns / SECOND, UTC),
        "Caller": call and _caller(call),
        "From": request.remote,
        "ForwardedFor": _text(request.headers.get(FORWARDED_HEADER, "")),
        "ThroughNode": REHEARSAL_HEADER in request.headers,
        "Method": request.method,
        "Path": _text(request.path if call else "/".join(request.path.split("/")[:3])),
        "Query": {name: _text(request.query[name]) for name in _PARAMETERS if name in request.query},
        "Objects": call and _objects(call),
        "Status": status,
    }
    return {name: _without_secrets(state, value) for name, value in entry.items() if value}


def _caller(call: Call) -> Json | None:
    """Names the caller, also one whose token has expired."""
    rights, state = call.rights, call.server.state
    if token := rights.token or (state.token_with(digest_of(call.secret)) if call.secret else None):
        more = {"UnixUser": token.unix_user, "AuthMethod": token.auth_method, "Subject": token.subject}
        return {"AccessorID": token.accessor_id, "Name": token.name} | without_empty(more)
    if rights.workload:
        alloc = state.allocs.get(rights.workload.alloc_id)
        job = {"Namespace": alloc.job.namespace, "JobID": alloc.job.id} if alloc else {}
        return {**job, "AllocID": rights.workload.alloc_id, "Task": rights.workload.task}
    return {"NodeID": rights.node_id} if rights.node_id else None


def _objects(call: Call) -> list[Json]:
    """Names what a request is about. An allocation gets its job, as its id alone is soon forgotten."""
    objects = [dict(_names_in(each)) for each in call.subjects]
    if (alloc := call.server.state.allocs.get(call.id)) is None:
        return objects
    own = {"Namespace": alloc.job.namespace, "JobID": _text(alloc.job.id), "ID": alloc.id}
    return [own | each for each in objects or [{}]]


def _without_secrets(state: State, value: object) -> object:
    """Hides each token's secret, which is easily pasted in place of its accessor or of another id."""
    if isinstance(value, str):
        return _UUID.sub(
            lambda found: "(a secret)" if state.token_with(digest_of(found[0])) else found[0], value
        )
    if isinstance(value, dict):
        return {name: _without_secrets(state, each) for name, each in value.items()}
    return [_without_secrets(state, each) for each in value] if isinstance(value, list | tuple) else value


def _names_in(subject: msgspec.Struct) -> Iterator[tuple[str, object]]:
    if isinstance(subject, Job):
        yield from (("Namespace", subject.namespace), ("JobID", _text(subject.id)))
        runs = ((t.driver, subject.unix_user or t.user) for g in subject.task_groups for t in g.tasks)
        yield (
            "Runs",
            [{"Driver": _text(driver), "User": _text(user)} for driver, user in sorted(set(runs))[:20]],
        )
        return
    if tag := subject.__struct_config__.tag:
        yield "Action", tag
    for name, value in msgspec.structs.asdict(subject).items():
        if isinstance(value, Lock):
            continue  # its id is a secret
        if isinstance(value, Record):
            yield from _names_in(value) if tag else ()
        elif name in _NAMING and value not in (None, "", ()):
            yield wire_name(name), _text(value) if isinstance(value, str) else value


def _text(text: str) -> str:
    return text[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode()
