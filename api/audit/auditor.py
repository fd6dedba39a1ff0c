"""Gives each request that needs one its line, once."""

from aiohttp import web

from corral.api.audit.entries import FORBIDDEN, entry_of, is_audited
from corral.api.audit.log import AuditLog
from corral.api.call import AccessSettings, Call
from corral.fsm.records.base import SECOND
from corral.server.server import Server

_OVERLOADED = 429  # it did nothing


class Auditor:
    def __init__(self, server: Server, access: AccessSettings, log: AuditLog | None) -> None:
        self._server, self._access, self._log = server, access, log

    def note(self, request: web.BaseRequest, route_path: str, call: Call | None, status: int) -> None:
        """A request has no `call` if it was refused before its route was known."""
        if self._log is None or status == _OVERLOADED or not self._is_on():
            return
        if call is None:
            if status != FORBIDDEN:
                return
        elif call.has_audit_line or not is_audited(call, route_path, status):
            return
        else:
            call.has_audit_line = True
        now_ns = self._server.clock.time_ns()
        entry = entry_of(self._server.state, request, call, status, now_ns)
        self._log.write(entry, now_ns / SECOND, is_stranger=status >= 400 and "Caller" not in entry)

    def _is_on(self) -> bool:
        access = self._access
        has_acls = access.acl or (access.acl_follows_state and self._server.state.bootstrap_index)
        return bool(has_acls or access.audits_without_acl)
