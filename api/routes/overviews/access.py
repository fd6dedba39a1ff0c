"""What the caller may do, so that the page asks for and offers only that."""

from collections.abc import Callable
from hashlib import sha256

from aiohttp import web

from corral.api.access.rights import Rights
from corral.api.access.volumes import VOLUME_READERS, check_may_mount
from corral.api.call import Call
from corral.api.events.subscription import may_follow_any
from corral.api.permissions import NODE_READ, NODE_WRITE
from corral.api.users import check_may_act_as
from corral.fsm.commands import Refused
from corral.fsm.records.job import Job
from corral.web.replies import HttpError, json_reply

_TO_EDIT = "plan-job", "register-job"
_WITHIN_SUBMIT = (
    *_TO_EDIT, "parse-job", "scale-job", "purge-job", "revert-job", "promote-deployment", "fail-deployment",
)  # fmt: skip
# Each is what a route asks for, with the other capabilities that it takes instead.
_OF_A_NAMESPACE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("submit-job", "dispatch-job", "alloc-lifecycle", "read-logs", "read-fs"), ()),
    **dict.fromkeys(_WITHIN_SUBMIT, ("submit-job",)),
    "deregister-job": ("purge-job", "submit-job"),
    "force-periodic-job": ("dispatch-job", "submit-job"),
}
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
            "SubmitsJobs": rights.allows_somewhere("namespace", "submit-job", *_TO_EDIT),
            "Nodes": NODE_READ.holds(call),
            "WritesNodes": NODE_WRITE.holds(call),
            "Volumes": rights.allows_somewhere("namespace", *VOLUME_READERS),
            "Variables": rights.allows_somewhere("variables", *_OF_A_VARIABLE),
            "WritesVariables": rights.allows_somewhere("variables", "write"),
            "Events": may_follow_any(call),
            "HasLeader": call.server.raft.leader is not None,
            "Index": call.server.state.index,
        }
    )


async def access_to_variable(call: Call) -> web.Response:
    """Lists what the caller may do with the variable at `?path`, whether or not there is one."""
    key = call.namespace, call.text("path")
    return json_reply([each for each in _OF_A_VARIABLE if call.rights.allows_variable(key, each)])


async def namespaces_to_submit_in(call: Call) -> web.Response:
    """Gives the caller's capabilities in each namespace where it may plan or register a job."""
    given = ((name, _capabilities_in(call.rights, name)) for name in call.server.state.namespaces)
    return json_reply({name: own for name, own in given if any(each in own for each in _TO_EDIT)})


def capabilities_on(call: Call, job: Job) -> list[str]:
    """Lists the capabilities in a job's namespace, "act-as" for its users, and "mount" for its volumes."""
    checks = {"act-as": check_may_act_as, "mount": check_may_mount}
    passed = [name for name, check in checks.items() if _passes(check, call.rights, job)]
    return _capabilities_in(call.rights, job.namespace) + passed


def may_revert_to(call: Call, job: Job) -> bool:
    return {"revert-job", "act-as", "mount"}.issubset(capabilities_on(call, job))


def _capabilities_in(rights: Rights, namespace: str) -> list[str]:
    return [
        each
        for each, others in _OF_A_NAMESPACE.items()
        if rights.allows("namespace", each, *others, name=namespace)
    ]


def _passes(check: Callable[[Rights, Job], None], rights: Rights, job: Job) -> bool:
    try:
        check(rights, job)
    except (Refused, HttpError):
        return False
    return True


def may_read(call: Call, job: Job) -> bool:
    return call.rights.allows("namespace", "read-job", name=job.namespace)
