"""One request, as a server's handler sees it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from aiohttp import web

from corral.api.access.identity import denied, rights_of
from corral.api.access.introductions import Introduction
from corral.api.access.rights import EVERYTHING, Rights
from corral.api.access.signing import Signer
from corral.api.access.workloads import ClaimSettings
from corral.api.login.providers import Providers
from corral.api.pacing import Pacers
from corral.api.tunnels import Tunnels
from corral.config.tls import Tls
from corral.fsm.commands import Command, Receipt, Refused
from corral.fsm.records.base import Record
from corral.fsm.records.job import JobKey
from corral.fsm.records.namespace import DEFAULT_NAMESPACE
from corral.jobspec.findings import invalid
from corral.server.server import Server
from corral.web.bodies import body_chunks, parsed_body
from corral.web.call import BaseCall
from corral.web.headers import REHEARSAL_HEADER, TASK_API_HEADER, secret_in

ALL_NAMESPACES = "*"

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class AccessSettings:
    """The settings that decide which callers a server accepts."""

    join_key: str | None = None
    acl: bool = False
    allowed_hosts: tuple[str, ...] = ()
    bootstrap_reset_file: Path | None = None
    tls: Tls | None = None
    # Turns `acl` on in a cluster that has bootstrapped it, so that one forgotten flag opens nothing.
    acl_follows_state: bool = False
    audits_without_acl: bool = False
    claims: ClaimSettings = field(default_factory=ClaimSettings)


@dataclass(frozen=True, slots=True)
class Permission:
    """What a route asks of its caller. `corral.api.permissions` has the usual ones."""

    holds: Callable[["Call"], bool]
    capabilities: tuple[str, ...] = ()  # any of which is needed in each namespace that the request touches
    takes_token: bool = True
    needs_acl: bool = False
    takes_any_cluster: bool = False  # even a request that is meant for another


class Call(BaseCall):
    """A request to a server, with what its caller may do. Its methods raise Refused."""

    __slots__ = (
        "_is_current",
        "access",
        "audit",
        "handshake_secret",
        "has_audit_line",
        "introduction",
        "namespace",
        "pacers",
        "permission",
        "providers",
        "rights",
        "server",
        "signer",
        "subjects",
        "tunnels",
    )

    def __init__(
        self,
        server: Server,
        access: AccessSettings,
        request: web.BaseRequest,
        permission: Permission,
        path_id: str,
        pacers: Pacers | None = None,
        tunnels: Tunnels | None = None,
        signer: Signer | None = None,
        providers: Providers | None = None,
    ) -> None:
        super().__init__(request, path_id)
        self.server = server
        self.access = access
        self.pacers = pacers or Pacers()
        self.tunnels = tunnels or Tunnels(server)
        self.signer = signer or Signer(server)
        self.providers = providers or Providers(server.clock)
        self.permission = permission
        self.handshake_secret: str | None = None  # the token in a WebSocket's first message
        self.introduction: Introduction | None = None  # if a node sent one in place of the join key
        self.namespace = self.query.get("namespace") or DEFAULT_NAMESPACE
        self._follow_state()
        self.rights = Rights() if self.access.acl else EVERYTHING
        self.subjects: list[Record] = []  # what the audit log names: its commands, or a job that was refused
        self.audit: Callable[[Call, int], None] | None = None
        self.has_audit_line = self._is_current = False

    def tell_audit(self, status: int) -> None:
        """Notes an outcome that comes before the reply's."""
        if self.audit:
            self.audit(self, status)

    def _follow_state(self) -> None:
        if self.access.acl_follows_state and not self.access.acl and self.server.state.bootstrap_index:
            self.access = replace(self.access, acl=True)

    @property
    def is_judged_by_token(self) -> bool:
        return (self.access.acl and self.permission.takes_token) or TASK_API_HEADER in self.request.headers

    @property
    def secret(self) -> str:
        return self.handshake_secret or secret_in(self.request.headers)

    @property
    def is_rehearsal(self) -> bool:
        return REHEARSAL_HEADER in self.request.headers

    def authorize(self) -> None:
        """Raises Refused unless the caller has the permission now. Call it again after each wait."""
        self._follow_state()
        if self.is_judged_by_token:
            state, now_ns = self.server.state, self.server.clock.time_ns()
            self.rights = rights_of(state, self.secret, now_ns, node_id=self.id, alloc_id=self.text("alloc"))
            if TASK_API_HEADER in self.request.headers and not (self.rights.workload or self.rights.token):
                raise denied()
            if not self.access.acl:
                self.rights = Rights(
                    is_management=True, token=self.rights.token, workload=self.rights.workload
                )
        if not self.permission.holds(self):
            raise denied()

    def may_use(self, namespace: str) -> bool:
        return self.rights.allows("namespace", *self.permission.capabilities, name=namespace)

    def require_use_of(self, namespace: str) -> None:
        if not self.may_use(namespace):
            raise denied()

    def lists(self, namespace: str) -> bool:
        """Whether a list shows this namespace: it was asked for, and the caller may see it."""
        is_asked_for = self.namespace in (ALL_NAMESPACES, namespace)
        return is_asked_for and (self.rights.is_management or self.may_use(namespace))

    async def catch_up(self, *, even_if_stale: bool = False) -> None:
        """Waits until this server has every write from before the request, unless `?stale` does without."""
        if not self._is_current and (even_if_stale or not self.flag("stale", bare=True)):
            await self.server.read_barrier()
            self._is_current = True
            self.pacers.caught_up.set()
            if self.access.acl_follows_state:  # it may only now have learnt of the bootstrap
                self.authorize()

    async def write(self, command: Command) -> Receipt:
        """Carries a command out for the caller."""
        self.subjects = [command]
        return await self.server.write(command)

    async def write_judged(self, judge: Callable[[], Command]) -> Receipt:
        """Carries out what `judge` makes of the current state. The leader needs no round trip for that."""

        async def judged() -> Command:
            await self.catch_up(even_if_stale=True)
            self.subjects = [command := judge()]
            return command

        if not self._is_current and self.server.leads_with_all_applied:
            try:
                self.authorize()
                self.subjects = [command := judge()]
            except Refused:
                pass  # nothing would prove that it was judged by the current state
            else:
                return await self.server.write_as_leader(command, judged)
        return await self.server.write(await judged())

    def refuse_flag(self, name: str) -> None:
        """Refuses a flag that is set, where that would change Nomad's answer and so cannot be ignored."""
        if self.flag(name):
            raise invalid(f"corral does not support ?{name}=")

    def refuse_filter(self) -> None:
        if self.text("filter"):
            raise invalid("Invalid filter: ?filter= applies only to routes that give a list")

    @property
    def job_key(self) -> JobKey:
        return self.namespace, self.id

    async def body(self, parse: Callable[[bytes], T]) -> T:
        """Returns `parse` of the body. It may run in a thread, so it must not touch the server."""
        parsed = await parsed_body(self.request, parse)
        self.authorize()  # a body can take minutes to arrive
        return parsed

    async def stream(self, limit: int) -> AsyncIterator[bytes]:
        async for chunk in body_chunks(self.request, limit):
            yield chunk
        self.authorize()


Handler = Callable[[Call], Awaitable[web.StreamResponse]]


@dataclass(frozen=True, slots=True)
class Filtering:
    """Marks a handler that deals with `?filter=` itself. For any other, that parameter is refused."""

    handle: Handler

    def __call__(self, call: Call) -> Awaitable[web.StreamResponse]:
        return self.handle(call)
