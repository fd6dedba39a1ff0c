"""The ways to get a token without having one: a JWT, OpenID Connect, and a one-time token."""

import uuid

from aiohttp import web
from msgspec import field

from corral.api.access.identity import denied
from corral.api.call import Call, Permission
from corral.api.login.bindings import token_for
from corral.api.login.jwts import verified_claims
from corral.api.login.oidc import OidcLogin
from corral.api.openapi.bodies import takes
from corral.api.routes.acl import created, opened_view, own_token
from corral.api.views.fields import moment
from corral.config.wording import quoted
from corral.fsm import commands
from corral.fsm.commands import Refused
from corral.fsm.records.acl import Token
from corral.fsm.records.base import Record
from corral.fsm.records.login import AuthMethod, MethodType
from corral.fsm.records.secret import digest_of
from corral.jobspec.decoding import Decoder, Json
from corral.jobspec.findings import invalid
from corral.web.replies import json_reply

HAS_TOKEN = Permission(lambda call: call.rights.token is not None)


class _Exchange(Record, frozen=True):
    one_time_secret_id: str


class _JwtLogin(Record, frozen=True):
    login_token: str
    auth_method_name: str = ""


class _OidcStart(Record, frozen=True):
    client_nonce: str
    redirect_uri: str = field(name="RedirectURI")
    auth_method_name: str = ""


class _OidcEnd(_OidcStart, frozen=True, kw_only=True):
    state: str
    code: str
    iss: str = ""


_EXCHANGE, _JWT_LOGIN = Decoder(_Exchange, ignored=()), Decoder(_JwtLogin, ignored=())
_OIDC_START, _OIDC_END = Decoder(_OidcStart, ignored=()), Decoder(_OidcEnd, ignored=())


async def create_one_time_token(call: Call) -> web.Response:
    secret, accessor_id = str(uuid.uuid4()), own_token(call).accessor_id
    receipt = await call.write(commands.CreateOneTimeToken(accessor_id, digest_of(secret)))
    made = {
        "OneTimeSecretID": secret,
        "AccessorID": accessor_id,
        "ExpiresAt": moment(receipt.stamps[0]),
        "CreateIndex": receipt.index,
        "ModifyIndex": receipt.index,
    }
    return json_reply({"Index": receipt.index, "OneTimeToken": made}, {"X-Nomad-Index": str(receipt.index)})


@takes(_Exchange)
async def exchange_one_time_token(call: Call) -> web.Response:
    digest = digest_of((await call.body(_EXCHANGE.decode)).one_time_secret_id)
    await call.catch_up(even_if_stale=True)
    state = call.server.state
    held = next(iter(state.one_time_tokens.where("digest", digest)), None)
    token = held and state.tokens.get(held.accessor_id)
    if not token or token.has_expired(call.server.clock.time_ns()):
        raise denied()  # before the write, so that a stranger's guesses do not fill the log
    view = opened_view(call, token)
    receipt = await call.write(commands.SpendOneTimeToken(token.accessor_id, digest))
    return json_reply({"Index": receipt.index, "Token": view}, {"X-Nomad-Index": str(receipt.index)})


@takes(_JwtLogin)
async def log_in(call: Call) -> web.Response:
    asked = await call.body(_JWT_LOGIN.decode)
    method, now_ns = await _method(call, asked.auth_method_name, "JWT"), call.server.clock.time_ns()
    claims = await verified_claims(call.providers, method, asked.login_token.strip(), now_ns)
    return await _issue(call, method, claims)


@takes(_OidcStart)
async def begin_oidc(call: Call) -> web.Response:
    login = await _oidc_login(call, await call.body(_OIDC_START.decode))
    return json_reply({"AuthURL": await login.auth_url()})


@takes(_OidcEnd)
async def complete_oidc(call: Call) -> web.Response:
    asked = await call.body(_OIDC_END.decode)
    login = await _oidc_login(call, asked)
    return await _issue(call, login.method, await login.claims(asked.state, asked.code, asked.iss))


async def _oidc_login(call: Call, asked: _OidcStart) -> OidcLogin:
    if not asked.client_nonce:
        raise invalid("ClientNonce: is missing. Send the same random text with both requests")
    method = call.server.opened(await _method(call, asked.auth_method_name, "OIDC"))
    return OidcLogin(call.server, call.providers, method, asked.redirect_uri, asked.client_nonce)


async def _method(call: Call, name: str, kind: MethodType) -> AuthMethod:
    """Returns the method of that name, or with none the default one."""
    await call.catch_up(even_if_stale=True)
    methods = call.server.state.auth_methods
    method = methods.get(name) if name else next((each for each in methods.values() if each.is_default), None)
    if method is None:
        raise invalid(f"auth-method {quoted(name)} not found" if name else "missing auth method name")
    if method.type != kind:
        raise invalid(f"auth-method {quoted(method.name)} is of type {method.type}, and not {kind}")
    return method


async def _issue(call: Call, method: AuthMethod, claims: Json) -> web.Response:
    # The audit log names the user, even if no rule gives them anything.
    call.subjects = [Token("", "", auth_method=method.name, subject=str(claims.get("sub", "")))]
    await call.server.read_barrier()  # the provider may have taken seconds
    state = call.server.state
    if (
        current := state.auth_methods.get(method.name)
    ) is None or current.modify_index != method.modify_index:
        raise Refused("conflict", "the auth method was changed meanwhile. Log in again")
    token = await token_for(state, method, claims)
    return created(call, token, await call.write(commands.CreateToken(token)))
