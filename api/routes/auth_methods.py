"""Auth methods, which say whose word on a user the cluster takes."""

import asyncio
import ssl
from typing import Any, Literal

from aiohttp import web
from msgspec import field
from msgspec.structs import replace

from corral.api.call import Call
from corral.api.durations import duration_ns
from corral.api.login.bindings import METHOD_VARIABLES, template_fault
from corral.api.login.discovery import WELL_KNOWN, url_fault
from corral.api.login.jwts import ALGORITHMS, MAX_KEYS, public_key
from corral.api.login.providers import trusting
from corral.api.openapi.bodies import takes
from corral.api.pages import list_by_name
from corral.api.reads import NotFound, Reading, whole_table
from corral.api.routes.acl import name_fault
from corral.api.views.acl import REDACTED, auth_method_stub, auth_method_view
from corral.api.views.fields import stamped
from corral.config.wording import quoted
from corral.fsm.commands import DeleteAuthMethod, PutAuthMethod
from corral.fsm.records.base import HOUR, MINUTE, Record
from corral.fsm.records.login import AuthConfig, AuthMethod, Leeways, MethodType
from corral.fsm.store.state import State
from corral.jobspec.decoding import Decoder
from corral.jobspec.findings import Findings, invalid
from corral.web.replies import json_reply, write_reply

MAX_METHOD_BYTES = 256 * 2**10


class _ConfigRequest(AuthConfig, frozen=True):
    client_secret: str = field(default="", name="OIDCClientSecret")
    client_assertion: Any = field(default=None, name="OIDCClientAssertion")
    verbose_logging: bool = False
    expiration_leeway: int | str = 0
    not_before_leeway: int | str = 0
    clock_skew_leeway: int | str = 0


class _MethodRequest(Record, frozen=True):
    name: str = ""
    type: MethodType | Literal[""] = ""
    token_locality: Literal["", "local", "global"] = ""
    token_name_format: str = ""
    max_token_ttl: int | str = 0
    default: bool = False
    config: _ConfigRequest | None = None


_METHOD = Decoder(_MethodRequest, ignored=())


@takes(_MethodRequest)
async def put(call: Call) -> web.Response:
    asked = await call.body(_read_method)
    if call.id and asked.name not in ("", call.id):
        raise invalid("Name: is not the one in the path")
    old = call.server.state.auth_methods.get(name := call.id or asked.name)
    method = _merged(name, asked, old and call.server.opened(old))
    await asyncio.to_thread(_check, method)
    receipt = await call.write(PutAuthMethod(method))
    return json_reply(auth_method_view(stamped(method, receipt)), {"X-Nomad-Index": str(receipt.index)})


def _read_method(body: bytes) -> _MethodRequest:
    if len(body) > MAX_METHOD_BYTES:
        raise invalid(f"An auth method may take {MAX_METHOD_BYTES} bytes at most")
    asked = _METHOD.decode(body)
    if asked.config and asked.config.client_assertion:
        raise invalid("Config.OIDCClientAssertion: corral signs no client assertions. Use OIDCClientSecret")
    if asked.config and asked.config.verbose_logging:
        raise invalid("Config.VerboseLogging: corral never logs a user's claims. Remove it")
    return asked


def _merged(name: str, asked: _MethodRequest, old: AuthMethod | None) -> AuthMethod:
    """As in Nomad, an update keeps what it leaves out, but for `Default`. `Config` is replaced whole."""
    if old is None:
        if not (asked.type and asked.token_locality and asked.config):
            raise invalid("A new auth method needs a Type, a TokenLocality, a MaxTokenTTL and a Config")
        old = AuthMethod(name, asked.type, 0, AuthConfig())
    method = replace(
        old,
        type=asked.type or old.type,
        token_locality=asked.token_locality or old.token_locality,
        token_name_format=asked.token_name_format or old.token_name_format,
        max_token_ttl=duration_ns("MaxTokenTTL", asked.max_token_ttl) or old.max_token_ttl,
        is_default=asked.default,
    )
    if (given := asked.config) is None:
        return method
    secret = given.client_secret
    if secret == REDACTED:  # clients send back what they have read
        if not old.client_secret or given.discovery_url != old.config.discovery_url:
            raise invalid("Config.OIDCClientSecret: give the secret itself, since this provider is new")
        secret = old.client_secret
    leeways = zip(Leeways.__struct_fields__, Leeways.__struct_encode_fields__, strict=True)
    return replace(
        method,
        config=AuthConfig(*(getattr(given, each) for each in AuthConfig.__struct_fields__)),
        leeways=Leeways(*(duration_ns(f"Config.{wire}", getattr(given, each)) for each, wire in leeways)),
        client_secret=secret,
        has_client_secret=bool(secret),
    )


def _check(method: AuthMethod) -> None:
    errors, config = Findings(), method.config
    errors.check("Name", name_fault(method.name))
    errors.check("TokenNameFormat", template_fault(method.token_name_format, METHOD_VARIABLES))
    if not MINUTE <= method.max_token_ttl <= 24 * HOUR:
        errors.add("MaxTokenTTL", "should be between 1m and 24h")
    if sum(map(bool, (config.public_keys, config.jwks_url, config.discovery_url))) != 1:
        errors.add("Config", "needs exactly one of JWTValidationPubKeys, JWKSURL and OIDCDiscoveryURL")
    if method.type == "OIDC" and not (config.discovery_url and config.client_id and config.redirect_uris):
        errors.add("Config", "OIDC needs OIDCDiscoveryURL, OIDCClientID and AllowedRedirectURIs")
    for wire, url in ("JWKSURL", config.jwks_url), ("OIDCDiscoveryURL", config.discovery_url):
        errors.check(f"Config.{wire}", url_fault(url) if url else None)
    if config.discovery_url.endswith(WELL_KNOWN):
        errors.add("Config.OIDCDiscoveryURL", f"give it without {WELL_KNOWN}")
    for each in config.signing_algs:
        if each not in ALGORITHMS:
            errors.add("Config.SigningAlgs", f"{quoted(each)} is not one of {', '.join(ALGORITHMS)}")
    for wire, names in (
        ("ClaimMappings", config.claim_mappings),
        ("ListClaimMappings", config.list_claim_mappings),
    ):
        if len(set(names.values())) < len(names):
            errors.add(f"Config.{wire}", "maps two claims to one name")
    _check_keys(config, errors)
    errors.refuse_if_any()


def _check_keys(config: AuthConfig, errors: Findings) -> None:
    if len(config.public_keys) > MAX_KEYS:
        errors.add("Config.JWTValidationPubKeys", f"the limit is {MAX_KEYS}")
    for position, pem in enumerate(config.public_keys):
        if public_key(pem) is None:
            errors.add(f"Config.JWTValidationPubKeys[{position}]", "is not a public key in PEM")
    for wire, pem in ("JWKSCACert", config.jwks_ca), ("DiscoveryCaPem", "\n".join(config.discovery_ca_pem)):
        try:
            if pem.strip():
                trusting(pem.strip())
        except (ssl.SSLError, ValueError, TypeError):
            errors.add(f"Config.{wire}", "is not a certificate in PEM")


async def delete(call: Call) -> web.Response:
    return write_reply(await call.write(DeleteAuthMethod(call.id)))


def list_methods(call: Call, state: State) -> Reading:
    listing = list_by_name(lambda s: s.auth_methods, call.text("prefix"), lambda m: m.name, auth_method_stub)
    return whole_table(state, "auth_methods", listing)


def get_method(call: Call, state: State) -> Reading:
    method = state.auth_methods.get(call.id)
    view = auth_method_view(method) if method else NotFound("ACL auth-method not found")
    return whole_table(state, "auth_methods", view)
