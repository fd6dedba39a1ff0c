"""Single sign-on: the auth methods that vouch for a user, and the binding rules that give rights."""

from collections.abc import Mapping
from typing import Literal

from msgspec import field

from corral.fsm.records.base import Index, Nanoseconds, Record
from corral.fsm.records.secret import SealedSecret

MethodType = Literal["JWT", "OIDC"]
BindType = Literal["role", "policy", "management"]

DEFAULT_NAME_FORMAT = "${auth_method_type}-${auth_method_name}"


class AuthConfig(Record, frozen=True):
    """Whom a method trusts, and which claims it reads."""

    public_keys: tuple[str, ...] = field(default=(), name="JWTValidationPubKeys")
    jwks_url: str = field(default="", name="JWKSURL")
    jwks_ca: str = field(default="", name="JWKSCACert")
    discovery_url: str = field(default="", name="OIDCDiscoveryURL")
    discovery_ca_pem: tuple[str, ...] = ()
    client_id: str = field(default="", name="OIDCClientID")
    uses_pkce: bool = field(default=False, name="OIDCEnablePKCE")
    skips_user_info: bool = field(default=False, name="OIDCDisableUserInfo")
    scopes: tuple[str, ...] = field(default=(), name="OIDCScopes")
    redirect_uris: tuple[str, ...] = field(default=(), name="AllowedRedirectURIs")
    bound_audiences: tuple[str, ...] = ()
    bound_issuer: tuple[str, ...] = ()
    signing_algs: tuple[str, ...] = ()
    claim_mappings: Mapping[str, str] = {}  # claim -> its name under `value`
    list_claim_mappings: Mapping[str, str] = {}  # and under `list`


class Leeways(Record, frozen=True):
    """How far the times in a JWT may be off. 0 stands for the default."""

    expiration_leeway: Nanoseconds = 0
    not_before_leeway: Nanoseconds = 0
    clock_skew_leeway: Nanoseconds = 0


class AuthMethod(Record, frozen=True):
    name: str
    type: MethodType
    max_token_ttl: Nanoseconds
    config: AuthConfig
    leeways: Leeways = Leeways()
    token_locality: Literal["local", "global"] = "local"
    token_name_format: str = DEFAULT_NAME_FORMAT
    is_default: bool = False
    client_secret: str = ""
    has_client_secret: bool = False
    sealed: SealedSecret = None  # the client secret
    create_time: Nanoseconds = 0
    modify_time: Nanoseconds = 0
    create_index: Index = 0
    modify_index: Index = 0

    def __repr__(self) -> str:
        return f"AuthMethod({self.name!r})"  # so that no log or traceback can show the secret


class BindingRule(Record, frozen=True):
    id: str
    auth_method: str
    bind_type: BindType
    bind_name: str = ""
    selector: str = ""
    description: str = ""
    create_time: Nanoseconds = 0
    modify_time: Nanoseconds = 0
    create_index: Index = 0
    modify_index: Index = 0
