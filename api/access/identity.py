"""Finds out who holds a secret: a token's owner, a task, or a node's agent, perhaps for an allocation."""

import hmac
from collections.abc import Iterable, Sequence

from corral.api.access.rights import Rights
from corral.api.access.workloads import Workload, workload_of
from corral.fsm.commands import Refused
from corral.fsm.records.acl import Grant, JobAcl, Policy
from corral.fsm.records.allocation import Allocation
from corral.fsm.records.secret import digest_of
from corral.fsm.records.variable import VariableKey
from corral.fsm.store.state import State
from corral.jobspec.acl_rules import grants_of

ANONYMOUS = "anonymous"


def denied(cause: str = "") -> Refused:
    """Clients match on the start of its text."""
    return Refused("forbidden", f"Permission denied: {cause}" if cause else "Permission denied")


def rights_of(state: State, secret: str, now_ns: int, *, node_id: str, alloc_id: str) -> Rights:
    """Returns what the holder of a secret may do, or raises Refused.

    The ids are those that the request names, and that a node's secret might vouch for.
    """
    policies = state.policies
    if not secret:
        return Rights(_grants(filter(None, [policies.get(ANONYMOUS)])))
    digest = digest_of(secret)
    if token := state.token_with(digest):
        if token.has_expired(now_ns):
            raise denied("ACL token expired")
        own = filter(None, map(policies.get, state.policy_names_of(token)))
        return Rights(_grants(own), token.type == "management", token, unix_user=token.unix_user)
    if workload := workload_of(state, secret):
        if workload.is_over(state, now_ns):
            raise denied("the identity has expired, or its allocation has ended")
        return _rights_of_task(state, workload)
    alloc = state.allocs.get(alloc_id)
    node = state.nodes.get(alloc.node_id if alloc else node_id)
    if (
        node is None
        or not hmac.compare_digest(digest, node.digest)
        or (alloc and alloc.ended and not alloc.is_disconnected)
    ):
        raise denied()
    return _rights_of_alloc(state, alloc) if alloc else Rights(node_id=node.id)


def policies_of(state: State, workload: Workload) -> list[Policy]:
    alloc = state.allocs.get(workload.alloc_id)
    return _attached(state, alloc, [workload.task]) if alloc else []


def _rights_of_task(state: State, workload: Workload) -> Rights:
    alloc = state.allocs.by_id[workload.alloc_id]
    return Rights(
        _grants(policies_of(state, workload)),
        own_variables=_own_variables(alloc, [workload.task]),
        own_namespace=alloc.job.namespace,
        workload=workload,
        unix_user=alloc.job.unix_user,  # or a task could submit what its submitter may not
    )


def _rights_of_alloc(state: State, alloc: Allocation) -> Rights:
    tasks = [task.name for task in alloc.task_group.tasks]  # whose templates share their queries
    # The node is given only what templates can use, whatever else the policy holds.
    readable = (
        Grant("variables", tuple({*g.capabilities} - {"write", "destroy"}), g.name, g.path)
        for g in _grants(_attached(state, alloc, tasks))
        if g.scope == "variables"
    )
    return Rights(
        tuple(readable), own_variables=_own_variables(alloc, tasks), own_namespace=alloc.job.namespace
    )


def _own_variables(alloc: Allocation, tasks: Sequence[str]) -> frozenset[VariableKey]:
    of_job = f"nomad/jobs/{alloc.job.parent_id or alloc.job.id}"
    paths = "nomad/jobs", of_job, f"{of_job}/{alloc.group}", *(f"{of_job}/{alloc.group}/{t}" for t in tasks)
    return frozenset((alloc.job.namespace, path) for path in paths)


def _attached(state: State, alloc: Allocation, tasks: Sequence[str]) -> list[Policy]:
    namespace, job_id = alloc.job.namespace, alloc.job.parent_id or alloc.job.id
    covering = {JobAcl(namespace), JobAcl(namespace, job_id)}
    covering.update(JobAcl(namespace, job_id, alloc.group, task) for task in ("", *tasks))
    return [policy for policy in state.policies.values() if policy.job_acl in covering]


def _grants(policies: Iterable[Policy]) -> tuple[Grant, ...]:
    return tuple(grant for policy in policies for grant in grants_of(policy))
