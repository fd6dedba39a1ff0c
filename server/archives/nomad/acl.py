"""Policies, roles and tokens. Nobody comes out of the import with a right that Nomad did not give."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from msgspec import field
from msgspec.structs import replace

from corral.config.wording import quoted
from corral.fsm.commands import Refused
from corral.fsm.records.acl import DENY, Grant, JobAcl, Policy, Role, Token
from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.records.login import BindingRule
from corral.fsm.store.state import State
from corral.jobspec.acl_rules import read_rules
from corral.jobspec.decoding import Json
from corral.server.archives.nomad.logins import LoginImporter
from corral.server.archives.nomad.report import BadRecord, ImportReport, named
from corral.server.archives.nomad.values import RecordReader, unix_ns

_NAMED_SCOPES = "namespace", "variables", "node_pool", "host_volume"


class _NomadPolicy(Record, frozen=True):
    name: str
    description: str = ""
    rules: str = ""
    job_acl: JobAcl = field(default=JobAcl(), name="JobACL")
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
        self._left_out: dict[str, _NomadPolicy] = {}
        self._with_globs: set[str] = set()  # names of policies

    def add_policy(self, raw: Json) -> None:
        read = _POLICY.read(raw)
        try:
            grants = read_rules(read.rules)
        except Refused:
            self._left_out[read.name] = read
            raise BadRecord("corral cannot read its rules. Apply it to see why") from None
        if any(map(_has_glob, grants)):
            self._with_globs.add(read.name)
        self._note_differences(read.name, grants)
        stored = tuple(each for each in grants if each.scope != "host_volume")  # as the API stores them
        job_acl = read.job_acl if read.job_acl.namespace else None
        self._policies.append(
            Policy(
                read.name, read.description, read.rules, stored, job_acl, read.create_index, read.modify_index
            )
        )

    def _note_differences(self, name: str, grants: tuple[Grant, ...]) -> None:
        subject = named("policy", name)
        if name == "anonymous":
            self._report.note(subject, "gives its rights to every request that has no token, as in Nomad")
        of_operator = {each for grant in grants if grant.scope == "operator" for each in grant.capabilities}
        if "write" in of_operator and of_operator.isdisjoint({"snapshot-save", DENY}):
            self._report.note(
                subject, "allows no snapshot, until `operator` has the capability snapshot-save"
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
        unsafe = self._namespaces_whose_jobs_might_gain()
        for policy in self._policies:
            if policy.job_acl and policy.job_acl.namespace in unsafe:
                policy = replace(policy, job_acl=None)
                self._report.note(
                    named("policy", policy.name),
                    "is detached from its jobs, since a policy that may have limited it is left out",
                )
            state.policies.put(policy)
        for role in self._roles.values():
            if self._might_gain(role.policies):
                self._note_loss("role", role.name, role.policies)
                role = replace(role, policies=())
            state.roles.put(role)
        self.logins.finish(state, lambda rules: self._might_gain(self._bound_by(rules)))
        for token in self._tokens:
            state.tokens.put(self._token(token))
        # A region that copies its ACLs from another has them without a bootstrap of its own.
        first_index = min((max(1, each.create_index) for each in self._tokens), default=0)
        state.bootstrap_index = self.bootstrap_index or first_index

    def _might_gain(self, policies: Collection[str]) -> bool:
        """Whether these policies might allow more together than in Nomad, because one of them is left out.

        It may have held a `deny`. Or its rule for "prod" may have hidden another's for "*", since of the
        rules that match a name only the closest count.
        """
        lost = [self._left_out[name] for name in policies if name in self._left_out]
        has_glob = not self._with_globs.isdisjoint(policies)
        return any(has_glob or DENY in each.rules for each in lost)

    def _namespaces_whose_jobs_might_gain(self) -> set[str]:
        attached: defaultdict[str, list[str]] = defaultdict(list)
        policies: list[Policy | _NomadPolicy] = [*self._policies, *self._left_out.values()]
        for policy in policies:
            if policy.job_acl:
                attached[policy.job_acl.namespace].append(policy.name)
        return {namespace for namespace, names in attached.items() if self._might_gain(names)}

    def _bound_by(self, rules: Collection[BindingRule]) -> set[str]:
        """Returns the names of all the policies that a login by these rules may get."""
        if any("${" in rule.bind_name for rule in rules):
            return {*self._left_out, *(each.name for each in self._policies)}
        roles = {rule.bind_name for rule in rules if rule.bind_type == "role"}
        of_roles = (name for role in self._roles.values() if role.name in roles for name in role.policies)
        return {*of_roles, *(rule.bind_name for rule in rules if rule.bind_type == "policy")}

    def _note_loss(self, noun: str, name: str, policies: tuple[str, ...]) -> None:
        self._report.note(
            named(noun, name),
            f"has lost its policies, {', '.join(map(quoted, policies))}, since one that may have limited the "
            f"others is left out. Mend that one, and update the {noun}",
        )

    def _token(self, token: _NomadToken) -> Token:
        policies = token.policies
        roles = [self._roles[each.id] for each in token.roles if each.id in self._roles]
        given = tuple(dict.fromkeys([*policies, *(name for role in roles for name in role.policies)]))
        if self._might_gain(given):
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


def _has_glob(grant: Grant) -> bool:
    pattern = grant.name + grant.path if grant.scope == "variables" else grant.name
    return grant.scope in _NAMED_SCOPES and "*" in pattern
