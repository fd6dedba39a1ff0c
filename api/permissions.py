"""What routes can ask of a caller. Each line of `routes.table` names one of these."""

from collections.abc import Callable
from dataclasses import replace

from corral.api.access.identity import denied
from corral.api.access.introductions import (
    NOT_OF_THIS_KEY,
    REMEDY,
    claimed_introduction,
    verified_introduction,
)
from corral.api.access.rights import READ_SERVICES
from corral.api.call import ALL_NAMESPACES, Call, Permission
from corral.fsm.records.acl import Scope
from corral.fsm.store.state import State
from corral.web.headers import JOIN_KEY_HEADER, is_same_secret
from corral.web.replies import HttpError


def _has_join_key(call: Call) -> bool:
    key = call.access.join_key
    if not key and call.access.acl and call.access.acl_follows_state and not call.id:  # a registration
        raise HttpError(503, "The cluster has ACLs, so this server needs its join_key before it takes nodes")
    if key and not is_same_secret(sent := call.request.headers.get(JOIN_KEY_HEADER, ""), key):
        call.introduction = verified_introduction(sent, key)
        if call.introduction is None and claimed_introduction(sent):
            raise denied(f"{NOT_OF_THIS_KEY}. {REMEDY}")
        if call.introduction is None:
            raise denied(f"{JOIN_KEY_HEADER} is missing or wrong")
    return True


OPEN = Permission(lambda _call: True, takes_token=False)
# With or without ACLs. The node's own secret is in the body, and apply checks it.
JOIN_KEY = Permission(_has_join_key, takes_token=False)
JOIN_KEY_OF_ANY_CLUSTER = Permission(_has_join_key, takes_token=False, takes_any_cluster=True)
# Any known token, or none. The handler shows each caller only what `call.rights` allows.
FILTERED = Permission(lambda _call: True)
MANAGEMENT = Permission(lambda call: call.rights.is_management)


def in_namespace(*capabilities: str) -> Permission:
    """Asks for any of them in the request's namespace. A list of all must ask `call.lists` of each row."""

    def holds(call: Call) -> bool:
        if call.namespace == ALL_NAMESPACES:
            return call.rights.allows_somewhere("namespace", *capabilities)
        return call.rights.allows("namespace", *capabilities, name=call.namespace)

    return Permission(holds, capabilities)


def somewhere(*capabilities: str) -> Permission:
    """Asks for any of them in some namespace. The handler must ask `call.may_use` of the one meant."""
    return Permission(lambda call: call.rights.allows_somewhere("namespace", *capabilities), capabilities)


def _of_record(namespace_of: Callable[[State, str], str | None]) -> Callable[..., Permission]:
    """Asks in the namespace of the record that the path names, whatever the request says."""

    def permission(*capabilities: str) -> Permission:
        def holds(call: Call) -> bool:
            if (namespace := namespace_of(call.server.state, call.id)) is not None:
                return call.rights.allows("namespace", *capabilities, name=namespace)
            # Here the answer will be 404. A node, though, may still have the files of what was collected.
            return call.rights.is_management or (
                not call.is_rehearsal and call.rights.allows_somewhere("namespace", *capabilities)
            )

        return Permission(holds, capabilities)

    return permission


of_alloc = _of_record(lambda state, key: each.job.namespace if (each := state.allocs.get(key)) else None)
of_eval = _of_record(lambda state, key: each.namespace if (each := state.evals.get(key)) else None)
of_deployment = _of_record(
    lambda state, key: each.namespace if (each := state.deployments.get(key)) else None
)


def of_cluster(scope: Scope, *capabilities: str) -> Permission:
    return Permission(lambda call: call.rights.allows(scope, *capabilities))


def of_named(scope: Scope, *capabilities: str) -> Permission:
    """Asks for any of them on the namespace or the node pool that the path names."""
    return Permission(lambda call: call.rights.allows(scope, *capabilities, name=call.id))


def of_variable(capability: str) -> Permission:
    return Permission(lambda call: call.rights.allows_variable((call.namespace, call.id), capability))


def to_change_job(capability: str) -> Permission:
    """Asks for one part of "submit-job", or for the whole."""
    return in_namespace(capability, "submit-job")


def to_steer_deployment(capability: str) -> Permission:
    return of_deployment(capability, "submit-job")


def with_acls(permission: Permission) -> Permission:
    """Asks for the same, on a route that exists only where ACLs are on."""
    return replace(permission, needs_acl=True)


def both(first: Permission, second: Permission) -> Permission:
    return Permission(lambda call: first.holds(call) and second.holds(call), first.capabilities)


NODE_READ, NODE_WRITE = of_cluster("node", "read"), of_cluster("node", "write")
AGENT_READ, AGENT_WRITE = of_cluster("agent", "read"), of_cluster("agent", "write")
OPERATOR_READ, OPERATOR_WRITE = of_cluster("operator", "read"), of_cluster("operator", "write")
READ_JOB, SUBMIT_JOB = in_namespace("read-job"), in_namespace("submit-job")
_PURGE_JOB, _DEREGISTER_JOB = to_change_job("purge-job"), in_namespace("deregister-job")
STOP_JOB = Permission(
    lambda call: _PURGE_JOB.holds(call) or (_DEREGISTER_JOB.holds(call) and not call.flag("purge")),
    (*_DEREGISTER_JOB.capabilities, *_PURGE_JOB.capabilities),
)
READ_SERVICE = in_namespace("read-job", READ_SERVICES)
NODE_READ_OR_ITSELF = Permission(
    lambda call: call.rights.node_id == call.id or NODE_READ.holds(call), ("read-job",)
)
NODE_ITSELF = Permission(lambda call: call.rights.node_id == call.id or call.rights.is_management)
