"""Who a caller is, and what one that is tied to a Unix user may do with a job."""

from corral.api.access.rights import Rights
from corral.api.call import Call
from corral.fsm.levels import SHARE_LEVEL
from corral.fsm.records.job import Job
from corral.jobspec.validate.unix_user import require_runs_as, user_fault
from corral.web.headers import USER_HEADER


def check_may_act_as(rights: Rights, job: Job | None) -> None:
    """Raises Refused if the caller is tied to a user, and the job could run as another."""
    if rights.unix_user and job:
        require_runs_as(job, rights.unix_user)


def submitter_of(call: Call) -> str:
    """Names the caller by its token. Without one, it is who the client says, which nothing proves."""
    state, rights = call.server.state, call.rights
    if state.feature_level < SHARE_LEVEL:
        return ""
    if token := rights.token:
        method = state.auth_methods.get(token.auth_method)
        shares_its_name = method is not None and "value." not in method.token_name_format
        return (
            token.unix_user
            or (shares_its_name and token.subject)
            or token.name
            or f"token {token.accessor_id[:8]}"
        )
    if rights.workload:
        alloc = state.allocs.get(rights.workload.alloc_id)
        return rights.unix_user or (alloc.job.submitter if alloc else "")
    said = call.request.headers.get(USER_HEADER, "")
    return "" if user_fault(said) else said
