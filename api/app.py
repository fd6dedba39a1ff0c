"""A server's HTTP application: it finds a request's route, admits its caller, and runs the handler."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from aiohttp import web

from corral.api.access.cluster import check_cluster, cluster_header
from corral.api.access.signing import Signer
from corral.api.admission import FULL, Admission, must_wait
from corral.api.audit.auditor import Auditor
from corral.api.audit.entries import UNANSWERED
from corral.api.audit.log import AuditLog
from corral.api.call import AccessSettings, Call, Filtering, Permission
from corral.api.login.providers import Providers
from corral.api.pacing import Pacers
from corral.api.parameters import check_parameters
from corral.api.revocation import Revocation
from corral.api.routes.table import ROUTER
from corral.api.tunnels import Tunnels
from corral.config.values import Address
from corral.fsm.commands import Refused
from corral.fsm.levels import FEATURE_LEVEL
from corral.jobspec.findings import invalid
from corral.server.errors import Busy, Unavailable
from corral.server.server import Server
from corral.web.headers import LEVEL_HEADER
from corral.web.origins import check_origin
from corral.web.replies import HttpError, compress, error_reply, text_reply
from corral.web.router import Route
from corral.web.serving import serving


@asynccontextmanager
async def serve_http(
    server: Server,
    *,
    host: str,
    port: int,
    access: AccessSettings | None = None,
    audit: AuditLog | None = None,
) -> AsyncIterator[int]:
    """Serves the API while the block lasts, and yields the port. Raises OSError if it cannot bind."""
    access, revocation = access or AccessSettings(), Revocation(server)
    api = _ServerApi(server, access, revocation, audit)
    https = access.tls.https if access.tls else None
    async with serving(api.answer, host, port, https, shed=api.shed) as bound:
        server.http_address = str(Address(host, bound))
        revoking = asyncio.create_task(revocation.run(has_acls=access.acl or access.acl_follows_state))
        try:
            yield bound
        finally:
            revoking.cancel()


class _ServerApi:
    def __init__(
        self, server: Server, access: AccessSettings, revocation: Revocation, audit: AuditLog | None
    ) -> None:
        self._auditor = Auditor(server, access, audit)
        self._server, self._access, self._revocation = server, access, revocation
        self._admission = Admission(server.clock, lambda: server.writes_under_way)
        self._pacers, self._signer = Pacers(), Signer(server)
        self._providers = Providers(server.clock)
        self._tunnels = Tunnels(server, access.tls, access.join_key)

    def shed(self, method: str, raw_path: str) -> str:
        """Says why a write would be refused for overload, if it would."""
        if not self._admission.is_full or method not in ("PUT", "POST", "DELETE"):
            return ""
        try:
            route, _ = ROUTER.find(method, raw_path)
        except HttpError:
            return ""
        return FULL if must_wait(route.method, route.path) else ""

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        call, route_path = None, ""
        reply: web.StreamResponse | None = None
        try:
            check_origin(request, self._access.allowed_hosts)
            route, path_id = ROUTER.find(request.method, request.rel_url.raw_path)
            call = Call(
                self._server, self._access, request, route.permission, path_id,
                self._pacers, self._tunnels, self._signer, self._providers,
            )  # fmt: skip
            route_path = route.path
            call.audit = partial(self._auditor.note, request, route_path)
            reply = await self._route(route, call)
        except (HttpError, Refused) as error:
            reply = error_reply(request, error)
        except Unavailable as error:
            reply = text_reply(503, str(error))
        except Busy as error:
            reply = text_reply(429, str(error), {"Retry-After": "1"})
        finally:  # also if the caller has left, since what it wrote may stand
            self._auditor.note(request, route_path, call, UNANSWERED if reply is None else reply.status)
        if not reply.prepared:
            reply.headers.update(cluster_header(self._server, request))
            compress(request, reply)
        return reply

    async def _route(self, route: Route[Call, Permission], call: Call) -> web.StreamResponse:
        request = call.request
        if not route.permission.takes_any_cluster:
            check_cluster(self._server, request)
        if must_wait(route.method, route.path):
            await self._admission.enter()
        await _admit(call)
        if call.is_rehearsal:
            return web.Response(status=204, headers={LEVEL_HEADER: str(FEATURE_LEVEL)})
        if not isinstance(route.handler, Filtering):
            call.refuse_filter()
        if not (call.is_judged_by_token and request.method == "GET"):
            return await route.handler(call)
        async with self._revocation.guarding(call):
            return await route.handler(call)


async def _admit(call: Call) -> None:
    if call.permission.needs_acl and not call.access.acl:
        raise invalid("ACL support disabled: start the servers with --acl")
    is_write = call.request.method != "GET"
    if call.is_judged_by_token:  # which may just have been made, or revoked, through another server
        await call.catch_up(even_if_stale=is_write)
    elif call.access.acl_follows_state and is_write and not call.pacers.caught_up.is_set():
        await call.catch_up(even_if_stale=True)  # or a server that has just started would not know of ACLs
    call.authorize()
    if call.query:
        check_parameters(call)
