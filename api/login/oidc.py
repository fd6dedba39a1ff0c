"""OpenID Connect's authorization code flow.

Nothing is stored between its two requests. The `state` is signed, and the nonce and the PKCE verifier are
derived from it, so any server can finish what another began. The client's own nonce never leaves the
cluster: whoever sees only the URLs cannot complete the login.
"""

import base64
import hashlib
import secrets
from dataclasses import dataclass
from urllib.parse import quote_plus

import msgspec
from yarl import URL

from corral.api.login.discovery import Discovery, discover
from corral.api.login.jwts import audiences, rejected, verified_claims
from corral.api.login.providers import ProviderError, Providers
from corral.config.wording import quoted
from corral.fsm.records.base import MINUTE
from corral.fsm.records.login import AuthMethod
from corral.jobspec.decoding import Json
from corral.jobspec.findings import invalid
from corral.server.server import Server
from corral.web.headers import is_same_secret

LOGIN_MINUTES = 10


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str = ""


_read_tokens, _read_claims = msgspec.json.Decoder(_Tokens).decode, msgspec.json.Decoder(Json).decode


@dataclass(frozen=True, slots=True)
class OidcLogin:
    """One login, as both of its requests describe it. Its methods raise Refused or HttpError."""

    server: Server
    providers: Providers
    method: AuthMethod  # opened
    redirect_uri: str
    client_nonce: str

    async def auth_url(self) -> str:
        config, provider = self.method.config, await self._provider()
        state = self._state(f"{self.server.clock.time_ns() + LOGIN_MINUTES * MINUTE}.{secrets.token_hex(12)}")
        query = {
            "response_type": "code",
            "client_id": config.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": " ".join(dict.fromkeys(("openid", *config.scopes))),
            "state": state,
            "nonce": self._derived("nonce", state),
        }
        if config.uses_pkce:
            challenge = hashlib.sha256(self._derived("verifier", state).encode()).digest()
            query |= {"code_challenge": _text(challenge), "code_challenge_method": "S256"}
        return str(URL(provider.authorization_endpoint).update_query(query))

    async def claims(self, state: str, code: str, issuer: str) -> Json:
        """Returns what the provider says of the user. `issuer` is what the callback named, if anything."""
        if not is_same_secret(state, self._state(state.rpartition(".")[0])):
            raise invalid("State: is not of a login with this method, RedirectURI and ClientNonce")
        if int(state.partition(".")[0]) < self.server.clock.time_ns():
            raise invalid(f"State: the login took more than {LOGIN_MINUTES} minutes. Begin it again")
        config, provider = self.method.config, await self._provider()
        if issuer not in ("", provider.issuer):
            raise invalid("Iss: the answer is from another provider than the method's")
        tokens = await self._redeem(provider, state, code)
        now_ns = self.server.clock.time_ns()
        claims = await verified_claims(self.providers, self.method, tokens.id_token, now_ns)
        if config.client_id not in audiences(claims) or claims.get("azp") not in (None, config.client_id):
            raise rejected("invalid audience (aud) claim: it is not for the method's OIDCClientID")
        if claims.get("nonce") != self._derived("nonce", state):
            raise rejected("its nonce is that of another login")
        if config.skips_user_info or not (provider.userinfo_endpoint and tokens.access_token):
            return claims
        bearer = {"Authorization": f"Bearer {tokens.access_token}"}
        more = await self.providers.ask(
            provider.userinfo_endpoint, config.discovery_ca_pem, _read_claims, bearer
        )
        if more.get("sub") != claims.get("sub"):
            raise rejected("the provider's UserInfo is that of another user")
        return more | claims

    async def _provider(self) -> Discovery:
        config = self.method.config
        if self.redirect_uri not in config.redirect_uris:
            raise invalid(f"RedirectURI: {quoted(self.redirect_uri)} is not among the AllowedRedirectURIs")
        provider = await discover(self.providers, config)
        if not (provider.authorization_endpoint and provider.token_endpoint):
            raise ProviderError(provider.issuer, "has no endpoints to log in at")
        return provider

    async def _redeem(self, provider: Discovery, state: str, code: str) -> _Tokens:
        config, secret, headers = self.method.config, self.method.client_secret, {}
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self.redirect_uri}
        if config.uses_pkce:
            form["code_verifier"] = self._derived("verifier", state)
        if secret and "client_secret_post" not in provider.token_endpoint_auth_methods_supported:
            pair = f"{quote_plus(config.client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": config.client_id} | ({"client_secret": secret} if secret else {})
        return await self.providers.ask(
            provider.token_endpoint, config.discovery_ca_pem, _read_tokens, headers, form
        )

    def _state(self, signed: str) -> str:
        return f"{signed}.{self._derived('state', signed)}"

    def _derived(self, purpose: str, seed: str) -> str:
        login = self.method.name, self.method.create_index, self.redirect_uri, self.client_nonce
        return _text(self.server.keyring.mac(purpose, seed, *login))


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
