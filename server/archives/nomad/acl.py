"""Policies, roles and tokens. Nobody comes out of the import with a right that Nomad did not give."""

from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.fsm.records.acl import DENY, JobAcl, Policy, Role, Token
from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.store.state import State
from corral.jobspec.acl_rules import read_rules
from corral.jobspec.decoding import Json
from corral.server.archives.nomad.logins import LoginImporter
from corral.server.archives.nomad.report import BadRecord, ImportReport, named
from corral.server.archives.nomad.values import RecordReader, unix_ns


class _Attachment(JobAcl, frozen=True):
    task: str = ""


class _NomadPolicy(Record, frozen=True):
    name: str
    description: str = ""
    rules: str = ""
    job_acl: _Attachment = field(default=_Attachment(), name="JobACL")
    create_index: Index = 0
    modify_index: Index = 0


class _Link(Record, frozen=True):
    id: str = ""
    name: str = ""


class _Role(Record, frozen=True):
    id: str
    name: str
    policies: tuple[_Link, ...] = ()
    description: str = ""
    create_index: Index = 0
    modify_index: Index = 0


class _NomadToken(Record, frozen=True):
    accessor_id: str
    secret_id: str
    name: str = ""
    type: str = ""
    policies: tuple[str, ...] = ()
    roles: tuple[_Link, ...] = ()
    is_global: bool = field(default=False, name="Global")
    expiration_ttl: Nanoseconds = field(default=0, name="ExpirationTTL")
    expiration_time: datetime | None = None
    create_time: datetime | None = None
    create_index: Index = 0
    modify_index: Index = 0


_POLICY, _ROLE, _TOKEN = RecordReader(_NomadPolicy), RecordReader(_Role), RecordReader(_NomadToken)


class AclImporter:
    """Collects the records, whose `add` methods raise BadRecord, and then joins them."""

    def __init__(self, report: ImportReport) -> None:
        self.bootstrap_index = 0
        self.logins = LoginImporter(report)
        self._report = report
        self._policies: list[Policy] = []
        self._roles: dict[str, Role] = {}
        self._tokens: list[_NomadToken] = []
        # Where a `deny` is lost, the policies that stood beside it would allow more than they did.
        self._lost_denials: set[str] = set()  # names of policies
        self._namespaces_of_lost_denials: set[str] = set()  # of the jobs that they were attached to

    def add_policy(self, raw: Json) -> None:
        read = _POLICY.read(raw)
        to, denies = read.job_acl, DENY in read.rules
        try:
            grants = tuple(each for each in read_rules(read.rules) if each.scope != "host_volume")
        except Refused:
            if denies:
                self._lost_denials.add(read.name)
                self._namespaces_of_lost_denials.add(to.namespace)
            raise BadRecord("corral cannot read its rules. Apply it to see why") from None
        job_acl = JobAcl(to.namespace, to.job_id, to.group) if to.namespace else None
        if to.task:
            job_acl = None
            if denies:
                self._namespaces_of_lost_denials.add(to.namespace)
            self._report.note(
                named("policy", read.name), "is detached from its task. Attach it to the task's group"
            )
        self._policies.append(
            Policy(
                read.name, read.description, read.rules, grants, job_acl, read.create_index, read.modify_index
            )
        )

    def add_role(self, raw: Json) -> None:
        read = _ROLE.read(raw)
        policies = tuple(each.name for each in read.policies)
        self._roles[read.id] = Role(
            read.id, read.name, policies, read.description, read.create_index, read.modify_index
        )

    def add_token(self, raw: Json) -> None:
        token = _TOKEN.read(raw)
        if not token.secret_id:
            raise BadRecord("it has no secret")
        self._tokens.append(token)

    def finish(self, state: State) -> None:
        for policy in self._policies:
            subject = named("policy", policy.name)
            if policy.job_acl and policy.job_acl.namespace in self._namespaces_of_lost_denials:
                policy = replace(policy, job_acl=None)
                self._report.note(subject, "is detached from its jobs, since a `deny` beside it is lost")
            if policy.name == "anonymous":
                self._report.note(subject, "gives its rights to every request that has no token, as in Nomad")
            state.policies.put(policy)
        lost = {("policy", name) for name in self._lost_denials}
        for role in self._roles.values():
            if not self._lost_denials.isdisjoint(role.policies):
                self._note_loss("role", role.name, role.policies)
                lost.add(("role", role.name))
                role = replace(role, policies=())
            state.roles.put(role)
        self.logins.finish(state, lost)
        for token in self._tokens:
            state.tokens.put(self._token(token))
        # A region that copies its ACLs from another has them without a bootstrap of its own.
        first_index = min((max(1, each.create_index) for each in self._tokens), default=0)
        state.bootstrap_index = self.bootstrap_index or first_index

    def _note_loss(self, noun: str, name: str, policies: tuple[str, ...]) -> None:
        self._report.note(
            named(noun, name),
            f"has lost its policies, {', '.join(map(quoted, policies))}, since one with a `deny` is left "
            f"out. Mend that one, and update the {noun}",
        )

    def _token(self, token: _NomadToken) -> Token:
        policies, roles = (
            token.policies,
            [self._roles[each.id] for each in token.roles if each.id in self._roles],
        )
        given = tuple(dict.fromkeys([*policies, *(name for role in roles for name in role.policies)]))
        if not self._lost_denials.isdisjoint(given):
            self._note_loss("token", token.accessor_id, given)
            policies, roles = (), []
        return Token(
            accessor_id=token.accessor_id,
            secret_id=token.secret_id,
            name=token.name,
            type="management" if token.type == "management" else "client",
            policies=policies,
            roles=tuple(each.id for each in roles),
            is_global=token.is_global,
            ttl_ns=token.expiration_ttl,
            expiry_ns=max(1, unix_ns(token.expiration_time)) if token.expiration_time else 0,
            create_time=unix_ns(token.create_time),
            create_index=token.create_index,
            modify_index=token.modify_index,
        )
