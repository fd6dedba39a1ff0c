"""ACL policies, roles and tokens."""

from typing import Annotated, Literal

from corral.fsm.levels import LOGIN_LEVEL, WORKLOAD_IDENTITY_LEVEL, since
from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.records.secret import SealedSecret, SecretDigest, digest_of

Scope = Literal["namespace", "variables", "node_pool", "node", "agent", "operator", "host_volume"]
DENY = "deny"


class Grant(Record, frozen=True):
    """One rule of a policy, with its shorthand spelt out."""

    scope: Scope
    capabilities: tuple[str, ...]
    name: str = "*"  # a glob of namespaces, node pools or host volumes
    path: str = "*"  # a glob of variables


class JobAcl(Record, frozen=True):
    """The work whose identities and templates have a policy. An empty field stands for any."""

    namespace: str = ""
    job_id: str = ""
    group: str = ""
    task: Annotated[str, since(WORKLOAD_IDENTITY_LEVEL)] = ""


class Policy(Record, frozen=True):
    name: str
    description: str = ""
    rules: str = ""  # as they were written
    grants: tuple[Grant, ...] = ()  # for servers of the first release; later ones read the rules
    job_acl: JobAcl | None = None
    create_index: Index = 0
    modify_index: Index = 0


class Role(Record, frozen=True):
    id: str
    name: str
    policies: tuple[str, ...] = ()
    description: str = ""
    create_index: Index = 0
    modify_index: Index = 0


class Token(Record, frozen=True):
    accessor_id: str
    secret_id: str
    name: str = ""
    type: Literal["management", "client"] = "client"
    policies: tuple[str, ...] = ()
    is_global: bool = False  # it means nothing with one region, but clients expect it back
    ttl_ns: Nanoseconds = 0
    expiry_ns: Nanoseconds = 0  # 0 for never
    create_time: Nanoseconds = 0
    create_index: Index = 0
    modify_index: Index = 0
    secret_digest: SecretDigest = b""
    sealed: SealedSecret = None
    unix_user: Annotated[str, since(2)] = ""  # as which all that it submits runs
    roles: Annotated[tuple[str, ...], since(LOGIN_LEVEL)] = ()  # ids, some of which may be gone
    # Of a token that a login made: the method, and the `sub` claim.
    auth_method: Annotated[str, since(LOGIN_LEVEL)] = ""
    subject: Annotated[str, since(LOGIN_LEVEL)] = ""

    @property
    def digest(self) -> bytes:
        return self.secret_digest or digest_of(self.secret_id)

    def has_expired(self, now_ns: int) -> bool:
        return 0 < self.expiry_ns <= now_ns

    def __repr__(self) -> str:
        return f"Token({self.accessor_id!r})"  # so that no log or traceback can show the secret


class OneTimeToken(Record, frozen=True):
    """Stands for a token in a URL: its secret can be exchanged for the token's, once."""

    accessor_id: str
    digest: bytes
    expiry_ns: Nanoseconds
    create_index: Index = 0
    modify_index: Index = 0

    def has_expired(self, now_ns: int) -> bool:
        return self.expiry_ns <= now_ns
