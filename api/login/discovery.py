"""Finds a provider's endpoints, by OpenID Connect Discovery."""

import msgspec
from yarl import URL

from corral.api.login.providers import ProviderError, Providers
from corral.config.wording import quoted
from corral.fsm.records.login import AuthConfig

WELL_KNOWN = "/.well-known/openid-configuration"


class Discovery(msgspec.Struct, frozen=True):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""
    userinfo_endpoint: str = ""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


_read = msgspec.json.Decoder(Discovery).decode


async def discover(providers: Providers, config: AuthConfig) -> Discovery:
    issuer = config.discovery_url.rstrip("/")
    found = await providers.document(issuer + WELL_KNOWN, config.discovery_ca_pem, _read)
    if found.issuer.rstrip("/") != issuer:
        raise ProviderError(issuer, f"calls itself {quoted(found.issuer)}: give that as OIDCDiscoveryURL")
    for url in found.jwks_uri, found.authorization_endpoint, found.token_endpoint, found.userinfo_endpoint:
        if url and (url_fault(url) or (issuer.startswith("https:") and not url.startswith("https:"))):
            raise ProviderError(issuer, f"names the endpoint {quoted(url)}, which is no https:// URL")
    return found


def url_fault(text: str) -> str | None:
    try:
        url = URL(text)
        is_good = text.startswith(("https://", "http://")) and url.host and url.user is url.password is None
    except ValueError:
        is_good = False
    return None if is_good else "must be an https:// or http:// URL, without a user or password"
