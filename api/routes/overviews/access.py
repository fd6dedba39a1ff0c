"""What the caller may do, so that the page asks for and offers only that."""

from hashlib import sha256

from aiohttp import web

from corral.api.access.volumes import VOLUME_READERS
from corral.api.call import Call
from corral.api.events.subscription import may_follow_any
from corral.api.permissions import NODE_READ, NODE_WRITE
from corral.api.users import check_may_act_as
from corral.fsm.commands import Refused
from corral.fsm.records.job import Job
from corral.web.replies import json_reply

_OF_A_NAMESPACE = (
    "list-jobs", "read-job", "submit-job", "scale-job", "dispatch-job", "alloc-lifecycle",
    "read-logs", "read-fs",
)  # fmt: skip
_OF_A_VARIABLE = "list", "read", "write", "destroy"


async def access(call: Call) -> web.Response:
    """Says what the caller may do in some namespace. `Rights` changes whenever any of its rights do."""
    rights = call.rights
    # Sorted, so that servers behind one name agree on it.
    grants = sorted((each.scope, each.name, each.path, sorted(each.capabilities)) for each in rights.grants)
    given = repr((rights.is_management, rights.unix_user, grants))
    return json_reply(
        {
            "ACLEnabled": call.access.acl,
            "TokenName": rights.token.name if rights.token else "",
            "Rights": sha256(given.encode(errors="replace")).hexdigest()[:16],
            "Jobs": rights.allows_somewhere("namespace", "list-jobs"),
            "ReadsJobs": rights.allows_somewhere("namespace", "read-job"),
            "SubmitsJobs": rights.allows_somewhere("namespace", "submit-job"),
            "Nodes": NODE_READ.holds(call),
            "WritesNodes": NODE_WRITE.holds(call),
            "Volumes": rights.allows_somewhere("namespace", *VOLUME_READERS),
            "Variables": rights.allows_somewhere("variables", *_OF_A_VARIABLE),
            "WritesVariables": rights.allows_somewhere("variables", "write"),
            "Events": may_follow_any(call),
            "Index": call.server.state.index,
        }
    )


async def access_to_variable(call: Call) -> web.Response:
    """Lists what the caller may do with the variable at `?path`, whether or not there is one."""
    key = call.namespace, call.text("path")
    return json_reply([each for each in _OF_A_VARIABLE if call.rights.allows_variable(key, each)])


async def namespaces_to_submit_in(call: Call) -> web.Response:
    names = call.server.state.namespaces
    return json_reply([each for each in names if call.rights.allows("namespace", "submit-job", name=each)])


def capabilities_on(call: Call, job: Job) -> list[str]:
    """Lists the caller's capabilities in a job's namespace, and "act-as" unless it is another user's job."""
    given = [each for each in _OF_A_NAMESPACE if call.rights.allows("namespace", each, name=job.namespace)]
    try:
        check_may_act_as(call.rights, job)
    except Refused:
        return given
    return [*given, "act-as"]


def may_read(call: Call, job: Job) -> bool:
    return call.rights.allows("namespace", "read-job", name=job.namespace)
